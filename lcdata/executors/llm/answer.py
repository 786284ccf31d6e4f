"""One answer of an `llm` node: its model requests, tool rounds and repairs."""

from functools import partial
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from lcdata.config.choices import LlmFallback
from lcdata.engine import Context
from lcdata.errors import StepError
from lcdata.executors.failover import Attempt, Candidate, Failover
from lcdata.executors.llm.prompts import PromptRecorder
from lcdata.executors.llm.structured import FieldScanner, Structure
from lcdata.executors.llm.tools import Toolbox
from lcdata.executors.llm.window import Window
from lcdata.executors.metering import usage_of
from lcdata.providers.protocols import Chat, ChatReply, ChatRequest, ContextOverflowError, Message, ToolResult
from lcdata.providers.remote_chat import UnusableReplyError
from lcdata.templates import to_text

CUT_OFF = 'the answer was cut off at the token limit; raise "max_tokens"'
SHORTENED = (
    "the history did not fit the model's context, so its oldest or longest messages were left out or cut; "
    'set "max_history", or choose a model with a larger context'
)


class _ModelTurn(Struct):
    """One reply of the model, and what it changed in the answer. Journals store it: only add fields."""

    message: Message
    reply: ChatReply
    response: str
    has_streamed: bool
    usage: dict[str, int]  # so far, as are the next two
    size: int
    shrinks: int


class AnswerBuilder:
    """Produces one answer over as many model requests as it takes, and streams its text meanwhile.

    A `request` here holds only the answer's own messages. Those of `window` are put before them.
    """

    def __init__(
        self, context: Context, failover: Failover, window: Window, structure: Structure | None, stream: bool
    ) -> None:
        self.context, self.failover, self.structure, self.stream = context, failover, structure, stream
        self.window, self.shrinks = window, 0
        self.prompts = PromptRecorder(context)
        self.usage = {"input_tokens": 0, "output_tokens": 0}
        self.rounds: list[Message] = []  # the assistant's messages: each round of tool calls, then the answer
        self.response: list[str] = []  # of all turns
        self.size = 0
        # These are reset for each request to the model.
        self.has_streamed = False
        self.pieces: list[str] = []
        self.scanner = FieldScanner()
        self.live: set[str] = set()
        self.start = 0  # where it begins in `response`

    @property
    def results(self) -> list[ToolResult]:
        return [result for message in self.rounds for result in message.results]

    async def get(
        self, request: ChatRequest, toolbox: Toolbox, input: dict[str, Any], max_turns: int
    ) -> dict[str, Any]:
        if earlier := await self.context.compute(toolbox.earlier_results, self.context):
            self.rounds.append(Message("assistant", "", earlier))
            request = replace(request, messages=[*request.messages, self.rounds[-1]])
        message, reply = await self._call_model(request)
        turns = 0
        while reply.calls:
            if reply.cut_off:
                raise StepError(CUT_OFF, "cut_off")
            if turns == max_turns:
                fault = f'the model still calls tools after {turns} turns; raise "max_tool_turns"'
                raise StepError(fault, "limit")
            self._end_sentence()
            self.rounds.append(replace(message, results=await toolbox.run(self.context, reply.calls, input)))
            turns += 1
            request = replace(
                request, messages=[*request.messages, self.rounds[-1]], may_call=turns < max_turns
            )
            message, reply = await self._call_model(request)
        self.rounds.append(message)
        if self.structure is None:
            output = {"response": "".join(self.response)} | ({"warning": CUT_OFF} if reply.cut_off else {})
        else:
            output = await self._structured(self.structure, request, reply)
        if not request.may_call:
            output.setdefault("warning", f'the model had to answer after {turns} turns ("max_tool_turns")')
        return output

    async def _structured(
        self, structure: Structure, request: ChatRequest, reply: ChatReply
    ) -> dict[str, Any]:
        for repairing in (False, True):
            text = self.rounds[-1].content
            try:
                fields = await self.context.compute(structure.parse, text)
                break
            except ValueError as fault:
                if reply.cut_off:
                    raise StepError(CUT_OFF, "cut_off") from None
                if repairing or self.has_streamed:
                    raise StepError(
                        f"the answer does not fit the schema: {fault}", "structured_output"
                    ) from None
                schema = msgspec.json.encode(request.schema).decode()
                feedback = (
                    f"That is not valid ({fault}). Reply with only JSON that fits this schema: {schema}"
                )
            del self.response[self.start :]
            repair = [Message("assistant", text.strip() or "(nothing)"), Message("user", feedback)]
            retry = replace(request, messages=request.messages + repair, may_call=False)
            self.rounds[-1], reply = await self._call_model(retry)
        output = {"response": "" if "response" in structure.fields else text} | fields
        if self.response and isinstance(output["response"], str):
            output["response"] = "".join(self.response)
        else:
            # JSON is held back until it is known to be valid, since only then can it still be repaired.
            self._append_response(to_text(output["response"]))
        return output

    async def _call_model(self, request: ChatRequest) -> tuple[Message, ChatReply]:
        self.pieces, self.scanner = [], FieldScanner()
        self.start, self.has_streamed = len(self.response), False
        # Unlike `response`, another field holds only the last turn's text, and this may not be the last.
        self.live = set() if request.tools and request.may_call else self.context.live_fields
        if not request.tools:  # nothing comes of the reply before the step ends
            return await self._request_until_it_fits(request)
        was_asked = False

        async def ask() -> _ModelTurn:
            nonlocal was_asked
            was_asked = True
            message, reply = await self._request_until_it_fits(request)
            text, usage = "".join(self.response[self.start :]), dict(self.usage)
            return _ModelTurn(message, reply, text, self.has_streamed, usage, self.size, self.shrinks)

        turn = await self.context.remember(ask, _ModelTurn)
        if not was_asked:
            await self._restore(turn)
        return turn.message, turn.reply

    async def _restore(self, turn: _ModelTurn) -> None:
        self.has_streamed, self.usage, self.size = turn.has_streamed, dict(turn.usage), turn.size
        if turn.response:
            self.response.append(turn.response)
        if turn.response and self.stream:  # a step that reads the live text starts again, and needs all of it
            self.context.publish("response", turn.response)
            self.context.emit("text", turn.response)  # a replay sends nothing, but rules out a retry
        while self.shrinks < turn.shrinks:
            smaller = await self.context.compute(self.window.smaller)
            self.window, self.shrinks = smaller or self.window, self.shrinks + 1

    async def _request_until_it_fits(self, request: ChatRequest) -> tuple[Message, ChatReply]:
        whole = self.window
        while True:
            messages = await self.context.compute(self.window.messages) + request.messages
            try:
                answer = await self._request(replace(request, messages=messages), len(request.messages))
                break
            except ContextOverflowError:
                smaller = await self.context.compute(self.window.smaller)
                if smaller is None or not self._withdraw():
                    raise
                self.window, self.shrinks = smaller, self.shrinks + 1
        if self.window is not whole:
            self.context.warn(f'"{self.context.node.name}": {SHORTENED}')
        return answer

    async def _request(self, request: ChatRequest, own_messages: int) -> tuple[Message, ChatReply]:
        script = self.context.services.scripted_model
        if script is not None and (chat := script(self.context.node.name)) is not None:
            reply = await chat.chat(request, self._on_text)
            return Message("assistant", "".join(self.pieces)), reply
        return await self.failover.request(partial(self._send, request, own_messages), self._withdraw)

    async def _send(
        self, request: ChatRequest, own_messages: int, attempt: Attempt
    ) -> tuple[Message, ChatReply]:
        def on_text(piece: str) -> None:
            if piece:
                attempt.began()
                self._on_text(piece)

        chat: Chat = attempt.provider
        origin = attempt.candidate.choice.provider
        await self.prompts.record(request, own_messages, origin, attempt.model)
        try:
            reply = await chat.chat(request_for(attempt.candidate, request), on_text)
        except UnusableReplyError as error:
            await attempt.record(usage_of(error.reply))
            raise
        await attempt.record(usage_of(reply))
        self.usage["input_tokens"] += reply.input_tokens
        self.usage["output_tokens"] += reply.output_tokens
        return Message("assistant", "".join(self.pieces), (), reply.verbatim, origin), reply

    def _withdraw(self) -> bool:
        """Discard the text of a request that failed. Return False if some of it has been streamed."""
        if self.has_streamed:
            return False
        self.size -= sum(map(len, self.pieces))
        self.pieces, self.scanner = [], FieldScanner()
        del self.response[self.start :]
        return True

    def _on_text(self, piece: str) -> None:
        self.pieces.append(piece)
        self.size += len(piece)
        self.context.check_size(self.size)
        if self.structure is None:
            self._append_response(piece)
            return
        for field, text in self.scanner.feed(piece):
            if field not in self.structure.fields:
                continue
            if field == "response":
                self._append_response(text)
            elif self.stream and field in self.live:
                self.has_streamed = True
                self.context.publish(field, text)

    def _end_sentence(self) -> None:
        """In a conversation, end the paragraph, so that its last words are spoken while the tools run."""
        if self.context.services.conversation and self.stream and len(self.response) > self.start:
            self._append_response("\n\n")

    def _append_response(self, text: str) -> None:
        if not text:
            return
        if 0 < self.start == len(self.response) and self.response[-1][-1].strip() and text[0].strip():
            text = "\n\n" + text  # or two turns would run together
        self.response.append(text)
        if self.stream:
            self.has_streamed = True
            self.context.publish("response", text)
            self.context.emit("text", text)


def request_for(candidate: Candidate, request: ChatRequest) -> ChatRequest:
    """Give `request` the candidate's model and settings, and remove what other providers left in it."""
    provider, entry = candidate.choice.provider, candidate.fallback
    messages = [
        message if message.origin == provider else _without_vendor_state(message, index)
        for index, message in enumerate(request.messages)
    ]
    request = replace(request, model=candidate.choice.model, messages=messages)
    if not isinstance(entry, LlmFallback):
        return request
    return replace(
        request,
        temperature=request.temperature if entry.temperature is None else entry.temperature,
        max_tokens=request.max_tokens if entry.max_tokens is None else entry.max_tokens or None,
        reasoning=entry.reasoning or request.reasoning,
        api=entry.api,  # the node's describes its own server
    )


def _without_vendor_state(message: Message, index: int) -> Message:
    if not message.origin:
        return message if message.verbatim is None else replace(message, verbatim=None)
    # Vendors check the form of a call's id. All accept nine letters and digits.
    results = tuple(
        replace(result, call=replace(result.call, id=f"f{index:04}{number:04}"))
        for number, result in enumerate(message.results)
    )
    return Message(message.role, message.content, results)
