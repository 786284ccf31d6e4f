"""The topics that a client can watch, and how a change to one is noticed.

A topic has a fingerprint: a value made only of what the caller may see, which changes when that does. It is
polled, so a run does no work for it, and a change by another process is noticed like any other. Callers with
the same rights share one poll, which exists only while one of them watches.
"""

import math
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import NoReturn

import trio

from lcdata.errors import InputError, StoreError, did_you_mean
from lcdata.knowledge.graphs import open_graphs
from lcdata.server.auth.rights import authorize, permits
from lcdata.server.rest.run_queries import read_query
from lcdata.server.rest.waits import visible_waits
from lcdata.server.routing import MAX_PAGE_SIZE
from lcdata.server.state import RequestContext
from lcdata.store import waits

POLL_SECONDS = 1.0
_UNREADABLE = object()  # the fingerprint while the store fails


async def _runs(context: RequestContext) -> object:
    return await context.server.run_registry.history.fingerprint(read_query({}, context.caller))


async def _conversations(context: RequestContext) -> object:
    return await context.server.conversation_history.fingerprint(read_query({}, context.caller))


async def _waits(context: RequestContext) -> object:
    rows = await visible_waits(context, waits.WaitQuery(limit=MAX_PAGE_SIZE))
    return [(row.run_id, row.id, row.since) for row in rows]


async def _nodes(context: RequestContext) -> object:
    workspace = context.runtime.workspace
    nodes = [catalog.nodes[name] for name, catalog in context.permitted_nodes()]
    problems = [
        problem
        for problem in workspace.newest.problems
        if permits(context.caller, node=Path(problem.file).relative_to(workspace.folder).parts[0])
    ]
    return [(node.name, node.written, node.files_read) for node in nodes], problems


async def _graphs(context: RequestContext) -> object:
    return await (await open_graphs(context.runtime.services)).list_graphs()


_FINGERPRINTS: dict[str, Callable[[RequestContext], Awaitable[object]]] = {
    "runs": _runs,
    "conversations": _conversations,
    "waits": _waits,
    "nodes": _nodes,
    "graphs": _graphs,
}


class _Poll:
    def __init__(self, topic: str) -> None:
        self._read_at = -math.inf
        self._read = _FINGERPRINTS[topic]
        self._fingerprint: object = None
        self._lock = trio.Lock()

    async def fingerprint(self, context: RequestContext, since: float) -> object:
        """Return one that was read at the time `since` or later."""
        async with self._lock:
            if self._read_at < since:
                began = trio.current_time()
                authorize(context.caller)  # an expired token sees nothing, which must not be shared
                try:
                    self._fingerprint = await self._read(context)
                except StoreError:
                    self._fingerprint = _UNREADABLE
                self._read_at = began
            return self._fingerprint


async def watch_topic(
    context: RequestContext, topic: str, tell: Callable[[str], Awaitable[None]]
) -> NoReturn:
    """Call `tell("watching")`, and then `tell("changed")` after changes, at most about once a second.

    Raises InputError for an unknown topic, and ForbiddenError for one that the caller may not see.
    """
    caller = context.caller
    if topic not in _FINGERPRINTS:
        raise InputError(f'unknown topic "{topic:.40}"{did_you_mean(topic, _FINGERPRINTS)}')
    if topic == "graphs" and not caller.admin:
        authorize(caller, all_nodes_for="watching graphs")
    rights = caller.name, caller.admin, caller.sees_all_clients, caller.nodes, caller.envs
    poll = context.server.topic_polls.setdefault((topic, rights), _Poll(topic))
    known = await poll.fingerprint(context, trio.current_time())
    await tell("watching")
    while True:
        await trio.sleep(POLL_SECONDS)
        if (latest := await poll.fingerprint(context, trio.current_time() - POLL_SECONDS)) != known:
            known = latest
            await tell("changed")
