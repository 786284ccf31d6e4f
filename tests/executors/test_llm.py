import json

import pytest

from lcdata.providers.local.llama import LlamaChat
from lcdata.providers.protocols import Message
from tests.models import chunks
from tests.projects import call, finish, opened, pipeline

pytestmark = pytest.mark.usefixtures("small_models")

FRANCE = {"message": "What is the capital of France?"}
STORY = {"message": "Write a very long story about a fox."}
SHORT = {"type": "string", "minLength": 12, "maxLength": 30}
# llama.cpp does not enforce "not", so the model can write this field, and it never fits.
IMPOSSIBLE = {"type": "string", "maxLength": 8, "minLength": 2, "not": {"minLength": 1}}


def llm(**keys):
    return {"type": "llm", "temperature": 0, "max_tokens": 1, **keys}


def structured(**fields):
    return llm(max_tokens=80, structured_output={"type": "object", "properties": fields})


def turns(*texts):
    return [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(texts)]


def streamed(events):
    return [event.data for event in chunks(events, "text")]


@pytest.fixture
def asked(monkeypatch):
    """The requests that reach the model, which still answers them."""
    requests, chat = [], LlamaChat.chat

    async def watch(self, request, on_text):
        requests.append(request)
        return await chat(self, request, on_text)

    monkeypatch.setattr(LlamaChat, "chat", watch)
    return requests


@pytest.mark.parametrize(
    ("keys", "input", "turn"),
    [
        ({"prompt": "On {{.input.topic}}"}, {"topic": "rain", "message": "Hi"}, "On rain"),
        ({}, {"topic": "rain", "message": "Hi"}, "Hi"),
        ({}, {"text": "{{.input.text}}", "history": [], "other": None}, "{{.input.text}}"),
        ({}, {"topic": "rain", "sizes": [1, 2]}, "topic: rain\n\nsizes: [1,2]"),
    ],
)
async def test_the_user_turn(run_node, asked, keys, input, turn):
    await run_node(llm(**keys), input)
    assert [request.messages for request in asked] == [[Message("user", turn)]]


@pytest.mark.parametrize("input", [{}, {"message": " \n"}, {"history": turns("Hi", "Hello")}])
async def test_the_model_is_not_asked_about_nothing(run_node, asked, input):
    record, _ = await run_node(llm(), input)
    assert (record.error_code, asked) == ("empty_input", [])


async def test_the_chunks_joined_are_the_response(run_node):
    record, events = await run_node(llm(max_tokens=60), FRANCE)
    response, usage = record.output["response"], record.output["usage"]
    assert "Paris" in response
    assert len(streamed(events)) > 3
    assert "".join(streamed(events)) == response
    assert record.output == {
        "response": response,
        "history": turns(FRANCE["message"], response),
        "usage": usage,
    }
    assert usage == {"input_tokens": record.input_tokens, "output_tokens": record.output_tokens}
    assert min(usage.values()) > 3


async def test_without_streaming_there_are_no_chunks(run_node):
    record, events = await run_node(llm(max_tokens=8, stream=False), FRANCE)
    assert "Paris" in record.output["response"]
    assert streamed(events) == []


async def test_the_model_remembers_the_history(run_node):
    history = turns("My dog is called Biscuit.", "What a nice name!")
    record, _ = await run_node(llm(max_tokens=16), {"message": "What is my dog called?", "history": history})
    assert "Biscuit" in record.output["response"]
    assert record.output["history"] == history + turns("What is my dog called?", record.output["response"])
    assert record.input["history"] == history


@pytest.mark.parametrize(("limit", "kept"), [(0, "abcd"), (4, "abcd"), (3, "cd"), (2, "cd"), (1, "")])
async def test_max_history_keeps_whole_exchanges_and_system_messages(run_node, asked, limit, kept):
    note = {"role": "system", "content": "Be kind."}
    node = llm(max_history=limit, system_prompt="Be brief.")
    record, _ = await run_node(node, {"message": "e", "history": [note, *turns(*"abcd")]})
    assert [message.content for message in asked[0].messages] == [*kept, "e"]
    assert asked[0].system == "Be brief.\n\nBe kind."
    assert record.output["history"][:-1] == [note, *turns(*kept, "e")]


@pytest.mark.parametrize(
    ("keys", "files", "system"),
    [
        ({"system_prompt": "{{.topic}}, {{.input.topic}}"}, {}, "rain, rain"),
        ({"system_prompt_file": "s.md"}, {"s.md": "On {{upper .topic}}\n"}, "On RAIN"),
        ({"system_prompt_file": "s.j2"}, {"s.j2": "{{ topic | upper }} {{ input.topic }}"}, "RAIN rain"),
        ({"system_prompt": "Write {{name}} as it is"}, {}, "Write {{name}} as it is"),
    ],
)
async def test_the_system_prompt(run_node, asked, keys, files, system):
    await run_node(llm(**keys), {"message": "Hi", "topic": "rain"}, files)
    assert asked[0].system == system


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"system_prompt": "Write {{name}}"}, "is sent as it is"),
        ({"system_prompt_file": "gone.md"}, 'no file "gone.md"'),
        ({"provider": "locl"}, 'did you mean "local"'),
        ({"prompt": "{{.topic}}"}, ".input.topic"),
    ],
)
def test_mistakes_are_found_at_load(problems, keys, complaint):
    assert complaint in problems(llm(**keys))


CITY = {"type": "string", "enum": ["Paris", "Rome"]}


@pytest.mark.parametrize(
    "keys",
    [
        {"structured_output": {"type": "object", "properties": {"city": CITY, "big": {"type": "boolean"}}}},
        {"structured_output": {"city": CITY, "big": "bool"}},
        {"output": {"city": CITY, "big": "bool", "usage": "object"}},
    ],
    ids=["schema", "flat map", "implied by outputs"],
)
async def test_structured_fields_become_outputs(run_node, keys):
    record, events = await run_node(llm(max_tokens=60, **keys), FRANCE)
    output = record.output
    assert output.keys() == {"city", "big", "response", "history", "usage"}
    assert output["city"] in CITY["enum"]
    assert isinstance(output["big"], bool)
    assert json.loads(output["response"]) == {"city": output["city"], "big": output["big"]}
    assert streamed(events) == [output["response"]]


async def test_a_structured_response_field_streams_without_its_json(run_node):
    record, events = await run_node(structured(city=CITY, response=SHORT), FRANCE)
    response = record.output["response"]
    assert len(streamed(events)) > 1
    assert "".join(streamed(events)) == response == record.output["history"][-1]["content"]
    assert not set(response) & set('{}"')


async def test_another_structured_field_can_be_read_while_it_is_written(tmp_path):
    steps = call("ask", "ask", FRANCE), call("read", "reader", {"text": "{{.ask.answer}}"})
    async with opened(tmp_path, {"ask": structured(answer=SHORT), "both": pipeline(*steps)}) as project:
        record, events = await finish(project.start("both"))
    lines = chunks(events, "line")
    assert len(lines) > 1
    assert "".join(line.data for line in lines) == record.output["ask"]["answer"]


async def test_an_invalid_answer_is_sent_back_once_and_never_streamed(run_node, asked):
    record, events = await run_node(structured(city=IMPOSSIBLE), FRANCE)
    assert (record.error_code, streamed(events)) == ("structured_output", [])
    assert [len(request.messages) for request in asked] == [1, 3]
    assert "$.city" in asked[1].messages[-1].content


async def test_nothing_is_repaired_once_text_has_streamed(run_node, asked):
    record, events = await run_node(structured(response=IMPOSSIBLE), FRANCE)
    assert streamed(events)
    assert (record.error_code, len(asked)) == ("structured_output", 1)


async def test_text_that_is_cut_off_comes_with_a_warning(run_node):
    record, events = await run_node(llm(max_tokens=4), STORY)
    assert len(streamed(events)) == 4
    assert "max_tokens" in record.output["warning"]


async def test_json_that_is_cut_off_fails(run_node, asked):
    record, _ = await run_node(llm(max_tokens=3, structured_output={"story": "string"}), STORY)
    assert (record.error_code, len(asked)) == ("cut_off", 1)


async def test_an_answer_stops_at_the_output_limit(run_node):
    record, events = await run_node(llm(max_tokens=500), STORY, settings={"max_output_mb": 0.00005})
    assert record.error_code == "limit"
    assert 0 < len("".join(streamed(events))) <= 50


async def test_a_cancel_stops_the_answer_and_leaves_the_model_usable(tmp_path):
    async with opened(tmp_path, {"long": llm(max_tokens=2000), "short": llm(max_tokens=8)}) as project:
        run = project.start("long", STORY)
        async for event in run.events():
            if event.kind == "text":
                break
        await run.cancel()
        record, events = await finish(run)
        assert (record.status, record.output) == ("cancelled", None)
        assert [event.event for event in events[-3:]] == ["chunk", "step_cancelled", "run_cancelled"]
        assert "Paris" in (await project.run("short", FRANCE)).output["response"]
