"""The list of results that Brave and SearXNG both return."""

import html
import re

from msgspec import Struct

from lcdata.providers.protocols import Found

# Only the tags that mark a match, since a snippet about `vector<int>` must keep its words.
_HIGHLIGHT = re.compile(r"(?i)</?(?:strong|b|em|i|mark|span)(?: [^<>]{0,200})?>")


class _Result(Struct):
    url: str | None = None
    title: str | None = None
    description: str | None = None  # Brave's name for the snippet
    content: str | None = None  # SearXNG's


class WebResults(Struct):
    results: list[_Result]
    unresponsive_engines: list[list[str]] = []

    def first(self, count: int) -> list[Found]:
        linked = [result for result in self.results if result.url][:count]
        return [
            Found(_plain_text(r.title), r.url or "", _plain_text(r.description or r.content)) for r in linked
        ]


def _plain_text(text: str | None) -> str:
    return " ".join(html.unescape(_HIGHLIGHT.sub("", text or "")).split())
