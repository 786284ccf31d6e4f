import pytest

from lcdata.templates import compile_jinja, compile_template


def dotted(template):
    return [".".join(path) for path in template.references]


@pytest.mark.parametrize(
    ("source", "paths"),
    [
        ("{{.a.b}} {{$.c}} {{.a.b}}", ["a.b", "c"]),
        ("{{with .a}}{{.b}}{{$.c}}{{else}}{{.d}}{{end}}", ["a", "a.b", "c", "d"]),
        ('{{index . "my-step" "x"}} {{(index .a "k").y}}', ["my-step.x", "a.k.y"]),
        ('{{index .a "k" 0 "z"}} {{index .b .c}}', ["a.k", "b", "c"]),
        ("{{range $v := .a}}{{.b}}{{$v.c}}{{$.d}}{{else}}{{.e}}{{end}}", ["a", "d", "e"]),
        ("{{toJSON .}}", [""]),
        ("{{range .a}}{{toJSON $}}{{end}}", ["a", ""]),
        ("{{$x := .a}}{{$x.b}}", ["a", "a.b"]),
        ("{{$x := .a}}{{$x = .b}}{{$x.c}}", ["a", "b"]),
        ("{{with fromJSON .a}}{{.b}}{{end}}", ["a"]),
    ],
)
def test_go_paths_from_the_root(source, paths):
    assert dotted(compile_template(source)) == paths


@pytest.mark.parametrize(
    ("source", "paths"),
    [
        ("{{ a.b['c-d'] }} {{ e[f].g }}", ["a.b.c-d", "e", "f"]),
        (
            "{% for k, v in a.b.items() %}{{ v.x }}{{ loop.index }}{{ c }}{% endfor %}{{ v.y }}",
            ["a.b", "c", "v.y"],
        ),
        ("{% set x = a %}{{ x.b }}{{ range(3) }}", ["a"]),
    ],
)
def test_jinja_paths_from_the_root(source, paths):
    assert dotted(compile_jinja(source)) == paths


@pytest.mark.parametrize(
    ("source", "reference"),
    [
        ("{{ .a.b }}", ("a", "b")),
        ("{{$.a}}", ("a",)),
        ('{{index . "my-step" "x"}}', ("my-step", "x")),
        ("{{.a}} ", None),
        ("{{.a | trim}}", None),
        ("{{index .a 0}}", None),
    ],
)
def test_reference_is_set_for_a_lone_path(source, reference):
    assert compile_template(source).reference == reference


@pytest.mark.parametrize("build", [compile_template, compile_jinja])
def test_constant_means_no_actions(build):
    assert [build(source).constant for source in ("", "a } b", "{{1}}")] == [True, True, False]
