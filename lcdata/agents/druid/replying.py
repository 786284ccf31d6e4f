"""A Druid's run with a message: cycles until it replies.

The model decides what it believes and what to do. Observations are stored verbatim, so a weak answer
loses no memory. Nothing is written until a cycle ends, and then in one transaction.
"""

from functools import partial
from typing import Any

from msgspec import Struct

from lcdata.agents.druid.cycles import Cycle, store_cycle
from lcdata.agents.druid.keys import DruidKeys
from lcdata.agents.druid.questions import only_asks
from lcdata.agents.druid.self_edit import SelfEdit
from lcdata.agents.druid.thinking import (
    MAX_OBSERVATION,
    bullet_lists,
    compile_model,
    has_tokens,
    new_id,
    recall,
    think,
)
from lcdata.agents.models import inner_node
from lcdata.catalog import Source
from lcdata.engine import Context
from lcdata.errors import LcdataError
from lcdata.executors.llm.history import abridged, describe_calls
from lcdata.executors.llm.tools import STATE_KEY, Toolbox
from lcdata.knowledge.graphs import open_graphs
from lcdata.providers.protocols import ToolCall
from lcdata.templates import to_text

REPLY, EDIT = "reply", "edit_self"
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


class _Belief(Struct):
    statement: str
    holds: bool = True


class _Reasoning(Struct):
    thought: str = ""
    beliefs: list[_Belief] = []
    action: str = REPLY
    input: dict[str, Any] | None = None


class Replier:
    def __init__(self, keys: DruidKeys, source: Source, toolbox: Toolbox) -> None:
        self._keys, self._toolbox = keys, toolbox
        self.model = compile_model(keys, source, REPLY)
        schema = _reasoning_schema(toolbox.names)
        self._think = compile_model(keys, source, "think", stream=False, structured_output=schema)

    async def run(
        self, context: Context, mind: str, prompt: str, tools: list[str], input: dict[str, Any]
    ) -> dict[str, Any]:
        """Return the node's output. `tools` has a prompt line for each tool."""
        graphs, message = await open_graphs(context.services), context.masked(input["message"])
        goal = context.masked(input.get("goal", "")).strip() or message
        actions = "\n".join([_THINK_PROMPT, *tools, _EDIT_PROMPT])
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
                begin = partial(self._begin_cycle, context, mind, cycle, past)
                # The journal of an earlier release has no names.
                cycle.id, cycle.recalled, *names = await context.remember(begin, list[Any])
                cycle.used = names
                for line in cycle.recalled:
                    context.tell_thought("memory", line, number)
                memory = _working_memory(cycle.recalled, past)
                known = "\n\n".join(filter(None, (called, memory)))
                arguments = await self._reason(context, cycle, f"{prompt}\n\n{actions}", known, number)
                context.tell_thought("action", cycle.action, number)
                if cycle.action != REPLY and number < self._keys.max_cycles and await has_tokens(context):
                    result = await self._act(context, cycle, arguments, input)
                else:
                    state = await self._answer(context, cycle, f"{prompt}\n\n{memory}", input, past)
                context.write_sent()
                store = partial(store_cycle, mind, self._keys.mind_size, cycle, number)
                revision = await context.remember(partial(graphs.database.write, store), int)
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
            "recalled": cycle.recalled,
            "history": [*input.get("history", ()), {"role": "user", "content": message}, answer],
        }

    async def _begin_cycle(self, context: Context, mind: str, cycle: Cycle, past: list[Cycle]) -> list[Any]:
        """Return an id for the cycle, the memories that it recalls, and then the name of each."""
        own = {f"Observation {earlier.id}" for earlier in past}
        recalled = await recall(context, self._keys, mind, cycle.observation, cycle.goal, own)
        return [new_id(), recalled.lines, *recalled.names]

    async def _reason(
        self, context: Context, cycle: Cycle, instructions: str, memory: str, number: int
    ) -> Any:
        """Fill in the cycle's thought, beliefs and action, and return the action's input."""
        goal = f"Goal: {cycle.goal[:MAX_OBSERVATION]}" * (cycle.goal != cycle.observation)
        seen = f"Observation, from {cycle.source}: {cycle.observation[:MAX_OBSERVATION]}"
        request = {"instructions": instructions, "message": "\n\n".join(filter(None, (memory, goal, seen)))}
        answer = _Reasoning()
        if await has_tokens(context):
            answer = await think(context, self._think, request, number, _Reasoning)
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
        if cycle.action in self._toolbox.names:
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
        if not await has_tokens(context):
            cycle.status, cycle.outcome = "unmet", "I have spent my token budget before the goal was met."
            context.emit("text", cycle.outcome)
            return {}
        if past:
            instructions += f"\n\n{cycle.source} gave: {cycle.observation[:MAX_OBSERVATION]}"
        history = input.get("history", [])[-_RECENT_TURNS:]
        request = {"instructions": instructions, "message": input["message"], "history": history}
        output = await context.call(self.model, request, id=REPLY, text="ours", subject=REPLY)
        cycle.outcome = context.masked(to_text(output.get("response")))
        match output.get("history"):
            case [*_, dict(last)] if STATE_KEY in last:
                return {STATE_KEY: last[STATE_KEY]}
        return {}


def _working_memory(recalled: list[str], past: list[Cycle]) -> str:
    done = [f"{c.source} gave {c.observation[:500]}; you chose {c.action} {c.outcome[:200]}" for c in past]
    return bullet_lists({"You remember, oldest first:": recalled, "So far:": done[-_RECENT_CYCLES:]})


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
