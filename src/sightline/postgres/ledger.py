"""Erasure requests and the ledger that records them, through the SQL functions of the schema."""

from datetime import UTC, datetime
from typing import Any, NamedTuple

from pydantic.alias_generators import to_camel

from sightline.errors import BadRequest, quote_value
from sightline.postgres import erasure_sql, surfaces
from sightline.postgres.errors import PostgresError, is_data_error, is_invalid_argument
from sightline.postgres.query_loader import load_queries
from sightline.postgres.transaction import Transaction

_SQL = load_queries("erasure_requests")


class Erasure(NamedTuple):
    """One ledger entry: an erasure, or a restore if `reason` is "restored"."""

    surface: str
    key: str | None
    reason: str
    actor: str | None
    correlation_id: str | None
    requested_at: datetime
    due_at: datetime
    completed_at: datetime | None
    scrubbed_at: datetime | None
    filter: str | None
    value: str | None
    lifted_reason: str | None
    erasure_id: str | None  # shared by all entries of one erasure, and by its restores

    def to_json(self) -> dict[str, Any]:
        return {
            to_camel(name): _format_time(value) if isinstance(value, datetime) else value
            for name, value in self._asdict().items()
        }


class ErasureTarget(NamedTuple):
    """The documents of `surface` that an erasure or a restore selects."""

    surface: str
    filter: str | None  # None if `value` is a document's key
    value: str


def set_requester(tx: Transaction, actor: str, correlation_id: str) -> None:
    """Set the values that the ledger records for this transaction. Empty strings mean none."""
    tx.execute(_SQL["set_requester"], actor=actor, correlation_id=correlation_id)


def add_rule(tx: Transaction, target: ErasureTarget, reason: str) -> str:
    """Add an erasure rule for `target`, and return its id."""
    return str(_call_function(tx, "add_rule", target, reason))


def remove_rule(tx: Transaction, target: ErasureTarget, reason: str) -> int:
    """Restore `target` and return its document count. A non-empty `reason` selects the rule."""
    query_name = "restore_key" if target.filter is None else "restore_filter"
    return int(_call_function(tx, query_name, target, reason))


def find_refusal(tx: Transaction, surface: str, key: str) -> str | None:
    """Return why the long content of the document `key` was not indexed, or None."""
    refusal: str | None = _call_function(tx, "get_refusal", ErasureTarget(surface, None, key))
    return refusal


def can_run_tasks(tx: Transaction) -> bool:
    """Return whether the current role has the privileges to run erasure tasks."""
    return bool(tx.fetch_value(_SQL["can_run_tasks"]))


def has_pending_tasks(tx: Transaction, rule_id: str | None) -> bool:
    """Return whether `rule_id`, or any rule if it is None, has a task that has not failed."""
    return bool(tx.fetch_value(_SQL["has_pending_tasks"], rule_id=rule_id))


def count_tombstones(tx: Transaction, rule_id: str) -> int:
    """Return the number of documents for which `rule_id` has written a tombstone."""
    return int(tx.fetch_value(_SQL["count_tombstones"], rule_id=rule_id))


def count_covered_documents(tx: Transaction, rule_id: str) -> int:
    """Return the number of source rows that `rule_id` hides, with or without a tombstone."""
    records = surfaces.load_records(tx)
    return sum(
        tx.fetch_value(erasure_sql.count_covered(records, surface), rule_id=rule_id)
        for (surface,) in tx.fetch_rows(_SQL["list_rule_surfaces"], rule_id=rule_id)
        if records[surface].has_source
    )


def list_entries(
    tx: Transaction, surface: str | None, key: str | None, *, only_open: bool, limit: int
) -> list[Erasure]:
    """Return up to `limit` entries, newest first. A `surface` or `key` of None matches any."""
    rows = tx.fetch_rows(
        _SQL["list_entries"], surface=surface, key=key, only_open=only_open, limit=limit
    )
    return [Erasure(*row) for row in rows]


def _call_function(
    tx: Transaction, query_name: str, target: ErasureTarget, reason: str | None = None
) -> Any:
    """Return the value of the query `query_name`. Raise `BadRequest` for an invalid argument."""
    try:
        return tx.fetch_value(_SQL[query_name], **target._asdict(), reason=reason)
    except PostgresError as error:
        if is_invalid_argument(error):
            message = f"{error.diag.message_primary}."
        elif is_data_error(error):
            message = f"{quote_value(target.value)} is not of its column's type."
        else:
            raise
        raise BadRequest(message, "Nothing was changed.") from None


def _format_time(timestamp: datetime) -> str:
    return timestamp.astimezone(UTC).isoformat().replace("+00:00", "Z")
