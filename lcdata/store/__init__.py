"""What outlives the process."""

from lcdata.store.database import Connection, Database, open_database
from lcdata.store.history import History, open_history
from lcdata.store.listing import Retention, RunPage, RunQuery
from lcdata.store.records import Stored, summary_of

__all__ = [
    "Connection",
    "Database",
    "History",
    "Retention",
    "RunPage",
    "RunQuery",
    "Stored",
    "open_database",
    "open_history",
    "summary_of",
]
