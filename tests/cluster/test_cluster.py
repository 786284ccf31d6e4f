"""Two front ends and two workers."""

import json
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
import trio
from openai import OpenAI
from trio_websocket import open_websocket_url

from lcdata.server.auth.tokens import issue
from tests.cluster.conftest import checked, until
from tests.doubles.speech import ElevenLabs, pcm_of
from tests.programs import free_port
from tests.projects import call, pipeline, write_project
from tests.servers import SECRET, bearer, read_until, sse

SLOW = {"seconds": 999, "chunk": "going"}
TWO = pipeline(call("one", "work", SLOW, on_error="echo"), call("two", "work", SLOW))


def marking(root, **keys):
    """It notes its start and its parent process in a file, and then waits until the file `go` is there."""
    script = 'echo "$TAG $PPID" >> "$0/starts"; while [ ! -e "$0/go" ]; do sleep 0.05; done'
    return {
        "type": "command",
        "command": "sh",
        "args": ["-c", script, str(root)],
        "env": {"TAG": "{{.input.tag}}"},
    } | keys


def starts(root):
    return (
        [line.split() for line in (root / "starts").read_text().splitlines()]
        if (root / "starts").exists()
        else []
    )


@pytest.fixture
def marks(tmp_path):
    yield tmp_path
    (tmp_path / "go").touch()  # for the scripts of workers that were killed


def test_a_run_started_on_one_front_end_is_followed_and_cancelled_from_the_other(cluster):
    a, b = cluster.start({"two": TWO})
    assert a.run("echo", {"text": "Zoë"}).json()["output"] == {"result": "Zoë"}
    id = a.start("two", {"token": "very-secret"})
    for path in (f"/api/runs/{id}", f"/api/runs/{id}/events"):
        assert b.get(path, headers=bearer("eve")).status_code == 404
    assert b.post(f"/api/runs/{id}/cancel", headers=bearer("eve")).status_code == 404
    with b.stream("GET", f"/api/runs/{id}/events") as stream:
        lines = (json.loads(line[6:]) for line in stream.iter_lines() if line.startswith("data: "))
        followed = [next(lines) for _ in range(3)]
        assert followed[-1]["data"] == "going"
        assert [step["status"] for step in b.record(id)["steps"]] == ["running"]
        assert b.post(f"/api/runs/{id}/cancel", json={"path": "nope"}).status_code == 404
        assert (
            b.post(f"/api/runs/{id}/cancel", json={"path": "one"}).json()["steps"][0]["status"] == "cancelled"
        )
        until(lambda: len(a.record(id)["steps"]) == 3)
        record = b.post(f"/api/runs/{id}/cancel").json()
        followed += lines
    assert (record.pop("cancelled"), record["status"], record["input"]) == (id, "cancelled", {"token": "***"})
    assert a.record(id) == record == a.get("/api/runs").json()["runs"][0]
    assert a.events(id) == b.events(id) == checked(followed)
    assert a.post(f"/api/runs/{id}/cancel").status_code == 200


def test_ids_and_the_queue_limit_hold_across_front_ends(cluster):
    a, b = cluster.start(max_concurrent_runs=1, max_queued_runs=3)

    def start(front, id):
        return front.run("work", SLOW, run_id=id, detach=True).status_code

    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(start, [a, b] * 4, ["same"] * 8)) == [202] + [409] * 7
        assert sorted(pool.map(start, [a, b] * 4, "abcdefgh")) == [202] * 4 + [429] * 4
    until(lambda: [a.get("/api/info").json()[key] for key in ("running", "queued")] == [2, 3])
    waiting = b.get("/api/runs?status=pending").json()["runs"][0]["run_id"]
    assert b.post(f"/api/runs/{waiting}/cancel").json()["status"] == "cancelled"
    assert [event["event"] for event in a.events(waiting)] == ["run_cancelled"]
    assert start(a, "more") == 202


def test_a_killed_worker_repeats_only_what_is_idempotent(cluster, marks):
    nodes = {"once": marking(marks), "again": marking(marks, idempotent=True)}
    a, b = cluster.start(nodes, workers=1, max_concurrent_runs=2)
    for id, node in (("once", "once"), ("again", "again"), ("waiting", "once")):
        a.start(node, {"tag": id}, run_id=id)
    until(lambda: len(starts(marks)) == 2 and all(a.record(id)["steps"] for id in nodes))
    cluster.workers[0].kill()
    survivor = cluster.add_worker()
    (marks / "go").touch()
    finals = {id: b.events(id)[-1] for id in ("once", "again", "waiting")}
    assert [final.get("error_code") for final in finals.values()] == ["interrupted", None, None]
    assert [final["cost"] for final in finals.values()] == [None, None, 0]  # what it had spent died with it
    assert sorted(starts(marks)[2:]) == [["again", str(survivor.pid)], ["waiting", str(survivor.pid)]]
    assert [event["event"] for event in a.events("again")].count("retry") == 1
    assert [step["error_code"] for step in a.record("once")["steps"]] == ["interrupted"]
    assert {id: f"run_{a.record(id)['status']}" for id in finals} == {
        id: e["event"] for id, e in finals.items()
    }


def test_a_killed_workers_run_is_handed_over_only_before_its_first_write_or_chunk(cluster, marks):
    wait = call("wait", "wait", {"tag": "{{.input.tag}}"})
    nodes = {
        "wait": marking(marks, pure=True),
        "append": {"type": "file", "operation": "append", "root": str(marks)},
        "before": pipeline(
            wait, append := call("append", "append", {"path": "{{.input.tag}}", "content": "x"})
        ),
        "after": pipeline(append, wait),
        "streamed": pipeline(call("say", "writer", {"pieces": ["Hi"]}), wait),
    }
    [a] = cluster.start(nodes, fronts=1, workers=1)
    ids = [a.start(id, {"tag": id}, run_id=id) for id in ("before", "after", "streamed")]
    until(lambda: len(starts(marks)) == 3 and all(a.record(id)["steps"][-1]["id"] == "wait" for id in ids))
    cluster.workers[0].kill()
    cluster.add_worker()
    (marks / "go").touch()
    assert [a.events(id)[-1].get("error_code") for id in ids] == [None, "interrupted", "interrupted"]
    assert (marks / "before").read_text() == (marks / "after").read_text() == "x"


def test_a_worker_that_was_presumed_dead_changes_nothing_when_it_wakes(cluster):
    [a] = cluster.start(fronts=1, workers=1)
    id = a.start("work", {"seconds": 2})
    until(lambda: a.record(id)["steps"])
    cluster.workers[0].send_signal(signal.SIGSTOP)
    events = a.events(id)
    cluster.workers[0].send_signal(signal.SIGCONT)
    assert a.run("work", {"seconds": 2}).status_code == 200
    assert (a.record(id)["error_code"], a.events(id)) == ("interrupted", events)


def test_a_restart_of_the_broker_leaves_each_run_one_final_state(cluster, marks):
    a, b = cluster.start({"once": marking(marks)}, max_concurrent_runs=2)
    ids = [front.start("once", {"tag": f"r{n}"}) for n, front in enumerate([a, b] * 3)]
    until(lambda: len(starts(marks)) == 4)
    going = [id for id in ids if a.record(id)["status"] == "running"]
    with ThreadPoolExecutor(6) as pool:
        followed = pool.map(b.events, ids)
        cluster.valkey.stop()
        assert a.run("echo", run_id="again").status_code == 503
        problem = a.get("/api/health").json()["problems"][0]
        assert "broker" in problem and "127.0.0.1" not in problem
        assert a.post(f"/api/runs/{going[0]}/cancel").json()["status"] == "cancelled"
        cluster.valkey.start()
        (marks / "go").touch()
        finals = [events[-1] for events in followed]
    for id, final in zip(ids, finals, strict=True):
        status = "cancelled" if id == going[0] else "completed" if id in going else "failed"
        assert (final["event"], a.record(id)["status"]) == (f"run_{status}", status)
        assert final.get("error_code") == ("interrupted" if status == "failed" else None)
    assert len(starts(marks)) == 4
    assert a.run("echo", run_id="again").status_code == 200


def test_runs_outlast_a_restart_of_the_store_and_of_their_front_end(cluster, marks):
    a, b = cluster.start({"once": marking(marks)}, workers=1)
    id = a.start("once", {"tag": "x"})
    until(lambda: starts(marks))
    a.process.kill()
    with cluster.postgres.stopped():
        refused = b.run("echo")
        assert refused.status_code == 503 and "127.0.0.1" not in refused.text
        (marks / "go").touch()
    assert b.events(id)[-1]["event"] == "run_completed"


def test_a_store_that_hangs_gets_a_503_and_does_not_hold_up_a_stop(cluster):
    [a] = cluster.start(fronts=1, workers=1, shutdown_grace="100ms")
    id = a.start("work", SLOW)
    until(lambda: a.record(id)["steps"])
    with cluster.postgres.frozen():
        assert a.run("echo").status_code == 503
        assert "does not answer" in a.get("/api/health").json()["problems"][0]
        for process in (members := [a.process, *cluster.workers]):
            process.send_signal(signal.SIGTERM)
        assert [process.wait(60) for process in members] == [0, 0]


def test_a_worker_with_other_nodes_says_so(cluster, tmp_path_factory):
    nodes = {"outer": pipeline(call("a", "inner")), "inner": {"type": "transform", "template_file": "t.txt"}}
    [a] = cluster.start(nodes | {"inner/t.txt": "new"}, fronts=1, workers=0)
    assert "no worker" in a.get("/api/health").json()["problems"][0]
    other = shutil.copytree(cluster.root, tmp_path_factory.mktemp("other") / "project")
    write_project(other, {"inner/t.txt": "old"})
    cluster.add_worker(root=other)
    assert a.run("outer").json()["error_code"] == "version_mismatch"
    assert a.run("echo").status_code == 200
    write_project(other, {"inner/t.txt": "new"})
    assert a.run("outer").json()["output"] == {"a": {"result": "new"}}


def test_a_disconnect_cancels_and_sigterm_leaves_detached_runs_to_the_workers(cluster):
    a, b = cluster.start(workers=1, shutdown_grace="0.2s")
    with a.stream("POST", "/api/nodes/work/stream", json={"input": SLOW, "run_id": "left"}) as stream:
        next(stream.iter_lines())
    assert b.events("left")[-1]["event"] == "run_cancelled"
    a.start("work", SLOW, run_id="detached")
    with a.stream("POST", "/api/nodes/work/stream", json={"input": SLOW}) as stream:
        a.process.terminate()
        assert checked(sse(stream.read().decode()))[-1]["event"] == "run_cancelled"
    assert (a.process.wait(60), b.record("detached")["status"]) == (0, "running")
    cluster.workers[0].terminate()
    assert (b.events("detached")[-1]["event"], cluster.workers[0].wait(60)) == ("run_cancelled", 0)


def test_an_answer_streams_from_a_worker_which_counts_the_run(cluster):
    steps = call("a", "writer", {"pieces": ["One ", "two"]})
    chat = pipeline(steps, input={"message": "string"}, output={"response": "{{.a.response}}"})
    [a] = cluster.start({"chat": chat}, fronts=1, workers=0)
    cluster.add_worker("--metrics-port", str(port := free_port()))
    with OpenAI(base_url=f"{a.base_url}/v1", api_key=issue(SECRET, "ada")) as client:
        chunks = client.chat.completions.create(
            model="chat", messages=[{"role": "user", "content": "Hi"}], stream=True
        )
        assert [*filter(None, (chunk.choices[0].delta.content for chunk in chunks))] == ["One ", "two"]
    counted = 'lcdata_runs_total{node="chat",status="completed"} 1.0'
    until(lambda: counted in a.get(f"http://127.0.0.1:{port}/metrics").text)


async def test_audio_and_a_conversations_turns_are_seen_from_the_other_front_end(
    cluster, no_real_credentials
):
    steps = (
        call("tts", "speak", {"text": "{{.input.message}}"}),
        call("wait", "work", {"seconds": "{{.input.wait}}"}),
    )
    voice = pipeline(*steps, input={"audio_url": "string", "message": "string", "wait": {"default": 0}})
    async with ElevenLabs().serving() as mouth:
        no_real_credentials.write_text(json.dumps({"environments": {"default": mouth.credentials}}))
        nodes = {"speak": {"type": "tts", "provider": "elevenlabs"}, "voice": voice}
        a, b = await trio.to_thread.run_sync(lambda: cluster.start(nodes, workers=1))
        link = (await trio.to_thread.run_sync(a.run, "speak", {"text": "Hello."})).json()["output"][
            "audio_url"
        ]
        path = link.removeprefix(str(a.base_url))
        assert b.get(path).content[44:] == pcm_of("Hello.")
        assert b.get(path, headers={"Range": "bytes=8-11"}).content == b"WAVE"
        cluster.workers[0].kill()
        url = f"ws{str(a.base_url)[4:]}/ws/voice/voice"
        async with open_websocket_url(url, extra_headers=[*bearer().items()]) as socket:
            await socket.send_message(json.dumps({"type": "start", "input": {"wait": 999}}))
            await socket.send_message(json.dumps({"type": "text", "text": "Hi."}))
            id = (await read_until(socket, "run_started"))[-1]["run_id"]
            await trio.to_thread.run_sync(until, lambda: len(b.record(id).get("steps", ())) == 2)
            assert b.post(f"/api/runs/{id}/cancel").json()["status"] == "cancelled"
            assert "audio" in [event.get("kind") for event in b.events(id)]
