"""A server and its journal: history, pruning, timers, shutdown and telemetry."""

import json
import time
from functools import partial

import trio

from lcdata.errors import StoreError
from lcdata.runtime import open_runtime
from lcdata.runtime.durable import upkeep
from lcdata.runtime.durable.answering import ResumeRequest, answer_wait
from lcdata.runtime.resuming import resume as resume_here
from lcdata.store import journal, runs
from tests.databases import new_database, postgres, store  # noqa: F401
from tests.durable.test_routes import ADMIN, NODES, YES, ask, record, resume
from tests.projects import Seen, call, load, pipeline
from tests.runtime.test_tracing import ExportTraceServiceRequest, attributes, collector  # noqa: F401
from tests.servers import read_until, serving, sse, until

QUICK = {"quick": pipeline(call("a", "echo", {"text": "hi"}), durable=True)}
BUSY = {"busy": pipeline(call("a", "work", {"seconds": 999}), durable=True)}


def elsewhere(root, nodes, **settings):
    """A runtime with no history, as the command line has."""
    return open_runtime(load(root, nodes, settings))


async def statuses(server, query=""):
    page = (await server.get(f"/api/runs?summary=true&{query}", headers=ADMIN)).json()
    return {run["run_id"]: run["status"] for run in page["runs"]}


async def reaches(server, id, status):
    with trio.fail_after(30):  # only so that a hang is a failure
        while (found := await record(server, id))["status"] != status:
            await trio.sleep(0.02)
    return found


async def column(runtime, query):
    return sorted(await runtime.durable.store.read(lambda db: [row[0] for row in db.execute(query)]))


async def test_what_another_process_suspends_or_ends_reaches_history(tmp_path, store):  # noqa: F811
    async with (
        serving(tmp_path, NODES, store_path=store) as server,
        elsewhere(tmp_path, NODES | QUICK, store_path=store) as other,
    ):
        await server.run("slow", run_id="ours")
        for id, node in (("r", "pay"), ("done", "quick")):
            await other.start(node, {}, run_id=id).finished.wait()
            assert (await server.run("echo", run_id=id)).status_code == 409
        assert (await record(server))["waiting"][0]["path"] == "ok"
        assert await statuses(server) == {"ours": "suspended", "r": "suspended", "done": "completed"}
        await (await resume_here(other, "ours", cancel=True)).finished.wait()
        assert (await record(server, "ours"))["status"] == "cancelled"
        assert (await resume(server)).status_code == 200
        assert await statuses(server) == {"ours": "cancelled", "r": "completed", "done": "completed"}
        assert await column(other, "SELECT id FROM durable_runs WHERE reported = 0") == []


async def test_a_late_report_does_not_undo_a_runs_progress(tmp_path, monkeypatch):
    async with serving(tmp_path, NODES) as server, elsewhere(tmp_path, NODES) as other:
        history = server.state.run_registry.history
        merge = history.merge

        async def overtaken(batch):
            monkeypatch.undo()
            for run in batch:
                await resume(server, run.id)
            await merge(batch)

        for id, node in (("ends", "pay"), ("goes-on", "twice")):
            await other.start(node, {}, run_id=id).finished.wait()
        monkeypatch.setattr(history, "merge", overtaken)
        await upkeep.report(server.runtime.durable.store, history)
        listed = (await server.get("/api/runs", headers=ADMIN)).json()["runs"]
    assert [[wait["path"] for wait in run["waiting"]] for run in listed] == [["second"], []]


async def test_an_end_that_history_could_not_take_reaches_it_after_a_restart(tmp_path, monkeypatch):
    def full(*_):
        raise StoreError("database or disk is full")

    with monkeypatch.context() as patch:
        async with serving(tmp_path, NODES) as server:
            await server.run("pay", run_id="r")
            patch.setattr(runs, "put", full)
            patch.setattr(runs, "merge", full)
            assert (await resume(server)).status_code == 200
    async with serving(tmp_path, NODES) as server:
        assert await statuses(server) == {"r": "completed"}


async def test_a_run_that_is_only_stored_has_a_record_and_starts_by_itself(tmp_path):
    async with serving(tmp_path, QUICK) as server:
        runtime = server.runtime
        runtime.durable.prepare(run := runtime.prepare("quick", {}, run_id="r", client="ada"))
        await runtime.durable.create(run, owned=False)
        assert (await server.get("/api/runs/r")).json()["run_id"] == "r"
        events = sse((await server.get("/api/runs/r/events")).text)
        assert [events[0]["event"], events[-1]["event"]] == ["run_started", "run_completed"]


async def test_a_run_that_another_process_has_is_followed_and_cancelled(tmp_path, store):  # noqa: F811
    async with (
        serving(tmp_path, store_path=store) as server,
        elsewhere(tmp_path, BUSY, store_path=store) as other,
    ):
        run = other.start("busy", {}, run_id="r", client="ada")
        await until(lambda: other.services.shared.one(Seen).alive)
        async with server.stream("GET", "/api/runs/r/events") as stream:
            assert (await server.post("/api/runs/r/cancel")).json()["status"] == "cancelled"
            events = sse((await stream.aread()).decode())
        await run.finished.wait()
    assert [event["event"] for event in events] == [event.event for event in run.log.decoded()]
    assert events[-1]["event"] == "run_cancelled"


async def test_a_resumed_run_that_is_queued_is_cancelled_without_waiting_for_a_slot(tmp_path):
    async with serving(tmp_path, NODES, max_concurrent_runs=1) as server:
        await server.run("pay", run_id="r")
        blocker = await server.detach("work", {"seconds": 999})
        assert (await resume(server, detach=True)).json()["status"] == "pending"
        assert (await server.post("/api/runs/r/cancel")).json()["status"] == "cancelled"
        assert (server.runtime.admission.running, [*server.runtime.active]) == (1, [blocker])


async def test_only_ended_runs_and_unused_snapshots_are_pruned(tmp_path, store, monkeypatch):  # noqa: F811
    async with serving(tmp_path, NODES | QUICK, store_path=store, run_history=2) as server:
        runtime = server.runtime

        async def pruned(days=0):
            later = time.time() + days * 86400
            with monkeypatch.context() as patch:
                patch.setattr(upkeep.time, "time", lambda: later)
                while await upkeep.prune(runtime.durable.store, 2):
                    pass
            ids = await column(runtime, "SELECT id FROM durable_runs")
            assert await column(runtime, "SELECT DISTINCT run_id FROM journal") == ids
            return ids, len(await column(runtime, "SELECT digest FROM node_snapshots"))

        await server.run("pay", run_id="r")
        for id in "abcd":
            await server.run("quick", run_id=id)
        assert await statuses(server) == {"r": "suspended", "c": "completed", "d": "completed"}
        assert await pruned(days=6) == (["c", "d", "r"], 2)
        assert await pruned(days=8) == (["r"], 1)
        await server.run("quick", run_id="e")
        assert await pruned() == (["e", "r"], 2)
        assert (await resume(server)).status_code == 200


async def test_a_snapshot_that_a_run_is_being_stored_with_is_not_pruned(postgres, tmp_path):  # noqa: F811
    async with elsewhere(tmp_path, QUICK, store_path=new_database(postgres)) as runtime:
        await runtime.start("quick", {}, run_id="old").finished.wait()
        journals = runtime.durable.store
        row = (await journals.find("old"))._replace(id="new", ended_at=None)
        await journals.write(partial(journal.delete, ids=["old"]))
        await journals.write(lambda db: db.execute("UPDATE node_snapshots SET used_at = 0"))
        blocked = "SELECT count(*) FROM pg_locks WHERE NOT granted"
        async with trio.open_nursery() as nursery:

            async def prune_until_blocked():
                nursery.start_soon(upkeep.prune, journals, 10)
                with trio.fail_after(30):  # only so that a hang is a failure
                    while await column(runtime, blocked) == [0]:
                        await trio.sleep(0.01)

            def create(db):
                journal.create(db, row, b"")
                trio.from_thread.run(prune_until_blocked)

            await journals.write(create)
        assert await journals.read(partial(journal.snapshot, digest=row.nodes))


async def test_a_conversation_is_deleted_with_its_journal_once_that_has_ended(tmp_path):
    talk = pipeline(
        call("a", "echo"),
        input={"message": "string"},
        output={"response": "Hi"},
        conversation={"on_end": "last"},
    )
    async with serving(tmp_path, {"talk": talk, "last": pipeline(ask(prompt="File it?"))}) as server:
        async with server.socket("/ws/voice/talk") as socket:
            await socket.send_message(json.dumps({"type": "start", "speak": False, "vad": False}))
            await socket.send_message('{"type": "stop"}')
            ended = (await read_until(socket, "conversation_ended"))[-1]
        path = f"/api/conversations/{ended['conversation_id']}"
        await until(lambda: not server.runtime.conversations)
        [id] = await statuses(server, "status=suspended")
        refusal = await server.delete(path)
        assert (refusal.status_code, id in refusal.text) == (409, True)
        await resume(server, id)
        assert (await server.delete(path)).status_code == 200
        assert await column(server.runtime, "SELECT run_id FROM journal") == []
        assert (await server.get(f"/api/runs/{id}")).status_code == 404


async def test_an_unreadable_run_says_why_and_goes_on_once_the_key_is_back(tmp_path):
    async with elsewhere(tmp_path, NODES, journal_key="first") as other:
        await other.start("pay", {}, run_id="r").finished.wait()
        await answer_wait(other.durable, "r", ResumeRequest(input=YES), "root")
    async with serving(tmp_path, NODES, journal_key="second") as server:
        [waiting] = (await reaches(server, "r", "suspended"))["waiting"]
        assert (waiting["reason"], "journal_key" in waiting["prompt"]) == ("unreadable", True)
    async with serving(tmp_path, NODES, journal_key="first") as server:
        await reaches(server, "r", "completed")


async def test_a_run_whose_journal_is_lost_can_still_be_cancelled(tmp_path):
    async with serving(tmp_path, NODES) as server:
        await server.run("pay", run_id="r")
    for file in tmp_path.glob("lcdata.db-durable*"):
        file.unlink()
    async with serving(tmp_path, NODES) as server:
        assert (await resume(server)).status_code == 409
        assert "no longer has it" in (await server.post("/api/runs/r/cancel")).json()["warnings"][0]
        assert await statuses(server) == {"r": "cancelled"}


async def test_sleeps_and_deadlines_wake_the_server_without_a_poll(tmp_path, monkeypatch):
    monkeypatch.setattr("lcdata.runtime.resuming._ALONE_POLL_SECONDS", 999)
    nodes = {"nap": pipeline({"id": "z", "sleep": "300ms"}, ask() | {"timeout": "300ms"})}
    async with serving(tmp_path, nodes) as server:
        await server.run("nap", run_id="r")
        ended = await reaches(server, "r", "failed")
    assert ended["error_code"] == "timeout"
    assert [step["duration_ms"] >= 290 for step in ended["steps"]] == [True, True]


async def test_a_backlog_goes_on_within_the_limit_and_without_a_poll(tmp_path, monkeypatch):
    for name in ("_ALONE_POLL_SECONDS", "POLL_SECONDS"):
        monkeypatch.setattr(f"lcdata.runtime.resuming.{name}", 999)
    nodes = {"job": pipeline(call("a", "work", {"seconds": 0.002}), durable=True)}
    async with elsewhere(tmp_path, nodes) as other:
        for _ in range(60):
            other.durable.prepare(run := other.prepare("job", {}))
            await other.durable.create(run, owned=False)
    async with serving(tmp_path, nodes, max_concurrent_runs=3) as server:
        await until(lambda: len(server.seen.started) == 60 and not server.runtime.active)
        assert server.seen.most <= 3
        assert [*(await statuses(server)).values()] == ["completed"] * 60


async def test_a_server_with_no_durable_run_creates_no_journal_or_key(tmp_path, store):  # noqa: F811
    async with serving(tmp_path, store_path=store) as server:
        await server.run("echo", run_id="r")
        assert await statuses(server) == {"r": "completed"}
        assert (await server.get("/api/runs/other")).status_code == 404
    assert [*tmp_path.rglob("*-durable"), *tmp_path.rglob("journal.key")] == []


async def test_a_shutdown_lets_a_write_finish_and_hands_the_run_over(tmp_path):
    steps = [call(tag, "work", {"tag": tag, "seconds": 0.3}) for tag in ("first", "second")]
    nodes = {"job": pipeline(*steps, durable=True)}
    async with serving(tmp_path, nodes, max_concurrent_runs=1) as server:
        for id in ("r", "queued"):
            await server.detach("job", run_id=id)
        await until(lambda: server.seen.alive)
    tags = server.seen.tags
    async with serving(tmp_path, nodes) as server:
        for id in ("r", "queued"):
            ended = await reaches(server, id, "completed")
            assert [step["write"] for step in ended["steps"]] == ["finished"] * 2
    assert (tags, sorted(server.seen.tags)) == (["first"], ["first", "second", "second"])


async def test_metrics_count_a_run_and_each_of_its_steps_once(tmp_path):
    async with serving(tmp_path, {"pay": pipeline(call("a", "echo"), ask("b"), ask("c"))}) as server:
        await server.run("pay", run_id="r")
        await resume(server)
        await resume(server)
        lines = (await server.get("/metrics")).text.splitlines()
    wanted = ("lcdata_runs_total", "lcdata_suspensions_total", "lcdata_step_duration_seconds_count")
    assert [line for line in lines if line.startswith(wanted)] == [
        'lcdata_runs_total{node="pay",status="completed"} 1.0',
        'lcdata_suspensions_total{node="pay"} 2.0',
        'lcdata_step_duration_seconds_count{node="echo",status="completed"} 1.0',
    ]


async def test_each_activation_has_its_spans_in_the_callers_trace(tmp_path, collector):  # noqa: F811
    async with serving(tmp_path, {"pay": pipeline(call("a", "echo"), ask())}) as server:
        await server.run("pay", headers={"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"}, run_id="r")
        await resume(server)
    batches = [ExportTraceServiceRequest.FromString(request.body) for request in collector.requests]
    spans = [s for b in batches for r in b.resource_spans for scope in r.scope_spans for s in scope.spans]
    assert [(s.name, attributes(s)["lcdata.status"], "lcdata.resumed" in attributes(s)) for s in spans] == [
        ("a", "completed", False),
        ("ok", "suspended", False),
        ("run pay", "suspended", False),
        ("ok", "completed", False),
        ("run pay", "completed", True),
    ]
    assert {span.trace_id.hex() for span in spans} == {"ab" * 16}
