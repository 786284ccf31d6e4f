"""Usage and cost on the record, and `max_cost`. The scripted model reports 7 tokens in and one a piece."""

import json

import msgspec
import pytest

from lcdata import Record
from lcdata.engine import Usage
from lcdata.store import open_history, runs
from lcdata.store.opening import open_runs
from tests.doubles.chat import CUT_OFF, DROP, Call, Pause, Status, Thought, serve_chat
from tests.doubles.search import Brave, Searxng
from tests.doubles.speech import OpenAI
from tests.executors.test_speech_failover import CLIP
from tests.loopback import serve
from tests.projects import TYPES, Probe, call, finish, opened, pipeline
from tests.providers.hosted import project_with
from tests.providers.hosted import run as run_hosted
from tests.servers import until
from tests.store.runs import listed, row
from tests.test_docs import ROOT, blocks

HI = {"message": "Hi"}
# A request with one piece of text costs $0.08.
PRICED = {"prices": {"anthropic": {"input_mtok": 10_000, "output_mtok": 10_000}}}
EMBEDDING_PRICE = {"prices": {"openai": {"input_mtok": 20}}}
ASK = {"ask": {"type": "llm", "model": "m"}}


@pytest.fixture
async def model(no_real_credentials):
    async with serve_chat() as model:
        model.use(no_real_credentials, "anthropic")
        yield model


@pytest.fixture
def run(tmp_path):
    """Runs `it`, which may call `ask`. Gives the record as clients get it, and the final event."""

    async def run(node, settings=PRICED, input=None, **nodes):
        async with opened(tmp_path, ASK | nodes | {"it": node}, settings) as project:
            record, events = await finish(project.start("it", input or {}))
        assert (events[-1].usage, events[-1].cost) == (record.usage, record.cost)
        return msgspec.to_builtins(record)

    return run


def asks(count, **keys):
    return [call(f"ask{n}", "ask", HI, **keys) for n in range(count)]


def by_path(record):
    return {step["path"]: step for step in record["steps"]}


async def test_a_step_the_steps_around_it_and_the_run_have_totals(model, run):
    record = await run(pipeline({"id": "both", "parallel": asks(2)}, call("plain", "echo"), *asks(1)))
    steps = by_path(record)
    assert {path: step.get("cost", "none") for path, step in steps.items()} == {
        "both": 0.16,
        "both/ask0": 0.08,
        "both/ask1": 0.08,
        "plain": "none",
        "ask0": 0.08,
    }
    assert (steps["ask0"]["provider"], steps["ask0"]["model"]) == ("anthropic", "m")
    assert not {"provider", "model"} & steps["both"].keys()
    assert not {"provider", "model", "usage"} & steps["plain"].keys()
    assert steps["both"]["usage"] == {
        "input_tokens": 14,
        "output_tokens": 2,
        "cached_tokens": 4,
        "cache_write_tokens": 2,
    }
    assert (record["cost"], record["input_tokens"], record["output_tokens"]) == (0.24, 21, 3)
    assert "known_cost" not in record


async def test_a_run_without_a_provider_costs_zero(run):
    record = await run(pipeline(call("plain", "echo")))
    assert (record["usage"], record["cost"]) == ({}, 0)


async def test_a_tools_requests_count_towards_its_caller(model, run):
    model.replies = [Call("helper", HI), "Inner", "Outer"]
    helper = ASK["ask"] | {"description": "Helps", "input": {"message": "string"}}
    record = await run({"type": "llm", "tools": ["helper"]}, input=HI, helper=helper)
    assert [step["usage"]["input_tokens"] for step in record["steps"]] == [21, 7]


async def test_a_total_with_an_unknown_part_is_null(model, run):
    settings = {"prices": {"anthropic/m": PRICED["prices"]["anthropic"]}}
    steps = [call("other", "other", HI), *asks(1)]
    record = await run(pipeline(*steps), settings, other={"type": "llm", "model": "x"})
    assert [record["cost"], *(step["cost"] for step in record["steps"])] == [None, None, 0.08]
    assert record["known_cost"] == 0.08


async def test_a_proxy_can_be_given_the_vendors_prices(model, run):
    node = {"type": "llm", "model": "claude-sonnet-4-6"}
    assert (await run(node, {}, HI))["cost"] is None
    record = await run(node, {"prices": {"anthropic": "anthropic"}}, HI)
    assert record["cost"] == pytest.approx((4 * 3 + 2 * 0.3 + 3.75 + 15) / 1e6)


class Spender(Probe):
    async def execute(self, context, input):
        context.add_usage(*input["tokens"])
        return {}


@pytest.mark.parametrize(("tokens", "cost"), [([5, 2], None), ([0, 0], 0)])
async def test_a_plugins_usage_has_no_price(run, monkeypatch, tokens, cost):
    monkeypatch.setitem(TYPES.maps[0], "spender", Spender)
    record = await run({"type": "spender"}, input={"tokens": tokens})
    assert [record["input_tokens"], record["output_tokens"], record["cost"]] == [*tokens, cost]


@pytest.mark.parametrize(
    ("reply", "unreported", "cost"),
    [
        (Status(429), None, 0),
        (["Hel", DROP], 1, None),
        (["Hel", Pause()], 1, None),
        ([Thought("Hmm"), CUT_OFF], None, 0.08),
    ],
    ids=["rejected", "broken", "timed out", "only thought"],
)
async def test_a_request_that_fails(model, run, reply, unreported, cost):
    model.replies = ["Warm", reply]
    limit = {"timeout": 0.2} if reply == ["Hel", Pause()] else {}
    record = await run(pipeline(*asks(1), call("fails", "ask", HI, **limit)))
    step = by_path(record)["fails"]
    assert (step["status"], step.get("usage", {}).get("unreported_requests")) == ("failed", unreported)
    assert (step.get("cost", 0), record["cost"] is None) == (cost, cost is None)
    assert ("provider" in step) == ("usage" in step)


async def test_a_broken_request_to_a_free_model_is_still_free(model, run, no_real_credentials):
    model.use(no_real_credentials, "ollama")
    model.replies = [["Hel", DROP]]
    record = await run({"type": "llm"}, {}, HI)
    assert (record["status"], record["cost"]) == ("failed", 0)


async def test_the_setting_stops_the_run_past_retries_fallbacks_and_handlers(model, run):
    stubborn = ASK["ask"] | {"retry_count": 3, "fallback": [{"provider": "anthropic", "model": "other"}]}
    slow = call("slow", "work", {"seconds": 1000})
    node = pipeline({"id": "all", "parallel": [slow, {"id": "s", "steps": asks(5, on_error="work")}]})
    record = await run(node, PRICED | {"max_cost": 0.1}, ask=stubborn)
    assert (record["status"], record["error_code"], record["cost"]) == ("failed", "max_cost", 0.16)
    assert (
        record["error"] == 'step "all/s/ask2": the run has cost $0.16, and its limit is $0.1; raise max_cost'
    )
    assert [step["status"] for step in record["steps"] if step["node"] == "work"] == ["cancelled"]
    assert len(model.asked) == 2


async def test_the_setting_stops_a_model_whose_tool_reached_it(model, run):
    model.replies = [Call("helper", HI)]
    helper = ASK["ask"] | {"description": "Helps", "input": {"message": "string"}}
    record = await run({"type": "llm", "tools": ["helper"]}, PRICED | {"max_cost": 0.01}, HI, helper=helper)
    assert (record["status"], record["error_code"], len(model.asked)) == ("failed", "max_cost", 1)


async def test_a_run_whose_last_request_passes_the_limit_completes(model, run):
    record = await run(pipeline(*asks(2)), PRICED | {"max_cost": 0.1})
    assert (record["status"], record["cost"]) == ("completed", 0.16)


async def test_a_model_without_a_price_gets_one_request_under_a_limit(model, run):
    record = await run(pipeline(*asks(3)), {"max_cost": 100})
    assert (record["error_code"], len(model.asked)) == ("max_cost", 1)
    assert '"anthropic/m" has no known price; give it one in the "prices" setting' in record["error"]


async def test_a_lost_request_does_not_keep_a_fallback_from_answering(model, run):
    model.replies = [["Hel", DROP], "Hello"]
    node = ASK["ask"] | {"stream": False, "fallback": [{"provider": "anthropic", "model": "other"}]}
    record = await run(node, PRICED | {"max_cost": 1}, HI)
    assert (record["status"], record["cost"], record["steps"][0]["model"]) == ("completed", None, "other")


async def test_a_pipelines_own_limit(model, run):
    record = await run(pipeline(*asks(5), max_cost=0.1))
    assert (record["error_code"], len(model.asked)) == ("max_cost", 2)
    assert '"it" has cost $0.16' in record["error"]


async def test_a_nodes_limit_is_for_each_call_and_a_handler_may_take_over(model, run):
    calls = [call(id, "limited", on_error="work") for id in "ab"]
    record = await run(pipeline(*calls), limited=pipeline(*asks(5), max_cost=0.1))
    assert (record["status"], record["cost"]) == ("completed", 0.32)
    assert [by_path(record)[id]["error_code"] for id in "ab"] == ["max_cost"] * 2


async def test_a_retry_does_not_renew_a_steps_limit(model, run):
    flaky = call("flaky", "flaky", {"fail": 100, "transient": True})
    step = {"id": "s", "steps": [*asks(1), flaky], "max_cost": 0.1, "retry_count": 9, "retry_delay": 0}
    quiet = ASK["ask"] | {"stream": False}
    record = await run(pipeline(step), ask=quiet, flaky={"type": "work", "idempotent": True})
    assert (record["error_code"], len(model.asked)) == ("max_cost", 2)


def embeddings(tokens):
    async def service(request, reply):
        data = [{"index": n, "embedding": [1]} for n in range(len(request.json()["input"]))]
        await reply.send({"data": data} | ({"usage": {"prompt_tokens": tokens}} if tokens else {}))

    return service


@pytest.mark.parametrize(("tokens", "cost"), [(1000, 0.04), (None, None), (-5, None), (10**18, 4e7)])
async def test_each_batch_of_embeddings_is_metered(tmp_path, tokens, cost):
    async with serve(embeddings(tokens)) as server:
        credentials, node = {"openaiBaseUrl": server.url}, {"type": "embedding", "provider": "openai"}
        record, _ = await run_hosted(
            tmp_path, credentials, node, {"texts": ["four"] * 40}, settings=EMBEDDING_PRICE
        )
    assert (record.status, record.usage.characters, record.cost) == ("completed", 160, cost)


class Budgeted(Probe):
    async def execute(self, context, input):
        with context.budget(10):
            await context.call("embed", {"text": "free of the budget"})
            context.check_budget()
            context.add_usage(10, 0)
            return await context.call("embed", {"text": "and not stopped by it"})


async def test_embeddings_are_outside_a_token_budget(tmp_path, monkeypatch):
    monkeypatch.setitem(TYPES.maps[0], "budgeted", Budgeted)
    others = {"embed": {"type": "embedding", "provider": "openai"}}
    async with serve(embeddings(1000)) as server:
        record, _ = await run_hosted(
            tmp_path, {"openaiBaseUrl": server.url}, {"type": "budgeted"}, {}, others=others
        )
    assert (record.status, record.input_tokens) == ("completed", 2010)


async def test_speech_is_priced_by_the_character_and_transcription_by_the_second(tmp_path):
    steps = [
        call("say", "say", {"text": "One. Two."}),
        call("hear", "hear", {"audio_url": "{{.say.audio_url}}"}),
    ]
    others = {
        "say": {"type": "tts", "provider": "openai", "model": "tts-1"},
        "hear": {"type": "stt", "provider": "openai", "model": "whisper-1"},
    }
    settings = {"prices": {"openai/tts-1": {"character": 0.5}, "openai/whisper-1": {"audio_second": 1}}}
    async with OpenAI().serving() as double:
        record, _ = await run_hosted(
            tmp_path, double.credentials, pipeline(*steps), {}, others=others, settings=settings
        )
    say, hear = record.steps
    assert say.cost == say.usage.characters / 2 == sum(len(body["input"]) for body in double.spoken) / 2
    assert say.usage.audio_seconds == say.output["duration_s"]
    assert hear.cost == hear.output["duration"] > 0
    assert record.cost == pytest.approx(say.cost + hear.cost)


SAY = {"type": "tts", "provider": "openai", "model": "tts-1"}
HEAR = {"type": "stt", "provider": "openai", "model": "whisper-1"}
SPEECH_INPUT = {"text": "Good morning.", "audio_url": CLIP["audio_url"]}
SPEECH_PRICES = {"prices": {"openai/tts-1": {"character": 1}, "openai/whisper-1": {"audio_second": 2}}}


@pytest.mark.parametrize("node", [SAY, HEAR], ids=["tts", "stt"])
async def test_speech_is_outside_a_token_budget(tmp_path, monkeypatch, node):
    class Spent(Probe):
        async def execute(self, context, input):
            with context.budget(10):
                context.add_usage(10, 0)
                return await context.call("speech", SPEECH_INPUT)

    monkeypatch.setitem(TYPES.maps[0], "spent", Spent)
    async with OpenAI().serving() as double:
        record, _ = await run_hosted(
            tmp_path, double.credentials, {"type": "spent"}, {}, others={"speech": node}
        )
    assert record.status == "completed", record.error


@pytest.mark.parametrize(
    ("node", "settings", "cost", "unreported"),
    [(SAY, SPEECH_PRICES, 13, 0), (HEAR, SPEECH_PRICES, 3, 0), (SAY, {}, None, 1)],
    ids=["tts", "stt", "unpriced"],
)
async def test_cancelled_speech_is_priced_by_what_was_sent(tmp_path, node, settings, cost, unreported):
    async with (
        OpenAI(first_audio=999, hearing=999).serving() as double,
        project_with(tmp_path, double.credentials, node, settings=settings) as project,
    ):
        run = project.start("it", SPEECH_INPUT)
        await until(lambda: double.spoken or double.heard)
        record = await run.cancel()
    assert (record.status, record.cost, record.usage.unreported_requests) == ("cancelled", cost, unreported)
    assert record.steps[0].provider == "openai"


async def test_refused_speech_is_free(tmp_path):
    async with OpenAI(refusals=[(503, "down")]).serving() as double:
        record, _ = await run_hosted(tmp_path, double.credentials, SAY, SPEECH_INPUT, settings=SPEECH_PRICES)
    assert (record.status, record.usage, record.cost) == ("failed", Usage(), 0)


@pytest.mark.parametrize(
    ("service", "prices", "cost"),
    [(Searxng, {}, 0), (Brave, {}, None), (Brave, {"brave": {"search": 0.005}}, 0.005)],
)
async def test_a_search_is_metered(tmp_path, service, prices, cost):
    async with service().serving() as double:
        record, _ = await run_hosted(
            tmp_path, double.credentials, {"type": "search"}, {"query": "trio"}, settings={"prices": prices}
        )
    assert (record.usage, record.cost) == (Usage(searches=1), cost)


async def test_a_search_of_a_knowledge_graph_pays_for_its_embeddings(tmp_path):
    others = {
        "add": {"type": "knowledge", "graph": "sky", "operation": "apply"},
        "find": {"type": "knowledge", "graph": "sky", "operation": "search", "provider": "openai"},
    }
    add = call("add", "add", {"operations": [{"op": "add_node", "name": "Earth"}]})
    node = pipeline(add, call("find", "find", {"query": "home"}))
    async with serve(embeddings(1000)) as server:
        credentials = {"openaiBaseUrl": server.url}
        record, _ = await run_hosted(tmp_path, credentials, node, {}, others=others, settings=EMBEDDING_PRICE)
    assert (record.status, record.cost) == ("completed", 0.04)  # the node's, and the query's


async def test_a_run_that_its_server_did_not_finish_has_an_unknown_cost(tmp_path):
    going = row("going", status="running")
    record = json.dumps(json.loads(going.record) | {"usage": {}, "cost": 0}).encode()
    async with open_runs(path := str(tmp_path / "lcdata.db"), shared=False) as database:
        await database.write(lambda db: runs.put(db, [msgspec.structs.replace(going, record=record)]))
    async with open_history(path, 10) as history:
        for summary in (False, True):
            assert (await listed(history, summary=summary))["going"]["cost"] is None


def test_usages_add_up():
    total = Usage(1, 2, audio_seconds=0.1) + Usage(10, characters=3, audio_seconds=0.2)
    assert total == Usage(11, 2, audio_seconds=0.3, characters=3)


def test_an_earlier_releases_record_keeps_its_tokens_and_has_no_cost():
    stored = json.loads((ROOT / "tests/store/released/sqlite-runs.json").read_text())[0]
    record = msgspec.convert(stored | {"input_tokens": 7, "output_tokens": 2}, Record)
    assert (record.usage, record.cost) == (Usage(7, 2), None)


async def test_the_manuals_prices_and_limit_work(model, run, no_real_credentials):
    _, settings, node = map(json.loads, blocks("json", [ROOT / "docs/cost.md"]))
    model.use(no_real_credentials, "openai")
    record = await run(node | {"name": "it", "model": "my-fine-tune"}, settings, HI)
    assert 7 * 1.5 + 12 <= round(record["cost"] * 1e6, 6) <= 7 * 3 + 12
