"""The rows of sightline.document_lock. indexing/document_locks.py decides when to take them.

They are rows, not advisory locks, because no connection is held while an engine is written.
"""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import NamedTuple

from sightline.postgres.query_loader import load_queries
from sightline.postgres.statement import format_array
from sightline.postgres.transaction import Transaction

_SQL = load_queries("document_locks")
_MAX_CHECKS_PER_BATCH = 4


class AbandonedLock(NamedTuple):
    """A lock whose writes have an unknown outcome, so that one may still reach the engine."""

    id: str
    index_id: int
    keys: list[str]
    created_at: datetime
    check_at: datetime


def lock_surface(tx: Transaction, surface: str) -> None:
    """Keep other workers from taking locks on the indexes of `surface` until `tx` ends."""
    tx.execute(_SQL["lock_surface"], surface=surface)


def list_claimed_jobs(tx: Transaction, worker_id: str) -> list[int]:
    """Return the ids of the jobs that workers other than `worker_id` have claimed."""
    job_ids: list[int] = tx.fetch_value(_SQL["list_claimed_jobs"], worker_id=worker_id)
    return job_ids


def filter_locked_keys(
    tx: Transaction, worker_id: str, index_ids: list[int], keys: Collection[str]
) -> set[str]:
    """Return those of `keys` that a worker other than `worker_id` has locked in `index_ids`."""
    rows = tx.fetch_rows(
        _SQL["filter_locked_keys"],
        worker_id=worker_id,
        index_ids=index_ids,
        keys=format_array(keys),
    )
    return {key for (key,) in rows}


def list_locked_keys(tx: Transaction, worker_id: str, index_id: int) -> list[str]:
    """Return the keys that workers other than `worker_id` have locked in `index_id`."""
    rows = tx.fetch_rows(_SQL["list_locked_keys"], worker_id=worker_id, index_id=index_id)
    return [key for (key,) in rows]


def insert_lock(
    tx: Transaction, worker_id: str, index_id: int, job_ids: Sequence[int], keys: Collection[str]
) -> str:
    """Claim `job_ids` and lock `keys`, and return the lock's id. Call `lock_surface` first."""
    lock_id: str = tx.fetch_value(
        _SQL["insert_lock"],
        worker_id=worker_id,
        index_id=index_id,
        job_ids=list(job_ids),
        keys=format_array(keys),
    )
    return lock_id


def delete_locks(tx: Transaction, lock_ids: Collection[str]) -> None:
    """Release `lock_ids`, under which no write is outstanding."""
    if lock_ids:
        tx.execute(_SQL["delete_locks"], lock_ids=format_array(lock_ids))


def abandon_locks(tx: Transaction, lock_ids: Collection[str]) -> None:
    """Release `lock_ids`, even if they have expired, and make a check of their keys due."""
    if lock_ids:
        tx.execute(_SQL["abandon_locks"], lock_ids=format_array(lock_ids))


def abandon_leftover_locks(tx: Transaction, worker_id: str, index_ids: list[int]) -> None:
    """Abandon every lock that `worker_id` has on keys of `index_ids`."""
    tx.execute(_SQL["abandon_leftover_locks"], worker_id=worker_id, index_ids=index_ids)


def fetch_due_locks(tx: Transaction, index_ids: list[int]) -> list[AbandonedLock]:
    """Return one batch of the abandoned locks of `index_ids` that are due for a check."""
    rows = tx.fetch_rows(_SQL["fetch_due_locks"], index_ids=index_ids, limit=_MAX_CHECKS_PER_BATCH)
    return [AbandonedLock(*row) for row in rows]


def get_oldest_abandoned_time(tx: Transaction, index_id: int) -> datetime | None:
    """Return when the oldest abandoned lock of `index_id` was taken, or None if it has none."""
    created_at: datetime | None = tx.fetch_value(
        _SQL["get_oldest_abandoned_time"], index_id=index_id
    )
    return created_at


def schedule_check(tx: Transaction, lock: AbandonedLock) -> None:
    """Schedule the next check of `lock`, or delete it if this check was its last."""
    tx.execute(_SQL["schedule_check"], lock_id=lock.id, check_at=lock.check_at)


def postpone_check(tx: Transaction, lock: AbandonedLock) -> None:
    """Make the check of `lock` due again in five seconds, since its engine is unavailable."""
    tx.execute(_SQL["postpone_check"], lock_id=lock.id)


def request_checks(tx: Transaction) -> None:
    """Make a check of every abandoned lock due."""
    tx.execute(_SQL["request_checks"])


def prune_locks(tx: Transaction) -> None:
    """Delete the locks that neither exclude a worker nor need a check."""
    tx.execute(_SQL["prune_locks"])


def has_lock_on_removed_index(
    tx: Transaction, timeout: float, worker_id: str | None = None
) -> bool:
    """Return whether a worker other than `worker_id`, with a heartbeat in the last `timeout`
    seconds, may still write to a removed index version."""
    return bool(
        tx.fetch_value(_SQL["has_lock_on_removed_index"], timeout=timeout, worker_id=worker_id)
    )


def is_commit_pending(tx: Transaction, worker_id: str, index_id: int, commit_sequence: int) -> bool:
    """Return whether a worker other than `worker_id` has recorded the engine's `commit_sequence` of
    `index_id`, or may be about to."""
    return bool(
        tx.fetch_value(
            _SQL["is_commit_pending"],
            worker_id=worker_id,
            index_id=index_id,
            commit_sequence=commit_sequence,
        )
    )
