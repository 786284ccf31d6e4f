"""What a durable run does around each step: it journals the step, or replays it from the journal."""

import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import msgspec
import trio
from msgspec import UNSET

from lcdata.catalog import Call, Node, NodeType, Step
from lcdata.engine.globals import getter
from lcdata.engine.journal import Journal, JournalStep
from lcdata.engine.journal.entries import Ended, Failure, SavedWrites
from lcdata.engine.live import Subscriptions
from lcdata.engine.records import Waiting
from lcdata.engine.run import Frame, Run
from lcdata.engine.usage import add_costs
from lcdata.engine.writes import Recovery, Scope, Writes
from lcdata.errors import LcdataError, StepError
from lcdata.templates import NOW

T = TypeVar("T")

_EARLY = "early start "  # no path or key begins so
_CUT_SHORT = "the process that had the run stopped"
# How long a step that had been cancelled waits for the same cause to cancel it again.
_CANCEL_TIMEOUT = 0.2


def journal_step_of(frame: Frame) -> JournalStep:
    return next(outer.journal_step for outer in frame.lineage() if outer.journal_step is not None)


async def start_or_find(
    journal: Journal, parent: Frame, step: Step, node: str | None, path: str, subscriptions: Subscriptions
) -> Frame | JournalStep:
    """Return the frame of a step that is to run, or the journal's step if that has ended."""
    outer = journal_step_of(parent)
    # Work on a text that is still being written counts only once `keep_early_result` has said so.
    is_early = parent.awaited is not None
    name = f"{_EARLY}{time.time()}" if is_early else _name(parent, path)
    name, found = await journal.find(outer, name)
    if found is not None and found.ended is not None:
        return found
    frame = parent.run.start_step(parent, step.id, node, path, subscriptions, found.record if found else None)
    if found is None:
        optional = is_early or parent.is_cleaning_up or not parent.replays
        found = journal.start(outer, name, (step.id, node, frame.path), optional)
    if (awaited := parent.awaited) is not None:
        found.awaits_text = lambda: not awaited.ended
    if parent.is_cleaning_up and found.is_restored:
        found.attempt_at = max(found.attempt_at, time.time())  # it gets its whole timeout again
    attach(frame, found)
    journal.enter(found)
    return frame


def _name(parent: Frame, path: str) -> str:
    """A node type's call is named by its key, since its path depends on the order of the calls."""
    is_call = parent.record is None and parent.call_key
    return parent.call_key if is_call else path[len(parent.path) :]


def attach(frame: Frame, step: JournalStep) -> None:
    """Give the frame its place in the journal, and whatever an earlier process had spent and written."""
    frame.journal_step = step
    NOW.set(step.attempt_at)
    if step.writes is not None:
        frame.writes = step.writes.restored()
    for spent in step.meters if frame.record is not None else ():
        record = frame.record
        record.usage = spent.usage if record.usage is None else record.usage + spent.usage
        record.cost = add_costs(0.0 if record.cost is UNSET else record.cost, spent.cost)


async def replay(
    journal: Journal, parent: Frame, found: JournalStep, key: object, scope: Scope, recovery: Recovery | None
) -> Any:
    """Give the parent what the step gave it before, with no event."""
    ended = await journal.result_of(found)
    scope.update(ended.exports)
    if ended.writes is not None:
        parent.add_writes(key, writes := ended.writes.restored())
        if (recovery := recovery or parent.recovery) is not None:
            recovery.claim_again(writes)
    parent.restreams |= ended.restreams
    await _pass_on_failure(journal, found, ended)
    return ended.value if ended.record is None else ended.record.output


async def _pass_on_failure(journal: Journal, found: JournalStep, ended: Ended) -> None:
    NOW.set(ended.at)
    if ended.interrupted:
        assert found.parent is not None
        await journal.wait_for_replay(found.parent)
        await trio.sleep(_CANCEL_TIMEOUT)
        raise StepError("the step was cancelled", "step_cancelled")
    if ended.failure is not None:
        raise ended.failure.error()


def end(journal: Journal, frame: Frame, exports: Scope, failure: StepError | None) -> None:
    """Journal a step whose record has just been ended."""
    step, record = frame.journal_step, frame.record
    assert step is not None
    NOW.set(now := time.time())
    ended = Ended(step.number, now, record, None, Failure.of(failure), exports=exports)
    ended.interrupted = failure is None and record.status != "completed"
    ended.writes = SavedWrites.of(frame.writes)
    ended.restreams = frame.restreams and not (frame.writes is not None and frame.writes.reusable)
    journal.end(step, ended)


def retry(journal: Journal, frame: Frame, own: JournalStep, delay: float) -> None:
    end_unclaimed(frame.run, journal, own)
    journal.retry(own, delay, SavedWrites.of(frame.writes))
    NOW.set(own.attempt_at)


def set_deadline(journal: Journal, own: JournalStep, scope: trio.CancelScope, timeout: float) -> None:
    """Time an attempt by the calendar, so that the time for which the run was suspended counts."""
    own.deadline = deadline = own.attempt_at + timeout

    def start_clock() -> None:
        scope.deadline = trio.current_time() + deadline - time.time()

    journal.after_replay(start_clock)


def end_unclaimed(run: Run, journal: Journal, step: JournalStep, only_early: bool = False) -> None:
    """End the steps under this one that an earlier process began, and that were not entered again."""
    for name in [name for name in reversed(step.unclaimed) if name.startswith(_EARLY) or not only_early]:
        if (child := step.unclaimed.pop(name)).ended is None and not journal.is_frozen:
            end_unclaimed(run, journal, child)
            if child.record is not None:
                run.abandon_step(child.record)
            journal.close_wait(child.wait_id)
            journal.add(Ended(child.number, time.time(), child.record, interrupted=True))


def keep_early_result(
    journal: Journal, parent: Frame, path: str, output: Any, failure: StepError | None
) -> None:
    """Journal the result of a step that started early under the name that a replay will look for."""
    if parent.awaited is None:
        kept = journal.start(journal_step_of(parent), f"{_name(parent, path)} 1", None, False)
        journal.add(Ended(kept.number, now := time.time(), value=output, failure=Failure.of(failure)))
        NOW.set(now)


async def resolve_doubt(
    journal: Journal, frame: Frame, node: Node, step: Call, scope: Scope
) -> dict[str, Any] | None:
    """Prepare a node type's step that was cut short. Returns the output that a person gave it, if any."""
    own, body = frame.journal_step, node.body
    assert own is not None and isinstance(body, NodeType)
    if body.replays and own.unclaimed:
        if not any(child.ended is None and child.record for child in own.unclaimed.values()):
            own.attempt_at = max(own.attempt_at, time.time())  # it was cut short, and was not waiting
        return None
    # The doubt is recorded before any checkpoint, since the replay itself may cancel the step.
    if own.intents or (not node.idempotent and any(child.has_written for child in own.unclaimed.values())):
        earlier, frame.record.write = frame.writes, "begun"
        frame.writes = Writes(frame.path, node.name, in_doubt=True)
        # By its input a person tells which write it was, and a handler that it makes the same one.
        frame.writes.input = input = await frame.compute(_checked_input, frame, node, step, scope)
        frame.run.record_input(frame, input, len(frame.run.encode_input(input)), node.secret_inputs)
        if any(outer.is_cleaning_up for outer in frame.lineage()):  # an `on_cancel` cannot wait
            await journal.wait_for_replay(own)
            raise StepError(f'step "{frame.path}" may have done its write: {_CUT_SHORT}', "in_doubt")
        prompt = f'{_CUT_SHORT} while "{node.name}" was writing. Repeat the step, or give its output'
        answer = await journal.wait(own, Waiting(frame.path, "in_doubt", prompt))
        assert answer is not None
        frame.record.answered_by = answer.by
        if answer.output is not None:
            frame.record.write = "finished"
            frame.writes.reuse(answer.output)
            frame.run.register_secrets(answer.output, node.secret_outputs)
            return answer.output
        frame.writes, frame.record.write = earlier, None
    await journal.wait_for_replay(own)
    own.attempt_at = max(own.attempt_at, time.time())  # it gets its whole timeout again
    _announce_restart(frame, own)
    return None


def _checked_input(frame: Frame, node: Node, step: Call, scope: Scope) -> dict[str, Any]:
    return node.check_input(getter(step.input, frame)(scope), True)


def _announce_restart(frame: Frame, own: JournalStep) -> None:
    frame.run.announce_retry(frame, own.attempt + 1, 0, _CUT_SHORT, "interrupted")


@contextmanager
def cleaning_up(frame: Frame) -> Iterator[None]:
    """Surrounds a step's `on_cancel`, which a hand-over lets finish as it does a write."""
    journal, own = frame.run.journal, frame.journal_step
    if journal is None or own is None:
        yield
        return
    journal.writing.add(own)  # until the step ends, or is tried again
    own.is_cleaning_up = True
    try:
        yield
    finally:
        own.is_cleaning_up = False


async def before_node(journal: Journal, frame: Frame, node: Node, body: NodeType) -> None:
    """Wait until the results that the node may read are committed, with its intent if it writes."""
    own = frame.journal_step
    assert own is not None
    if body.replays and own.unclaimed:
        return
    if node.effect == "write" and not body.replays:
        await journal.intend_to_write(own)
    await journal.commit()


async def remember(journal: Journal, frame: Frame, work: Callable[[], Awaitable[T]], kind: Any) -> T:
    """Return what `work` gave at this point before, or else await it and journal that."""
    outer = journal_step_of(frame)
    name, own = await journal.find(outer, "value")
    earlier = outer.earlier_values[outer.counts["value"] - 1 :] if outer.attempt == 1 else []
    if own is not None and own.ended is not None:
        ended = await journal.result_of(own)
        await _pass_on_failure(journal, own, ended)
        value: T = msgspec.convert(ended.value, kind)
        return value
    journal.enter(own := own or journal.start(outer, name, None, False))
    ended = Ended(own.number, 0, interrupted=True)
    try:
        if own.is_restored:
            await journal.wait_for_replay(own)
            _announce_restart(frame, outer)
        await journal.commit()
        value = msgspec.convert(earlier[0], kind) if earlier else await work()
        ended.value, ended.interrupted = msgspec.to_builtins(value), False
        return value
    except LcdataError as error:
        failure = error if isinstance(error, StepError) else StepError(str(error), error.code)
        ended.failure, ended.interrupted = Failure.of(failure), False
        raise
    finally:
        NOW.set(now := time.time())
        ended.at = now
        journal.end(own, ended)
