"""Reads a request to edit a knowledge graph: by its own words if they are plain, else by a model's answer."""

import re
from typing import Any, Literal, get_args

from msgspec import Struct

from lcdata.agents.wizard.tasks import COURTESY
from lcdata.agents.wizard.wording import has
from lcdata.store.graphs.rows import key_of

Action = Literal["delete", "rename", "describe", "merge", "unlink"]
_EDIT_SCHEMA = {
    "type": "object",
    "properties": {
        "action": {"type": "string", "enum": list(get_args(Action))},
        "name": {"type": "string", "minLength": 1, "maxLength": 80},
        "value": {"type": "string", "maxLength": 500},
    },
    "required": ["action", "name", "value"],
}
EDITS_SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": {"edits": {"type": "array", "items": _EDIT_SCHEMA, "maxItems": 10}},
    "required": ["edits"],
}
_MAX_PLAIN_REQUEST = 500  # characters: two names and some words
_REMOVE = r"(?:delete|remove|drop|erase|forget(?: about)?|get rid of)"
_FORMS: tuple[tuple[Action, str], ...] = (
    ("rename", r"(?:rename|change the name of) (?P<name>.+?) (?:to|as) (?P<value>.+)"),
    ("rename", r"(?P<name>.+?) (?:should be|is now) (?:called|named) (?P<value>.+)"),
    ("describe", r"describe (?P<name>.+?) as (?P<value>.+)"),
    ("describe", r"(?:change|set) the description of (?P<name>.+?) to (?P<value>.+)"),
    ("merge", r"(?:merge|combine) (?P<name>.+?) (?:into|with|and) (?P<value>.+)"),
    ("unlink", r"(?:unlink|disconnect) (?P<name>.+?) (?:from|and) (?P<value>.+)"),
    (
        "unlink",
        rf"{_REMOVE} the (?:link|edge|connection) (?:between|from) (?P<name>.+?) (?:and|to) (?P<value>.+)",
    ),
)
_OPERATIONS = {
    "delete": ("delete_node", "name", None),
    "rename": ("update_node", "name", "new_name"),
    "describe": ("update_node", "name", "description"),
    "merge": ("merge_nodes", "name", "into"),
    "unlink": ("delete_edge", "source", "target"),
}


class Edit(Struct, frozen=True):
    action: Action
    name: str
    value: str = ""


class Edits(Struct):
    edits: list[Edit] = []


def plain_edits(request: str, names: list[str]) -> list[Edit]:
    """Return the edits of a request such as "Rename Luna to Moon", if all its nodes are among `names`."""
    if len(request) > _MAX_PLAIN_REQUEST:
        return []
    known = {key_of(name): name for name in names}

    def node(text: str) -> str:
        return known.get(key_of(text)) or known.get(re.sub("^the (?:node )?| node$", "", key_of(text)), "")

    def match(form: str) -> re.Match[str] | None:
        return re.fullmatch(f"{COURTESY}{form}", text, re.IGNORECASE)

    text = re.sub(
        r"(?: (?:from|in) (?:the|my) graph)?(?:,? please)?[.!?]*$", "", request, flags=re.IGNORECASE
    )
    for action, form in _FORMS:
        if (found := match(form)) and (name := node(found["name"])):
            value = node(found["value"]) if action in ("merge", "unlink") else found["value"]
            may_go_on = action == "rename" and re.search(
                r"[,;]|\. | and | then ", value
            )  # to a second request
            if value and not may_go_on:
                return [Edit(action, name, value.strip("\"'\u201c\u201d"))]
    if found := match(rf"{_REMOVE} (?P<name>.+)"):
        listed = [found["name"]] if node(found["name"]) else re.split(r",? and |, ", found["name"])
        if all(map(node, listed)):
            return [Edit("delete", name) for name in dict.fromkeys(map(node, listed))]
    return []


def asked_for(edits: list[Edit], request: str) -> list[Edit]:
    """Return a model's edits without its repeats, and without those of nodes that the request leaves out."""
    is_about_many = has(r"(?<!at )all|every\w*|each|both", request)
    return [edit for edit in dict.fromkeys(edits) if is_about_many or _mentions(request, edit.name)]


def _mentions(request: str, name: str) -> bool:
    """A name may have another ending, and in some scripts no space comes before it."""
    return bool(re.search(rf"(?<![a-z]){re.escape(key_of(name).removesuffix('s'))}", key_of(request)))


def operations_for_edits(edits: list[Edit], links: set[tuple[str, str]]) -> list[dict[str, str]]:
    """Return the batch that makes the edits. The ends of an edge among `links` may be named in any order."""
    operations = []
    for edit in edits:
        op, name_key, value_key = _OPERATIONS[edit.action]
        ends = edit.name, edit.value
        if edit.action == "unlink" and ends not in links and ends[::-1] in links:
            ends = ends[::-1]
        operations.append({"op": op, name_key: ends[0]} | ({value_key: ends[1]} if value_key else {}))
    return operations
