"""Reads the headers of passage indexes, with what shows whether each is of the live content."""

from typing import NamedTuple

from sightline.postgres.columns import build_key_sql
from sightline.postgres.derivation_queries import build_derivation_condition, build_digest_sql
from sightline.postgres.index_definition import IndexDefinition
from sightline.postgres.role_queries import build_fingerprint_sql
from sightline.postgres.statement import Statement
from sightline.postgres.transaction import Transaction


class HeaderRow(NamedTuple):
    key: str
    fingerprint: str | None  # of the content that the worker sees, if searches use a role
    content_digest: str | None
    input_hash: str
    header: bytes


class HeaderReader:
    """Reads the headers of one surface as the session's own role."""

    def __init__(self, surface: str, definition: IndexDefinition, has_role: bool) -> None:
        self._surface = surface
        self._definition = definition
        self._statement = Statement(
            f"SELECT {build_key_sql(definition.key)}, "
            f"{build_fingerprint_sql(definition) if has_role else 'NULL'}, "
            f"{build_digest_sql(definition)}, derived.stamp, derived.data "
            f"FROM {definition.from_sql} JOIN sightline.derivation derived "
            f"ON {build_derivation_condition(definition, definition.passage_pipeline_key)} "
            f"WHERE {definition.key_condition_sql} AND {definition.not_erased_sql}"
        )

    def fetch_headers(self, tx: Transaction, keys: list[str]) -> list[HeaderRow]:
        """Return a row for each of `keys` that has a passage index. Recheck `keys` first."""
        values = self._definition.bind_keys(keys)
        rows = tx.fetch_rows(self._statement, surface=self._surface, **values)
        return list(map(HeaderRow._make, rows))
