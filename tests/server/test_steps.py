"""A run in parts: its outline, and each step's attempts, fail-overs, tool calls and prompts."""

import json
import sqlite3
from contextlib import asynccontextmanager, closing

import pytest

from lcdata.engine import notes
from lcdata.server.rest import step_views
from lcdata.store import records
from tests.doubles.chat import Call, Pause, Status, serve_chat
from tests.projects import TYPES, Probe, call, pipeline
from tests.servers import bearer, serving, until
from tests.store.test_released import restore

ADMIN = bearer(admin=True)
KEY = "hunter2-very-secret"
RULES = "Never speak of the harbour."
TEXT = {"type": "string"}
CLERK = {
    "type": "llm",
    "system_prompt": RULES + " The key is {{.input.key}}.",
    "tools": ["shout"],
    "input": {"message": TEXT, "key": TEXT | {"secret": True, "default": KEY}},
}
NODES = {
    "shout": {"type": "transform", "template": "{{upper .input.text}}", "input": {"text": TEXT}},
    "clerk": CLERK,
    "plain": {"type": "llm", "system_prompt": RULES},
}


@pytest.fixture
def start(tmp_path, no_real_credentials):
    """Starts a server, on the same store each time."""

    @asynccontextmanager
    async def start(*replies, nodes=None, **settings):
        async with serve_chat(*replies or ["Yes."]) as model:
            model.use(no_real_credentials, "ollama")
            async with serving(tmp_path, NODES | (nodes or {}), **settings) as server:
                server.model = model
                yield server

    return start


async def outline(server, id):
    reply = await server.get(f"/api/runs/{id}/outline")
    assert reply.status_code == 200, reply.text
    return reply.json()


async def step(server, id, path, headers=ADMIN):
    reply = await server.get(f"/api/runs/{id}/step", params={"path": path}, headers=headers)
    assert reply.status_code == 200, reply.text
    return reply.json()


async def stored(server, id):
    return (await server.state.run_registry.history.get(id)).record


def texts(prompt):
    return [(message["role"], message["content"]) for message in prompt["messages"]]


async def test_a_tool_loop_is_shown_after_a_restart_and_its_prompts_only_to_an_admin(start):
    calls = [Call("shout", {"text": "hi"}), Call("whisper", {"text": KEY})]
    async with start(["Wait.", *calls], "Done.") as server:
        ran = await server.run("clerk", {"message": f"Use {KEY}"}, run_id="r")
        assert KEY in server.model.asked[0].system
        events = await server.get("/api/runs/r/events")
    async with start() as server:
        shown = await step(server, "r", "clerk")
        first, second = shown["prompts"]
        assert first["system"] == second["system"] == f"{RULES} The key is ***."
        assert (first["provider"], first["model"], second["tools"]) == ("ollama", "scripted", ["shout"])
        assert (texts(first), first["repeats"], first["cut"]) == ([("user", "Use ***")], 0, False)
        assert (texts(second), second["repeats"]) == ([("assistant", "Wait.")], 1)
        good, unknown = shown["tool_calls"]
        assert good == {
            "name": "shout",
            "arguments": {"text": "hi"},
            "result": '{"result":"HI"}',
            "failed": False,
        }
        assert (unknown["arguments"], unknown["failed"]) == ({"text": "***"}, True)
        assert second["messages"][0]["tool_calls"] == [good, unknown]
        assert KEY.encode() not in await stored(server, "r")
        assert (await stored(server, "r")).count(RULES.encode()) == 1

        own = await step(server, "r", "clerk", bearer())
        assert own == shown | {"prompts": None}
        head = await outline(server, "r")
        assert [(s.get("parent"), s.get("request_count")) for s in head["steps"]] == [
            (None, 2),
            ("clerk", None),
        ]
        paths = ("", "/r", "/r/outline", "/r/values")
        for reply in (ran, events, *[await server.get(f"/api/runs{path}") for path in paths]):
            assert reply.status_code == 200 and "harbour" not in reply.text and "step_notes" not in reply.text
        assert (await server.get("/api/runs/r/step?path=nothing")).status_code == 404


async def test_attempts_and_failovers_are_kept(start):
    steady = CLERK | {"fallback": [{"provider": "openai", "model": "spare"}]}
    flaky = pipeline(call("a", "work", {"fail": 2, "transient": True}, retry_count=2, retry_delay="5ms"))
    async with start(
        Status(503, f"no room for {KEY}"), "Yes.", nodes={"steady": steady, "flaky": flaky}
    ) as server:
        for id, node in (("failing", "steady"), ("skipping", "steady")):
            assert (await server.run(node, {"message": "Hi"}, run_id=id)).status_code == 200
        assert (await server.run("flaky", run_id="flaky")).status_code == 200
    async with start() as server:
        shown = await step(server, "failing", "steady")
        [failed] = shown["failovers"]
        assert (failed["provider"], failed["model"], failed["skipped"]) == ("ollama", "scripted", False)
        assert "no room for ***" in failed["error"] and shown["model"] == "spare"
        assert [(p["model"], p["repeats"]) for p in shown["prompts"]] == [("scripted", 0), ("spare", 1)]
        assert [f["skipped"] for f in (await step(server, "skipping", "steady"))["failovers"]] == [True]

        attempts = (await step(server, "flaky", "a"))["attempts"]
        assert [attempt["error"] for attempt in attempts] == ["work broke", "work broke", None]
        assert sorted({a["started_at"] for a in attempts}) == [a["started_at"] for a in attempts]
        assert all(attempt["duration_ms"] >= 0 for attempt in attempts)
        assert (await outline(server, "flaky"))["steps"][0]["attempt_count"] == 3


async def test_a_failed_step_shows_the_tool_calls_that_it_had_made(start):
    async with start(Call("shout", {"text": "hi"}), Status(401)) as server:
        await server.run("clerk", {"message": "Hi"}, run_id="r")
        shown = await step(server, "r", "clerk", bearer())
    assert (shown["status"], [made["name"] for made in shown["tool_calls"]]) == ("failed", ["shout"])


async def test_a_prompt_refers_to_the_input_and_does_not_store_it_again(start):
    history = [{"role": ("user", "assistant")[n % 2], "content": f"turn {n % 50} " * 20} for n in range(400)]
    made = {"name": "shout", "arguments": {"text": "old"}, "result": "OLD " * 1000}
    history[-1]["tool_calls"] = [made]
    quoting = CLERK | {"prompt": "Read this: {{.input.message}} Well?"}
    message = f"{KEY} " + "long " * 20_000
    async with start(nodes={"quoting": quoting}) as server:
        await server.run("quoting", {"message": message, "history": history}, run_id="r")
        record = await stored(server, "r")
        [prompt] = (await step(server, "r", "quoting"))["prompts"]
    assert len(record) - len(notes.without_notes(record)) < 1000
    *earlier, calling, answer, question = texts(prompt)
    assert [*earlier, answer] == [(turn["role"], turn["content"]) for turn in history]
    assert calling == ("assistant", "") and prompt["messages"][-3]["tool_calls"] == [made | {"failed": False}]
    assert question == ("user", f"Read this: {message.replace(KEY, '***')} Well?") and not prompt["cut"]


async def test_prompts_are_bounded_and_fail_no_run(start, monkeypatch):
    monkeypatch.setattr(notes, "MAX_PROMPT_BYTES", 30_000)
    picture = "data:image/png;base64," + "iVBOR" * 100
    wordy = CLERK | {"system_prompt": f"{picture} " + "x" * 31_960 + "{{.input.key}}" * 20}
    twice = pipeline(*(call(id, "wordy", {"message": "Hi"}) for id in "ab"))
    async with start(nodes={"wordy": wordy, "twice": twice}, max_record_mb=0.005) as server:
        assert (await server.run("twice", run_id="r")).status_code == 200
        [cut], [empty] = [(await step(server, "r", path))["prompts"] for path in "ab"]
    assert cut["cut"] and cut["system"].startswith("(media is not stored) x")
    assert "[cut off" in cut["system"] and KEY[:2] not in cut["system"]
    assert (empty["cut"], empty["system"], empty["messages"]) == (True, "", [])


async def test_a_secret_that_becomes_known_later_is_masked(start):
    telling = {"type": "llm", "system_prompt": f"Say {KEY}."}
    later = pipeline(call("a", "telling", {"message": "Hi"}), call("b", "clerk", {"message": "Hi"}))
    async with start(nodes={"telling": telling, "later": later}) as server:
        await server.run("later", run_id="r")
        assert (await step(server, "r", "a"))["prompts"][0]["system"] == "Say ***."


async def test_a_setting_turns_prompts_off(start):
    async with start(keep_prompts=False) as server:
        await server.run("plain", {"message": "Hi"}, run_id="r")
        assert (await step(server, "r", "plain"))["prompts"] == []
        assert b"harbour" not in await stored(server, "r")


async def test_the_prompts_of_an_agents_member_and_of_a_druid_are_kept(start):
    agent = {"type": "agent", "nodes": [{"id": "writer", "description": RULES}]}
    druid = {"type": "druid", "system_prompt": RULES, "max_cycles": 1, "meaning": False}
    async with start(nodes={"agent": agent, "sage": druid}) as server:
        for node in ("agent", "sage"):
            server.model.asked.clear()
            await server.run(node, {"message": "Hi"}, run_id=node)
            paths = [s["path"] for s in (await outline(server, node))["steps"] if "request_count" in s]
            prompts = [prompt for path in paths for prompt in (await step(server, node, path))["prompts"]]
            assert len(prompts) == len(server.model.asked) > 0
            for prompt, asked in zip(prompts, server.model.asked, strict=True):
                assert asked.system.startswith(prompt["system"]) and prompt["system"]


async def test_a_durable_run_keeps_its_notes_across_a_suspension(start):
    careful = CLERK | {"tools": [{"node": "shout", "approve": True}]}
    flaky = call("a", "work", {"fail": 1, "transient": True}, retry_count=1, retry_delay="1ms")
    nodes = {
        "careful": careful,
        "kept": pipeline(flaky, call("b", "careful", {"message": "Hi"}), durable=True),
    }
    async with start(Call("shout", {"text": "hi"}), nodes=nodes) as server:
        assert (await server.run("kept", run_id="r")).json()["status"] == "suspended"
    async with start("Done.", nodes=nodes) as server:
        assert len((await step(server, "r", "b"))["prompts"]) == 1
        assert "harbour" not in (await server.get("/api/runs/r")).text
        resumed = await server.post("/api/runs/r/resume", json={"input": {"approved": True}}, headers=ADMIN)
        assert resumed.json()["status"] == "completed" and "harbour" not in resumed.text
        first, second = (await step(server, "r", "b"))["prompts"]
        assert first["system"] == second["system"] and texts(second) == [("user", "Hi"), ("assistant", "")]
        assert len((await step(server, "r", "a"))["attempts"]) == 2


async def test_each_step_has_its_parent_and_the_failed_one_is_named(start):
    broken = {"fail": 99, "tag": "handled"}
    inner = pipeline(
        {"id": "each", "map": {"over": "[1, 2]", "node": "work"}},
        {"id": "again", "loop": {"steps": [call("x", "work")], "max_iterations": 2}},
        call("saved", "work", broken, on_error={"node": "work"}),
        call("last", "work", {"fail": 99, "transient": True}),
    )
    branches = [call("slow", "work", {"seconds": 60}), call("bad", "inner", retry_count=1, retry_delay="1ms")]
    nodes = {"inner": inner | {"idempotent": True}, "outer": pipeline({"id": "both", "parallel": branches})}
    async with start(nodes=nodes) as server:
        await server.run("outer", run_id="r")
        head = await outline(server, "r")
    expected = {"both": None, "both/slow": "both", "both/bad": "both"}
    for repeat in ("", "#2"):
        each, again, saved, last = (f"both/bad/{id}{repeat}" for id in ("each", "again", "saved", "last"))
        expected |= dict.fromkeys((each, again, saved, last), "both/bad")
        expected |= {f"{each}[{n}]": each for n in (0, 1)} | {f"{again}[{n}]/x": again for n in (0, 1)}
        expected[f"both/bad/saved/on_error{repeat}"] = saved
    assert {s["path"]: s.get("parent") for s in head["steps"]} == expected
    assert head["failed_step"] == "both/bad/last#2"


async def test_ids_with_odd_characters_have_their_parents(start, monkeypatch):
    ids = ["a", "a/b", "a[0]", "a#2", "a", "a/b", "a b:c"]

    class Caller(Probe):
        async def execute(self, context, input):
            for id in ids:
                await context.call("piped", {}, id=id)
            return {}

    monkeypatch.setitem(TYPES.maps[0], "caller", Caller)
    async with start(nodes={"caller": {"type": "caller"}, "piped": pipeline(call("b", "work"))}) as server:
        await server.run("caller", run_id="r")
        _, *steps = (await outline(server, "r"))["steps"]
        calls, inner = steps[::2], steps[1::2]
        assert [(s["id"], s["parent"]) for s in calls] == [(id, "caller") for id in ids]
        assert [s["parent"] for s in inner] == [s["path"] for s in calls]
        assert [(await step(server, "r", s["path"]))["id"] for s in calls] == ids


async def test_the_failed_step_of_an_agent_is_its_member(start):
    async with start(Status(401), nodes={"agent": {"type": "agent", "nodes": [{"id": "writer"}]}}) as server:
        await server.run("agent", {"message": "Hi"}, run_id="r")
        assert (await outline(server, "r"))["failed_step"] == "agent/writer"


async def test_an_outline_leaves_out_large_values_and_follows_a_live_run(start):
    text = "x" * 1_000_000
    async with start() as server:
        await server.run("echo", {"text": text}, run_id="r")
        head = await outline(server, "r")
        assert len(json.dumps(head)) < 2000 and head["omitted"].keys() == {"input", "output"}
        assert (head["output"], head["failed_step"]) == (None, None)
        values = (await server.get("/api/runs/r/values")).json()
        assert values == {"input": {"text": text}, "output": {"result": text}}

        id = await server.detach("work", {"seconds": 60})
        await until(lambda: server.seen.alive)
        assert (await outline(server, id))["input"] == {"seconds": 60}
        assert (await step(server, id, "work"))["status"] == "running"


async def test_a_run_lost_to_a_crash_is_interrupted_and_its_time_stands_still(start, tmp_path):
    async with start(Pause()) as server:
        id = await server.detach("plain", {"message": "Hi"})
        await until(lambda: server.model.asked)
        await server.state.run_registry.history.save(server.runtime.active[id])
        with (
            closing(sqlite3.connect(tmp_path / "lcdata.db-history")) as live,
            closing(sqlite3.connect(tmp_path / "crashed.db-history")) as copy,
        ):
            live.backup(copy)
    async with start(store_path="./crashed.db") as server:
        head, shown = await outline(server, id), await step(server, id, "plain")
        for part in (head, shown):
            assert (part["status"], part["error_code"], part.get("duration_ms")) == (
                "failed",
                "interrupted",
                None,
            )
        assert shown["prompts"][0]["system"] == RULES
        assert "harbour" not in (await server.get(f"/api/runs/{id}")).text


async def test_a_retry_that_is_sent_twice_starts_one_run(start):
    fussy = {"type": "transform", "template": "{{div 1 0}}"}
    nodes = {"fussy": fussy, "two": pipeline(call("a", "echo", {"text": "x"}), call("b", "fussy"))}
    async with start(nodes=nodes) as server:
        await server.run("two", run_id="r")
        body = {"from": "a", "run_id": "again", "detach": True}
        first, second = [await server.post("/api/runs/r/retry", json=body) for _ in range(2)]
        assert (first.status_code, first.json()["run_id"], second.status_code) == (202, "again", 409)
        assert (await server.get("/api/runs")).json()["total"] == 2
        assert (await server.post("/api/runs/r/retry", json={"run_id": "a b"})).status_code == 400


async def test_an_admin_reads_only_the_prompts_of_the_nodes_that_the_token_allows(start):
    team = {"type": "agent", "nodes": [{"id": "writer", "description": "Write."}]}
    outer = pipeline(call("a", "plain", {"message": "Hi"}), call("b", "team", {"message": "Hi"}))
    limited = bearer(admin=True, nodes=["outer", "team"])
    async with start(nodes={"outer": outer, "team": team}) as server:
        await server.run("outer", run_id="r")
        assert (await server.get("/api/nodes/plain/source", headers=limited)).status_code == 403
        assert (await step(server, "r", "a", limited))["prompts"] is None
        assert (await step(server, "r", "b/writer", limited))["prompts"]
        assert (await step(server, "r", "a"))["prompts"][0]["system"] == RULES


async def test_every_outline_has_the_lists_of_a_record(start, tmp_path):
    released = restore(str(tmp_path / "lcdata.db"))
    async with start() as server:
        await server.run("echo", {"text": "x"}, run_id="r")
        history = server.state.run_registry.history
        bare = records.outline(await history.get("r"), "it was too large")
        heads = [json.loads(step_views.outline(bare.record))]
        heads += [(await server.get(f"/api/runs/{id}/outline", headers=ADMIN)).json() for id in released]
    assert [head["waiting"] for head in heads] == [[]] * (1 + len(released))
    assert all(isinstance(head["warnings"], list) for head in heads)
