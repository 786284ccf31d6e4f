import hmac
import json
import re

import httpx
import pytest
from playwright.sync_api import expect

from tests.cli.conftest import Cli
from tests.cli.test_serving import Served
from tests.doubles.chat import Call
from tests.projects import call, pipeline
from tests.servers import bearer

HOOK_KEY = "a key that is only for this test"
FIELDS = {"amount": "number", "note": {"type": "string"}, "notify": {"type": "bool", "default": True}}


def ask(id="ok", input=None, timeout="72h", **keys):
    wait = {"prompt": "Refund {{.input.order}}?", "input": input or {"approved": "bool"}, **keys}
    return {"id": id, "wait": wait, "timeout": timeout}


NODES = {
    "refund": pipeline(ask(), ask("again")),
    "quote": pipeline(ask("terms", FIELDS)),
    "review": pipeline(ask(input={"is_fraud": "bool"}, approvers=["ada"])),
}


def post_as(console, client, path, body):
    headers = bearer(client, admin=True)
    reply = httpx.post(console.server.url + path, json=body, headers=headers, timeout=60, trust_env=False)
    assert reply.is_success, reply.text


def start(console, node, id, order="A17"):
    post_as(console, "shop", f"/api/nodes/{node}/run", {"run_id": id, "input": {"order": order}})


def card(console, run, step):
    return console.page.locator("article", has=console.page.locator(f'h2 a[href*="run={run}&step={step}"]'))


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def answers(console, id):
    steps = console.api("GET", f"/api/runs/{id}").json()["steps"]
    return {step["path"]: step["output"] for step in steps if "answered_by" in step}


def test_an_answer_is_sent_once_and_a_form_outlives_updates_and_a_restart(console):
    page, sent = console.page, []
    page.on("request", lambda asked: asked.url.endswith("/resume") and sent.append(asked.post_data_json))
    schedule = {"schedule": "0 7 1 1 *", "timezone": "Europe/Berlin"}
    triggers = [
        schedule,
        *({"webhook": {"scheme": "hmac", "secret": name}} for name in ("unsetKey", "hookKey")),
    ]
    console.credentials.write_text(
        json.dumps({"environments": {"default": {"secrets": {"hookKey": HOOK_KEY}}}})
    )
    console.serve(NODES | {"digest": {"type": "transform", "template": "x", "triggers": triggers}})
    console.open("/approvals")
    expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    expect(page.locator(".triggers li")).to_have_text(
        [
            re.compile(r"digest0 7 1 1 \* Europe/BerlinLast firedNeverNext.*Jan"),
            re.compile("POST /hooks/digest.*unsetKey"),
            re.compile("POST /hooks/digest hmacLast firedNever"),
        ]
    )
    expect(page.get_by_role("link", name="Its runs").first).to_have_attribute(
        "href", "/runs?client=trigger%3Adigest&node=digest"
    )
    signature = {"X-Signature": hmac.new(HOOK_KEY.encode(), b"{}", "sha256").hexdigest()}
    fired = httpx.post(f"{console.server.url}/hooks/digest", json={}, headers=signature, trust_env=False)
    expect(page.locator(".triggers dd a").last).to_have_attribute(
        "href", f"/runs?run={fired.json()['run_id']}"
    )

    start(console, "quote", "q")
    terms, first = card(console, "q", "terms"), card(console, "r", "ok")
    terms.get_by_label("amount").fill("40")
    start(console, "refund", "r", "<b>A17</b>")
    expect(first).to_contain_text(re.compile(r"Refund <b>A17</b>\?Started byshop.*Deadline.*in 3 days"))
    expect(terms.get_by_label("amount")).to_be_focused()
    console.check_accessibility()
    first.get_by_role("button", name="Approve").dblclick()
    expect(first.get_by_role("status")).to_have_text("You approved. The run goes on.")
    expect(first.get_by_role("status")).to_be_focused()
    expect(card(console, "r", "again")).to_be_visible()
    assert sent == [{"input": {"approved": True}, "path": "ok", "detach": True}]

    console.restart()
    post_as(console, "bob", "/api/runs/r/resume", {"input": {"approved": False}})
    expect(card(console, "r", "again")).to_contain_text("This no longer waits. It was answered by bob.")
    expect(card(console, "r", "again").get_by_role("button", name="Reject")).to_be_disabled()
    terms.get_by_label("notify").select_option("false")
    press(terms, "Send answer")
    expect(terms).to_contain_text("You answered.")
    press(page, "Clear finished")
    expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    page.goto(f"{console.server.url}/approvals?run=q&step=terms")
    expect(page.get_by_text("This does not wait for you")).to_be_visible()
    assert answers(console, "q")["terms"].items() >= {"amount": 40, "notify": False}.items()


def test_a_lost_reply_and_an_earlier_answer_are_told(console):
    page = console.page
    console.serve(NODES)
    for id in "abc":
        start(console, "refund", id)
    console.open("/approvals")
    unsent, stored, late = (card(console, id, "ok") for id in "abc")

    page.route("**/api/waits?run_id=a*", lambda route: route.fulfill(status=429))
    page.route("**/a/resume", lambda route: route.fulfill(status=200, body="{"), times=1)  # a cut reply
    press(unsent, "Reject")
    expect(unsent).to_contain_text("may or may not have arrived")
    page.unroute("**/api/waits?run_id=a*")

    def lose_the_reply(route):
        route.fetch()
        route.fulfill(status=200, body="{")

    page.route("**/b/resume", lose_the_reply)
    press(stored, "Approve")
    expect(stored).to_contain_text("was lost, but this no longer waits. It was answered by ada.")
    expect(unsent).to_contain_text("Your answer has not arrived")
    press(unsent, "Reject")
    expect(card(console, "a", "again")).to_be_visible()

    def answer_first(route):
        post_as(console, "bob", "/api/runs/c/resume", {"input": {"approved": False}})
        route.continue_()

    page.route("**/c/resume", answer_first)
    press(late, "Approve")
    expect(late).to_contain_text("Your answer was not used. It was answered by bob.")
    assert [answers(console, id) for id in "abc"] == [
        {"ok": {"approved": said}} for said in (False, True, False)
    ]


def test_an_approver_pages_through_runs_that_they_may_not_read(console):
    page = console.page
    console.serve(NODES)
    start(console, "refund", "not-hers")
    for n in range(22):
        start(console, "review", f"r{n}", n)
    page.set_viewport_size({"width": 375, "height": 700})
    console.open("/approvals", admin=False)
    prompts = page.locator(".prompt")
    expect(prompts).to_have_text([f"Refund {n}?" for n in range(20)])
    assert page.locator('main a[href^="/runs"]').count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    page.get_by_role("link", name="Next page").click()
    expect(prompts).to_have_text(["Refund 20?", "Refund 21?"])
    page.get_by_role("link", name="review / ok").last.click()
    page.reload()
    expect(prompts).to_have_text(["Refund 21?"])
    press(page, "No")
    expect(page.get_by_text("You said no.")).to_be_visible()
    page.go_back()
    expect(prompts).to_have_text(["Refund 20?"])


def test_a_tool_call_is_rejected_with_a_reason(console):
    tools = [{"node": "pay_back", "approve": True}]
    nodes = {
        "clerk": {"type": "llm", "tools": tools},
        "pay_back": {"type": "transform", "input": {"order": "string"}, "template": "paid"},
    }
    console.serve(nodes, replies=[Call("pay_back", {"order": "A17"}), "It was not refunded."])
    post_as(console, "shop", "/api/nodes/clerk/run", {"input": {"message": "Refund A17"}})
    console.open("/approvals")
    expect(console.page.locator(".prompt")).to_have_text('Call "pay_back" with {"order":"A17"}?')
    console.page.get_by_label("reason").fill("Past the return date")
    console.page.keyboard.press("Control+Enter")  # is neither button
    with console.page.expect_request("**/resume") as asked:
        press(console.page, "Reject")
    assert asked.value.post_data_json["input"] == {"approved": False, "reason": "Past the return date"}
    expect(console.page.get_by_text("You rejected.")).to_be_visible()


@pytest.mark.slow
def test_a_write_in_doubt_is_marked_as_done_or_run_again(console):
    send = call("send", "work", {"seconds": 999, "chunk": "sending", "order": "A17"})
    nodes = {"pay": pipeline(send, ask("next"), durable=True)}
    cli = Cli(console.root)
    cli.use_probes()
    cli.write(nodes, {"port": 0})
    with Served(cli) as server:
        try:
            for id in ("done", "again"):
                server.run("pay", run_id=id, detach=True)
                with server.stream("GET", f"/api/runs/{id}/events") as stream:
                    next(line for line in stream.iter_lines() if '"chunk"' in line)
        finally:
            server.process.kill()
            server.process.communicate()
    console.serve(nodes)
    console.open("/approvals")
    done, again = card(console, "done", "send"), card(console, "again", "send")
    expect(done).to_contain_text(re.compile('Input of work.*"order": "A17"', re.DOTALL))
    console.check_accessibility()
    output = done.get_by_label("Output")
    output.fill("[1]")
    press(done, "Mark as done")
    assert "JSON object" in output.evaluate("field => field.validationMessage")
    output.fill(json.dumps({"id": 1234567890123456789, "constructor": "Acme"}))
    press(done, "Mark as done")
    expect(card(console, "done", "next")).to_be_visible()
    assert (answers(console, "done"), console.server.seen.started) == (
        {"send": {"id": 1234567890123456789, "constructor": "Acme"}},
        [],
    )
    press(again, "Run it again")
    expect(again).to_contain_text("You chose to run the step again.")
    assert console.api("GET", "/api/runs/again").json()["status"] == "running"
    console.api("POST", "/api/runs/again/cancel")
