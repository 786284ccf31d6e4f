"""Stays with a durable run through its suspensions, in this process or on a server."""

import os
import time
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Protocol

import msgspec
import trio

from lcdata import engine
from lcdata._core.scopes import unwrapping_nursery
from lcdata.api import Run
from lcdata.cli import output
from lcdata.cli.asking import ask
from lcdata.cli.following import Outcome, describe_wait, follow
from lcdata.engine import Record, Waiting
from lcdata.errors import ConflictError, ForbiddenError, InputError
from lcdata.runtime import Runtime
from lcdata.runtime.durable.answering import ResumeRequest, answer_wait
from lcdata.runtime.stored_runs import find_durable, start_retry, take_up

if TYPE_CHECKING:
    from lcdata.cli.client import ServerClient

_POLL_SECONDS = 0.5
_QUIET_SECONDS = 3.0
_ENDED = ("completed", "failed", "cancelled")


class DurableRuns(Protocol):
    async def answer(self, id: str, request: ResumeRequest) -> None: ...

    async def retry(self, id: str, start: str | None, timeout: float | None) -> str:
        """Start a retry, and return its id."""

    async def may_follow(self, id: str) -> bool:
        """An approver may answer another client's run, but not read it."""

    async def still_waits(self, record: Record) -> bool: ...

    async def go_on(self, id: str, after: int, signals: AsyncIterator[int], ndjson: bool) -> Outcome:
        """Follow the run, from the event after `after`, until it has ended or is suspended."""


class LocalRuns:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    async def answer(self, id: str, request: ResumeRequest) -> None:
        await find_durable(self._runtime, id)
        await answer_wait(self._runtime.durable, id, request, "cli")

    async def retry(self, id: str, start: str | None, timeout: float | None) -> str:
        return (await start_retry(self._runtime, id, start, timeout, trusted=True)).id

    async def may_follow(self, id: str) -> bool:
        return True

    async def still_waits(self, record: Record) -> bool:
        row = await find_durable(self._runtime, record.run_id)
        if row.ended_at is not None or not row.is_at_rest(time.time()):
            return False
        return msgspec.json.decode(row.record, type=_Waits).waiting == record.waiting

    async def go_on(self, id: str, after: int, signals: AsyncIterator[int], ndjson: bool) -> Outcome:
        async def explain() -> None:
            await trio.sleep(_QUIET_SECONDS)
            output.note(
                "Another process has the run. If that has died, it goes on here within cluster_lease."
            )

        found: engine.Run | Record | None = self._runtime.active.get(id)
        if found is None:
            async with unwrapping_nursery() as nursery:
                nursery.start_soon(_cancel_at_signal, signals, nursery.cancel_scope)
                nursery.start_soon(explain)
                found = await take_up(self._runtime, id)
                nursery.cancel_scope.cancel()
        if found is None:
            raise KeyboardInterrupt
        if isinstance(found, Record):
            return Outcome(found, False, after)
        run = Run(found, self._runtime)
        return await follow(run.events(after), run.cancel, run.wait, signals, ndjson=ndjson)


class RemoteRuns:
    def __init__(self, client: "ServerClient") -> None:
        self._client = client

    async def answer(self, id: str, request: ResumeRequest) -> None:
        body = msgspec.to_builtins(request) | {"detach": True}
        await self._client.request("POST", "runs", id, "resume", body=body)

    async def retry(self, id: str, start: str | None, timeout: float | None) -> str:
        body = {"from": start, "timeout": timeout, "detach": True}
        return str((await self._client.request("POST", "runs", id, "retry", body=body))["run_id"])

    async def may_follow(self, id: str) -> bool:
        try:
            await self._client.request("GET", "runs", id)
        except InputError:
            return False
        return True

    async def still_waits(self, record: Record) -> bool:
        now = msgspec.convert(await self._client.request("GET", "runs", record.run_id), Record)
        return (now.status, now.waiting) == (record.status, record.waiting)

    async def go_on(self, id: str, after: int, signals: AsyncIterator[int], ndjson: bool) -> Outcome:
        async with self._client.following(id, after) as run:
            return await follow(run.events(), run.cancel, run.wait, signals, ndjson=ndjson)


class _Waits(msgspec.Struct):
    waiting: list[Waiting]


async def attend(runs: DurableRuns, outcome: Outcome, signals: AsyncIterator[int], ndjson: bool) -> Outcome:
    """On a terminal, ask a suspended run's questions and wait out its sleeps, until it ends."""
    is_terminal, after = os.isatty(0) and os.isatty(output.STDERR), 0
    while not outcome.interrupted and (record := outcome.record).status not in _ENDED:
        after = max(after, outcome.last_seq)
        if record.status == "suspended":
            if not is_terminal or any(waiting.reason == "unreadable" for waiting in record.waiting):
                break
            try:
                if not await _until_due(runs, record, signals):
                    return Outcome(record, True)
            except EOFError:
                break
        outcome = await runs.go_on(record.run_id, after, signals, ndjson)
    return outcome


async def _until_due(runs: DurableRuns, record: Record, signals: AsyncIterator[int]) -> bool:
    """Return True once the run has an answer from anyone, or a deadline has come; False at an interrupt."""
    is_due = False

    async def watch() -> None:
        nonlocal is_due
        while await runs.still_waits(record):  # noqa: ASYNC110
            await trio.sleep(_POLL_SECONDS)
        is_due = True
        nursery.cancel_scope.cancel()

    questions = [w for w in record.waiting if w.reason in ("wait", "approval", "in_doubt")]
    async with unwrapping_nursery() as nursery:
        nursery.start_soon(_cancel_at_signal, signals, nursery.cancel_scope)
        nursery.start_soon(watch)
        if not questions:
            output.note("\n".join(map(describe_wait, record.waiting[:10])))
        while questions and not is_due:
            request = await ask(questions[0])
            try:
                await runs.answer(record.run_id, request)
            except InputError as error:
                output.note(f"lcdata: {error}")
                continue
            except ConflictError as error:  # someone was quicker, or the time has run out
                output.note(f"lcdata: {error}")
            except ForbiddenError as error:
                output.note(f"lcdata: {error}")
                raise EOFError from None
            is_due = True
            nursery.cancel_scope.cancel()
    return is_due


async def _cancel_at_signal(signals: AsyncIterator[int], scope: trio.CancelScope) -> None:
    await anext(signals)
    scope.cancel()
