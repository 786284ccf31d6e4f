"""Follows the data through a pipeline: checks each reference and call, and infers the output."""

from collections import ChainMap
from collections.abc import Mapping

from lcdata.catalog.binding import GLOBAL_SHAPES
from lcdata.catalog.fields import input_checker
from lcdata.catalog.nodes import Node
from lcdata.catalog.secrets import refuse_secrets_in_prompts
from lcdata.catalog.shapes import ANY, Reference, Shape, either, follow, having, typed
from lcdata.catalog.steps import Branches, Call, Loop, Map, Race, Sequence, Sleep, Step, Switch, Wait
from lcdata.catalog.values import Value
from lcdata.config.documents import Place
from lcdata.errors import InputError, closest_name, did_you_mean

Shapes = ChainMap[str, Shape]

_COUNTER = having({"index": "integer"})
_LOOP_OUTPUT = having({"iterations": "integer", "satisfied": "boolean"})
_MAP_OUTPUT = having({"results": "array"})
_LITERALS = {bool: "boolean", int: "integer", float: "number", list: "array"}


def check_pipeline(
    node: Node, body: Sequence, nodes: Mapping[str, Node], outputs: Mapping[str, Shape]
) -> Shape:
    """Report the pipeline's problems, and return the shape of its output."""
    scope = ChainMap({"input": having(node.inputs, open=True)})
    return _DataFlow(nodes, outputs, _defined_names([body])).output_shape(body, scope)


class _DataFlow:
    def __init__(self, nodes: Mapping[str, Node], outputs: Mapping[str, Shape], ids: set[str]) -> None:
        self.nodes, self.outputs, self.ids = nodes, outputs, ids
        self.quiet = False
        self.enclosing: list[tuple[Branches, Step]] = []  # each parallel or race, and the branch we are in

    def error(self, place: Place, message: str) -> None:
        if not self.quiet:
            place.error(message)

    def step(self, step: Step, scope: Shapes) -> Shape:
        self.read(step.when, scope)
        if step.on_cancel is not None:
            self.call(step.on_cancel, scope)
        if step.on_error is None:
            return self.output_shape(step, scope)
        handled = self.call(step.on_error, scope, supplied=("error", "step_id"))
        return either([self.output_shape(step, scope), handled])

    def output_shape(self, step: Step, scope: Shapes) -> Shape:
        """Return the shape of the step's output, and add the names that it exports to `scope`."""
        match step:
            case Call():
                return self.call(step, scope)
            case Sequence():
                inner = scope.new_child()
                self.sequence(step.steps, inner, set(scope))
                if step.output is not None:
                    return self.read(step.output, inner)
                if step.gives_all:
                    return having({name: shape for name, shape in inner.items() if name not in scope})
                return inner[step.steps[-1].id] if step.steps else ANY
            case Switch():
                self.read(step.selector, scope)
                return either(self.branch_shapes(step, scope))
            case Branches():
                taken: set[str] = set()
                for branch in step.branches:
                    self.define_names([branch.id], taken, branch.place)
                shapes = self.branch_shapes(step, scope)
                if isinstance(step, Race):
                    return either(shapes)
                return having({branch.id: shape for branch, shape in zip(step.branches, shapes, strict=True)})
            case Loop():
                return self.loop(step, scope)
            case Map():
                return self.map(step, scope)
            case Wait():
                self.read(step.prompt, scope)
                return having(step.fields)
            case Sleep():
                self.read(step.duration, scope)
                return having({"seconds": "number"})
        return ANY

    def sequence(self, steps: list[Step], scope: Shapes, taken: set[str]) -> None:
        for step in steps:
            names = step.exports()
            # Cases and race branches exclude each other, and a loop checks its own steps.
            names = list(dict.fromkeys(names)) if isinstance(step, Switch | Race | Loop) else names
            self.define_names([step.id, *names], taken, step.place)
            scope[step.id] = self.step(step, scope)

    def branch_shapes(self, group: Switch | Branches, scope: Shapes) -> list[Shape]:
        """Return each branch's shape. Its exports are visible to later steps, but not to other branches."""
        scopes, shapes, outer = [scope.new_child() for _ in group.parts()], [], self.enclosing
        for step, inner in zip(group.parts(), scopes, strict=True):
            self.enclosing = [*outer, (group, step)] if isinstance(group, Branches) else outer
            shapes.append(self.step(step, inner))
        self.enclosing = outer
        for name in {name for inner in scopes for name in inner.maps[0]}:
            scope[name] = either(inner[name] for inner in scopes if name in inner.maps[0])
        return shapes

    def loop(self, step: Loop, scope: Shapes) -> Shape:
        inner = scope.new_child()
        inner.update(dict.fromkeys(step.names, ANY), **({"loop": _COUNTER} if step.counts else {}))
        if not self.quiet:
            # A first, silent pass finds each step's shape, because any step may read any other.
            self.quiet = True
            self.sequence(step.steps, inner, set())
            self.quiet = False
        self.sequence(step.steps, inner, set())
        self.read(step.until, inner)
        scope.update({name: inner[name] for name in step.names})
        return _LOOP_OUTPUT

    def map(self, step: Map, scope: Shapes) -> Shape:
        self.read(step.over, scope)
        if step.name in scope and step.name in self.ids:
            self.error(step.place / "map" / "as", f'"{step.name}" is already the id of a step')
        inner = scope.new_child()
        inner.update({"loop": _COUNTER} if step.counts else {}, **{step.name: ANY})
        self.step(step.body, inner)
        scope.update(dict.fromkeys(step.exports(), typed("array")))
        return typed("array") if step.collect_as == step.id else _MAP_OUTPUT

    def define_names(self, names: list[str], taken: set[str], place: Place) -> None:
        for name in names:
            if name in taken and name not in ("", "input"):
                self.error(place, f'the id "{name}" is used twice; rename one')
            taken.add(name)

    def call(self, step: Call, scope: Shapes, supplied: tuple[str, ...] = ()) -> Shape:
        self.read(step.input, scope)
        if (node := self.nodes.get(step.node)) is not None and not self.quiet:
            check_arguments(step, node, supplied)
            refuse_secrets_in_prompts(step.input, step.node, self.nodes)
        return self.outputs.get(step.node, ANY)

    def read(self, value: Value | None, scope: Shapes) -> Shape:
        if value is None:
            return ANY
        if isinstance(value.written, dict):
            return having({name: self.read(member, scope) for name, member in value.members.items()})
        for reference, place in () if self.quiet else value.reads:
            if not reference or (name := reference[0]) in scope:
                follow(reference, scope, place)
            elif name in self.ids:
                hidden = f". A step of this name hides the built-in .{name}" * (name in GLOBAL_SHAPES)
                place.error(self.explain_out_of_scope(reference) + hidden)
            else:
                known = [*scope, *(f"input.{field}" for field in scope["input"].members or ())]
                if closest_name(name, known) is None and (near := closest_name(name, GLOBAL_SHAPES)):
                    known = [near]
                place.error(f'there is no step "{name}"{did_you_mean(name, known)}')
        if value.reference is not None:
            return follow(value.reference, scope)
        if isinstance(value.written, str):
            one_action = value.written.strip().startswith("{{") and value.written.count("{{") == 1
            return ANY if one_action else typed("string")
        return typed(_LITERALS.get(type(value.written), "any"))

    def explain_out_of_scope(self, reference: Reference) -> str:
        """Explain a reference to a step that exists in the pipeline but is not in scope."""
        name = reference[0]
        for group, branch in reversed(self.enclosing):
            wanted = reference[1] if name == group.id and len(reference) > 1 else name
            if wanted in _defined_names(group.branches) - _defined_names([branch]):
                return (
                    f'step "{wanted}" has not run yet: a branch cannot read its sibling, because they run at '
                    f'the same time; put both in one branch\'s "steps", or move this step after "{group.id}"'
                )
            if name == group.id:
                return f'step "{name}" has not ended while its branches run; read it in a later step'
        return (
            f'step "{name}" has not run yet, or is inside another step; read only earlier steps, '
            f'and a branch as ".<parallel id>.{name}"'
        )


def _defined_names(steps: list[Step]) -> set[str]:
    """Return every name that these steps, or steps inside them, define."""
    return {name for step in steps for inner in step.walk() for name in (inner.id, *inner.exports())}


def check_arguments(
    step: Call, node: Node, supplied: tuple[str, ...] = (), fix: str = 'add it under "input"'
) -> None:
    given = {name: value for name, value in step.input.members.items() if value.written is not None}
    unset = node.inputs.keys() - given.keys() - set(supplied)
    for name in given.keys() - node.inputs.keys():
        if near := closest_name(name, unset):
            (step.place / "input" / name).warn(
                f'"{node.name}" declares no such input; did you mean "{near}"?'
            )
    for name, field in node.inputs.items():
        if name in unset and field.required and field.default is None:
            step.place.error(f'"{node.name}" requires the input "{name}"; {fix}')
        elif name in given and "{{" not in str(given[name].written):
            try:
                input_checker(node.name, {name: field})({name: given[name].written}, True)
            except InputError as error:
                (step.place / "input" / name).error(str(error))
