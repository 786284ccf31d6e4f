"""The `document` node type: reads a file's text or rows in a child process, which a cancel kills."""

import os
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

import msgspec
import trio
from msgspec import Meta

from lcdata._core.offload import RunLimiter
from lcdata._core.processes import process_tree
from lcdata.catalog import Field, NodeKeys, NodeType, Source, about
from lcdata.config.credentials import Environment
from lcdata.config.documents import decode_json
from lcdata.engine import Context, Services
from lcdata.errors import Need, StepError, missing_extra
from lcdata.executors.command import inherited_variables
from lcdata.executors.document.messages import (
    MEMORY_LIMIT_MB,
    REFUSED,
    ColumnType,
    Format,
    Options,
    Refusal,
)
from lcdata.executors.input_files import read_input_file

_LIBRARIES = ("pypdfium2", "docx", "python_calamine")
_COMMAND = (sys.executable, "-P", "-m", "lcdata.executors.document.reader")
_PROCESSES = RunLimiter(max(2, os.cpu_count() or 1))


class DocumentKeys(NodeKeys, kw_only=True):
    format: Annotated[Format | None, about("Else it is known by the content")] = None
    encoding: Annotated[str, about("Of text or CSV that is not Unicode, such as windows-1252")] = ""
    columns: Annotated[dict[str, ColumnType], about("The columns to read, and their types; else all")] = {}
    sheet: Annotated[str, about("The sheet's name, if a workbook has several tables")] = ""
    header_row: Annotated[
        Annotated[int, Meta(ge=0)] | None, about("The row of column names, from 1; 0 if there is none")
    ] = None
    delimiter: Annotated[str, Meta(max_length=1), about("Of CSV; else it is detected")] = ""
    decimal: Annotated[Literal["", ".", ","], about("The decimal mark; else it is detected")] = ""
    date_format: Annotated[str, about("Such as %d/%m/%Y; else it is detected")] = ""
    max_pages: Annotated[int, Meta(ge=1), about("A longer document is refused")] = 1000
    max_unpacked_mb: Annotated[float, Meta(gt=0), about("A larger Word or Excel file is refused")] = 200


class Document(NodeType):
    Keys = DocumentKeys
    example = {"input": {"file": {"type": "string", "required": True}}}
    inputs = {"file": Field(type="string", required=True, description="An upload, a URL or a path")}
    outputs = {
        "format": "string",
        "text": "string",
        "pages": "[]string",
        "scanned_pages": "[]integer",
        "rows": "[]object",
        "columns": "[]string",
    }
    pure = True

    def __init__(self, keys: DocumentKeys, source: Source) -> None:
        self._keys = {name: getattr(keys, name) for name in Options.__struct_fields__ if hasattr(keys, name)}
        self._expects_rows = bool(keys.columns or keys.delimiter or keys.header_row is not None)
        try:
            b"text".decode(keys.encoding or "utf-8", "ignore")
        except (LookupError, ValueError):
            (source.place / "encoding").error(f'"{keys.encoding}" is no encoding; one is "windows-1252"')
        if keys.date_format and not ("%d" in keys.date_format and "%y" in keys.date_format.lower()):
            (source.place / "date_format").error('write it with strptime\'s codes, such as "%d/%m/%Y"')

    async def needs(self, services: Services, env: Environment) -> list[Need]:
        installed = await trio.to_thread.run_sync(lambda: all(map(find_spec, _LIBRARIES)))
        return [] if installed else [Need(str(missing_extra("documents", "a document node")))]

    async def execute(self, context: Context, input: dict[str, Any]) -> dict[str, Any]:
        url = input["file"].strip()
        content = await read_input_file(url, "file", "document", context)
        options = Options(
            **self._keys,
            max_rows=context.settings.max_rows,
            suffix=PurePosixPath(url[:2000].partition("?")[0]).suffix.lower(),
            expects_rows=self._expects_rows,
        )
        async with _PROCESSES.limiter():
            status, reply = await _run_reader(options, content, context)
        if status == REFUSED:
            refusal = msgspec.json.decode(reply, type=Refusal)
            raise StepError(refusal.message, refusal.code)
        if status:
            raise StepError(
                f"the document's reader ended with status {status}: the file is damaged, or it needs more "
                f"than {MEMORY_LIMIT_MB} MB of memory",
                "input",
            )
        output: dict[str, Any] = await context.compute(decode_json, reply)
        return output


async def _run_reader(options: Options, content: bytes, context: Context) -> tuple[int, bytes]:
    """Return the child's exit status and output."""
    env = inherited_variables(context.services.mask) | {"PYTHONPATH": os.pathsep.join(sys.path)}
    reply = bytearray()
    async with process_tree(_COMMAND, Path(), env) as process:
        assert process.stdin and process.stdout
        with suppress(trio.BrokenResourceError):  # its exit status tells why
            await process.stdin.send_all(msgspec.json.encode(options) + b"\n")
            await process.stdin.send_all(content)
        await process.stdin.aclose()
        async for data in process.stdout:
            reply += data
            context.check_size(len(reply))
        return await process.wait(), bytes(reply)
