"""Saving, listing, renaming, duplicating and deleting agents, in Chromium."""

import re

from playwright.sync_api import expect

from tests.agents.graphs import agent
from tests.projects import call, pipeline

DESK = agent({"id": "says", "agentConfig": {"template": "Hello"}}, name="desk", description="Greets")
LINE = pipeline(call("ask", "desk", {"message": "Hi"}))


def folders(console):
    return {path.name for path in (console.root / "nodes").iterdir()} - {"echo", "reader", "work", "writer"}


def answer(console, choice, name=None):
    """Answer the question that is on top, and return its dialog."""
    dialog = console.page.locator("body > dialog[open]").last
    if name is not None:
        dialog.get_by_label("New name").fill(name)
    dialog.get_by_role("button", name=choice, exact=True).click()
    return dialog


def checked_under(page, name):
    return page.expect_response(f"**/api/nodes/{name}/draft/check")


def test_a_starter_has_no_warning_about_its_name_under_any_name(console):
    console.serve(starters=True)
    console.open("/builder")
    page = console.page
    with checked_under(page, "careful_writer_2") as check:
        page.get_by_role("button", name="Careful Writer").click()
    assert check.value.json()["problems"] == []
    with checked_under(page, "My_Agent") as check:
        page.get_by_label("The agent's name").fill(" My Agent")
    assert check.value.json()["problems"] == []
    console.click("Save")
    expect(page.locator("#saved")).to_have_text("Saved")
    expect(page.get_by_label("The agent's name")).to_have_value("My_Agent")
    expect(page.locator("#reach")).to_contain_text("lcdata talk My_Agent --phone")
    assert console.saved("My_Agent")["name"] == "My_Agent"
    console.click("New or open…")
    expect(page.locator("#agents strong").first).to_have_text("My_Agent")
    page.keyboard.press("Escape")
    page.get_by_role("link", name="Run it on the Nodes page").click()
    expect(page.get_by_role("heading", name="My_Agent")).to_be_visible()


def test_a_save_happens_once_survives_a_lost_reply_and_names_the_real_cause(console):
    console.serve()
    console.open("/builder")
    page, notices = console.page, console.page.locator("#notices")
    page.get_by_role("button", name="Careful Writer").click()
    for name, cause in [
        ("a/b", "A name cannot contain “/”"),
        ("", "Give the agent a name"),
        ("..", "Start the name with a letter"),
        ("ECHO", "The name “echo” is taken"),
    ]:
        page.get_by_label("The agent's name").fill(name)
        console.click("Save")
        expect(notices).to_contain_text(cause)
        expect(page.get_by_label("The agent's name")).to_have_attribute("aria-invalid", "true")
        page.get_by_role("button", name="Dismiss").click()
    assert folders(console) == set()

    page.get_by_label("The agent's name").fill("poet")
    page.evaluate("""() => {
      const { fetch } = window;
      window.saves = 0;
      window.fetch = async (path, options) => {
        const isLost = options.method === "PUT" && ++window.saves === 1;
        const reply = await fetch(path, options);
        if (isLost) throw new TypeError("Failed to fetch");
        return reply;
      };
    }""")
    page.locator("#save").evaluate("(button) => (button.click(), button.click())")
    expect(notices).to_contain_text("The server cannot be reached")
    expect(page.locator("#saved")).to_have_text("Not saved")
    assert (page.evaluate("saves"), folders(console)) == (1, {"poet"})
    page.get_by_role("button", name="Dismiss").click()
    page.get_by_label("Description").fill("Edited since")
    page.locator("#save").dblclick()
    expect(page.locator("#saved")).to_have_text("Saved")
    expect(notices.locator(".fault")).to_have_count(0)
    assert console.saved("poet")["description"] == "Edited since"


def test_a_new_name_in_the_toolbar_renames_the_agent_or_saves_a_copy(console):
    console.serve({"desk": DESK, "line": LINE})
    (console.root / "nodes/desk/tests.json").write_text('{"cases": []}')
    console.open("/builder?node=desk")
    page = console.page
    expect(page.locator("#saved")).to_have_text("Saved")
    for name, choice in [("front", "Rename"), ("back", "Save as a copy")]:
        page.get_by_label("Description").fill(f"At the {name}")
        page.get_by_label("The agent's name").fill(name)
        console.click("Save")
        with checked_under(page, name) as check:
            answer(console, choice)
        assert check.value.json()["problems"] == []
        expect(page.locator("#saved")).to_have_text("Saved")
        expect(page.locator("#notices")).to_contain_text("These used it, and were updated: line.")
        assert page.url.endswith(f"?node={name}")
    assert folders(console) == {"front", "back", "line"}
    for name in ("front", "back"):
        assert console.saved(name)["description"] == f"At the {name}"
        assert (console.root / "nodes" / name / "tests.json").exists()
    assert console.saved("line")["steps"][0]["node"] == "front"


def test_nothing_can_be_typed_and_lost_while_an_agent_opens(console):
    console.serve({"desk": DESK})
    page, held = console.page, []
    page.route("**/api/nodes/desk/source", lambda route: held.append(route), times=1)
    with page.expect_request("**/api/nodes/desk/source"):
        console.open("/builder?node=desk")
    expect(page.get_by_label("Description")).to_have_count(0)
    page.locator("#name").focus()
    expect(page.locator("#name")).not_to_be_focused()
    assert page.url.endswith("?node=desk")
    held.pop().continue_()
    expect(page.get_by_label("Description")).to_have_value("Greets")


def test_one_of_a_hundred_agents_is_found_renamed_duplicated_deleted_and_restored(console):
    others = {f"agent_{number}": DESK | {"description": "Another"} for number in range(99)}
    console.serve({"desk": DESK, "line": LINE, **others})
    console.open("/builder?node=desk")
    page, listed = console.page, console.page.locator("#agents strong")
    page.get_by_label("Description").fill("Not saved yet")
    console.click("New or open…")
    expect(listed).to_have_count(100)
    expect(page.get_by_role("button", name="Blank canvas")).to_be_in_viewport()
    page.get_by_label("Search your agents").fill("greets")
    expect(listed).to_have_text(["desk"])

    console.click("Delete desk")
    expect(answer(console, "Delete")).to_contain_text('"desk" is used by "line"')
    answer(console, "Cancel")
    console.click("Rename desk")
    expect(answer(console, "Rename", "Line")).to_contain_text("The name “line” is taken")
    answer(console, "Rename", "front desk")
    expect(listed).to_have_text(["front_desk"])
    expect(page.locator("#agents-outcome")).to_contain_text("were updated: line")
    console.click("Duplicate front_desk")
    page.keyboard.press("Enter")
    expect(listed).to_have_text(["front_desk_copy", "front_desk"])
    console.click("Delete front_desk_copy")
    answer(console, "Delete")
    expect(listed).to_have_text(["front_desk"])
    assert folders(console) - others.keys() == {"front_desk", "line"}
    page.locator("#deleted summary").click()
    console.click("Restore front_desk_copy")
    expect(listed).to_have_count(2)

    console.click("Close")
    console.click("Save")
    expect(page.locator("#saved")).to_have_text("Saved")
    assert console.saved("front_desk")["description"] == "Not saved yet"


def test_a_broken_agent_opens_if_its_json_parses_and_otherwise_says_why(console):
    odd = [
        None,
        5,
        {"id": "a", "agentConfig": "x"},
        {"id": "b", "agentConfig": {"type": "robot", "tools": 5}},
    ]
    broken = {
        "unknown": {"nodes": [{"id": "a", "node": "nobody"}], "edges": [{"source": "a", "target": "gone"}]},
        "odd": {"nodes": odd, "edges": "none", "agentMeta": 1},
        "nameless": {"nodes": [{"agentConfig": {"prompt": 5}}, {"id": 7}], "edges": [{}, {"type": 5}]},
        "empty": {"type": "agent"},
    }
    console.serve(broken | {"torn": DESK})
    (console.root / "nodes/torn/torn.json").write_text('{"nodes": [')
    console.open("/builder?node=torn")
    page = console.page
    expect(page.locator("#agents-outcome")).to_contain_text("not valid JSON at line 1")
    expect(page.locator("#agents .badge")).to_have_text(["broken"] * 5)
    for name, members in [("unknown", 1), ("odd", 2), ("nameless", 2), ("empty", 0)]:
        with checked_under(page, name):
            console.page.get_by_role("button", name=re.compile(rf"^Open {name}\b")).click()
        expect(page.get_by_label("The agent's name")).to_have_value(name)
        expect(page.locator("#board .box")).to_have_count(members)
        for box in page.locator("#board .box").all():
            box.press("Enter")  # the test fails if its panel throws
        assert console.saved(name) == broken[name]
        console.click("New or open…")
    console.click("Delete empty")
    answer(console, "Delete")
    expect(page.get_by_label("The agent's name")).to_have_value("my_agent")
