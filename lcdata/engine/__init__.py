"""Runs, flow steps, events and live values. It knows no vendor and no concrete node type."""

from lcdata.engine import flow  # noqa: F401 (it fills in the table of step kinds)
from lcdata.engine.context import Context
from lcdata.engine.events import Event, EventLog
from lcdata.engine.execution import execute
from lcdata.engine.live import TextReader
from lcdata.engine.records import Record, StepRecord
from lcdata.engine.run import Run, Services
from lcdata.engine.writes import Writes

__all__ = [
    "Context",
    "Event",
    "EventLog",
    "Record",
    "Run",
    "Services",
    "StepRecord",
    "TextReader",
    "Writes",
    "execute",
]
