"""Reads a folder of nodes."""

import re
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lcdata._core.faults import describe
from lcdata._core.scopes import FaultBarrier
from lcdata.catalog.binding import Binder
from lcdata.catalog.conversation import ConversationKeys, compile_conversation
from lcdata.catalog.fields import Field, input_checker, merge_implied_inputs, read_fields, secret_names
from lcdata.catalog.formats import CommonKeys, NodeKeys, PipelineKeys
from lcdata.catalog.linking import link
from lcdata.catalog.nodes import Catalog, Node, NodeType
from lcdata.catalog.pipelines import compile_pipeline, read_limits
from lcdata.catalog.secrets import PROMPT_TYPES
from lcdata.catalog.source import Source
from lcdata.catalog.steps import Sequence
from lcdata.catalog.triggers import TriggerKeys, compile_triggers
from lcdata.config.documents import Place, Problem, read_json, read_struct
from lcdata.errors import ConfigError, LcdataError, did_you_mean

NodeTypes = Mapping[str, type[NodeType]]

NODE_NAME = re.compile(r"\w[\w.-]{0,99}")


def load_catalog(
    root: Path, types: NodeTypes, only: str | None = None, instead: Mapping[str, Path | None] = {}
) -> Catalog:
    """Load every node under `root`, or `only` one. A broken node is recorded in the catalog, not raised.

    `instead` maps a node to another folder, or to None to omit it. Raises ConfigError for an unreadable root.
    """
    nodes, places = {}, {}
    skipped: list[Problem] = []
    try:
        entries = sorted(root.iterdir()) if root.exists() else []
    except OSError as error:
        raise ConfigError(f"cannot read the nodes folder {root}: {error.strerror}") from None
    for entry in filter(None, ({entry.name: entry for entry in entries} | dict(instead)).values()):
        name, file = entry.name, entry / f"{entry.name}.json"
        if name.startswith((".", "__")) or only not in (None, name):
            continue
        place = Place(str(root / name / file.name))
        entry_place = Place(str(entry), skipped)
        try:
            if not entry.is_dir():
                if entry.suffix == ".json" and name != "env.json":
                    path = Path(entry.stem, name)
                    entry_place.warn(f"is not loaded; a node's file goes in a folder, as {path}")
                continue
            found = file.is_file()
            others = [] if found else sorted(other.name for other in entry.glob("*.[jJ][sS][oO][nN]*"))
            if not found and not others:
                entry_place.warn(f"is not loaded, because it has no {file.name}")
                continue
        except OSError as error:
            entry_place.error(f"cannot read the folder: {error.strerror}")
            continue
        places[name] = place
        if not NODE_NAME.fullmatch(name):
            allowed = 'letters, digits, "_", "-" and "."'
            place.error(f"a node's name has only {allowed}; rename its folder and file")
        elif not found:
            place.error(f"the file is missing; it is named after its folder, so rename {others[0]}")
        elif (raw := read_json(file, place)) is not None and (node := compile_node(raw, entry, place, types)):
            nodes[name] = node
    return _link_isolated(nodes, places, skipped)


def _link_isolated(nodes: dict[str, Node], places: dict[str, Place], skipped: list[Problem]) -> Catalog:
    """Link the nodes. If that raises, find the nodes whose types raise, and link the others."""
    try:
        return link(nodes, places, skipped)
    except (Exception, SystemExit):
        linkable = {name: node for name, node in nodes.items() if _try_link(node, nodes, places[name])}
        if len(linkable) == len(nodes):
            raise
    return link(linkable, places, skipped)


def _try_link(node: Node, nodes: dict[str, Node], place: Place) -> bool:
    with _report_exceptions(node.name, place):
        if isinstance(node.body, NodeType):
            node.body.link(nodes)
        return True
    return False


@contextmanager
def _report_exceptions(name: str, place: Place) -> Iterator[None]:
    """Turn an exception in the block into an error of the node at `place`."""
    with FaultBarrier("load", node=name) as barrier:
        try:
            yield
        except LcdataError as error:
            place.error(str(error))
    if barrier.error is not None:
        last = traceback.extract_tb(barrier.error.__traceback__)[-1:]
        where = "".join(f" ({Path(frame.filename).name}, line {frame.lineno})" for frame in last)
        place.error(f"loading it raised {describe(barrier.error)}{where}")


def compile_node(
    raw: dict[str, Any], folder: Path, place: Place, types: NodeTypes, files: Mapping[Path, bytes] = {}
) -> Node | None:
    """Compile one node's JSON. What is wrong with it is reported at `place`, even if its type raises.

    `files` are read in place of those on the disk.
    """
    with _report_exceptions(folder.name, place):
        return _compile(raw, folder, place, types, dict(files))
    return None


def _compile(
    raw: dict[str, Any], folder: Path, place: Place, types: NodeTypes, files_read: dict[Path, bytes]
) -> Node | None:
    if "type" not in raw and "nodes" in raw:  # an agent's bare form
        raw = {"type": "agent"} | raw
    name, kind = folder.name, raw.get("type")
    if kind != "pipeline" and (not isinstance(kind, str) or kind not in types):
        kinds = [*types, "pipeline"]
        message = '"type" is required' if kind is None else f'unknown node type "{kind}"'
        (place if kind is None else place / "type").error(message + did_you_mean(str(kind or ""), kinds))
        return None
    try:
        keys: CommonKeys = read_struct(raw, PipelineKeys if kind == "pipeline" else types[kind].Keys, place)
    except ConfigError as error:
        (place / "type").error(str(error))
        return None
    if keys.name not in ("", name):
        (place / "name").warn(f'the node is called "{name}", after its folder; "{keys.name}" is ignored')
    inputs = read_fields(keys.input, place / "input")
    outputs: dict[str, Field] = {}
    binder = Binder(allows_secrets=kind not in PROMPT_TYPES)
    body: Sequence | NodeType
    inline_tools: list[Node] = []
    if isinstance(keys, NodeKeys):
        outputs = read_fields(keys.output, place / "output")
        implied = types[kind].inputs
        readable = {**implied, **inputs} if inputs else {}
        source = Source(name, folder, place, readable, outputs, files_read, binder, inline_tools)
        body = types[kind](keys, source)
        inputs = merge_implied_inputs(inputs, body.inputs)
        secret_outputs = secret_names(outputs) & outputs.keys()
    else:
        assert isinstance(keys, PipelineKeys)
        body = compile_pipeline(keys, place, binder)
        declared = (keys.output or {}) if body.output is None else {}  # or else they are templates
        secret_outputs = frozenset(key for key, field in declared.items() if field.get("secret"))
    conversation = None
    # A plugin's type may have keys of its own by these names.
    if isinstance(keys.conversation, ConversationKeys):
        conversation = compile_conversation(keys.conversation, place / "conversation", binder)
    listed = keys.triggers if isinstance(keys.triggers, list) else []
    triggers = [trigger for trigger in listed if isinstance(trigger, TriggerKeys)]
    return Node(
        name=name,
        type=kind,
        description=keys.description or (body.description if isinstance(body, NodeType) else ""),
        folder=folder,
        written=raw,
        files_read=files_read,
        inputs=inputs,
        declared_outputs=outputs,
        check_input=input_checker(name, inputs),
        secret_inputs=secret_names(inputs),
        secret_outputs=secret_outputs,
        limits=read_limits(keys),
        idempotent=keys.idempotent,
        body=body,
        uses=binder.uses,
        conversation=conversation,
        inline_tools=tuple(inline_tools),
        triggers=compile_triggers(triggers, inputs, place / "triggers"),
        durable=keys.durable
        if isinstance(keys, PipelineKeys)
        else isinstance(body, NodeType) and body.durable,
    )
