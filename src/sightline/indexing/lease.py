"""The right to write indexes: a worker's heartbeat, the leader's lease and the directory's lock."""

import logging
import os
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from uuid import uuid4

from sightline.config.settings import Limits
from sightline.deadline import Deadline
from sightline.engines.directory import DirectoryIdentity, IndexDirectory
from sightline.errors import SightlineError, SyncFailed
from sightline.indexing import directory_cleanup
from sightline.postgres import (
    document_locks,
    installation,
    lease,
    schema,
    search_path,
    surfaces,
    workers,
)
from sightline.postgres.database import Database
from sightline.postgres.installation import Installation
from sightline.postgres.transaction import Transaction

# A worker with no heartbeat for this long loses its document locks. It may still be alive, so its
# writes are treated as possibly in flight.
WORKER_TIMEOUT = 20.0
# A worker that stalls inside a transaction loses it before the others miss their own heartbeats.
IDLE_TRANSACTION_TIMEOUT = WORKER_TIMEOUT / 2
_MIN_LEASE_SECONDS = 15.0
_RELEASE_TIMEOUT = 1.0
_WRITER_POLL_INTERVAL = 0.05
_PID_NAMESPACE = Path("/proc/self/ns/pid")

log = logging.getLogger("sightline")


def is_worker_running(tx: Transaction, limits: Limits) -> bool:
    """Return whether any worker holds an unexpired lease."""
    return lease.is_lease_active(tx, _get_lease_duration(limits))


def wait_for_removed_writers(database: Database) -> bool:
    """Wait until no running worker can write to an index version that has been removed.

    Return False if one still can after the timeout of an engine write. A worker that has
    missed its heartbeats is not waited for.
    """
    deadline = Deadline(_compute_writer_timeout(database))
    while True:
        with database.begin_write() as tx:
            if not (
                lease.may_write_removed_index(tx, _MIN_LEASE_SECONDS)
                or document_locks.has_lock_on_removed_index(tx, WORKER_TIMEOUT)
            ):
                return True
        if deadline.is_expired:
            return False
        time.sleep(_WRITER_POLL_INTERVAL)


def is_index_owner(current: Installation, identity: DirectoryIdentity) -> bool:
    """Return whether a process with the directory `identity` may write `current`'s indexes."""
    return (
        not current.uses_directory
        or current.directory_id in (None, identity.directory_id)
        # The directory was lost, and created again.
        or current.directory_site == identity.site
    )


class WriterLease:
    """One worker's registration, and its claim to be the leader.

    The leader runs the singleton duties, and writes the indexes that allow only one writer.
    """

    def __init__(self, database: Database, directory: IndexDirectory, limits: Limits) -> None:
        self.owner = str(uuid4())  # the worker's id, until `release_lease`
        self.is_leader = False
        self.directory_id: str | None = None
        self.uses_directory = False  # whether only this directory may write the indexes
        self.server_started_at: datetime | None = None  # at the last renewal
        # Set while this process cannot be the leader even if no other is.
        self.refusal: SyncFailed | None = None
        self._database = database
        self._directory = directory
        self._limits = limits
        self._is_registered = False

    def renew(self, may_follow: bool) -> bool:
        """Record a heartbeat, acquire or extend the lease, and return whether it may write.

        Unless `may_follow`, only the leader may. A worker that has expired or lost the lease may
        not until `release_lease`, even if the lease is free: its tasks in flight must learn that
        another worker may have written meanwhile.

        In any case it expires dead workers, and deletes obsolete indexes from the directory.
        """
        with self._database.begin_write() as tx:
            schema.lock_shared(tx)  # `uninstall` would otherwise deadlock with frequent renewals.
            schema.require_current(tx)
            if not self._is_registered:
                for record in surfaces.load_records(tx).values():
                    search_path.verify_record(tx, record)
            identity = self._directory.get_identity()
            self.directory_id = identity.directory_id
            current, server = installation.verify_writer(
                tx, self._database.address, identity.directory_id
            )
            self.uses_directory = current.uses_directory
            is_owner = is_index_owner(current, identity)
            self.refusal = None if is_owner else _build_refusal(current, identity)
            label = directory_cleanup.build_label(tx, self._directory, current.id, server)
            has_lock = is_owner and self._directory.acquire_lock(current.id, label.format_text())
            self._expire_workers(tx, identity, has_lock)
            is_alive = not self._is_registered or self._record_heartbeat(tx)
            may_lead = is_alive and (has_lock or not current.uses_directory)
            is_acquired = may_lead and self._acquire_lease(tx, identity, has_lock)
            if is_acquired:
                # A directory that seems lost may only have been moved, with its terms.
                installation.record_directory_change(tx, current, identity.directory_id)
            may_write = is_acquired or (is_alive and may_follow and not self.is_leader)
            if may_write and not self._is_registered:
                self._register_worker(tx, identity)
            directory_cleanup.delete_obsolete_indexes(
                tx, self._directory, identity.directory_id, server, label, current.id, is_owner
            )
        self._is_registered |= may_write
        self.is_leader |= is_acquired
        if not self.is_leader:
            self.release_lock()
        return may_write

    def release_lease(self) -> None:
        """Release the lease, and deregister. If Postgres is unavailable, both expire."""
        if self._is_registered:
            owner, self.owner = self.owner, str(uuid4())
            self._is_registered = self.is_leader = False
            database = self._database.with_timeout(_RELEASE_TIMEOUT)
            with suppress(SightlineError), database.begin_write() as tx:
                lease.release_lease(tx, owner)
                workers.delete_worker(tx, owner)

    def release_lock(self) -> None:
        """Release the directory's lock."""
        self._directory.release_lock()

    def has_other_owner(self) -> bool:
        with self._database.begin_read() as tx:
            return is_worker_running(tx, self._limits)

    def request_verification(self) -> None:
        """Ask the lease's owner to verify every index. A restored lease has no owner to answer."""
        with self._database.begin_write() as tx:
            lease.request_verification(tx)

    def is_verification_pending(self) -> bool:
        with self._database.begin_read() as tx:
            return lease.is_verification_pending(tx)

    def acknowledge_verification(self, requested_at: datetime) -> None:
        """Answer the request of `requested_at`, unless a later one has replaced it."""
        with self._database.begin_write() as tx:
            lease.acknowledge_verification(tx, requested_at)

    def _acquire_lease(self, tx: Transaction, identity: DirectoryIdentity, has_lock: bool) -> bool:
        return lease.acquire_lease(
            tx,
            self.owner,
            _get_lease_duration(self._limits),
            is_renewal=self.is_leader,
            uses_directory=self.uses_directory,
            has_directory_lock=has_lock,
            **identity._asdict(),
        )

    def _register_worker(self, tx: Transaction, identity: DirectoryIdentity) -> None:
        pid_namespace = _get_pid_namespace(identity)
        workers.register_worker(tx, self.owner, identity.location, pid_namespace, os.getpid())
        self._record_heartbeat(tx)

    def _record_heartbeat(self, tx: Transaction) -> bool:
        """Return False if this worker has expired."""
        self.server_started_at = workers.renew_worker(tx, self.owner)
        return self.server_started_at is not None

    def _expire_workers(self, tx: Transaction, identity: DirectoryIdentity, has_lock: bool) -> None:
        pid_namespace = _get_pid_namespace(identity)
        for location, pid in workers.expire_workers(
            tx,
            self.owner,
            WORKER_TIMEOUT,
            pid_namespace=pid_namespace,
            exited_pids=list(filter(_has_exited, workers.list_pids(tx, pid_namespace))),
            locked_directory_id=identity.directory_id if has_lock else None,
            uses_directory=self.uses_directory,
        ):
            log.info("worker %d in %s has died or stalled, so its work is released", pid, location)


def _get_pid_namespace(identity: DirectoryIdentity) -> str:
    """Return a name that only processes which can see each other's ids share."""
    return f"{identity.site} {_PID_NAMESPACE.stat().st_ino if _PID_NAMESPACE.exists() else 0}"


def _has_exited(pid: int) -> bool:
    try:
        os.kill(pid, 0)  # Signal 0 only checks that the process exists.
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


def _get_lease_duration(limits: Limits) -> float:
    """Return a duration above that of the slowest statement, during which no renewal can run."""
    return max(_MIN_LEASE_SECONDS, limits.worker_seconds * 1.5)


def _compute_writer_timeout(database: Database) -> float:
    """Return the seconds within which a worker ends its engine write, or is found to be dead."""
    return database.timeout + WORKER_TIMEOUT


def _build_refusal(current: Installation, identity: DirectoryIdentity) -> SyncFailed:
    return SyncFailed(
        f"the indexes are in {current.directory_location}, and {identity.location} is another "
        "directory.",
        "Run this there, or start a worker there. To move the indexes here, run "
        "`sightline takeover`.",
    )
