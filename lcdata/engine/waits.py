"""The steps that wait: for a person, or for a time."""

import time
from typing import Any

from lcdata._core.offload import compute
from lcdata.catalog import Sleep, Wait, input_checker, secret_names
from lcdata.config.durations import parse_duration
from lcdata.engine.globals import getter
from lcdata.engine.journal import Journal, JournalStep
from lcdata.engine.records import Waiting
from lcdata.engine.reuse import EarlierResults
from lcdata.engine.run import Frame
from lcdata.engine.writes import Scope
from lcdata.errors import StepError
from lcdata.templates import to_text

MAX_PROMPT_CHARS = 20_000


async def wait(
    frame: Frame, step: Wait, scope: Scope, earlier: EarlierResults | None = None
) -> dict[str, Any]:
    run = frame.run
    prompt = await compute(lambda: run.mask.text(to_text(getter(step.prompt, frame)(scope))))
    if run.mock is not None:
        if (mocked := run.mock(frame.path)) is None:
            raise StepError(f'the step waits for a person; give "{frame.path}" a mock', "not_durable")
        return input_checker(frame.path, step.fields)(mocked, False)
    question: dict[str, Any] = {"prompt": prompt[:MAX_PROMPT_CHARS], "approvers": step.approvers}
    run.record_input(frame, question, len(question["prompt"]), frozenset())
    if earlier is not None and (reused := earlier.answer_to(frame, step, question)) is not None:
        run.register_secrets(reused, secret_names(step.fields))
        return reused
    journal, own = _journal_of(frame)
    waiting = Waiting(frame.path, step.reason, prompt[:MAX_PROMPT_CHARS], step.fields, None, step.approvers)
    answer = await journal.wait(own, waiting)
    assert answer is not None and answer.output is not None
    frame.record.answered_by = answer.by
    run.register_secrets(answer.output, secret_names(step.fields))
    return answer.output


async def sleep(
    frame: Frame, step: Sleep, scope: Scope, earlier: EarlierResults | None = None
) -> dict[str, Any]:
    written = await compute(getter(step.duration, frame), scope)
    try:
        seconds = float(parse_duration(written))
    except ValueError as error:
        raise StepError(f'in "sleep": {error}', "input") from None
    if earlier is not None and earlier.slept(frame, seconds):
        return {"seconds": seconds}
    if frame.run.mock is None:  # a test case does not wait
        journal, own = _journal_of(frame)
        await journal.wait(own, Waiting(frame.path, "sleep"), min(own.attempt_at, time.time()) + seconds)
    return {"seconds": seconds}


def _journal_of(frame: Frame) -> tuple[Journal, JournalStep]:
    if frame.run.journal is None or frame.journal_step is None:
        raise StepError("only a durable run can wait, and a conversation's turn is never one", "not_durable")
    return frame.run.journal, frame.journal_step
