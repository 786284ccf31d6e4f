"""Conversations' records and recordings."""

from lcdata.store.conversations.history import ConversationHistory, open_conversation_history
from lcdata.store.conversations.records import (
    CRASH,
    Belongings,
    ConversationRecord,
    ConversationStatus,
    ConversationSummary,
    MessageTiming,
    OnEndRecord,
    StoredConversation,
    TurnRecord,
    duration_ms,
    encode_conversation,
)
from lcdata.store.conversations.tables import MAX_PART_BYTES, ConversationQuery, Found, RecordingPart

__all__ = [
    "CRASH",
    "MAX_PART_BYTES",
    "Belongings",
    "ConversationHistory",
    "ConversationQuery",
    "ConversationRecord",
    "ConversationStatus",
    "ConversationSummary",
    "Found",
    "MessageTiming",
    "OnEndRecord",
    "RecordingPart",
    "StoredConversation",
    "TurnRecord",
    "duration_ms",
    "encode_conversation",
    "open_conversation_history",
]
