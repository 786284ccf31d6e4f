"""An entry of a node's `tools`: how it is written, compiled and checked."""

from collections.abc import Mapping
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
from lcdata.config.documents import Place
from lcdata.config.durations import Duration
from lcdata.engine import OnInterrupt
from lcdata.errors import InputError, did_you_mean


class ToolKeys(Struct, kw_only=True):
    node: Annotated[str, about("The node to call")]
    input: Annotated[dict[str, Any], about("Inputs that the model neither sees nor sets; templates")] = {}
    say: Annotated[str, about("A template, spoken in a conversation if the call is slow")] = ""
    on_interrupt: Annotated[OnInterrupt, about("Whether a call that has begun to write goes on")] = "finish"
    timeout: Annotated[Duration | None, about("How long one call may take")] = None
    approve: Annotated[bool, about("Wait for a person's approval before each call")] = False
    approvers: Annotated[list[str], about("The clients who may approve; else admins")] = []


ToolList = Annotated[list[str | ToolKeys], about("The nodes that the model may call")]


class ListedTool:
    """One entry, compiled. Its templates read the `.input` of the node whose file lists it."""

    def __init__(self, written: str | ToolKeys, place: Place, source: Source) -> None:
        self.keys = keys = ToolKeys(node=written) if isinstance(written, str) else written
        self.node, self.node_place = keys.node, place / "node" if keys is written and keys.node else place
        self.limits = Limits(keys.timeout) if keys.timeout else None
        self.say = source.template(keys.say, place / "say") if keys.say else None
        self._input_place = place / "input"
        self.bound = compile_value(keys.input, self._input_place, source.binder.allowing_secrets())
        source.check_reads(self.bound.reads)
        if keys.approvers and not keys.approve:
            (place / "approvers").error('nobody is asked without "approve": true; add that, or delete this')

    def link(self, nodes: Mapping[str, Node]) -> None:
        if (callee := nodes.get(self.node)) is None:
            return
        refuse_secrets_in_prompts(self.bound, self.node, nodes)
        declares_inputs = callee.written.get("input") or callee.inputs.keys() - {"history"}
        for name, value in self.bound.members.items():
            if name not in callee.inputs and declares_inputs:
                hint = did_you_mean(name, callee.inputs)
                (self._input_place / name).error(f'"{self.node}" has no input "{name}"{hint}')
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
