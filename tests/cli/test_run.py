import base64
import json
import wave

import pytest
import trio

from lcdata.audio.pcm import to_wav
from tests.doubles.chat import Status, serve_chat
from tests.projects import call, pipeline

ECHO = {"type": "transform", "template": "{{toJSON .input}}", "input": {"n": "int"}}


@pytest.fixture
def received(cli):
    """The input that a node gets from these arguments."""
    cli.write({"mirror": ECHO})
    return lambda *arguments, **options: json.loads(
        json.loads(cli("run", "mirror", *arguments, **options).stdout)["result"]
    )


def test_the_output_is_on_stdout_and_nothing_else_is_printed(cli):
    cli.write({"greet": {"type": "transform", "template": "Héllo, {{.input.name}}"}})
    done = cli("run", "greet", "--input", "name=Ada")
    assert (json.loads(done.stdout), done.stderr) == ({"result": "Héllo, Ada"}, "")


async def test_a_failover_is_reported_once(cli, no_real_credentials):
    cli.write(
        {"ask": {"type": "llm", "prompt": "Hi", "fallback": [{"provider": "ollama", "model": "spare"}]}}
    )
    async with serve_chat(Status(503)) as first, serve_chat("Fine.") as spare:
        env = spare.environment("ollama") | first.environment("openai")
        env["ollamaEndpoint"] = spare.environment("ollama")["ollamaEndpoint"]
        no_real_credentials.write_text(json.dumps({"environments": {"default": env}}))
        done = await trio.to_thread.run_sync(cli, "run", "ask")
    assert json.loads(done.stdout)["response"] == "Fine."
    [warning] = [line for line in done.stderr.splitlines() if "503" in line]
    assert warning.startswith("lcdata: warning:")


def test_a_value_stays_text_unless_its_field_says_otherwise(received):
    given = ["n=3", "code=007", "sum=a=b", "empty=", "handle=@@ada", 'list=["a"]', "dash=-x"]
    assert received(*(word for pair in given for word in ("-i", pair))) == {
        "n": 3,
        "code": "007",
        "sum": "a=b",
        "empty": "",
        "handle": "@ada",
        "list": '["a"]',
        "dash": "-x",
    }


def test_values_come_from_files_and_stdin(cli, received):
    (cli.root / "note.txt").write_text("one\ntwo\n")
    assert received("-i", "a=@note.txt", "-i", "b=-", stdin=b"piped\n") == {"a": "one\ntwo\n", "b": "piped"}


@pytest.mark.parametrize("source", ['{"a": [1], "b": 1}', "@input.json", "-"])
def test_pairs_override_the_json_input(cli, received, source):
    (cli.root / "input.json").write_bytes(document := b'{"a": [1], "b": 1}')
    assert received("-i", "b=2", "--input-json", source, stdin=document) == {"a": [1], "b": "2"}


def test_an_audio_file_becomes_a_data_url(cli, received):
    (cli.root / "a.wav").write_bytes(wav := to_wav(bytes(20), 16000))
    url = f"data:audio/wav;base64,{base64.b64encode(wav).decode()}"
    assert received("-i", "audio_url=@a.wav", "-i", "url=-", stdin=wav) == {"audio_url": url, "url": url}
    assert "is not UTF-8 text" in cli.refused("run", "mirror", "-i", "text=@a.wav")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["miror"], 'did you mean "mirror"'),
        ([], "NAME"),
        (["mirror", "--jsno"], "--jsno"),
        (["mirror", "-i", "text"], "key=value"),
        (["mirror", "-i", "n=three"], "expected an integer"),
        (["mirror", "-i", "a=@gone"], 'cannot read the file "gone"'),
        (["mirror", "-i", "a=@/dev/zero"], "max_upload_mb"),
        (["mirror", "-i", "a=-", "--input-json", "-"], "read once"),
        (["mirror", "-i", b"a=\xff"], "valid text"),
        (["mirror", "--input-json", "[1]"], "one object"),
        (["mirror", "--input-json", "{"], "JSON object"),
        (["mirror", "-e", "prod"], 'unknown environment "prod"'),
        (["mirror", "--timeout", "soon"], "not a duration"),
        (["mirror", "--run-id", "a b"], "run id"),
        (["mirror", "--json", "--events"], "not both"),
        (["mirror", "-C", "gone"], "no project folder"),
        (["mirror", "--events", "--save-audio", "gone/a.wav"], "cannot write gone/a.wav"),
        (["mirror", "--events", "--save-audio", "nodes"], "cannot write nodes"),
    ],
)
def test_a_wrong_request_is_one_line_and_starts_nothing(cli, arguments, message):
    cli.write({"mirror": ECHO}, {"max_upload_mb": 1})
    [line] = cli.refused("run", *arguments).splitlines()
    assert message in line


def test_a_broken_node_or_setting_exits_with_1(cli):
    cli.write({"bad": {"type": "transfrom"}})
    assert 'did you mean "transform"' in cli.refused("run", "bad", status=1)
    cli.write({}, {"prot": 1})
    assert 'did you mean "port"' in cli.refused("run", "bad", status=1)


def test_the_record_has_the_id_and_environment_but_no_secret(cli, no_real_credentials):
    no_real_credentials.write_text('{"environments": {"prod": {}}}')
    cli.write({"mirror": ECHO})
    done = cli("run", "mirror", "-i", "token=hunter22", "-e", "prod", "--run-id", "r1", "--json")
    record = json.loads(done.stdout)
    assert (record["run_id"], record["env"], record["status"]) == ("r1", "prod", "completed")
    assert "hunter22" not in done.stdout


def test_a_failure_is_on_stderr_and_in_the_record(cli):
    cli.use_probes()
    assert "work broke" in cli.refused("run", "work", "--input-json", '{"fail": 1}', status=1)
    done = cli("run", "work", "--input-json", '{"seconds": 999}', "--timeout", "10ms", "--json", status=1)
    assert json.loads(done.stdout)["error_code"] == "timeout"


def test_every_event_is_a_line(cli):
    step = {"id": "each", "map": {"over": list(range(500)), "node": "mirror"}}
    cli.write({"mirror": ECHO, "many": pipeline(step)})
    events = [json.loads(line) for line in cli("run", "many", "--events").stdout.splitlines()]
    assert [event["seq"] for event in events] == list(range(1, 1505))
    assert events[-1]["event"] == "run_completed"


def test_controls_are_escaped_without_changing_the_json(cli):
    cli.write({"say": {"type": "transform", "template": "{{.input.text}}"}})
    text = "\x1b[2J\x9b31m\u202e[bold]"
    printed = cli("run", "say", "-i", f"text={text}").stdout
    assert printed.isascii() and "\x1b" not in printed
    assert json.loads(printed) == {"result": text}
    assert "\x1b" not in cli.refused("run", text)


def test_the_project_can_be_named_before_or_after_the_command(cli):
    cli("init", "greet", "transform", "-C", "demo")
    (cli.root / "name.txt").write_text("Ada")
    run = ["run", "greet", "-i", "name=@name.txt"]
    for arguments in (["-C", "demo", *run], ["--project=demo", *run], [*run, "--project", "demo"]):
        assert "Hello, Ada!" in cli(*arguments).stdout


def test_speech_is_saved_even_if_the_output_does_not_name_it(cli):
    speech = call("speak", "voice", {"text": "Hello there."})
    cli.write({"voice": {"type": "tts"}, "say": pipeline(speech, output={"took": "{{.speak.duration_s}}"})})
    printed = json.loads(cli("run", "say", "--save-audio", "a.wav").stdout)
    with wave.open(str(cli.root / "a.wav")) as saved:
        assert saved.getnframes() / saved.getframerate() == pytest.approx(printed["took"], abs=0.001)


def test_a_run_with_no_speech_leaves_the_audio_file_alone(cli):
    cli.write({"mirror": ECHO})
    (cli.root / "old.wav").write_text("old")
    for target in ("old.wav", "new.wav"):
        done = cli("run", "mirror", "--save-audio", target, status=1)
        assert "made no audio" in done.stderr and json.loads(done.stdout) == {"result": "{}"}
    assert [(file.name, file.read_text()) for file in cli.root.glob("*.wav")] == [("old.wav", "old")]


def test_a_transform_run_imports_no_heavy_package(cli):
    cli("init")
    cli("init", "greet", "transform")
    cli.program[1:1] = ["-X", "importtime"]
    report = cli("run", "greet", "-i", "name=Ada").stderr
    imported = {line.split("|")[-1].strip().split(".")[0] for line in report.splitlines()}
    assert "trio" in imported
    assert not imported & {"rich", "jinja2", "httpx", "jsonschema", "asyncio", "numpy"}
