"""The Python API: open a project, run its nodes, follow their events, and cancel, resume or retry them."""

import os
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Literal

import msgspec
import trio

from lcdata import engine
from lcdata._core.offload import compute
from lcdata._core.reraising import reraise
from lcdata.config.documents import read_request
from lcdata.config.durations import parse_duration
from lcdata.engine import Event, Record
from lcdata.errors import InputError
from lcdata.runtime import Runtime, open_runtime, read_project
from lcdata.runtime.runtime import as_json

_decode_event = msgspec.json.Decoder(Event).decode


class Run:
    """A run that has been started. `Project.start` makes it."""

    def __init__(self, run: engine.Run, runtime: Runtime | None = None) -> None:
        self._run, self._runtime = run, runtime

    @property
    def id(self) -> str:
        return self._run.id

    @property
    def record(self) -> Record:
        """A copy of the run's state at this moment."""
        return msgspec.json.decode(self._run.record_json(), type=Record)

    def events(self, after: int = 0) -> AsyncIterator[Event]:
        """Every event whose `seq` is above `after`, up to the final one."""
        return _Events(self._run, after)

    async def wait(self) -> Record:
        """The record, once the run has ended or is suspended. A failure does not raise."""
        await self._run.finished.wait()
        with trio.CancelScope(shield=True):  # the run has its result, so the caller gets it
            encoded = await compute(self._run.record_json)
        return msgspec.json.decode(encoded, type=Record)

    async def cancel(self, path: str | None = None) -> Record:
        """Cancel the run, or the step at `path`. Returns when that work has stopped.

        A run that has already ended is left as it is.
        """
        if path is not None:
            await self._run.cancel_step(path)
            return self.record
        self._run.stop()
        record = await self.wait()
        if record.status != "suspended" or self._runtime is None or not self._runtime.accepting:
            return record
        from lcdata.runtime import stored_runs  # imported on use, so that `lcdata run` starts sooner

        return await stored_runs.cancel_stored(self._runtime, self.id)


class Project:
    """A loaded folder of nodes. `lcdata.open` makes it."""

    def __init__(self, runtime: Runtime, trusted: bool) -> None:
        self._runtime, self._trusted = runtime, trusted

    @property
    def nodes(self) -> list[str]:
        """The names of the nodes that can run."""
        return list(self._runtime.workspace.serving)

    def start(
        self,
        node: str,
        input: Mapping[str, Any] | None = None,
        *,
        env: str | None = None,
        run_id: str | None = None,
        timeout: float | str | None = None,
    ) -> Run:
        """Start a run in the background. An unknown node or a wrong input raises here."""
        started = self._runtime.start(
            node, input or {}, env=env, run_id=run_id, timeout=_seconds(timeout), trusted=self._trusted
        )
        return Run(started, self._runtime)

    async def run(
        self,
        node: str,
        input: Mapping[str, Any] | None = None,
        *,
        env: str | None = None,
        run_id: str | None = None,
        timeout: float | str | None = None,
    ) -> Record:
        """Start a run and wait for it. If the caller is cancelled, so is the run."""
        return await _wait_or_cancel(self.start(node, input, env=env, run_id=run_id, timeout=timeout))

    async def resume(
        self,
        run_id: str,
        input: Mapping[str, Any] | None = None,
        *,
        path: str | None = None,
        action: Literal["repeat"] | None = None,
        output: Mapping[str, Any] | None = None,
    ) -> Record:
        """Answer a durable run, and wait until it has ended or is suspended again. A wrong answer raises.

        `action` or `output` settles a step that is in doubt. With no answer, this goes on with a run that
        crashed or is due. If the caller is cancelled, the run goes on.
        """
        from lcdata.runtime import stored_runs
        from lcdata.runtime.durable.answering import ResumeRequest, answer_wait

        await stored_runs.find_durable(self._runtime, run_id)
        if (input, action, output) != (None, None, None):
            fields = {"input": dict(input or {}), "path": path, "action": action}
            fields["output"] = None if output is None else dict(output)
            request = read_request(as_json(fields), ResumeRequest)
            await answer_wait(self._runtime.durable, run_id, request, "python")
        return await stored_runs.settled(self._runtime, run_id)

    async def retry(
        self, run: str | Record, *, from_step: str | None = None, timeout: float | str | None = None
    ) -> Record:
        """Start a new run that reuses the steps that a failed or cancelled one had finished, and wait for it.

        Give an id, or the record of a run that was not durable, since no store has that one.
        """
        from lcdata.runtime import stored_runs

        id = run if isinstance(run, str) else run.run_id
        record = None if isinstance(run, str) else run
        started = await stored_runs.start_retry(
            self._runtime, id, from_step, _seconds(timeout), self._trusted, record
        )
        return await _wait_or_cancel(Run(started, self._runtime))


def _seconds(timeout: float | str | None) -> float | None:
    with reraise(ValueError, InputError, "timeout"):
        return None if timeout is None else parse_duration(timeout)


async def _wait_or_cancel(run: Run) -> Record:
    try:
        return await run.wait()
    except BaseException:
        with trio.CancelScope(shield=True):
            await run.cancel()
        raise


@asynccontextmanager
async def open(path: str | os.PathLike[str] = ".", *, trusted: bool = False) -> AsyncIterator[Project]:
    """Load the project in a folder. Runs that are still going at the end of the block are cancelled.

    A durable run is suspended instead, for `Project.resume` or a server to go on with.
    Set `trusted` only if inputs are your own: they may then name local files and private hosts.
    """
    files = await trio.to_thread.run_sync(lambda: read_project(Path(path).absolute()))
    async with open_runtime(files) as runtime:
        yield Project(runtime, trusted)


class _Events:
    # Not a generator, so that leaving the loop early leaves nothing to finalise.
    def __init__(self, run: engine.Run, after: int) -> None:
        self._log, self._after = run.log, after
        self._batch: Iterator[bytes] = iter(())

    def __aiter__(self) -> "_Events":
        return self

    async def __anext__(self) -> Event:
        if (encoded := next(self._batch, None)) is None:
            self._batch = iter(await self._log.read(self._after))
            if (encoded := next(self._batch, None)) is None:
                raise StopAsyncIteration
        self._after += 1
        return _decode_event(encoded)
