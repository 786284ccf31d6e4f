"""The tab's live connection, in Chromium."""

import threading
import time
from contextlib import contextmanager

import trio
from playwright.sync_api import expect

from lcdata.server.auth.tokens import issue
from tests.agents.graphs import agent
from tests.projects import call, pipeline
from tests.servers import SECRET, until

SLOW = pipeline(call("wait", "work", {"seconds": 999}))
# Keeps in `seen` what the page's own modules give.
WATCH_AND_FOLLOW = """async (id) => {
  const { watch, followRun } = await import("/console/live.js");
  const { get } = await import("/console/api.js");
  window.seen = { runs: 0, seqs: [], last: null, isOver: false };
  await watch("runs", async () => (seen.runs = (await get("/api/runs")).count));
  (async () => {
    for await (const event of followRun(id)) [seen.seqs, seen.last] = [[...seen.seqs, event.seq], event];
    seen.isOver = true;
  })();
}"""
KEEP_LAST_SOCKET = """window.WebSocket = class extends WebSocket {
  constructor(url) {
    super(url);
    window.lastSocket = this;
  }
};"""
RUN_NODE = """async ([node, input]) => {
  const { runNode } = await import("/console/api.js");
  return runNode(node, { input }).then((output) => JSON.stringify(output), (error) => error.message);
}"""


@contextmanager
def frozen(console):
    """Hold the server's event loop, and skip the time that the page waits for a heartbeat."""
    is_held, thawed = threading.Event(), threading.Event()
    token = console.in_trio(_trio_token)
    token.run_sync_soon(lambda: (is_held.set(), thawed.wait()))
    is_held.wait()
    try:
        console.page.clock.fast_forward(9000)
        yield
    finally:
        thawed.set()


async def _trio_token():
    return trio.lowlevel.current_trio_token()


def sign_in(console, token):
    console.page.get_by_label("Token").fill(token)
    console.page.get_by_label("Token").press("Enter")


def wait_for(page, expression):
    """Playwright's own wait evaluates a string, which the page's policy forbids."""
    deadline = time.monotonic() + 60  # only so that a hang is a failure
    while not page.evaluate(expression):
        assert time.monotonic() < deadline, page.evaluate("JSON.stringify(seen)")
        page.evaluate("new Promise(requestAnimationFrame)")


def test_watching_and_following_go_on_after_a_reconnection(console):
    console.serve({"slow": SLOW})
    id = console.api("POST", "/api/nodes/slow/run", {"detach": True}).json()["run_id"]
    page, sockets = console.page, []
    page.add_init_script(KEEP_LAST_SOCKET)
    page.on("websocket", lambda socket: sockets.append(socket))
    console.open("/talk")
    page.evaluate(WATCH_AND_FOLLOW, id)
    wait_for(page, "seen.runs === 1 && seen.last?.event === 'step_started'")
    assert page.evaluate(RUN_NODE, ["work", {"n": "x"}]) == '{"n":"x"}'
    wait_for(page, "seen.runs === 2")
    assert len(sockets) == 1

    page.evaluate("lastSocket.close()")
    console.api("POST", f"/api/runs/{id}/cancel")
    wait_for(page, "seen.isOver")
    seen = page.evaluate("seen")
    assert (seen["last"]["event"], seen["seqs"]) == ("run_cancelled", [*range(1, seen["last"]["seq"] + 1)])

    console.stop()
    expect(page.locator("#connection")).to_contain_text("Reconnecting")
    console.check_accessibility()
    assert "server" in page.evaluate(RUN_NODE, ["work", {}])
    console.start()
    console.api("POST", "/api/nodes/echo/run")
    expect(page.locator("#connection")).to_be_hidden()
    wait_for(page, "seen.runs === 3")


def test_long_integers_a_message_that_is_too_large_and_an_expired_token(console):
    console.serve(
        {"account": pipeline(call("a", "work"), output={"id": 1234567890123456789})}, max_body_mb=0.1
    )
    console.expected_errors.append("WebSocket connection")
    console.open("/talk")
    page = console.page
    assert page.evaluate(RUN_NODE, ["account", {}]) == '{"id":1234567890123456789}'
    assert "max_body_mb" in page.evaluate(RUN_NODE, ["work", {"text": "x" * 200_000}])
    console.click("ada")
    sign_in(console, issue(SECRET, "ada", admin=True, seconds=4))
    expect(page.locator("#sign-in .fault")).to_contain_text("expired")
    expect(page.locator("#connection")).to_contain_text("signed out")
    sign_in(console, issue(SECRET, "ada", admin=True))
    expect(page.locator("#connection")).to_be_hidden()
    assert page.evaluate(RUN_NODE, ["work", {}]) == "{}"


def test_six_tabs_on_live_runs_can_still_cancel(console):
    console.serve({"slow": SLOW})
    ids = [console.api("POST", "/api/nodes/slow/run", {"detach": True}).json()["run_id"] for _ in range(6)]
    console.open("/talk")
    tabs = [console.page, *(console.page.context.new_page() for _ in ids[1:])]
    for tab, id in zip(tabs, ids, strict=True):
        tab.goto(f"{console.server.url}/runs?run={id}")
        expect(tab.get_by_role("button", name="Cancel").first).to_be_visible()
    tabs[-1].get_by_role("button", name="Cancel").first.click()
    console.in_trio(until, lambda: console.server.runtime.active.keys() == {*ids[:-1]})


def test_leaving_the_page_cancels_its_run_and_the_builders_test(console):
    console.serve({"slow": SLOW, "shop": agent({"id": "clerk", "node": "slow"})})
    console.open("/builder?node=shop")
    page, server = console.page, console.server
    expect(page.locator("[data-member=clerk]")).to_be_visible()
    page.evaluate(f"() => {{ ({RUN_NODE})(['slow', {{}}]); }}")
    page.locator("#test-form textarea").fill("Hello")
    page.locator("#test-form button").click()
    expect(page.locator(".box[data-is=running]")).to_be_visible()
    console.in_trio(until, lambda: server.seen.alive == 2)
    page.goto(f"{server.url}/talk")
    console.in_trio(until, lambda: not server.runtime.active)
