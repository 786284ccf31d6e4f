"""Keeps a conversation's record up to date, and writes it and the recording as the conversation goes.

The hooks only take note. One task writes, so nothing that the caller hears waits for the store.
While a caller waits for a reply's first audio, it writes neither the record nor that turn's run, unless the
turn may have a side effect, of which a crash must leave a trace.
"""

import copy
import logging
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial, reduce
from typing import Any, NamedTuple

import msgspec
import trio
from msgspec.structs import replace

from lcdata._core.masking import MASK, Mask
from lcdata._core.scopes import FaultBarrier
from lcdata.audio.clips import ClipStore
from lcdata.catalog import secret_names
from lcdata.engine import Run, Usage, add_costs, encode
from lcdata.errors import StoreError, encodable
from lcdata.runtime import Runtime
from lcdata.runtime.conversations import EndReason, recording_path
from lcdata.runtime.registry import RunRegistry
from lcdata.store.conversations import (
    MAX_PART_BYTES,
    Belongings,
    ConversationRecord,
    OnEndRecord,
    RecordingPart,
    StoredConversation,
    TurnRecord,
    duration_ms,
    encode_conversation,
)
from lcdata.voice.recording import MAX_BYTES, Recording
from lcdata.voice.state import ConversationState
from lcdata.voice.turn import Turn

_INTERVAL = 1.0  # between writes of the recording, and of a reply's text as it plays
_MIN_INTERVAL = 0.1
_MAX_POSTPONEMENT = 1.0  # for a reply whose first audio is slow to come
_MAX_ERROR_CHARS = 1000  # of a turn's; its run has the whole
_MAX_UNWRITTEN_PARTS = 60  # while the store fails, older audio becomes silence

logger = logging.getLogger("lcdata")


class _NotingClipStore(NamedTuple):
    clips: ClipStore
    urls: list[str]

    async def save(self, wav: bytes) -> str:
        self.urls.append(url := await self.clips.save(wav))
        return url

    async def load(self, url: str) -> bytes | None:
        return await self.clips.load(url)


class _Totals(NamedTuple):
    usage: Usage = Usage()
    cost: float | None = 0.0
    known_cost: float = 0.0

    def plus(self, run: Run) -> "_Totals":
        known_cost = round(self.known_cost + run.spending.known, 12)
        return _Totals(self.usage + run.record.usage, add_costs(self.cost, run.record.cost), known_cost)


class ConversationRecorder:
    """Without a store it writes nothing, and only masks, counts and logs."""

    def __init__(
        self, runtime: Runtime, state: ConversationState, env: str, client: str, clips: ClipStore
    ) -> None:
        config, registry = state.first_node.conversation, runtime.recorder
        self._history = registry.conversations if isinstance(registry, RunRegistry) else None
        self._run_history = registry.history if isinstance(registry, RunRegistry) else None
        self._runtime, self._state, self._env, self._client = runtime, state, env, encodable(client)
        self.clips = _NotingClipStore(clips, [])
        is_recorded = self._history is not None and config is not None and config.record
        self.recording = Recording(trio.current_time()) if is_recorded else None
        self._started_at = datetime.now(UTC)
        self._ended_at: datetime | None = None
        self._end_reason: EndReason | None = None
        self.ended_by: str | None = None
        self.mailbox = ""
        self._is_finished = False
        self._on_end = OnEndRecord(node=config.on_end.node) if config and config.on_end else None
        self._on_end_run: Run | None = None
        # Finished runs and turns are let go, since they hold their audio.
        self._runs: list[Run] = []
        self._run_ids: list[str] = []
        self._totals = _Totals()
        self._open_turns: list[Turn] = []
        self._turns: list[TurnRecord] = []
        self._declared_secrets, self._mask = Mask(), copy.copy(runtime.services.mask)
        self._parts: list[RecordingPart] = []
        self._recording_size = 0
        self._written: object = None
        self._postponed: list[str] = []  # the ids of runs
        self._awaited: str | None = None  # the id of the run whose first audio the writes wait for
        self._answered = trio.lowlevel.ParkingLot()
        self._changed, self._lock, self._writing = trio.Event(), trio.Lock(), trio.CancelScope()
        self.on_change()

    def on_change(self) -> None:
        """Note a change of the state, the answering node or the transcript."""
        state = self._state
        secrets = [state.input[name] for name in state.node.secret_inputs & state.input.keys()]
        for name in secret_names(state.fields) & state.fields.keys():
            if state.state[name] != state.fields[name].default:
                secrets.append(state.state[name])
        self._declared_secrets.add(secrets, bounded=True)
        for mask in (self._mask, *(run.mask for run in self._runs)):
            mask.update(self._declared_secrets)
        self._changed.set()

    def on_run(self, run: Run) -> None:
        self._settle()
        if self._mask.found_in(encode(run.spec.input)):  # the caller may have said a tool's secret input
            run.mask.update(self._mask)
        self._runs.append(run)
        if run.provisional and run.services.utterance is not None and run.node.name in run.catalog.pure:
            self._postpone_writes(run)
        else:
            self._on_answered(self._awaited)
        self.on_change()

    def on_turn(self, turn: Turn) -> None:
        self._open_turns.append(turn)
        turn.on_answered = partial(self._on_answered, turn.run.id)
        self._changed.set()

    def on_end_started(self, run: Run) -> None:
        self._on_end_run = run

    def on_end_refused(self, error: str) -> str:
        """Returns the error, masked."""
        assert self._on_end is not None
        error = self._mask.text(encodable(error))
        self._on_end = replace(self._on_end, status="failed", error=error)
        logger.error(
            "on_end could not start", extra={"fields": {"conversation_id": self._state.id, "error": error}}
        )
        return error

    def end(self, reason: EndReason) -> None:
        """The caller has gone. Writes and `on_end` may still run."""
        self._end_reason, self._ended_at = reason, self._ended_at or datetime.now(UTC)
        if self.recording is not None:
            self.recording.end(trio.current_time())
        self._on_answered(self._awaited)
        self._changed.set()

    async def write_until_finished(self) -> None:
        if self._history is None:
            return
        self._history.live[self._state.id] = self._write
        try:
            with self._writing:
                while True:
                    self._changed = trio.Event()
                    await self._write()
                    await self._until_write_is_due()
                    self._resume_runs()
        finally:
            self._resume_runs()
            del self._history.live[self._state.id]

    async def finish(self) -> None:
        """Write the final record, once every run has finished. History retries it if that fails."""
        self._is_finished = True
        self._settle()
        if self._history is not None:
            self._writing.cancel()
            await self._write()
        record = self._snapshot()
        if self._runtime.metrics is not None:
            self._runtime.metrics.count_conversation(record.node, str(record.end_reason))
        fields = {"conversation_id": record.conversation_id, "node": record.node, "client": record.client}
        totals = {"ms": record.duration_ms, "turns": record.turn_count, "cost": record.cost}
        logger.info("conversation ended", extra={"fields": fields | {"reason": record.end_reason} | totals})

    def _postpone_writes(self, run: Run) -> None:
        if self._history is not None and self._run_history is not None:
            self._awaited = run.id
            self._postponed.append(run.id)
            self._run_history.postpone(run)

    def _on_answered(self, run_id: str | None) -> None:
        if run_id == self._awaited:
            self._awaited = None
            self._answered.unpark_all()

    def _resume_runs(self) -> None:
        self._awaited = None
        while self._run_history is not None and self._postponed:
            self._run_history.resume(self._postponed.pop())

    async def _until_write_is_due(self) -> None:
        recording_due = trio.current_time() + _INTERVAL
        with trio.move_on_after(_INTERVAL - _MIN_INTERVAL):
            await self._changed.wait()
        with trio.move_on_at(recording_due if self.recording else trio.current_time() + _MAX_POSTPONEMENT):
            while True:
                if self._awaited is not None:
                    await self._answered.park()
                # So that neither a request to the model nor the first audio waits behind the write.
                await trio.sleep(_MIN_INTERVAL)
                if self._awaited is None:
                    return

    def _settle(self) -> None:
        """Move what can no longer change into the totals."""
        for run in self._runs:
            self._mask.update(run.mask)  # a tool's secret input or output may be in the transcript
            if run.finished.is_set():
                self._totals = self._totals.plus(run)
                if not run.provisional:
                    self._run_ids.append(run.id)
        self._runs = [run for run in self._runs if not run.finished.is_set()]
        while len(self._open_turns) > 1 and self._open_turns[0].run.finished.is_set():
            self._turns.append(_turn_record(self._open_turns.pop(0)))

    def _snapshot(self) -> ConversationRecord:
        """Return the record, not yet masked. It shares no value that will change."""
        state, ended_at = self._state, self._ended_at
        totals = reduce(_Totals.plus, self._runs, self._totals)
        turns = self._turns + [_turn_record(turn) for turn in self._open_turns]
        on_end = self._on_end
        if on_end is not None and (last := self._on_end_run) is not None:
            error = last.record.error and self._mask.text(encodable(last.record.error))
            on_end = replace(on_end, status=last.status, run_id=last.id, error=error)
        origin = self._runtime.settings.public_url.rstrip("/")
        transcript, timeline = state.timed_transcript()
        return ConversationRecord(
            conversation_id=state.id,
            node=state.first_node.name,
            current_node=state.node.name,
            status="ended" if self._is_finished else "ending" if ended_at else "active",
            end_reason=self._end_reason,
            ended_by=self.ended_by,
            env=self._env,
            client=self._client,
            started_at=self._started_at,
            ended_at=ended_at,
            duration_ms=duration_ms(self._started_at, ended_at) if ended_at else None,
            turn_count=len(turns),
            usage=totals.usage,
            cost=totals.cost,
            known_cost=totals.known_cost,
            recording_url=origin + recording_path(state.id) if self.recording else None,
            input=_concealed(state.input, state.first_node.secret_inputs),
            state=_concealed(state.state, secret_names(state.fields)),
            transcript=transcript,
            timeline=timeline,
            turns=turns,
            on_end=on_end,
        )

    async def _write(self) -> None:
        """Write the record and the new audio, if anything has changed. No fault leaves this."""
        assert self._history is not None
        with FaultBarrier("store", mask=self._mask, conversation_id=self._state.id), suppress(StoreError):
            async with self._lock:
                self._settle()
                await self._take_audio(min(MAX_BYTES, self._history.max_size))
                belongings = Belongings(
                    self._run_ids + [run.id for run in self._runs], self.clips.urls.copy(), self.mailbox
                )
                record, size = self._snapshot(), self._recording_size
                if (record, belongings, size) == self._written and self._state.id not in self._history.lapsed:
                    return
                stored = await trio.to_thread.run_sync(_encode, record, belongings, self._mask)
                self._history.lapsed.discard(self._state.id)
                await self._history.save(stored, size, self._parts)
                self._written, self._parts = (record, belongings, size), []

    async def _take_audio(self, limit: int) -> None:
        del self._parts[:-_MAX_UNWRITTEN_PARTS]
        while self.recording and (audio := self.recording.take(trio.current_time(), MAX_PART_BYTES)):
            if self._recording_size + len(audio) <= limit:
                if audio.count(0) < len(audio):
                    self._parts.append(RecordingPart(self._recording_size, audio))
                self._recording_size += len(audio)
            if len(audio) < MAX_PART_BYTES:
                return
            await trio.lowlevel.checkpoint()


def _turn_record(turn: Turn) -> TurnRecord:
    record = turn.run.record
    return TurnRecord(
        run_id=record.run_id,
        kind="announcement" if turn.utterance is None else "reply",
        node=record.node,
        status=record.status,
        interrupted=turn.interrupted,
        started_at=record.started_at,
        stages=turn.stages(),
        error=turn.run.mask.text(encodable(record.error or "")) if record.status == "failed" else None,
    )


def _concealed(values: dict[str, Any], secret: frozenset[str]) -> dict[str, Any]:
    return {name: MASK if name in secret and value is not None else value for name, value in values.items()}


def _encode(record: ConversationRecord, belongings: Belongings, mask: Mask) -> StoredConversation:
    """Mask and encode the record. Blocks."""
    masked = {}
    for name in ("input", "state", "transcript"):
        encoded = encode(getattr(record, name))
        masked[name] = (
            mask.clean(msgspec.json.decode(encoded)) if mask.found_in(encoded) else msgspec.Raw(encoded)
        )
    turns = [
        replace(turn, error=mask.text(turn.error)[:_MAX_ERROR_CHARS]) if turn.error else turn
        for turn in record.turns
    ]
    return encode_conversation(replace(record, turns=turns, **masked), encode(belongings))
