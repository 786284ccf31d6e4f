"""A map over 10,000 items."""

from results import Options, Row, Target
from workers import samples


def measure(options: Options) -> Row:
    size, p50 = 100 if options.quick else 10_000, {}
    row = Row(f"A map over {size:,}")
    for who in ["lcdata", *(("pydantic-graph", "LangGraph") if options.peers else ())]:
        got = samples(who, options, "map", size)
        p50[who] = row.add(who, f"a map over {size:,}", "ms", got["wall"], got["cpu"]).p50
    if options.peers:
        row.targets.append(
            Target("A map, against pydantic-graph", p50["lcdata"] / p50["pydantic-graph"], 1 / 10)
        )
    return row
