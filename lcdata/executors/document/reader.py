"""The child process. Its input is one line of `Options` and then the file, and its output is JSON."""

import os
import resource
import sys
from contextlib import suppress

import msgspec

from lcdata.errors import StepError, missing_extra
from lcdata.executors.document import prose, sheets
from lcdata.executors.document.formats import decode_text, format_of
from lcdata.executors.document.messages import MEMORY_LIMIT_MB, REFUSED, Content, Options, Refusal

_READERS = {
    "pdf": prose.read_pdf,
    "word": prose.read_word,
    "html": prose.read_html,
    "text": lambda data, options: prose.paged("text", decode_text(data, options).split("\f"), options),
    "csv": sheets.read_csv,
    "excel": sheets.read_excel,
}


def read(data: bytes, options: Options) -> Content:
    """Return what the file holds. Raises StepError."""
    format = None
    try:
        return _READERS[format := format_of(data, options)](data, options)
    except StepError as error:
        if format == "csv" and not (options.format or options.expects_rows or options.suffix == ".csv"):
            raise StepError(
                f'{error}. If the document is no table, set "format" to "text"', error.code
            ) from None
        raise
    except ModuleNotFoundError:
        raise missing_extra("documents", "a document node") from None
    except MemoryError:
        raise StepError(f"the document needs more than {MEMORY_LIMIT_MB} MB of memory", "limit") from None
    except Exception as error:  # the libraries raise many kinds for a damaged file
        if "limit exceeded" in str(error):
            raise StepError(f"the workbook is too large: {error}", "limit") from None
        raise StepError(f"the document is damaged or incomplete: {error!s:.200}", "input") from None


def main() -> int:
    # Nobody reads the libraries' warnings, which would fill the pipe.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # the limit is already lower, or the system has none
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_LIMIT_MB * 10**6,) * 2)
    options = msgspec.json.decode(sys.stdin.buffer.readline(), type=Options)
    reply: Content | Refusal
    try:
        reply = read(sys.stdin.buffer.read(), options)
    except StepError as error:
        reply = Refusal(str(error), error.code)
    sys.stdout.buffer.write(msgspec.json.encode(reply))
    return REFUSED if isinstance(reply, Refusal) else 0


if __name__ == "__main__":
    sys.exit(main())
