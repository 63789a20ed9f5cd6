"""Reads which indexing work is due, and which work a `sync` or a search still waits for."""

from datetime import datetime
from typing import NamedTuple

from sightline.postgres.job_queue import ATTEMPTS_BEFORE_ALERT
from sightline.postgres.query_loader import load_queries
from sightline.postgres.statement import Statement
from sightline.postgres.transaction import Transaction
from sightline.postgres.worker_transactions import FENCE

_SQL = load_queries("backlog")
_POLL_QUEUES = Statement(_SQL["poll_queues"].template.replace("{fence}", FENCE.template))
# One statement has one snapshot. Between two, a job could be replaced by a ledger entry unseen.
_LIST_FULL_BACKLOG = Statement(
    f"({_SQL['list_erasure_backlog'].template}) UNION ALL ({_SQL['list_backlog'].template})"
)


class DueWork(NamedTuple):
    """The state of the worker's queues at one poll."""

    has_changes: bool  # in the outbox
    job_index_ids: list[int]
    urgent_index_ids: list[int]  # with a job outside the backfill lane
    extract_index_ids: list[int]
    embed_index_ids: list[int]
    erasure_surfaces: list[str]  # with ledger entries to apply
    match_task_surfaces: list[str]
    has_propagate_tasks: bool
    has_open_rules: bool
    check_index_ids: list[int]  # with an abandoned document lock that is due for a check
    is_lease_current: bool
    verification_requested_at: datetime | None


class CatalogState(NamedTuple):
    """The part of a poll whose cost grows with the number of surfaces."""

    version_tags: list[str]
    has_missing_table: bool  # a watched table was dropped, renamed or moved


class BacklogItem(NamedTuple):
    """Unfinished work of one surface, or of none."""

    surface: str | None
    error: str | None  # set if the work keeps failing


class Lag(NamedTuple):
    cutoff: datetime
    is_behind: bool


def poll_queues(tx: Transaction, worker_id: str, is_leader: bool) -> DueWork:
    """Return the due work that no other worker has claimed, and whether `worker_id` may write."""
    return DueWork(*tx.fetch_rows(_POLL_QUEUES, worker_id=worker_id, is_leader=is_leader)[0])


def has_queued_work(tx: Transaction) -> bool:
    """Return whether any change, job or erasure is unfinished, even one that is not yet due."""
    return bool(tx.fetch_value(_SQL["has_queued_work"]))


def poll_catalog(tx: Transaction) -> CatalogState:
    return CatalogState(*tx.fetch_rows(_SQL["poll_catalog"])[0])


def list_backlog(tx: Transaction, cutoff: datetime, only_erasures: bool) -> list[BacklogItem]:
    """Return the unfinished work that was requested up to `cutoff`.

    While an erasure is making progress, return one item without reading the queues in full.
    """
    if tx.fetch_value(_SQL["has_erasure_progress"], cutoff=cutoff):
        return [BacklogItem(None, None)]
    statement = _SQL["list_erasure_backlog"] if only_erasures else _LIST_FULL_BACKLOG
    rows = tx.fetch_rows(statement, cutoff=cutoff, attempts=ATTEMPTS_BEFORE_ALERT)
    return [BacklogItem(*row) for row in rows]


def get_lag(tx: Transaction, surfaces: list[str], cutoff: datetime | None) -> Lag:
    """Return whether `surfaces` lack a change from before `cutoff`, which defaults to now."""
    return Lag(*tx.fetch_rows(_SQL["get_lag"], surfaces=surfaces, cutoff=cutoff)[0])
