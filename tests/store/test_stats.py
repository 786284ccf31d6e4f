"""The figures and the filters, against a plain computation over what is stored."""

# ruff: noqa: F811

import json
import math
import random
from collections import Counter, defaultdict
from contextlib import aclosing
from datetime import datetime, timedelta
from functools import partial

import msgspec
import pytest
import trio

from lcdata.config.settings import Settings
from lcdata.errors import StoreError
from lcdata.store import History, RunQuery, StoredRun, open_database, runs
from lcdata.store.conversations import ConversationHistory, ConversationQuery, StoredConversation, tables
from lcdata.store.figures import Sums, period_at, stats_of
from lcdata.store.opening import open_runs
from lcdata.store.records import summarized, timestamp
from tests.databases import new_database, postgres, store  # noqa: F401
from tests.store.runs import START, row

NOW = START + timedelta(hours=13, minutes=20)
NODES, CLIENTS, ENVS = ["desk", "echo", "pay"], ["ada", "bob", "all"], ["default", "live"]
ERRORS = ["Timed out after 5s", "100% of quota_used", "ÜBER limit!", "quota-used 1000", "a\0b"]
SCOPES = [
    {},
    {"client": "all"},
    {"node": "pay"},
    {"client": "ada", "nodes": ["desk", "pay"], "envs": ["live"]},
]


def no_sums():
    return Sums(defaultdict(dict), {})


async def figures(history, period="day", **scope):
    period = period_at(period, NOW)
    return stats_of(period, await history.sums(period, RunQuery(**scope)), no_sums())


async def found(history, **filters):
    """Return the ids on every page."""
    ids, cursor = [], None
    while True:
        page = await history.search(RunQuery(**filters, summary=True, limit=60, cursor=cursor))
        ids += [id for id, _ in page.rows]
        if (cursor := page.next_cursor) is None:
            return ids


def random_start(rng):
    start = NOW - timedelta(hours=rng.uniform(0, rng.choice([25, 200, 800])))
    return start.replace(minute=0, second=0, microsecond=0) if rng.random() < 0.2 else start


def random_run(rng, id):
    """Its input says what each provider charged, which the figures have to work out from the steps."""
    status = rng.choice(["completed", "completed", "failed", "cancelled", "running", "suspended"])
    started_at, ended = timestamp(random_start(rng)), status not in ("running", "suspended")
    record = {"run_id": id, "node": rng.choice(NODES), "status": status, "env": rng.choice(ENVS)}
    record |= {
        "started_at": started_at,
        "input": {"charges": []},
        "steps": [],
        "durable": status == "suspended",
    }
    if ended:
        record["duration_ms"] = rng.choice([100, round(rng.lognormvariate(5, 2), 3)])
    if status == "failed":
        record |= {"error": rng.choice(ERRORS), "error_code": rng.choice(["timeout", "provider", None])}
    if rng.random() < 0.4:
        record["first_chunk_ms"] = {"text": 1, "audio": round(rng.uniform(50, 900), 3)}
    if rng.random() < 0.9:  # the first release stored no costs
        record |= random_spending(rng)
    stored = StoredRun(id, rng.choice(CLIENTS), record["node"], status, int(ended), started_at, b"")
    return summarized(msgspec.structs.replace(stored, record=msgspec.json.encode(record)))


def random_spending(rng):
    def total(costs):
        return None if None in costs else round(sum(costs), 12)

    agent, tool, speech = (rng.choice([0, round(rng.uniform(0, 0.1), 9)]) for _ in range(3))
    speech = None if rng.random() < 0.2 else speech
    steps = [
        {"path": "loop", "cost": total([agent, tool])},
        {"path": "loop[0]/ask", "cost": total([agent, tool]), "provider": "anthropic"},
        {"path": "loop[0]/ask/search", "cost": tool, "provider": "brave"},
        {"path": "loop#2", "cost": speech, "provider": "open_ai"},
        {"path": "plain"},
    ]
    charges = [["anthropic", agent], ["brave", tool], ["open_ai", speech]]
    if rng.random() < 0.4:
        steps, charges = steps[3:], charges[2:]
    spending = {"steps": [step | {"status": "completed"} for step in steps], "input": {"charges": charges}}
    spending["cost"] = total([cost for _, cost in charges])
    if spending["cost"] is None:
        spending["known_cost"] = total([cost or 0 for _, cost in charges])
    return spending


def all_records(db):
    rows = db.execute("SELECT client, record FROM runs ORDER BY started_at DESC, id DESC").fetchall()
    return [json.loads(record) | {"client": client} for client, record in rows]


def within(records, since, until, client=None, node=None, nodes=NODES, envs=ENVS):
    return [
        record
        for record in records
        if since <= datetime.fromisoformat(record["started_at"]) < until
        and client in (None, record["client"])
        and node in (None, record["node"])
        and record["node"] in nodes
        and record["env"] in envs
    ]


def ids_of(records):
    return [record["run_id"] for record in records]


async def check_times_and_cost(stats, records, listing):
    for times, name, ms_of in (
        (stats.duration, "min_duration_ms", lambda record: record.get("duration_ms")),
        (
            stats.first_audio,
            "min_first_audio_ms",
            lambda record: record.get("first_chunk_ms", {}).get("audio"),
        ),
    ):
        values = sorted(ms for ms in map(ms_of, records) if ms is not None)
        assert (times.runs if times else 0) == len(values)
        for rank, percentile in ((50, times.p50), (95, times.p95)) if values else ():
            exact = values[math.ceil(len(values) * rank / 100) - 1]
            assert 0.9 * exact < percentile.ms <= exact
            slow = [record for record in records if (ms_of(record) or -1) >= percentile.ms]
            assert percentile.runs == len(slow) and await listing(**{name: percentile.ms}) == ids_of(slow)
    unknown = [record for record in records if record.get("cost") is None]
    known = sum(cost or 0 for record in records for _, cost in record["input"]["charges"])
    assert msgspec.structs.astuple(stats.cost) == (
        len(records),
        pytest.approx(known, abs=1e-10),
        len(unknown),
    )
    assert await listing(unknown_cost=True) == ids_of(unknown)


async def check_runs(history, stored, period, scope):
    stats = await figures(history, period, **scope)
    records = within(stored, stats.since, stats.until, **scope)
    listing = partial(found, history, since=stats.since, until=stats.until, **scope)
    assert stats.runs == Counter(record["status"] for record in records)
    for bucket in stats.buckets:
        assert bucket.runs == Counter(
            record["status"] for record in within(records, bucket.since, bucket.until)
        )
    failed = [(r["node"], r["error_code"] or "unknown") for r in records if r["status"] == "failed"]
    assert {(each.node, each.error_code): each.runs for each in stats.failures} == Counter(failed)
    for each in stats.failures:
        assert len(await listing(status="failed", node=each.node, error_code=each.error_code)) == each.runs
    await check_times_and_cost(stats, records, listing)
    assert {each.node for each in stats.nodes} == {record["node"] for record in records}
    for each in stats.nodes[:1]:
        own = [record for record in records if record["node"] == each.node]
        await check_times_and_cost(each, own, partial(listing, node=each.node))
    charges = [(name, cost, r["run_id"]) for r in records for name, cost in r["input"]["charges"]]
    assert {each.provider for each in stats.providers} == {name for name, _, _ in charges}
    for each in stats.providers:
        own = {id: cost for name, cost, id in charges if name == each.provider}
        unknown = [id for id, cost in own.items() if cost is None]
        known = pytest.approx(sum(filter(None, own.values())), abs=1e-10)
        assert msgspec.structs.astuple(each.cost) == (len(own), known, len(unknown))
        assert await listing(provider=each.provider) == list(own)
        assert await listing(provider=each.provider, unknown_cost=True) == unknown
    assert stats.unattributed_cost == 0


@pytest.mark.parametrize("seed", [1, 2])
async def test_the_figures_of_runs_agree_with_the_records_and_the_listings(store, seed):
    rng = random.Random(seed)
    async with open_runs(store, shared=False) as database:
        history = History(database, 10_000)
        some_ids = lambda count: [f"r{number}" for number in rng.sample(range(600), count)]  # noqa: E731
        # These are stored before there are any derived tables.
        await database.write(partial(runs.put, batch=[random_run(rng, id) for id in some_ids(450)]))
        changes = [
            lambda db: runs.put(db, [random_run(rng, id) for id in some_ids(150)]),
            lambda db: runs.merge(db, [random_run(rng, id) for id in some_ids(50)]),
            lambda db: runs.delete(db, some_ids(60)),
            lambda db: runs.prune(db, rng.randrange(100, 250)),
            runs.recover,
        ]
        for number in range(12):
            stored = await database.read(all_records)
            await check_runs(history, stored, ["month", "week", "day"][number % 3], SCOPES[number % 4])
            for change in rng.sample(changes, 2):
                await database.write(change)
            if rng.random() < 0.3:
                history = History(database, 10_000)  # a restart
        await database.write(lambda db: db.execute("DELETE FROM runs"))
        assert (await figures(history, "month")).nodes == []
        for table in ("changes", "facts", "sums"):
            assert await database.execute(f"SELECT count(*) FROM lcdata_run_stats_{table}", []) == (0,)


async def test_processes_that_update_the_tables_at_once_count_each_run_once(postgres):
    rng, store = random.Random(3), new_database(postgres)
    async with open_runs(store, shared=True) as first, open_runs(store, shared=True) as second:

        async def work(database):
            history = History(database, 10_000)
            for _ in range(8):
                batch = [random_run(rng, f"r{number}") for number in rng.sample(range(100), 40)]
                await database.write(partial(runs.put, batch=batch))
                await history.rollup.catch_up()

        async with trio.open_nursery() as nursery:
            for database in (first, second, first, second):
                nursery.start_soon(work, database)
        await check_runs(History(first, 10_000), await first.read(all_records), "month", {})


async def test_the_tables_are_rebuilt_without_their_format_and_left_alone_in_a_newer_one(store):
    async with open_runs(store, shared=False) as database:
        await database.write(partial(runs.put, batch=[row("a"), row("b")]))
        assert (await figures(History(database, 10))).runs == {"completed": 2}
        await database.execute("DELETE FROM lcdata_run_stats_sums", [])
        await database.execute("DELETE FROM formats WHERE name = 'run_stats'", [])
        assert (await figures(History(database, 10))).runs == {"completed": 2}
        await database.execute("UPDATE formats SET version = 2 WHERE name = 'run_stats'", [])
        with pytest.raises(StoreError, match="a newer lcdata wrote its run_stats"):
            await figures(History(database, 10))
        assert await found(History(database, 10)) == ["b", "a"]


async def test_a_large_or_damaged_record_is_counted(store):
    damaged = msgspec.structs.replace(row("damaged", status="failed"), record=b"{")
    large = row("large")
    large = msgspec.structs.replace(
        large, record=large.record[:-1] + b',"cost":2,"x":"%s"}' % (b"x" * 200_000)
    )
    async with open_runs(store, shared=False) as database:
        await database.write(partial(runs.put, batch=[damaged, large]))
        stats = await figures(History(database, 10))
    assert stats.runs == {"completed": 1, "failed": 1} and stats.failures[0].error_code == "unknown"
    assert (stats.cost.known, stats.cost.unknown_runs, stats.unattributed_cost) == (2, 1, 2)


async def test_a_search_finds_the_start_of_an_id_or_words_of_an_error(store):
    def failed(id, second, error, **more):
        stored = row(id, second, status="failed", **more)
        return msgspec.structs.replace(
            stored, record=json.dumps(json.loads(stored.record) | {"error": error}).encode()
        )

    batch = [failed(f"e{number}", number, error) for number, error in enumerate(ERRORS)]
    batch += [
        row("quota", 10),
        row("a_b", 11),
        row("axb", 12),
        failed("quota2", 13, "quota " + "é" * 5000, client="bob"),
    ]
    async with open_runs(store, shared=False) as database:
        await database.write(partial(runs.put, batch=batch))
        history = History(database, 100)
        for text, ids in {
            "5S timed": ["e0"],
            "timed quota": [],
            "%": ["e1"],
            "0%": ["e1"],
            "quota_used": ["e1"],
            "über": ["e2"],
            "!": ["e2"],
            "\\": [],
            "a_": ["a_b", "e1"],
            "xb": [],
            "quota": ["quota2", "quota", "e3", "e1"],
        }.items():
            assert await found(history, search=text) == ids, text
        assert await found(history, search="quota", client="ada") == ["quota", "e3", "e1"]
        first = await history.search(RunQuery(search="quota", limit=3))
        rest = await history.search(RunQuery(search="quota", cursor=first.next_cursor))
        assert (first.total, rest.total, [json.loads(record)["run_id"] for _, record in rest.rows]) == (
            4,
            4,
            ["e1"],
        )


async def test_the_figures_of_calls_agree_with_the_rows_and_the_listings(store):
    rng, stored = random.Random(4), {}

    def change(db):
        for id in (f"c{number}" for number in rng.sample(range(300), 120)):
            status, reason = rng.choice(
                [("active", ""), ("ending", "stop"), ("ended", "stop"), ("ended", "crash")]
            )
            new = {"client": rng.choice(CLIENTS), "node": rng.choice(NODES), "env": rng.choice(ENVS)}
            new["started_at"] = timestamp(random_start(rng))
            stored[id] = call = stored.get(id, new) | {"id": id, "status": status, "end_reason": reason}
            tables.put(db, StoredConversation(**call, summary=id.encode(), belongings=b"", record=b""), 0, ())
            if rng.random() < 0.2:
                tables.delete(db, stored.pop(id)["id"])

    async with aclosing(await open_database(store, "conversations", tables.MIGRATIONS)) as database:
        history = ConversationHistory(database, Settings())
        for number in range(8):
            await database.write(change)
            period, scope = period_at(["month", "week", "day"][number % 3], NOW), SCOPES[number % 4]
            stats = stats_of(period, no_sums(), await history.sums(period, RunQuery(**scope)))
            for part in (stats, *stats.buckets):
                calls = within(stored.values(), part.since, part.until, **scope)
                reasons = Counter(call["end_reason"] for call in calls)
                assert msgspec.structs.astuple(part.calls) == (len(calls), reasons.pop("", 0), reasons)
            for reason, count in stats.calls.end_reasons.items():
                query = ConversationQuery(
                    **scope, since=stats.since, until=stats.until, end_reason=reason, limit=300
                )
                assert len((await history.search(query))[0]) == count
        summaries, _ = await history.search(ConversationQuery(search="c2", limit=300))
        assert {summary.decode() for summary in summaries} == {id for id in stored if id.startswith("c2")}
        assert await history.search(ConversationQuery(search="c_")) == ([], None)
