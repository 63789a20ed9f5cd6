"""Runs `extract` and `embed` jobs, beside a surface's other work and outside any transaction.

The result is stored in Postgres, and a `project` job then indexes it.
"""

import logging
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from sightline.config.files import Files
from sightline.config.settings import Limits
from sightline.content.source_text import SourceText
from sightline.errors import SightlineError
from sightline.indexing import runner
from sightline.indexing.document_locks import claim_derivation_job
from sightline.indexing.interrupts import LeaseLost, TaskInterrupted, WorkerStopped
from sightline.indexing.leased_database import LeasedDatabase
from sightline.postgres import derivation_queries, derivations, job_queue, receipts
from sightline.postgres.errors import TableLocked
from sightline.postgres.index_versions import IndexRecord
from sightline.postgres.job_queue import DerivationKind, Job
from sightline.postgres.transaction import Transaction

if TYPE_CHECKING:
    from sightline.indexing.deriver import DerivationResult, Deriver

_SUCCESSOR_POLL_INTERVAL = 5.0
_MAX_RETRY_DELAY = 1.0
_MAX_PAUSE_SECONDS = 60.0

log = logging.getLogger("sightline")


class DerivationJobs:
    """Threads may share it, if they run different kinds of jobs or different surfaces."""

    def __init__(self, database: LeasedDatabase, limits: Limits, files: Files) -> None:
        self._database = database
        self._limits = limits
        self._files = files

    def run_next_job(self, kind: DerivationKind, versions: Sequence[IndexRecord]) -> bool:
        """Run the next job of `kind` for a surface's `versions`. Return whether one succeeded."""
        try:
            with self._database.begin_write() as tx:
                job = claim_derivation_job(tx, self._database.worker_id, versions, kind)
            return job is not None and self._run_job(job, versions)
        except SightlineError as error:
            log.warning("a job to %s will be tried again: %s", kind, error)
            self._database.stop_event.wait(_MAX_RETRY_DELAY)
            return False

    @cached_property
    def _deriver(self) -> "Deriver":
        from sightline.indexing.deriver import Deriver  # a slow import that most workers skip

        return Deriver(self._database, self._limits, self._files)

    def _run_job(self, job: Job, versions: Sequence[IndexRecord]) -> bool:
        index = next(index for index in versions if index.id == job.index_id)
        if index.role == "retired" or _is_superseded(index, job, versions):
            with self._database.begin_write() as tx:
                if job_queue.dequeue_job(tx, job) and index.role != "retired":
                    project_job = job.to_project_job(job.keys)
                    job_queue.enqueue_job(tx, project_job, delay=_SUCCESSOR_POLL_INTERVAL)
            return True
        try:
            results = self._deriver.derive(index, job)
            self._save_with_retries(index, job, results)
        except TaskInterrupted:
            raise
        except Exception as error:
            self._postpone_job(index, job, error)
            return False
        self._pause(_get_retry_after(results))
        return True

    def _pause(self, seconds: float) -> None:
        """Delay the surface's next job, which would reach the same server, by up to `seconds`."""
        self._database.stop_event.wait(min(seconds, _MAX_PAUSE_SECONDS))

    def _save_with_retries(
        self, index: IndexRecord, job: Job, results: list["DerivationResult"]
    ) -> None:
        """Save `results`, which may have taken hours, despite a migration or a lost lease."""
        while True:
            try:
                with self._database.begin_source(read_only=False) as tx:
                    self._save_results(tx, index, job, results)
                return
            except (TableLocked, LeaseLost):
                if self._database.stop_event.wait(_MAX_RETRY_DELAY):
                    raise WorkerStopped from None

    def _postpone_job(self, index: IndexRecord, job: Job, error: Exception) -> None:
        # The message of an unexpected error might quote the content.
        cause, retry_after = f"a job to {job.kind} failed with {type(error).__name__}", 0.0
        if isinstance(error, SightlineError):
            cause, retry_after = str(error), error.retry_after
        with self._database.begin_write() as tx:
            if job_queue.dequeue_job(tx, job):
                # The server may reject one text, which must not block the others.
                part_count = 2 if job.attempts else 1
                runner.postpone_job(tx, index.surface, job, cause, retry_after, part_count)
        # The surface's next job would probably fail in the same way.
        delay = min(_MAX_RETRY_DELAY, job_queue.compute_backoff(job.attempts + 1))
        self._pause(max(delay, retry_after))

    def _save_results(
        self, tx: Transaction, index: IndexRecord, job: Job, results: list["DerivationResult"]
    ) -> None:
        """Store the `results` whose rows are unchanged, and queue the jobs that follow `job`."""
        # Under these locks nothing can be stored after its document's erasure is complete.
        receipts.lock_documents(tx, index.id, job.keys)
        if not job_queue.dequeue_job(tx, job):
            return
        statement = derivation_queries.select_by_keys(
            index.definition, self._limits.document_characters, []
        )
        rows = derivation_queries.try_fetch_rows(
            tx, statement, index.definition, index.surface, [r.key for r in results]
        )
        live_texts = {key: SourceText.from_columns(columns) for key, *columns in rows}
        # A change queues its own job, and a text that differs at each read would loop forever.
        changed_keys = {
            r.key for r in results if r.key in live_texts and not r.is_current(live_texts[r.key])
        }
        for result in results:
            if result.key in live_texts and result.key not in changed_keys:
                derivations.save_derivation(tx, index.surface, result.key, result.derivation)
        unfinished_keys = [r.key for r in results if not (r.is_complete or r.key in changed_keys)]
        skipped_keys = {*unfinished_keys, *changed_keys}
        if finished_keys := [key for key in job.keys if key not in skipped_keys]:
            job_queue.enqueue_job(tx, job.to_project_job(finished_keys))
        if unfinished_keys:
            embed_job = job.to_derivation_job("embed", unfinished_keys)
            job_queue.enqueue_job(tx, embed_job, delay=_get_retry_after(results))


def _get_retry_after(results: list["DerivationResult"]) -> float:
    return max((result.retry_after for result in results), default=0)


def _is_superseded(index: IndexRecord, job: Job, versions: Sequence[IndexRecord]) -> bool:
    """Return whether a building version of `versions` embeds in place of `index`.

    A successor with another `source` stores its vectors under the same key and may read other text,
    so each would overwrite the other's. The successor's serve both where the text is the same.
    """
    return (job.kind, index.role) == ("embed", "serving") and any(
        other.role == "building"
        and other.definition.source != index.definition.source
        and other.definition.pipeline_keys[-1:] == index.definition.pipeline_keys[-1:]
        for other in versions
    )
