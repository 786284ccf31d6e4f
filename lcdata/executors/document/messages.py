"""What the node and its child process send each other."""

from typing import Any, Literal

from msgspec import Struct

Format = Literal["pdf", "word", "html", "text", "csv", "excel"]
ColumnType = Literal["string", "number", "integer", "int", "boolean", "bool", "date"]

MEMORY_LIMIT_MB = 2000
# The exit status of a child that refuses the file. Its output is then a `Refusal`, and otherwise a `Content`.
REFUSED = 3


class Options(Struct, kw_only=True):
    """The node's keys, and what the child needs to know besides."""

    format: Format | None = None
    encoding: str = ""
    columns: dict[str, ColumnType] = {}
    sheet: str = ""
    header_row: int | None = None
    delimiter: str = ""
    decimal: str = ""
    date_format: str = ""
    max_pages: int
    max_unpacked_mb: float
    max_rows: int
    suffix: str  # of the file's name, which an upload does not have
    expects_rows: bool


class Content(Struct, kw_only=True):
    format: Format
    text: str
    pages: list[str] = []
    scanned_pages: list[int] = []
    rows: list[dict[str, Any]] = []
    columns: list[str] = []


class Refusal(Struct):
    message: str
    code: str
