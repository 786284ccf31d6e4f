import json
from pathlib import Path

import pytest

from lcdata.errors import TemplateError
from lcdata.templates import compile_template

ORACLE = json.loads(Path(__file__).with_name("go_cases.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("case", ORACLE["cases"], ids=lambda case: case["template"])
def test_agrees_with_go(case):
    if case.get("error") == "parse":
        with pytest.raises(TemplateError):
            compile_template(case["template"])
        return
    template = compile_template(case["template"])
    if "error" in case:
        with pytest.raises(TemplateError):
            template.render({"input": ORACLE["input"]})
    else:
        assert template.render({"input": ORACLE["input"]}) == case["text"]
