import pytest
import trio

from tests.projects import call, finish, opened, pipeline

PIECES = ["One. ", "Two. ", "Three."]
WHOLE = "".join(PIECES)
WRITE = call("llm", "writer", {"pieces": PIECES})
READ = call("tts", "reader", {"text": "{{.llm.response}}"})
NODES = {
    "wrapped": pipeline(WRITE, call("log", "work", {"seconds": 5}), output={"response": "{{.llm.response}}"}),
    "shouted": pipeline(WRITE, output={"response": "{{.llm.response}}{{/* not one reference */}}{{``}}"}),
    "bare": pipeline(WRITE),
    "voice": pipeline(
        call("say", "reader", {"text": "{{.input.words}}"}),
        call("after", "echo", {"text": "{{len .input.words}}"}),
        input={"words": "string"},
        output={"heard": "{{.say.heard}}", "words": "{{.input.words}}", "length": "{{.after.result}}"},
    ),
    "loud_voice": pipeline(
        call("say", "reader", {"text": "{{.input.words}}"}),
        call("hook", "work"),
        output={"heard": "{{.say.heard}}"},
    ),
    "apology": {"type": "transform", "template": '{"response": "Sorry."}', "output": {"response": "string"}},
}


@pytest.fixture
def run(tmp_path):
    async def run(*steps):
        async with opened(tmp_path, NODES | {"main": pipeline(*steps)}) as project:
            record, events = await finish(project.start("main"))
            run.lines = [(event.path, event.data) for event in events if event.kind == "line"]
            run.order = [(event.event, event.path) for event in events if event.event.startswith("step_")]
            return record

    return run


def switch(id, case):
    return {"id": id, "switch": "{{.input.absent}}", "cases": {"other": {"node": "apology"}, "default": case}}


@pytest.mark.parametrize(
    "steps",
    [
        [WRITE, READ],
        [switch("llm", {"node": "wrapped"}), READ],
        [{"id": "llm", "steps": [call("w", "writer", {"pieces": PIECES})]}, READ],
        [call("p", "bare"), call("tts", "reader", {"text": "{{.p.llm.response}}"})],
        [{"id": "g", "parallel": [WRITE]}, call("tts", "reader", {"text": "{{.g.llm.response}}"})],
        [WRITE, switch("tts", READ)],
        [WRITE, call("tts", "voice", {"words": "{{.llm.response}}"})],
        [WRITE, READ | {"if": "{{not .input.mute}}", "on_error": "work", "timeout": "1s"}],
    ],
)
async def test_the_consumer_starts_at_the_first_text_and_the_result_is_the_sequential_one(
    run, autojump_clock, steps
):
    early = await run(*steps)
    assert early.first_chunk_ms == {"text": 1000, "line": 1000}
    assert [data for _, data in run.lines] == PIECES
    sequential = await run(steps[0], steps[1] | {"overlap": False})
    assert [data for _, data in run.lines] == [WHOLE]
    assert early.output == sequential.output
    assert early.output["tts"]["heard"] == WHOLE
    assert {s.path: s.input for s in early.steps} == {s.path: s.input for s in sequential.steps}


@pytest.mark.parametrize(
    "steps",
    [
        [WRITE, READ | {"if": "{{.llm.response}}"}],
        [WRITE, call("tts", "reader", {"text": "{{.llm.response}}", "also": "{{.llm}}"})],
        [WRITE, call("tts", "reader", {"text": "{{trim .llm.response}}"})],
        [WRITE, call("tts", "loud_voice", {"words": "{{.llm.response}}"})],
        [call("llm", "shouted"), READ],
        [WRITE, call("between", "work"), READ],
    ],
)
async def test_a_consumer_waits_if_starting_early_could_change_anything(run, autojump_clock, steps):
    assert (await run(*steps)).output["tts"] == {"heard": WHOLE}
    assert [data for _, data in run.lines] == [WHOLE]


async def test_the_consumer_ends_without_waiting_for_the_rest_of_a_nested_pipeline(run, autojump_clock):
    await run(call("llm", "wrapped"), READ)
    assert run.order.index(("step_completed", "tts")) < run.order.index(("step_completed", "llm/log"))


async def test_a_failing_producer_cancels_the_consumer(run, autojump_clock):
    record = await run(call("llm", "writer", {"pieces": ["One.", None]}), READ | {"on_error": "work"})
    assert record.error == 'step "llm": the writer broke'
    assert [(step.path, step.status) for step in record.steps] == [("llm", "failed"), ("tts", "cancelled")]


async def test_the_consumer_runs_again_on_the_handlers_output(run, autojump_clock):
    record = await run(call("llm", "writer", {"pieces": ["One.", None]}, on_error="apology"), READ)
    assert record.output["tts"] == {"heard": "Sorry."}
    assert run.lines == [("tts", "One."), ("tts#2", "Sorry.")]
    assert {step.path: step.status for step in record.steps}["tts"] == "cancelled"


async def test_a_handler_streams_too_if_nothing_had_left(run, autojump_clock):
    handler = {"node": "writer", "input": {"pieces": PIECES}}
    await run(call("llm", "writer", {"pieces": [None]}, on_error=handler), READ)
    assert run.lines == [("tts", piece) for piece in PIECES]


async def test_an_output_that_differs_from_the_live_text_is_read_afresh(run, autojump_clock):
    record = await run(call("llm", "writer", {"pieces": ["One."], "final": "Other."}), READ)
    assert record.output["tts"] == {"heard": "Other."}


async def test_a_failing_consumer_stops_the_producer_unless_it_has_a_handler(run, autojump_clock):
    write = call("llm", "writer", {"pieces": ["choke", "b", "c"]})
    record = await run(write, READ)
    assert (record.error, record.steps[0].status) == ('step "tts": the reader choked', "cancelled")
    record = await run(write, READ | {"on_error": {"node": "work", "input": {"text": "{{.llm.response}}"}}})
    assert record.output["tts"]["text"] == "chokebc"


async def test_an_early_consumers_timeout_counts_from_the_end_of_the_text(run, autojump_clock):
    record = await run(WRITE, call("tts", "reader", {"text": "{{.llm.response}}", "seconds": 9}, timeout=2))
    assert (record.error_code, record.duration_ms) == ("timeout", 5000)


async def test_the_record_shows_an_unfinished_input_as_its_text_so_far(tmp_path, autojump_clock):
    async with opened(tmp_path, {"main": pipeline(WRITE, READ)}) as project:
        run = project.start("main")
        await trio.sleep(2.5)
        assert run.record.steps[1].input == {"text": "One. Two. "}
