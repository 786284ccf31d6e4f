"""The console, in Chromium."""

import re
from itertools import pairwise

import pytest
from playwright.sync_api import expect

from lcdata.server.auth.tokens import issue
from tests.agents.graphs import agent, asks, edge
from tests.models import small_models  # noqa: F401
from tests.projects import call, pipeline
from tests.servers import SECRET

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


def test_signing_in_and_out(console):
    console.serve()
    page = console.page
    policy = page.goto(console.server.url).headers["content-security-policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("token")
    page.get_by_label("Token").fill(f" Bearer {issue(SECRET, 'ada')} ")
    page.keyboard.press("Enter")
    expect(page.locator("#list")).to_contain_text("echo")
    console.click("ada")
    console.click("Sign out")
    expect(page.get_by_label("Token")).to_be_visible()
    expect(page.locator("#list a")).to_have_count(0)


def test_a_node_is_found_drawn_and_run_from_its_form(console):
    inputs = {
        "count": {"type": "int", "required": True},
        "mood": {"enum": ["calm", "glad"]},
        "tags": "[]string",
    }
    typed = pipeline(call("first", "echo", {"text": "{{.input}}"}), call("second", "work"), input=inputs)
    console.serve({"typed": typed, "faulty": {"type": "transform", "templat": ""}})
    console.open("/", admin=False)
    page = console.page
    assert "token" not in page.url
    page.get_by_role("link", name="faulty").click()
    expect(page.locator("#node")).to_contain_text('did you mean "template"')
    page.get_by_label("Search the nodes").fill("PIPE")
    expect(page.locator("#list a")).to_have_count(1)
    page.locator("#list a").click()
    expect(page.locator(".box .name")).to_have_text(["first", "second"])
    page.get_by_label("count").fill("3")
    page.get_by_label("mood").select_option("glad")
    page.get_by_label("tags").fill("[oops")
    console.click("Run")
    expect(page.get_by_role("alert")).to_contain_text('input "tags": expected an array')
    page.get_by_label("tags").fill('["a"]')
    console.click("Run")
    page.locator("[data-path=first]").click()
    expect(page.locator(".step-details")).to_contain_text(r"{\"count\":3,\"mood\":\"glad\",\"tags\":[\"a\"]}")


def test_a_step_and_then_the_run_are_cancelled_from_the_runs_page(console):
    slow = {"seconds": 999, "chunk": "Streaming now"}
    console.serve({"slow": pipeline(call("one", "work", slow, on_error="echo"), call("two", "work", slow))})
    id = console.api("POST", "/api/nodes/slow/run", {"detach": True}).json()["run_id"]
    console.open("/runs")
    page = console.page
    expect(page.locator("[data-path=one] .streamed")).to_have_text("Streaming now")
    console.click("Cancel one")
    expect(page.locator("[data-path=one]")).to_have_attribute("data-is", "cancelled")
    page.locator("[data-path=two]").click()
    expect(page.locator(".step-details")).to_contain_text('"seconds": 999')
    console.click("Cancel run")
    expect(page.locator(".run-header .badge")).to_have_text("cancelled")
    expect(page.locator("#list .badge")).to_have_text("cancelled")
    assert console.api("GET", f"/api/runs/{id}").json()["status"] == "cancelled"
    assert console.server.seen.alive == 0


@pytest.mark.usefixtures("small_models")
def test_a_spoken_turn_with_a_fake_microphone_and_an_interruption(console):
    console.serve(starters=True)
    console.open("/talk")
    page = console.page
    expect(page.get_by_label("Voice agent")).to_have_value("voice_chat")
    console.click("Start talking")
    expect(page.locator(".mine")).to_contain_text(re.compile("sky", re.I))
    expect(page.locator(".stages")).to_contain_text(
        re.compile("to first audio.*silence.*transcription.*model.*speech"), timeout=240_000
    )
    page.get_by_label("A typed turn").fill("Tell me a long story.")
    console.click("Send")
    expect(page.locator(".theirs p").nth(1)).not_to_be_empty()
    console.click("Interrupt")
    expect(page.locator(".theirs").nth(1)).to_contain_text("interrupted")
    expect(page.locator(".mine")).to_have_count(2)
    console.click("End")
    first = console.api("GET", "/api/runs").json()["runs"][-1]
    console.open(f"/runs?run={first['run_id']}")
    expect(page.locator(".run-header audio").first).to_have_js_property(
        "readyState", 4
    )  # enough has loaded to play


def test_the_wizard_builds_a_graph_and_a_druids_mind_is_shown(console):
    facts = {"facts": [{"subject": "Owls", "relation": "hunt", "object": MARKUP}]}
    thought = {"thought": MARKUP, "beliefs": [{"statement": "It rains", "holds": True}], "action": "reply"}
    console.serve(replies=[facts, thought, "Noted."], starters=True)
    console.open("/graphs")
    page = console.page
    page.get_by_label("Kind of request").select_option("build")
    page.get_by_label("Message to the Wizard").fill("Owls hunt voles.")
    page.keyboard.press("Enter")
    expect(page.locator(".theirs")).to_contain_text("2 added")
    page.get_by_role("button", name="Owls").press("Enter")
    expect(page.locator("#about")).to_contain_text(f"Owls —hunt→ {MARKUP}")
    console.click("Undo last change")
    expect(page.locator(".dot")).to_have_count(0)
    console.api("POST", "/api/nodes/druid/run", {"input": {"message": "Rain", "mind": "main"}})
    console.click("Mind")
    expect(page.locator(".belief summary")).to_have_text("It rains73%")
    expect(page.locator(".thought")).to_contain_text(MARKUP)
    expect(page.locator("main img, main b")).to_have_count(0)


def test_a_graph_fits_a_phone_with_its_labels(console):
    names = [f"A rather long name, number {number}" for number in range(5)]
    facts = [{"subject": a, "relation": "precedes", "object": b} for a, b in pairwise(names)]
    console.serve(replies=[{"facts": facts}], starters=True)
    console.api(
        "POST", "/api/nodes/wizard/run", {"input": {"message": "Build a chain.", "task_kind": "build"}}
    )
    console.page.set_viewport_size({"width": 390, "height": 844})
    console.open("/graphs")
    expect(dots := console.page.locator(".dot")).to_have_count(5)
    for dot in dots.all():
        box = dot.bounding_box()
        assert 0 <= box["x"] <= 390 - box["width"]


def test_markup_shows_as_text(console):
    members = asks("a") | {"name": MARKUP, "description": MARKUP}, asks("b")
    marked = agent(
        *members, edges=[edge("a", "b", condition=f"response !== '{MARKUP}x'")], description=MARKUP
    )
    console.serve({"marked": marked, "<b>name<b>": {"type": "transform"}}, replies=[MARKUP])
    page = console.page

    def shows(selector, text=MARKUP):
        expect(page.locator(selector).first).to_contain_text(text)
        expect(page.locator("main img, main b, #notices b")).to_have_count(0)

    console.open("/?node=marked")
    shows("#list", "<b>name<b>")
    shows(".box title")
    page.get_by_label("message string").fill(MARKUP)
    console.click("Run")
    shows(".answer")
    console.open("/runs")
    shows(".answer")
    console.open("/builder?node=marked")
    page.get_by_role("button", name="Member a").press("Enter")
    expect(page.get_by_label("Prompt")).to_have_value(MARKUP)
    page.get_by_label("Prompt").fill("{{")
    shows("#problems", MARKUP[:20])  # the member's name


@pytest.mark.parametrize("path", ["/", "/runs", "/talk", "/builder?node=support_desk", "/graphs"])
def test_no_page_is_wider_than_a_phone(console, path):
    console.serve(starters=True)
    console.api("POST", "/api/nodes/time_script/run", {"input": {"lines": ["word " * 99]}})
    console.page.set_viewport_size({"width": 360, "height": 740})
    console.open(path)
    console.page.wait_for_load_state("networkidle")
    assert console.page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_run_and_its_steps_show_their_cost(console, monkeypatch):
    monkeypatch.setenv("LCDATA_PRICES", '{"openai/m": {"input_mtok": 10000, "output_mtok": 10000}}')
    nodes = {"priced": {"type": "llm", "model": "m"}, "unpriced": {"type": "llm"}}
    both = pipeline(*(call(name, name, {"message": "Hi"}) for name in nodes))
    console.serve(nodes | {"both": both}, ["Hello."])
    for node in ("unpriced", "both", "priced"):
        console.api("POST", f"/api/nodes/{node}/run", {"input": {"message": "Hi"}})
    console.open("/runs")
    page = console.page
    expect(page.locator(".run-header .figures")).to_contain_text("Cost$0.0800")
    expect(page.locator("#list a").first).to_contain_text("$0.0800")
    page.locator("[data-path=priced]").click()
    expect(page.locator(".step-details")).to_contain_text("openai/m")
    page.locator("#list a").last.click()
    expect(page.locator(".run-header .figures")).to_contain_text("Costunknown")
    page.locator("#list a").nth(1).click()
    expect(page.locator(".run-header .figures")).to_contain_text("Costat least $0.0800")


def test_a_suspended_run_shows_its_wait_and_is_followed_when_it_goes_on(console):
    ask = {"id": "ok", "wait": {"prompt": MARKUP, "input": {"approved": "bool"}}, "on_cancel": "echo"}
    console.serve({"pay": pipeline(ask, {"id": "nap", "sleep": "2h"})})
    console.open("/?node=pay")
    page = console.page
    expect(page.locator(".box .name")).to_have_text(["ok", "on_cancel", "nap"])
    expect(page.locator("#node .badge")).to_have_text(["pipeline", "durable"])
    id = console.api("POST", "/api/nodes/pay/run", {}).json()["run_id"]
    console.open("/runs")
    page.get_by_label("Status").select_option("suspended")
    expect(page.locator("#list .badge")).to_have_text("suspended")
    expect(page.locator("[data-path=ok]")).to_have_attribute("data-is", "suspended")
    expect(page.locator("#run .warning")).to_have_text(f"ok wait: {MARKUP}")
    console.api("POST", f"/api/runs/{id}/resume", {"input": {"approved": True}})
    expect(page.locator("#run .warning")).to_contain_text("nap sleep, until")
    expect(page.locator("[data-path=ok]")).to_have_attribute("data-is", "completed")
    console.click("Cancel run")
    expect(page.locator(".run-header .badge")).to_have_text("cancelled")
