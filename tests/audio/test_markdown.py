import pytest

from lcdata.audio.markdown import spoken_text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("**Sam**!", "Sam!"),
        ("*a* _b_ __c__ ***d*** ~~e~~", "a b c d e"),
        ("**Opened here.", "Opened here."),
        ("## Title ##", "Title"),
        ("> - [x] done", "done"),
        ("* item", "item"),
        ("See [the *docs*](https://a.test/x_(y)) ![a cat](c.png).", "See the docs a cat."),
        ("Run `a * b_ | c` now", "Run a * b_ | c now"),
        ("<https://a.test/b>", "https://a.test/b"),
        ("| Name | Age |", "Name, Age"),
        (r"5 \* 3", "5 * 3"),
        ("one\n  two", "one two"),
    ],
)
def test_markup_is_dropped(text, expected):
    assert spoken_text(text) == expected


@pytest.mark.parametrize(
    "text",
    ["2 * 3", "2*3", "2**8", "snake_case", "a < b", "a < b > c", "-5 degrees", "#1 in C#", "1. One", "a[0]"],
)
def test_what_only_looks_like_markup_survives(text):
    assert spoken_text(text) == text


def test_a_tag_is_kept_whole():
    assert spoken_text('<voice name="_a_*">*Hi*.') == '<voice name="_a_*">Hi.'


def test_a_dash_in_the_middle_of_a_line_is_no_bullet():
    assert spoken_text("- 5 is less", starts_line=False) == "- 5 is less"


@pytest.mark.parametrize("text", ["", "---", "* * *", "```python", "|:--|--:|", "...", "🙂", "<break/>"])
def test_nothing_to_pronounce_gives_nothing(text):
    assert spoken_text(text) == ""
