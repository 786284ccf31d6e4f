"""Tells a file's format by its content, since an upload has no name and a name may be wrong."""

import codecs
import csv
import io
import re
from collections import Counter
from itertools import dropwhile, islice
from zipfile import ZipFile

from lcdata.errors import StepError
from lcdata.executors.document.messages import Format, Options

_SUPPORTED = "PDF, Word (.docx), HTML, text, CSV or Excel"
_ZIP_MEMBERS: dict[str, Format] = {
    "word/document.xml": "word",
    "word/document2.xml": "word",
    "xl/workbook.xml": "excel",
    "xl/workbook.bin": "excel",
}
_SUFFIXES: dict[str, Format] = {".csv": "csv", ".tsv": "csv", ".md": "text", ".html": "html", ".htm": "html"}
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"  # Office's format until 2007, and since then that of its locked files
_IMAGES = (b"\x89PNG", b"\xff\xd8\xff", b"GIF87a", b"GIF89a", b"II*\0", b"MM\0*")
_PDF = re.compile(rb"(\xef\xbb\xbf)?\s*%PDF-")
_HTML = re.compile(
    r"\s*(<\?xml[^>]*>\s*)?<(!doctype html|!--|html|head|body|meta|title|div|table|p|h1)(?![\w:@])", re.I
)
_MARKDOWN_RULE = re.compile(r"\| ?:?---")
_UTF16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_SAMPLE_CHARACTERS, _SAMPLE_ROWS = 100_000, 200


def format_of(data: bytes, options: Options) -> Format:
    """Return the file's format. Raises StepError if it is none of ours, or not the node's."""
    if not data or data.isspace():
        raise StepError("the document is empty", "input")
    if (found := _binary_format(data, options)) is None:
        if options.format in ("pdf", "word", "excel"):
            raise StepError(f'the node\'s "format" is "{options.format}", but the document is text', "input")
        found = options.format or _text_format(data, options)
    if options.format not in (None, found):
        raise StepError(f'the node\'s "format" is "{options.format}", but the document is {found}', "input")
    if options.expects_rows and found not in ("csv", "excel"):
        raise StepError(f"the node reads rows from CSV or Excel, but the document is {found}", "input")
    return found


def _binary_format(data: bytes, options: Options) -> Format | None:
    if _PDF.match(data):
        return "pdf"
    if data.startswith(b"PK\x03\x04"):
        return _zip_format(data, options)
    if data.startswith(_COMPOUND_FILE):
        if "EncryptedPackage".encode("utf-16-le") in data:
            raise StepError("the document is locked with a password; send a copy without one", "input")
        if "WordDocument".encode("utf-16-le") in data:
            raise StepError("the document is in Word's old .doc format; save it as .docx or PDF", "input")
        return "excel"
    if data.startswith(_IMAGES):
        raise StepError("the document is an image, which has no text; run OCR on it first", "input")
    has_nulls = data.count(0, 0, 1000) > 2 and not data.startswith(_UTF16) and "16" not in options.encoding
    if has_nulls or data.startswith(b"{\\rtf"):
        raise StepError(f"the document is not {_SUPPORTED}", "input")
    return None


def _zip_format(data: bytes, options: Options) -> Format:
    archive = ZipFile(io.BytesIO(data))
    if (size := sum(member.file_size for member in archive.infolist()) / 10**6) > options.max_unpacked_mb:
        raise StepError(
            f"the document unpacks to {size:.1f} MB, more than {options.max_unpacked_mb:g} (max_unpacked_mb)",
            "limit",
        )
    for name in _ZIP_MEMBERS.keys() & archive.namelist():
        return _ZIP_MEMBERS[name]
    raise StepError(f"the document is a ZIP archive, but not {_SUPPORTED}", "input")


def _text_format(data: bytes, options: Options) -> Format:
    head = data[:_SAMPLE_CHARACTERS].decode("utf-16" if data.startswith(_UTF16) else "utf-8-sig", "replace")
    if _HTML.match(head):
        return "html"
    if options.expects_rows:
        return "csv"
    if options.suffix in _SUFFIXES:
        return _SUFFIXES[options.suffix]
    if options.suffix == ".txt" or head.lstrip().startswith(("{", "[", "<")):
        return "text"
    delimiter, agreeing, rows = guess_delimiter(head)
    if (delimiter == "|" and _MARKDOWN_RULE.search(head)) or _is_prose(head, delimiter):
        return "text"
    return "csv" if agreeing >= max(2, rows / 2) else "text"


def _is_prose(text: str, delimiter: str) -> bool:
    """A space follows each delimiter, and the lines after the first that has one are not all alike."""
    lines = list(dropwhile(lambda line: delimiter not in line, filter(str.strip, text.splitlines())))
    if re.search(rf"{re.escape(delimiter)}\S", text) or delimiter == "\t":
        return False
    return (
        len(
            {len(row) for row in csv.reader(lines[:_SAMPLE_ROWS], delimiter=delimiter, skipinitialspace=True)}
        )
        > 1
    )


def guess_delimiter(text: str) -> tuple[str, int, int]:
    """Return the delimiter that splits most rows alike, how many it does, and how many were looked at.

    csv.Sniffer is misled by a title above the table, and by decimal commas.
    """
    guesses = []
    for delimiter in "\t;,|":  # the first wins a tie: a comma is the likeliest to be part of a value
        lines = io.StringIO(text[:_SAMPLE_CHARACTERS], newline="")
        rows = islice(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), _SAMPLE_ROWS)
        widths = [len(row) for row in rows if row]
        agreeing = max(Counter(width for width in widths if width > 1).values(), default=0)
        guesses.append((delimiter if agreeing else ",", agreeing, len(widths)))
    return max(guesses, key=lambda guess: guess[1])


def decode_text(data: bytes, options: Options) -> str:
    """Return the text, with \\n for each line end. `encoding` applies only to a file that is not Unicode."""
    encodings = ["utf-16"] if data.startswith(_UTF16) else ["utf-8-sig", options.encoding]
    if "16" in options.encoding:  # without a byte order mark, it would pass for UTF-8
        encodings.reverse()
    for encoding in filter(None, encodings):
        try:
            return io.TextIOWrapper(io.BytesIO(data), encoding).read().replace("\0", "")
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
    raise StepError(
        f"line {line} of the document is not {options.encoding or 'UTF-8'}; save it as UTF-8, or set the "
        'node\'s "encoding", such as "windows-1252" for Excel\'s CSV in Western Europe and the Americas',
        "input",
    )
