"""Runs, flow steps, events and live values. It knows no vendor and no concrete node type."""

from lcdata.engine import flow  # noqa: F401 (it fills in the table of step kinds)
from lcdata.engine.choices import holds, label_of
from lcdata.engine.context import Context
from lcdata.engine.events import Event, EventLog
from lcdata.engine.execution import execute
from lcdata.engine.live import TextReader
from lcdata.engine.records import Record, Status, StepRecord
from lcdata.engine.run import Frame, Run, Services
from lcdata.engine.session import RATE, Session, TurnClipStore, Utterance
from lcdata.engine.writes import Writes

__all__ = [
    "RATE",
    "Context",
    "Event",
    "EventLog",
    "Frame",
    "Record",
    "Run",
    "Services",
    "Session",
    "Status",
    "StepRecord",
    "TextReader",
    "TurnClipStore",
    "Utterance",
    "Writes",
    "execute",
    "holds",
    "label_of",
]
