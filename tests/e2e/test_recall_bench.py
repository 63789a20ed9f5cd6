"""The recall benchmark's query generator and statistics, and a tiny run of it."""

import json
import random
import subprocess
import sys

import pytest

from bench.recall.queries import CUT_SHORT, KINDS, MISSPELT, RIGHT, draw_queries
from bench.recall.report import compute_paired_difference
from tests.support.paths import REPOSITORY_ROOT


def test_queries_use_the_words_of_a_message_in_order():
    texts = ["Mount the (external) disk, don't mount http://x.example", "the disk"]

    def generate_test_queries():
        return draw_queries(texts, {"the"}, {"external": ["extrenal"]}, 200, random.Random(1))

    texts_by_kind = {
        kind: {q.text for q in generate_test_queries() if q.kind == kind} for kind in KINDS
    }
    assert texts_by_kind[RIGHT] == {
        "mount external",
        "mount disk",
        "external disk",
        "mount external disk",
    }
    assert texts_by_kind[MISSPELT] == {"mount extrenal", "extrenal disk", "mount extrenal disk"}
    assert texts_by_kind[CUT_SHORT] == {"mount dis", "external dis", "mount external dis"} | {
        f"mount {'external'[:n]}" for n in range(3, 8)
    }
    assert generate_test_queries() == generate_test_queries()


def test_confidence_interval_uses_paired_differences():
    assert compute_paired_difference([1, 0] * 50, [1, 0] * 50) == (0, 0, 0)
    assert compute_paired_difference([1] * 100, [1, 0] * 50) == pytest.approx(
        (0.5, 0.4, 0.6), abs=0.01
    )


def test_benchmark_runs_and_the_peers_have_full_recall(tmp_path, benchmark_meilisearch):
    history, misspellings, outcomes = (tmp_path / name for name in ("chat", "wrong", "outcomes"))
    # More copies than fit in the top 10: any of them counts.
    texts = ["mount the external disk", "check your network cable", "reboot"] * 20
    history.write_text(
        "\n".join(
            json.dumps({"channel": "c", "author": "a", "at": "2020-01-01T00:00Z", "text": text})
            for text in texts
        )
    )
    misspellings.write_text("externel\texternal\nnetwrok\tnetwork\n")
    files = ["--messages", history, "--misspellings", misspellings, "--outcomes", outcomes]
    output = subprocess.check_output(
        [sys.executable, "-m", "bench.recall", *files, "--queries=8", "--seed=1", "--size=50"],
        cwd=REPOSITORY_ROOT,
        text=True,
    )
    assert "| spelt right | 8 | 100.0% | 100.0% | 100.0% | +0.0 (+0.0 to +0.0) |" in output
    assert "| mean | 24 |" in output
    hits = [query["hits"] for query in json.loads(outcomes.read_text())]
    assert len(hits) == 24
    assert all(hit["Meilisearch"] and hit["Postgres"] for hit in hits)
