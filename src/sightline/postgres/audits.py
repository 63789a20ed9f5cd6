"""The audit records, and the keys of tombstones and ledger entries that audits compare."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from sightline.postgres.index_versions import IndexRecord
from sightline.postgres.query_loader import load_queries
from sightline.postgres.scans import KeyPage
from sightline.postgres.statement import format_array
from sightline.postgres.transaction import Transaction

_SQL = load_queries("audits")


class Audit(NamedTuple):
    """An audit in progress."""

    id: int
    kind: str
    enumerator_index: int  # which of its key lists it is reading
    since_version: int  # the document version at which the previous audit of its kind started
    since: datetime  # erasures completed from this time on are checked
    epoch_day: int


class AuditResult(NamedTuple):
    """How many documents an audit compared, and how many of them it repaired."""

    surface: str
    compared: int
    missing: int
    stale: int
    orphaned: int


def start_audit(tx: Transaction, index_id: int, kind: str) -> int:
    """Queue an audit of `kind` for `index_id`, and return its id."""
    return int(tx.fetch_value(_SQL["start_audit"], index_id=index_id, kind=kind))


def start_full_audit(tx: Transaction, index_id: int) -> None:
    """Queue a full audit of `index_id`, or restart the running one so that none accumulate."""
    if not tx.fetch_rows(_SQL["restart_full_audit"], index_id=index_id):
        start_audit(tx, index_id, "full")


def list_due_indexes(tx: Transaction, kind: str, interval: timedelta) -> list[int]:
    """Return the ids of the serving indexes that have had no audit of `kind` for `interval`."""
    rows = tx.fetch_rows(_SQL["list_due_indexes"], kind=kind, interval=interval.total_seconds())
    return [index_id for (index_id,) in rows]


def list_late_write_indexes(tx: Transaction, write_timeout: float) -> list[int]:
    """Return the ids of the serving indexes on engine servers with an unaudited erasure that was
    completed over `write_timeout` seconds ago.

    A write to a stalled server may take effect after the erasure was verified.
    """
    rows = tx.fetch_rows(_SQL["list_late_write_indexes"], write_timeout=float(write_timeout))
    return [index_id for (index_id,) in rows]


def get_audit(tx: Transaction, audit_id: int | None) -> Audit | None:
    """Return the audit `audit_id`, or None if it was deleted with its index version."""
    rows = tx.fetch_rows(_SQL["get_audit"], audit_id=audit_id)
    return Audit(*rows[0]) if rows else None


def record_progress(
    tx: Transaction, audit_id: int, enumerator_index: int, page_result: AuditResult
) -> None:
    """Add the counts of `page_result` to the audit, which continues with `enumerator_index`."""
    counts = page_result._asdict()
    tx.execute(
        _SQL["record_progress"], audit_id=audit_id, enumerator_index=enumerator_index, **counts
    )


def finish_audit(tx: Transaction, audit_id: int) -> None:
    tx.execute(_SQL["finish_audit"], audit_id=audit_id)


def fetch_results(tx: Transaction, audit_ids: Sequence[int]) -> list[AuditResult]:
    """Return the counts of `audit_ids`, ordered by surface."""
    rows = tx.fetch_rows(_SQL["fetch_results"], audit_ids=list(audit_ids))
    return [AuditResult(*row) for row in rows]


def prune_audits(tx: Transaction) -> None:
    """Delete the audits that finished over 15 days ago, except validations."""
    tx.execute(_SQL["prune_audits"])


def fetch_tombstone_keys(
    tx: Transaction, surface: str, after_key: str | None, page_size: int
) -> KeyPage:
    """Return the keys of the next `page_size` tombstones of `surface`, after `after_key`."""
    return _fetch_page(tx, "fetch_tombstone_keys", after_key, surface=surface, page_size=page_size)


def fetch_ledger_keys(
    tx: Transaction, surface: str, after_key: str | None, page_size: int, since: datetime
) -> KeyPage:
    """Return the keys of the next `page_size` erasures of `surface`, after `after_key`, that are
    overdue or were completed from `since` on."""
    return _fetch_page(
        tx, "fetch_ledger_keys", after_key, surface=surface, page_size=page_size, since=since
    )


def filter_pending_keys(tx: Transaction, index: IndexRecord, keys: Iterable[str]) -> set[str]:
    """Return those of `keys` that a queued change or erasure of `index` may concern."""
    rows = tx.fetch_rows(
        _SQL["filter_pending_keys"],
        index_id=index.id,
        surface=index.surface,
        keys=format_array(keys),
    )
    return {key for (key,) in rows}


def _fetch_page(tx: Transaction, query: str, after_key: str | None, **values: object) -> KeyPage:
    [row] = tx.fetch_rows(
        _SQL[query], after_key=after_key or "", is_first_page=after_key is None, **values
    )
    return KeyPage(*row)
