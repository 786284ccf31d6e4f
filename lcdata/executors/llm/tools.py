"""Nodes as a model's tools: how they are described and called.

- A model can call only the nodes that are listed, and never sees or sets a bound input.
- Every call gets a result. A failure is reported to the model, and does not fail the step.
- In a conversation, a call's entry in the history is true at every moment, since the turn may end at any.
"""

import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import msgspec
import trio
from msgspec.structs import replace

from lcdata._core.masking import MASK
from lcdata._core.offload import charge
from lcdata.catalog import Catalog, Node, NodeType, Source, object_schema, reachable
from lcdata.config.documents import Place, encode_json
from lcdata.engine import Context, Writes, preparing_call
from lcdata.errors import InputError, LcdataError, StepError, did_you_mean
from lcdata.executors.llm.approval import refusal
from lcdata.executors.llm.tool_keys import ListedTool, ToolList
from lcdata.executors.provider_node import provider_kind
from lcdata.providers.protocols import Tool, ToolCall, ToolResult
from lcdata.templates import to_text

STATE_KEY = "provider_state"  # of an assistant's message in a history
MAX_RESULT = 30_000  # characters
UNFINISHED = "Error: this call did not finish, and may have taken effect."
_UNFINISHED_READ = "Error: this call did not finish."
_INTERRUPTED = "Error: this call was interrupted, and had no effect."
_IN_DOUBT = "\nThe call had begun, and may have taken effect."
_BAD_BINDING = "this tool cannot be used now, whatever its arguments"
_MAX_SHOWN_ARGUMENTS = 19_000  # characters, so that a wait's prompt has room to say that they were cut
_VALUE_COST = 32
_MAX_CONCURRENT_CALLS = 16
_TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")

ResultText = Callable[[Node, dict[str, Any]], str]


def _as_json(node: Node, output: dict[str, Any]) -> str:
    if provider_kind(node) == "llm":
        output = answer_only(output)
    return encode_json(without_state(output), partial(msgspec.json.encode, enc_hook=str)).decode()


class Toolbox:
    """The `tools` at `place`. An `input` below is that of the node whose file lists them."""

    def __init__(
        self,
        written: ToolList,
        place: Place,
        source: Source,
        max_result: int = MAX_RESULT,
        result_text: ResultText = _as_json,
    ) -> None:
        self._max_result, self._result_text = max_result, result_text
        self._tools: dict[str, ListedTool] = {}
        for index, entry in enumerate(written):
            tool = ListedTool(entry, place / index, source, self._tools)
            if self._tools.setdefault(tool_name(tool.name), tool).keys != tool.keys:
                tool.name_place.error(f'"{tool.name}" is listed twice, with different settings; keep one')
        self.calls = {tool.name: tool.name_place for tool in self._tools.values() if not tool.inline}
        self.names = [tool.name for tool in self._tools.values()]
        self.waits = any(tool.keys.approve for tool in self._tools.values())
        self.reads_input = any(t.bound.reads or (t.say and t.say.references) for t in self._tools.values())

    def link(self, nodes: Mapping[str, Node]) -> None:
        for tool in self._tools.values():
            tool.link(nodes)

    def describe(self, catalog: Catalog) -> tuple[Tool, ...]:
        return tuple(_offer(tool, catalog.nodes, name) for name, tool in self._tools.items())

    def offers(self, nodes: Mapping[str, Node]) -> list[Tool]:
        """As `describe`, but under `names`, and without the tools that `nodes` lacks."""
        usable = (tool for tool in self._tools.values() if tool.inline or tool.name in nodes)
        return [_offer(tool, nodes, tool.name) for tool in usable]

    def earlier_results(self, context: Context) -> tuple[ToolResult, ...]:
        """In an error handler or fallback, return the writes that the failed step made with these tools."""
        results = []
        for index, call in enumerate(context.earlier_calls(self.calls)):
            node, finished = context.catalog.nodes[call["node"]], call["finished"]
            text = self._result_text(node, call["output"]) if finished else UNFINISHED
            name = tool_name(node.name)
            made = ToolCall(f"e{index:08}", name, self._tools[name].unbound(call["input"]))
            results.append(ToolResult(made, truncated(text, self._max_result), not finished))
        return tuple(results)

    async def run(
        self, context: Context, calls: Sequence[ToolCall], input: dict[str, Any]
    ) -> tuple[ToolResult, ...]:
        """Run the calls concurrently, and return their results in the order of the calls.

        Those that set a conversation's state go first, one at a time, since the others may read it.
        """
        results: dict[int, ToolResult] = {}
        for index, call in enumerate(calls):
            tool = self._tools.get(tool_name(call.name))
            if tool and tool.callee(context.catalog.nodes).conversation_operation == "set":
                results[index] = await self.call(context, call, input)
        waiting = ((index, call) for index, call in enumerate(calls) if index not in results)

        async def work() -> None:
            for index, call in waiting:
                results[index] = await self.call(context, call, input)

        async with trio.open_nursery() as nursery:
            for _ in calls[:_MAX_CONCURRENT_CALLS]:
                nursery.start_soon(work)
        return tuple(results[index] for index in range(len(calls)))

    async def call(self, context: Context, call: ToolCall, input: dict[str, Any]) -> ToolResult:
        """Run one call. A conversation is told of it, and of how it ends even if that is by a cancel."""
        # Vendors reject a call in the history whose name is not a valid tool name.
        name, conversation = tool_name(call.name), context.services.conversation
        tool = self._tools.get(name)
        arguments = tool.unbound(call.arguments) if tool else call.arguments
        may_write = tool is not None and tool.callee(context.catalog.nodes).name not in context.catalog.pure
        entry = {"name": name, "arguments": arguments, "failed": True}
        entry["result"], filler = UNFINISHED if may_write else _UNFINISHED_READ, ""
        if conversation is not None:
            entry["arguments"] = await context.compute(_shown, context, tool, arguments)
            filler = await _filler(context, tool, input)

        async def record(text: Callable[[], str], failed: bool) -> None:
            with trio.CancelScope(shield=True):  # a write may have ended after an interruption
                # Masked first, since half a secret would pass the mask.
                entry["result"] = truncated(
                    await context.compute(lambda: context.masked(text())), self._max_result
                )
            if not failed:
                del entry["failed"]

        async with conversation.calling_tool(context, entry, filler) if conversation else nullcontext():
            if tool is None:
                fault = f'there is no tool "{call.name:.100}"{did_you_mean(call.name, self._tools)}'
                await record(lambda: f"Error: {fault}", True)
            elif call.fault:
                await record(lambda: f"Error: {call.fault}", True)
            elif tool.keys.approve and (refused := await _ask_approval(context, tool, arguments)):
                await record(partial(str, refused), True)
            else:
                node, attempts = tool.callee(context.catalog.nodes), list[Writes]()
                try:
                    output = await _run_tool(context, tool, arguments, input, attempts)
                except LcdataError as error:
                    await record(partial("Error: {}".format, error), True)
                    was_cut = error.code in ("timeout", "step_cancelled")
                    if attempts or (was_cut and _has_unrecorded_effects(context.catalog, node)):
                        entry["result"] = f"{entry['result']}{_IN_DOUBT}"
                except BaseException:
                    if attempts and attempts[0].completed:  # cancelled while a large output was recorded
                        await record(partial(self._result_text, node, attempts[0].output), False)
                    elif not attempts and not _has_unrecorded_effects(context.catalog, node):
                        entry["result"] = _INTERRUPTED
                    raise
                else:
                    await record(partial(self._result_text, node, output), False)
        made = replace(call, name=name, arguments=arguments)
        return ToolResult(made, str(entry["result"]), "failed" in entry)


def _offer(tool: ListedTool, nodes: Mapping[str, Node], name: str) -> Tool:
    """Return what a model is told of the tool: its description, and the arguments that it may give."""
    node = tool.callee(nodes)
    inputs = tool.unbound(node.inputs)
    if provider_kind(node) == "llm" and "history" not in node.written.get("input", ()):
        inputs.pop("history", None)
    return Tool(name, tool.keys.description or node.description or node.name, object_schema(inputs))


async def _ask_approval(context: Context, tool: ListedTool, arguments: dict[str, Any]) -> str | None:
    """Return why the call is not to be made, if it is not. Nobody is asked about a call that must fail."""
    try:
        await context.compute(tool.check_arguments, tool.callee(context.catalog.nodes), arguments)
    except InputError as error:
        return f"Error: {error}"
    shown = await context.compute(lambda: to_text(_shown(context, tool, arguments)))
    return await refusal(context, tool, arguments, truncated(shown, _MAX_SHOWN_ARGUMENTS))


async def _run_tool(
    context: Context,
    tool: ListedTool,
    arguments: dict[str, Any],
    input: dict[str, Any],
    attempts: list[Writes],
) -> dict[str, Any]:
    bound = {}
    if tool.bound.members:
        try:
            with preparing_call(tool.name, arguments):
                bound = await context.compute(tool.bound.get, {"input": input})
            tool.check(tool.callee(context.catalog.nodes), bound)
        except LcdataError as error:  # its text may quote the value, and the model could not correct it
            context.warn(f'"{context.node.name}": the "input" of its tool "{tool.name}" failed: {error}')
            raise StepError(_BAD_BINDING) from None
    return await context.call(
        tool.callee(context.catalog.nodes),
        arguments | bound,
        id=tool.name,
        limits=tool.limits,
        attempts=attempts,
        on_interrupt=tool.keys.on_interrupt,
        subject=arguments,  # a bound input may differ in a replay, as a secret does
    )


async def _filler(context: Context, tool: ListedTool | None, input: dict[str, Any]) -> str:
    if tool is None or tool.say is None:
        return ""
    try:
        return (await context.compute(tool.say.render, {"input": input})).strip()
    except LcdataError as error:  # the tool must go on
        context.warn(f'"{context.node.name}": the "say" of its tool "{tool.name}" failed: {error}')
        return ""


def _has_unrecorded_effects(catalog: Catalog, tool: Node) -> bool:
    """Whether the tool can have an idempotent effect, of which the engine keeps no record."""
    if isinstance(tool.body, NodeType) and tool.body.interruptible and not tool.body.calls:
        return False
    impure = (node for node in reachable(catalog, tool) if node.name not in catalog.pure)
    return any(node.idempotent or node.effect == "idempotent" for node in impure)


def _shown(context: Context, tool: ListedTool | None, arguments: dict[str, Any]) -> Any:
    secrets = tool.callee(context.catalog.nodes).secret_inputs if tool else ()
    return _masked(context, {key: MASK if key in secrets else value for key, value in arguments.items()})


def _masked(context: Context, value: Any) -> Any:
    charge(_VALUE_COST)
    if isinstance(value, list):
        return [_masked(context, item) for item in value]
    if isinstance(value, dict):
        return {context.masked(key): _masked(context, item) for key, item in value.items()}
    return context.masked(value) if isinstance(value, str) else value


def truncated(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}\n[cut off; the whole has {len(text)} characters]"


def answer_only(output: Mapping[str, Any]) -> dict[str, Any]:
    """Return an llm node's output without `usage`, and without `history`, which repeats the answer."""
    return {name: value for name, value in output.items() if name not in ("history", "usage")}


def without_state(value: Any) -> Any:
    """Return `value` without the providers' state of any history in it, for a model to read as text."""
    if type(value) is list:
        charge(_VALUE_COST)
        return [without_state(item) for item in value]
    if type(value) is dict:
        charge(_VALUE_COST * (1 + len(value)))
        hidden = STATE_KEY if value.get("role") == "assistant" else None
        return {k: v if type(v) is str else without_state(v) for k, v in value.items() if k != hidden}
    charge(_VALUE_COST)
    return value


def tool_name(node: str) -> str:
    """Return a name for `node` that every vendor accepts. A checksum keeps `a.b` apart from `a_b`."""
    if _TOOL_NAME.fullmatch(node):
        return node
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', node)[:55]}_{zlib.crc32(node.encode()):08x}"
