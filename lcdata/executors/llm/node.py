"""Sends a prompt to a language model, runs the tools that it calls, and streams its answer."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import replace

from lcdata._core.offload import compute
from lcdata.catalog import Catalog, Field, Node, Source, about, compiler_for
from lcdata.config.credentials import Environment
from lcdata.engine import Context, Services
from lcdata.errors import StepError, TemplateError
from lcdata.executors.failover import Outages
from lcdata.executors.llm.answer import AnswerBuilder, request_for
from lcdata.executors.llm.history import HistoryMessage, ToolCalls, trim, write_answer
from lcdata.executors.llm.structured import Structure, read_structure, structure_of_fields
from lcdata.executors.llm.tool_keys import ToolList
from lcdata.executors.llm.tools import MAX_RESULT, Toolbox, without_state
from lcdata.executors.llm.window import Window
from lcdata.executors.provider_node import LlmFailoverKeys, ProviderNode
from lcdata.providers.latency import CachesPrompts
from lcdata.providers.protocols import ChatRequest, Reasoning, Tool
from lcdata.providers.uses import ProviderUse
from lcdata.templates import Template, to_text

_OUTPUTS = {"response": "string", "history": "[]message", "usage": "object", "warning": "string"}
_ANY_QUESTION = {"role": "user", "content": "Hi"}
OWNER_INPUT = "owner_input"  # see `Llm.borrow_tools`

ReasoningLevel = Annotated[Reasoning | None, about("How much the model thinks; none is the least it allows")]
ApiChoice = Annotated[Literal["responses", "chat"] | None, about("Which of OpenAI's APIs; else by the host")]


class ModelKeys(LlmFailoverKeys, kw_only=True):
    """The keys that an `llm` node shares with an agent and a Druid."""

    reasoning: ReasoningLevel = None
    api: ApiChoice = None


class LlmKeys(ModelKeys, kw_only=True):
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
    tools: ToolList = []
    max_tool_turns: Annotated[int, Meta(ge=1), about("How often it may call tools before it answers")] = 10
    max_tool_result: Annotated[int, Meta(ge=1), about("How many characters of a result it gets")] = MAX_RESULT


class Llm(ProviderNode):
    Keys = LlmKeys
    kind = "llm"
    example = {
        "system_prompt": "You are a helpful assistant. Answer briefly.",
        "input": {"message": {"type": "string", "required": True}, "history": {"type": "[]message"}},
    }
    inputs = {"history": Field(type="[]message")}
    replays = True

    def __init__(self, keys: LlmKeys, source: Source) -> None:
        super().__init__(keys, source)
        self._keys = keys
        self._system = _system_prompt(keys, source)
        self._prompt = None if keys.prompt is None else source.template(keys.prompt, source.place / "prompt")
        self.structure: Structure | None = None
        if keys.structured_output:
            self.structure = read_structure(keys.structured_output, source.place)
        elif source.outputs.keys() - _OUTPUTS.keys():
            asked = source.outputs.keys() - (_OUTPUTS.keys() - {"response"})
            self.structure = structure_of_fields({k: v for k, v in source.outputs.items() if k in asked})
        fields = self.structure.fields if self.structure else {}
        self.outputs = _OUTPUTS | {name: _type_of(schema) for name, schema in fields.items()}
        self.open_outputs = self.structure is not None and not fields
        self.live_output = keys.stream
        self._toolbox = Toolbox(keys.tools, source.place / "tools", source, keys.max_tool_result)
        self.calls, self.waits, self._borrows_tools = self._toolbox.calls, self._toolbox.waits, False

    def borrow_tools(self, toolbox: Toolbox) -> None:
        """Use the tools of the node that this one is part of, which passes its own input as `OWNER_INPUT`."""
        self._toolbox, self._borrows_tools = toolbox, True
        self.calls, self.waits = toolbox.calls, toolbox.waits

    def link(self, nodes: Mapping[str, Node]) -> None:
        self._toolbox.link(nodes)

    def provider_uses(self, env: Environment) -> list[ProviderUse]:
        own, *fallbacks = super().provider_uses(env)
        return [replace(own, api=self._keys.api), *fallbacks]

    async def execute(self, context: Context, input: dict[str, Any]) -> dict[str, Any]:
        if (conversation := context.services.conversation) is not None:
            conversation.note_model_step(context.path)
        history = trim(input.get("history") or [], self._keys.max_history)
        input = await context.compute(without_state, input)
        history.append({"role": "user", "content": await context.compute(self._user_turn, input)})
        system = self._system
        if not isinstance(system, str):
            system = await context.compute(system.render, {**input, "input": input})
        tools = self._toolbox.describe(context.catalog)
        # After a hand-off, the node that answers must know what the one before it did.
        without_tools: ToolCalls = "as_text" if conversation else "left_out"
        window = Window(history, "as_calls" if tools else without_tools)
        request = self._request(system, history, tools, context.services.session is not None)
        answer = AnswerBuilder(context, self.failover(context), window, self.structure, self._keys.stream)
        tool_input = input.get(OWNER_INPUT, {}) if self._borrows_tools else input
        output = await answer.get(request, self._toolbox, tool_input, self._keys.max_tool_turns)
        content = to_text(output["response"])
        history.append(await context.compute(write_answer, context, content, answer.rounds))
        return {"response": output["response"], "history": history, "usage": answer.usage} | output

    async def warm_prompt(
        self,
        services: Services,
        env: Environment,
        catalog: Catalog,
        render: Callable[[Callable[[Any], str]], Awaitable[str]],
        input: dict[str, Any] | None,
    ) -> None:
        """Have the model read a turn's prompt in advance, if that is free.

        `render` calls a function with the conversation's globals. `input` is None if it is not known yet.
        """
        candidate = services.shared.one(Outages).preferred(self.candidates(env), env)
        provider, system = await candidate.connect(services, env), self._system
        if not isinstance(provider, CachesPrompts):
            return
        if not isinstance(system, str):
            if input is None and system.references:
                return
            template, data = system, {**(input or {}), "input": input}
            system = await render(lambda _: template.render(data))
        history = [*trim((input or {}).get("history", []), self._keys.max_history), _ANY_QUESTION]
        tools = self._toolbox.describe(catalog)
        messages = await compute(Window(history, "as_calls" if tools else "as_text").messages)
        request = replace(self._request(system, history, tools, is_live=True), messages=messages)
        await provider.cache_prompt(request_for(candidate, request))

    def _request(
        self, system: str, history: list[HistoryMessage], tools: tuple[Tool, ...], is_live: bool
    ) -> ChatRequest:
        instructions = [system.strip(), *(turn["content"] for turn in history if turn["role"] == "system")]
        return ChatRequest(
            system="\n\n".join(filter(None, instructions)),
            messages=[],
            temperature=self._keys.temperature,
            max_tokens=self._keys.max_tokens or None,
            schema=self.structure.request_schema if self.structure else None,
            tools=tools,
            # In a conversation, thinking is silence.
            reasoning=self._keys.reasoning or ("none" if is_live else None),
            api=self._keys.api,
        )

    def _user_turn(self, input: dict[str, Any]) -> str:
        text = as_message(input) if self._prompt is None else self._prompt.render({"input": input})
        if not text.strip():
            raise StepError("there is nothing to ask the model: the message is empty", "empty_input")
        return text


def as_message(input: dict[str, Any]) -> str:
    """Return the `message` input, else the only input besides `history`, else all inputs with their names."""
    given = {name: value for name, value in input.items() if name != "history" and value is not None}
    if "message" in given or len(given) == 1:
        return to_text(given.get("message", next(iter(given.values()))))
    return "\n\n".join(f"{name}: {to_text(value)}" for name, value in given.items())


def _system_prompt(keys: LlmKeys, source: Source) -> Template | str:
    text, place = source.text(keys.system_prompt, keys.system_prompt_file, "system_prompt")
    try:
        template: Template = compiler_for(keys.system_prompt_file)(text)
    except TemplateError as error:
        place.warn(f"is sent as it is, because it is not a valid template: {error}")
        return text
    # A system prompt also sees the inputs at the top.
    template = source.binder.shadowed_by(source.inputs, open=True).bind(template, place)
    source.check_reads(
        (read if read[:1] == ("input",) else ("input", *read), place) for read in template.references
    )
    return template


def _type_of(schema: Any) -> str:
    kind = schema.get("type") if isinstance(schema, dict) else None
    return kind if kind in ("string", "integer", "number", "boolean", "object", "array") else "any"
