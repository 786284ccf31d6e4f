"""Loopback doubles of the search services. Each refuses what the real one refuses.

async with Brave(pages=[...]).serving() as double:  # or Searxng, or Wikipedia
    double.credentials  # the keys of an environment that lead here
    double.server       # from tests.loopback: url, requests, connections, wait_closed()
"""

from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import trio

from tests.doubles.speech import RefusedError, require
from tests.loopback import serve

KEY = "key-of-the-search-double"
PAGES = [(f"Page {n}", f"https://example.com/{n}", f"Text {n}") for n in range(30)]


@dataclass
class Double:
    pages: list = field(default_factory=lambda: PAGES)  # (title, url, snippet), for any query
    delay: float = 0
    refusals: list = field(default_factory=list)  # (status, message[, headers]) for the next requests

    @asynccontextmanager
    async def serving(self):
        async with serve(self._handle) as self.server:
            yield self

    async def _handle(self, request, reply):
        await trio.sleep(self.delay)
        try:
            if self.refusals:
                raise RefusedError(*self.refusals.pop(0))
            await reply.send(self.answer(request))
        except RefusedError as refusal:
            status, message, *headers = refusal.args
            await reply.send(self.error(status, message), status, *headers)


class Brave(Double):
    @property
    def credentials(self):
        return {"braveKey": KEY, "braveBaseUrl": self.server.url}

    def error(self, status, message):
        return {"type": "ErrorResponse", "error": {"status": status, "detail": message}}

    def answer(self, request):
        require((request.method, request.path) == ("GET", "/res/v1/web/search"), 404, "Not found")
        token = request.headers.get("x-subscription-token")
        require(token == KEY, 422, "The provided subscription token is invalid.")
        query, count = request.query.get("q", ""), int(request.query.get("count", 20))
        fits = 0 < len(query) <= 400 and len(query.split()) <= 50 and 1 <= count <= 20
        require(fits, 422, "Unable to validate request parameter(s)")
        results = [{"title": t, "url": url, "description": text} for t, url, text in self.pages[:count]]
        return {"type": "search"} | ({"web": {"results": results}} if results else {})


@dataclass
class Searxng(Double):
    serves_json: bool = True
    failed_engines: list = field(default_factory=list)  # [name, reason]

    @property
    def credentials(self):
        return {"searxngEndpoint": self.server.url}

    def error(self, status, message):
        return f"<!doctype html><title>{status} {message}</title>"

    def answer(self, request):
        if request.path == "/healthz":
            return "OK"
        require(request.path == "/search", 404, "Not Found")
        if request.query.get("format") != "json":
            return "<!doctype html><title>SearXNG</title>"
        require(self.serves_json, 403, "Forbidden")
        require(request.query.get("q"), 400, "No query")
        results = [{"title": title, "url": url, "content": text} for title, url, text in self.pages]
        return {"query": request.query["q"], "results": results, "unresponsive_engines": self.failed_engines}


@dataclass
class Wikipedia(Double):
    replies: list = field(
        default_factory=list
    )  # bodies for the next searches; its own errors have status 200

    @property
    def credentials(self):
        return {"wikipediaBaseUrl": self.server.url}

    def error(self, status, message):
        return {"error": {"code": str(status), "info": message}}

    def answer(self, request):
        asked = request.query
        require(request.path == "/w/api.php", 404, "no such page")
        require("python" not in request.headers.get("user-agent", "python"), 403, "set a user agent")
        wanted = {"action": "query", "generator": "search", "format": "json", "formatversion": "2"}
        require(
            wanted.items() <= asked.items() and asked["gsrsearch"] and "explaintext" in asked,
            400,
            "bad parameters",
        )
        if self.replies:
            return self.replies.pop(0)
        pages = [
            {"pageid": n, "ns": 0, "title": title, "index": n, "extract": text, "fullurl": url}
            for n, (title, url, text) in enumerate(self.pages[: int(asked["gsrlimit"])], 1)
        ]
        return {"batchcomplete": True} | ({"query": {"pages": pages[::-1]}} if pages else {})
