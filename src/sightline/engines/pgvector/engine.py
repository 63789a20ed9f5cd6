"""The pgvector adapter: the engine, and the reader and writer of one table."""

import re
from collections.abc import Collection, Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from typing import NamedTuple, assert_never
from weakref import WeakKeyDictionary

import orjson
from pgvector import Vector

from sightline.config.engines import EngineEndpoint
from sightline.engines.background_writes import BackgroundWrites
from sightline.engines.pgvector.connection import SQL, PgvectorDatabase
from sightline.engines.pgvector.table import (
    MAX_DIMENSIONS,
    TABLE_SUFFIX,
    PgvectorTable,
    format_bigint_array,
    from_bigint,
    get_table_name,
    hash_to_bigints,
    to_bigint,
)
from sightline.engines.plan import (
    FilterNode,
    FilterPlan,
    KeyFilter,
    Not,
    TimeRange,
    ValueFilter,
    build_filter_plan,
    build_scope_filters,
)
from sightline.engines.protocols import IndexSchema, Scope
from sightline.engines.registry import EngineContext
from sightline.engines.vector_base import BufferedVectorWriter, find_nearest_documents
from sightline.engines.vector_protocols import Neighbor, VectorDocument, VectorQuery
from sightline.errors import BadConfig
from sightline.postgres.statement import Statement, format_array

# The first version with iterative index scans.
_MIN_VERSION = (0, 8)
# The first version with the fixes for vacuums of HNSW, which every edit makes more frequent.
_MIN_SAFE_VERSION = (0, 8, 4)
# The default hnsw.ef_search of 40 has too low a recall once a scope is applied.
_MIN_EF_SEARCH, _MAX_EF_SEARCH = 200, 1000
# A GIN scan tests every value of its operand against each row that it finds.
_SCOPES_PER_SCAN = 1000
# An HNSW insert takes milliseconds, and each COPY must finish within the statement timeout.
_ROWS_PER_COPY = 500
_MIN_ROWS_FOR_ANALYZE = 1000


class _Predicate(NamedTuple):
    sql: str
    parameters: dict[str, object]


class PgvectorReader:
    """The `VectorReader` of one table."""

    def __init__(self, database: PgvectorDatabase, table: PgvectorTable) -> None:
        self._database = database
        self._table = table
        self._scope_predicates: WeakKeyDictionary[Scope, _Predicate] = WeakKeyDictionary()

    def refresh(self) -> None:
        """Do nothing: each statement sees every earlier commit."""

    def find_nearest(self, query: VectorQuery, limit: int) -> list[Neighbor]:
        """Search the HNSW index, and fall back to an exact scan if it finds too few documents."""
        plan = build_filter_plan(self._table.index_schema, query.scope, query.filters)
        where, parameters = self._build_predicate(plan)
        # orjson needs a contiguous array, and writes the shortest text of each float32.
        vector_json = orjson.dumps(query.vector.copy(), option=orjson.OPT_SERIALIZE_NUMPY)
        parameters["vector"] = vector_json.decode()

        def fetch_neighbors(statement: Statement, row_limit: int) -> list[Neighbor]:
            ef_search = min(_MAX_EF_SEARCH, max(_MIN_EF_SEARCH, 2 * row_limit))
            rows = self._database.search(statement, parameters | {"limit": row_limit}, ef_search)
            return [
                Neighbor(key, from_bigint(text_hash), -negative_inner_product)
                for key, text_hash, negative_inner_product in rows
            ]

        if self._table.has_hnsw_index:
            statement = self._table.build_nearest_windows_query(where)
            neighbors, is_exhausted = find_nearest_documents(
                partial(fetch_neighbors, statement), limit
            )
            # An HNSW scan stops after hnsw.max_scan_tuples rows, even if more would match.
            if not is_exhausted:
                return neighbors
        return fetch_neighbors(self._table.build_nearest_documents_query(where), limit)

    def get_content_hashes(self, keys: Collection[str]) -> dict[str, int]:
        with self._database.begin_indexing() as tx:
            return dict(tx.fetch_rows(self._table.hashes_query, keys=format_array(keys)))

    def list_keys(self, after: str | None, limit: int) -> list[str]:
        statement = self._table.first_keys_query if after is None else self._table.next_keys_query
        with self._database.begin_indexing() as tx:
            return [key for (key,) in tx.fetch_rows(statement, after=after or "", limit=limit)]

    def _build_predicate(self, plan: FilterPlan) -> _Predicate:
        if (scope := self._scope_predicates.get(plan.scope)) is None:
            scope = self._scope_predicates[plan.scope] = self._build_scope_predicate(plan.scope)
        conditions, parameters = [scope.sql], dict(scope.parameters)
        for index, node in enumerate(plan.nodes):
            predicate = _translate_node(node, f"filter{index}")
            conditions.append(predicate.sql)
            parameters |= predicate.parameters
        return _Predicate(" AND ".join(conditions), parameters)

    def _build_scope_predicate(self, scope: Scope) -> _Predicate:
        conditions: list[str] = []
        parameters: dict[str, object] = {}
        for path_index, scopes in build_scope_filters(scope):
            column, terms = f"way{path_index}", hash_to_bigints(path_index, scopes)
            is_array = self._table.index_schema.scope_is_array[path_index]
            batch_size = _SCOPES_PER_SCAN if is_array else len(terms)
            for start in range(0, len(terms), batch_size):
                name = f"scopes{len(conditions)}"
                conditions.append(
                    f"{column} && :{name}" if is_array else f"{column} = ANY(:{name})"
                )
                parameters[name] = format_bigint_array(terms[start : start + batch_size])
        return _Predicate(f"({' OR '.join(conditions)})", parameters)


def _translate_node(node: FilterNode, name: str) -> _Predicate:
    """Return the SQL condition for `node`. The names of its parameters begin with `name`."""
    match node:
        case ValueFilter(field_index, values):
            terms = format_bigint_array(hash_to_bigints(field_index, values))
            return _Predicate(f"filters && :{name}", {name: terms})
        case KeyFilter(keys):
            return _Predicate(f"key = ANY(:{name})", {name: format_array(keys)})
        case Not(operand):
            sql, parameters = _translate_node(operand, name)
            return _Predicate(f"({sql}) IS NOT TRUE", parameters)
        case TimeRange(min_time, max_time):
            sql = f"at BETWEEN :{name}_min AND :{name}_max"
            return _Predicate(sql, {f"{name}_min": min_time, f"{name}_max": max_time})
        case _:
            assert_never(node)


class PgvectorWriter(BufferedVectorWriter):
    """The `VectorWriter` of one table. A document is replaced in one transaction."""

    def __init__(self, database: PgvectorDatabase, table: PgvectorTable) -> None:
        super().__init__(table.index_schema)
        self._database = database
        self._table = table
        self._written_row_count = 0

    def close(self, optimize: bool) -> None:
        super().close(optimize)
        # Without statistics, the planner cannot tell a narrow scope from a wide one.
        if optimize and self._written_row_count >= _MIN_ROWS_FOR_ANALYZE:
            with self._database.begin_indexing() as tx:
                tx.execute_script(f"ANALYZE {self._table.name}")

    def _replace_documents(self, keys: list[str], documents: list[VectorDocument]) -> None:
        """Write batches of whole documents concurrently, since HNSW inserts are CPU-bound."""
        batch_keys = set(keys).difference(document.key for document in documents)
        batch: list[VectorDocument] = []
        row_count = 0
        with closing(BackgroundWrites()) as writes:
            for document in documents:
                batch_keys.add(document.key)
                batch.append(document)
                row_count += len(document.vectors)
                self._written_row_count += len(document.vectors)
                if row_count >= _ROWS_PER_COPY:
                    writes.start_write(batch_keys, partial(self._write_batch, batch_keys, batch))
                    batch_keys, batch, row_count = set(), [], 0
            if batch_keys:
                writes.start_write(batch_keys, partial(self._write_batch, batch_keys, batch))
            writes.finish_writes()

    def _write_batch(self, keys: set[str], documents: list[VectorDocument]) -> None:
        rows = (row for document in documents for row in self._iter_rows(document))
        copy_sql = f"COPY {self._table.name} FROM STDIN (FORMAT BINARY)"
        with self._database.begin_indexing() as tx:
            tx.execute(self._table.delete_statement, keys=format_array(keys))
            while batch := list(islice(rows, _ROWS_PER_COPY)):
                with tx.connection.cursor() as cursor, cursor.copy(copy_sql) as copy:
                    # Binary COPY sends no type ids, so an encoded vector can be passed as bytea.
                    # That avoids registering the extension's types on each pooled connection.
                    copy.set_types([*self._table.columns.values(), "bytea"])
                    for row in batch:
                        copy.write_row(row)

    def _iter_rows(self, document: VectorDocument) -> Iterator[tuple[object, ...]]:
        """Yield a row for each window of `document`, in the table's column order."""
        key, vectors, text_hash, content_hash, time, filter_values = document
        scope_is_array = self._index_schema.scope_is_array
        field_terms = [hash_to_bigints(*field) for field in enumerate(filter_values)]
        scopes = [
            terms if is_array else next(iter(terms), None)
            for terms, is_array in zip(field_terms, scope_is_array, strict=False)
        ]
        filter_terms = [term for terms in field_terms[len(scope_is_array) :] for term in terms]
        shared_columns = to_bigint(text_hash), content_hash, time, *scopes, filter_terms
        for window_index, vector in enumerate(vectors):
            yield key, window_index, *shared_columns, Vector(vector).to_binary()


class PgvectorEngine:
    """The `VectorEngine` that stores each index as a table in the `sightline` schema."""

    is_shared = False

    def __init__(self, endpoint: EngineEndpoint, context: EngineContext) -> None:
        self._database = PgvectorDatabase(context)

    def check_server(self) -> None:
        with self._database.begin_indexing() as tx:
            extensions = tx.fetch_rows(SQL["get_extension"])
            is_available = tx.fetch_value(SQL["get_library_version"]) is not None
        if not extensions:
            prefix = "In this" if is_available else "Install pgvector on the server. Then, in this"
            raise BadConfig(
                "the engine pgvector needs the extension `vector`, which the database lacks.",
                f"{prefix} database, have an administrator run: CREATE EXTENSION vector;",
            )
        [(version, schema, has_usage_privilege)] = extensions
        if _parse_version(version) < _MIN_VERSION:
            raise BadConfig(
                f"pgvector {version} is too old: 0.8 or later is needed.",
                "Upgrade it on the server, then run: ALTER EXTENSION vector UPDATE;",
            )
        if not has_usage_privilege:
            raise BadConfig(
                f"this role lacks USAGE on the schema {schema}, which contains pgvector.",
                f"Run: GRANT USAGE ON SCHEMA {schema} TO the role;",
            )

    def list_warnings(self) -> list[tuple[str, str]]:
        with self._database.begin_indexing() as tx:
            version = tx.fetch_value(SQL["get_library_version"])
        if version is None or _parse_version(version) >= _MIN_SAFE_VERSION:
            return []
        message = f"pgvector {version} can corrupt an HNSW index, or fail inserts, during a vacuum."
        return [(message, "Upgrade it on the server to 0.8.4 or later.")]

    def detect_drift(self, name: str, index_schema: IndexSchema) -> list[str]:
        table = PgvectorTable(name, index_schema)
        with self._database.begin_indexing() as tx:
            vector_type = tx.fetch_value(SQL["get_vector_type"], table=table.name)
            rows = tx.fetch_rows(SQL["list_valid_indexes"], table=table.name)
        if vector_type is None:
            return []  # The index is lost, and will be rebuilt.
        valid_names = {index for (index,) in rows}
        drift = [
            f"the Postgres index {index}" for index in table.indexes if index not in valid_names
        ]
        if vector_type != table.vector_type:
            drift.append("the type of the column embedding")
        return drift

    def create_index(self, name: str, index_schema: IndexSchema) -> None:
        self.check_server()
        if (dimensions := index_schema.dimensions) > MAX_DIMENSIONS:
            message = f"pgvector supports at most {MAX_DIMENSIONS} dimensions, not {dimensions}."
            raise BadConfig(message, "Set embedding.dimensions.")
        create_statements = PgvectorTable(name, index_schema).build_create_statements()
        with self._database.begin_indexing() as tx:
            tx.execute_script("; ".join([_build_drop_sql(name), *create_statements]))

    def has_index(self, name: str) -> bool:
        with self._database.begin_search() as tx:
            return tx.fetch_value(SQL["get_vector_type"], table=get_table_name(name)) is not None

    def open_reader(self, name: str, index_schema: IndexSchema) -> PgvectorReader:
        return PgvectorReader(self._database, PgvectorTable(name, index_schema))

    def open_writer(self, name: str, index_schema: IndexSchema) -> PgvectorWriter:
        return PgvectorWriter(self._database, PgvectorTable(name, index_schema))

    def list_indexes(self) -> list[str]:
        with self._database.begin_indexing() as tx:
            tables = [table for (table,) in tx.fetch_rows(SQL["list_tables"])]
        return [name.removesuffix(TABLE_SUFFIX) for name in tables if name.endswith(TABLE_SUFFIX)]

    def drop_index(self, name: str) -> None:
        with self._database.begin_indexing() as tx:
            tx.execute_script(_build_drop_sql(name))

    def get_size_bytes(self, name: str) -> int:
        with self._database.begin_indexing() as tx:
            return int(tx.fetch_value(SQL["get_table_size"], table=get_table_name(name)))

    def close(self) -> None:
        """Do nothing: the engine registry owns the connection pool."""


def _parse_version(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))


def _build_drop_sql(name: str) -> str:
    return f"DROP TABLE IF EXISTS {get_table_name(name)}"
