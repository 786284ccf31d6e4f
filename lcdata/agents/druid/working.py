"""A Druid's run with no message: cycles of work on its lasting goals.

The model sees one goal, and chooses one action for it. Code chooses the goal and keeps its state.
"""

import hashlib
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from lcdata.agents.druid import long_term
from lcdata.agents.druid.goal_changes import Report, Turn, Work, announce_call, store_work, take_turn
from lcdata.agents.druid.goals import GIVEN_UP, MET, Goals
from lcdata.agents.druid.keys import DruidKeys
from lcdata.agents.druid.thinking import (
    MAX_OBSERVATION,
    Recalled,
    bullet_lists,
    compile_model,
    has_tokens,
    recall,
    think,
)
from lcdata.catalog import Node, Source
from lcdata.engine import Context
from lcdata.executors.llm.tools import Toolbox
from lcdata.knowledge.graphs import open_graphs
from lcdata.providers.protocols import Tool, ToolCall
from lcdata.store.database import Connection
from lcdata.store.graphs.rows import key_of
from lcdata.templates import to_text

T = TypeVar("T")

# With a space, these cannot be the names of tools.
SPLIT, FINISH, GIVE_UP = "split goal", "goal met", "give up"
LOST_AFTER = 3600  # seconds from the start of a call until its run is taken for lost, unless that is durable
_MAX_DEPTH, _MAX_STEPS, _MAX_STEP_LENGTH = 2, 8, 300
_STEPS = {"type": "array", "items": {"type": "string"}, "maxItems": _MAX_STEPS}
_PROMPT = """Work on your goal, one action at a time, and answer in JSON.
"thought": one sentence that says why you choose the action.
"action": one of these:"""
_SPLIT_PROMPT = f'- {SPLIT}: if the goal needs several actions. List them in order in "steps".'
_CLOSE_PROMPT = f"""- {FINISH}: if what you did so far has met the goal.
- {GIVE_UP}: if the goal cannot be met."""


class _Decision(Struct):
    thought: str = ""
    action: str = ""
    input: dict[str, Any] | None = None
    steps: list[str] | None = None


class Worker:
    def __init__(self, keys: DruidKeys, source: Source, toolbox: Toolbox) -> None:
        self._keys, self._toolbox = keys, toolbox
        self._compile = partial(compile_model, keys, source, "think", stream=False)
        self._details: dict[str, tuple[Node, list[str]]] = {}
        schemas = {may_split: _schema(toolbox.names, may_split) for may_split in (True, False)}
        self._models = {
            may_split: self._compile(unchecked="thought", structured_output=schema)
            for may_split, schema in schemas.items()
        }

    def link(self, tools: list[Tool]) -> None:
        """Prepare, for each action that needs more than its name, a model that gives just that."""

        def model(field: str, schema: dict[str, Any]) -> Node:
            return self._compile(
                structured_output={"type": "object", "properties": {field: schema}, "required": [field]}
            )

        self._details = {SPLIT: (model("steps", _STEPS | {"minItems": 2}), [])}
        for tool in tools:
            if required := tool.parameters.get("required"):
                self._details[tool.name] = model("input", tool.parameters), required

    async def run(
        self, context: Context, mind: str, prompt: str, tools: list[str], input: dict[str, Any]
    ) -> Report:
        """Work until a budget is spent, or no goal is left. `tools` has a prompt line for each tool."""
        total, overtaken = Report(), set[str]()
        with context.budget(self._keys.token_budget):
            while total.cycles < self._keys.max_cycles and await has_tokens(context):
                turn = await context.remember(partial(self._take_turn, context, mind, overtaken), Turn)
                _add_report(context, total, turn.report)
                if not turn.path:
                    break
                context.write_sent()
                total.cycles += 1
                goal = turn.path[-1]
                context.tell_thought("goal", goal.text, total.cycles)
                search = partial(recall, context, self._keys, mind, goal.text, turn.path[0].text, ())
                recalled = await context.remember(search, Recalled)
                total.recalled = recalled.lines
                decision = await self._decide(context, turn, recalled, prompt, tools, total.cycles)
                work, report = Work(recalled=recalled, thought=decision.thought, action=decision.action), None
                if await self._act(context, mind, turn, decision, work, input):
                    _tell_result(context, work, total.cycles)
                    store = partial(store_work, mind, self._keys.mind_size, turn, work)
                    report = await _write(context, store, Report | None)
                if report is None:
                    overtaken.add(turn.path[0].id)
                    report = Report([f"Left to another run, or closed meanwhile: {goal.text}"])
                    total.lines += report.lines
                else:
                    total.lines += [f"{goal.text}: {work.action or 'no action'}"] * (not report.lines)
                    _add_report(context, total, report)
        total.lines = total.lines or ["There is no goal to work on."]
        return total

    async def _take_turn(self, context: Context, mind: str, skipped: set[str]) -> Turn:
        def read(db: Connection) -> tuple[Goals, int]:
            rows = long_term.existing(db, mind)
            return Goals(rows), rows.graph.revision if rows else 0

        database = (await open_graphs(context.services)).database
        goals, revision = await database.read(read)
        if not goals.open_roots():
            return Turn("", Report(revision=revision))
        calls = [call for root in goals.open_roots() if (call := goals.path_to_next(root)[-1].call)]
        old = [call for call in calls if time.time() - call.since > LOST_AFTER]
        lost = [call.cycle for call in old if not await context.services.will_go_on(call.run_id)]
        return await database.write(partial(take_turn, mind, self._keys.max_goal_cycles, skipped, lost))

    async def _decide(
        self, context: Context, turn: Turn, recalled: Recalled, prompt: str, tools: list[str], number: int
    ) -> _Decision:
        for line in recalled.lines:
            context.tell_thought("memory", line, number)
        *parents, goal = turn.path
        # Subgoals would not know of the writes that their parent has made, and could repeat them.
        may_split = len(parents) < _MAX_DEPTH and not goal.wrote
        actions = "\n".join([_PROMPT, *[_SPLIT_PROMPT] * may_split, *tools, _CLOSE_PROMPT])
        sections = {
            "You remember, oldest first:": recalled.lines,
            "Your goal is one step of:": [parent.text for parent in parents],
            "Steps that are done:": turn.done[-_MAX_STEPS:],
            "What you did for your goal so far:": goal.notes or ["Nothing yet."],
        }
        message = f"{bullet_lists(sections)}\n\nYour goal: {goal.text}"
        request = {"instructions": f"{prompt}\n\n{actions}".strip(), "message": message}
        decision = await think(context, self._models[may_split], request, number, _Decision)
        if decision.action in self._details:  # a small model often names an action, and no more
            model, required = self._details[decision.action]
            field = "steps" if decision.action == SPLIT else "input"
            if not getattr(decision, field) or set(required) - set(decision.input or ()):
                ask = f'Give the "{field}" of the action "{decision.action}" for your goal, in JSON.'
                request["instructions"] = "\n".join([prompt, *tools, ask]).strip()
                details = await think(context, model, request, [number, field], _Decision)
                decision.steps, decision.input = details.steps, details.input
        decision.thought = context.masked(decision.thought)
        if decision.thought:
            context.tell_thought("reasoning", decision.thought, number)
        if decision.action:
            context.tell_thought("action", decision.action, number)
        return decision

    async def _act(
        self, context: Context, mind: str, turn: Turn, decision: _Decision, work: Work, input: dict[str, Any]
    ) -> bool:
        """Fill in `work` with what the action did. Returns False if another run has got ahead of this one."""
        if work.action in self._toolbox.names:
            return await self._call(context, mind, turn, decision.input or {}, work, input)
        if work.action in (FINISH, GIVE_UP):
            work.status = MET if work.action == FINISH else GIVEN_UP
        elif work.action == SPLIT:
            _split(turn, [context.masked(step) for step in decision.steps or ()], work)
        else:
            work.result = "The answer could not be read."
        return True

    async def _call(
        self,
        context: Context,
        mind: str,
        turn: Turn,
        arguments: dict[str, Any],
        work: Work,
        input: dict[str, Any],
    ) -> bool:
        tool, earlier = work.action, turn.path[-1].digests
        work.arguments, may_write = context.masked(to_text(arguments)), tool not in context.catalog.pure
        if may_write:
            if _digest(tool, arguments) in earlier:
                work.result = f'Not done again, since you have done it. If that is enough, choose "{FINISH}".'
                return True
            if not await _write(context, partial(announce_call, mind, turn, tool, context.run_id), bool):
                return False
        result = await self._toolbox.call(context, ToolCall("", tool, arguments), input)
        work.result, work.called = result.content, True
        digest = _digest(tool, arguments) if may_write else _digest(tool, arguments, result.content)
        work.progress = not result.failed and digest not in earlier
        if work.progress or (may_write and "may have taken effect" in result.content):
            work.digest, work.wrote = digest, may_write
        return True


def _split(turn: Turn, proposed: list[str], work: Work) -> None:
    texts = (" ".join(step.split())[:_MAX_STEP_LENGTH] for step in proposed)
    known = {key_of(text) for text in ("", *turn.done, *(goal.text for goal in turn.path))}
    steps = [text for key, text in {key_of(text): text for text in texts}.items() if key not in known]
    if 2 <= len(steps) <= _MAX_STEPS:
        work.steps, work.arguments, work.progress = steps, "; ".join(steps), True
    else:
        work.result = f'Not split: "steps" needs 2 to {_MAX_STEPS} new steps.'


def _digest(*call: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(call, order="sorted")).hexdigest()[:16]


async def _write(context: Context, change: Callable[[Connection], T], kind: Any) -> T:
    database = (await open_graphs(context.services)).database
    return await context.remember(partial(database.write, change), kind)


def _tell_result(context: Context, work: Work, number: int) -> None:
    if work.result:
        context.tell_thought("observation", work.result[:MAX_OBSERVATION], number)
    for step in work.steps:
        context.tell_thought("subgoal", step, number)


def _add_report(context: Context, total: Report, report: Report) -> None:
    for line in report.lines:
        context.tell_thought("closed", line, max(total.cycles, 1))
    total.lines += report.lines
    total.revision, total.goal_met = report.revision, total.goal_met or report.goal_met


def _schema(tools: list[str], may_split: bool) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "thought": {"type": "string", "maxLength": 160},  # or a small model does not stop
        "action": {"type": "string", "enum": [*[SPLIT] * may_split, *tools, FINISH, GIVE_UP]},
    }
    if may_split:
        fields["steps"] = _STEPS
    if tools:
        fields["input"] = {"type": "object"}
    return {"type": "object", "properties": fields, "required": ["thought", "action"]}
