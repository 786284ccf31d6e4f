"""Asks a wait's question on the terminal."""

import os
import termios
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import msgspec
import trio

from lcdata.catalog import Field, secret_names
from lcdata.cli import output
from lcdata.engine import Waiting
from lcdata.runtime.durable.answering import ResumeRequest

_STDIN = 0
_YES_OR_NO = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}


async def ask(waiting: Waiting) -> ResumeRequest:
    """Return what the person answers. Raises EOFError if they leave it for later."""
    termios.tcflush(_STDIN, termios.TCIFLUSH)  # what was typed before the question is no answer to it
    output.note(f"{waiting.path}: {waiting.prompt}")
    if waiting.reason == "in_doubt":
        return await _ask_about_doubt(waiting.path)
    if not waiting.input:
        await _read_line("Press Enter to go on")
    answer, secrets = {}, secret_names(waiting.input)
    for name, field in waiting.input.items():
        with _without_echo() if name in secrets else nullcontext():
            if (value := await _ask_for(name, field)) is not None:
                answer[name] = value
    return ResumeRequest(input=answer, path=waiting.path)


async def _ask_for(name: str, field: Field) -> Any:
    """Return the field's value, or None to leave it out. Text is converted when the answer is checked."""
    is_bool = field.type in ("bool", "boolean")
    kind = "y/n" if is_bool else "/".join(map(str, field.enum)) if field.enum else field.type
    about = f", {field.description}" if field.description else ""
    while True:
        text = await _read_line(f"{name}{about} [{kind}{'' if field.required else ', optional'}]")
        if not text and not field.required:
            return None
        if text and (not is_bool or text.lower() in _YES_OR_NO):
            return _YES_OR_NO[text.lower()] if is_bool else text


async def _ask_about_doubt(path: str) -> ResumeRequest:
    while (text := await _read_line('Type "repeat", or its output as a JSON object')) != "repeat":
        try:
            return ResumeRequest(path=path, output=msgspec.json.decode(text, type=dict[str, Any]))
        except (msgspec.DecodeError, RecursionError):
            continue
    return ResumeRequest(path=path, action="repeat")


async def _read_line(label: str) -> str:
    output.write(output.STDERR, f"{output.one_line(label)}: ")
    try:
        await trio.lowlevel.wait_readable(_STDIN)
        if not (line := os.read(_STDIN, 65536)):  # a terminal gives one line at a time
            raise EOFError
    except BaseException:
        output.note("")
        raise
    return line.decode(errors="replace").strip()


@contextmanager
def _without_echo() -> Iterator[None]:
    before, hidden = termios.tcgetattr(_STDIN), termios.tcgetattr(_STDIN)
    hidden[3] = hidden[3] & ~termios.ECHO | termios.ECHONL
    termios.tcsetattr(_STDIN, termios.TCSANOW, hidden)
    try:
        yield
    finally:
        termios.tcsetattr(_STDIN, termios.TCSANOW, before)
