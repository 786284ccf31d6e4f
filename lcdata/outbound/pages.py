"""The readable text of a web page."""

import trio

from lcdata.imports import importing

_UNREAD = {"script", "style", "noscript", "template", "svg", "iframe", "select"}
_INLINE = {"a", "abbr", "b", "bdi", "cite", "code", "del", "em", "font", "i", "ins", "kbd", "label", "mark"}
_INLINE |= {"q", "s", "samp", "small", "span", "strong", "sub", "sup", "time", "tt", "u", "var", "wbr"}
_BLOCK = 16_000


class _Text:
    """The parser's target. No tree is built, so a page costs only its text."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._unread = self._preformatted = 0

    def start(self, tag: str, attributes: object) -> None:
        self._edge(tag, 1)

    def end(self, tag: str) -> None:
        self._edge(tag, -1)

    def data(self, text: str) -> None:
        if not self._unread:
            self._pieces.append(text if self._preformatted else text.replace("\n", " "))

    def close(self) -> str:
        lines = (" ".join(line.split()) for line in "".join(self._pieces).split("\n"))
        return "\n".join(filter(None, lines))

    def _edge(self, tag: str, change: int) -> None:
        self._unread += change * (tag in _UNREAD)
        self._preformatted += change * (tag == "pre")
        if tag not in _INLINE:
            self._pieces.append(" " if tag in ("td", "th", "img") else "\n")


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
