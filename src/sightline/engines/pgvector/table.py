"""One index's table, with a row for each window, and the SQL statements that name it.

The column `place` is the window's index and `at` is the document's time. `way0`, `way1`, ... hold
the hashed scopes of each access path, and `filters` the hashed values of all filters.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache

from sightline.engines.protocols import INCONSISTENT_HASH, FilterValue, IndexSchema
from sightline.engines.vector_base import hash_filter_values
from sightline.postgres.statement import Statement, quote_identifier

# The postgres_fts engine may have a table for the same index.
TABLE_SUFFIX = "_vectors"
MAX_DIMENSIONS = 16_000
# The HNSW limit of each type. Above these, every search is an exact scan.
_HNSW_MAX_DIMENSIONS = {"vector": 2000, "halfvec": 4000}

_parse_statement = lru_cache(maxsize=64)(Statement)


def get_table_name(name: str) -> str:
    return f"sightline.{quote_identifier(name + TABLE_SUFFIX)}"


def to_bigint(number: int) -> int:
    """Map an unsigned 64-bit `number` into the range of bigint."""
    return number - 2**63


def from_bigint(bigint: int) -> int:
    return bigint + 2**63


def hash_to_bigints(field_index: int, values: FilterValue) -> list[int]:
    return list(map(to_bigint, hash_filter_values(field_index, values)))


def format_bigint_array(numbers: Iterable[int]) -> str:
    return f"{{{','.join(map(str, numbers))}}}"


class PgvectorTable:
    """The columns, Postgres indexes and statements of the table for the index `name`."""

    def __init__(self, name: str, index_schema: IndexSchema) -> None:
        self.name = get_table_name(name)
        self.index_schema = index_schema
        self.vector_type = f"vector({index_schema.dimensions})"
        hnsw_types = (
            type_name
            for type_name, max_dimensions in _HNSW_MAX_DIMENSIONS.items()
            if index_schema.dimensions <= max_dimensions
        )
        self._hnsw_type = next(hnsw_types, None)
        # All but the last column, `embedding`, in table order.
        self.columns = {
            "key": "text",
            "place": "int4",
            "text_hash": "int8",
            "content_hash": "int8",
            "at": "int8",
            **{
                f"way{path_index}": "int8" + "[]" * is_array
                for path_index, is_array in enumerate(index_schema.scope_is_array)
            },
            "filters": "int8[]",
        }
        self.indexes = {
            f"{name}_v{suffix}": definition for suffix, definition in self._iter_index_definitions()
        }
        self.delete_statement = Statement(f"DELETE FROM {self.name} WHERE key = ANY(:keys)")
        self.hashes_query = Statement(
            "SELECT key, CASE WHEN min(content_hash) = max(content_hash) THEN min(content_hash) "
            f"ELSE {INCONSISTENT_HASH} END FROM {self.name} WHERE key = ANY(:keys) GROUP BY key"
        )
        keys_sql = "SELECT DISTINCT key FROM {} WHERE key {} :after ORDER BY key LIMIT :limit"
        self.first_keys_query = Statement(keys_sql.format(self.name, ">="))
        self.next_keys_query = Statement(keys_sql.format(self.name, ">"))

    @property
    def has_hnsw_index(self) -> bool:
        return self._hnsw_type is not None

    def build_create_statements(self) -> Iterator[str]:
        columns = self.columns | {"key": 'text COLLATE "C"', "embedding": self.vector_type}
        column_list = ", ".join(f"{column} {type_name}" for column, type_name in columns.items())
        # Keep a vector inline while it fits in a page, since reading from TOAST is slow.
        yield f"CREATE TABLE {self.name} ({column_list}) WITH (toast_tuple_target = 8160)"
        for index, definition in self.indexes.items():
            unique = "UNIQUE" if definition.startswith("(key") else ""
            yield f"CREATE {unique} INDEX {quote_identifier(index)} ON {self.name} {definition}"

    def build_nearest_windows_query(self, where: str) -> Statement:
        """Return the query for the nearest rows. The planner chooses HNSW or the scope indexes."""
        order_by = "3"
        if self._hnsw_type == "halfvec":
            halfvec_type = f"halfvec({self.index_schema.dimensions})"
            order_by = f"embedding::{halfvec_type} <#> :vector::{halfvec_type}"
        return _parse_statement(
            f"SELECT key, text_hash, embedding <#> :vector::vector FROM {self.name} "
            f"WHERE {where} ORDER BY {order_by} LIMIT :limit"
        )

    def build_nearest_documents_query(self, where: str) -> Statement:
        """Return the exact query. A key's rows are written atomically, so they share a text
        hash.
        """
        return _parse_statement(
            f"SELECT key, min(text_hash), min(embedding <#> :vector::vector) FROM {self.name} "
            f"WHERE {where} GROUP BY key ORDER BY 3, key LIMIT :limit"
        )

    def _iter_index_definitions(self) -> Iterator[tuple[str, str]]:
        """Yield the name suffix and the definition of each Postgres index."""
        yield "key", "(key, place)"
        for path_index, is_array in enumerate(self.index_schema.scope_is_array):
            yield f"way{path_index}", f"USING {'gin' if is_array else 'btree'} (way{path_index})"
        # For unit vectors the inner product equals the cosine, and is faster.
        if self._hnsw_type == "vector":
            yield "graph", "USING hnsw (embedding vector_ip_ops)"
        elif self._hnsw_type:
            halfvec_type = f"embedding::halfvec({self.index_schema.dimensions})"
            yield "graph", f"USING hnsw (({halfvec_type}) halfvec_ip_ops)"
