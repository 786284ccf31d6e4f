import shutil

from tests.projects import call, pipeline, write_project
from tests.servers import serving, until

NODES = {
    "say": {"type": "transform", "template_file": "say.txt"},
    "say/say.txt": "one",
    "job": pipeline(
        call("wait", "work", {"seconds": "{{.input.seconds}}"}, on_error="echo"),
        call("said", "say"),
        input={"seconds": {"type": "number", "default": 0}},
        output={"said": "{{.said.result}}"},
    ),
}


async def said(server):
    return (await server.run("job")).json()["output"]["said"]


async def until_it_says(server, text):
    def says():
        node = server.runtime.workspace.newest.nodes.get("say")
        return node is not None and node.body._render({}) == text

    await until(says)
    assert await said(server) == text


async def test_an_edited_prompt_is_used_by_new_runs_only(tmp_path):
    async with serving(tmp_path, NODES) as server:
        id = await server.detach("job", {"seconds": 999})
        write_project(tmp_path, {"say/say.txt": "two"})
        await until_it_says(server, "two")
        await server.post(f"/api/runs/{id}/cancel", json={"path": "wait"})
        assert (await server.ended(id))["output"] == {"said": "one"}


async def test_a_broken_edit_leaves_the_last_good_version_serving(tmp_path):
    async with serving(tmp_path, NODES) as server:
        versions = server.runtime.workspace
        write_project(tmp_path, {"say": "{", "new": {"type": "transform", "template": "new"}})
        await until(lambda: "say" in versions.newest.broken and "new" in versions.serving)
        assert await said(server) == "one"
        assert (await server.run("new")).json()["output"] == {"result": "new"}
        assert {problem["node"] for problem in (await server.get("/api/nodes")).json()["problems"]} == {
            "say",
            "job",
        }

        write_project(tmp_path, {"say": {"type": "transform", "template": "mended"}})
        shutil.rmtree(tmp_path / "nodes/new")
        await until(lambda: "new" not in versions.serving)
        await until_it_says(server, "mended")
        assert (await server.run("new")).status_code == 404


async def test_the_nodes_folder_may_be_created_later_or_replaced(tmp_path):
    live = tmp_path / "live"
    async with serving(tmp_path, NODES, nodes_path="live") as server:
        assert (await server.run("job")).status_code == 404
        live.symlink_to("nodes")
        await until_it_says(server, "one")

        shutil.copytree(tmp_path / "nodes", tmp_path / "release")
        (tmp_path / "release/say/say.txt").write_text("two")
        (tmp_path / "next").symlink_to("release")
        (tmp_path / "next").replace(live)
        await until_it_says(server, "two")
        (live / "say/say.txt").write_text("three")
        await until_it_says(server, "three")
