"""What a run is built from: an immutable specification, and the services that it shares with other runs."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from datetime import datetime
from pathlib import Path
from typing import Any, Protocol

from msgspec import Struct

from lcdata._core.masking import Mask
from lcdata._core.resources import ResourceCache
from lcdata.audio.clips import ClipStore
from lcdata.audio.session import Session, Utterance
from lcdata.catalog import Catalog
from lcdata.config.settings import Settings

# By node name: its files by path, or None to delete the node.
Drafts = Mapping[str, dict[str, bytes] | None]


class Reusable(Struct, omit_defaults=True):
    """A step of an earlier try that had ended. Part of the journal's stored format."""

    source: str  # that run's id, "/", and the step's path
    path: str  # without the marks of repeats
    node: str | None
    input: str = ""  # a digest
    output: dict[str, Any] | None = None  # None if the step is to be entered again
    error: tuple[str, str] | None = None  # the message and the code of a failure that was handled
    completed: bool = True  # by itself or by its handler
    fixed: bool = False  # the step at this path takes it, whatever its input
    write: bool = False
    movable: bool = False  # a call of the node with this input takes it at any path
    digest: str = ""  # of a write's node
    answered_by: str | None = None
    call_key: str = ""  # of the nearest call that a node type made
    remembered: list[Any] = []  # by an unfinished node type, up to its last write or approval


class Reuse(Struct):
    """What a retry takes from earlier tries. The values are real, so it is never shown."""

    steps: list[Reusable]
    secrets: list[Any]


class RunSpec(Struct, frozen=True, kw_only=True):
    """A checked request for a run. It holds only JSON values, so a cluster can send it to a worker."""

    id: str
    node: str
    input: dict[str, Any]
    env: str
    timeout: float  # in seconds; 0 for none
    accepted_at: datetime
    client: str = ""
    trusted: bool = False  # the input is the operator's own, so it may name local files and private hosts
    answering: bool = False  # the text of `response` is also sent as `answer` events while it is written
    traceparent: str = ""  # the caller's trace, in W3C's format
    conversation_id: str | None = None
    retry_of: str | None = None
    first_id: str = ""  # in a retry, the run that was first tried, whose `.step.key` values it keeps
    reuse: Reuse | None = None


class NodeEditor(Protocol):
    """The project's nodes folder, for the node types that read and change it."""

    folder: Path

    async def reload(self) -> Catalog: ...

    async def try_out(self, drafts: Drafts) -> Catalog: ...

    async def save(
        self, drafts: Drafts, approve: Callable[[Catalog, Catalog], None] | None = None
    ) -> None: ...


class Conversation(Protocol):
    """What templates read as `.conversation`. All of it is JSON values.

    A template takes shallow copies, so replace a field's value or a message instead of changing it in place.
    """

    @property
    def id(self) -> str: ...

    @property
    def input(self) -> Mapping[str, Any]: ...

    @property
    def state(self) -> Mapping[str, Any]: ...

    @property
    def transcript(self) -> Sequence[Mapping[str, Any]]: ...

    @property
    def end_reason(self) -> str | None: ...


class ConversationControl(Conversation, Protocol):
    """What the steps of a turn can do to their conversation. A `context` is the step's `Context`."""

    def set(self, values: dict[str, Any]) -> None:
        """Store state fields. Raises `InputError` if one is not declared or does not fit."""

    def hand_off(self, node: str) -> None: ...

    def transfer(self, number: str) -> None: ...

    def hang_up(self) -> None: ...

    async def say(self, context: Any, text: str) -> None: ...

    def note_model_step(self, path: str) -> None:
        """Note that the step at `path` asks a language model."""

    def synthesising(self) -> AbstractAsyncContextManager[None]:
        """Surrounds the synthesis of one sentence."""

    def calling_tool(
        self, context: Any, call: dict[str, Any], filler: str
    ) -> AbstractAsyncContextManager[None]:
        """Surrounds a tool call, and speaks `filler` if it is slow. `call` is its entry in history."""


class Services(Struct, frozen=True):
    """What the runs of one runtime share. Only a turn has a `session`, `utterance` and `conversation`."""

    settings: Settings
    clips: ClipStore
    shared: ResourceCache
    mask: Mask
    root: Path  # the project's folder
    workspace: NodeEditor
    # Given a step's Context, raises unless its node's test cases pass with the drafts.
    test_draft: Callable[[Any, Mapping[str, dict[str, bytes]]], Awaitable[None]]
    # Given a run's id, whether that run is durable and has not ended.
    will_go_on: Callable[[str], Awaitable[bool]]
    session: Session | None = None
    utterance: Utterance | None = None
    conversation: ConversationControl | None = None
    # In a test case: given an llm node's name, the `Chat` that answers its next request, or None for its own.
    scripted_model: Callable[[str], Any] | None = None

    @property
    def versions(self) -> NodeEditor:
        """An alias of `workspace`, for released plugins."""
        return self.workspace

    @property
    def said(self) -> Utterance | None:
        """An alias of `utterance`, for released plugins."""
        return self.utterance
