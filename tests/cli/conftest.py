import fcntl
import os
import pty
import select
import struct
import subprocess
import sys
import termios
from pathlib import Path

import pytest

from tests.projects import PROBES, write_project

ROOT = Path(__file__).parents[2]
# The real program, with the node types whose timing a test controls added to its table.
WITH_PROBES = (
    f"import sys; sys.path.append({str(ROOT)!r}); import lcdata.cli, lcdata.runtime.node_types as t; "
    "t.OWN.update({n: 'tests.projects:' + n.title() for n in ('work', 'writer', 'reader')}); "
    "lcdata.cli.main()"
)
GIVE_UP = 120  # only so that a hang is a failure


class Cli:
    """Runs lcdata in a process of its own, in the folder `root`."""

    def __init__(self, root, popen=subprocess.Popen):
        self.root, self.program, self.started = root, [sys.executable, "-m", "lcdata"], []
        self._popen = popen

    def write(self, nodes, settings=None):
        write_project(self.root, nodes, settings)

    def use_probes(self):
        self.write(PROBES)
        self.program = [sys.executable, "-c", WITH_PROBES]

    def __call__(self, *arguments, stdin=b"", status=0):
        process = self.start(*arguments, stdin=subprocess.PIPE)
        stdout, stderr = process.communicate(stdin, GIVE_UP)
        done = subprocess.CompletedProcess(process.args, process.returncode, stdout.decode(), stderr.decode())
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == status, done
        return done

    def refused(self, *arguments, status=2, **options):
        done = self(*arguments, status=status, **options)
        assert done.stdout == ""
        return done.stderr

    def start(self, *arguments, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self.started.append(self._popen([*self.program, *arguments], cwd=self.root, **pipes | options))
        return self.started[-1]


class Terminal:
    """A pty that is a process's controlling terminal, its stdin and its stderr."""

    def __init__(self, cli):
        self._cli, self.shown = cli, b""
        self._near, self._far = pty.openpty()
        fcntl.ioctl(self._far, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))

    def start(self, *arguments):
        process = self._cli.start(
            *arguments,
            stdin=self._far,
            stderr=self._far,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(self._far)
        return process

    def type(self, keys):
        os.write(self._near, keys)

    def wait_for(self, text):
        while text.encode() not in self.shown:
            assert self._read(), self.shown

    def rest(self):
        while self._read():
            pass
        return self.shown.decode()

    def close(self):
        os.close(self._near)

    def _read(self):
        assert select.select([self._near], [], [], GIVE_UP)[0], self.shown
        try:
            piece = os.read(self._near, 65536)
        except OSError:  # how Linux says that the far side has closed
            piece = b""
        self.shown += piece
        return piece


@pytest.fixture
def cli(tmp_path, popen):
    cli = Cli(tmp_path, popen)
    yield cli
    for process in cli.started:
        with process:
            process.kill()


@pytest.fixture
def terminal(cli, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", "1")
    terminal = Terminal(cli)
    yield terminal
    terminal.close()
