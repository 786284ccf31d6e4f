"""The same node files on every chat provider: against a double, a real Ollama, and the local model."""

import pytest

from tests.doubles.chat import CUT_OFF, PROVIDERS, Call, Pause, environment, serve_chat
from tests.models import DEFAULTS, chunks
from tests.projects import finish, opened

FRANCE = {"message": "What is the capital of France?"}
STORY = {"message": "Write a very long story about a fox."}
WEATHER = {"message": "What is the weather in Oslo?"}
CITY = {"city": {"type": "string", "enum": ["Paris", "Oslo"]}}


def llm(max_tokens, **keys):
    return {"type": "llm", "temperature": 0, "max_tokens": max_tokens, **keys}


NODES = {
    "short": llm(12),
    "tiny": llm(3),
    "endless": llm(1500),
    "marvin": llm(16, system_prompt="Your name is Marvin."),
    "form": llm(30, structured_output=CITY),
    "helper": llm(40, tools=["weather"], max_tool_turns=1),
    "form_helper": llm(40, tools=["weather"], max_tool_turns=1, structured_output=CITY),
    "weather": {
        "type": "transform",
        "description": "Gives the weather in a city.",
        "input": {"city": {"type": "string", "required": True}},
        "template": "It is snowing in {{.input.city}}.",
    },
}


def like_a_model(asked):
    if asked.tools:
        return Call("weather", {"city": "Oslo"})
    if asked.schema:
        return {"city": "Oslo" if asked.results else "Paris"}
    if asked.question == STORY["message"]:
        return ["Once", " upon", " a", CUT_OFF if asked.max_tokens == 3 else Pause()]
    if asked.question == FRANCE["message"]:
        return ["It ", "is ", "Paris."]
    return asked.results or [asked.system or asked.messages[0][1]]


@pytest.fixture(params=["local", *PROVIDERS, *(f"{provider} on ollama" for provider in PROVIDERS)])
def setup(request):
    provider, _, real = request.param.partition(" on ")
    if provider == "local":
        pytest.importorskip("xllamacpp")
    return provider, real and request.getfixturevalue("ollama")


@pytest.fixture
async def project(setup, use, tmp_path):
    provider, url = setup
    async with serve_chat(like_a_model) as model:
        remote = environment(url or model.server.url, provider, "small")
        use({"defaults": DEFAULTS} if provider == "local" else remote)
        async with opened(tmp_path, NODES) as project:
            yield project


async def test_an_answer_streams_with_its_usage(project):
    record, events = await finish(project.start("short", FRANCE))
    pieces = [event.data for event in chunks(events, "text")]
    assert "Paris" in record.output["response"]
    assert len(pieces) > 2
    assert "".join(pieces) == record.output["response"]
    assert record.output["usage"]["input_tokens"] > 3
    assert record.output["usage"]["output_tokens"] >= len(pieces)


async def test_the_history_and_the_system_prompt_reach_the_model(project):
    history = [
        {"role": "user", "content": "My dog is called Biscuit."},
        {"role": "assistant", "content": "What a nice name!"},
    ]
    record = await project.run("short", {"message": "What is my dog called?", "history": history})
    assert "Biscuit" in record.output["response"]
    assert "Marvin" in (await project.run("marvin", {"message": "What is your name?"})).output["response"]


async def test_an_answer_that_is_cut_off_says_so(project):
    assert "max_tokens" in (await project.run("tiny", STORY)).output["warning"]


async def test_structured_output_alone_and_after_a_tool(project, setup):
    plain, after = await project.run("form", FRANCE), await project.run("form_helper", WEATHER)
    if setup[0] == "anthropic" and setup[1]:  # Ollama ignores `output_config`, and the check here notices
        assert {plain.error_code, after.error_code} <= {"structured_output", "cut_off"}
        return
    assert plain.output["city"] == "Paris"
    assert after.output["city"] in CITY["city"]["enum"]
    assert [step.node for step in after.steps] == ["form_helper", "weather"]


async def test_a_tool_is_called_and_its_result_reaches_the_model(project, setup, tmp_path):
    record, events = await finish(project.start("helper", WEATHER))
    assert [(step.path, step.input) for step in record.steps[1:]] == [("helper/weather", {"city": "Oslo"})]
    assert "".join(event.data for event in chunks(events, "text")) == record.output["response"]
    if setup[0] != "local" and not setup[1]:
        assert "snow" in record.output["response"]
        return
    # A model this small may not repeat the result. But a longer one gives it more to read.
    longer = {"weather": NODES["weather"] | {"template": "It is snowing. " * 50}}
    async with opened(tmp_path / "longer", NODES | longer) as other:
        assert (await other.run("helper", WEATHER)).input_tokens > record.input_tokens + 120


async def test_a_cancel_stops_the_answer_and_leaves_the_provider_usable(project):
    run = project.start("endless", STORY)
    async for event in run.events():
        if event.kind == "text":
            break
    assert (await run.cancel()).status == "cancelled"
    assert "Paris" in (await project.run("short", FRANCE)).output["response"]
