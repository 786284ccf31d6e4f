"""Async access to the knowledge graphs in the store."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import trio

from lcdata import providers
from lcdata.config.choices import Choice
from lcdata.config.credentials import Environment
from lcdata.engine import Context, Services
from lcdata.errors import InputError
from lcdata.executors.embedding import embed_metered
from lcdata.store import Database, open_database
from lcdata.store.graphs import recall, writer
from lcdata.store.graphs.operations import Operation
from lcdata.store.graphs.rows import GRAPH_NAME, MIGRATIONS, Node, Rows, all_graphs

T = TypeVar("T")

MAX_EMBEDDED = 512  # nodes that one search may embed, so that it does not wait for a whole import
_EMBEDDING_BATCH = 32


async def open_graphs(services: Services) -> "Graphs":
    opening = partial(open_database, services.settings.store_path, "knowledge", MIGRATIONS)
    return Graphs(await services.shared.get("knowledge", opening), services)


def check_graph_name(name: str) -> str:
    if not GRAPH_NAME.fullmatch(name):
        raise InputError(
            f'"{name:.100}" cannot name a graph; use up to 200 letters, digits, spaces and '
            "_.,:@&+'()-, with a letter or a digit at each end"
        )
    return name


class Graphs:
    def __init__(self, database: Database, services: Services) -> None:
        self.database, self._services = database, services

    async def list_graphs(self) -> list[dict[str, Any]]:
        graphs = await self.database.read(all_graphs)
        return [{"name": g.name, "revision": g.revision, "nodes": g.nodes, "edges": g.edges} for g in graphs]

    async def read(self, name: str, work: Callable[[Rows], T]) -> T:
        check_graph_name(name)
        return await self.database.read(lambda db: work(Rows(db, name)))

    async def apply(self, name: str, batch: Sequence[Operation], note: str = "") -> dict[str, Any]:
        check_graph_name(name)
        return await self.database.write(lambda db: writer.apply(db, name, batch, note))

    async def undo(self, name: str) -> dict[str, Any]:
        return await self.database.write(partial(writer.undo, name=check_graph_name(name)))

    async def redo(self, name: str) -> dict[str, Any]:
        return await self.database.write(partial(writer.redo, name=check_graph_name(name)))

    async def delete(self, name: str) -> None:
        await self.database.write(partial(writer.delete, name=check_graph_name(name)))

    async def search(
        self,
        name: str,
        query: str,
        limit: int,
        env: Environment,
        node_choice: Choice | None,
        types: Sequence[str] = (),
        context: Context | None = None,
    ) -> list[tuple[Node, float]]:
        """Search by keywords, and by embeddings unless `node_choice` is None or the embedder is missing.

        The requests for embeddings are metered on the step whose `context` is given.
        """
        vector = None
        if await self.read(name, lambda rows: rows.graph.nodes) and node_choice is not None and query.strip():
            vector = await self._embed_query(name, query, env, node_choice, context)
        return await self.read(name, lambda rows: recall.search(rows, query, vector, limit, types))

    async def _embed_query(
        self, name: str, query: str, env: Environment, node_choice: Choice, context: Context | None
    ) -> list[float] | None:
        """Embed the nodes that lack an embedding, and return the query's, or None without an embedder."""
        choice, shared = providers.choose("embedding", node_choice, env), self._services.shared
        embedder = await providers.connect("embedding", choice.provider, env, shared)
        model = choice.model or embedder.default_model
        if not (node_choice.provider or env.defaults.embedding.provider):  # the default embedder is optional
            needs = partial(trio.to_thread.run_sync, embedder.needs, model)
            if any(need.fatal for need in await shared.get(("needs", embedder, model), needs)):
                return None

        async def embed(texts: list[str]) -> list[list[float]]:
            if context is None:
                vectors: list[list[float]] = await embedder.embed(texts, model)
                return vectors
            return await embed_metered(context, embedder, choice.provider, model, texts)

        label = f"{choice.provider}:{model}"
        pending = await self.read(name, lambda rows: recall.unembedded(rows, label, MAX_EMBEDDED))
        for start in range(0, len(pending), _EMBEDDING_BATCH):
            nodes = pending[start : start + _EMBEDDING_BATCH]
            vectors = await embed([recall.text_of(node) for node in nodes])
            await self.database.write(partial(recall.store_embeddings, name, label, nodes, vectors))
        return (await embed([query[:2000]]))[0]
