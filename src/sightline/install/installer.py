"""`install`: updates the schema, the triggers and the index versions to match the declarations."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sightline.engines.trigger_indexing import install_trigger_blocks
from sightline.install.findings import Finding
from sightline.install.locking import run_with_schema_lock
from sightline.install.resolve import ResolvedSurface
from sightline.install.surface_records import RecordSettings, describe_changes, plan_records
from sightline.postgres import drift, erasure_sql, index_versions, schema, surfaces, triggers
from sightline.postgres.database import Database
from sightline.postgres.index_definition import IndexDefinition
from sightline.postgres.index_versions import BuildSpec
from sightline.postgres.install_script import use_change_log
from sightline.postgres.surfaces import SurfaceRecords
from sightline.postgres.transaction import Transaction


class InstallResult(NamedTuple):
    """A description of each change that `install` made, and the warnings of its `check`."""

    changes: list[str]
    warnings: list[Finding]


@dataclass(frozen=True)
class InstallPlan:
    """The state that an install must produce."""

    surfaces: list[ResolvedSurface]
    disabled_parents: list[ResolvedSurface]
    build_specs: dict[str, BuildSpec]  # by surface name
    settings: RecordSettings
    max_characters: int  # limits.document_characters
    prune: bool  # whether to remove the installed surfaces that are not in `surfaces`
    grant: Sequence[str] = ()  # the roles that may erase and restore


class AppliedPlan(NamedTuple):
    changes: list[str]
    removed_surfaces: list[str]


def install_surfaces(database: Database, plan: InstallPlan) -> list[str]:
    """Migrate the schema and apply `plan` in one transaction. Describe each change."""

    def install(tx: Transaction) -> list[str]:
        changes = ["the sightline schema is up to date"] if schema.migrate(tx) else []
        applied = apply_plan(tx, plan)
        _update_drift_tracking(tx, plan, applied.removed_surfaces)
        return changes + applied.changes

    tables = [watch.table for resolved in plan.surfaces for watch in resolved.watches]
    return run_with_schema_lock(database, tables, install)


def apply_plan(tx: Transaction, plan: InstallPlan) -> AppliedPlan:
    """Write the records, watches, triggers and grants of `plan` into a migrated schema.

    Every write that is the same on all databases goes to `tx.change_log`, if that is set.
    """
    installed = index_versions.get_latest_definitions(tx)
    previous = surfaces.load_records(tx)
    records = _save_records(tx, plan, previous)
    changes = list(describe_changes(previous, records))
    for resolved in plan.surfaces:
        definition = installed.get(resolved.declaration.name)
        changes += _install_surface(tx, plan, resolved, definition, records)
    for role in plan.grant:
        surfaces.grant_privileges(tx, role)
        changes.append(f"{role} may erase and restore")
    # A surface that a script installed has a record, but no index version until the first sync.
    obsolete_names = {*installed, *(name for name, record in previous.items() if record.enabled)}
    obsolete_names -= {resolved.declaration.name for resolved in plan.surfaces}
    removed_surfaces = sorted(obsolete_names) if plan.prune else []
    for name in removed_surfaces:
        _sync_watches(tx, name, [])
        index_versions.remove_versions(tx, name)
        changes.append(f"surface.{name}: removed")
    if drift.remove_stale_triggers(tx):
        changes.append("stale triggers removed")
    return AppliedPlan(changes, removed_surfaces)


def _save_records(tx: Transaction, plan: InstallPlan, previous: SurfaceRecords) -> SurfaceRecords:
    """Write the surface records and their erasure match functions, and return the records."""
    sources = [*plan.surfaces, *plan.disabled_parents]
    records = plan_records(tx, previous, sources, plan.settings, is_install=plan.prune)
    surfaces.save_records(tx, previous, records)
    for name in records if plan.prune else (resolved.declaration.name for resolved in sources):
        surfaces.save_match_function(tx, name, erasure_sql.build_match_function(records, name))
    return records


def _install_surface(
    tx: Transaction,
    plan: InstallPlan,
    resolved: ResolvedSurface,
    installed: IndexDefinition | None,
    records: SurfaceRecords,
) -> Iterator[str]:
    """Create an index version unless `installed` is current, then update the triggers."""
    name = resolved.declaration.name
    if installed != resolved.definition:
        # A version names one database's engines, so a script leaves its creation to `sync`.
        with use_change_log(tx, None):
            index_versions.create_version(tx, name, resolved.definition, plan.build_specs[name])
    are_triggers_updated = _sync_watches(tx, name, resolved.watches)
    blocks = erasure_sql.build_trigger_blocks(records, name, resolved.watches)
    are_triggers_updated |= install_trigger_blocks(
        tx, name, plan.max_characters, plan.prune, blocks
    )
    if installed is None:
        yield f"surface.{name}: added"
    elif installed != resolved.definition:
        yield f"surface.{name}: changed, so it will be reindexed"
    elif are_triggers_updated:
        yield f"surface.{name}: triggers updated"


def _sync_watches(tx: Transaction, surface: str, watches: list[triggers.ResolvedWatch]) -> bool:
    """Make `watches` the only watches of `surface`, with triggers. Return whether any changed."""
    installed = triggers.list_watches(tx, surface)
    is_changed = set(installed.values()) != set(watches)
    for watch_id, watch in installed.items():
        missing = (item for item in watches if item not in installed.values())
        narrowed = next((item for item in missing if item.has_fewer_columns_than(watch)), None)
        if narrowed and watch not in watches and not triggers.needs_triggers(tx, watch_id, watch):
            triggers.narrow_watch(tx, watch_id, narrowed)
            installed[watch_id] = narrowed
    for watch_id, watch in installed.items():
        if watch not in watches:
            triggers.remove_watch(tx, watch_id)
        elif triggers.needs_triggers(tx, watch_id, watch):
            triggers.attach_triggers(tx, watch_id, watch)
            is_changed = True
    for watch in watches:
        if watch not in installed.values():
            triggers.create_watch(tx, surface, watch)
    return is_changed


def _update_drift_tracking(tx: Transaction, plan: InstallPlan, removed_surfaces: list[str]) -> None:
    """Clear watch alerts, track source views and resync changed sources.

    This state is specific to one database, so a script leaves it to `sync`.
    """
    for resolved in plan.surfaces:
        name = resolved.declaration.name
        for watch_id in triggers.list_watches(tx, name):
            triggers.clear_alert(tx, watch_id)
        drift.track_views(tx, name, resolved.dependencies.views)
    for name in removed_surfaces:
        drift.track_views(tx, name, [])
    drift.resync_changed_sources(tx)
