"""Exposes nodes as the tools of an MCP server, for any transport. This module imports the SDK."""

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
from lcdata._core.reraising import reraise
from lcdata.catalog import Catalog, summary
from lcdata.config.documents import check_depth, decode_json, encode_json
from lcdata.engine import Event, EventLog
from lcdata.errors import InputError, LcdataError, did_you_mean
from lcdata.executors.llm.tools import tool_name, without_state
from lcdata.runtime import Runtime
from lcdata.runtime.registry import RunHandle, committed_record, suspension_message
from lcdata.server.auth.rights import permits
from lcdata.server.auth.tokens import Caller

_Context = ServerRequestContext[Any]
StartRun = Callable[[str, dict[str, Any]], Awaitable[RunHandle]]


class _Outcome(msgspec.Struct):
    run_id: str
    status: str
    output: dict[str, Any] | None = None
    error: str | None = None


def tool_server(runtime: Runtime, caller: Caller, start: StartRun, **options: Any) -> Server[Any]:
    """Return an MCP server for the nodes that the caller may use. It follows reloads."""
    workspace, mask = runtime.workspace, runtime.services.mask

    async def list_tools(context: _Context, _: object) -> types.ListToolsResult:
        nodes = [(name, catalog) for name, catalog in workspace.serving.items() if permits(caller, node=name)]
        tools = await trio.to_thread.run_sync(lambda: [_describe_tool(*node, mask) for node in sorted(nodes)])
        return types.ListToolsResult(tools=tools)

    async def call_tool(context: _Context, params: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            return await run_tool(context, params)
        except MCPError:
            raise
        except Exception as error:  # the SDK would send the client its text, unmasked
            report_fault("request", error, mask)
            return _error_result("unexpected fault; the server's log has it")

    async def run_tool(context: _Context, params: types.CallToolRequestParams) -> types.CallToolResult:
        known = [*workspace.serving, *workspace.newest.broken]
        names = {tool_name(name): name for name in known if permits(caller, node=name)}
        if (name := names.get(params.name)) is None:
            hint = did_you_mean(params.name, names)
            raise MCPError(types.INVALID_PARAMS, f'there is no tool "{params.name:.100}"{hint}')
        catalog = workspace.catalog_for(name)
        try:
            run = await start(name, await trio.to_thread.run_sync(tool_input, params.arguments or {}))
        except LcdataError as error:
            return _error_result(mask.text(str(error).replace(f"{workspace.folder}/", "")))
        try:
            if (context.meta or {}).get("progress_token") is not None:
                await _report_progress(run.log, context.session)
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


def _describe_tool(name: str, catalog: Catalog, mask: Mask) -> types.Tool:
    described = summary(catalog, name, mask)
    return types.Tool(
        name=tool_name(name),
        title=name,
        description=described["description"] or f'Runs the {described["type"]} node "{name}".',
        input_schema=described["input_schema"],
        output_schema=_output_schema(described["output_schema"]),
        annotations=types.ToolAnnotations(read_only_hint=name in catalog.pure),
    )


def _output_schema(schema: dict[str, Any]) -> dict[str, Any]:
    return _nullable(schema) | {"type": "object"}


def _nullable(schema: dict[str, Any]) -> dict[str, Any]:
    """Return the schema with every member optional and nullable, since a skipped step's output is null."""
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
    with reraise(ValueError, InputError, "the arguments cannot be used"):
        check_depth(arguments)
        return dict(decode_json(encode_json(arguments)))  # NaN becomes null


async def _report_progress(log: EventLog, session: ServerSession) -> None:
    """Send the run's steps and text as progress until it ends. A slow client misses dropped events."""
    seen, progress = 0, count(1)
    while not log.closed or seen < log.count:
        await log.wait(seen)
        batch = log.take(seen := max(seen, log.dropped))
        seen += len(batch)
        events = [msgspec.json.decode(event, type=Event) for event in batch]
        for (name, _), group in groupby(events, lambda event: (event.event, event.path)):
            if message := "".join(map(_chunk_message if name == "chunk" else _step_message, group)):
                await session.report_progress(next(progress), message=message)
        await trio.lowlevel.checkpoint()


def _chunk_message(chunk: Event) -> str:
    if chunk.kind in ("line", "transcript"):
        return f"{chunk.data}\n"
    return str(chunk.data) if chunk.kind == "text" else ""


def _step_message(event: Event) -> str:
    return f"[{event.path}] {event.event[5:]}" if event.event.startswith("step_") else ""


def _result(record: bytes, schema: dict[str, Any]) -> types.CallToolResult:
    outcome = msgspec.convert(decode_json(record), _Outcome)
    if outcome.status == "suspended":
        return _error_result(suspension_message(outcome.run_id))
    if outcome.status != "completed":
        return _error_result(outcome.error or f"the run was {outcome.status}")
    output = without_state(outcome.output or {})
    text = types.TextContent(text=encode_json(output).decode())
    # Declared outputs are not enforced, and a client refuses a whole result for one value that does not fit.
    for violation in list(Draft202012Validator(schema).iter_errors(output)):
        *parents, last = violation.absolute_path
        container: Any = output
        for key in parents:
            container = container[key]
        container[last] = None
    return types.CallToolResult(content=[text], structured_content=output)


def _error_result(cause: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=cause)], is_error=True)


async def handle_request(server: Server[Any], scope: Any, body: bytes, send: Any) -> None:
    """Serve one HTTP request, whose body has been read. Cancel this if the client leaves."""
    unread = [{"type": "http.request", "body": body}]

    async def receive() -> Any:
        return unread.pop() if unread else await trio.sleep_forever()

    # One for each request, so that all its tasks end with that request.
    sessions = StreamableHTTPSessionManager(server, stateless=True, max_request_body_size=len(body) + 1)
    async with sessions.run():
        await sessions.handle_request(scope, receive, send)
