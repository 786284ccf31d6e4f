"""The checks on `secret` that need other nodes or an environment."""

from collections.abc import Mapping

from lcdata.catalog.binding import SECRET_IN_PROMPT
from lcdata.catalog.nodes import Node
from lcdata.catalog.steps import Call, Step, Wait
from lcdata.catalog.values import Value
from lcdata.config.credentials import Environment
from lcdata.errors import Need

# The node types whose templates and inputs become a prompt or speech.
PROMPT_TYPES = ("llm", "agent", "druid", "tts")


def missing_secrets(node: Node, env: Environment) -> list[Need]:
    """Return a need for each secret that the node's own templates use and the environment lacks."""
    return [need for name in dict(node.uses.secrets) for need in env.lacks_secret(name)]


def refuse_secrets_in_prompts(input: Value, callee: str, nodes: Mapping[str, Node]) -> None:
    """Report each `secret` in a call's input that the callee would put into a prompt or speech."""
    for name, value in input.members.items():
        if value.secret_places and _reaches_prompt(callee, name, nodes):
            for place in value.secret_places:
                place.error(SECRET_IN_PROMPT)


def _reaches_prompt(callee: str, input: str, nodes: Mapping[str, Node]) -> bool:
    """Follow an input through the pipelines that pass it on."""
    queue, seen = [(callee, input)], {(callee, input)}
    for name, key in queue:
        if (node := nodes.get(name)) is None:
            continue
        if node.type in PROMPT_TYPES or node.conversation_operation:
            return True
        steps = [*node.body.walk()] if isinstance(node.body, Step) else []
        if any(isinstance(step, Wait) and step.prompt.touches([("input", key)]) for step in steps):
            return True
        passed = {
            (step.node, member)
            for step in steps
            if isinstance(step, Call)
            for member, value in step.input.members.items()
            if value.touches([("input", key)])
        }
        queue += passed - seen
        seen |= passed
    return False
