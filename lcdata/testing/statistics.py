"""Summary figures for test cases and load tests."""

import math
from collections.abc import Sequence
from statistics import median
from typing import Any

from lcdata.testing.cases import CaseResult

PERCENTILES = {"p50": 50, "p90": 90, "p99": 99, "max": 100}


def percentiles(times: Sequence[float]) -> dict[str, float]:
    """Return the count and the `PERCENTILES` by nearest rank, so that each is a time that was measured."""
    ordered = sorted(times)
    ranks = {label: ordered[math.ceil(len(ordered) * rank / 100) - 1] for label, rank in PERCENTILES.items()}
    return {"count": len(ordered), **ranks}


def totals(results: list[CaseResult]) -> dict[str, Any]:
    """Return the pass counts, durations and token usage of a set of cases."""
    passed, times = sum(v.passed for v in results), [v.duration_ms for v in results] or [0]
    return {
        "passed": passed,
        "failed": len(results) - passed,
        "pass_rate": passed / max(len(results), 1),
        "median_ms": round(median(times), 3),
        "max_ms": max(times),
        "input_tokens": sum(v.input_tokens for v in results),
        "output_tokens": sum(v.output_tokens for v in results),
    }
