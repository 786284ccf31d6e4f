"""Asks a language model."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta

from lcdata.catalog import Field, Source, about
from lcdata.catalog.source import compiler_for
from lcdata.engine import Context
from lcdata.errors import StepError, TemplateError
from lcdata.executors.provided import Provided, ProvidedKeys
from lcdata.executors.structured import FieldScanner, Structure, read_structure, structure_of_fields
from lcdata.providers.protocols import Chat, ChatRequest, Message
from lcdata.templates import Template, to_text

_OUTPUTS = {"response": "string", "history": "[]message", "usage": "object", "warning": "string"}
_CUT_OFF = 'the answer was cut off at the token limit; raise "max_tokens"'


class LlmKeys(ProvidedKeys, kw_only=True):
    system_prompt: str | None = None
    system_prompt_file: Annotated[str, about("A file in the node's folder; .j2 is Jinja2")] = ""
    prompt: Annotated[str | None, about("A template for the user's turn; else the message input")] = None
    temperature: Annotated[float, Meta(ge=0)] | None = None
    max_tokens: Annotated[int, Meta(ge=0)] | None = None
    max_history: Annotated[Annotated[int, Meta(ge=0)] | None, about("How many earlier messages to keep")] = (
        None
    )
    stream: bool = True
    structured_output: Annotated[dict[str, Any] | None, about("A JSON Schema, or a map of fields")] = None


class Llm(Provided):
    Keys = LlmKeys
    kind = "llm"
    example = {
        "system_prompt": "You are a helpful assistant. Answer briefly.",
        "input": {"message": {"type": "string", "required": True}, "history": {"type": "[]message"}},
    }
    inputs = {"history": Field(type="[]message")}

    def __init__(self, keys: LlmKeys, source: Source) -> None:
        super().__init__(keys, source)
        self._keys = keys
        self._system = _system_prompt(keys, source)
        self._prompt = None if keys.prompt is None else source.template(keys.prompt, source.place / "prompt")
        self._structure: Structure | None = None
        if keys.structured_output:
            self._structure = read_structure(keys.structured_output, source.place)
        elif source.outputs.keys() - _OUTPUTS.keys():
            asked = source.outputs.keys() - (_OUTPUTS.keys() - {"response"})
            self._structure = structure_of_fields({k: v for k, v in source.outputs.items() if k in asked})
        fields = self._structure.fields if self._structure else {}
        self.outputs = _OUTPUTS | {name: _type_of(schema) for name, schema in fields.items()}
        self.open_outputs = self._structure is not None and not fields
        self.live_output = keys.stream

    async def execute(self, context: Context, input: dict[str, Any]) -> dict[str, Any]:
        chat, choice = await self.connect(context)
        history = _recent(input.get("history") or [], self._keys.max_history)
        history.append({"role": "user", "content": self._user_turn(input)})
        system = (
            self._system if isinstance(self._system, str) else self._system.render({**input, "input": input})
        )
        instructions = [system.strip(), *(turn["content"] for turn in history if turn["role"] == "system")]
        request = ChatRequest(
            model=choice.model,
            system="\n\n".join(filter(None, instructions)),
            messages=[
                Message(t["role"], t["content"]) for t in history if t["role"] != "system" and t["content"]
            ],
            temperature=self._keys.temperature,
            max_tokens=self._keys.max_tokens or None,
            schema=self._structure.asked if self._structure else None,
        )
        answer = _Answer(context, self._structure, self._keys.stream)
        output = await answer.get(chat, request)
        history.append({"role": "assistant", "content": to_text(output["response"])})
        return {"response": output["response"], "history": history, "usage": answer.usage} | output

    def _user_turn(self, input: dict[str, Any]) -> str:
        given = {name: value for name, value in input.items() if name != "history" and value is not None}
        if self._prompt is not None:
            text = self._prompt.render({"input": input})
        elif "message" in given or len(given) == 1:
            text = to_text(given.get("message", next(iter(given.values()))))
        else:
            text = "\n\n".join(f"{name}: {to_text(value)}" for name, value in given.items())
        if not text.strip():
            raise StepError("there is nothing to ask the model: the message is empty", "empty_input")
        return text


class _Answer:
    """One answer on its way out: as chunks, as live text, and in the end as outputs."""

    def __init__(self, context: Context, structure: Structure | None, stream: bool) -> None:
        self.context, self.structure, self.stream = context, structure, stream
        self.usage = {"input_tokens": 0, "output_tokens": 0}
        self.live = context.live_fields
        self.pieces: list[str] = []
        self.size = 0
        self.scanner = FieldScanner()
        self.has_left = False

    async def get(self, chat: Chat, request: ChatRequest) -> dict[str, Any]:
        text, cut_off = await self._ask(chat, request)
        if self.structure is None:
            return {"response": text} | ({"warning": _CUT_OFF} if cut_off else {})
        for repairing in (False, True):
            try:
                fields = self.structure.parse(text)
                break
            except ValueError as fault:
                if cut_off:
                    raise StepError(_CUT_OFF, "cut_off") from None
                if repairing or self.has_left:
                    raise StepError(
                        f"the answer does not fit the schema: {fault}", "structured_output"
                    ) from None
                schema = msgspec.json.encode(request.schema).decode()
                complaint = (
                    f"That is not valid ({fault}). Reply with only JSON that fits this schema: {schema}"
                )
            again = [*request.messages, Message("assistant", text or "(nothing)"), Message("user", complaint)]
            text, cut_off = await self._ask(chat, msgspec.structs.replace(request, messages=again))
        output = {"response": "" if "response" in self.structure.fields else text} | fields
        # JSON is held back until it is known to be valid, since only then can it still be repaired.
        if self.stream and not (self.has_left and self._streams_response(output)):
            self._send("response", to_text(output["response"]))
        return output

    def _streams_response(self, output: dict[str, Any]) -> bool:
        assert self.structure is not None
        return "response" in self.structure.fields and isinstance(output["response"], str)

    async def _ask(self, chat: Chat, request: ChatRequest) -> tuple[str, bool]:
        self.pieces, self.scanner = [], FieldScanner()
        reply = await chat.chat(request, self._on_text)
        self.usage["input_tokens"] += reply.input_tokens
        self.usage["output_tokens"] += reply.output_tokens
        self.context.add_usage(reply.input_tokens, reply.output_tokens)
        return "".join(self.pieces), reply.cut_off

    def _on_text(self, piece: str) -> None:
        self.pieces.append(piece)
        self.size += len(piece)
        self.context.check_size(self.size)
        if not self.stream:
            return
        if self.structure is None:
            self._send("response", piece)
            return
        for field, text in self.scanner.feed(piece):
            if field in self.structure.fields and (field == "response" or field in self.live):
                self._send(field, text)

    def _send(self, field: str, text: str) -> None:
        if text:
            self.has_left = True
            self.context.publish(field, text)
            if field == "response":
                self.context.emit("text", text)


def _system_prompt(keys: LlmKeys, source: Source) -> Template | str:
    text, place = source.text(keys.system_prompt, keys.system_prompt_file, "system_prompt")
    try:
        template: Template = compiler_for(keys.system_prompt_file)(text)
    except TemplateError as error:
        place.warn(f"is sent as it is, because it is not a valid template: {error}")
        return text
    # A system prompt also sees the inputs at the top.
    source.check_reads(
        (read if read[:1] == ("input",) else ("input", *read), place) for read in template.references
    )
    return template


def _recent(history: list[dict[str, Any]], limit: int | None) -> list[dict[str, Any]]:
    turns = [turn for turn in history if turn["role"] != "system"]
    if not limit or len(turns) <= limit:
        return list(history)
    turns = turns[-limit:]
    start = next((index for index, turn in enumerate(turns) if turn["role"] == "user"), len(turns))
    return [turn for turn in history if turn["role"] == "system"] + turns[start:]


def _type_of(schema: Any) -> str:
    kind = schema.get("type") if isinstance(schema, dict) else None
    return kind if kind in ("string", "integer", "number", "boolean", "object", "array") else "any"
