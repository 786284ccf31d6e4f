"""`/run` and `/stream` take files in a form, for any input."""

from tests.documents import pdf
from tests.projects import call, pipeline
from tests.server.test_uploads import stored
from tests.servers import bearer, serving, sse

NODES = {
    "read": {"type": "document"},
    "show": pipeline(
        call("a", "echo"),
        input={"order": "string", "scans": "[]string", "count": "int", "note": "string"},
        output={"input": "{{.input}}"},
    ),
}


async def test_a_document_is_read_from_a_form_but_not_from_a_path(tmp_path):
    async with serving(tmp_path, NODES) as server:
        files = {"file": ("bill.pdf", pdf("Total: 12"))}
        assert (await server.post("/api/nodes/read/run", files=files)).json()["output"]["text"] == "Total: 12"
        events = sse((await server.post("/api/nodes/read/stream", files={"file": b"a;b\n1;2"})).text)
        assert events[-1]["output"]["rows"] == [{"a": 1, "b": 2}]
        (path := tmp_path / "note.txt").write_text("private")
        for url, cause in [(str(path), "a path needs a trusted run"), (f"{server.url}/health", "private")]:
            assert cause in (await server.run("read", {"file": url})).json()["error"]


async def test_each_part_becomes_an_input_or_a_key_of_the_request(tmp_path):
    async with serving(tmp_path, NODES) as server:
        files = [("order", b"one"), ("scans", b"two"), ("more", b"3"), ("more", b"4"), ("none", ("", b""))]
        files.append(("input", b'{"note": "from a Blob"}'))
        reply = await server.post("/api/nodes/show/run", files=files, data={"count": "2", "run_id": "mine"})
        given = reply.json()["output"]["input"]
        links = [given.pop("order"), *given.pop("scans"), *given.pop("more")]
        assert [(await server.get(link)).text for link in links] == ["one", "two", "3", "4"]
        assert (reply.json()["run_id"], given) == ("mine", {"count": 2, "note": "from a Blob"})


async def test_a_refused_form_stores_nothing(tmp_path):
    async with serving(tmp_path, NODES, max_upload_mb=1, max_body_mb=0.1) as server:
        await server.run("echo", run_id="taken")
        for data, size, status, cause in [
            ({"count": "x"}, 1, 400, 'input "count"'),
            ({"input": "{"}, 1, 400, '"input" is not valid JSON'),
            ({"input": '{"order": "x"}'}, 1, 400, 'gives "order" twice'),
            ({"run_id": "taken"}, 1, 409, "already in use"),
            ({"note": "x" * 200_000}, 1, 413, "max_body_mb"),
            ({}, 1_100_000, 413, "max_upload_mb"),
        ]:
            files = {"order": b"x" * size, "scans": b"y"}
            reply = await server.post("/api/nodes/show/run", files=files, data=data)
            assert reply.status_code == status and cause in reply.json()["error"]
        assert stored(tmp_path) == 0


async def test_a_file_cannot_replace_an_input_that_the_token_pins(tmp_path):
    async with serving(tmp_path, NODES) as server:
        headers = bearer(input={"order": "pinned"})
        reply = await server.post("/api/nodes/show/run", files={"order": b"x"}, headers=headers)
        assert reply.json()["output"]["input"] == {"order": "pinned"}
