"""Runs, flow steps, events and live values. It knows no vendor and no concrete node type."""

from lcdata.engine.activation import make_durable
from lcdata.engine.choices import holds, label_of
from lcdata.engine.context import Context
from lcdata.engine.encoding import encode
from lcdata.engine.events import Event, EventLog
from lcdata.engine.execution import announce_end, ensure_result, execute
from lcdata.engine.globals import preparing_call, render_outside_run
from lcdata.engine.journal import Answer, Batch, Journal, JournalStorage
from lcdata.engine.live import TextReader
from lcdata.engine.notes import (
    FailedAttempt,
    GivenUp,
    HistoryTurns,
    InputText,
    Note,
    Prompt,
    SentCall,
    SentMessage,
    Text,
    notes_in,
    without_notes,
)
from lcdata.engine.records import Record, Status, StepRecord, Waiting, WaitReason
from lcdata.engine.reuse_plan import EndedRun, plan_reuse
from lcdata.engine.run import Frame, OnInterrupt, Run
from lcdata.engine.spec import Conversation, ConversationControl, Reuse, RunSpec, Services
from lcdata.engine.step_tree import failed_step, parents_of
from lcdata.engine.usage import Usage, add_costs
from lcdata.engine.writes import Writes
