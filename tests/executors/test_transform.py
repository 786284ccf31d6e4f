import json

import pytest


def transform(template, **keys):
    return {"type": "transform", "template": template, **keys}


async def test_text_is_the_only_output(run_node):
    record, _ = await run_node(
        transform("{{.input.a}}/{{.input.b}}{{.input.absent}}"), {"a": "x", "b": 9007199254740993}
    )
    assert record.output == {"result": "x/9007199254740993"}


async def test_json_keeps_awkward_values_whole(run_node):
    text = 'a "quote", a \\, a\nnewline and {{.input.list}}'
    node = transform('{"text": "<{{.input.text}}>", "list": {{.input.list}}}')
    record, _ = await run_node(node, {"text": text, "list": [1, "b"]})
    assert record.output["json"] == {"text": f"<{text}>", "list": [1, "b"]}
    assert json.loads(record.output["result"]) == record.output["json"]


async def test_declared_fields_of_the_json_become_outputs(run_node):
    node = transform('{"a": 1, "b": 2, "result": 3}', output={"a": "int", "result": "string"})
    record, _ = await run_node(node, {})
    assert record.output == {"result": node["template"], "json": {"a": 1, "b": 2, "result": 3}, "a": 1}


@pytest.mark.parametrize(
    ("node", "output"),
    [
        (transform('{"a": {{.input.a}}', escape="none"), {"result": '{"a": x'}),
        (transform("[{{.input.a}}]", escape="json"), {"result": '["x"]', "json": ["x"]}),
        (transform(""), {"result": ""}),
    ],
)
async def test_escape_overrides_what_the_template_looks_like(run_node, node, output):
    record, _ = await run_node(node, {"a": "x"})
    assert record.output == output


@pytest.mark.parametrize(
    ("file", "text"), [("t.txt", "{{upper .input.a}}"), ("t.j2", "{{ input.a | upper }}")]
)
async def test_a_template_file_has_the_syntax_of_its_ending(run_node, file, text):
    record, _ = await run_node({"type": "transform", "template_file": file}, {"a": "x"}, {file: text})
    assert record.output == {"result": "X"}


@pytest.mark.parametrize(
    ("template", "hint"),
    [('{"a": {{.input.a}},}', '"escape": "none"'), ("{{toFloat .input.a}}", "not a number")],
)
async def test_a_bad_render_fails_the_step(run_node, template, hint):
    record, _ = await run_node(transform(template), {"a": "abc"})
    assert record.error_code == "template"
    assert hint in record.error


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({}, 'needs "template" or "template_file"'),
        ({"template": "a", "template_file": "t.txt"}, "use either"),
        ({"template_file": "../echo/echo.json"}, "outside the node's folder"),
        ({"template": "{{.name}}"}, ".input.name"),
    ],
)
def test_mistakes_are_found_at_load(problems, keys, complaint):
    assert complaint in problems({"type": "transform", **keys})
