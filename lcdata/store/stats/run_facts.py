"""The format "run_stats": what each run adds to the figures, and the columns that a listing filters it by.

The key of a count is a kind, and for most kinds a colon and a name: `status:failed`, `duration:120`.
"""

import bisect
from collections.abc import Iterator, Sequence

import msgspec
from msgspec import UNSET, Struct, UnsetType

from lcdata.store.database import Connection, param_list
from lcdata.store.stats.rollups import Counts, Fact, Source

FACTS = "lcdata_run_stats_facts"
UNITS_PER_DOLLAR = 10**12  # costs are summed as whole numbers, so that taking one away leaves no remainder
UNKNOWN_CAUSE = "unknown"  # stands for the `error_code` of a failed run that has none

# The lower bounds of the histograms' bins, in ms: 25 to each power of ten, so a bin is under 10% wide.
_BOUNDS = [0.0, *(float(f"{10 ** (n / 25):.3g}") for n in range(-50, 276))]
_LARGE_RECORD_BYTES = 100_000  # larger ones are read one at a time
# PostgreSQL limits the size of an index's row.
_MAX_ERROR_BYTES, _MAX_CODE_BYTES = 1000, 200


class _Step(Struct, gc=False):
    path: str = ""
    provider: str | None = None
    cost: float | UnsetType | None = UNSET
    error_code: str | None = None


class _Record(Struct):
    """The fields of a record that the figures need. An earlier release's may lack any of them."""

    error: str | None = None
    error_code: str | None = None
    duration_ms: float | None = None
    first_chunk_ms: dict[str, float] | None = None
    cost: float | None = None
    known_cost: float = 0
    steps: list[_Step] = []


_decode_record = msgspec.json.Decoder(_Record).decode


def searchable(text: str) -> str:
    return text.casefold().replace("\0", " ")


def listed(name: str) -> str:
    """Return a provider's name as the columns `providers` and `unpriced` hold it."""
    return f"\n{name}\n"


def _read_facts(db: Connection, ids: Sequence[str]) -> Iterator[Fact]:
    select = f"""SELECT id, client, node, env, started_at, status, ended,
        CASE WHEN length(record) <= {_LARGE_RECORD_BYTES} THEN record END
        FROM runs WHERE id IN ({param_list(ids)})"""
    for id, client, node, env, started_at, status, ended, encoded in db.execute(select, ids).fetchall():
        if encoded is None:
            [(encoded,)] = db.execute("SELECT record FROM runs WHERE id = ?", [id]).fetchall()
        try:
            record = _decode_record(encoded)
        except (msgspec.MsgspecError, ValueError, TypeError, RecursionError):
            record = _Record()
        yield Fact(id, client, node, env, started_at, *_measure(record, status, bool(ended)))


def _measure(record: _Record, status: str, ended: bool) -> tuple[Counts, tuple[object, ...]]:
    """Return a run's counts, and the values of its detail columns."""
    counts = {f"status:{status}": 1}
    code = _cut(record.error_code or "", _MAX_CODE_BYTES) or None
    if status == "failed":
        code = code or UNKNOWN_CAUSE
        counts[f"failure:{code}"] = 1
    duration = record.duration_ms if ended else None
    first_audio = (record.first_chunk_ms or {}).get("audio")
    for kind, ms in (("duration", duration), ("first_audio", first_audio)):
        if ms is not None and ms >= 0:
            counts[f"{kind}:{_BOUNDS[bisect.bisect_right(_BOUNDS, ms) - 1]:g}"] = 1
    known, unpriced = _costs_by_provider(record.steps)
    for provider, units in known.items():
        counts |= {f"provider_runs:{provider}": 1, f"provider_cost:{provider}": units}
    counts |= {f"provider_unknown:{provider}": 1 for provider in unpriced}
    if record.cost is None:
        counts |= {"unknown_cost": 1, "cost": max(_units(record.known_cost), sum(known.values()))}
    elif record.cost:
        counts["cost"] = _units(record.cost)
    error = _cut(searchable(record.error or ""), _MAX_ERROR_BYTES)
    providers = ("".join(map(listed, names)) for names in (known, unpriced))
    return counts, (status, code, duration, first_audio, int(record.cost is None), *providers, error)


def _costs_by_provider(steps: list[_Step]) -> tuple[dict[str, int], set[str]]:
    """Return what each provider is known to have cost, and the providers that may have cost more.

    A step's cost includes that of the steps under it, and the rest goes to the provider that answered it.
    """
    metered = {step.path: step for step in steps if step.cost is not UNSET}
    own = {path: _units(step.cost or 0) for path, step in metered.items()}
    for path, step in metered.items():
        while (end := max(path.rfind("/"), path.rfind("["))) >= 0:
            if (path := path[:end]) in own:
                own[path] -= _units(step.cost or 0)
                break
    known, unpriced = dict[str, int](), set[str]()
    for path, step in metered.items():
        if step.provider:
            known[step.provider] = known.get(step.provider, 0) + max(own[path], 0)
            if step.cost is None or step.error_code == "interrupted":
                unpriced.add(step.provider)
    return known, unpriced


def _units(dollars: float) -> int:
    return round(dollars * UNITS_PER_DOLLAR)


def _cut(text: str, size: int) -> str:
    return text[:size].replace("\0", " ").encode()[:size].decode(errors="ignore")


RUNS = Source(
    "run_stats",
    "runs",
    _read_facts,
    detail_columns=[
        "status TEXT NOT NULL",
        "error_code TEXT",
        "duration_ms REAL",
        "first_audio_ms REAL",
        "unknown_cost INTEGER NOT NULL",
        "providers TEXT NOT NULL",
        "unpriced TEXT NOT NULL",
        "error TEXT NOT NULL",
    ],
    indexes=[
        f"""CREATE INDEX {FACTS}_by_code ON {FACTS} (error_code, started_at, id, client, node, env, status)
            WHERE error_code IS NOT NULL""",
        f"""CREATE INDEX {FACTS}_errors ON {FACTS} (started_at, id, error, client, node, env, status)
            WHERE error <> ''""",
    ],
)
