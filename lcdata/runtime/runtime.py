"""The object that the command line, the server and the library all drive."""

import os
import re
import uuid
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

import msgspec
import trio

from lcdata.clips import ClipFiles, Clips
from lcdata.documents import check_depth
from lcdata.engine import Run, Services, execute
from lcdata.errors import ConflictError, InputError
from lcdata.masking import Mask
from lcdata.runtime.project import ProjectFiles
from lcdata.shared import Shared

RUN_ID = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.:@-]{0,127}")


class Runtime:
    def __init__(self, files: ProjectFiles, nursery: trio.Nursery, clips: Clips) -> None:
        self.settings, self.credentials, self.catalog = files.settings, files.credentials, files.catalog
        mask = Mask([*files.credentials.secrets(), files.settings.jwt_secret])
        self.services = Services(files.settings, clips, Shared(), mask)
        self.active: dict[str, Run] = {}
        self._nursery: trio.Nursery | None = nursery

    def start(
        self,
        name: str,
        input: Mapping[str, Any],
        *,
        env: str | None = None,
        run_id: str | None = None,
        timeout: float | None = None,
        trusted: bool = False,
    ) -> Run:
        """Check the request and start the run. Whatever is wrong with it raises here, before any work."""
        if self._nursery is None:
            raise ConflictError("the project has been closed")
        node = self.catalog.node(name)
        env = env or self.settings.env
        if run_id and not RUN_ID.fullmatch(run_id):
            raise InputError('a run id has up to 128 letters, digits and "_.:@-", and starts with no mark')
        if run_id in self.active:
            raise ConflictError(f'the run id "{run_id}" is already in use')
        try:
            checked = node.check_input(_as_json(input), False)
        except InputError as error:
            raise InputError(self.services.mask.text(str(error))) from None
        run = Run(
            id=run_id or uuid.uuid4().hex,
            catalog=self.catalog,
            node=node,
            input=checked,
            env_name=env,
            env=self.credentials.environment(env),
            services=self.services,
            trusted=trusted,
            timeout=self.settings.run_timeout if timeout is None else timeout,
        )
        self.active[run.id] = run
        self._nursery.start_soon(self._carry, run, name=f"run {run.id}")
        return run

    def close(self) -> None:
        """Take no more runs, and cancel those that are left."""
        self._nursery = None
        for run in self.active.values():
            run.stop()

    async def _carry(self, run: Run) -> None:
        try:
            with run.scope:
                await execute(run)
        finally:
            if run.record.ended_at is None:
                run.conclude("cancelled")
            del self.active[run.id]
            run.announce()


@asynccontextmanager
async def open_runtime(files: ProjectFiles, clips: Clips | None = None) -> AsyncIterator[Runtime]:
    """On the way out, runs that are still going are cancelled and waited for."""
    runtime = None
    try:
        async with trio.open_nursery() as nursery:
            runtime = Runtime(files, nursery, clips or ClipFiles())
            try:
                yield runtime
            finally:
                runtime.close()
    except BaseExceptionGroup as group:
        if len(group.exceptions) > 1:
            raise
        # Runs never raise, so this is the caller's own error, and they should get it back as it was.
        error = group.exceptions[0]
        raise error from error.__cause__
    finally:
        if runtime is not None:
            with trio.move_on_after(5, shield=True):
                await runtime.services.shared.aclose()


def _as_json(input: Mapping[str, Any]) -> dict[str, Any]:
    """A private copy that holds only JSON values."""
    try:
        copied = msgspec.json.decode(msgspec.json.encode(dict(input), enc_hook=os.fspath))
        check_depth(copied)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"the input must be a JSON object of valid text: {error}") from None
    values: dict[str, Any] = copied
    return values
