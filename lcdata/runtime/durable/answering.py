"""Checks and stores a person's answer to a wait."""

import time
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Struct

from lcdata._core.offload import compute
from lcdata.catalog import about, input_checker
from lcdata.engine import Answer, Waiting, encode
from lcdata.errors import ConflictError, ForbiddenError, InputError, did_you_mean
from lcdata.runtime.durable.ownership import DurableRuns
from lcdata.store import Connection, journal

_ANSWERABLE = ("wait", "approval", "in_doubt")


class ResumeRequest(Struct, kw_only=True):
    input: Annotated[dict[str, Any], about("The answer, which becomes the step's output")] = {}
    path: Annotated[str | None, about("The step that waits; required if there are several")] = None
    action: Annotated[Literal["repeat"] | None, about("Run a step that is in doubt again")] = None
    output: Annotated[dict[str, Any] | None, about("The output of a step in doubt that did its write")] = None


async def answer_wait(
    durable: DurableRuns,
    id: str,
    request: ResumeRequest,
    by: str,
    may_answer: Callable[[Waiting], bool] = lambda waiting: True,
) -> None:
    """Store the answer, after which the run goes on wherever it is. Raises an LcdataError to refuse it."""
    store = durable.store
    await durable.flush(id)
    rows = await store.read(partial(journal.waits, id=id)) if await store.exists() else []
    waits = {row.id: msgspec.json.decode(row.waiting, type=Waiting) for row in rows if row.answer is None}
    answerable = {wait_id: waiting for wait_id, waiting in waits.items() if waiting.reason in _ANSWERABLE}
    wait_id, waiting = _choose(id, answerable, request.path, may_answer)
    if waiting.deadline is not None and waiting.deadline.timestamp() < time.time():
        raise ConflictError(f'the time to answer step "{waiting.path}" has run out')
    answer = Answer(await compute(_checked, waiting, request), by, time.time())
    _, sealer = await store.open()

    def write(db: Connection) -> bool:
        row = journal.find(db, id)
        if row is not None:
            sealer.open(row.header, id)  # under another key, the answer could never be read
        return journal.answer(db, id, wait_id, sealer.seal(encode(answer), f"{id} {wait_id}"), time.time())

    if not await store.write(write):
        raise ConflictError(f'step "{waiting.path}" has already been answered')
    if (run := durable.owned.get(id)) is not None and run.journal is not None:
        run.journal.answer(wait_id, answer)


def _choose(
    id: str, waits: dict[str, Waiting], path: str | None, may_answer: Callable[[Waiting], bool]
) -> tuple[str, Waiting]:
    if not waits:
        raise ConflictError(f'run "{id}" waits for no answer; it may have had one already')
    paths = [waiting.path for waiting in waits.values() if may_answer(waiting)]
    if path is None and len(waits) > 1 and paths:
        raise InputError(f'the run has {len(waits)} waits; give the "path" of one: {", ".join(paths[:20])}')
    for wait_id, waiting in waits.items():
        if path not in (None, waiting.path):
            continue
        if not may_answer(waiting):
            who = 'an admin, or a client in its "approvers",' if waiting.approvers else "an admin"
            raise ForbiddenError(f'only {who} may answer step "{waiting.path}"')
        return wait_id, waiting
    hint = did_you_mean(path or "", paths[:100])
    raise ConflictError(f'step "{path:.200}" waits for no answer; it may have had one already{hint}')


def _checked(waiting: Waiting, request: ResumeRequest) -> dict[str, Any] | None:
    if waiting.reason == "in_doubt":
        if (request.action is None) == (request.output is None) or request.input:
            raise InputError(
                f'step "{waiting.path}" may have done its write; send either "action": "repeat", '
                'or the "output" that it would have given'
            )
        return request.output
    if request.action is not None or request.output is not None:
        raise InputError(f'step "{waiting.path}" is not in doubt; send its answer as "input"')
    for name in request.input.keys() - waiting.input.keys():
        raise InputError(
            f'step "{waiting.path}" has no input "{name:.100}"{did_you_mean(name, waiting.input)}'
        )
    return input_checker(waiting.path, waiting.input)(dict(request.input), False)
