"""The verdicts of the soak. Each function yields what is wrong."""

import re
from collections import Counter
from statistics import median

from tests.soak.visits import CHEAP
from tests.soak.watched import CENSUS
from tests.soak.world import ANSWER

ENDS = ("completed", "failed", "cancelled")
COUNTED = ("tasks", "runs", "sockets", "pipes", "threads", "children")
GROWTH_MB = 10
STALL_CPU_MS = 100
START_UP = ("lcdata.server.serving.listening.<locals>.run", "lcdata.runtime.warming.warm.<locals>.warm_one")


def runs(told, records, log):
    """Clients, the history and the log must agree on one end for each run."""
    ends = [f"run {status}" for status in ENDS]
    logged = Counter((line["run_id"], line["message"]) for line in log if line.get("message") in ends)
    yield from (f"run {id} was accepted, and is not in history" for id in told.keys() - records.keys())
    for id, record in records.items():
        node, status, output = record["node"], record["status"], record["output"]
        if status not in ENDS or not told.get(id, set()) <= {status}:
            yield f"run {id} is {status} in history, and its client was told {told.get(id)}"
        if (times := logged.pop((id, f"run {status}"), 0)) != 1:
            yield f"run {id} is logged as {status} {times} times"
        if any(step["status"] not in ENDS for step in record["steps"]):
            yield f"run {id} has a step that never ended"
        if node == "faulty":
            if status == "completed":
                yield f"run {id} completed, though its plugin raised"
        elif record["error_code"] == "internal" or (status == "failed" and node in CHEAP):
            yield f"run {id} of {node} failed: {record['error']}"
        if status == "completed" and node in CHEAP and output != {"result": record["input"]["text"]}:
            yield f"run {id} of {node} gave {output}"
        if status == "completed" and output.get("response", "".join(ANSWER)) != "".join(ANSWER):
            yield f"run {id} of {node} completed with half an answer"
    yield from (f"the log has a second end, or an unknown run: {key}" for key in logged)
    planted = {id for id, record in records.items() if record["node"] == "faulty"}
    errors = (line for line in log if line["level"] == "error" and "planted" not in line.get("message", ""))
    # Only the exceptions that the soak's plugins raise on purpose may be logged.
    yield from (f"the log says: {e}" for e in errors if planted.isdisjoint(re.findall(r"[\w-]+", str(e))))


def stalls(log):
    """Only a task's own CPU counts, so that a busy machine is no fault.

    Nor is the census one, or warming up and building the routes before the first request is accepted.
    """
    for line in log:
        if line.get("cpu_ms", 0) > STALL_CPU_MS and line["task"] not in (CENSUS, *START_UP):
            yield f"{line['message']}, with {line['cpu_ms']:.0f} ms of CPU{' (full GC)' * line['full_gc']}"


def after_a_kill(told, records):
    """Each acknowledged run is still there and has ended, as its client was told if it was."""
    for id, ends in told.items():
        if (record := records.get(id)) is None:
            yield f"run {id} was acknowledged, and is lost"
        elif record["status"] not in ENDS or not ends <= {record["status"]}:
            yield f"run {id} is {record['status']} after the kill, and its client was told {ends}"
        elif record["node"] in CHEAP and record["error_code"] != "interrupted":
            expected = {"result": record["input"]["text"]}
            if record["output"] != expected:
                yield f"run {id} of {record['node']} gave {record['output']}"


def leaks(before, after, pools):
    yield from (f"{k}: {before[k]} before, {after[k]} after" for k in COUNTED if after[k] > before[k])
    yield from (
        f"{after[k]} connections to {k}; its pools keep {n}" for k, n in pools.items() if after[k] > n
    )


def quarters(samples):
    return [median(samples[len(samples) * n // 4 : len(samples) * (n + 1) // 4]) for n in range(4)]


def memory(samples):
    """The first quarter fills the caches."""
    _, second, _, last = quarters(samples)
    if last - second > GROWTH_MB:
        yield f"resident memory grew from {second:.0f} MB to {last:.0f} MB"
