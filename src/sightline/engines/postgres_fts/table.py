"""One index's table, and transactions on it. Migrations 005 and 014 define its columns."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple

from sightline.engines.registry import EngineContext
from sightline.errors import IndexUnavailable, SightlineError
from sightline.postgres import index_versions
from sightline.postgres.query_loader import load_queries
from sightline.postgres.statement import Statement, quote_identifier
from sightline.postgres.transaction import Transaction

SQL = load_queries("fts")
# `sightline.fts_analyse` truncates a lexeme to this length.
MAX_LEXEME_LENGTH = 200

parse_statement = lru_cache(maxsize=256)(Statement)


class IndexState(NamedTuple):
    commit_sequence: int
    average_length: float  # of a document, in tokens


@contextmanager
def begin_transaction(
    context: EngineContext, *, is_write: bool = False, is_search: bool = False
) -> Iterator[Transaction]:
    """Yield a transaction whose errors are raised as `IndexUnavailable`.

    Its statement timeout is `search_seconds` if `is_search`, and otherwise `worker_seconds`.
    """
    limits = context.limits
    timeout = limits.search_seconds if is_search else limits.worker_seconds
    database = context.database.with_timeout(timeout)
    try:
        with database.begin_write() if is_write else database.begin_read() as tx:
            yield tx
    except IndexUnavailable:
        raise
    except SightlineError as error:
        raise IndexUnavailable(f"postgres_fts: {error.message}", error.hint) from error


class FtsTable:
    """The table of the index `name`."""

    def __init__(self, context: EngineContext, name: str) -> None:
        self.context = context
        self.name = name
        self.qualified_name = f"sightline.{quote_identifier(f'{name}_fts')}"
        self._version_parameters: dict[str, object] = {}

    def build_statement(self, query_name: str, **fragments: str) -> Statement:
        """Return the named query with `{table}` and the SQL `fragments` substituted."""
        template = SQL[query_name].template
        return parse_statement(template.format(table=self.qualified_name, **fragments))

    def fetch_state(self, tx: Transaction) -> IndexState | None:
        """Return the index's state, or None if the index is missing."""
        rows = tx.fetch_rows(SQL["get_state"], name=self.name, table=self.qualified_name)
        return IndexState(*rows[0]) if rows else None

    def get_version_parameters(self, tx: Transaction) -> dict[str, object]:
        """Return the SQL parameters that select this index's trigger entries. They are cached."""
        if not self._version_parameters:
            versions = index_versions.list_versions(tx)
            if (version := next((v for v in versions if v.name == self.name), None)) is None:
                raise self.build_missing_error()
            self._version_parameters = {
                "surface": version.surface,
                "digest": version.definition.digest,
                "index_id": version.id,
            }
        return self._version_parameters

    def build_missing_error(self) -> IndexUnavailable:
        return IndexUnavailable(
            f"the index {self.name} is missing or out of date.", "Run `sightline sync`."
        )


def to_signed(text_hash: int) -> int:
    """Return the unsigned 64-bit `text_hash` as an int8."""
    return text_hash - (text_hash >> 63 << 64)


def to_unsigned(text_hash: int) -> int:
    """Return the int8 `text_hash` as an unsigned 64-bit integer."""
    return text_hash % 2**64
