"""Computes each surface's record, and rejects a change that would undo an erasure."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from sightline.config.registry import Registry
from sightline.errors import BadConfig, quote_value, suggest_name
from sightline.install.resolve import ResolvedSurface, resolve_surface
from sightline.postgres import access_rule, catalog, search_path, surfaces
from sightline.postgres.columns import Column
from sightline.postgres.surfaces import (
    BaseTable,
    ErasureSchema,
    FilterColumn,
    SurfaceRecord,
    SurfaceRecords,
)
from sightline.postgres.transaction import Transaction


class RecordSettings(NamedTuple):
    """The settings that are stored in every surface record."""

    registry: Registry
    active_sql: str | None  # auth.active
    erasure_seconds: float


def plan_records(
    tx: Transaction,
    previous: SurfaceRecords,
    sources: Sequence[ResolvedSurface],
    settings: RecordSettings,
    is_install: bool,
) -> dict[str, SurfaceRecord]:
    """Return every record as it should be. `sources` includes `resolve_disabled_parents`.

    Only `is_install` disables a surface or returns to an access rule that was superseded: `sync`
    and `serve` may run with an older or a partial file.
    """
    registry, records = settings.registry, dict(previous)
    for name, declaration in registry.declared.items():
        if name not in records:
            records[name] = SurfaceRecord(
                name=name, erase_with=(), aliases=(), erasure_seconds=settings.erasure_seconds
            )
        if records[name].erasure_schema is None:
            filters = {f: FilterColumn(name=column) for f, column in declaration.filters.items()}
            records[name] = records[name].model_copy(update={"filters": filters})
    for name in records.keys() - registry.enabled.keys() if is_install else ():
        disabled = {"enabled": False, "has_source": False, "access_rule": None}
        records[name] = records[name].model_copy(update=disabled)
    for resolved in sources:
        record = records[resolved.declaration.name]
        if record.enabled and not resolved.declaration.enabled:
            continue  # It stays as it is until `install` disables it.
        record = _update_source(tx, record, resolved, previous, registry, is_install)
        record = record.model_copy(update={"erasure_seconds": settings.erasure_seconds})
        if resolved.declaration.enabled:
            record = _update_access_rule(record, resolved, settings.active_sql, is_install)
        records[record.name] = record
        _merge_aliases(records, record)
    return records


def _merge_aliases(records: dict[str, SurfaceRecord], record: SurfaceRecord) -> None:
    """Make the relation symmetric and transitive, for processes that still use an old name."""
    names = set(record.names).union(*(records[n].names for n in record.names if n in records))
    for name in names & records.keys():
        records[name] = records[name].model_copy(update={"aliases": tuple(sorted(names - {name}))})


def describe_changes(previous: SurfaceRecords, records: SurfaceRecords) -> Iterator[str]:
    """Yield a line for each change that the list of indexes and triggers does not show."""
    for name, record in records.items():
        old = previous.get(name)
        for alias in sorted(set(record.aliases) - set(old.aliases if old else ())):
            if record.enabled:
                yield f"surface.{name}: shares its erasures with {alias}"
        before, after = old and old.access_rule, record.access_rule
        if before and after and before.digest != after.digest:
            yield f"surface.{name}: access rule changed, in running processes too"


def validate_record(
    tx: Transaction,
    previous: SurfaceRecords,
    records: SurfaceRecords,
    resolved: ResolvedSurface,
    registry: Registry,
) -> None:
    """Raise `BadConfig` if installing `resolved` would make an erased document searchable."""
    record = records[resolved.declaration.name]
    _validate_parents(resolved, records, registry)
    for name in record.aliases:
        if name in records and records[name].key_types not in (None, record.key_types):
            raise BadConfig(f"renamed_from: the key of {name} has another type.")
    old = previous.get(record.name)
    if not (old and set(old.key_origins) >= set(record.key_origins) and old.enabled):
        for other in _find_replaced_surfaces(tx, previous, records, resolved, registry):
            raise BadConfig(
                f"it may replace surface.{other}, whose erased documents it would show.",
                f'If its keys name the same documents, add renamed_from = "{other}". '
                f"Otherwise keep [surface.{other}] in the file, with only its notes.",
            )
    assert record.erasure_schema
    renamed = surfaces.find_converted_columns(old, record) if old else {}
    columns = [*renamed, *(column.name for column in record.erasure_schema.filter_columns)]
    surfaces.validate_rule_columns(tx, record.names, columns)


def validate_key(resolved: ResolvedSurface, old_key: tuple[Column, ...]) -> None:
    """Raise `BadConfig` unless the key of `resolved` has the values of `old_key`.

    Only a surface with erasures needs this. A key column may be renamed, since its values stay.
    """
    key = resolved.definition.key
    if old_key == key:
        return
    source_column_names = {column.name for column in resolved.columns}
    removed_names = [old.name for old in old_key if old not in key]
    if (
        [c.type for c in old_key] != [c.type for c in key]
        or not removed_names
        or source_column_names.intersection(removed_names)
    ):
        raise BadConfig(
            "key: with another key, its erased documents would be found again.",
            "Declare it, disabled, under a new name, and erase them there before you enable it.",
        )


def _validate_parents(
    resolved: ResolvedSurface, records: SurfaceRecords, registry: Registry
) -> None:
    """Raise `BadConfig` unless each surface in `erase_with` exists and has a one-column key."""
    for parent in resolved.erase_with:
        if parent not in registry.declared:
            message = f"erase_with: there is no surface {quote_value(parent)}."
            raise BadConfig(message, suggest_name(parent, registry.declared))
        if len(records[parent].key_types or ()) > 1:
            raise BadConfig(f"erase_with: the key of {parent} is composite, so no column holds it.")


def _find_replaced_surfaces(
    tx: Transaction,
    previous: SurfaceRecords,
    records: SurfaceRecords,
    resolved: ResolvedSurface,
    registry: Registry,
) -> Iterator[str]:
    """Yield each surface with erasures that `resolved` may replace without `renamed_from`."""
    record = records[resolved.declaration.name]
    inherited_names = {
        name for other in records.values() if other.enabled for name in other.aliases
    }
    for name, old in previous.items():
        if name in record.names:
            continue
        tables = [table for table, *_ in old.key_origins]
        if name in registry.enabled:
            # The two surfaces have exchanged tables.
            moved = set(old.key_origins) - set(records[name].key_origins)
            may_be_replaced = not moved.isdisjoint(record.key_origins)
        else:
            may_be_replaced = not (name in registry.declared or name in inherited_names) and (
                not tables
                or any(
                    t in resolved.dependencies.tables or not catalog.find_relation(tx, t)
                    for t in tables
                )
            )
        if may_be_replaced and surfaces.has_erasures(tx, old.names):
            yield name


def resolve_disabled_parents(tx: Transaction, registry: Registry) -> Iterator[ResolvedSurface]:
    """Yield the disabled `erase_with` ancestors of enabled surfaces whose source is valid."""
    names = list(registry.enabled)
    for name in names:
        for parent in registry.declared[name].erase_with:
            if parent in names or parent not in registry.declared:
                continue
            names.append(parent)
            with suppress(BadConfig):
                yield resolve_surface(tx, registry.validate_source(parent))


def list_filter_columns(records: SurfaceRecords, surface_names: Iterable[str]) -> set[str]:
    """Return the columns that have ever been filters of the recorded ones of `surface_names`."""
    return {
        column.name
        for record in (records[name] for name in surface_names if name in records)
        for column in (
            record.erasure_schema.filter_columns
            if record.erasure_schema
            else record.filters.values()
        )
    }


def _update_source(
    tx: Transaction,
    record: SurfaceRecord,
    resolved: ResolvedSurface,
    previous: SurfaceRecords,
    registry: Registry,
    is_install: bool,
) -> SurfaceRecord:
    """Return `record` with the key, filters, aliases and erasure schema of `resolved`."""
    declaration, definition = resolved.declaration, resolved.definition
    key_types = tuple(column.type for column in definition.key)
    origins = tuple(
        (watch.table, *(column.name for column in watch.key)) for watch in resolved.document_tables
    )
    replaced = [
        other.name
        for other in previous.values()
        if other.name not in registry.enabled
        and (not record.enabled or (is_install and other.enabled))
        and other.key_types == key_types
        and not set(other.key_origins).isdisjoint(origins)
    ]
    direct_aliases = {*record.aliases, *declaration.renamed_from, *replaced}
    aliases = direct_aliases.union(
        *(previous[name].aliases for name in direct_aliases if name in previous)
    )
    filters = {name: column for name, column in definition.filters if name in declaration.filters}
    former_filter_names = list_filter_columns(previous, [record.name, *aliases])
    schema_by_name = search_path.resolve_names(tx, declaration)
    changes = {
        "has_source": True,
        "erase_with": tuple(resolved.erase_with),
        "aliases": tuple(sorted(aliases - {record.name})),
        "key_types": key_types,
        "key_origins": origins,
        "filters": {name: FilterColumn(name=c.name, type=c.type) for name, c in filters.items()},
        "erasure_schema": _build_erasure_schema(
            resolved, former_filter_names | {c.name for c in filters.values()}
        ),
        "schema_by_name": record.schema_by_name | schema_by_name,
        "unqualified_names": tuple(schema_by_name),
    }
    return record.model_copy(update=changes)


def _update_access_rule(
    record: SurfaceRecord, resolved: ResolvedSurface, active_sql: str | None, is_install: bool
) -> SurfaceRecord:
    """Return `record` with the declared rule. Only `is_install` may restore a superseded rule."""
    old = record.access_rule
    new = access_rule.build_rule(resolved.declaration.access, resolved.definition, active_sql)
    if old and new.digest in record.superseded_rules and not is_install:
        return record
    superseded = {*record.superseded_rules, (old or new).digest} - {new.digest}
    changes = {"enabled": True, "access_rule": new, "superseded_rules": tuple(sorted(superseded))}
    return record.model_copy(update=changes)


def _build_erasure_schema(resolved: ResolvedSurface, filter_names: set[str]) -> ErasureSchema:
    """Return the columns that erasure rules test, and the base-table column that each copies."""
    definition = resolved.definition
    schema = ErasureSchema(
        source=definition.source,
        key=definition.key,
        time=definition.time,
        filter_columns=tuple(column for column in resolved.columns if column.name in filter_names),
        parent_columns=resolved.erase_with,
    )
    # Postgres traces no column through a view or a UNION, so equal names then count as a copy.
    is_traced = bool(resolved.column_origins)
    tables = []
    for watch, columns_read in resolved.document_tables.items():
        copied = {}
        for column in schema.columns:
            default = ("" if is_traced else watch.table, column.name)
            table, name = resolved.column_origins.get(column.name, default)
            if (
                table == watch.table
                and Column(name, column.type, column.array, column.textual) in columns_read
            ):
                copied[column.name] = name
        tables.append(BaseTable(name=watch.table, key=watch.key, columns=copied))
    return schema.model_copy(update={"tables": tuple(tables)})
