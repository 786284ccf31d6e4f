"""A forked program behaves as one that Popen starts."""

import signal
import subprocess
import sys

import pytest

PIPES = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
REPORT = """
import atexit, os, signal, sys
atexit.register(print, "at exit", file=sys.stderr)
print(sys.argv, sys.path, os.getcwd(), os.environ["GIVEN"], os.listdir("/dev/fd"), sys.stdin.read())
print(__name__, "lcdata" in sys.modules, [signal.getsignal(n) for n in (signal.SIGINT, signal.SIGCHLD)])
sys.exit(3)
"""


@pytest.mark.parametrize("program", [["-c", REPORT], ["-m", "report"]], ids=["-c", "-m"])
def test_a_program_sees_and_returns_the_same(popen, program, tmp_path, monkeypatch):
    (tmp_path / "report.py").write_text(REPORT)

    def run(start):
        with start([sys.executable, *program, "é", tmp_path], cwd=tmp_path, **PIPES) as process:
            return process.communicate(b"x" * 200_000, 120), process.returncode

    for value in ("first", "second", "third"):
        monkeypatch.setenv("GIVEN", value)
        assert run(popen) == (expected := run(subprocess.Popen)) and expected[1] == 3


def test_a_signal_ends_a_program(popen, tmp_path):
    with popen([sys.executable, "-c", "input()"], cwd=tmp_path, **PIPES) as process:
        assert process.poll() is None
        process.terminate()
        assert process.wait(120) == -signal.SIGTERM


def test_consecutive_programs_hash_strings_differently(popen, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)

    def hashed():
        with popen([sys.executable, "-c", "print(hash('a'))"], cwd=tmp_path, **PIPES) as process:
            return int(process.communicate()[0])

    assert hashed() != hashed()


def test_a_variable_that_python_reads_at_startup_takes_effect(popen, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "latin-1")
    with popen([sys.executable, "-c", "print('é')"], cwd=tmp_path, **PIPES) as process:
        assert process.communicate()[0] == b"\xe9\n"
