"""The builder's Test tab, in Chromium."""

import json
import shutil
import subprocess
import sys

from playwright.sync_api import expect

from tests.agents.graphs import agent, asks, by_prompt, drawn, edge, worker

NAP = {"type": "work", "input": {"seconds": {"type": "number"}}}


def open_agent(console, name):
    console.open(f"/builder?node={name}")
    expect(console.page.get_by_label("The agent's name")).to_have_value(name)


def start(console, message):
    console.page.locator("#test-form").get_by_label("message").fill(message)
    console.click("Test")


def try_alone(console, id):
    console.page.locator(f"[data-member={id}]").press("Enter")
    console.click("Test this member")


def lit_edges(page):
    return sorted(page.locator(".arrow[data-is] > title").all_text_contents())


def marked(page, status):
    return page.locator(f".box[data-is={status}] .name")


def test_only_followed_edges_light_and_the_answer_or_the_error_comes_first(console):
    router = {"id": "r", "agentConfig": {"type": "router", "template": "{{.task}}"}}
    never = worker("picky", valid=False, reason="Too rude.") | {"agentType": "validator"}
    nested = {"id": "a", "node": "inner"}
    edges = drawn("r > a, r > b, a > b, r > c, picky v c")
    inner = agent(worker("r"), worker("c"), edges=drawn("r > c"))
    console.serve(
        {
            "g": agent(router, nested, worker("b"), worker("c"), never, edges=edges, max_revisions=20),
            "inner": inner,
        }
    )
    open_agent(console, "g")
    page, first = console.page, console.page.locator("#result > :first-child")
    start(console, "a")
    expect(first.locator(".answer")).to_have_text("b(c(r(a)))")
    expect(first).to_be_in_viewport(ratio=1)
    assert [label.split(":")[0] for label in lit_edges(page)] == ["Edge from a to b", "Edge from r to a"]
    expect(marked(page, "completed")).to_have_text(["r", "a", "b"])
    run_id = page.get_by_role("link", name="See the details").get_attribute("href").removeprefix("/runs?run=")
    assert console.api("GET", f"/api/runs/{run_id}").json()["output"]["route"] == ["r", "a", "b"]

    start(console, "nowhere")
    expect(first.get_by_role("alert")).to_contain_text('r failed\nno route of "r" fits')
    expect(marked(page, "failed")).to_have_text(["r"])
    assert lit_edges(page) == []

    for size in ({"width": 1360, "height": 860}, {"width": 390, "height": 700}):
        page.set_viewport_size(size)
        start(console, "c")
        expect(first.get_by_role("alert")).to_contain_text("Too rude.")
        expect(page.locator(".test-members li")).to_have_count(43)
        expect(first).to_be_in_viewport(ratio=1)
        expect(marked(page, "failed")).to_have_text(["c"])


def test_a_second_test_cancels_the_first_and_so_does_stop(console):
    console.serve(
        {"g": agent(worker("w", '{{if eq .task "slow"}}600{{else}}0{{end}}') | {"node": "nap"}), "nap": NAP}
    )
    open_agent(console, "g")
    page = console.page

    def slow_run():
        start(console, "slow")
        expect(marked(page, "running")).to_have_text(["w"])
        return (
            "/api/runs/"
            + page.get_by_role("link", name="See the details").get_attribute("href").split("=")[1]
        )

    first = slow_run()
    with page.expect_response(f"**{first}/cancel"):
        start(console, "quick")
    expect(page.locator("#result .answer")).to_have_text("w(quick)")
    assert console.api("GET", first).json()["status"] == "cancelled"
    second = slow_run()
    console.click("Stop")
    expect(page.locator("#result")).to_contain_text("The test was stopped.")
    assert console.api("GET", second).json()["status"] == "cancelled"


def test_a_member_that_reads_results_is_tested_alone(console):
    reader = {"id": "reader", "agentConfig": {"template": "{{.task}}: {{.results.facts.response}}"}}
    edges = [edge("reader", "facts", "Depends On"), edge("judge", "reader", "Validates")]
    console.serve(
        {"g": agent(reader, asks("facts"), asks("judge"), edges=edges)},
        [by_prompt(facts='Say "{{{hi}}}".', judge={"valid": True, "reason": "Fine."})],
    )
    open_agent(console, "g")
    page, answer = console.page, console.page.locator("#result .answer")
    message = page.locator("#test-form").get_by_label("message")
    message.fill("One")
    try_alone(console, "reader")
    expect(answer).to_have_text("One: (the answer of facts)")
    start(console, "Two")
    expect(answer).to_have_text('Two: Say "{{{hi}}}".')
    message.fill("Three")
    try_alone(console, "reader")
    expect(answer).to_have_text('Three: Say "{{{hi}}}".')
    expect(page.locator(".box[data-is] .name")).to_have_text(["reader"])
    assert (lit_edges(page), len(console.model.asked)) == ([], 2)
    try_alone(console, "judge")
    expect(answer).to_have_text("Accepted: Fine.")


def test_a_test_is_kept_as_a_case_that_passes_without_a_model(console):
    members = asks("desk", type="router"), asks("clerk"), asks("other"), asks("judge")
    sign = {"id": "sign", "agentConfig": {"template": "{{.task}} Bye."}}
    graph = agent(*members, sign, edges=drawn("desk > clerk, desk > other, judge v clerk, clerk > sign"))
    forked = agent(asks("other"), asks("clerk"), sign, edges=drawn("other > clerk, other > sign"))
    verdicts = {"valid": False, "reason": "Rude."}, {"valid": True, "reason": "Fine."}
    replies = by_prompt(desk={"intent": "clerk"}, clerk=("Pay.", "Please pay."), judge=verdicts, other="Hi.")
    console.serve({"g": graph, "forked": forked}, [replies])
    open_agent(console, "g")
    page, status = console.page, console.page.locator(".test-case [role=status]")
    start(console, "My bill?")
    page.get_by_text("Keep this test").click()
    page.get_by_label("Words that the answer must contain").fill("refund")
    console.click("Keep as a case")
    expect(status).to_contain_text("does not contain “refund”")
    page.get_by_label("Words that the answer must contain").fill("please PAY")
    page.get_by_role("button", name="Keep as a case").dblclick()
    expect(status).to_contain_text("The agent has 1 case.")
    [case] = json.loads((console.root / "nodes/g/tests.json").read_text())["cases"]
    assert (case["name"], case["input"]) == ("My bill?", {"message": "My bill?"})
    route = ["desk", "clerk", "judge", "clerk", "judge", "sign"]
    assert case["expect"] == {"route": route, "contains": {"response": "please PAY"}}
    assert (list(case["mocks"]), case["mocks"]["clerk"]) == (
        ["desk", "clerk", "judge"],
        ["Pay.", "Please pay."],
    )
    page.locator("[data-member=other]").press("Enter")
    page.keyboard.press("Delete")
    console.click("Keep as a case")
    expect(status).to_contain_text("has changed since this test")

    open_agent(console, "forked")
    start(console, "Hello")
    page.get_by_text("Keep this test").click()
    console.click("Keep as a case")
    expect(status).to_contain_text("The agent has 1 case.")

    asked = len(console.model.asked)
    for probe in ("work", "writer", "reader"):  # the command does not know the tests' own node types
        shutil.rmtree(console.root / "nodes" / probe)
    command = [sys.executable, "-m", "lcdata", "test", "g", "forked"]
    tested = subprocess.run(command, cwd=console.root, capture_output=True, text=True, check=False)
    assert (tested.returncode, len(console.model.asked)) == (0, asked), tested.stdout + tested.stderr
    assert "My bill?" in tested.stdout and "Hello" in tested.stdout
