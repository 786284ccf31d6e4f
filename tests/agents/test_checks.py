"""An agent's checks at load, and its conditions."""

import random

import pytest

from lcdata._core.masking import Mask
from lcdata.agents.conditions import compile_condition
from lcdata.catalog.describe import detail
from lcdata.config.documents import Place
from tests.agents.graphs import agent, asks, edge
from tests.projects import load

A, B, C = map(asks, "abc")
ENTRY = {"agentMeta": {"entryPoint": "a"}}


@pytest.mark.parametrize(
    ("graph", "path", "message"),
    [
        (agent(), "$.nodes", "at least one member"),
        (agent(A, B), "$", "it could be a or b"),
        (agent(A, B, edges=[edge("a", "b"), edge("b", "a")]), "$", "an edge leads to every member"),
        (agent(A, agentMeta={"entryPoint": "aa"}), "$.agentMeta.entryPoint", 'did you mean "a"'),
        (agent(A, B, **ENTRY), "$.nodes[1]", 'nothing leads from "a" to "b"'),
        (agent(A, A), "$.nodes[1].id", "another member"),
        (agent(asks("a/b")), "$.nodes[0].id", "an id has"),
        (agent(A, edges=[edge("a", "z")]), "$.edges[0].target", 'no member "z"'),
        (agent(asks("a", routes={"x": "z"})), "$.nodes[0].agentConfig.routes.x", 'no member "z"'),
        (agent(asks("a", type="router")), "$.nodes[0]", 'needs "routes"'),
        (agent(A, B, edges=[edge("a", "b", "Delgates To")]), "$.edges[0].type", 'mean "Delegates To"'),
        (
            agent(A, B, edges=[edge("a", "b", condition="x = 1")]),
            "$.edges[0].condition",
            'compare with "==="',
        ),
        (agent(A, B, edges=[edge("a", "b", condition="respons == 1")]), "$.edges[0].condition", "response"),
        (
            agent(asks("a", type="executor"), B, edges=[edge("a", "b", "Validates")]),
            "$.edges[0]",
            "turn the edge",
        ),
        (
            agent(asks("a", template="x", fieldMapping={"a": "b"})),
            "$.nodes[0]",
            '"template" or "fieldMapping"',
        ),
        (agent(asks("a", template="{{.tsk}}")), "$.nodes[0].agentConfig.template", 'mean "task"'),
        (agent(asks("a", provider="opnai")), "$.nodes[0].agentConfig.provider", 'mean "openai"'),
        (agent(asks("a", tools=["ecko"])), "$.nodes[0].agentConfig.tools[0]", 'mean "echo"'),
        (
            agent(asks("a", outputSchema={"n": "integr"})),
            "$.nodes[0].agentConfig.outputSchema.n.type",
            "integer",
        ),
        (agent({"id": "a", "node": "needy", "input": {}}), "$.nodes[0].input", 'needs the input "x"'),
        (agent({"id": "a", "node": "g"}), "$.nodes[0].node", "calls itself without end"),
        (agent(*(asks(f"m{n}") for n in range(201))), "$", "up to 200 members"),
        *(
            (
                agent(A, B, edges=[edge("a", "b", first), edge(*second, "Depends On")], **ENTRY),
                "$.edges[1]",
                "circular",
            )
            for first, second in (("Depends On", "ba"), ("Delegates To", "ab"), ("Fallback To", "ba"))
        ),
    ],
)
def test_a_problem_is_reported_at_its_path(tmp_path, graph, path, message):
    needy = {"type": "work", "input": {"x": {"required": True}}}
    problems = load(tmp_path, {"g": graph, "needy": needy}).catalog.broken["g"]
    assert [problem for problem in problems if problem.path == path and message in problem.message], problems


def test_the_entry_is_never_a_route_a_validator_a_dependency_or_a_fallback(tmp_path):
    members = (
        *map(asks, ("v", "dep", "spare", "to")),
        asks("r", routes={"x": "to"}),
        asks("off", enabled=False),
    )
    edges = [
        edge("v", "to", "Validates"),
        edge("to", "dep", "Depends On"),
        edge("to", "spare", "Fallback To"),
    ]
    catalog = load(tmp_path, {"g": agent(*members, edges=[*edges, edge("off", "r")])}).catalog
    assert catalog.problems == []
    assert catalog.nodes["g"].body.outline()["entry"] == "r"


RESULT = {"intent": "search", "confidence": 0.8, "ok": True, "tags": ["a"], "user": {"name": "it's"}}


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        ("intent === 'search' && confidence > 0.7", True),
        ('intent !== "search" || confidence >= .9', False),
        ("!(ok && missing) && user.name == 'it\\'s'", True),
        ("missing > 0 || missing < 1 || intent > 1 || ok === 1", False),
        (
            "missing === null && tags.length === 1 && tags.includes('a') && result.intent.includes('ear')",
            True,
        ),
        ("false && false || true", True),
        ("Search", True),
        ("compare", False),
        ("ok", True),
        ("{{gt .confidence 0.9}}", False),
        ('{{eq .result.intent "search"}}', True),
        ("ok.__class__ || intent.upper", False),
    ],
)
def test_conditions(condition, holds):
    place = Place("")
    assert compile_condition(condition, place).holds(RESULT) is holds
    assert place.problems == []


def test_any_text_is_a_condition_or_a_problem():
    rng, valid = random.Random(1), 0
    pieces = [
        *"()!<'\"\\.1²=,",
        "&&",
        "||",
        "===",
        "-2.5",
        "intent",
        "tags.²",
        "null",
        "tags.includes(",
        "'a'",
    ]
    for text in [
        "(" * 900,
        "!" * 900 + "a",
        "a||" * 5000,
        *(" ".join(rng.choices(pieces, k=n % 6 + 1)) for n in range(20000)),
    ]:
        place = Place("")
        assert isinstance(compile_condition(text, place).holds(RESULT), bool)
        valid += not place.problems
    assert 500 < valid < 15000


def test_only_a_members_own_schema_may_name_a_secret_field(tmp_path):
    schema = {"password": "string"}
    passing = {"id": "b", "node": "work", "input": {"outputSchema": {"password": "hunter22"}}}
    graph = agent(asks("a", outputSchema=schema), passing, edges=[edge("a", "b")])
    a, b = detail(load(tmp_path, {"g": graph}).catalog, "g", Mask())["config"]["nodes"]
    assert (a["agentConfig"]["outputSchema"], b["input"]) == (schema, {"outputSchema": {"password": "***"}})
