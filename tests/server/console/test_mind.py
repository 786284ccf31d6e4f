from playwright.sync_api import expect

from tests.agents.test_druid import thinks
from tests.agents.test_druid_goals import diligent

MARKUP = "<img src=x><b>wind</b>"


def test_a_druid_has_its_own_mind_whose_panel_says_why_it_acted(console):
    nodes = {
        "d": {"type": "druid", "meaning": False, "tools": ["echo"], "max_cycles": 3},
        "apply": {"type": "knowledge", "operation": "apply", "graph": "animals"},
    }
    console.serve(nodes, replies=[thinks(), "Noted.", diligent("echo")])
    console.api(
        "POST", "/api/nodes/apply/run", {"input": {"operations": [{"op": "add_node", "name": "Owl"}]}}
    )
    console.open("/graphs")
    page = console.page
    expect(page.locator(".dot")).to_have_count(1)
    console.click("Mind")
    page.get_by_label("Message to the Druid").fill(MARKUP)
    page.get_by_label("Message to the Druid").press("Enter")
    expect(page.locator("#thinking")).to_have_text("Noted.")
    expect(page.locator("#graph")).to_have_value("d")
    assert console.api("GET", "/api/graphs/animals").json()["total"] == 1

    console.api("POST", "/api/nodes/d/run", {"input": {"add_goal": "Log it all"}})
    console.api("POST", "/api/nodes/d/run", {"input": {}})
    page.goto(f"{console.server.url}/graphs")
    expect(page.locator("#graph")).to_have_value("d")
    expect(page.locator("ol.goals li")).to_have_text(["windmetTime to goal met.", "tideopen", "visitorsopen"])
    call = page.locator(".thought", has_text="Time to echo.")
    expect(call.locator("small")).to_have_text(["Goal wind", 'echo {"text":"wind"}', 'Got {"result":"wind"}'])
    call.get_by_text("Recalled 1 memory").press("Enter")
    expect(call.get_by_text(f"The user said: {MARKUP}")).to_be_visible()
    expect(page.locator("main img, main b")).to_have_count(0)
