import pytest

from lcdata.catalog.fields import Field, input_checker, object_schema
from lcdata.errors import InputError


def check(value, wired=False, **field):
    return input_checker("node", {"f": Field(**field)})({"f": value, "extra": 1}, wired)


@pytest.mark.parametrize(
    ("type", "given", "expected"),
    [
        ("int", "3", 3),
        ("integer", 3.0, 3),
        ("int", " 9007199254740993 ", 9007199254740993),
        ("number", "1.5", 1.5),
        ("string", 1000000, "1000000"),
        ("string", False, "false"),
        ("bool", "True", True),
        ("array", '["a"]', ["a"]),
        ("object", '{"a": 1}', {"a": 1}),
        ("[][]int", '[["1"], [2]]', [[1], [2]]),
        ("any", "3", "3"),
        ("[]message", [{"role": "user", "content": 7}], [{"role": "user", "content": "7"}]),
    ],
)
def test_lossless_conversions_happen_and_undeclared_inputs_pass(type, given, expected):
    assert repr(check(given, type=type)) == repr({"f": expected, "extra": 1})


@pytest.mark.parametrize(
    ("type", "given", "message"),
    [
        ("int", 3.5, '"f": expected an integer, got 3.5'),
        ("int", True, "expected an integer"),
        ("int", "007", "expected an integer"),
        ("int", "9007199254740993.0", "expected an integer"),
        ("number", "NaN", "expected a number"),
        ("number", "1,5", "expected a number"),
        ("bool", 1, "expected a boolean"),
        ("string", ["a"], "expected a string"),
        ("array", "a,b", "expected an array"),
        ("[]int", [1, "x"], r'"f\[1\]": expected an integer'),
        ("[]message", [{"role": "bot", "content": ""}], r'"f\[0\].role": expected one of'),
    ],
)
def test_other_values_are_errors_that_name_the_field(type, given, message):
    with pytest.raises(InputError, match=message):
        check(given, type=type)


def test_null_is_absent():
    assert check(None) == {"extra": 1}
    assert check(None, default=0, required=True)["f"] == 0
    with pytest.raises(InputError, match='"f" is required'):
        check(None, required=True)


def test_enum_is_checked_after_conversion():
    assert check("2", type="int", enum=[1, 2])["f"] == 2
    with pytest.raises(InputError, match=r"one of \[1,2\], got 3"):
        check(3, type="int", enum=[1, 2])


def test_a_step_may_give_a_list_to_a_string_field():
    assert check(["a"], wired=True, type="string")["f"] == '["a"]'


def test_a_schema_hides_secret_defaults():
    fields = {"token": Field(type="string", default="abc"), "n": Field(type="[]int", required=True)}
    assert object_schema(fields) == {
        "type": "object",
        "properties": {"token": {"type": "string"}, "n": {"type": "array", "items": {"type": "integer"}}},
        "required": ["n"],
    }
