"""`GET /api/stats` on real runs and calls, and the listings that its figures lead to."""

from datetime import UTC, datetime
from functools import partial

import pytest

from lcdata.store import runs
from lcdata.store.opening import open_runs
from tests.databases import postgres, store  # noqa: F401
from tests.doubles.chat import DROP, Call, Status, serve_chat
from tests.projects import pipeline
from tests.servers import bearer, serving
from tests.store.runs import START, row
from tests.voice.test_record import parrot, short_call

HI = {"message": "Hi"}
PRICE = {"input_mtok": 10_000, "output_mtok": 10_000}
NODES = {
    "ask": {"type": "llm", "provider": "anthropic", "model": "m", "tools": ["helper"]},
    "helper": {
        "type": "llm",
        "provider": "openai",
        "model": "m",
        "description": "Helps",
        "input": {"message": "string"},
    },
    "unpriced": {"type": "llm", "provider": "openai", "model": "other"},
    "pay": pipeline({"id": "ok", "wait": {"input": {"approved": "bool"}}}),
    "parrot": parrot(),
}


async def checked_stats(server):
    """Return the figures of a week, having compared each with its listing."""
    stats = (await server.get("/api/stats?period=week")).raise_for_status().json()

    async def count(listing="runs", **filters):
        filters |= {"since": stats["since"], "until": stats["until"]}
        return (await server.get(f"/api/{listing}", params=filters)).raise_for_status().json()["count"]

    for status, number in stats["runs"].items():
        assert await count(status=status) == number
    for reason, number in stats["calls"]["end_reasons"].items():
        assert await count("conversations", end_reason=reason) == number
    for each in stats["failures"]:
        assert await count(status="failed", node=each["node"], error_code=each["error_code"]) == each["runs"]
    for percentile in (stats["duration"]["p50"], stats["duration"]["p95"]):
        assert await count(min_duration_ms=percentile["ms"]) == percentile["runs"]
    for kind in ("node", "provider"):
        for each in stats[f"{kind}s"]:
            assert await count(**{kind: each[kind]}) == each["cost"]["runs"]
            assert await count(**{kind: each[kind]}, unknown_cost=True) == each["cost"]["unknown_runs"]
    return stats


async def test_costs_go_to_their_providers_and_an_unknown_one_is_not_zero(tmp_path, no_real_credentials):
    async with serve_chat(Call("helper", HI), "Inner", "Outer", "Hello", Status(400)) as model:
        model.use(no_real_credentials, "anthropic", **model.environment("openai"))
        async with serving(tmp_path, NODES, prices={"anthropic": PRICE, "openai/m": PRICE}) as server:
            await server.run("ask", HI, run_id="asked")
            for node in ("unpriced", "ask", "echo"):
                await server.run(node, {"text": "Hi"} if node == "echo" else HI)
            stats, asked = await checked_stats(server), (await server.get("/api/runs/asked")).json()
            assert (await server.get("/api/stats", headers=bearer("bob"))).json()["nodes"] == []
    providers = {each["provider"]: each["cost"] for each in stats["providers"]}
    assert providers["openai"] == {"runs": 2, "known": 0.08, "unknown_runs": 1}
    assert providers["anthropic"]["known"] == pytest.approx(asked["cost"] - 0.08)
    nodes = {each["node"]: each["cost"] for each in stats["nodes"]}
    assert nodes["unpriced"] == {"runs": 1, "known": 0, "unknown_runs": 1}
    assert nodes["echo"] == {"runs": 1, "known": 0, "unknown_runs": 0}
    assert stats["failures"] == [{"node": "ask", "error_code": "provider", "runs": 1}]


async def test_a_request_that_broke_off_makes_its_providers_cost_unknown(tmp_path, no_real_credentials):
    async with serve_chat("Hello", ["Hel", DROP]) as model:
        model.use(no_real_credentials, "openai")
        async with serving(tmp_path, NODES, prices={"openai": PRICE}) as server:
            for _ in range(2):
                await server.run("helper", HI)
            stats = await checked_stats(server)
    assert stats["providers"] == [
        {"provider": "openai", "cost": {"runs": 2, "known": 0.08, "unknown_runs": 1}}
    ]


async def test_the_figures_follow_a_deletion_a_crash_a_resumption_and_pruning(tmp_path, store):  # noqa: F811
    admin = bearer("root", admin=True)
    async with serving(tmp_path, NODES) as server:
        calls = [(await short_call(server))["conversation_id"] for _ in range(2)]
        await server.run("pay", run_id="paying")
        stats = await checked_stats(server)
        assert (stats["runs"], stats["calls"]["end_reasons"]) == (
            {"completed": 2, "suspended": 1},
            {"stop": 2},
        )
        found = (await server.get("/api/conversations", params={"search": calls[0][:20]})).json()
        assert [each["conversation_id"] for each in found["conversations"]] == calls[:1]
        (await server.delete(f"/api/conversations/{calls[0]}")).raise_for_status()
        stats = await checked_stats(server)
        assert (stats["runs"], stats["calls"]["total"]) == ({"completed": 1, "suspended": 1}, 1)
    async with open_runs(store, shared=False) as database:  # as a server that dies leaves a run
        second = (datetime.now(UTC) - START).total_seconds()
        await database.write(partial(runs.put, batch=[row("lost", second, status="running")]))
    async with serving(tmp_path, NODES, run_history=3) as server:
        assert (await checked_stats(server))["failures"] == [
            {"node": "echo", "error_code": "interrupted", "runs": 1}
        ]
        await server.post("/api/runs/paying/resume", json={"input": {"approved": True}}, headers=admin)
        assert (await checked_stats(server))["runs"] == {"completed": 2, "failed": 1}
        for _ in range(3):
            await server.run("echo", {"text": "Hi"})
        assert (await checked_stats(server))["runs"] == {"completed": 3}


async def test_a_wrong_parameter_is_named(tmp_path):
    async with serving(tmp_path) as server:
        for path, error in {
            "stats?period=year": "period must be day, week or month",
            "runs?min_duration_ms=nan": "min_duration_ms must be a number of milliseconds",
            "runs?min_first_audio_ms=-1": "min_first_audio_ms must be a number of milliseconds",
            "runs?unknown_cost=maybe": "unknown_cost must be true or false",
            f"runs?search={'x' * 1001}": "search can have at most 1000 characters",
        }.items():
            reply = await server.get(f"/api/{path}")
            assert (reply.status_code, error in reply.json()["error"]) == (400, True), path
        many_words = " ".join("x" * 500)
        assert (await server.get("/api/runs", params={"search": many_words})).json()["count"] == 0
