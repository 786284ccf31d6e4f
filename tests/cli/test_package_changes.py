"""Changes to the installed packages are all or nothing, and one at a time."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from lcdata.errors import ConfigError
from lcdata.packages.installed import Installed
from lcdata.workspace import journal
from tests.cli.conftest import GIVE_UP
from tests.cli.test_packages import tree
from tests.cli.test_registry import publish, template, transform_node  # noqa: F401
from tests.projects import call, pipeline

# lcdata, which stops itself just before it renames something to the path that follows.
STOPPING = (
    "import os, signal, sys, lcdata.cli; at = sys.argv.pop(1); sys.addaudithook(lambda event, arguments: "
    "event == 'os.rename' and str(arguments[1]).endswith(at) and os.kill(os.getpid(), signal.SIGSTOP)); "
    "lcdata.cli.main()"
)
FIRST, SECOND = {"one": "1", "two": "1", "old": "1"}, {"one": "2", "two": "2", "new": "2"}


@pytest.fixture
def outdated(cli, publish):  # noqa: F811
    """The project has version 1 of a package, and its registry has version 2."""
    for version, parts in (("1.0.0", FIRST), ("2.0.0", SECOND)):
        publish("app", version, **{name: transform_node(text) for name, text in parts.items()})
    cli("registry", "install", "app@1.0.0")
    return cli


def interrupted(root, copies, name, *command):
    """A copy of the project for each point at which the command was signalled, and one where it finished."""
    script = [sys.executable, "-P", Path(__file__).with_name("interrupted.py"), name, root, copies, *command]
    done = subprocess.run(script, capture_output=True, text=True, timeout=GIVE_UP * 3, check=True)
    *statuses, last = map(int, done.stdout.split())
    assert last == 0 and set(statuses) == {-9 if name == "SIGKILL" else 130} and not done.stderr, done
    *stopped, finished = (copies / str(point) for point in range(1, len(statuses) + 2))
    return stopped, finished


def stop_halfway(cli):
    """An update that has replaced the node "one", and is stopped before "two"."""
    command = [sys.executable, "-c", STOPPING, "nodes/two/two.json", "registry", "update"]
    cli.started.append(process := subprocess.Popen(command, cwd=cli.root, stdout=subprocess.PIPE))
    assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
    assert (template(cli, "one"), template(cli, "two")) == ("2", "1")
    return process


def wait_until_blocked(pid):
    """Returns when the process is waiting for a file lock, as Linux shows."""
    if sys.platform != "linux":
        pytest.skip("only Linux lists the processes that wait for a lock")
    deadline = time.monotonic() + GIVE_UP
    while not re.search(rf"-> FLOCK\s+\w+\s+\w+\s+{pid} ", Path("/proc/locks").read_text()):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def kill_halfway(cli):
    (process := stop_halfway(cli)).kill()
    process.wait()


def installed(root):
    return {
        name: releases[-1].version for name, releases in Installed(root / "nodes").record.packages.items()
    }


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("SIGKILL", "registry update"),
        ("SIGTERM", "registry update"),
        ("SIGHUP", "registry update"),
        ("SIGKILL", "uninstall app"),
    ],
)
def test_a_signal_at_any_point_leaves_one_whole_version(outdated, tmp_path_factory, name, command):
    before = tree(outdated.root / "nodes")
    stopped, finished = interrupted(outdated.root, tmp_path_factory.mktemp("copies"), name, *command.split())
    after, outcomes = tree(finished / "nodes"), []
    for root in stopped:
        left = {path: data for path, data in tree(root / "nodes").items() if journal.WORK_FOLDER not in path}
        assert name == "SIGKILL" or left in (before, after), root
        installed(root)
        outcomes.append([before, after].index(tree(root / "nodes")))
    assert outcomes == sorted(outcomes) and outcomes.count(0) > 6 and outcomes[-1] == 1


def test_a_recovery_may_be_killed_too(outdated, tmp_path_factory):
    before = tree(outdated.root / "nodes")
    kill_halfway(outdated)
    stopped, _ = interrupted(
        outdated.root, tmp_path_factory.mktemp("copies"), "SIGKILL", "registry", "search"
    )
    assert len(stopped) > 3
    for root in stopped:
        assert installed(root) == {"app": "1.0.0"} and tree(root / "nodes") == before


def test_a_recovery_keeps_an_edit_made_since_the_kill(outdated):
    kill_halfway(outdated)
    outdated.write({"one": transform_node("mine")})
    assert installed(outdated.root) == {"app": "1.0.0"} and template(outdated, "one") == "mine"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"format_version": 2}', "upgrade lcdata"),
        ("{", "truncated"),
        ('{"format_version": 1, "stage": "a", "steps": [{"action": "add", "path": "a/../../b"}]}', "path"),
    ],
)
def test_a_journal_that_cannot_be_used_is_reported_and_kept(tmp_path, content, cause):
    (work := tmp_path / journal.WORK_FOLDER).mkdir()
    (work / journal.JOURNAL).write_text(content)
    with pytest.raises(ConfigError, match=f"interrupted.*{cause}"):
        Installed(tmp_path)
    assert (work / journal.JOURNAL).read_text() == content


def test_a_second_install_waits_for_the_first(outdated, publish):  # noqa: F811
    publish("other", "1.0.0", two=transform_node("2"))
    first, second = stop_halfway(outdated), outdated.start("registry", "install", "other")
    wait_until_blocked(second.pid)
    first.send_signal(signal.SIGCONT)
    assert (first.wait(GIVE_UP), second.wait(GIVE_UP)) == (0, 0)
    assert installed(outdated.root) == {"app": "2.0.0", "other": "1.0.0"}


def test_an_install_is_planned_again_after_a_concurrent_change(cli, publish, terminal):  # noqa: F811
    publish("a", "1.0.0", shared=transform_node("1"), read={"type": "file", "operation": "list"})
    publish("b", "1.0.0", shared=transform_node("1"))
    process = terminal.start("registry", "install", "a")
    terminal.wait_for("Allow this?")
    cli("registry", "install", "b")
    terminal.type(b"y\ny\n")
    assert "keep the identical shared" in terminal.rest() and process.wait() == 0
    assert installed(cli.root) == {"a": "1.0.0", "b": "1.0.0"}


def test_concurrent_first_installs_all_succeed(cli, publish):  # noqa: F811
    for name in "abcd":
        publish(name, "1.0.0", shared=transform_node("1"))
    processes = [cli.start("registry", "install", name) for name in "abcd"]
    assert [process.wait(GIVE_UP) for process in processes] == [0] * 4
    assert installed(cli.root) == dict.fromkeys("abcd", "1.0.0")


def nodes(cli):
    return {path.name for path in (cli.root / "nodes").glob("[!.]*")}


def test_uninstall_keeps_what_other_packages_need_and_what_was_there_before(cli, publish):  # noqa: F811
    cli.write({"mine": transform_node("m")})
    (cli.root / "nodes/mine/mine.json").write_text(json.dumps(transform_node("m"), indent=2) + "\n")
    publish("a", "1.0.0", shared=transform_node("1"), own=transform_node("a"), mine=transform_node("m"))
    publish("b", "1.0.0", shared=transform_node("1"))
    cli("registry", "install", "a", "b")
    (cli.root / "nodes/own/__pycache__").mkdir()
    (cli.root / "nodes/own/__pycache__/tool.pyc").touch()
    before = tree(cli.root)
    assert "delete own\n  keep shared, which b needs" in cli("uninstall", "a", "--dry-run").stdout
    assert 'no package "c" is installed' in cli.refused("uninstall", "a", "c")
    assert tree(cli.root) == before
    assert cli("uninstall", "a").stdout.endswith("Uninstalled a 1.0.0\n")
    assert nodes(cli) == {"b", "shared", "mine"} and installed(cli.root) == {"b": "1.0.0"}
    cli("uninstall", "b")
    assert nodes(cli) == {"mine"} and list(tree(cli.root / "nodes/.packages")) == ["installed.json"]


def test_uninstall_loses_no_edit_and_breaks_no_caller_unless_forced(outdated):
    cli = outdated
    cli.write({"one": transform_node("mine"), "two/.env": "A=1", "caller": pipeline(call("a", "app"))})
    before, refused = tree(cli.root), cli.refused("uninstall", "app", status=1)
    for line in ("one: its files were edited", "two: its files were edited", "caller: it would break"):
        assert line in refused
    assert tree(cli.root) == before
    assert "break caller" in cli("uninstall", "app", "--force").stdout
    assert nodes(cli) == {"caller"}
    cli("versions", "one", "--restore", "1")
    assert template(cli, "one") == "mine"


def test_a_package_whose_copy_is_lost_is_uninstalled_only_by_force(outdated):
    for copy in (outdated.root / "nodes/.packages").glob("*.redstring-agent"):
        copy.unlink()
    assert "copy is lost" in outdated.refused("uninstall", "app", status=1)
    outdated("uninstall", "app", "--force")
    assert nodes(outdated) == set()
