from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import msgspec
import trio
from playwright.sync_api import expect

from lcdata.engine import Record
from lcdata.store import StoredRun, runs
from lcdata.store.opening import open_runs
from lcdata.store.records import summarized, timestamp


def run_record(n):
    at = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=n)
    status, node = ("completed", "echo") if n else ("failed", "work")
    record = Record(
        run_id=f"r{n}", node=node, status=status, env="default", input={}, started_at=at, ended_at=at
    )
    return summarized(StoredRun(f"r{n}", "ada", node, status, 1, timestamp(at), msgspec.json.encode(record)))


def test_the_runs_page_pages_and_filters_a_full_history(console):
    async def fill():
        async with open_runs(str(console.root / "lcdata.db"), shared=False) as database:
            await database.write(lambda db: runs.put(db, [run_record(n) for n in range(10_000)]))

    with ThreadPoolExecutor(1) as pool:  # Playwright's loop has this thread
        pool.submit(trio.run, fill).result()
    console.serve()
    console.open("/runs")
    listed, more = console.page.locator("#list strong"), console.page.locator("#more")
    expect(listed).to_have_count(30)
    more.click()
    expect(listed).to_have_count(90)
    console.page.select_option("#status", "failed")
    expect(listed).to_have_text(["work"])
    expect(more).to_be_hidden()
