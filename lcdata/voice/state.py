"""What a conversation knows: its input, its typed state, the node that answers, and its transcript."""

import uuid
from collections.abc import Callable
from itertools import dropwhile
from typing import Any, Protocol

from lcdata.catalog import Catalog, Field, Node, input_checker
from lcdata.errors import InputError, did_you_mean
from lcdata.store.conversations import MessageTiming

HistoryMessage = dict[str, Any]
MAX_TRANSCRIPT_MESSAGES = 2000


class Exchange(Protocol):
    """A part of the transcript that may still change, such as a reply that is playing."""

    @property
    def is_settled(self) -> bool:
        """Whether all of its tool calls and writes have their results."""

    def messages(self) -> list[HistoryMessage]: ...

    def timing(self, role: str) -> MessageTiming:
        """Return when its message of this role was spoken."""


class ConversationState:
    """Templates read this as `.conversation`."""

    def __init__(
        self, catalog: Catalog, node: Node, input: dict[str, Any], history: list[HistoryMessage]
    ) -> None:
        self.id, self.input = uuid.uuid4().hex, input
        self.catalog, self.first_node = catalog, node
        self.state: dict[str, Any] = {}
        self.end_reason: str | None = None
        self.fields: dict[str, Field] = {}
        self.on_change: Callable[[], None] = lambda: None
        self._settled = list(history)
        self._timings: list[MessageTiming | None] = [None] * len(history)  # of `_settled`
        self._open: list[Exchange] = []
        self.hand_off(node.name)

    @property
    def transcript(self) -> list[HistoryMessage]:
        return self._settled + [message for exchange in self._open for message in exchange.messages()]

    @property
    def is_settled(self) -> bool:
        return all(exchange.is_settled for exchange in self._open)

    def timed_transcript(self) -> tuple[list[HistoryMessage], list[MessageTiming | None]]:
        """Return the transcript, and the timing of each of its messages."""
        messages, timings = self._settled.copy(), self._timings.copy()
        for exchange in self._open:
            _extend(messages, timings, exchange)
        return messages, timings

    def history(self, limit: int) -> list[HistoryMessage]:
        """Return the transcript as a turn's `history`: system messages, and at most `limit` others."""
        return _newest(self.transcript, limit)

    def append(self, exchange: Exchange) -> None:
        """Add to the transcript. What came before can no longer change, unless it awaits a result."""
        while self._open and self._open[0].is_settled:
            _extend(self._settled, self._timings, self._open.pop(0))
        if len(self._settled) > MAX_TRANSCRIPT_MESSAGES:
            timings = dict(zip(map(id, self._settled), self._timings, strict=True))
            self._settled = _newest(self._settled, MAX_TRANSCRIPT_MESSAGES)
            self._timings = [timings[id(message)] for message in self._settled]
        self._open.append(exchange)

    def set(self, values: dict[str, Any]) -> None:
        """Store all of the values, or raise `InputError` and store none."""
        for name in values.keys() - self.fields.keys():
            hint = did_you_mean(name, self.fields) or '; declare it under "state" in "conversation"'
            raise InputError(f'the conversation\'s state has no field "{name:.100}"{hint}')
        checked = input_checker("state", {name: self.fields[name] for name in values})(dict(values), True)
        self.state = self.state | dict.fromkeys(values) | checked
        self.on_change()

    def hand_off(self, name: str) -> None:
        self.node = self.catalog.node(name)
        declared = self.node.conversation.state if self.node.conversation else {}
        self.fields = declared | self.fields
        self.state = {name: field.default for name, field in declared.items()} | self.state
        self.on_change()


def _extend(messages: list[HistoryMessage], timings: list[MessageTiming | None], exchange: Exchange) -> None:
    for message in exchange.messages():
        messages.append(message)
        timings.append(exchange.timing(message["role"]))


def _newest(messages: list[HistoryMessage], limit: int) -> list[HistoryMessage]:
    kept = [message for message in messages if message["role"] != "system"]
    if (excess := len(kept) - limit) > 0:
        kept = list(dropwhile(lambda message: message["role"] != "user", kept[excess:]))
    return [message for message in messages if message["role"] == "system"] + kept
