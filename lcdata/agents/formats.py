"""The keys of an agent's file, as written."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from lcdata.catalog import Durable, LimitKeys, about
from lcdata.config.choices import FirstChunkTimeout, LlmFallback
from lcdata.executors.classify import MinConfidence
from lcdata.executors.llm.node import ApiChoice, ModelKeys, ReasoningLevel
from lcdata.executors.llm.tool_keys import ToolList

Kind = Literal["executor", "router", "validator", "transformer", "aggregator"]

DELEGATES, REPORTS, DEPENDS, VALIDATES, FALLBACK = EDGE_TYPES = (
    "Delegates To",
    "Reports To",
    "Depends On",
    "Validates",
    "Fallback To",
)
PROMPT_KEYS = ("prompt", "agentPrompt", "description")  # those that may hold the prompt of a member


def edge_type(written: str) -> str | None:
    """Return the canonical edge type or None, ignoring case, separators and Redstring's prefix."""
    letters = "".join(filter(str.isalpha, written.lower())).removeprefix("agent")
    return next((name for name in EDGE_TYPES if name.lower().replace(" ", "") == letters), None)


def written_kind(member: dict[str, Any]) -> Any:
    """Return the kind that a member of an unchecked file states, under any of its keys, or None."""
    config = member.get("agentConfig") or {}
    return config.get("type") or config.get("agentType") or member.get("agentType")


class MetaKeys(Struct, kw_only=True, rename="camel"):
    name: str = ""
    description: str = ""
    version: str = ""
    author: str = ""
    entry_point: Annotated[str, about("The first member; else the one that nothing leads to")] = ""


class ConfigKeys(Struct, kw_only=True, rename="camel"):
    type: Kind | None = None
    agent_type: Kind | None = None
    prompt: str = ""
    agent_prompt: str = ""
    output_format: Literal["text", "json"] = "text"
    output_schema: Annotated[dict[str, Any] | None, about("A JSON Schema, or a map of fields")] = None
    routes: Annotated[dict[str, str], about("Each intent, and the member that it leads to")] = {}
    default_route: Annotated[str, about("An intent or a member, for when no route fits")] = ""
    examples: Annotated[dict[str, list[str]], about("Each intent, and tasks that should get it")] = {}
    min_confidence: Annotated[MinConfidence, about("A task less like any example takes defaultRoute")] = 0
    provider: str = ""
    model: str = ""
    temperature: Annotated[float, Meta(ge=0)] | None = None
    max_tokens: Annotated[int, Meta(ge=0)] | None = None
    reasoning: ReasoningLevel = None
    api: ApiChoice = None
    fallback: Annotated[list[LlmFallback] | None, about("The providers that take over, in order")] = None
    first_chunk_timeout: FirstChunkTimeout = None
    tools: ToolList = []
    template: str | None = None
    field_mapping: Annotated[dict[str, Any] | None, about("Each output, and its path or template")] = None
    mode: Annotated[Literal["list", "merge", "synthesize"] | None, about("How an aggregator joins")] = None
    aggregation_strategy: Annotated[str, about('Redstring\'s mode: "merge", "llm", or else a list')] = ""
    node: str = ""
    input: dict[str, Any] | None = None
    enabled: Annotated[bool, about("If false, it is left out, with its edges")] = True
    events: Annotated[Any, about("Redstring's; it is kept and not read")] = None
    api_key_override: Annotated[Any, about("Redstring's; it is never used")] = None


class MemberKeys(LimitKeys, kw_only=True):
    id: str
    name: str = ""
    description: Annotated[str, about("Its prompt, if it has no other")] = ""
    agent_prompt: str = field(default="", name="agentPrompt")
    agent_type: Kind | None = field(default=None, name="agentType")
    config: ConfigKeys = field(default_factory=ConfigKeys, name="agentConfig")
    node: Annotated[str | None, about("A node that does this member's work")] = None  # "": yet to be chosen
    input: Annotated[dict[str, Any] | None, about("That node's input; strings are templates")] = None
    color: str = ""
    x: float | None = None
    y: float | None = None


class EdgeKeys(Struct, kw_only=True, rename="camel"):
    source: str = ""
    target: str = ""
    type: Annotated[str, about(", ".join(EDGE_TYPES))] = ""
    condition: Annotated[str, about("An expression over the source's result, a label or a template")] = ""
    id: str = ""
    name: str = ""
    # Redstring's names for the first three.
    source_id: str = ""
    destination_id: str = ""
    type_node_id: str = ""


class AgentKeys(ModelKeys, kw_only=True):
    meta: MetaKeys = field(default_factory=MetaKeys, name="agentMeta")
    nodes: list[MemberKeys]
    edges: list[EdgeKeys] = []
    max_steps: Annotated[int, Meta(ge=1), about("The most turns of members in one run")] = 50
    max_revisions: Annotated[int, Meta(ge=0), about("How often a rejected member tries again")] = 2
    token_budget: Annotated[int, Meta(ge=1)] | None = None
    durable: Durable = False
