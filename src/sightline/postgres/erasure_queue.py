"""The worker's side of the erasure ledger: open entries, their completion, and scrub records."""

import json
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from sightline.postgres import job_queue
from sightline.postgres.job_queue import Job
from sightline.postgres.query_loader import load_queries
from sightline.postgres.statement import format_array
from sightline.postgres.transaction import Transaction

_SQL = load_queries("erasure_queue")


class OpenEntry(NamedTuple):
    """A ledger entry whose document has not been verified as absent from every index version."""

    id: str
    key: str
    has_tombstone: bool  # False for a plain delete


def record_deletes(tx: Transaction, surface: str, keys: list[str], job: Job) -> None:
    """Add a ledger entry for each of `keys`, which `job` found to have left the source.

    A plain delete gets no tombstone, so a row that is inserted again is indexed again.
    """
    tx.execute(
        _SQL["record_deletes"],
        surface=surface,
        keys=format_array(keys),
        origins=json.dumps(job.origins or {}),
        requested_at=job.created_at,
    )


def fetch_due_entries(tx: Transaction, surface: str) -> list[OpenEntry]:
    """Return one batch of the most urgent open entries of `surface`."""
    rows = tx.fetch_rows(
        _SQL["fetch_due_entries"], surface=surface, batch_size=job_queue.BATCH_SIZE
    )
    return [OpenEntry(*row) for row in rows]


def complete_entries(tx: Transaction, entries: Iterable[OpenEntry]) -> None:
    tx.execute(_SQL["complete_entries"], entry_ids=format_array(entry.id for entry in entries))


def reopen_entries(tx: Transaction, surface: str, keys: list[str], since: datetime) -> int:
    """Reopen the entries of `keys` that were completed after `since`, and return their count."""
    return len(
        tx.fetch_rows(_SQL["reopen_entries"], surface=surface, keys=format_array(keys), since=since)
    )


def postpone_entries(tx: Transaction, entries: Iterable[OpenEntry]) -> None:
    """Make `entries` due again in one second."""
    tx.execute(_SQL["postpone_entries"], entry_ids=format_array(entry.id for entry in entries))


def complete_rules(tx: Transaction) -> bool:
    """Complete one batch of entries of fully applied rules, and return whether there were any."""
    return bool(tx.fetch_value(_SQL["complete_rules"], batch_size=job_queue.BATCH_SIZE))


def mark_scrubbed(tx: Transaction, index_ids: list[int]) -> bool:
    """Mark one batch of entries as scrubbed, given that only `index_ids` have files, and return
    whether there were any."""
    return bool(tx.fetch_rows(_SQL["mark_scrubbed"], index_ids=index_ids))


def record_stored_indexes(tx: Transaction, index_ids: list[int]) -> None:
    """Record that the worker has tried to delete the files of all indexes except `index_ids`."""
    tx.execute(_SQL["record_stored_indexes"], index_ids=index_ids)


def prune_entries(tx: Transaction, retention_seconds: float) -> None:
    """Delete one batch of completed entries older than `retention_seconds` that need no scrub."""
    tx.execute(_SQL["prune_entries"], retention_seconds=retention_seconds)
