from contextlib import aclosing

import pytest
import trio

from lcdata.errors import InputError, StoreError
from lcdata.store import open_database
from tests.databases import new_database, postgres, store  # noqa: F401

TABLE = [["CREATE TABLE t (n INTEGER UNIQUE, name TEXT, data BLOB)"]]
INSERT = "INSERT INTO t VALUES (?, ?, ?) RETURNING n, name, data"


@pytest.fixture
async def database(postgres):  # noqa: F811
    async with aclosing(await open_database(new_database(postgres), "t", TABLE)) as database:
        yield database


async def test_a_statement_commits_by_itself_and_keeps_its_values(store):  # noqa: F811
    rows = [(1, "Zoë'; --", b"\0\xff"), (2**40, None, bytes(range(256)) * 40_000), (3, "", None)]
    async with aclosing(await open_database(store, "t", TABLE)) as database:
        for row in rows:
            assert await database.execute(INSERT, row) == row
        with pytest.raises(StoreError, match="(?i)unique"):
            await database.execute(INSERT, rows[0])
        assert await database.execute("SELECT n FROM t WHERE n = ?", [4]) is None
        assert await database.read(lambda db: db.execute("SELECT count(*) FROM t").fetchone()) == (3,)


async def test_text_is_not_cut_at_a_nul(database):
    with pytest.raises(InputError, match="U.0000"):
        await database.execute(INSERT, [1, "a\0b", None])


async def test_a_commit_that_fails_is_no_success(database):
    await database.execute("ALTER TABLE t ADD UNIQUE (name) DEFERRABLE INITIALLY DEFERRED", [])
    await database.execute(INSERT, [1, "a", None])
    with pytest.raises(StoreError, match="duplicate"):
        await database.execute(INSERT, [2, "a", None])


async def test_a_connection_that_was_closed_while_idle_is_replaced(database, postgres):  # noqa: F811
    [session] = await database.execute("SELECT pg_backend_pid()", [])
    assert await database.execute("SELECT pg_backend_pid()", []) == (session,)
    postgres.kill(session)
    assert await database.execute("SELECT pg_backend_pid()", []) != (session,)


async def test_a_statement_that_is_cancelled_or_disconnected_leaves_no_result_for_the_next(database):
    with trio.move_on_after(0.2) as scope:
        await database.execute("SELECT 'late' FROM pg_sleep(60)", [])
    assert scope.cancelled_caught
    with pytest.raises(StoreError, match="terminating connection|closed the connection"):
        await database.execute("SELECT pg_terminate_backend(pg_backend_pid()), pg_sleep(60)", [])
    assert await database.execute("SELECT 'mine'", []) == ("mine",)
