"""Watches, and the triggers that write their changed keys to the outbox."""

from collections.abc import Sequence
from typing import NamedTuple

from pydantic import BaseModel

from sightline.errors import BadConfig
from sightline.postgres import trigger_functions
from sightline.postgres.columns import Column, build_key_sql
from sightline.postgres.query_loader import load_queries, load_template
from sightline.postgres.statement import quote_identifier
from sightline.postgres.transaction import Transaction
from sightline.postgres.trigger_functions import TriggerFunction

_SQL = load_queries("watches")
_TRANSITION_TABLES = {
    "insert": "REFERENCING NEW TABLE AS new_rows",
    "update": "REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows",
    "delete": "REFERENCING OLD TABLE AS old_rows",
    "truncate": "",
}
# A statement that changes more keys requests a resync, which bounds the size of the key array.
MAX_KEYS_PER_STATEMENT = 1_000_000


class ResolvedWatch(BaseModel, frozen=True):
    """A watch resolved against the catalog. The field names are keys of sightline.watch.capture."""

    table: str
    key: tuple[Column, ...]
    columns: tuple[str, ...] | None  # an update is captured if it changes one; None means any
    documents: str | None  # the query that maps changed keys to document keys

    def has_fewer_columns_than(self, other: "ResolvedWatch") -> bool:
        """Return whether this watch differs from `other` only by having fewer `columns`."""
        if self.columns is None or other.columns is None:
            return False
        is_otherwise_equal = self.model_copy(update={"columns": other.columns}) == other
        return is_otherwise_equal and set(self.columns) < set(other.columns)


class _MemberTable(NamedTuple):
    """A table through which a watch's rows can be written: itself, a partition or an ancestor."""

    table: str
    is_owned: bool
    needs_statement_triggers: bool
    needs_replica_trigger: bool


def list_watches(tx: Transaction, surface: str | None = None) -> dict[int, ResolvedWatch]:
    """Return the watches of `surface`, or of every surface, keyed by id."""
    rows = tx.fetch_rows(_SQL["list_watches"], surface=surface)
    return {watch_id: ResolvedWatch.model_validate(watch) for watch_id, watch in rows}


def create_watch(tx: Transaction, surface: str, watch: ResolvedWatch) -> None:
    """Record `watch` for `surface`, and attach its triggers."""
    [(watch_id,)] = tx.apply_change(
        _SQL["add_watch"], surface=surface, watch=watch.model_dump_json()
    )
    attach_triggers(tx, watch_id, watch)


def ensure_function_blocks(
    tx: Transaction,
    watch_id: int,
    watch: ResolvedWatch,
    blocks: Sequence[str],
    prune: bool,
    runs_source: bool,
) -> bool:
    """Add the PL/pgSQL `blocks` to the watch's function, and return whether any was missing.

    Redefining the function requires its owner, and a block whose index is removed does nothing. So
    obsolete blocks alone cause a redefinition only with `prune`. `define_function` documents
    `runs_source`.
    """
    function = trigger_functions.find_function(tx, watch_id)
    body = _build_function_body(watch_id, function.tag, watch, blocks)
    is_incomplete = any(block not in (function.recorded_body or "") for block in blocks)
    if is_incomplete or (prune and (function.recorded_body != body or function.is_public)):
        trigger_functions.define_function(tx, function, body, runs_source=runs_source)
    return is_incomplete


def narrow_watch(tx: Transaction, watch_id: int, watch: ResolvedWatch) -> None:
    """Record `watch` in place of a wider one, keeping its triggers and its pending changes.

    No change can have been missed, so there is no resync. The function captures the former columns
    until `ensure_function_blocks` redefines it.
    """
    tx.apply_change(_SQL["record_member_versions"], watch_id=watch_id)
    tx.apply_change(_SQL["update_watch"], watch_id=watch_id, watch=watch.model_dump_json())


def remove_watch(tx: Transaction, watch_id: int) -> None:
    """Delete the watch, and drop its functions and triggers."""
    trigger_functions.drop_watch_functions(tx, watch_id)
    tx.apply_change(_SQL["delete_watch"], watch_id=watch_id)


def clear_alert(tx: Transaction, watch_id: int) -> None:
    """Clear the record that the watch's function has failed."""
    tx.execute(_SQL["clear_alert"], watch_id=watch_id)


def needs_triggers(tx: Transaction, watch_id: int, watch: ResolvedWatch) -> bool:
    """Return whether the function or a trigger is missing, or the member tables have changed."""
    if tx.fetch_value(_SQL["has_changed_members"], watch_id=watch_id):
        return True
    function = trigger_functions.find_function(tx, watch_id)
    if not function.is_valid:
        return bool(tx.fetch_value(_SQL["has_table"], table=watch.table))
    return any(
        member.needs_statement_triggers or member.needs_replica_trigger
        for member in _list_members(tx, watch, function)
    )


def attach_triggers(
    tx: Transaction, watch_id: int, watch: ResolvedWatch, *, recreate: bool = False
) -> None:
    """Create the missing triggers on each member table, and resync if changes were not captured.

    `recreate` first drops the function, and with it the triggers that only a table's owner could
    otherwise drop.
    """
    if tx.fetch_value(_SQL["has_table"], table=watch.table):
        function = trigger_functions.find_function(tx, watch_id)
        if recreate:
            trigger_functions.drop_watch_functions(tx, watch_id)
            function = function._replace(oid=None, schema=None, is_valid=False)
        if not function.is_valid:
            function = _repair_function(tx, watch, function)
        for member in _list_members(tx, watch, function):
            if member.needs_statement_triggers:
                _attach_statement_triggers(tx, member, function)
            if member.needs_replica_trigger:
                _attach_replica_trigger(tx, member.table, function)
        trigger_functions.relocate_functions(tx)
    # The versions are compared under the triggers' locks, so no write can be missed in between.
    tx.apply_change(_SQL["record_member_versions"], watch_id=watch_id)


def cancel_autovacuum(tx: Transaction, tables: list[str]) -> None:
    """Cancel autovacuum on `tables` and on watched tables, and exclude it until `tx` ends.

    Autovacuum yields only after a longer wait than is safe for a lock that blocks writes. The lock
    taken here blocks none.
    """
    for (table,) in tx.fetch_rows(_SQL["list_autovacuumed_tables"], tables=tables):
        tx.execute_script(f"LOCK TABLE ONLY {table} IN SHARE UPDATE EXCLUSIVE MODE")


def _list_members(
    tx: Transaction, watch: ResolvedWatch, function: TriggerFunction
) -> list[_MemberTable]:
    rows = tx.fetch_rows(_SQL["list_members"], table=watch.table, function_oid=function.oid)
    return [_MemberTable(*row) for row in rows]


def _repair_function(
    tx: Transaction, watch: ResolvedWatch, function: TriggerFunction
) -> TriggerFunction:
    """Define `function` for the first time, or restore it and resync the changes that it missed."""
    if function.recorded_body is None:
        body = _build_function_body(function.watch_id, function.tag, watch, ())
        return trigger_functions.define_function(tx, function, body, runs_source=False)
    tx.apply_change(_SQL["resync_watch"], watch_id=function.watch_id)
    return trigger_functions.restore_function(tx, function)


def _attach_statement_triggers(
    tx: Transaction, member: _MemberTable, function: TriggerFunction
) -> None:
    table = member.table
    if foreign_table := tx.fetch_value(_SQL["find_foreign_child"], table=table):
        raise BadConfig(
            f"{table} cannot be watched: {foreign_table} is a foreign table, and Postgres would "
            "refuse to write to it through a parent that has Sightline's triggers.",
            "Detach it, or leave this table unwatched.",
        )
    for event, transition_tables in _TRANSITION_TABLES.items():
        name = f"sightline_{function.watch_id}_{event}"
        tx.apply_ddl(
            f"CREATE OR REPLACE TRIGGER {name} AFTER {event} ON {table} {transition_tables} "
            f"FOR EACH STATEMENT EXECUTE FUNCTION {function.signature}",
            locks_application_table=True,
        )
        if member.is_owned:
            # Otherwise session_replication_role = replica would disable it.
            ddl = f"ALTER TABLE {table} ENABLE ALWAYS TRIGGER {name}"
            tx.apply_ddl(ddl, locks_application_table=True)


def _attach_replica_trigger(tx: Transaction, table: str, function: TriggerFunction) -> None:
    """Create a row trigger for logical replication's apply worker, which fires no statement ones.

    That worker has no current query, unlike a client that sets session_replication_role.
    """
    name = f"sightline_{function.watch_id}_replica"
    tx.apply_ddl(
        f"CREATE OR REPLACE TRIGGER {name} AFTER INSERT OR UPDATE OR DELETE ON {table} "
        "FOR EACH ROW WHEN (pg_catalog.current_query() IS NULL) "
        f"EXECUTE FUNCTION {function.signature};"
        f"ALTER TABLE {table} ENABLE REPLICA TRIGGER {name}",
        locks_application_table=True,
    )
    tx.apply_change(_SQL["resync_if_subscribed"], watch_id=function.watch_id, table=table)


def _build_function_body(
    watch_id: int, tag: str, watch: ResolvedWatch, blocks: Sequence[str]
) -> str:
    def list_columns(alias: str) -> str:
        names = ["*"] if watch.columns is None else map(quote_identifier, watch.columns)
        return ", ".join(f"{alias}.{name}" for name in names) or "true"

    return load_template("capture").substitute(
        watch_id=watch_id,
        tag=tag,
        key=build_key_sql(watch.key, "r"),
        old_key=build_key_sql(watch.key, "OLD"),
        new_key=build_key_sql(watch.key, "NEW"),
        columns=list_columns("r"),
        old_columns=list_columns("OLD"),
        new_columns=list_columns("NEW"),
        max_keys=MAX_KEYS_PER_STATEMENT,
        extra_blocks="".join(blocks),
    )
