"""Describes a node's inputs, outputs and steps as JSON that is safe to show to anyone who may run it.

All text from the node's file passes through `_Redactor`.
"""

import copy
import re
from collections.abc import Mapping
from typing import Any

import msgspec

from lcdata._core.masking import MASK, Mask
from lcdata.catalog.dependencies import hand_offs_of
from lcdata.catalog.fields import Field, object_schema, secret_names
from lcdata.catalog.nodes import Catalog, Node
from lcdata.catalog.steps import Branches, Call, Loop, Map, Race, Sequence, Sleep, Step, Switch, Wait
from lcdata.config.credentials import passwords_in

# Pipelines that share pipelines can expand to exponentially many steps.
_MAX_STEPS = 2000
_MAX_DEPTH = 64

_SECRET_WORD = r"(?:authorization|cookie|token|secret|passw(?:or)?d|(?:api|access|secret|private)[-_]?key)"
_SECRET_KEY = re.compile(rf"{_SECRET_WORD}(?:override)?$", re.I)
_SECRET_HEADER = re.compile(r"auth|cookie|key|token|secret|passw|credential|signature", re.I)
# Inside a string: a header, a member of a JSON body, and a parameter of a URL, a form or a command.
_HEADER = re.compile(r"((?:authorization|api[-_]?key): *)((?:\{\{.*?\}\}|[^\"'\n])+)", re.I)
_MEMBER = re.compile(rf'({_SECRET_WORD}" *: *")((?:\{{\{{.*?\}}\}}|\\.|[^"\\])+)', re.I)
_PARAMETER = re.compile(rf"({_SECRET_WORD}=|[?&]key=)('[^']*'|(?:\{{\{{.*?\}}\}}|[^&\s\"'])+)", re.I)
# A webhook names its secret. Anything with more digits may be the secret itself, put there by mistake.
_SECRETS_NAME = re.compile(r"(?!whsec)[A-Za-z_.-]{1,40}[0-9]{0,2}")
_URL = re.compile(r"(?<![\w+])\w[\w+]*://\S+")
# Matches a reference to a secret, such as a template or $VARIABLE, which is safe to show.
_REFERENCE = re.compile(
    r"(?i:(?:bearer|basic|token) +)?(?:\{\{(?:[^\"`{}]|secret +\"[^\"{}]*\")*\}\}|\$\{?[A-Z_]+\}?)?"
)


def summary(catalog: Catalog, name: str, mask: Mask | None = None) -> dict[str, Any]:
    """Return a node's name, type, description, inputs, outputs, and whether it has a `conversation` key.

    `durable` says whether its runs are. Raises as `Catalog.node` does.
    """
    node, shape = catalog.node(name), catalog.outputs[name]
    redactor = _Redactor(catalog, node, mask or Mask())
    inputs = redactor.fields(node.inputs)
    outputs = redactor.fields({key: member.field for key, member in (shape.members or {}).items()})
    return {
        "name": name,
        "type": node.type,
        "description": redactor.text(node.description),
        "conversation": node.conversation is not None,
        "durable": name in catalog.durable,
        "input": {key: _describe_field(field) for key, field in inputs.items()},
        "output": {key: _describe_field(field) for key, field in outputs.items()},
        "input_schema": object_schema(inputs),
        "output_schema": redactor.schema(shape.schema()),
    }


def detail(catalog: Catalog, name: str, mask: Mask) -> dict[str, Any]:
    """Return the summary, the file as `config`, and `steps`, which is empty unless the node is a pipeline.

    A step has `id`, `kind` and the keys of that kind. A call of a pipeline has that pipeline's `steps`,
    or else `cut`, which is "recursion" or "size". `calls` lists the nodes that any other node may call.
    An agent, and a call of one, has its `graph`. A node with a `conversation` key has `conversation_nodes`,
    by "stt", "tts" and "on_end". A hand-off, and a call of one, has `hands_off_to`.
    """
    node = catalog.node(name)
    expander = _StepExpander(catalog, mask)
    return summary(catalog, name, mask) | {
        "config": _Redactor(catalog, node, mask).file(),
        "steps": expander.pipeline(node, (), 0),
        "calls": expander.callees(node),
        **expander.graph(node),
        **expander.conversation_nodes(node),
        **_hand_offs(node),
    }


def _hand_offs(node: Node) -> dict[str, Any]:
    names = [name for name, _ in hand_offs_of(node)]
    return {"hands_off_to": names} if names else {}


def _describe_field(field: Field) -> dict[str, Any]:
    """Describe a field from `_Redactor.fields`, which has already settled `required`."""
    described = {key: getattr(field, key) for key in ("type", "required", "default", "enum", "description")}
    return described if field.secret is None else described | {"secret": field.secret}


class _Redactor:
    """Masks the secrets in one node's file."""

    def __init__(self, catalog: Catalog, node: Node, mask: Mask) -> None:
        self._catalog, self._node, self._mask = catalog, node, copy.copy(mask)
        self._mask.add([node.inputs[name].default for name in node.secret_inputs & node.inputs.keys()])

    def file(self) -> dict[str, Any]:
        node = self._node
        declared = {"input": node.inputs}
        if node.type != "pipeline":
            declared["output"] = node.declared_outputs
        shown = {}
        for key, value in node.written.items():
            if key in declared and isinstance(value, dict):
                shown[key] = self._declarations(value, secret_names(declared[key]))
            else:
                shown[key] = self.schema(value) if key == "structured_output" else self.value(value, key)
        if node.conversation and node.conversation.state:
            secret = secret_names(node.conversation.state)
            shown["conversation"]["state"] = {
                name: self._declaration(given, name in secret)
                for name, given in node.written["conversation"]["state"].items()
            }
        return shown

    def fields(self, fields: Mapping[str, Field]) -> dict[str, Field]:
        secret = secret_names(fields)
        return {
            name: msgspec.structs.replace(
                field,
                required=field.required and field.default is None,
                default=None if name in secret else self.value(field.default, name),
                enum=None if name in secret else self.value(field.enum),
                description=self.text(field.description),
            )
            for name, field in fields.items()
        }

    def schema(self, schema: Any) -> Any:
        """Redact a JSON Schema, in which a key such as `token` names a field and holds no secret."""
        if isinstance(schema, dict):
            return {key: self.schema(item) for key, item in schema.items()}
        return self.value(schema)

    def value(self, value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            shown = {}
            for name, item in value.items():
                if name == "input" and isinstance(item, dict) and isinstance(value.get("node"), str):
                    shown[name] = self.arguments(value["node"], item)
                elif (key, name) == ("wait", "input") and isinstance(item, dict):
                    shown[name] = self._declarations(item, secret_names(_declared_fields(item)))
                elif (key, name) == ("webhook", "secret") and _SECRETS_NAME.fullmatch(str(item)):
                    shown[name] = self._mask.clean(item)
                elif (key, name) == ("agentConfig", "outputSchema"):
                    shown[name] = self.schema(item)
                elif key == "env" or (key == "headers" and _SECRET_HEADER.search(name)):
                    shown[name] = self._secret(item)
                else:
                    shown[self._mask.text(name)] = self.value(item, name)
            return shown
        if isinstance(value, list):
            # In a command's arguments, an option names the value after it.
            names = [item if isinstance(item, str) and item.startswith("--") else key for item in value]
            return [self.value(item, name) for item, name in zip(value, [key, *names], strict=False)]
        if _SECRET_KEY.search(key):
            return self._secret(value)
        if key == "connection" and isinstance(value, str):
            value = _without_password(value)
        return self.text(value) if isinstance(value, str) else self._mask.clean(value)

    def arguments(self, callee: str, given: dict[str, Any]) -> dict[str, Any]:
        secret = self._catalog.nodes[callee].secret_inputs if callee in self._catalog.nodes else frozenset()
        return {k: self._secret(item) if k in secret else self.value(item, k) for k, item in given.items()}

    def text(self, text: str) -> str:
        text = _URL.sub(lambda url: _without_password(url[0]), self._mask.clean(text))
        if " " not in text and "://" not in text:  # it may be a connection string with no scheme
            text = _without_password(text)
        for pattern in (_HEADER, _MEMBER, _PARAMETER):
            text = pattern.sub(lambda found: found[1] + self._secret(found[2]), text)
        return text

    def _declarations(self, written: dict[str, Any], secret: frozenset[str]) -> dict[str, Any]:
        return {name: self._declaration(given, name in secret) for name, given in written.items()}

    def _declaration(self, given: Any, secret: bool) -> Any:
        if not isinstance(given, dict):
            return given
        hidden = {key: MASK for key in ("default", "enum") if secret and given.get(key) is not None}
        return self.value(given) | hidden

    def _secret(self, value: Any) -> Any:
        if value is None or isinstance(value, bool):
            return value
        return self._mask.text(value) if isinstance(value, str) and _REFERENCE.fullmatch(value) else MASK


def _declared_fields(written: dict[str, Any]) -> dict[str, Field]:
    """Return enough of a wait's fields, as its file has them, to tell which are secret."""
    return {name: Field(secret=f.get("secret")) for name, f in written.items() if isinstance(f, dict)}


def _without_password(address: str) -> str:
    for password in passwords_in(address):
        if not _REFERENCE.fullmatch(password):
            address = address.replace(f":{password}@", f":{MASK}@")
    return address


class _StepExpander:
    def __init__(self, catalog: Catalog, mask: Mask) -> None:
        self._catalog, self._mask, self._count = catalog, mask, 0

    def pipeline(self, node: Node, callers: tuple[str, ...], depth: int) -> list[dict[str, Any]]:
        redactor, stack = _Redactor(self._catalog, node, self._mask), (*callers, node.name)
        steps = node.body.steps if isinstance(node.body, Sequence) else []
        return [self._step(step, redactor, stack, depth) for step in steps]

    def callees(self, node: Node) -> list[dict[str, Any]]:
        names = () if isinstance(node.body, Sequence) else node.body.calls
        return [self._node_summary(self._catalog.nodes[name]) for name in names]

    def graph(self, node: Node) -> dict[str, Any]:
        outline = None if isinstance(node.body, Sequence) else node.body.outline()
        return {"graph": _Redactor(self._catalog, node, self._mask).value(outline)} if outline else {}

    def conversation_nodes(self, node: Node) -> dict[str, Any]:
        if node.conversation is None:
            return {}
        named, nodes = node.conversation.named_nodes, self._catalog.nodes
        return {"conversation_nodes": {key: self._node_summary(nodes[named[key][0]]) for key in named}}

    def _node_summary(self, node: Node) -> dict[str, Any]:
        description = _Redactor(self._catalog, node, self._mask).text(node.description)
        return {
            "kind": "node",
            "node": node.name,
            "type": node.type,
            "description": description,
            **_hand_offs(node),
        }

    def _step(self, step: Step, redactor: _Redactor, callers: tuple[str, ...], depth: int) -> dict[str, Any]:
        self._count += 1

        def inner(part: Step) -> dict[str, Any]:
            return self._step(part, redactor, callers, depth + 1)

        shown: dict[str, Any] = {"id": step.id}
        if isinstance(step, Call):
            shown |= self._call(step, redactor, callers, depth)
        elif isinstance(step, Switch):
            cases = {label: inner(case) for label, case in step.cases.items()}
            shown |= {"kind": "switch", "switch": redactor.value(step.selector.written), "cases": cases}
        elif isinstance(step, Branches):
            kind = "race" if isinstance(step, Race) else "parallel"
            shown |= {"kind": kind, "concurrency": step.concurrency, "steps": [*map(inner, step.branches)]}
        elif isinstance(step, Loop):
            until = step.until and redactor.value(step.until.written)
            shown |= {"kind": "loop", "max_iterations": step.max_iterations, "until": until}
            shown["steps"] = [*map(inner, step.steps)]
        elif isinstance(step, Map):
            shown |= {"kind": "map", "over": redactor.value(step.over.written), "as": step.name}
            shown |= {"collect_as": step.collect_as, "concurrency": step.concurrency}
            shown["steps"] = [inner(step.body)]
        elif isinstance(step, Wait):
            fields = {name: _describe_field(field) for name, field in redactor.fields(step.fields).items()}
            shown |= {"kind": "wait", "prompt": redactor.value(step.prompt.written), "input": fields}
            shown["approvers"] = redactor.value(step.approvers)
        elif isinstance(step, Sleep):
            shown |= {"kind": "sleep", "sleep": redactor.value(step.duration.written)}
        else:
            shown |= {"kind": "steps", "steps": [*map(inner, step.parts())]}
        if step.when is not None:
            shown["if"] = redactor.value(step.when.written)
        if step.limits is not None:
            limits = msgspec.structs.asdict(step.limits)
            shown |= {k: float(v) if isinstance(v, float) else v for k, v in limits.items() if v is not None}
        if step.on_error is not None:
            shown["on_error"] = inner(step.on_error)
        if step.on_cancel is not None:
            shown["on_cancel"] = inner(step.on_cancel)
        return shown

    def _call(self, step: Call, redactor: _Redactor, callers: tuple[str, ...], depth: int) -> dict[str, Any]:
        node = self._catalog.nodes[step.node]
        shown = self._node_summary(node) | {"input": redactor.arguments(node.name, step.input.written)}
        if not isinstance(node.body, Sequence):
            return shown | self.graph(node) | ({"calls": self.callees(node)} if node.body.calls else {})
        if node.name in callers:
            return shown | {"cut": "recursion"}
        if self._count > _MAX_STEPS or depth > _MAX_DEPTH:
            return shown | {"cut": "size"}
        return shown | {"steps": self.pipeline(node, callers, depth + 1)}
