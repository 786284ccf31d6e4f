"""Reads CSV and Excel files into rows of cells, of which `tables` makes records."""

import csv
import datetime
import io
import re
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress

from lcdata.errors import StepError, did_you_mean
from lcdata.executors.document.cells import Cell, text_of, whole
from lcdata.executors.document.formats import decode_text, guess_delimiter
from lcdata.executors.document.messages import Content, Options
from lcdata.executors.document.tables import HEADER_SEARCH_ROWS, Row, find_header, read_table, too_many_rows

_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?\n', re.I)  # Excel obeys it, and does not count it as a row


def read_csv(data: bytes, options: Options) -> Content:
    text = body = decode_text(data, options)
    if text.startswith("```"):
        raise StepError("the document starts with a Markdown code fence; remove the lines with ```", "input")
    if declared := _SEPARATOR_LINE.match(text):
        body = text[declared.end() :]
    delimiter = options.delimiter or (declared[1] if declared else guess_delimiter(body)[0])
    csv.field_size_limit(sys.maxsize)
    lines = csv.reader(io.StringIO(body), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        rows = _filled_rows(lines, options)
    except csv.Error as error:
        raise StepError(
            f'the CSV has a quote that is not closed, or not doubled as "", at or before line '
            f"{lines.line_num} ({error})",
            "input",
        ) from None
    # Where the decimal mark is a comma, spreadsheets separate by something else.
    columns, records = read_table(rows, options, usual_decimal="." if delimiter == "," else "")
    return Content(format="csv", text=text.strip(), rows=records, columns=columns)


def read_excel(data: bytes, options: Options) -> Content:
    from python_calamine import CalamineWorkbook, PasswordError, SheetTypeEnum, SheetVisibleEnum

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    except PasswordError:
        raise StepError("the workbook is locked with a password; send a copy without one", "input") from None
    if options.sheet and options.sheet not in book.sheet_names:
        hint = did_you_mean(options.sheet, book.sheet_names) or f"; it has {_quoted(book.sheet_names)}"
        raise StepError(f'the workbook has no sheet "{options.sheet}"{hint}', "input")
    visible = [
        sheet.name
        for sheet in book.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    ]
    sheets = {
        name: _filled_rows(book.get_sheet_by_name(name).to_python(skip_empty_area=False), options)
        for name in ([options.sheet] if options.sheet else visible)
    }
    rows = _only_table({name: rows for name, rows in sheets.items() if rows}, options)
    columns, records = read_table(rows, options, usual_decimal=".")
    text = "\n".join("\t".join(map(text_of, row.cells)).rstrip() for row in rows)
    return Content(format="excel", text=text, rows=records, columns=columns)


def _only_table(sheets: dict[str, list[Row]], options: Options) -> list[Row]:
    """Return the rows of the one sheet that holds a table, passing over those with notes."""
    tables = []
    for name, rows in sheets.items():
        with suppress(StepError):
            if options.columns:
                find_header(rows, options)
                tables.append(name)
            elif sum(row.filled > 1 for row in rows) > 1:
                tables.append(name)
    if len(tables) > 1 or (not tables and len(sheets) > 1 and not options.columns):
        names = _quoted(tables or sheets)
        raise StepError(f'the workbook has several sheets: {names}; set the node\'s "sheet"', "input")
    return sheets[tables[0]] if tables else max(sheets.values(), key=len, default=[])


def _filled_rows(lines: Iterable[Sequence[object]], options: Options) -> list[Row]:
    rows = []
    for number, line in enumerate(lines, 1):
        if line.count("") < len(line) and (row := Row(number, [_cell(value) for value in line])).filled:
            rows.append(row)
            if len(rows) > options.max_rows + HEADER_SEARCH_ROWS:
                raise too_many_rows(options)
    return rows


def _cell(value: object) -> Cell:
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value.replace("\xa0", " ")).strip() or None
    if isinstance(value, float):
        return whole(float(f"{value:.15g}"))  # Excel's precision: its 0.1 + 0.2 is 0.3
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
        return f"{'-' * (value.days < 0)}{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    return value if isinstance(value, int | datetime.date) else str(value)


def _quoted(names: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)
