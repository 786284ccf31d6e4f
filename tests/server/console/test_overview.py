import re
from urllib.parse import urlsplit

from playwright.sync_api import expect

from tests.projects import call, pipeline
from tests.server.console.busy_day import store_history

NODES = {
    "broken": pipeline(call("try", "work", {"fail": 99})),
    "ask": pipeline({"id": "ok", "wait": {"prompt": "Go on?", "input": {"approved": "bool"}}}),
}
# Each link's URL, and what it tells somebody who points at it or reads it.
LINKS = """links => links.map(link => [
  link.getAttribute("href"), link.ariaLabel || link.title || link.innerText,
])"""
# The count in "p95: 3 runs of 60 took…", "Jan 5, 9:00 AM: 3 runs", "3 hung up" or "desk timeout\n3".
COUNT = re.compile(r"(?:^|: |\n|cost of )(\d+)(?: |$)")


def tile(console, name):
    return console.page.locator(".tile", has=console.page.locator(f'dt:text-is("{name}")')).locator(".value")


def claims(links):
    return {
        (href, int(found[1])) for href, said in links.evaluate_all(LINKS) if (found := COUNT.search(said))
    }


def listed_count(console, href):
    url = urlsplit(href)
    name, more = {"/runs": ("runs", "&summary=true"), "/calls": ("conversations", "")}[url.path]
    return len(console.api("GET", f"/api/{name}?{url.query}&limit=1000{more}").json()[name])


def test_every_figure_leads_to_as_many_runs_or_calls(console):
    page = console.page
    store_history(console.root, 90, 25, hours=20, unpriced=5)
    console.serve()
    console.open("/overview")
    links = page.locator('#report a[href*="since="]')
    expect(page.locator(".failures a").first).to_be_visible()
    claimed = claims(links)
    for name in (
        "status",
        "error_code",
        "min_duration_ms",
        "min_first_audio_ms",
        "provider",
        "end_reason",
        "unknown_cost",
    ):
        assert any(f"&{name}=" in href for href, _ in claimed), name
    expect(tile(console, "Cost")).to_contain_text("≥ $")
    expect(page.locator("[data-chart=calls] .legend")).to_contain_text("hung up")  # as the Calls page has it
    console.check_accessibility()

    followed = [".failures a", '.speed a[href*="min_first_audio_ms"] >> nth=-1', "[data-chart=runs] svg a"]
    for selector in [*followed, "[data-chart=calls] .legend a"]:
        link = page.locator(selector).first
        link.wait_for()
        ((href, count),) = claims(link)
        link.click()
        expect(page.locator(f'#list a[href*="{href[1:].split("s?")[0]}="]')).to_have_count(count)
        page.go_back()

    page.get_by_role("link", name="7 days").click()
    page.get_by_label("Node", exact=True).select_option("front_desk")
    page.locator("[data-chart=calls]").get_by_role("link", name="Show as a table").click()
    page.reload()
    expect(page.locator("[data-chart=calls] tbody tr")).to_have_count(28)
    expect(tile(console, "Calls")).to_have_text("25")
    expect(page.locator(".speed tbody th")).to_have_text(["front_desk"])
    claimed |= claims(links)
    assert {(href, listed_count(console, href)) for href, _ in claimed} == claimed
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    console.check_accessibility()


def test_the_overview_stays_current_and_keeps_its_focus_across_a_restart(console):
    page = console.page
    page.context.new_cdp_session(page).send("Emulation.setTimezoneOverride", {"timezoneId": "Asia/Kathmandu"})
    console.serve(NODES)
    page.route("**/api/stats*", lambda route: route.fulfill(status=429, json={"error": "Slow down"}))
    console.open("/overview")
    expect(page.get_by_role("alert")).to_have_text("Slow down")
    page.get_by_role("button", name="Try again").focus()
    page.unroute("**/api/stats*")
    page.keyboard.press("Enter")
    expect(page.get_by_text("No runs or calls in the last 24 hours")).to_be_visible()
    expect(page.locator("#range")).to_have_text(re.compile(r":45.*Asia/Kat"))  # UTC's hours, 5:45 ahead
    expect(page.locator("#waiting")).to_have_text("Nothing waits for you")

    console.api("POST", "/api/nodes/broken/run", {})
    expect(tile(console, "Failed")).to_have_text("1")
    bars = page.locator("[data-chart=runs] svg a")
    page.get_by_role("link", name="Show as a table").focus()
    page.keyboard.press("Tab")
    expect(bars.last).to_be_focused()
    page.keyboard.press("ArrowLeft")
    expect(page.locator(".readout").first).to_contain_text("1 run, 1 failed")

    console.restart()
    console.api("POST", "/api/nodes/ask/run", {})
    expect(tile(console, "Runs")).to_have_text("2")
    expect(bars.first).to_be_focused()
    page.get_by_role("link", name="1 waiting for you").click()
    expect(page.get_by_text("Go on?")).to_be_visible()
