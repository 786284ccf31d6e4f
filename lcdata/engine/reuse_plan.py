"""Decides which results of an ended run its retry may take.

- A finished write is reused, or there is no retry. Any other step runs again if it cannot be reused.
- A node type's finished step is reused whole. Of an unfinished one, the calls that it had finished are.
- While all before a step is as it was, its result is `fixed`: it is taken even if `now` has moved on. After
  that, a result is taken only for an equal input.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from lcdata.catalog import Call, Catalog, NodeType, reachable
from lcdata.engine.digests import digest_of, node_digests
from lcdata.engine.globals import without_repeats
from lcdata.engine.journal import Journal
from lcdata.engine.journal.entries import Ended, Retried, Secret, Started
from lcdata.engine.records import StepRecord
from lcdata.engine.spec import Reusable, Reuse
from lcdata.errors import ConflictError, InputError, did_you_mean

_LAST_PART = re.compile(r"(?:\[\d+\]|(?:^|/)[^/\[]*)(?:#\d+)?$")
_CALL_NAME = re.compile(r"([0-9a-f-]{36}) \d+")


class EndedRun(Struct, kw_only=True):
    id: str
    node: str
    steps: list[StepRecord]
    digests: dict[str, str]  # of the nodes, as they were
    is_whole: Callable[[Any], bool] = lambda value: True  # whether a value of its steps is the real one
    call_keys: dict[str, str] = {}  # by path, for the calls that node types made
    remembered: dict[str, list[Any]] = {}  # by path
    secrets: list[Any] = []

    @classmethod
    def from_journal(cls, id: str, node: str, catalog: Catalog, journal: Journal) -> "EndedRun":
        steps = []
        for step in journal.steps.values():
            if step.record is not None:
                was_abandoned = step.intents and step.record.duration_ms is None
                steps.append(replace(step.record, write="begun") if was_abandoned else step.record)
        keys = {
            entry.label[2]: name[1]
            for entry in journal.restored
            if isinstance(entry, Started) and entry.label and (name := _CALL_NAME.fullmatch(entry.name))
        }
        secrets = [entry.value for entry in journal.restored if isinstance(entry, Secret)]
        digests = node_digests(catalog, [node, *(step.node for step in steps)])
        return cls(
            id=id,
            node=node,
            steps=steps,
            digests=digests,
            call_keys=keys,
            remembered=_remembered(journal),
            secrets=secrets,
        )


def _remembered(journal: Journal) -> dict[str, list[Any]]:
    """Return what each step had remembered before its last write or answer, such as its model's turns."""
    values: dict[int, list[Any]] = defaultdict(list)
    useful: dict[int, int] = {}  # how many of them
    closed: set[int] = set()
    for entry in journal.restored:
        if isinstance(entry, Retried):
            closed.add(entry.step)
        elif isinstance(entry, Ended) and (step := journal.steps[entry.step]).parent is not None:
            if entry.record is not None:
                if entry.record.write is not None or entry.record.answered_by is not None:
                    useful |= {outer.number: len(values[outer.number]) for outer in step.parent.lineage()}
            elif entry.failure is not None or entry.interrupted:
                closed.add(step.parent.number)
            elif step.parent.number not in closed:
                values[step.parent.number].append(entry.value)
    records = ((journal.steps[number].record, values[number][:count]) for number, count in useful.items())
    return {record.path: kept for record, kept in records if record is not None and kept}


class _Step(Struct, eq=False):
    record: StepRecord
    path: str  # the same in every attempt
    parent: "_Step | None"
    caller: "_Step | None"  # the outermost node type's step above it
    is_node_type: bool
    changed: bool
    is_idempotent: bool  # a node at or above it says so
    children: "list[_Step]" = []
    wrote: bool = False  # it, or a step under it

    @property
    def completed(self) -> bool:
        return self.record.status == "completed"

    @property
    def is_cleanup(self) -> bool:
        return any(outer.record.id == "on_cancel" for outer in self.lineage())

    def lineage(self) -> "Iterator[_Step]":
        step: _Step | None = self
        while step is not None:
            yield step
            step = step.parent

    def walk(self) -> "Iterator[_Step]":
        yield self
        for child in self.children:
            yield from child.walk()


def plan_reuse(ended: EndedRun, catalog: Catalog, start: str | None, inherited: Reuse | None) -> Reuse:
    """Return what a retry on this catalog reuses. Raises ConflictError if it could repeat a write. Blocks.

    The step at `start` and those after it run again. `inherited` is what the ended run itself could reuse.
    """
    names = [ended.node, *(step.node for step in ended.steps)]
    today = node_digests(catalog, [*names, *(e.node for e in inherited.steps)] if inherited else names)
    steps = _read_steps(ended, catalog, today)
    _refuse_doubt(steps)
    redone = _steps_from(steps, start) if start is not None else set()
    latest = {step.path: step for step in steps}
    edited = today.get(ended.node) != ended.digests.get(ended.node)
    any_edited = edited or any(step.changed and not step.is_node_type for step in steps)
    calls, settled, results = _calls_in(catalog, ended.node), True, []
    for step in steps:
        record = step.record
        is_covered = any(s.is_node_type and s.completed for s in step.lineage() if s is not step)
        is_superseded = not step.wrote and latest[(step.caller or step).path] is not (step.caller or step)
        if is_covered or is_superseded or step.is_cleanup:
            continue
        edited = edited or (step.changed and not step.is_node_type)
        is_leaf = step.completed and (step.is_node_type or (record.node is None and not step.children))
        is_write = step.wrote and (is_leaf or record.write == "finished")
        obstacle = _obstacle(step, ended, start if step in redone else None) if is_leaf or is_write else None
        if is_write and not (obstacle or step.caller or (record.id, record.node) in calls):
            obstacle = f'no step "{record.id}" calls "{record.node}" any more'
        if is_write and obstacle:
            raise ConflictError(f'step "{record.path}" has done its write, and cannot be reused: {obstacle}')
        settled = settled and not obstacle and step not in redone
        # In a map or a loop, an edit may have given the step's place to another item.
        fixed = settled and not step.caller and (not edited or (step.wrote and "[" not in step.path))
        result = Reusable(f"{ended.id}/{record.path}", step.path, record.node, fixed=fixed)
        if step in redone:
            continue
        if is_leaf and not obstacle and (settled or record.answered_by is None or is_write):
            result.input = "" if record.input is None else digest_of(record.input)
            result.output, result.answered_by = record.output, record.answered_by
            result.write, result.movable = is_write, is_write and (any_edited or not fixed)
            result.digest = today.get(record.node or "", "") if is_write else ""
            keys = (ended.call_keys.get(s.record.path) for s in step.lineage())
            result.call_key = next(filter(None, keys), "")
        elif not step.completed:
            handler = latest.get(f"{step.path}/on_error")
            if step.is_node_type and not step.changed and record.path in ended.remembered:
                result.input, result.remembered = digest_of(record.input), ended.remembered[record.path]
            elif handler is None or not handler.completed or handler in redone:
                continue
            result.completed = handler is not None and handler.completed and handler not in redone
            if handler and result.completed and settled and not step.caller and (handler.wrote or not edited):
                result.error = record.error or "the step was cancelled", record.error_code or "step_cancelled"
        results.append(result)
    if inherited is None:
        return Reuse(results, ended.secrets)
    unreached = _unreached_writes(inherited, ended, today)
    return Reuse([*results, *unreached], [*ended.secrets, *inherited.secrets])


def _read_steps(ended: EndedRun, catalog: Catalog, today: dict[str, str]) -> list[_Step]:
    steps: dict[str, _Step] = {}
    root = catalog.node(ended.node)
    for record in ended.steps:
        above = _LAST_PART.sub("", record.path, 1)
        while above and above not in steps:
            above = _LAST_PART.sub("", above, 1)
        parent, name = steps.get(above), record.node or ""
        caller = parent and (parent.caller or (parent if parent.is_node_type else None))
        node = catalog.nodes.get(name)
        changed = today.get(name) != ended.digests.get(name)
        if node is None and name and caller is not None:  # such as an agent's own member
            changed = changed or caller.changed
        step = steps[record.path] = _Step(
            record,
            without_repeats(record.path),
            parent,
            caller,
            bool(name) and (node is None or isinstance(node.body, NodeType) or record.write is not None),
            changed,
            (parent.is_idempotent if parent else root.idempotent) or (node is not None and node.idempotent),
        )
        if parent is not None:
            parent.children.append(step)
        if record.write is not None and not step.is_idempotent:
            for outer in step.lineage():
                outer.wrote = True
                if outer.record.id == "on_cancel":
                    break
    return list(steps.values())


def _refuse_doubt(steps: Sequence[_Step]) -> None:
    settled: set[str] = set()  # a later attempt finished them
    for step in reversed(steps):
        record = step.record
        if step.completed and not step.caller:
            settled.add(step.path)
        is_harmless = step.is_idempotent or step.is_cleanup or step.path in settled
        if record.write == "begun" and not (step.completed or is_harmless):
            raise ConflictError(
                f'step "{record.path}" may have done its write; '
                f'if doing it twice is harmless, set "idempotent" on the node "{record.node}"'
            )


def _steps_from(steps: Sequence[_Step], start: str) -> set[_Step]:
    """Return the step at `start`, those under it, and those that began after it had ended."""
    named = [step for step in steps if start in (step.path, step.record.path)]
    if not named:
        hint = did_you_mean(start, [step.path for step in steps[:1000]])
        raise InputError(f'"from": the run has no step "{start:.200}"{hint}')
    first = [named[0], *(outer for outer in named[0].lineage() if outer.is_node_type and outer.completed)][-1]
    end = first.record.started_at + timedelta(milliseconds=(first.record.duration_ms or 0) - 0.01)
    return {*first.walk(), *(step for step in steps[steps.index(first) :] if step.record.started_at >= end)}


def _obstacle(step: _Step, ended: EndedRun, start: str | None) -> str | None:
    """Return why a step's result cannot be reused, if it cannot."""
    record = step.record
    if start is not None:
        return f'"from" would run it again; choose a later step than "{start}"'
    if not step.completed:
        return "its output was not kept"
    if changed := next((inner for inner in step.walk() if inner.changed), None):
        was_known = changed.record.node in ended.digests or step.caller or changed is not step
        cause = "has changed since" if was_known else "may have changed, which its record cannot tell"
        return f'the node "{changed.record.node}" {cause}'
    if not ended.is_whole([record.input, record.output]):
        return 'history has masked or left out part of it; a node with "durable": true keeps it whole'
    for outer in step.lineage():
        if not outer.completed and any(child.record.id == "on_cancel" for child in outer.children[-3:]):
            return f'the on_cancel of "{outer.record.path}" may have undone it'
    if not isinstance(record.output, dict):
        return "it has no output"
    return "its audio may be gone" if not step.wrote and record.output.get("audio_url") else None


def _calls_in(catalog: Catalog, name: str) -> set[tuple[str, str | None]]:
    """Return the id and the node of each step that a run of the node may come to."""
    bodies = [node.body for node in reachable(catalog, catalog.node(name))]
    steps = (step for body in bodies if not isinstance(body, NodeType) for step in body.walk())
    calls: set[tuple[str, str | None]] = {(step.id, step.node) for step in steps if isinstance(step, Call)}
    return calls | {(name, name)}


def _unreached_writes(inherited: Reuse, ended: EndedRun, today: dict[str, str]) -> Iterator[Reusable]:
    """Yield the writes of still earlier tries that the ended run did not come to."""
    taken = {step.reused_from for step in ended.steps if step.status == "completed"}
    for earlier in inherited.steps:
        if earlier.write and earlier.source not in taken:
            if earlier.digest != today.get(earlier.node or "", ""):
                raise ConflictError(
                    f'step "{earlier.path}" did its write in an earlier try, and cannot be reused: '
                    f'the node "{earlier.node}" has changed since'
                )
            yield replace(earlier, completed=False, fixed=False, movable=True)
