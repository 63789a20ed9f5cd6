"""A tiny run of the vector benchmark."""

import subprocess
import sys

from tests.support.paths import REPOSITORY_ROOT


def test_benchmark_runs_and_every_engine_has_high_recall():
    size_options = "--vectors 400 --dimensions 16 --scopes 20 --widths 2 15 --queries 3 --direct"
    output = subprocess.check_output(
        [sys.executable, "-m", "bench.vectors", *size_options.split()],
        cwd=REPOSITORY_ROOT,
        text=True,
    )
    rows = [line.split("|") for line in output.splitlines() if line.startswith(("| 2 ", "| 15 "))]
    assert len(rows) == 2 * 2 * 6
    assert all(float(cells[5]) >= 0.95 for cells in rows)
