"""The conversation that a durable `on_end` sees when it goes on, perhaps days after the call."""

from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any, Self

from msgspec import Struct

from lcdata.engine import Conversation
from lcdata.errors import InputError


class EndedConversation(Struct, frozen=True):
    """A `ConversationControl` with nobody to speak to or to transfer. Part of the stored format."""

    id: str
    input: dict[str, Any]
    state: dict[str, Any]
    transcript: list[dict[str, Any]]
    end_reason: str | None
    secrets: list[str]  # those that the conversation gave the run's mask

    @classmethod
    def of(cls, ended: Conversation, secrets: list[str]) -> Self:
        transcript = [dict(message) for message in ended.transcript]
        return cls(ended.id, dict(ended.input), dict(ended.state), transcript, ended.end_reason, secrets)

    def set(self, values: dict[str, Any]) -> None:
        raise InputError("the conversation's record is complete, so its state cannot be set any more")

    def hand_off(self, node: str) -> None:
        pass

    def transfer(self, number: str) -> None:
        pass

    def hang_up(self) -> None:
        pass

    async def say(self, context: Any, text: str) -> None:
        pass

    def note_model_step(self, path: str) -> None:
        pass

    def synthesising(self) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    def calling_tool(
        self, context: Any, call: dict[str, Any], filler: str
    ) -> AbstractAsyncContextManager[None]:
        return nullcontext()
