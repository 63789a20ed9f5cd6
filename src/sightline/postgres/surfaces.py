"""The record of each surface in sightline.surface: what erasure and access checks need.

The field names of the models are stored JSON keys, and SQL functions read some of them.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel

from sightline.errors import BadConfig, quote_value
from sightline.postgres.columns import Column
from sightline.postgres.errors import PostgresError, is_invalid_argument
from sightline.postgres.index_definition import IndexDefinition
from sightline.postgres.query_loader import load_queries
from sightline.postgres.statement import format_array, is_storable
from sightline.postgres.transaction import Transaction

_SQL = load_queries("surfaces")

# The fields of `SurfaceRecord` that have their own column. The others are in `definition`.
_COLUMN_FIELDS = {"name", "erase_with", "aliases", "erasure_seconds"}


class BaseTable(BaseModel, frozen=True):
    """A table that is watched by document key."""

    name: str
    key: tuple[Column, ...]
    columns: dict[str, str]  # from a column of `source` to the table's column that it copies


class ErasureSchema(BaseModel, frozen=True):
    """The columns of a source that erasure rules test."""

    source: str
    key: tuple[Column, ...]
    time: Column | None = None
    filter_columns: tuple[Column, ...] = ()  # including former filters that `source` still has
    parent_columns: dict[str, Column] = {}  # by parent surface
    tables: tuple[BaseTable, ...] = ()

    @property
    def columns(self) -> list[Column]:
        """The distinct columns besides the key."""
        tested = [*self.filter_columns, *self.parent_columns.values(), *filter(None, [self.time])]
        return [column for column in dict.fromkeys(tested) if column not in self.key]

    @property
    def definition(self) -> IndexDefinition:
        return build_key_definition(self.source, self.key, time=self.time)


class AccessRule(BaseModel, frozen=True):
    """Everything in a declaration that decides who may read a document."""

    source: str
    key: tuple[Column, ...]
    scopes: tuple[Column, ...]
    access: dict[str, Any]  # the fields of `Access` that differ from their defaults
    active: str | None = None  # auth.active

    @property
    def digest(self) -> str:
        """A digest of `access` and `active`, independent of the source."""
        conditions = json.dumps([self.access, self.active], sort_keys=True)
        return hashlib.sha256(conditions.encode()).hexdigest()[:16]


class FilterColumn(BaseModel, frozen=True):
    """The source column of a declared filter."""

    name: str
    type: str | None = None  # None until the surface has been resolved


class SurfaceRecord(BaseModel, frozen=True):
    """One row of sightline.surface. A field that has its default is absent from `definition`."""

    name: str
    erase_with: tuple[str, ...]
    aliases: tuple[str, ...]
    erasure_seconds: float
    enabled: bool = False
    has_source: bool = False  # whether `erasure_schema.source` was valid at the last install
    key_types: tuple[str, ...] | None = None
    key_origins: tuple[tuple[str, ...], ...] = ()  # each a table, then its key columns
    filters: dict[str, FilterColumn] = {}
    erasure_schema: ErasureSchema | None = None
    access_rule: AccessRule | None = None
    superseded_rules: tuple[str, ...] = ()  # digests of the access rules installed earlier
    # How the search path resolved the unqualified names of this and of earlier declarations.
    schema_by_name: dict[str, str] = {}
    unqualified_names: tuple[str, ...] = ()  # of this declaration

    @property
    def names(self) -> tuple[str, ...]:
        """The names under which erasures of this surface's documents are stored."""
        return self.name, *self.aliases


SurfaceRecords = Mapping[str, SurfaceRecord]


def build_key_definition(
    source: str,
    key: tuple[Column, ...],
    time: Column | None = None,
    scopes: tuple[Column, ...] = (),
) -> IndexDefinition:
    """Return a definition with no text columns, for SQL that only selects rows of `source`."""
    return IndexDefinition(
        digest="", source=source, key=key, texts=(), language="",
        language_column=None, time=time, scopes=scopes, filters=(),
    )  # fmt: skip


def load_records(tx: Transaction) -> dict[str, SurfaceRecord]:
    """Return the record of every surface that has ever been declared, keyed by name."""
    rows = tx.fetch_rows(_SQL["list_records"])
    return {
        name: SurfaceRecord(
            name=name,
            erase_with=parents,
            aliases=aliases,
            erasure_seconds=erasure_seconds,
            **definition,
        )
        for name, definition, parents, aliases, erasure_seconds in rows
    }


def save_records(tx: Transaction, previous: SurfaceRecords, records: SurfaceRecords) -> None:
    """Write the `records` that differ from `previous`, and convert the rules that they affect."""
    changed = [record for name, record in records.items() if record != previous.get(name)]
    surfaces_to_replay: set[str] = set()
    for record in changed:
        tx.apply_change(
            _SQL["save_record"],
            name=record.name,
            definition=record.model_dump_json(exclude=_COLUMN_FIELDS, exclude_defaults=True),
            erase_with=format_array(record.erase_with),
            aliases=format_array(record.aliases),
            erasure_seconds=record.erasure_seconds,
        )
        old = previous.get(record.name)
        if record.has_source and (
            old is None or _get_rule_dependencies(old) != _get_rule_dependencies(record)
        ):
            parents = (name for parent in record.erase_with for name in records[parent].names)
            surfaces_to_replay.update(record.names, parents)
        if old is not None:
            _convert_rules(tx, old, record)
    if surfaces_to_replay:
        tx.apply_change(_SQL["replay_rules"], surfaces=format_array(sorted(surfaces_to_replay)))
    if changed:
        changed_names = format_array(record.name for record in changed)
        tx.apply_change(_SQL["replace_revisions"], changed=changed_names)


def _convert_rules(tx: Transaction, old: SurfaceRecord, new: SurfaceRecord) -> None:
    """Convert the erasure rules stored for `old` to the key and filter columns of `new`."""
    if new.key_types and not old.key_types:
        tx.apply_change(_SQL["convert_keys"], name=new.name)
    for old_field, column in find_converted_columns(old, new).items():
        tx.apply_change(
            _SQL["convert_filter_rules"],
            name=new.name,
            old_field=old_field,
            new_field=column.name,
            type_name=column.type,
        )


def _get_rule_dependencies(record: SurfaceRecord) -> object:
    """Return the values that determine which erasure rules apply to `record`'s rows."""
    schema = record.erasure_schema
    return record.has_source, record.aliases, schema and (schema.parent_columns, schema.source)


def find_converted_columns(old: SurfaceRecord, new: SurfaceRecord) -> dict[str, Column]:
    """Return, by its old name, each filter column that was renamed or changed type."""
    if new.erasure_schema is None:
        return {}
    columns = {column.name: column for column in new.erasure_schema.filter_columns}
    converted = {}
    for name, old_column in old.filters.items():
        column = columns.get(old_column.name) or (
            columns.get(new.filters[name].name) if name in new.filters else None
        )
        if column and (column.name, column.type) != (old_column.name, old_column.type):
            converted[old_column.name] = column
    return converted


def validate_rule_columns(
    tx: Transaction, surface_names: Iterable[str], column_names: Iterable[str]
) -> None:
    """Raise `BadConfig` if a rule on `surface_names` tests a column not in `column_names`."""
    try:
        with tx.begin_savepoint():
            tx.execute(
                _SQL["validate_rule_columns"],
                surfaces=format_array(surface_names),
                columns=format_array(column_names),
            )
    except PostgresError as error:
        if not is_invalid_argument(error):
            raise
        raise BadConfig(f"{error.diag.message_primary}.", error.diag.message_hint) from None


def save_match_function(tx: Transaction, surface: str, body: str | None) -> None:
    """Define the match function of `surface` as `body`, or drop it if `body` is None.

    No DDL runs unless `body` differs, so a role that owns nothing can call this.
    """
    [(name, current_body)] = tx.fetch_rows(_SQL["get_match_function"], surface=surface)
    if body is None and current_body:
        tx.apply_ddl(f"DROP FUNCTION {name}")
    elif body != current_body:
        tx.apply_ddl(tx.fetch_value(_SQL["build_match_function_ddl"], name=name, body=body))


def has_erasures(tx: Transaction, surfaces: Iterable[str]) -> bool:
    """Return whether any of `surfaces` has a tombstone or an erasure rule."""
    return bool(tx.fetch_value(_SQL["has_erasures"], surfaces=format_array(surfaces)))


def grant_privileges(tx: Transaction, role: str) -> None:
    """Allow `role` to call the erase and restore functions. Raise `BadConfig` if it is unknown."""
    if not (is_storable(role) and (ddl := tx.fetch_value(_SQL["build_grant_ddl"], role=role))):
        raise BadConfig(f"there is no role {quote_value(role)}.", "Nothing was changed.")
    tx.apply_ddl(ddl)
