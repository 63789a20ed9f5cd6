"""Handle DDL and restores, which change a source's rows or the triggers without firing any."""

from collections.abc import Sequence

from sightline.postgres import schema, trigger_functions, triggers
from sightline.postgres.query_loader import load_queries
from sightline.postgres.statement import format_array
from sightline.postgres.transaction import Transaction

_WATCH_SQL = load_queries("watches")
_VIEW_SQL = load_queries("source_views")


def track_views(tx: Transaction, surface: str, view_names: Sequence[str]) -> None:
    """Set the views and materialized views whose changes resync `surface`."""
    tx.execute(_VIEW_SQL["track_views"], surface=surface, names=format_array(view_names))


def resync_changed_sources(tx: Transaction) -> None:
    """Request a resync after a REFRESH, a redefined view, or a rewritten or replaced column."""
    schema.lock_shared(tx)
    tx.execute(_VIEW_SQL["resync_changed_views"])
    for (watch_id,) in tx.fetch_rows(_WATCH_SQL["list_outdated_watches"]):
        # `attach_triggers` records the versions of the other watches, once their triggers exist.
        if not triggers.needs_triggers(tx, watch_id, triggers.list_watches(tx)[watch_id]):
            tx.execute(_WATCH_SQL["record_member_versions"], watch_id=watch_id)


def remove_stale_triggers(tx: Transaction) -> bool:
    """Drop the functions and triggers that no watch needs, and return whether there were any.

    Those that this role may not drop are skipped, and the remaining functions are relocated.
    The caller must hold `schema.lock_exclusive`.
    """
    functions = trigger_functions.list_stale_functions(tx)
    trigger_functions.drop_functions(tx, functions)
    statements, watch_ids = _plan_trigger_removal(tx)
    for statement in statements:
        tx.apply_ddl(statement, locks_application_table=True)
    for watch_id in watch_ids:
        triggers.attach_triggers(tx, watch_id, triggers.list_watches(tx)[watch_id], recreate=True)
    trigger_functions.relocate_functions(tx, include_unused=True)
    return bool(functions or statements or watch_ids)


def clean_up_triggers(tx: Transaction) -> None:
    """Take the schema lock and call `remove_stale_triggers`, but only if it has work to do."""
    if (
        trigger_functions.list_stale_functions(tx)
        or any(_plan_trigger_removal(tx))
        or trigger_functions.has_misplaced_functions(tx, include_unused=True)
    ):
        schema.lock_exclusive(tx)
        remove_stale_triggers(tx)


def is_restore_running(tx: Transaction) -> bool:
    """Return whether pg_restore is connected. It fails on a trigger that a worker created first."""
    return bool(tx.fetch_value(_WATCH_SQL["is_restore_running"]))


def _plan_trigger_removal(tx: Transaction) -> tuple[list[str], list[int]]:
    """Return DROP TRIGGER statements, and the watches with stale triggers on unowned tables."""
    statements, watch_ids = [], set()
    for name, table, is_owned, watch_id in tx.fetch_rows(_WATCH_SQL["list_stale_triggers"]):
        if is_owned:
            statements.append(f"DROP TRIGGER IF EXISTS {name} ON {table}")
        elif watch_id is not None:
            watch_ids.add(watch_id)
    return statements, sorted(watch_ids)
