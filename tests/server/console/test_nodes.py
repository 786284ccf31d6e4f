"""The Nodes page, in Chromium."""

import base64
import hmac
import json
import re
import shutil

import httpx
from playwright.sync_api import expect

from tests.projects import call, pipeline, write_project

LONG_ID = 1234567890123456789


def only_run(console):
    (run,) = console.api("GET", "/api/runs").json()["runs"]
    return console.api("GET", f"/api/runs/{run['run_id']}").json()


def test_the_form_sends_each_kind_of_value_as_it_was_meant_and_once(console):
    fields = {
        "loud": {"type": "bool", "default": True},
        "account": "int",
        "pin": {"type": "string", "secret": True},
        "extra": "any",
        "remark": "any",
    }
    console.serve({"typed": {"type": "work", "input": fields}})
    console.open("/?node=typed")
    page = console.page
    page.get_by_label("loud").select_option(label="false")
    page.get_by_label("account").fill(str(LONG_ID))
    expect(page.get_by_label("pin")).to_have_attribute("type", "password")
    page.get_by_label("pin").fill("open sesame")
    page.get_by_label("extra").fill(f'{{"ids": [{LONG_ID + 2}]}}')
    page.get_by_label("remark").fill("plain {words")
    held = []
    page.route("**/run", lambda route: held.append(route))
    with page.expect_request("**/run"):
        page.get_by_role("button", name="Run", exact=True).dblclick()
    page.keyboard.press("Enter")
    expect(page.locator("form [aria-busy=true]")).to_have_text("Run")
    page.unroute("**/run")  # which lets the held request go on
    run = page.get_by_role("region", name="The run")
    expect(run).to_contain_text(f'"account": {LONG_ID}')
    expect(run).to_contain_text(str(LONG_ID + 2))
    assert len(held) == 1 and "open sesame" not in run.text_content()
    assert only_run(console)["input"] == {
        "loud": False,
        "account": LONG_ID,
        "pin": "***",
        "extra": {"ids": [LONG_ID + 2]},
        "remark": "plain {words",
    }
    console.check_accessibility()


def test_a_long_output_is_cut_and_can_be_downloaded_whole(console):
    console.serve({"long": {"type": "work", "input": {"rows": "array"}}})
    console.open("/?node=long")
    page, rows = console.page, ["word " * 99] * 99 + [LONG_ID]
    page.get_by_label("rows").fill(json.dumps(rows))
    console.click("Run")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download all").first.click()
    assert json.loads(download.value.path().read_text()) == {"rows": rows}
    assert str(LONG_ID) not in page.locator(".long-value pre").first.text_content()


def test_the_open_node_is_edited_broken_and_deleted(console):
    def version(*ids, **fields):
        steps = [call(id, "work", {"seconds": 999, "chunk": "Still going"}) for id in ids]
        return {"slow": pipeline(*steps, input={"note": "string", **fields})}

    def check_kept():
        expect(page.get_by_label("note")).to_have_value("Typed by hand")
        expect(page.get_by_role("region", name="The run")).to_contain_text("Still going")

    console.serve(version("first"))
    console.open("/?node=slow")
    page, status = console.page, console.page.locator("#node-status")
    page.get_by_label("note").fill("Typed by hand")
    console.click("Run")
    check_kept()

    write_project(console.root, version("first", "second", count="int"))
    expect(page.locator(".box .name")).to_have_text(["first", "second"])
    expect(page.locator("#node > details")).to_contain_text('"second"')
    expect(page.get_by_label("count")).to_be_visible()
    expect(status).to_contain_text("This is its new version")
    check_kept()

    write_project(console.root, {"slow": "{"})
    expect(status).to_contain_text("the last version that loaded")
    expect(status.locator(".fault")).to_contain_text("slow/slow.json")
    check_kept()

    shutil.rmtree(console.root / "nodes/slow")
    expect(status).to_have_text("This node has been deleted, so it cannot be run.")
    expect(page.get_by_role("button", name="Run", exact=True)).to_be_disabled()
    check_kept()

    console.stop()
    write_project(console.root, version("third"))
    console.start()
    expect(page.locator(".box .name")).to_have_text(["third"])
    expect(page.get_by_role("button", name="Run", exact=True)).to_be_enabled()
    expect(page.get_by_label("note")).to_have_value("Typed by hand")


def test_each_view_has_a_url_that_back_and_a_reload_keep(console):
    console.serve({"greet": {"type": "transform", "template": "Good morning"}})
    console.open("/?node=gret")
    page = console.page
    expect(page.locator("#node")).to_contain_text(re.compile("No such node.*gret"))
    page.get_by_role("link", name="writer").click()
    page.get_by_label("Search the nodes").fill("transform")
    page.get_by_role("link", name="greet").press("Enter")
    expect(page.locator("#list [aria-current]")).to_be_focused()
    expect(page.locator("h1")).to_have_text("greet")
    console.click("Run")
    expect(run := page.get_by_role("region", name="The run")).to_contain_text("Good morning")
    page.reload()
    expect(run).to_contain_text("Good morning")
    expect(page.locator("#list strong")).to_have_text(["echo", "greet"])
    page.go_back()
    expect(run).to_be_hidden()
    page.go_back()
    expect(page.locator("h1")).to_have_text("writer")
    page.go_back()
    expect(page.locator("#node")).to_contain_text("No such node")
    expect(page.get_by_label("Search the nodes")).to_have_value("")


def test_triggers_show_their_last_and_next_firing(console):
    key = "a key that is only for this test"
    console.credentials.write_text(json.dumps({"environments": {"default": {"secrets": {"hookKey": key}}}}))
    triggers = [{"schedule": "0 7 29 2 *"}, {"webhook": {"scheme": "hmac", "secret": "hookKey"}}]
    console.serve({"todo": {"type": "transform", "template": "Done", "triggers": triggers}})
    console.open("/?node=todo")
    schedule, webhook = (console.page.get_by_label("Triggers").locator(".figures").nth(n) for n in (0, 1))
    expect(schedule).to_contain_text(re.compile(r"0 7 29 2 \*Last firingNeverNext firingFeb 2[89]"))
    expect(webhook).to_contain_text("POST /hooks/todoLast firingNever")
    headers = {"X-Signature": base64.b64encode(hmac.digest(key.encode(), b"{}", "sha256")).decode()}
    reply = httpx.post(f"{console.server.url}/hooks/todo", content=b"{}", headers=headers, trust_env=False)
    expect(webhook.get_by_role("link")).to_have_attribute("href", f"/runs?run={reply.json()['run_id']}")
