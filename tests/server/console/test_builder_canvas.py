"""What the builder's canvas draws, marks and advises, in Chromium."""

import re

from playwright.sync_api import expect

from tests.agents.graphs import agent, asks, by_prompt, drawn, edge
from tests.server.console.test_builder import member

JARGON = re.compile(
    r"\$\.|agentMeta|agentConfig|entryPoint|defaultRoute|minConfidence|fieldMapping|\"routes\""
)
VIEW = "#board svg > g"


def arrow(page, source, target):
    return page.get_by_role("button", name=re.compile(f"^Edge from {source} to {target}(:|$)"))


def middle(locator):
    box = locator.bounding_box() or locator.bounding_box()  # it has none if it was redrawn meanwhile
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def click_arrow(page, source, target):
    page.mouse.click(*middle(arrow(page, source, target).locator(".line")))
    expect(arrow(page, source, target)).to_have_attribute("aria-pressed", "true")


def draw(page, source, target):
    member(page, source).locator(".port").drag_to(member(page, target))


def save(console):
    console.click("Save")
    expect(console.page.locator("#saved")).to_have_text("Saved")


def route_of(console, name):
    reply = console.api("POST", f"/api/nodes/{name}/run", {"input": {"message": "Hi"}})
    return reply.json()["output"]["route"]


def test_two_routes_with_any_labels_are_drawn_by_following_the_advice(console):
    labels = ["billing, refunds", "can't log in"]
    console.serve(replies=[by_prompt(router=tuple({"intent": label} for label in labels), executor="Done.")])
    console.open("/builder")
    page = console.page
    page.get_by_role("button", name="Blank canvas").click()
    expect(page.locator(".next-step")).to_contain_text("or a Router")
    page.get_by_role("button", name="Add router").dblclick()
    page.get_by_label("Prompt").fill("You are router.")
    expect(page.locator("#problems")).to_contain_text("router has no routes yet. Press “Add a route”")
    for id, label in zip(("executor", "executor_2"), labels, strict=True):
        console.click("Add a route")
        page.get_by_label("Prompt").fill("You are executor.")
        click_arrow(page, "router", id)
        page.get_by_label("Label", exact=True).press_sequentially(label)
    expect(page.locator(".arrow > text")).to_have_text(labels)
    expect(page.locator("#problems")).to_have_text("No problems")
    expect(page.locator(".next-step")).to_be_hidden()
    save(console)
    assert [route_of(console, "my_agent")[1] for _ in labels] == ["executor", "executor_2"]


def test_a_default_route_is_an_ordinary_edge(console):
    members = asks("desk", type="router"), asks("clerk"), asks("person")
    replies = [by_prompt(desk={"intent": "person"}, person="Hello.")]
    console.serve({"line": agent(*members, edges=drawn("desk > clerk, desk > person"))}, replies)
    console.open("/builder?node=line")
    page, labels = console.page, console.page.locator(".arrow > text")

    def set_default(id):
        member(page, "desk").click()
        page.get_by_label("If no route fits").select_option(id)

    expect(member(page, "desk")).to_contain_text("START")
    set_default("person")
    expect(labels).to_have_text(["clerk", "person, otherwise"])
    save(console)
    assert route_of(console, "line") == ["desk", "person"]
    assert re.findall(r"^- (\w+)", console.model.asked[0].system, re.MULTILINE) == ["person", "clerk"]
    set_default("")
    expect(labels).to_have_text(["clerk", "person"])
    set_default("person")
    click_arrow(page, "desk", "person")
    page.keyboard.press("Delete")
    expect(labels).to_have_text(["clerk"])
    expect(page.locator("#problems")).to_contain_text("person cannot be reached from “desk”")


def test_delete_removes_what_is_selected_and_the_zoom_is_kept(console):
    members = asks("a"), asks("b"), asks("c") | {"name": "Clerk"}
    console.serve({"trio": agent(*members, edges=drawn("a > b, a > c"), agentMeta={"entryPoint": "a"})})
    console.open("/builder?node=trio")
    page, arrows, boxes = console.page, console.page.locator(".arrow"), console.page.locator(".box")
    member(page, "b").click()
    draw(page, "b", "c")
    expect(arrows).to_have_count(3)
    page.keyboard.press("Delete")
    expect(arrows).to_have_count(2)
    member(page, "b").click()
    click_arrow(page, "a", "c")
    page.keyboard.press("Delete")
    expect(arrows).to_have_count(1)
    expect(boxes).to_have_count(3)

    for _ in range(4):
        console.click("Zoom in")
    scale = page.locator(VIEW).get_attribute("transform").partition("scale")[2]
    console.page.get_by_role("button", name="Add executor").click()
    expect(member(page, "executor")).to_be_in_viewport(ratio=1)
    page.keyboard.press("Delete")
    expect(boxes).to_have_count(3)
    member(page, "a").press("Delete")
    expect(page.locator("#problems")).to_contain_text("The agent has no START. Select the member")
    assert page.locator(VIEW).get_attribute("transform").partition("scale")[2] == scale
    member(page, "b").press("Enter")
    console.click("Start here")
    expect(page.locator("#problems")).to_contain_text("Clerk cannot be reached from “b”")


def test_a_line_to_a_validator_validates_and_its_untyped_fallback_stays_a_validator(console):
    members = asks("writer"), asks("check", type="validator"), asks("spare"), asks("old", enabled=False)
    edges = drawn("writer > old, check v old, check f spare")
    verdicts = ({"valid": False, "reason": "Rude."}, {"valid": True, "reason": "Fine."})
    replies = [by_prompt(writer="A draft.", check="no verdict", spare=verdicts)]
    console.serve({"pair": agent(*members, edges=edges, agentMeta={"entryPoint": "writer"})}, replies)
    console.open("/builder?node=pair")
    page = console.page
    expect(page.locator(".box .what")).to_have_text(
        ["executor", "validator", "validator", "switched off: executor"]
    )
    draw(page, "writer", "check")
    expect(arrow(page, "check", "writer")).to_have_attribute("data-type", "Validates")
    save(console)
    assert route_of(console, "pair") == ["writer", "check", "spare"] * 2


def test_mistakes_are_marked_where_they_are_in_the_words_of_the_canvas(console):
    members = [
        asks("desk", type="router", minConfidence=0.5),
        {"id": "blank", "name": "Front desk"},
        *map(asks, ("ping", "pong", "chooser", "left", "right")),
    ]
    edges = [
        edge("desk", "blank", condition="intent === 'x' && intent === 'y'"),
        *drawn("desk > ping, ping > pong, pong > ping, desk > chooser, chooser > left, chooser > right"),
    ]
    console.serve({"messy": agent(*members, edges=edges)})
    console.open("/builder?node=messy")
    page = console.page
    marks = [
        (member(page, "blank"), "Front desk has an empty prompt"),
        (member(page, "chooser"), "the branches to “left”, “right” will all run"),
        (member(page, "desk"), "the least confidence is not used"),
        (arrow(page, "pong", "ping"), "a cycle that never ends"),
        (arrow(page, "desk", "blank"), "desk → Front desk: the condition can never hold"),
    ]
    for item, words in marks:
        expect(item.locator(".alarm title")).to_contain_text(words)
        expect(page.locator("#problems")).to_contain_text(words)
    expect(page.locator("[data-problem=warning]")).to_have_count(len(marks))
    assert not JARGON.search(page.locator("#problems").inner_text())
    page.locator("#problems").get_by_text("never ends").click()
    expect(arrow(page, "pong", "ping")).to_have_attribute("aria-pressed", "true")


def test_a_finger_connects_moves_and_zooms_at_the_width_of_a_phone(console):
    console.serve()
    page = console.page
    page.set_viewport_size({"width": 375, "height": 740})
    screen = page.context.new_cdp_session(page)
    screen.send("Emulation.setTouchEmulationEnabled", {"enabled": True, "maxTouchPoints": 2})

    def touch(*steps):
        """Each step lists where the fingers are."""
        for index, fingers in enumerate([*steps, []]):
            kind = "touchEnd" if not fingers else "touchMove" if index else "touchStart"
            points = [{"x": x, "y": y, "id": id} for id, (x, y) in enumerate(fingers)]
            screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

    console.open("/builder")
    page.get_by_role("button", name="Blank canvas").click()
    for kind in ("executor", "validator"):
        console.page.get_by_role("button", name=f"Add {kind}").click()
    expect(page.locator("#problems")).to_contain_text("cannot be reached")
    page.locator("#board").scroll_into_view_if_needed()
    touch([middle(member(page, "executor").locator(".port"))])
    touch([middle(member(page, "validator"))])
    expect(arrow(page, "validator", "executor")).to_have_attribute("data-type", "Validates")
    x, y = middle(member(page, "validator").locator(".face"))
    touch([(x, y)], [(x + 20, y - 20)], [(x + 40, y - 40)])
    expect(member(page, "validator")).to_have_attribute("transform", "translate(40 80)")
    y = page.locator("#board").bounding_box()["y"] + 30
    touch([(100, y), (200, y)], [(100, y), (250, y)], [(100, y), (300, y)])
    expect(page.locator(VIEW)).to_have_attribute("transform", re.compile(r"scale\((2|1\.99\d*)\)"))
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
