"""Listing, renaming, duplicating, deleting and restoring agents."""

import json
from contextlib import asynccontextmanager

from lcdata.workspace import journal
from lcdata.workspace.editing import earlier_versions
from tests.agents.graphs import agent, asks, edge
from tests.projects import call, pipeline
from tests.servers import bearer, serving


def handler(node):
    return {"node": node, "input": {"message": "Sorry"}}


SAYS = {"id": "says", "agentConfig": {"template": "Hello"}}
DESK = agent(SAYS, name="desk", description="Greets")
CALLERS = {
    "line": pipeline(call("desk", "desk", {"message": "desk"}, on_error=handler("desk")), description="desk"),
    "team": agent(
        {"id": "desk", "node": "desk"},
        {"id": "again", "agentConfig": {"node": "desk"}},
        asks("clerk", tools=["desk"]),
        asks("boss", tools=[{"node": "desk", "say": "desk"}]),
        edges=[edge("desk", "again"), edge("again", "clerk"), edge("clerk", "boss")],
    ),
    "to_desk": {"type": "conversation", "operation": "hand_off", "to": "desk"},
    "passes": agent(asks("clerk", tools=[{"hand_off": "desk"}]), conversation={}),
    "calls": agent(SAYS, conversation={"on_end": handler("desk")}),
}


@asynccontextmanager
async def managing(root, nodes):
    async with serving(root, nodes) as server:
        assert not server.runtime.workspace.newest.broken
        server.headers.update(bearer(admin=True))
        yield server


def fill(folder):
    """Give a node each kind of file that its folder may hold."""
    (folder / "prompts").mkdir()
    for path in ("tests.json", "prompts/tone (old).md", ".notes", "tool"):
        (folder / path).write_text('{"cases": []}')
    (folder / "tool").chmod(0o750)
    (folder / "link").symlink_to("tests.json")


def tree(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): (path.read_bytes(), path.lstat().st_mode) for path in files}


def config_of(root, name):
    return json.loads((root / "nodes" / name / f"{name}.json").read_text())


async def names(server, key="agents"):
    return [found["name"] for found in (await server.get("/api/agents")).json()[key]]


async def test_the_list_has_broken_agents_and_says_why(tmp_path):
    async with managing(tmp_path, {"desk": DESK, "torn": DESK, "wrong": DESK}) as server:
        (tmp_path / "nodes/torn/torn.json").write_text('{"nodes": [')
        (tmp_path / "nodes/wrong/wrong.json").write_text('{"nodes": [{"id": "a", "node": "nobody"}]}')
        desk, torn, wrong = (await server.get("/api/agents")).json()["agents"]
        assert (desk["description"], desk["problem"], desk["installed"]) == ("Greets", None, False)
        assert "not valid JSON at line 1" in torn["problem"]
        assert 'unknown node "nobody"' in wrong["problem"]
        assert (await server.post("/api/agents/wrong/rename", json={"to": "still_wrong"})).is_success
        assert "not valid JSON" in (await server.post("/api/agents/torn/rename", json={"to": "x"})).text
        assert (await server.delete("/api/agents/torn")).is_success
        assert (await names(server), await names(server, "deleted")) == (["desk", "still_wrong"], ["torn"])
        server.headers.update(bearer(admin=True, nodes=["desk"]))
        assert (await names(server), await names(server, "deleted")) == (["desk"], [])
        assert (await server.post("/api/agents/desk/duplicate", json={"to": "other"})).status_code == 403


async def test_a_rename_moves_the_whole_folder_and_updates_every_caller(tmp_path):
    nodes = tmp_path / "nodes"
    async with managing(tmp_path, {"desk": DESK, **CALLERS}) as server:
        source = (await server.get("/api/nodes/desk/source")).json()
        await server.put("/api/nodes/desk/source", json={"config": DESK, "etag": source["etag"]})
        fill(nodes / "desk")
        (nodes / "team/tests.json").write_text('{"cases": [{"mocks": {"desk": "Hi"}}]}')
        (nodes / "passes/prompt.md").write_text("Use hand_off_to_desk.")
        (nodes / "line/notes.md").write_text("On the desktop.")
        before = tree(nodes / "desk")
        reply = (await server.post("/api/agents/desk/rename", json={"to": "front"})).json()
        mentions = ["passes/prompt.md", "team/tests.json"]
        assert reply == {"name": "front", "updated": sorted(CALLERS), "mentioned_in": mentions}
        after = tree(nodes / "front")
        assert json.loads(after.pop("front.json")[0]) == DESK | {"name": "front"}
        assert after == {path: file for path, file in before.items() if path != "desk.json"}
        assert not server.runtime.workspace.newest.broken
        assert config_of(tmp_path, "line") == pipeline(
            call("desk", "front", {"message": "desk"}, on_error=handler("front")), description="desk"
        )
        assert json.dumps(config_of(tmp_path, "team")).count('"front"') == 4
        assert (await server.run("line")).json()["status"] == "completed"
        assert (await server.run("desk")).status_code == 404
        assert await names(server, "deleted") == []
        [version] = earlier_versions(server.runtime.settings, "front")
        assert json.loads((version / "front.json").read_text()) == DESK
        assert (await server.post("/api/agents/front/rename", json={"to": "Front"})).is_success


async def test_a_refused_change_says_why_and_changes_nothing(tmp_path):
    nodes = {"desk": DESK, "shop": DESK, "line": CALLERS["line"]}
    async with managing(tmp_path, nodes) as server:
        (tmp_path / "nodes/.packages").mkdir()
        record = {"format_version": 1, "packages": {}, "nodes": ["shop"]}
        (tmp_path / "nodes/.packages/installed.json").write_text(json.dumps(record))
        before = tree(tmp_path / "nodes")
        for request, to, status, reason in [
            ("POST desk/rename", "echo", 409, 'a node "echo" already'),
            ("POST desk/rename", "desk", 409, 'a node "desk" already'),
            ("POST desk/rename", "ECHO", 409, 'a node "echo" already'),
            ("POST desk/duplicate", "Desk", 409, 'a node "desk" already'),
            ("POST desk/rename", "tests", 409, "another file"),
            ("POST desk/rename", "a/b", 400, "cannot name a node"),
            ("POST desk/duplicate", "../out", 400, "cannot name a node"),
            ("POST dsek/rename", "front", 404, 'did you mean "desk"'),
            ("POST echo/rename", "front", 400, "not an agent"),
            ("POST shop/rename", "front", 409, "installed package"),
            ("DELETE shop", "", 409, "lcdata uninstall"),
            ("DELETE desk", "", 409, 'is used by "line"'),
            ("POST desk/restore", "", 409, 'a node "desk" already'),
            ("POST never/restore", "", 404, "no deleted agent"),
        ]:
            method, path = request.split()
            reply = await server.request(method, f"/api/agents/{path}", json={"to": to})
            assert (reply.status_code, reason in reply.json()["error"]) == (status, True), reply.text
        assert tree(tmp_path / "nodes") == before
        assert (await server.post("/api/agents/shop/duplicate", json={"to": "my_shop"})).is_success


async def test_a_rename_that_fails_at_its_last_step_is_rolled_back(tmp_path, monkeypatch):
    delete_journal = journal._delete_journal

    def fail_once(*_):
        monkeypatch.setattr(journal, "_delete_journal", delete_journal)
        raise OSError(28, "No space left on device")

    async with managing(tmp_path, {"desk": DESK, **CALLERS}) as server:
        fill(tmp_path / "nodes/desk")
        before = tree(tmp_path / "nodes")
        monkeypatch.setattr(journal, "_delete_journal", fail_once)
        assert "No space left" in (await server.post("/api/agents/desk/rename", json={"to": "front"})).text
        assert tree(tmp_path / "nodes") == before


async def test_a_copy_has_the_files_but_not_the_triggers(tmp_path):
    scheduled = DESK | {"triggers": [{"schedule": "0 9 1 1 *", "input": {"message": "Hi"}}]}
    async with managing(tmp_path, {"desk": scheduled}) as server:
        fill(tmp_path / "nodes/desk")
        before = tree(tmp_path / "nodes/desk")
        reply = await server.post("/api/agents/desk/duplicate", json={"to": "twin"})
        assert reply.json() == {"name": "twin", "left_out": ["triggers"]}
        assert config_of(tmp_path, "twin") == DESK | {"name": "twin"}
        assert tree(tmp_path / "nodes/twin").keys() ^ before.keys() == {"desk.json", "twin.json"}
        assert tree(tmp_path / "nodes/desk") == before
        assert (await server.run("twin", {"message": "Hi"})).json()["output"]["response"] == "Hello"


async def test_a_deleted_agent_comes_back_whole_after_a_restart(tmp_path):
    async with managing(tmp_path, {"desk": DESK}) as server:
        fill(tmp_path / "nodes/desk")
        before = tree(tmp_path / "nodes/desk")
        assert (await server.delete("/api/agents/desk")).json() == {"deleted": "desk"}
        assert (await server.run("desk", {"message": "Hi"})).status_code == 404
    async with managing(tmp_path, {}) as server:
        assert (await names(server), await names(server, "deleted")) == ([], ["desk"])
        assert (await server.post("/api/agents/desk/restore")).is_success
        assert tree(tmp_path / "nodes/desk") == before
        assert (await names(server), await names(server, "deleted")) == (["desk"], [])
        assert (await server.run("desk", {"message": "Hi"})).is_success


async def test_a_save_may_be_sent_twice_and_a_taken_name_is_reported_before_what_it_would_break(tmp_path):
    uses_echo = pipeline(call("a", "echo"), output={"said": "{{.a.result}}"})
    async with managing(tmp_path, {"uses_echo": uses_echo}) as server:
        etag = ""
        for config in (DESK, DESK | {"description": "Edited"}):
            body = {"config": config, "etag": etag}
            first, second = [(await server.put("/api/nodes/desk/source", json=body)).json() for _ in "12"]
            assert first == second
            etag = first["etag"]
        assert len(earlier_versions(server.runtime.settings, "desk")) == 1
        reply = await server.put("/api/nodes/echo/source", json={"config": DESK})
        assert reply.json()["error"] == 'there is a node "echo" already; choose another name'
