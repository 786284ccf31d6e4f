"""The llm node against a scripted provider: faults, repairs and the order of events."""

import pytest
import trio

from tests.doubles.chat import DROP, PROVIDERS, Pause, Status, serve_chat
from tests.models import chunks
from tests.projects import call, finish, opened, pipeline

HI = {"message": "Hi"}
RETRYING = {"type": "llm", "retry_count": 2, "retry_delay": 0}


@pytest.fixture(params=PROVIDERS)
async def model(request, no_real_credentials):
    async with serve_chat() as model:
        model.use(no_real_credentials, request.param)
        yield model


def streamed(events):
    return [event.data for event in chunks(events, "text")]


async def test_the_provider_and_the_model_are_the_only_edit(no_real_credentials, run_node):
    async with serve_chat() as model:
        model.use(no_real_credentials, "local")
        for provider in PROVIDERS:
            record, _ = await run_node({"type": "llm", "provider": provider, "model": f"{provider}-1"}, HI)
            assert record.output["response"] == "Hello."
    assert [(asked.provider, asked.model) for asked in model.asked] == [(p, f"{p}-1") for p in PROVIDERS]


async def test_a_transient_fault_is_retried_after_the_time_that_was_asked_for(model, run_node):
    model.replies = [Status(429, retry_after=0.01), DROP, "Hello"]
    record, events = await run_node(RETRYING, HI)
    assert [event.delay_ms for event in events if event.event == "retry"] == [10, 0]
    assert streamed(events) == [record.output["response"]] == ["Hello"]


async def test_nothing_is_repeated_after_text_has_streamed(model, run_node):
    model.replies = [["Hello", DROP]]
    record, events = await run_node(RETRYING, HI)
    assert (record.status, streamed(events), len(model.asked)) == ("failed", ["Hello"], 1)


async def test_a_chunk_from_behind_a_nested_switch_arrives_before_the_end(model, tmp_path):
    model.replies = [["Hello", Pause(seen := trio.Event()), "!"]]
    route = {"id": "route", "switch": '{{lower "A"}}', "cases": {"a": {"node": "ask", "input": HI}}}
    nodes = {"ask": {"type": "llm"}, "inner": pipeline(route), "outer": pipeline(call("in", "inner"))}
    async with opened(tmp_path, nodes) as project:
        run = project.start("outer")
        async for event in run.events():
            if event.kind == "text":
                seen.set()
        _, events = await finish(run)
    assert [(e.path, e.data) for e in chunks(events, "text")] == [("in/route", "Hello"), ("in/route", "!")]


async def test_chunks_of_two_branches_tell_their_branch(model, tmp_path):
    both = trio.Event()
    model.replies = [lambda asked: [asked.question, Pause(both), asked.question]]
    branches = [call(name, "ask", {"message": name}) for name in "xy"]
    nodes = {"ask": {"type": "llm"}, "it": pipeline({"id": "both", "parallel": branches})}
    async with opened(tmp_path, nodes) as project:
        seen = []
        async for event in project.start("it").events():
            seen += [(event.path, event.data)] if event.kind == "text" else []
            if len(seen) == 2:
                both.set()
    assert sorted(seen[:2]) == sorted(seen[2:]) == [("both/x", "x"), ("both/y", "y")]


@pytest.mark.parametrize(
    ("answer", "code"), [('```json\n{"code": "x"}\n```', "x"), ({"code": "```py\nx\n```"}, "```py\nx\n```")]
)
async def test_fences_around_and_inside_json(model, run_node, answer, code):
    model.replies = [answer]
    record, _ = await run_node({"type": "llm", "structured_output": {"code": "string"}}, HI)
    assert (record.output["code"], len(model.asked)) == (code, 1)


@pytest.mark.parametrize("stream", [True, False])
async def test_a_structured_answer_is_repaired(model, run_node, stream):
    model.replies = [{"n": "two"} | ({} if stream else {"response": "No"}), {"response": "Two", "n": 2}]
    node = {"type": "llm", "stream": stream, "structured_output": {"response": "string", "n": "int"}}
    record, events = await run_node(node, HI)
    assert (record.output["response"], record.output["n"]) == ("Two", 2)
    assert "".join(streamed(events)) == ("Two" if stream else "")
    assert "That is not valid" in model.asked[1].question
    assert [turn["content"] for turn in record.output["history"]] == ["Hi", "Two"]
    assert record.output["usage"]["input_tokens"] == 14
