"""What outlives the process."""

from apsw import Connection

from lcdata.store.database import Database, open_database
from lcdata.store.history import History, Stored, open_history

__all__ = ["Connection", "Database", "History", "Stored", "open_database", "open_history"]
