"""The worker's loops: run until stopped, until synced, or while searches wait."""

import logging
import threading
import time
from collections.abc import Callable
from datetime import datetime

from sightline.config.files import Files
from sightline.config.settings import Limits, Upkeep
from sightline.engines.directory import IndexDirectory
from sightline.engines.registry import EngineRegistry
from sightline.errors import NotInstalled, SightlineError, SyncFailed
from sightline.indexing.coordinator import Coordinator, WorkerContext, WorkerMode
from sightline.indexing.idle_sleep import IdleSleep
from sightline.indexing.lease import WriterLease
from sightline.indexing.task_pool import TaskResult, compute_retry_delay
from sightline.indexing.versions import VersionValidator
from sightline.postgres import backlog, document_locks, index_versions, job_queue, schema
from sightline.postgres.database import Database

_INLINE_POLL_INTERVAL = 0.005
_LEASE_POLL_FACTOR = 4  # while it may not write, polls are this many times further apart
_MAINTENANCE_INTERVAL = 5.0  # also of lease renewals
_FOLLOWER_RENEWAL_FRACTION = 0.2  # A follower renews more often, to replace a dead leader sooner.
_PROGRESS_INTERVAL = 0.5
_LOCK_TIMEOUT = 10.0
_STOP_TIMEOUT = 2.0

log = logging.getLogger("sightline")


class Worker:
    """Applies changes to the indexes. Run one loop, once.

    Only `run` writes without the lease, as a follower: a command may be on a host that cannot reach
    the engines.
    """

    def __init__(
        self,
        database: Database,
        engines: EngineRegistry,
        directory: IndexDirectory,
        limits: Limits,
        maintenance_settings: Upkeep,
        files: Files,
        validate_version: VersionValidator,
    ) -> None:
        self._context = WorkerContext(
            database,
            engines,
            limits,
            maintenance_settings,
            files,
            validate_version,
            _MAINTENANCE_INTERVAL,
        )
        self._lease = WriterLease(database, directory, limits)
        self._stop_event = threading.Event()
        self._coordinator: Coordinator | None = None  # set while it may write
        self._release_thread: threading.Thread | None = None
        self._next_renewal_at = 0.0
        self._verification_requested_at: datetime | None = None

    def stop(self) -> None:
        """End the running loop, from any thread. Unfinished batches stay in the queue."""
        self._stop_event.set()

    def run(self, idle_sleep: IdleSleep) -> None:
        """Apply changes until `stop`, and retry after any failure of Postgres or an engine."""
        mode = WorkerMode(runs_scheduled_tasks=True, may_follow=True)
        failure_count, was_leader = 0, True
        try:
            while not self._stop_event.is_set():
                try:
                    results = self._run_step(mode)
                    if self._sleep_if_idle(results, idle_sleep):
                        continue
                except Exception as error:
                    failure_count += 1
                    self._wait_after_error(error, failure_count)
                    continue
                if was_leader and not self._lease.is_leader:
                    self._log_follower()
                failure_count, was_leader = 0, self._lease.is_leader
                for key, _, task_error in results or ():
                    if task_error:
                        subject = f"surface.{key.surface}" if key.surface else key.kind
                        self._log_error(f"{subject}: the worker tries again", task_error)
        finally:
            self._release(optimize=False)

    def run_while(self, should_continue: Callable[[], bool]) -> None:
        """Apply changes while `should_continue` returns True, and finish the batches under way.

        It may run on a host that lacks the index directory, so it replaces no missing index.
        """
        mode = WorkerMode(_INLINE_POLL_INTERVAL, derivation_kinds=("embed",), manages_indexes=False)
        try:
            while not self._stop_event.is_set():
                if should_continue():
                    _raise_task_error(self._run_step(mode))
                elif self._coordinator and self._coordinator.is_busy:
                    _raise_task_error(self._coordinator.collect_results(_INLINE_POLL_INTERVAL))
                else:
                    break
        finally:
            self._release(optimize=False)

    def sync_changes(self, on_step: Callable[[], None], only_erasures: bool = False) -> None:
        """Return once every change so far is applied, by this process or by a running worker.

        `on_step` is called as work proceeds. With `only_erasures`, wait only for erasures.

        Raises:
            SyncFailed: if all that remains keeps failing, or no process may write the indexes.
        """
        optimize = False
        try:
            self._run_until_synced(on_step, only_erasures)
            if self._coordinator and not only_erasures:
                self._prune_receipts()
                # Later erasures would otherwise wait for the final merges, which take seconds.
                if self._coordinator.poll().erasure_surfaces:
                    self._run_until_synced(on_step, only_erasures=True)
                optimize = True
        finally:
            self._release(optimize)

    def _run_until_synced(self, on_step: Callable[[], None], only_erasures: bool) -> None:
        """Run the loop of `sync_changes`, and keep the lease."""
        with self._context.database.begin_write() as tx:
            schema.require_current(tx)
            cutoff = job_queue.retry_failed_jobs(tx)
            document_locks.request_checks(tx)
        mode = WorkerMode(derivation_kinds=()) if only_erasures else WorkerMode()
        lease_seen_at, next_check_at = time.monotonic(), 0.0
        is_synced = is_verification_requested = False
        while not is_synced:
            if self._stop_event.is_set():
                raise SyncFailed("stopped early.", "It resumes where it left off.")
            had_lease = self._coordinator is not None
            results = self._run_step(mode, verify=not only_erasures)
            _raise_task_error(results)
            if coordinator := self._coordinator:
                lease_seen_at = time.monotonic()
                if coordinator.is_busy and not results and lease_seen_at < next_check_at:
                    continue
                next_check_at = lease_seen_at + _PROGRESS_INTERVAL
                is_synced = coordinator.is_verified and self._is_synced(cutoff, only_erasures)
            elif self._lease.has_other_owner():
                lease_seen_at = time.monotonic()
                if not is_verification_requested:
                    self._lease.request_verification()
                    is_verification_requested = True
                is_verified = only_erasures or not self._lease.is_verification_pending()
                is_synced = is_verified and self._is_synced(cutoff, only_erasures)
            elif self._lease.refusal:
                raise self._lease.refusal
            elif had_lease:
                lease_seen_at = time.monotonic()
            elif time.monotonic() - lease_seen_at > _LOCK_TIMEOUT:
                raise SyncFailed(
                    "another process holds the lock in engine.path, and does not write.",
                    "Read that worker's log, or stop it.",
                )
            on_step()

    def _run_step(self, mode: WorkerMode, verify: bool = False) -> list[TaskResult] | None:
        """Start the work that is due, and wait up to one poll interval for any task to end.

        Return the results of those that ended, or None if it may not write. With `verify`,
        acquiring the lease starts a verification of every index at once.
        """
        if (coordinator := self._renew_lease(mode, verify)) is None:
            self._stop_event.wait(mode.poll_interval * _LEASE_POLL_FACTOR)
            return None
        due = coordinator.poll()
        if not due.is_lease_current:
            # Postgres has restarted, perhaps from a backup, or another worker has taken over.
            self._next_renewal_at = 0
            coordinator.request_verification()
            return coordinator.collect_results(0)
        requested_at = due.verification_requested_at if self._lease.is_leader else None
        if requested_at not in (None, self._verification_requested_at):
            self._verification_requested_at = requested_at
            self._next_renewal_at = 0  # Renewing also deletes obsolete directories.
            coordinator.request_verification()
            return coordinator.collect_results(0)
        if requested_at and coordinator.is_verified:
            self._lease.acknowledge_verification(requested_at)
        coordinator.start_tasks(due)
        return coordinator.collect_results(coordinator.poll_interval)

    def _sleep_if_idle(self, results: list[TaskResult] | None, idle_sleep: IdleSleep) -> bool:
        """Release the lease and sleep if that is due after a step with `results`. Return whether
        it was."""
        if any(result.has_progress for result in results or ()):
            idle_sleep.record_activity()
        if (self._coordinator and self._coordinator.is_busy) or not idle_sleep.is_due():
            return False
        self._release(optimize=True)
        idle_sleep.sleep_disconnected(self._stop_event)
        return True

    def _renew_lease(self, mode: WorkerMode, verify: bool) -> Coordinator | None:
        """Renew the lease when due. Return the coordinator, or None if it may not write."""
        if self._release_thread and self._release_thread.is_alive():
            return None
        if self._coordinator and time.monotonic() < self._next_renewal_at:
            return self._coordinator
        lease, server_started_at = self._lease, self._lease.server_started_at
        if not lease.renew(mode.may_follow):
            self._release(optimize=False)
            return None
        fraction = 1 if lease.is_leader else _FOLLOWER_RENEWAL_FRACTION
        self._next_renewal_at = time.monotonic() + _MAINTENANCE_INTERVAL * fraction
        if self._coordinator is None:
            self._coordinator = Coordinator(self._context, mode, lease.owner, lease.directory_id)
            self._verification_requested_at = None
            if verify:
                self._coordinator.request_verification()
        elif lease.server_started_at != server_started_at:
            self._coordinator.request_verification()
        if lease.is_leader:
            self._coordinator.assume_leadership()
        return self._coordinator

    def _release(self, optimize: bool) -> None:
        """Stop the tasks, and release the lease and the directory's lock.

        A task that waits for an engine is not waited for. Until it ends, the lock stays held, and
        so does the lease unless the lock excludes every other writer.
        """
        if self._release_thread and self._release_thread.is_alive():
            return
        coordinator, self._coordinator = self._coordinator, None
        is_stopped = coordinator is None or coordinator.stop_tasks(_STOP_TIMEOUT, optimize)
        if is_stopped or self._lease.uses_directory:
            self._lease.release_lease()
        if coordinator is None or is_stopped:
            self._lease.release_lock()
            return

        def release_after_tasks() -> None:
            coordinator.stop_tasks(None, optimize=False)
            self._lease.release_lease()
            self._lease.release_lock()

        self._release_thread = threading.Thread(
            target=release_after_tasks, name="sightline-release", daemon=True
        )
        self._release_thread.start()

    def _wait_after_error(self, error: Exception, failure_count: int) -> None:
        if isinstance(error, NotInstalled):
            self._release(optimize=False)
        delay = compute_retry_delay(failure_count)
        self._log_error(f"the worker tries again in {delay:g} s", error)
        self._stop_event.wait(delay)

    def _log_error(self, message: str, error: BaseException) -> None:
        if not self._stop_event.is_set():
            traceback = None if isinstance(error, SightlineError) else error
            log.warning("%s: %s", message, error, exc_info=traceback)

    def _log_follower(self) -> None:
        if refusal := self._lease.refusal:
            log.warning("this worker does not write the embedded indexes: %s", refusal)
        else:
            log.info("another worker holds the lease; this one writes only to engine servers")

    def _is_synced(self, cutoff: datetime, only_erasures: bool) -> bool:
        """Return whether no work up to `cutoff` remains, or raise if all of it keeps failing."""
        with self._context.database.begin_read() as tx:
            items = backlog.list_backlog(tx, cutoff, only_erasures)
        causes = [f"surface.{surface}: {error.rstrip('.')}." for surface, error in items if error]
        if items and len(causes) == len(items):
            raise SyncFailed(" ".join(causes), "Nothing is lost: fix the cause and run it again.")
        return not items

    def _prune_receipts(self) -> None:
        """Delete all receipts of removed versions, since no long-running worker may do it."""
        while True:
            with self._context.database.begin_write() as tx:
                if not index_versions.prune_receipts(tx):
                    return


def _raise_task_error(results: list[TaskResult] | None) -> None:
    for result in results or ():
        if result.error:
            raise result.error
