"""lcdata's worker: a chain, durable or not, a map or a stream of tokens, through the public API.

python bench/engine.py WORK SIZE SECONDS [PROVIDERS_PORT]
"""

import gc
import sys
import tracemalloc
from contextlib import aclosing
from pathlib import Path

import msgspec
import trio
from peers.sampling import ITEMS, SIZE, WORK, check_stored, sample
from scratch import scratch_project

import lcdata
from lcdata.store import journal, open_database
from nodes import COPY, chain

_EACH = {"over": "{{.input.items}}", "node": "copy", "input": {"text": "{{.item}}"}, "concurrency": 10}
_MAP = {"type": "pipeline", "steps": [{"id": "m", "map": _EACH}], "output": {"out": "{{.m.results}}"}}
_LLM = {"type": "llm", "provider": "openai", "model": "paced"}


async def main(root: Path, given: dict, key: str, expected: object) -> None:
    async def work() -> object:
        record = await project.run("work", given)
        return record.output[key] if record.output else record.error

    async with lcdata.open(root) as project:
        record = await project.run("work", given)
        gc.collect()  # empties Python's free lists, which would hide the first objects from the count
        tracemalloc.start()
        await work()
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        output_bytes = len(msgspec.json.encode(record))
        del record
        await sample(work, expected, peak_bytes=peak, output_bytes=output_bytes)
        if WORK == "durable":
            await check_journal(root)


async def check_journal(root: Path) -> None:
    path = journal.journal_path(str(root / "lcdata.db"))
    async with aclosing(await open_database(path, journal.FORMAT, None)) as database:
        await database.write(lambda db: check_stored(db, "SELECT count(*) FROM journal GROUP BY run_id"))


if __name__ == "__main__":
    environment = None
    if WORK == "chain":
        node, *case = chain(SIZE), {"text": "x"}, "out", "x"
    elif WORK == "durable":
        node, *case = chain(SIZE) | {"durable": True}, {"text": "x"}, "out", "x"
    elif WORK == "map":
        node, *case = _MAP, {"items": ITEMS}, "out", [{"result": item} for item in ITEMS]
    else:
        node, *case = _LLM, {"message": f"flood {SIZE}"}, "response", "word " * SIZE
        environment = {"openaiBaseUrl": f"http://127.0.0.1:{sys.argv[4]}/v1"}
    with scratch_project({"copy": COPY, "work": node}, environment) as folder:
        trio.run(main, folder, *case)
