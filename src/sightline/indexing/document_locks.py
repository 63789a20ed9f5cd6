"""Per-document locks, under which several workers write one index on an engine server.

A worker locks a key before it reads the row, and releases it in the transaction that records the
engine's commit. So the writes of one key are ordered, and each has a later read than the last. A
lock whose write fails or whose worker expires is abandoned, and `stale_writes.py` checks its keys.

Only the leader writes any other index, and it takes no locks there.
"""

import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from sightline.indexing import stale_writes
from sightline.indexing.leased_database import LeasedDatabase
from sightline.indexing.open_indexes import OpenIndexes
from sightline.postgres import document_locks, job_queue
from sightline.postgres.index_versions import IndexRecord
from sightline.postgres.job_queue import DerivationKind, Job
from sightline.postgres.transaction import Transaction

_BLOCKED_JOB_DELAY = 0.2

# Returns the next job that is not among the given job ids.
JobFetcher = Callable[[list[int]], Job | None]


class _AcquiredLock(NamedTuple):
    index_id: int
    job_ids: frozenset[int]


class DocumentLocks:
    """The locks that one worker holds on the indexes of `surface`, within `hold_locks`.

    The threads of one task may share an instance.
    """

    def __init__(self, surface: str, database: LeasedDatabase, open_indexes: OpenIndexes) -> None:
        self._surface = surface
        self._database = database
        self._open_indexes = open_indexes
        self._locks: dict[str, _AcquiredLock] = {}  # by lock id
        self._failed_index_ids: set[int] = set()
        self._mutex = threading.Lock()

    @contextmanager
    def hold_locks(self) -> Iterator[None]:
        """Release the block's locks at its end, and abandon those of an index that failed."""
        try:
            yield
        finally:
            locks, self._locks = self._locks, {}
            failed_index_ids, self._failed_index_ids = self._failed_index_ids, set()
            # A later commit must not send the writes that a failed batch has left in the writer.
            for index_id in failed_index_ids:
                self._open_indexes.close_index(index_id)
            abandoned_ids = {i for i, lock in locks.items() if lock.index_id in failed_index_ids}

            def release_locks() -> None:
                with self._database.unfenced.begin_write() as tx:
                    document_locks.abandon_locks(tx, abandoned_ids)
                    document_locks.delete_locks(tx, locks.keys() - abandoned_ids)

            if locks:
                stale_writes.retry_until_available(self._database, release_locks)

    @contextmanager
    def guard_writes(
        self, index: IndexRecord, build_repair_job: Callable[[], Job | None]
    ) -> Iterator[None]:
        """If the block fails, arrange for the repair of any write to `index` that arrives late.

        `build_repair_job` is that of `requeue_on_lease_loss`, for an index that has no locks.
        """
        with (
            self.record_failure(index)
            if index.definition.allows_concurrent_writers
            else stale_writes.requeue_on_lease_loss(self._database, build_repair_job)
        ):
            yield

    @contextmanager
    def record_failure(self, index: IndexRecord) -> Iterator[None]:
        """If the block writes to `index` and fails, make `hold_locks` abandon its locks."""
        write_count = self._open_indexes.get_write_count(index.id)
        try:
            yield
        except BaseException:
            has_written = self._open_indexes.get_write_count(index.id) != write_count
            if has_written and index.definition.allows_concurrent_writers:
                self._failed_index_ids.add(index.id)
            raise

    def abandon_leftover_locks(self, tx: Transaction, versions: Sequence[IndexRecord]) -> None:
        """Abandon this worker's earlier locks on `versions`. Call it before taking any.

        They remain after a commit whose response was lost, or a restore of Postgres from a backup.
        """
        if index_ids := list_concurrent_ids(versions):
            document_locks.abandon_leftover_locks(tx, self._database.worker_id, index_ids)

    def claim_job(
        self, tx: Transaction, versions: Sequence[IndexRecord], fetch_job: JobFetcher
    ) -> Job | None:
        """Return the first job from `fetch_job` that can run now, claimed and with its keys locked.

        Its keys that another worker has locked move to a new job. It must be one of `versions`.
        """
        if not (index_ids := list_concurrent_ids(versions)):
            return fetch_job([])
        document_locks.lock_surface(tx, self._surface)
        claimed_ids = document_locks.list_claimed_jobs(tx, self._database.worker_id)
        while (job := fetch_job(claimed_ids)) and job.index_id in index_ids:
            if runnable_job := self._try_claim_job(tx, job):
                return runnable_job
            job_queue.defer_job(tx, job, _BLOCKED_JOB_DELAY)
        return job

    def claim_following_job(self, tx: Transaction, index: IndexRecord, job: Job) -> Job | None:
        """Claim the next `project` or `scan` job of `index`, if one directly follows `job`."""

        def fetch_job(claimed_ids: list[int]) -> Job | None:
            next_job = job_queue.fetch_following_job(tx, job, claimed_ids)
            return next_job if next_job and next_job.kind in ("project", "scan") else None

        return self.claim_job(tx, [index], fetch_job)

    def lock_keys(
        self, tx: Transaction, versions: Sequence[IndexRecord], keys: Collection[str]
    ) -> set[str]:
        """Lock `keys` in all of `versions`, and return those that another worker has locked."""
        if not (keys and (index_ids := list_concurrent_ids(versions))):
            return set()
        document_locks.lock_surface(tx, self._surface)
        busy_keys = document_locks.filter_locked_keys(tx, self._database.worker_id, index_ids, keys)
        if free_keys := [key for key in keys if key not in busy_keys]:
            for index_id in index_ids:
                self._insert_lock(tx, index_id, (), free_keys)
        return busy_keys

    @contextmanager
    def release_finished(self, job_ids: Collection[int] = ()) -> Iterator[Transaction]:
        """Open a transaction that also releases the locks of `lock_keys` and of `job_ids`."""
        with self._mutex:
            lock_ids = [
                lock_id
                for lock_id, lock in self._locks.items()
                if lock.job_ids.issubset(job_ids) and lock.index_id not in self._failed_index_ids
            ]
        with self._database.begin_write() as tx:
            yield tx
            document_locks.delete_locks(tx, lock_ids)
        with self._mutex:
            for lock_id in lock_ids:
                del self._locks[lock_id]

    def _try_claim_job(self, tx: Transaction, job: Job) -> Job | None:
        """Return `job` with the keys that could be locked, or None if it must wait."""
        # These assume that the pages and repairs that were queued before them are finished.
        if job.kind in ("sweep", "audit") and job_queue.has_earlier_pages(tx, job):
            return None
        keys = job.keys if job.kind == "project" else []
        filter_keys = partial(document_locks.filter_locked_keys, tx, self._database.worker_id)
        if busy_keys := keys and filter_keys([job.index_id], keys):
            if not (keys := [key for key in keys if key not in busy_keys]):
                return None
            job_queue.enqueue_job(tx, replace(job, keys=list(busy_keys)), delay=_BLOCKED_JOB_DELAY)
            job = replace(job, keys=keys)
        self._insert_lock(tx, job.index_id, job.row_ids, keys)
        return job

    def _insert_lock(
        self, tx: Transaction, index_id: int, job_ids: Sequence[int], keys: list[str]
    ) -> None:
        lock_id = document_locks.insert_lock(tx, self._database.worker_id, index_id, job_ids, keys)
        with self._mutex:
            self._locks[lock_id] = _AcquiredLock(index_id, frozenset(job_ids))


def list_concurrent_ids(versions: Sequence[IndexRecord]) -> list[int]:
    """Return the ids of those `versions` that several workers may write."""
    return [index.id for index in versions if index.definition.allows_concurrent_writers]


def claim_derivation_job(
    tx: Transaction, worker_id: str, versions: Sequence[IndexRecord], kind: DerivationKind
) -> Job | None:
    """Claim the most urgent due job of `kind` for a surface's `versions`.

    It writes to no engine, so it locks no key, and its claim needs no release.
    """
    index_ids = [index.id for index in versions]
    if not list_concurrent_ids(versions):
        return job_queue.fetch_next_derivation_job(tx, index_ids, kind, [])
    document_locks.lock_surface(tx, versions[0].surface)
    document_locks.prune_locks(tx)
    claimed_ids = document_locks.list_claimed_jobs(tx, worker_id)
    if job := job_queue.fetch_next_derivation_job(tx, index_ids, kind, claimed_ids):
        document_locks.insert_lock(tx, worker_id, job.index_id, job.row_ids, ())
    return job
