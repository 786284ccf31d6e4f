"""The benchmarks still run. Each checks its own results; no test looks at their times."""

import subprocess
import sys
from pathlib import Path

BENCH = Path(__file__).parent.parent / "bench"


def test_the_engine_benchmark_runs():
    printed = subprocess.check_output([sys.executable, BENCH / "engine.py", "--quick"], text=True)
    assert [line.split(":")[0] for line in printed.splitlines()] == ["chain", "map"]
