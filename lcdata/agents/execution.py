"""One run of an agent: the turns that are due, the turns that are going, and what each leaves behind.

- Turns are tasks of one nursery. The first failure that no fallback takes cancels the others.
- A dependency's failure is held for as long as a member that depends on it could still take it to a fallback.
- A member's dependencies, validators and fallbacks work inside its turn, so its result is final when it ends.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import trio
from msgspec.structs import replace

from lcdata.agents.conditions import Result
from lcdata.agents.formats import DELEGATES, DEPENDS, FALLBACK, REPORTS, AgentKeys
from lcdata.agents.graph import AgentGraph, Edge
from lcdata.agents.members import Member, Text
from lcdata.agents.scheduling import Order, Turn
from lcdata.agents.tasks import Task, first_task, joined, text_of
from lcdata.engine import Context, Writes
from lcdata.errors import LcdataError, StepError


class _Done(NamedTuple):
    member: Member  # a fallback, if one had to stand in
    task: Task
    result: Result
    verdicts: dict[str, Result]  # of the validators that passed it


class AgentExecution:
    def __init__(
        self, wiring: AgentGraph, order: Order, keys: AgentKeys, context: Context, input: dict[str, Any]
    ) -> None:
        self._wiring, self._order, self._keys, self._context, self._input = (
            wiring,
            order,
            keys,
            context,
            input,
        )
        self.first = first_task(input, context.node.secret_inputs)
        self.results: dict[str, Result] = {}
        self.route: list[str] = []
        self.answer: Result | None = None
        self.streamed = False  # whether the answer has left as chunks
        self._due: dict[Turn, list[Task]] = {Turn(wiring.entry): [self.first]}
        self._going: dict[Turn, trio.Event] = {}
        self._starting: list[tuple[Turn, Task]] = []
        self._done: dict[str, _Done] = {}
        self._awaiting: set[tuple[str, str]] = set()  # members, each with a dependency that it has started
        self._awaited: set[str] = set()  # those that a going turn waits for, whose own turn must go through
        self._given = {wiring.entry}  # those that an edge has brought a task
        self._failed: dict[str, StepError] = {}  # by member, if its last turn failed
        self._held: dict[str, StepError] = {}  # the failures that no dependent has taken yet
        self._relayed = 0  # closing turns that only hand reports on, which are not in the route
        self._failure: StepError | None = None

    async def run(self) -> None:
        async with trio.open_nursery() as self._nursery:
            self._advance()
        if self._failure is not None:
            raise self._failure

    def _advance(self) -> None:
        for turn in list(self._due):
            others = (*self._due, *self._going)
            if turn not in self._going and not any(self._order.precedes(other, turn) for other in others):
                self._start(turn, joined(self._due.pop(turn), self._wiring.members))
        if self._due and not self._going:  # cycles that cross can leave no turn first
            turn = next(iter(self._due))
            self._start(turn, joined(self._due.pop(turn), self._wiring.members))

    def _start(self, turn: Turn, task: Task) -> None:
        self._going[turn] = trio.Event()
        self._starting.append((turn, task))
        self._nursery.start_soon(self._carry)

    async def _carry(self) -> None:
        turn, task = self._starting.pop(0)  # new tasks run in any order, and the route should not
        try:
            await (self._close if turn.closing else self._open)(task, turn)
        except LcdataError as error:
            if not isinstance(error, StepError) or error.code == "max_steps":
                self._stop(error)
                return
            self._failed[turn.member] = self._held[turn.member] = error
        others = [*self._due, *(other for other in self._going if other != turn)]
        for id, failure in self._held.items():
            if not any(self._order.may_take(other, id) for other in others):
                self._stop(failure)
                return
        self._going.pop(turn).set()
        self._advance()

    def _stop(self, error: LcdataError) -> None:
        if self._failure is None:
            self._failure = error if isinstance(error, StepError) else StepError(str(error), error.code)
        self._nursery.cancel_scope.cancel()

    async def _open(self, task: Task, turn: Turn) -> None:
        needed = self._dependencies(self._wiring.members[turn.member], task)
        # A long dependency takes several turns, so this one goes back to being due.
        long = [] if turn.member in self._awaited else [id for id in needed if id in self._order.long]
        going = [id for id in long if Turn(id) in self._going and self._order.precedes(Turn(id), turn)]
        left = [id for id in long if id not in self._done]
        first = [id for id in left if not any(self._order.feeds(other, id) for other in left)]
        if [id for id in first if self._start_dependency(id)] or going:
            self._due.setdefault(turn, []).insert(0, task)
        else:
            self._go_on(turn, await self._settle(turn, task))

    async def _close(self, reports: Task, turn: Turn) -> None:
        member, done = self._wiring.members[turn.member], self._done.get(turn.member)
        if done is None:  # those who report got their task from another
            done = await self._settle(turn, reports)
        elif reports.parts and not member.answers:
            self._check_steps(self._relayed)
            self._relayed += 1
            self._deliver(self._wiring.leaving(member.id, REPORTS), done.result, reports)
            return
        elif reports.parts:
            done = await self._settle(turn, replace(done.task, seen=done.task.seen | reports.parts))
        self._go_on(turn, done)

    def _go_on(self, turn: Turn, done: _Done) -> None:
        id = done.member.id
        if id != turn.member and self._wiring.leaving(id, DELEGATES, REPORTS):  # a fallback with its own way
            turn, self._done[id] = Turn(id, turn.closing and id in self._done), done
        if turn.closing:
            self._pass_on(turn, done, REPORTS)
        elif turn.member in self._order.closers:
            self._due.setdefault(Turn(turn.member, True), []).append(Task(parts={}))
            self._pass_on(turn, done, DELEGATES)
        else:
            self._pass_on(turn, done, DELEGATES, REPORTS)

    def _pass_on(self, turn: Turn, done: _Done, *types: str) -> None:
        member, result = done.member, done.result
        # Under the name of the member that it stands for, since one fallback may stand for several.
        onward = Task(parts={turn.member: result}, verdicts=done.verdicts | {member.id: result})
        if not member.answers:  # it hands on what it was given
            onward = Task(parts=done.task.parts, verdicts=done.task.verdicts | {member.id: result})
        if member.kind == "validator" and not result["valid"]:
            onward = replace(onward, seen={member.id: result})
        self._deliver((e for e in self._ways(turn, member, result) if e.type in types), result, onward)
        for id, verdict in done.verdicts.items():
            self._deliver(self._wiring.leaving(id, *types), verdict, onward)

    def _edges(self, turn: Turn, member: Member) -> list[Edge]:
        edges, first = self._wiring.leaving(member.id, DELEGATES, REPORTS), self._wiring.members[turn.member]
        if not edges and (first.answers or first.kind == member.kind):  # a fallback takes the member's place
            return self._wiring.leaving(first.id, DELEGATES, REPORTS)
        return edges

    def _feeds_validator(self, turn: Turn, member: Member) -> bool:
        return any(self._wiring.members[e.target].kind == "validator" for e in self._edges(turn, member))

    def _ways(self, turn: Turn, member: Member, result: Result) -> list[Edge]:
        """The edges that are open to a result. Raises if a router or a validator is left with none."""
        edges = self._edges(turn, member)
        if member.kind == "router":
            taken = next((e for e in edges if e.type == DELEGATES and e.condition.holds(result)), None)
            if taken is None:
                said = f'"{result["intent"]!s:.100}"'
                raise StepError(
                    f'no route of "{member.id}" fits {said}; give it a "defaultRoute"', "no_route"
                )
            edges = [taken, *(edge for edge in edges if edge.type == REPORTS)]
        if member.kind == "validator" and not result["valid"]:
            edges = [edge for edge in edges if edge.condition.written and edge.condition.holds(result)]
            if not edges:
                raise StepError(f'"{member.id}" rejected its task: {result["reason"]}', "rejected")
        return edges

    def _deliver(self, edges: Iterable[Edge], result: Result, task: Task) -> None:
        for edge in edges:
            if (edge.target, edge.source) not in self._awaiting and edge.condition.holds(result):
                self._due.setdefault(self._order.target(edge), []).append(task)
                self._given.add(edge.target)

    async def _settle(self, turn: Turn, task: Task) -> _Done:
        done = await self._or_fall_back(self._wiring.members[turn.member], task, turn, None)
        self._done[turn.member] = done
        self._failed.pop(turn.member, None)
        if done.member.answers:
            self.answer = done.result
        return done

    async def _or_fall_back(
        self, member: Member, task: Task, turn: Turn | None, judged: Task | None
    ) -> _Done:
        tried = []
        attempts: list[Writes] = []  # so that no fallback repeats a write
        while True:
            try:
                return await self._until_valid(
                    member, await self._with_dependencies(member, task), turn, judged, attempts
                )
            except StepError as error:
                tried.append(member.id)
                fault = {"error": self._context.masked(str(error)), "code": error.code}
                edges = self._wiring.leaving(member.id, FALLBACK)
                if member.kind == "validator" and error.code == "rejected":  # no spare validator overrules it
                    edges = [e for e in edges if self._wiring.members[e.target].kind != "validator"]
                taken = next((e for e in edges if e.target not in tried and e.condition.holds(fault)), None)
                if taken is None or error.code == "max_steps":
                    raise
                member, task = (
                    self._wiring.members[taken.target],
                    replace(task, verdicts=task.verdicts | {member.id: fault}),
                )

    def _dependencies(self, member: Member, task: Task) -> list[str]:
        given = task.scope(self._input)["result"]
        ids = [e.target for e in self._wiring.leaving(member.id, DEPENDS) if e.condition.holds(given)]
        checked = [id for id in ids if any(e.source == member.id for e in self._wiring.checks_of(id))]
        ids = [id for id in ids if id not in task.parts and (id in self._done or id not in checked)]
        return [id for id in ids if not self._is_passed_over(id)]

    def _is_passed_over(self, id: str) -> bool:
        return id in self._order.routes_to and not self._order.routes_to[id] & self._given

    def _failure_of(self, id: str) -> StepError | None:
        """Its own, or that of a member that would have given it its task."""
        if id in self._failed or id in self._given or id in self._done or Turn(id) in self._going:
            return self._failed.get(id)
        return next((error for other, error in self._failed.items() if self._order.follows(id, other)), None)

    def _start_dependency(self, id: str) -> bool:
        if fresh := id not in self._done and Turn(id) not in self._going and not self._failure_of(id):
            self._start(Turn(id), joined(self._due.pop(Turn(id), [self.first]), self._wiring.members))
        return fresh

    async def _with_dependencies(self, member: Member, task: Task) -> Task:
        ids = self._dependencies(member, task)
        self._awaited.update(ids)
        self._awaiting |= {(member.id, id) for id in ids if self._start_dependency(id)}
        failures = [self._failure_of(id) for id in ids if Turn(id) not in self._going]
        for id in ids:
            if id not in self._done and Turn(id) in self._going:
                await self._going[Turn(id)].wait()
            self._awaiting.discard((member.id, id))
        # Only once all have ended, or a late one would be the last to end and so give the response.
        if failure := next(filter(None, [*failures, *map(self._failure_of, ids)]), None):
            self._held = {id: error for id, error in self._held.items() if id not in ids}
            raise failure
        if set(self._dependencies(member, task)) - set(ids):  # a router among them has chosen one more
            return await self._with_dependencies(member, task)
        return replace(task, seen=task.seen | {id: self._done[id].result for id in ids})

    async def _until_valid(
        self, member: Member, task: Task, turn: Turn | None, judged: Task | None, attempts: list[Writes]
    ) -> _Done:
        checks, asked = self._wiring.checks_of(member.id) if judged is None else [], task
        muted = bool(checks) or (turn is not None and self._feeds_validator(turn, member))
        inherited = len(attempts)
        for _ in range(self._keys.max_revisions + 1):
            text: Text = "muted" if muted else "ours" if turn and self._is_last(member, turn) else "own"
            self._check_steps(len(self.route))
            self.route.append(member.id)
            # A node that must revise runs again, as in a loop. A model is told what it has already done.
            earlier = attempts[: inherited if member.node else None]
            known = len(earlier)
            try:
                result = await member.work(self._context, asked, self._input, text, judged, earlier)
            finally:
                attempts += earlier[known:]
            verdicts, shown = {}, Task(parts={member.id: result})
            for check in (check for check in checks if check.condition.holds(result)):
                judge = await self._or_fall_back(self._wiring.members[check.source], shown, None, task)
                verdicts[check.source] = verdict = judge.result
                if verdict.get("valid") is not True:
                    reason = verdict.get("reason") or "no reason was given"
                    asked = replace(task, rejected=text_of(result), reason=reason)
                    break
            else:
                if turn is not None:
                    self._ways(turn, member, result)  # here, so that a fallback can take the failure
                if member.answers and turn is not None:
                    self.streamed = not muted and (member.model is not None or bool(member.node))
                self.results[member.id] = result
                return _Done(member, task, result, verdicts)
        count = self._keys.max_revisions
        raise StepError(
            f'"{member.id}" was still rejected after {count} revisions: {asked.reason}', "rejected"
        )

    def _check_steps(self, taken: int) -> None:
        if taken >= (limit := self._keys.max_steps):
            raise StepError(f"the agent's members have taken {limit} turns (max_steps)", "max_steps")

    def _is_last(self, member: Member, turn: Turn) -> bool:
        others = (other for other in (*self._due, *self._going) if other != turn)
        return (
            member.answers
            and {turn, Turn(member.id, turn.closing)} <= self._order.last
            and all(
                other in self._order.last and not self._wiring.members[other.member].answers
                for other in others
            )
        )
