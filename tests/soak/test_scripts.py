"""The hardening scripts still run, and the soak's verdicts can fail."""

import subprocess
import sys
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import trio

from lcdata.voice.recording import wav_header
from tests.programs import program
from tests.soak import audit, durable, fuzz, limits
from tests.soak.caller import ROOM, checksum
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
@pytest.mark.parametrize("phase", ["runs", "calls", "kills", "durable"])
def test_a_quick_soak_loses_and_leaks_nothing(phase):
    if phase == "runs":
        program("postgres")
    assert "Nothing was lost or leaked." in script("tests.soak", "--quick", "--only", phase)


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


@pytest.mark.parametrize(
    ("record", "payments", "fault"),
    [
        ({}, [{}], None),
        (None, [{}], "lost"),
        ({"status": "suspended", "waiting": []}, [{}], "suspended"),
        ({}, [{}, {}], "once"),
        ({}, [], "once"),
        ({}, [{"receipt": 3}], "the ledger has"),
        ({}, [{"after": 3}], "the ledger has"),
    ],
)
def test_a_durable_run_must_complete_and_write_once(record, payments, fault):
    right = {"status": "completed", "error": None, "output": {"reserve": 1, "pay": 2}}
    entries = {
        ("a", "reserve"): [{"receipt": 1}],
        ("a", "pay"): [{"receipt": 2, "after": 1} | payment for payment in payments],
    }
    found = durable.audit_orders(["a"], {} if record is None else {"a": right | record}, entries)
    assert [fault in line for line in found] == ([True] if fault else [])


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


@pytest.mark.parametrize(
    ("holds", "bookings", "faults"), [("ab", "ab", 0), ("ab", "a", 1), ("abb", "abb", 2), ("abc", "ab", 1)]
)
def test_a_write_must_be_whole_and_made_once(holds, bookings, faults):
    assert len([*audit.writes(["a", "b"], {"holds": [*holds], "bookings": [*bookings]})]) == faults


def test_on_end_must_run_once_with_the_whole_call():
    report = {"id": "a", "state": {}, "transcript": ["Hello."]}
    filed = [report], [], [report, report], [report | {"transcript": []}]
    assert [len([*audit.reports({"a": report}, reports)]) for reports in filed] == [0, 1, 1, 1]


@pytest.mark.parametrize(
    ("change", "faults"),
    [
        ({}, 0),
        ({"end_reason": "error"}, 1),
        ({"transcript": []}, 1),
        ({"transcript": [{"role": "user", "content": "Bye"}]}, 1),
        ({"turns": [{"kind": "reply", "status": "running", "interrupted": True}]}, 1),
        ({"duration_ms": 1000}, 1),
    ],
)
def test_a_record_must_tell_the_whole_call(change, faults):
    caller = SimpleNamespace(id="a", ending="hang_up", node="desk", patient=7, said=["Hi"], errors=[])
    vars(caller).update(seen=Counter(), resume=False, wall=60, late=0)
    record = {
        "end_reason": "hang_up",
        "on_end": {"status": "completed"},
        "current_node": "desk",
        "state": {"patient": 7},
        "transcript": [{"role": "user", "content": "Hi"}],
        "turns": [{"kind": "reply", "status": "completed", "interrupted": True}],
        "duration_ms": 60_000,
    }
    assert len([*audit.call(caller, record | change)]) == faults


def test_a_recording_must_have_both_sides_whole():
    sent = np.frombuffer(ROOM * 10, "<i2")
    caller = SimpleNamespace(id="a", sent=10, played=10, late=0, checksum=checksum(sent))

    def faults(left, right=1, missing_bytes=0):
        data = np.stack([left, np.full_like(left, right)], axis=1).tobytes()
        wav = wav_header(len(data) + missing_bytes) + data
        return len([*audit.recording(caller, audit.measure_recording(wav))])

    assert faults(sent) == 0
    assert faults(sent[::-1]) == faults(sent, right=0) == faults(sent, missing_bytes=400) == 1
    assert faults(sent[:-16000]) == 2
    assert faults(np.concatenate([sent, np.zeros(48000, "<i2")])) == 1
