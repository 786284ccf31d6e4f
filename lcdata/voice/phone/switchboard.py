"""Answers a carrier's requests about calls, and places calls. Any front end can take any of the requests."""

import uuid
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import msgspec
import trio

from lcdata._core.scopes import FaultBarrier
from lcdata.audio.clips import ClipStore
from lcdata.errors import (
    BusyError,
    ClosingError,
    ConflictError,
    ForbiddenError,
    InputError,
    LcdataError,
    StepError,
)
from lcdata.net import Http
from lcdata.runtime.conversations import EndReason
from lcdata.store.calls import StoredCall
from lcdata.voice.conversation import check_start_input, check_takes_calls
from lcdata.voice.phone import streams
from lcdata.voice.phone.call import (
    BUSY,
    UNAVAILABLE,
    PhoneCall,
    PhoneServices,
    log_refusal,
    report_unanswered,
)
from lcdata.voice.phone.carrier import Carrier, Outcome, Webhook

_DIAL_TIMEOUT = 30
_END_REASONS: dict[Outcome, EndReason] = {
    "answered": "disconnect",
    "busy": "busy",
    "no_answer": "no_answer",
    "voicemail": "voicemail",
    "failed": "error",
}


class Line(NamedTuple):
    """Where a carrier reaches one node, in one environment."""

    carrier: Carrier
    origin: str
    node: str
    env: str
    clips: ClipStore

    def url(self, step: str, call: StoredCall) -> str:
        query = urlencode({"call": call.id, "env": self.env})
        return f"{self.origin}/{self.carrier.NAME}/{quote(self.node)}/{step}?{query}"

    @property
    def stream_url(self) -> str:
        return f"ws{self.origin[len('http') :]}/ws/{self.carrier.NAME}/{quote(self.node)}"


class Switchboard:
    def __init__(self, services: PhoneServices, places: set[object], nursery: trio.Nursery) -> None:
        """`places` has a member for each caller who counts against `max_conversations`."""
        self._services, self._places, self._nursery = services, places, nursery
        self._runtime, self._store, self._mailboxes = services

    async def answer(self, line: Line, webhook: Webhook) -> str:
        """Return the instructions for an incoming call. Raises `ConflictError` if it has been answered."""
        input = {"from": webhook.from_number, "to": webhook.to_number, "call_id": webhook.call_id}
        call = StoredCall(webhook.call_id, line.node, line.env, line.carrier.NAME, msgspec.json.encode(input))
        try:
            await self._check_node(line, input)
            stored = await self._store.add(call)
            if (stored.state, stored.node, stored.env) == ("waiting", line.node, line.env):
                self._require_room()
                return await self._connect(line, call)
        except LcdataError as error:
            return line.carrier.hang_up(self._apology(call, error))
        raise ConflictError("this call has already been answered")

    async def follow_up(self, line: Line, step: str, id: str, webhook: Webhook) -> str:
        """Return the instructions for a request to one of the URLs that earlier instructions gave."""
        steps = {
            "picked-up": self._picked_up,
            "status": self._call_over,
            "next": self._stream_closed,
            "transferred": self._transfer_answered,
            "dial-ended": self._transfer_ended,
        }
        call = await self._store.find(id)
        if step not in steps or call is None or (call.node, call.env) != (line.node, line.env):
            return line.carrier.hang_up(UNAVAILABLE)
        return await steps[step](line, call, webhook)

    async def place_call(
        self, line: Line, client: str, to: str, caller_id: str, input: dict[str, Any]
    ) -> dict[str, str]:
        """Dial out, and return the inputs that the call adds. Raises `LcdataError`."""
        for name in sorted(input.keys() & {"from", "to", "call_id"}):
            raise InputError(f'the call itself sets the input "{name}"; remove it from "input"')
        await self._check_node(line, input | {"from": caller_id, "to": to, "call_id": "-"})
        self._require_room()
        # The id is ours, because the carrier may call back before it has told us its own.
        call = StoredCall(uuid.uuid4().hex, line.node, line.env, client, msgspec.json.encode(input), 1)
        await self._store.add(call)
        http, env = self._runtime.services.shared.one(Http), self._runtime.credentials.environment(line.env)
        with trio.move_on_after(_DIAL_TIMEOUT):
            try:
                call_id, caller_id = await line.carrier.place_call(
                    http, env, to, caller_id, line.url("picked-up", call), line.url("status", call)
                )
            except LcdataError as error:
                if not (isinstance(error, StepError) and error.transient):  # else it may still dial
                    await self._store.advance(call.id, ("waiting",), "ended")
                raise
            return {"call_id": call_id, "from": caller_id, "to": to}
        raise StepError(f"the carrier did not answer in {_DIAL_TIMEOUT}s; it may still dial", "timeout")

    async def take_stream(
        self, carrier: Carrier, node: str, clips: ClipStore, socket: streams.Socket
    ) -> None:
        """Serve an audio socket until it is to be closed. Raises `LcdataError` to refuse it."""
        start = await streams.read_start(carrier, socket)
        with self._mailboxes.open() as own:
            with trio.CancelScope(shield=True):  # once its ticket is spent, a call must come to an end
                if (call := await self._store.redeem(start.ticket, node)) is None:
                    raise ForbiddenError("the ticket is wrong, used or expired")
                if is_held := call.state == "returning":
                    address = call.holder
                    await self._mailboxes.send(address, "returned", own.address, start.stream_id, call.detail)
                else:
                    await self._take_place(call, clips)
                    address = await self._nursery.start(
                        self._hold, carrier, call, clips, own.address, start.stream_id
                    )
            await streams.relay(socket, own, self._mailboxes, address, is_held)

    async def _take_place(self, call: StoredCall, clips: ClipStore) -> None:
        """The server may have filled up since the call was answered."""
        try:
            self._require_room()
        except LcdataError as error:
            await self._store.advance(call.id, ("connected",), "ended", self._apology(call, error))
            if call.is_outbound:
                await report_unanswered(self._runtime, call, clips, "error")
            raise
        self._places.add(call.id)

    async def _hold(
        self,
        carrier: Carrier,
        call: StoredCall,
        clips: ClipStore,
        socket: str,
        stream_id: str,
        task_status: trio.TaskStatus[str],
    ) -> None:
        with self._mailboxes.open() as mailbox:
            task_status.started(mailbox.address)
            with FaultBarrier("conversation", mask=self._runtime.services.mask, node=call.node) as barrier:
                await PhoneCall(self._services, carrier, call, mailbox, clips).run(socket, stream_id)
            self._places.discard(call.id)
            if barrier.error is not None:
                await self._mailboxes.send(socket, "close")

    async def _picked_up(self, line: Line, call: StoredCall, webhook: Webhook) -> str:
        if call.state != "waiting":
            raise ConflictError("this call has already been answered")
        if webhook.outcome != "answered":
            return await self._call_over(line, call, webhook)
        await self._store.set_input(call.id, _with_numbers(call, webhook).input)
        return await self._connect(line, call)

    async def _call_over(self, line: Line, call: StoredCall, webhook: Webhook) -> str:
        if call.state == "waiting":
            self._require_accepting()
            with trio.CancelScope(shield=True):
                if await self._store.advance(call.id, ("waiting",), "ended"):
                    reason = _END_REASONS[webhook.outcome]
                    await report_unanswered(self._runtime, _with_numbers(call, webhook), line.clips, reason)
        return line.carrier.hang_up()

    async def _stream_closed(self, line: Line, call: StoredCall, webhook: Webhook) -> str:
        if call.state == "transferring":
            caller_id = "" if webhook.from_number else webhook.to_number  # a call needs a number to be from
            urls = line.url("transferred", call), line.url("dial-ended", call)
            return line.carrier.dial(call.detail, *urls, caller_id)
        return line.carrier.hang_up(call.detail if call.state == "ended" else UNAVAILABLE)

    async def _transfer_answered(self, line: Line, call: StoredCall, webhook: Webhook) -> str:
        if call.state == "transferring":
            await self._mailboxes.send(call.holder, "answered")
        return line.carrier.hang_up()  # a carrier ignores the answer to a status report

    async def _transfer_ended(self, line: Line, call: StoredCall, webhook: Webhook) -> str:
        if webhook.transfer_outcome == "answered":  # the earlier report of that may have been lost
            return await self._transfer_answered(line, call, webhook)
        if call.state not in ("transferring", "returning"):
            return line.carrier.hang_up(UNAVAILABLE)
        if webhook.is_over:
            await self._mailboxes.send(call.holder, "closed")
            return line.carrier.hang_up()
        await self._store.advance(call.id, ("transferring",), "returning", webhook.transfer_outcome)
        return await self._connect(line, call)

    async def _connect(self, line: Line, call: StoredCall) -> str:
        ticket = await self._store.issue_ticket(call.id)
        return line.carrier.connect(line.stream_url, ticket, line.url("next", call))

    async def _check_node(self, line: Line, input: dict[str, Any]) -> None:
        node = self._runtime.workspace.catalog_for(line.node).node(line.node)
        check_takes_calls(node)
        await trio.to_thread.run_sync(check_start_input, node, input)

    def _require_accepting(self) -> None:
        if not self._runtime.accepting:
            raise ClosingError("lcdata is shutting down")

    def _require_room(self) -> None:
        self._require_accepting()
        limit = self._runtime.settings.max_conversations
        if max(len(self._places), len(self._runtime.conversations)) >= limit:
            raise BusyError(f"{limit} conversations are going (max_conversations); try again later", 10)

    def _apology(self, call: StoredCall, error: LcdataError) -> str:
        log_refusal(call, self._runtime.services.mask.text(str(error)))
        return BUSY if isinstance(error, BusyError) else UNAVAILABLE


def _with_numbers(call: StoredCall, webhook: Webhook) -> StoredCall:
    numbers = {"from": webhook.from_number, "to": webhook.to_number, "call_id": webhook.call_id}
    return call._replace(input=msgspec.json.encode(msgspec.json.decode(call.input) | numbers))
