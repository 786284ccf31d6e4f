"""Cases in tests.json that hold a conversation, or have a scratch database."""

import json
import re
import shutil
import subprocess
import sys
from functools import partial

import apsw
import pytest

from lcdata.audio.pcm import to_wav
from lcdata.cli.test import conversations_in
from lcdata.runtime import open_runtime, read_project
from lcdata.runtime.foreground import run_to_end
from lcdata.testing.cases import CaseRunner
from tests.agents.test_druid import CASE, DRUID, read_mind, thinks
from tests.doubles.chat import serve_chat
from tests.models import QUESTION, ROOT, small_models  # noqa: F401
from tests.projects import call, opened, pipeline, write_project

SCHEMA = {"sql": "CREATE TABLE visits (slot TEXT)"}
INSERT = {
    "type": "database",
    "connection": "real.db",
    "operation": "exec",
    "query": "INSERT INTO visits VALUES ($1)",
    "params": ["{{.input.slot}}"],
    "input": {"slot": {"type": "string", "required": True}},
}
SLOT = {"slot": "{{.input.slot}}"}
CONVERSATION = {
    "greeting": "Front desk.",
    "state": {"patient": "int"},
    "on_silence": {"after": "8s", "say": "Still there?", "times": 2},
}
NODES = {
    "desk": {
        "type": "llm",
        "provider": "anthropic",
        "tools": ["book", "book_twice", "look", "remember", "to_billing", "to_person", "bye"],
        "conversation": CONVERSATION,
    },
    "billing": {"type": "llm", "provider": "anthropic", "conversation": {"greeting": "Billing here."}},
    "book": INSERT,
    "book_twice": pipeline(call("one", "book", SLOT), call("two", "book", SLOT), input=INSERT["input"]),
    "look": {"type": "database", "connection": "real.db", "query": "SELECT * FROM visits", "read_only": True},
    "remember": {"type": "conversation", "operation": "set", "input": {"patient": "int"}},
    "to_billing": {"type": "conversation", "operation": "hand_off", "to": "billing"},
    "to_person": {"type": "conversation", "operation": "transfer", "to": "+1 202 555 0142"},
    "bye": {"type": "conversation", "operation": "hang_up"},
}


def calling(tool, reply="Done.", **arguments):
    return {"say": "Please", "model": [{"tools": [{"name": tool, "arguments": arguments}]}, reply]}


def visits(*slots):
    return {"database": [{"query": "SELECT slot FROM visits", "rows": [{"slot": slot} for slot in slots]}]}


def desk_with(**conversation):
    return NODES["desk"] | {"conversation": CONVERSATION | conversation}


@pytest.fixture
def results(tmp_path):
    async def results(*cases, nodes=None, version=2, can_converse=True):
        tests = {"desk/tests.json": {"version": version, "cases": cases}}
        files, found = read_project(write_project(tmp_path, NODES | (nodes or {}) | tests)), []

        async def report(result):
            found.append(result)

        async with open_runtime(files) as runtime:
            env, hold = files.credentials.environment("default"), conversations_in(files)
            runner = CaseRunner(
                files.catalog, env, partial(run_to_end, runtime), True, hold if can_converse else None
            )
            await runner.run_suite(runtime.services, "desk", report)
        assert found and all(result.passed == (not result.faults) for result in found)
        return found

    return results


@pytest.fixture
def faults(results):
    async def faults(*cases, **options):
        return [fault for result in await results(*cases, **options) for fault in result.faults]

    return faults


def test_the_example_in_the_manual_prints_what_it_shows(tmp_path):
    page = (ROOT / "docs/testing-conversations.md").read_text()
    *nodes, cases = map(json.loads, re.findall(r"(?ms)^```json\n(.*?)^```", page))
    passing, failing = re.findall(r"(?ms)^\$ lcdata test bistro\n(.*?)^```", page)
    write_project(tmp_path, {node["name"]: node for node in nodes} | {"bistro/tests.json": cases})

    def lcdata(*arguments):
        command = [sys.executable, "-m", "lcdata", *arguments]
        done = subprocess.run(command, cwd=tmp_path, text=True, capture_output=True)
        assert done.stderr == ""
        return done.returncode, re.sub(r"\(\d+ ms", "(… ms", done.stdout).partition("\n\n")[0] + "\n"

    assert lcdata("test", "bistro") == (0, passing)
    assert (
        "2 of 2"
        in lcdata(
            "export",
            "bistro",
            "--output",
            "b.redstring-agent",
            "--measure",
            "--rounds",
            "1",
            "--package-version",
            "1.0.0",
        )[1]
    )
    nodes[0]["conversation"]["on_silence"]["times"] = 0
    write_project(tmp_path, {"bistro": nodes[0]})
    assert lcdata("test", "bistro") == (1, failing)
    assert not (tmp_path / "data/bistro.db").exists()


async def test_a_whole_call_passes_with_no_key_and_no_cost(results):
    turns = [
        calling("remember", patient=7) | {"expect": {"state": {"patient": 7}, "node": "desk"}},
        calling("book", slot="Mon") | {"expect": visits("Mon") | {"said": "done", "not_said": "front desk"}},
        calling("look")
        | {"expect": {"tools": [{"name": "look", "result": "Mon"}, {"name": "book", "times": 0}]}},
        {
            "keys": "12",
            "model": ["Got it."],
            "expect": {"heard": "12", "tools": [], "output": {"response": "Got it."}},
        },
        calling("to_billing")
        | {"expect": {"node": "billing", "said": ["Done.", "Billing here"], "ended": False}},
    ]
    whole = {"said": ["Front desk", "Got it"], "ended": "stop", "tools": [{"name": "book"}]}
    transfer = calling("to_person") | {"expect": {"transfer": "+12025550142", "ended": True}}
    found = await results(
        {"database": SCHEMA, "greeting": "front desk", "turns": turns, "expect": whole}, {"turns": [transfer]}
    )
    assert [(result.faults, result.cost) for result in found] == [([], 0), ([], 0)]


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"said": "Tuesday"}, 'the agent said "Done.", which lacks "Tuesday"'),
        ({"not_said": ["x", "DONE"]}, 'the agent was not to say "DONE", and said "Done."'),
        ({"heard": "Thanks"}, 'the agent heard "Please", which lacks "Thanks"'),
        ({"tools": []}, 'no tool was to be called. The calls:\n  book {"slot":"Mon"} gave {'),
        ({"tools": [{"name": "book", "times": 2}]}, "book was to succeed 2 times, not 1. The calls:"),
        ({"tools": [{"name": "book", "times": 0}]}, "book was to be called 0 times, not 1."),
        ({"tools": [{"name": "book", "failed": True}]}, "book was to fail 1 time, not 0."),
        (
            {"tools": [{"name": "book", "result": "full"}]},
            'book was to succeed with a result that holds "full"',
        ),
        ({"tools": [{"name": "book", "arguments": {"slot": "Tue"}}]}, 'book {"slot":"Tue"} was to succeed'),
        ({"state": {"patient": 7}}, "state.patient is null, and not 7"),
        ({"state": {"patent": None}}, 'the state has no field "patent"'),
        ({"node": "billing"}, 'the node that answers is "desk", and not "billing"'),
        ({"ended": True}, "the conversation goes on, and was to end"),
        ({"ended": "hang_up"}, 'the conversation goes on, and was to end with "hang_up"'),
        ({"transfer": "112"}, 'the caller was not transferred, and was to go to "112"'),
        ({"status": "failed"}, "the run completed, and was to fail"),
        ({"route": ["look"]}, 'the route is ["book"], and not ["look"]'),
        (visits(), 'the query "SELECT slot FROM visits" gives [{"slot":"Mon"}], and not []'),
        (
            {"database": [{"query": "DELETE FROM visits", "rows": []}]},
            'the query "DELETE FROM visits" failed',
        ),
    ],
)
async def test_each_expectation_can_fail_and_names_its_turn(faults, change, fault):
    turns = [{"say": "Hi", "model": ["Tuesday?"]}, calling("book", slot="Mon") | {"expect": change}]
    [found] = await faults({"database": SCHEMA, "turns": turns})
    assert found.startswith(f'turn 2 ("Please"): {fault}')


@pytest.mark.parametrize(
    ("case", "fault"),
    [
        (
            {"greeting": "Hello", "turns": []},
            'at the start: the agent said "Front desk.", which lacks "Hello"',
        ),
        ({"input": {"history": 3}, "turns": []}, "at the start: "),
        ({"turns": [{"say": "Hi"}]}, "ANTHROPIC_API_KEY"),
        ({"turns": [{"say": "Hi", "model": ["A", "B"]}]}, 'got 1 request, and "model" has replies for 2'),
        ({"turns": [{"say": "Hi", "model": [{"tools": [{"name": "bye"}]}]}]}, "asked again after each round"),
        ({"turns": [calling("bye"), {"say": "Wait"}]}, 'turn 2 ("Wait"): the conversation has already ended'),
        (
            {"turns": [calling("bye") | {"interrupt_at": "by"}]},
            'names "by", but the steps were ["desk","bye"]',
        ),
        ({"turns": [calling("bye") | {"mocks": {"book": {}}}]}, 'turn 1 ("Please"): no step used the mock'),
        ({"mocks": {"book": {}}, "turns": []}, 'at the end: no step used the mock "book"'),
        ({"turns": [], "expect": {"output": {"a": 1}}}, "move them to a turn"),
        ({"turns": [{"audio": "gone.wav"}]}, 'turn 1 (gone.wav): cannot read "gone.wav"'),
        ({"turns": [{"audio": "desk.json"}]}, "turn 1 (desk.json): The audio is damaged"),
        ({"database": {"file": "../../x.sql"}, "turns": []}, "outside the nodes' folder"),
        ({"database": {"sql": ["", "CREATE"]}, "turns": []}, 'cannot be set up: "sql"[1]: '),
        (
            {
                "database": {},
                "turns": [calling("book", slot="a") | {"expect": {"tools": [{"name": "book"}]}}],
            },
            "no such table",
        ),
        ({"turns": [{"say": "Hi", "keys": "1"}]}, "$.cases[0].turns[0]: a turn has exactly one of"),
        ({"turns": [{"keys": "1#2"}]}, '"#" only at the end'),
        ({"turns": [{"silence": 1, "model": []}]}, "a silence runs no node"),
        ({"turns": [{"say": "Hi", "expect": {"sayd": "x"}}]}, 'did you mean "said"'),
        ({"turns": [{"say": "Hi", "model": [{"tool": []}]}]}, 'did you mean "tools"'),
        ({"expect": {"said": "x"}}, 'give the case "turns"'),
        ({"turns": [], "expect": visits()}, 'give the case "database"'),
    ],
)
async def test_a_faulty_case_fails_and_says_why(faults, case, fault):
    assert fault in "\n".join(await faults(case))


@pytest.mark.parametrize(
    ("others", "outcome"), [([], 'those with "turns" are skipped'), ([CASE], "is applied")]
)
async def test_a_druids_edit_never_counts_a_conversation_as_passed(
    tmp_path, no_real_credentials, others, outcome
):
    def script(asked):
        if "Think about" not in asked.system:
            return "Hello."
        return thinks("edit_self", {"system_prompt": "Be kind."}) if len(model.asked) == 1 else thinks()

    cases = {"version": 2, "cases": [{"name": "a call", "turns": []}, *others]}
    async with serve_chat(script) as model:
        model.use(no_real_credentials, "openai")
        async with opened(tmp_path, {"d": DRUID | {"self_edit": True}, "d/tests.json": cases}) as project:
            record = await project.run("d", {"message": "Change"})
            mind = await read_mind(project)
    assert outcome in mind["thoughts"][0]["observation"]
    assert any('"a call" was skipped' in warning for warning in record.warnings) == bool(others)


async def test_conversations_need_format_2_and_a_runner(faults):
    assert '"version": 2' in (await faults({"turns": []}, version=1))[0]
    assert "upgrade lcdata" in (await faults({"turns": []}, version=3))[0]
    assert (await faults({"turns": []}, can_converse=False))[0].startswith("skipped")


@pytest.mark.parametrize(
    ("tool", "path", "expect"),
    [
        ("book", "book", visits("Mon") | {"tools": [{"name": "book"}]}),
        ("book", "desk/book", visits("Mon")),
        ("book_twice", "book_twice/one", visits("Mon", "Mon") | {"tools": [{"name": "book_twice"}]}),
        ("book", "desk", visits() | {"tools": []}),
        ("look", "look", {"tools": [{"name": "look", "failed": True}]}),
        ("bye", "bye", {"ended": False}),
    ],
)
async def test_an_interruption_lands_on_its_step_every_time(faults, tool, path, expect):
    interrupted = calling(tool, slot="Mon") | {"interrupt_at": path, "expect": expect | {"not_said": "Done"}}
    after = {"say": "Well?", "model": ["Yes."], "expect": {"said": "Yes."}}
    assert await faults(*[{"database": SCHEMA, "turns": [interrupted, after]}] * 5) == []


async def test_texts_match_however_their_quotes_and_accents_are_written(faults):
    turn = {"say": "Where?", "model": ["I can\u2019t find the \u201ccaf\u00e9\u201d."]}
    typed = 'can\'t find the "cafe\u0301"'
    assert (
        await faults({"turns": [turn | {"expect": {"said": typed, "contains": {"response": typed}}}]}) == []
    )
    [fault] = await faults({"turns": [turn | {"expect": {"not_said": "can't"}}]})
    assert "was not to say" in fault


async def test_a_tool_that_opts_out_is_cut_by_the_interruption(faults):
    desk = NODES["desk"] | {"tools": [{"node": "book_twice", "on_interrupt": "cancel"}]}
    turn = calling("book_twice", slot="Mon") | {"interrupt_at": "book_twice"}
    few = {"query": "SELECT count(*) < 2 AS cut FROM visits", "rows": [{"cut": 1}]}
    case = {"database": SCHEMA, "turns": [turn], "expect": {"database": [few]}}
    assert await faults(case, nodes={"desk": desk}) == []


async def test_silences_add_up_and_a_long_one_passes_every_prompt(faults):
    short = [
        {"silence": "5s", "expect": {"not_said": "there"}},
        {"say": "Hm", "model": ["Yes?"]},
        {"silence": "7.9s", "expect": {"not_said": "there"}},
        {"silence": "100ms", "expect": {"said": "Still there?", "ended": False}},
    ]
    long = [{"silence": "1h", "expect": {"said": "Still there? Still there?", "ended": "silence"}}]
    assert await faults({"turns": short}, {"turns": long}) == []


async def test_mocks_replace_a_tool_or_the_node_and_a_failed_turn_apologises(faults):
    turns = [
        calling("look") | {"expect": {"tools": [{"name": "look", "result": "case's"}]}},
        calling("look")
        | {"mocks": {"look": {"$fail": "down"}}, "expect": {"tools": [{"name": "look", "failed": True}]}},
        {"say": "Hi", "mocks": {"desk": "Mocked."}, "expect": {"said": "Mocked."}},
        {"say": "Hi", "mocks": {"desk": {"$fail": "busy"}}, "expect": {"error": "busy", "said": "Sorry"}},
    ]
    assert await faults({"mocks": {"look": {"rows": ["the case's"]}}, "turns": turns}) == []


async def test_a_tool_that_is_never_to_be_called_must_exist(faults):
    inline = [{"hang_up": True}, {"hand_off": "billing"}, {"transfer": "911"}, {"transfer": "112"}]
    names = ["book", "hang_up", "hand_off_to_billing", "transfer", "transfer_2", "boook"]
    case = {"turns": [], "expect": {"tools": [{"name": name, "times": 0} for name in names]}}
    found = await faults(case, nodes={"desk": NODES["desk"] | {"tools": ["book", *inline]}})
    assert found == ['at the end: there is no tool "boook"; did you mean "book"?']


async def test_a_tool_reads_the_state_that_is_set_in_the_same_round(faults):
    book = {"node": "book", "input": {"slot": "{{.conversation.state.patient}}"}}
    nodes = {"desk": NODES["desk"] | {"tools": [book, "remember"]}}
    sets = [{"name": "remember", "arguments": {"patient": patient}} for patient in (7, 8)]
    both = {"say": "No, make it eight", "model": [{"tools": [{"name": "book"}, *sets]}, "Done."]}
    case = {"database": SCHEMA, "turns": [calling("remember", patient=6), both], "expect": visits("8")}
    assert await faults(case, nodes=nodes) == []


async def test_on_end_is_scripted_and_has_run_before_the_last_checks(faults):
    nodes = {
        "desk": desk_with(on_end="wrap_up"),
        "sum_up": {"type": "llm", "provider": "anthropic", "structured_output": {"slot": "string"}},
        "wrap_up": pipeline(
            call("sum", "sum_up", {"message": "x"}), call("save", "book", {"slot": "{{.sum.slot}}"})
        ),
    }
    case = {"database": SCHEMA, "turns": [calling("bye")], "model": [{"text": {"slot": "Fri"}}]}
    assert await faults(case | {"expect": visits("Fri")}, nodes=nodes) == []
    [fault] = await faults(case | {"database": {}}, nodes=nodes)
    assert fault.startswith("at the end: on_end: the run failed") and "no such table" in fault


async def test_on_ends_input_is_converted_as_a_steps_is_and_a_refusal_says_why(faults):
    def ending(slot):
        return {"desk": desk_with(on_end={"node": "book", "input": {"slot": slot}})}

    case = {"database": SCHEMA, "turns": [calling("remember", patient=7)]}
    stored = case | {"expect": visits('{"patient":7}')}
    assert await faults(stored, nodes=ending("{{.conversation.state}}")) == []
    [fault] = await faults(case, nodes=ending("{{.conversation.input.from}}"))
    assert fault.startswith("at the end: on_end could not start: ") and '"slot" is required' in fault


@pytest.mark.parametrize("connection", ["real.db", "main", "sqlite:real.db"])
async def test_each_case_has_a_fresh_database_and_the_real_one_is_untouched(
    faults, tmp_path, no_real_credentials, connection
):
    no_real_credentials.write_text(
        json.dumps({"environments": {"default": {"dbConnections": {"main": "real.db"}}}})
    )
    real = apsw.Connection(str(tmp_path / "real.db"))
    real.execute(SCHEMA["sql"])
    nodes = {"book": INSERT | {"connection": connection}, "book/schema.sql": SCHEMA["sql"]}
    setup = {"file": "../book/schema.sql", "sql": "INSERT INTO visits VALUES ('Sun')"}
    case = {"database": setup, "turns": [calling("book", slot="Mon")], "expect": visits("Sun", "Mon")}
    assert await faults(case, case, nodes=nodes) == []
    one_run = {"database": setup, "input": {"slot": "Tue"}, "expect": visits("Sun", "Tue")}
    assert await faults(one_run, nodes=nodes | {"desk": nodes["book"]}) == []
    assert real.execute("SELECT * FROM visits").fetchall() == []
    real.close()


async def test_a_pipeline_with_its_own_speech_steps_needs_no_provider(results):
    steps = (
        call("hear", "ear", {"audio_url": "{{.input.audio_url}}"}),
        call("think", "billing", {"message": "{{.hear.transcript}}"}),
        call("speak", "mouth", {"text": "{{.think.response}}"}),
    )
    nodes = {
        "desk": pipeline(*steps, input={"audio_url": {"type": "string", "required": True}}),
        "ear": {"type": "stt", "provider": "deepgram"},
        "mouth": {"type": "tts", "provider": "elevenlabs"},
    }
    turns = [
        {
            "say": "Hi",
            "model": ["One. Two."],
            "expect": {"said": "One. Two.", "route": ["ear", "billing", "mouth"]},
        },
        {"say": "Hi", "mocks": {"think": "Three."}, "expect": {"said": "Three."}},
    ]
    [result] = await results({"turns": turns}, nodes=nodes)
    assert (result.faults, result.cost) == ([], 0)


@pytest.mark.usefixtures("small_models")
async def test_a_recording_is_really_transcribed(faults, tmp_path):
    (folder := tmp_path / "nodes/desk").mkdir(parents=True)
    shutil.copy(QUESTION, folder / "question.wav")
    (folder / "quiet.wav").write_bytes(to_wav(bytes(32000), 16000))
    heard = calling("book", slot="Mon") | {"say": None, "audio": "question.wav", "interrupt_at": "book"}
    turns = [
        heard | {"expect": visits("Mon") | {"heard": "sky blue"}},
        {"audio": "quiet.wav", "model": ["Hm."]},
    ]
    assert await faults({"database": SCHEMA, "turns": turns}) == [
        "turn 2 (quiet.wav): the node did not run, since there were no words"
    ]
