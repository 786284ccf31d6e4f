"""The nodes that lcdata ships."""

import json
import logging
import shutil

import pytest

import lcdata
from lcdata.runtime import read_project
from tests.doubles.chat import Status, serve_chat
from tests.models import ROOT, small_models  # noqa: F401
from tests.servers import serving
from tests.triggers.conftest import signed, stored_runs

FILES = sorted(file for file in ROOT.glob("nodes/*/*.json") if file.stem == file.parent.name)
INVOICE_FIELDS = ("vendor", "number", "total", "currency")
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


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_none_sets_a_temperature_or_lets_thinking_use_up_its_tokens(file):
    text = file.read_text()
    assert "temperature" not in text
    if '"max_tokens"' in text or '"maxTokens"' in text:
        assert json.loads(text)["reasoning"] == "none"


def refuses_temperature(asked):
    if asked.temperature is not None:
        return Status(400, "`temperature` is deprecated for this model.")
    return {"intent": "billing", "confidence": 1} if "Choose who" in asked.system else "We will look."


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
@pytest.mark.parametrize("node", ["support_desk", "llm_chat"])
@pytest.mark.parametrize("has_temperature", [False, True], ids=["shipped", "with a temperature"])
async def test_a_model_that_refuses_a_temperature_answers(
    tmp_path, no_real_credentials, provider, node, has_temperature
):
    file = shutil.copytree(ROOT / "nodes" / node, tmp_path / "nodes" / node) / f"{node}.json"
    if has_temperature:
        keys = json.loads(file.read_text())
        (keys["nodes"][0]["agentConfig"] if "nodes" in keys else keys)["temperature"] = 0
        file.write_text(json.dumps(keys))
    async with serve_chat(refuses_temperature) as model:
        model.use(no_real_credentials, provider)
        async with lcdata.open(tmp_path) as project:
            for _ in range(2):
                record = await project.run(node, {"message": "I was charged twice"})
                assert record.output["response"] == "We will look."
    assert sum(asked.temperature is not None for asked in model.asked) == has_temperature


@pytest.mark.parametrize("key", ["", "invoiceHook"])
async def test_the_shipped_webhook_takes_nothing_until_its_secret_is_set(tmp_path, caplog, key):
    for folder in ROOT.glob("nodes/invoice_*"):
        shutil.copytree(folder, tmp_path / "nodes" / folder.name)
    # The local model would be loaded, or reported as missing.
    fields = {"type": "transform", "template": "{}", "output": dict.fromkeys(INVOICE_FIELDS, "any")}
    delivery = signed((ROOT / "nodes/invoice_approval/sample.pdf").read_bytes(), "application/pdf", key)
    async with serving(tmp_path, {"invoice_fields": fields}) as server:
        assert [record.message for record in caplog.records if record.levelno >= logging.WARNING] == []
        reply = await server.post("/hooks/invoice_approval", **delivery)
        assert (reply.status_code, reply.json()["code"]) == (503, "missing_secret")
        assert await stored_runs(server) == []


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
