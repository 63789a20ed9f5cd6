"""Runs one job, and retries, splits or quarantines it when it fails."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from sightline.errors import IndexUnavailable, SightlineError
from sightline.indexing import audit, backfill_pipeline, key_enumeration, versions
from sightline.indexing.backfill_pipeline import BackfillPipeline
from sightline.indexing.document_locks import DocumentLocks
from sightline.indexing.interrupts import TaskInterrupted
from sightline.indexing.leased_database import LeasedDatabase, get_postgres_error
from sightline.indexing.open_indexes import OpenIndexes
from sightline.indexing.projector import Projection, Projector
from sightline.indexing.tombstones import TombstoneWriter
from sightline.postgres import erasure_queue, job_queue
from sightline.postgres.errors import (
    PostgresError,
    TableLocked,
    describe_error,
    is_parameter_error,
    is_query_canceled,
    is_row_error,
)
from sightline.postgres.index_versions import IndexRecord
from sightline.postgres.job_queue import Job
from sightline.postgres.transaction import Transaction

_MAX_ROW_FAILURES = 3
_SPLIT_FACTOR = 16
_LOCK_RETRY_DELAY = 3.0

log = logging.getLogger("sightline")


def needs_writer(job: Job) -> bool:
    """Return whether `job` uses its index's engines."""
    return job.kind in ("project", "audit")


def postpone_job(
    tx: Transaction, surface: str, job: Job, cause: str, min_delay: float = 0, part_count: int = 1
) -> None:
    """Requeue `job` in `part_count` parts, with backoff and `cause` as its error."""
    retry_job = job.to_retry_job(is_row_failure=False)
    delay = max(min_delay, job_queue.compute_backoff(retry_job.attempts))
    log.warning("surface.%s: a job will be tried again in %g s: %s", surface, delay, cause)
    for part in retry_job.split(part_count):
        job_queue.enqueue_job(tx, part, delay=delay, error=cause)
    job_queue.record_job_metrics(tx, job, failed=True)


class JobRunner:
    """Runs the jobs of the surface whose versions `open_indexes` holds.

    A `BackfillPipeline` needs one of `pipeline_slots`, and ends early once `preemption` is set.
    """

    def __init__(
        self,
        database: LeasedDatabase,
        open_indexes: OpenIndexes,
        locks: DocumentLocks,
        tombstones: TombstoneWriter,
        pipeline_slots: threading.Semaphore,
        preemption: threading.Event,
    ) -> None:
        self._database = database
        self._open_indexes = open_indexes
        self._locks = locks
        self._tombstones = tombstones
        self._pipeline_slots = pipeline_slots
        self._preemption = preemption

    def run_job(self, index: IndexRecord, job: Job) -> None:
        """Finish `job` of `index`, or requeue it so that the jobs behind it can run.

        In a backfill, the jobs behind it may be finished or requeued with it.
        """
        if backfill_pipeline.supports_job(index, job) and self._pipeline_slots.acquire(False):
            try:
                self._run_pipeline(index, job)
            finally:
                self._pipeline_slots.release()
        else:
            with self._handle_failure(index, lambda: job):
                self._execute_job(index, job)

    def _run_pipeline(self, index: IndexRecord, job: Job) -> None:
        projector = self._open_indexes.get_projector(index.id)
        pipeline = BackfillPipeline(
            self._database,
            projector,
            self._locks,
            self._tombstones,
            self._save_job,
            self._preemption,
        )
        with self._handle_failure(index, lambda: pipeline.get_unsaved_job() or job):
            pipeline.run(job)

    @contextmanager
    def _handle_failure(self, index: IndexRecord, get_job: Callable[[], Job]) -> Iterator[None]:
        """If the block fails, retry, split or quarantine the job that `get_job` then returns."""

        def build_repair_job() -> Job | None:
            job = get_job()
            return job.to_project_job(job.keys) if job.kind == "project" else None

        with self._locks.guard_writes(index, build_repair_job):
            try:
                try:
                    with self._locks.record_failure(index):
                        yield
                except SightlineError as error:
                    postgres_error = get_postgres_error(error)
                    if isinstance(error, IndexUnavailable | TableLocked) or postgres_error is None:
                        raise
                    self._handle_postgres_error(index, get_job(), postgres_error)
            except TaskInterrupted:
                raise
            except TableLocked:
                self._postpone_job(index, get_job(), "a table is locked", _LOCK_RETRY_DELAY)
            except SightlineError as error:
                self._open_indexes.close_index(index.id)
                self._postpone_job(index, get_job(), error.message)
            except Exception as error:
                # The message may quote a row. One row may be the cause, so the batch is bisected.
                self._open_indexes.close_index(index.id)
                log.error("surface.%s: a job failed unexpectedly", index.surface, exc_info=error)
                job = get_job()
                cause = f"a {job.kind} job failed with {type(error).__name__}"
                self._postpone_job(index, job, cause, part_count=2)

    def _execute_job(self, index: IndexRecord, job: Job) -> None:
        if job.kind == "project":
            projector = self._open_indexes.get_projector(index.id)
            write_tombstones = self._tombstones.build_page_hook(index, job)
            projection = projector.project_keys(job.keys, write_tombstones)
            self._save_job(projector, job, projection, job.keys[projection.key_count :])
        elif job.kind == "audit":
            projector = self._open_indexes.get_projector(index.id)
            audit.run_audit_job(self._database, projector, self._locks, job)
        else:
            key_enumeration.run_job(self._database, index, job)

    def _save_job(
        self,
        projector: Projector,
        job: Job,
        projection: Projection,
        remaining_keys: Sequence[str] = (),
    ) -> None:
        """Record `projection`, and dequeue `job` except for its `remaining_keys`."""
        finished_ids = job.row_ids[:-1] if remaining_keys else job.row_ids
        with self._locks.release_finished(finished_ids) as tx:
            if not job_queue.dequeue_job(tx, job, remaining_keys):
                return
            projector.receipt_writer.record_job(job)
            removed_keys = projector.save_projection(tx, projection)
            projection.pending_derivations.enqueue_jobs(tx, job)
            index = projector.index
            # The leader may have swapped `index` in since this batch began.
            if removed_keys and not (index.role == "building" and versions.is_building(tx, index)):
                erasure_queue.record_deletes(tx, index.surface, removed_keys, job)
            job_queue.record_job_metrics(tx, job, failed=False)

    def _handle_postgres_error(self, index: IndexRecord, job: Job, error: PostgresError) -> None:
        """Isolate the row that caused `error` or the timeout, or else postpone `job`."""
        is_timeout = is_query_canceled(error)
        retry_job = job.to_retry_job(is_row_failure=True)
        can_retry = retry_job.row_failure_count < _MAX_ROW_FAILURES
        if job.kind == "scan" and is_timeout and can_retry:
            self._replace_job(job, [retry_job])  # which has a smaller page size
        elif job.kind not in ("project", "expand") or not (is_timeout or is_row_error(error)):
            # Postgres ends a session for a row too, as when it runs out of memory.
            part_count = 2 if error.sqlstate in (None, "57P01") and job.attempts else 1
            self._postpone_job(index, job, describe_error(error), part_count=part_count)
        elif job.kind == "expand":
            with self._database.begin_write() as tx:
                job_queue.dequeue_job(tx, job)
                job_queue.enqueue_resync(tx, job.index_id, job.created_at)
        elif len(job.keys) > 1:
            # Parts with a failure count are not merged again.
            self._replace_job(job, replace(job, row_failure_count=1).split(_SPLIT_FACTOR))
        elif is_parameter_error(error):
            self._replace_job(job, [])  # A watched column had a value that cannot be a key.
        elif can_retry or not job.keys:
            delay = job_queue.compute_backoff(retry_job.row_failure_count)
            self._replace_job(job, [retry_job], delay)
        else:
            projector = self._open_indexes.get_projector(index.id)
            cause = f"its row fails in source: {describe_error(error)}"
            with self._locks.record_failure(index):
                self._save_job(projector, job, projector.quarantine_key(job.keys[0], cause))

    def _replace_job(self, job: Job, replacements: list[Job], delay: float = 0) -> None:
        with self._database.begin_write() as tx:
            if job_queue.dequeue_job(tx, job):
                for replacement in replacements:
                    job_queue.enqueue_job(tx, replacement, delay=delay)

    def _postpone_job(
        self, index: IndexRecord, job: Job, cause: str, min_delay: float = 0, part_count: int = 1
    ) -> None:
        with self._database.begin_write() as tx:
            if job_queue.dequeue_job(tx, job):
                postpone_job(tx, index.surface, job, cause, min_delay, part_count)
