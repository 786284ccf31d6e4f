"""Drawing an agent, in Chromium."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.agents.graphs import agent, asks, by_prompt, edge
from tests.models import ROOT


def member(page, id):
    return page.get_by_role("button", name=f"Member {id}:")


def add(console, kind, id):
    console.page.get_by_role("button", name=f"Add {kind}").click()
    console.page.get_by_label("Id", exact=True).fill(id)
    console.page.get_by_label("Prompt").fill(f"You are {id}.")


def test_an_agent_of_three_members_is_drawn_tested_saved_and_called(console):
    console.serve(replies=[by_prompt(desk={"intent": "billing"}, clerk="Pay on Friday.", engineer="Reboot.")])
    console.open("/builder")
    page = console.page
    page.get_by_role("button", name="Blank canvas").click()
    add(console, "router", "desk")
    expect(member(page, "desk")).to_have_attribute("aria-invalid", "true")
    expect(page.locator("#problems")).to_contain_text("has no routes yet")
    for id, label in (("clerk", "billing"), ("engineer", "fault")):
        member(page, "desk").click()
        add(console, "executor", id)
        member(page, "desk").locator(".port").drag_to(member(page, id))
        page.get_by_label("Label", exact=True).fill(label)
    expect(page.locator("#problems")).to_have_text("No problems")

    page.locator("#test-form").get_by_label("message").fill("When do I pay?")
    console.click("Test")
    expect(page.locator("#result .answer")).to_have_text("Pay on Friday.")
    expect(page.locator(".box[data-is=completed] .name")).to_have_text(["desk", "clerk"])
    member(page, "engineer").click()
    console.click("Test this member")
    expect(page.locator("#result .answer")).to_have_text("Reboot.")
    member(page, "desk").click()
    console.click("Test this member")
    expect(page.locator("#result .answer")).to_have_text("It would go to clerk.")
    assert not (console.root / "nodes/my_agent").exists()

    page.get_by_label("The agent's name").fill("helper")
    console.click("Save")
    expect(page.locator("#saved")).to_have_text("Saved")
    reply = console.api("POST", "/api/nodes/helper/run", {"input": {"message": "Hi"}}, admin=False).json()
    assert (reply["output"]["response"], reply["output"]["route"]) == ("Pay on Friday.", ["desk", "clerk"])


def test_an_agent_is_edited_by_keyboard_and_each_edit_can_be_undone(console):
    console.serve({"pair": agent(asks("a"), asks("b"), asks("c"), edges=[edge("a", "b"), edge("a", "c")])})
    console.open("/builder?node=pair")
    page = console.page
    member(page, "c").press("c")
    member(page, "b").press("Enter")
    page.get_by_label("Edge type").select_option("Fallback To")
    before = member(page, "a").get_attribute("transform")
    member(page, "a").press("ArrowRight")
    page.keyboard.press("ArrowRight")
    expect(member(page, "a")).to_have_attribute("transform", "translate(40 0)")
    page.keyboard.press("Control+z")
    expect(member(page, "a")).to_have_attribute("transform", before)
    member(page, "a").drag_to(page.locator("#board svg"), target_position={"x": 100, "y": 60})
    expect(member(page, "a")).not_to_have_attribute("transform", before)
    member(page, "c").press("Delete")
    expect(page.locator(".arrow")).to_have_count(1)
    console.click("Undo")
    console.click("Undo")
    expect(member(page, "a")).to_have_attribute("transform", before)
    page.keyboard.press("Control+s")
    expect(page.locator("#saved")).to_have_text("Saved")
    assert console.saved("pair")["edges"][2] == {"source": "c", "target": "b", "type": "Fallback To"}


def test_saving_never_overwrites_another_edit_or_another_node(console):
    console.serve({"one": agent(asks("a"))})
    console.open("/builder?node=one")
    page = console.page
    expect(member(page, "a")).to_be_visible()
    page.get_by_label("Description").fill("Mine")
    theirs = agent(asks("z"))
    (console.root / "nodes/one/one.json").write_text(json.dumps(theirs))
    console.click("Save")
    expect(page.locator("#notices")).to_contain_text("has been changed since you opened it")
    page.get_by_label("The agent's name").fill("echo")
    console.click("Save")
    expect(page.locator("#notices")).to_contain_text("The name “echo” is taken")
    assert (console.saved("one"), console.saved("echo")["type"]) == (theirs, "transform")
    expect(page.get_by_label("Description")).to_have_value("Mine")


@pytest.mark.parametrize("name", ["wizard", "support_desk", "node_drafter"])
def test_opening_and_saving_keeps_what_an_agent_does(console, name):
    def graph():
        found = console.api("GET", f"/api/nodes/{name}").json()["graph"]
        edges = [
            e | {"condition": re.sub(r"^intent === '(\w+)'$", r"\1", e["condition"])} for e in found["edges"]
        ]
        return found["entry"], [(m["id"], m["type"], m["node"]) for m in found["members"]], edges

    console.serve(starters=True)
    before = graph()
    console.open(f"/builder?node={name}")
    expect(console.page.locator("#problems")).to_have_text("No problems")
    console.click("Save")
    expect(console.page.locator("#notices")).to_contain_text("Saved")
    assert graph() == before
    assert (console.root / "nodes" / name / "tests.json").read_text() == (
        ROOT / "nodes" / name / "tests.json"
    ).read_text()


def test_saving_keeps_a_conversation_key_and_tool_objects(console):
    tool = {"node": "echo", "input": {"text": "{{.conversation.id}}"}, "say": "One moment.", "timeout": "20s"}
    conversation = {"greeting": "Hello.", "state": {"day": "string"}, "on_silence": {"say": "Still there?"}}
    clerk = {"id": "clerk", "agentConfig": {"prompt": "Help.", "tools": [tool]}}
    console.serve({"line": agent(clerk, conversation=conversation)})
    console.open("/builder?node=line")
    page = console.page
    member(page, "clerk").press("Enter")
    expect(page.get_by_label("Said while it runs")).to_have_value("One moment.")
    page.get_by_label("New tool").select_option("work")
    console.click("Add tool")
    console.click("Save")
    expect(page.locator("#saved")).to_have_text("Saved")
    saved = console.saved("line")
    assert saved["conversation"] == conversation
    assert saved["nodes"][0]["agentConfig"]["tools"] == [tool, "work"]


def test_a_new_agent_starts_from_a_template_or_from_the_wizards_draft(console):
    poet = {"members": [{"name": "write", "job": "Write a poem"}], "shape": "sequence"}
    console.serve(replies=[poet], starters=True)
    console.open("/builder")
    page = console.page
    page.get_by_role("button", name="Careful Writer").click()
    expect(page.locator(".box .name")).to_have_text(["writer", "editor"])
    expect(page.get_by_label("The agent's name")).to_have_value("careful_writer_2")
    console.click("New or open…")
    page.get_by_label("Or describe it").fill("A poet")
    console.click("Draft it")
    expect(page.locator(".box .name")).to_have_text(["write"])
    assert not (console.root / "nodes/poet_agent").exists()


def test_a_draft_outlives_a_restart_of_the_server(console):
    console.serve({"pair": agent(asks("a"), asks("b"), edges=[edge("a", "b")])}, [by_prompt(a="A", b="B")])
    console.open("/builder?node=pair")
    page = console.page
    member(page, "a").click()
    page.get_by_label("Prompt").fill("You are a. Be brief.")
    expect(page.locator("#problems")).to_have_text("No problems")

    console.stop()
    member(page, "b").click()
    page.get_by_label("Prompt").fill("")
    expect(page.locator("#problems")).to_have_text("Not checked: the server cannot be reached.")
    console.click("Save")
    expect(page.locator("#notices")).to_contain_text("The server cannot be reached.")
    expect(page.locator("#saved")).to_have_text("Not saved")

    console.start()
    expect(page.locator("#problems")).to_contain_text("b has an empty prompt")
    page.get_by_label("Prompt").fill("You are b. Be kind.")
    console.click("Save")
    expect(page.locator("#saved")).to_have_text("Saved")
    saved = json.dumps(console.saved("pair"))
    assert "You are a. Be brief." in saved and "You are b. Be kind." in saved
    page.locator("#test-form").get_by_label("message").fill("Hi")
    console.click("Test")
    expect(page.locator("#result .answer")).to_have_text("B")
