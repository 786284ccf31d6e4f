"""An entry of `tools` that hands off, transfers or hangs up, compiled to a `conversation` node."""

from msgspec.structs import replace

from lcdata.catalog import Node, NodeType, Source, compile_node
from lcdata.config.documents import Place
from lcdata.executors.conversation import ConversationNode


def operation_node(operation: str, to: str, place: Place, source: Source) -> Node:
    """Compile the operation as a part of the node of `source`. Problems are reported at `place`."""
    if not to and operation != "hang_up":
        wanted = "the agent that takes over" if operation == "hand_off" else "a phone number"
        place.error(f"a {operation} needs {wanted}")
    elif "{{" in to:  # the model's arguments could fill it in
        place.error('cannot be a template here; write it out, or list a node of type "conversation"')
    own, written = Place(place.file), {"type": "conversation", "operation": operation, "to": to}
    node = compile_node(written, source.folder, own, {"conversation": ConversationNode})
    assert node is not None and isinstance(node.body, NodeType)
    if own.problems and place.clean:
        place.error(own.problems[0].message.removeprefix('a transfer\'s "to" '))
    node.body.hands_off_to = dict.fromkeys(node.body.hands_off_to, place)
    node = replace(node, name=f"{source.name}/{operation}")
    source.inline_tools.append(node)
    return node
