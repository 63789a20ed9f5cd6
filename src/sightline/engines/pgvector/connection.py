"""Transactions whose `search_path` finds pgvector's types and operators in any schema."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager

from sightline.engines.registry import EngineContext
from sightline.errors import IndexUnavailable, SightlineError
from sightline.postgres.errors import PostgresError, describe_error
from sightline.postgres.pipeline import Step
from sightline.postgres.query_loader import load_queries
from sightline.postgres.statement import Statement
from sightline.postgres.transaction import Row, Transaction

SQL = load_queries("pgvector")


class PgvectorDatabase:
    """Opens the adapter's transactions, and reports every failure as `IndexUnavailable`."""

    def __init__(self, context: EngineContext) -> None:
        self._database = context.database
        self._limits = context.limits

    def begin_search(self) -> AbstractContextManager[Transaction]:
        """Begin a read that has the timeout of a search, but not pgvector's settings."""
        return _translate_errors(
            self._database.with_timeout(self._limits.search_seconds).begin_read()
        )

    def search(
        self, statement: Statement, values: Mapping[str, object], ef_search: int
    ) -> list[Row]:
        """Return the rows of `statement`, in one round trip with pgvector's settings.

        It is not prepared, because the best plan depends on the size of the user's scope.
        """
        steps = [
            Step(SQL["configure_transaction"], {}),
            Step(SQL["set_ef_search"], {"ef_search": str(ef_search)}),
            Step(statement, values, is_preparable=False),
        ]
        with self.begin_search() as tx:
            return tx.execute_pipeline(steps)[-1]

    @contextmanager
    def begin_indexing(self) -> Iterator[Transaction]:
        database = self._database.with_timeout(self._limits.worker_seconds)
        with _translate_errors(database.begin_write()) as tx:
            tx.execute(SQL["configure_transaction"])
            yield tx


@contextmanager
def _translate_errors(transaction: AbstractContextManager[Transaction]) -> Iterator[Transaction]:
    try:
        with transaction as tx:
            try:
                yield tx
            except PostgresError as error:
                raise IndexUnavailable(f"pgvector failed: {describe_error(error)}.") from error
    except IndexUnavailable:
        raise
    except SightlineError as error:
        raise IndexUnavailable(f"pgvector is unavailable: {error.message}") from error
