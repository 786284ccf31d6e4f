"""The `druid` node: an agent whose whole state is a knowledge graph.

The model decides what it believes and what to do. Observations are stored verbatim, so a weak answer
loses no memory. Nothing is written until a cycle ends, and then as one batch.
"""

import sys
import uuid
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from lcdata import providers
from lcdata.agents.druid.mind import RECALLED_TYPES, Cycle, as_memory, cycle_operations, stored_revision
from lcdata.agents.druid.questions import only_asks
from lcdata.agents.druid.self_edit import SelfEdit
from lcdata.agents.members import UNREADABLE_CODES
from lcdata.agents.models import MODEL_KEYS, NodeWithModels, inline_model, inner_node
from lcdata.catalog import Durable, Field, Node, NodeType, Source, about
from lcdata.config.choices import Choice
from lcdata.config.credentials import Environment
from lcdata.engine import Context
from lcdata.errors import LcdataError, NotFoundError, StepError
from lcdata.executors.llm.history import abridged, describe_calls
from lcdata.executors.llm.node import ModelKeys
from lcdata.executors.llm.tool_keys import ToolList
from lcdata.executors.llm.tools import STATE_KEY, Toolbox, answer_only, without_state
from lcdata.knowledge.graphs import Graphs, check_graph_name, open_graphs
from lcdata.providers.protocols import ToolCall
from lcdata.providers.uses import ProviderUse
from lcdata.templates import to_text

REPLY, EDIT = "reply", "edit_self"
MAX_OBSERVATION = 2000  # characters of an observation that go into a prompt
_MAX_BELIEFS, _RECENT_CYCLES, _RECENT_TURNS = 8, 4, 6
_THINK_PROMPT = """Think about what you observe, and answer in JSON.
"thought": one sentence.
"beliefs": the lasting facts that the observation tells you, each as a short "statement" with "holds": true. \
For a remembered belief that it shows to be wrong, repeat its words with "holds": false. \
A question tells none.
"action": one of these, with its "input":
- reply: answer the user, once the goal is met or nothing else would help."""
_EDIT_PROMPT = """- edit_self: only if told to behave differently from now on. \
Input: {"system_prompt": your new instructions}"""


class DruidKeys(ModelKeys, kw_only=True):
    system_prompt: str | None = None
    system_prompt_file: Annotated[str, about("A file in the node's folder; .j2 is Jinja2")] = ""
    temperature: Annotated[float, Meta(ge=0)] | None = None
    max_tokens: Annotated[int, Meta(ge=0)] | None = None
    tools: ToolList = []
    max_cycles: Annotated[int, Meta(ge=1, le=1000)] = 8
    token_budget: Annotated[int, Meta(ge=1)] | None = None
    working_memory: Annotated[int, Meta(ge=1, le=100), about("How many memories a cycle recalls")] = 8
    meaning: Annotated[bool, about("Recall by meaning too, with the environment's embedding model")] = True
    self_edit: Annotated[bool, about("Apply its edits to its own file, if its test cases pass")] = False
    durable: Durable = False


class _Belief(Struct):
    statement: str
    holds: bool = True


class _Reasoning(Struct):
    thought: str = ""
    beliefs: list[_Belief] = []
    action: str = REPLY
    input: dict[str, Any] | None = None


class Druid(NodeWithModels):
    Keys = DruidKeys
    example = {
        "system_prompt": "You remember what you are told. Answer briefly.",
        "input": {"message": {"type": "string", "required": True}},
    }
    inputs = {
        "message": Field(type="string", required=True),
        "mind": Field(type="string", description="The graph that holds its state; else the node's name"),
        "goal": Field(type="string", description="Else the message"),
        "history": Field(type="[]message"),
    }
    outputs = {
        **dict.fromkeys(("response", "mind"), "string"),
        **dict.fromkeys(("cycles", "revision"), "integer"),
        "goal_met": "boolean",
        "recalled": "[]string",
        "history": "[]message",
    }
    live_output = marks_writes = replays = True
    # A cycle is stored in one transaction, which a cancel cannot halve. A tool call protects itself.
    interruptible = True

    def __init__(self, keys: DruidKeys, source: Source) -> None:
        self._keys, place = keys, source.place
        text, at = source.text(keys.system_prompt, keys.system_prompt_file, "system_prompt")
        self._prompt = source.template(text, at, file=keys.system_prompt_file)
        self._toolbox = Toolbox(keys.tools, place / "tools", source, sys.maxsize, _observation)
        self.calls, self.waits, self.durable = self._toolbox.calls, self._toolbox.waits, keys.durable
        for name in self.calls.keys() & {REPLY, EDIT}:
            self.calls[name].error(f'"{name}" is the name of one of a druid\'s own actions')
        shared = {key: getattr(keys, key) for key in (*MODEL_KEYS, "temperature", "max_tokens")}
        self._reply = inline_model(source, REPLY, place, **shared)
        self._think = inline_model(
            source, "think", place, **shared, stream=False, structured_output=_reasoning_schema([*self.calls])
        )
        assert isinstance(self._reply.body, NodeType)
        self.models, self._actions = [self._reply.body], ""

    def link(self, nodes: Mapping[str, Node]) -> None:
        self._toolbox.link(nodes)
        tools = [nodes[name] for name in self.calls if name in nodes]
        lines = [f"- {n.name}: {n.description} Input: {to_text(self._toolbox.parameters(n))}" for n in tools]
        self._actions = "\n".join([_THINK_PROMPT, *lines, _EDIT_PROMPT])

    def provider_uses(self, env: Environment) -> list[ProviderUse]:
        choice = providers.choose("embedding", Choice(), env)
        recall = ProviderUse("embedding", choice, optional=not env.defaults.embedding.provider)
        return super().provider_uses(env) + ([recall] if self._keys.meaning else [])

    async def execute(self, context: Context, input: dict[str, Any]) -> dict[str, Any]:
        mind = check_graph_name(input.get("mind") or context.node.name)
        message = context.masked(input["message"])
        if not message.strip():
            raise StepError("there is nothing to think about: the message is empty", "empty_input")
        graphs = await open_graphs(context.services)
        goal = context.masked(input.get("goal", "")).strip() or message
        prompt = (await context.compute(lambda: self._prompt.render({"input": without_state(input)}))).strip()
        # An interrupted cycle is not stored, so only the history knows of the call that it made.
        recent = input.get("history", [])[-_RECENT_TURNS:]
        called = await context.compute(lambda: describe_calls([abridged(turn) for turn in recent]))
        past: list[Cycle] = []
        cycle = Cycle(goal=goal, observation=message, source="user")
        context.tell_thought("goal", goal, 1)
        with context.budget(self._keys.token_budget):
            while True:
                number = len(past) + 1
                context.tell_thought("observation", cycle.observation[:MAX_OBSERVATION], number)
                begin = partial(self._begin_cycle, context, graphs, mind, cycle, past)
                cycle.id, recalled = await context.remember(begin, tuple[str, list[str]])
                memory = _working_memory(recalled, past)
                known = "\n\n".join(filter(None, (called, memory)))
                arguments = await self._reason(context, cycle, f"{prompt}\n\n{self._actions}", known, number)
                context.tell_thought("action", cycle.action, number)
                if cycle.action != REPLY and number < self._keys.max_cycles and await _has_tokens(context):
                    result = await self._act(context, cycle, arguments, input)
                else:
                    state = await self._answer(context, cycle, f"{prompt}\n\n{memory}", input, past)
                context.write_sent()
                store = partial(_store, graphs, mind, cycle, number, context.is_replaying)
                revision = await context.remember(store, int)
                if cycle.status != "open":
                    break
                past.append(cycle)
                after = f"Action {cycle.id}"
                cycle = Cycle(goal=goal, after=after, observation=result, source=cycle.action)
        answer = {"role": "assistant", "content": cycle.outcome} | state
        return {
            "response": cycle.outcome,
            "goal_met": cycle.status == "met",
            "cycles": number,
            "mind": mind,
            "revision": revision,
            "recalled": recalled,
            "history": [*input.get("history", ()), {"role": "user", "content": message}, answer],
        }

    async def _begin_cycle(
        self, context: Context, graphs: Graphs, mind: str, cycle: Cycle, past: list[Cycle]
    ) -> tuple[str, list[str]]:
        """Return an id for the cycle, and the memories that it recalls."""
        return uuid.uuid4().hex[:12], await self._recall(context, graphs, mind, cycle, past)

    async def _recall(
        self, context: Context, graphs: Graphs, mind: str, cycle: Cycle, past: list[Cycle]
    ) -> list[str]:
        limit, choice = self._keys.working_memory, Choice() if self._keys.meaning else None
        query = " ".join(dict.fromkeys((cycle.observation[:500], cycle.goal[:500])))
        try:
            found = await graphs.search(mind, query, limit * 4, context.env, choice, RECALLED_TYPES, context)
        except NotFoundError:
            return []
        # Skip earlier copies of this observation, and this run's own cycles, which the prompt has already.
        own = {f"Observation {earlier.id}" for earlier in past}
        nodes = [n for n, _ in found if n.name not in own and n.description != cycle.observation.strip()]
        best = list({as_memory(node): node.id for node in nodes}.items())[:limit]
        return [memory for memory, _ in sorted(best, key=lambda pair: pair[1])]

    async def _reason(
        self, context: Context, cycle: Cycle, instructions: str, memory: str, number: int
    ) -> Any:
        """Fill in the cycle's thought, beliefs and action, and return the action's input."""
        goal = f"Goal: {cycle.goal[:MAX_OBSERVATION]}" * (cycle.goal != cycle.observation)
        seen = f"Observation, from {cycle.source}: {cycle.observation[:MAX_OBSERVATION]}"
        request = {"instructions": instructions, "message": "\n\n".join(filter(None, (memory, goal, seen)))}
        answer = _Reasoning()
        try:
            if await _has_tokens(context):
                answer = msgspec.convert(
                    await context.call(self._think, request, id="think", subject=number), _Reasoning
                )
        except msgspec.ValidationError as error:  # a mock's output is not checked against the schema
            raise StepError(f'the output of "think" does not fit: {error}', UNREADABLE_CODES[0]) from None
        except StepError as error:
            if error.code not in (*UNREADABLE_CODES, "token_budget"):
                raise
        cycle.thought, cycle.action = context.masked(answer.thought), answer.action
        if cycle.action == EDIT and not answer.input:  # a small model picks it with nothing to propose
            cycle.action = REPLY
        if cycle.thought:
            context.tell_thought("reasoning", cycle.thought, number)
        # A question is no evidence, whatever the model says. A tool's result is, however it is worded.
        if answer.beliefs and number == 1 and await context.compute(lambda: only_asks(cycle.observation)):
            answer.beliefs = []
        for belief in answer.beliefs[:_MAX_BELIEFS]:
            statement, holds = context.masked(belief.statement), belief.holds
            cycle.beliefs[statement] = holds
            context.tell_thought("belief" if holds else "doubt", statement, number)
        return answer.input or {}

    async def _act(
        self, context: Context, cycle: Cycle, arguments: dict[str, Any], input: dict[str, Any]
    ) -> str:
        """Run the cycle's action and return the next observation, which is the error text if it fails."""
        cycle.outcome = context.masked(to_text(arguments))
        if cycle.action in self.calls:
            return (await self._toolbox.call(context, ToolCall("", cycle.action, arguments), input)).content
        try:
            if not self._keys.self_edit:
                return 'The edit is noted and not applied, since "self_edit" is off. Now reply.'
            context.write_sent()
            await context.call(inner_node(context, EDIT, SelfEdit(context)), arguments, id=EDIT)
            return "The edit is applied, from the next run on. Now reply."
        except LcdataError as error:
            prefix = "The edit is not applied" if cycle.action == EDIT else "Error"
            return context.masked(f"{prefix}: {error}")

    async def _answer(
        self, context: Context, cycle: Cycle, instructions: str, input: dict[str, Any], past: list[Cycle]
    ) -> dict[str, Any]:
        """Fill in the cycle's outcome, and return the provider's state for its message in the history."""
        cycle.status, cycle.action = "met" if cycle.action == REPLY else "unmet", REPLY
        if not await _has_tokens(context):
            cycle.status, cycle.outcome = "unmet", "I have spent my token budget before the goal was met."
            context.emit("text", cycle.outcome)
            return {}
        if past:
            instructions += f"\n\n{cycle.source} gave: {cycle.observation[:MAX_OBSERVATION]}"
        history = input.get("history", [])[-_RECENT_TURNS:]
        request = {"instructions": instructions, "message": input["message"], "history": history}
        output = await context.call(self._reply, request, id=REPLY, text="ours", subject=REPLY)
        cycle.outcome = context.masked(to_text(output.get("response")))
        match output.get("history"):
            case [*_, dict(last)] if STATE_KEY in last:
                return {STATE_KEY: last[STATE_KEY]}
        return {}


async def _store(graphs: Graphs, mind: str, cycle: Cycle, number: int, may_be_stored: bool) -> int:
    """Write the cycle to the mind, unless an earlier process did so just before it stopped."""
    with suppress(NotFoundError):
        if may_be_stored and (stored := await graphs.read(mind, partial(stored_revision, cycle=cycle))):
            return stored
    written = await graphs.apply(mind, cycle_operations(cycle), f"cycle {number}: {cycle.action}")
    return int(written["revision"])


def _observation(tool: Node, output: dict[str, Any]) -> str:
    return to_text(without_state(answer_only(output)))


def _working_memory(recalled: list[str], past: list[Cycle]) -> str:
    done = [f"{c.source} gave {c.observation[:500]}; you chose {c.action} {c.outcome[:200]}" for c in past]
    sections = {"You remember, oldest first:": recalled, "So far:": done[-_RECENT_CYCLES:]}
    return "\n\n".join("\n- ".join([title, *lines]) for title, lines in sections.items() if lines)


def _reasoning_schema(tools: list[str]) -> dict[str, Any]:
    parts = {"statement": {"type": "string"}, "holds": {"type": "boolean"}}
    belief = {"type": "object", "properties": parts, "required": list(parts)}
    fields = {
        "thought": {"type": "string"},
        "beliefs": {"type": "array", "items": belief},
        "action": {"type": "string", "enum": [*dict.fromkeys([REPLY, *tools, EDIT])]},
        "input": {"type": "object"},
    }
    return {"type": "object", "properties": fields, "required": ["thought", "beliefs", "action"]}


async def _has_tokens(context: Context) -> bool:
    async def check() -> bool:
        try:
            context.check_budget()
        except StepError as error:
            if error.code != "token_budget":
                raise
            return False
        return True

    # A replay starts with all that was ever spent, and would otherwise stop too early.
    return await context.remember(check, bool)
