"""Whole calls on the Talk page, in Chromium."""

import json
import re

import pytest
from playwright.sync_api import expect

from lcdata.server.auth.tokens import issue
from tests.doubles.chat import Call, Pause, Status
from tests.projects import call, pipeline, write_project
from tests.server.console.test_live import frozen, sign_in
from tests.servers import SECRET, until
from tests.voice.calls import APOLOGY, GREETING
from tests.voice.talking import SPEECH, silence


@pytest.fixture(scope="module")
def browser(launch):
    return launch(silence(2) + SPEECH + silence(6), repeat=True)


def tell(console, text):
    console.page.get_by_label("A typed turn").fill(text)
    console.click("Send")


def conversations(console):
    return console.api("GET", "/api/conversations").json()["conversations"]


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
    notes = ["Handed off to billing", "Transfer to +15550100", "The caller was transferred"]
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


def test_a_new_conversation_is_marked_after_end_a_restart_and_an_idle_timeout(console, monkeypatch):
    console.serve_desk("Noted.", conversation={"greeting": None})
    console.open("/talk?node=desk")
    page = console.page
    mine, marks, endings = page.locator(".mine"), page.locator(".new-conversation"), page.locator(".ending")

    def say(text, conversations_before):
        tell(console, text)
        expect(mine.last).to_have_text(text)
        expect(page.locator(".stages a")).to_have_count(mine.count())
        expect(marks).to_have_count(conversations_before)
        return "Ada" in str(console.desk.model.asked[-1].messages)

    tell(console, "   ")
    expect(page.get_by_label("A typed turn")).to_have_js_property(
        "validationMessage", "Type something to send."
    )
    page.get_by_label("A typed turn").fill("I am Ada")
    page.get_by_role("button", name="Send").dblclick()
    expect(page.locator(".stages a")).to_have_count(1)
    assert say("Who am I?", 0)
    expect(mine).to_have_text(["I am Ada", "Who am I?"])
    console.click("End")
    [ended] = conversations(console)
    link = page.get_by_role("link", name="See this call's record")
    expect(link).to_have_attribute("href", f"/calls?call={ended['conversation_id']}")
    assert not say("And after End?", 1)
    expect(marks).to_contain_text("does not remember")

    console.stop()
    expect(endings.last).to_have_text("The server shut down during the call")
    monkeypatch.setenv("LCDATA_VOICE_IDLE", "3")
    console.start()
    expect(page.locator("#connection")).to_be_hidden()
    say("And after a restart?", 2)
    expect(endings.last).to_have_text("Nothing was said for too long")
    say("And after a pause?", 3)
    console.check_accessibility()


def test_a_hung_provider_a_frozen_server_and_a_cut_reply_are_all_shown(console):
    sentence = " ".join(f"word{number}" for number in range(60)) + "."
    console.serve_desk(Pause(), sentence, conversation={"greeting": None})
    page = console.page
    page.clock.install()
    console.open("/talk?node=desk")
    tell(console, "Hello?")
    expect(page.get_by_role("log")).to_contain_text("Thinking…")
    console.in_trio(until, lambda: console.desk.model.asked)
    with frozen(console):
        expect(page.locator("#connection")).to_contain_text("not answering")
        expect(page.locator("#chat [role=status]")).to_have_text("The server is not answering")
    expect(page.locator("#connection")).to_be_hidden()
    expect(page.locator("#chat [role=status]")).to_have_text("Thinking")
    tell(console, "Anyone?")
    expect(reply := page.locator(".theirs p").last).to_contain_text("word0")
    expect(page.get_by_role("log")).not_to_contain_text("Thinking…")
    console.stop()
    expect(reply).to_have_text(re.compile(r"^word0.* — cut off$"))
    expect(reply).not_to_contain_text("word59")
    expect(page.locator(".ending")).to_contain_text("The server shut down")


def test_a_typed_call_follows_a_change_of_environment_and_of_token(console):
    console.serve_desk("Hello.", conversation={"greeting": None})
    console.stop()
    file = json.loads(console.credentials.read_text())
    file["environments"]["live"] = file["environments"]["default"]
    console.credentials.write_text(json.dumps(file))
    console.start()
    console.open("/talk?node=desk")
    page = console.page
    tell(console, "One")
    expect(page.locator(".stages a")).to_have_count(1)
    page.get_by_label("Environment").select_option("live")
    expect(page.locator(".ending")).to_have_text("The call ended because you changed the environment")
    tell(console, "Two")
    expect(page.locator(".stages a")).to_have_count(2)
    console.click("ada")
    sign_in(console, issue(SECRET, "bob"))
    expect(page.locator("#account")).to_have_text("bob")
    tell(console, "Three")
    expect(page.locator(".mine").last).to_have_text("Three")
    calls = [(one["client"], one["env"]) for one in conversations(console)]
    assert calls == [("bob", "default"), ("ada", "live"), ("ada", "default")]


def test_a_refused_call_gives_the_reason_and_asks_for_the_missing_input(console):
    inputs = {"message": "string", "account": {"type": "int", "required": True}}
    output = {"response": "Account {{.input.account}}."}
    console.serve_desk(max_conversations=1)
    teller = pipeline(call("echo", "echo", {"text": "-"}), input=inputs, output=output, conversation={})
    console.open("/talk?node=teller")
    page = console.page
    expect(page.get_by_role("heading", name="There is no voice agent “teller”")).to_be_visible()
    write_project(console.root, {"teller": teller})

    console.server.state.conversations.add("another call")
    tell(console, "Balance?")
    expect(page.locator(".note.fault")).to_contain_text("max_conversations")
    console.server.state.conversations.clear()
    console.click("Send")
    expect(page.locator(".note.fault").last).to_contain_text('input "account" is required')
    expect(page.locator("#chat [role=status]")).to_have_text("Not connected")
    page.set_viewport_size({"width": 375, "height": 740})
    console.check_accessibility()
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    page.keyboard.type("1234567890123456789")
    console.click("Start the call")
    expect(page.locator(".mine")).to_have_text("Balance?")
    expect(page.locator(".theirs p")).to_have_text("Account 1234567890123456789.")

    console.click("End")
    console.click("Change the input")
    expect(page.get_by_label("account")).to_have_value("1234567890123456789")
    page.get_by_label("Voice agent").select_option("desk")
    expect(page.locator(".bubble")).to_have_count(0)
    page.go_back()
    expect(page.get_by_label("Voice agent")).to_have_value("teller")


def test_a_refused_spoken_call_never_says_listening(console):
    console.serve_desk(max_conversations=1)
    console.server.state.conversations.add("another call")
    console.open("/talk?node=desk")
    page, status = console.page, console.page.locator("#chat [role=status]")
    status.evaluate("""(status) => {
      window.statuses = [];
      new MutationObserver((changes) => {
        statuses.push(...changes.flatMap((change) => [...change.addedNodes].map((node) => node.textContent)));
      }).observe(status, { childList: true, subtree: true });
    }""")
    console.click("Start talking")
    expect(page.locator(".note.fault")).to_contain_text("max_conversations")
    expect(status).to_have_text("Not connected")
    assert "Listening" not in page.evaluate("statuses")

    console.server.state.conversations.clear()
    console.click("Start talking")
    expect(page.locator(".theirs p").first).to_have_text(GREETING)
    assert "Listening" in page.evaluate("statuses")


def test_the_written_answer_is_shown_when_its_speech_fails(console):
    console.serve_desk("The sky is blue. So is the sea.", conversation={"greeting": None})
    console.desk.tts.error = {"error": "quota_exceeded", "message": "No credits are left"}
    console.open("/talk?node=desk")
    tell(console, "Why?")
    reply = console.page.locator(".theirs").first
    expect(reply.locator(".fault")).to_contain_text("No credits are left")
    expect(reply.locator(".unspoken")).to_contain_text("The sky is blue. So is the sea.")
