"""The hardening scripts still run, and the soak's verdicts can fail."""

import subprocess
import sys
from collections import Counter

import pytest

from tests.programs import program
from tests.soak import audit, fuzz
from tests.soak.host import ROOT

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
RECORD = {"node": "echo", "status": "cancelled", "output": None, "error_code": None, "steps": []}
LOGGED = {"run_id": "a", "message": "run cancelled", "level": "info"}


def script(module, *arguments):
    done = subprocess.run(
        [sys.executable, "-m", module, *arguments], cwd=ROOT, capture_output=True, text=True
    )
    return done.stdout + done.stderr


@on_linux
def test_a_quick_soak_loses_and_leaks_nothing():
    program("postgres")
    assert "Nothing was lost or leaked." in script("tests.soak", "--quick")


@on_linux
def test_the_limits_script_tries_a_limit():
    assert "(max_depth)" in script("tests.soak.limits", "depth")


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
        ({}, RECORD | {"steps": [{"status": "running"}]}, [LOGGED], 1),
    ],
)
def test_a_run_must_have_one_end(told, record, log, faults):
    assert len([*audit.runs(told, {"a": record}, log)]) == faults


def test_leaks_and_steady_growth_are_faults():
    assert len([*audit.leaks(Counter(tasks=5), Counter(tasks=6, web=3), {"web": 2})]) == 2
    assert [*audit.memory(range(100, 200))] and not [*audit.memory([100, *[200] * 99])]
