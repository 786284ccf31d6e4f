"""The Calls page, on real conversations with the front desk."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from queue import SimpleQueue

import apsw
import trio
from playwright.sync_api import expect

from tests.doubles.chat import Call, Status
from tests.servers import bearer, until
from tests.voice.calls import GREETING, hear_out
from tests.voice.talking import SPEECH, silence, talking
from tests.voice.test_operating_calls import STORY, ask, faults_of_case
from tests.voice.test_record import hang_up, parrot, short_call

MARKUP = "<img src=x onerror=alert(1)>"
REPLIES = (
    [Call("remember", {"patient": 7}), Call("book", {"slot": MARKUP})],
    "It is booked.",
    STORY,
    Status(400, f"No model {MARKUP}"),
    Call("to_billing", {}),
    "One moment, please.",
)


async def eventful_call(server):
    async with talking(server, "desk", input={"from": MARKUP}) as talker:
        await hear_out(talker)
        await talker.say(silence(3) + SPEECH, then=2)
        await hear_out(talker)
        await talker.say(b"", then=3)
        await talker.send("text", text=MARKUP)
        run_id = (await talker.next("turn_completed"))["run_id"]
        await talker.say(b"", then=1)
        await talker.send("played", run_id=run_id, ms=1000)
        await talker.send("interrupt")
        await talker.next("listening")
        await ask(talker, "And then?")
        await talker.say(b"", then=3)
        await ask(talker, "My bill, please")
        await talker.say(b"", then=3)
        return await hang_up(server, talker)


def assert_fits(page):
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_recorded_call_is_read_played_saved_and_deleted(console):
    console.serve_desk(*REPLIES, conversation={"record": True})
    record, page = console.in_trio(eventful_call, console.server), console.page
    console.open("/calls")
    page.locator("#list a").click()
    call, rows = page.locator("#call"), page.locator(".transcript > li")
    expect(call.get_by_role("status")).to_have_text("The caller ended the call.")
    first = [GREETING, "Why is the sky", "It is booked.", MARKUP, "Interrupted here", f"No model {MARKUP}"]
    expect(rows).to_contain_text([*first, "One moment, please.", "Handed off to billing", "Billing here."])
    heard = rows.filter(has_text="Interrupted here").locator(".bubble").inner_text()
    assert heard and heard != STORY and STORY.startswith(heard)
    booked = rows.filter(has_text="It is booked.")
    expect(booked.locator(".stages")).to_contain_text(re.compile(r"transcription \d.*model \d.*speech \d"))
    expect(booked.get_by_role("link")).to_have_attribute("href", f"/runs?run={record['turns'][1]['run_id']}")
    booked.locator("summary").filter(has_text="book").press("Enter")
    expect(booked.locator("details[open] pre").last).to_contain_text(f'"booked": "{MARKUP}"')
    expect(call.locator(".facts")).to_contain_text(
        re.compile(r'"from": "<img.*"patient": 7.*completed', re.S)
    )
    expect(page.locator("main img")).to_have_count(0)

    audio, spoken = page.locator("audio"), page.locator(".transcript [aria-current]")
    audio.evaluate("audio => audio.addEventListener('seeking', () => audio.pause(), {once: true})")
    rows.filter(has_text="Why is the sky").locator(".bubble").click()
    expect(spoken).to_contain_text("Why is the sky")
    assert abs(audio.evaluate("audio => audio.currentTime") * 1000 - record["timeline"][1]["start_ms"]) < 500
    # Playback moves the mark on by itself.
    page.evaluate("""() => {
      const marks = (window.marks = []), list = document.querySelector('.transcript');
      new MutationObserver(() => marks.push(list.querySelector('[aria-current]')?.textContent ?? ''))
        .observe(list, {subtree: true, attributeFilter: ['aria-current']});
    }""")
    rows.filter(has_text="Why is the sky").get_by_role("button").press("Enter")
    expect(audio).to_have_js_property("paused", False)
    page.wait_for_function("() => marks.join().includes('It is booked.')")
    audio.evaluate("audio => audio.pause()")
    console.check_accessibility()

    console.restart()
    page.set_viewport_size({"width": 375, "height": 740})
    page.reload()
    expect(rows.first).to_contain_text(GREETING)
    expect(page.locator("#list")).to_be_hidden()
    assert_fits(page)
    page.get_by_role("link", name="All calls").click()
    expect(call).to_be_hidden()
    expect(page.locator("#list a")).to_be_focused()
    assert_fits(page)
    page.go_back()

    page.get_by_role("button", name="Save as a test case").dblclick()
    page.get_by_label("What to call the case").fill("a booking")
    console.click("Save the case")
    expect(page.locator("#notices")).to_contain_text("desk has 1 case")
    assert console.in_trio(faults_of_case, console.root, "desk") == []
    assert (console.desk.rows("bookings"), len(console.desk.model.asked)) == ([MARKUP], len(REPLIES))

    path = f"/api/conversations/{record['conversation_id']}"
    console.click("Delete")
    console.click("Cancel")
    assert console.api("GET", path).status_code == 200
    console.click("Delete")
    console.click("Delete for good")
    expect(page.locator("#list")).to_contain_text("No calls yet")
    console.open(f"/calls?call={record['conversation_id']}")
    expect(call.get_by_role("alert")).to_contain_text("there is no conversation")


@contextmanager
def caller_of(console):
    """Yields a talker, which lives in the server's thread."""
    connected, leave = SimpleQueue(), trio.Event()

    async def hold():
        async with talking(console.server, "desk", bearer("shop"), speak=False, vad=False) as talker:
            connected.put(talker)
            await leave.wait()

    async def hang_up():
        leave.set()

    with ThreadPoolExecutor() as thread:
        held = thread.submit(console.in_trio, hold)
        try:
            yield connected.get(timeout=60)
        finally:
            console.in_trio(hang_up)
        held.result()


def test_a_live_call_is_followed_and_ended_after_a_restart(console):
    console.serve_desk(Call("book", {"slot": "Mon"}), "It is booked.", "We open at nine.")
    console.open("/calls")
    page, call = console.page, console.page.locator("#call")
    expect(page.locator("#list")).to_contain_text("No calls yet")
    console.restart()
    with caller_of(console) as talker:
        page.locator("#list a").filter(has_text="Live").click()
        console.in_trio(partial(talker.send, "text", text="Monday, please"))
        expect(call).to_contain_text("It is booked.")
        (tool := call.locator(".tool summary")).press("Enter")
        console.in_trio(partial(talker.send, "text", text="When do you open?"))
        expect(call).to_contain_text("We open at nine.")
        expect(tool).to_be_focused()
        expect(call.locator(".tool")).to_have_attribute("open", "")
        console.check_accessibility()
        page.set_viewport_size({"width": 375, "height": 500})
        call.locator(".transcript > li").last.scroll_into_view_if_needed()
        expect(page.get_by_role("button", name="End the call")).to_be_in_viewport()
        page.set_viewport_size({"width": 1360, "height": 860})
        console.click("End the call")
        console.click("Hang up")
        assert console.in_trio(talker.next, "conversation_ended")["reason"] == "hang_up"
    expect(call.get_by_role("status")).to_have_text("ada ended the call.")
    expect(page.locator("#list a")).to_contain_text("Hung up")
    console.in_trio(until, lambda: not console.server.runtime.conversations)
    assert len(console.desk.reports()) == 1


def as_released(store, id):
    """Take out of a stored record what the format's first release did not have."""
    with closing(apsw.Connection(str(store))) as db:
        [(stored,)] = db.execute("SELECT record FROM lcdata_conversations WHERE id = ?", [id])
        record = json.loads(stored)
        del record["timeline"], record["ended_by"]
        for turn in record["turns"]:
            del turn["error"]
        db.execute(
            "UPDATE lcdata_conversations SET record = ? WHERE id = ?", [json.dumps(record).encode(), id]
        )


def test_the_list_is_paged_and_filtered_by_its_url_and_opens_an_older_record(console):
    console.serve({"parrot": parrot(), "other": parrot()})
    first, *_ = (console.in_trio(short_call, console.server, node) for node in ("other", "parrot", "parrot"))
    console.stop()
    as_released(next(console.root.rglob("*-conversations")), first["conversation_id"])
    console.start()
    console.open("/calls?limit=2&since=2020-01-01")
    page, entries = console.page, console.page.locator("#list a strong")
    expect(entries).to_have_text(["parrot", "parrot"])
    expect(page.get_by_label("Started from")).to_have_value(re.compile("^20(19|20)-"))
    page.get_by_role("link", name="Older").click()
    expect(entries).to_have_text(["other"])
    entries.click()
    expect(page.locator(".transcript > li")).to_contain_text(["Hi", "You said Hi", "Turns", "Open the run"])
    console.click("Save as a test case")
    console.click("Save the case")
    expect(page.locator("#notices")).to_contain_text("other has 1 case")
    assert console.in_trio(faults_of_case, console.root, "other") == []

    page.get_by_label("End reason").select_option("crash")
    expect(page.locator("#list")).to_contain_text("No calls match")
    page.reload()
    expect(page.get_by_label("End reason")).to_have_value("crash")
    page.go_back()
    expect(entries).to_have_text(["other"])
    page.get_by_role("link", name="Clear the filters").click()
    expect(entries).to_have_text(["parrot", "parrot"])
    page.get_by_label("Call id").fill(first["conversation_id"][:8])
    page.keyboard.press("Enter")
    expect(entries).to_have_text(["other"])
    console.open("/calls?status=nonsense")
    expect(page.locator("#list").get_by_role("alert")).to_contain_text("unknown status")


def test_a_call_opens_whatever_its_given_history_has_as_tool_calls(console):
    history = [{"role": "assistant", "content": "Earlier", "tool_calls": calls} for calls in ("x", [None])]

    async def hold(server):
        async with talking(server, "parrot", speak=False, input={"history": history}) as talker:
            return await hang_up(server, talker)

    console.serve({"parrot": parrot()})
    console.open(f"/calls?call={console.in_trio(hold, console.server)['conversation_id']}")
    expect(console.page.locator(".transcript > li")).to_contain_text(["Earlier", "Earlier"])
