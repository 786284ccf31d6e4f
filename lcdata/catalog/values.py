"""JSON values whose strings are templates."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from msgspec import Struct

from lcdata.config.documents import Place
from lcdata.errors import StepError, TemplateError
from lcdata.templates import Escape, Template, compile_template

Scope = Mapping[str, Any]
Reference = tuple[str, ...]


class Value(Struct, frozen=True):
    written: Any
    get: Callable[[Scope], Any]  # on the event loop, call it through `compute`
    reads: tuple[tuple[Reference, Place], ...] = ()
    reference: Reference | None = None  # set when the value is one reference and nothing else
    members: "dict[str, Value]" = {}  # of an object
    renders: bool = True  # False if it only gathers references and constants, which takes no time

    def touches(self, prefixes: Iterable[Reference]) -> bool:
        """Return whether the value reads a path at, above or below one of the prefixes."""
        return any(read[: len(p)] == p[: len(read)] for p in prefixes for read, _ in self.reads)


def checked_template(text: str, place: Place, escape: Escape = "none") -> Template:
    """Compile a template. If it is invalid, report that at `place` and return an empty one."""
    try:
        return compile_template(text, escape)
    except TemplateError as error:
        place.error(str(error))
        return compile_template("")


def compile_value(written: Any, place: Place) -> Value:
    if isinstance(written, str):
        template = checked_template(written, place)
        reads = tuple((reference, place) for reference in template.references)
        renders = template.reference is None and not template.constant
        return Value(written, template.value, reads, template.reference, renders=renders)
    if isinstance(written, list):
        items = [compile_value(item, place / index) for index, item in enumerate(written)]
        return Value(written, lambda scope: [item.get(scope) for item in items], _all_reads(items))
    if isinstance(written, dict):
        members = {key: compile_value(item, place / key) for key, item in written.items()}
        renders = any(member.renders for member in members.values())
        return Value(
            written, _object_builder(members), _all_reads(members.values()), members=members, renders=renders
        )
    return Value(written, lambda scope: written, renders=False)


def _all_reads(values: Iterable[Value]) -> tuple[tuple[Reference, Place], ...]:
    return tuple(read for value in values for read in value.reads)


def _object_builder(members: dict[str, Value]) -> Callable[[Scope], dict[str, Any]]:
    getters = [(key, member.get) for key, member in members.items()]

    def build(scope: Scope) -> dict[str, Any]:
        result = {}
        try:
            for key, get in getters:
                result[key] = get(scope)
        except TemplateError as error:
            raise StepError(f'in "{key}": {error}', error.code) from None
        return result

    return build
