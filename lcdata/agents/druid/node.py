"""The `druid` node: an agent whose whole state is a knowledge graph.

With a message it replies. With none it works on its lasting goals.
"""

import sys
from collections.abc import Mapping
from functools import partial
from typing import Any

from lcdata import providers
from lcdata.agents.druid import goal_changes
from lcdata.agents.druid.goals import GIVEN_UP, MET
from lcdata.agents.druid.keys import DruidKeys
from lcdata.agents.druid.replying import EDIT, REPLY, Replier
from lcdata.agents.druid.thinking import new_id
from lcdata.agents.druid.working import Worker
from lcdata.agents.models import NodeWithModels
from lcdata.catalog import Field, Node, NodeType, Source
from lcdata.config.choices import Choice
from lcdata.config.credentials import Environment
from lcdata.engine import Context
from lcdata.errors import InputError, StepError
from lcdata.executors.llm.tools import Toolbox, answer_only, without_state
from lcdata.knowledge.graphs import check_graph_name, open_graphs
from lcdata.providers.uses import ProviderUse
from lcdata.templates import to_text

_MAX_GOAL_LENGTH = 1000


class Druid(NodeWithModels):
    Keys = DruidKeys
    example = {
        "system_prompt": "You remember what you are told. Answer briefly.",
        "input": {"message": {"type": "string", "required": True}},
    }
    inputs = {
        "message": Field(type="string", description="Without one, it works on its lasting goals"),
        "mind": Field(type="string", description="The graph that holds its state; else the node's name"),
        "goal": Field(type="string", description="Else the message"),
        "history": Field(type="[]message"),
        "add_goal": Field(type="string", description="A lasting goal, for runs with no message to work on"),
        "close_goal": Field(type="string", description="The words or the id of a lasting goal to close"),
        "close_as": Field(type="string", description='"met", or else "given up"'),
        "close_reason": Field(type="string", description="Why that goal is closed"),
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
        self._replier, self._worker = (
            Replier(keys, source, self._toolbox),
            Worker(keys, source, self._toolbox),
        )
        assert isinstance(self._replier.model.body, NodeType)
        self.models, self._tool_lines = [self._replier.model.body], list[str]()

    def link(self, nodes: Mapping[str, Node]) -> None:
        self._toolbox.link(nodes)
        tools = self._toolbox.offers(nodes)
        self._worker.link(tools)
        self._tool_lines = [f"- {t.name}: {t.description} Input: {to_text(t.parameters)}" for t in tools]

    def provider_uses(self, env: Environment) -> list[ProviderUse]:
        choice = providers.choose("embedding", Choice(), env)
        recall = ProviderUse("embedding", choice, optional=not env.defaults.embedding.provider)
        return super().provider_uses(env) + ([recall] if self._keys.meaning else [])

    async def execute(self, context: Context, input: dict[str, Any]) -> dict[str, Any]:
        mind, message = check_graph_name(input.get("mind") or context.node.name), input.get("message")
        if message is not None and not message.strip():
            raise StepError("there is nothing to think about: the message is empty", "empty_input")
        if message is None and input.get("goal"):
            raise InputError('"goal" is the goal of a "message"; for a lasting goal, use "add_goal"')
        report = await _change_goals(context, mind, input)
        if message is not None or report is None:
            prompt = await context.compute(
                lambda: self._prompt.render({"input": without_state(input)}).strip()
            )
            if message is not None:
                return await self._replier.run(context, mind, prompt, self._tool_lines, input)
            report = await self._worker.run(context, mind, prompt, self._tool_lines, input)
        context.emit("text", response := "\n".join(report.lines))
        return {
            "response": response,
            "goal_met": report.goal_met,
            "cycles": report.cycles,
            "mind": mind,
            "revision": report.revision,
            "recalled": report.recalled,
            "history": input.get("history", []),
        }


async def _change_goals(context: Context, mind: str, input: dict[str, Any]) -> goal_changes.Report | None:
    """Add and close the lasting goals that the input names. Returns None if it names none."""
    texts = {}
    for key in ("add_goal", "close_goal", "close_reason"):
        if input.get(key) is not None:
            texts[key] = " ".join(context.masked(input[key]).split())
            if len(texts[key]) > _MAX_GOAL_LENGTH or not (texts[key] or key == "close_reason"):
                raise InputError(f'"{key}" needs 1 to {_MAX_GOAL_LENGTH} characters')
    if (status := input.get("close_as") or GIVEN_UP) not in (MET, GIVEN_UP):
        raise InputError(f'"close_as" is "{MET}" or "{GIVEN_UP}"')
    if "close_goal" not in texts and (texts.get("close_reason") or input.get("close_as")):
        raise InputError('name the goal to close in "close_goal"')
    if not texts.keys() & {"add_goal", "close_goal"}:
        return None

    async def choose_id() -> str:
        return new_id()

    graphs, id = await open_graphs(context.services), await context.remember(choose_id, str)
    reason = texts.get("close_reason") or "The user closed it."
    edit = goal_changes.UserEdit(id, texts.get("add_goal", ""), texts.get("close_goal", ""), status, reason)
    context.write_sent()
    write = partial(graphs.database.write, partial(goal_changes.apply_edit, mind, edit))
    return await context.remember(write, goal_changes.Report)


def _observation(tool: Node, output: dict[str, Any]) -> str:
    return to_text(without_state(answer_only(output)))
