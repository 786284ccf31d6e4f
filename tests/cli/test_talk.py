"""`lcdata talk` as a process, in typed calls that need no model."""

import os
import signal
import subprocess
import sys

import pytest

from tests.cli.conftest import GIVE_UP
from tests.projects import call, pipeline


def act(operation, **keys):
    return {"type": "conversation", "operation": operation, **keys}


def agent(**conversation):
    cases = {word: {"node": word} for word in ("billing", "person", "bye")} | {"default": {"node": "nothing"}}
    return pipeline(
        {"id": "act", "switch": "{{.input.message}}", "cases": cases},
        input={"message": "string"},
        output={"response": "You said {{.input.message}}."},
        conversation=conversation,
    )


NODES = {
    "desk": agent(
        greeting="Hello.",
        on_silence={"after": "1ms", "say": "Anyone?", "times": 1},
        on_end={"node": "wrap_up", "input": {"count": "{{len .conversation.transcript}}"}},
    ),
    "accounts": agent(greeting="Accounts here."),
    "billing": act("hand_off", to="accounts"),
    "person": act("transfer", to="+12025550142"),
    "bye": act("hang_up"),
    "nothing": {"type": "transform", "template": ""},
    "wrap_up": pipeline(
        call("wait", "wait"), call("save", "save", {"path": "ended", "content": "{{.input.count}} "})
    ),
    "wait": {"type": "command", "command": "sleep", "args": ["0.2"]},
    "save": {"type": "file", "operation": "append"},
}
GREETED = ["(listening)", "  Hello."]


@pytest.fixture
def desk(cli):
    cli.write(NODES)
    # Without the time that a closing runtime gives to on_end, only the command's own wait lets it finish.
    program = "import lcdata.cli, lcdata.runtime.runtime as r; r._LAST_RUN_TIMEOUT = 0; lcdata.cli.main()"
    cli.program = [sys.executable, "-c", program]
    return cli


@pytest.mark.parametrize(
    ("typed", "lines", "messages"),
    [
        (b"hi", ["you: hi", "  You said hi."], 3),
        (b"bye\nunread\n", ["you: bye", "  You said bye.", "(ended: hang_up)"], 3),
        (b"\n\n", ["  Anyone?", "(ended: silence)"], 2),
        (
            b"billing\nperson\n",
            [
                *("you: billing", "(handed off to accounts)", "  You said billing.", "  Accounts here."),
                *("you: person", "  You said person.", "(transfer to +12025550142)", "(ended: transfer)"),
            ],
            6,
        ),
    ],
    ids=["the input ends", "a hang-up", "silence", "a hand-off and a transfer"],
)
def test_a_typed_call_is_printed_and_on_end_is_waited_for(desk, typed, lines, messages):
    assert desk("talk", "desk", "--text", stdin=typed).stdout.splitlines() == GREETED + lines
    assert (desk.root / "data/ended").read_text() == f"{messages} "


def greeted(desk):
    process = desk.start("talk", "desk", "--text", stdin=subprocess.PIPE)
    assert [process.stdout.readline().decode().rstrip() for _ in GREETED] == GREETED
    return process


def test_on_end_is_waited_for_after_ctrl_c(desk):
    (process := greeted(desk)).send_signal(signal.SIGINT)
    assert (process.wait(GIVE_UP), process.stderr.read()) == (130, b"")
    assert (desk.root / "data/ended").read_text() == "1 "


def test_a_second_ctrl_c_does_not_wait(desk):
    desk.write({"wait": {"type": "command", "command": "sh", "args": ["-c", "echo > begun; sleep 600"]}})
    os.mkfifo(begun := desk.root / "nodes/wait/begun")
    (process := greeted(desk)).send_signal(signal.SIGINT)
    begun.read_text()
    process.send_signal(signal.SIGINT)
    assert process.wait(GIVE_UP) == 130
    assert not (desk.root / "data/ended").exists()


def test_a_failed_on_end_is_reported(desk):
    desk.write({"wait": {"type": "command", "command": "false", "fail_on_error": True}})
    assert "wrap_up" in desk("talk", "desk", "--text", status=1).stdout.splitlines()[-1]


def test_an_on_end_that_cannot_start_is_reported_with_its_cause(desk):
    on_end = {"node": "save", "input": {"path": "{{.conversation.input.file}}", "content": "x"}}
    desk.write({"desk": agent(on_end=on_end)})
    last = desk("talk", "desk", "--text", status=1).stdout.splitlines()[-1]
    assert last.startswith("(failed: on_end, save: ") and '"path" is required' in last


def test_a_line_that_is_refused_does_not_end_the_call(desk):
    lines = desk("talk", "desk", "--text", stdin=b"x" * 20_001 + b"\n\xffhi\n", status=1).stdout.splitlines()
    assert "20000 characters" in lines[2] and lines[-1] == "  You said \ufffdhi."


@pytest.mark.parametrize("flags", [["--speak"], ["--audio", "a.wav"], ["-i", "from=-"]])
def test_flags_that_cannot_go_with_text(desk, flags):
    assert "--text" in desk.refused("talk", "desk", "--text", *flags)
