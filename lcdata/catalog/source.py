"""A node type's view of the file that it is compiling."""

from collections.abc import Iterable
from io import BytesIO, TextIOWrapper
from pathlib import Path
from typing import Any

from msgspec import Struct, field

from lcdata.catalog.binding import GLOBAL_SHAPES, Binder
from lcdata.catalog.fields import Field
from lcdata.catalog.shapes import Reference, follow, having
from lcdata.catalog.values import Value, checked_template, compile_value
from lcdata.config.documents import MAX_FILE_BYTES, Place
from lcdata.errors import TemplateError, closest_name, did_you_mean
from lcdata.templates import Escape, Template, compile_jinja, compile_template


class Source(Struct, frozen=True):
    name: str
    folder: Path
    place: Place
    inputs: dict[str, Field]
    outputs: dict[str, Field]
    files_read: dict[Path, bytes] = {}  # the contents of the files that `text` has read
    binder: Binder = field(default_factory=Binder)
    inline_tools: list[Any] = []  # collects the nodes of `Node.inline_tools`

    def template(self, text: str, place: Place, escape: Escape = "none", file: str = "") -> Template:
        """Compile a template over `.input`. `file` names where the text is from; `.j2` means Jinja."""
        if not file:
            template = checked_template(text, place, escape)
        else:
            try:
                template = compiler_for(file)(text, escape)
            except TemplateError as error:
                place.error(f"{file}, line {error.line}, column {error.column}: {error.cause}")
                template = compile_template("")
        template = self.binder.bind(template, place)
        self.check_reads((reference, place) for reference in template.references)
        return template

    def value(self, written: Any, place: Place) -> Value:
        value = compile_value(written, place, self.binder)
        self.check_reads(value.reads)
        return value

    def check_reads(self, reads: Iterable[tuple[Reference, Place]]) -> None:
        scope = {"input": having(self.inputs, open=True)}
        for reference, place in reads:
            if reference and reference[0] != "input":
                fix = ".".join(("input", *reference[0 if reference[0] in self.inputs else -1 :]))
                if reference[0] not in self.inputs and (near := closest_name(reference[0], GLOBAL_SHAPES)):
                    fix = ".".join((near, *reference[1:]))
                place.error(f'.{reference[0]} is unknown: a node sees only its input; did you mean ".{fix}"?')
            else:
                follow(reference, scope, place)

    def text(self, inline: str | None, file: str, key: str) -> tuple[str, Place]:
        """Return the text under `key`, or in the file under `<key>_file`, and the place for its errors."""
        if not file:
            return inline or "", self.place / key
        place = self.place / f"{key}_file"
        if inline:
            place.error(f'use either "{key}" or "{key}_file"')
        try:
            path = (self.folder / file).resolve()
            if (content := self.files_read.get(self.folder / file)) is not None:
                return TextIOWrapper(BytesIO(content), "utf-8-sig").read(), place
            if not path.is_relative_to(self.folder.resolve()):
                place.error(f'"{file}" lies outside the node\'s folder')
            elif not path.is_file():
                others = [entry.name for entry in self.folder.iterdir() if entry.suffix != ".json"]
                place.error(f'there is no file "{file}" in the node\'s folder{did_you_mean(file, others)}')
            elif path.stat().st_size > MAX_FILE_BYTES:
                place.error(f'"{file}" is larger than {MAX_FILE_BYTES // 1_000_000} MB')
            else:
                self.files_read[self.folder / file] = content = path.read_bytes()
                return TextIOWrapper(BytesIO(content), "utf-8-sig").read(), place
        except UnicodeError:
            place.error(f'"{file}" is not valid UTF-8 text; save it as UTF-8')
        except (OSError, ValueError, RuntimeError) as error:
            place.error(f'cannot read "{file}": {error}')
        return "", place


def compiler_for(file: str) -> Any:
    return compile_jinja if file.endswith(".j2") else compile_template
