"""The Wizard in the builder, in Chromium."""

import shutil
import threading

import trio
from playwright.sync_api import expect

from tests.doubles.chat import CUT_OFF, Pause
from tests.models import ROOT


def say(console, message):
    console.page.get_by_label("Message to the Wizard").fill(message)
    console.page.keyboard.press("Enter")


def describe(console, message):
    console.open("/builder")
    console.page.get_by_label("Or describe it").fill(message)
    console.click("Draft it")


def test_an_unusable_reply_gives_a_draft_which_the_chat_changes_one_undo_step_at_a_time(console):
    console.serve(replies=[['{"members": [', CUT_OFF]], starters=True)
    describe(console, "An agent that routes customers to billing or sales")
    page = console.page
    names, last = page.locator(".box .name"), page.locator("#wizard-tab .theirs").last
    expect(names).to_have_text(["router", "billing", "sales"])
    expect(page.locator("#problems")).to_have_text("No problems")
    console.click("Wizard")
    expect(last).to_contain_text("could not be used")

    console.model.replies = [{"action": "add_route", "member": "refunds", "job": "Help with refunds"}]
    say(console, "add a route for refunds")
    expect(names).to_have_text(["router", "billing", "sales", "refunds"])
    say(console, "remove billing")
    expect(names).to_have_text(["router", "sales", "refunds"])
    expect(page.locator("#problems")).to_have_text("No problems")
    for number in range(4):
        say(console, f"remove shipping {number}")
        expect(page.locator("#wizard-tab .theirs", has_text="I changed nothing")).to_have_count(number + 1)
    expect(last).to_be_in_viewport()
    expect(page.get_by_label("Message to the Wizard")).to_be_in_viewport()
    assert page.locator("#wizard-tab .chat").evaluate("log => log.scrollTop") > 0
    console.click("Undo")
    expect(names).to_have_text(["router", "billing", "sales", "refunds"])
    console.click("Undo")
    expect(names).to_have_text(["router", "billing", "sales"])


def test_a_change_can_be_cancelled_and_a_late_one_overwrites_nothing(console):
    edited = threading.Event()

    async def late(asked):
        await trio.to_thread.run_sync(edited.wait, 60)
        return {"action": "add", "member": "translator", "job": "Translate it"}

    console.serve(replies=[[Pause()]], starters=True)
    console.open("/builder?node=careful_writer")
    page = console.page
    names, last = page.locator(".box .name"), page.locator("#wizard-tab .theirs").last
    console.click("Wizard")
    say(console, "add a translator")
    page.locator("#wizard-tab").get_by_role("button", name="Cancel").click()
    expect(last).to_contain_text("Cancelled")

    console.model.replies = [late]
    say(console, "add a translator")
    console.page.get_by_role("button", name="Add executor").click()
    edited.set()
    expect(last).to_contain_text("The draft changed")
    expect(names).to_have_text(["writer", "editor", "executor"])


def test_an_older_wizard_still_drafts_and_the_chat_says_what_it_cannot_do(console):
    shutil.copytree(ROOT / "nodes", console.root / "nodes")
    for file in (ROOT / "tests/agents/wizard/old_starters").iterdir():
        shutil.copy(file, console.root / "nodes" / file.stem)
    member = {"id": "write", "agentType": "executor", "description": "Write a poem."}
    console.serve(replies=[{"name": "poet", "description": "", "nodes": [member], "edges": []}])
    describe(console, "A poet")
    expect(console.page.locator(".box .name")).to_have_text(["write"])
    console.click("Wizard")
    say(console, "add a reviewer")
    expect(console.page.locator("#wizard-tab .theirs").last).to_contain_text("an older one")
