"""Runs, flow steps, events and live values. It knows no vendor and no concrete node type."""

from lcdata.engine.choices import holds, label_of
from lcdata.engine.context import Context
from lcdata.engine.events import Event, EventLog
from lcdata.engine.execution import execute
from lcdata.engine.failures import announce_status, fail_open_steps, mark_failed
from lcdata.engine.live import TextReader
from lcdata.engine.records import Record, Status, StepRecord
from lcdata.engine.run import Frame, Run
from lcdata.engine.spec import RunSpec, Services
from lcdata.engine.writes import Writes

__all__ = [
    "Context",
    "Event",
    "EventLog",
    "Frame",
    "Record",
    "Run",
    "RunSpec",
    "Services",
    "Status",
    "StepRecord",
    "TextReader",
    "Writes",
    "announce_status",
    "execute",
    "fail_open_steps",
    "holds",
    "label_of",
    "mark_failed",
]
