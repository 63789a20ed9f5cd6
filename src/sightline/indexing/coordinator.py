"""Polls Postgres for due work, and starts it as tasks.

The coordinator's own thread never calls an engine or reads an application's table, so no slow
surface, source, engine or embedder can delay another surface. A follower runs the jobs and erasures
of the surfaces that allow concurrent writers, and leaves everything else to the leader.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial

from sightline.config.files import Files
from sightline.config.settings import Limits, Upkeep
from sightline.deadline import Deadline
from sightline.engines.registry import EngineRegistry
from sightline.indexing import maintenance, tombstones
from sightline.indexing.derivation_jobs import DerivationJobs
from sightline.indexing.document_locks import list_concurrent_ids
from sightline.indexing.interrupts import TaskInterrupted
from sightline.indexing.leased_database import LeasedDatabase
from sightline.indexing.open_indexes import OpenIndexes
from sightline.indexing.surface_indexer import SurfaceIndexer, SurfaceWork
from sightline.indexing.surface_scheduler import SurfaceScheduler
from sightline.indexing.sweeper import IndexSweeper
from sightline.indexing.task_pool import TaskKey, TaskPool, TaskResult
from sightline.indexing.tombstones import TombstoneWriter
from sightline.indexing.verification import VerificationRound
from sightline.indexing.versions import VersionValidator
from sightline.postgres import (
    backlog,
    erasure_queue,
    index_versions,
    job_queue,
    schema,
    version_lifecycle,
)
from sightline.postgres.backlog import DueWork
from sightline.postgres.database import Database
from sightline.postgres.index_versions import IndexRecord
from sightline.postgres.job_queue import DerivationKind

# With more surfaces than this, periodic work is spaced out in proportion, so its cost is constant.
_SURFACES_PER_INTERVAL = 25
_MAX_DERIVATION_TASKS = 4  # of each kind
# Each uses three connections, and keeps the GIL busy. Further backfills run one job at a time.
_MAX_BACKFILL_PIPELINES = 2
# Each poll costs half a millisecond and takes the GIL, so polls are less frequent once no task has
# finished any work for a while: the worker is idle, or busy with a backfill.
_SLOW_POLL_AFTER_SECONDS = 3.0
_SLOW_POLL_FACTOR = 2
# Completing rules may read every open entry with no key, so it gets a fifth of the time at most.
_RULE_COMPLETION_DELAY_FACTOR = 4

_MAINTENANCE, _SWEEP = TaskKey("maintenance"), TaskKey("sweep")


@dataclass(frozen=True)
class WorkerContext:
    """The dependencies and settings of a worker."""

    database: Database
    engines: EngineRegistry
    limits: Limits
    maintenance_settings: Upkeep
    files: Files
    validate_version: VersionValidator
    maintenance_interval: float


@dataclass(frozen=True)
class WorkerMode:
    """Which optional work a worker does, and how often it looks for work."""

    # The worker polls, since NOTIFY would serialize the application's commits on a global lock.
    poll_interval: float = 0.05
    derivation_kinds: tuple[DerivationKind, ...] = ("extract", "embed")
    runs_scheduled_tasks: bool = False  # periodic audits, scrubs and pruning
    manages_indexes: bool = True  # verifies idle indexes, and replaces lost ones
    may_follow: bool = False  # writes under document locks while another worker is the leader


class Coordinator:
    """Lives for one registration of `worker_id`, and is used by one thread."""

    def __init__(
        self, context: WorkerContext, mode: WorkerMode, worker_id: str, directory_id: str | None
    ) -> None:
        self._context = context
        self._mode = mode
        self._database = LeasedDatabase(context.database, worker_id, threading.Event())
        self._pool = TaskPool()
        self._surfaces = SurfaceScheduler(self._pool, self._create_indexer)
        self._sweeper = IndexSweeper(self._database, context.engines, directory_id)
        self._derivation_jobs = DerivationJobs(self._database, context.limits, context.files)
        self._tombstone_writer = TombstoneWriter(self._database)
        self._pipeline_slots = threading.Semaphore(_MAX_BACKFILL_PIPELINES)
        self._last_progress_at = time.monotonic()
        self._verification = VerificationRound()
        self._versions: dict[int, IndexRecord] = {}
        self._versions_by_surface: dict[str, list[IndexRecord]] = {}
        self._derivation_started_at: dict[TaskKey, float] = {}
        self._polls_until_catalog = 0
        self._next_maintenance_at = self._next_rule_completion_at = 0.0
        self._is_round_requested = False

    @property
    def is_busy(self) -> bool:
        return bool(self._pool.running)

    @property
    def is_verified(self) -> bool:
        """Whether every check since the last `request_verification` has run."""
        return not self._is_round_requested and self._verification.is_complete

    @property
    def poll_interval(self) -> float:
        """The seconds to wait for a task to end before the next poll."""
        is_quiet = time.monotonic() - self._last_progress_at > _SLOW_POLL_AFTER_SECONDS
        return self._mode.poll_interval * (_SLOW_POLL_FACTOR if is_quiet else 1)

    def assume_leadership(self) -> None:
        """Take on the leader's duties, since this worker holds the lease."""
        if not self._database.is_leader:
            self._database.is_leader = True
            self._next_maintenance_at = 0

    def request_verification(self) -> None:
        """Verify every index, run maintenance and sweep the engines, all without pacing."""
        self._is_round_requested = True

    def poll(self) -> DueWork:
        """Dispatch the outbox, and return the work that is due."""
        due = self._poll_queues()
        is_writer = self._database.is_leader or self._database.uses_document_locks
        if due.has_changes and due.is_lease_current and is_writer:
            with self._context.database.begin_write() as tx:
                schema.lock_shared(tx)
                job_queue.dispatch_outbox(tx)
            due = self._poll_queues()
        return due

    def start_tasks(self, due: DueWork) -> None:
        """Start the tasks for `due`, and the periodic ones."""
        if self._is_round_requested or time.monotonic() >= self._next_maintenance_at:
            self._start_round()
        self._polls_until_catalog -= 1
        due_ids = {
            *due.job_index_ids,
            *due.extract_index_ids,
            *due.embed_index_ids,
            *due.check_index_ids,
        }
        if self._polls_until_catalog <= 0 or not due_ids <= self._versions.keys():
            self._poll_catalog()
        self._start_surface_tasks(due)
        self._start_derivation_tasks("extract", due.extract_index_ids)
        self._start_derivation_tasks("embed", due.embed_index_ids)
        if not self._database.is_leader:
            return
        self._start_periodic_tasks()
        if due.has_propagate_tasks:
            self._start_task(TaskKey("propagate"), self._propagate_rules)
        if due.has_open_rules and time.monotonic() >= self._next_rule_completion_at:
            self._start_task(TaskKey("rules"), self._complete_rules)

    def collect_results(self, timeout: float) -> list[TaskResult]:
        """Wait up to `timeout` seconds for tasks to end, and return their results.

        An interruption is not reported as an error.
        """
        running = dict(self._pool.running)
        results = self._pool.collect_results(timeout)
        now = time.monotonic()
        for key, has_progress, error in results:
            self._verification.finish_check(key, succeeded=error is None)
            if has_progress:
                self._polls_until_catalog = 0
                self._last_progress_at = now
            if key.kind == "surface" and key.surface is not None:
                had_obsolete_writers = self._has_obsolete_writers()
                self._surfaces.finish_task(key.surface, has_progress)
                if had_obsolete_writers and not self._has_obsolete_writers():
                    self._verification.add_checks([_SWEEP])
            elif key.kind == "rules" and not has_progress:
                duration = now - running[key].started_at
                self._next_rule_completion_at = now + duration * _RULE_COMPLETION_DELAY_FACTOR
        return [
            result._replace(error=None) if isinstance(result.error, TaskInterrupted) else result
            for result in results
        ]

    def stop_tasks(self, timeout: float | None, optimize: bool) -> bool:
        """Interrupt the tasks, and close the writers of those that end within `timeout` seconds.

        `optimize` waits for segment merges. Return False if a task may still write to an engine.
        """
        self._database.stop_event.set()
        deadline = None if timeout is None else Deadline(timeout)
        for key, task in self._pool.running.items():
            # A derivation task writes to no engine, and an embedder may hang.
            if deadline or key.kind in ("surface", "sweep"):
                task.thread.join(deadline.remaining if deadline else None)
        alive = [
            key
            for key, task in self._pool.running.items()
            if task.thread.is_alive() and key.kind in ("surface", "sweep")
        ]
        self._surfaces.close_writers(optimize, [key.surface for key in alive])
        return not alive

    def _poll_queues(self) -> DueWork:
        with self._context.database.begin_read() as tx:
            return backlog.poll_queues(tx, self._database.worker_id, self._database.is_leader)

    def _start_round(self) -> None:
        """Schedule maintenance, a sweep and the verification of every surface."""
        self._load_versions()
        checks = [_MAINTENANCE, _SWEEP]
        if self._mode.manages_indexes:
            checks += [TaskKey("surface", surface) for surface in self._versions_by_surface]
        if self._is_round_requested:
            self._verification.require_checks(checks)
        else:
            self._verification.add_checks(checks)
        self._is_round_requested = False
        interval = self._context.maintenance_interval * self._get_spacing_factor()
        self._next_maintenance_at = time.monotonic() + interval

    def _get_spacing_factor(self) -> float:
        return max(1.0, len(self._versions_by_surface) / _SURFACES_PER_INTERVAL)

    def _poll_catalog(self) -> None:
        """Reload the index versions if they have changed, and react to a moved table."""
        self._polls_until_catalog = int(self._get_spacing_factor())
        with self._context.database.begin_read() as tx:
            catalog = backlog.poll_catalog(tx)
        if catalog.version_tags != [index.version_tag for index in self._versions.values()]:
            self._load_versions()
        if catalog.has_missing_table and self._database.is_leader:
            relocate = partial(maintenance.relocate_trigger_functions, self._database)
            self._start_task(TaskKey("relocate"), relocate)

    def _load_versions(self) -> None:
        """Read the index versions, and schedule the cleanup of those that were removed."""
        with self._context.database.begin_write() as tx:
            current = {index.id: index for index in index_versions.list_versions(tx)}
        if current.keys() != self._versions.keys():
            removed = [index for index in self._versions.values() if index.id not in current]
            # A surface's task closes the writers of its removed versions.
            self._verification.add_checks(
                [_SWEEP, *(TaskKey("surface", i.surface) for i in removed)]
            )
        by_surface = defaultdict(list)
        for index in current.values():
            by_surface[index.surface].append(index)
        self._versions, self._versions_by_surface = current, dict(by_surface)
        self._database.uses_document_locks |= bool(list_concurrent_ids(list(current.values())))

    def _may_write(self, surface: str | None) -> bool:
        """Return whether this worker may write every version of `surface`."""
        versions = self._versions_by_surface.get(surface or "", [])
        return self._database.is_leader or len(list_concurrent_ids(versions)) == len(versions)

    def _has_obsolete_writers(self) -> bool:
        return not self._surfaces.names_in_use <= {index.name for index in self._versions.values()}

    def _start_periodic_tasks(self) -> None:
        if self._verification.is_due(_MAINTENANCE):
            task = partial(
                maintenance.run_maintenance,
                self._context.database,
                self._context.maintenance_settings,
                self._mode.runs_scheduled_tasks,
            )
            if self._start_task(_MAINTENANCE, task):
                self._verification.start_check(_MAINTENANCE)
        if self._verification.is_due(_SWEEP):
            versions = list(self._versions.values())
            task = partial(self._sweeper.sweep, versions, self._surfaces.names_in_use)
            if self._start_task(_SWEEP, task):
                self._verification.start_check(_SWEEP)

    def _start_surface_tasks(self, due: DueWork) -> None:
        job_surfaces = self._get_surfaces(due.job_index_ids)
        check_surfaces = self._get_surfaces(due.check_index_ids)
        built_surfaces = self._find_built_surfaces() if self._database.is_leader else set()
        surfaces = job_surfaces | check_surfaces | built_surfaces
        surfaces.update(due.erasure_surfaces, due.match_task_surfaces)
        surfaces |= self._verification.select_surfaces(
            lambda key: self._pool.can_start(key) and self._may_write(key.surface)
        )
        work = {
            surface: SurfaceWork(
                has_match_tasks=surface in due.match_task_surfaces,
                has_erasures=surface in due.erasure_surfaces,
                has_jobs=surface in job_surfaces,
                has_abandoned_locks=surface in check_surfaces,
                has_finished_build=surface in built_surfaces,
                needs_verification=self._verification.is_due(TaskKey("surface", surface)),
            )
            for surface in filter(self._may_write, surfaces)
        }
        urgent_surfaces = self._get_surfaces(due.urgent_index_ids)
        urgent_surfaces.update(due.erasure_surfaces, due.match_task_surfaces)
        for surface in self._surfaces.start_tasks(work, urgent_surfaces, self._versions_by_surface):
            self._verification.start_check(TaskKey("surface", surface))

    def _find_built_surfaces(self) -> set[str]:
        """Return the surfaces whose building version has no backlog."""
        if not any(index.role == "building" for index in self._versions.values()):
            return set()
        with self._context.database.begin_read() as tx:
            return self._get_surfaces(version_lifecycle.list_finished_builds(tx))

    def _get_surfaces(self, index_ids: Collection[int]) -> set[str]:
        return {self._versions[i].surface for i in index_ids if i in self._versions}

    def _start_derivation_tasks(self, kind: DerivationKind, index_ids: list[int]) -> None:
        """Start a job of `kind` for each surface of `index_ids`, least recently served first."""
        if kind not in self._mode.derivation_kinds:
            return
        surfaces = filter(self._may_write, self._get_surfaces(index_ids))
        started_at = self._derivation_started_at
        for surface in sorted(surfaces, key=lambda name: started_at.get(TaskKey(kind, name), 0)):
            key = TaskKey(kind, surface)
            if self._pool.can_start(key) and self._pool.count_running(kind) < _MAX_DERIVATION_TASKS:
                versions = self._versions_by_surface[surface]
                task = partial(self._derivation_jobs.run_next_job, kind, versions)
                self._pool.start_task(key, task, kind)
                started_at[key] = time.monotonic()

    def _start_task(self, key: TaskKey, function: Callable[[], bool]) -> bool:
        """Start `function` unless `key` is running or backing off. Return whether it started."""
        if can_start := self._pool.can_start(key):
            self._pool.start_task(key, function)
        return can_start

    def _propagate_rules(self) -> bool:
        with self._database.begin_write() as tx:
            return tombstones.run_tasks(tx, kind="propagate")

    def _complete_rules(self) -> bool:
        with self._database.begin_write() as tx:
            return erasure_queue.complete_rules(tx)

    def _create_indexer(self, surface: str) -> SurfaceIndexer:
        context = self._context
        open_indexes = OpenIndexes(
            self._database,
            context.engines,
            context.limits.document_characters,
            rebuilds_lost_indexes=self._mode.manages_indexes,
        )
        return SurfaceIndexer(
            surface,
            self._database,
            open_indexes,
            self._tombstone_writer,
            context.validate_version,
            self._pipeline_slots,
        )
