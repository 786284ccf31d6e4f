"""A durable run's journal. It knows steps only by their names, and nothing of how they run."""

from lcdata.engine.journal.entries import Answer, Batch, JournalStorage
from lcdata.engine.journal.journal import Journal
from lcdata.engine.journal.replay import JournalStep

__all__ = ["Answer", "Batch", "Journal", "JournalStep", "JournalStorage"]
