from datetime import date, datetime, time, timedelta

import pytest

from tests.documents import excel

ROWS = [
    {"invoice": 1001, "vendor": "Müller, Söhne", "date": "2026-01-15", "total": 1234.5},
    {"invoice": 1002, "vendor": "Acme", "date": "2026-02-03", "total": 99},
]
COLUMNS = {"invoice": "int", "vendor": "string", "date": "date", "total": "number"}
CLEAN = 'invoice,vendor,date,total\n1001,"Müller, Söhne",2026-01-15,1234.50\n1002,Acme,2026-02-03,99\n'
GERMAN = "invoice;vendor;date;total\n1001;Müller, Söhne;15.01.2026;1.234,50\n1002;Acme;03.02.2026;99,00\n"
CELLS = [
    list(COLUMNS),
    [1001, "Müller, Söhne", date(2026, 1, 15), 1234.5],
    [1002, "Acme", datetime(2026, 2, 3), 99.0],
]
SAVED = {
    "clean": CLEAN,
    "semicolons": GERMAN,
    "bom": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "unicode text": GERMAN.replace(";", "\t").encode("utf-16"),
    "separator line": "sep=|\n" + GERMAN.replace(";", "|"),
    "title": "Invoices, first quarter\n\n" + GERMAN,
    "padded title": "Invoices,,,\nExported,2026-03-01,,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "empty column": CLEAN.replace("\n", ",\n"),
    "spaces": CLEAN.replace(",", ", ").replace(",  ", ",\xa0").replace("ü", "u\u0308"),
    "american": CLEAN.replace("2026-01-15", "1/15/26")
    .replace("2026-02-03", "2/3/26")
    .replace("1234.50", '"1,234.50"'),
    "british": CLEAN.replace("2026-01-15", "15/01/2026").replace("2026-02-03", "3 Feb 2026"),
    "french": GERMAN.replace("1.234,50", "1\u202f234,5"),
    "full width": CLEAN.replace("99", "９９"),
    "excel": excel(data=CELLS),
    "excel title": excel(data=[[], [None, "Invoices"], [], *([None, *row] for row in CELLS)]),
    "excel notes": excel(notes=[["Read me"], ["Amounts are net"]], data=[CELLS[0], [], *CELLS[1:]], empty=[]),
    "excel text": excel(data=[line.split(";") for line in GERMAN.splitlines()]),
}


@pytest.mark.parametrize("columns", [{}, COLUMNS], ids=["detected", "declared"])
@pytest.mark.parametrize("name", SAVED)
def test_a_table_as_people_save_it_gives_the_clean_rows(read, name, columns):
    content = read(SAVED[name], columns=columns, expects_rows=bool(columns))
    assert (content.rows, content.columns) == (ROWS, list(COLUMNS))


def test_an_encoding_applies_only_to_a_file_that_is_not_unicode(read, refusal):
    assert '"encoding"' in refusal(GERMAN.encode("cp1252"))
    for encoding in ("cp1252", "utf-8", "utf-16"):
        assert read(GERMAN.encode(encoding), encoding="windows-1252").rows == ROWS


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["01234", "99999"], None),
        (["+4930123", "+15550100"], None),
        (["4111111111111111", "1"], None),
        (["12E3", "1"], None),
        (["1.2.10", "1.3.11"], None),
        (["12", "n/a"], None),
        (["2026-01-15", "2026-02-30"], None),
        (["-0.5", "", "1.5E+03"], [-0.5, None, 1500]),
        (["1.234", "2"], [1.234, 2]),
        (["TRUE", "false"], [True, False]),
        (["1/15/2026 2:30 PM", "2026-01-15 14:30"], ["2026-01-15T14:30:00"] * 2),
    ],
)
def test_a_column_is_converted_only_if_nothing_is_lost(read, cells, values):
    rows = read("n,value\n" + "".join(f"1,{cell}\n" for cell in cells)).rows
    assert [row["value"] for row in rows] == (values or cells)


def test_excel_cells(read):
    cells = [0.1 + 0.2, True, datetime(2026, 1, 15, 9, 30), time(9, 30), timedelta(hours=30)]
    (row,) = read(excel(data=[list("abcde"), cells])).rows
    assert list(row.values()) == [0.3, True, "2026-01-15T09:30:00", "09:30:00", "30:00:00"]


@pytest.mark.parametrize(
    ("content", "message", "fix", "row"),
    [
        (
            "a,b\nx,01/02/2026",
            'row 2, column "b": "01/02/2026" may be 2026-02-01 or 2026-01-02',
            {"date_format": "%m/%d/%Y"},
            {"a": "x", "b": "2026-01-02"},
        ),
        ("a;b\nx;1.234", '"1.234" may be 1.234 or 1234', {"decimal": ","}, {"a": "x", "b": 1234}),
        ('a,b\nx,"1,234"', '"1,234" may be 1234 or 1.234', {"decimal": "."}, {"a": "x", "b": 1234}),
        ("x,1\ny,2", "row 1 holds values", {"header_row": 0}, {"column_1": "x", "column_2": 1}),
        (
            "a,b,\nx,y,z",
            "may be in row 1 or in row 2",
            {"header_row": 1},
            {"a": "x", "b": "y", "column_3": "z"},
        ),
        ("a,b\n,kg\nx,1\ny,2", '"kg" is text above numbers', {"header_row": 2}, {"column_1": "x", "kg": 1}),
        (
            excel(old=[["a", "b"], [1, 2]], new=[["a", "b"], [3, 4]]),
            'several sheets: "old", "new"',
            {"sheet": "new"},
            {"a": 3, "b": 4},
        ),
    ],
    ids=range(7),
)
def test_what_is_ambiguous_is_refused_with_the_key_that_settles_it(read, refusal, content, message, fix, row):
    found = refusal(content)
    assert message in found and f'"{next(iter(fix))}"' in found
    assert read(content, **fix).rows[0] == row


def test_one_column_shows_how_to_read_another(read):
    (row,) = read("a;b;c;d\n1.234;0,5;01/02/2026;31/01/2026").rows
    assert row == {"a": 1234, "b": 0.5, "c": "2026-02-01", "d": "2026-01-31"}


def test_declared_columns_are_chosen_named_and_typed_as_declared(read):
    columns = {"zip_code": "string", "count": "int", "paid": "bool"}
    content = read("PAID,Note,Zip Code,Count\nyes,x,12345,007", columns=columns)
    assert content.rows == [{"zip_code": "12345", "count": 7, "paid": True}]


def test_every_column_gets_a_name_of_its_own(read):
    assert read(",a,a,2026\n0,x,y,5").rows == [{"column_1": 0, "a": "x", "a_2": "y", "2026": 5}]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CLEAN.replace('"', ""), {}, "row 2 has 5 fields, but the header in row 1 has 4"),
        (CLEAN.replace('e",', "e,"), {"format": "csv"}, "a quote that is not closed"),
        (CLEAN.replace("99", "n/a"), {"columns": COLUMNS}, 'row 3, column "total": "n/a" is not a number'),
        (CLEAN, {"columns": {"total": "int"}}, '"1234.50" is not a whole number'),
        (CLEAN.replace("2026-01-15", "46037"), {"columns": COLUMNS}, '"46037" is not a date'),
        (CLEAN, {"columns": {"sum": "number"}}, 'no column "sum"; row 1 has "invoice", "vendor"'),
        (CLEAN, {"header_row": 9}, "row 9"),
        (CLEAN, {"max_rows": 1}, "more than 1 rows (max_rows)"),
        (SAVED["excel"], {"sheet": "Data"}, 'no sheet "Data"'),
        (excel(empty=[]), {}, "is empty"),
    ],
    ids=range(10),
)
def test_a_refusal_names_the_place(refusal, content, options, message):
    assert message in refusal(content, **options)
