import random
import re

import apsw
import pytest

from lcdata.errors import StepError
from lcdata.sql.placeholders import bind
from lcdata.sql.values import by_name

COMMON = [
    "'?'",
    "'it''s $1 ?'",
    '"a?$2"',
    "-- ? $1 '\n",
    "/* ? $3 ' */",
    "a$1",
    "'100%s'",
    "'IN (?)'",
    "::int",
]
NOISE = {
    "sqlite": [*COMMON, "`?`", "[$1?]", r"'\'"],
    "postgres": [*COMMON, "$$ ? ' $1 $$", "$a$ $$ ? $a$", r"E'\' ?'", r"'\'", "/* /* ? */ $1 */", "?|", "?&"],
    "mysql": [*COMMON, "`?`", r"'\' ?'", r'"\" $1"', "# ? $1 '\n", "5 % 2"],
}


def inlined(sql, driver, values):
    """The query with each value written in its place, as <value>."""
    if driver == "mysql":
        return sql % {f"p{n}": f"<{value}>" for n, value in enumerate(values, 1)}
    mark = r"(?<=  )\$(\d+)(?= )" if driver == "postgres" else r":p(\d+)"
    return re.sub(mark, lambda found: f"<{values[int(found[1]) - 1]}>", sql)


@pytest.mark.parametrize("driver", NOISE)
def test_each_placeholder_gets_its_value_and_nothing_else_changes(driver):
    chance = random.Random(7)
    for _ in range(1000):
        params = chance.sample(range(100, 999), chance.randint(1, 12))
        order, numbered = list(range(len(params))), chance.random() < 0.5
        if numbered:
            order = chance.sample(order, len(order)) + chance.choices(order, k=2)
        written, expected = ["SELECT"], ["SELECT"]
        for index in order:
            noise = chance.choices(NOISE[driver], k=chance.randint(0, 3))
            written += [*noise, f"${index + 1}" if numbered else "?"]
            expected += [*noise, f" <{params[index]}> "]
        sql, values = bind(" ".join(written), driver, params)
        assert inlined(sql, driver, values) == " ".join(expected)


def test_expanded_lists_select_what_python_would():
    chance, db = random.Random(11), apsw.Connection(":memory:")
    db.execute("CREATE TABLE t (n); INSERT INTO t VALUES (0), (1), (2), (3), (4), (5)")
    for _ in range(300):
        some, others = (chance.sample(range(6), chance.randint(0, 5)) for _ in range(2))
        least = chance.randrange(6)
        query = "SELECT n FROM t WHERE n in(?) AND n>=?AND n NOT /* ? */ IN (\n? )"
        sql, values = bind(query, "sqlite", [some, least, others])
        found = {n for (n,) in db.execute(sql, by_name(values))}
        assert found == {n for n in some if n >= least} - set(others)


def test_a_question_mark_is_an_operator_beside_a_number_or_with_no_parameters():
    assert bind("SELECT a ? $1", "postgres", ["k"]) == ("SELECT a ?  $1 ", ["k"])
    assert bind("SELECT a ? 'k'", "postgres", []) == ("SELECT a ? 'k'", [])


@pytest.mark.parametrize(
    ("query", "message"),
    [("?, ?", "uses parameter 2"), ("$0", "uses parameter 0"), ("'$1'", "does not use parameter 1")],
)
def test_a_wrong_number_of_parameters_is_refused(query, message):
    with pytest.raises(StepError, match=message):
        bind(query, "postgres", [1])
