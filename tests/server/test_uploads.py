"""A run keeps its audio until it ends, and an upload that is refused costs no other its audio."""

import time

import pytest
import trio

from lcdata.runtime import audio_store
from tests.projects import TYPES, Probe, call, pipeline
from tests.server.test_audio import link_to, upload
from tests.servers import bearer, serving, until

MEGABYTE = b"x" * 1_000_000


class Measure(Probe):
    async def execute(self, context, input):
        return {"size": len(await context.services.clips.load(input["audio_url"]))}


class Record(Probe):
    async def execute(self, context, input):
        return {"audio_url": await context.services.clips.save(MEGABYTE)}


NODES = {
    "measure": {"type": "measure", "input": {"audio_url": "string", "count": "int"}},
    "record": {"type": "record"},
    "later": pipeline(
        call("made", "record"),
        call("wait", "work", {"seconds": 999}, on_error="echo"),
        call("read", "measure", {"audio_url": "{{.made.audio_url}}"}),
        output={"size": "{{.read.size}}"},
    ),
}


@pytest.fixture(autouse=True)
def node_types(monkeypatch):
    monkeypatch.setitem(TYPES, "measure", Measure)
    monkeypatch.setitem(TYPES, "record", Record)


def stored(root):
    return sum(file.stat().st_size for file in root.glob(".lcdata/audio/*"))


async def test_queued_uploads_are_kept_or_refused(tmp_path):
    async with serving(tmp_path, NODES, audio_store_mb=10, max_concurrent_runs=1) as server:
        blocker, replies = await server.detach("work", {"seconds": 999}), []

        async def send():
            replies.append(await upload(server, MEGABYTE, "measure", detach="true"))

        async with trio.open_nursery() as nursery:
            for _ in range(25):
                nursery.start_soon(send)
        assert sorted(reply.status_code for reply in replies) == [202] * 10 + [429] * 15
        assert stored(tmp_path) == 10_000_000
        await server.post(f"/api/runs/{blocker}/cancel")
        for reply in replies:
            if reply.status_code == 202:
                assert (await server.ended(reply.json()["run_id"]))["output"] == {"size": 1_000_000}
            else:
                assert "audio_store_mb" in reply.json()["error"] and reply.headers["retry-after"]
        assert (await upload(server, MEGABYTE, "measure")).status_code == 200
        assert stored(tmp_path) == 10_000_000


async def test_a_refused_upload_evicts_nothing(tmp_path):
    async with serving(tmp_path, NODES, audio_store_mb=1, max_concurrent_runs=1, max_queued_runs=0) as server:
        link = await link_to(server, MEGABYTE)
        await server.detach("work", {"seconds": 999}, run_id="taken")
        assert (await upload(server, MEGABYTE, "measure")).status_code == 429
        await server.post("/api/runs/taken/cancel")
        for fields, status in [({"input": '{"count": "x"}'}, 400), ({"run_id": "taken"}, 409)]:
            assert (await upload(server, MEGABYTE, "measure", **fields)).status_code == status
        server.headers.update(bearer(envs=["other"]))
        assert (await upload(server, MEGABYTE, "measure")).status_code == 403
        assert ((await server.get(link)).content == MEGABYTE, stored(tmp_path)) == (True, 1_000_000)


async def test_an_upload_larger_than_the_store_is_kept_when_it_is_alone(tmp_path):
    async with serving(tmp_path, NODES, audio_store_mb=0.5) as server:
        assert (await upload(server, MEGABYTE, "measure")).json()["output"] == {"size": 1_000_000}


async def test_a_queued_run_keeps_its_input_link_from_expiring(tmp_path, monkeypatch):
    async with serving(tmp_path, NODES, max_concurrent_runs=1) as server:
        link = await link_to(server, MEGABYTE)
        blocker = await server.detach("work", {"seconds": 999})
        id = await server.detach("measure", {"audio_url": link})
        later = time.time() + 3601
        monkeypatch.setattr(audio_store.time, "time", lambda: later)
        await server.state.audio_store.sweep()
        await server.post(f"/api/runs/{blocker}/cancel")
        assert (await server.ended(id))["output"] == {"size": 1_000_000}
        await server.state.audio_store.sweep()
        assert stored(tmp_path) == 0


async def test_a_run_keeps_the_audio_that_it_has_made(tmp_path):
    async with serving(tmp_path, NODES, audio_store_mb=1) as server:
        id = await server.detach("later")
        await until(lambda: server.seen.alive)
        for _ in range(3):
            await server.run("record")
        assert stored(tmp_path) == 2_000_000
        await server.post(f"/api/runs/{id}/cancel", json={"path": "wait"})
        assert (await server.ended(id))["output"] == {"size": 1_000_000}
