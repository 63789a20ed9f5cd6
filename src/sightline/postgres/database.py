"""`Database`: the entry point that opens transactions, with a statement timeout bound once."""

import copy
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from sightline.errors import DatabaseUnavailable, RateLimited, SightlineError
from sightline.postgres.connection import get_address, parse_url
from sightline.postgres.connection_limiter import (
    ConnectionLimiter,
    LimitExceeded,
    LimitKey,
    ProgressCallback,
)
from sightline.postgres.errors import SurfaceBusy
from sightline.postgres.pool import CHECKOUT_TIMEOUT, TransactionMode, TransactionPool
from sightline.postgres.transaction import Transaction

# Of a pool's POOL_SIZE connections. An actor's searches that wait on one locked surface leave room
# both for that actor's other surfaces and for other actors.
MAX_CONNECTIONS_BY_KIND = {
    "actor_and_surface": 2,
    "actor": 4,
    "anonymous_and_surface": 6,
    "anonymous": 8,
    "surface": 8,
}
# An actor's queue delays nobody else, so a batch of its searches may wait for as long as it needs.
_ACTOR_KINDS = ("actor", "actor_and_surface")


class Database:
    """A connection pool and a statement timeout. It connects on first use, and is thread-safe.

    A psycopg error that leaves a transaction's block is raised as a `SightlineError`.

    Args:
        url: A libpq URL or connection string, which may list several hosts.
        timeout: The statement timeout, in seconds.
        prepare: Whether `begin_read` prepares statements. By default it does on a direct
            connection, and does not behind a pooler.
        allow_standby: Whether read-only transactions may run on a standby.

    Raises:
        BadConfig: `url` is malformed.
    """

    def __init__(
        self, url: str, timeout: float, *, prepare: bool | None = None, allow_standby: bool = False
    ) -> None:
        parameters = parse_url(url)
        self.address = get_address(parameters)
        self.timeout = timeout
        self._pool = TransactionPool(parameters, prepare=prepare, allow_standby=allow_standby)
        self._limiter = ConnectionLimiter(MAX_CONNECTIONS_BY_KIND, _ACTOR_KINDS)

    def with_timeout(self, timeout: float) -> "Database":
        """Return a view of the same pool whose statements time out after `timeout` seconds."""
        view = copy.copy(self)
        view.timeout = timeout
        return view

    def create_pool(self, timeout: float, idle_timeout: float | None = None) -> "Database":
        """Return the same database with a separate pool, which `close` also closes.

        Exhausting either pool does not delay the other. `timeout` is its statement timeout.
        Postgres ends a transaction of `begin_write` or `begin_read_only` that is idle for
        `idle_timeout` seconds, so that a stalled process cannot keep its locks.
        """
        database = self.with_timeout(timeout)
        database._pool = self._pool.create_child(idle_timeout)
        database._limiter = ConnectionLimiter(MAX_CONNECTIONS_BY_KIND, _ACTOR_KINDS)
        return database

    def begin_read(
        self,
        *,
        actor: str | None = None,
        surface: str | None = None,
        retry_locks: bool = True,
        is_batch: bool = False,
        on_queue_progress: ProgressCallback | None = None,
    ) -> AbstractContextManager[Transaction]:
        """Begin a read-only transaction in which each statement sees all earlier commits.

        The connection counts against the limits of `actor` and `surface`, if given. With only a
        `surface`, it counts against those that all anonymous users share. A call past a limit waits
        without a connection, for the shorter of `timeout` and `CHECKOUT_TIMEOUT`. Each success of a
        transaction of `actor` that it waits for restarts that wait, and calls `on_queue_progress`.
        Do not nest calls that pass the same key: they can wait for each other.

        A statement that waits 500 ms for a lock is retried until `timeout`. Without `retry_locks`
        it fails fast, so that the caller can retry without holding a connection.

        With `is_batch`, the caller may use only `Transaction.execute_batch`.

        Raises:
            RateLimited: `actor` is still at its limit after the wait.
            SurfaceBusy: `surface`, or the anonymous users, are still at a limit after the wait.
            TableLocked: A statement timed out waiting for a lock.
        """
        keys: list[LimitKey] = []
        if actor is not None:
            keys.append(("actor", actor))
            if surface is not None:
                keys.append(("actor_and_surface", (actor, surface)))
        elif surface is not None:
            keys += [("anonymous", None), ("anonymous_and_surface", surface)]
        if surface is not None:
            keys.append(("surface", surface))
        lock_retry_timeout = self.timeout if retry_locks else 0
        mode = TransactionMode.BATCH if is_batch else TransactionMode.READ
        transaction = self._pool.begin(mode, self.timeout, lock_retry_timeout)
        return self._apply_limits(keys, transaction, on_queue_progress) if keys else transaction

    def begin_read_only(self) -> AbstractContextManager[Transaction]:
        """Begin a read-only transaction that supports SET LOCAL and prepares no statement."""
        return self._pool.begin(TransactionMode.EXPLICIT_READ, self.timeout)

    def begin_write(self) -> AbstractContextManager[Transaction]:
        """Begin a transaction on the primary. It commits unless the block raises."""
        return self._pool.begin(TransactionMode.WRITE, self.timeout)

    def close(self) -> None:
        """Close this pool and those created from it. The next transaction reopens its pool."""
        self._pool.close()

    @contextmanager
    def _apply_limits(
        self,
        keys: list[LimitKey],
        transaction: AbstractContextManager[Transaction],
        on_queue_progress: ProgressCallback | None,
    ) -> Iterator[Transaction]:
        """Enter `transaction`, and so check out its connection, only after acquiring `keys`."""
        wait_timeout = min(self.timeout, CHECKOUT_TIMEOUT)
        close_count = self._pool.close_count
        try:
            with self._limiter.acquire(keys, wait_timeout, on_queue_progress):
                # An abandoned task may still be queued at `close`, and must not reopen the pool.
                if self._pool.close_count != close_count:
                    raise DatabaseUnavailable("the connection pool was closed during this query.")
                with transaction as tx:
                    yield tx
        except LimitExceeded as error:
            raise _build_limit_error(error.key, wait_timeout) from None


def _build_limit_error(key: LimitKey, wait_timeout: float) -> SightlineError:
    kind, value = key
    cause = (
        f"is at its limit of {MAX_CONNECTIONS_BY_KIND[kind]} concurrent queries, "
        f"and this one timed out after waiting {wait_timeout:g} s."
    )
    if kind in _ACTOR_KINDS:
        return RateLimited(f"this user {cause}", "Send fewer searches at a time.")
    subject = {
        "anonymous": "anonymous access",
        "anonymous_and_surface": f"anonymous access to surface.{value}",
        "surface": f"surface.{value}",
    }[kind]
    return SurfaceBusy(f"{subject} {cause}", "A table may be locked, or its queries slow.")
