"""Lookups of one document's state, for `explain` and access cases."""

from collections.abc import Iterable
from typing import NamedTuple
from uuid import UUID

from sightline.postgres import source_queries, triggers
from sightline.postgres.index_definition import IndexDefinition
from sightline.postgres.query_loader import load_queries
from sightline.postgres.transaction import Transaction

_SQL = load_queries("explain")


class ErasureRule(NamedTuple):
    reason: str
    surface: str
    field: str  # a filter column, or the empty string if `value` is a key
    value: str


class PendingWork(NamedTuple):
    is_queued: bool
    error: str | None  # of a queued job that has failed


def find_source_key(tx: Transaction, definition: IndexDefinition, key: str) -> str | None:
    """Return `key` in the normalized form of tombstones if `source` has its row, or None."""
    statement = source_queries.select_key_representations(definition)
    rows = tx.find_rows(statement, definition.bind_keys([key]))
    return next((normalized_key for _, normalized_key in rows), None)


def find_watched_key(
    tx: Transaction, surface: str, definition: IndexDefinition, key: str
) -> str | None:
    """Return the normalized `key` if a table that `surface` watches by key has its row, or None."""
    # An installed watch has the key of the newest version, which may not be `definition`'s.
    watches = [
        watch
        for watch in triggers.list_watches(tx, surface).values()
        if len(watch.key) == len(definition.key)
    ]
    if not (subquery := source_queries.build_watched_keys_subquery(definition, watches)):
        return None
    statement = source_queries.select_key_representations(definition, subquery)
    rows = tx.find_rows(statement, definition.bind_keys([key]))
    return next((normalized_key for _, normalized_key in rows), None)


def list_erasure_rules(
    tx: Transaction, surface: str, key: str, rule_ids: Iterable[UUID] = ()
) -> list[ErasureRule]:
    """Return the rules that have written a tombstone for `key`, and the rules in `rule_ids`."""
    rows = tx.fetch_rows(
        _SQL["list_erasure_rules"], surface=surface, key=key, rule_ids=list(rule_ids)
    )
    return [ErasureRule(*row) for row in rows]


def find_quarantine_cause(tx: Transaction, index_id: int, key: str) -> str | None:
    cause: str | None = tx.fetch_value(_SQL["get_quarantine_cause"], index_id=index_id, key=key)
    return cause


def fetch_pending_work(tx: Transaction, surface: str, index_id: int, key: str) -> PendingWork:
    """Return whether an outbox row or a job may still update `key` in the index."""
    [row] = tx.fetch_rows(_SQL["get_pending_work"], surface=surface, index_id=index_id, key=key)
    return PendingWork(*row)
