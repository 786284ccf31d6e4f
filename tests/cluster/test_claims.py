from contextlib import AsyncExitStack, aclosing

import trio

from lcdata.cluster import claims
from lcdata.errors import BusyError, ConflictError
from lcdata.store import StoredRun, open_database, runs
from tests.databases import new_database


def waiting(id):
    return StoredRun(id, "ada", "echo", "pending", 0, "2026-01-01T00:00:00Z", b"{}")


async def opened(stack, url, migrations=claims.MIGRATIONS):
    await (await open_database(url, "history", runs.MIGRATIONS)).aclose()
    return await stack.enter_async_context(aclosing(await open_database(url, "cluster", migrations)))


async def test_front_ends_that_accept_at_once_keep_to_the_limit_and_to_one_run_for_an_id(own_postgres):
    async def accept(database, id, most):
        try:
            await claims.accept(database.execute, waiting(id), id, False, "", most)
            outcomes.append(None)
        except (BusyError, ConflictError) as error:
            outcomes.append(type(error))

    async with AsyncExitStack() as stack:
        url = new_database(own_postgres)
        fronts = [await opened(stack, url) for _ in range(3)] * 4
        for most in range(1, 31):
            outcomes, same = [], most % 2
            async with trio.open_nursery() as nursery:
                for n, front in enumerate(fronts):
                    nursery.start_soon(accept, front, f"{most}-{0 if same else n}", most)
            assert sorted(outcomes, key=bool) == [None] + [ConflictError if same else BusyError] * 11


async def test_claims_of_format_1_are_counted_and_can_be_taken(own_postgres):
    async with AsyncExitStack() as stack:
        old = await opened(stack, url := new_database(own_postgres), claims.MIGRATIONS[:1])
        await old.write(lambda db: runs.put(db, [waiting("r")]))
        await old.execute("INSERT INTO claims VALUES ('r', 'ticket', '', 0, false, false, now())", [])
        new = await opened(stack, url)
        assert await new.execute("SELECT jobs_in_turn()", []) == (1,)
        assert (await claims.take(new.execute, "r", "ticket", "worker", 15, None))[0] == "taken"
