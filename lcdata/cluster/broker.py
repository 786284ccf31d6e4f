"""Valkey or Redis: a stream of jobs for a group of workers, a stream of events for each run, and for each
process a list that it alone reads. Every change is one script, and is idempotent.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple

import msgspec
import trio
from coredis.exceptions import RedisError, ResponseError, StreamConsumerGroupError, UnblockedError

from lcdata._core.faults import primary_error
from lcdata._core.scopes import FaultBarrier, unwrapping_nursery
from lcdata.cluster.connections import NETWORK_ERRORS, Argument, Connections
from lcdata.cluster.messages import Events, Message
from lcdata.errors import StoreError
from lcdata.runtime.registry import REPLAY_SECONDS

_JOBS, _GROUP = "lcdata:jobs", "workers"
_COMMAND_TIMEOUT, _BLOCK_MS = 10, 1000
_DAY = 86_400

_ENQUEUE = """
local id, ticket, job, follower = unpack(ARGV)
if not redis.call('SET', 'lcdata:ticket:' .. ticket, 1, 'NX') then return end
redis.call('DEL', 'lcdata:events:' .. id, 'lcdata:run:' .. id)
redis.call('SADD', 'lcdata:followers:' .. id, follower)
redis.call('EXPIRE', 'lcdata:followers:' .. id, 86400)
redis.call('XADD', 'lcdata:jobs', '*', 'id', id, 'ticket', ticket, 'job', job)
"""
_ACK = """
redis.call('XACK', 'lcdata:jobs', 'workers', ARGV[1])
redis.call('XDEL', 'lcdata:jobs', ARGV[1])
redis.call('DEL', 'lcdata:ticket:' .. ARGV[2])
"""
_REQUEUE = """
if redis.call('XACK', 'lcdata:jobs', 'workers', ARGV[1]) == 0 then return end
redis.call('XDEL', 'lcdata:jobs', ARGV[1])
redis.call('XADD', 'lcdata:jobs', '*', 'id', ARGV[2], 'ticket', ARGV[3], 'job', ARGV[4])
"""
_FORWARD = """
local id, owner, message = ARGV[1], ARGV[2], ARGV[3]
local first, last, dropped, seconds = tonumber(ARGV[4]), ARGV[5], ARGV[6], ARGV[7]
local run, events, followers = 'lcdata:run:' .. id, 'lcdata:events:' .. id, 'lcdata:followers:' .. id
local known = redis.call('HMGET', run, 'seq', 'owner')
local top = tonumber(known[1] or 0)
if known[2] and known[2] ~= owner then return -1 end
if first <= top or (first > top + 1 and first > dropped + 1) then return top end
redis.call('XADD', events, 'MINID', '0-' .. dropped, '0-' .. last, 'message', message)
redis.call('HSET', run, 'seq', last)
for _, follower in ipairs(redis.call('SMEMBERS', followers)) do
    redis.call('RPUSH', 'lcdata:inbox:' .. follower, message)
    redis.call('EXPIRE', 'lcdata:inbox:' .. follower, 60)
end
for _, key in ipairs({run, events, followers}) do redis.call('EXPIRE', key, seconds) end
return tonumber(last)
"""
_FOLLOW = """
local id, follower, after, seize = unpack(ARGV)
local key = 'lcdata:followers:' .. id
if seize == '1' then
    key = 'lcdata:run:' .. id
    redis.call('HSET', key, 'owner', follower)
else
    redis.call('SADD', key, follower)
end
if redis.call('TTL', key) < 0 then redis.call('EXPIRE', key, 86400) end
local messages = {}
for n, entry in ipairs(redis.call('XRANGE', 'lcdata:events:' .. id, '0-' .. (after + 1), '+')) do
    messages[n] = entry[2][2]
end
return messages
"""
_SEND = """
redis.call('RPUSH', 'lcdata:inbox:' .. ARGV[1], ARGV[2])
redis.call('EXPIRE', 'lcdata:inbox:' .. ARGV[1], 60)
"""

_encode, _decode = msgspec.msgpack.encode, msgspec.msgpack.Decoder(Message).decode


class JobEntry(NamedTuple):
    position: bytes
    id: str
    ticket: str  # empty if the entry only says that a durable run is due
    job: bytes  # as JSON


class Broker:
    """Every method raises StoreError on failure. `name` identifies this process, and ends in its capacity."""

    def __init__(self, connections: Connections, name: str) -> None:
        self._connections, self.name, self.fault = connections, name, ""

    async def enqueue(self, id: str, ticket: str, job: bytes) -> None:
        await self._script(_ENQUEUE, id, ticket, job, self.name)

    async def announce_due(self, id: str) -> None:
        await self._execute("XADD", _JOBS, "*", "id", id, "ticket", "", "job", "")

    async def next_job(self) -> JobEntry | None:
        """Take the next new job, waiting up to a second for one."""
        options = "COUNT", 1, "BLOCK", _BLOCK_MS, "STREAMS", _JOBS, ">"
        found = await self._execute("XREADGROUP", "GROUP", _GROUP, self.name, *options, blocks=True)
        return _parse_entry(found[_JOBS.encode()][0]) if found else None

    async def abandoned_job(self, idle: float) -> JobEntry | None:
        """Take over a job that its worker has not renewed for `idle` seconds."""
        start = b"0-0"
        while True:
            found = await self._execute(
                "XAUTOCLAIM", _JOBS, _GROUP, self.name, int(idle * 1000), start, "COUNT", 1
            )
            if not found or (not found[1] and (start := found[0]) == b"0-0"):
                return None
            if found[1]:
                return _parse_entry(found[1][0])

    async def renew(self, entries: Sequence[JobEntry]) -> None:
        positions = [entry.position for entry in entries]
        if positions:
            await self._execute("XCLAIM", _JOBS, _GROUP, self.name, 0, *positions, "JUSTID")

    async def ack(self, entry: JobEntry) -> None:
        await self._script(_ACK, entry.position, entry.ticket)

    async def requeue(self, entry: JobEntry) -> None:
        await self._script(_REQUEUE, *entry)

    async def lost_tickets(self, tickets: Sequence[str]) -> list[str]:
        """Return the tickets whose jobs the broker no longer has."""
        found = await self._execute("MGET", *(f"lcdata:ticket:{ticket}" for ticket in tickets))
        return [ticket for ticket, value in zip(tickets, found, strict=True) if value is None]

    async def capacity(self, lease: float) -> int:
        """Return how many runs the live workers can execute at once."""
        total = 0
        for worker in await self._execute("XINFO", "CONSUMERS", _JOBS, _GROUP) or ():
            if worker[b"idle"] < max(lease * 1000, 2 * _BLOCK_MS):
                total += int(worker[b"name"].rpartition(b"/")[2])
            elif not worker[b"pending"] and worker[b"idle"] > _DAY * 1000:
                await self.remove_consumer(worker[b"name"])
        return total

    async def remove_consumer(self, name: str | bytes) -> None:
        """Remove a worker from the group, unless it holds jobs, which would then never be redelivered."""
        if not await self._execute("XPENDING", _JOBS, _GROUP, "-", "+", 1, name):
            await self._execute("XGROUP", "DELCONSUMER", _JOBS, _GROUP, name)

    async def forward(self, message: Events, dropped: int) -> int:
        """Publish a run's events. Returns the broker's last `seq`, or -1 if another process took it over."""
        last, ttl = message.first + len(message.events) - 1, REPLAY_SECONDS if message.record else _DAY
        arguments = _encode(message), message.first, last, dropped, ttl
        return int(await self._script(_FORWARD, message.id, self.name, *arguments))

    async def follow(self, id: str, after: int, take_over: bool = False) -> list[Events]:
        """Return the events past `after`, and subscribe; or, with `take_over`, become the sole publisher."""
        found = await self._script(_FOLLOW, id, self.name, after, int(take_over))
        return [msgspec.msgpack.decode(encoded, type=Events) for encoded in found]

    async def send(self, to: str, message: Message) -> None:
        await self._script(_SEND, to, _encode(message))

    async def receive(self) -> list[Message]:
        """Return the messages in this process's inbox, waiting up to a second for one."""
        inbox = f"lcdata:inbox:{self.name}"
        found = await self._execute("BLMPOP", _BLOCK_MS / 1000, 1, inbox, "LEFT", "COUNT", 100, blocks=True)
        messages = []
        for encoded in found[1] if found else ():
            with FaultBarrier("cluster"):
                messages.append(_decode(encoded))
        return messages

    async def _script(self, script: str, *arguments: Argument) -> Any:
        return await self._execute("EVAL", script, 0, *arguments)

    async def _execute(self, command: str, *arguments: Argument, blocks: bool = False) -> Any:
        try:
            with trio.fail_after(_COMMAND_TIMEOUT):
                try:
                    reply = await self._connections.execute(command, *arguments, blocks=blocks)
                except (ResponseError, StreamConsumerGroupError) as error:
                    no_group = isinstance(error, StreamConsumerGroupError | UnblockedError)
                    if not no_group and "no such key" not in str(error).lower():
                        raise
                    with suppress(StreamConsumerGroupError):  # another process has just created it
                        await self._connections.execute("XGROUP", "CREATE", _JOBS, _GROUP, "0", "MKSTREAM")
                    reply = None
        except (RedisError, OSError, trio.TooSlowError, ExceptionGroup) as error:
            if isinstance(error, trio.TooSlowError):
                self._connections.drop()
            reason = str(primary_error(error, expected=NETWORK_ERRORS)) or "it does not answer"
            self.fault = f"the broker cannot be used (cluster_url): {reason}"
            raise StoreError(self.fault) from None
        self.fault = ""
        return reply


@asynccontextmanager
async def open_broker(url: str, name: str) -> AsyncIterator[Broker]:
    async with unwrapping_nursery() as nursery:
        await (broker := Broker(Connections(url, nursery), name)).capacity(1)
        yield broker
        nursery.cancel_scope.cancel()


def _parse_entry(found: Any) -> JobEntry:
    position, flat = found
    fields = dict(zip(flat[::2], flat[1::2], strict=True))
    return JobEntry(position, fields[b"id"].decode(), fields[b"ticket"].decode(), fields[b"job"])
