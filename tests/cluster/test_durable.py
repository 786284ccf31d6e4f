"""Durable runs, with two front ends and several workers."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import trio

from lcdata.cluster.worker import open_worker
from tests.cli.test_conversations import Sockets
from tests.cluster.conftest import LEASE, checked, until
from tests.cluster.test_cluster import SLOW, marking, starts
from tests.databases import Postgres
from tests.projects import PROBES, call, load, pipeline, write_project
from tests.servers import bearer, sse
from tests.voice.talking import talking
from tests.voice.test_record import parrot, reply_to

KEY = {"journal_key": "the-same-key-for-every-process-0"}
ASK = {"id": "ok", "wait": {"prompt": "Pay?", "input": {"approved": "bool"}}}


@pytest.fixture
def nodes(tmp_path):
    """`note` writes a line. `gate` writes until there is a file `go`, and `safe_gate` may be repeated."""
    script = ["-c", 'echo "$0" >> "$1"', "{{.input.text}}", str(tmp_path / "notes.txt")]
    yield {
        "note": {"type": "command", "command": "sh", "args": script},
        "gate": marking(tmp_path),
        "safe_gate": marking(tmp_path, idempotent=True),
        "safe": durable(note("before"), call("gate", "safe_gate", {"tag": "safe"}), note("after")),
        "unsafe": durable(call("gate", "gate", {"tag": "unsafe"}), note("after")),
        "pay": pipeline(
            note("before"), ASK | {"on_cancel": {"node": "note", "input": {"text": "released"}}}, note("paid")
        ),
    }
    (tmp_path / "go").touch()  # for the scripts of workers that were killed


@pytest.fixture
def pool():
    pool = ThreadPoolExecutor()
    yield pool
    pool.shutdown(wait=False)


def durable(*steps):
    return pipeline(*steps) | {"durable": True}


def note(text):
    return call(text, "note", {"text": text})


def notes(cluster):
    file = cluster.root / "notes.txt"
    return file.read_text().split() if file.exists() else []


def worker_at_gate(cluster, start):
    until(lambda: len(starts(cluster.root)) > start)
    return next(worker for worker in cluster.workers if worker.pid == int(starts(cluster.root)[start][1]))


def reaches(front, id, status):
    return until(lambda: (record := front.record(id))["status"] == status and record)


def resume(front, id):
    answer = {"input": {"approved": True}}
    return front.post(f"/api/runs/{id}/resume", json=answer, headers=bearer(admin=True))


def test_a_run_outlives_killed_and_frozen_workers_and_the_brokers_data(cluster, nodes, pool):
    a, b = cluster.start(nodes, workers=4, cluster_lease=2, **KEY)
    waiting = pool.submit(a.run, "safe", run_id="r")
    first = worker_at_gate(cluster, 0)
    reading = pool.submit(b.events, "r")
    first.kill()
    worker_at_gate(cluster, 1).kill()
    cluster.valkey.ask("FLUSHALL")
    (frozen := worker_at_gate(cluster, 2)).send_signal(signal.SIGSTOP)
    last = worker_at_gate(cluster, 3)
    (cluster.root / "go").touch()
    record = waiting.result().json()
    assert (record["status"], [step["status"] for step in record["steps"]]) == (
        "completed",
        ["completed"] * 3,
    )
    frozen.send_signal(signal.SIGCONT)
    last.kill()
    assert a.run("note", {"text": "thawed"}).status_code == 200  # by now it has seen its gate open
    frozen.terminate()
    assert frozen.wait(60) == 0
    assert (notes(cluster), b.record("r")) == (["before", "after", "thawed"], record)
    assert reading.result() == a.events("r")
    assert [event["event"] for event in a.events("r")].count("run_resumed") == 3


def test_a_stopping_worker_finishes_its_write_and_hands_the_run_on(cluster, nodes, pool):
    (a,) = cluster.start(nodes, fronts=1, cluster_lease=600, shutdown_grace=600, **KEY)
    streaming = pool.submit(a.post, "/api/nodes/unsafe/stream", json={"run_id": "r"})
    (stopping := worker_at_gate(cluster, 0)).terminate()
    until(lambda: "shutting down" in stopping.log.read_text())
    (cluster.root / "go").touch()
    assert stopping.wait(60) == 0
    events = checked(sse(streaming.result().text))
    assert [event["event"] for event in events if "path" not in event] == [
        "run_started", "run_suspended", "run_resumed", "run_completed",
    ]  # fmt: skip
    assert (len(starts(cluster.root)), notes(cluster)) == (1, ["after"])


def test_a_suspended_run_holds_nothing_and_any_front_end_resumes_or_cancels_it(cluster, nodes):
    nodes |= {"nap": pipeline({"id": "nap", "sleep": "0.5s"}), "late": pipeline(ASK | {"timeout": "0.5s"})}
    a, b = cluster.start(nodes, workers=1, max_concurrent_runs=1, max_queued_runs=0, **KEY)
    for id in ("one", "two"):
        reply = a.run("pay", run_id=id)
        assert (reply.status_code, [wait["path"] for wait in reply.json()["waiting"]]) == (202, ["ok"])
    streamed = sse(a.post("/api/nodes/pay/stream", json={"run_id": "three"}).text)
    assert streamed[-1]["event"] == "run_suspended"
    assert [b.run(node, run_id="one").status_code for node in ("pay", "echo")] == [409, 409]
    assert b.run("echo", {"text": "room"}).status_code == 200
    assert cluster.sql("SELECT count(*) FROM lcdata.claims") == [(0,)]
    assert b.get("/api/runs?status=suspended").json()["count"] == 3
    assert b.get("/api/runs/one", headers=bearer("eve")).status_code == 404

    assert resume(b, "one").json()["status"] == "completed"
    assert resume(a, "one").status_code == 409
    assert b.post("/api/runs/two/cancel").json()["status"] == "cancelled"
    assert [a.events(id)[-1]["event"] for id in ("one", "two")] == ["run_completed", "run_cancelled"]
    assert notes(cluster) == ["before"] * 3 + ["paid", "released"]
    reaches(b, a.start("nap"), "completed")
    assert reaches(b, a.start("late"), "failed")["error_code"] == "timeout"

    cluster.valkey.stop()
    assert resume(b, "three").json()["status"] == "completed"
    assert b.events("three")[: len(streamed)] == streamed
    assert a.run("pay").json()["status"] == "suspended"


def test_running_and_queued_runs_are_shown_limited_and_cancelled_from_any_front_end(cluster):
    two = durable(call("one", "work", SLOW, on_error="echo"), call("two", "work", SLOW))
    a, b = cluster.start({"two": two}, workers=1, max_concurrent_runs=1, max_queued_runs=1, **KEY)
    running = a.start("two")
    until(lambda: [step["status"] for step in b.record(running)["steps"]] == ["running"])
    queued = a.start("two")
    assert (b.run("two").status_code, b.record(queued)["status"]) == (429, "pending")
    until(lambda: [b.get("/api/info").json()[key] for key in ("running", "queued")] == [1, 1])
    assert b.post(f"/api/runs/{queued}/cancel").json()["status"] == "cancelled"
    assert a.record(queued)["steps"] == []

    cancel = f"/api/runs/{running}/cancel"
    assert b.post(cancel, json={"path": "one"}, headers=bearer("eve")).status_code == 404
    assert b.post(cancel, json={"path": "nope"}).status_code == 404
    assert b.post(cancel, json={"path": "one"}).json()["steps"][0]["status"] == "cancelled"
    assert b.post(cancel).json()["status"] == "cancelled"
    assert a.events(running)[-1]["event"] == "run_cancelled"

    with a.stream("POST", "/api/nodes/two/stream", json={"run_id": "left"}) as stream:
        next(line for line in stream.iter_lines() if "going" in line)
    reaches(b, "left", "cancelled")


OUTAGES = pytest.mark.parametrize("outage", [Postgres.stopped, Postgres.frozen])


@OUTAGES
def test_runs_go_on_after_their_front_end_stops_and_after_an_outage_of_the_store(
    cluster, nodes, pool, outage
):
    a, b = cluster.start(nodes, shutdown_grace=0.1, **KEY)
    waiting = pool.submit(a.run, "unsafe", run_id="r")
    streaming = pool.submit(b.post, "/api/nodes/unsafe/stream", json={})
    worker_at_gate(cluster, 1)
    a.process.terminate()
    assert (waiting.result().status_code, a.process.wait(60)) == (202, 0)
    with outage(cluster.postgres):
        (cluster.root / "go").touch()
        time.sleep(LEASE)
        assert notes(cluster) == []
    assert checked(sse(streaming.result().text))[-1]["event"] == "run_completed"
    reaches(b, "r", "completed")
    assert (len(starts(cluster.root)), notes(cluster)) == (2, ["after", "after"])


@OUTAGES
def test_after_an_outage_of_the_store_a_run_stays_with_its_owner_for_a_lease(cluster, nodes, outage):
    (a,) = cluster.start(nodes, fronts=1, **KEY)
    id = a.start("safe")
    owner = worker_at_gate(cluster, 0)
    with outage(cluster.postgres):
        owner.kill()  # to the other worker, it might only be slow to reconnect
        time.sleep(LEASE)
        still_out = time.monotonic()
    worker_at_gate(cluster, 1)
    assert time.monotonic() - still_out >= LEASE
    (cluster.root / "go").touch()
    reaches(a, id, "completed")
    assert notes(cluster) == ["before", "after"]


def test_a_conversations_on_end_waits_and_a_worker_goes_on_with_it(cluster, nodes):
    # Never called; without them, each process would load the default speech models.
    nodes |= {kind: {"type": kind, "provider": "openai"} for kind in ("stt", "tts")}
    a, b = cluster.start(nodes | {"talk": parrot(on_end="pay", stt="stt", tts="tts")}, workers=1, **KEY)

    async def converse():
        async with talking(Sockets(a), "talk", speak=False) as talker:
            await reply_to(talker, "Hi")
            await talker.send("stop")
            await talker.next("conversation_ended")

    trio.run(converse)
    [run] = until(lambda: b.get("/api/runs?status=suspended").json()["runs"])
    a.process.kill()
    assert resume(b, run["run_id"]).json()["status"] == "completed"
    assert notes(cluster) == ["before", "paid"]


def test_without_a_journal_key_only_durable_runs_are_refused(cluster, nodes):
    (a,) = cluster.start(nodes, fronts=1, workers=1)
    refused = a.run("pay", run_id="r")
    assert (refused.status_code, "journal_key" in refused.text) == (503, True)
    assert a.get("/api/runs/r").status_code == 404
    assert a.run("echo", {"text": "fine"}, run_id="r").status_code == 200
    assert cluster.sql("SELECT count(*) FROM lcdata.durable_runs") == [(0,)]


def test_a_worker_with_another_key_loses_no_run(cluster, nodes):
    (a,) = cluster.start(nodes, fronts=1, workers=0, **KEY)
    other = write_project(cluster.root / "other", PROBES, cluster.settings | {"journal_key": "another" * 5})
    wrong = cluster.add_worker(root=other)
    record = a.run("pay", run_id="r").json()
    assert ([wait["reason"] for wait in record["waiting"]], notes(cluster)) == (["unreadable"], [])
    wrong.kill()
    cluster.add_worker()
    until(lambda: [wait["reason"] for wait in a.record("r").get("waiting", ())] == ["wait"])


async def test_a_stopping_worker_limits_a_write_only_once_its_grace_period_is_over(
    cluster, nodes, monkeypatch
):
    monkeypatch.setattr("lcdata.engine.activation.WRITE_GRACE", 0)
    async with open_worker(load(cluster.root, nodes, cluster.settings | KEY)) as worker:
        run = worker.runtime.start("unsafe", {})
        await trio.to_thread.run_sync(until, lambda: starts(cluster.root))
        worker.stop_taking_jobs()
        await trio.sleep(0.1)
        assert not run.journal.is_frozen
    assert [wait.reason for wait in run.record.waiting] == ["restart"]
