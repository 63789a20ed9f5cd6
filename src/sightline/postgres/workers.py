"""The running workers in sightline.worker. Deleting a worker abandons its document locks."""

from datetime import datetime
from typing import NamedTuple

from sightline.postgres.query_loader import load_queries
from sightline.postgres.transaction import Transaction

_SQL = load_queries("workers")


class WorkerStatus(NamedTuple):
    """A running worker, or a command such as `sync` that holds the lease."""

    location: str  # its host and index directory
    pid: int
    is_leader: bool  # it holds the lease
    uptime_seconds: float
    heartbeat_age_seconds: float
    locked_documents: int


def register_worker(
    tx: Transaction, worker_id: str, location: str, pid_namespace: str, pid: int
) -> None:
    tx.execute(
        _SQL["register_worker"],
        worker_id=worker_id,
        location=location,
        pid_namespace=pid_namespace,
        pid=pid,
    )


def renew_worker(tx: Transaction, worker_id: str) -> datetime | None:
    """Record a heartbeat, and return the start time of Postgres. None if the worker has expired."""
    server_started_at: datetime | None = tx.fetch_value(_SQL["renew_worker"], worker_id=worker_id)
    return server_started_at


def delete_worker(tx: Transaction, worker_id: str) -> None:
    tx.execute(_SQL["delete_worker"], worker_id=worker_id)


def list_pids(tx: Transaction, pid_namespace: str) -> list[int]:
    """Return the process ids of the workers in `pid_namespace`."""
    return [pid for (pid,) in tx.fetch_rows(_SQL["list_pids"], pid_namespace=pid_namespace)]


def expire_workers(
    tx: Transaction,
    worker_id: str,
    timeout: float,
    *,
    pid_namespace: str,
    exited_pids: list[int],
    locked_directory_id: str | None,
    uses_directory: bool,
) -> list[tuple[str, int]]:
    """Delete the dead workers other than `worker_id`, and return the location and pid of each.

    Those are the workers with no heartbeat for `timeout` seconds, the `exited_pids` of
    `pid_namespace`, and a leader whose lock on `locked_directory_id` the caller now holds. Unless
    `uses_directory`, a deleted leader's lease is released.
    """
    return tx.fetch_rows(
        _SQL["expire_workers"],
        worker_id=worker_id,
        timeout=timeout,
        pid_namespace=pid_namespace,
        exited_pids=exited_pids,
        locked_directory_id=locked_directory_id,
        uses_directory=uses_directory,
    )


def list_workers(tx: Transaction, timeout: float) -> list[WorkerStatus]:
    """Return the workers with a heartbeat in the last `timeout` seconds, oldest first."""
    return [WorkerStatus(*row) for row in tx.fetch_rows(_SQL["list_workers"], timeout=timeout)]
