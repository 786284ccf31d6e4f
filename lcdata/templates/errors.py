"""Template errors. Code that handles values raises ValueError, and its caller adds the source position."""

from typing import NamedTuple

from lcdata.errors import TemplateError

RENDER_ERRORS = (ValueError, TypeError, ArithmeticError, RecursionError)


class Position(NamedTuple):
    source: str
    offset: int

    def error(self, cause: str | Exception) -> TemplateError:
        line = self.source.count("\n", 0, self.offset) + 1
        return TemplateError(explain(cause), line, self.offset - self.source.rfind("\n", 0, self.offset))


def explain(cause: str | Exception) -> str:
    if isinstance(cause, RecursionError):
        return "the nesting or recursion is too deep; flatten it"
    if isinstance(cause, UnicodeError):
        return "the text is not valid Unicode; remove the stray byte or lone surrogate"
    return str(cause)[:500].encode(errors="replace").decode()


def require_unicode(source: str) -> None:
    try:
        source.encode()
    except UnicodeEncodeError as error:
        raise Position(source, error.start).error(error) from None
