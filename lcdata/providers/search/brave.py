"""Web search by Brave and by SearXNG, and search in Wikipedia."""

import html
import re

from msgspec import Struct

from lcdata.errors import StepError
from lcdata.net import Response
from lcdata.providers.hosted import Hosted
from lcdata.providers.protocols import Found

_BRAVE_CHARACTERS, _BRAVE_WORDS, _BRAVE_COUNT = 400, 50, 20
_LONGEST_WAIT = 600
_WIKIPEDIA_QUERY = {
    "action": "query",
    "format": "json",
    "formatversion": 2,
    "generator": "search",
    "prop": "extracts|info",
    "inprop": "url",
    "exintro": 1,
    "explaintext": 1,
    "exsentences": 3,
}
_WIKIPEDIA_BUSY = ("cirrussearch-too-busy-error", "ratelimited")
# Only the tags that mark a match, since a snippet about `vector<int>` must keep its words.
_HIGHLIGHT = re.compile(r"(?i)</?(?:strong|b|em|i|mark|span)(?: [^<>]{0,200})?>")


class _Result(Struct):
    url: str | None = None
    title: str | None = None
    description: str | None = None  # Brave's name for the snippet
    content: str | None = None  # SearXNG's


class _Results(Struct):
    results: list[_Result]
    unresponsive_engines: list[list[str]] = []

    def first(self, count: int) -> list[Found]:
        linked = [result for result in self.results if result.url][:count]
        return [Found(_plain(r.title), r.url or "", _plain(r.description or r.content)) for r in linked]


class _BraveReply(Struct):
    web: _Results | None = None


def _plain(text: str | None) -> str:
    return " ".join(html.unescape(_HIGHLIGHT.sub("", text or "")).split())


class BraveSearcher(Hosted):
    title = "Brave Search"
    required = "brave_key"
    free_path = "/"

    def base_url(self) -> str:
        return self.env.brave_base_url or "https://api.search.brave.com"

    async def search(self, query: str, count: int) -> list[Found]:
        if len(query) > _BRAVE_CHARACTERS or len(query.split()) > _BRAVE_WORDS:
            raise StepError(
                f"the query has {len(query)} characters and {len(query.split())} words; "
                f"Brave Search takes at most {_BRAVE_CHARACTERS} and {_BRAVE_WORDS}, so shorten it",
                "input",
            )
        # The key goes with a search only, so that warming cannot be charged.
        headers = {"x-subscription-token": self.env.brave_key, "accept": "application/json"}
        params = {"q": query, "count": min(count, _BRAVE_COUNT), "text_decorations": "false"}
        reply = await self.ask(_BraveReply, "GET", "/res/v1/web/search", headers=headers, params=params)
        return reply.web.first(count) if reply.web else []

    def explain(self, response: Response, body: str) -> StepError:
        error = super().explain(response, body)
        if response.status == 429 and error.retry_after is None:
            # These list the plan's quotas in step: one for each second, then one for each month.
            limits, left, resets = (
                map(int, re.findall(r"\d{1,12}", response.headers.get(f"x-ratelimit-{name}", "")))
                for name in ("limit", "remaining", "reset")
            )
            quotas = zip(limits, left, resets, strict=False)
            error.retry_after = max((reset for limit, rest, reset in quotas if limit and not rest), default=1)
            error.transient = error.retry_after <= _LONGEST_WAIT
        return error


class SearxngSearcher(Hosted):
    title = "SearXNG"
    required = "searxng_endpoint"
    free_path = "/healthz"

    def base_url(self) -> str:
        return self.env.searxng_endpoint.rstrip("/").removesuffix("/search")

    async def search(self, query: str, count: int) -> list[Found]:
        reply = await self.ask(_Results, "GET", "/search", params={"q": query, "format": "json"})
        if reply.unresponsive_engines and not reply.results:
            faults = self.shown(", ".join(": ".join(fault) for fault in reply.unresponsive_engines))
            raise StepError(
                f"SearXNG found nothing, and some of its engines failed ({faults:.300})",
                "provider",
                transient=True,
            )
        return reply.first(count)

    def explain(self, response: Response, body: str) -> StepError:
        if response.status == 403:
            body = 'it does not serve JSON; add "json" to search.formats in its settings.yml'
        return super().explain(response, body)


class _Article(Struct):
    title: str
    index: int = 0  # its rank
    extract: str = ""
    fullurl: str = ""


class _Articles(Struct):
    pages: list[_Article] = []


class _Fault(Struct):
    code: str = ""
    info: str = ""


class _WikipediaReply(Struct):
    query: _Articles | None = None
    batchcomplete: bool | str | None = None  # all that there is if nothing was found
    error: _Fault | None = None  # comes with status 200


class WikipediaSearcher(Hosted):
    """Each result's description is the start of its article."""

    title = "Wikipedia"

    def base_url(self) -> str:
        return self.env.wikipedia_base_url or "https://en.wikipedia.org"

    def headers(self) -> dict[str, str]:
        return {"user-agent": "lcdata (a pipeline engine)"}  # it refuses a library's default

    async def warm(self, model: str = "", voice: str = "") -> None:
        """It needs no key, so nobody has asked for a connection to it until a run does."""

    async def search(self, query: str, count: int) -> list[Found]:
        params = _WIKIPEDIA_QUERY | {"gsrsearch": query[:300], "gsrlimit": min(count, 20)}
        reply = await self.ask(_WikipediaReply, "GET", "/w/api.php", params=params)
        if reply.error is not None:
            raise StepError(
                f"Wikipedia refused the search: {self.shown(reply.error.info or reply.error.code):.300}",
                "provider",
                transient=reply.error.code in _WIKIPEDIA_BUSY,
            )
        if reply.query is None and reply.batchcomplete is None:
            raise self.unexpected("JSON that is no search result")
        ranked = sorted(reply.query.pages if reply.query else [], key=lambda page: page.index)[:count]
        return [Found(page.title, page.fullurl, " ".join(page.extract.split())) for page in ranked]
