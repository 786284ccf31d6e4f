"""A router's examples in the builder, in Chromium."""

from playwright.sync_api import expect

from tests.agents.graphs import drawn
from tests.agents.test_examples import EXAMPLES, desk
from tests.projects import load
from tests.server.console.test_builder import member


def test_saving_keeps_a_routers_examples(console, tmp_path):
    console.serve({"line": desk(minConfidence=0.5, defaultRoute="person")})
    console.open("/builder?node=line")
    page = console.page
    member(page, "clerk").press("Enter")
    page.get_by_label("Id", exact=True).fill("cashier")
    console.click("Save")
    expect(page.locator("#saved")).to_have_text("Saved")
    saved = console.saved("line")
    router, renamed = saved["nodes"][:2]
    assert renamed["id"] == "cashier"
    assert (router["agentConfig"]["examples"], router["agentConfig"]["minConfidence"]) == (EXAMPLES, 0.5)
    assert load(tmp_path / "saved", {"line": saved}).catalog.problems == []  # each still has its route


def test_examples_are_typed_in_and_follow_a_route_that_has_no_label(console, tmp_path):
    node, examples = desk(), {"clerk": ["a"], "engineer": ["b"]}
    node["nodes"][0]["agentConfig"] = {"type": "router", "prompt": "Choose."}
    console.serve({"line": node | {"edges": drawn("desk > clerk, desk > engineer")}})
    console.open("/builder?node=line")
    page = console.page
    member(page, "desk").press("Enter")
    page.locator("summary", has_text="Examples").click()
    for label, [text] in examples.items():
        page.get_by_label(f"Examples of “{label}”").fill(text)
    member(page, "clerk").press("Enter")
    page.get_by_label("Id", exact=True).fill("cashier")
    console.click("Save")
    expect(page.locator("#saved")).to_have_text("Saved")
    saved = console.saved("line")
    assert saved["nodes"][0]["agentConfig"]["examples"] == examples
    assert saved["edges"][0]["target"] == "cashier"
    assert load(tmp_path / "saved", {"line": saved}).catalog.problems == []
