"""Whole calls on the Talk page, in Chromium."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.doubles.chat import Call, Pause, Status
from tests.voice.calls import APOLOGY, GREETING
from tests.voice.talking import SPEECH, silence


@pytest.fixture(scope="module")
def browser(launch):
    return launch(silence(2) + SPEECH + silence(6), repeat=True)


def tell(console, text):
    console.page.get_by_label("A typed turn").fill(text)
    console.click("Send")


def test_a_call_shows_its_greeting_a_failure_a_hand_off_and_its_end(console):
    console.serve_desk(
        Status(400, "No such model"), Call("to_billing", {}), "Okay.", Call("to_person", {}), "Bye."
    )
    console.desk.stt.transcript = ""
    console.open("/talk?node=desk")
    page = console.page
    expect(page.get_by_label("Voice agent").locator("option")).to_have_text(["billing", "desk"])
    console.click("Start talking")
    replies = page.locator(".theirs p")
    expect(replies).to_have_text([GREETING])
    tell(console, "<b>Hello</b>")
    expect(page.locator(".theirs .fault").nth(1)).to_contain_text("No such model")
    expect(replies.last).to_have_text(APOLOGY)
    tell(console, "My bill")
    expect(replies.last).to_have_text("Billing here.")
    tell(console, "A person")
    notes = ["Handed off to billing", "Transfer to +15550100", "The call ended in a transfer"]
    expect(page.locator(".note")).to_have_text(notes)
    expect(replies.last).to_have_text("Bye.")
    expect(page.locator(".mine")).to_have_text(["<b>Hello</b>", "My bill", "A person"])
    expect(page.get_by_role("button", name="Start talking")).to_be_visible()
    expect(page.locator("#notices")).to_be_empty()


def test_a_typed_call_needs_no_microphone_and_can_be_ended(console):
    console.serve_desk("Hello.")
    console.page.context.clear_permissions()
    console.open("/talk?node=desk")
    page = console.page
    console.click("Start talking")
    expect(page.locator("#notices")).to_contain_text(re.compile("microphone was refused.*still type"))
    tell(console, "Hi")
    expect(page.locator(".theirs p").last).to_have_text("Hello.")
    console.click("End")
    expect(page.locator(".note")).to_have_text(["You ended the call"])


def test_a_reply_shows_each_stages_own_time_and_the_wait_for_silence_apart(console):
    console.serve_desk([Pause(0.2), "Blue."], conversation={"greeting": None})
    console.desk.stt.hearing, console.desk.tts.first_audio = 0.05, 0.1
    page, frames = console.page, []
    page.on("websocket", lambda socket: socket.on("framereceived", lambda frame: frames.append(frame)))
    console.open("/talk?node=desk")
    console.click("Start talking")
    expect(stages := page.locator(".stages").first).to_contain_text("to first audio")
    shown = {}
    for text in stages.locator("span").all_inner_texts():
        name, number, unit = text.rsplit(" ", 2)
        shown[name] = float(number) * {"ms": 1, "s": 1000}[unit]
    batches = [json.loads(frame) for frame in frames if isinstance(frame, str)]
    events = [event for batch in batches for event in (batch if isinstance(batch, list) else [batch])]
    assert {event["event"] for event in events if "seq" in event} == {"chunk", "run_completed"}
    sent = next(event["stages"] for event in events if event["event"] == "turn_completed")
    names = {
        "wait for silence": "silence_ms",
        "transcription": "stt_ms",
        "model": "llm_ms",
        "speech": "tts_ms",
    }
    assert shown == {name: pytest.approx(sent[key], rel=0.05) for name, key in names.items()}
    assert shown["transcription"] >= 50 and shown["model"] >= 200 and shown["speech"] >= 100
