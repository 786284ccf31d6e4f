"""What a node is, what a node type must provide, and the catalog that holds the nodes."""

from collections.abc import Callable, Mapping
from difflib import get_close_matches
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, Literal

from msgspec import Struct, field

from lcdata.catalog.binding import Uses
from lcdata.catalog.conversation import ConversationConfig
from lcdata.catalog.fields import Field
from lcdata.catalog.formats import NodeKeys
from lcdata.catalog.shapes import Shape
from lcdata.catalog.source import Source
from lcdata.catalog.steps import Limits, Sequence, Sleep, Wait
from lcdata.catalog.triggers import Trigger
from lcdata.config.credentials import Environment
from lcdata.config.documents import Place, Problem
from lcdata.errors import BrokenNodeError, Need, NotFoundError, did_you_mean

Effect = Literal["pure", "idempotent", "write"]
_MAX_SPELL_CHECKED = 20


class NodeType:
    """A subclass is a node type, and an instance is one node of that type, checked and compiled.

    `__init__` reports problems through `source` and does not raise, so that all are found at once.
    """

    Keys: ClassVar[type[NodeKeys]]
    example: ClassVar[Mapping[str, Any]] = {}  # what `lcdata init NAME TYPE` writes
    example_files: ClassVar[Mapping[str, str]] = {}  # the other files that it writes, by name
    runs_code: ClassVar[bool] = False  # the node's files are Python that it runs, so no model may write one

    description = ""  # used if the file has none
    inputs: Mapping[str, Field] = {}  # read even if the file does not declare them
    outputs: Mapping[str, Shape | Field | str] = {}
    open_outputs = False  # it may return outputs that are not declared
    calls: Mapping[str, Place] = {}  # nodes that it may call, and where the file names them
    always_calls: Mapping[str, Place] = {}  # those of them that every run calls
    hands_off_to: Mapping[str, Place] = {}  # nodes that it may make the one that answers a conversation
    conversation_operation = ""  # what it does to the conversation, such as "set" or "transfer"

    # A type that declares neither of these is a write, which the engine never repeats once it has finished.
    pure = False  # no side effect, so it may start early and be discarded
    idempotent = False  # running it twice does no harm
    marks_writes = False  # its write begins at `Context.write_sent`, and not at the start of `execute`
    interruptible = False  # not pure, but it changes nothing outside, so an interruption cancels it
    resends_on_retry = False  # `retry_count` in the node's own file permits sending its write again

    # In a durable run. See `Context.remember` and `Context.ask`.
    replays = False  # given the same results and remembered values, `execute` makes the same calls again
    waits = False  # it may ask a person
    durable = False  # its file asks for durable runs

    live_output = False  # it streams its text output
    live_input = ""  # the input that it can read while an earlier step still streams it
    instant = False  # `execute` never waits, so there is nothing in it to cancel
    immediate = False  # it is also pure, and `output_for` gives what `execute` would

    def __init__(self, keys: Any, source: Source) -> None:
        raise NotImplementedError

    def link(self, nodes: "Mapping[str, Node]") -> None:
        """Check this node against the nodes that it calls. Broken nodes are not among `nodes`."""

    def outline(self) -> dict[str, Any] | None:
        """Return the `entry`, `members` and `edges` for drawing the node, or None if it is not a graph."""
        return None

    async def needs(self, services: Any, env: Environment) -> list[Need]:
        """Return the keys, extras, models and programs that the node needs and lacks."""
        return []

    async def warm(self, services: Any, env: Environment) -> None:
        """Load the model or open the connection, once `needs` is empty. Raises `StepError` on failure."""

    def output_for(self, input: dict[str, Any]) -> dict[str, Any]:
        """Do the work of an `immediate` node, under the rules of `Context.compute`."""
        raise NotImplementedError

    async def execute(self, context: Any, input: dict[str, Any]) -> dict[str, Any]:
        """Do the node's work. `context` is the engine's `Context`."""
        raise NotImplementedError


class Node(Struct, frozen=True, kw_only=True, eq=False):
    name: str
    type: str
    description: str
    folder: Path
    written: dict[str, Any]  # the file's JSON
    files_read: dict[Path, bytes]  # the other files that it was compiled from
    inputs: dict[str, Field]
    declared_outputs: dict[str, Field]
    check_input: Callable[[dict[str, Any], bool], dict[str, Any]]
    secret_inputs: frozenset[str]
    secret_outputs: frozenset[str]
    limits: Limits | None
    idempotent: bool  # declared in the file; it also covers the nodes that this one calls
    body: Sequence | NodeType
    uses: Uses = field(default_factory=Uses)
    conversation: ConversationConfig | None = None
    inline_tools: "tuple[Node, ...]" = ()  # conversation operations in its `tools`; no catalog lists them
    triggers: tuple[Trigger, ...] = ()
    durable: bool = False  # declared in the file; see also `Catalog.durable`

    @property
    def waits(self) -> bool:
        """Whether the node itself may wait, apart from the nodes that it calls."""
        if isinstance(self.body, NodeType):
            return self.body.waits
        return any(isinstance(step, Wait | Sleep) for step in self.body.walk())

    @property
    def conversation_operation(self) -> str:
        return "" if isinstance(self.body, Sequence) else self.body.conversation_operation

    @property
    def effect(self) -> Effect:
        """The side effect of the node itself, apart from the nodes that it calls."""
        if isinstance(self.body, Sequence) or self.body.pure:
            return "pure"
        return "idempotent" if self.idempotent or self.body.idempotent else "write"


class Catalog(Struct, frozen=True, kw_only=True, eq=False, weakref=True):
    nodes: dict[str, Node]  # the usable nodes; every node that they name is here too
    outputs: dict[str, Shape]
    pure: frozenset[str]
    broken: dict[str, list[Problem]]
    problems: list[Problem]  # errors and warnings
    durable: frozenset[str] = frozenset()  # the nodes that say so or may wait, and those that may call one

    def node(self, name: str) -> Node:
        """Return a usable node. Raises BrokenNodeError or NotFoundError."""
        if name in self.nodes:
            return self.nodes[name]
        if name in self.broken:
            raise BrokenNodeError("\n".join([f'node "{name}" cannot run:', *map(str, self.broken[name])]))
        names = [*self.nodes, *self.broken]
        hint = did_you_mean(name, names) if names else "; there are no nodes here, `lcdata init` makes some"
        raise NotFoundError(f'unknown node "{name:.100}"{hint}')


def misspelt_inputs(node: Node, input: Mapping[str, Any]) -> list[str]:
    """Return a warning for each undeclared input that resembles a declared one which the caller left out.

    A node may read inputs that it does not declare, so these are not errors.
    """
    unknown = list(islice((name for name in input if name not in node.inputs), _MAX_SPELL_CHECKED))
    if not unknown:
        return []
    # Defaults have been filled in by now.
    omitted = {_normalized(name): name for name, f in node.inputs.items() if input.get(name) == f.default}
    if not omitted:
        return []
    return [
        f'"{node.name}" has no input "{name:.100}"; did you mean "{omitted[near[0]]}"?'
        for name in unknown
        if (near := get_close_matches(_normalized(name[:100]), omitted, n=1, cutoff=0.75))
    ]


def _normalized(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "").replace(" ", "")
