"""A member runs once, unless a cycle, a revision or a closing step makes it run again."""

import random
from collections import Counter, defaultdict

import pytest
from msgspec.structs import replace

from lcdata.catalog import compile_node
from lcdata.config.documents import Place
from lcdata.runtime import open_runtime
from tests.agents.graphs import agent, drawn, run, worker
from tests.projects import TYPES, Seen, load

SENDING = ("Delegates To", "Reports To")


def team(text, make_worker):
    """The entry is "a". The router "r" takes its first route, and the validator "v" accepts."""
    edges = drawn(text)

    def member(id):
        if id == "r":
            first = next(edge["target"] for edge in edges if edge["source"] == "r")
            return {"id": id, "agentConfig": {"type": "router", "template": first}}
        return worker(id, valid=True) | {"agentType": "validator"} if id == "v" else make_worker(id)

    ids = dict.fromkeys(["a", *(edge[end] for edge in edges for end in ("source", "target"))])
    return agent(*map(member, ids), edges=edges, agentMeta={"entryPoint": "a"}, max_steps=25)


@pytest.mark.parametrize(
    ("edges", "route", "member", "seen"),
    [
        ("a > b, a > slow, slow > c, c d e, e > b", "a slow e c b", "b", "a e"),
        ("a d b, b > c, c > a", "b c a", "a", "b c"),
        ("a > b, a > c, b d e, c d e, e > b, e > c", "a e b c", "c", "a e"),
        ("a > b, a > slow, slow > c, v v b, v d c", "a b slow c v", "v", "b c"),
        ("a > bad, a > slow, slow > c, bad f s, s d c", "a bad slow c s", "s", "a bad c"),
        ("a > bad, bad f s, bad > c, c d s", "a bad s c", "c", "bad s"),
        ("a > b, a > c, b f s, s > c, c > e, e > b", "a c e b", "b", "a e"),
        ("a > b, a > c, c > d, b f c, v v d, v > b", "a c d v b", "b", "a d v"),
        ("a > b, v v a, v d b", "a v b", "v", "a"),
        ("a > bad, bad > c, bad f s, s d c", "a bad s c", "s", "a bad"),
        ("a > bad, bad > c, bad f s, s d c, s > e", "a bad c s e", "s", "a bad c"),
    ],
)
async def test_a_member_that_is_reached_in_two_ways_runs_once(
    tmp_path, autojump_clock, edges, route, member, seen
):
    graph = team(edges, lambda id: worker(id, 5 if id == "slow" else 1, fail=9 * (id == "bad")))
    record, *_ = await run(tmp_path, graph)
    assert record.output["route"] == route.split()
    assert sorted(record.output["results"][member]["saw"]) == seen.split()


def random_edges(rng):
    ids = list("abcdefg"[: rng.randint(3, 7)])
    edges = [f"{rng.choice(ids[:n])} {rng.choice('>>>df')} {ids[n]}" for n in range(1, len(ids))]
    for _ in range(rng.randint(1, 3)):
        source, target = rng.sample(ids, 2)
        edges.append(f"{source} {rng.choice('>>rddf')} {target}")
    if rng.random() < 0.3:
        edges += [f"v v {rng.choice(ids)}", f"v {rng.choice('dd>')} {rng.choice(ids)}"]
    if rng.random() < 0.3:
        edges += [*(f"r > {id}" for id in rng.sample(ids, 2)), f"{rng.choice(ids)} {rng.choice('>df')} r"]
    return ", ".join(dict.fromkeys(edges))


def random_worker(id, rng):
    given = {"tag": id, "seconds": rng.randint(1, 3), "fail": 99 * (rng.random() < 0.15)}
    return {"id": id, "node": "work", "input": given}


def reached(arrows, starts):
    found = list(starts)
    for id in found:
        found += arrows[id] - set(found)
    return set(found)


def closing_reports(edges):
    """Return the ends of each Reports To edge whose source works for its target."""
    delegates, working = defaultdict(set), defaultdict(set)
    for edge in edges:
        source, target, kind = edge["source"], edge["target"], edge["type"]
        if kind == "Validates":
            working[target].add(source)
        elif kind in ("Delegates To", "Fallback To"):
            working[source].add(target)
        if kind == "Delegates To":
            delegates[source].add(target)
    reports = [(edge["source"], edge["target"]) for edge in edges if edge["type"] == "Reports To"]
    return {(source, target) for source, target in reports if source in reached(working, delegates[target])}


def unexplained_repeats(graph, events):
    """Return the members that ran more often than the edges that were followed call for."""
    closing = closing_reports(graph["edges"])
    closers = {target for _, target in closing}
    steps = Counter(event.step_id for event in events if event.event == "step_started" and "/" in event.path)
    allowed = Counter(steps.keys()) + Counter(closers)
    # What led to what. A closing step is told from its member's first step by a prime.
    causes, started = defaultdict(set, {id: {f"{id}'"} for id in closers}), {"a"}
    sent = []
    for edge in (event for event in events if event.event == "edge_followed"):
        source, target = (
            (edge.target, edge.source) if edge.type == "Validates" else (edge.source, edge.target)
        )
        if edge.type in ("Validates", "Fallback To"):  # it runs for the other member, besides for itself
            allowed[target] += 1
            causes[f"{source}'"].add(target)
        elif edge.type == "Depends On" and target in started:
            continue
        elif edge.type == "Reports To":
            source, target = source + "'" * (source in closers), target + "'" * ((source, target) in closing)
        if edge.type in SENDING:
            sent.append((source, target))
        causes[source].add(target)
        started.add(target)
    # A dependency's result also leads to whatever the member that waited for it led to, and so on.
    waits = [(event.source, event.target) for event in events if event.type == "Depends On"]
    for source, target in waits * len(waits):
        causes[target] |= onward(graph, causes, source)
    cycling = [to for source, to in sent if source in reached(causes, onward(graph, causes, to))]
    again = {id.rstrip("'") for id in reached(causes, cycling)}
    return [id for id, count in steps.items() if count > allowed[id] and id not in again]


def onward(graph, causes, id):
    """Return what a member's result led to, which leaves out its dependencies."""
    edges = [edge for edge in graph["edges"] if edge["source"] == id]
    needed = {edge["target"] for edge in edges if edge["type"] == "Depends On"}
    return causes[id] - (needed - {edge["target"] for edge in edges if edge["type"] != "Depends On"})


@pytest.mark.parametrize("seed", range(4))
async def test_no_member_of_a_random_graph_runs_again_without_a_reason(tmp_path, autojump_clock, seed):
    rng, files, ran = random.Random(seed), load(tmp_path, {}), 0
    async with open_runtime(files) as runtime:
        while ran < 500:
            edges, place = random_edges(rng), Place("g")
            graph = team(edges, lambda id: random_worker(id, rng))
            node = compile_node(graph, tmp_path / "nodes" / "g", place, TYPES)
            if any(problem.severity == "error" for problem in place.problems):
                continue
            runtime.services.shared.one(Seen).started.clear()
            catalog = replace(files.catalog, nodes=files.catalog.nodes | {"g": node})
            started = runtime.start("g", {"message": "m"}, catalog=catalog)
            await started.finished.wait()
            assert started.record.error_code in (None, "failed", "max_steps", "no_route"), edges
            assert not unexplained_repeats(graph, started.log.decoded()), edges
            ran += 1
