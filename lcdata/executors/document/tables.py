"""Finds the header among a sheet's rows, and makes a record of each row below it."""

import re
from collections import Counter
from typing import NamedTuple

from lcdata.errors import StepError
from lcdata.executors.document.cells import Cell, Value, is_value, text_of
from lcdata.executors.document.columns import Column, convert
from lcdata.executors.document.messages import Options

HEADER_SEARCH_ROWS = 50
_YEAR = re.compile(r"(19|20)\d\d")


class Row(NamedTuple):
    number: int  # as a spreadsheet shows it, so empty rows count
    cells: list[Cell]

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count(None)

    def at(self, index: int) -> Cell:
        return self.cells[index] if index < len(self.cells) else None


def too_many_rows(options: Options) -> StepError:
    return StepError(f"the table has more than {options.max_rows} rows (max_rows)", "limit")


def read_table(
    rows: list[Row], options: Options, usual_decimal: str
) -> tuple[list[str], list[dict[str, Value]]]:
    """Return the columns' names and the records. None of `rows` is empty. Raises StepError."""
    if not rows:
        raise StepError("the document is empty", "input")
    header = find_header(rows, options)
    body = [row for row in rows if row.number > header.number]
    if len(body) > options.max_rows:
        raise too_many_rows(options)
    for row in body:
        if any(cell is not None for cell in row.cells[len(header.cells) :]):
            raise StepError(
                f"row {row.number} has {len(row.cells)} fields, but the header in row {header.number} has "
                f"{len(header.cells)}; put quotes around a value that holds the delimiter",
                "input",
            )
    positions, numbers = _positions(header, body), [row.number for row in body]
    if options.columns:
        by_key = {_key(text_of(header.cells[index])): index for index in reversed(positions.values())}
        positions = {name: by_key[_key(name)] for name in options.columns}
    columns = [Column(name, [row.at(index) for row in body], numbers) for name, index in positions.items()]
    if not options.columns and options.header_row is None:
        _reject_second_header(columns)
    values = convert(columns, options, usual_decimal)
    return list(positions), [
        dict(zip(positions, record, strict=True)) for record in zip(*values, strict=True)
    ]


def find_header(rows: list[Row], options: Options) -> Row:
    """Return the row of column names, below any title. Raises StepError if that is not clear."""
    candidates = rows[:HEADER_SEARCH_ROWS]
    if options.header_row == 0:
        width = max(len(row.cells) for row in rows)
        used = (any(row.at(index) is not None for row in rows) for index in range(width))
        candidates = [Row(0, [f"column_{n}" if is_used else None for n, is_used in enumerate(used, 1)])]
    elif options.header_row:
        candidates = [row for row in rows if row.number == options.header_row]
        if not candidates:
            raise StepError(f'row {options.header_row}, the node\'s "header_row", is empty', "input")
    if options.columns:
        return _header_with(list(options.columns), candidates)
    return _guess_header(candidates) if options.header_row is None else candidates[0]


def _header_with(names: list[str], rows: list[Row]) -> Row:
    def missing(row: Row) -> list[str]:
        keys = {_key(text_of(cell)) for cell in row.cells}
        return [name for name in names if _key(name) not in keys]

    if absent := missing(header := min(rows, key=lambda row: (len(missing(row)), -row.filled))):
        found = ", ".join(f'"{text_of(cell)}"' for cell in header.cells if cell is not None)
        raise StepError(
            f'the table has no column "{absent[0]}"; row {header.number} has {found:.500}', "input"
        )
    return next(row for row in rows if not missing(row))


def _guess_header(rows: list[Row]) -> Row:
    """The header is the first of the fullest rows, unless that holds values and so a column has no name."""
    fullest = max(rows, key=lambda row: row.filled)
    above = [row for row in rows if row.number < fullest.number and row.filled * 2 > fullest.filled]
    named = [row for row in above if _holds_names(row)]
    if not _holds_names(fullest):
        if len(named) == 1 or (named and named[0].filled > max(row.filled for row in named[1:])):
            return named[0]
        doubt = f"row {fullest.number} holds values, and no row above it clearly names the columns"
    elif not named or above[-1].number + 1 < fullest.number:
        return fullest
    else:
        doubt = f"the columns' names may be in row {named[0].number} or in row {fullest.number}"
    raise StepError(f'{doubt}; set the node\'s "header_row" (0 if there is none) or "columns"', "input")


def _holds_names(row: Row) -> bool:
    return not any(is_value(cell) and not _YEAR.fullmatch(text_of(cell)) for cell in row.cells)


def _reject_second_header(columns: list[Column]) -> None:
    """Raise StepError for a row such as one of units, which would turn every column into text."""
    if any(is_value(column.cells[0]) for column in columns if column.cells):
        return
    for column in columns:
        below = [cell for cell in column.cells[1:HEADER_SEARCH_ROWS] if cell is not None]
        if len(below) > 1 and column.cells[0] is not None and all(map(is_value, below)):
            raise StepError(
                f"{column.describe(0)} is text above numbers or dates, like a unit or a second header; "
                'remove the row, or set the node\'s "header_row"',
                "input",
            )


def _positions(header: Row, body: list[Row]) -> dict[str, int]:
    """Give each column a name of its own, and leave out those with neither a name nor a value."""
    positions: dict[str, int] = {}
    repeats: Counter[str] = Counter()
    for index, cell in enumerate(header.cells):
        if cell is not None or any(row.at(index) is not None for row in body):
            name = written = " ".join(text_of(cell).split()) or f"column_{index + 1}"
            while name in positions:
                repeats[written] += 1
                name = f"{written}_{repeats[written] + 1}"
            positions[name] = index
    return positions


def _key(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())
