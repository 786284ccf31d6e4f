"""Waits over HTTP: answering, listing, cancelling and following."""

import json

import pytest
import trio

from tests.databases import postgres, store  # noqa: F401
from tests.projects import call, pipeline
from tests.server.test_mcp import ACCEPT, LIST
from tests.servers import bearer, read_until, serving, sse, until

ADMIN, BOB, EVE = bearer("root", admin=True), bearer("bob"), bearer("eve")
YES = {"approved": True}


def ask(id="ok", **keys):
    return {"id": id, "wait": {"prompt": "Pay {{.input.total}}?", "input": {"approved": "bool"}, **keys}}


NODES = {
    "pay": pipeline(ask()),
    "review": pipeline(ask(approvers=["bob", "cy"])),
    "twice": pipeline(ask("first"), ask("second")),
    "slow": pipeline(ask(), call("pay", "work", {"seconds": 999})),
}


def resume(server, id="r", headers=ADMIN, input=YES, **keys):
    return server.post(f"/api/runs/{id}/resume", json={"input": input, **keys}, headers=headers)


async def waits(server, headers, query=""):
    return [
        wait["run_id"] for wait in (await server.get(f"/api/waits?{query}", headers=headers)).json()["waits"]
    ]


async def record(server, id="r"):
    return (await server.get(f"/api/runs/{id}", headers=ADMIN)).json()


async def test_a_run_suspends_and_each_answer_takes_it_on(tmp_path, store):  # noqa: F811
    async with serving(tmp_path, NODES, store_path=store) as server:
        reply = await server.run("twice", {"total": 5}, run_id="r")
        assert (reply.status_code, reply.headers["Location"]) == (202, "/api/runs/r")
        assert [(w["path"], w["prompt"]) for w in reply.json()["waiting"]] == [("first", "Pay 5?")]
        assert (await server.get("/api/runs?status=suspended")).json()["runs"] == [reply.json()]
        for wrong in ({"approved": "perhaps"}, {"aproved": True}):
            refusal = await resume(server, input=wrong)
            assert (refusal.status_code, "approved" in refusal.text) == (400, True)
        reply = await resume(server)
        assert (reply.status_code, reply.json()["waiting"][0]["path"]) == (202, "second")
        assert (await resume(server, path="first")).status_code == 409
        reply = await resume(server)
        assert (reply.status_code, reply.json()["output"]["second"]) == (200, YES)
        assert [step["answered_by"] for step in reply.json()["steps"]] == ["root", "root"]
        assert (await resume(server)).status_code == 409
        assert (await resume(server, "unknown")).status_code == 404

        await server.run("review", run_id="c")
        assert await waits(server, BOB) == ["c"]
        for _ in range(2):
            assert (await server.post("/api/runs/c/cancel")).json()["status"] == "cancelled"
        assert ((await resume(server, "c")).status_code, await waits(server, BOB)) == (409, [])


async def test_of_answers_that_arrive_together_one_counts(tmp_path):
    statuses = []

    async def answer():
        statuses.append((await resume(server)).status_code)

    async with serving(tmp_path, NODES) as server:
        await server.run("pay", run_id="r")
        async with trio.open_nursery() as nursery:
            for _ in range(8):
                nursery.start_soon(answer)
    assert sorted(statuses) == [200] + [409] * 7


async def test_only_approvers_and_admins_see_and_answer_a_wait(tmp_path):
    async with serving(tmp_path, NODES) as server:
        await server.run("pay", run_id="default")
        await server.run("review", {"total": 5, "note": "confidential"}, run_id="r")
        for headers, seen in [
            (bearer(), []),
            (EVE, []),
            (BOB, ["r"]),
            (bearer("bob", nodes=["pay"]), []),
            (bearer("bob", envs=["live"]), []),
            (ADMIN, ["default", "r"]),
            (bearer("root", admin=True, nodes=["pay"]), ["default"]),
        ]:
            assert await waits(server, headers) == seen
            for id in {"default", "r"} - set(seen):
                is_owner = (
                    headers is not BOB and (await server.get(f"/api/runs/{id}", headers=headers)).is_success
                )
                assert (await resume(server, id, headers)).status_code == (403 if is_owner else 404)
        assert (await server.post("/api/runs/r/cancel", headers=BOB)).status_code == 404
        reply = await resume(server, headers=BOB)
        assert (reply.status_code, reply.json()["status"]) == (200, "completed")
        assert "confidential" not in reply.text
        assert (await resume(server, headers=bearer("cy"))).status_code == 409
        assert (await record(server))["steps"][0]["answered_by"] == "bob"


async def test_without_tokens_anyone_answers_a_wait_that_names_nobody(tmp_path):
    nobody = {"Authorization": ""}
    async with serving(tmp_path, NODES, require_jwt=False) as server:
        await server.run("pay", run_id="r")
        await server.run("review", run_id="named")
        assert (await waits(server, nobody), await waits(server, BOB)) == (["r"], ["r", "named"])
        assert (await resume(server, "named", nobody)).status_code == 403
        assert (await resume(server, "r", nobody)).status_code == 200


async def test_waits_are_listed_in_pages(tmp_path, store):  # noqa: F811
    async with serving(
        tmp_path, NODES | {"nap": pipeline({"id": "z", "sleep": "1h"})}, store_path=store
    ) as server:
        assert await waits(server, ADMIN) == []
        for id, node in zip("abcde", ["pay", "nap", "review", "pay", "pay"], strict=True):
            await server.run(node, {"total": 5}, run_id=id)
        page = (await server.get("/api/waits?limit=3", headers=ADMIN)).json()
        assert [(wait["run_id"], wait["client"], wait["prompt"]) for wait in page["waits"]] == [
            (id, "ada", "Pay 5?") for id in "acd"
        ]
        await resume(server, "a")
        assert await waits(server, ADMIN, f"cursor={page['next_cursor']}") == ["e"]
        assert await waits(server, ADMIN, "node=pay") == ["d", "e"]
        assert [await waits(server, who, "run_id=d") for who in (ADMIN, BOB)] == [["d"], []]
        named = [(await server.get("/api/waits?run_id=c", headers=who)).json() for who in (ADMIN, BOB)]
        assert [page["waits"][0]["may_read_run"] for page in named] == [True, False]
        for query in ("cursor=x", "limit=-1"):
            assert (await server.get(f"/api/waits?{query}", headers=ADMIN)).status_code == 400


async def test_the_run_goes_on_when_the_client_who_answered_detaches_or_leaves(tmp_path):
    async with serving(tmp_path, NODES) as server:
        for id in "rs":
            await server.run("slow", run_id=id)
        reply = await resume(server, detach=True)
        assert (reply.status_code, reply.json()["status"], reply.json()["waiting"]) == (202, "running", [])
        async with await server.raw("POST", "/api/runs/s/resume", {"input": YES}, ADMIN):
            await until(lambda: len(server.seen.started) == 2)
        assert (await record(server, "s"))["status"] == "running"
        assert not any(run.cancel_requested for run in server.runtime.active.values())
        for id in "rs":
            assert (await server.post(f"/api/runs/{id}/cancel")).json()["status"] == "cancelled"


async def test_a_run_that_is_unreadable_can_be_cancelled_but_not_answered(tmp_path):
    async with serving(tmp_path, NODES, journal_key="first") as server:
        await server.run("pay", run_id="r")
    async with serving(tmp_path, NODES, journal_key="second") as server:
        refusal = await resume(server)
        assert (refusal.status_code, "journal_key" in refusal.text) == (503, True)
        cancelled = (await server.post("/api/runs/r/cancel")).json()
        assert (cancelled["status"], cancelled["steps"][0]["status"]) == ("cancelled", "cancelled")
        assert "no on_cancel has run" in cancelled["warnings"][0]
        assert await waits(server, ADMIN) == []


async def test_streams_end_at_a_suspension_and_go_on_without_a_gap_after_restarts(tmp_path):
    async with serving(tmp_path, NODES) as server:
        events = sse((await server.post("/api/nodes/twice/stream", json={"run_id": "r"})).text)
        async with server.socket("/ws/nodes/pay") as socket:
            await socket.send_message('{"run_id": "socket"}')
            await read_until(socket, "run_suspended")
        assert (await server.get(f"/api/runs/r/events?after={len(events)}")).status_code == 204
        assert (await record(server, "socket"))["status"] == "suspended"
    for final in ("run_suspended", "run_completed"):
        assert events[-1]["event"] == "run_suspended"
        async with serving(tmp_path, NODES) as server:
            await resume(server)
            live = sse((await server.get("/api/runs/r/events")).text)
        async with serving(tmp_path, NODES) as server:
            events += sse((await server.get(f"/api/runs/r/events?after={len(events)}")).text)
        assert events[-1]["event"] == final
        assert [event | {"timestamp": 0} for event in events] == [event | {"timestamp": 0} for event in live]
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))


@pytest.mark.parametrize("how", ["completion", "chunks", "mcp"])
async def test_a_protocol_that_cannot_wait_gives_an_error_that_names_the_run(tmp_path, how):
    chat = pipeline(ask(), input={"message": "string"}, output={"response": "paid"})
    chat["steps"][0]["wait"]["prompt"] = "Pay?"
    async with serving(tmp_path, {"chat": chat}) as server:
        if how == "mcp":
            body = LIST | {"method": "tools/call", "params": {"name": "chat", "arguments": {"message": "Hi"}}}
            reply = await server.post("/mcp", json=body, headers=ACCEPT)
            assert '"isError":true' in reply.text
        else:
            body = {
                "model": "chat",
                "messages": [{"role": "user", "content": "Hi"}],
                "stream": how == "chunks",
            }
            reply = await server.post("/v1/chat/completions", json=body)
            assert '"code":"suspended"' in reply.text
        [id] = await waits(server, ADMIN)
        assert json.dumps(f'run "{id}" is suspended')[1:-1] in reply.text
        assert (await resume(server, id)).json()["output"] == {"response": "paid"}
