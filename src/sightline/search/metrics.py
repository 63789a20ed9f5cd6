"""Prometheus metrics of searches. They record no user and no query."""

import os
from functools import cache
from pathlib import Path
from typing import NamedTuple

from prometheus_client import Counter, Histogram, Metric
from prometheus_client.multiprocess import MultiProcessCollector

# If it is set when prometheus_client is imported, values are stored in files in that directory.
MULTIPROCESS_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"

_LATENCY = "sightline_search_seconds"
_CANDIDATES = "sightline_candidates"
_LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)


class _Instruments(NamedTuple):
    """The prometheus_client objects that hold the values."""

    latency: Histogram
    candidates: Counter


def _create_instruments() -> _Instruments:
    """Create instruments that are in no registry, so the application's own is unaffected."""
    return _Instruments(
        Histogram(_LATENCY, "Search latency.", buckets=_LATENCY_BUCKETS, registry=None),
        Counter(_CANDIDATES, "Candidates by recheck outcome.", ["outcome"], registry=None),
    )


@cache
def _get_process_instruments(directory: str) -> _Instruments:
    """Return one set per process: in `directory`, two with one name would overwrite each other."""
    Path(directory).mkdir(parents=True, exist_ok=True)
    return _create_instruments()


class SearchMetrics:
    """Search latency and candidate counts. Thread-safe.

    In prometheus_client's multiprocess mode the values are totals over every process that has
    used the directory, including those that have exited.
    """

    def __init__(self) -> None:
        self._directory = directory = os.environ.get(MULTIPROCESS_VARIABLE)
        self._instruments = (
            _get_process_instruments(directory) if directory else _create_instruments()
        )
        self._shown = self._instruments.candidates.labels("shown")
        self._rejected = self._instruments.candidates.labels("rejected")

    def record_search(self, duration: float, result_count: int, rejected_count: int) -> None:
        """Record a search that took `duration` seconds."""
        self._instruments.latency.observe(duration)
        self._shown.inc(result_count)
        if rejected_count:
            self._rejected.inc(rejected_count)

    def collect(self) -> list[Metric]:
        """Return the metric families, as a prometheus_client collector does."""
        if self._directory:
            collector = MultiProcessCollector(None, self._directory)  # type: ignore[no-untyped-call]
            families: list[Metric] = list(collector.collect())  # type: ignore[no-untyped-call]
            return [family for family in families if family.name in (_LATENCY, _CANDIDATES)]
        families = [family for instrument in self._instruments for family in instrument.collect()]
        for family in families:
            # Multiprocess mode has no creation times. Both modes expose the same series.
            family.samples = [s for s in family.samples if not s.name.endswith("_created")]
        return families

    def to_json(self) -> dict[str, float]:
        """Return the search count, the mean latency and the fraction of candidates rejected."""
        values = {
            sample.labels.get("outcome", sample.name): sample.value
            for family in self.collect()
            for sample in family.samples
        }
        search_count = int(values[f"{_LATENCY}_count"])
        candidate_count = int(values["shown"] + values["rejected"])
        return {
            "count": search_count,
            "meanSeconds": search_count and values[f"{_LATENCY}_sum"] / search_count,
            "rejectedShare": candidate_count and values["rejected"] / candidate_count,
        }
