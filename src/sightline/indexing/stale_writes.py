"""Repairs an engine write that arrives after a newer write, or after an erasure was verified.

An engine cannot always refuse such a write, and a stalled worker cannot be told from a dead one. So
the keys of an abandoned document lock are compared with their receipts at growing intervals, and at
once if its worker resumes. On an index with no locks, a worker that resumes queues its keys again.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from sightline.errors import DatabaseUnavailable, IndexUnavailable, SightlineError
from sightline.indexing.interrupts import LeaseLost, TaskInterrupted
from sightline.indexing.leased_database import LeasedDatabase
from sightline.indexing.open_indexes import OpenIndexes
from sightline.indexing.projector import Projector
from sightline.postgres import document_locks, erasure_queue, job_queue, receipts
from sightline.postgres.document_locks import AbandonedLock
from sightline.postgres.index_versions import IndexRecord
from sightline.postgres.job_queue import Job
from sightline.postgres.transaction import Transaction

_RECONNECT_INTERVAL = 0.5

log = logging.getLogger("sightline")


def check_abandoned_locks(
    database: LeasedDatabase, open_indexes: OpenIndexes, versions: Sequence[IndexRecord]
) -> bool:
    """Check or postpone a batch of the due locks of `versions`. Return whether any was due."""
    with database.begin_write() as tx:
        locks = document_locks.fetch_due_locks(tx, [index.id for index in versions])
    for lock in locks:
        if open_indexes.is_open(lock.index_id):
            try:
                _check_lock(database, open_indexes.get_projector(lock.index_id), lock)
                continue
            except IndexUnavailable as error:
                log.warning("a check for late writes will be tried again: %s", error.message)
                open_indexes.close_index(lock.index_id)
        with database.begin_write() as tx:
            document_locks.postpone_check(tx, lock)
    return bool(locks)


def reopen_erasures(tx: Transaction, index: IndexRecord, orphaned_keys: list[str]) -> None:
    """Reopen the erasures of `orphaned_keys` that a late write to `index` may have undone."""
    since = document_locks.get_oldest_abandoned_time(tx, index.id) if orphaned_keys else None
    if since and (count := erasure_queue.reopen_entries(tx, index.surface, orphaned_keys, since)):
        log.warning("surface.%s: a late write has reopened %d erasures", index.surface, count)


def _check_lock(database: LeasedDatabase, projector: Projector, lock: AbandonedLock) -> None:
    """Queue the keys of `lock` that differ from their receipts, and reopen their erasures.

    It takes no lock: a write in progress can only hide a difference until the next check.
    """
    index = projector.index
    engine_hashes = projector.read_indexed_hashes(lock.keys) if lock.keys else {}
    with database.begin_write() as tx:
        receipt_hashes = receipts.fetch_content_hashes(tx, index.id, lock.keys)
        stale_keys = [key for key in lock.keys if engine_hashes.get(key) != receipt_hashes.get(key)]
        orphaned_keys = [key for key in stale_keys if key not in receipt_hashes]
        reopen_erasures(tx, index, orphaned_keys)
        # A retired index is audited before a rollback.
        if stale_keys and index.role != "retired":
            repair_job = Job(index.id, "project", "project", lock.created_at, stale_keys)
            job_queue.enqueue_job(tx, repair_job)
        document_locks.schedule_check(tx, lock)


@contextmanager
def requeue_on_lease_loss(
    database: LeasedDatabase, build_repair_job: Callable[[], Job | None]
) -> Iterator[None]:
    """Queue `build_repair_job()`, if any, when the block is cut short and the lease is lost."""
    try:
        yield
    except (TaskInterrupted, DatabaseUnavailable):
        if repair_job := build_repair_job():
            retry_until_available(database, partial(_requeue_unless_leader, database, repair_job))
        raise


def retry_until_available(database: LeasedDatabase, write: Callable[[], None]) -> None:
    """Call `write` until Postgres answers or the worker stops: a network partition is the usual way
    to lose a lease or a lock."""
    # Any other error means that the index version, or the schema, has been removed.
    with suppress(SightlineError):
        while not database.stop_event.is_set():
            with suppress(DatabaseUnavailable):
                write()
                return
            database.stop_event.wait(_RECONNECT_INTERVAL)
        write()


def _requeue_unless_leader(database: LeasedDatabase, repair_job: Job) -> None:
    with suppress(LeaseLost), database.begin_write():
        return
    with database.unfenced.begin_write() as tx:
        job_queue.enqueue_job(tx, repair_job)
