"""Retries over HTTP: from a journal, and from history alone."""

import pytest
import trio

from tests.doubles.chat import Call, Status, serve_chat
from tests.durable.test_waits import ASK, note, notes
from tests.projects import call, pipeline, write_project
from tests.servers import bearer, serving

ADMIN = bearer("root", admin=True)
both = pytest.mark.parametrize("durable", [False, True])


def base(root):
    script = ["-c", 'echo "$0" >> "$1"', "{{.input.text}}", str(root / "notes.txt")]
    return {
        "note": {"type": "command", "command": "sh", "args": script},
        "read": {"type": "work", "idempotent": True},
    }


def fails(id="last", times=1, **keys):
    return call(id, "read", {"tag": id, "fail": times}, **keys)


def reused(record):
    return [step["path"] for step in record["steps"] if "reused_from" in step]


async def failed(server, input=None, **keys):
    reply = await server.run("main", input or {}, run_id="r", **keys)
    assert reply.status_code == 500, reply.text
    return reply.json()


async def retry(server, id="r", status=200, headers=None, **body):
    reply = await server.post(f"/api/runs/{id}/retry", json=body, headers=headers)
    assert reply.status_code == status, reply.text
    return reply.json()


async def edit(server, root, nodes):
    write_project(root, nodes)
    await server.runtime.workspace.reload()


@both
async def test_a_retry_reuses_what_had_finished_in_every_kind_of_step(tmp_path, durable):
    stamp = call("stamp", "note", {"text": "{{.step.key}}@{{now}}"})
    each = {"id": "each", "map": {"over": ["a", "b"], "node": "note", "input": {"text": "{{.item}}"}}}
    turns = {"id": "turns", "loop": {"max_iterations": 2, "steps": [note("turn")]}}
    last = call("last", "read", {"tag": "last", "fail": 1, "key": "{{.step.key}}"})
    steps = call("first", "read"), stamp, each, turns, call("nested", "inner"), last
    nodes = base(tmp_path) | {"main": pipeline(*steps, durable=durable), "inner": pipeline(note("inner"))}
    async with serving(tmp_path, nodes) as server:
        first = await failed(server)
        written = notes(tmp_path)
        record = await retry(server)
        assert record["run_id"] in (await retry(server, status=409))["error"]
        assert "is completed" in (await retry(server, record["run_id"], 409))["error"]
        await retry(server, "unknown", 404)
    assert (record["retry_of"], record["durable"], notes(tmp_path)) == ("r", durable, written)
    assert reused(record) == [
        "first", "stamp", "each[0]", "each[1]", "turns[0]/turn", "turns[1]/turn", "nested/inner",
    ]  # fmt: skip
    assert [s["output"] for s in record["steps"][:-1]] == [s["output"] for s in first["steps"][:-1]]
    assert record["output"]["last"]["key"] == first["steps"][-1]["input"]["key"]


@both
async def test_a_race_keeps_its_winner_and_a_handled_failure_stays_handled(tmp_path, durable):
    slow = {"id": "slow", "steps": [call("nap", "read", {"seconds": 999}), note("loser")]}
    race = {"id": "race", "race": [slow, note("winner")]}
    handler = {"node": "note", "input": {"text": "handler"}}
    shaky = {"id": "shaky", "steps": [fails("once"), note("primary")], "on_error": handler}
    async with serving(
        tmp_path, base(tmp_path) | {"main": pipeline(race, shaky, fails(), durable=durable)}
    ) as server:
        await failed(server)
        record = await retry(server)
    assert notes(tmp_path) == ["winner", "handler"]
    assert reused(record) == ["race/winner", "shaky", "shaky/on_error"]
    assert not any("slow" in step["path"] for step in record["steps"])


@both
async def test_a_changed_node_runs_again_unless_it_wrote(tmp_path, durable):
    def count(times):
        return {"count": {"type": "transform", "template": str(times)}}

    last = call("last", "read", {"tag": "last", "fail": "{{toInt .count.result}}"})
    nodes = base(tmp_path) | count(9) | {"main": pipeline(note("paid"), call("count", "count"), last)}
    nodes["main"]["durable"] = durable
    async with serving(tmp_path, nodes) as server:
        await failed(server)
        await edit(server, tmp_path, {"note": nodes["note"] | {"timeout": "5s"}})
        assert 'the node "note" has changed' in (await retry(server, status=409))["error"]
        await edit(server, tmp_path, nodes | {"main": pipeline(note("renamed"))})
        assert 'no step "paid"' in (await retry(server, status=409))["error"]
        await edit(server, tmp_path, nodes | count(0))
        assert reused(await retry(server)) == ["paid"]
    assert notes(tmp_path) == ["paid"]


@both
async def test_from_runs_a_step_again_but_never_a_write(tmp_path, durable):
    steps = note("paid"), call("a", "read"), call("b", "read"), fails()
    async with serving(tmp_path, base(tmp_path) | {"main": pipeline(*steps, durable=durable)}) as server:
        await failed(server)
        assert "has done its write" in (await retry(server, status=409, **{"from": "paid"}))["error"]
        assert 'did you mean "last"' in (await retry(server, status=400, **{"from": "lsat"}))["error"]
        assert reused(await retry(server, **{"from": "a"})) == ["paid"]


@both
async def test_a_write_is_remembered_by_a_retry_that_did_not_come_to_it(tmp_path, durable):
    def main(text):
        given = call("paid", "note", {"text": "{{.name.result}}"})
        return {
            "name": {"type": "transform", "template": text},
            "main": pipeline(call("name", "name"), given, fails(), durable=durable),
        }

    async with serving(tmp_path, base(tmp_path) | main("ada")) as server:
        await failed(server)
        await edit(server, tmp_path, main("bob"))
        second = await retry(server, status=500)
        assert (second["error_code"], "with another input" in second["error"]) == ("conflict", True)
        await edit(server, tmp_path, main("ada"))
        third = await retry(server, second["run_id"])
    assert (third["steps"][1]["reused_from"], notes(tmp_path)) == ("r/paid", ["ada"])


@both
async def test_a_write_in_doubt_is_refused_until_its_node_is_idempotent(tmp_path, durable):
    main = pipeline(call("pay", "work", {"seconds": "{{.input.seconds}}"}, timeout="10ms"), durable=durable)
    async with serving(tmp_path, {"main": main}) as server:
        await failed(server, {"seconds": 999})
        assert "may have done its write" in (await retry(server, status=409))["error"]
        fixed = {"work": {"type": "work", "idempotent": True}, "main": pipeline(call("pay", "work"))}
        await edit(server, tmp_path, fixed)
        assert reused(await retry(server)) == []


async def test_a_hold_that_on_cancel_released_is_not_reused(tmp_path):
    release = {"node": "note", "input": {"text": "release"}}
    held = {"id": "held", "steps": [note("hold"), call("nap", "read", {"seconds": 999})]}
    main = pipeline(held | {"on_cancel": release, "timeout": "1s"})
    async with serving(tmp_path, base(tmp_path) | {"main": main}) as server:
        await failed(server)
        assert "on_cancel" in (await retry(server, status=409))["error"]


@both
async def test_only_a_journal_gives_a_secret_back_and_it_stays_masked(tmp_path, durable):
    secret = {"result": {"type": "string", "secret": True}}
    nodes = base(tmp_path) | {
        "login": {"type": "transform", "template": "swordfish-9", "output": secret},
        "main": pipeline(
            call("login", "login"),
            fails(),
            call("use", "note", {"text": "{{.login.result}}"}),
            input={"password": {"type": "string", "secret": True}},
            durable=durable,
        ),
    }
    async with serving(tmp_path, nodes) as server:
        await failed(server)
        record = await retry(server)
        events = await server.get(f"/api/runs/{record['run_id']}/events")
        assert (reused(record), notes(tmp_path)) == (["login"] * durable, ["swordfish-9"])
        assert "swordfish" not in str(record) + events.text

        again = call("last", "read", {"tag": "again", "fail": 1})
        await edit(server, tmp_path, {"main": nodes["main"] | {"steps": [again]}})
        await server.run("main", {"password": "hunter-22"}, run_id="masked")
        assert "hunter" not in str(await retry(server, "masked", 200 if durable else 409))


async def test_an_answer_is_reused_and_a_suspended_retry_still_knows_what_it_reuses(tmp_path):
    branches = {"id": "both", "parallel": [{"id": "left", "steps": [note("one"), note("two")]}]}
    nodes = base(tmp_path) | {"main": pipeline(ASK, {"id": "nap", "sleep": "1ms"}, branches, fails())}
    yes = {"input": {"approved": True}}
    async with serving(tmp_path, nodes) as server:
        await server.run("main", {"total": 5}, run_id="r")
        assert "has not ended" in (await retry(server, status=409))["error"]
        assert (await server.post("/api/runs/r/resume", json=yes, headers=ADMIN)).status_code == 500
    branches["parallel"][0]["steps"].insert(1, ASK | {"id": "added"})
    nodes["main"]["steps"].pop()
    async with serving(tmp_path, nodes) as server:
        record = await retry(server, status=202)
        assert [waiting["path"] for waiting in record["waiting"]] == ["both/left/added"]
    async with serving(tmp_path, nodes) as server:
        record = (await server.post(f"/api/runs/{record['run_id']}/resume", json=yes, headers=ADMIN)).json()
    assert (record["status"], notes(tmp_path)) == ("completed", ["one", "two"])
    assert reused(record) == ["ok", "nap", "both/left/one", "both/left/two"]


async def test_a_changed_question_is_asked_again(tmp_path):
    async with serving(tmp_path, base(tmp_path) | {"main": pipeline(ASK, fails())}) as server:
        await server.run("main", {"total": 5}, run_id="r")
        await server.post("/api/runs/r/resume", json={"input": {"approved": True}}, headers=ADMIN)
        dearer = ASK | {"wait": ASK["wait"] | {"prompt": "Pay 500?"}}
        await edit(server, tmp_path, {"main": pipeline(dearer, fails())})
        assert (await retry(server, status=202))["waiting"][0]["prompt"] == "Pay 500?"


async def test_a_durable_llm_goes_on_after_its_approved_call(tmp_path, no_real_credentials):
    llm = {"type": "llm", "tools": [{"node": "note", "approve": True}]}
    async with serve_chat([Call("note", {"text": "paid"})], Status(400), "Done.") as model:
        model.use(no_real_credentials, "openai")
        async with serving(tmp_path, base(tmp_path) | {"main": llm}) as server:
            await server.run("main", {"message": "Go"}, run_id="r")
            reply = await server.post("/api/runs/r/resume", json={"input": {"approved": True}}, headers=ADMIN)
            assert reply.status_code == 500
            record = await retry(server)
    assert (record["output"]["response"], notes(tmp_path)) == ("Done.", ["paid"])
    assert reused(record) == ["main/approve_note", "main/note"]
    assert len(model.asked) == 3 and model.asked[2].messages == model.asked[1].messages


@pytest.mark.parametrize(("text", "status"), [("paid", 200), ("reworded", 500)])
async def test_a_model_that_is_asked_again_cannot_repeat_its_write(
    tmp_path, no_real_credentials, text, status
):
    replies = [Call("note", {"text": "paid"})], Status(400), [Call("note", {"text": text})], "Done."
    async with serve_chat(*replies) as model:
        model.use(no_real_credentials, "openai")
        nodes = base(tmp_path) | {"main": {"type": "llm", "tools": ["note"]}}
        async with serving(tmp_path, nodes) as server:
            await failed(server, {"message": "Go"})
            await retry(server, status=status)
    assert notes(tmp_path) == ["paid"]


async def test_of_two_retries_at_once_one_counts_and_the_run_stays_its_clients(tmp_path):
    statuses, ada = [], bearer("ada")

    async def send():
        reply = await server.post("/api/runs/r/retry", headers=ADMIN)
        statuses.append(reply.status_code)

    nodes = base(tmp_path) | {"main": pipeline(fails(), note("paid"))}
    async with serving(tmp_path, nodes, require_jwt=True) as server:
        await server.post("/api/nodes/main/run", json={"run_id": "r"}, headers=ada)
        await retry(server, status=404, headers=bearer("eve"))
        async with trio.open_nursery() as nursery:
            for _ in range(4):
                nursery.start_soon(send)
        assert (await server.get("/api/runs", headers=ada)).json()["count"] == 2
    assert (sorted(statuses), notes(tmp_path)) == ([200, 409, 409, 409], ["paid"])


@both
async def test_an_agent_reuses_its_finished_members_and_their_writes(tmp_path, no_real_credentials, durable):
    failures = [Status(400)]

    def reply(asked):
        if "closer" in asked.system:
            return failures.pop() if failures else "Closed."
        return "Paid." if len(asked.messages) > 1 else Call("note", {"text": "paid"})

    members = [{"id": id, "description": id} for id in ("payer", "closer")]
    members[0]["agentConfig"] = {"tools": ["note"]}
    edges = [{"source": "payer", "target": "closer", "type": "Delegates To"}]
    team = {"type": "agent", "nodes": members, "edges": edges, "durable": durable}
    async with serve_chat(reply) as model:
        model.use(no_real_credentials, "openai")
        async with serving(tmp_path, base(tmp_path) | {"main": team}) as server:
            await failed(server, {"message": "Go"})
            record = await retry(server)
    assert (record["output"]["response"], reused(record)) == ("Closed.", ["main/payer"])
    assert (notes(tmp_path), len(model.asked)) == (["paid"], 4)


async def test_only_an_admin_retries_a_run_that_was_cancelled_after_an_approval(tmp_path):
    main = pipeline(ASK, {"id": "grace", "sleep": "1h"}, note("paid"))
    async with serving(tmp_path, base(tmp_path) | {"main": main}) as server:
        await server.run("main", {}, run_id="r")
        await server.post("/api/runs/r/resume", json={"input": {"approved": True}}, headers=ADMIN)
        await server.post("/api/runs/r/cancel", headers=ADMIN)
        await retry(server, status=403)
        assert reused(await retry(server, status=202, headers=ADMIN)) == ["ok"]
