"""What a package needs in order to add a node type or a provider."""

from lcdata.catalog import Field, NodeKeys, NodeType, Source
from lcdata.engine import Context
from lcdata.errors import Need, StepError
from lcdata.providers.protocols import (
    ChatReply,
    ChatRequest,
    Found,
    Provider,
    SpeakRequest,
    TranscribeRequest,
    Transcript,
)

__all__ = [
    "ChatReply",
    "ChatRequest",
    "Context",
    "Field",
    "Found",
    "Need",
    "NodeKeys",
    "NodeType",
    "Provider",
    "Source",
    "SpeakRequest",
    "StepError",
    "TranscribeRequest",
    "Transcript",
]
