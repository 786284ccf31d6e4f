"""The `knowledge` node: reads a knowledge graph, or applies a batch of operations to it."""

from functools import partial
from typing import Annotated, Any, Literal

import msgspec
import trio
from msgspec import Meta

from lcdata.catalog import Field, Source, about
from lcdata.config.credentials import Environment
from lcdata.engine import Context, Services
from lcdata.errors import InputError, Need, NotFoundError
from lcdata.executors.provider_node import ProviderNode, ProviderNodeKeys
from lcdata.knowledge.graphs import Graphs, open_graphs
from lcdata.providers.uses import ProviderUse
from lcdata.store.graphs import kinds, reading
from lcdata.store.graphs.operations import NAMES, parse_operations
from lcdata.store.graphs.rows import Rows

MAX_RESULTS, MAX_DEPTH = 100_000, 12

_TEXT, _DEPTH = Field(type="string", required=True), Field(type="integer")
_SUBGRAPH = {"nodes": "[]object", "edges": "[]object", "count": "integer", "text": "string"}
_CHANGED = {"revision": "integer", "changes": "object", "merged": "integer"}
_BATCH = Field(type="[]object", required=True, description=f'Each has "op": {", ".join(NAMES)}')
# Each operation's inputs and outputs.
_OPERATIONS: dict[str, tuple[dict[str, Field], dict[str, str]]] = {
    "list": ({}, {"graphs": "[]object", "count": "integer"}),
    "get": ({"name": Field(type="string")}, _SUBGRAPH | {"total": "integer"}),
    "search": ({"query": _TEXT}, _SUBGRAPH),
    "neighbours": ({"name": _TEXT, "depth": _DEPTH}, _SUBGRAPH),
    "paths": ({"source": _TEXT, "target": _TEXT, "depth": _DEPTH}, _SUBGRAPH | {"paths": "[][]string"}),
    "patterns": ({"pattern": Field(type="[]object", required=True)}, _SUBGRAPH | {"matches": "[]object"}),
    "chains": ({"name": _TEXT}, {"chains": "[]object", "count": "integer"}),
    "overview": ({}, {"hubs": "[]object", "isolated": "[]string", "total": "integer", "text": "string"}),
    "revisions": ({}, {"revisions": "[]object", "count": "integer"}),
    "apply": ({"operations": _BATCH, "note": Field(type="string")}, _CHANGED),
    "undo": ({}, _CHANGED | {"text": "string"}),
    "redo": ({}, _CHANGED | {"text": "string"}),
    "delete": ({}, {}),
}


class KnowledgeKeys(ProviderNodeKeys, kw_only=True):
    operation: Literal[
        "list", "get", "search", "neighbours", "neighbors", "paths", "patterns", "overview", "revisions",
        "chains", "apply", "undo", "redo", "delete",
    ]  # fmt: skip
    graph: Annotated[str, about("Its name, which may be a template; else the graph input")] = ""
    limit: (
        Annotated[int, Meta(ge=1, le=MAX_RESULTS), about("The most results; 10 for a search, else 1000")]
        | None
    ) = None
    meaning: Annotated[bool, about("Search by meaning too, with an embedding model")] = True


class Knowledge(ProviderNode):
    Keys = KnowledgeKeys
    kind = "embedding"
    example = {
        "operation": "search",
        "graph": "main",
        "input": {"query": {"type": "string", "required": True}},
    }

    def __init__(self, keys: KnowledgeKeys, source: Source) -> None:
        super().__init__(keys, source)
        self._operation = keys.operation.replace("neighbors", "neighbours")
        self._embeds = keys.meaning and self._operation == "search"
        self._limit = keys.limit or (10 if self._operation == "search" else 1000)
        self._graph = source.template(keys.graph, source.place / "graph") if keys.graph else None
        inputs, outputs = _OPERATIONS[self._operation]
        self.inputs = inputs if keys.graph or self._operation == "list" else {"graph": _TEXT} | inputs
        self.outputs = outputs if self._operation == "list" else {"graph": "string"} | outputs
        self.pure = self._operation not in ("apply", "undo", "redo", "delete")

    async def needs(self, services: Services, env: Environment) -> list[Need]:
        needs = await super().needs(services, env) if self._embeds else []
        chosen = self.choice.provider or env.defaults.embedding.provider
        return [Need(need.message, need.fatal and bool(chosen)) for need in needs]

    async def warm(self, services: Services, env: Environment) -> None:
        if self._embeds:
            await super().warm(services, env)

    def provider_uses(self, env: Environment) -> list[ProviderUse]:
        uses = super().provider_uses(env) if self._embeds else []
        chosen = self.choice.provider or env.defaults.embedding.provider
        return [msgspec.structs.replace(use, optional=not chosen) for use in uses]

    async def execute(self, context: Context, input: dict[str, Any]) -> dict[str, Any]:
        graphs = await open_graphs(context.services)
        if self._operation == "list":
            listed = await graphs.list_graphs()
            return {"graphs": listed, "count": len(listed)}
        graph = self._graph
        name = input["graph"] if graph is None else await context.compute(graph.render, {"input": input})
        output: dict[str, Any] = {}
        match self._operation:
            case "apply":
                batch = await trio.to_thread.run_sync(parse_operations, input["operations"])
                output = await graphs.apply(name, batch, input.get("note", ""))
            case "undo":
                output = await graphs.undo(name)
            case "redo":
                output = await graphs.redo(name)
            case "delete":
                await graphs.delete(name)
            case "search":
                output = await self._search(graphs, name, input["query"], context)
            case _:
                output = await graphs.read(name, partial(self._read, input))
        return {"graph": name} | output

    async def _search(self, graphs: Graphs, name: str, query: str, context: Context) -> dict[str, Any]:
        choice = self.choice if self._embeds else None
        try:
            found = await graphs.search(name, query, self._limit, context.env, choice, context=context)
        except NotFoundError:  # a missing graph is searched as an empty one
            return {"nodes": [], "edges": [], "count": 0, "text": ""}

        def with_edges(rows: Rows) -> dict[str, Any]:
            edges = [edge for node, _ in found for edge in rows.edges_of(node.id, 10)]
            return reading.subgraph(rows, (node for node, _ in found), edges, with_types=True)

        output = await graphs.read(name, with_edges)
        for node, (_, score) in zip(output["nodes"], found, strict=True):
            node["score"] = score
        return output

    def _read(self, input: dict[str, Any], rows: Rows) -> dict[str, Any]:
        limit, depth = self._limit, input.get("depth", 6 if self._operation == "paths" else 1)
        if self._operation in ("paths", "neighbours") and not 1 <= depth <= MAX_DEPTH:
            raise InputError(f'"depth" must be from 1 to {MAX_DEPTH}')
        match self._operation:
            case "get" if "name" in input:
                node = rows.require(input["name"])
                edges = rows.edges_of(node.id, limit)
                return reading.subgraph(rows, [node], edges) | {"total": rows.graph.nodes}
            case "get":
                return reading.newest(rows, limit)
            case "neighbours":
                return reading.neighbours(rows, input["name"], depth, limit)
            case "paths":
                return reading.paths(rows, input["source"], input["target"], depth, limit)
            case "chains":
                chains = kinds.chains_of(rows, input["name"])
                return {"chains": chains, "count": len(chains)}
            case "overview":
                return reading.overview(rows, limit)
            case "revisions":
                return reading.revisions(rows, limit)
        try:
            return reading.patterns(rows, msgspec.convert(input["pattern"], list[reading.Triple]), limit)
        except msgspec.ValidationError as error:
            raise InputError(f'"pattern": {error}; each part has "source", "label" and "target"') from None
