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


def store(console, stored_runs):
    async def fill():
        async with open_runs(str(console.root / "lcdata.db"), shared=False) as database:
            await database.write(lambda db: runs.put(db, stored_runs))

    with ThreadPoolExecutor(1) as pool:  # Playwright's loop has this thread
        pool.submit(trio.run, fill).result()


def test_the_runs_page_pages_and_filters_a_full_history(console):
    store(console, [run_record(n) for n in range(10_000)])
    console.serve()
    console.open("/runs")
    page = console.page
    listed, older = page.locator("#list a"), page.get_by_role("link", name="Older runs")
    expect(listed).to_have_count(30)
    older.click()
    expect(listed.first).to_have_attribute("data-key", "r9969")
    page.reload()
    expect(listed.first).to_have_attribute("data-key", "r9969")
    page.get_by_label("Status").select_option("failed")
    expect(listed.locator("strong")).to_have_text(["work"])
    expect(older).to_be_hidden()
    page.go_back()
    expect(listed.first).to_have_attribute("data-key", "r9969")
    page.get_by_role("link", name="Newest runs").click()
    expect(listed.first).to_have_attribute("data-key", "r9999")
    page.get_by_label("Time").select_option("Between…")
    page.get_by_label("From").fill("2020-01-01T00:00")
    page.get_by_label("Before").fill("2020-01-02T00:00")
    console.click("Show")
    expect(page.locator("#list")).to_have_text("No runs match.")
    page.get_by_role("button", name="Remove the filter: Before").click()
    expect(listed).to_have_count(30)
