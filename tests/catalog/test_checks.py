import copy
import json
import random

import pytest

from lcdata.config.documents import MAX_PROBLEMS
from tests.projects import call, load, pipeline

NEEDY = {
    "type": "transform",
    "template": "{{.input.count}}",
    "input": {"count": {"type": "int", "required": True}},
}
A = call("a", "echo")


def problems(tmp_path, main, **others):
    catalog = load(tmp_path, {"main": main, "needy": NEEDY, **others}).catalog
    return [str(problem).removeprefix(f"{tmp_path}/nodes/main/main.json: ") for problem in catalog.problems]


def reads(template, id="b"):
    return call(id, "echo", {"text": template})


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ({"type": "transfrom"}, '$.type: unknown node type "transfrom"; did you mean "transform"?'),
        ({}, '"type" is required'),
        ({"type": "llm", "temprature": 1}, '$.temprature: unknown key; did you mean "temperature"?'),
        ({"type": "llm", "temperature": "warm"}, "$.temperature: expected number, got string"),
        (
            {"type": "tts", "provider": "pipper"},
            '$.provider: unknown tts provider "pipper"; did you mean "piper"?',
        ),
        (
            {"type": "llm", "system_prompt_file": "nope.md"},
            '$.system_prompt_file: there is no file "nope.md"',
        ),
        ({"type": "llm", "system_prompt_file": "../echo/echo.json"}, "lies outside the node's folder"),
        ({"type": "llm", "timeout": "5 minutes"}, "$.timeout: '5 minutes' is not a duration"),
        (
            {"type": "llm", "input": {"a": {"type": "strng"}}},
            '$.input.a.type: unknown field type "strng"; did',
        ),
        (
            {"type": "llm", "input": {"a": {"requird": True}}},
            '$.input.a.requird: unknown key; did you mean "req',
        ),
        ({"type": "llm", "input": {"a": {"type": "int", "default": "x"}}}, '$.input.a: "default" and "enum"'),
        ({"type": "transform"}, 'needs "template" or "template_file"'),
        ({"type": "transform", "template": "{{uper .input.a}}"}, 'did you mean "upper"?'),
        (
            {"type": "transform", "template": "{{.stt.text}}"},
            'sees only its input; did you mean ".input.text"?',
        ),
        (pipeline(), "$.steps: needs at least one step"),
        (pipeline({"node": "echo"}), '$.steps[0]: "id" is required'),
        (pipeline({"id": "a"}), "$.steps[0]: needs one of: node, switch"),
        (pipeline({"id": "a", "nod": "echo"}), '$.steps[0].nod: unknown key; did you mean "node"?'),
        (pipeline(A | {"steps": [A]}), 'has both "node" and "steps"'),
        (pipeline(A | {"cases": {}}), '$.steps[0].cases: "cases" does not go with "node"'),
        (pipeline(call("a", "ecko")), '$.steps[0].node: unknown node "ecko"; did you mean "echo"?'),
        (pipeline(A | {"on_error": "ecko"}), '$.steps[0].on_error: unknown node "ecko"'),
        (pipeline(A, A), '$.steps[1]: the id "a" is used twice'),
        (pipeline({"id": "g", "parallel": [A, A]}), '$.steps[0].parallel[1]: the id "a" is used twice'),
        (pipeline(A, {"id": "l", "loop": {"max_iterations": 1, "steps": [A]}}), 'the id "a" is used twice'),
        (pipeline(call("input", "echo")), '$.steps[0].id: "input" is the name of the pipeline\'s own input'),
        (pipeline(call("a/b", "echo")), '"a/b" cannot be a name'),
        (pipeline(reads("{{.a.result}}"), A), '$.steps[0].input.text: step "a" has not run yet'),
        (pipeline({"id": "g", "parallel": [A, reads("{{.a.result}}")]}), 'step "a" has not run yet'),
        (
            pipeline(call("first", "echo"), reads("{{.frist.result}}")),
            'no step "frist"; did you mean "first"?',
        ),
        (pipeline(reads("{{.topic}}"), input={"topic": "string"}), 'did you mean "input.topic"?'),
        (pipeline(A, reads("{{.a.reslt}}")), '.a never gives "reslt"; did you mean "result"?'),
        (pipeline(A, reads("{{with .a}}{{.json}}{{end}}")), '.a never gives "json"'),
        (pipeline(A, reads("{{.a.result.x}}")), '.a.result is of type string, so it has no field "x"'),
        (pipeline(A, output={"x": "{{.a.x}}"}), '$.output.x: .a never gives "x"'),
        (pipeline(reads("{{.loop.index}}")), 'there is no step "loop"'),
        (pipeline(call("a", "needy")), '$.steps[0]: "needy" requires the input "count"'),
        (pipeline(call("a", "needy", {"count": "many"})), '$.steps[0].input.count: needy: input "count"'),
        (pipeline({"id": "l", "loop": {"steps": [A]}}), '$.steps[0].loop: "max_iterations" is required'),
        (
            pipeline({"id": "m", "map": {"over": "items", "node": "echo"}}),
            "$.steps[0].map.over: must be a list",
        ),
        (
            pipeline(A | {"if": "{{.input.n}} > 3"}),
            "$.steps[0].if: the whole condition goes inside the braces",
        ),
        (pipeline({"id": "s", "switch": "{{.input.a}}"}), 'a switch needs "cases"'),
        (pipeline(call("a", "main")), "$.steps[0].node: calls itself without end (main -> main)"),
        ('{\n  "type": "llm",\n}', "line 3, column 1: remove the trailing comma"),
        ('{"type": "llm" // chat\n}', "JSON has no comments"),
        ('{"type": "llm", "model": "a", "model": "b"}', 'the key "model" appears twice'),
        ('{"type": "llm", "temperature": NaN}', "NaN is not a JSON number"),
        ('{"type": "llm", "model": "\\ud800"}', "not valid UTF-8"),
        ("", "the file is empty"),
        ('```json\n{"type": "llm"}\n```', "remove the code fence"),
        ("[]", "must hold one JSON object"),
        ("[" * 100_000, "nested more than 128 deep"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_a_mistake_is_reported_once_with_its_place_and_fix(tmp_path, node, expected):
    [problem] = problems(tmp_path, node)
    assert expected in problem and "warning" not in problem


@pytest.mark.parametrize(
    "node",
    [
        '\ufeff{\r\n"type": "llm", "$schema": "x", "x-note": 1, "temperature": "0.5", "model": null\r\n}',
        pipeline(
            {"id": "l", "loop": {"max_iterations": 2, "steps": [reads("{{.a.result}}"), A]}},
            reads("{{.b}}", "c"),
        ),
        pipeline(
            {"id": "s", "switch": "{{.input.x}}", "cases": {"1": {"node": "echo"}, "2": {"node": "chat"}}},
            reads("{{.s.result}}{{.s.response}}{{.s.usage.input_tokens}}"),
        ),
        pipeline(A | {"on_error": "chat"}, reads("{{.a.response}}")),
        pipeline(call("a", "main", **{"if": "{{.input.again}}"}), reads("{{.a.b.result}}")),
        pipeline(call("my-step", "echo"), reads('{{index . "my-step" "result"}}')),
    ],
)
def test_valid_nodes_report_no_problems(tmp_path, node):
    assert problems(tmp_path, node, chat={"type": "llm"}) == []


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ({"type": "llm", "name": "other"}, 'the node is called "main"'),
        ({"type": "llm", "system_prompt": "Use {{braces"}, "is sent as it is"),
        (pipeline(reads("{{.input.mesage}}"), input={"message": "string"}), 'did you mean "message"?'),
        (pipeline(call("a", "chat", {"histroy": []})), 'declares no such input; did you mean "history"?'),
    ],
)
def test_a_likely_mistake_is_a_warning(tmp_path, node, expected):
    [problem] = problems(tmp_path, node, chat={"type": "llm"})
    assert expected in problem and "warning" in problem


def test_all_problems_are_reported_at_once(tmp_path):
    node = pipeline(call("a", "ecko"), reads("{{nope}}"), reads("{{.z.x}}", "c"), timout=1)
    assert len(problems(tmp_path, node)) == 4


def test_a_broken_node_disables_itself_and_its_callers_only(tmp_path):
    nodes = {"bad": "{", "caller": pipeline(call("a", "bad")), "top": pipeline(A | {"on_error": "caller"})}
    catalog = load(tmp_path, nodes | {"fine": pipeline(A)}).catalog
    assert catalog.broken.keys() == {"bad", "caller", "top"}
    assert "fine" in catalog.nodes
    assert "bad.json" in str(catalog.broken["top"][-1])


def test_a_long_chain_of_nodes_loads_and_a_long_cycle_is_found(tmp_path):
    nodes = {f"n{n}": pipeline(call("a", f"n{n + 1}")) for n in range(1200)}
    assert not load(tmp_path, nodes | {"n1200": pipeline(A)}).catalog.broken
    assert len(load(tmp_path, {"n1200": pipeline(call("a", "n0"))}).catalog.broken) == 1201


def test_misplaced_files_are_pointed_out(tmp_path):
    found = load(
        tmp_path, {"chat/config.json": "{}", "./loose.json": "{}", "./env.json": "{}"}
    ).catalog.problems
    assert [problem.message for problem in found] == [
        "is not loaded; a node's file goes in a folder, as loose/loose.json",
        "the file is missing; it is named after its folder, so rename config.json",
    ]


def test_mutated_node_files_never_crash_the_loader(tmp_path):
    body = {
        "over": "{{.input.all}}",
        "as": "x",
        "collect_as": "ys",
        "steps": [reads("{{.x}}")],
        "on_error": "echo",
    }
    samples = [
        pipeline(
            call("w", "writer", retry_count=1, on_error={"node": "echo", "input": {"text": "x"}}),
            {
                "id": "s",
                "switch": "{{.input.a}}",
                "cases": {"x": call("r", "reader", {"text": "{{.w.response}}"})},
            },
            {
                "id": "l",
                "loop": {"max_iterations": 2, "until": "{{.m}}", "steps": [{"id": "m", "map": body}]},
            },
            {"id": "g", "race": [{"id": "p", "parallel": [call("z", "echo")]}]},
            input={"all": {"type": "[]int", "default": [1], "enum": [[1]]}},
            output={"ys": "{{.ys}}"},
        ),
        {"type": "llm", "structured_output": {"type": "object", "properties": {"a": {"type": "string"}}}},
        {
            "type": "llm",
            "structured_output": {"a": {"type": "int"}},
            "prompt": "{{.input.a}}",
            "output": {"b": "int"},
        },
        {"type": "transform", "template_file": "t.j2", "escape": "json", "timeout": "1s"},
    ]
    junk = [
        None,
        True,
        -1,
        10**30,
        1.5,
        "",
        "input",
        "main",
        "{{",
        "{{.}}",
        "\0",
        [],
        [None],
        [{}],
        {},
        {"": {}},
    ]
    rng = random.Random(1)
    broken = 0
    for _ in range(1500):
        node = copy.deepcopy(rng.choice(samples))
        for _ in range(rng.randint(1, 2)):
            slots, boxes = [], [node]
            for box in boxes:
                for key in list(box) if isinstance(box, dict) else range(len(box)):
                    slots.append((box, key))
                    boxes += [box[key]] if isinstance(box[key], dict | list) else []
            box, key = rng.choice(slots)
            other, other_key = rng.choice(slots)
            box[key] = copy.deepcopy(rng.choice([*junk, other[other_key]]))
        catalog = load(tmp_path, {"main": json.dumps(node), "main/t.j2": "{{ input.a }}"}).catalog
        assert ("main" in catalog.nodes) != ("main" in catalog.broken)
        broken += "main" in catalog.broken
    assert 500 < broken < 1450


def test_a_file_reports_only_its_first_problems(tmp_path):
    found = problems(tmp_path, pipeline(*[call(f"s{n}", "ecko", typo=1) for n in range(1000)]))
    assert found[MAX_PROBLEMS:] == ["there are more problems; fix these first"]
