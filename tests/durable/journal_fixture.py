"""Writes and restores `journal-N.json`: the schema and rows of a journal in format N, with unfinished runs.

Run `python -m tests.durable.journal_fixture` once for each new format. A released one never changes.
"""

import base64
import json
import tempfile
from contextlib import aclosing
from pathlib import Path

import trio

from lcdata.runtime import open_runtime
from lcdata.runtime.durable.answering import ResumeRequest, answer_wait
from lcdata.store import journal, open_database
from lcdata.store.database import param_list
from tests.projects import Seen, call, load, pipeline
from tests.servers import until

KEY = "the key of the stored journals"
ASK = {"id": "ok", "wait": {"prompt": "Pay?", "input": {"approved": "bool"}, "approvers": ["bob"]}}
NODES = {
    "pay": pipeline(
        call("hold", "work", {"tag": "hold", "fail": 1, "transient": True}, retry_count=1, retry_delay="1ms"),
        {"id": "each", "map": {"over": [1, 2], "as": "n", "node": "echo", "input": {"text": "item {{.n}}"}}},
        ASK,
        call("send", "work", {"tag": "send {{.input.password}}"}),
        input={"password": "string"},
        output={"items": "{{.each.results}}", "held": "{{.hold.tag}}", "approved": "{{.ok.approved}}"},
    ),
    "cut": pipeline(call("send", "work", {"seconds": 999}), output={"sent": "{{.send.id}}"}, durable=True),
}


def file_of(version):
    return Path(__file__).with_name(f"journal-{version}.json")


async def restore(store_path, version):
    saved = json.loads(file_of(version).read_text())

    def insert(db):
        for table, rows in saved["tables"].items():
            for row in rows:
                values = [base64.b64decode(v["base64"]) if isinstance(v, dict) else v for v in row]
                db.execute(f"INSERT INTO {table} VALUES ({param_list(values)})", values)

    opened = await open_database(journal.journal_path(store_path), "journal", saved["migrations"])
    async with aclosing(opened) as database:
        await database.write(insert)


def dump(db):
    names = db.execute("SELECT name FROM sqlite_schema WHERE type = 'table' AND name <> 'formats'").fetchall()
    return {name: db.execute(f"SELECT * FROM {name}").fetchall() for (name,) in names}


async def generate(root):
    async with open_runtime(load(root, NODES, {"journal_key": KEY, "cluster_lease": "1s"})) as runtime:
        for id in ("waiting", "answered"):
            await runtime.start("pay", {"password": "swordfish"}, run_id=id, client="ada").finished.wait()
        await answer_wait(runtime.durable, "answered", ResumeRequest(input={"approved": False}), "bob")
        cut = runtime.start("cut", {}, run_id="cut", client="ada")
        await until(lambda: runtime.services.shared.one(Seen).alive)
        tables = await runtime.durable.store.read(dump)
        cut.stop()
    saved = {"migrations": journal.MIGRATIONS, "tables": tables}
    text = json.dumps(saved, indent=1, default=lambda blob: {"base64": base64.b64encode(blob).decode()})
    file_of(len(journal.MIGRATIONS)).write_text(text + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        trio.run(generate, Path(folder))
