"""A tiny run of the benchmark of the text adapters. test_vector_bench.py covers the others."""

import json
import subprocess
import sys

from tests.support.paths import REPOSITORY_ROOT

ENGINES = ["postgres_fts", "meilisearch", "opensearch"]


def test_each_adapter_finds_as_many_hits_as_direct_use(
    tmp_path, benchmark_opensearch, benchmark_meilisearch
):
    history = tmp_path / "chat.jsonl"
    message = {"channel": "c", "author": "a", "at": "2020-01-01T00:00Z"}
    texts = ["mount disks", "check cables", "reboot laptop"]
    history.write_text("\n".join(json.dumps(message | {"text": text}) for text in texts))
    options = [f"--messages={history}", "--size=600", "--queries=4", "--seed=1", "--engines"]
    output = subprocess.check_output(
        [sys.executable, "-m", "bench.parts.adapters", *options, *ENGINES],
        cwd=REPOSITORY_ROOT,
        text=True,
    )
    rows = [line[2:-2].split(" | ") for line in output.splitlines() if line.startswith("| ")]
    mean_hits = [float(cells[5]) for cells in rows if cells[0] == "phrase"]
    assert len(mean_hits) == 2 * len(ENGINES) and set(mean_hits) == {max(mean_hits)} != {0}
    assert [cells[0] for cells in rows if cells[0] in ENGINES] == ENGINES
