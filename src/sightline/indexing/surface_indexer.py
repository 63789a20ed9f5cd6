"""Runs one surface's work: erasure tasks, erasures, jobs and version swaps."""

import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

from sightline.indexing import erasures, runner, stale_writes, tombstones, versions
from sightline.indexing.document_locks import DocumentLocks
from sightline.indexing.lane_scheduler import LaneScheduler
from sightline.indexing.leased_database import LeasedDatabase
from sightline.indexing.open_indexes import OpenIndexes
from sightline.indexing.runner import JobRunner
from sightline.indexing.tombstones import TombstoneWriter
from sightline.postgres import job_queue
from sightline.postgres.index_versions import IndexRecord
from sightline.postgres.job_queue import Job
from sightline.postgres.transaction import Transaction


class SurfaceWork(NamedTuple):
    """What was due for one surface at the last poll."""

    has_match_tasks: bool
    has_erasures: bool
    has_jobs: bool
    has_abandoned_locks: bool  # that are due for a check
    has_finished_build: bool
    needs_verification: bool


class SurfaceIndexer:
    """This worker's only writer of the indexes of `surface`. One thread may use it at a time.

    So its engine writes are ordered, and `DocumentLocks` orders them with those of other workers:
    no row that was read before an erasure is written after that erasure was verified.
    """

    def __init__(
        self,
        surface: str,
        database: LeasedDatabase,
        open_indexes: OpenIndexes,
        tombstone_writer: TombstoneWriter,
        validate_version: versions.VersionValidator,
        pipeline_slots: threading.Semaphore,
    ) -> None:
        self.preemption = threading.Event()  # asks a running backfill to yield to urgent work
        self.open_indexes = open_indexes
        self._surface = surface
        self._database = database
        self._validate_version = validate_version
        self._locks = DocumentLocks(surface, database, open_indexes)
        self._runner = JobRunner(
            database, open_indexes, self._locks, tombstone_writer, pipeline_slots, self.preemption
        )
        self._scheduler = LaneScheduler()

    def run_batch(self, known_versions: Sequence[IndexRecord], work: SurfaceWork) -> bool:
        """Run one batch of each kind of `work`, and return whether any made progress.

        Raises:
            IndexStateChanged: if `known_versions` are no longer the surface's versions.
        """
        with self._locks.hold_locks():
            return self._run_steps(known_versions, work)

    def _run_steps(self, known_versions: Sequence[IndexRecord], work: SurfaceWork) -> bool:
        has_progress = False
        if work.has_match_tasks:
            with self._database.begin_source(read_only=False) as tx:
                has_progress = tombstones.run_tasks(tx, kind="match", surface=self._surface)
            # The new ledger entries go before the next job, which may be a backfill's.
            work = work._replace(has_erasures=work.has_erasures or has_progress)
        with self._database.begin_write() as tx:
            current = versions.load_current_versions(tx, self._surface, known_versions)
            self._locks.abandon_leftover_locks(tx, current)
            job = self._claim_job(tx, current) if work.has_jobs else None
        self.open_indexes.set_versions(current)
        written_id = job.index_id if job and runner.needs_writer(job) else None
        available = [
            index
            for index in current
            if self.open_indexes.prepare_index(
                index,
                verify=work.needs_verification,
                open_writer=work.has_erasures or work.has_abandoned_locks or index.id == written_id,
            )
        ]
        # A follower that cannot reach an engine must not postpone what the leader can complete.
        may_postpone = self._database.is_leader or len(available) == len(current)
        if work.has_abandoned_locks and may_postpone:
            has_progress |= stale_writes.check_abandoned_locks(
                self._database, self.open_indexes, current
            )
        if work.has_erasures and may_postpone:
            has_progress |= erasures.apply_erasures(
                self._database, self.open_indexes, self._locks, self._surface, current
            )
        for index in available:
            # A failed erasure closes the writer, which the next batch opens again.
            is_closed = index.id == written_id and not self.open_indexes.is_open(index.id)
            if job and job.index_id == index.id and not is_closed:
                started_at = time.monotonic()
                self._runner.run_job(index, job)
                self._scheduler.record_job(job.lane, time.monotonic() - started_at)
                has_progress = True
        for index in available:
            if index.role == "building" and work.has_finished_build:
                has_progress |= versions.advance_build(
                    self._database, index, self._validate_version
                )
        return has_progress

    def _claim_job(self, tx: Transaction, current: Sequence[IndexRecord]) -> Job | None:
        """Claim the next job of those `current` versions that this worker can use now."""
        index_ids = [
            index.id
            for index in current
            if not self.open_indexes.is_backing_off(index.id)
            and (self._database.is_leader or index.state != "new")
        ]
        # Selected once, so that a blocked job does not cost the jobs behind it their lane's turn.
        first_lane = self._scheduler.select_lane()

        def fetch_job(claimed_ids: list[int]) -> Job | None:
            job = job_queue.fetch_next_job(tx, index_ids, first_lane, claimed_ids)
            if job is None and first_lane != "erase":
                return job_queue.fetch_next_job(tx, index_ids, "erase", claimed_ids)
            return job

        return self._locks.claim_job(tx, current, fetch_job)
