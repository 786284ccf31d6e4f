"""The ways in which people write numbers, dates and truth values in a cell."""

import math
import re
from collections.abc import Callable
from datetime import date, datetime, time
from functools import partial

Cell = str | int | float | bool | date | None
Value = str | int | float | bool | None
Parser = Callable[[Cell], Value]  # gives None for a cell that it cannot read

_MAX_DIGITS = 15  # a longer number is an identifier, and would lose digits in a spreadsheet or in JavaScript
_NUMBERS = {
    mark: re.compile(
        rf"-?(?P<whole>0|[1-9][0-9]*|"
        rf"[1-9][0-9]{{0,2}}(?P<group>[{group} '’])[0-9]{{3}}((?P=group)[0-9]{{3}})*|)"
        rf"(?P<fraction>[{mark}][0-9]+)?(?P<exponent>[eE][-+][0-9]{{1,3}}|(?(fraction)[eE][0-9]{{1,3}}|(?!)))?"
    )
    for mark, group in (".,", ",.")
}
_TO_ASCII = str.maketrans("０１２３４５６７８９．，－−\u202f", "0123456789.,-- ")
_BOOLEANS = {"true": True, "false": False}
_DECLARED_BOOLEANS = _BOOLEANS | {"yes": True, "no": False, "1": True, "0": False}
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?")
_DATE_AND_TIME = re.compile(r"(.{6,20}?)(?:,? (\d\d?:\d\d(?::\d\d)?(?: [AP]M)?))?", re.I)
_SHORT_DOTTED_DATE = re.compile(r"\d\d\.\d\d\.\d\d")  # 1.2.10 is a version
_PLAIN_DATES = (
    "%Y/%m/%d",
    "%d.%m.%Y",
    "%d %b %Y",
    "%d %B %Y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%d-%b-%Y",
    "%d-%b-%y",
)
_ORDERED_DATES: dict[str, tuple[str, ...]] = {
    "%d/%m/%Y": ("%d/%m/%Y", "%d/%m/%y", "%d-%m-%Y", *_PLAIN_DATES),
    "%m/%d/%Y": ("%m/%d/%Y", "%m/%d/%y", "%m-%d-%Y", *_PLAIN_DATES),
}


def whole(number: float) -> int | float:
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def text_of(cell: Cell) -> str:
    if isinstance(cell, datetime) and cell.time() == time() and not cell.tzinfo:
        cell = cell.date()
    if isinstance(cell, date):
        return cell.isoformat()
    return "" if cell is None else str(cell).lower() if isinstance(cell, bool) else str(cell)


def number_parsers(mark: str, declared: bool = False) -> dict[str, Parser]:
    """Return a parser for each possible decimal mark. In a `declared` column, +5 and 007 count too."""
    return {one: partial(_parse_number, one, declared) for one in mark or _NUMBERS}


def _parse_number(mark: str, declared: bool, cell: Cell) -> Value:
    if not isinstance(cell, str):
        return cell if isinstance(cell, int | float) and not isinstance(cell, bool) else None
    text = cell if cell.isascii() else cell.translate(_TO_ASCII)
    if declared:
        text = re.sub(r"^\+?0*(?=[0-9])", "", text)
    if not (match := _NUMBERS[mark].fullmatch(text)) or not (match["whole"] or match["fraction"]):
        return None
    if len(re.sub(r"\D", "", match["whole"])) > _MAX_DIGITS:
        return None
    number = float(text.replace(match["group"] or " ", "").replace(mark, "."))
    return whole(number) if math.isfinite(number) else None


def boolean_parsers(declared: bool = False) -> dict[str, Parser]:
    words = _DECLARED_BOOLEANS if declared else _BOOLEANS
    return {"": lambda cell: words.get(text_of(cell).lower())}


def date_parsers(date_format: str) -> dict[str, Parser]:
    """Return a parser for each order of day and month that is possible."""
    orders = _ORDERED_DATES
    if date_format:
        orders = {date_format: (date_format, *_ORDERED_DATES.get(date_format, ()))}
    return {name: partial(_parse_date, formats) for name, formats in orders.items()}


def _parse_date(formats: tuple[str, ...], cell: Cell) -> Value:
    if isinstance(cell, date):
        return text_of(cell)
    text = text_of(cell)
    if _ISO_DATE.fullmatch(text):
        try:
            return text_of(datetime.fromisoformat(text))
        except ValueError:
            return None
    if moment := _strptime(text, formats[:1]):
        return text_of(moment)
    if not (match := _DATE_AND_TIME.fullmatch(text)):
        return None
    day = _strptime(match[1], (*formats, "%d.%m.%y") if _SHORT_DOTTED_DATE.fullmatch(match[1]) else formats)
    clock = _strptime(match[2] or "0:00", ("%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p"))
    return text_of(datetime.combine(day, clock.time())) if day and clock else None


def _strptime(text: str, formats: tuple[str, ...]) -> datetime | None:
    for format in formats:
        try:
            return datetime.strptime(text, format)
        except ValueError:
            continue
    return None


def is_value(cell: Cell) -> bool:
    """Tell whether the cell holds a number, a date or a truth value, and so is hardly a column's name."""
    parsers = number_parsers("") | date_parsers("") | boolean_parsers()
    return any(parse(cell) is not None for parse in parsers.values())
