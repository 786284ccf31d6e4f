"""The builder's settings panel, in Chromium."""

import json

from playwright.sync_api import expect

from tests.agents.graphs import by_prompt
from tests.models import ROOT

LOOK_UP = {
    "type": "transform",
    "description": "Finds an order.",
    "input": {"order": "string", "shop": "string"},
}
LOOK_UP |= {"template": "{{.input.order}}"}


def select(page, id):
    page.get_by_role("button", name=f"Member {id}:").click()


def setting(page, label):
    return page.locator("#inspector").get_by_label(label, exact=True)


def save(console, name):
    console.click("Save")
    expect(console.page.locator("#saved")).to_have_text("Saved")
    return console.saved(name)


def test_all_that_a_model_is_sent_can_be_seen_and_edited(console):
    tool = {"node": "look_up", "timeout": "5s", "input": {"shop": "north"}}
    fields = {"title": {"type": "string", "enum": ["a", "b"], "required": True}}
    members = [
        {
            "id": "desk",
            "agentConfig": {"prompt": "You are desk.", "routes": {"billing": "clerk", "other": "host"}},
        },
        {
            "id": "clerk",
            "description": "Invoices.",
            "agentConfig": {"prompt": "You are clerk.", "tools": [tool]},
        },
        {"id": "host", "description": "You are host.", "agentConfig": {"outputSchema": fields}},
        {"id": "finder", "node": "look_up", "input": {"order": 7}, "agentConfig": {"enabled": False}},
    ]
    replies = [by_prompt(desk={"intent": "billing"}, clerk="Done.")]
    console.serve({"shop": {"nodes": members}, "look_up": LOOK_UP}, replies)
    console.open("/builder?node=shop")
    page = console.page

    select(page, "clerk")
    expect(setting(page, "Description")).to_have_value("Invoices.")
    setting(page, "Description").fill("Refunds.")
    expect(setting(page, "When to use it")).to_have_attribute("placeholder", "Finds an order.")
    setting(page, "When to use it").fill("For late orders.")
    select(page, "desk")
    told = page.locator("#inspector fieldset .told")
    expect(told).to_have_text(["The router reads: billing: Refunds.", "The router reads: other"])
    setting(page, "When to choose “other”").fill("Small talk.")
    expect(told.last).to_have_text("The router reads: other: Small talk.")
    page.locator("#test-form").get_by_label("message").fill("My refund")
    console.click("Test")
    expect(page.locator("#result .answer")).to_have_text("Done.")
    routing, answering = console.model.asked
    assert routing.system.endswith("- billing: Refunds.\n- other: Small talk.")
    assert answering.body["tools"][0]["function"]["description"] == "For late orders."

    page.locator("#inspector summary", has_text="Examples").click()
    setting(page, "Examples of “billing”").fill("I was charged twice.\n\nMy invoice, please.\n")
    select(page, "host")
    expect(setting(page, "Prompt")).to_have_value("You are host.")
    setting(page, "Field name").fill("heading")
    console.click("Add an output field")
    setting(page, "Holds").last.select_option("Number")
    select(page, "finder")
    expect(setting(page, "Enabled")).not_to_be_checked()
    expect(setting(page, "order")).to_have_value("7")
    setting(page, "shop").fill("{{.task}}")

    desk, clerk, host, finder = save(console, "shop")["nodes"]
    assert desk["agentConfig"]["examples"] == {"billing": ["I was charged twice.", "My invoice, please."]}
    assert clerk["agentConfig"]["tools"] == [tool | {"description": "For late orders."}]
    assert (host["description"], host["agentConfig"]["prompt"]) == ("Small talk.", "You are host.")
    assert host["agentConfig"]["outputSchema"] == {"heading": fields["title"], "field_2": "number"}
    assert finder["input"] == {"order": 7, "shop": "{{.task}}"} and finder["agentConfig"]["enabled"] is False


def test_text_that_is_not_valid_is_marked_kept_and_blocks_saving_and_testing(console):
    schema = {"type": "object", "properties": {"title": {"type": "string"}}}
    members = [
        {"id": "writer", "agentConfig": {"prompt": "Write.", "outputSchema": schema}},
        {"id": "editor", "agentConfig": {"prompt": "Edit.", "outputSchema": {"a": "string", "b": "string"}}},
    ]
    written = {"nodes": members, "edges": [{"source": "writer", "target": "editor"}]}
    console.serve({"paper": written}, ["{}"])
    console.open("/builder?node=paper")
    page = console.page
    page.locator("#test-form").get_by_label("message").fill("Hello")

    def expect_refusal(action, label, text, reason):
        console.click("‹ The agent’s settings")
        expect(page.locator("#inspector .invalid-field").first).to_contain_text(reason)
        console.click(action)
        expect(
            page.locator("#notices, #result").filter(has_text=f"Correct “{label}” of the member")
        ).to_be_visible()
        expect(setting(page, label)).to_be_focused()
        expect(setting(page, label)).to_have_value(text)
        expect(setting(page, label)).to_have_attribute("aria-invalid", "true")
        expect(page.locator("#inspector .error", has_text=reason)).to_be_visible()

    select(page, "writer")
    setting(page, "Output fields").fill("{title: string}")
    setting(page, "Id").fill("author")  # the text stays with the renamed member
    expect_refusal("Save", "Output fields", "{title: string}", "not valid JSON")
    setting(page, "Output fields").fill('{"title": "string"}')

    select(page, "editor")
    setting(page, "Id").fill("author")
    expect_refusal("Test", "Id", "author", "Another member has the id")
    expect_refusal("Save", "Id", "author", "Another member has the id")
    setting(page, "Id").fill("editor")
    setting(page, "Field name").last.fill("{title: string}")
    console.click("Remove Field 1")  # the text stays with its row
    expect_refusal("Save", "Field name", "{title: string}", "Type one name")
    assert console.saved("paper")["nodes"] == members and console.model.asked == []

    setting(page, "Field name").fill("title")
    saved = {
        member["id"]: member["agentConfig"]["outputSchema"] for member in save(console, "paper")["nodes"]
    }
    assert saved == {"author": {"title": "string"}, "editor": {"title": "string"}}


def test_a_phone_agent_is_made_without_json(console):
    transcribe = json.loads((ROOT / "nodes" / "transcribe" / "transcribe.json").read_text())
    console.serve(
        {"billing": {"type": "llm", "conversation": {}}, "look_up": LOOK_UP, "transcribe": transcribe}, []
    )
    console.open("/builder")
    page = console.page
    page.get_by_role("button", name="Blank canvas").click()
    expect(setting(page, "Listens with")).to_have_value("transcribe")
    setting(page, "Greeting").fill("Pizza Sole, hello.")
    setting(page, "Voice").fill("en_GB-cori-high")
    page.get_by_text("More about calls").click()
    setting(page, "Longest call").fill("10 m")
    setting(page, "Check on a silent caller, then end the call").check()
    setting(page, "It then says").fill("Hello?")

    console.page.get_by_role("button", name="Add executor").click()
    setting(page, "Prompt").fill("You take orders.")
    setting(page, "New tool").select_option("look_up")
    console.click("Add tool")
    setting(page, "Said while it runs").fill("One moment.")
    setting(page, "Another agent").select_option("billing")
    console.click("Add hand-off")
    page.get_by_role("group", name="Hand-off to billing").get_by_label("When to use it").fill("For invoices.")
    console.click("Add a transfer to a number")
    expect(setting(page, "Phone number")).to_have_attribute("aria-invalid", "true")
    page.keyboard.type("+1 202 555 0142")
    setting(page, "May hang up").check()
    expect(page.locator("#problems")).to_have_text("No problems")

    saved = save(console, "my_agent")
    assert saved["conversation"] == {
        "stt": "transcribe",
        "greeting": "Pizza Sole, hello.",
        "voice": "en_GB-cori-high",
        "max_duration": "10m",
        "on_silence": {"say": "Hello?"},
    }
    assert saved["nodes"][0]["agentConfig"]["tools"] == [
        {"node": "look_up", "say": "One moment."},
        {"hand_off": "billing", "description": "For invoices."},
        {"transfer": "+1 202 555 0142"},
        {"hang_up": True},
    ]
    assert console.api("GET", "/api/nodes/my_agent").json()["conversation"] is True
