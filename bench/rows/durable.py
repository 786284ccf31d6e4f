"""The cost of a durable step, and of 100,000 suspended runs to a server.

Each engine has SQLite in WAL with synchronous=NORMAL, and commits a step before the next one starts. They
take turns, and each ratio is the median of the rounds'.
"""

from statistics import median

import suspended
from results import Options, Row, Target
from workers import samples

PEERS = ("DBOS", "LangGraph")


def measure(options: Options) -> Row:
    row, engines = Row("Durable runs"), ["lcdata", *(PEERS if options.peers else ())]
    rounds = [
        {who: samples(who, options, "durable", 100) for who in engines}
        for _ in range(1 if options.quick else 5)
    ]
    for who in engines:
        wall, cpu = [s for got in rounds for s in got[who]["wall"]], sum(got[who]["cpu"] for got in rounds)
        row.add(who, "a durable step in a chain of 100", "µs", wall, cpu, per=100)
        if who in PEERS:
            ratio = median(median(got["lcdata"]["wall"]) / median(got[who]["wall"]) for got in rounds)
            row.targets.append(Target(f"A durable step, against {who}", ratio, 1 / 2))
    count, starts, rest = (200, 1, 0) if options.quick else (100_000, 9, 2)
    suspended.compare(row, count, starts, rest)
    return row
