"""Talking to the builder's draft, in Chromium."""

import json

import pytest
from playwright.sync_api import expect

from lcdata.audio.pcm import to_wav
from tests.agents.graphs import agent, asks, edge
from tests.cli.conftest import Cli
from tests.doubles.chat import Status
from tests.server.console.test_builder import member
from tests.server.console.test_talk import tell
from tests.voice.calls import operation
from tests.voice.talking import SPEECH, silence


@pytest.fixture(scope="module")
def browser(launch):
    return launch(silence(2) + SPEECH + silence(20), repeat=True)


def expect_route(page, *ids, status="completed"):
    """The members are lit, with the edge between them, and nothing else is."""
    expect(page.locator(".box[data-is] .name")).to_have_text(list(ids))
    expect(page.locator(".arrow[data-is]")).to_have_count(len(ids[1:]))
    if ids:
        expect(member(page, ids[-1])).to_have_attribute("data-is", status)


def test_a_typed_conversation_needs_no_speech_and_lights_each_turns_route(console):
    router = {"id": "desk", "agentConfig": {"type": "router", "template": "{{.task}}"}}
    members = [router, asks("clerk"), asks("engineer"), {"id": "pass_on", "node": "to_manager"}]
    routes = {"bill": "clerk", "fault": "engineer", "manager": "pass_on"}
    edges = [edge("desk", target) | {"condition": label} for label, target in routes.items()]
    nodes = {
        "shop": agent(*members, edges=edges) | {"conversation": {"greeting": "Hello.", "apology": "Sorry."}},
        "to_manager": operation("hand_off", to="manager"),
        "manager": agent({"id": "clerk", "agentConfig": {"template": "I am the manager."}}),
    }
    console.serve(nodes, replies=["Pay on Friday.", "Reboot.", Status(400, "No such model")])
    page = console.page
    page.context.clear_permissions()
    console.open("/builder?node=shop")
    expect(member(page, "desk")).to_be_visible()
    console.click("Talk to it")
    expect(page.get_by_label("A typed turn")).to_be_focused()
    replies, notes = page.locator("#talk-tab .theirs p"), page.locator("#talk-tab .note")

    tell(console, "bill")
    expect(replies).to_have_text(["Hello.", "Pay on Friday."])
    expect_route(page, "desk", "clerk")
    tell(console, "fault")
    expect(replies.last).to_have_text("Reboot.")
    expect_route(page, "desk", "engineer")
    assert "Pay on Friday." in str(console.model.asked[-1].messages)
    replies.nth(1).click()
    expect_route(page, "desk", "clerk")
    page.get_by_role("button", name="Show route").last.press("Enter")
    expect_route(page, "desk", "engineer")

    tell(console, "bill")
    expect(replies.last).to_have_text("Sorry.")
    expect(page.locator("#talk-tab .theirs").nth(3)).to_contain_text("No such model")
    expect_route(page, "desk", "clerk", status="failed")
    tell(console, "manager")
    expect(notes).to_have_text(["Handed off to manager"])
    expect_route(page, "desk", "pass_on")
    tell(console, "Hello?")
    expect(replies.last).to_have_text("I am the manager.")
    expect_route(page)

    start_again = page.get_by_role("button", name="Start again")
    member(page, "engineer").press("ArrowRight")
    expect(start_again).to_be_hidden()
    member(page, "engineer").press("Delete")
    expect(start_again).to_be_visible()
    start_again.click()
    expect(replies).to_have_text(["Hello."])
    expect(start_again).to_be_hidden()
    tell(console, "fault")
    expect(page.locator("#talk-tab .theirs").nth(1)).to_contain_text('no route of "desk" fits')

    console.click("End")
    for id in ("clerk", "pass_on"):
        member(page, id).press("Delete")
    tell(console, "Anyone?")
    expect(page.locator("#talk-tab .note.fault")).to_contain_text("Fix the problems")
    expect(page.get_by_label("A typed turn")).to_have_value("Anyone?")


def test_an_agent_is_drawn_talked_to_saved_and_reached_by_phone(console, popen):
    def answer(asked):
        if "You are desk." in asked.system:
            return json.dumps({"intent": "billing" if "pay" in str(asked.messages[-1]) else "fault"})
        return "Pay on Friday." if "You are clerk." in asked.system else "Reboot."

    def add(kind, id):
        console.page.get_by_role("button", name=f"Add {kind}").click()
        page.get_by_label("Id", exact=True).fill(id)
        page.get_by_label("Prompt", exact=True).fill(f"You are {id}.")

    console.serve_desk(answer)
    console.desk.stt.transcript = "When do I pay?"
    console.open("/builder")
    page = console.page
    page.get_by_role("button", name="Blank canvas").click()
    add("router", "desk")
    for id, label in (("clerk", "billing"), ("engineer", "fault")):
        member(page, "desk").click()
        add("executor", id)
        member(page, "desk").locator(".port").drag_to(member(page, id))
        page.get_by_label("Label", exact=True).fill(label)
    page.get_by_label("The agent's name").fill("helper")

    console.click("Talk to it")
    console.click("Start talking")
    replies = page.locator("#talk-tab .theirs p")
    expect(replies).to_have_text(["Pay on Friday."])
    expect(page.locator("#talk-tab .theirs")).to_have_count(1)
    expect(page.locator("#talk-tab .mine")).to_have_text(["When do I pay?"])
    expect_route(page, "desk", "clerk")
    expect(page.locator("#talk-tab").get_by_text("Listening")).to_be_visible()  # the reply has played
    tell(console, "It crashes")
    expect(replies.last).to_have_text("Reboot.")
    expect_route(page, "desk", "engineer")
    console.click("End")
    console.click("Save")
    expect(page.locator("#saved")).to_have_text("Saved")
    assert "conversation" not in console.saved("helper")

    (console.root / "a.wav").write_bytes(to_wav(SPEECH, 16000))
    cli = Cli(console.root, popen)
    for flags in (["--phone"], []):
        done = cli("talk", "helper", *flags, "--audio", "a.wav", "keys:1#")
        lines = [line.strip() for line in done.stdout.splitlines() if not line.startswith("(")]
        assert lines == ["you: When do I pay?", "Pay on Friday.", "you: 1", "Reboot."]
        assert done.stdout.count("(first audio") == 2
        assert "Pay on Friday." in str(console.desk.model.asked[-1].messages)
