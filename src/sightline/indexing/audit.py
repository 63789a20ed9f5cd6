"""Reconciliation: compares Postgres, the receipts and the engine, one page of keys at a time.

Every kind of audit is this one comparison, over different lists of keys. Keys that differ are
passed to a `project` job.
"""

import logging
import re
from collections import Counter
from datetime import timedelta
from typing import Literal, NamedTuple

from xxhash import xxh3_64_intdigest

from sightline.analysis.query import BooleanQuery, Clause, Term
from sightline.analysis.tokenizer import tokenize
from sightline.config.sorts import NEWEST
from sightline.content.source_text import to_plain_text
from sightline.engines.protocols import Filters, Scope, TextQuery, list_values
from sightline.errors import QueryFailed
from sightline.indexing import stale_writes
from sightline.indexing.document_locks import DocumentLocks
from sightline.indexing.leased_database import LeasedDatabase, get_postgres_error
from sightline.indexing.projector import Projector
from sightline.indexing.source_reader import SourceRow
from sightline.postgres import audits, job_queue, receipts, scans
from sightline.postgres.audits import Audit, AuditResult
from sightline.postgres.errors import is_row_error
from sightline.postgres.job_queue import Job
from sightline.postgres.receipts import truncate_key
from sightline.postgres.scans import KeyPage

AUDIT_INTERVALS = {
    "recent": timedelta(minutes=15),
    "overdue": timedelta(hours=1),
    "bucket": timedelta(days=1),
    "weekly": timedelta(weeks=1),
}
_BUCKET_COUNT = 7
_SCAN_POLL_INTERVAL = 0.2
_PLAIN_WORD = re.compile(r"(?<!\S)([a-z]+)(?!\S)")
_SAMPLE_TOKEN_COUNT = 3
_SAMPLE_CANDIDATE_LIMIT = 1000

KeyList = Literal[
    "source", "receipts", "text_index", "vector_index", "new_receipts", "tombstones", "ledger"
]
# An erased document that is still indexed is in one of the last three.
_FULL_KEY_LISTS: tuple[KeyList, ...] = ("source", "receipts", "text_index", "vector_index")
_KEY_LISTS_BY_KIND: dict[str, tuple[KeyList, ...]] = {
    "recent": ("new_receipts", "tombstones"),
    "asked": ("new_receipts", "tombstones"),
    "overdue": ("ledger",),
}

log = logging.getLogger("sightline")


class _Comparison(NamedTuple):
    # "missing", "stale" or "orphaned" by key; None where the comparison was not possible.
    faults: dict[str, str | None]
    key_count: int  # how many of the keys were compared, from the first


def run_audit_job(
    database: LeasedDatabase, projector: Projector, locks: DocumentLocks, job: Job
) -> None:
    """Compare the next page of the audit of `job`, and queue its repairs and the next page."""
    index = projector.index
    with database.begin_write() as tx:
        if (audit := audits.get_audit(tx, job.audit_id)) is None:
            return
        key_lists = _KEY_LISTS_BY_KIND.get(audit.kind, _FULL_KEY_LISTS)
        is_scanning = scans.is_scanning(tx, index.id)
        if is_scanning or audit.enumerator_index == len(key_lists):
            if not job_queue.dequeue_job(tx, job):
                return  # Another worker has restarted the audit.
            if is_scanning:
                # Until the scan ends, the audit would only repeat its work.
                job_queue.enqueue_job(tx, job, delay=_SCAN_POLL_INTERVAL)
            else:
                # This is a job of its own so that it runs after the last page's repairs.
                audits.finish_audit(tx, audit.id)
            return
    keys, after_key = _list_keys(database, projector, audit, key_lists[audit.enumerator_index], job)
    if audit.kind == "bucket":
        bucket = audit.epoch_day % _BUCKET_COUNT
        keys = [key for key in keys if xxh3_64_intdigest(key.encode()) % _BUCKET_COUNT == bucket]
    busy_keys: set[str] = set()
    if index.definition.allows_concurrent_writers:
        with database.begin_write() as tx:
            busy_keys = locks.lock_keys(tx, [index], keys)
        keys = [key for key in keys if key not in busy_keys]
    faults, key_count = _compare_keys(database, projector, keys, key_lists is _FULL_KEY_LISTS)
    # A key that another worker is writing cannot be compared, so it is indexed again.
    faults |= dict.fromkeys(busy_keys)
    if key_count < len(keys):
        after_key = keys[key_count - 1]
    with database.begin_write() as tx:
        if not job_queue.dequeue_job(tx, job):
            return
        pending_keys = audits.filter_pending_keys(tx, index, faults) if faults else set()
        counts = Counter(
            fault for key, fault in faults.items() if fault and key not in pending_keys
        )
        if counts:
            log.warning("surface.%s: an audit repairs %s", index.surface, dict(counts))
        # The repair would hide a late write from the check of its abandoned lock.
        orphaned_keys = [key for key, fault in faults.items() if fault == "orphaned"]
        stale_writes.reopen_erasures(tx, index, [k for k in orphaned_keys if k not in pending_keys])
        if faults:
            job_queue.enqueue_job(tx, job.to_project_job(list(faults)))
        result = AuditResult(
            index.surface, key_count, counts["missing"], counts["stale"], counts["orphaned"]
        )
        audits.record_progress(tx, audit.id, audit.enumerator_index + (after_key is None), result)
        job_queue.enqueue_job(tx, job.to_audit_job(after_key))
        job_queue.record_job_metrics(tx, job, failed=False)


def _list_keys(
    database: LeasedDatabase, projector: Projector, audit: Audit, key_list: KeyList, job: Job
) -> KeyPage:
    """Return the page of `key_list` after `job.after_key`, without the keys that an earlier list
    of a full audit had."""
    index, after_key, page_size = projector.index, job.after_key, job_queue.BATCH_SIZE
    if key_list in ("text_index", "vector_index"):
        handle = projector.handle
        handle.refresh()
        reader = handle.reader if key_list == "text_index" else handle.vector_reader
        keys = reader.list_keys(after_key, page_size) if reader else []
        with database.begin_write() as tx:
            receipt_hashes = receipts.fetch_content_hashes(tx, index.id, keys)
        unknown_keys = [key for key in keys if key not in receipt_hashes]
        return KeyPage(unknown_keys, keys[-1] if len(keys) == page_size else None)
    with database.begin_source(read_only=True) as tx:
        if key_list == "source":
            return scans.fetch_source_keys(tx, index, after_key, page_size)
        if key_list == "tombstones":
            return audits.fetch_tombstone_keys(tx, index.surface, after_key, page_size)
        if key_list == "ledger":
            return audits.fetch_ledger_keys(tx, index.surface, after_key, page_size, audit.since)
        version = audit.since_version if key_list == "new_receipts" else 0
        page = receipts.fetch_keys(
            tx, index.id, after_key, page_size, version=version, is_renewed=True
        )
        if key_list == "new_receipts":
            return page
        source_keys = tx.try_read(lambda: scans.fetch_key_representations(tx, index, page.keys))
        return page._replace(keys=[key for key in page.keys if key not in (source_keys or ())])


def _compare_keys(
    database: LeasedDatabase, projector: Projector, keys: list[str], search_sample: bool
) -> _Comparison:
    """Compare as many of `keys` as fit in one batch. With `search_sample`, also search for one."""
    if not keys:
        return _Comparison({}, 0)
    with database.begin_write() as tx:
        receipt_hashes = receipts.fetch_content_hashes(tx, projector.index.id, keys)
    engine_hashes = projector.read_indexed_hashes(keys)
    # A quarantined row is expected to be missing, and `source` may fail on it.
    candidates = [
        key
        for key in keys
        if receipt_hashes.get(truncate_key(key), 0) is not None or key in engine_hashes
    ]
    source_hashes: dict[str, int] = {}
    sample_row, read_count = None, 0
    try:
        for page in projector.pager.iter_pages(candidates):
            for sample_row in page.columns.iter_rows():  # The last row is the sample.
                source_hashes[sample_row.key] = sample_row.content_hash
            read_count += len(page.keys)
    except QueryFailed as error:
        if not ((cause := get_postgres_error(error)) and is_row_error(cause)):
            raise
        return _Comparison(dict.fromkeys(candidates), len(keys))
    faults: dict[str, str | None] = {
        key: "orphaned"
        if key not in source_hashes
        else "stale"
        if key in engine_hashes
        else "missing"
        for key in candidates[:read_count]
        if not source_hashes.get(key) == receipt_hashes.get(key) == engine_hashes.get(key)
    }
    is_sampled = search_sample and sample_row and sample_row.key not in faults
    if is_sampled and sample_row and not _is_found(projector, sample_row):
        faults[sample_row.key] = "missing"
    is_complete = read_count == len(candidates)
    return _Comparison(faults, len(keys) if is_complete else keys.index(candidates[read_count]))


def _is_found(projector: Projector, row: SourceRow) -> bool:
    """Return whether a search for the first words of `row`, within its scopes, finds it."""
    definition = projector.index.definition
    texts = to_plain_text(definition, row.source_text).texts
    tokens = next(filter(None, map(tokenize, texts)), [])[:_SAMPLE_TOKEN_COUNT]
    if definition.endpoint.is_meilisearch:  # Its tokenizer agrees with ours only on plain words.
        tokens = list(word.groups()) if (word := _PLAIN_WORD.search(" ".join(texts))) else []
    scope_values = row.filter_values[: len(definition.scopes) or 1]
    access_paths = tuple(map(list_values, scope_values))
    if not (tokens and any(access_paths)) or max(map(len, tokens)) > _SAMPLE_CANDIDATE_LIMIT:
        return True
    timestamp = row.timestamp
    filters = Filters() if timestamp is None else Filters((), timestamp + 1, timestamp - 1)
    phrase = BooleanQuery([Clause((Term(tuple(tokens)),))])
    query = TextQuery(Scope(access_paths), phrase, filters, NEWEST)
    hits = projector.handle.reader.search(query, None, _SAMPLE_CANDIDATE_LIMIT)
    return len(hits) == _SAMPLE_CANDIDATE_LIMIT or any(hit.key == row.key for hit in hits)
