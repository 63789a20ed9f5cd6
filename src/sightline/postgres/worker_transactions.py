"""Checks that a worker's transaction may write, and that it blocks no migration."""

from sightline.postgres.query_loader import load_queries
from sightline.postgres.statement import Statement
from sightline.postgres.transaction import Transaction

_SQL = load_queries("worker_transactions")
FENCE = _SQL["fence_transaction"]
_LOCKING_FENCE = Statement(f"{FENCE.template} FOR KEY SHARE OF w")


def fence_transaction(
    tx: Transaction, worker_id: str, *, is_leader: bool, blocks_expiry: bool
) -> int | None:
    """Return the backend process id of `tx`. None if `worker_id` has expired, or if `is_leader`
    and it has lost the lease. With `blocks_expiry`, it cannot expire until `tx` ends."""
    statement = _LOCKING_FENCE if blocks_expiry else FENCE
    backend_pid: int | None = tx.fetch_value(statement, worker_id=worker_id, is_leader=is_leader)
    return backend_pid


def is_blocking(tx: Transaction, backend_pid: int) -> bool:
    """Return whether a session waits for a table lock or the schema lock of `backend_pid`."""
    return bool(tx.fetch_value(_SQL["is_blocking"], pid=backend_pid))
