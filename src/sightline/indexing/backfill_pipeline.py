"""Runs consecutive jobs of the backfill lane, with their stages overlapped.

    scan thread -> read thread -> the surface's task: analysis and the engine -> save thread

Only the task's own thread calls the engine, and no other thread outlives `BackfillPipeline.run`. So
whatever the surface does next, such as an erasure, follows every write and receipt of the pipeline.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial

from sightline.deadline import Deadline
from sightline.errors import SightlineError
from sightline.indexing import key_enumeration
from sightline.indexing.background import Prefetcher
from sightline.indexing.document_locks import DocumentLocks
from sightline.indexing.interrupts import WorkerStopped
from sightline.indexing.leased_database import LeasedDatabase
from sightline.indexing.pending_derivations import PendingDerivations
from sightline.indexing.projector import Projection, Projector
from sightline.indexing.source_pages import BatchBudget, SourcePage
from sightline.indexing.tombstones import TombstoneWriter
from sightline.postgres import job_queue
from sightline.postgres.index_versions import IndexRecord
from sightline.postgres.job_queue import Job
from sightline.threads import start_call

# A larger commit is cheaper per row, but an erasure may have to wait for it. The job count is a
# power of eight (`job_queue.compute_backfill_batch_size`), so merges leave two segments.
_JOBS_PER_COMMIT = 4
_PREFETCHED_JOBS = 1
_PREFETCHED_PAGES = 3
# A commit keeps one core busy and analysis waiting, so reading gets further ahead meanwhile.
_PREFETCHED_PAGES_IN_COMMIT = 12
# Preemption is ignored at first, so that a backfill advances under continuous changes.
# Reading may stop after half of that time, and its pages are small, so that few are discarded.
_MIN_RUN_SECONDS = 0.2
_MAX_INITIAL_PAGE_KEYS = 2000
# The first commit after this time is the last, so that other versions and surfaces get their turn.
# Each new run starts with no page read and no save overlapped.
_MAX_RUN_SECONDS = 20.0

# Saves a projection, and reduces its job to the given keys.
JobSaver = Callable[[Projector, Job, Projection, Sequence[str]], None]


def supports_job(index: IndexRecord, job: Job) -> bool:
    """Return whether a pipeline may run `job`.

    A job that has failed runs alone. Where a trigger also writes `index`, each read needs a call to
    the engine's writer first.
    """
    return (
        (job.lane, job.kind) == ("backfill", "project")
        and not (job.attempts or job.row_failure_count)
        and index.definition.trigger_table is None
    )


class BackfillPipeline:
    """One run over the jobs of the index of `projector`. It ends early once `preemption` is set."""

    def __init__(
        self,
        database: LeasedDatabase,
        projector: Projector,
        locks: DocumentLocks,
        tombstones: TombstoneWriter,
        save_job: JobSaver,
        preemption: threading.Event,
    ) -> None:
        self._database = database
        self._projector = projector
        self._index = projector.index
        self._locks = locks
        self._tombstones = tombstones
        self._save_job = save_job
        self._preemption = preemption
        self._batch_jobs: list[Job] = []  # since the last engine commit
        self._saving_jobs: list[Job] = []  # of the last engine commit, until they are dequeued
        self._pending_save: Future[None] | None = None

    def get_unsaved_job(self) -> Job | None:
        """Return the jobs that a failed `run` began and did not dequeue, merged into one."""
        jobs = [*self._saving_jobs, *self._batch_jobs]
        return job_queue.merge_jobs(jobs) if jobs else None

    def run(self, first_job: Job) -> None:
        """Run `first_job` and the jobs that follow it. Those that it does not reach stay queued."""
        self._batch_jobs = [first_job]
        with (
            Prefetcher(self._iter_jobs(first_job), _PREFETCHED_JOBS, "sightline-scan") as jobs,
            Prefetcher(self._iter_pages(jobs), _PREFETCHED_PAGES, "sightline-read") as items,
        ):
            try:
                self._write_batches(items, first_job)
            finally:
                self._wait_for_save()

    def _iter_jobs(self, job: Job) -> Iterator[Job]:
        """Yield `job` and the supported jobs directly behind it, and run the scans between them."""
        yield job
        # A scan that fails stays queued, and `JobRunner` handles its failure when it runs alone.
        with suppress(SightlineError):
            while True:
                with self._database.begin_write() as tx:
                    next_job = self._locks.claim_following_job(tx, self._index, job)
                # Jobs that share a commit share a `created_at`, which dates their ledger entries.
                if next_job is None or next_job.created_at != job.created_at:
                    return
                job = next_job
                if supports_job(self._index, job):
                    yield job
                # A new scan must not start here: its sweep would take the receipts of rows that
                # were read before it, and saved after it, as renewed.
                elif job.kind == "scan" and job.since_version is not None and not job.attempts:
                    key_enumeration.run_job(self._database, self._index, job)
                else:
                    return

    def _iter_pages(self, jobs: Iterable[Job]) -> Iterator[Job | SourcePage]:
        """Yield each of `jobs`, followed by its pages, until the run is preempted."""
        min_read = Deadline(_MIN_RUN_SECONDS / 2)
        for job in jobs:
            yield job
            write_tombstones = self._tombstones.build_page_hook(self._index, job)
            offset = 0
            while offset < len(job.keys):
                end = None if min_read.is_expired else offset + _MAX_INITIAL_PAGE_KEYS
                for page in self._projector.pager.iter_pages(
                    job.keys[offset:end], write_tombstones, is_bounded=False
                ):
                    yield page
                    if self._preemption.is_set() and min_read.is_expired:
                        return
                    offset += len(page.keys)

    def _write_batches(self, items: Prefetcher[Job | SourcePage], first_job: Job) -> None:
        """Send the pages of `items` to the engine, and commit them in batches."""
        min_run, max_run = Deadline(_MIN_RUN_SECONDS), Deadline(_MAX_RUN_SECONDS)
        projection, budget = Projection(PendingDerivations(self._index)), BatchBudget()
        remaining_keys: list[str] = []  # of the last job

        def is_preempted() -> bool:
            return self._preemption.is_set() and min_run.is_expired

        for item in items:
            if self._database.stop_event.is_set():
                raise WorkerStopped
            if isinstance(item, Job):
                remaining_keys = item.keys
                if item is not first_job:
                    self._batch_jobs.append(item)
                continue
            self._projector.write_page(item, projection)
            budget.add_page(item)
            remaining_keys = remaining_keys[len(item.keys) :]
            is_full = len(self._batch_jobs) >= _JOBS_PER_COMMIT and not remaining_keys
            ends_batch = is_full or budget.is_exhausted
            if is_preempted() or (ends_batch and max_run.is_expired):
                break
            if ends_batch:
                items.set_max_count(_PREFETCHED_PAGES_IN_COMMIT)
                self._commit_batch(projection, remaining_keys)
                if is_preempted():
                    return
                items.set_max_count(_PREFETCHED_PAGES)
                projection, budget = Projection(PendingDerivations(self._index)), BatchBudget()
        if self._batch_jobs:
            self._commit_batch(projection, remaining_keys)

    def _commit_batch(self, projection: Projection, remaining_keys: list[str]) -> None:
        """Commit `projection` and start to save it. Its last job keeps `remaining_keys`."""
        self._wait_for_save()
        self._projector.commit_projection(projection)
        jobs = self._saving_jobs = self._batch_jobs
        self._batch_jobs = [replace(jobs[-1], keys=remaining_keys)] if remaining_keys else []
        merged_job = job_queue.merge_jobs(jobs)
        save = partial(self._save_job, self._projector, merged_job, projection, remaining_keys)
        self._pending_save = start_call(save, "sightline-save")

    def _wait_for_save(self) -> None:
        """Return once the last commit is saved, or raise the failure of its save."""
        if self._pending_save:
            self._pending_save.result()
            self._pending_save, self._saving_jobs = None, []
