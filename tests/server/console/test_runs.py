"""The Runs page, in Chromium."""

import json
import re
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.agents.graphs import agent, asks, edge
from tests.doubles.chat import Call, Status
from tests.doubles.live_speech import LiveElevenLabs
from tests.doubles.speech import ElevenLabs
from tests.projects import call, pipeline, write_project
from tests.voice.calls import hear_out
from tests.voice.talking import talking
from tests.voice.test_operating_calls import ask

BREAKS = {"tag": "it", "fail": 999_999}
KEEP_SOCKETS = """
window.sockets = [];
window.WebSocket = class extends WebSocket {
  constructor(...given) { super(...given); sockets.push(this); }
};
"""
COUNT_SPEECH = """
window.secondsPlayed = 0;
window.AudioBufferSourceNode = class extends AudioBufferSourceNode {
  start(at) { secondsPlayed += this.buffer.duration; super.start(at); }
};
"""


def run(console, node, input=None, **keys):
    return console.api("POST", f"/api/nodes/{node}/run", {"input": input or {}, **keys}).json()["run_id"]


def row(page, path):
    return page.locator(f'.step-row[data-path="{path}"]')


def part(page, title):
    return page.locator(".step-details section", has=page.get_by_role("heading", name=title, exact=True))


def expect_status(page, status):
    expect(page.locator(".run-header .badge")).to_have_text(status)


def save_and_test(console, node):
    """Save the open run as a case, which must pass without a model. Returns what it expects."""
    console.click("Save as a test case…")
    console.click("Save")
    expect(console.page.locator("#notices")).to_contain_text("The case is saved")
    requests = len(console.model.asked)
    command = [sys.executable, "-m", "lcdata", "test", node]
    tested = subprocess.run(command, cwd=console.root, capture_output=True, text=True, check=False)
    assert tested.returncode == 0, tested.stdout + tested.stderr
    assert len(console.model.asked) == requests
    (case,) = json.loads((console.root / "nodes" / node / "tests.json").read_text())["cases"]
    return case["expect"]


def test_a_live_run_streams_across_a_cut_connection_and_a_restart(console):
    (lines := console.root / "lines.txt").write_text("first\n")
    tail = {"type": "command", "command": "tail", "args": ["-n+1", "-f", str(lines)]}
    both = {
        "id": "both",
        "parallel": [call("a", "tail", on_error="echo"), call("b", "work", {"seconds": 999})],
    }
    console.serve({"tail": tail | {"pure": True}, "live": pipeline(both)})
    page = console.page
    page.add_init_script(KEEP_SOCKETS)
    console.open("/runs")
    expect(page.locator("#list")).to_contain_text("No runs yet")
    run(console, "live", detach=True)
    streamed = page.get_by_label("Streamed text")
    expect(streamed).to_have_text("first")
    expect(page.get_by_label("Play speech")).to_be_visible()
    buttons = [
        page.get_by_role("button", name=f"Cancel {what}", exact=True)
        for what in ("both/a", "both/b", "step", "run")
    ]
    places = [button.bounding_box() for button in buttons]

    page.evaluate("sockets.at(-1).close()")
    with lines.open("a") as file:
        file.writelines(f"line {n}\n" for n in range(200))
    expect(streamed).to_have_text("first\n" + "".join(f"line {n}\n" for n in range(200)))
    assert page.evaluate("sockets.length") == 2
    assert [button.bounding_box() for button in buttons] == places
    console.check_accessibility()
    console.click("Cancel step")
    expect(row(page, "both/a")).to_have_attribute("data-is", "cancelled")
    expect(row(page, "both/b")).to_have_attribute("data-is", "running")

    console.stop()
    expect(page.get_by_text(re.compile("reconnecting", re.I))).to_be_visible()
    console.start()
    expect(page.locator(".run-header .badge")).to_have_text(re.compile("cancelled|interrupted"))
    expect(page.locator("[data-is=running]")).to_have_count(0)
    run(console, "echo", {"text": "Back"})
    expect(page.locator("#list strong")).to_have_text(["echo", "live"])


def test_each_step_is_under_its_parent_and_the_tree_works_by_keyboard(console):
    left = pipeline(call("wait", "work", {"seconds": 0.05}), call("last", "work", BREAKS))
    right = pipeline(call("quick", "echo"), call("slow", "work", {"seconds": 999}))
    both = {"id": "both", "parallel": [call("l", "left"), call("r", "right")]}
    console.serve({"left": left, "right": right, "pair": pipeline(both)})
    console.open(f"/runs?run={run(console, 'pair')}")
    page = console.page
    rows = page.get_by_role("treeitem")
    expect(row(page, "both/l/last")).to_have_attribute("aria-selected", "true")
    drawn = rows.evaluate_all("rows => rows.map((row) => [row.dataset.path, Number(row.ariaLevel)])")
    branches = {"l": ["", "/wait", "/last"], "r": ["", "/quick", "/slow"]}
    order = [path[-1] for path, level in drawn if level == 2]  # either branch may start first
    paths = ["both", *(f"both/{branch}{end}" for branch in order for end in branches[branch])]
    assert len(drawn) == 7 and drawn == [[path, path.count("/") + 1] for path in paths]

    row(page, "both/l/last").press("ArrowLeft")
    expect(row(page, "both/l")).to_be_focused()
    page.keyboard.press("ArrowLeft")
    expect(rows).to_have_count(5)
    for key in ("ArrowRight", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(part(page, "Input")).to_contain_text('"seconds": 0.05')
    expect(row(page, "both/l/wait")).to_be_focused()
    page.reload()
    expect(page.locator(".step-details h2")).to_have_text("both/l/wait")
    page.go_back()
    expect(page.locator(".step-details h2")).to_have_text("both/l/last")


def test_a_large_map_opens_at_its_failed_item(console):
    each = {"over": "{{.input.items}}", "node": "count", "input": {"number": "{{.item}}"}}
    counts = {"type": "transform", "input": {"number": "int"}, "template": "Item {{.input.number}}"}
    console.serve({"count": counts, "many": pipeline({"id": "all", "map": each})})
    page = console.page
    page.set_viewport_size({"width": 375, "height": 740})
    for failing, count in ((450, 1000), (9998, 10_000)):
        items = ["none" if index == failing else index for index in range(count)]
        console.open(f"/runs?run={run(console, 'many', {'items': items})}")
        expect(row(page, f"all[{failing}]")).to_have_attribute("aria-selected", "true")
        expect(row(page, f"all[{failing}]")).to_be_in_viewport()
        expect(page.locator("#run").get_by_role("alert")).to_be_in_viewport(ratio=1)
        expect(page.locator(".step-details .fault")).to_contain_text('input "number"')
        expect(page.locator(".step-row")).to_have_count(5)
        page.set_viewport_size({"width": 1280, "height": 640})
    expect(page.locator(".step-list h2")).to_have_text("10,000 steps")
    page.get_by_role("treeitem", name="Show 100 of 9,995 more").press("Enter")
    expect(row(page, "all[3]")).to_be_focused()
    expect(page.locator(".step-row")).to_have_count(105)
    page.get_by_label("Find a step").fill("[7000]")
    row(page, "all[7000]").click()
    expect(part(page, "Output")).to_contain_text("Item 7000")
    page.reload()
    expect(row(page, "all[7000]")).to_be_in_viewport()
    console.check_accessibility()


def test_large_outputs_are_listed_as_summaries_and_can_be_downloaded(console):
    console.serve()
    text = "x" * 1_000_000
    ids = [run(console, "echo", {"text": text}) for _ in range(18)]
    page = console.page
    with page.expect_response(re.compile(r"/api/runs\?")) as listing:
        console.open("/runs")
    expect(page.locator("#list a")).to_have_count(18)
    assert len(listing.value.body()) < 20_000
    expect(page.locator(".run-links code")).to_have_text(ids[-1])
    with page.expect_download() as download:
        page.locator(".run-header").get_by_text("Download").click()
    assert json.loads(download.value.path().read_text()) == {"result": text}


def test_filters_are_in_the_url_and_a_phone_has_two_screens(console):
    console.serve()
    gone = run(console, "work", {"audio_url": f"/api/audio/{'a' * 32}.wav"})
    broken = run(console, "work", BREAKS)
    run(console, "echo")
    console.open("/runs?run=nothing&min_duration_ms=900000")
    page, listed = console.page, console.page.locator("#list a")
    expect(page.locator("#run")).to_contain_text("No such run")
    expect(page.locator("#list")).to_have_text("No runs match.")
    console.click("Remove the filter: Took 900.0 s or more")
    expect(listed).to_have_count(3)
    page.get_by_label("Node", exact=True).select_option("work")
    page.get_by_label("Time").select_option("Last hour")
    page.get_by_label("Search by id or error").fill("broke")
    expect(listed).to_have_count(1)
    page.reload()
    expect(page.get_by_label("Search by id or error")).to_have_value("broke")
    expect(page.get_by_label("Node", exact=True)).to_have_value("work")
    expect(listed).to_have_attribute("data-key", broken)
    page.go_back()
    expect(listed).to_have_count(2)
    listed.last.click()
    expect(page.locator(".run-links code")).to_have_text(gone)
    expect(page.locator(".run-header")).to_contain_text("This audio has expired")
    page.get_by_label("Client").fill("nobody")
    expect(listed).to_have_count(0)
    console.open("/runs?status=lost")
    expect(page.locator("#list")).to_contain_text('unknown status "lost"')

    page.set_viewport_size({"width": 375, "height": 740})
    console.open("/runs")
    expect(listed).to_have_count(3)
    expect(page.locator("#run")).to_be_hidden()
    listed.nth(1).click()
    expect(page.locator("#run").get_by_role("alert")).to_be_in_viewport()
    expect(page.locator("#list")).to_be_hidden()
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    page.get_by_role("link", name="All runs").click()
    expect(listed.nth(1)).to_be_focused()


def test_a_step_shows_what_happened_and_its_run_becomes_a_case_that_passes(console):
    chat = {
        "type": "llm",
        "model": "first",
        "system_prompt": "Be brief.",
        "fallback": [{"provider": "openai", "model": "second"}],
        "tools": ["shout"],
    }
    shout = {
        "type": "transform",
        "description": "Shouts.",
        "input": {"text": "string"},
        "template": "{{.input.text}}!",
    }
    flaky = call(
        "flaky", "work", {"tag": "flaky", "fail": 2, "transient": True}, retry_count=2, retry_delay="1ms"
    )
    nodes = {
        "chat": chat,
        "shout": shout,
        "tries": pipeline(flaky),
        "asks": pipeline(call("ask", "chat", {"message": "Hi"}), output={"response": "{{.ask.response}}"}),
        "fails": pipeline(call("ask", "chat", {"message": "Hi"})),
        "team": agent(asks("a"), asks("b"), edges=[edge("a", "b")]),
    }
    replies = [Call("shout", {"text": "hey"}), "Done."]
    console.serve(
        nodes,
        [
            lambda asked: (
                Status(500, "down") if asked.model == "first" else replies.pop(0) if replies else "Fine."
            )
        ],
    )
    page = console.page
    console.open(f"/runs?run={run(console, 'tries')}")
    expect(row(page, "flaky")).to_contain_text("3 attempts")
    expect(part(page, "Attempts").get_by_role("listitem")).to_contain_text(
        ["flaky broke", "flaky broke", "completed"]
    )

    console.open(f"/runs?run={run(console, 'asks')}")
    expect(page.locator(".answer")).to_have_text("Done.")
    expect(part(page, "Fail-overs")).to_contain_text(re.compile("openai/first failed.*down"))
    expect(part(page, "Tool calls")).to_contain_text(re.compile("shout.*hey.*hey!", re.S))
    expect(part(page, "Prompt")).to_contain_text(re.compile("system.*Be brief.*user.*Hi.*hey!", re.S))
    expect(page.locator(".step-details .figures")).to_contain_text("openai/second")
    console.check_accessibility()

    assert save_and_test(console, "asks") == {"status": "completed", "output": {"response": "Done."}}
    console.open(f"/runs?run={run(console, 'team', {'message': 'Hi'})}")
    assert save_and_test(console, "team")["output"]["response"] == "Fine."
    console.open(f"/runs?run={run(console, 'asks')}")
    skipped = "openai/first was skipped, since it had just failed in another request (provider)"
    expect(part(page, "Fail-overs").get_by_role("listitem")).to_have_text(skipped)
    console.model.replies[:] = [Status(400, "refused")]
    console.open(f"/runs?run={run(console, 'fails')}")
    assert "refused" in save_and_test(console, "fails")["error"]


def test_a_run_is_retried_and_run_again(console):
    steps = call("one", "echo", {"text": "a"}), call("two", "work", {"tag": "two", "fail": 2})
    guarded = pipeline(
        call("same", "work", {"tag": "{{.input}}"}),
        input={"token": "string", "note": "string", "count": "int"},
    )
    console.serve({"twice": pipeline(*steps, idempotent=True), "guarded": guarded})
    first = run(console, "twice")
    console.open(f"/runs?run={first}")
    page = console.page
    page.get_by_role("button", name="Retry", exact=True).dblclick()
    expect(page.get_by_role("link", name="The run that it retries")).to_have_attribute(
        "href", f"/runs?run={first}"
    )
    expect_status(page, "failed")
    expect(row(page, "one")).to_contain_text("reused")
    row(page, "one").click()
    console.click("Retry from here")
    expect_status(page, "completed")
    expect(row(page, "one")).not_to_contain_text("reused")
    assert console.server.seen.tags == ["two"] * 3

    given = {"token": "hunter22", "note": "use hunter22", "count": 1, "extra": {"id": 1234567890123456789}}
    console.open(f"/runs?run={run(console, 'guarded', given)}")
    console.click("Run again…")
    dialog = page.get_by_role("dialog", name="Run guarded again")
    expect(dialog.get_by_label("token")).to_have_value("")
    dialog.get_by_label("token").fill("swordfish")
    dialog.get_by_label("count").fill("2")
    console.click("Run")
    expect(dialog.get_by_role("alert")).to_contain_text("“note” still holds ***")
    dialog.get_by_label("note").fill("plain")
    console.click("Run")
    expect(page.locator("#list strong", has_text="guarded")).to_have_count(2)
    expect(part(page, "Output")).to_contain_text("plain")
    assert console.server.seen.tags[4:] == [given | {"token": "swordfish", "note": "plain", "count": 2}]


def test_speech_plays_live_and_a_run_links_to_its_call_and_its_approval(console, monkeypatch):
    async def talk():
        async with talking(console.server, "desk") as talker:
            await hear_out(talker)
            await ask(talker, "Hello")

    hold = call("hold", "work", {"seconds": 999}, on_error="echo")
    speaks = pipeline(
        hold,
        call("say", "billing_voice", {"text": "Good day."}),
        call("stay", "work", {"seconds": 999}),
    )
    write_project(console.root, {"speaks": speaks, "pay": pipeline({"id": "ok", "wait": {"prompt": "Pay?"}})})
    over_http = ElevenLabs()  # which is how speech is asked for outside a call
    over_http.spoken = []
    monkeypatch.setattr(LiveElevenLabs, "answer_http", over_http.answer)
    console.serve_desk("Hello to you.")
    page = console.page
    page.add_init_script(COUNT_SPEECH)
    console.open(f"/runs?run={run(console, 'speaks', detach=True)}")
    page.get_by_label("Play speech").check()
    console.click("Cancel hold")
    expect(row(page, "stay")).to_have_attribute("data-is", "running")
    assert page.evaluate("secondsPlayed") == pytest.approx(len("Good day.") * 0.06, abs=0.1)
    console.click("Cancel run")
    expect_status(page, "cancelled")

    console.in_trio(talk)
    turn = console.api("GET", "/api/runs").json()["runs"][0]
    page.locator(f'#list [data-key="{turn["run_id"]}"]').click()
    expect(page.get_by_role("link", name="Its call")).to_have_attribute(
        "href", f"/calls?call={turn['conversation_id']}"
    )
    console.open(f"/runs?run={run(console, 'pay')}")
    page.get_by_role("link", name="Go to Approvals").click()
    expect(page.locator("main")).to_contain_text("Pay?")


def test_a_run_with_no_failed_step_opens_where_it_waits_or_ran_out_of_time(console):
    first, stuck = call("first", "echo"), call("stuck", "work", {"seconds": 999})
    nodes = {"waits": pipeline(first, {"id": "ok", "wait": {}}), "slow": pipeline(first, stuck, timeout="1s")}
    console.serve(nodes)
    for node, path in (("waits", "ok"), ("slow", "stuck")):
        console.open(f"/runs?run={run(console, node)}")
        expect(console.page.locator(".step-details h2")).to_have_text(path)
