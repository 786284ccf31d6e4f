import json

import pytest

from lcdata.errors import TemplateError
from lcdata.templates import compile_template, opens_json

HARD = 'a "b" \\ c\n'


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('{"a": "{{.s}}", "b": {{.s}}}', {"a": HARD, "b": HARD}),
        ('{"a": {{.absent}}, "b": "{{.absent}}"}', {"a": None, "b": ""}),
        ('{"a": {{toJSON .l}}, "b": "{{toJSON .l}}"}', {"a": ["x", 1], "b": '["x",1]'}),
        ('{{$j := .s | toJSON}}{"a": {{$j}}}', {"a": HARD}),
        (r'{"a": "\"{{.s}}\\", "b": {{.l}}}', {"a": f'"{HARD}\\', "b": ["x", 1]}),
        ('[{{range $i, $v := .l}}{{if $i}},{{end}}"{{$v}}",{{$v}}{{end}}]', ["x", "x", "1", 1]),
        ('[{{if .s}}"{{end}}{{.l}}{{if .s}}"{{end}}]', ['["x",1]']),
        ('[{{if .no}}"{{end}}{{.l}}{{if .no}}"{{end}}]', [["x", 1]]),
    ],
)
def test_json_follows_the_quotes(source, expected):
    assert json.loads(compile_template(source, "json").render({"s": HARD, "l": ["x", 1]})) == expected


@pytest.mark.parametrize(
    ("source", "value", "expected"),
    [
        ("{{.v}}", "http://h/a b?x=1&y=2", "http://h/a b?x=1&y=2"),
        ("{{.base}}/u/{{.v}}", "../a?b#c", "http://h:1/u/..%2Fa%3Fb%23c"),
        ("{{.base}}{{.v}}", "/a/b?c", "http://h:1/a/b%3Fc"),
        ("{{.v}}&q={{.v}}", "http://h?a", "http://h?a&q=http%3A%2F%2Fh%3Fa"),
        ("http://h/?q={{.v}}", "a&admin=1", "http://h/?q=a%26admin%3D1"),
        ("http://h/?q={{.v}}", "..", "http://h/?q=.."),
        ("http://h/a{{if .v}}?q={{.v}}{{end}}", "..", "http://h/a?q=.."),
        ("http://{{.v}}/a", "h:80", "http://h:80/a"),
        ("http://{{.v}}.example.com/", "x/#@", "http://x%2F%23%40.example.com/"),
        ("http://h:{{.v}}/", 80, "http://h:80/"),
    ],
)
def test_url_values_stay_in_their_part(source, value, expected):
    assert compile_template(source, "url").render({"v": value, "base": "http://h:1"}) == expected


@pytest.mark.parametrize(
    ("escape", "source", "value", "cause"),
    [
        ("url", "http://h/a/{{.v}}/b", "..", "cannot be"),
        ("url", "http://h/a/.{{.v}}", ".", "cannot be"),
        ("url", "http://h/a/{{.v}}{{.v}}", ".", "cannot be"),
        ("url", "http://h{{.v}}", "/a/../b", "cannot be"),
        ("url", "http://h{{.v}}", ".other.example", "change the host"),
        ("url", "{{.base}}{{.v}}", "@other.example", "change the host"),
        ("url", "{{.absent}}{{.v}}", "http://other.example", "no scheme"),
        ("header", "Bearer {{.v}}", "a\r\nX: 1", "line break"),
        ("header", "{{.v | lower}}", "a\n", "line break"),
        ("json", '"\\{{.v}}"', '"', "backslash"),
    ],
)
def test_value_that_would_escape_its_context_is_refused(escape, source, value, cause):
    with pytest.raises(TemplateError, match=cause):
        compile_template(source, escape).render({"v": value, "base": "http://h"})


@pytest.mark.parametrize(
    ("source", "fixed"),
    [
        ("http://h", True),
        ("http://h/{{.a}}", True),
        ("http://h?q={{.a}}", True),
        ("http://h:80{{.path}}", True),
        ("{{.url}}", False),
        ("{{.scheme}}://h/", False),
        ("http://{{.a}}/", False),
        ("http://h.{{.a}}/", False),
        ("http://h:{{.port}}/", False),
        ("http://h{{.a}}.{{.b}}/", False),
        ("http://h{{if .a}}.{{.a}}{{end}}/", False),
    ],
)
def test_fixed_host(source, fixed):
    assert compile_template(source, "url").fixed_host is fixed


def test_form_and_header_leave_literal_text_alone():
    assert compile_template("a={{.v}}&b=1 2", "form").render({"v": "x y&z"}) == "a=x+y%26z&b=1 2"
    assert compile_template("Bearer {{.v}}", "header").render({"v": "a/b="}) == "Bearer a/b="


def test_opens_json():
    assert all(map(opens_json, ['{"a": 1}', ' \n{\n  "a": 1}']))
    assert not any(map(opens_json, ["{{.a}}", '{{"a"}}', "{a}", ""]))
