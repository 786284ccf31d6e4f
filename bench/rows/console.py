"""The console's overview and lists in a large store, against the same in a small one, on SQLite.

Each view is measured as the API's request, and as a page's load in Chromium until its content is drawn. A
page's time is with its scripts in the browser's cache, and its bytes are those of a first visit, with none.
"""

import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import NamedTuple

import httpx
import trio
from playwright.sync_api import Browser, Page, sync_playwright
from results import Options, Row, Target, WrongResult
from scratch import scratch_project
from servers import Server, serving
from stored_month import FAILS_EVERY, RARE_WORD, fill, run_id

from lcdata.server.auth.tokens import issue

PAGE, WAITS, MAX_KB = 30, 10, 200
NODES = {
    "approval": {"type": "pipeline", "steps": [{"id": "ok", "wait": {"input": {"approved": "bool"}}}]},
    "number": {"type": "transform", "template": "{{.input.n}}", "input": {"n": "int"}},
    "long": {
        "type": "pipeline",
        "steps": [
            {
                "id": "each",
                "map": {"over": "{{.input.items}}", "as": "n", "node": "number", "input": {"n": "{{.n}}"}},
            }
        ],
    },
}
QUICK_PAGES = ["Overview of a day", "Runs", "Calls", "Approvals"]
# A page's load takes long, and these draw nothing that the others do not.
API_ONLY = {"Overview of a week", "Runs by a common error", "Runs by cause", "Runs by provider", "Slow runs"}
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
# Sets `drawn-at` at the first frame with the content, whose selector the window's name carries to each page.
NOTE_DRAWING = """
new MutationObserver((_, observer) => {
  if (!document.querySelector(new URLSearchParams(window.name).get("content") ?? ":not(*)")) return;
  observer.disconnect();
  requestAnimationFrame(() => document.documentElement.setAttribute("drawn-at", performance.now()));
}).observe(document, { childList: true, subtree: true, attributes: true });
"""
TRANSFERRED = "performance.getEntries().reduce((sum, entry) => sum + (entry.transferSize ?? 0), 0)"
IS_IN_VIEW = """(step) => {
  const box = step.getBoundingClientRect();
  return step.contains(document.elementFromPoint(box.left + box.width / 2, box.top + box.height / 2));
}"""
FAILED_STEP = ".step-row[data-is=failed][aria-selected=true]"


class View(NamedTuple):
    api: str
    rows: str  # the key of its reply that must not be empty
    page: str
    content: str  # a selector of what it draws from that


class Side(NamedTuple):
    runs: int
    server: Server
    client: httpx.Client


def views() -> dict[str, View]:
    def overview(period: str) -> View:
        return View(
            f"/api/stats?period={period}",
            "failures",
            f"/overview?period={period}",
            'a[href*="status=failed"]',
        )

    def runs(filters: str) -> View:
        return View(
            f"/api/runs?summary=true&limit={PAGE}&{filters}",
            "runs",
            f"/runs?{filters}",
            '#list a[href*="run="]',
        )

    since, until = ((datetime.now(UTC) - timedelta(days=days)).date() for days in (20, 15))
    return {
        **{f"Overview of a {period}": overview(period) for period in ("day", "week", "month")},
        "Runs": runs(""),
        "Runs by node": runs("node=classify"),
        "Runs by status": runs("status=failed"),
        "Runs by time": runs(f"since={since}&until={until}"),
        "Runs by client": runs("client=batch"),
        "Runs by id": runs(f"search={run_id(1)}"),
        "Runs by a common error": runs("search=the"),
        "Runs by a rare error": runs(f"search={RARE_WORD}"),
        "Runs by cause": runs("status=failed&node=classify&error_code=timeout"),
        "Runs by provider": runs("provider=groq"),
        "Slow runs": runs("min_duration_ms=8000"),
        "Calls": View(f"/api/conversations?limit={PAGE}", "conversations", "/calls", 'a[href*="call="]'),
        "Approvals": View("/api/waits", "waits", "/approvals", "article.wait"),
    }


@contextmanager
def filled_server(row: Row, runs: int) -> Iterator[Side]:
    secret = os.urandom(32).hex()
    with scratch_project(NODES, jwt_secret=secret, run_history=2 * runs) as root:
        trio.run(fill, str(root / "lcdata.db"), runs, runs // 10)
        with (
            serving(sys.executable, "-m", "lcdata", "serve", "-C", root, "--port", "0") as server,
            httpx.Client(base_url=f"http://127.0.0.1:{server.port}", trust_env=False, timeout=300) as client,
        ):
            server.token = issue(secret, "bench", admin=True)
            client.headers["Authorization"] = f"Bearer {server.token}"
            side = Side(runs, server, client)
            first_overview(row, side)
            for _ in range(WAITS):
                client.post("/api/nodes/approval/run", json={}).raise_for_status()
            yield side


def first_overview(row: Row, side: Side) -> None:
    side.client.get("/api/health").raise_for_status()
    start, used = time.perf_counter(), side.server.cpu()
    stats = side.client.get("/api/stats?period=month").raise_for_status().json()
    wall, cpu = time.perf_counter() - start, side.server.cpu() - used
    row.add("lcdata", f"The first overview, which builds the rollups, of {side.runs:,}", "s", [wall], cpu)
    failed = side.runs // FAILS_EVERY
    if (
        stats["runs"] != {"completed": side.runs - failed, "failed": failed}
        or stats["calls"]["total"] != side.runs // 10
    ):
        raise WrongResult(f"{stats['runs']}, {stats['calls']}")


def compare(row: Row, name: str, sides: list[Side], samples: int, load: Callable[[Side], float]) -> None:
    wall, cpu = ([], []), [0.0, 0.0]
    for _ in range(samples):  # in turn, so that a busy moment slows both
        for n, side in enumerate(sides):
            used = side.server.cpu()
            wall[n].append(load(side))
            cpu[n] += side.server.cpu() - used
    few, many = (row.add("lcdata", f"{name}, of {sides[n].runs:,}", "ms", wall[n], cpu[n]) for n in (0, 1))
    row.targets.append(Target(f"{name}: large against small store, p50", many.p50 / few.p50, 2))


def request(view: View, side: Side) -> float:
    start = time.perf_counter()
    response = side.client.get(view.api)
    seconds = time.perf_counter() - start
    if not response.raise_for_status().json()[view.rows]:
        raise WrongResult(f"{view.api} has no {view.rows}")
    return seconds


def load_page(page: Page, path: str, content: str, side: Side) -> float:
    """Return the seconds from the start of the navigation until `content` is drawn."""
    page.evaluate("(content) => { window.name = new URLSearchParams({ content }); }", content)
    page.goto(f"{side.client.base_url}{path}", wait_until="commit")
    return float(page.locator("html[drawn-at]").get_attribute("drawn-at")) / 1000


@contextmanager
def signed_in(browser: Browser, sides: list[Side]) -> Iterator[Page]:
    origins = [
        {
            "origin": str(side.client.base_url),
            "localStorage": [{"name": "lcdata.token", "value": side.server.token}],
        }
        for side in sides
    ]
    with browser.new_context(storage_state={"origins": origins}) as context:
        context.add_init_script(NOTE_DRAWING)
        yield context.new_page()


def measure_pages(
    row: Row, browser: Browser, sides: list[Side], chosen: dict[str, View], samples: int
) -> None:
    with signed_in(browser, sides) as page:
        browser_cache = page.context.new_cdp_session(page)
        for name, view in chosen.items():
            load = partial(load_page, page, view.page, view.content)
            browser_cache.send("Network.clearBrowserCache")
            load(sides[1])
            row.targets.append(
                Target(f"{name}, page: transferred", page.evaluate(TRANSFERRED) / 1000, MAX_KB, "kB")
            )
            load(sides[0])
            compare(row, f"{name}, page", sides, samples, load)


def open_long_run(row: Row, browser: Browser, side: Side, steps: int) -> None:
    """The run's last item is no number, so it fails."""
    items = [*range(steps - 1), "none"]
    record = side.client.post("/api/nodes/long/run", json={"input": {"items": items}}).json()
    if record.get("status") != "failed" or len(record["steps"]) < steps:
        raise WrongResult(f"the long run: {record.get('error')}")
    with signed_in(browser, [side]) as page:
        used = side.server.cpu()
        wall = load_page(page, f"/runs?run={record['run_id']}", FAILED_STEP, side)
        row.add("lcdata", f"A run of {steps:,} steps, page", "ms", [wall], side.server.cpu() - used)
        step = page.locator(FAILED_STEP)
        is_shown = step.evaluate(IS_IN_VIEW) and f"[{steps - 1}]" in step.evaluate("(step) => step.outerHTML")
    row.targets.append(
        Target(f"A run of {steps:,} steps: failed steps in view", int(is_shown), 1, "", at_least=True)
    )


def measure(options: Options) -> Row:
    sizes, requests, loads, steps = (
        ((1000, 2000), 1, 1, 300) if options.quick else ((1000, 100_000), 40, 5, 10_000)
    )
    row, chosen = Row(f"The console among {sizes[1]:,} runs and {sizes[1] // 10:,} calls"), views()
    with ExitStack() as stack:
        sides = [stack.enter_context(filled_server(row, size)) for size in sizes]
        for name, view in chosen.items():
            compare(row, f"{name}, API", sides, requests, partial(request, view))
            size = sides[1].client.get(view.api).num_bytes_downloaded
            row.targets.append(Target(f"{name}, API: transferred", size / 1000, MAX_KB, "kB"))
        if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
            row.notes.append("The console's pages were not measured, since Chromium is not installed.")
            return row
        names = QUICK_PAGES if options.quick else [name for name in chosen if name not in API_ONLY]
        chosen = {name: chosen[name] for name in names}
        with (
            sync_playwright() as playwright,
            playwright.chromium.launch(executable_path=program, args=QUIET) as browser,
        ):
            measure_pages(row, browser, sides, chosen, loads)
            open_long_run(row, browser, sides[1], steps)
    return row
