"""What a node type asks of a provider.

Results stream through plain callbacks, called on the Trio thread. A provider reports a fault by raising
`StepError`, and has stopped its work by the time that `Cancelled` leaves it. An empty `model` or `voice`
means the provider's default.
"""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, Literal, Protocol, runtime_checkable

import trio
from msgspec import Struct

from lcdata._core.resources import ResourceCache
from lcdata.config.credentials import Environment
from lcdata.errors import Need, StepError


class Provider:
    """A provider's base class. One instance, made in a thread, serves all runs of an environment.

    It may define an async `aclose`, which is called at shutdown.
    """

    default_model: str = ""  # what answers a request that names no model

    def __init__(self, env: Environment, shared: ResourceCache) -> None:
        self.env, self.shared = env, shared

    def needs(self, model: str = "", voice: str = "") -> list[Need]:
        """List what is missing, such as a key or a package, without using the network."""
        return []

    async def warm(self, model: str = "", voice: str = "") -> None:
        """Load the model or open the connection, at no charge. Raises `StepError` if that fails."""


class Tool(Struct, frozen=True):
    name: str  # at most 64 letters, digits, "_" and "-"
    description: str
    parameters: dict[str, Any]  # a JSON Schema


class ToolCall(Struct, frozen=True):
    id: str
    name: str
    arguments: dict[str, Any]
    fault: str = ""  # why the arguments that the model wrote could not be read; they are then empty


class ToolResult(Struct, frozen=True):
    call: ToolCall
    content: str
    failed: bool = False


class Message(Struct, frozen=True):
    role: Literal["user", "assistant"]
    content: str
    results: tuple[ToolResult, ...] = ()  # an assistant's tool calls, each with its result
    verbatim: Any = None  # from the `ChatReply`
    origin: str = ""  # the provider that wrote `verbatim`; no other is sent it


# "none" asks for the least that the model allows.
Reasoning = Literal["none", "low", "medium", "high"]


class ChatRequest(Struct, frozen=True, kw_only=True):
    messages: list[Message]
    model: str = ""
    system: str = ""
    temperature: float | None = None
    max_tokens: int | None = None
    schema: dict[str, Any] | None = None  # a JSON Schema that the answer must follow
    tools: tuple[Tool, ...] = ()
    may_call: bool = True  # if false, `tools` only explain the earlier calls
    reasoning: Reasoning | None = None  # None leaves it to the model
    api: Literal["responses", "chat"] | None = None  # which of OpenAI's two; None picks by the host


class ChatReply(Struct, frozen=True, kw_only=True):
    input_tokens: int = 0  # all of them, the cached ones too
    output_tokens: int = 0  # all of them, the reasoning too
    cached_tokens: int = 0  # the input that was read from the provider's cache
    cache_write_tokens: int = 0  # the input that was written to it
    reasoning_tokens: int = 0
    cut_off: bool = False  # the answer ended at the token limit
    calls: tuple[ToolCall, ...] = ()
    verbatim: Any = None  # JSON values of the provider's own, such as signed thoughts, that it needs back


class ContextOverflowError(StepError):
    """The prompt does not fit the model's context window."""

    def __init__(self, message: str, code: str = "context_overflow") -> None:
        super().__init__(message, code)


class Chat(Protocol):
    async def chat(self, request: ChatRequest, on_text: Callable[[str], None]) -> ChatReply: ...


class Word(Struct, frozen=True):
    word: str
    start: float
    end: float
    confidence: float | None = None


class TranscribeRequest(Struct, frozen=True, kw_only=True):
    audio: bytes  # a whole file, in any common format
    model: str = ""
    language: str = ""  # empty: detect it
    words: bool = False  # word timings are wanted, even if they cost time
    max_seconds: float = 3600


class Transcript(Struct, frozen=True, kw_only=True):
    transcript: str
    language: str | None = None
    duration: float | None = None
    confidence: float | None = None
    words: list[Word] = []
    intonation: float | None = None  # from 0, if the voice sounds as if it will go on, to 1 if finished


class Transcriber(Protocol):
    async def transcribe(self, request: TranscribeRequest, on_text: Callable[[str], None]) -> Transcript: ...


class LiveTranscript(Protocol):
    """One utterance that a provider transcribes while it is being spoken."""

    def feed(self, pcm: bytes) -> None:
        """Send more of the utterance, as 16-bit PCM at 16 kHz."""

    def has_all_words(self, quiet: float) -> bool:
        """Whether the provider has finished the speech by itself. The last `quiet` seconds were silent."""

    def settle(self, quiet: float = 0) -> Callable[[], Awaitable[Transcript | None]]:
        """Request the transcript so far. The function returned waits for it, and gives None on failure."""

    def close(self) -> None: ...


@runtime_checkable
class LiveTranscriber(Protocol):
    """A provider that can transcribe an utterance while it is being spoken."""

    def live(
        self, request: TranscribeRequest, nursery: trio.Nursery, on_partial: Callable[[str], None]
    ) -> LiveTranscript: ...

    def needs(self) -> list[Need]: ...


class SpeakRequest(Struct, frozen=True, kw_only=True):
    text: str
    model: str = ""
    voice: str = ""
    speed: float | None = None
    previous_text: str = ""  # what was said just before, so that the voice carries on from it


class Speaker(Protocol):
    async def speak(self, request: SpeakRequest, on_audio: Callable[[bytes, int], None]) -> None:
        """Call `on_audio(pcm, sample_rate)` with whole 16-bit mono samples."""


@runtime_checkable
class LiveSpeaker(Protocol):
    """A provider that can keep a connection open in `nursery`, for all the turns of a conversation."""

    def live(self, model: str, voice: str, nursery: trio.Nursery) -> Speaker: ...

    def needs(self) -> list[Need]: ...


@runtime_checkable
class StepSpeaker(Protocol):
    """A provider that can keep a connection open for all the sentences of one step."""

    def for_step(self, model: str, voice: str) -> AbstractAsyncContextManager[Speaker]: ...


class TurnDetector(Protocol):
    async def end_of_turn(self, pcm: bytes, model: str = "") -> float:
        """Return the probability that the speaker has finished. `pcm` is 16-bit, at 16 kHz."""


class Embedder(Protocol):
    default_model: str

    async def embed(self, texts: list[str], model: str = "") -> list[list[float]]: ...


class Found(Struct, frozen=True):
    """One search result."""

    title: str
    url: str
    description: str


class Searcher(Protocol):
    async def search(self, query: str, count: int) -> list[Found]: ...
