"""`status`: index lag, build progress, erasure counts, and the conditions that raise an alert."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from pydantic.alias_generators import to_camel

from sightline.admin.readiness import EngineCall, ReadinessProbe, describe_failure
from sightline.config.settings import Upkeep
from sightline.engines.directory import IndexDirectory
from sightline.engines.registry import EngineRegistry
from sightline.errors import SightlineError
from sightline.indexing.lease import WORKER_TIMEOUT, is_index_owner, is_worker_running
from sightline.install.model_checks import check_reranking_server
from sightline.postgres import (
    dictionaries,
    index_versions,
    installation,
    job_queue,
    schema,
    status,
    triggers,
    workers,
)
from sightline.postgres.index_versions import IndexRecord
from sightline.postgres.status import (
    BackfillProgress,
    ErasureStatus,
    QuarantinedDocument,
    SurfaceStatus,
)
from sightline.postgres.transaction import Transaction
from sightline.postgres.workers import WorkerStatus
from sightline.synonyms.store import describe_dictionary

_LAG_ALERT_SECONDS = 300
_MAX_LISTED_ROWS = 100
# Long enough for a worker to start or restart.
_NO_WORKER_ALERT_SECONDS = 30


@dataclass(frozen=True)
class Status:
    """The state of an installation. docs/how-to/runbook.md has a row for each kind of alert."""

    surfaces: list[SurfaceStatus]
    erasures: ErasureStatus
    quarantined: list[QuarantinedDocument]  # the first 100
    alerts: list[str]  # conditions that the operator must fix
    backfills: list[BackfillProgress]  # of first builds and of rebuilds
    worker_running: bool  # a worker, or a command such as `sync`, holds the writer's lease
    warnings: list[str]  # conditions that a tenant must fix; they do not affect the exit status
    workers: list[WorkerStatus]  # oldest first

    def to_json(self) -> dict[str, Any]:
        return {
            "surfaces": list(map(_to_camel_case_dict, self.surfaces)),
            "erasures": _to_camel_case_dict(self.erasures),
            "quarantined": list(map(_to_camel_case_dict, self.quarantined)),
            "alerts": self.alerts,
            "warnings": self.warnings,
            "backfills": list(map(_to_camel_case_dict, self.backfills)),
            "workerRunning": self.worker_running,
            "workers": list(map(_to_camel_case_dict, self.workers)),
        }


def list_quarantined(tx: Transaction, limit: int | None) -> list[QuarantinedDocument]:
    """Return up to `limit` quarantined documents, or all of them if `limit` is None."""
    schema.require_current(tx)
    return status.list_quarantined(tx, limit)


def get_status(probe: ReadinessProbe, directory: IndexDirectory, settings: Upkeep) -> Status:
    """Read the state from Postgres, and run `probe`. `directory` is this process's engine.path."""
    searcher = probe.searcher
    with searcher.database.with_timeout(searcher.limits.worker_seconds).begin_read() as tx:
        quarantined = list_quarantined(tx, _MAX_LISTED_ROWS)
        versions = index_versions.list_versions(tx)
        worker_running = is_worker_running(tx, searcher.limits)
        running_workers = workers.list_workers(tx, WORKER_TIMEOUT)
        wait_seconds = {} if worker_running else status.fetch_build_wait_seconds(tx)
        surfaces = status.fetch_surface_statuses(tx)
        erasures = status.fetch_erasure_status(tx)
        platform_failures, tenant_failures = _describe_publish_failures(tx)
        alerts = [
            *_iter_indexing_alerts(tx, surfaces),
            *_iter_erasure_alerts(tx, erasures, settings),
            *platform_failures,
            *probe.find_rule_conflicts(tx),
        ]
        current = installation.get_installation(tx)
        backfills = status.fetch_backfill_progress(tx)
    size_calls = [(index.surface, _start_size_call(probe, index)) for index in versions]
    failures = probe.find_failures()
    surfaces = [
        surface._replace(
            disk_bytes=sum(_get_size(call) for name, call in size_calls if name == surface.surface),
            waiting_for_worker=surface.surface in wait_seconds,
            available=surface.surface not in failures,
        )
        for surface in surfaces
    ]
    alerts += [
        f"{describe_failure(surface, error)} {error.hint or ''}".rstrip()
        for surface, error in failures.items()
    ]
    alerts += _iter_directory_alerts(current, directory)
    findings = check_reranking_server(
        searcher.reranking, probe.registry, searcher.limits.search_seconds
    )
    alerts += [str(finding) for finding in findings if finding.level != "note"]
    alerts += [
        f"surface.{surface}: an index build is queued and no worker is running; "
        "start `sightline worker` or run `sightline sync`"
        for surface, seconds in wait_seconds.items()
        if seconds > _NO_WORKER_ALERT_SECONDS
    ]
    return Status(
        surfaces,
        erasures,
        quarantined,
        alerts,
        backfills,
        worker_running,
        tenant_failures,
        running_workers,
    )


def _start_size_call(probe: ReadinessProbe, index: IndexRecord) -> EngineCall:
    measure = partial(_measure_index, probe.searcher.engines, index)
    return probe.start_engine_call((index.name, "size"), measure)


def _measure_index(engines: EngineRegistry, index: IndexRecord) -> int:
    """Return the size in bytes of `index`, summed over its text and vector engines."""
    return sum(
        engines.get_store(engine_kind, endpoint).get_size_bytes(index.name)
        for engine_kind, endpoint in index.definition.endpoints
    )


def _get_size(call: EngineCall) -> int:
    """Return the result of `call`, or 0 for an unavailable engine, which the probe reports."""
    try:
        return int(call.get_result())
    except SightlineError:
        return 0


def _iter_indexing_alerts(tx: Transaction, surfaces: list[SurfaceStatus]) -> Iterator[str]:
    """Yield alerts for failing jobs, lag, broken triggers, failed rebuilds and quarantine."""
    for name, error in status.fetch_job_errors(tx, job_queue.ATTEMPTS_BEFORE_ALERT).items():
        yield f"surface.{name}: its jobs keep failing: {error}"
    for surface in surfaces:
        if surface.lag_seconds > _LAG_ALERT_SECONDS:
            yield f"surface.{surface.surface}: a change has waited {surface.lag_seconds:.0f} s"
    for name, table in status.list_broken_watches(tx):
        yield (
            f"surface.{name}: a migration has broken the trigger on {table}; "
            "update the declaration and run `sightline install`"
        )
    tables_without_triggers = {
        watch.table
        for watch_id, watch in triggers.list_watches(tx).items()
        if triggers.needs_triggers(tx, watch_id, watch)
    }
    for table in sorted(tables_without_triggers):
        yield f"{table} lacks triggers, or its partitions have changed; run `sightline install`"
    for name, failure in status.fetch_rebuild_failures(tx).items():
        yield f"surface.{name}: {failure}"
    if document_count := sum(surface.quarantined for surface in surfaces):
        yield f"documents in quarantine: {document_count}"


def _iter_erasure_alerts(
    tx: Transaction, erasures: ErasureStatus, settings: Upkeep
) -> Iterator[str]:
    if erasures.overdue:
        yield f"erasures past their deadline: {erasures.overdue}"
    if erasures.unscrubbed and erasures.oldest_unscrubbed_seconds > settings.scrub_hours * 3600:
        alert = (
            "erasures still to be scrubbed, the oldest for longer than upkeep.scrub_hours: "
            f"{erasures.unscrubbed}"
        )
        orphans = installation.list_orphans(tx)
        yield f"{alert}; {installation.describe_orphans(orphans)}" if orphans else alert


def _iter_directory_alerts(
    current: installation.Installation, directory: IndexDirectory
) -> Iterator[str]:
    """Yield an alert if no worker may write `directory`, as with a copy of the index directory."""
    identity = directory.find_identity() if current.uses_directory else None
    if identity and not is_index_owner(current, identity):
        yield (
            f"engine.path: {identity.location} is not updated, because the indexes are in "
            f"{current.directory_location}; use that directory, or run `sightline takeover`"
        )


def _describe_publish_failures(tx: Transaction) -> tuple[list[str], list[str]]:
    """Return the messages for failed synonym publishes: the platform's, then the tenants'."""
    platform_messages: list[str] = []
    tenant_messages: list[str] = []
    for tenant, version, error in dictionaries.list_failures(tx, _MAX_LISTED_ROWS):
        name = describe_dictionary(tenant)
        message = f"synonyms: a publish failed, so {name} stays at version {version}: {error}"
        (tenant_messages if tenant else platform_messages).append(message)
    return platform_messages, tenant_messages


def _to_camel_case_dict(record: NamedTuple) -> dict[str, Any]:
    return {to_camel(name): value for name, value in record._asdict().items()}
