from playwright.sync_api import expect

from tests.knowledge.test_chains import BIRDS, node


def test_a_nodes_chains_are_ladders_whose_steps_can_be_chosen(console):
    console.serve({"change": {"type": "knowledge", "operation": "apply", "graph": "main"}})
    operations = [*BIRDS, node("Animal", type="<b>Life & co</b>")]
    console.api("POST", "/api/nodes/change/run", {"input": {"operations": operations}})
    console.open("/graphs")
    page, title = console.page, console.page.locator("#about h2")
    ladder = page.get_by_role("navigation", name="Generalization Axis")
    page.locator('.dot[data-key="Owl"]').press("Enter")
    steps = ["<b>Life & co</b>", "Animal", "Bird", "Owl", "Barn owl", "Hedwig"]
    expect(ladder.get_by_role("button")).to_have_text(steps)
    expect(page.get_by_role("navigation", name="Diet").get_by_role("button")).to_have_text(
        ["Predator", "Owl"]
    )

    ladder.get_by_role("button", name="Bird").press("Enter")
    expect(title).to_have_text("Bird")
    expect(ladder.get_by_role("button")).to_have_text(steps[:4])
    expect(ladder.locator("[aria-current]")).to_be_focused()

    ladder.get_by_role("button", name="Life").click()  # a type, which is no node
    expect(ladder.get_by_role("button")).to_have_text(steps[:2])
    ladder.get_by_role("button", name="Animal").click()
    expect(title).to_have_text("Animal")

    console.click("Undo last change")
    expect(ladder).to_have_count(0)
