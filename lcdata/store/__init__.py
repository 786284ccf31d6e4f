"""What outlives the process."""

from lcdata.store.database import Connection, Database, open_database
from lcdata.store.history import History, Stored, open_history

__all__ = ["Connection", "Database", "History", "Stored", "open_database", "open_history"]
