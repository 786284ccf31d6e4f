"""A durable chain in DBOS: a workflow of steps, with its system database in SQLite."""

import asyncio
import sqlite3
import tempfile

from dbos import DBOS
from sampling import SIZE, check_stored, sample
from sqlalchemy import Engine, create_engine, event


@event.listens_for(Engine, "connect")
def flush_as_lcdata_does(connection: sqlite3.Connection, _: object) -> None:
    """DBOS leaves SQLite's defaults, which wait for the disk at each commit."""
    connection.execute("PRAGMA journal_mode=WAL")
    connection.execute("PRAGMA synchronous=NORMAL")


@DBOS.step()
def copy(text: str) -> str:
    return text


@DBOS.workflow()
def workflow(text: str) -> str:
    for _ in range(SIZE):
        text = copy(text)
    return text


async def chain() -> str:
    return await asyncio.to_thread(workflow, "x")  # its plain functions are not for an event loop


with tempfile.TemporaryDirectory() as folder:
    url = f"sqlite:///{folder}/dbos.db"
    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})
    DBOS.launch()
    try:
        asyncio.run(sample(chain, "x"))
    finally:
        DBOS.destroy()
    steps = "SELECT count(*) FROM operation_outputs GROUP BY workflow_uuid"
    check_stored(create_engine(url).raw_connection(), steps)
