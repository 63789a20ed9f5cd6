"""Check out pooled connections and configure them for a transaction.

Behind a pooler such as PgBouncer, all state is local to a transaction.
"""

import select
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import psycopg
from psycopg_pool import ConnectionPool

from sightline.postgres.connection import ServerConnection
from sightline.postgres.errors import StandbyDetected, build_standby_error, translate_error
from sightline.postgres.transaction import SHORT_LOCK_TIMEOUT, Transaction, build_settings

POOL_SIZE = 10
CHECKOUT_TIMEOUT = 3.0
# One unused connection is closed per interval, until one remains.
_SHRINK_INTERVAL_SECONDS = 30.0
# The URL overrides these. They bound the wait for a server that has become unreachable.
_DEFAULT_CONNECTION_OPTIONS = {
    "application_name": "sightline",
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "30000",
}


class TransactionMode(Enum):
    READ = auto()  # no BEGIN on a direct connection, and a short lock timeout
    BATCH = auto()  # as READ, but for `Transaction.execute_batch`, which sends its own BEGIN
    EXPLICIT_READ = auto()
    WRITE = auto()


_SEARCH_MODES = TransactionMode.READ, TransactionMode.BATCH


@dataclass
class _PrimaryState:
    """Shared by the pools of one database, so that none stays on a standby after another writes."""

    last_write_at: float = 0.0  # time.monotonic()


class TransactionPool:
    """Up to `POOL_SIZE` connections. Once used, it has two threads and keeps one idle connection.

    `parameters` are libpq's. `Database` documents `prepare` and `allow_standby`.
    """

    def __init__(
        self, parameters: Mapping[str, Any], *, prepare: bool | None, allow_standby: bool
    ) -> None:
        self._options: dict[str, Any] = {
            **_DEFAULT_CONNECTION_OPTIONS,
            **parameters,
            "client_encoding": "utf8",
            "autocommit": True,
        }
        self.close_count = 0
        self._prepare = prepare
        self._allow_standby = allow_standby
        self._primary = _PrimaryState()
        self._idle_timeout: float | None = None
        self._children: list[TransactionPool] = []
        self._connections: ConnectionPool[ServerConnection] | None = None
        self._open_lock = threading.Lock()

    def create_child(self, idle_timeout: float | None) -> "TransactionPool":
        """Return a separate pool with the same options, which `close` also closes.

        `Database.create_pool` documents `idle_timeout`.
        """
        child = TransactionPool(
            self._options, prepare=self._prepare, allow_standby=self._allow_standby
        )
        child._primary = self._primary
        child._idle_timeout = idle_timeout
        self._children.append(child)
        return child

    def close(self) -> None:
        self.close_count += 1
        for child in self._children:
            child.close()
        connections, self._connections = self._connections, None
        if connections is not None:
            connections.close()

    @contextmanager
    def begin(
        self, mode: TransactionMode, timeout: float, lock_retry_timeout: float | None = None
    ) -> Iterator[Transaction]:
        """Yield a transaction whose statements time out after `timeout` seconds.

        `Transaction` documents `lock_retry_timeout`.
        """
        try:
            connections = self._connections or self._open()
            tx = self._acquire_transaction(connections, mode, timeout, lock_retry_timeout)
            if mode is TransactionMode.WRITE:
                self._primary.last_write_at = time.monotonic()
            try:
                with tx.connection if tx.is_explicit else nullcontext():
                    yield tx
            finally:
                connections.putconn(tx.connection)
        except psycopg.Error as error:
            raise translate_error(error) from error
        except StandbyDetected:
            raise build_standby_error(self._allow_standby, None) from None

    def _acquire_transaction(
        self,
        connections: ConnectionPool[ServerConnection],
        mode: TransactionMode,
        timeout: float,
        lock_retry_timeout: float | None,
    ) -> Transaction:
        # After Postgres restarts, every pooled connection fails here.
        # After a failover, every one may be connected to a standby.
        attempts_left = POOL_SIZE + 1
        primary_available = False
        while True:
            connection = connections.getconn()
            attempts_left -= 1
            try:
                if (
                    connection.connected_to_standby
                    and connection.opened_at < self._primary.last_write_at
                ):
                    primary_available = True
                    raise StandbyDetected
                # A pooler may route a prepared statement to a backend that lacks it.
                prepare = connection.is_direct if self._prepare is None else self._prepare
                return Transaction(
                    connection,
                    _configure_session(connection, mode, timeout, self._idle_timeout),
                    timeout,
                    prepare=prepare and mode in _SEARCH_MODES,
                    lock_retry_timeout=lock_retry_timeout,
                    allow_standby=self._allow_standby and mode is not TransactionMode.WRITE,
                )
            except StandbyDetected:
                try:
                    connection.rollback()
                    if not primary_available:
                        self._require_primary()
                        primary_available = True
                    connection.close()
                finally:
                    connections.putconn(connection)
                if not attempts_left:
                    raise
            except BaseException:
                is_broken = connection.broken
                connections.putconn(connection)
                if not (is_broken and attempts_left):
                    raise

    def _require_primary(self) -> None:
        """Raise `DatabaseUnavailable` unless a new connection reaches a primary."""
        with ServerConnection.connect(**self._options) as probe:
            if probe.connected_to_standby:
                raise build_standby_error(self._allow_standby, probe.host_error) from None

    def _open(self) -> ConnectionPool[ServerConnection]:
        # A direct attempt raises the cause of a failure, whereas a pool only times out.
        ServerConnection.connect(**self._options).close()
        with self._open_lock:
            if self._connections is None:
                connections = ConnectionPool(
                    connection_class=ServerConnection,
                    kwargs=self._options,
                    min_size=1,
                    max_size=POOL_SIZE,
                    max_idle=_SHRINK_INTERVAL_SECONDS,
                    num_workers=1,
                    timeout=CHECKOUT_TIMEOUT,
                    reconnect_timeout=CHECKOUT_TIMEOUT,
                    open=False,
                )
                # A checkout that preceded the first connection would open a second.
                connections.open(wait=True, timeout=CHECKOUT_TIMEOUT)
                self._connections = connections
            return self._connections


def _configure_session(
    connection: ServerConnection, mode: TransactionMode, timeout: float, idle_timeout: float | None
) -> str:
    """Return the SQL that begins the transaction, or "" after applying its settings to the session.

    Session settings save a search two round trips, but are safe only on a direct connection.
    """
    is_search = mode in _SEARCH_MODES
    settings = build_settings(timeout, SHORT_LOCK_TIMEOUT if is_search else "5s")
    if not (is_search and connection.is_direct):
        if mode is TransactionMode.BATCH:
            return ""
        if idle_timeout and not is_search:
            settings = {**settings, "idle_in_transaction_session_timeout": f"{idle_timeout:g}s"}
        access_mode = "READ WRITE" if mode is TransactionMode.WRITE else "READ ONLY"
        begin_sql = f"BEGIN ISOLATION LEVEL READ COMMITTED {access_mode}"
        return f"{begin_sql}; {_format_settings('SET LOCAL', settings)}"
    # Input on an idle connection may mean that the server has closed it, which SET then detects.
    # A batch returns that error, and its caller then uses another mode.
    may_be_closed = mode is TransactionMode.READ and _has_input(connection)
    if may_be_closed or connection.session_settings != settings:
        defaults = {
            "default_transaction_read_only": "on",
            "default_transaction_isolation": "read committed",
        }
        connection.execute(_format_settings("SET", {**defaults, **settings}), prepare=False)
        connection.session_settings = settings
    return ""


def _format_settings(command: str, settings: Mapping[str, str]) -> str:
    return "; ".join(f"{command} {name} = '{value}'" for name, value in settings.items())


def _has_input(connection: ServerConnection) -> bool:
    poller = select.poll()
    poller.register(connection.pgconn.socket, select.POLLIN)
    return bool(poller.poll(0))
