"""The cost of a step, in a chain of 100."""

from results import Options, Row, Target
from workers import samples

LIMITS = {"Burr": 1 / 3, "LangGraph": 1 / 15}


def measure(options: Options) -> Row:
    row, p50 = Row("A step in a chain of 100"), {}
    for who in ["lcdata", *(LIMITS if options.peers else ())]:
        got = samples(who, options, "chain", 100)
        p50[who] = row.add(who, "a step in a chain of 100", "µs", got["wall"], got["cpu"], per=100).p50
        if who in LIMITS:
            row.targets.append(Target(f"A step, against {who}", p50["lcdata"] / p50[who], LIMITS[who]))
    return row
