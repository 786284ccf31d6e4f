"""Times a piece of work in a process of its own, for lcdata and the peers alike.

A worker's arguments are WORK SIZE SECONDS. It prints its samples as JSON.
"""

import gc
import json
import sys
import time
from collections.abc import Awaitable, Callable
from typing import Any

WORK, SIZE, SECONDS = sys.argv[1], int(sys.argv[2]), float(sys.argv[3])
ITEMS = [str(n) for n in range(SIZE)]
_LEAST = 3


async def sample(work: Callable[[], Awaitable[object]], expected: object, **more: object) -> None:
    """The first run only warms up, unless each run outlasts the time that there is."""
    wall, cpu = [], []
    gc.freeze()
    while len(wall) <= _LEAST or sum(wall[1:]) < SECONDS:
        cpu_before, before = time.process_time(), time.perf_counter()
        result = await work()
        wall.append(time.perf_counter() - before)
        cpu.append(time.process_time() - cpu_before)
        if result != expected:
            sys.exit(f"{WORK} gave a wrong result: {result!r:.200}")
        if len(wall) == _LEAST and min(wall) > SECONDS > 0:
            break
    first = len(wall) > _LEAST
    print(json.dumps({"wall": wall[first:], "cpu": sum(cpu[first:]), **more}))


def check_stored(connection: Any, rows_of_each_run: str) -> None:
    """Exit unless the connection has the flush setting that is compared, and each run has a row a step."""
    found = [connection.execute(f"PRAGMA {name}").fetchall() for name in ("journal_mode", "synchronous")]
    if found != [[("wal",)], [(1,)]]:
        sys.exit(f"the store is not in WAL with synchronous=NORMAL: {found}")
    rows = [count for (count,) in connection.execute(rows_of_each_run).fetchall()]
    if len(rows) < _LEAST or min(rows) < SIZE:
        sys.exit(f"not every step was stored: {rows!r:.200}")
