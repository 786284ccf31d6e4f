"""Reads the sums of one period, and turns them into the figures of `GET /api/stats`."""

from collections import defaultdict
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

from msgspec import Struct

from lcdata.store.database import Connection
from lcdata.store.listing import RunQuery, conditions
from lcdata.store.records import timestamp
from lcdata.store.stats.rollups import Counts, Source, add_counts, bucket_of, decode_counts, scope_of
from lcdata.store.stats.run_facts import UNITS_PER_DOLLAR

PeriodName = Literal["day", "week", "month"]

_BUCKETS = {"day": (1, 24), "week": (6, 28), "month": (24, 30)}  # the hours in each, and their number
_MAX_FAILURES, _MAX_NODES = 100, 200
_BY_BUCKET = ("status:", "end_reason:", "total", "active")


class Period(NamedTuple):
    name: PeriodName
    hours: int  # in a bucket
    bounds: list[datetime]  # each bucket's start, and the last one's end


class Sums(NamedTuple):
    by_bucket: dict[str, Counts]
    by_node: dict[str, Counts]


class Percentile(Struct):
    ms: float  # rounded down, by less than 10%
    runs: int  # how many took at least that long


class Times(Struct):
    runs: int
    p50: Percentile
    p95: Percentile


class Cost(Struct):
    runs: int
    known: float  # in US dollars
    unknown_runs: int  # those that may have cost more than `known` includes


class CallCounts(Struct):
    total: int
    active: int
    end_reasons: dict[str, int]


class Bucket(Struct):
    since: datetime
    until: datetime
    runs: dict[str, int]  # by status
    calls: CallCounts


class Failures(Struct):
    node: str
    error_code: str
    runs: int


class NodeStats(Struct):
    node: str
    runs: dict[str, int]
    duration: Times | None
    first_audio: Times | None
    cost: Cost


class ProviderStats(Struct):
    provider: str
    cost: Cost


class Stats(Struct, kw_only=True):
    """Figures about the stored runs and calls that started in a period."""

    period: PeriodName
    since: datetime
    until: datetime
    bucket_seconds: int
    buckets: list[Bucket]
    runs: dict[str, int]
    calls: CallCounts
    failures: list[Failures]
    duration: Times | None
    first_audio: Times | None
    cost: Cost
    nodes: list[NodeStats]
    providers: list[ProviderStats]
    unattributed_cost: float  # the part of the known cost that no provider accounts for


def period_at(name: PeriodName, now: datetime) -> Period:
    """Return the period whose last bucket holds `now`. Buckets are aligned in UTC."""
    (hours, count), now = _BUCKETS[name], now.astimezone(UTC)
    last = now.replace(hour=now.hour // hours * hours, minute=0, second=0, microsecond=0)
    return Period(name, hours, [last + timedelta(hours=hours * n) for n in range(1 - count, 2)])


def read_sums(source: Source, period: Period, query: RunQuery, db: Connection) -> Sums:
    """Of the query, only `client`, `node`, `nodes` and `envs` apply."""
    where, values = conditions(RunQuery(node=query.node, nodes=query.nodes, envs=query.envs))
    select = f"""SELECT start, node, counts FROM {source.prefix}_sums
        WHERE hours = ? AND scope = ? AND start >= ? AND start < ? AND {where}"""
    first, end = (_key(period.bounds[n], period) for n in (0, -1))
    rows = db.execute(select, [period.hours, scope_of(query.client), first, end, *values]).fetchall()
    decoded = [(start, node, decode_counts(encoded)) for start, node, encoded in rows]
    sums = Sums(defaultdict(dict), defaultdict(dict))
    for _, node, counts in decoded:
        add_counts(sums.by_node[node], counts)
    charted = {
        node: [key for key in total if key.startswith(_BY_BUCKET)] for node, total in sums.by_node.items()
    }
    for start, node, counts in decoded:
        add_counts(sums.by_bucket[start], {key: counts[key] for key in charted[node] if key in counts})
    return sums


def stats_of(period: Period, runs: Sums, calls: Sums) -> Stats:
    total = _total(runs)
    buckets = []
    for since, until in zip(period.bounds, period.bounds[1:], strict=False):
        key = _key(since, period)
        buckets.append(
            Bucket(since, until, _named(runs.by_bucket[key], "status"), _calls(calls.by_bucket[key]))
        )
    failures = [
        Failures(node, code, count)
        for node, counts in runs.by_node.items()
        for code, count in _named(counts, "failure").items()
    ]
    nodes = [
        NodeStats(
            node,
            _named(counts, "status"),
            _times(counts, "duration"),
            _times(counts, "first_audio"),
            _cost(counts),
        )
        for node, counts in runs.by_node.items()
    ]
    attributed = sum(_named(total, "provider_cost").values())
    return Stats(
        period=period.name,
        since=period.bounds[0],
        until=period.bounds[-1],
        bucket_seconds=period.hours * 3600,
        buckets=buckets,
        runs=_named(total, "status"),
        calls=_calls(_total(calls)),
        failures=sorted(failures, key=lambda f: (-f.runs, f.node, f.error_code))[:_MAX_FAILURES],
        duration=_times(total, "duration"),
        first_audio=_times(total, "first_audio"),
        cost=_cost(total),
        nodes=sorted(nodes, key=lambda node: (-node.cost.runs, node.node))[:_MAX_NODES],
        providers=sorted(_providers(total), key=lambda each: (-each.cost.known, each.provider)),
        unattributed_cost=max(total.get("cost", 0) - attributed, 0) / UNITS_PER_DOLLAR,
    )


def _key(start: datetime, period: Period) -> str:
    return bucket_of(timestamp(start), period.hours)


def _total(sums: Sums) -> Counts:
    total: Counts = {}
    for counts in sums.by_node.values():
        add_counts(total, counts)
    return total


def _named(counts: Counts, kind: str) -> Counts:
    """Return the counts of one kind, by name."""
    prefix = f"{kind}:"
    return {key.removeprefix(prefix): count for key, count in counts.items() if key.startswith(prefix)}


def _calls(counts: Counts) -> CallCounts:
    return CallCounts(counts.get("total", 0), counts.get("active", 0), _named(counts, "end_reason"))


def _times(counts: Counts, kind: str) -> Times | None:
    if not (bins := sorted((float(bound), count) for bound, count in _named(counts, kind).items())):
        return None
    total = sum(count for _, count in bins)
    return Times(total, _percentile(bins, total, 50), _percentile(bins, total, 95))


def _percentile(bins: list[tuple[float, int]], total: int, rank: int) -> Percentile:
    """Return the bin that holds the percentile by nearest rank."""
    below = 0
    for bound, count in bins:
        if (below + count) * 100 >= total * rank:
            return Percentile(bound, total - below)
        below += count
    raise AssertionError("the last bin reaches every rank")


def _cost(counts: Counts) -> Cost:
    runs = sum(_named(counts, "status").values())
    return Cost(runs, counts.get("cost", 0) / UNITS_PER_DOLLAR, counts.get("unknown_cost", 0))


def _providers(total: Counts) -> list[ProviderStats]:
    known, unknown = _named(total, "provider_cost"), _named(total, "provider_unknown")
    return [
        ProviderStats(name, Cost(runs, known.get(name, 0) / UNITS_PER_DOLLAR, unknown.get(name, 0)))
        for name, runs in _named(total, "provider_runs").items()
    ]
