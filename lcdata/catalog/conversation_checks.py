"""Checks each conversation as a whole: the nodes that answer in it, hear, speak, and run at its end."""

from collections.abc import Mapping

from lcdata.catalog.conversation import ConversationConfig
from lcdata.catalog.dependencies import calls_of, closure, hand_offs_of, steps_of
from lcdata.catalog.nodes import Node
from lcdata.catalog.references import check_arguments
from lcdata.catalog.secrets import refuse_secrets_in_prompts
from lcdata.catalog.shapes import Shape
from lcdata.catalog.state_checks import check_set_calls, check_state, warn_late_fields
from lcdata.catalog.wait_checks import check_durable_on_end, check_turn
from lcdata.config.documents import Place
from lcdata.errors import did_you_mean

Nodes = Mapping[str, Node]

_TURN_INPUTS = ("message", "history", "audio_url")
_CARRIER_INPUTS = ("from", "to", "call_id")
_SPEECH_INPUTS = {"stt": "audio_url", "tts": "text"}


def check_conversations(nodes: Nodes, places: Mapping[str, Place], outputs: Mapping[str, Shape]) -> None:
    """Report what would fail in a conversation. `nodes` lacks those that did not compile."""
    configs = {name: node.conversation for name, node in nodes.items() if node.conversation}
    targets = {name for node in nodes.values() for name, _ in hand_offs_of(node)}
    for node in nodes.values():
        check_set_calls(node, nodes)
        for name, place in hand_offs_of(node):
            if name in nodes and name not in configs:
                _check_answering(nodes[name], nodes, outputs[name], place)
    answering = {name: _answering_nodes(nodes[name], nodes) for name in configs}
    unchecked = _targets_of_unused_hand_offs(nodes) if len(nodes) < len(places) else set()
    for name, config in configs.items():
        node = nodes[name]
        _check_answering(node, nodes, outputs[name], config.place)
        _check_speech_nodes(node, config, nodes)
        _check_on_end(config, nodes)
        _check_public_inputs(node, config)
        warn_late_fields(node, config, answering.values(), nodes)
        # A node that is handed off to, and cannot hand back, may rely on what came before it.
        if any(node in theirs and nodes[other] not in answering[name] for other, theirs in answering.items()):
            continue
        if name in unchecked:  # what comes before it may be a node that did not compile
            continue
        _check_start_inputs(answering[name], places[name] / "input", is_target=name in targets)
        used = closure(nodes, answering[name], calls_of)
        # A node that did not compile may declare fields too.
        if all(target in nodes for user in used for target, _ in hand_offs_of(user)):
            check_state(config, answering[name], nodes)


def _answering_nodes(first: Node, nodes: Nodes) -> list[Node]:
    """Return `first`, and every node that hand-offs may lead to from it."""
    used = closure(nodes, [first], lambda node: calls_of(node) + hand_offs_of(node))
    names = dict.fromkeys([first.name, *(name for node in used for name, _ in hand_offs_of(node))])
    return [nodes[name] for name in names if name in nodes]


def _targets_of_unused_hand_offs(nodes: Nodes) -> set[str]:
    called = {name for node in nodes.values() for name, _ in calls_of(node)}
    unused = (node for node in nodes.values() if node.conversation_operation and node.name not in called)
    return {name for node in unused for name, _ in hand_offs_of(node)}


def _required(node: Node) -> list[str]:
    return [name for name, field in node.inputs.items() if field.required and field.default is None]


def _check_answering(node: Node, nodes: Nodes, output: Shape, place: Place) -> None:
    """Check that the node can take a turn's input, and has something to say."""
    check_turn(node, nodes, place)
    steps = closure(nodes, [node], steps_of)
    if any(name not in nodes for step in steps for name, _ in steps_of(step)):
        return
    hears, required = any(step.type == "stt" for step in steps), _required(node)
    if hears and "message" in required:
        place.error(
            f'"{node.name}" requires the input "message", but it has an stt step, so a spoken turn gives it '
            '"audio_url"; make "message" optional, or remove that step'
        )
    elif not hears and "audio_url" in required:
        place.error(
            f'"{node.name}" requires the input "audio_url", but it has no stt step, so a turn gives it '
            'the transcript; take "message" instead'
        )
    elif not hears and "message" not in node.inputs and (others := set(required) - set(_TURN_INPUTS)):
        place.warn(
            f'a turn gives "{node.name}" the caller\'s words as "message", and never as "{min(others)}"; '
            'rename that input, or declare "message" too'
        )
    acts = any(step.type == "tts" or step.conversation_operation not in ("", "set") for step in steps)
    if not (acts or output.open or output.members is None or "response" in output.members):
        fix = (
            'add it under "output", such as {"response": "{{.STEP.response}}"}'
            if node.type == "pipeline"
            else 'call it from a pipeline that has "response" under "output", and talk to that'
        )
        place.error(f'"{node.name}" never gives "response", so a caller would hear nothing; {fix}')


def _check_start_inputs(answering: list[Node], place: Place, is_target: bool) -> None:
    """After a hand-off, a node has only the input that the first node was started with."""
    first, *others = answering
    for other in others:
        for name in _required(other):
            if name not in (*_TURN_INPUTS, *_required(first)):
                report = place.warn if is_target or name in first.inputs else place.error
                report(
                    f'a hand-off leads to "{other.name}", which requires the input "{name}", and a turn does '
                    f'not give it; require it here too, or have "{other.name}" read .conversation.state'
                )


def _check_speech_nodes(node: Node, config: ConversationConfig, nodes: Nodes) -> None:
    for step in closure(nodes, [node], steps_of) if config.voice else ():
        if step.type == "tts":
            (config.place / "voice").warn(
                f'is not used, because the node has the tts step "{step.name}"; remove one'
            )
    for kind, name in config.speech_nodes.items():
        place, given = config.place / kind, _SPEECH_INPUTS[kind]
        if (named := nodes.get(name)) is None:
            continue
        own = [step.name for step in closure(nodes, [node], steps_of) if step.type == kind]
        if named.type != kind:
            hint = did_you_mean(name, [other for other in nodes if nodes[other].type == kind])
            hint = hint or "; write one, or leave the key out for the environment's default"
            place.error(f'must name a node of type {kind}, but "{name}" is of type {named.type}{hint}')
        elif others := [input for input in _required(named) if input != given]:
            place.error(
                f'"{name}" requires the input "{others[0]}", but gets only "{given}"; give it a default'
            )
        elif own and name not in own:
            place.warn(f'is not used, because the node has the {kind} step "{own[0]}"; remove one')


def _check_public_inputs(node: Node, config: ConversationConfig) -> None:
    for index, name in enumerate(config.public_inputs):
        place = config.place / "public_inputs" / index
        if name in _TURN_INPUTS:
            place.error(f'each turn sets "{name}", so a stranger cannot; remove it')
        elif name in _CARRIER_INPUTS:
            place.error(f'a phone call sets "{name}", and a stranger must not fake it; use another name')
        elif name not in node.inputs:
            hint = did_you_mean(name, node.inputs.keys() - {*_TURN_INPUTS, *_CARRIER_INPUTS})
            place.error(f'"{node.name}" has no input "{name}", so declare it under "input"{hint}')


def _check_on_end(config: ConversationConfig, nodes: Nodes) -> None:
    if (end := config.on_end) is not None and end.node in nodes:
        check_arguments(end, nodes[end.node], fix=f'write {{"node": "{end.node}", "input": {{...}}}} with it')
        refuse_secrets_in_prompts(end.input, end.node, nodes)
        check_durable_on_end(end, nodes)
