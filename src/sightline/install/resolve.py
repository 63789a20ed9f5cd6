"""Resolves a declaration's tables and columns against the catalog, and rejects any mismatch."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from sightline.config.surface import EDITOR_FORMATS, Chunks, IndexDeclaration, Watch
from sightline.errors import BadConfig, quote_value, suggest_name
from sightline.install.epoch_units import validate_time_type
from sightline.install.ranking_columns import validate_boost_column, validate_sort_column
from sightline.postgres import catalog
from sightline.postgres.column_liveness import find_live_columns
from sightline.postgres.columns import (
    BYTES,
    INTEGER,
    JSON_TYPES,
    RANGE_TYPES,
    UUID,
    Column,
    TextColumn,
)
from sightline.postgres.index_definition import (
    CHUNKER_VERSION,
    GROUP_FILTER,
    TENANT_FILTER,
    ContentColumn,
    IndexDefinition,
    compute_declaration_digest,
)
from sightline.postgres.probes import attribute_errors
from sightline.postgres.ranking_columns import SortColumn
from sightline.postgres.schema import list_tables
from sightline.postgres.transaction import Transaction
from sightline.postgres.triggers import ResolvedWatch


@dataclass(frozen=True)
class ResolvedSurface:
    """A declaration with its columns, types and watches as the catalog defines them."""

    declaration: IndexDeclaration
    definition: IndexDefinition
    watches: list[ResolvedWatch]
    dependencies: catalog.QueryDependencies
    table: catalog.Relation | None  # set if the declaration has `table` instead of `source`
    erase_with: dict[str, Column]
    # Each watch whose rows are documents, with the columns that `source` reads from its table.
    document_tables: dict[ResolvedWatch, list[Column]]
    columns: list[Column]  # of `source`
    column_origins: dict[str, tuple[str, str]]  # the table and column that each copies


def resolve_surface(
    tx: Transaction, declaration: IndexDeclaration, erasure_columns: Collection[str] = ()
) -> ResolvedSurface:
    """Resolve `declaration`, or raise `BadConfig`. `EngineSelector` then selects its engines.

    `erasure_columns` are the source columns that stored erasure rules may test.
    """
    table = None if declaration.table is None else _resolve_relation(tx, "table", declaration.table)
    source = f"SELECT * FROM {table.name}" if table else declaration.source or ""
    with attribute_errors(tx, "source"):
        source_columns = catalog.describe_columns(tx, source)
        column_origins = catalog.find_column_origins(tx, source)
    columns = _ColumnResolver(source_columns, table.name if table else "source")
    key = declaration.key or _get_primary_key(tx, table.name if table else "")
    definition = _build_definition(declaration, source, columns, key)
    validate_time_type(tx, definition)
    columns.get_columns("show", declaration.show)
    columns.get_columns("url", declaration.url_columns)
    _validate_filter_options(declaration, definition, columns)
    parent_columns = {
        parent: columns.get_column(f"erase_with.{parent}", column_name)
        for parent, column_name in declaration.erase_with.items()
    }
    watched_columns = [*definition.indexed_columns, *parent_columns.values()]
    watched_columns += [column for column in source_columns if column.name in erasure_columns]
    watched_sql = ", ".join(column.to_sql() for column in watched_columns)
    with attribute_errors(tx, "source"):
        dependencies = catalog.find_dependencies(
            tx, f"SELECT {watched_sql} FROM {table.name} doc" if table else source
        )
        live_columns = find_live_columns(tx, definition.from_sql, watched_columns)
    for name in dependencies.tables:
        # These come first on the search path of a role that is itself called sightline.
        if name.startswith("sightline.") and name.split(".")[1] in list_tables():
            raise BadConfig(
                f"source reads Sightline's own table {name}.", "Qualify your table with its schema."
            )
    update_columns = {
        table_name: [name for name in names if (table_name, name) in live_columns]
        for table_name, names in dependencies.tables.items()
        if names is not None
    }
    watches = _resolve_watches(tx, declaration, table, definition, update_columns)
    document_tables = {
        watch: _list_referenced_columns(tx, watch.table, dependencies)
        for watch in watches
        if watch.documents is None
    }
    return ResolvedSurface(
        declaration,
        definition,
        watches,
        dependencies,
        table,
        parent_columns,
        document_tables,
        source_columns,
        column_origins,
    )


def _list_referenced_columns(
    tx: Transaction, table: str, dependencies: catalog.QueryDependencies
) -> list[Column]:
    """Return the columns of `table` that `dependencies` lists, or all if it may read any."""
    referenced_names = dependencies.tables.get(table, ())
    all_columns = catalog.describe_columns(tx, f"SELECT * FROM {table}")
    return [
        column
        for column in all_columns
        if referenced_names is None or column.name in referenced_names
    ]


class _ColumnResolver:
    """Looks up columns by name. Each error names the `setting` that refers to the column."""

    def __init__(self, columns: list[Column], relation_name: str) -> None:
        self._columns = columns
        self._relation_name = relation_name

    def get_columns(self, setting: str, names: Sequence[str]) -> tuple[Column, ...]:
        return tuple(self.get_column(setting, name) for name in names)

    def get_column(self, setting: str, name: str) -> Column:
        matches = [column for column in self._columns if column.name == name]
        if not matches:
            hint = suggest_name(name, (column.name for column in self._columns))
            raise BadConfig(
                f"{setting}: {self._relation_name} has no column {quote_value(name)}.", hint
            )
        if len(matches) > 1:
            raise BadConfig(f"{setting}: source has two columns called {name!r}.", "Rename one.")
        return matches[0]

    def get_scalar_columns(self, setting: str, names: Sequence[str]) -> tuple[Column, ...]:
        return tuple(self.get_scalar_column(setting, name) for name in names)

    def get_scalar_column(self, setting: str, name: str) -> Column:
        if (column := self.get_column(setting, name)).array:
            raise BadConfig(f"{setting}: {name!r} is an array, but must be a scalar.")
        return column

    def get_text_column(self, setting: str, name: str, declaration: IndexDeclaration) -> TextColumn:
        column, format = self.get_column(setting, name), declaration.formats.get(name, "text")
        if column.type in JSON_TYPES:
            if format not in (*EDITOR_FORMATS, "slack"):
                hint = (
                    f"Set formats.{name} to {', '.join(EDITOR_FORMATS)} or slack, "
                    "or select its text in 'source'."
                )
                raise BadConfig(f"{setting}: {name!r} is JSON, but its format is {format}.", hint)
        elif not (column.textual or column.type in (INTEGER, UUID)):
            hint = f"In 'source', select {name}::text."
            raise BadConfig(f"{setting}: {name!r} is not text, an integer or a uuid.", hint)
        if column.array and (format in EDITOR_FORMATS or column.type in JSON_TYPES):
            raise BadConfig(f"formats.{name}: an array cannot be a {format} document.")
        return TextColumn(
            column,
            setting == "title",
            name in declaration.exact,
            column.resolve_format(format),
            name in declaration.substring,
        )


def _build_definition(
    declaration: IndexDeclaration, source: str, columns: _ColumnResolver, key: Sequence[str]
) -> IndexDefinition:
    """Return the index definition of `declaration`, with no engines selected."""
    time = None if declaration.time is None else columns.get_column("time", declaration.time)
    text_settings = [("title", declaration.title), *(("text", name) for name in declaration.text)]
    filters = {
        name: columns.get_column(f"filters.{name}", column)
        for name, column in sorted(declaration.filters.items())
    }
    implicit_filters = (
        (GROUP_FILTER, "group", declaration.group),
        (TENANT_FILTER, "synonym_tenant", declaration.synonym_tenant),
    )
    filters |= {
        name: columns.get_scalar_column(setting, column_name)
        for name, setting, column_name in implicit_filters
        if column_name is not None
    }
    language_column = None
    if declaration.language_column is not None:
        language_column = columns.get_scalar_column("language_column", declaration.language_column)
    boost = None
    if declaration.boost is not None:
        boost = validate_boost_column(columns.get_scalar_column("boost", declaration.boost))
    return IndexDefinition(
        digest=compute_declaration_digest(declaration),
        source=source,
        key=columns.get_scalar_columns("key", key),
        texts=tuple(
            columns.get_text_column(setting, name, declaration)
            for setting, name in text_settings
            if name is not None
        ),
        language=declaration.language,
        language_column=language_column,
        time=time,
        scopes=tuple(
            columns.get_column("access.owner" if path.owner else "access.scope", path.column)
            for path in declaration.access.access_paths
        ),
        filters=tuple(filters.items()),
        sorts=tuple(
            (name, tuple(_resolve_sort_column(f"sorts.{name}", item, columns) for item in items))
            for name, items in sorted(declaration.sorts.items())
        ),
        boost=boost,
        content=declaration.chunks and _resolve_content(declaration.chunks, columns),
    )


def _validate_filter_options(
    declaration: IndexDeclaration, definition: IndexDefinition, columns: _ColumnResolver
) -> None:
    """Require each facet label and each operator's `bound` to suit its filter's column."""
    filter_columns = dict(definition.filters)
    for name, column_name in declaration.facet_labels.items():
        setting, is_array = f"facet_labels.{name}", filter_columns[name].array
        if columns.get_column(setting, column_name).array != is_array:
            shape = "an array" if is_array else "a scalar"
            raise BadConfig(f"{setting}: {column_name!r} must be {shape}, as the filter is.")
    for name, operator in declaration.operators.items():
        if operator.bound and filter_columns[operator.filter or ""].type not in RANGE_TYPES:
            raise BadConfig(
                f"operators.{name}.bound: the filter {operator.filter!r} is not a number, "
                "date or time."
            )


def _resolve_sort_column(setting: str, item: str, columns: _ColumnResolver) -> SortColumn:
    """Return the column that `item` names, after a "-" if it descends."""
    column = columns.get_scalar_column(setting, item.removeprefix("-"))
    return SortColumn(validate_sort_column(setting, column), item.startswith("-"))


def _resolve_content(chunks: Chunks, columns: _ColumnResolver) -> ContentColumn:
    """Return the long-content column that `chunks` declares."""
    column = columns.get_scalar_column("chunks.column", chunks.column)
    if not (column.textual or column.type in (BYTES, *JSON_TYPES)):
        raise BadConfig(f"chunks.column: {column.name!r} is not text, JSON or bytea.")
    format_column, revision = (
        None if name is None else columns.get_scalar_column(f"chunks.{setting}", name)
        for setting, name in (
            ("format_column", chunks.format_column),
            ("revision", chunks.revision),
        )
    )
    context = columns.get_scalar_columns("chunks.context", chunks.context)
    pipeline_key = f"text {CHUNKER_VERSION} {column.name}"
    return ContentColumn(
        column, chunks.format or "text", format_column, context, revision, pipeline_key
    )


def _resolve_relation(tx: Transaction, setting: str, table: str) -> catalog.Relation:
    with attribute_errors(tx, setting):
        relation = catalog.find_relation(tx, table)
    if relation is None:
        hint = suggest_name(table, catalog.list_relation_names(tx))
        raise BadConfig(f"{setting}: there is no table {quote_value(table)}.", hint)
    return relation


def _get_primary_key(tx: Transaction, table: str) -> tuple[str, ...]:
    for index in catalog.list_indexes(tx, table):
        if index.is_primary:
            return tuple(index.columns)
    raise BadConfig(f"{table} has no primary key.", "Name a unique column in 'key'.")


def _resolve_watches(
    tx: Transaction,
    declaration: IndexDeclaration,
    table: catalog.Relation | None,
    definition: IndexDefinition,
    update_columns: Mapping[str, Sequence[str]],
) -> list[ResolvedWatch]:
    """Return the distinct declared watches, after one on the key of `table` if none covers it."""
    watches = [_resolve_watch(tx, watch, definition, update_columns) for watch in declaration.watch]
    if table and table.supports_triggers:
        key_watch = Watch(table=table.name, column=tuple(column.name for column in definition.key))
        implicit = _resolve_watch(tx, key_watch, definition, update_columns)
        watched_keys = [(watch.table, watch.key) for watch in watches if not watch.documents]
        if (implicit.table, implicit.key) not in watched_keys:
            watches.insert(0, implicit)
    return list(dict.fromkeys(watches))


def _resolve_watch(
    tx: Transaction,
    watch: Watch,
    definition: IndexDefinition,
    default_columns: Mapping[str, Sequence[str]],
) -> ResolvedWatch:
    """Resolve `watch`. A table that `default_columns` lacks has all its columns by default."""
    table = _resolve_relation(tx, "watch.table", watch.table)
    if not table.supports_triggers:
        raise BadConfig(f"watch.table: {table.name} is not a table.", table.watch_hint)
    with attribute_errors(tx, "watch.table"):
        columns = _ColumnResolver(
            catalog.describe_columns(tx, f"SELECT * FROM {table.name}"), table.name
        )
    key = columns.get_scalar_columns("watch.column", watch.column)
    if watch.documents is None and len(key) != len(definition.key):
        raise BadConfig(
            f"watch.column of {table.name} has {len(key)} columns, "
            f"but key has {len(definition.key)}.",
            "Name the columns that hold a document's key, or add 'documents'.",
        )
    update_columns = default_columns.get(table.name) if watch.columns is None else watch.columns
    columns.get_columns("watch.columns", update_columns or ())
    return ResolvedWatch(
        table=table.name,
        key=key,
        columns=None if update_columns is None else tuple(update_columns),
        documents=watch.documents,
    )
