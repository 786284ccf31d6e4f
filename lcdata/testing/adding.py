"""Adds a case to a node's `tests.json`. All of it blocks."""

import copy
from pathlib import Path
from typing import Any

from lcdata._core.masking import MASK, Mask
from lcdata._core.reraising import reraise
from lcdata.catalog import Node
from lcdata.config.documents import MAX_FILE_BYTES, Place, read_json, read_struct
from lcdata.errors import ConfigError, ConflictError, InputError, LcdataError, NotFoundError
from lcdata.testing.case_file import CASES_FILE, Case, check_case, parse_cases
from lcdata.workspace import journal
from lcdata.workspace.editing import node_file


def without_secrets(case: dict[str, Any], node: Node, known: Mask) -> tuple[dict[str, Any], list[str]]:
    """Return the case with the node's secret inputs and the `known` secrets masked, and those inputs' names.

    A secret input that is not text is left out, since the mask would not fit its type.
    """
    given = case["input"] if isinstance(case.get("input"), dict) else {}
    secrets = {name: value for name, value in given.items() if name in node.secret_inputs}
    mask = copy.copy(known)
    mask.add(secrets)
    cleaned = mask.clean(case)
    if secrets:
        masked = {name: MASK for name, value in secrets.items() if isinstance(value, str)}
        cleaned["input"] = mask.clean({name: given[name] for name in given if name not in secrets}) | masked
    return cleaned, list(secrets)


def add_case(root: Path, node: str, raw: dict[str, Any]) -> tuple[bool, int]:
    """Append a case, unless the same one is there. Returns whether it was added, and the number of cases.

    Raises InputError for an invalid case, and ConflictError if its name is taken or the file is invalid.
    """
    case, file = _read_case(raw), root / node / CASES_FILE
    if node == file.stem:
        raise ConflictError(f'a node called "{node}" has no cases, since {CASES_FILE} is its own file')
    with reraise(OSError, LcdataError, f"cannot write {CASES_FILE}"), journal.exclusive(root):
        if not file.parent.is_dir():
            raise NotFoundError(f'unknown node "{node}"')
        place = Place(CASES_FILE)
        document: dict[str, Any] = {"version": 1, "cases": []}
        if file.exists():
            document = read_json(file, place) or {}
        with reraise(ConfigError, ConflictError, f'correct the cases that "{node}" has first'):
            existing = parse_cases(document, place)
        if case in existing:
            return False, len(existing)
        if any(other.name == case.name for other in existing):
            raise ConflictError(f'"{node}" has a case "{case.name:.100}" already; choose another name')
        document["cases"].append(raw)
        if case.needs_format_2:
            document = {"version": 2} | {key: value for key, value in document.items() if key != "version"}
        if len(content := node_file(document)) > MAX_FILE_BYTES:
            raise InputError(f"this case would make {CASES_FILE} larger than {MAX_FILE_BYTES // 10**6} MB")
        journal.commit(root, {f"{node}/{CASES_FILE}": content})
    return True, len(existing) + 1


def _read_case(raw: dict[str, Any]) -> Case:
    place = Place("the case")
    case = read_struct(raw, Case, place)
    if place.clean:
        check_case(case, place)
    if not case.name.strip():
        place.error('give it a "name"')
    if not place.clean:
        raise InputError("\n".join(map(str, place.problems)))
    return case
