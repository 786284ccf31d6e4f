import pytest

from lcdata._core.resources import ResourceCache
from lcdata.config.credentials import Environment
from lcdata.errors import StepError
from lcdata.providers.search.brave import BraveSearcher
from tests.doubles.search import KEY, PAGES, Brave, Searxng, Wikipedia
from tests.providers.hosted import project_with, run

both = pytest.mark.parametrize("service", [Brave, Searxng])


async def search(root, service, query="trio", **keys):
    async with service.serving() as double:
        return (await run(root, double.credentials, {"type": "search", **keys}, {"query": query}))[0]


@both
async def test_results_are_plain_text(tmp_path, service):
    pages = [
        ("Q&amp;A", "https://example.com/?a=1&copy=2", "It&#x27;s <strong>a</strong>\n vector<int> &lt;b&gt;")
    ]
    double = service(pages=[*pages, ("Bare", "https://example.com/bare", None)])
    record = await search(tmp_path, double, " C++ &\n 你好 ")
    assert record.output == {
        "results": [
            {
                "title": "Q&A",
                "url": "https://example.com/?a=1&copy=2",
                "description": "It's a vector<int> <b>",
            },
            {"title": "Bare", "url": "https://example.com/bare", "description": ""},
        ],
        "count": 2,
    }
    assert double.server.requests[0].query["q"] == "C++ & 你好"


@pytest.mark.parametrize(("service", "asked", "given"), [(Brave, 3, 3), (Searxng, 3, 3), (Brave, 25, 20)])
async def test_search_count(tmp_path, service, asked, given):
    assert (await search(tmp_path, service(), search_count=asked)).output["count"] == given


@both
async def test_nothing_found_is_no_error(tmp_path, service):
    assert (await search(tmp_path, service(pages=[]))).output == {"results": [], "count": 0}


@pytest.mark.parametrize(
    ("own", "usual", "asked"), [("", "", "brave"), ("", "searxng", "searxng"), ("brave", "searxng", "brave")]
)
async def test_the_node_chooses_then_the_environment_then_the_key(tmp_path, own, usual, asked):
    async with Searxng().serving() as searxng, Brave().serving() as brave:
        credentials = brave.credentials | searxng.credentials | {"defaults": {"search": {"provider": usual}}}
        await run(tmp_path, credentials, {"type": "search", "search_provider": own}, {"query": "trio"})
    assert (len(brave.server.requests), len(searxng.server.requests)) == (
        asked == "brave",
        asked == "searxng",
    )


async def test_with_no_provider_it_says_so(tmp_path):
    async with project_with(tmp_path, {}, {"type": "search"}) as project:
        record = await project.run("it", {"query": "trio"})
        body = project._runtime.workspace.newest.node("it").body
        [need] = await body.needs(project._runtime.services, project.env)
    assert (record.error_code, need.fatal) == ("missing_credentials", False)
    assert "no search provider is set" in need.message
    assert need.message in record.error


def test_an_unknown_provider_is_found_at_load(problems):
    assert 'did you mean "searxng"' in problems({"type": "search", "search_provider": "searx"})


@pytest.mark.parametrize(
    ("query", "code"),
    [("a" * 400, None), ("a " * 50, None), ("a" * 401, "input"), ("a " * 51, "input"), (" ", "empty_input")],
    ids=range(5),
)
async def test_a_query_that_brave_would_refuse_is_not_sent(tmp_path, query, code):
    record = await search(tmp_path, double := Brave(), query)
    assert (record.error_code or None, len(double.server.requests)) == (code, code is None)


@pytest.mark.parametrize(
    ("limit", "left", "wait", "transient"),
    [("1, 2000", "0, 5", 2, True), ("1, 2000", "0, 0", 90000, False), ("50, 0", "0, 0", 2, True)],
)
async def test_braves_quotas_say_whether_to_wait(limit, left, wait, transient):
    headers = {"x-ratelimit-limit": limit, "x-ratelimit-remaining": left, "x-ratelimit-reset": "2, 90000"}
    shared = ResourceCache()
    async with Brave(refusals=[(429, "Request rate limit exceeded", headers)]).serving() as double:
        env = Environment(brave_key=KEY, brave_base_url=double.server.url)
        with pytest.raises(StepError, match="rate limit") as caught:
            await BraveSearcher(env, shared).search("trio", 1)
        await shared.aclose()
    assert (caught.value.retry_after, caught.value.transient) == (wait, transient)


async def test_searxng_without_json_says_what_to_change(tmp_path):
    assert 'add "json" to search.formats' in (await search(tmp_path, Searxng(serves_json=False))).error


async def test_searxng_whose_engines_failed_has_not_found_nothing(tmp_path):
    failed = [["duckduckgo", "CAPTCHA"]]
    assert "duckduckgo: CAPTCHA" in (await search(tmp_path, Searxng(pages=[], failed_engines=failed))).error
    assert (await search(tmp_path, Searxng(failed_engines=failed))).output["count"] == 10


async def look_up(root, double, query="trio", **keys):
    return await search(root, double, query, search_provider="wikipedia", **keys)


@pytest.mark.parametrize(("there", "asked", "given"), [(30, 3, 3), (30, 25, 20), (0, 3, 0)])
async def test_wikipedia_gives_its_articles_by_rank(tmp_path, there, asked, given):
    record = await look_up(tmp_path, Wikipedia(PAGES[:there]), search_count=asked)
    results = [{"title": title, "url": url, "description": text} for title, url, text in PAGES[:given]]
    assert record.output == {"results": results, "count": given}


async def test_a_long_query_is_cut_for_wikipedia(tmp_path):
    await look_up(tmp_path, double := Wikipedia(), "é" * 301)
    assert double.server.requests[0].query["gsrsearch"] == "é" * 300


@pytest.mark.parametrize(
    "reply",
    [{}, {"message": "Log in"}, [], '{"query": {"pa', {"query": {"pages": [{}]}}, {"error": "no"}],
    ids=range(6),
)
async def test_a_malformed_reply_from_wikipedia_is_not_taken_for_no_results(tmp_path, reply):
    record = await look_up(tmp_path, Wikipedia(replies=[reply]))
    assert record.error_code == "provider"
    assert "Wikipedia sent an unexpected reply" in record.error


@pytest.mark.parametrize(
    ("code", "requests"), [("cirrussearch-too-busy-error", 2), ("ratelimited", 2), ("readapidenied", 1)]
)
async def test_an_error_inside_wikipedias_reply_is_retried_if_it_is_transient(tmp_path, code, requests):
    double = Wikipedia(replies=[{"error": {"code": code, "info": "Not now."}}] * 2)
    record = await look_up(tmp_path, double, retry_count=1, retry_delay="1ms")
    assert (record.error_code, len(double.server.requests)) == ("provider", requests)
    assert "Wikipedia refused the search: Not now." in record.error


async def test_an_error_inside_wikipedias_reply_shows_no_part_of_a_key(tmp_path):
    async with Wikipedia(replies=[{"error": {"code": "bad", "info": "x" * 290 + KEY}}]).serving() as double:
        node = {"type": "search", "search_provider": "wikipedia"}
        record, _ = await run(tmp_path, double.credentials | {"braveKey": KEY}, node, {"query": "trio"})
    assert "refused" in record.error and KEY[:10] not in record.error
