"""The transactions that change lasting goals. Each may be repeated after a crash.

A cycle takes a turn, announces its call if the tool may write, and is stored. Runs do not lock a goal while
they think. Of those that took a turn at one goal, the first to announce or store wins, and the others'
answers are dropped. An announced call is never made by another run, even if its own run is lost.
"""

import time
from collections.abc import Collection

from msgspec import Struct

from lcdata.agents.druid import long_term
from lcdata.agents.druid.cycles import Chain, chain_operations
from lcdata.agents.druid.goals import GIVEN_UP, MET, OPEN, Goal, Goals, PendingCall
from lcdata.agents.druid.thinking import Recalled, new_id
from lcdata.errors import InputError, did_you_mean
from lcdata.store.database import Connection
from lcdata.store.graphs import writer
from lcdata.store.graphs.rows import key_of

MAX_OPEN_GOALS, MAX_STALLS = 100, 3
_MAX_NOTES = 4


class Report(Struct):
    lines: list[str] = []
    revision: int = 0
    goal_met: bool = False  # a goal that the user gave
    cycles: int = 0
    recalled: list[str] = []


class UserEdit(Struct):
    id: str
    add: str
    close: str
    status: str
    reason: str


class Turn(Struct):
    """The start of a cycle. `path` leads from a root to the goal to work on, or is empty."""

    id: str
    report: Report  # of the goals that were given up on the way
    path: list[Goal] = []
    done: list[str] = []  # the subgoals of that root that are met


class Work(Struct, kw_only=True):
    """What a cycle did for a goal."""

    recalled: Recalled
    thought: str
    action: str
    arguments: str = ""
    result: str = ""
    called: bool = False  # the result is a tool's
    wrote: bool = False
    digest: str = ""
    progress: bool = False
    steps: list[str] = []
    status: str = OPEN


def apply_edit(mind: str, edit: UserEdit, db: Connection) -> Report:
    """Raises InputError if the goal to close is not found, or too many are open."""
    goals, lines = Goals(long_term.existing(db, mind)), []
    if edit.close:
        goal = next(iter(goals.closed_by(edit.id)), None) or _named(goals, edit.close)
        if goal.status == OPEN:
            goals.close(goal, edit.status, edit.reason, edit.id)
        lines += [closed.summary() for closed in goals.closed_by(edit.id) or [goal]]
    if edit.add:
        same = (goal for goal in goals.open_roots() if key_of(goal.text) == key_of(edit.add))
        added = goals.by_id.get(edit.id) or next(same, None) or Goal(id=edit.id, text=edit.add)
        goals.by_id[added.id] = added
        if len(goals.open_roots()) > MAX_OPEN_GOALS:
            raise InputError(f'a mind has up to {MAX_OPEN_GOALS} open goals; close one with "close_goal"')
        lines.append(added.summary())
    return Report(lines, writer.apply(db, mind, goals.operations(), "the user's goals")["revision"])


def _named(goals: Goals, words: str) -> Goal:
    found = [goal for goal in goals.by_id.values() if key_of(words) in (goal.id, key_of(goal.text))]
    if not found:
        hint = did_you_mean(words, (goal.text for goal in goals.by_id.values() if goal.status == OPEN))
        raise InputError(f'there is no lasting goal "{words:.100}"{hint}')
    if len(still_open := [goal for goal in found if goal.status == OPEN]) > 1:
        ids = ", ".join(goal.id for goal in still_open[:10])
        raise InputError(f'several open goals are "{words:.100}"; give one of their ids: {ids}')
    return (still_open or found)[-1]


def take_turn(
    mind: str, max_cycles: int, skipped: Collection[str], lost: Collection[str], db: Connection
) -> Turn:
    """Choose the root that has waited longest, except the `skipped`. `lost` has the cycles of lost calls."""
    turn, rows = Turn(new_id(), Report()), long_term.existing(db, mind)
    if rows is None:
        return turn
    goals = Goals(rows)
    for root in sorted(goals.open_roots(), key=lambda goal: goal.last_turn):
        path = goals.path_to_next(root)
        if (call := path[-1].call) is not None:
            if call.cycle in lost:
                reason = (
                    f'The run {call.run_id} stopped in a call of "{call.tool}" that may have taken effect.'
                )
                goals.close(path[-1], GIVEN_UP, reason, turn.id)
                path[-1].call = None
        elif sum(goal.cycles for goal in goals.tree(root)) >= max_cycles:
            goals.close(root, GIVEN_UP, f"It was not met in {max_cycles} cycles (max_goal_cycles).", turn.id)
        elif not turn.path and root.id not in skipped:
            root.last_turn = rows.graph.revision
            turn.path = path
            turn.done = [goal.text for goal in goals.tree(root) if goal.status == MET]
    revision = writer.apply(db, mind, goals.operations(), "a turn at the goals")["revision"]
    turn.report = _report(goals, turn.id, revision)
    return turn


def announce_call(mind: str, turn: Turn, tool: str, run_id: str, db: Connection) -> bool:
    """Return whether this cycle may call the tool, in which case no other run works on its goal."""
    goals = Goals(long_term.existing(db, mind))
    if (goal := _unchanged(goals, turn)) is None:
        return False
    goal.call = PendingCall(turn.id, tool, run_id, time.time())
    writer.apply(db, mind, goals.operations(), f"a call of {tool} begins")
    return True


def store_work(mind: str, size: int | None, turn: Turn, work: Work, db: Connection) -> Report | None:
    """Store the cycle. Returns None if it was overtaken and called no tool, so that nothing is stored."""
    if (rows := long_term.existing(db, mind)) is None:
        return None
    goals, served = Goals(rows), turn.path[-1]
    if long_term.has_node(rows, f"Thought {turn.id}"):
        return _report(goals, turn.id, rows.graph.revision)
    if (goal := _unchanged(goals, turn)) is not None:
        _advance(goals, goal, work, turn.id)
    elif not work.called:
        return None
    if (goal := goals.by_id.get(served.id)) and goal.call and goal.call.cycle == turn.id:
        goal.call = None
    chain: Chain = {
        f"Thought {turn.id}": (
            "thought",
            work.thought,
            {"goal": served.text, "recalled": work.recalled.lines},
        ),
        f"Action {turn.id}": ("action", work.arguments, {"action": work.action}),
    }
    if work.called:
        chain[f"Observation {turn.id}"] = ("observation", work.result, {"source": work.action})
    elif work.result:  # why nothing was done, which is not worth recalling
        chain[f"Action {turn.id}"] = ("action", f"{work.arguments} {work.result}", {"action": work.action})
    batch = [*goals.operations(), *chain_operations(served.name, chain)]
    revision = long_term.commit(db, mind, size, batch, work.recalled.names, f"for a goal: {work.action}")
    return _report(goals, turn.id, revision)


def _unchanged(goals: Goals, turn: Turn) -> Goal | None:
    """Return the turn's goal, unless another run or the user has moved it on."""
    goal = goals.by_id.get(turn.path[-1].id)
    if goal is None or goal.status != OPEN or goal.cycles != turn.path[-1].cycles:
        return None
    return goal if goal.call is None or goal.call.cycle == turn.id else None


def _advance(goals: Goals, goal: Goal, work: Work, cycle: str) -> None:
    goal.cycles += 1
    goal.wrote |= work.wrote
    goal.stalls = 0 if work.progress else goal.stalls + 1
    if work.digest:
        goal.digests.append(work.digest)
    if work.result:
        note = f"{work.action} {work.arguments[:200]}: {work.result[:1000]}"
        goal.notes = [*goal.notes, note][-_MAX_NOTES:]
    for step in work.steps:
        subgoal = Goal(id=new_id(), text=step, parent=goal.id)
        goals.by_id[subgoal.id] = subgoal
    if work.status != OPEN:
        goals.close(goal, work.status, work.thought[:500] or "No reason was given.", cycle)
    elif goal.stalls >= MAX_STALLS:
        goals.close(goal, GIVEN_UP, f"No progress in {MAX_STALLS} cycles. {work.result[:300]}", cycle)


def _report(goals: Goals, cycle: str, revision: int) -> Report:
    closed = goals.closed_by(cycle)
    met = any(goal.status == MET and not goal.parent for goal in closed)
    return Report([goal.summary() for goal in closed], revision, met)
