"""Warnings about an agent that loads, but is unlikely to do what was meant."""

import pytest

from tests.agents.graphs import agent, asks, drawn, edge, run
from tests.doubles.chat import serve_chat
from tests.projects import load

A, B, C = map(asks, "abc")
ENTRY = {"agentMeta": {"entryPoint": "a"}}
NAMED = [edge("a", "b") | {"name": "create_node"}, edge("a", "c") | {"name": "analyze"}]
ROUTER, VALIDATOR = asks("a", routes={"x": "b", "y": "b"}), asks("a", type="validator")
TRANSFORMER = {"id": "a", "agentConfig": {"template": "{{.task}}"}}


def two_routes(first, second, type="Delegates To"):
    return agent(
        asks("a", type="router"), B, C, edges=[edge("a", "b", condition=first), edge("a", "c", type, second)]
    )


def when(condition, first=A):
    return agent(first, B, edges=[edge("a", "b", condition=condition)])


@pytest.mark.parametrize(
    ("graph", "path", "message"),
    [
        (agent(A, B, C, edges=NAMED), "$.nodes[0]", '"create_node", "analyze" will all run'),
        (agent(A, B, C, edges=NAMED), "$.nodes[0]", 'make "a" a router or give each edge a condition'),
        (agent(A, B, edges=drawn("a > b, b > a"), **ENTRY), "$.edges[1]", "never ends"),
        (agent(A, B, C, edges=drawn("a > b, b > c, c > b")), "$.edges[2]", "never ends"),
        (agent(A, edges=drawn("a > a"), **ENTRY), "$.edges[0]", "never ends"),
        (agent({"id": "a"}), "$.nodes[0]", "empty prompt; write what it should do"),
        (agent({"id": "a", "agentConfig": {"prompt": " \n"}}), "$.nodes[0]", "empty prompt"),
        (agent(A, {"id": "v"}, edges=drawn("v v a")), "$.nodes[1]", "what it should accept"),
        (agent({"id": "a", "node": ""}), "$.nodes[0]", "choose the node"),
        (when("response contains answer"), "$.edges[0].condition", "response.includes('answer')"),
        (agent(A, B, C, edges=drawn("a > b, a > c")), "$.nodes[0]", '"b", "c" will all run'),
        (when("response === 'x' && response === 'y'"), "$.edges[0].condition", 'no value of "response"'),
        (when("confidence > 0.8 && confidence < 0.2", ROUTER), "$.edges[0].condition", "no value of"),
        (when("intent === 'x' && confidence > 70", ROUTER), "$.edges[0].condition", "from 0 to 1"),
        (when("valid === 'true'", VALIDATOR), "$.edges[0].condition", "with no quotes"),
        (when("rejected", VALIDATOR), "$.edges[0].condition", "!valid"),
        (when("title === 'x'", TRANSFORMER), "$.edges[0].condition", 'never has "title"'),
        (agent(A, B, edges=[edge("a", "b", "Fallback To", "timeout")]), "$.edges[0].condition", "code ==="),
        (two_routes("x", "intent === 'x'"), "$.edges[1]", 'the route to "b" also has the label "x"'),
        (two_routes("billing", "biling", "Reports To"), "$.edges[1].condition", 'has no route "biling"'),
        (when("Response equals yes"), "$.edges[0].condition", "response === 'yes'"),
    ],
)
def test_a_mistake_is_one_warning_at_its_member_or_edge(tmp_path, graph, path, message):
    catalog = load(tmp_path, {"g": graph}).catalog
    [problem] = catalog.problems
    assert (problem.severity, problem.path) == ("warning", path)
    assert message in problem.message
    assert "g" in catalog.nodes


@pytest.mark.parametrize(
    "graph",
    [
        agent(A, B, C, asks("j", type="aggregator"), edges=drawn("a > b, a > c, b > j, c > j")),
        agent(A, B, C, edges=drawn("a > b, a > c, b r a, c r a")),
        agent(A, B, {"id": "c", "node": "work"}, edges=drawn("a > b, a > c")),
        when("confidence > 0.2 && confidence < 0.21", ROUTER),
        when("intent === 'x' || intent === 'y'", ROUTER),
        when("intent !== 'x' && intent !== 'y'", ROUTER),
        when("response === 'x && response === y'"),
        when("valid", VALIDATOR),
        when("valid === false", VALIDATOR),
        when("title !== 'x'", TRANSFORMER),
        two_routes("intent === 'x' && confidence > 0.5", "x"),
        agent(asks("a", type="router"), B, C, edges=NAMED),
        agent(A, B, C, edges=[named | {"condition": named["name"]} for named in NAMED]),
        agent(A, B, C, edges=[named | {"condition": "true"} for named in NAMED]),
        agent(A, B, {"id": "c", "node": "work"}, edges=[named | {"name": "Delegates To"} for named in NAMED]),
        agent(A, B, edges=[edge("a", "b"), edge("b", "a", condition="again")], **ENTRY),
        agent(A, B, edges=drawn("a > b, b r a")),
        agent(A, asks("b", routes={"again": "a", "done": "c"}), C, edges=drawn("a > b"), **ENTRY),
        agent({"id": "a", "node": "work"}),
        agent({"id": "a", "agentConfig": {"routes": {"x": "b"}}}, B),
        when("response.includes('answer')"),
        when("this is urgent"),
        when("code is broken", asks("a", type="router")),
    ],
)
def test_a_sound_agent_gets_no_warning(tmp_path, graph):
    assert load(tmp_path, {"g": graph}).catalog.problems == []


async def test_a_router_is_told_what_members_without_descriptions_do(tmp_path, no_real_credentials):
    members = (
        {"id": "r", "agentConfig": {"type": "router"}},
        {"id": "executor", "agentConfig": {"prompt": "Explain\ninvoices. {{.reason}}"}},
        {"id": "executor_2", "agentPrompt": "Fix faults."},
        {"id": "executor_3", "description": "Sales", "agentPrompt": "Sell."},
    )
    graph = agent(*members, edges=[edge("r", member["id"]) for member in members[1:]])
    async with serve_chat({"intent": "executor_2"}, "Reboot.") as model:
        model.use(no_real_credentials, "openai")
        record, *_ = await run(tmp_path, graph)
    assert record.output["route"] == ["r", "executor_2"]
    told = "- executor: Explain invoices.\n- executor_2: Fix faults.\n- executor_3: Sales"
    assert told in model.asked[0].system
