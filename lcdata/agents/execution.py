"""One run of an agent: its pending and running activations, and their outcomes.

- Activations are tasks of one nursery. The first failure that no fallback handles cancels the others.
- A dependency's failure is deferred while a member that depends on it could still pass it to a fallback.
- A member's dependencies, validators and fallbacks run inside its activation, so its result is then final.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import trio
from msgspec.structs import replace

from lcdata.agents.conditions import Result
from lcdata.agents.formats import DELEGATES, DEPENDS, FALLBACK, REPORTS, AgentKeys
from lcdata.agents.graph import AgentGraph, Edge
from lcdata.agents.members import Member, TextMode
from lcdata.agents.scheduling import Activation, Schedule
from lcdata.agents.tasks import Task, initial_task, merge_tasks, text_of
from lcdata.engine import Context, Writes, preparing_call
from lcdata.errors import LcdataError, StepError


class _Outcome(NamedTuple):
    member: Member  # the fallback, if one replaced the member
    task: Task
    result: Result
    verdicts: dict[str, Result]  # from the validators that accepted the result


class AgentExecution:
    def __init__(
        self, graph: AgentGraph, schedule: Schedule, keys: AgentKeys, context: Context, input: dict[str, Any]
    ) -> None:
        self._graph, self._schedule, self._keys = graph, schedule, keys
        self._members, self._context, self._input = graph.members, context, input
        self.initial_task = initial_task(input, context.node.secret_inputs)
        self.results: dict[str, Result] = {}
        self.route: list[str] = []
        self.answer: Result | None = None
        self.streamed = False  # whether the answer was already emitted as chunks
        self._pending: dict[Activation, list[Task]] = {Activation(graph.entry): [self.initial_task]}
        self._running: dict[Activation, trio.Event] = {}
        self._starting: list[tuple[Activation, Task]] = []
        self._outcomes: dict[str, _Outcome] = {}
        self._awaiting: set[tuple[str, str]] = set()  # (member, a dependency that it started)
        self._awaited: set[str] = set()  # dependencies being waited for, which must not be postponed
        self._assigned = {graph.entry}  # members that have received a task along an edge
        self._failed: dict[str, StepError] = {}  # by member, if its last activation failed
        self._unhandled: dict[str, StepError] = {}  # failures that no dependent has handled yet
        self._relayed = 0  # closing activations that only forward reports; the route omits them
        self._failure: StepError | None = None

    async def run(self) -> None:
        async with trio.open_nursery() as self._nursery:
            self._advance()
        if self._failure is not None:
            raise self._failure

    def _advance(self) -> None:
        for activation in list(self._pending):
            blocked = (self._schedule.precedes(a, activation) for a in (*self._pending, *self._running))
            if activation not in self._running and not any(blocked):
                self._start(activation)
        if self._pending and not self._running:  # overlapping cycles can block every activation
            self._start(next(iter(self._pending)))

    def _start(self, activation: Activation) -> None:
        task = merge_tasks(self._pending.pop(activation, [self.initial_task]), self._members)
        self._running[activation] = trio.Event()
        self._starting.append((activation, task))
        self._nursery.start_soon(self._run_next)

    async def _run_next(self) -> None:
        activation, task = self._starting.pop(0)  # Trio starts tasks in any order; keep the route stable
        try:
            await (self._run_closing if activation.closing else self._run_opening)(task, activation)
        except LcdataError as error:
            if not isinstance(error, StepError) or error.code == "max_steps":
                self._stop(error)
                return
            self._failed[activation.member] = self._unhandled[activation.member] = error
        others = [*self._pending, *(other for other in self._running if other != activation)]
        for id, failure in self._unhandled.items():
            if not any(self._schedule.may_recover(other, id) for other in others):
                self._stop(failure)
                return
        self._running.pop(activation).set()
        self._advance()

    def _stop(self, error: LcdataError) -> None:
        if self._failure is None:
            self._failure = error if isinstance(error, StepError) else StepError(str(error), error.code)
        self._nursery.cancel_scope.cancel()

    async def _run_opening(self, task: Task, activation: Activation) -> None:
        needed = self._dependencies(self._members[activation.member], task)
        # A multi-step dependency takes several activations, so this one is postponed until they end.
        may_postpone = activation.member not in self._awaited
        multi_step = [id for id in needed if may_postpone and id in self._schedule.multi_step]
        running = [Activation(id) for id in multi_step if self._is_running(id)]
        blocked = any(self._schedule.precedes(other, activation) for other in running)
        left = [id for id in multi_step if id not in self._outcomes]
        first = [id for id in left if not any(self._schedule.feeds(other, id) for other in left)]
        if [id for id in first if self._start_dependency(id)] or blocked:
            self._pending.setdefault(activation, []).insert(0, task)
        else:
            self._continue(activation, await self._complete(activation, task))

    async def _run_closing(self, reports: Task, activation: Activation) -> None:
        member, outcome = self._members[activation.member], self._outcomes.get(activation.member)
        if outcome is None:  # the reporting members were not delegated to by this one
            outcome = await self._complete(activation, reports)
        elif reports.parts and not member.answers:
            self._check_steps(self._relayed)
            self._relayed += 1
            self._deliver(self._graph.edges_from(member.id, REPORTS), outcome.result, reports)
            return
        elif reports.parts:
            task = replace(outcome.task, seen=outcome.task.seen | reports.parts)
            outcome = await self._complete(activation, task)
        self._continue(activation, outcome)

    def _continue(self, activation: Activation, outcome: _Outcome) -> None:
        id = outcome.member.id
        # A fallback that has edges of its own continues along those.
        if id != activation.member and self._graph.edges_from(id, DELEGATES, REPORTS):
            activation = Activation(id, activation.closing and id in self._outcomes)
            self._outcomes[id] = outcome
        if activation.closing:
            self._forward(activation, outcome, REPORTS)
        elif activation.member in self._schedule.closers:
            self._pending.setdefault(Activation(activation.member, True), []).append(Task(parts={}))
            self._forward(activation, outcome, DELEGATES)
        else:
            self._forward(activation, outcome, DELEGATES, REPORTS)

    def _forward(self, activation: Activation, outcome: _Outcome, *types: str) -> None:
        member, result = outcome.member, outcome.result
        # Use the id of the member that was replaced, since one fallback may replace several.
        onward = Task(parts={activation.member: result}, verdicts=outcome.verdicts | {member.id: result})
        if not member.answers:  # a router or validator forwards its own task
            onward = Task(parts=outcome.task.parts, verdicts=outcome.task.verdicts | {member.id: result})
        if member.kind == "validator" and not result["valid"]:
            onward = replace(onward, seen={member.id: result})
        edges = self._open_edges(activation, member, result)
        self._deliver((edge for edge in edges if edge.type in types), result, onward)
        for id, verdict in outcome.verdicts.items():
            self._deliver(self._graph.edges_from(id, *types), verdict, onward)

    def _outgoing(self, activation: Activation, member: Member) -> list[Edge]:
        edges, first = self._graph.edges_from(member.id, DELEGATES, REPORTS), self._members[activation.member]
        if not edges and (first.answers or first.kind == member.kind):
            return self._graph.edges_from(first.id, DELEGATES, REPORTS)  # a fallback inherits the edges
        return edges

    def _feeds_validator(self, activation: Activation, member: Member) -> bool:
        return any(self._members[e.target].kind == "validator" for e in self._outgoing(activation, member))

    def _open_edges(self, activation: Activation, member: Member, result: Result) -> list[Edge]:
        """Return the edges that a result may follow. Raises StepError if a router or validator has none."""
        edges = self._outgoing(activation, member)
        if member.kind == "router":
            taken = next((e for e in edges if e.type == DELEGATES and e.condition.holds(result)), None)
            if taken is None:
                message = f'no route of "{member.id}" fits "{result["intent"]!s:.100}"'
                raise StepError(f'{message}; give it a "defaultRoute"', "no_route")
            edges = [taken, *(edge for edge in edges if edge.type == REPORTS)]
        if member.kind == "validator" and not result["valid"]:
            edges = [edge for edge in edges if edge.condition.written and edge.condition.holds(result)]
            if not edges:
                raise StepError(f'"{member.id}" rejected its task: {result["reason"]}', "rejected")
        return edges

    def _deliver(self, edges: Iterable[Edge], result: Result, task: Task) -> None:
        for edge in edges:
            if (edge.target, edge.source) not in self._awaiting and edge.condition.holds(result):
                self._pending.setdefault(self._schedule.target(edge), []).append(task)
                self._assigned.add(edge.target)

    async def _complete(self, activation: Activation, task: Task) -> _Outcome:
        outcome = await self._with_fallbacks(self._members[activation.member], task, activation, None)
        self._outcomes[activation.member] = outcome
        self._failed.pop(activation.member, None)
        if outcome.member.answers:
            self.answer = outcome.result
        return outcome

    async def _with_fallbacks(
        self, member: Member, task: Task, serves: Activation, judged: Task | None
    ) -> _Outcome:
        tried = []
        attempts: list[Writes] = []  # so that no fallback repeats a write
        while True:
            try:
                ready = await self._with_dependencies(member, task)
                return await self._run_until_valid(member, ready, serves, judged, attempts)
            except StepError as error:
                tried.append(member.id)
                failure = {"error": self._context.masked(str(error)), "code": error.code}
                edges = self._graph.edges_from(member.id, FALLBACK)
                if member.kind == "validator" and error.code == "rejected":  # no other may overrule it
                    edges = [e for e in edges if self._members[e.target].kind != "validator"]
                taken = next((e for e in edges if e.target not in tried and e.condition.holds(failure)), None)
                if taken is None or error.code == "max_steps":
                    raise
                task = replace(task, verdicts=task.verdicts | {member.id: failure})
                member = self._members[taken.target]

    def _dependencies(self, member: Member, task: Task) -> list[str]:
        given = task.scope(self._input)["result"]
        ids = [e.target for e in self._graph.edges_from(member.id, DEPENDS) if e.condition.holds(given)]
        checked = [id for id in ids if any(e.source == member.id for e in self._graph.validations[id])]
        ids = [id for id in ids if id not in task.parts and (id in self._outcomes or id not in checked)]
        return [id for id in ids if not self._is_unrouted(id)]

    def _is_running(self, id: str) -> bool:
        return Activation(id) in self._running

    def _is_unrouted(self, id: str) -> bool:
        return id in self._schedule.routes_to and not self._schedule.routes_to[id] & self._assigned

    def _failure_of(self, id: str) -> StepError | None:
        """Return the member's own failure, or that of a member that would have sent it its task."""
        if id in self._failed or id in self._assigned or id in self._outcomes or self._is_running(id):
            return self._failed.get(id)
        return next((e for other, e in self._failed.items() if self._schedule.follows(id, other)), None)

    def _start_dependency(self, id: str) -> bool:
        if fresh := id not in self._outcomes and not self._is_running(id) and not self._failure_of(id):
            self._start(Activation(id))
        return fresh

    async def _with_dependencies(self, member: Member, task: Task) -> Task:
        ids = self._dependencies(member, task)
        self._awaited.update(ids)
        self._awaiting |= {(member.id, id) for id in ids if self._start_dependency(id)}
        failures = [self._failure_of(id) for id in ids if not self._is_running(id)]
        for id in ids:
            if id not in self._outcomes and self._is_running(id):
                await self._running[Activation(id)].wait()
            self._awaiting.discard((member.id, id))
        # Raise only after all have ended, or a late one would finish last and become the response.
        if failure := next(filter(None, [*failures, *map(self._failure_of, ids)]), None):
            self._unhandled = {id: error for id, error in self._unhandled.items() if id not in ids}
            raise failure
        if set(self._dependencies(member, task)) - set(ids):  # a router among them has chosen one more
            return await self._with_dependencies(member, task)
        return replace(task, seen=task.seen | {id: self._outcomes[id].result for id in ids})

    async def _run_until_valid(
        self, member: Member, task: Task, serves: Activation, judged: Task | None, tries: list[Writes]
    ) -> _Outcome:
        current = serves if judged is None else None
        checks, request = self._graph.validations[member.id] if judged is None else [], task
        muted = bool(checks) or (current is not None and self._feeds_validator(current, member))
        inherited = len(tries)
        for _ in range(self._keys.max_revisions + 1):
            is_last = not muted and current is not None and self._is_last(member, current)
            text: TextMode = "muted" if muted else "ours" if is_last else "own"
            self._check_steps(len(self.route))
            self.route.append(member.id)
            # A node that must revise runs again, as in a loop. A model is told what it has already done.
            earlier = tries[: inherited if member.node else None]
            known = len(earlier)
            try:
                with preparing_call(member.id, request.text):
                    result = await member.activate(
                        self._context, request, self._input, text, judged, earlier, serves.member
                    )
            finally:
                tries += earlier[known:]
            verdicts, shown = {}, Task(parts={member.id: result})
            for check in (check for check in checks if check.condition.holds(result)):
                validation = await self._with_fallbacks(self._members[check.source], shown, serves, task)
                verdicts[check.source] = verdict = validation.result
                if verdict.get("valid") is not True:
                    reason = verdict.get("reason") or "no reason was given"
                    request = replace(task, rejected=text_of(result), reason=reason)
                    break
            else:
                if current is not None:
                    self._open_edges(current, member, result)  # raises while a fallback can still run
                if member.answers and current is not None:
                    self.streamed = not muted and (member.model is not None or bool(member.node))
                self.results[member.id] = result
                return _Outcome(member, task, result, verdicts)
        message = f'"{member.id}" was still rejected after {self._keys.max_revisions} revisions'
        raise StepError(f"{message}: {request.reason}", "rejected")

    def _check_steps(self, taken: int) -> None:
        if taken >= (limit := self._keys.max_steps):
            raise StepError(f"the agent's members have taken {limit} turns (max_steps)", "max_steps")

    def _is_last(self, member: Member, activation: Activation) -> bool:
        others = (other for other in (*self._pending, *self._running) if other != activation)
        last = self._schedule.last
        if not member.answers or not {activation, Activation(member.id, activation.closing)} <= last:
            return False
        return all(other in last and not self._members[other.member].answers for other in others)
