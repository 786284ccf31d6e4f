"""The format of `tests.json`. Format 2 adds conversations and scratch databases."""

from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from lcdata.catalog import about
from lcdata.config.documents import Place, read_json, read_struct
from lcdata.config.durations import Duration
from lcdata.errors import InputError

CASES_FILE, FORMAT = "tests.json", 2
_TURN_KINDS = ("say", "audio", "keys", "silence")
_CONVERSATION_CHECKS = ("said", "not_said", "heard", "tools", "state", "node", "ended", "transfer")

Mock = str | dict[str, Any]
Texts = str | list[str]


class ScriptedCall(Struct, kw_only=True):
    name: str
    arguments: dict[str, Any] = {}


class ScriptedReply(Struct, kw_only=True):
    text: Annotated[str | dict[str, Any], about("An object stands for structured output")] = ""
    tools: list[ScriptedCall] = []


Script = list[str | ScriptedReply]


class ExpectedCall(ScriptedCall, kw_only=True):
    times: Annotated[int, Meta(ge=0)] = 1
    failed: bool = False
    result: Annotated[str, about("Text that the result must hold")] = ""


class ExpectedRows(Struct, kw_only=True):
    query: str
    rows: list[dict[str, Any]]


class Expectation(Struct, kw_only=True):
    status: Literal["completed", "failed"] | None = None
    output: Annotated[dict[str, Any], about("Fields that must be equal; an object may have more")] = {}
    contains: Annotated[dict[str, str], about("Text that a field must hold, in any letter case")] = {}
    route: list[str] | None = None
    error: str = ""
    database: list[ExpectedRows] = []
    said: Texts | None = None
    not_said: Texts | None = None
    heard: Texts | None = None
    tools: list[ExpectedCall] | None = None
    state: dict[str, Any] | None = None
    node: str | None = None
    ended: bool | str | None = None
    transfer: str | None = None

    @property
    def is_about_a_run(self) -> bool:
        return bool(self.status or self.output or self.contains or self.error) or self.route is not None


class CaseTurn(Struct, kw_only=True):
    say: str | None = None
    audio: str | None = None
    keys: str | None = None
    silence: Duration | None = None
    model: Script | None = None
    mocks: dict[str, Mock | list[Mock]] = {}
    interrupt_at: str = ""
    expect: Expectation = msgspec.field(default_factory=Expectation)


class DatabaseSetup(Struct, kw_only=True):
    file: str = ""
    sql: Texts = []


class Case(Struct, kw_only=True):
    name: str = ""
    input: dict[str, Any] = {}
    mocks: dict[str, Mock | list[Mock]] = {}
    database: DatabaseSetup | None = None
    writes: Annotated[bool | None, about("If false, a step that may write fails unless it has a mock")] = None
    greeting: Texts | None = None
    turns: list[CaseTurn] | None = None
    model: Annotated[Script | None, about("The replies of the models that on_end calls")] = None
    expect: Expectation = msgspec.field(default_factory=Expectation)

    @property
    def needs_format_2(self) -> bool:
        return self.turns is not None or self.database is not None

    @property
    def is_mocked(self) -> bool:
        """Whether a mock or a script stands in for any real work."""
        return any(part.mocks or part.model is not None for part in (self, *(self.turns or ())))


class _Cases(Struct, kw_only=True):
    version: int = 1
    cases: list[Case]


def read_cases(folder: Path) -> list[Case]:
    """Read the cases in a node's folder, if any. Blocks, and raises ConfigError for an invalid file."""
    file = folder / CASES_FILE
    if folder.name == file.stem or not file.exists():  # a node called "tests" has that name for its own file
        return []
    place = Place(str(file))
    return parse_cases(read_json(file, place) or {}, place)


def parse_cases(raw: dict[str, Any], place: Place) -> list[Case]:
    """Check the content of a `tests.json`, and return its cases. Raises ConfigError if it is invalid."""
    if isinstance(version := raw.get("version"), int) and version > FORMAT:
        place.error(f"a newer lcdata wrote this file (format {version}); upgrade lcdata")
    place.require_clean()
    document = read_struct(raw, _Cases, place)
    place.require_clean()
    for index, case in enumerate(document.cases):
        case.name = case.name or f"case {index + 1}"
        check_case(case, place / "cases" / index)
    if document.version < 2 and any(case.needs_format_2 for case in document.cases):
        place.error('"turns" and "database" need format 2; write "version": 2 at the top')
    place.require_clean()
    return document.cases


def read_beside(folder: Path, name: str) -> bytes:
    """Read a file that a case names, relative to its node's folder. Blocks, and raises `InputError`."""
    try:
        file = (folder / name).resolve()
        if not any(file.is_relative_to(allowed.resolve()) for allowed in (folder, folder.parent)):
            raise ValueError("it is outside the nodes' folder")
        return file.read_bytes()
    except (OSError, ValueError) as error:
        raise InputError(f'cannot read "{name}" in {folder}: {getattr(error, "strerror", error)}') from None


def listed(texts: Texts | None) -> list[str]:
    return [texts] if isinstance(texts, str) else texts or []


def check_case(case: Case, place: Place) -> None:
    """Report at `place` the keys of a case that do not go together."""
    if case.turns is None:
        given = [place / key for key in ("greeting", "model", "writes") if getattr(case, key) is not None]
        given += [place / "expect" / k for k in _CONVERSATION_CHECKS if getattr(case.expect, k) is not None]
        for key in given:
            key.error('this is for a conversation; give the case "turns"')
    expectations = [(case.expect, place)]
    for index, turn in enumerate(case.turns or ()):
        _check_turn(turn, place / "turns" / index)
        expectations.append((turn.expect, place / "turns" / index))
    for expect, owner in expectations:
        if expect.database and case.database is None:
            (owner / "expect" / "database").error('this queries a scratch database; give the case "database"')


def _check_turn(turn: CaseTurn, place: Place) -> None:
    if sum(getattr(turn, kind) is not None for kind in _TURN_KINDS) != 1:
        place.error('a turn has exactly one of "say", "audio", "keys" and "silence"')
    if turn.say is not None and not turn.say.strip():
        (place / "say").error('this is empty; for a caller who says nothing, write "silence": "8s"')
    if turn.keys is not None:
        digits = turn.keys.removesuffix("#")
        if not turn.keys or len(digits) > 63 or set(digits) - set("0123456789*ABCD"):
            (place / "keys").error('write up to 63 of 0-9, * and A-D, and "#" only at the end')
    if turn.silence is not None and (turn.model is not None or turn.mocks or turn.interrupt_at):
        place.error('a silence runs no node, so it has no "model", "mocks" or "interrupt_at"')
