import random
import threading
from urllib.parse import quote, quote_plus

import pytest
import trio

from lcdata._core.offload import compute
from lcdata.errors import TemplateError
from lcdata.templates import compile_jinja, compile_template, printing

TEXT = 'É "a"/b\n' * 40_000
DATA = {
    "text": TEXT,
    "floats": [1.0, 2.5, "3.0]"] * 10_000,
    "object": {f"{n:05}": n for n in reversed(range(25_000))},
    "json": str([1] * 100_000),
}


def render(template, data):
    return template.render(data), threading.current_thread() is not threading.main_thread()


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (compile_template("<{{.text}}>"), f"<{TEXT}>"),
        (compile_template("http://h/?q={{.text}}", "url"), "http://h/?q=" + quote(TEXT, safe="")),
        (compile_template("{{.text}}", "form"), quote_plus(TEXT)),
        (compile_template("{{lower .text}}{{upper .text}}"), TEXT.lower() + TEXT.upper()),
        (compile_template('{{len (replace .text "a" "bb")}}'), str(len(TEXT) + 40_000)),
        (compile_template("{{.floats}}"), "[" + ",".join(['1,2.5,"3.0]"'] * 10_000) + "]"),
        (compile_template("{{range .object}}{{.}},{{end}}"), "".join(f"{n}," for n in range(25_000))),
        (compile_template("{{len (fromJSON .json)}}"), "100000"),
        (compile_template("{{range 50000}}{{end}}"), ""),
        (compile_jinja("{% for n in range(20000) %}{% endfor %}"), ""),
        (compile_jinja("{{ text | trim }}"), TEXT.strip()),
    ],
    ids=range(11),
)
async def test_a_large_render_moves_to_a_thread(template, expected):
    assert await compute(render, template, DATA) == (expected, True)


@pytest.mark.parametrize("template", [compile_template("{{upper .a}}"), compile_jinja("{{ a | upper }}")])
async def test_a_small_render_stays_on_the_event_loop(template):
    assert await compute(render, template, {"a": "x"}) == ("X", False)


@pytest.mark.parametrize(
    "template",
    [
        compile_template("{{range 1000000000000}}{{end}}"),
        compile_jinja("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}"),
    ],
)
async def test_a_cancel_stops_a_render_before_its_budget_does(template):
    with trio.move_on_after(0.01) as scope:
        await compute(template.render, {})
    assert scope.cancelled_caught


@pytest.mark.parametrize("seed", range(3))
def test_split_and_replace_in_pieces_agree_with_one_call(seed, monkeypatch):
    monkeypatch.setattr(printing, "PIECE", 8)
    rng = random.Random(seed)
    split, replace = compile_template("{{split .text .old}}"), compile_template('{{replace .text .old "-"}}')
    for _ in range(300):
        text, old = ("".join(rng.choices("aab", k=rng.randrange(size))) for size in (60, 5))
        data = {"text": text, "old": old}
        assert split.value(data) == (text.split(old) if text and old else list(text))
        assert replace.value(data) == text.replace(old, "-")


async def test_a_value_that_repeats_a_shared_part_is_not_printed_without_end(monkeypatch):
    monkeypatch.setattr(printing, "MAX_CHARACTERS", 1_000_000)
    with pytest.raises(TemplateError, match="characters"):
        await compute(compile_template("{{.a}}").render, {"a": [TEXT] * 1_000_000})
