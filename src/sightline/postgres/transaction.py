"""Execute statements on one checked-out connection."""

import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property, lru_cache
from typing import Any, TypeVar

import psycopg

from sightline.postgres.connection import ServerConnection
from sightline.postgres.errors import StandbyDetected, is_parameter_error, is_row_error
from sightline.postgres.pipeline import PipelineResult, Step
from sightline.postgres.pipeline import Row as Row
from sightline.postgres.statement import ChangeLog, Statement

T = TypeVar("T")

# A transaction that waits for one table while locking another can deadlock with a migration, which
# Postgres may then abort. This timeout expires before deadlock_timeout, which defaults to 1 s.
SHORT_LOCK_TIMEOUT = "500ms"
SET_SHORT_LOCK_TIMEOUT = f"SET LOCAL lock_timeout = '{SHORT_LOCK_TIMEOUT}'"
# Unlike SELECT pg_is_in_recovery(), this takes no snapshot.
_SHOW_STANDBY = "SHOW in_hot_standby"
STREAM_BATCH_SIZE = 100
_BEGIN_READ = Step(Statement("BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY"), {})
_COMMIT = Step(Statement("COMMIT"), {})


@lru_cache
def build_settings(timeout: float, lock_timeout: str) -> Mapping[str, str]:
    """Return the settings of a transaction whose statements time out after `timeout` seconds."""
    # With row_security off, a query that a policy would filter fails. With filtered rows, the
    # worker would treat them as deleted, and the recheck would miss a ban.
    return {
        "row_security": "off",
        "jit": "off",
        "statement_timeout": str(round(timeout * 1000)),
        "lock_timeout": lock_timeout,
    }


@lru_cache
def _build_setup_step(timeout: float) -> Step:
    """Return a step that applies the settings, and selects whether the server is a standby."""
    settings = build_settings(timeout, SHORT_LOCK_TIMEOUT).items()
    calls = [f"set_config('{name}', '{value}', true)" for name, value in settings]
    return Step(Statement(f"SELECT pg_is_in_recovery(), {', '.join(calls)}"), {})


class Transaction:
    """A unit of work on `connection`. Its methods raise psycopg's errors untranslated.

    Args:
        begin_sql: The SQL that begins the transaction, or "" to run each statement in autocommit.
        timeout: The statement timeout, in seconds.
        prepare: Whether `fetch_rows` and pipelines prepare their statements.
        lock_retry_timeout: For how many seconds a statement is retried after lock timeouts. A
            retry restarts the transaction, so this must be None for one that has state to lose.
        allow_standby: Whether the server may be a standby.

    Raises:
        StandbyDetected: The server is a standby, and `allow_standby` is false.
    """

    def __init__(
        self,
        connection: ServerConnection,
        begin_sql: str,
        timeout: float,
        prepare: bool,
        lock_retry_timeout: float | None,
        allow_standby: bool,
    ) -> None:
        self.connection = connection
        self.on_standby = False
        self.change_log: ChangeLog | None = None  # set during the dry run of `install --sql`
        self._lock_retry_timeout = lock_retry_timeout
        self._allow_standby = allow_standby
        self._begin_sql = begin_sql
        self._prepare = prepare
        self._timeout = timeout
        self._start_transaction()

    @cached_property
    def _cursor(self) -> psycopg.RawCursor[Row]:
        return psycopg.RawCursor(self.connection)

    @property
    def is_explicit(self) -> bool:
        """Whether the statements run between BEGIN and COMMIT."""
        return bool(self._begin_sql)

    @property
    def is_broken(self) -> bool:
        """Whether the connection was lost."""
        return self.connection.broken

    def execute_script(self, sql: str) -> list[Row]:
        """Execute `sql`, one or more statements with no placeholders. Return the first's rows."""
        self._cursor.execute(sql, prepare=False)
        return self._fetch_result()

    def execute(self, statement: Statement, **values: object) -> None:
        """Execute `statement` with `values` bound to its placeholders, and discard any rows."""
        self.fetch_rows(statement, **values)

    def fetch_rows(self, statement: Statement, **values: object) -> list[Row]:
        """Return the rows of `statement`, with `values` bound to its placeholders."""
        if self._prepare:
            return self._retry_on_lock_timeout(lambda: self._run_steps([Step(statement, values)]))[
                0
            ]
        parameters = statement.bind(values)
        self._retry_on_lock_timeout(
            lambda: self._cursor.execute(statement.encoded_sql, parameters, prepare=False)
        )
        return self._fetch_result()

    def fetch_value(self, statement: Statement, **values: object) -> Any:
        """Return the first column of the first row of `statement`, or None if it has no rows."""
        rows = self.fetch_rows(statement, **values)
        return rows[0][0] if rows else None

    def find_rows(self, statement: Statement, values: Mapping[str, object]) -> list[Row]:
        """Return the rows of `statement`, or none if a value does not parse as its SQL type.

        For read-only transactions, since that case restarts the transaction.
        """
        try:
            return self.fetch_rows(statement, **values)
        except psycopg.Error as error:
            if not is_parameter_error(error):
                raise
            self.restart()
            return []

    def stream_rows(self, statement: Statement, **values: object) -> Generator[Row, None, None]:
        """Yield the rows of `statement` as they arrive, without buffering the result."""
        parameters = statement.bind(values)
        yield from self._cursor.stream(statement.sql, parameters, size=STREAM_BATCH_SIZE)

    def copy_in(self, statement: Statement, data: str) -> None:
        """Execute `statement`, a COPY FROM STDIN, with `data` as its input."""
        with self._cursor.copy(statement.encoded_sql) as copy:
            copy.write(data)

    def execute_pipeline(self, steps: Sequence[Step]) -> list[list[Row]]:
        """Return the rows of each of `steps`, run in one round trip and one transaction.

        A local setting holds for the following statements, even in autocommit. A failure restarts
        the transaction and so discards those settings: use this only in a read-only one.
        """
        try:
            return self._retry_on_lock_timeout(lambda: self._run_steps(steps))
        except psycopg.Error:
            if not self.is_broken:
                self.restart()
            raise

    def execute_batch(
        self, transactions: Sequence[Sequence[Step]], timeout: float | None
    ) -> PipelineResult:
        """Run read-only `transactions` in one round trip, even behind a pooler, until a step fails.

        `timeout` replaces the statement timeout. A lost connection is returned as the error. On a
        standby that is not allowed, there are neither rows nor an error.
        """
        pipeline = self.connection.statement_pipeline
        try:
            if self.connection.is_direct and timeout is None and len(transactions) == 1:
                return pipeline.execute_steps(transactions[0], self._prepare)
            prefix = _BEGIN_READ, _build_setup_step(timeout or self._timeout)
            steps = [step for steps in transactions for step in (*prefix, *steps, _COMMIT)]
            all_row_lists, error = pipeline.execute_steps(steps, self._prepare)
            if error:
                self.connection.rollback()
        except psycopg.OperationalError as connection_error:
            return PipelineResult([], connection_error)
        row_lists: list[list[Row]] = []
        for step, rows in zip(steps, all_row_lists, strict=False):
            if step is prefix[1]:
                self.on_standby = rows[0][0]
                if self.on_standby and not self._allow_standby:
                    self.on_standby = False  # None of its rows is used, so no page is degraded.
                    return PipelineResult([], None)
            elif step is not _BEGIN_READ and step is not _COMMIT:
                row_lists.append(rows)
        return PipelineResult(row_lists, error)

    def try_read(self, operation: Callable[[], T]) -> T | None:
        """Return `operation()`, or None if a row's data makes it fail. The transaction survives."""
        # A transaction that restarts after lock timeouts cannot be inside a savepoint.
        can_restart = self._lock_retry_timeout is not None
        try:
            with nullcontext() if can_restart else self.begin_savepoint():
                return operation()
        except psycopg.Error as error:
            if not is_row_error(error):
                raise
            if can_restart:
                self.restart()
            return None

    def commit_write(self, statement: Statement, **values: object) -> None:
        """Execute and commit `statement` from a read-only transaction, which then restarts.

        A search enqueues jobs this way. On a standby this does nothing.
        """
        if self.on_standby:
            return
        self.connection.rollback()
        try:
            with self.connection.transaction():
                self.execute_script("SET TRANSACTION READ WRITE")
                self.execute(statement, **values)
        finally:
            self.restart()

    def apply_change(self, statement: Statement, **values: object) -> list[Row]:
        """Return the rows of `statement`, a write by `install`, and add it to `change_log`."""
        if self.change_log is not None:
            self.change_log.add_statement(statement, values)
        return self.fetch_rows(statement, **values)

    def apply_ddl(self, sql: str, *, locks_application_table: bool = False) -> None:
        """Execute `sql`, a schema change by `install`, and add it to `change_log`.

        With `locks_application_table`, a dry run only logs it: `install` never reads back the
        triggers that it creates or drops.
        """
        if self.change_log is not None:
            self.change_log.add_sql(sql)
            if locks_application_table:
                return
        self.execute_script(sql)

    def describe_columns(self, sql: str) -> list[tuple[str, int]]:
        """Return the name and type OID of each column of `sql`, a table or a subquery."""
        self.execute_script(f"SELECT * FROM {sql} probe LIMIT 0")
        return [(column.name, column.type_code) for column in self._cursor.description or ()]

    def restart(self) -> None:
        """Roll back and begin again. In autocommit this does nothing."""
        if self._begin_sql:
            self.connection.rollback()
            self._start_transaction()

    @contextmanager
    def begin_savepoint(self, *, keep: bool = True) -> Iterator[None]:
        """Roll back the block's changes if it raises, or always if `keep` is false."""
        with self.connection.transaction(force_rollback=not keep):
            yield

    def cancel(self) -> None:
        """Cancel the running statement. Call this from another thread."""
        with suppress(psycopg.Error):
            self.connection.cancel_safe(timeout=2)

    def _start_transaction(self) -> None:
        """Begin, and check for a standby: a pooler may route each transaction to another server."""
        if self._begin_sql:
            try:
                self._cursor.execute(f"{self._begin_sql}; {_SHOW_STANDBY}", prepare=False)
            except psycopg.errors.FeatureNotSupported:  # READ WRITE during recovery
                raise StandbyDetected from None
            while self._cursor.nextset():
                pass
            self.on_standby |= self._cursor.fetchall() == [("on",)]
        else:
            self.on_standby = self.connection.is_direct_standby()
        if self.on_standby and not self._allow_standby:
            raise StandbyDetected

    def _retry_on_lock_timeout(self, operation: Callable[[], T]) -> T:
        deadline = time.monotonic() + (self._lock_retry_timeout or 0)
        while True:
            try:
                return operation()
            except psycopg.errors.LockNotAvailable:
                if time.monotonic() >= deadline:
                    raise
                self.restart()

    def _run_steps(self, steps: Sequence[Step]) -> list[list[Row]]:
        row_lists, error = self.connection.statement_pipeline.execute_steps(steps, self._prepare)
        if error:
            raise error
        return row_lists

    def _fetch_result(self) -> list[Row]:
        return [] if self._cursor.rownumber is None else self._cursor.fetchall()
