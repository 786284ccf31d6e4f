"""The nodes that lcdata ships."""

import json

import pytest

import lcdata
from lcdata.runtime import read_project
from tests.models import ROOT, small_models  # noqa: F401

FILES = sorted(file for file in ROOT.glob("nodes/*/*.json") if file.stem == file.parent.name)
TEXT = "The ferry to the island was cancelled this morning because of high winds, and will sail tomorrow."


async def run(node, **input):
    async with lcdata.open(ROOT) as project:
        record = await project.run(node, input)
    assert record.status == "completed", record.error
    return record


def test_all_load_without_a_problem_or_a_warning():
    catalog = read_project(ROOT).catalog
    assert catalog.problems == []
    assert catalog.nodes.keys() == {file.stem for file in FILES} >= {"voice_assistant", "llm_chat"}


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_each_is_described_and_leaves_the_provider_to_the_environment(file):
    node = json.loads(file.read_text())
    assert node["description"]
    assert not node.keys() & {"provider", "model", "voice_id"}


async def test_the_map_example():
    record = await run("time_script", lines=["one two three four five", "", 'a "quote"'])
    counts = [(line["words"], line["seconds"]) for line in record.output["lines"]]
    assert counts == [(5, 2), (0, 0), (2, 0.8)]


@pytest.mark.usefixtures("small_models")
async def test_the_parallel_example():
    record = await run("triage", text=TEXT)
    assert record.output["intent"] in ("chat", "search", "database")
    assert "ferry" in record.output["summary"]


@pytest.mark.usefixtures("small_models")
@pytest.mark.parametrize(("max_words", "passes", "fits"), [(100, 1, True), (0, 3, False)])
async def test_the_loop_example(max_words, passes, fits):
    record = await run("shorten", text=TEXT, max_words=max_words)
    drafts = [step for step in record.steps if step.id == "draft"]
    texts = [TEXT, *(draft.output["response"] for draft in drafts)]
    assert [draft.input["text"] for draft in drafts] == texts[:passes]
    assert record.output == {"text": texts[-1], "words": len(texts[-1].split()), "fits": fits}
