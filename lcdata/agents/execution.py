"""One run of an agent: its pending and running activations, and their outcomes.

- Activations are tasks of one nursery. The first failure that no fallback handles cancels the others.
- A dependency's failure is deferred while a member that depends on it could still pass it to a fallback.
- A member's validators and fallbacks run inside its activation, so its result is then final.
- A dependency is started on the agent's input only once nothing else can still send it a task.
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


class _Wait(NamedTuple):
    """A member's wait for its dependencies."""

    member: Member
    task: Task
    holds: str | None  # for a validator or a fallback: the member whose result is held back meanwhile
    abandoned: set[str]  # dependencies that could run only after the member itself
    over: trio.Event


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
        self._waits: dict[Activation, _Wait] = {}  # the running activations that wait for dependencies
        self._reported: set[tuple[str, str]] = set()  # Depends On edges whose wait has been reported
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
        """Start whatever no longer has to wait."""
        for waiter, wait in self._waits.items():
            if not self._missing(wait):
                self._waits.pop(waiter).over.set()
                return  # it calls this again as it wakes, which keeps the route stable
        for waiter, wait in self._waits.items():
            for id in self._missing(wait):
                if self._may_start_dependency(id, waiter, wait):
                    self._follow_dependencies(wait.member, wait.task, [id])
                    self._start(Activation(id))
        for activation in list(self._pending):
            if activation not in self._running and not self._is_blocked(activation):
                self._start(activation)
        if len(self._running) == len(self._waits):
            self._break_deadlock()

    def _may_start_dependency(self, id: str, waiter: Activation, wait: _Wait) -> bool:
        if not self._is_unstarted(id) or self._schedule.may_send(wait.holds, id):
            return False
        needed = Activation(id)
        return self._senders(needed) <= {waiter} and not self._may_get_task_from_dependency(needed)

    def _is_blocked(self, activation: Activation) -> bool:
        if any(self._schedule.precedes(other, activation) for other in (*self._pending, *self._running)):
            return True
        return self._may_get_task_from_dependency(activation)

    def _senders(self, activation: Activation) -> set[Activation]:
        return {a for a in (*self._pending, *self._running) if self._schedule.may_start(a, activation)}

    def _may_get_task_from_dependency(self, activation: Activation) -> bool:
        """Return whether another activation may yet start a dependency that leads to this one."""
        return any(
            self._schedule.may_need(other, id, before=activation)
            for id in self._schedule.dependencies_leading_to[activation]
            if self._is_unstarted(id) and not self._is_unrouted(id)
            for other in (*self._pending, *self._running)
        )

    def _break_deadlock(self) -> None:
        """Go on when everything waits: in overlapping cycles, or if a validator needs what follows it."""
        waits = list(self._waits.values())
        wanted = [(wait, id) for wait in waits for id in self._missing(wait)]
        unstarted = [(wait, id) for wait, id in wanted if not self._is_running(id)]
        circular = [(wait, id) for wait, id in unstarted if self._schedule.may_send(wait.holds, id)]
        for wait, id in unstarted:
            if any(self._schedule.may_send(w.holds or w.member.id, id) for w in waits if w is not wait):
                circular.append((wait, id))
        idle = [
            a for a in (*(Activation(id) for _, id in unstarted), *self._pending) if a not in self._running
        ]
        if idle and not circular:
            first = min(idle, key=self._risk_of_another_task)
            for wait in (wait for wait, id in unstarted if Activation(id) == first):
                self._follow_dependencies(wait.member, wait.task, [first.member])
            self._start(first)
        elif wanted:
            wait, id = (circular or wanted)[0]
            wait.abandoned.add(id)
            self._context.warn(
                f'"{wait.member.id}" ran without its dependency "{id}", which had to wait for it'
            )
            self._advance()

    def _risk_of_another_task(self, activation: Activation) -> tuple[bool, bool, bool]:
        """Rank an activation that must start too early. A task from a fallback is the least likely."""
        senders = self._senders(activation)
        is_direct = any(self._schedule.follows(activation.member, sender.member) for sender in senders)
        return is_direct, self._may_get_task_from_dependency(activation), bool(senders)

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
        member = self._members[activation.member]
        wait = _Wait(member, task, None, set(), trio.Event())
        # Its dependencies may have started members that lead to it, and it runs once with all their results.
        waited = await self._wait(activation, wait) and not wait.abandoned
        if waited and (activation in self._pending or self._is_blocked(activation)):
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
            if not self._is_waiting_for(edge.target, edge.source) and edge.condition.holds(result):
                self._follow(edge)
                self._pending.setdefault(self._schedule.target(edge), []).append(task)
                self._assigned.add(edge.target)

    def _follow(self, edge: Edge) -> None:
        self._context.tell_edge(edge.source, edge.target, edge.type)

    def _follow_dependencies(self, member: Member, task: Task, ids: list[str]) -> None:
        """Report the edges to `ids`, and to dependencies whose result is the task, once for each wait."""
        for edge in self._open_dependencies(member, task):
            key = edge.source, edge.target
            if (edge.target in ids or edge.target in task.parts) and key not in self._reported:
                self._reported.add(key)
                self._follow(edge)

    async def _complete(self, activation: Activation, task: Task) -> _Outcome:
        outcome = await self._with_fallbacks(self._members[activation.member], task, activation, None)
        self._outcomes[activation.member] = outcome
        self._failed.pop(activation.member, None)
        if outcome.member.answers and not outcome.member.acts_on_call:
            self.answer = outcome.result
        return outcome

    async def _with_fallbacks(
        self, member: Member, task: Task, serves: Activation, judged: Task | None
    ) -> _Outcome:
        tried = []
        attempts: list[Writes] = []  # so that no fallback repeats a write
        while True:
            try:
                ready = await self._with_dependencies(member, task, serves, judged is not None)
                return await self._run_until_valid(member, ready, serves, judged, attempts)
            except StepError as error:
                tried.append(member.id)
                self._context.tell_failure(member.id, error)
                failure = {"error": self._context.masked(str(error)), "code": error.code}
                edges = self._graph.edges_from(member.id, FALLBACK)
                if member.kind == "validator" and error.code == "rejected":  # no other may overrule it
                    edges = [e for e in edges if self._members[e.target].kind != "validator"]
                taken = next((e for e in edges if e.target not in tried and e.condition.holds(failure)), None)
                if taken is None or error.code == "max_steps":
                    raise
                self._follow(taken)
                task = replace(task, verdicts=task.verdicts | {member.id: failure})
                member = self._members[taken.target]

    def _open_dependencies(self, member: Member, task: Task) -> list[Edge]:
        edges = self._graph.edges_from(member.id, DEPENDS)
        return [edge for edge in edges if edge.condition.holds(task.fields)]

    def _dependencies(self, member: Member, task: Task) -> list[str]:
        ids = [edge.target for edge in self._open_dependencies(member, task)]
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

    def _has_result(self, id: str) -> bool:
        return id in self._outcomes or id in self.results  # the latter, if it was a fallback or a validator

    def _is_unstarted(self, id: str) -> bool:
        if self._has_result(id) or self._is_running(id) or Activation(id) in self._pending:
            return False
        return self._failure_of(id) is None

    def _missing(self, wait: _Wait) -> list[str]:
        ids = (id for id in self._dependencies(wait.member, wait.task) if id not in wait.abandoned)
        return [
            id
            for id in ids
            if not self._has_result(id) and (self._is_running(id) or not self._failure_of(id))
        ]

    def _is_waiting_for(self, id: str, dependency: str) -> bool:
        waits = (wait for wait in self._waits.values() if wait.member.id == id)
        return any(dependency in self._dependencies(wait.member, wait.task) for wait in waits)

    async def _wait(self, activation: Activation, wait: _Wait) -> bool:
        """Wait until each dependency has a result or has failed. Returns whether any had not."""
        if not self._missing(wait):
            return False
        self._waits[activation] = wait
        self._advance()
        await wait.over.wait()
        self._advance()
        return True

    async def _with_dependencies(self, member: Member, task: Task, serves: Activation, judges: bool) -> Task:
        has_own_edges = not judges and self._graph.edges_from(member.id, DELEGATES, REPORTS)
        holds = None if member.id == serves.member else member.id if has_own_edges else serves.member
        await self._wait(serves, _Wait(member, task, holds, set(), trio.Event()))
        ids = [id for id in self._dependencies(member, task) if self._has_result(id) or self._failure_of(id)]
        self._follow_dependencies(member, task, ids)
        self._reported = {key for key in self._reported if key[0] != member.id}
        # Raise only after all have ended, or a late one would finish last and become the response.
        if failure := next(filter(None, map(self._failure_of, ids)), None):
            self._unhandled = {id: error for id, error in self._unhandled.items() if id not in ids}
            raise failure
        seen = {id: self._outcomes[id].result if id in self._outcomes else self.results[id] for id in ids}
        return replace(task, seen=task.seen | seen)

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
                self._follow(check)
                validation = await self._with_fallbacks(self._members[check.source], shown, serves, task)
                verdicts[check.source] = verdict = validation.result
                if verdict.get("valid") is not True:
                    reason = verdict.get("reason") or "no reason was given"
                    request = replace(task, rejected=text_of(result), reason=reason)
                    break
            else:
                if current is not None:
                    self._open_edges(current, member, result)  # raises while a fallback can still run
                if member.answers and not member.acts_on_call and current is not None:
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
