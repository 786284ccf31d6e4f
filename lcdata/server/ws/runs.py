"""Runs over a WebSocket.

One task only reads and another only writes, so a cancel or a disconnect is noticed even while a write is
stuck on a client that has stopped reading.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import trio
from quart import websocket

from lcdata._core.faults import report_fault
from lcdata.config.documents import read_request
from lcdata.errors import BusyError, EventsLostError, InputError, LcdataError, NotFoundError
from lcdata.runtime.registry import RunHandle
from lcdata.server.auth.rights import authorize
from lcdata.server.requests import (
    CancelRequest,
    RunRequest,
    json_object,
    read_as,
    require_room_for,
    start_run,
)
from lcdata.server.routing import Router
from lcdata.server.state import RequestContext
from lcdata.server.streams import error_event, fault_event

routes = Router()

MAX_RUNS = 100
_MAX_UNSENT_ERRORS = 100
GOING_AWAY, _POLICY_VIOLATION, INTERNAL_ERROR = 1001, 1008, 1011


@routes.websocket("/ws/nodes/<name>")
async def node_socket(visit: RequestContext, name: str) -> None:
    authorize(visit.caller, node=name)
    visit.site.runtime.workspace.catalog_for(name).node(name)
    await websocket.accept()
    async with fault_barrier("request"), trio.open_nursery() as nursery:
        socket = _Socket(visit, name, nursery)
        try:
            nursery.start_soon(socket.read)
            await visit.site.drained.wait()
            await socket.sent_all()
            await websocket.close(GOING_AWAY, "the server is shutting down")
            nursery.cancel_scope.cancel()
        finally:
            socket.stop_runs()


@asynccontextmanager
async def fault_barrier(kind: str) -> AsyncIterator[None]:
    """If the block raises, report the fault, tell the client of the current socket, and close that."""
    try:
        yield
    except Exception as error:
        report_fault(kind, error)
        await websocket.send(fault_event().decode())
        await websocket.close(INTERNAL_ERROR, "unexpected fault")


class _Socket:
    def __init__(self, visit: RequestContext, name: str, nursery: trio.Nursery) -> None:
        self._visit, self._name, self._nursery = visit, name, nursery
        self._runs: dict[str, RunHandle] = {}  # until their last event is sent
        self._attached: set[RunHandle] = set()
        self._sent_one = trio.lowlevel.ParkingLot()
        self._errands = 0

    async def read(self) -> None:
        while True:
            message = await websocket.receive()
            try:
                require_room_for(self._visit, len(message or ""))
                await self._obey(await json_object(message or "null", "the message"))
            except LcdataError as error:
                self._errand(self._tell, error)

    async def sent_all(self) -> None:
        while self._runs:
            await self._sent_one.park()

    def stop_runs(self) -> None:
        for run in self._attached:
            run.stop()

    async def _obey(self, fields: dict[str, Any]) -> None:
        kind = fields.pop("type", "run")
        if kind == "cancel":
            id = fields.pop("run_id", None)
            runs = [run for run in self._runs.values() if id in (None, run.id)]
            path = read_request(fields, CancelRequest).path
            if id is not None and not runs:
                raise NotFoundError("no run with that id is going on this socket")
            # Closing the socket would stop its attached runs too, so that needs no valid token.
            if path is not None or not self._attached.issuperset(runs):
                authorize(self._visit.caller, node=self._name)
            for run in runs:
                if path is None:
                    run.stop()
                else:
                    self._errand(run.cancel_step, path)
        elif kind == "run":
            asked = await read_as(RunRequest, fields)
            if len(self._runs) >= MAX_RUNS:
                raise BusyError(f"a socket carries at most {MAX_RUNS} runs at once")
            self._visit.spend()
            run = await start_run(self._visit, self._name, asked)
            self._runs[run.id] = run
            if not asked.detach:
                self._attached.add(run)
            self._nursery.start_soon(self._follow, run)
        else:
            raise InputError('"type" must be "run" or "cancel"')

    async def _follow(self, run: RunHandle) -> None:
        seq = 0
        try:
            while batch := await run.log.read(seq):
                seq += len(batch)
                for event in batch:
                    await websocket.send(event.decode())
        except EventsLostError as error:
            await websocket.send(error_event(error, run_id=run.id).decode())
            await websocket.close(_POLICY_VIOLATION, "the reader fell too far behind")
            self._nursery.cancel_scope.cancel()
            return
        del self._runs[run.id]
        self._attached.discard(run)
        self._sent_one.unpark_all()

    async def _tell(self, error: LcdataError) -> None:
        await websocket.send(error_event(error).decode())

    def _errand(self, work: Callable[[Any], Awaitable[None]], argument: Any) -> None:
        """Do something that may wait, without holding up the reader."""

        async def errand() -> None:
            try:
                await work(argument)
            except LcdataError as error:
                await self._tell(error)
            self._errands -= 1

        if self._errands < _MAX_UNSENT_ERRORS:
            self._errands += 1
            self._nursery.start_soon(errand)
