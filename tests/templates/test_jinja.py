import json

import pytest

from lcdata.errors import TemplateError
from lcdata.templates import compile_jinja

DATA = {"s": 'a"b', "l": [3, 1.0], "m": {"items": 5}, "null": None, "rows": [{"k": "x"}, {"k": "y"}]}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{{ l }} {{ true }} {{ null }}{{ absent.deeper }} {{ m.items }}\n", "[3,1] true  5\n"),
        ("{{ l }}", [3, 1.0]),
        ("{{ l | length + 1 }}", 3),
        ("{{ (1, absent) }}", [1, None]),
        ("{{ s | upper }}", 'A"B'),
        ("{{ 'n=' ~ null ~ true }}", "n=true"),
        ("{{ null | default('d') }}{% for x in null %}x{% else %}e{% endfor %}", "de"),
        ("{{ rows | map(attribute='k') | join(', ') }}", "x, y"),
        ("{{ rows | selectattr('k', 'eq', 'y') | first }}", {"k": "y"}),
        ("{% for g in rows | groupby('k') %}{{ g.grouper }}{% endfor %}", "xy"),
        ("{% for k, v in rows[0].items() if v %}{{ loop.index }}{{ k }}{{ v }}{% endfor %}", "1kx"),
        ("{% for x in l %}{{ loop.cycle('a', 'b') }}{{ s.upper()[:1] }}{% break %}{% endfor %}", "aA"),
        ("{% macro b(x) %}<{{ x }}{{ caller() }}>{% endmacro %}{% call b(1) %}c{% endcall %}", "<1c>"),
        ("{% for x in [[1], 2] recursive %}{{ loop(x) if x is iterable else x }}{% endfor %}", "12"),
        ("{% filter upper %}a{{ s }}{% endfilter %}", 'AA"B'),
        ("{{ '%03d' % 7 }} {{ '%s' | format(1) }} {{ '{:>3}'.format('a') }} {{ 7 % 4 }}", "007 1   a 3"),
        ("{{ m | tojson(indent=1) }}", '{\n "items": 5\n}'),
        ("{{ 'a b' | wordwrap(1) | indent(2) }}|{{ '-'.join('a b'.split()) }}", "a\n  b|a-b"),
        ("{{ 1 < 2 < 3 and 'k' in rows[0] and 3 in l }}", True),
        ("{{ s.__class__ }}{{ s['upper'] }}{{ l | attr('append') }}{{ range.__globals__ }}", ""),
    ],
)
def test_value(source, expected):
    value = compile_jinja(source).value(DATA)
    assert (value, type(value)) == (expected, type(expected))


def test_json_is_escaped_by_context():
    source = '{"a": "{{ s }}", "b": {{ s }}, "c": {{ l | tojson }}, '
    source += '"d": [{% for x in l %}"{{ x }}",{% endfor %}0]}'
    expected = {"a": 'a"b', "b": 'a"b', "c": [3, 1], "d": ["3", "1", 0]}
    assert json.loads(compile_jinja(source, "json").render(DATA)) == expected


def test_json_refuses_blocks_that_hide_their_values():
    with pytest.raises(TemplateError, match="cannot be escaped"):
        compile_jinja('{"a": "{% filter upper %}{{ s }}{% endfilter %}"}', "json")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{% if s %}", "endif"),
        ("{{ s | uper }}", 'did you mean "upper"'),
        ("{% include 'other' %}", "not supported"),
        ("{{ 1e999 }}", "not finite"),
        ("{{ 'nan' | float }}", "not finite"),
        ("{{ 1 / 0 }}", "division by zero"),
        ("{{ l.append(1) }}", "append"),
    ],
)
def test_error_gives_its_line(source, cause):
    with pytest.raises(TemplateError, match=cause) as caught:
        compile_jinja("one\n" + source).render(DATA)
    assert caught.value.line == 2


def test_lone_surrogate_is_never_made():
    template = compile_jinja("{{ '%c' % 55296 }}")
    for run in (template.render, template.value):
        with pytest.raises(TemplateError, match="Unicode"):
            run({})
