"""Progress on a terminal, signals, and readers that go away."""

import json
import os
import re
import signal
import subprocess
from datetime import UTC, datetime

import pytest
from rich.cells import cell_len

from lcdata.cli.progress import ProgressDisplay
from lcdata.engine import Event
from tests.projects import call, pipeline

TERMINAL_ESCAPES = "[bold]so far[/bold] \x1b]0;title\x07\x9b2J"


@pytest.fixture(autouse=True)
def nodes(cli):
    cli.use_probes()
    first, stuck = call("first", "work"), call("stuck", "work", {"seconds": 999, "chunk": TERMINAL_ESCAPES})
    flood = {"id": "each", "map": {"over": list(range(5000)), "node": "echo", "input": {"text": "x" * 100}}}
    cli.write(
        {
            "quick": pipeline(first, call("second", "work", {"chunk": "all of it"})),
            "slow": pipeline(first, stuck, call("never", "work")),
            "flood": pipeline(flood, stuck),
        }
    )


def test_a_terminal_shows_the_steps_while_the_result_is_piped(terminal):
    process = terminal.start("run", "quick")
    shown = terminal.rest()
    assert re.search(r"✓ first \(work\).*✓ second \(work\)  \S+ all of it", shown, re.DOTALL)
    assert json.loads(process.stdout.read()).keys() == {"first", "second"}
    assert process.wait() == 0


def test_streamed_text_is_shown_escaped_and_ctrl_c_cancels(terminal):
    process = terminal.start("run", "slow", "--json")
    terminal.wait_for(r"[bold]so far[/bold] \u001b]0;title\u0007\u009b2J")
    terminal.type(b"\x03")
    shown = terminal.rest()
    assert process.wait() == 130
    record = json.loads(process.stdout.read())
    assert [(step["id"], step["status"]) for step in record["steps"]] == [
        ("first", "completed"),
        ("stuck", "cancelled"),
    ]
    assert "- stuck (work)" in shown and shown.endswith("lcdata: slow was cancelled\r\n")
    assert not re.search(r"[\x07\x9b]|\x1b(?!\[(J|\d+A))", shown)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_cancels_the_run(cli, number):
    process = cli.start("run", "slow", "--events")
    next(line for line in process.stdout if b'"chunk"' in line)
    process.send_signal(number)
    assert [json.loads(line)["event"] for line in process.stdout] == ["step_cancelled", "run_cancelled"]
    assert (process.wait(), process.stderr.read()) == (130, b"lcdata: slow was cancelled\n")


def test_a_signal_ends_a_command_whose_reader_has_stalled(cli):
    process = cli.start("run", "flood", "--events")
    next(line for line in process.stdout if b'"map_progress"' in line)
    process.terminate()
    assert process.wait(120) == 130


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_while_stdin_is_read_is_quiet(cli, number):
    process = cli.start("run", "echo", "-i", "text=-", stdin=subprocess.PIPE)
    process.stdin.write(b"x" * 2_000_000)  # more than a pipe holds, so it is being read
    process.stdin.flush()
    process.send_signal(number)
    assert process.communicate(timeout=120) == (b"", b"")
    assert process.returncode == 130


@pytest.mark.parametrize("arguments", [("run", "slow", "--events"), ("run", "quick"), ("list",), ("--help",)])
def test_a_closed_pipe_ends_the_command_quietly(cli, arguments):
    reader, writer = os.pipe()
    os.close(reader)
    process = cli.start(*arguments, stdout=writer)
    os.close(writer)
    assert process.communicate(timeout=120)[1] == b""
    assert process.returncode == 1


@pytest.mark.parametrize("steps", [1, 3, 50])
def test_a_frame_fits_the_terminal_and_returns_to_its_top(steps):
    display, now = ProgressDisplay(colour=False), datetime.now(UTC)
    for path in (f"each[{index}]/{'long' * 20}" for index in range(steps)):
        display.handle(Event("step_started", "r", 1, now, node="n", path=path), 0)
        display.handle(
            Event("chunk", "r", 2, now, path=path, kind="text", data="漢字\tword\n" * 9 + "漢" * 99), 0
        )
    body, up = re.fullmatch(r"\r\x1b\[J(.*)\x1b\[(\d+)A\r", display.frame(1, 40, 12), re.DOTALL).groups()
    lines = body.split("\n")
    assert int(up) + 1 == len(lines) < 12
    assert max(map(cell_len, lines)) < 40
    assert display.frame(1, 40, 12, last=True) == "\r\x1b[J\r"
