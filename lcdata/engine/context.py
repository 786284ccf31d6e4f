"""The engine's interface for a node type while it executes."""

from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from time import perf_counter
from typing import Any, Literal

import trio
from msgspec import UNSET

from lcdata._core.masking import MASK, StreamMask
from lcdata._core.offload import charge
from lcdata.catalog import Call, Catalog, Field, Limits, Node, NodeType, Value, Wait
from lcdata.config.credentials import Environment
from lcdata.config.documents import Place
from lcdata.config.settings import Settings
from lcdata.engine.chunks import ChunkWriter
from lcdata.engine.durable_steps import journal_step_of, remember
from lcdata.engine.globals import call_key
from lcdata.engine.journal.entries import Metered
from lcdata.engine.notes import GivenUp, Note
from lcdata.engine.run import Arguments, Frame, OnInterrupt, T
from lcdata.engine.spec import Services
from lcdata.engine.steps import describe_call, run_unhandled
from lcdata.engine.usage import Usage, add_costs
from lcdata.engine.writes import Recovery, Writes
from lcdata.errors import StepError, encodable

ChunkKind = Literal["text", "line", "row", "transcript", "audio"]
_MAX_WARNINGS = 100


class Context:
    __slots__ = ("_frame", "chunks", "node", "sent")

    def __init__(self, frame: Frame, node: Node) -> None:
        self._frame = frame
        self.node = node
        self.sent = False
        self.chunks: ChunkWriter | None = None

    @property
    def env(self) -> Environment:
        return self._frame.run.env

    @property
    def services(self) -> Services:
        return self._frame.run.services

    @property
    def settings(self) -> Settings:
        return self._frame.run.services.settings

    @property
    def run_id(self) -> str:
        return self._frame.run.id

    @property
    def catalog(self) -> Catalog:
        return self._frame.catalog

    @property
    def text_mask(self) -> StreamMask | None:
        """The mask of this step's text chunks, once it has sent a chunk."""
        return None if self.chunks is None else self.chunks.text_mask

    @property
    def trusted(self) -> bool:
        """Whether the input is the operator's own, and so may name local files and private hosts."""
        return self._frame.run.spec.trusted

    @property
    def is_replaying(self) -> bool:
        """Whether a durable run is going over what it did before. Nothing is sent meanwhile."""
        return (journal := self._frame.run.journal) is not None and journal.is_replaying

    @property
    def live_fields(self) -> set[str]:
        """The outputs that a later step is waiting to read as they are written."""
        return {
            subscription.path[0] for subscription in self._frame.subscriptions if len(subscription.path) == 1
        }

    def emit(self, kind: ChunkKind, data: Any, **details: Any) -> None:
        """Send a chunk. From then on the step is not retried. A large one leaves at the next `breathe`."""
        frame, run = self._frame, self._frame.run
        if run.cancel_requested or frame.muted:
            return
        if self.is_replaying:  # it was sent before, so a retry would send it twice
            frame.mark_streamed()
            return
        if frame.record.first_chunk_ms is None:
            frame.record.first_chunk_ms = round((trio.current_time() - frame.started) * 1000, 3)
            frame.mark_streamed()
        if kind not in run.record.first_chunk_ms:
            run.record.first_chunk_ms[kind] = run.elapsed_ms()
        self.chunks = self.chunks or ChunkWriter(frame)
        self.chunks.write(kind, data, details)

    def publish(self, field: str, text: str) -> None:
        """Add to an output's live text. The pieces joined must equal that output in the end.

        Nothing is passed on from a node with a secret output, since no reader could mask it yet.
        """
        for subscription in () if self._frame.concealed else self._frame.subscriptions:
            if subscription.path == (field,) and text:
                self._frame.mark_streamed()
                subscription.live.write(text)

    def add_usage(self, input_tokens: int, output_tokens: int) -> None:
        """Count tokens that the node spent by itself. They have no price, so the run's cost is unknown."""
        if input_tokens or output_tokens:
            self.meter(Usage(input_tokens, output_tokens), None)

    def meter(
        self, usage: Usage, cost: float | None, provider: str = "", model: str = "", *, chat: bool = True
    ) -> None:
        """Add a request's usage and cost to this step, to those around it and to the run.

        `cost` is in US dollars, or None if unknown. `provider` and `model` say who answered.
        Only the tokens of a `chat` count against a token budget.
        """
        run, source = self._frame.run, f'the usage of "{self.node.name}"'
        if provider:
            self._frame.record.provider, self._frame.record.model = provider, model or None
            source = f'"{provider}/{model}"'
        run.add_usage(usage, cost, source)
        if run.journal is not None:
            run.journal.add(Metered(journal_step_of(self._frame).number, usage, cost, source, chat))
        for frame in self._frame.lineage():
            if chat and frame.token_budget is not None:
                frame.token_budget -= usage.input_tokens + usage.output_tokens
            if frame.spending is not None:
                frame.spending.add(usage, cost, source)
            if (step := frame.record) is not None:
                step.usage = usage if step.usage is None else step.usage + usage
                step.cost = add_costs(0.0 if step.cost is UNSET else step.cost, cost)

    @contextmanager
    def budget(self, tokens: int | None) -> Iterator[None]:
        """Limit the tokens that this step and those under it may spend inside the block."""
        if tokens is not None and (step := self._frame.journal_step) is not None:
            tokens -= sum(m.usage.input_tokens + m.usage.output_tokens for m in step.meters if m.chat)
        self._frame.token_budget = tokens
        try:
            yield
        finally:
            self._frame.token_budget = None

    def check_budget(self) -> None:
        """As `check_cost`, and raise too if a token budget is spent. Call it before each chat request."""
        self.check_cost()
        for frame in self._frame.lineage():
            if frame.token_budget is not None and frame.token_budget <= 0:
                raise StepError(f'"{frame.record.node}" has spent its tokens (token_budget)', "token_budget")

    def check_cost(self) -> None:
        """Raise `StepError` if a `max_cost` forbids another request. The setting also stops the whole run."""
        run = self._frame.run
        if (refusal := run.spending.refusal("the run")) is not None:
            refusal.path = self._frame.path
            run.abort(refusal)
            raise refusal
        for frame in self._frame.lineage():
            if frame.spending and (refusal := frame.spending.refusal(f'"{frame.path or run.node.name}"')):
                raise refusal

    @property
    def in_test(self) -> bool:
        """Whether the run is a case of `lcdata test`."""
        return self._frame.run.mock is not None

    def tell_thought(self, kind: str, text: str, cycle: int) -> None:
        """Send a `thought` event."""
        text = MASK if self._frame.concealed else text
        self._frame.run.emit("thought", self._frame, kind=kind, text=text, iteration=cycle)

    def tell_edge(self, source: str, target: str, type: str) -> None:
        """Send an agent's `edge_followed` event."""
        self._frame.run.emit(
            "edge_followed", self._frame, masked=True, source=source, target=target, type=type
        )

    def tell_failure(self, member: str, error: StepError) -> None:
        """Send an agent's `member_failed` event."""
        text = MASK if self._frame.concealed else encodable(str(error))
        self._frame.run.emit("member_failed", self._frame, member=member, error=text, error_code=error.code)

    def warn(self, message: str) -> None:
        """Add a warning to the run's record, unless it has that one already, or a hundred."""
        run = self._frame.run
        message = MASK if self._frame.concealed else self.masked(encodable(message))
        if len(run.record.warnings) < _MAX_WARNINGS:
            run.warn(message)

    @property
    def path(self) -> str:
        return self._frame.path

    @property
    def recorded_input(self) -> dict[str, Any]:
        """The input as the step's record has it."""
        return self._frame.record.input or {}

    @property
    def may_note_prompt(self) -> bool:
        """Whether the run has room for a prompt's text, and could mask it."""
        notes = self._frame.run.notes
        return not (self._frame.concealed or (notes is not None and notes.is_full))

    def note(self, note: Note) -> None:
        self._frame.run.note(self._frame, note)

    def note_failover(self, provider: str, model: str, error: str, code: str, skipped: bool = False) -> None:
        error = self._frame.run.noted_error(self._frame, error)
        self.note(GivenUp(self.path, datetime.now(UTC), provider, model or None, error, code, skipped))

    def check_size(self, size: int) -> None:
        """Fail the step if its output has grown past the limit."""
        self._frame.run.check_size(size)

    def forbid_retry(self) -> None:
        """Prevent any retry of this step, and of the steps around it."""
        for frame in self._frame.lineage():
            frame.retry_forbidden = True

    def write_sent(self) -> None:
        """Report that the node's write has left, so that it may take effect even if the step fails."""
        body = self.node.body
        if (
            self.services.conversation
            and isinstance(body, NodeType)
            and not (body.pure or body.interruptible)
        ):
            self._frame.run.protect_write(self._frame)
        if self.node.effect == "write":
            self._frame.record.write, self.sent = "begun", True

    def write_failed(self) -> None:
        """Report that the node's write did not happen, although the step may complete. It may run again."""
        self._frame.record.write, self.sent = None, False

    def earlier_calls(self, nodes: Collection[str]) -> list[dict[str, Any]]:
        """In an error handler or a fallback: the writing calls of these nodes that the failed step made.

        Each has `node`, `input`, `finished` and `output`, with secrets masked.
        """
        recovery = self._frame.recovery
        return [describe_call(self._frame.run, call) for call in recovery.calls(nodes)] if recovery else []

    def masked(self, text: str) -> str:
        """Return `text` with secrets masked. Do this before truncating it or sending it out of the run."""
        return self._frame.run.mask.text(text, charge)

    def compute(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> Awaitable[T]:
        """Await `function(*arguments)`, such as a template's `render`, without holding the event loop.

        If its renders or its JSON turn out to be large, it is called again in a thread. So it must be safe to
        repeat, and must not use Trio.
        """
        return self._frame.compute(function, *arguments)

    async def breathe(self) -> None:
        """Yield to other tasks if the run has used up its time slice. Call it in a long loop."""
        if self.chunks is not None and self.chunks.queue:
            await self.chunks.flush()
        if perf_counter() > self._frame.run.slice_end:
            await self._frame.run.breathe()

    async def remember(self, work: Callable[[], Awaitable[T]], kind: Any) -> T:
        """Await `work`. A durable run journals its result, of the type `kind`, for a replay to get instead.

        A node type that `replays` passes all that could come out otherwise through this, one at a time.
        `work` makes no call, and is awaited again if it was cut short.
        """
        if (journal := self._frame.run.journal) is None:
            return await work()
        return await remember(journal, self._frame, work, kind)

    async def ask(
        self,
        id: str,
        prompt: str,
        fields: dict[str, Field],
        approvers: list[str],
        subject: Any,
        limits: Limits | None = None,
    ) -> dict[str, Any]:
        """Wait for a person's approval, as a child step, and return the answer. Declare `waits` for it.

        `subject` is a JSON value that tells this question from others with the same id.
        """
        parent, text = self._parent_of_call(id, subject), Value(None, lambda scope: prompt)
        step = Wait(
            id=id,
            place=Place(""),
            limits=limits,
            prompt=text,
            fields=fields,
            approvers=approvers,
            reason="approval",
        )
        answer: dict[str, Any] = await run_unhandled(parent, step, {}, parent.below(id))
        return answer

    def _parent_of_call(self, id: str, subject: Any) -> Frame:
        parent = self._frame.child(self._frame.path)
        if parent.run.journal is not None:
            parent.call_key = call_key(self._frame, id, subject)
            parent.replays = isinstance(self.node.body, NodeType) and self.node.body.replays
        return parent

    async def call(
        self,
        node: str | Node,
        input: dict[str, Any],
        catalog: Catalog | None = None,
        *,
        id: str = "",
        limits: Limits | None = None,
        text: Literal["own", "ours", "muted", "unmuted"] = "own",
        attempts: list[Writes] | None = None,
        on_interrupt: OnInterrupt | None = None,
        subject: Any = None,
    ) -> dict[str, Any]:
        """Run another node as a child step. Raises `StepError` if it fails.

        With `text` "ours", its live outputs are this step's too. With "muted", its chunks are dropped.
        With "unmuted", they are sent even if this step's own are dropped.
        Calls that are attempts at one task share a list of `attempts`, so that none repeats another's write.
        `on_interrupt` makes it a tool call, which an interruption lets "finish" once it has begun to write.
        A replay knows the call by its id and its `subject`, a JSON value which is the input by default.
        """
        catalog = catalog or self._frame.catalog
        callee = catalog.node(node) if isinstance(node, str) else node
        given, id = Value(None, lambda scope: dict(input)), id or callee.name
        parent = self._parent_of_call(id, input if subject is None else subject)
        parent.catalog = catalog
        step = Call(id=id, place=Place(""), limits=limits, node=callee.name, input=given, inline=callee)
        parent.tool_interrupts = on_interrupt
        parent.muted = text == "muted" or (parent.muted and text != "unmuted")
        if attempts:
            parent.recovery = Recovery(attempts, parent.recovery)
        try:
            subscriptions = self._frame.subscriptions if text == "ours" else ()
            output: dict[str, Any] = await run_unhandled(parent, step, {}, parent.below(id), subscriptions)
        finally:
            self._frame.restreams |= parent.streamed
            for writes in parent.writes.parts.values() if parent.writes else ():
                self._frame.add_writes(writes, writes)
                if attempts is not None:
                    attempts.append(writes)
        return output
