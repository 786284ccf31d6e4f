"""Joins compiled nodes into a catalog, with the checks that span nodes."""

from collections.abc import Iterable, Iterator, Mapping, Set

from lcdata.catalog.conversation_checks import check_conversations
from lcdata.catalog.dependencies import callee_place, calls_of, dependencies_of
from lcdata.catalog.nodes import Catalog, Node, NodeType
from lcdata.catalog.overlap import OverlapAnalysis
from lcdata.catalog.references import check_pipeline
from lcdata.catalog.shapes import Shape, having
from lcdata.catalog.steps import Call, Map, Step, Switch
from lcdata.catalog.wait_checks import check_on_cancel
from lcdata.config.documents import Place, Problem
from lcdata.errors import did_you_mean

Calls = Mapping[str, Mapping[str, Place]]  # caller -> callee -> where it is named


def link(nodes: dict[str, Node], places: dict[str, Place], skipped: list[Problem]) -> Catalog:
    """Build the catalog. `places` has every node's file, including those too broken to be in `nodes`."""
    needs: dict[str, dict[str, Place]] = {name: {} for name in nodes}
    for name, node in nodes.items():
        for needed, place in dependencies_of(node):
            if needed in places:
                needs[name].setdefault(needed, place)
            elif place.clean:
                place.error(f'unknown node "{needed}"{did_you_mean(needed, places)}')
    calls = {
        name: {callee: needs[name][callee] for callee, _ in calls_of(node) if callee in places}
        for name, node in nodes.items()
    }

    outputs: dict[str, Shape] = {}
    for name in _callees_first(calls)[0]:
        body = (node := nodes[name]).body
        if isinstance(body, NodeType):
            body.link(nodes)
            outputs[name] = having({**body.outputs, **node.declared_outputs}, body.open_outputs)
        else:
            outputs[name] = check_pipeline(node, body, nodes, outputs)
            check_on_cancel(node, nodes)
    check_conversations(nodes, places, outputs)

    unconditional = {
        name: dict(_unconditional_calls(node.body)) if isinstance(node.body, Step) else node.body.always_calls
        for name, node in nodes.items()
    }
    for cycle in _callees_first(unconditional)[1]:
        unconditional[cycle[0]][cycle[1]].error(
            f'calls itself without end ({" -> ".join(cycle)}); put the call behind an "if" or a switch'
        )

    faulty = {name for name, place in places.items() if not place.clean}
    broken = {name: [p for p in places[name].problems if p.severity == "error"] for name in faulty}
    for caller, callee in _callers(faulty, needs):
        verb = "calls" if callee in calls[caller] else "names"
        needs[caller][callee].error(f'{verb} "{callee}", which is broken')
        broken[caller] = [places[caller].problems[-1], *broken[callee][-20:]]

    usable = {name: node for name, node in nodes.items() if name not in broken}
    impure = {name for name, n in usable.items() if isinstance(n.body, NodeType) and not n.body.pure}
    impure |= {name for name, node in usable.items() if node.inline_tools}
    impure |= (waiting := {name for name, node in usable.items() if node.waits})
    durable = waiting | {name for name, node in usable.items() if node.durable}
    durable |= {caller for caller, _ in _callers(durable, calls)}
    pure = frozenset(usable.keys() - impure - {caller for caller, _ in _callers(impure, calls)})
    writers = {name for name, node in usable.items() if node.effect == "write"}
    undeclared = {name: calls[name] for name, node in usable.items() if not node.idempotent}
    writing = writers | {caller for caller, _ in _callers(writers, undeclared)}
    pipelines = {name: node.body for name, node in usable.items() if isinstance(node.body, Step)}
    overlaps = OverlapAnalysis(usable, pure)
    for name, pipeline in pipelines.items():
        overlaps.mark(pipeline)
        _warn_unrepeated_writes(usable[name], pipeline, writing, pipelines.keys())
    problems = [*skipped, *(problem for place in places.values() for problem in place.problems)]
    problems = list(dict.fromkeys(problems))
    return Catalog(
        nodes=usable, outputs=outputs, pure=pure, broken=broken, problems=problems, durable=frozenset(durable)
    )


def _unconditional_calls(step: Step) -> Iterator[tuple[str, Place]]:
    """Yield the calls that every run of the step makes."""
    if step.when is not None or isinstance(step, Switch | Map):
        return
    if isinstance(step, Call):
        yield step.node, callee_place(step)
    for part in step.parts():
        yield from _unconditional_calls(part)


def _callees_first(calls: Calls) -> tuple[list[str], list[list[str]]]:
    """Sort the nodes topologically, callees first, and return that order with the cycles found."""
    done: dict[str, None] = {}
    cycles = []
    for start in calls:
        stack = {} if start in done else {start: iter(calls[start])}
        while stack:
            current = next(reversed(stack))
            callee = next(stack[current], None)
            if callee is None:
                done[stack.popitem()[0]] = None
            elif callee in stack:
                names = list(stack)
                cycles.append([current, *names[names.index(callee) :]])
            elif callee in calls and callee not in done:
                stack[callee] = iter(calls[callee])
    return list(done), cycles


def _callers(names: Iterable[str], calls: Calls) -> Iterator[tuple[str, str]]:
    """Yield each other node that calls one of `names`, directly or not, with the callee that leads there."""
    callers: dict[str, list[str]] = {}
    for caller, callees in calls.items():
        for callee in callees:
            callers.setdefault(callee, []).append(caller)
    queue = sorted(names)
    seen = set(queue)
    for callee in queue:
        for caller in callers.get(callee, ()):
            if caller not in seen:
                seen.add(caller)
                queue.append(caller)
                yield caller, callee


def _warn_unrepeated_writes(node: Node, body: Step, writing: Set[str], pipelines: Set[str]) -> None:
    """Warn at each `retry_count` that covers a call of one of the `writing` nodes."""
    for step in body.walk():
        limits = node.limits if step is body and not node.idempotent else step.limits
        if limits is None or not limits.retry_count:
            continue
        calls_pipeline = isinstance(step, Call) and step.node in pipelines
        covered = [step] if calls_pipeline else [inner for part in step.parts() for inner in part.walk()]
        if call := next((part for part in covered if isinstance(part, Call) and part.node in writing), None):
            (step.place / "retry_count").warn(
                f'a retry will not repeat a write that step "{call.id}" has made, and goes on after it; '
                f'to repeat it, set "idempotent" on the node "{call.node}"'
            )
