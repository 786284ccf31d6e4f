"""The readable text of a web page."""

import io

import trio

from lcdata._core.imports import importing

_UNREAD = {"script", "style", "noscript", "template", "svg", "iframe", "select"}
_INLINE = {"a", "abbr", "b", "bdi", "cite", "code", "del", "em", "font", "i", "ins", "kbd", "label", "mark"}
_INLINE |= {"q", "s", "samp", "small", "span", "strong", "sub", "sup", "time", "tt", "u", "var", "wbr"}
_BLOCK = 16_000


class _Text:
    """The parser's target. No tree is built, so a page costs only its text."""

    def __init__(self) -> None:
        self._text = io.StringIO()
        self._separator = ""  # what goes before the next word: nothing, a space or a line break
        self._unread = self._preformatted = 0

    def start(self, tag: str, attributes: object) -> None:
        self._edge(tag, 1)

    def end(self, tag: str) -> None:
        self._edge(tag, -1)

    def data(self, text: str) -> None:
        # In blocks, because one call on a long text would keep the GIL from the event loop.
        for start in () if self._unread else range(0, len(text), _BLOCK):
            block = text[start : start + _BLOCK]
            first, *others = block.split("\n") if self._preformatted else [block]
            self._write(first)
            for line in others:
                self._separator = "\n"
                self._write(line)

    def close(self) -> str:
        return self._text.getvalue()

    def _write(self, line: str) -> None:
        if line[:1].isspace():
            self._separator = self._separator or " "
        if words := " ".join(line.split()):
            self._text.write(self._separator + words if self._text.tell() else words)
            self._separator = " " if line[-1].isspace() else ""

    def _edge(self, tag: str, change: int) -> None:
        self._unread += change * (tag in _UNREAD)
        self._preformatted += change * (tag == "pre")
        if tag not in _INLINE:
            self._separator = (self._separator or " ") if tag in ("td", "th", "img") else "\n"


async def text_of_page(html: str) -> str:
    """One line for each block of the page."""

    def parse() -> str:
        with importing("lxml.etree"):
            from lxml import etree

        parser = etree.HTMLParser(target=_Text(), huge_tree=True)
        for start in range(0, len(html), _BLOCK):
            trio.from_thread.check_cancelled()
            parser.feed(html[start : start + _BLOCK])
        text: str = parser.close()
        return text

    return await trio.to_thread.run_sync(parse) if html.strip() else ""
