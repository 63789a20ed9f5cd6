"""The queries behind `status`: lag, progress and failures of indexes and erasures."""

from datetime import datetime
from typing import NamedTuple

from sightline.postgres.query_loader import load_queries
from sightline.postgres.transaction import Transaction

_SQL = load_queries("status")


class BackfillProgress(NamedTuple):
    """The rows that a running backfill has scanned, and the estimated total."""

    surface: str
    done: int
    estimated: int


class SurfaceStatus(NamedTuple):
    """The state of a surface's serving version. `admin.status` sets the fields with defaults."""

    surface: str
    state: str
    documents: int
    pending: int
    lag_seconds: float  # the age of the oldest pending change
    receipt_lag_seconds: float  # from commit to index, for the most recent change
    jobs: int
    failed_jobs: int
    compared: int  # by the audits of the last day
    mismatched: int
    quarantined: int
    refused: int  # documents indexed without all or part of their long content
    version: int
    building_version: int | None
    rollback_version: int | None
    disk_bytes: int = 0  # of all its versions, if their files are on this host
    waiting_for_worker: bool = False  # an index build is queued, and no worker is running
    available: bool = True  # False if this process declares the surface and cannot search it


class ErasureStatus(NamedTuple):
    """Counts and latencies of the ledger's erasures."""

    open: int
    overdue: int
    completed: int  # in the last day, as are `late` and `p99_seconds`
    late: int
    p99_seconds: float
    unscrubbed: int  # with the reason gdpr or redacted
    oldest_unscrubbed_seconds: float


class QuarantinedDocument(NamedTuple):
    surface: str
    key: str
    cause: str


class BrokenWatch(NamedTuple):
    surface: str
    table: str


def get_transaction_time(tx: Transaction) -> datetime:
    """Return the server's clock at the start of `tx`."""
    started_at: datetime = tx.fetch_value(_SQL["get_transaction_time"])
    return started_at


def fetch_backfill_progress(tx: Transaction) -> list[BackfillProgress]:
    return [BackfillProgress(*row) for row in tx.fetch_rows(_SQL["list_backfill_progress"])]


def fetch_surface_statuses(tx: Transaction) -> list[SurfaceStatus]:
    return [SurfaceStatus(*row) for row in tx.fetch_rows(_SQL["list_surface_statuses"])]


def fetch_erasure_status(tx: Transaction) -> ErasureStatus:
    return ErasureStatus(*tx.fetch_rows(_SQL["summarize_erasures"])[0])


def fetch_build_wait_seconds(tx: Transaction) -> dict[str, float]:
    """Return, by surface with an unfinished build, the seconds since its last job was queued."""
    return dict(tx.fetch_rows(_SQL["list_queued_builds"]))


def fetch_job_errors(tx: Transaction, min_attempts: int) -> dict[str, str]:
    """Return, by surface, the error of a job that has failed at least `min_attempts` times."""
    return dict(tx.fetch_rows(_SQL["list_job_errors"], min_attempts=min_attempts))


def fetch_rebuild_failures(tx: Transaction) -> dict[str, str]:
    """Return, by surface, why its last rebuild failed."""
    return dict(tx.fetch_rows(_SQL["list_rebuild_failures"]))


def list_broken_watches(tx: Transaction) -> list[BrokenWatch]:
    """Return the watches whose trigger function has failed, as after a column is renamed."""
    return [BrokenWatch(*row) for row in tx.fetch_rows(_SQL["list_broken_watches"])]


def list_quarantined(tx: Transaction, limit: int | None) -> list[QuarantinedDocument]:
    """Return up to `limit` quarantined documents of serving versions, by surface and key."""
    rows = tx.fetch_rows(_SQL["list_quarantined"], limit=limit)
    return [QuarantinedDocument(*row) for row in rows]
