"""The order of members and the data that each gets, on a virtual clock."""

import random

import pytest
import trio

from tests.agents.graphs import agent, drawn, edge, run, worker
from tests.projects import finish, load, opened


def validator(id, valid):
    return worker(id, valid=valid, reason="too short") | {"agentType": "validator"}


async def test_delegates_run_side_by_side_on_the_result(tmp_path, autojump_clock):
    members = worker("a", 1), worker("b", 2), worker("c", 3), worker("d")
    edges = [
        edge("a", "b"),
        edge("a", "c", "delegates_to", "tag === 'a'"),
        edge("a", "d", condition="tag == 'x'"),
    ]
    record, _, seen = await run(tmp_path, agent(*members, edges=edges))
    assert dict(seen.started) == {"a": 0, "b": 1, "c": 1}
    assert record.output["response"] == "c(a(m))"
    assert record.output["results"]["b"]["response"] == "b(a(m))"
    assert record.output["route"] == ["a", "b", "c"]


async def test_a_diamond_joins_once_and_waits_for_its_longer_side(tmp_path, autojump_clock):
    members = worker("a"), worker("b", 5), worker("b2", 5), worker("c", 1), worker("d")
    edges = [edge(*pair.split()) for pair in ("a b", "b b2", "b2 d", "a c", "c d")]
    record, _, seen = await run(tmp_path, agent(*members, edges=edges))
    assert [when for tag, when in seen.started if tag == "d"] == [10]
    assert record.output["response"] == "d(From b2:\nb2(b(a(m)))\n\nFrom c:\nc(a(m)))"


async def test_reports_wait_only_for_reporters_that_were_started(tmp_path, autojump_clock):
    members = worker("a"), worker("b", 1), worker("c", 4), worker("never"), worker("sum")
    edges = [edge("a", "b"), edge("a", "c"), edge("a", "never", condition="false")]
    edges += [edge(id, "sum", "REPORTS TO") for id in ("b", "c", "never")]
    record, _, seen = await run(tmp_path, agent(*members, edges=edges))
    assert seen.started[-1] == ("sum", 4)
    assert list(record.output["results"]["sum"]["saw"]) == ["b", "c"]


async def test_each_level_of_a_hierarchy_closes_once_on_its_reports(tmp_path, autojump_clock):
    ids = ("boss", "lead", "x", "y", "z")
    pairs = [pair.split() for pair in ("boss lead", "boss z", "lead x", "lead y")]
    edges = [edge(*pair) for pair in pairs] + [edge(*pair[::-1], "Reports To") for pair in pairs]
    record, _, seen = await run(tmp_path, agent(*(worker(id, 1) for id in ids), edges=edges))
    assert seen.started[-2:] == [("lead", 3), ("boss", 4)]
    assert sorted(seen.tags) == sorted([*ids, "boss", "lead"])
    closing = record.output["results"]["boss"]
    assert closing["response"] == "boss(m)"
    assert (list(closing["saw"]), list(closing["saw"]["lead"]["saw"])) == (["lead", "z"], ["boss", "x", "y"])


async def test_a_dependency_runs_once_before_all_who_need_it(tmp_path, autojump_clock):
    members = worker("a"), worker("b"), worker("c"), worker("facts", 3)
    edges = [
        edge("a", "b"),
        edge("a", "c"),
        edge("b", "facts", "Depends On"),
        edge("c", "facts", "Depends On"),
    ]
    record, _, seen = await run(tmp_path, agent(*members, edges=edges))
    assert sorted(seen.started) == [("a", 0), ("b", 3), ("c", 3), ("facts", 0)]
    assert record.output["results"]["b"]["saw"]["facts"]["response"] == "facts(m)"


async def test_a_pending_dependency_is_waited_for_and_not_started_again(tmp_path, autojump_clock):
    members = worker("a"), worker("slow", 2), worker("facts", 1), worker("b")
    edges = [edge("a", "slow"), edge("slow", "facts"), edge("a", "b"), edge("b", "facts", "Depends On")]
    record, _, seen = await run(tmp_path, agent(*members, edges=edges))
    assert seen.started == [("a", 0), ("slow", 0), ("facts", 2), ("b", 3)]
    assert record.output["results"]["b"]["saw"]["facts"]["response"] == "facts(slow(a(m)))"


async def test_only_a_validated_result_is_forwarded(tmp_path, autojump_clock):
    members = worker("w", response="w{{.reason}}"), validator("v", '{{ne .task "w"}}'), worker("next")
    record, _, seen = await run(
        tmp_path, agent(*members, edges=[edge("v", "w", "Validates"), edge("w", "next")])
    )
    assert seen.tags == record.output["route"] == ["w", "v", "w", "v", "next"]
    assert record.output["response"] == "next(wtoo short)"


@pytest.mark.parametrize(
    ("valid", "activations", "code"), [(False, 4, "rejected"), ("yes", 2, "structured_output")]
)
async def test_a_result_that_never_passes_fails(tmp_path, valid, activations, code):
    members = worker("w"), validator("v", valid), worker("next")
    edges = [edge("v", "w", "Validates"), edge("w", "next")]
    record, _, seen = await run(tmp_path, agent(*members, edges=edges, max_revisions=1))
    assert (record.error_code, seen.tags) == (code, ["w", "v", "w", "v"][:activations])


async def test_a_validator_that_is_also_delegated_to_checks_once(tmp_path, autojump_clock):
    edges = [edge("w", "v"), edge("v", "w", "Validates"), edge("v", "next")]
    record, *_ = await run(tmp_path, agent(worker("w"), validator("v", True), worker("next"), edges=edges))
    assert (record.output["route"], record.output["response"]) == (["w", "v", "next"], "next(w(m))")


async def test_a_validator_in_the_flow_stops_what_it_rejects(tmp_path, autojump_clock):
    edges = [edge("w", "v"), edge("v", "next")]
    record, _, seen = await run(
        tmp_path, agent(worker("w"), validator("v", False), worker("next"), edges=edges)
    )
    assert (record.error_code, seen.tags) == ("rejected", ["w", "v"])


async def test_a_fallback_gets_the_task_and_replaces_the_member(tmp_path, autojump_clock):
    members = worker("a"), worker("b", 9) | {"timeout": 2}, worker("no"), worker("spare"), worker("c")
    edges = [edge("a", "b"), edge("b", "c"), edge("b", "no", "Fallback To", "code === 'input'")]
    record, _, seen = await run(tmp_path, agent(*members, edges=[*edges, edge("b", "spare", "Fallback To")]))
    assert seen.started == [("a", 0), ("b", 0), ("spare", 2), ("c", 2)]
    assert record.output["response"] == "c(spare(a(m)))"
    assert "b" not in record.output["results"]


@pytest.mark.parametrize(
    ("edges", "route", "response"),
    [
        ("a > bad, bad f s, bad r a, s r a", "a bad s a", "a(m)"),
        ("a > b, yes v b, yes r a", "a b yes a", "a(m)"),
        ("a d boss, boss > b, b r boss", "boss b boss a", "a(m)"),
        ("a d c, c d boss, boss > b, b r boss", "boss b boss c a", "a(m)"),
        ("bad f boss, boss > b, b r boss, boss r end", "bad boss b boss end", "end(boss(m))"),
        ("bad > b, b r bad, bad f s, s > end", "bad s end", "end(s(m))"),
        ("a > no, no > b, no f s", "a no s", "s(a(m))"),
        ("a > mute, mute > b, mute f yes", "a mute yes b", "b(a(m))"),
        ("a > no, no > b, no f yes", "a no", None),
        ("lost f s", "lost s", "s(m)"),
    ],
)
async def test_edge_types_mix(tmp_path, autojump_clock, edges, route, response):
    special = {
        "bad": worker("bad", fail=9),
        "yes": validator("yes", True),
        "no": validator("no", False),
        "mute": validator("mute", None),
        "lost": {"id": "lost", "agentConfig": {"template": "elsewhere", "routes": {"here": "s"}}},
    }
    ids = dict.fromkeys(link[end] for link in drawn(edges) for end in ("source", "target"))
    members = [special.get(id, worker(id)) for id in ids]
    graph = agent(*members, edges=drawn(edges), max_steps=8, agentMeta={"entryPoint": edges.split()[0]})
    record, *_ = await run(tmp_path, graph)
    assert [step.id for step in record.steps[1:]] == route.split()
    assert (record.output or {}).get("response") == response


async def test_a_failure_with_no_fallback_stops_the_others(tmp_path, autojump_clock):
    members = worker("a"), worker("b", 1, fail=1), worker("c", 100)
    record, *_ = await run(tmp_path, agent(*members, edges=[edge("a", "b"), edge("a", "c")]))
    assert record.error == 'step "a/b": b broke'
    assert (trio.current_time(), [s.status for s in record.steps if s.id == "c"]) == (1, ["cancelled"])


async def test_a_cycle_ends_by_its_condition_or_at_max_steps(tmp_path, autojump_clock):
    def looping(condition):
        edges = [
            edge("a", "b"),
            edge("a", "c"),
            edge("b", "d"),
            edge("c", "d"),
            edge("d", "a", "", condition),
        ]
        members = (
            worker("a"),
            worker("b", 1),
            worker("c", 2),
            worker("d"),
        )
        return agent(*members, edges=edges, max_steps=9, agentMeta={"entryPoint": "a"})

    record, _, seen = await run(tmp_path, looping("response === 'never'"))
    assert [when for tag, when in seen.started if tag == "d"] == [2]
    record, _, seen = await run(tmp_path, looping("true"))
    assert (record.error_code, len(seen.tags), seen.tags.count("d")) == ("max_steps", 9, 2)


async def test_a_nested_agent_is_a_member_and_an_agent_is_a_step(tmp_path, autojump_clock):
    inner = agent(worker("x"), worker("y"), edges=[edge("x", "y")])
    outer = agent(worker("a"), {"id": "in", "node": "inner"}, edges=[edge("a", "in")])
    steps = [{"id": "s", "node": "outer", "input": {"message": "{{.input.message}}"}}]
    piped = {"type": "pipeline", "steps": steps, "output": {"said": "{{.s.response}}"}}
    record, *_ = await run(tmp_path, piped, inner=inner, outer=outer)
    assert record.output == {"said": "y(x(a(m)))"}
    assert [step.path for step in record.steps] == ["s", "s/a", "s/in", "s/in/x", "s/in/y"]


async def test_transformers_and_aggregators_need_no_model(tmp_path, autojump_clock):
    def computed(id, **config):
        return {"id": id, "agentConfig": config}

    members = [
        computed("t", template='{"user": {"name": "{{.input.message}}"}}'),
        computed("m", fieldMapping={"who": "user.name", "loud": "{{upper .result.user.name}}"}),
        computed("n", fieldMapping={"size": "user.name.length"}),
        computed("all", type="aggregator"),
        computed("one", type="aggregator", mode="merge"),
    ]
    edges = [edge(*pair.split()) for pair in ("t m", "t n", "m all", "n all", "m one", "n one")]
    record, *_ = await run(tmp_path, agent(*members, edges=edges), {"message": 'a "{{b}}"'})
    results = record.output["results"]
    assert results["all"]["items"] == [results["m"], results["n"]]
    assert results["one"] | {"response": ""} == {
        "who": 'a "{{b}}"',
        "loud": 'A "{{B}}"',
        "size": 9,
        "response": "",
    }


async def test_a_cancelled_member_falls_back(tmp_path, autojump_clock):
    graph = agent(worker("a", 100), worker("b"), edges=[edge("a", "b", "Fallback To")])
    async with opened(tmp_path, {"g": graph}) as project:
        started = project.start("g", {"message": "m"})
        await trio.sleep(1)
        await started.cancel("g/a")
        assert (await started.wait()).output["response"] == "b(m)"


@pytest.mark.parametrize("seed", range(150))
async def test_any_graph_that_loads_ends_and_a_cancel_stops_all_its_members(tmp_path, autojump_clock, seed):
    rng = random.Random(seed)
    while True:
        ids = [f"m{n}" for n in range(rng.randint(2, 7))]
        members = [
            worker(id, rng.randint(1, 3), response=id, saw="", fail=int(rng.random() < 0.1)) for id in ids
        ]
        edges = [edge(rng.choice(ids[:n]), ids[n]) for n in range(1, len(ids)) if rng.random() < 0.8]
        kinds = ("Delegates To", "Reports To", "Depends On", "Fallback To")
        edges += [edge(*rng.sample(ids, 2), rng.choice(kinds)) for _ in range(rng.randint(0, 5))]
        if rng.random() < 0.4:
            members.append(validator("v", rng.random() < 0.8))
            edges += [edge("v", rng.choice(ids), "Validates"), edge("v", rng.choice(ids), "Depends On")]
        if rng.random() < 0.4:
            routes = dict(zip("xy", rng.sample(ids, 2), strict=True))
            members.append({"id": "r", "agentConfig": {"template": "x", "routes": routes}})
            edges.append(edge(rng.choice(ids), "r", rng.choice(kinds)))
        graph = agent(*members, edges=edges, agentMeta={"entryPoint": "m0"})
        if not load(tmp_path, {"g": graph}).catalog.broken:
            break
    async with opened(tmp_path, {"g": graph}) as project:
        record, _ = await finish(project.start("g", {"message": "m"}))
        assert record.error_code in (None, "failed", "max_steps", "rejected"), record.error
        started = project.start("g", {"message": "m"})
        await trio.sleep(rng.uniform(0, 4))
        await started.cancel()
        count = len(project.seen.started)
        assert project.seen.alive == 0
        await finish(started)
        await trio.sleep(1000)
        assert len(project.seen.started) == count


async def test_a_fallback_of_two_members_gives_a_join_both_results(tmp_path, autojump_clock):
    members = worker("a"), worker("b", fail=1), worker("c", fail=1), worker("spare"), worker("d")
    edges = [edge(*pair.split()) for pair in ("a b", "a c", "b d", "c d")]
    record, *_ = await run(
        tmp_path, agent(*members, edges=edges + [edge(id, "spare", "Fallback To") for id in "bc"])
    )
    assert record.output["response"] == "d(From b:\nspare(a(m))\n\nFrom c:\nspare(a(m)))"


async def test_routers_that_report_to_each_other_stop_at_max_steps(tmp_path, autojump_clock):
    routers = [{"id": id, "agentConfig": {"type": "router", "template": to}} for id, to in ("ab", "bc")]
    edges = drawn("a > b, b > c, b > a, a r b, b r a")
    record, *_ = await run(tmp_path, agent(*routers, worker("c"), edges=edges, agentMeta={"entryPoint": "a"}))
    assert record.error_code == "max_steps"
