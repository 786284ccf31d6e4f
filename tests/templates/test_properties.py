import json
import os
import random
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

from lcdata.errors import TemplateError
from lcdata.templates import compile_jinja, compile_template
from lcdata.templates.functions import ARITY

ROUNDS = int(os.environ.get("TEMPLATE_TEST_ROUNDS", "3000"))
ORACLE = json.loads(Path(__file__).with_name("go_cases.json").read_text(encoding="utf-8"))
DATA = {"input": ORACLE["input"]}
ESCAPES = ["none", "json", "url", "form", "header"]
CHARACTERS = "\"'`\\/{}()[]|$.,:=-+*%#?&@ \n\r\t\0aex019é你😀\u2028"
PIECES = [*CHARACTERS, "{{", "}}", "{%", "%}", "{{end}}", "{{else}}", " if ", " range ", ":=", "\ud800"]
JINJA = [
    "{% for p in input.people if p.age > 1 %}{{ loop.index }}{{ p.name | upper }}{% endfor %}",
    "{% macro m(a, b=2) %}{{ a * b }}{% endmacro %}{{ m(input.s[1:]) ~ '%d' % input.n }}",
    "{{ {'a': input.nums | sort | join(',')} }}",
]


def text(rng, pieces=CHARACTERS):
    return "".join(rng.choices(pieces, k=rng.randrange(12)))


def mutated(rng, source):
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(source) + 1)
        source = source[:at] + rng.choice(["", *PIECES]) + source[at + rng.randrange(3) :]
    return source


def works(build, source, escape="none"):
    """True for a clean result and False for a located error. Anything else raises."""
    try:
        template = build(source, escape)
        template.render(DATA).encode()
        json.dumps(template.value(DATA), allow_nan=False, ensure_ascii=False).encode()
    except TemplateError as fault:
        assert fault.line >= 1 and fault.column >= 1 and fault.cause.encode(), source
        return False
    return True


@pytest.mark.filterwarnings("ignore:invalid .*escape sequence")
@pytest.mark.parametrize(
    ("build", "seeds", "rounds"),
    [
        (compile_template, [case["template"] for case in ORACLE["cases"]], ROUNDS),
        (compile_jinja, JINJA, ROUNDS // 8),
    ],
    ids=["go", "jinja"],
)
def test_any_source_works_or_gives_a_located_error(build, seeds, rounds):
    rng = random.Random(1)
    sources = [text(rng, PIECES) for _ in range(rounds)] + [
        mutated(rng, rng.choice(seeds)) for _ in range(rounds)
    ]
    assert {works(build, source, rng.choice(ESCAPES)) for source in sources} == {True, False}


def test_any_call_works_or_gives_a_located_error():
    rng = random.Random(2)
    operands = [f".input.{key}" for key in DATA["input"]] + [
        "nil",
        "1e308",
        "9" * 400,
        '"%5.2f%c"',
        '"%x"',
        ".",
    ]
    calls = [[rng.choice(list(ARITY)), *rng.choices(operands, k=rng.randrange(4))] for _ in range(ROUNDS)]
    assert {works(compile_template, "{{" + " ".join(call) + "}}") for call in calls} == {True, False}


def test_json_round_trips_any_string():
    rng = random.Random(3)
    templates = [
        compile_template('{"a": "<{{.v}}>", "b": {{.v}}}', "json"),
        compile_template('{"a": "<{{print .v}}>", "b": {{toJSON .v}}}', "json"),
        compile_jinja('{"a": "<{{ v }}>", "b": {{ v }}}', "json"),
    ]
    for value in (text(rng) for _ in range(ROUNDS // 3)):
        for template in templates:
            assert json.loads(template.render({"v": value})) == {"a": f"<{value}>", "b": value}


def test_url_and_form_round_trip_any_string():
    rng = random.Random(4)
    url, form = (
        compile_template("http://h/a/x{{.v}}?q={{.v}}&z=1", "url"),
        compile_template("q={{.v}}&z=1", "form"),
    )
    for value in (text(rng) for _ in range(ROUNDS // 3)):
        parts = urlsplit(url.render({"v": value}))
        assert (parts.netloc, parts.fragment) == ("h", "")
        assert [unquote(segment) for segment in parts.path.split("/")] == ["", "a", "x" + value]
        for query in (parts.query, form.render({"v": value})):
            assert parse_qs(query, keep_blank_values=True) == {"q": [value], "z": ["1"]}
