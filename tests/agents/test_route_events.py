"""The events that tell which edges an agent followed, and which members failed."""

import random

import pytest

from tests.agents.graphs import agent, drawn, edge, run, worker
from tests.durable.test_replay import Storage, run_to_the_end
from tests.projects import load

SPECIAL = {
    "bad": worker("bad", fail=9),
    "yes": worker("yes", valid=True) | {"agentType": "validator"},
    "no": worker("no", valid=False) | {"agentType": "validator"},
    "r": {"id": "r", "agentConfig": {"type": "router", "template": "x"}},
    "lost": {"id": "lost", "agentConfig": {"type": "router", "template": "elsewhere"}},
    "unsure": {"id": "unsure", "agentConfig": {"type": "router", "template": "?", "defaultRoute": "y"}},
}


def team(edges, *more):
    links = [*drawn(edges), *more]
    ids = dict.fromkeys(link[end] for link in links for end in ("source", "target"))
    members = (SPECIAL.get(id, worker(id)) for id in ids)
    return agent(*members, edges=links, agentMeta={"entryPoint": edges.split()[0]}, max_revisions=1)


def followed(events, path="a"):
    return [edge(e.source, e.target, e.type) for e in events if (e.event, e.path) == ("edge_followed", path)]


@pytest.mark.parametrize(
    ("edges", "used", "failed"),
    [
        ("r > x, r > y, x > y", "r > x, x > y", ""),
        ("unsure > x, unsure > y", "unsure > y", ""),
        ("a > b, b r a, a f s", "a > b, b r a", ""),
        ("a d b, b d c", "a d b, b d c", ""),
        ("a > b, b d a", "a > b, b d a", ""),
        ("a d b, b > c, c r b", "a d b, b > c, c r b", ""),
        ("r > x, r > y, x d y", "r > x", ""),
        ("a > b, yes v a", "yes v a, a > b", ""),
        ("a f s, no v a", "no v a, no v a, a f s", "a:rejected"),
        ("bad > b, bad f s", "bad f s, bad > b", "bad:failed"),
        ("a d bad, a f s", "a d bad, a f s", "bad:failed a:failed"),
        ("a > lost, lost > x", "a > lost", "lost:no_route"),
        ("a > no, no > b", "a > no", "no:rejected"),
    ],
)
async def test_the_edges_that_were_used_and_the_members_that_failed(
    tmp_path, autojump_clock, edges, used, failed
):
    _, events, _ = await run(tmp_path, team(edges))
    assert followed(events) == drawn(used)
    assert [f"{e.member}:{e.error_code}" for e in events if e.event == "member_failed"] == failed.split()


@pytest.mark.parametrize("kind", ["Delegates To", "Reports To", "Depends On"])
async def test_an_edge_whose_condition_is_false_is_not_followed(tmp_path, autojump_clock, kind):
    _, events, _ = await run(tmp_path, team("a > b", edge("a", "c", kind, "false")))
    assert followed(events) == drawn("a > b")


async def test_a_nested_agents_edges_have_its_own_path(tmp_path, autojump_clock):
    outer = agent(worker("b"), {"id": "in", "node": "inner"}, edges=drawn("b > in"))
    _, events, _ = await run(tmp_path, outer, inner=team("x > y"))
    assert (followed(events), followed(events, "a/in")) == (drawn("b > in"), drawn("x > y"))


@pytest.mark.parametrize("seed", range(8))
async def test_a_run_that_is_replayed_after_crashes_reports_each_edge_once(tmp_path, autojump_clock, seed):
    edges = "a > r, r > x, r > y, x d b, b > c, c > x, yes v x, x > lost, lost > y, lost f s"
    graph = team(edges) | {"durable": True, "input": {"case": "string"}}
    for member in (member for member in graph["nodes"] if "node" in member):
        member["input"] = member["input"] | {"seconds": 1}
    files = load(tmp_path, {"main": graph, "work": {"type": "work", "idempotent": True}})
    assert not files.catalog.broken, files.catalog.problems
    ended, _ = await run_to_the_end(files, Storage(random.Random(seed)), crashes=3)
    events = ended.log.decoded()
    assert ended.record.output["route"] == ["a", "r", "b", "c", "x", "yes", "lost", "s"]
    used = "a > r, r > x, x d b, b > c, c > x, yes v x, x > lost, lost f s"
    assert followed(events, "main") == drawn(used)
    assert "run_resumed" in [event.event for event in events]
