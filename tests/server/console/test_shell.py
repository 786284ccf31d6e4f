"""What all pages share, in Chromium."""

import re

import jwt
import pytest
from playwright.sync_api import expect

from lcdata.server.auth.tokens import issue
from lcdata.server.console import PAGES
from tests.agents.graphs import agent, asks
from tests.projects import pipeline
from tests.servers import SECRET


def test_the_accessibility_check_fails_on_text_that_is_unreadable_in_the_dark(console):
    console.serve()
    console.open("/?node=echo")
    expect(console.page.locator("h1")).to_have_text("echo")
    console.check_accessibility()
    console.page.locator("h1").evaluate("heading => heading.style.color = '#222'")
    with pytest.raises(AssertionError, match="color-contrast, in dark, at h1"):
        console.check_accessibility()


def test_a_restart_keeps_the_address_the_runs_and_the_doubles(console):
    console.serve({"chat": {"type": "llm"}}, ["One.", "Two."])
    console.open("/")
    url, request = console.server.url, {"input": {"message": "Hi"}}
    id = console.api("POST", "/api/nodes/chat/run", request).json()["run_id"]
    console.api("POST", "/api/nodes/work/run", {"input": {"seconds": 999}, "detach": True})
    console.restart()
    assert console.server.url == url
    assert console.api("GET", f"/api/runs/{id}").json()["output"]["response"] == "One."
    assert console.api("POST", "/api/nodes/chat/run", request).json()["output"]["response"] == "Two."


def paste_token(page, token):
    page.get_by_label("Token", exact=True).focus()
    page.keyboard.insert_text(token)
    page.keyboard.press("Enter")


def stored_token(page):
    return page.evaluate("localStorage['lcdata.token']")


def open_draft(console):
    console.serve({"desk": agent(asks("a"))})
    console.open("/builder?node=desk")
    console.page.get_by_role("button", name="Member a").press("Enter")
    console.page.get_by_label("Prompt").fill("Not saved yet")


def test_another_token_or_signing_out_clears_every_tab(console):
    console.serve()
    console.open("/?node=work")
    page = console.page
    id = console.api("POST", "/api/nodes/work/run", {"input": {"text": "Ada's own"}}).json()["run_id"]
    second = page.context.new_page()
    for tab in (page, second):
        tab.goto(f"{console.server.url}/?node=work&run={id}")
        expect(tab.locator("#node")).to_contain_text("Ada's own")
        tab.evaluate("localStorage['lcdata.graph'] = sessionStorage['lcdata.env'] = 'hers'")
    console.click("ada")
    paste_token(page, issue(SECRET, "bob"))
    for tab in (page, second):
        expect(tab.locator("#account")).to_have_text("bob")
        expect(tab.locator("h1")).to_have_text("echo")
        assert "Ada's own" not in tab.content() and id not in tab.url
        assert "hers" not in tab.evaluate("JSON.stringify([localStorage, sessionStorage])")
    sockets = []
    page.on("websocket", lambda socket: sockets.append(socket.url))
    console.click("bob")
    console.click("Sign out")
    for tab in (page, second):
        expect(tab.get_by_text("You are not signed in")).to_be_attached()
        expect(tab.locator("#list a")).to_have_count(0)
    paste_token(page, issue(SECRET, "eve"))
    expect(second.locator("h1")).to_have_text("echo")
    assert [url for url in sockets if url.endswith("token=")] == []


def test_a_mistyped_token_is_not_kept_and_renewing_an_expired_one_keeps_a_draft(console):
    open_draft(console)
    page, good = console.page, stored_token(console.page)
    console.click("ada")
    paste_token(page, good[:-9])
    expect(page.locator("#sign-in").get_by_role("alert")).to_contain_text("token")
    assert stored_token(page) == good
    paste_token(page, good)
    expect(page.locator("#sign-in")).to_be_hidden()

    expired = jwt.encode(jwt.decode(good, SECRET, ["HS256"]) | {"exp": 1}, SECRET)
    page.evaluate("token => localStorage['lcdata.token'] = token", expired)
    page.get_by_label("Prompt").fill("Still not saved")
    expect(page.locator("#sign-in").get_by_role("alert")).to_contain_text("expired")
    paste_token(page, good)
    expect(page.locator("#sign-in")).to_be_hidden()
    expect(page.get_by_label("Prompt")).to_have_value("Still not saved")

    asked = []
    page.on("dialog", lambda dialog: asked.append(dialog.type))
    console.click("ada")
    paste_token(page, issue(SECRET, "bob", admin=True))
    expect(page.locator("#account")).to_have_text("bob")
    expect(page.locator("#start-dialog")).to_be_visible()
    assert asked == [] and page.get_by_label("Prompt").count() == 0


def test_a_double_click_undoes_once_and_zooms_twice(console):
    open_draft(console)
    page = console.page
    for _ in range(2):
        console.page.get_by_role("button", name="Add router").click()
    expect(members := page.locator("#board .box")).to_have_count(3)
    page.locator("#undo").dblclick()
    expect(members).to_have_count(2)
    layer, scale = page.locator("#board svg > g"), "layer => layer.getScreenCTM().a"
    before = layer.evaluate(scale)
    page.get_by_role("button", name="Zoom out").dblclick()
    assert layer.evaluate(scale) == pytest.approx(before * 0.8**2, rel=0.01)


def test_the_bar_counts_what_waits_for_this_user(console):
    mine, theirs = ({"id": "ok", "wait": {"prompt": "Pay?", "approvers": [name]}} for name in ("ada", "bob"))
    console.serve({"mine": pipeline(mine), "theirs": pipeline(theirs)})
    console.api("POST", "/api/nodes/theirs/run", {})
    console.open("/", admin=False)
    id = console.api("POST", "/api/nodes/mine/run", {}).json()["run_id"]
    expect(count := console.page.locator("#waiting-count")).to_have_text("1 waiting")
    console.restart()
    console.api("POST", f"/api/runs/{id}/resume", {})
    expect(count).to_be_hidden()


def test_every_page_says_that_its_first_request_is_slow_or_has_failed(console):
    console.serve()
    console.open("/")
    page, held = console.page, []
    console.expected_errors.append("status of 500")

    def fail(route):
        route.fulfill(status=500, json={"error": "The disk is full."})

    def check(path, requests):
        page.route(requests, lambda route: held.append(route))
        page.goto(console.server.url + path)
        if requests != "**/api/info":
            expect(page.locator("#account")).to_have_text("ada")
        expect(page.locator(".loading:visible").first, path).to_be_visible()
        page.route(requests, fail)
        while held:
            fail(held.pop())
        expect(page.locator(".failure:visible").first, path).to_contain_text("The disk is full.")
        expect(
            page.get_by_text(re.compile("No .* yet", re.IGNORECASE)).filter(visible=True), path
        ).to_have_count(0)
        console.check_accessibility()
        page.unroute(requests)

    for path in PAGES:
        check(path, re.compile("/api/(?!info)"))
    check("/", "**/api/info")
    console.click("Try again")
    expect(page.locator("h1")).to_have_text("echo")


def test_a_double_click_leaves_the_focus_and_its_message_on_a_field_that_needs_a_value(console):
    fields = {"why": {"type": "string", "required": True}}
    below = {f"note_{n}": "string" for n in range(20)}  # the page scrolls back between the two clicks
    nodes = {
        "pay": pipeline({"id": "ok", "wait": {"input": {"approved": "bool", **fields}}}),
        "long": {"type": "work", "input": fields | below},
    }
    console.serve(nodes)
    console.api("POST", "/api/nodes/pay/run", {})
    for path, button in (("/approvals", "Approve"), ("/?node=long", "Run")):
        console.open(path)
        console.page.get_by_role("button", name=button, exact=True).dblclick(delay=50)
        expect(console.page.get_by_label("why"), path).to_be_focused()
