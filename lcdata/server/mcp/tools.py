"""Nodes as the tools of an MCP server, whatever carries it. It imports the SDK."""

from collections.abc import Awaitable, Callable
from itertools import count, groupby
from typing import Any

import msgspec
import trio
from jsonschema import Draft202012Validator
from mcp import MCPError, ServerSession, types
from mcp.server import Server, ServerRequestContext
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from lcdata import __version__
from lcdata._core.faults import report_fault
from lcdata._core.masking import Mask
from lcdata.catalog import Catalog, summary
from lcdata.config.documents import check_depth, decode_json, encode_json
from lcdata.engine import Event, EventLog
from lcdata.errors import InputError, LcdataError, did_you_mean
from lcdata.executors.llm.tools import tool_name
from lcdata.runtime import Runtime
from lcdata.runtime.registry import RunHandle, committed_record
from lcdata.server.auth.rights import permits
from lcdata.server.auth.tokens import Caller

Start = Callable[[str, dict[str, Any]], Awaitable[RunHandle]]


class _Ending(msgspec.Struct):
    status: str
    output: dict[str, Any] | None = None
    error: str | None = None


def tool_server(runtime: Runtime, caller: Caller, start: Start, **options: Any) -> Server[Any]:
    """A server of the nodes that the caller may use, as they are at each request."""
    versions, mask = runtime.workspace, runtime.services.mask

    def may_use(name: str) -> bool:
        return permits(caller, node=name)

    async def list_tools(context: ServerRequestContext[Any], _: object) -> types.ListToolsResult:
        nodes = [(name, catalog) for name, catalog in versions.serving.items() if may_use(name)]
        tools = await trio.to_thread.run_sync(lambda: [_tool(*node, mask) for node in sorted(nodes)])
        return types.ListToolsResult(tools=tools)

    async def call_tool(
        context: ServerRequestContext[Any], asked: types.CallToolRequestParams
    ) -> types.CallToolResult:
        try:
            return await run_tool(context, asked)
        except MCPError:
            raise
        except Exception as error:  # the SDK would send the client its text, unmasked
            report_fault("request", error, mask)
            return _failure("unexpected fault; the server's log has it")

    async def run_tool(
        context: ServerRequestContext[Any], asked: types.CallToolRequestParams
    ) -> types.CallToolResult:
        known = filter(may_use, [*versions.serving, *versions.newest.broken])
        names = {tool_name(name): name for name in known}
        if (name := names.get(asked.name)) is None:
            hint = did_you_mean(asked.name, names)
            raise MCPError(types.INVALID_PARAMS, f'there is no tool "{asked.name:.100}"{hint}')
        catalog = versions.catalog_for(name)
        try:
            run = await start(name, await trio.to_thread.run_sync(tool_input, asked.arguments or {}))
        except LcdataError as error:
            return _failure(mask.text(str(error).replace(f"{versions.folder}/", "")))
        try:
            if (context.meta or {}).get("progress_token") is not None:
                await _report(run.log, context.session)
            await run.finished.wait()
        finally:
            if not run.finished.is_set():
                run.stop()
        schema = _output_schema(catalog.outputs[name].schema()) if name in catalog.outputs else {}
        result = await trio.to_thread.run_sync(_result, await committed_record(run), schema)
        result.meta = {"lcdata/run_id": run.id}
        return result

    return Server(
        "lcdata",
        version=__version__,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        get_tool_input_schema=lambda name: None,  # no input travels in a header; else each call lists all
        **options,
    )


def _tool(name: str, catalog: Catalog, mask: Mask) -> types.Tool:
    shown = summary(catalog, name, mask)
    return types.Tool(
        name=tool_name(name),
        title=name,
        description=shown["description"] or f'Runs the {shown["type"]} node "{name}".',
        input_schema=shown["input_schema"],
        output_schema=_output_schema(shown["output_schema"]),
        annotations=types.ToolAnnotations(read_only_hint=name in catalog.pure),
    )


def _output_schema(schema: dict[str, Any]) -> dict[str, Any]:
    return _nullable(schema) | {"type": "object"}


def _nullable(schema: dict[str, Any]) -> dict[str, Any]:
    """Any output may be absent or null, as that of a step which was skipped is."""
    loose = {key: value for key, value in schema.items() if key not in ("required", "enum")}
    if "type" in schema:
        loose["type"] = [schema["type"], "null"]
    if "items" in schema:
        loose["items"] = _nullable(schema["items"])
    if "properties" in schema:
        loose["properties"] = {name: _nullable(member) for name, member in schema["properties"].items()}
    return loose


def tool_input(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return a copy that holds only JSON values. Raises InputError."""
    try:
        check_depth(arguments)
        return dict(decode_json(encode_json(arguments)))  # NaN becomes null
    except ValueError as error:
        raise InputError(f"the arguments cannot be used: {error}") from None


async def _report(log: EventLog, session: ServerSession) -> None:
    """Send the run's steps and text as progress, until it ends. A slow client skips what has left the log."""
    seen, progress = 0, count(1)
    while not log.closed or seen < log.count:
        await log.wait(seen)
        batch = log.take(seen := max(seen, log.dropped))
        seen += len(batch)
        events = [msgspec.json.decode(event, type=Event) for event in batch]
        for (name, _), alike in groupby(events, lambda event: (event.event, event.path)):
            if message := "".join(map(_text if name == "chunk" else _step, alike)):
                await session.report_progress(next(progress), message=message)
        await trio.lowlevel.checkpoint()


def _text(chunk: Event) -> str:
    if chunk.kind in ("line", "transcript"):
        return f"{chunk.data}\n"
    return str(chunk.data) if chunk.kind == "text" else ""


def _step(event: Event) -> str:
    return f"[{event.path}] {event.event[5:]}" if event.event.startswith("step_") else ""


def _result(record: bytes, schema: dict[str, Any]) -> types.CallToolResult:
    ending = msgspec.convert(decode_json(record), _Ending)
    if ending.status != "completed":
        return _failure(ending.error or f"the run was {ending.status}")
    output = ending.output or {}
    text = types.TextContent(text=encode_json(output).decode())
    # Declared outputs are not enforced, and a client refuses a whole result for one value that does not fit.
    for misfit in list(Draft202012Validator(schema).iter_errors(output)):
        *above, last = misfit.absolute_path
        holder: Any = output
        for key in above:
            holder = holder[key]
        holder[last] = None
    return types.CallToolResult(content=[text], structured_content=output)


def _failure(cause: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=cause)], is_error=True)


async def answer_request(server: Server[Any], scope: Any, body: bytes, send: Any) -> None:
    """Serve one HTTP request, whose body has been read. Cancel this if the client leaves."""
    unread = [{"type": "http.request", "body": body}]

    async def receive() -> Any:
        return unread.pop() if unread else await trio.sleep_forever()

    # One for each request, so that all its tasks end with that request.
    sessions = StreamableHTTPSessionManager(server, stateless=True, max_request_body_size=len(body) + 1)
    async with sessions.run():
        await sessions.handle_request(scope, receive, send)
