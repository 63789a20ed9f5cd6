"""A paired bootstrap over queries."""

import numpy as np

_RESAMPLE_COUNT = 10_000


def compute_ratio_interval(scores, baseline_scores):
    """Return the ratio of the two means, and the bounds of its 95% confidence interval.

    `scores` and `baseline_scores` have one value per query, and are resampled together.
    """
    scores, baseline_scores = np.asarray(scores), np.asarray(baseline_scores)
    resamples = np.random.default_rng(0).integers(len(scores), size=(_RESAMPLE_COUNT, len(scores)))
    ratios = scores[resamples].sum(axis=1) / baseline_scores[resamples].sum(axis=1)
    return scores.sum() / baseline_scores.sum(), *np.percentile(ratios, [2.5, 97.5])
