import pytest

from lcdata.errors import TemplateError
from lcdata.templates import budget, compile_jinja, compile_template

OVER = "steps|characters|bits|too deep|width"


@pytest.fixture
def small_budget(monkeypatch):
    monkeypatch.setattr(budget, "MAX_STEPS", 200_000)
    monkeypatch.setattr(budget, "MAX_CHARACTERS", 5_000_000)


def test_large_string_fits():
    data = {"a": "a" * 30_000_000}
    assert compile_template("{{.a}}").value(data) is data["a"]
    assert len(compile_template("x{{.a}}").render(data)) == 30_000_001
    assert len(compile_template('{"a": "{{.a | upper}}"}', "json").render(data)) == 30_000_009
    assert len(compile_jinja("x{{ a }}").render(data)) == 30_000_001


def test_long_loop_fits():
    data = {"rows": [{"id": 1}] * 100_000}
    go = compile_template('{{range $i, $r := .rows}}{{if $i}},{{end}}{{printf "%d" $r.id}}{{end}}')
    jinja = compile_jinja("{% for r in rows %}{% if not loop.first %},{% endif %}{{ r.id }}{% endfor %}")
    assert go.render(data) == jinja.render(data) == ",".join("1" * 100_000)


def test_endless_loop_ends_under_the_real_budget():
    with pytest.raises(TemplateError, match="4,000,000 steps"):
        compile_template("{{range 1000000000000}}{{end}}").render({})


def test_repeated_reference_is_bounded_on_the_fast_path():
    with pytest.raises(TemplateError, match="characters"):
        compile_template("{{.a}}" * 1000).render({"a": "a" * 10_000_000})


@pytest.mark.usefixtures("small_budget")
@pytest.mark.parametrize(
    "source",
    [
        "{{range 9999}}{{range 9999}}{{end}}{{end}}",
        "{{range 9999}}{{$.s}}{{end}}",
        "{{$x := .s}}{{range 99}}{{$x = print $x $x}}{{end}}",
        "{{$x := `\\`}}{{range 99}}{{$x = toJSON $x}}{{end}}",
        "{{$x := 3}}{{range 99}}{{$x = mul $x $x}}{{end}}",
        '{{printf "%999999999d" 1}}',
        '{{printf "%.999999999f" 1}}',
        '{{replace .s "a" .s}}',
        '{{join (split .s "") .s}}',
        '{{range 9999}}{{if contains $.s "b"}}{{end}}{{end}}',
    ],
)
def test_go_template_work_is_bounded(source):
    with pytest.raises(TemplateError, match=OVER):
        compile_template(source).render({"s": "a" * 100_000})


@pytest.mark.usefixtures("small_budget")
@pytest.mark.parametrize(
    "source",
    [
        "{% for a in s %}{% for b in s %}{% endfor %}{% endfor %}",
        "{% for a in s %}{% for b in s if false %}{% endfor %}{% endfor %}",
        "{{ 'a' * 10000000000 }}",
        "{{ [s] * 100000 }}",
        "{{ 9 ** (9 ** 9) }}",
        "{{ 'a' | center(10000000000) }}",
        "{{ 'a'.zfill(10000000000) }}",
        "{{ 'a\nb' | indent(10000000000) }}",
        "{{ '%10000000000d' % 1 }}",
        "{{ '%*d' | format(10000000000, 1) }}",
        "{{ '{:10000000000}'.format(1) }}",
        "{{ '{:{}}'.format(1, 10000000000) }}",
        "{{ s | replace('a', s) }}",
        "{{ s.join(s) }}",
        "{{ [1] | batch(10000000000, 0) }}",
        "{{ [1] | slice(10000000000) }}",
        "{{ [1] | tojson(10000000000) }}",
        "{{ 1 | round(-10000000000) }}",
        "{{ ['a'] | map('center', 10000000000) }}",
        "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
        "{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(50) }}",
        "{% set a = s %}" + "{% set a = a ~ a %}" * 50,
        "{% set a = s %}" + "{% set a = a + a %}" * 50,
        "{% set a = [1] %}" + "{% set a = a + a %}" * 50,
        "{% set a = s %}" + "{% set a %}{{ a }}{{ a }}{% endset %}" * 50,
        "{% set a = 1 %}" + "{% set a = [a, a] %}" * 50,
        "{% set a = 1 %}" + "{% set a = namespace(x=a, y=a) %}" * 50,
    ],
    ids=lambda source: source[:60],
)
def test_jinja_template_work_is_bounded(source):
    template = compile_jinja(source)
    with pytest.raises(TemplateError, match=OVER):
        template.render({"s": "a" * 100_000})


@pytest.mark.parametrize(
    ("build", "source"),
    [
        (compile_template, "{{" + "(" * 5000 + "1" + ")" * 5000 + "}}"),
        (compile_template, "{{if 1}}" * 5000 + "{{end}}" * 5000),
        (compile_template, "{{1" + " | not" * 5000 + "}}"),
        (compile_jinja, "{{" + "(" * 5000 + "1" + ")" * 5000 + "}}"),
        (compile_jinja, "{% for a in b %}" * 30 + "{% endfor %}" * 30),
    ],
    ids=range(5),
)
def test_deep_nesting_is_a_located_error(build, source):
    with pytest.raises(TemplateError, match="deep"):
        build(source)
