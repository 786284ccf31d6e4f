"""Waits and retries on the command line, as processes of their own."""

import json
import socket

import pytest

from tests.cli.conftest import cli, terminal  # noqa: F401
from tests.cli.test_serving import Served
from tests.durable.test_waits import ASK, note, notes
from tests.projects import call, pipeline

# ruff: noqa: F811

SECRET = {"pin": {"type": "int", "secret": True, "required": True}}


def shell(script, *arguments, **keys):
    return {"type": "command", "command": "sh", "args": ["-c", script, *arguments], **keys}


@pytest.fixture
def port(cli):
    """Writes the project, and holds its port, at which nothing listens."""
    ready, paid = str(cli.root / "ready"), str(cli.root / "notes.txt")
    nodes = {
        "note": shell('echo "$0" >> "$1"', "{{.input.text}}", paid),
        "check": shell('test -e "$0"', ready, idempotent=True, fail_on_error=True),
        "crash": shell('test -e "$0" || { touch "$0"; kill -9 $PPID; }', ready),
        "pay": pipeline(note("before"), ASK, note("after", **{"if": "{{.ok.approved}}"})),
        "both": pipeline({"id": "all", "parallel": [ASK | {"id": "a"}, ASK | {"id": "b"}]}),
        "pin": pipeline(
            ASK, {"id": "nap", "sleep": "700ms"}, {"id": "pin", "wait": {"prompt": "PIN?", "input": SECRET}}
        ),
        "held": pipeline(ASK | {"on_cancel": {"node": "note", "input": {"text": "released"}}}),
        "shaky": pipeline(note("paid"), call("check", "check")),
        "kept": pipeline(call("shaky", "shaky"), durable=True),
        "dies": pipeline(note("before"), call("crash", "crash"), note("after"), durable=True),
    }
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        cli.write(nodes, {"port": held.getsockname()[1], "cluster_lease": "1s"})
        yield held


def test_a_run_prints_its_id_and_resume_goes_on_with_no_server(cli, port):
    done = cli("run", "pay", "-i", "total=5", status=3)
    id = done.stdout.strip()
    assert f"ok: Pay 5?\n    lcdata resume {id} -i approved=VALUE" in done.stderr
    assert cli("resume", id, status=3).stdout == done.stdout
    assert "approved" in cli.refused("resume", id, "-i", "approved=perhaps")
    record = json.loads(cli("resume", id, "-i", "approved=true", "--json").stdout)
    assert (record["steps"][1]["answered_by"], notes(cli.root)) == ("cli", ["before", "after"])
    assert "waits for no answer" in cli.refused("resume", id, "-i", "approved=true", status=1)
    assert "no durable run" in cli.refused("resume", "other")


def test_one_of_several_waits_is_named_by_its_path(cli, port):
    assert "--path all/b" in cli("run", "both", "--run-id", "r", status=3).stderr
    cli("resume", "r", "--path", "all/b", "-i", "approved=false", "--detach")
    lines = cli("resume", "r", "--input-json", '{"approved": true}', "--events").stdout.splitlines()
    events = [json.loads(line) for line in lines]
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert events[-1]["output"]["all"] == {"a": {"approved": True}, "b": {"approved": False}}


def test_a_terminal_asks_waits_out_a_sleep_and_hides_a_secret(cli, port, terminal):
    process = terminal.start("run", "pin", "-i", "total=5")
    terminal.wait_for("approved [y/n]: ")
    terminal.type(b"y\n")
    terminal.wait_for("pin [int]: ")
    terminal.type(b"letters\n")
    terminal.wait_for("lcdata: ")
    terminal.shown = terminal.shown.replace(b"pin [int]: ", b"", 1)
    terminal.wait_for("pin [int]: ")
    terminal.type(b"73519\n")
    shown, output = terminal.rest(), json.loads(process.stdout.read())
    assert (process.wait(), output["ok"], output["pin"]) == (0, {"approved": True}, {"pin": "***"})
    assert "ok: Pay 5?" in shown and "73519" not in shown


@pytest.mark.parametrize(("key", "status"), [(b"\x03", 130), (b"\x04", 3)])
def test_leaving_a_question_keeps_the_run_and_cancel_ends_it(cli, port, terminal, key, status):
    process = terminal.start("run", "held", "--run-id", "r")
    terminal.wait_for("[y/n]: ")
    terminal.type(key)
    assert ("lcdata resume r" in terminal.rest(), process.wait(), notes(cli.root)) == (True, status, [])
    assert (cli("cancel", "r").stdout, notes(cli.root)) == ("cancelled r\n", ["released"])


@pytest.mark.parametrize("options", [["--repeat"], ["--output-json", '{"stdout": "given"}']])
def test_a_crashed_run_goes_on_once_its_doubt_is_settled(cli, port, options):
    cli("run", "dies", "--run-id", "r", status=-9)
    assert "lcdata resume r --repeat" in cli("resume", "r", status=3).stderr
    output = json.loads(cli("resume", "r", *options).stdout)
    assert (output["crash"]["stdout"], notes(cli.root)) == ("given" * (len(options) - 1), ["before", "after"])


def test_retry_with_no_server(cli, port):
    assert "lcdata retry r" in cli("run", "kept", "--run-id", "r", status=1).stderr
    (cli.root / "ready").touch()
    assert "has done its write" in cli.refused("retry", "r", "--from", "shaky/paid", status=1)
    assert json.loads(cli("retry", "r", "--json").stdout)["retry_of"] == "r"
    assert "already been retried" in cli.refused("retry", "r", status=1)
    assert notes(cli.root) == ["paid"]


def test_beside_a_server_and_through_it(cli, port, terminal):
    port.close()
    with Served(cli) as server:
        remote = "--server", server.url
        assert cli("run", "pay", "--run-id", "near", *remote, status=3).stdout == "near\n"
        assert json.loads(cli("resume", "near", "-i", "approved=true").stdout)["ok"] == {"approved": True}
        server.run("pay", run_id="far")
        assert cli("resume", "far", *remote, status=3).stdout == "far\n"
        assert json.loads(cli("resume", "far", "-i", "approved=true", *remote).stdout)["after"]

        process = terminal.start("run", "both", *remote)
        for _ in range(2):
            terminal.wait_for("[y/n]: ")
            terminal.shown = b""
            terminal.type(b"n\n")
        terminal.rest()
        assert (process.wait(), len(json.loads(process.stdout.read())["all"])) == (0, 2)

        assert [server.run("shaky", run_id=id).status_code for id in ("one", "two")] == [500, 500]
        (cli.root / "ready").touch()
        local = json.loads(cli("retry", "one", "--json").stdout)
        assert json.loads(cli("retry", "two", "--json", *remote).stdout)["retry_of"] == "two"
        assert local["run_id"] in server.post("/api/runs/one/retry").text
        assert server.get(f"/api/runs/{local['run_id']}").json()["status"] == "completed"
        server.stop()
    assert notes(cli.root) == ["before", "after"] * 2 + ["paid"] * 2


def test_bench_says_that_a_run_was_suspended_and_leaves_none_behind(cli, port):
    assert "was suspended" in cli.refused("bench", "held", status=1)
    assert notes(cli.root) == ["released"]
