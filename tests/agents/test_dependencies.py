"""Dependencies that give no result: those that fail, and those on a route that is not taken."""

import pytest
import trio

from tests.agents.graphs import agent, drawn, edge, run, worker


def team(edges, *more, **keys):
    """The first member is the entry. A router takes the route to "x"."""
    special = {
        "bad": worker("bad", 1, fail=9),
        "bad2": worker("bad2", 2, fail=9),
        "slow": worker("slow", 5),
        "yes": worker("yes", valid=True) | {"agentType": "validator"},
        "r": {"id": "r", "agentConfig": {"type": "router", "template": "x"}},
    }
    links = [*drawn(edges), *more]
    ids = dict.fromkeys(link[end] for link in links for end in ("source", "target"))
    members = (special.get(id, worker(id)) for id in ids)
    return agent(*members, edges=links, agentMeta={"entryPoint": edges.split()[0]}, **keys)


@pytest.mark.parametrize(
    ("edges", "route", "response"),
    [
        ("a d bad, a f s", "bad s", "s(m)"),
        ("a > b, b d bad, b f s, b > end", "a bad s end", "end(s(a(m)))"),
        ("a d b, b d bad, a f s", "bad s", "s(m)"),
        ("a d bad, bad f bad2, a f s", "bad bad2 s", "s(m)"),
        ("a d bad, a d bad2, a d slow, a f s", "bad bad2 slow s", "s(m)"),
        ("a d bad, a f s, s d bad, s f t", "bad t", "t(m)"),
        ("a > bad, a > b, b d bad, b f s", "a bad s", "s(a(m))"),
        ("a > bad, a > slow, slow > b, b d bad, b f s", "a bad slow s", "s(slow(a(m)))"),
        ("a > b, a > c, b d bad, c d bad, b f s, c f s", "a bad s s", "s(a(m))"),
        ("a d bad, bad > b, b r bad, a f s", "bad s", "s(m)"),
        ("a > bad, bad > next, a > b, b d bad, b d next, b f s", "a bad s", "s(a(m))"),
        ("a f s, yes v a, yes d bad", "a bad s", "s(m)"),
    ],
)
async def test_a_member_whose_dependency_fails_falls_back(tmp_path, autojump_clock, edges, route, response):
    record, *_ = await run(tmp_path, team(edges))
    assert record.error is None
    assert (record.output["route"], record.output["response"]) == (route.split(), response)


async def test_the_fallback_is_chosen_by_the_dependencys_error_and_sees_it(tmp_path, autojump_clock):
    ways = edge("a", "no", "Fallback To", "code === 'timeout'"), edge("a", "s", "Fallback To")
    record, *_ = await run(tmp_path, team("a d bad", *ways))
    assert record.output["results"]["s"]["saw"] == {"a": {"error": "bad broke", "code": "failed"}}


@pytest.mark.parametrize(
    ("edges", "more"),
    [
        ("a > slow, a > b, b d bad", []),
        ("a > bad, a > slow, slow > b, b d bad", []),
        ("a > slow, a > b, a > c, b d bad, c d bad, b f s, s d slow", []),
        ("a > slow, a > b, b d bad", [edge("b", "s", "Fallback To", "code === 'timeout'")]),
        ("a > slow, a > bad, b d bad, b f s", [edge("a", "b", condition="false")]),
    ],
)
async def test_a_failure_that_no_dependent_can_handle_stops_the_agent(tmp_path, autojump_clock, edges, more):
    record, *_ = await run(tmp_path, team(edges, *more))
    assert (record.error, trio.current_time()) == ('step "a/bad": bad broke', 1)


async def test_a_failure_is_not_lost_when_its_dependent_never_runs(tmp_path, autojump_clock):
    graph = team("a > bad, a > slow, b d bad, b f s", edge("slow", "b", condition="false"))
    record, *_ = await run(tmp_path, graph)
    assert record.error == 'step "a/bad": bad broke'


@pytest.mark.parametrize(
    ("edges", "route", "seen"),
    [
        ("r > x, r > y, x > c, c d y", "r x c", "x"),
        ("a > r, r > x, r > y, a > c, c d x, c d y", "a r x c", "a x"),
        ("r > x, r > y, y > z, x > c, c d z", "r x c", "x"),
        ("r > x, r > y, y > z, y f s, s > z, x > c, c d z", "r x c", "x"),
        ("c d r, c d z, c d y, r > x, r > y, x > z", "r x z c", "r z"),
        ("a > slow, slow > r, r > x, r > y, a > bad, bad f c, c d x, c d y", "a slow r x bad c", "a bad x"),
        ("r > x, r > y, y f s, x > c, c d s", "r x s c", "s x"),
    ],
)
async def test_a_route_that_is_not_taken_does_not_run_as_a_dependency(
    tmp_path, autojump_clock, edges, route, seen
):
    record, *_ = await run(tmp_path, team(edges))
    assert record.output["route"] == route.split()
    assert sorted(record.output["results"]["c"]["saw"]) == seen.split()


@pytest.mark.parametrize("source", ["a", "x"])
async def test_a_dependency_with_another_way_to_it_still_runs(tmp_path, autojump_clock, source):
    graph = team("a > r, r > x, r > y, x > c, c d y", edge(source, "y", condition="false"))
    record, *_ = await run(tmp_path, graph)
    assert record.output["results"]["c"]["saw"]["y"]["response"] == "y(m)"


async def test_a_template_finds_nothing_from_a_route_that_is_not_taken(tmp_path, autojump_clock):
    graph = team("r > x, r > y, x d y")
    graph["nodes"][1] = {"id": "x", "agentConfig": {"template": "[{{.results.y.response}}]"}}
    record, *_ = await run(tmp_path, graph)
    assert record.output["response"] == "[]"


@pytest.mark.parametrize(
    ("edges", "route", "seen"),
    [
        ("c d a, c d b, a > b", "a b c", "a b"),
        ("c d e, c d b, c d a, a > b, b > e", "a b e c", "a b e"),
        ("c d a, c d r, c d x, c d y, a > r, r > x, r > y", "a r x c", "a r x"),
        ("a d b, a d c, b d c, c d r, c d z, r > x, r > y, x > z", "r x z c b a", "r z"),
        ("a d b, a d c, b d c, c d e, e > z, z r e", "e z e c b a", "e"),
        ("bad f c, c d r, c d x, c d y, r > x, r > y", "bad r x c", "bad r x"),
    ],
)
async def test_a_dependency_that_another_leads_to_runs_once_and_is_seen(
    tmp_path, autojump_clock, edges, route, seen
):
    record, *_ = await run(tmp_path, team(edges))
    assert record.output["route"] == route.split()
    assert sorted(record.output["results"]["c"]["saw"]) == seen.split()


async def test_a_dependency_that_delegates_to_its_dependent_leaves_it_its_task(tmp_path, autojump_clock):
    record, *_ = await run(tmp_path, team("c d b, b d a, a > b"))
    assert record.output["results"]["b"]["response"] == "b(m)"


async def test_a_router_that_only_a_later_member_starts_is_not_waited_for(tmp_path, autojump_clock):
    record, *_ = await run(tmp_path, team("c > b, c d x, b d r, r > x"))
    assert record.output["route"][:2] == ["c", "r"]
    assert record.output["results"]["c"]["saw"] == {}
