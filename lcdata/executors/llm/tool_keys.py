"""An entry of a node's `tools`: how it is written, compiled and checked."""

from collections.abc import Container, Mapping
from itertools import chain, count
from typing import Annotated, Any

from msgspec import Struct

from lcdata.catalog import (
    Limits,
    Node,
    Source,
    about,
    compile_value,
    input_checker,
    refuse_secrets_in_prompts,
)
from lcdata.config.documents import Place, read_struct
from lcdata.config.durations import Duration
from lcdata.engine import OnInterrupt
from lcdata.errors import InputError, did_you_mean
from lcdata.executors.llm.tool_operations import operation_node

_KINDS = ("node", "hand_off", "transfer", "hang_up")


class ToolKeys(Struct, kw_only=True):
    node: Annotated[str | None, about("The node to call")] = None
    hand_off: Annotated[
        str | None, about("Instead of a node: the agent that takes the conversation over")
    ] = None
    transfer: Annotated[str | None, about("Instead of a node: the number that the call is passed to")] = None
    hang_up: Annotated[bool, about("Instead of a node: end the call")] = False
    description: Annotated[str, about("What the model is told of the tool; else the node's own")] = ""
    input: Annotated[dict[str, Any], about("Inputs that the model neither sees nor sets; templates")] = {}
    say: Annotated[str, about("A template, spoken in a conversation if the call is slow")] = ""
    on_interrupt: Annotated[OnInterrupt, about("Whether a call that has begun to write goes on")] = "finish"
    timeout: Annotated[Duration | None, about("How long one call may take")] = None
    approve: Annotated[bool, about("Wait for a person's approval before each call")] = False
    approvers: Annotated[list[str], about("The clients who may approve; else admins")] = []


ToolList = Annotated[list[str | ToolKeys], about("The nodes that the model may call")]


class ListedTool:
    """One entry, compiled. Its templates read the `.input` of the node whose file lists it."""

    def __init__(self, written: str | ToolKeys, place: Place, source: Source, taken: Container[str]) -> None:
        """`taken` has the names of the entries before it."""
        self.keys = keys = ToolKeys(node=written) if isinstance(written, str) else written
        self.name, self.name_place = (
            keys.node or "",
            place / "node" if keys is written and keys.node else place,
        )
        self.inline: Node | None = None
        kinds = [kind for kind in _KINDS if getattr(keys, kind) not in (None, False)]
        if not kinds:
            place.error('"node" is required, or else "hand_off", "transfer" or "hang_up"')
        elif len(kinds) > 1:
            place.error(f'has both "{kinds[0]}" and "{kinds[1]}"; make them two entries')
        elif kinds != ["node"]:
            self.name, self.name_place = _operation_name(keys, taken), place / kinds[0]
            self.inline = operation_node(
                kinds[0], keys.hand_off or keys.transfer or "", self.name_place, source
            )
            if keys.input:
                (place / "input").error(f"a {kinds[0]} takes no input; remove it")
        self.limits = Limits(keys.timeout) if keys.timeout else None
        self.say = source.template(keys.say, place / "say") if keys.say else None
        self._input_place = place / "input"
        self.bound = compile_value(keys.input, self._input_place, source.binder.allowing_secrets())
        source.check_reads(self.bound.reads)
        if keys.approvers and not keys.approve:
            (place / "approvers").error('nobody is asked without "approve": true; add that, or delete this')

    def callee(self, nodes: Mapping[str, Node]) -> Node:
        return self.inline or nodes[self.name]

    def link(self, nodes: Mapping[str, Node]) -> None:
        if self.inline or (callee := nodes.get(self.name)) is None:
            return
        refuse_secrets_in_prompts(self.bound, self.name, nodes)
        declares_inputs = callee.written.get("input") or callee.inputs.keys() - {"history"}
        for name, value in self.bound.members.items():
            if name not in callee.inputs and declares_inputs:
                hint = did_you_mean(name, callee.inputs)
                (self._input_place / name).error(f'"{self.name}" has no input "{name}"{hint}')
            elif not (value.reads or value.globals or value.renders):
                try:
                    self.check(callee, {name: value.get({})})
                except InputError as error:
                    (self._input_place / name).error(str(error))

    def check(self, callee: Node, bound: dict[str, Any]) -> None:
        """Raise `InputError` unless the bound values fit the tool's inputs."""
        fields = {name: field for name, field in callee.inputs.items() if name in bound}
        input_checker(callee.name, fields)(dict(bound), True)

    def check_arguments(self, callee: Node, arguments: dict[str, Any]) -> None:
        """Raise `InputError` unless the model's arguments fit the inputs that are its to set."""
        input_checker(callee.name, self.unbound(callee.inputs))(dict(arguments), True)

    def unbound(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return those of the tool's inputs or arguments that are the model's to set."""
        return {name: value for name, value in values.items() if name not in self.bound.members}


def entries_by_name(written: list[Any]) -> dict[str, Any]:
    """Return the entries of a valid `tools` list as they are written, by their tools' names."""
    entries: dict[str, Any] = {}
    for entry in written:
        keys = ToolKeys(node=entry) if isinstance(entry, str) else read_struct(entry, ToolKeys, Place(""))
        entries[keys.node or _operation_name(keys, entries)] = entry
    return entries


def _operation_name(keys: ToolKeys, taken: Container[str]) -> str:
    if keys.hand_off is not None:
        return f"hand_off_to_{keys.hand_off}"
    if keys.hang_up:
        return "hang_up"
    # Not named after its number, which the model could then tell to the caller.
    names = chain(["transfer"], (f"transfer_{n}" for n in count(2)))
    return next(name for name in names if name not in taken)
