"""Format the recall tables. An outcome is a list with one hit or miss per query."""

import math
import statistics

from bench.recall.queries import KINDS

SIGHTLINE = "Sightline"
_Z_95 = statistics.NormalDist().inv_cdf(0.975)


def select_best(outcomes):
    """Return the name with the most hits; ties go to the first."""
    return max(outcomes, key=lambda name: sum(outcomes[name]))


def compute_paired_difference(outcome, baseline):
    """Return the mean paired difference and the bounds of its 95% confidence interval."""
    differences = [a - b for a, b in zip(outcome, baseline, strict=True)]
    mean = statistics.fmean(differences)
    margin = _Z_95 * statistics.stdev(differences) / math.sqrt(len(differences))
    return mean, mean - margin, mean + margin


def format_comparison(queries, outcomes):
    rows = []
    for kind in (*KINDS, "mean"):
        peers = {name: _filter_by_kind(kind, queries, hits) for name, hits in outcomes.items()}
        rates = [_format_rate(hits) for hits in peers.values()]
        sightline_hits = peers.pop(SIGHTLINE)
        rows.append([kind, len(sightline_hits), *rates, _format_difference(sightline_hits, peers)])
    difference = f"{SIGHTLINE} less the best peer, points (95% interval)"
    return _format_table(["Query", "Queries", *outcomes, difference], rows)


def format_setups(queries, outcomes_by_engine):
    rows = [
        [engine, f"**{name}** (kept)" if name == select_best(outcomes) else name]
        + [_format_rate(_filter_by_kind(kind, queries, hits)) for kind in (*KINDS, "mean")]
        for engine, outcomes in outcomes_by_engine.items()
        for name, hits in outcomes.items()
    ]
    return _format_table(["Engine", "Setup", *KINDS, "mean"], rows)


def _filter_by_kind(kind, queries, hits):
    """Return the hits of `kind`. Kinds are equally frequent, so "mean" selects all queries."""
    return [hit for query, hit in zip(queries, hits, strict=True) if kind in (query.kind, "mean")]


def _format_difference(hits, peers):
    """Format the difference between `hits` and the best of `peers`, which may be empty."""
    if not peers:
        return "-"
    mean, low, high = (100 * x for x in compute_paired_difference(hits, peers[select_best(peers)]))
    return f"{mean:+.1f} ({low:+.1f} to {high:+.1f})"


def _format_rate(hits):
    return f"{statistics.fmean(hits):.1%}"


def _format_table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, cells))} |" for cells in lines)
