"""A durable run keeps its uploads and audio until it ends, whatever `audio_ttl` says."""

from urllib.parse import urlsplit

import trio

from lcdata.runtime import resuming
from lcdata.runtime.durable.answering import ResumeRequest, answer_wait
from lcdata.runtime.resuming import resume as resume_here
from tests.databases import postgres, store  # noqa: F401
from tests.durable.test_routes import ADMIN
from tests.durable.test_server import elsewhere
from tests.projects import call, pipeline
from tests.server.test_uploads import MEGABYTE, node_types, stored  # noqa: F401
from tests.servers import serving

WAIT = {"wait": {"prompt": "Go on?"}}
NODES = {
    "measure": {"type": "measure", "input": {"audio_url": "string"}},
    "record": {"type": "record"},
    "later": pipeline(
        {"id": "first"} | WAIT,
        call("made", "record"),
        call("upload", "measure", {"audio_url": "{{index .input.files 0}}"}),
        {"id": "second"} | WAIT,
        call("audio", "measure", {"audio_url": "{{.made.audio_url}}"}),
        input={"files": "[]string"},
        output={"sizes": ["{{.upload.size}}", "{{.audio.size}}"]},
    ),
}
EXPIRING = {"audio_ttl": "1ms", "audio_store_mb": 1}


async def start(server, content=b"invoice", id="r"):
    return await server.post("/api/nodes/later/run", files={"files": content}, data={"run_id": id})


async def resume(server):
    await trio.sleep(0.002)
    await server.state.audio_store.sweep()
    return await server.post("/api/runs/r/resume", json={}, headers=ADMIN)


async def test_they_outlast_suspensions_and_restarts_but_not_the_run(tmp_path, store):  # noqa: F811
    async with serving(tmp_path, NODES, store_path=store, **EXPIRING) as server:
        path = urlsplit((await start(server)).json()["input"]["files"][0]).path
    async with serving(tmp_path, NODES, store_path=store, **EXPIRING) as server:
        assert (await resume(server)).status_code == 202
    async with serving(tmp_path, NODES, store_path=store, **EXPIRING) as server:
        assert (await server.get(path)).content == b"invoice"
        assert (await resume(server)).json()["output"] == {"sizes": [7, 1_000_000]}
        await server.ended("r")
        with trio.fail_after(20):  # only so that a hang is a failure
            while stored(tmp_path):
                await trio.sleep(0.01)
        assert (await server.get(path)).status_code == 404


async def test_suspended_runs_count_against_the_store_until_they_are_cancelled(tmp_path):
    async with serving(tmp_path, NODES, audio_store_mb=1.5) as server:
        assert (await start(server, MEGABYTE)).status_code == 202
        refused = await start(server, MEGABYTE, "next")
        assert refused.status_code == 429 and "audio_store_mb" in refused.json()["error"]
        await server.post("/api/runs/r/cancel")
        assert (await start(server, MEGABYTE, "next")).status_code == 202
        assert stored(tmp_path) == 1_000_000


async def test_an_upload_that_the_disk_refuses_starts_no_durable_run(tmp_path):
    async with serving(tmp_path, NODES) as server:
        (tmp_path / ".lcdata").mkdir(exist_ok=True)
        (tmp_path / ".lcdata/audio").write_text("in the way")
        reply = await start(server)
        assert reply.status_code == 503 and "the upload cannot be stored" in reply.json()["error"]
        assert (await server.get("/api/runs/r")).status_code == 404


async def test_a_process_beside_the_server_shares_them(tmp_path, monkeypatch):
    monkeypatch.setattr(resuming, "_ALONE_POLL_SECONDS", 999)  # or the server might take the run first
    async with serving(tmp_path, NODES, **EXPIRING) as server, elsewhere(tmp_path, NODES) as other:
        await start(server)
        await answer_wait(other.durable, "r", ResumeRequest(), "root")
        await (await resume_here(other, "r")).finished.wait()
        assert (await resume(server)).json()["output"] == {"sizes": [7, 1_000_000]}
