"""One suite for the three drivers, on real databases."""

import json
from contextlib import closing

import apsw
import pytest
import trio

from lcdata.sql import pool
from tests.databases import PASSWORD, mariadb, postgres  # noqa: F401
from tests.projects import finish, opened

SERVERS = ["postgres", "mariadb"]
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT"
DIGITS = "(SELECT 0 AS d" + "".join(f" UNION ALL SELECT {d}" for d in range(1, 10)) + ")"
BILLIONS = "SELECT 'some text' AS t FROM " + ", ".join(f"{DIGITS} t{n}" for n in range(11))
SLOW = {
    "postgres": "SELECT pg_sleep(600)",
    "mysql": "SELECT SLEEP(600)",
    "sqlite": f"{ENDLESS} max(i) FROM n",
}
SESSION = {"postgres": "SELECT pg_backend_pid() AS id", "mysql": "SELECT CONNECTION_ID() AS id"}

on_servers = pytest.mark.parametrize("db", SERVERS, indirect=True)
on_sqlite = pytest.mark.parametrize("db", ["sqlite"], indirect=True)


class Sqlite:
    driver = "sqlite"

    def __init__(self, folder):
        self.url = str(folder / "test.db")

    def connect(self):
        return apsw.Connection(self.url)

    def sql(self, query):
        with closing(self.connect()) as connection:
            return connection.execute(query).fetchall()

    def sessions(self):
        return {}


@pytest.fixture(params=["sqlite", *SERVERS])
def db(request, tmp_path):
    db = Sqlite(tmp_path) if request.param == "sqlite" else request.getfixturevalue(request.param)
    db.sql("DROP TABLE IF EXISTS items")
    db.sql("CREATE TABLE items (id BIGINT PRIMARY KEY, name VARCHAR(100))")
    db.sql("INSERT INTO items VALUES (1, 'mug'), (2, 'pot'), (3, 'tin')")
    return db


def node(db, query, *params, **keys):
    return {"type": "database", "connection": db.url, "query": query, "params": params, **keys}


@pytest.fixture
def ask(db, run_node):
    async def ask(query, *params, settings=None, input=None, **keys):
        record, _ = await run_node(node(db, query, *params, **keys), input or {}, settings=settings)
        return record

    return ask


def rows(record):
    assert record.status == "completed", record.error
    return record.output["rows"]


def active(db, query):
    return [session for session, running in db.sessions().items() if running == query]


async def until(condition):
    with trio.fail_after(30):
        while not condition():
            await trio.sleep(0.01)


async def test_rows_are_outputs_and_chunks(db, run_node):
    query = node(
        db, "SELECT id, name, id FROM items WHERE id > $2 AND name <> $1 ORDER BY 1", "x", "{{.input.n}}"
    )
    record, events = await run_node(query, {"n": 1})
    expected = [{"id": 2, "name": "pot", "id_2": 2}, {"id": 3, "name": "tin", "id_2": 3}]
    assert record.output == {"rows": expected, "count": 2, "rows_affected": 0, "ok": True}
    assert [event.data for event in events if event.kind == "row"] == expected


async def test_writes_are_committed_and_counted(db, ask):
    text = "it's \\ \"q\" %s ? $1\n😀'); --"
    for query, params, affected in [
        ("INSERT INTO items VALUES (?, ?), (?, ?)", [9007199254740993, text, 1000000, None], 2),
        ("UPDATE items SET name = name WHERE name LIKE '%t%' AND id < ?", [9], 2),
        ("DELETE FROM items WHERE id < 9 RETURNING id", [], 3),
    ]:
        record = await ask(query, *params, operation="exec")
        assert record.output == {"rows": [], "count": 0, "rows_affected": affected, "ok": True}, record.error
    assert db.sql("SELECT count(*) FROM items") == [(2,)]
    found = rows(await ask("SELECT * FROM items ORDER BY id"))
    assert found == [{"id": 1000000, "name": None}, {"id": 9007199254740993, "name": text}]


@pytest.mark.parametrize(("ids", "inside"), [([3, "1"], [1, 3]), ([], []), (list(range(2, 3000)), [2, 3])])
async def test_a_list_expands(ask, ids, inside):
    query = "SELECT id FROM items WHERE id IN (?) AND name <> ? ORDER BY id"
    found = rows(await ask(query, "x", operation="lookup", input={"ids": ids}))
    assert [row["id"] for row in found] == inside
    assert len(rows(await ask("SELECT id FROM items WHERE id NOT IN ($1)", ids))) == 3 - len(inside)


VALUES = {
    "postgres": {
        "12.30::numeric": "12.30",
        "'-infinity'::timestamp": "-infinity",
        "$1::timestamp": "2026-01-02T00:00:00",
        "'2026-01-02 03:00+03'::timestamptz": "2026-01-02T00:00:00+00:00",
        "'90 minutes'::interval": "PT1H30M",
        "'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'::uuid": "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
        r"'\x00ff'::bytea": "AP8=",
        "ARRAY['NaN', '-Infinity', 1.5]::float8[]": ["NaN", "-Infinity", 1.5],
        "'{{1.10},{2}}'::numeric[]": [["1.10"], ["2"]],
        "$2::jsonb": ['a"\\,', None],
        "$3::text[]": ['a"\\,', None],
        "int4range(1, 3)": "[1,3)",
        "true": True,
    },
    "mysql": {
        "12.30": "12.30",
        "CAST($1 AS DATETIME)": "2026-01-02T00:00:00",
        "CAST('-30:00:00' AS TIME)": "-30:00:00",
        "x'00ff'": "AP8=",
        "18446744073709551615": 2**64 - 1,
        "JSON_LENGTH($2) + JSON_LENGTH($3)": 4,
    },
    "sqlite": {
        "$1": "2026-01-02T00:00:00",
        "x'00ff'": "AP8=",
        "-9e999": "-Infinity",
        "json_array_length($2) + json_array_length($3)": 4,
    },
}


async def test_each_value_has_one_json_form(db, ask):
    values = VALUES[db.driver]
    query = "SELECT " + ", ".join(f"{sql} AS c{n}" for n, sql in enumerate(values))
    [row] = rows(await ask(query, "2026-01-02T00:00:00", *[['a"\\,', None]] * 2))
    assert dict(zip(values, row.values(), strict=True)) == values


@pytest.mark.parametrize("query", ["DELETE FROM items", "DROP TABLE items", "COMMIT; DELETE FROM items"])
async def test_the_database_enforces_read_only(db, ask, query):
    assert (await ask(query, read_only=True)).error_code == "database"
    assert len(rows(await ask("SELECT id FROM items", read_only=True))) == 3


@on_sqlite
@pytest.mark.parametrize("query", ["ATTACH $1 AS o", "VACUUM INTO $1", "PRAGMA query_only = 0; SELECT $1"])
async def test_read_only_sqlite_touches_no_other_file(ask, tmp_path, query):
    assert (await ask(query, str(tmp_path / "other.db"), read_only=True)).error_code == "database"
    assert not (tmp_path / "other.db").exists()


@pytest.mark.parametrize("settings", [{"max_rows": 50}, {"max_output_mb": 0.01}], ids=lambda s: next(iter(s)))
async def test_too_many_rows_stop_the_query(db, ask, settings):
    record = await ask(BILLIONS, settings=settings)
    assert record.error_code == "limit" and next(iter(settings)) in record.error
    assert not active(db, BILLIONS)


async def test_a_cancelled_query_is_gone_from_the_database(db, tmp_path):
    slow = SLOW[db.driver]
    nodes = {"slow": node(db, slow), "timed": node(db, slow, timeout=0.1), "next": node(db, "SELECT 1 AS n")}
    async with opened(tmp_path, nodes) as project:
        run = project.start("slow")
        await until(lambda: run.record.steps and (db.driver == "sqlite" or active(db, slow)))
        assert (await run.cancel()).status == "cancelled"
        assert not active(db, slow)
        assert (await project.run("timed")).error_code == "timeout"
        assert not active(db, slow)
        assert rows(await project.run("next")) == [{"n": 1}]


async def test_a_cancel_that_comes_before_the_query_is_not_lost(db, tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "CANCEL_TIMEOUT", 600)
    async with opened(tmp_path, {"slow": node(db, SLOW[db.driver]), "next": node(db, "SELECT 1")}) as project:
        rows(await project.run("next"))
        [[connection]] = [
            p._idle for p in project._runtime.services.shared._resources.values() if isinstance(p, pool.Pool)
        ]
        execute, interrupt, held, missed = (
            connection.execute,
            connection.interrupt,
            trio.Event(),
            trio.Event(),
        )
        token = trio.lowlevel.current_trio_token()

        def late(*arguments):
            token.run_sync_soon(held.set)
            trio.from_thread.run(missed.wait, trio_token=token)
            return execute(*arguments)

        connection.execute = late
        connection.interrupt = lambda: (interrupt(), token.run_sync_soon(missed.set))
        run = project.start("slow")
        await held.wait()
        assert (await run.cancel()).status == "cancelled"
        assert not active(db, SLOW[db.driver])


async def test_a_wait_for_a_lock_is_stopped_and_writes_nothing(db, ask):
    with closing(db.connect()) as holder:
        holder.cursor().execute("BEGIN")
        holder.cursor().execute("UPDATE items SET name = 'held'")
        assert (await ask("UPDATE items SET name = 'late'", timeout=0.3)).error_code == "timeout"
        assert not active(db, "UPDATE items SET name = 'late'")
        holder.cursor().execute("COMMIT")
    assert db.sql("SELECT DISTINCT name FROM items") == [("held",)]


async def test_nothing_of_a_session_carries_over(db, tmp_path):
    queries = {
        "shadow": "CREATE TEMPORARY TABLE items (id INT)",
        "begin": "BEGIN",
        "wrong": "SELECT nothing FROM nowhere",
        "delete": "DELETE FROM items WHERE id = 1",
    }
    async with opened(tmp_path, {name: node(db, query) for name, query in queries.items()}) as project:
        assert [(await project.run(name)).error_code for name in queries] == [None, None, "database", None]
        assert db.sql("SELECT count(*) FROM items") == [(2,)]


@on_servers
async def test_connections_are_shared_bounded_and_closed(db, tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "SIZE", 3)
    async with opened(tmp_path, {"who": node(db, SESSION[db.driver])}) as project:
        runs = [project.start("who") for _ in range(40)]
        seen = {rows(await run.wait())[0]["id"] for run in runs}
        assert len(seen) <= 3 and seen <= db.sessions().keys()
    await until(lambda: not seen & db.sessions().keys())


@on_servers
async def test_an_idle_connection_that_the_server_dropped_is_replaced(db, tmp_path):
    async with opened(tmp_path, {"who": node(db, SESSION[db.driver])}) as project:
        [first] = rows(await project.run("who"))
        db.kill(first["id"])
        assert rows(await project.run("who")) != [first]
        db.restart()
        assert rows(await project.run("who"))


@on_servers
@pytest.mark.parametrize("read_only", [True, False])
async def test_a_lost_query_is_retried_only_if_it_cannot_have_written(db, tmp_path, read_only):
    slow = SLOW[db.driver]
    async with opened(
        tmp_path, {"it": node(db, slow, read_only=read_only, retry_count=1, retry_delay=0)}
    ) as project:
        run, killed = project.start("it"), set()
        with trio.fail_after(30):
            while run.record.status != "failed":
                for session in set(active(db, slow)) - killed:
                    killed.add(session)
                    db.kill(session)
                await trio.sleep(0.01)
        _, events = await finish(run)
    assert sum(event.event == "retry" for event in events) == len(killed) - 1 == read_only


@on_servers
async def test_a_server_that_does_not_stop_the_query_is_cut_off(db, tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "CANCEL_TIMEOUT", 0)
    async with opened(tmp_path, {"slow": node(db, SLOW[db.driver])}) as project:
        run = project.start("slow")
        await until(lambda: active(db, SLOW[db.driver]))
        assert (await run.cancel()).status == "cancelled"
    for session in active(db, SLOW[db.driver]):
        db.kill(session)
    await until(lambda: not active(db, SLOW[db.driver]))


@on_servers
@pytest.mark.parametrize("password", ["hunter22", "hunter%zz", "x@hunter22", "22/hunter", "22?hunter"])
async def test_a_password_is_never_in_an_error(db, ask, password):
    record = await ask("SELECT 1", connection=db.url.replace(PASSWORD, password))
    assert record.error_code in ("network", "config") and "hunter" not in record.error


@pytest.mark.parametrize("db", ["mariadb"], indirect=True)
async def test_a_go_dsn(db, ask):
    dsn = f"lcdata:{PASSWORD}@tcp(127.0.0.1:{db.port})/lcdata?parseTime=true&multiStatements=true"
    record = await ask("DELETE FROM items WHERE id = ?; SELECT count(*) AS n FROM items", 1, connection=dsn)
    assert rows(record) == [{"n": 2}] and record.output["rows_affected"] == 1
    assert "SSL" in (await ask("SELECT 1", connection=f"{dsn}&tls=true")).error


@pytest.mark.parametrize("db", ["postgres"], indirect=True)
async def test_the_specifications_example(db, run_node, no_real_credentials):
    db.sql("CREATE TABLE users AS SELECT 7 AS id, 'test' AS name, 'test@example.com' AS email")
    no_real_credentials.write_text(
        json.dumps({"environments": {"default": {"dbConnections": {"main": db.url}}}})
    )
    example = {
        "type": "database",
        "connection": "main",
        "driver": "postgres",
        "query": "SELECT id, name, email FROM users WHERE id = $1",
        "params": ["{{.input.user_id}}"],
        "input": {"user_id": {"type": "string", "required": True}},
        "output": {"rows": {"type": "[]object"}, "count": {"type": "int"}},
    }
    record, _ = await run_node(example, {"user_id": "7"})
    assert rows(record) == [{"id": 7, "name": "test", "email": "test@example.com"}]
