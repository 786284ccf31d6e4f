"""The Graphs page."""

from itertools import combinations

from playwright.sync_api import expect

from tests.agents.test_druid import thinks
from tests.doubles.chat import Pause
from tests.knowledge.test_browsing import LARGE
from tests.knowledge.test_chains import BIRDS
from tests.knowledge.test_node import link, node
from tests.servers import until

NODES = {"change": {"type": "knowledge", "operation": "apply"}, "d": {"type": "druid", "meaning": False}}
PHONE = {"width": 375, "height": 740}
BOXES = "(all) => all.map((it) => it.getBoundingClientRect().toJSON())"


def change(console, graph, *operations, note=""):
    input = {"graph": graph, "operations": operations, "note": note}
    assert console.api("POST", "/api/nodes/change/run", {"input": input}).is_success


def tell(page, whom, message):
    page.get_by_label(f"Message to the {whom}").fill(message)
    page.get_by_label(f"Message to the {whom}").press("Enter")


def check_readable(page, at_least):
    """Labels have their full size, lie within the drawing and do not overlap; the page is not too wide."""
    expect(page.locator(".labels text").nth(at_least - 1)).to_be_visible()
    frame, *labels = page.locator("#board > svg, .labels text").evaluate_all(BOXES)
    for box in labels:
        assert frame["left"] <= box["left"] and box["right"] <= frame["right"] and box["height"] >= 11
    for a, b in combinations(labels, 2):
        apart = (
            a["left"] - b["right"],
            b["left"] - a["right"],
            a["top"] - b["bottom"],
            b["top"] - a["bottom"],
        )
        assert max(apart) >= -1
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_the_druid_has_its_own_mind_and_the_page_remembers_where_you_were(console):
    console.serve(NODES, replies=[lambda asked: thinks() if "Think about" in asked.system else "Noted."])
    change(console, "birds", *BIRDS)
    console.api("POST", "/api/nodes/d/run", {"input": {"message": "Hello", "mind": "another"}})
    console.open("/graphs")
    page = console.page
    expect(page.locator("#graph")).to_have_value("another")
    tell(page, "Druid", "My boat is Heron.")
    expect(page.locator("#graph")).to_have_value("d")
    assert console.api("GET", "/api/minds/another").json()["totals"]["thoughts"] == 1
    page.go_back()
    page.get_by_label("Use “another” instead of its own mind").check()
    tell(page, "Druid", "My boat is Tern.")
    expect(page.locator(".thought")).to_have_count(2)
    expect(page.locator("#graph")).to_have_value("another")

    page.locator("#graph").select_option("birds")
    page.locator("#found").get_by_role("link", name="Predator").press("Enter")
    expect(page.locator("#about h2")).to_be_focused()
    for count in (2, len(console.api("GET", "/api/graphs/birds").json()["nodes"])):
        console.click("Show only its neighbours")
        expect(page.locator(".dot")).to_have_count(count)
    console.click("Mind")

    def return_by_the_bar():
        page.get_by_role("link", name="Talk", exact=True).click()
        page.get_by_role("link", name="Graphs", exact=True).click()

    for come_back in (page.reload, return_by_the_bar):
        come_back()
        expect(page).to_have_url(f"{console.server.url}/graphs?graph=birds&tab=mind&node=Predator")
        expect(page.locator("#about h2")).to_have_text("Predator")
        expect(page.locator("#mind")).to_be_visible()
    console.restart()
    change(console, "birds", node("Wren"))
    expect(page.locator('.dot[data-key="Wren"]')).to_be_visible()


def test_undo_happens_once_says_what_went_can_be_redone_and_keeps_the_view(console):
    console.serve(NODES)
    change(console, "g", node("Owl"))
    change(console, "g", node("Vole"), link("Owl", "hunts", "Vole"), note="Owls hunt voles")
    console.open("/graphs")
    page, layer = console.page, console.page.locator("#board > svg > g").first
    expect(page.locator("#size")).to_have_text("2 nodes, 1 edge, revision 2")
    expect(page.locator("#redo")).to_be_disabled()
    console.click("Zoom in")
    view = layer.get_attribute("transform")
    page.locator("#undo").dblclick()
    expect(page.locator("#reverted")).to_contain_text("Removed 1 node (Vole) and 1 edge (Owl hunts Vole).")
    expect(page.locator(".dot")).to_have_count(1)
    page.locator("#redo").press("Enter")
    expect(page.locator("#reverted")).to_contain_text("Redid revision 2 (Owls hunt voles)")
    expect(page.locator("#size")).to_have_text("2 nodes, 1 edge, revision 4")
    expect(page.locator("#undo")).to_be_focused()
    change(console, "g", node("Wren"))
    expect(page.locator(".dot")).to_have_count(3)
    expect(page.locator("#reverted")).to_be_empty()
    assert layer.get_attribute("transform") == view


def test_all_of_a_large_graph_can_be_reached_and_read_on_a_phone(console):
    console.serve(NODES)
    change(console, "g", *LARGE)
    console.open("/graphs")
    page, found = console.page, console.page.locator("#found")
    expect(page.locator("#size")).to_contain_text("604 nodes, 43 edges")
    console.click("Next nodes")
    expect(found).to_contain_text("21–40 of 604 nodes")
    check_readable(page, 8)
    page.get_by_label("Find a node").fill("birds")
    expect(found.locator("strong")).to_have_text(["Bird", "Owl", "Hedwig"])
    found.get_by_role("link", name="Hedwig").click()
    expect(page.locator("#drawn")).to_have_text("One node, with 20 of its 42 edges.")
    check_readable(page, 20)
    page.set_viewport_size(PHONE)
    check_readable(page, 12)
    console.check_accessibility()
    expect(page.get_by_role("navigation", name="Generalization Axis")).to_contain_text("BirdOwlHedwig")
    page.get_by_role("button", name="Next edges").dblclick()
    expect(page.locator(".edges li")).to_have_text(["Hedwig —carries→ Item 1", "Hedwig —carries→ Item 0"])
    expect(page.get_by_role("button", name="Previous edges")).to_be_focused()
    page.locator(".edges").get_by_role("link", name="Item 0").click()
    expect(page.locator("#about")).to_contain_text("2 edges")
    console.click("Back to the list of nodes")
    expect(page.locator(".dot")).to_have_count(500)
    check_readable(page, 8)
    page.goto(f"{console.server.url}/graphs?graph=g&node=Nobody")
    expect(page.locator("#about")).to_contain_text("no such node")


def test_a_mind_of_24_messages_is_readable_and_all_of_it_is_listed(console):
    def reply(asked):
        believed = {f"Boat_number_{len(console.model.asked) // 2}_is_in_the_harbour": True}
        return thinks(**believed) if "Think about" in asked.system else "I have noted that."

    console.serve(NODES, replies=[reply])
    for number in range(24):
        console.api("POST", "/api/nodes/d/run", {"input": {"message": f"Boat {number} has come in."}})
    console.open("/graphs")
    page = console.page
    kinds = [f"{kind} 24" for kind in ("goal", "belief", "observation", "thought", "action")]
    expect(page.locator("#legend li")).to_have_text(kinds)
    check_readable(page, 8)
    for kind in ("beliefs", "thoughts"):
        console.click(f"Next {kind}")
        expect(page.locator("#state")).to_contain_text(f"21–24 of 24 {kind}")
    expect(page.locator("#state")).to_contain_text("1–5 of 24 goals")
    expect(page.locator(".thought").last).to_contain_text("Boat 0 has come in.")
    page.locator(".belief summary").last.click()
    change(console, "d", node("Boat number 0 is in the harbour", confidence=0.1))
    expect(page.locator(".belief[open] summary")).to_contain_text("10%")
    page.set_viewport_size(PHONE)
    check_readable(page, 8)
    console.check_accessibility()
    page.locator(".belief[open] a").click()
    expect(page.locator(".edges")).to_contain_text("Boat 0 has come in. —supports→")
    expect(page.locator(".dot")).to_have_count(2)


def test_a_name_is_checked_at_once_and_the_wizards_chat_scrolls_and_can_be_cancelled(console):
    facts = {"facts": [{"subject": "Anna", "relation": "knows", "object": "Ben"}]}
    console.serve(replies=[*[facts] * 5, Pause()], starters=True)
    page = console.page
    page.set_viewport_size({"width": 1200, "height": 500})
    console.open("/graphs?graph=a/b")
    expect(page.locator("#trouble")).to_contain_text('"a/b" cannot name a graph')
    expect(page.locator("#ask .primary")).to_be_disabled()
    console.click("New graph")
    page.get_by_label("The graph's name").fill("what?")
    console.click("Open")
    expect(page.locator("#new-graph-dialog")).to_contain_text('"what?" cannot name a graph')
    page.get_by_label("The graph's name").fill("Anna's family")
    console.click("Open")
    expect(page.locator("#graph")).to_have_value("Anna's family")

    page.get_by_label("Kind of request").select_option("build")
    for number in range(5):
        page.get_by_label("Message to the Wizard").fill("Anna knows Ben.")
        page.locator("#ask .primary").dblclick()
        expect(page.locator(".theirs").nth(number)).to_contain_text('"Anna\'s family" is at revision 1')
    expect(page.locator(".theirs").last).to_be_in_viewport(ratio=0.95)
    expect(page.locator(".theirs").first).not_to_be_in_viewport()
    assert len(console.model.asked) == 5

    tell(page, "Wizard", "Ben knows Cy.")
    console.in_trio(until, lambda: len(console.model.asked) == 6)
    page.locator("#ask .cancel").click()
    expect(page.locator(".theirs").last).to_have_text("Cancelled.")
    expect(page.get_by_label("Message to the Wizard")).to_have_value("Ben knows Cy.")
    [run] = console.api("GET", "/api/runs?limit=1").json()["runs"]
    console.api("GET", f"/api/runs/{run['run_id']}/events")  # which end with the run
    assert console.api("GET", f"/api/runs/{run['run_id']}").json()["status"] == "cancelled"


def test_an_edit_that_is_refused_is_explained_without_the_engines_paths(console):
    console.serve(replies=[{"edits": [{"action": "delete", "name": "Zebra", "value": ""}]}], starters=True)
    owl = {"graph": "main", "operations": [{"op": "add_node", "name": "Owl"}]}
    console.api("POST", "/api/nodes/graph_apply/run", {"input": owl})
    console.open("/graphs?graph=main")
    console.page.get_by_label("Kind of request").select_option("edit")
    console.page.get_by_label("Message to the Wizard").fill("Delete Zebra")
    console.page.locator("#ask .primary").click()
    refusal = console.page.locator("#chat .fault")
    assert refusal.text_content().startswith('the graph "main" has no node "Zebra"')
