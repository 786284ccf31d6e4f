"""Builds a run's input from `--input-json` and `-i`."""

import base64
import json
import os
from typing import Annotated, Any

import msgspec
from cyclopts import Parameter

from lcdata.config.documents import MAX_DEPTH, syntax_hint
from lcdata.config.settings import MB
from lcdata.errors import InputError

_INPUTS_HELP = "key=value, key=@file, or key=- for standard input. Repeat it for more inputs."
_JSON_HELP = "The inputs as a JSON object, @file or -. Any -i overrides it."
Inputs = Annotated[list[str] | None, Parameter(alias="-i", json_list=False, help=_INPUTS_HELP)]
InputJson = Annotated[str | None, Parameter(allow_leading_hyphen=True, help=_JSON_HELP)]

_STDIN = 0
# An offset, the bytes found there, and the media type that they mean.
_AUDIO_SIGNATURES = (
    (8, b"WAVE", "audio/wav"),
    (0, b"OggS", "audio/ogg"),
    (0, b"fLaC", "audio/flac"),
    (0, b"ID3", "audio/mpeg"),
    (4, b"ftyp", "audio/mp4"),
    (0, b"\x1aE\xdf\xa3", "audio/webm"),
)


def read_input(document: str | None, pairs: list[str], max_mb: float) -> dict[str, Any]:
    """Merge the JSON document and the key=value pairs into a run's input. Blocks, and raises InputError.

    A pair's value stays text until the node's field converts it, so `007` survives in a string field.
    """
    given = [_split_pair(pair) for pair in pairs]
    if [document, *(value for _, value in given)].count("-") > 1:
        raise InputError('only one input can be "-", because standard input is read once')
    values = {} if document is None else read_object("--input-json", document, max_mb)
    for key, value in given:
        values[key] = _read_value(key, value, max_mb)
    return values


def _split_pair(pair: str) -> tuple[str, str]:
    key, equals, value = pair.partition("=")
    if not key or not equals:
        # The argument is not repeated, because it may be a secret that lost its key.
        raise InputError("-i takes key=value, key=@file, or key=- for standard input")
    return key, value


def read_object(option: str, document: str, max_mb: float) -> dict[str, Any]:
    from_file = document == "-" or document.startswith("@")
    content = _read(option, document, max_mb) if from_file else os.fsencode(document)
    source = _source_name(document) if from_file else "its value"
    try:
        value = _parse(content)
    except ValueError as error:
        raise InputError(f"{option} takes a JSON object, @file or -, but {source} {error}") from None
    if not isinstance(value, dict):
        raise InputError(f'{option} takes one object, such as {{"topic": "rain"}}')
    return value


def _parse(content: bytes) -> Any:
    """Parse JSON. Raises ValueError with the rest of a sentence that starts with the name of the source."""
    try:
        text = content.decode(json.detect_encoding(content))
        if not text.strip():
            raise ValueError("is empty")
        json.loads(text)  # it locates a syntax error; msgspec also refuses NaN and lone surrogates
        return msgspec.json.decode(text)
    except UnicodeError:
        cause = "is not valid UTF-8 text; save it as UTF-8"
    except json.JSONDecodeError as error:
        cause = f"is not valid JSON at line {error.lineno}, column {error.colno}: {syntax_hint(error)}"
    except msgspec.DecodeError as error:
        cause = f"is not valid JSON: {error}"
    except RecursionError:
        cause = f"has values that are nested more than {MAX_DEPTH} deep"
    raise ValueError(cause)


def _read_value(key: str, value: str, max_mb: float) -> str:
    if value.startswith("@@"):
        return value[1:]
    if value != "-" and not value.startswith("@"):
        return value
    content = _read(f'input "{key}"', value, max_mb)
    takes_binary = key.endswith("url")  # and raw samples can pass for UTF-16
    text = _decode_text(content, "utf-8-sig" if takes_binary else json.detect_encoding(content))
    if text is not None:
        # The line break that `echo` adds is no part of the value.
        return text.removesuffix("\n") if value == "-" else text
    if takes_binary:
        kinds = (kind for offset, mark, kind in _AUDIO_SIGNATURES if content.startswith(mark, offset))
        return f"data:{next(kinds, 'application/octet-stream')};base64,{base64.b64encode(content).decode()}"
    raise InputError(
        f'input "{key}": {_source_name(value)} is not UTF-8 text. Only an input whose name ends in "url", '
        'such as audio_url, takes other data; to pass a file\'s path, leave out the "@"'
    )


def _decode_text(content: bytes, encoding: str) -> str | None:
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError:
        return None
    return None if "\0" in text else text


def _read(purpose: str, source: str, max_mb: float) -> bytes:
    limit, piped = int(max_mb * MB), source == "-"
    try:
        with open(_STDIN if piped else os.path.expanduser(source[1:]), "rb", closefd=not piped) as file:
            content = file.read(limit + 1)
    except OSError as error:
        hint = "" if piped else '. For text that starts with "@", write "@@"'
        raise InputError(f"{purpose}: cannot read {_source_name(source)}: {error.strerror}{hint}") from None
    if len(content) > limit:
        raise InputError(f"{purpose}: {_source_name(source)} is larger than {max_mb:g} MB (max_upload_mb)")
    return content


def _source_name(source: str) -> str:
    return "standard input" if source == "-" else f'the file "{source[1:]:.200}"'
