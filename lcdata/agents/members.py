"""One member of an agent: how it is compiled and activated. Each activation is a step of the run."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import msgspec

from lcdata._core.offload import compute
from lcdata.agents.conditions import Result, lookup_path
from lcdata.agents.example_router import ExampleRouter, example_router, purpose_router
from lcdata.agents.formats import AgentKeys, MemberKeys
from lcdata.agents.models import MODEL_KEYS, inline_model, inner_node
from lcdata.agents.tasks import Task, text_of
from lcdata.catalog import (
    ANY,
    Binder,
    Node,
    NodeType,
    Reference,
    Source,
    Value,
    checked_template,
    compile_value,
    follow,
    having,
    read_limits,
    refuse_secrets_in_prompts,
    typed,
)
from lcdata.config.documents import Place, parse_fenced_json
from lcdata.engine import Context, Writes, label_of
from lcdata.errors import StepError, TemplateError, did_you_mean
from lcdata.executors.llm.node import OWNER_INPUT
from lcdata.executors.llm.tools import Toolbox, answer_only, without_state
from lcdata.templates import Template, compile_template, opens_json, to_text

TextMode = Literal["own", "ours", "muted"]

UNREADABLE_CODES = ("structured_output", "cut_off")
_VERDICT_SCHEMA = {
    "type": "object",
    "properties": {"valid": {"type": "boolean"}, "reason": {"type": "string"}},
}
_VALIDATOR_PROMPT = 'Reply in JSON: "valid" is true or false, and "reason" says why in one sentence.'
_AGGREGATOR_PROMPT = "Combine these results into one answer."
_REDSTRING_MODES = {"merge": "merge", "llm": "synthesize"}


class _Computed(NodeType):
    """The step of a member that needs no model, because a function computes its output."""

    instant = pure = True

    def __init__(self, work: Callable[[], Result]) -> None:
        self._work = work

    async def execute(self, context: Context, input: dict[str, Any]) -> Result:
        return await context.compute(self._work)


class Member:
    def __init__(self, keys: MemberKeys, place: Place, source: Source, ids: Iterable[str]) -> None:
        config, self.config_place = keys.config, place / "agentConfig"
        self.id, self.keys, self.place, self._source = keys.id, keys, place, source
        self.kind = config.type or config.agent_type or keys.agent_type or implied_kind(keys)
        self.answers = self.kind not in ("router", "validator")  # its result can be the agent's response
        self.node = keys.node or config.node
        self.node_place = place if keys.node else self.config_place
        self.acts_on_call = False  # its node is a `conversation` node, whose result is not for the caller
        self.labels: dict[str, str] = {}  # a router's intents, each with its description
        self.model: Node | None = None
        self.by_examples: ExampleRouter | None = None
        self._tools = Toolbox(config.tools, self.config_place / "tools", source)
        self._limits = read_limits(keys)
        self._shapes = {
            **dict.fromkeys(source.inputs, ANY),
            "input": having(source.inputs, open=True),
            "results": having(dict.fromkeys(ids, ANY)),
            "result": ANY,
            **dict.fromkeys(("task", "reason"), typed("string")),
        }
        self._binder = source.binder.shadowed_by(source.inputs)
        self._prompt = self._read_prompt()
        written = config.input if keys.input is None else keys.input
        self._input: Value | None = None
        if written is not None:
            self._input = self._compile_value(
                written, self.node_place / "input", self._binder.allowing_secrets()
            )
        self._template: Template | None = None
        if config.template is not None:
            escape: Any = "json" if opens_json(config.template) else "none"
            self._template = checked_template(
                config.template, self.config_place / "template", escape, self._binder
            )
            self._check_reads((read, self.config_place / "template") for read in self._template.references)
        self._mapping = {
            name: _plain_path(how)
            or self._compile_value(how, self.config_place / "fieldMapping" / name, self._binder)
            for name, how in (config.field_mapping or {}).items()
        }
        self._own_prompt = config.prompt or config.agent_prompt or keys.agent_prompt
        self.written_prompt = self._own_prompt or keys.description
        strategy = config.aggregation_strategy and _REDSTRING_MODES.get(config.aggregation_strategy, "list")
        self._mode = config.mode or strategy or ("synthesize" if self._own_prompt else "list")
        self._check_keys(written is not None)

    @property
    def fields(self) -> set[str] | None:
        """The names of its result's fields, or None if they are not all known."""
        if self.kind == "router":
            return {"intent", "confidence"}
        if self.model is None or not isinstance(self.model.body, NodeType) or self.model.body.open_outputs:
            return None
        return set(answer_only(self.model.body.outputs))

    @property
    def purpose(self) -> str:
        """What a router is told that the member does. Empty if its description serves as its prompt."""
        if not (self._own_prompt or self.node):
            return ""
        text = self.keys.description or re.sub(r"\{\{[^{}]*\}\}", " ", self._own_prompt)
        return " ".join(text.split())[:200]

    def add_model(self, agent: AgentKeys) -> None:
        """Compile the member's `llm` node, if it needs one. A router's labels must be set first."""
        config, joins = self.keys.config, self.kind == "aggregator" and self._mode != "synthesize"
        computes = self.kind == "transformer" and (self._template or self._mapping or not self._own_prompt)
        if self.node or computes or joins:
            return
        schema = config.output_schema or ({"type": "object"} if config.output_format == "json" else None)
        if schema and schema.get("type") == "json":  # Redstring's way to ask for JSON
            schema = schema | {"type": "object"}
        if self.kind == "router":
            intent = {"type": "string", "enum": list(self.labels) or [""]}
            schema = {"properties": {"intent": intent, "confidence": {"type": ["number", "null"]}}}
        elif self.kind == "validator":
            schema = _VERDICT_SCHEMA
        # The other keys describe the agent's provider.
        inherited = MODEL_KEYS if config.provider in ("", agent.provider) else ("reasoning",)
        own = {key: value for key in MODEL_KEYS if (value := getattr(config, key)) not in (None, "")}
        self.model = inline_model(
            self._source,
            self.id,
            self.config_place,
            unchecked="confidence" if self.kind == "router" else "",
            **{key: getattr(agent, key) for key in inherited} | own,
            temperature=config.temperature,
            max_tokens=config.max_tokens,
            tools=self._tools,
            structured_output=schema,
            stream=self.answers,
        )
        if self.kind == "router" and isinstance(body := self.model.body, NodeType):
            self.by_examples = example_router(config, self.config_place, self.labels, body, self._source)
            if not (self.by_examples or self.written_prompt or config.tools):
                self.by_examples = purpose_router(self.labels, body, self._source)

    def link(self, nodes: Mapping[str, Node]) -> None:
        self._tools.link(nodes)
        self.acts_on_call = self.node in nodes and nodes[self.node].type == "conversation"
        if self.node not in nodes or self._input is None:
            return
        refuse_secrets_in_prompts(self._input, self.node, nodes)
        for name, field in nodes[self.node].inputs.items():
            if field.required and field.default is None and name not in self._input.members:
                (self.node_place / "input").error(f'"{self.node}" needs the input "{name}"')

    async def activate(
        self,
        context: Context,
        task: Task,
        input: dict[str, Any],
        text: TextMode,
        judged: Task | None,
        attempts: list[Writes],
        serves: str,
    ) -> Result:
        """Run the member once. `judged` is the task that a validator checks the answer to.

        `serves` is the member whose activation this is. A replay knows the call by that, and not by its
        input, which may depend on timing.
        """
        scope = task.scope(input)
        history = input.get("history", []) if "" in task.parts else []
        given: dict[str, Any] = {"message": task.message}
        chosen = ""
        if self._template and self.kind == "router":
            chosen = (await compute(self._template.render, scope)).strip()
        callee: Node | str
        if chosen:
            callee = inner_node(context, self.id, _Computed(lambda: {"intent": chosen}))
        elif self.node:
            callee = self.node
            if self._input:
                given = await compute(self._input.get, scope)
            else:
                given = _default_input(context, self.node, task, scope, history)
        elif self.by_examples and await self.by_examples.chooses(context):
            callee, given = inner_node(context, self.id, self.by_examples), {"text": task.text}
        elif self.model is None:
            callee = inner_node(context, self.id, _Computed(lambda: self._compute(task, scope)))
        else:
            callee, given["instructions"] = self.model, await compute(self._instructions, scope)
            if judged is not None:
                given["message"] = f"The task:\n{judged.text}\n\nThe answer to check:\n{task.message}"
            if history:
                given["history"] = history
            if self._tools.reads_input:
                given[OWNER_INPUT] = input
        try:
            output = await context.call(
                callee, given, id=self.id, limits=self._limits, text=text, attempts=attempts, subject=serves
            )
        except StepError as error:
            if self.kind == "router" and self.keys.config.default_route and error.code in UNREADABLE_CODES:
                return {"intent": None, "confidence": None}
            raise
        return self._normalize_result(await compute(without_state, output))

    def _normalize_result(self, output: Result) -> Result:
        result = answer_only(output)
        if isinstance(result.get("json"), dict):
            result = result["json"] | result
        if self.kind == "router":
            raw = label_of(result if "intent" in result else text_of(result))
            same = (label for label in self.labels if label.casefold() == raw.casefold())
            intent = raw if raw in self.labels else next(same, raw)
            if self.by_examples and result.get("intent", "") is None:  # no example is near enough
                return {"intent": None, "confidence": _finite_number(result.get("confidence"))}
            confidence = result.get("confidence")
            return {"intent": intent, "confidence": confidence if self.node else _finite_number(confidence)}
        if self.kind == "validator":
            if not isinstance(result.get("valid"), bool):
                raise StepError(
                    f'"{self.id}" gave no verdict: "valid" must be true or false', UNREADABLE_CODES[0]
                )
            verdict = {"valid": result["valid"], "reason": to_text(result.get("reason"))}
            return result | verdict if self.node else verdict
        return result

    def _instructions(self, scope: dict[str, Any]) -> str:
        prompt = self._prompt if isinstance(self._prompt, str) else self._prompt.render(without_state(scope))
        if self.kind == "router":
            routes = "\n".join(f"- {label}: {purpose}".rstrip(": ") for label, purpose in self.labels.items())
            return f'{prompt}\n\nReply in JSON with "confidence", from 0 to 1, and one "intent":\n{routes}'
        if self.kind == "validator":
            return f"{prompt}\n\n{_VALIDATOR_PROMPT}"
        return prompt or _AGGREGATOR_PROMPT * (self.kind == "aggregator")

    def _compute(self, task: Task, scope: dict[str, Any]) -> Result:
        if self.kind == "aggregator":
            results = [*(task.parts | task.seen).values()]
            if self._mode == "list":
                return {"response": "\n\n".join(map(text_of, results)), "items": results}
            merged = {key: value for result in results for key, value in result.items() if key != "response"}
            merged = merged or {id: text_of(result) for id, result in task.results.items()}
            return merged | {"response": to_text(merged)}
        if self._template is None and not self._mapping:
            # The agent's own input is left out, since it may have secrets.
            return ({} if "" in task.parts else task.fields) | {"response": task.text}
        if self._template is None:
            fields = {
                name: lookup_path(scope["result"], how) if isinstance(how, str) else how.get(scope)
                for name, how in self._mapping.items()
            }
            return {"response": to_text(fields)} | fields
        text = self._template.render(scope)
        try:
            return {"response": text} | (parse_fenced_json(text) if opens_json(self._template.source) else {})
        except ValueError as error:
            raise StepError(f"the template did not give valid JSON ({error})", "template") from None

    def _read_prompt(self) -> Template | str:
        keys = self.keys
        choices = (
            (keys.config.prompt, self.config_place / "prompt"),
            (keys.config.agent_prompt, self.config_place / "agentPrompt"),
            (keys.agent_prompt, self.place / "agentPrompt"),
            (keys.description, self.place / "description"),
        )
        text, place = next((choice for choice in choices if choice[0]), choices[0])
        try:
            template = compile_template(text)
        except TemplateError as error:
            place.warn(f"is sent as it is, because it is not a valid template: {error}")
            return text
        template = self._binder.bind(template, place)
        self._check_reads((read, place) for read in template.references)
        return template

    def _compile_value(self, written: Any, place: Place, binder: Binder) -> Value:
        value = compile_value(written, place, binder)
        self._check_reads(value.reads)
        return value

    def _check_reads(self, reads: Iterable[tuple[Reference, Place]]) -> None:
        for reference, place in reads:
            if reference and reference[0] not in self._shapes:
                place.error(f".{reference[0]} is unknown here{did_you_mean(reference[0], self._shapes)}")
            else:
                follow(reference, self._shapes, place)

    def _check_keys(self, has_input: bool) -> None:
        config = self.keys.config
        if self.kind == "transformer" and not self.node:
            if self._template and self._mapping:
                self.place.error('a transformer has either "template" or "fieldMapping"; delete one')
            elif not (self._template or self._mapping or self._own_prompt):
                self.place.warn(f'"{self.id}" passes its task on unchanged; give it a template or a prompt')
        if has_input and not self.node:
            (self.node_place / "input").error('is the input of a "node", and the member names none')
        if config.examples and self.node and self.kind == "router":
            (self.config_place / "examples").warn(f'is not used: the node "{self.node}" chooses the route')
        if config.api_key_override:
            (self.config_place / "apiKeyOverride").warn(
                "is never used; delete it, and put the key in the credentials"
            )
        owners = {
            "routes": (config.routes, ("router",)),
            "defaultRoute": (config.default_route, ("router",)),
            "examples": (config.examples, ("router",)),
            "minConfidence": (config.min_confidence, ("router",)),
            "template": (config.template, ("transformer", "router")),
            "fieldMapping": (config.field_mapping, ("transformer",)),
            "mode": (config.mode, ("aggregator",)),
            "aggregationStrategy": (config.aggregation_strategy, ("aggregator",)),
        }
        for key, (value, kinds) in owners.items():
            if value and self.kind not in kinds:
                message = f'is not used: it belongs to a {kinds[0]}, and the type is "{self.kind}"'
                (self.config_place / key).warn(message)


def implied_kind(keys: MemberKeys) -> str:
    if keys.config.routes:
        return "router"
    return "transformer" if keys.config.template is not None or keys.config.field_mapping else "executor"


def _finite_number(raw: Any) -> float | None:
    try:
        number: float = msgspec.convert(raw, int | float, strict=False)
    except msgspec.ValidationError:
        return None
    return number if abs(number) < math.inf else None


def _plain_path(written: Any) -> str:
    return written if isinstance(written, str) and "{{" not in written else ""


def _default_input(
    context: Context, name: str, task: Task, scope: dict[str, Any], history: Any
) -> dict[str, Any]:
    """Build a node's input from the fields it declares. The task fills `message` or the one missing input."""
    fields = context.catalog.nodes[name].inputs
    given = {key: value for key, value in scope["result"].items() if key in fields}
    missing = [key for key, f in fields.items() if f.required and f.default is None and key not in given]
    if "message" in fields or not fields:
        given["message"] = task.message
    elif len(missing) == 1:
        given[missing[0]] = task.message
    return given | ({"history": history} if history and "history" in fields else {})
