"""Ends a run whose ordinary ending raised, using only values that can always be encoded."""

from datetime import UTC, datetime
from typing import Any

import msgspec

from lcdata._core.faults import describe
from lcdata.engine.events import Event
from lcdata.engine.run import Run
from lcdata.errors import encodable


def mark_failed(run: Run, error: BaseException) -> None:
    """Mark the run as failed by an unexpected exception."""
    record = run.record
    record.status, record.output = "failed", None
    record.error, record.error_code = run.mask.text(f"unexpected {describe(error)}"), "internal"
    record.ended_at, record.duration_ms = datetime.now(UTC), run.elapsed_ms()


def fail_open_steps(run: Run) -> None:
    """End each step that an unexpected exception has left open, innermost first."""
    message = "an unexpected exception ended the step; see the log"
    for step in reversed(run.record.steps):
        if step.status == "running":
            step.status, step.error, step.error_code = "failed", message, "internal"
            place = {"step_id": step.id, "node": step.node, "path": step.path}
            run.log.append(_event(run, "step_failed", **place, error=message, error_code="internal"))


def announce_status(run: Run) -> None:
    """Close the run's log with a final event that has its status and error, but no output."""
    record = run.record
    if not run.log.closed:
        error = record.error and run.mask.text(encodable(record.error))
        result = {"duration_ms": record.duration_ms, "error": error, "error_code": record.error_code}
        run.log.close(_event(run, f"run_{record.status}", node=record.node, **result))


def _event(run: Run, name: str, **fields: Any) -> bytes:
    return msgspec.json.encode(Event(name, run.id, run.log.count + 1, datetime.now(UTC), **fields))
