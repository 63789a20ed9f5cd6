"""The relevance benchmark's statistics."""

from math import log2

import pytest

from bench.judgments import compute_ndcg
from bench.relevance.bootstrap import compute_ratio_interval


def test_ndcg_has_linear_gains_and_a_depth_of_ten():
    gains = {"a": 2, "b": 1}
    assert compute_ndcg(["a", "b", "x"], gains) == 1
    assert compute_ndcg(["b", "a"], gains) == pytest.approx((1 + 2 / log2(3)) / (2 + 1 / log2(3)))
    assert compute_ndcg([*"0123456789", "a"], gains) == compute_ndcg(["a"], {}) == 0
    assert compute_ndcg(list("0123456789"), dict.fromkeys("0123456789ab", 1)) == 1


def test_bootstrap_resamples_pairs():
    baseline = [0.2, 0.8] * 50
    assert compute_ratio_interval([s / 2 for s in baseline], baseline) == pytest.approx([0.5] * 3)
    assert compute_ratio_interval([0, 1] * 50, [0.5] * 100) == pytest.approx(
        (1, 0.8, 1.2), abs=0.03
    )
