"""The shipped nodes that answer from the web or from files."""

import json
import shutil

import pytest

import lcdata
from tests.loopback import serve
from tests.models import DEFAULTS, ROOT, chunks, small_models  # noqa: F401
from tests.projects import finish

pytestmark = pytest.mark.usefixtures("small_models")
FACT = "The ferry to Skerry Island leaves from pier nine."


@pytest.fixture
def root(tmp_path):
    return shutil.copytree(ROOT / "nodes", tmp_path / "nodes").parent


async def web(request, reply):
    if request.path == "/search":
        here = f"http://{request.headers['host']}"
        pages = [] if request.query["q"] == "nothing" else ["ferry", "gone"]
        results = [{"title": page, "url": f"{here}/{page}", "content": f"About {page}"} for page in pages]
        await reply.send({"results": results}, 500 if request.query["q"] == "fault" else 200)
    else:
        await reply.send(
            f"<p>{FACT}</p>", 200 if request.path == "/ferry" else 404, {"content-type": "text/html"}
        )


async def ask(root, node, **input):
    async with lcdata.open(root, trusted=True) as project:
        record, events = await finish(project.start(node, input))
    assert record.status == "completed", record.error
    return record.output, events


async def test_search_agent_says_when_no_provider_is_set(root):
    output, _ = await ask(root, "search_agent", query="ferry times")
    assert output["response"] == "I cannot search the web, because no search provider is set."


async def test_search_agent_and_research_answer_from_the_web(root, no_real_credentials):
    async with serve(web) as server:
        env = {"defaults": DEFAULTS, "searxngEndpoint": server.url}
        no_real_credentials.write_text(json.dumps({"environments": {"default": env}}))
        output, events = await ask(root, "search_agent", query="Where does the ferry leave from?")
        assert output["response"] == "".join(event.data for event in chunks(events, "text")) != ""
        assert (await ask(root, "search_agent", query="nothing"))[0][
            "response"
        ] == "The search found nothing."
        assert (await ask(root, "search_agent", query="fault"))[0]["response"] == "The web search failed."

        output, _ = await ask(root, "research", query="Where does the ferry leave from?")
        read, lost = output["sources"]
        assert "ferry" in read["summary"].lower() and lost["summary"] == "About gone"
        assert output["response"]


async def test_ask_files_finds_the_passage_and_follows_changes(root):
    question = "Which pier does the boat leave from?"
    assert "nothing to read" in (await ask(root, "ask_files", question=question))[0]["response"]
    (data := root / "data").mkdir()
    (data / "travel.md").write_text(FACT)
    (data / "recipe.TXT").write_text('Knead the "dough" for ten minutes. ' * 50)
    (data / "damaged.txt").write_bytes(b"\xff\xfe")
    (data / "photo.jpg").write_bytes(b"\xff")
    output, _ = await ask(root, "ask_files", question=question)
    assert (output["sources"][0]["id"], output["sources"][0]["metadata"]) == ("travel.md#1", FACT)
    assert "nine" in output["response"].lower()

    (data / "travel.md").unlink()
    output, _ = await ask(root, "ask_files", question=question)
    assert all(source["id"].startswith("recipe") for source in output["sources"])


async def test_ask_files_reads_subfolders_and_names_what_it_cannot_read(root):
    (data := root / "data/trips.md").mkdir(parents=True)
    (data / "old.txt").write_text("Café", "cp1252")
    (data / "notes.txt.bak").write_text("The ferry leaves from pier two.")
    unread = [
        {"path": "trips.md/old.txt", "reason": '"trips.md/old.txt" is not UTF-8 text; save it as UTF-8'}
    ]
    output, _ = await ask(root, "ask_files", question="Which pier?")
    assert output["unread"] == unread and unread[0]["reason"] in output["response"]

    (data / "ferry.txt").write_text(FACT, "utf-16")
    output, _ = await ask(root, "ask_files", question="Which pier?")
    assert [(found["id"], found["metadata"]) for found in output["sources"]] == [
        ("trips.md/ferry.txt#1", FACT)
    ]
    assert output["unread"] == unread
