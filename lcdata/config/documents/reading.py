"""Reads hand-written JSON files into structs, and reports each problem with its location."""

import json
import math
import re
from collections import Counter
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import msgspec
from msgspec import UNSET, Struct

from lcdata.config.documents.codec import MAX_DEPTH, check_depth
from lcdata.config.durations import Duration, parse_duration
from lcdata.errors import ConfigError, InputError, did_you_mean

MAX_FILE_BYTES = 5_000_000
_MAX_KEYS = 32
MAX_PROBLEMS = 200  # in one file; warnings may take half

S = TypeVar("S", bound=Struct)


class Problem(Struct, frozen=True):
    file: str
    path: str
    message: str
    severity: Literal["error", "warning"] = "error"

    def __str__(self) -> str:
        where = self.file if self.path == "$" else f"{self.file}: {self.path}"
        return f"{where}: {'warning: ' * (self.severity == 'warning')}{self.message}"


class Place(Struct, frozen=True):
    """A position in a file. `place / key` steps into it; all positions share one list of problems."""

    file: str
    problems: list[Problem] = []
    path: str = "$"

    def __truediv__(self, key: str | int) -> "Place":
        step = f".{key}" if isinstance(key, str) and key.isidentifier() else f"[{json.dumps(key)}]"
        return Place(self.file, self.problems, self.path + step)

    def error(self, message: str) -> None:
        if len(self.problems) < MAX_PROBLEMS:
            self.problems.append(Problem(self.file, self.path, message))
        elif len(self.problems) == MAX_PROBLEMS:
            self.problems.append(Problem(self.file, "$", "there are more problems; fix these first"))

    def warn(self, message: str) -> None:
        if len(self.problems) < MAX_PROBLEMS // 2:
            self.problems.append(Problem(self.file, self.path, message, "warning"))

    @property
    def clean(self) -> bool:
        """Whether no error has been reported at or below this position."""
        if len(self.problems) > MAX_PROBLEMS:
            return False
        return not any(p.severity == "error" and p.path.startswith(self.path) for p in self.problems)

    def require_clean(self) -> None:
        if not self.clean:
            raise ConfigError("\n".join(map(str, self.problems)))


def read_json(file: Path, place: Place) -> dict[str, Any] | None:
    """Return the object in a JSON file. On failure, report the reason at `place` and return None."""
    try:
        if file.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"the file is larger than {MAX_FILE_BYTES // 1_000_000} MB")
        document = json.loads(
            file.read_bytes(), object_pairs_hook=_unique_keys, parse_float=_finite, parse_constant=_finite
        )
        check_depth(document)
        msgspec.json.encode(document)  # refuses half a surrogate pair, which no output could carry
        if not isinstance(document, dict):
            raise ValueError("the file must hold one JSON object, in braces")
    except json.JSONDecodeError as error:
        place.error(f"not valid JSON at line {error.lineno}, column {error.colno}: {syntax_hint(error)}")
    except UnicodeError:
        place.error("the file is not valid UTF-8 text; save it as UTF-8")
    except RecursionError:
        place.error(f"values are nested more than {MAX_DEPTH} deep")
    except OSError as error:
        place.error(f"cannot read the file: {error.strerror}")
    except ValueError as error:
        place.error(str(error))
    else:
        return document
    return None


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {json.dumps(key)} appears twice in one object; keep one")
    return result


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text:.30} is not a JSON number")
    return number


def syntax_hint(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if not error.doc.strip():
        return "the file is empty"
    if "trailing comma" in error.msg or (before.endswith(",") and after.startswith(("}", "]"))):
        return "remove the trailing comma"
    if after.startswith(("//", "/*", "#")):
        return 'JSON has no comments; use a key that starts with "x-"'
    if after.startswith("```"):
        return "remove the code fence around the JSON"
    if after.startswith(("'", "“", "”", "‘")):
        return "use straight double quotes"
    if after[:1] and not after[0].isprintable():
        return f"unexpected character U+{ord(after[0]):04X}; inside a string, write a line break as \\n"
    return error.msg[0].lower() + error.msg[1:]


def read_struct(raw: dict[str, Any], shape: type[S], place: Place) -> S:
    """Convert `raw` to a struct, reporting each problem. It returns one even then, so later checks run."""
    fields = _fields(shape)
    values = {}
    for key, value in raw.items():
        if key not in fields:
            if key != "$schema" and not key.startswith("x-"):
                (place / key).error(f"unknown key{did_you_mean(key, fields)}")
        elif value is not None and (value := _read_value(value, fields[key].type, place / key)) is not UNSET:
            values[fields[key].name] = value
    for key, field in fields.items():
        if field.required and field.name not in values:
            if raw.get(key) is None:
                place.error(f'"{key}" is required')
            kind = _unannotated(field.type)
            values[field.name] = get_args(kind)[0] if get_origin(kind) is Literal else _placeholder(kind)
    return shape(**values)


def read_request(fields: dict[str, Any], shape: type[S]) -> S:
    """Convert a client's request to a struct. Raises `InputError` with its first problems."""
    if len(fields) > _MAX_KEYS:
        raise InputError(f"the request has {len(fields)} keys; use: {', '.join(shape.__struct_fields__)}")
    place = Place("the request")
    request = read_struct(fields, shape, place)
    if place.problems:
        raise InputError("; ".join(f"{p.path:.100}: {p.message}" for p in place.problems[:10]))
    return request


@cache
def _fields(shape: type[Struct]) -> dict[str, msgspec.structs.FieldInfo]:
    return {field.encode_name: field for field in msgspec.structs.fields(shape)}


def _unannotated(annotation: Any) -> Any:
    return get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation


def _placeholder(kind: Any) -> Any:
    return "" if kind is Any else (get_origin(kind) or kind)()


def _read_value(value: Any, annotation: Any, place: Place) -> Any:
    """Convert `value` to the annotated type. On failure, report the reason and return UNSET."""
    kind = _unannotated(annotation)
    if kind is Any:
        return value
    union = get_origin(kind) in (Union, UnionType)
    options = [option for option in get_args(kind) if option is not NoneType] if union else [kind]
    for option in map(_unannotated, options):
        origin, arguments = get_origin(option), get_args(option)
        if isinstance(value, dict) and isinstance(option, type) and issubclass(option, Struct):
            return read_struct(value, option, place)
        if isinstance(value, dict) and origin is dict:
            read = {key: _read_value(item, arguments[1], place / key) for key, item in value.items()}
            return {key: item for key, item in read.items() if item is not UNSET}
        if isinstance(value, list) and origin is list:
            items = [_read_value(item, arguments[0], place / index) for index, item in enumerate(value)]
            return [item for item in items if item is not UNSET]
        if origin is Literal:
            if isinstance(value, str) and value in arguments:
                return value
            place.error(f"{json.dumps(value):.60} is not allowed here{did_you_mean(str(value), arguments)}")
            return UNSET
    try:
        if options == [Duration]:
            return parse_duration(value)
        converted = msgspec.convert(value, annotation, strict=False)
        return _finite(str(converted)) if isinstance(converted, float) else converted
    except ValueError as error:
        message = re.sub(r"`|(?<=\w) \| null", "", str(error)).replace("Expected", "expected", 1)
        place.error(re.sub(r"\bstr\b", "string", message).replace("float", "number"))
        return UNSET
