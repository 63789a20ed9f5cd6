"""Jobs that only list keys, and pass them to `project` jobs a page at a time.

A key is committed as a job before any engine write for it, so a crash cannot leave a document in
the engine that no job will revisit.
"""

from sightline.indexing.leased_database import LeasedDatabase
from sightline.postgres import (
    document_locks,
    index_versions,
    job_queue,
    receipts,
    scans,
    source_queries,
    triggers,
)
from sightline.postgres.index_versions import IndexRecord
from sightline.postgres.job_queue import Job
from sightline.postgres.transaction import Transaction

_SCAN_RETRY_DELAY = 0.2
_PAGE_SHRINK_FACTOR = 16


def run_job(database: LeasedDatabase, index: IndexRecord, job: Job) -> None:
    """Run the `expand`, `scan` or `sweep` job `job`, and dequeue it, in one transaction."""
    enumerators = {"expand": _run_expand_job, "scan": _run_scan_job, "sweep": _run_sweep_job}
    with database.begin_source(read_only=False) as tx:
        if job_queue.dequeue_job(tx, job):
            if (job.kind, job.since_version) == ("scan", None):
                _requeue_locked_keys(tx, database.worker_id, job)
            enumerators[job.kind](tx, index, job)
            job_queue.record_job_metrics(tx, job, failed=False)


def _requeue_locked_keys(tx: Transaction, worker_id: str, job: Job) -> None:
    """Queue the keys that other workers are writing as the scan `job` starts.

    Its sweep would take their receipts as renewed, although their rows were read before it.
    """
    if keys := document_locks.list_locked_keys(tx, worker_id, job.index_id):
        for part in job.to_project_job(keys).split(len(keys) // job_queue.BACKFILL_BATCH_SIZE + 1):
            job_queue.enqueue_job(tx, part)


def _run_expand_job(tx: Transaction, index: IndexRecord, job: Job) -> None:
    """Queue the documents that depend on the changed parent rows of `job`."""
    watch = triggers.list_watches(tx, index.surface)[job.watch_id or 0]
    query = source_queries.build_expansion_query(index.definition, watch.documents or "")
    job_queue.enqueue_expansion(tx, job, query)


def _run_scan_job(tx: Transaction, index: IndexRecord, job: Job) -> None:
    """Queue one page of a backfill or resync, and the job that resumes after it."""
    if _postpone_if_backfill_fails(tx, job):
        return
    if job.since_version is None:
        # This commits before any row is read, since the dispatcher drops a resync request while a
        # scan has not started.
        job_queue.enqueue_job(tx, job.to_scan_job(scans.start_scan(tx, index), None))
        return
    batch_size = job_queue.compute_backfill_batch_size(scans.get_estimated_row_count(tx, index.id))
    page_size = max(1, batch_size // _PAGE_SHRINK_FACTOR**job.row_failure_count)
    keys, after_key = scans.fetch_source_keys(tx, index, job.after_key, page_size)
    if keys:
        job_queue.enqueue_job(tx, job.to_project_job(keys))
        scans.add_scanned_rows(tx, index.id, len(keys))
    if after_key is None:
        job_queue.enqueue_job(tx, job.to_sweep_job(None))
        return
    # Only a rebuild is throttled, since another version is serving.
    is_rebuild = index.role == "building"
    rows_per_second = index_versions.get_build_spec(tx, index).rows_per_second if is_rebuild else 0
    delay = len(keys) / rows_per_second if rows_per_second else 0
    job_queue.enqueue_job(tx, job.to_scan_job(job.since_version, after_key), delay=delay)


def _run_sweep_job(tx: Transaction, index: IndexRecord, job: Job) -> None:
    """Queue one page of the receipts that the scan did not renew: their rows are probably gone."""
    if _postpone_if_backfill_fails(tx, job):
        return
    if not job.since_version:  # No receipt is older than the scan.
        scans.finish_scan(tx, index.id)
        return
    stale_keys, after_key = receipts.fetch_keys(
        tx,
        index.id,
        job.after_key,
        job_queue.BACKFILL_BATCH_SIZE,
        version=job.since_version,
        is_renewed=False,
    )
    if stale_keys:
        job_queue.enqueue_job(tx, job.to_project_job(stale_keys))
    if after_key is None:
        scans.finish_scan(tx, index.id)
    else:
        job_queue.enqueue_job(tx, job.to_sweep_job(after_key))


def _postpone_if_backfill_fails(tx: Transaction, job: Job) -> bool:
    """Requeue `job` and return True while an earlier page is failing.

    Otherwise a scan would run ahead of its pages, and mark the index as ready too early.
    """
    is_failing = scans.is_backfill_failing(tx, job.index_id)
    if is_failing:
        job_queue.enqueue_job(tx, job, delay=_SCAN_RETRY_DELAY)
    return is_failing
