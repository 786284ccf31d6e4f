"""Gives each column one type, and one way of writing it. Where two ways fit and differ, it does not guess."""

from typing import NamedTuple

from lcdata.errors import StepError
from lcdata.executors.document.cells import (
    Cell,
    Parser,
    Value,
    boolean_parsers,
    date_parsers,
    number_parsers,
    text_of,
)
from lcdata.executors.document.messages import Options

_ALIASES = {"int": "integer", "bool": "boolean"}
_EXPECTED = {
    "number": "a number",
    "integer": "a whole number",
    "boolean": "true or false",
    "date": 'a date (format the cell as one, or set the node\'s "date_format")',
}

# A column's values under each convention that reads all of it: a decimal mark, or an order of day and month.
Readings = dict[str, list[Value]]


class Column(NamedTuple):
    name: str
    cells: list[Cell]
    row_numbers: list[int]

    def describe(self, index: int) -> str:
        return f'row {self.row_numbers[index]}, column "{self.name}": "{text_of(self.cells[index]):.60}"'


def convert(columns: list[Column], options: Options, usual_decimal: str) -> list[list[Value]]:
    """Return each column's values. Raises StepError for a cell that is ambiguous or of the wrong type."""
    readings = [_readings(column, options) for column in columns]
    # A column that only one convention fits shows which one the file uses.
    shown = {convention for one in readings if len(one) == 1 for convention in one}
    return [_choose(column, one, shown, usual_decimal) for column, one in zip(columns, readings, strict=True)]


def _readings(column: Column, options: Options) -> Readings:
    declared = _ALIASES.get(written := options.columns.get(column.name, ""), written)
    numbers = number_parsers(options.decimal, bool(declared))
    kinds = {
        "number": numbers,
        "integer": {mark: _only_whole(parse) for mark, parse in numbers.items()},
        "date": date_parsers(options.date_format),
        "boolean": boolean_parsers(bool(declared)),
    }
    if declared != "string":
        for kind in [declared] if declared else ["number", "date", "boolean"]:
            attempts = {name: _parse_until_misfit(parse, column.cells) for name, parse in kinds[kind].items()}
            if fitting := {name: one for name, one in attempts.items() if len(one) == len(column.cells)}:
                return fitting
            if declared:
                misfit = column.describe(max(map(len, attempts.values())))
                raise StepError(f"{misfit} is not {_EXPECTED[kind]}", "input")
    return {"": [text_of(cell) or None for cell in column.cells]}


def _only_whole(parse: Parser) -> Parser:
    return lambda cell: value if isinstance(value := parse(cell), int) else None


def _parse_until_misfit(parse: Parser, cells: list[Cell]) -> list[Value]:
    values: list[Value] = []
    for cell in cells:
        if (value := None if cell is None else parse(cell)) is None and cell is not None:
            break
        values.append(value)
    return values


def _choose(column: Column, readings: Readings, shown: set[str], usual_decimal: str) -> list[Value]:
    first, *others = readings.values()
    if not others or first == others[0]:
        return first
    if len(known := shown & readings.keys()) == 1:
        return readings[known.pop()]
    if usual_decimal in readings and not known and not any("," in text_of(cell) for cell in column.cells):
        return readings[usual_decimal]
    index = next(index for index, value in enumerate(first) if value != others[0][index])
    key, choices = "decimal" if "." in readings else "date_format", '" or "'.join(readings)
    raise StepError(
        f"{column.describe(index)} may be {first[index]} or {others[0][index]}; "
        f'set the node\'s "{key}" to "{choices}"',
        "input",
    )
