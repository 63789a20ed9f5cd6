"""Renders /metrics from the status, the search metrics and the process statistics."""

from collections.abc import Iterable, Iterator
from functools import partial

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from sightline.admin.status import Status
from sightline.app import Sightline
from sightline.web.shared_state import SharedState

# Each entry is the metric name, the attribute of the status that holds its value, and its help.
_SURFACE_METRICS = (
    ("documents", "documents", "Documents in the serving index."),
    ("pending_changes", "pending", "Changes waiting to be indexed."),
    ("queue_age_seconds", "lag_seconds", "Age of the oldest pending change."),
    ("receipt_lag_seconds", "receipt_lag_seconds", "Time from the last change to its receipt."),
    ("jobs_total", "jobs", "Jobs run for the serving index."),
    ("job_failures_total", "failed_jobs", "Jobs that failed and were retried."),
    ("audited_documents", "compared", "Documents compared by audits in the last day."),
    ("mismatched_documents", "mismatched", "Documents repaired by audits in the last day."),
    ("quarantined_documents", "quarantined", "Documents excluded from the index."),
    ("index_disk_bytes", "disk_bytes", "Size of the files of every index version."),
    ("surface_available", "available", "0 if this process cannot search the surface."),
    ("waiting_for_worker", "waiting_for_worker", "1 if a build is queued and no worker runs."),
)
_ERASURE_METRICS = (
    ("erasures_open", "open", "Incomplete erasures."),
    ("erasures_overdue", "overdue", "Incomplete erasures that are past their deadline."),
    ("erasures_completed", "completed", "Erasures completed in the last day."),
    ("erasures_late", "late", "Erasures completed after their deadline in the last day."),
    ("erasure_p99_seconds", "p99_seconds", "Time from request to completion in the last day."),
    ("unscrubbed_age_seconds", "oldest_unscrubbed_seconds", "Age of the oldest pending scrub."),
)


def render_metrics(app: Sightline, shared_state: SharedState | None) -> bytes:
    """Return all metrics in Prometheus's text format."""
    return generate_latest(_AppCollector(app, shared_state))


class _AppCollector(Collector):
    """Collects every metric of `app`, and of the other processes that use `shared_state`."""

    def __init__(self, app: Sightline, shared_state: SharedState | None) -> None:
        self._app = app
        self._shared_state = shared_state

    def collect(self) -> Iterator[Metric]:
        yield from _collect_process_metrics(self._shared_state)
        yield from _collect_status_metrics(self._app.status())
        yield from self._app.search_metrics.collect()


def _collect_process_metrics(shared_state: SharedState | None) -> Iterable[Metric]:
    """Return the `process_*` metrics. With `shared_state`, they have a `process` label."""
    if shared_state is None:
        return ProcessCollector(registry=None).collect()
    families: dict[str, Metric] = {}
    for name, pid in shared_state.read_pids().items():
        for family in ProcessCollector(pid=partial(int, pid), registry=None).collect():
            samples = [sample._replace(labels={"process": name}) for sample in family.samples]
            family.samples = []
            families.setdefault(family.name, family).samples.extend(samples)
    return families.values()


def _collect_status_metrics(status: Status) -> Iterator[Metric]:
    for name, attribute, help_text in _SURFACE_METRICS:
        family_type = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        family = family_type(f"sightline_{name}", help_text, labels=["surface"])
        for surface in status.surfaces:
            family.add_metric([surface.surface], getattr(surface, attribute))
        yield family
    for name, attribute, help_text in _ERASURE_METRICS:
        yield GaugeMetricFamily(f"sightline_{name}", help_text, getattr(status.erasures, attribute))
    yield GaugeMetricFamily(
        "sightline_worker_running", "1 if a worker is running.", status.worker_running
    )
    yield GaugeMetricFamily("sightline_alerts", "Alerts in `status`.", len(status.alerts))
