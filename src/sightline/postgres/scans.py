"""Lists the keys of a surface's source, and records the progress of a backfill or resync."""

from typing import NamedTuple

from sightline.postgres import source_queries, triggers
from sightline.postgres.errors import PostgresError, is_query_canceled, is_row_error
from sightline.postgres.index_versions import IndexRecord
from sightline.postgres.query_loader import load_queries
from sightline.postgres.transaction import Transaction

_SQL = load_queries("scans")
_MAX_COUNT_COST = 200_000  # in the planner's units: about half a second
_COUNT_TIMEOUT_MILLISECONDS = 3000


class KeyPage(NamedTuple):
    """One page of a keyset pagination."""

    keys: list[str]
    next_after_key: str | None  # None on the last page


def start_scan(tx: Transaction, index: IndexRecord) -> int:
    """Reset the scan progress of `index`, and return a version below those of later receipts.

    The version is 0 if `index` has no receipts.
    """
    row_count = _estimate_row_count(tx, index)
    return int(tx.fetch_value(_SQL["start_scan"], index_id=index.id, row_count=row_count))


def get_estimated_row_count(tx: Transaction, index_id: int) -> int:
    return int(tx.fetch_value(_SQL["get_estimated_row_count"], index_id=index_id))


def add_scanned_rows(tx: Transaction, index_id: int, row_count: int) -> None:
    tx.execute(_SQL["add_scanned_rows"], index_id=index_id, row_count=row_count)


def finish_scan(tx: Transaction, index_id: int) -> None:
    """Mark `index_id` as ready."""
    tx.execute(_SQL["finish_scan"], index_id=index_id)


def is_scanning(tx: Transaction, index_id: int) -> bool:
    """Return whether `index_id` has a scan or sweep job."""
    return bool(tx.fetch_value(_SQL["is_scanning"], index_id=index_id))


def is_backfill_failing(tx: Transaction, index_id: int) -> bool:
    """Return whether a `project` job in the backfill lane of `index_id` has failed."""
    return bool(tx.fetch_value(_SQL["is_backfill_failing"], index_id=index_id))


def fetch_source_keys(
    tx: Transaction, index: IndexRecord, after_key: str | None, page_size: int
) -> KeyPage:
    """Return the next `page_size` keys of the source of `index`, after `after_key`.

    If a row fails in the source's own WHERE clause, list the keys of the watched tables instead, so
    that the other rows are still indexed.
    """
    definition = index.definition
    key_parts = (definition.split_key(after_key) or []) if after_key is not None else []
    parameters = {f"key_{n}": part for n, part in enumerate(key_parts)} | {"size": page_size}

    def fetch_page(from_clause: str) -> KeyPage:
        statement = source_queries.select_key_page(definition, from_clause, not key_parts)
        keys: list[str] = tx.fetch_value(statement, **parameters)
        return KeyPage(keys, keys[-1] if len(keys) == page_size else None)

    try:
        with tx.begin_savepoint():
            return fetch_page(definition.from_sql)
    except PostgresError as error:
        if not is_row_error(error):
            raise
        watches = list(triggers.list_watches(tx, index.surface).values())
        if not (watched_keys := source_queries.build_watched_keys_subquery(definition, watches)):
            raise
        return fetch_page(watched_keys)


def fetch_key_representations(
    tx: Transaction, index: IndexRecord, keys: list[str]
) -> dict[str, str]:
    """Map the engine's form of each of `keys` that the source has to its tombstone form."""
    statement = source_queries.select_key_representations(index.definition)
    return dict(tx.fetch_rows(statement, **index.definition.bind_keys(keys)))


def _estimate_row_count(tx: Transaction, index: IndexRecord) -> int:
    """Return the source's row count: exact if counting is quick, otherwise the planner's."""
    from_sql = index.definition.from_sql
    plan = tx.execute_script(f"EXPLAIN (FORMAT JSON) SELECT FROM {from_sql}")[0][0][0]["Plan"]
    if plan["Total Cost"] < _MAX_COUNT_COST:
        try:
            with tx.begin_savepoint():
                tx.execute(
                    _SQL["limit_statement_timeout"], milliseconds=_COUNT_TIMEOUT_MILLISECONDS
                )
                return int(tx.execute_script(f"SELECT count(*) FROM {from_sql}")[0][0])
        except PostgresError as error:
            if not (is_row_error(error) or is_query_canceled(error)):
                raise
    return int(plan["Plan Rows"])
