"""Transactions for a worker's tasks: fenced by the lease, and yielding to migrations."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sightline.errors import SightlineError
from sightline.indexing.interrupts import LeaseLost, WorkerStopped
from sightline.postgres import schema, worker_transactions
from sightline.postgres.database import Database
from sightline.postgres.errors import (
    PostgresError,
    TableLocked,
    is_lock_conflict,
    is_query_canceled,
)
from sightline.postgres.transaction import SET_SHORT_LOCK_TIMEOUT, Transaction

_MONITOR_INTERVAL = 0.2
# Fewer than the pool's connections, so that slow sources leave some for polls and receipts.
_MAX_SOURCE_TRANSACTIONS = 7


class LeasedDatabase:
    """Opens transactions that raise `LeaseLost` once `worker_id` has expired, or has lost the lease
    while `is_leader`."""

    def __init__(self, database: Database, worker_id: str, stop_event: threading.Event) -> None:
        self.unfenced = database
        self.stop_event = stop_event
        self.worker_id = worker_id
        self.is_leader = False
        # Whether the worker's document locks must outlast each transaction that writes. That costs
        # a row lock, and so a flush of the WAL.
        self.uses_document_locks = False
        self._source_slots = threading.Semaphore(_MAX_SOURCE_TRANSACTIONS)

    @contextmanager
    def begin_write(self, *, exclusive: bool = False) -> Iterator[Transaction]:
        """Open a transaction on Sightline's own tables, under the schema lock.

        The lock is shared unless `exclusive`, which a change to the index versions needs.
        """
        with self.unfenced.begin_write() as tx:
            (schema.lock_exclusive if exclusive else schema.lock_shared)(tx)
            self._fence(tx, read_only=False)
            yield tx

    @contextmanager
    def begin_source(self, *, read_only: bool) -> Iterator[Transaction]:
        """Open a transaction that reads the application's tables.

        Unless `read_only`, it may write Sightline's tables, under the shared schema lock.

        Raises:
            TableLocked: if it waits for a lock, or blocks a session that waits for one of its own.
            WorkerStopped: if `stop_event` is set while a statement runs.
        """
        begin = self.unfenced.begin_read_only if read_only else self.unfenced.begin_write
        with self._source_slots, begin() as tx:
            if not read_only:
                schema.lock_shared(tx)
            tx.execute_script(SET_SHORT_LOCK_TIMEOUT)
            monitor = _BlockingMonitor(
                self.unfenced, tx, self._fence(tx, read_only), self.stop_event
            )
            try:
                yield tx
            except PostgresError as error:
                if self.stop_event.is_set():
                    raise WorkerStopped from None
                if is_lock_conflict(error) or (is_query_canceled(error) and monitor.has_canceled):
                    raise TableLocked("a table is locked, perhaps by a migration.") from None
                raise
            finally:
                monitor.close()

    def _fence(self, tx: Transaction, read_only: bool) -> int:
        """Return the backend process id of `tx`, or raise `LeaseLost`."""
        backend_pid = worker_transactions.fence_transaction(
            tx,
            self.worker_id,
            is_leader=self.is_leader,
            blocks_expiry=self.uses_document_locks and not read_only,
        )
        if backend_pid is None:
            raise LeaseLost
        return backend_pid


class _BlockingMonitor:
    """Cancels the statements of `tx` while it blocks another session or `stop_event` is set.

    A migration that waits for a table also blocks every later query on that table.
    """

    def __init__(
        self, database: Database, tx: Transaction, backend_pid: int, stop_event: threading.Event
    ) -> None:
        self.has_canceled = False
        self._database = database
        self._tx = tx
        self._backend_pid = backend_pid
        self._stop_event = stop_event
        self._closed = threading.Event()
        self._cancel_lock = threading.Lock()
        threading.Thread(target=self._watch, name="sightline-lock-monitor", daemon=True).start()

    def close(self) -> None:
        """Return once no cancel request can reach the connection's next user."""
        with self._cancel_lock:
            self._closed.set()

    def _watch(self) -> None:
        while not self._closed.wait(_MONITOR_INTERVAL):
            if self._stop_event.is_set() or self._is_blocking():
                with self._cancel_lock:
                    if not self._closed.is_set():
                        self.has_canceled = True
                        self._tx.cancel()

    def _is_blocking(self) -> bool:
        with suppress(SightlineError), self._database.begin_read() as tx:
            return worker_transactions.is_blocking(tx, self._backend_pid)
        return False


def get_postgres_error(error: BaseException) -> PostgresError | None:
    """Return the error of Postgres that a transaction translated into `error`, if any."""
    return error.__cause__ if isinstance(error.__cause__, PostgresError) else None
