import json
import re
from pathlib import Path

import pytest

from lcdata.templates import budget, compile_template
from lcdata.templates.functions import ARITY

PAGE = (Path(__file__).parents[2] / "docs" / "templates.md").read_text(encoding="utf-8")
DATA = json.loads(re.search(r"```json\n(.*?)```", PAGE, re.DOTALL)[1])
TABLE = PAGE.partition("| Template | Escaping | Result |\n|---|---|---|\n")[2].partition("\n\n")[0]


@pytest.mark.parametrize("row", TABLE.split("\n"))
def test_example_gives_the_documented_result(row):
    source, escape, result = re.fullmatch(r"\| `(.*)` \| (\w+) \| `(.*)` \|", row).groups()
    assert compile_template(source.replace("\\|", "|"), escape).render(DATA) == result


def test_every_function_and_limit_is_documented():
    assert [name for name in ARITY if not re.search(f"`{name}[` ]", PAGE)] == []
    for limit in (budget.MAX_STEPS, budget.MAX_CHARACTERS, budget.MAX_BITS):
        assert f"| {limit:,}" in PAGE
