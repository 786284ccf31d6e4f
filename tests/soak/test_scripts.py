"""The hardening scripts still run, and the soak's verdicts can fail."""

import subprocess
import sys
from collections import Counter

import pytest
import trio

from tests.programs import program
from tests.soak import audit, fuzz, limits
from tests.soak.host import ROOT, hosting

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
RECORD = {"node": "echo", "status": "cancelled", "output": None, "error_code": None, "steps": []}
LOGGED = {"run_id": "a", "message": "run cancelled", "level": "info"}


def script(module, *arguments):
    done = subprocess.run(
        [sys.executable, "-m", module, *arguments], cwd=ROOT, capture_output=True, text=True
    )
    return done.stdout + done.stderr


@pytest.mark.slow
@on_linux
def test_a_quick_soak_loses_and_leaks_nothing():
    program("postgres")
    assert "Nothing was lost or leaked." in script("tests.soak", "--quick")


@pytest.mark.slow
@on_linux
def test_the_limits_script_tries_a_limit():
    said = script("tests.soak.limits", "depth")
    assert said.startswith("ok") and "(max_depth)" in said


@on_linux
def test_a_plugin_that_computes_on_the_loop_is_a_fault_of_the_scripts(tmp_path):
    with hosting(tmp_path, {"blocking": {"type": "blocking"}}, {}) as host:
        *_, stalls, _ = trio.run(limits.measured, host, limits.run("blocking", compute=True))
    assert any('step "blocking"' in stall for stall in stalls)


def test_a_stall_without_cpu_is_no_fault():
    line = {"message": "held", "task": "run a", "wall_ms": 900, "cpu_ms": 99, "full_gc": False}
    assert [len([*audit.stalls([line | {"cpu_ms": ms}])]) for ms in (99, 101)] == [0, 1]


@pytest.mark.parametrize(
    ("ends", "record", "faults"),
    [
        (set(), RECORD | {"status": "failed", "error_code": "interrupted"}, 0),
        ({"completed"}, RECORD | {"status": "failed", "error_code": "interrupted"}, 1),
        (set(), RECORD | {"status": "running"}, 1),
        ({"completed"}, RECORD | {"status": "completed", "input": {"text": "a"}}, 1),
        (set(), None, 1),
    ],
)
def test_an_acknowledged_run_must_outlive_a_kill(ends, record, faults):
    assert len([*audit.after_a_kill({"a": ends}, {"a": record})]) == faults


@pytest.mark.parametrize("target", fuzz.TARGETS.values())
def test_the_fuzzers_take_their_seeds(target):
    assert len([target(seed) for seed in fuzz.seeds(target)]) > 1


@pytest.mark.parametrize(
    ("told", "record", "log", "faults"),
    [
        ({"a": {"cancelled"}}, RECORD, [LOGGED], 0),
        ({"a": {"completed"}}, RECORD, [LOGGED], 1),
        ({"lost": set()}, RECORD, [LOGGED], 1),
        ({}, RECORD, [], 1),
        ({}, RECORD, [LOGGED, LOGGED], 1),
        ({}, RECORD, [LOGGED, LOGGED | {"message": "run failed"}], 1),
        ({}, RECORD, [LOGGED, LOGGED | {"message": "unexpected fault", "level": "error"}], 1),
        ({}, RECORD | {"steps": [{"status": "running"}]}, [LOGGED], 1),
    ],
)
def test_a_run_must_have_one_end(told, record, log, faults):
    assert len([*audit.runs(told, {"a": record}, log)]) == faults


def test_leaks_and_steady_growth_are_faults():
    assert len([*audit.leaks(Counter(tasks=5), Counter(tasks=6, web=3), {"web": 2})]) == 2
    assert [*audit.memory(range(100, 200))] and not [*audit.memory([100, *[200] * 99])]
