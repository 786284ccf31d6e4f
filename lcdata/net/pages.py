"""The readable text of a web page."""

import io

import trio

from lcdata._core.imports import importing

_SKIPPED_TAGS = {"script", "style", "noscript", "template", "svg", "iframe", "select"}
_INLINE_TAGS = {
    "a", "abbr", "b", "bdi", "cite", "code", "del", "em", "font", "i", "ins", "kbd", "label", "mark",
    "q", "s", "samp", "small", "span", "strong", "sub", "sup", "time", "tt", "u", "var", "wbr",
}  # fmt: skip
_BLOCK_CHARACTERS = 16_000


class _TextCollector:
    """An lxml parser target that collects text. It builds no tree, so memory use is that of the text."""

    def __init__(self) -> None:
        self._text = io.StringIO()
        self._separator = ""  # what goes before the next word: nothing, a space or a line break
        self._skip_depth = self._pre_depth = 0

    def start(self, tag: str, attributes: object) -> None:
        self._on_tag(tag, 1)

    def end(self, tag: str) -> None:
        self._on_tag(tag, -1)

    def data(self, text: str) -> None:
        # In blocks, because one call on a long text would keep the GIL from the event loop.
        for start in () if self._skip_depth else range(0, len(text), _BLOCK_CHARACTERS):
            block = text[start : start + _BLOCK_CHARACTERS]
            first, *others = block.split("\n") if self._pre_depth else [block]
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

    def _on_tag(self, tag: str, change: int) -> None:
        self._skip_depth += change * (tag in _SKIPPED_TAGS)
        self._pre_depth += change * (tag == "pre")
        if tag not in _INLINE_TAGS:
            self._separator = (self._separator or " ") if tag in ("td", "th", "img") else "\n"


async def text_of_page(html: str) -> str:
    """Return the readable text of an HTML page, with one line for each block element."""

    def parse() -> str:
        with importing("lxml.etree"):
            from lxml import etree

        parser = etree.HTMLParser(target=_TextCollector(), huge_tree=True)
        for start in range(0, len(html), _BLOCK_CHARACTERS):
            trio.from_thread.check_cancelled()
            parser.feed(html[start : start + _BLOCK_CHARACTERS])
        text: str = parser.close()
        return text

    return await trio.to_thread.run_sync(parse) if html.strip() else ""
