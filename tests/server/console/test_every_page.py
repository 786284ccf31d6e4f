"""Every page, when it is full: wide and on a phone, it passes axe-core and nothing scrolls sideways."""

import pytest
from playwright.sync_api import expect

from lcdata.server.console import PAGES
from tests.projects import call, pipeline, write_project
from tests.server.console.test_runs import run
from tests.voice.test_record import parrot, short_call

LONG = "a_long_name_with_no_place_to_break_it_" * 2
SCROLLING_SIDEWAYS = """() => [...document.querySelectorAll("html, body :not(pre, input, textarea)")]
  .filter((element) => element.tagName === "HTML" || /auto|scroll/.test(getComputedStyle(element).overflowX))
  .filter((element) => element.scrollWidth > element.clientWidth)
  .map((element) => element.cloneNode().outerHTML)"""
ASK = {"id": "ok", "wait": {"prompt": f"Pay {LONG}?", "input": {"approved": "bool", LONG: "string"}}}
NODES = {
    LONG: pipeline(
        call("first", "echo", {"text": LONG}),
        call(LONG, "work", {"tag": LONG, "fail": 9}),
        input={LONG: "string"},
        triggers=[{"schedule": "0 7 29 2 *"}],
    ),
    "pay": pipeline(ASK),
    "parrot": parrot(),
    "faulty": "{",
}


def check(console, view):
    for width, height in ((375, 740), (1360, 860)):
        console.page.set_viewport_size({"width": width, "height": height})
        expect(console.page.locator(".loading:visible, .failure:visible"), view).to_have_count(0)
        assert console.page.evaluate(SCROLLING_SIDEWAYS) == [], f"{view}, at {width} px"
        console.check_accessibility()


def test_every_page_when_it_is_full_and_after_a_restart(console):
    write_project(console.root, NODES)
    facts = {"facts": [{"subject": "Owls", "relation": "hunt", "object": LONG}]}
    console.serve(replies=[facts], starters=True)
    run(console, "wizard", {"message": "Owls hunt voles.", "task_kind": "build"})
    run(console, "pay")
    failed = run(console, LONG)
    conversation = console.in_trio(short_call, console.server)["conversation_id"]
    views = {  # each page's parameters, and a text that it has once it is full
        "/overview": ("", LONG),
        "/runs": (f"?run={failed}", f"{LONG} broke"),
        "/calls": (f"?call={conversation}", "You said Hi"),
        "/approvals": ("", f"Pay {LONG}?"),
        "/": (f"?node={LONG}&run={failed}", f"{LONG} broke"),
        "/talk": ("?node=parrot", "Start talking"),
        "/builder": ("?node=support_desk", "No problems"),
        "/graphs": ("", "Owls"),
    }
    for path in PAGES:
        parameters, text = views[path]
        console.open(path + parameters)
        expect(console.page.locator("main"), path).to_contain_text(text)
        check(console, path)
        console.stop()
        expect(console.page.locator("#connection"), path).to_be_visible()
        console.start()
        expect(console.page.locator("#connection"), path).to_be_hidden()
        expect(console.page.locator(".loading:visible, .failure:visible"), path).to_have_count(0)
        expect(console.page.locator("main"), path).to_contain_text(text)


def test_the_builders_dialogs_tabs_and_settings(console):
    console.serve(replies=[{"intent": "billing"}, "It is paid."], starters=True)
    console.open("/builder?node=support_desk")
    page = console.page
    page.locator("#test-form textarea").first.fill(LONG)
    console.click("Test")
    expect(page.locator("#result").get_by_role("button", name="Stop")).to_be_hidden()
    expect(page.locator(".test-members li").first).to_be_visible()
    members = page.get_by_role("button", name="Member ")
    members.first.press("Enter")
    check(console, "a test, and a router")
    console.click("Talk")
    members.last.press("Enter")
    console.click("How to reach it")
    check(console, "the Talk tab, an executor, and how to reach it")
    console.click("How to reach it")
    console.click("Wizard")
    page.locator("#board .arrow[data-key]").first.press("Enter")
    check(console, "the Wizard's tab, and an edge")
    console.click("New or open…")
    expect(page.locator("#agents")).to_contain_text("support_desk")
    check(console, "the start dialog")
    page.keyboard.press("Escape")
    console.click("ada")
    check(console, "the sign-in dialog")


def test_the_check_fails_on_a_pane_that_scrolls_sideways(console):
    console.serve()
    console.open("/?node=echo")
    console.page.locator("h1").evaluate("heading => heading.style.minWidth = '400px'")
    with pytest.raises(AssertionError, match="at 375 px"):
        check(console, "a wide heading")
