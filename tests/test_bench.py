"""The benchmarks still run. Each checks its own results; no test looks at their times."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

BENCH = Path(__file__).parent.parent / "bench"


@pytest.mark.slow
def test_every_row_runs(tmp_path):
    printed = subprocess.check_output(
        [sys.executable, BENCH / "run.py", "--quick", "--out", tmp_path], text=True
    )
    rows = json.loads((tmp_path / "results.json").read_text())["rows"]
    assert set(rows) == {file.stem for file in BENCH.glob("rows/[a-z]*.py")}
    assert all(row["timings"] or row["notes"] for row in rows.values())
    assert printed == (tmp_path / "results.md").read_text()


def test_an_unknown_row_is_refused():
    done = subprocess.run(
        [sys.executable, BENCH / "run.py", "--quick", "chian"], capture_output=True, text=True
    )
    assert done.returncode == 2 and "there is no row chian" in done.stderr
