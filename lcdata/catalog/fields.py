"""Typed inputs and outputs: how they are declared, and how values are checked against them."""

import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from lcdata.config.documents import Place, parse_fenced_json
from lcdata.errors import InputError, closest_name, did_you_mean
from lcdata.templates import to_text

SECRET_NAMES = frozenset({"token", "password", "api_key"})
ROLES = ("user", "assistant", "system")

_ALIASES = {"int": "integer", "bool": "boolean", "float": "number"}
_CLASSES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "object": (dict,),
    "array": (list,),
}
_TYPES = (*_CLASSES, *_ALIASES, "any", "message")


class Field(Struct, frozen=True, kw_only=True, omit_defaults=True):
    type: Annotated[
        str, Meta(description="string, int, number, bool, object, array, any, []T or []message")
    ] = "any"
    required: bool = False
    default: Any = None
    enum: list[Any] | None = None
    description: str = ""
    secret: Annotated[bool | None, Meta(description="Mask the value in records, events and logs")] = None


class Unfinished:
    """Marks text that is still being streamed. It is accepted wherever a string is."""


class _MismatchError(Exception):
    def __init__(self, expected: str, value: Any) -> None:
        self.expected, self.value, self.path = expected, value, ""


def read_fields(declared: Mapping[str, str | Field], place: Place) -> dict[str, Field]:
    """Return the declared fields, reporting errors at `place`. A bare string is short for a field's type."""
    fields = {}
    for name, given in declared.items():
        field = Field(type=given) if isinstance(given, str) else given
        element = re.sub(r"^(\[\]){0,8}", "", field.type)
        if element not in _TYPES:
            hint = f'; write "[]{element[:-2]}"' if element.endswith("[]") else did_you_mean(element, _TYPES)
            (place / name / "type").error(f'unknown field type "{field.type}"{hint}')
            field = msgspec.structs.replace(field, type="any")
        try:
            convert = _converter(field.type)
            enum = field.enum and [convert(choice) for choice in field.enum]
            field = msgspec.structs.replace(field, enum=enum)
            if field.default is not None:
                field = msgspec.structs.replace(field, default=_checker(field)(field.default))
        except _MismatchError as error:
            (place / name).error(f'"default" and "enum" must fit the field: {_explain(error, secret=False)}')
        fields[name] = field
    return fields


def is_field_type(name: Any) -> bool:
    return isinstance(name, str) and name.lstrip("[]") in _TYPES


def merge_implied_inputs(declared: Mapping[str, Field], implied: Mapping[str, Field]) -> dict[str, Field]:
    """Add the inputs that a node's type reads. The file may describe those, but cannot loosen them."""
    fields = {**declared, **{name: field for name, field in implied.items() if name not in declared}}
    for name in declared.keys() & implied.keys():
        own, needed = declared[name], implied[name]
        kind = own.type if needed.type == "any" else needed.type
        fields[name] = msgspec.structs.replace(own, type=kind, required=own.required or needed.required)
        if kind != own.type:
            try:
                enum = own.enum and [_converter(kind)(choice) for choice in own.enum]
                default = None if own.default is None else _converter(kind)(own.default)
            except _MismatchError:
                enum = default = None
            fields[name] = msgspec.structs.replace(fields[name], enum=enum, default=default)
    return fields


def secret_names(fields: Mapping[str, Field]) -> frozenset[str]:
    marked = {name for name, field in fields.items() if field.secret}
    return (SECRET_NAMES | marked) - {name for name, field in fields.items() if field.secret is False}


def input_checker(node: str, fields: Mapping[str, Field]) -> Callable[[dict[str, Any], bool], dict[str, Any]]:
    """Return a function that converts an input and fills in its defaults in place, or raises InputError.

    Its second argument says that templates built the input. Then a list or object given to a string field is
    converted to text, as it would be inside a longer template.
    """
    secrets = secret_names(fields)
    plan = [(name, f, () if f.enum else _classes_of(f.type), _checker(f)) for name, f in fields.items()]

    def check(values: dict[str, Any], from_templates: bool) -> dict[str, Any]:
        errors = []
        for name, field, exact_types, convert in plan:
            value = values.get(name)
            if type(value) in exact_types:
                continue
            if value is None:
                values.pop(name, None)
                if field.default is not None:
                    values[name] = field.default
                elif field.required:
                    near = closest_name(name, values.keys() - fields.keys())
                    typo = f' (there is "{near}"; is that a typo?)' if near else ""
                    errors.append(f'input "{name}" is required{typo}')
                continue
            try:
                printed = from_templates and field.type == "string" and isinstance(value, dict | list)
                values[name] = convert(to_text(value) if printed else value)
            except _MismatchError as error:
                errors.append(f'input "{name}{error.path}": {_explain(error, name in secrets)}')
        if errors:
            raise InputError(f"{node}: {'; '.join(errors)}")
        return values

    return check


def json_schema(field: Field, secret: bool = False) -> dict[str, Any]:
    """Return the field's JSON Schema, without its default if that is a `secret`."""
    if field.type.startswith("[]"):
        schema: dict[str, Any] = {"type": "array", "items": json_schema(Field(type=field.type[2:]))}
    elif field.type == "message":
        parts = {"role": {"type": "string", "enum": list(ROLES)}, "content": {"type": "string"}}
        schema = {"type": "object", "properties": parts, "required": list(parts)}
    else:
        schema = {} if field.type == "any" else {"type": _ALIASES.get(field.type, field.type)}
    default = None if secret else field.default
    notes = {"enum": field.enum or None, "default": default, "description": field.description or None}
    return schema | {key: value for key, value in notes.items() if value is not None}


def object_schema(fields: Mapping[str, Field]) -> dict[str, Any]:
    secrets = secret_names(fields)
    return {
        "type": "object",
        "properties": {name: json_schema(field, name in secrets) for name, field in fields.items()},
        "required": [name for name, field in fields.items() if field.required and field.default is None],
    }


def _explain(error: _MismatchError, secret: bool) -> str:
    shown = msgspec.json.encode(error.value).decode()
    # A truncated value could hold the start of a secret, which the mask would not recognize.
    got = f"a value of {len(shown)} characters" if secret or len(shown) > 80 else shown
    return f"expected {error.expected}, got {got}"


def _classes_of(type_name: str) -> tuple[type, ...]:
    return _CLASSES.get(_ALIASES.get(type_name, type_name), ())


def _checker(field: Field) -> Callable[[Any], Any]:
    convert, choices = _converter(field.type), field.enum
    if not choices:
        return convert

    def choose(value: Any) -> Any:
        if (value := convert(value)) not in choices:
            raise _MismatchError(f"one of {to_text(choices)}", value)
        return value

    return choose


def _converter(name: str) -> Callable[[Any], Any]:
    if name.startswith("[]"):
        element, exact_types = _converter(name[2:]), set(_classes_of(name[2:]))

        def convert(value: Any) -> list[Any]:
            items: list[Any] = _convert("array", value)
            if name == "[]any" or exact_types.issuperset(map(type, items)):
                return items  # a shortcut, so that a long list does not block the event loop
            return [_convert_at(index, element, item) for index, item in enumerate(items)]

        return convert
    if name == "message":
        return _convert_message
    name = _ALIASES.get(name, name)
    return (lambda value: value) if name == "any" else lambda value: _convert(name, value)


def _convert_at(position: str | int, convert: Callable[[Any], Any], value: Any) -> Any:
    try:
        return convert(value)
    except _MismatchError as error:
        error.path = (position if isinstance(position, str) else f"[{position}]") + error.path
        raise


def _convert_message(value: Any) -> dict[str, Any]:
    message: dict[str, Any] = _convert("object", value)
    if message.get("role") in ROLES and type(message.get("content")) is str:
        return message
    _convert_at(".role", _checker(Field(enum=list(ROLES))), message.get("role"))
    return message | {"content": _convert_at(".content", _converter("string"), message.get("content"))}


def _convert(name: str, given: Any) -> Any:
    """Convert `given` to the named type. Raises _MismatchError unless the conversion is lossless."""
    if type(given) in _CLASSES[name]:
        return given
    if name == "string":
        if isinstance(given, int | float):
            return to_text(given)
        if isinstance(given, Unfinished):
            return given
    else:
        try:
            value = given
            if isinstance(given, str):
                value = parse_fenced_json(given.lower() if name == "boolean" else given)
        except ValueError:
            value = None
        if name == "integer" and isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
            return int(value)
        if type(value) in _CLASSES[name]:
            return value
    raise _MismatchError(f"{'an' if name[0] in 'aio' else 'a'} {name}", given)
