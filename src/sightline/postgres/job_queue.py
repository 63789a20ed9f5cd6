"""The job queue, and the dispatcher that fills it from the outbox.

A job's row is not locked while it runs. Where several workers could run it, one claims it with a
document lock. It is deleted in the transaction that records its result, so it survives a crash.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import chain
from typing import Literal

from sightline.postgres.query_loader import load_queries
from sightline.postgres.statement import Statement, format_array
from sightline.postgres.transaction import Transaction

_SQL = load_queries("jobs")

# Keys in one job. A backfill job may have more, since each engine commit has a fixed cost.
BATCH_SIZE = 5_000
BACKFILL_BATCH_SIZE = 20_000
# A job that has failed this many times is reported, and `sync` stops waiting for it.
ATTEMPTS_BEFORE_ALERT = 3
# A B-tree entry holds about 2,700 bytes.
MAX_KEY_BYTES = 2000
_INITIAL_RETRY_DELAY = 0.1
_MAX_RETRY_DELAY = 30.0

Lane = Literal["erase", "project", "backfill"]
DerivationKind = Literal["extract", "embed"]


@dataclass(frozen=True)
class Job:
    """A row of sightline.job, or several merged. Each `to_*_job` method builds a follow-up job."""

    index_id: int
    lane: Lane
    kind: Literal["project", "expand", "scan", "sweep", "audit"] | DerivationKind
    created_at: datetime  # of the oldest change that caused it
    keys: list[str] = field(default_factory=list)
    # The actor and the correlation id of each key's change, where it had any.
    origins: dict[str, list[str | None]] | None = None
    watch_id: int | None = None
    after_key: str | None = None
    since_version: int | None = None
    audit_id: int | None = None
    attempts: int = 0  # failures of Postgres or the engine, which never lead to quarantine
    row_failure_count: int = 0
    row_ids: Sequence[int] = ()  # empty unless it was fetched from the queue

    def to_project_job(self, keys: list[str]) -> "Job":
        """Return a job that indexes `keys`."""
        return Job(self.index_id, self.lane, "project", self.created_at, keys)

    def to_derivation_job(self, kind: DerivationKind, keys: list[str]) -> "Job":
        """Return a job that extracts or embeds the content of `keys`."""
        lane: Lane = "backfill" if self.lane == "backfill" else "project"
        return Job(self.index_id, lane, kind, self.created_at, keys)

    def to_scan_job(self, since_version: int, after_key: str | None) -> "Job":
        """Return a job that lists the source's keys after `after_key`, with this page size."""
        return Job(
            self.index_id,
            self.lane,
            "scan",
            self.created_at,
            after_key=after_key,
            since_version=since_version,
            row_failure_count=self.row_failure_count,
        )

    def to_sweep_job(self, after_key: str | None) -> "Job":
        """Return a job that lists the receipts after `after_key` that this scan did not renew."""
        return Job(
            self.index_id,
            self.lane,
            "sweep",
            self.created_at,
            after_key=after_key,
            since_version=self.since_version,
        )

    def to_audit_job(self, after_key: str | None) -> "Job":
        """Return a job that continues this job's audit after `after_key`."""
        return Job(
            self.index_id,
            self.lane,
            "audit",
            self.created_at,
            after_key=after_key,
            audit_id=self.audit_id,
        )

    def to_retry_job(self, *, is_row_failure: bool) -> "Job":
        """Return this job with one more failure counted."""
        if is_row_failure:
            return replace(self, row_failure_count=self.row_failure_count + 1)
        return replace(self, attempts=self.attempts + 1)

    def split(self, part_count: int) -> list["Job"]:
        """Return at most `part_count` jobs that share this job's keys."""
        size = -(-len(self.keys) // part_count) or 1
        starts = range(0, len(self.keys) or 1, size)
        return [replace(self, keys=self.keys[start : start + size]) for start in starts]


def dispatch_outbox(tx: Transaction) -> None:
    """Move the oldest changes from the outbox into jobs."""
    for index_id, created_at in tx.fetch_rows(_SQL["dispatch_outbox"], batch_size=BATCH_SIZE):
        enqueue_resync(tx, index_id, created_at)


def enqueue_resync(tx: Transaction, index_id: int, created_at: datetime) -> None:
    """Queue a scan of the whole source for `index_id`, unless one is waiting to start."""
    tx.execute(_SQL["enqueue_resync"], index_id=index_id, created_at=created_at)


def fetch_next_job(
    tx: Transaction, index_ids: list[int], first_lane: Lane, claimed_ids: list[int]
) -> Job | None:
    """Return the most urgent due job of `index_ids` from `first_lane` down, except `claimed_ids`.

    Jobs of live changes are merged, up to `BATCH_SIZE` keys.
    """
    rows = tx.fetch_rows(
        _SQL["fetch_next_jobs"],
        index_ids=index_ids,
        first_lane=first_lane,
        claimed_ids=claimed_ids,
        batch_size=BATCH_SIZE,
    )
    return merge_jobs([Job(*row) for row in rows]) if rows else None


def fetch_following_job(tx: Transaction, job: Job, claimed_ids: list[int]) -> Job | None:
    """Return the next due job behind `job` in the same index and lane, except `claimed_ids`."""
    rows = tx.fetch_rows(
        _SQL["fetch_following_job"],
        index_id=job.index_id,
        lane=job.lane,
        job_id=job.row_ids[-1],
        claimed_ids=claimed_ids,
    )
    return Job(*rows[0]) if rows else None


def fetch_live_changes(tx: Transaction, index_id: int) -> Job | None:
    """Return all `project` jobs of `index_id` outside the backfill lane, merged into one."""
    rows = tx.fetch_rows(_SQL["fetch_live_changes"], index_id=index_id)
    return merge_jobs([Job(*row) for row in rows]) if rows else None


def merge_jobs(jobs: Sequence[Job]) -> Job:
    """Return one job with the keys of `jobs`, which are queued jobs of one index and kind."""
    if len(jobs) == 1:
        return jobs[0]
    return replace(
        jobs[0],
        keys=list(dict.fromkeys(chain.from_iterable(job.keys for job in jobs))),
        origins={key: origin for job in jobs for key, origin in (job.origins or {}).items()},
        created_at=min(job.created_at for job in jobs),
        row_ids=[row_id for job in jobs for row_id in job.row_ids],
    )


def fetch_next_derivation_job(
    tx: Transaction, index_ids: list[int], kind: DerivationKind, claimed_ids: list[int]
) -> Job | None:
    """Return the most urgent due job of `kind` for `index_ids`, except `claimed_ids`."""
    rows = tx.fetch_rows(
        _SQL["fetch_next_derivation_job"], index_ids=index_ids, kind=kind, claimed_ids=claimed_ids
    )
    return Job(*rows[0]) if rows else None


def dequeue_job(tx: Transaction, job: Job, remaining_keys: Sequence[str] = ()) -> bool:
    """Delete `job`, or reduce it to `remaining_keys` in the last of its rows in the queue.

    Return False if it was already deleted, as it is with its index version or its watch.
    """
    if not remaining_keys:
        return bool(tx.fetch_rows(_SQL["delete_jobs"], job_ids=list(job.row_ids)))
    *other_ids, last_id = job.row_ids
    tx.execute(_SQL["delete_jobs"], job_ids=other_ids)
    values = _serialize_job(replace(job, keys=list(remaining_keys)))
    return bool(tx.fetch_rows(_SQL["set_keys"], **values, job_id=last_id))


def enqueue_job(tx: Transaction, job: Job, *, delay: float = 0, error: str | None = None) -> None:
    """Add `job` at the end of its lane, due in `delay` seconds. `error` is its last failure."""
    tx.execute(_SQL["enqueue_job"], **_serialize_job(job), delay=float(delay), error=error)


def defer_job(tx: Transaction, job: Job, delay: float) -> None:
    """Make `job` due in `delay` seconds, without changing its position in the queue."""
    tx.execute(_SQL["defer_jobs"], job_ids=list(job.row_ids), delay=delay)


def has_earlier_pages(tx: Transaction, job: Job) -> bool:
    """Return whether the index of `job` has a `project` job in the same lane that is no newer and
    has not failed."""
    return bool(
        tx.fetch_value(
            _SQL["has_earlier_pages"],
            index_id=job.index_id,
            lane=job.lane,
            created_at=job.created_at,
        )
    )


def enqueue_expansion(tx: Transaction, job: Job, expansion_query: str) -> None:
    """Queue `project` jobs for the keys that `expansion_query` returns for the keys of `job`."""
    template = _SQL["enqueue_expansion"].template.replace("({documents})", f"({expansion_query})")
    tx.execute(Statement(template), **_serialize_job(job), batch_size=BATCH_SIZE)


def postpone_index_jobs(tx: Transaction, index_id: int, error: str) -> None:
    """Count `error` as a failed attempt of each due job of an index that cannot be opened."""
    tx.execute(_SQL["postpone_index_jobs"], index_id=index_id, error=error)


def resume_index_jobs(tx: Transaction, index_id: int) -> None:
    """Make the failed jobs of `index_id` due, with no failed attempts."""
    tx.execute(_SQL["resume_index_jobs"], index_id=index_id)


def retry_failed_jobs(tx: Transaction) -> datetime:
    """Make every failed job due, queue the quarantined keys, and return the server's time."""
    now: datetime = tx.fetch_value(
        _SQL["retry_failed_jobs"], batch_size=BATCH_SIZE, max_key_bytes=MAX_KEY_BYTES
    )
    return now


def record_job_metrics(tx: Transaction, job: Job, failed: bool) -> None:
    """Count `job` for its index and, if it applied live changes, record their lag."""
    is_live = job.kind == "project" and job.lane != "backfill" and not failed
    changed_at = job.created_at if is_live else None
    tx.execute(
        _SQL["record_job_metrics"], index_id=job.index_id, failed=failed, changed_at=changed_at
    )


def compute_backfill_batch_size(document_count: int) -> int:
    """Return the keys per job for a backfill of `document_count` documents.

    An engine merges its segments eight at a time, and searches fewer segments faster. So the batch
    count is a power of eight, plus a small remainder.
    """
    batch_count = 1
    while document_count > batch_count * BACKFILL_BATCH_SIZE:
        batch_count *= 8
    return BACKFILL_BATCH_SIZE if batch_count == 1 else max(1, document_count // batch_count)


def compute_backoff(failure_count: int) -> float:
    """Return the seconds to wait after `failure_count` consecutive failures."""
    return min(_MAX_RETRY_DELAY, _INITIAL_RETRY_DELAY * 2.0 ** min(failure_count - 1, 20))


def _serialize_job(job: Job) -> dict[str, object]:
    """Return the SQL parameters of `job`, with the origins of its own keys only."""
    origins = job.origins and {key: job.origins[key] for key in job.keys if key in job.origins}
    return vars(job) | {
        "keys": format_array(job.keys),
        "origins": json.dumps(origins) if origins else None,
    }
