"""What a cycle does before it acts, with a message or without: it recalls, and asks the model."""

import uuid
from collections.abc import Collection
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from lcdata.agents.druid import long_term
from lcdata.agents.druid.keys import DruidKeys
from lcdata.agents.members import UNREADABLE_CODES
from lcdata.agents.models import MODEL_KEYS, inline_model
from lcdata.catalog import Node, Source
from lcdata.config.choices import Choice
from lcdata.engine import Context
from lcdata.errors import NotFoundError, StepError
from lcdata.knowledge.graphs import open_graphs
from lcdata.store.graphs import rows

T = TypeVar("T")

MAX_OBSERVATION = 2000  # characters of an observation that go into a prompt
_RECALLED_TYPES = ("belief", "observation")
_MAX_MEMORY_LENGTH = 300


class Recalled(Struct):
    lines: list[str] = []  # for a prompt, oldest first
    names: list[str] = []  # of their graph nodes


def new_id() -> str:
    return uuid.uuid4().hex[:12]


def compile_model(keys: DruidKeys, source: Source, id: str, **more: Any) -> Node:
    shared = {key: getattr(keys, key) for key in (*MODEL_KEYS, "temperature", "max_tokens")}
    return inline_model(source, id, source.place, **shared, **more)


async def recall(
    context: Context, keys: DruidKeys, mind: str, observation: str, goal: str, known: Collection[str]
) -> Recalled:
    """Search the mind and its long-term memory. `known` names nodes that the prompt has already."""
    graphs, limit = await open_graphs(context.services), keys.working_memory
    choice = Choice() if keys.meaning else None
    query = " ".join(dict.fromkeys((observation[:500], goal[:500])))
    found = []
    with suppress(NotFoundError):
        found += await graphs.search(mind, query, limit * 4, context.env, choice, _RECALLED_TYPES, context)
        if other := await graphs.read(mind, long_term.graph_name):
            found += await graphs.search(
                other, query, limit * 4, context.env, choice, _RECALLED_TYPES, context
            )
    found.sort(key=lambda pair: -pair[1])
    nodes = [n for n, _ in found if n.name not in known and n.description != observation.strip()]
    best = list({_as_memory(node): node for node in nodes}.items())[:limit]
    best.sort(key=lambda pair: long_term.first_id(pair[1]))
    return Recalled([line for line, _ in best], [node.name for _, node in best])


def _as_memory(node: rows.Node) -> str:
    """Format a belief or an observation as one prompt line of bounded length."""
    if node.type == "belief":
        confidence = node.confidence or 0
        return f"{node.name} ({'doubtful, ' * (confidence < 0.5)}{confidence:.0%} sure)"
    source = node.data.get("source", "user")
    prefix = "The user said" if source == "user" else f"{source:.100} gave"
    return f"{prefix}: {' '.join(node.description[:_MAX_MEMORY_LENGTH].split())}"


def bullet_lists(sections: dict[str, list[str]]) -> str:
    return "\n\n".join("\n- ".join([title, *lines]) for title, lines in sections.items() if lines)


async def think(context: Context, model: Node, request: dict[str, str], subject: Any, kind: type[T]) -> T:
    """Return the model's answer as a `kind`, which has only its defaults if the answer cannot be read."""
    try:
        return msgspec.convert(await context.call(model, request, id="think", subject=subject), kind)
    except msgspec.ValidationError as error:  # a mock's output is not checked against the schema
        raise StepError(f'the output of "think" does not fit: {error}', UNREADABLE_CODES[0]) from None
    except StepError as error:
        if error.code not in (*UNREADABLE_CODES, "token_budget"):
            raise
    return kind()


async def has_tokens(context: Context) -> bool:
    async def check() -> bool:
        try:
            context.check_budget()
        except StepError as error:
            if error.code != "token_budget":
                raise
            return False
        return True

    # A replay starts with all that was ever spent, and would otherwise stop too early.
    return await context.remember(check, bool)
