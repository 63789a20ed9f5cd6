"""Chooses which surfaces get a thread, and which keep their writers open."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

from sightline.indexing.surface_indexer import SurfaceIndexer, SurfaceWork
from sightline.indexing.task_pool import TaskKey, TaskPool
from sightline.postgres.index_versions import IndexRecord

# Indexing mostly holds the GIL, so more than two short tasks at once gain nothing. A task that
# outlasts `_SLOW_TASK_SECONDS` no longer counts, so a slow surface delays another by no more.
_MAX_SHORT_TASKS = 2
_SLOW_TASK_SECONDS = 0.2
# Of surfaces that use the same engines. It bounds the threads that one hung engine can hold.
_MAX_TASKS_PER_ENGINE = 8
# A surface with live changes or erasures goes before a backfill that has waited for less than this.
_URGENT_PRIORITY_SECONDS = 10.0
# An open writer of the embedded engine has seven threads and several megabytes.
_MAX_IDLE_WRITERS = 3
_WRITER_IDLE_TIMEOUT = 30.0


class SurfaceScheduler:
    """Starts a `surface` task in `pool` for each surface that has work, within the limits above."""

    def __init__(self, pool: TaskPool, create_indexer: Callable[[str], SurfaceIndexer]) -> None:
        self._pool = pool
        self._create_indexer = create_indexer
        self._indexers: dict[str, SurfaceIndexer] = {}
        self._waiting_since: dict[str, float] = {}
        self._last_used_at: dict[str, float] = {}  # of the surfaces with an open writer
        self._names_in_use: dict[str, frozenset[str]] = {}

    @property
    def names_in_use(self) -> frozenset[str]:
        """The indexes that have an open writer, or that a running task may open."""
        return frozenset().union(*self._names_in_use.values())

    def start_tasks(
        self,
        due: Mapping[str, SurfaceWork],
        urgent_surfaces: set[str],
        versions: Mapping[str, Sequence[IndexRecord]],
    ) -> list[str]:
        """Start as much of the `due` work as the limits allow, and return the surfaces started.

        A running backfill of one of `urgent_surfaces` is preempted.
        """
        for surface in urgent_surfaces & self._indexers.keys():
            self._indexers[surface].preemption.set()
        now = time.monotonic()
        self._close_idle_writers(now)
        self._waiting_since = {
            surface: self._waiting_since.get(surface, now)
            for surface in due
            if self._pool.can_start(TaskKey("surface", surface))
        }

        def get_priority(surface: str) -> float:
            bonus = _URGENT_PRIORITY_SECONDS if surface in urgent_surfaces else 0
            return self._waiting_since[surface] - bonus

        started = []
        for surface in sorted(self._waiting_since, key=get_priority):
            if self._count_short_tasks(now) >= _MAX_SHORT_TASKS:
                break
            current = versions.get(surface, ())
            engines = frozenset(e for index in current for e in index.definition.endpoints)
            if self._pool.count_running(engines) >= _MAX_TASKS_PER_ENGINE:
                continue
            if surface not in self._indexers:
                self._indexers[surface] = self._create_indexer(surface)
            indexer = self._indexers[surface]
            indexer.preemption.clear()
            names = frozenset(index.name for index in current)
            self._names_in_use[surface] = indexer.open_indexes.open_names | names
            task = partial(indexer.run_batch, current, due[surface])
            self._pool.start_task(TaskKey("surface", surface), task, engines)
            del self._waiting_since[surface]
            started.append(surface)
        return started

    def finish_task(self, surface: str, has_progress: bool) -> None:
        """Record which writers the task of `surface` has left open."""
        if open_names := self._indexers[surface].open_indexes.open_names:
            self._names_in_use[surface] = open_names
            if has_progress or surface not in self._last_used_at:
                self._last_used_at[surface] = time.monotonic()
        else:
            self._names_in_use.pop(surface, None)
            self._last_used_at.pop(surface, None)

    def close_writers(self, optimize: bool, skipped_surfaces: Iterable[str | None] = ()) -> None:
        """Close the writers of every surface except `skipped_surfaces`, whose tasks are running."""
        for surface in self._indexers.keys() - set(skipped_surfaces):
            self._indexers[surface].open_indexes.close(optimize)

    def _count_short_tasks(self, now: float) -> int:
        return sum(
            key.kind == "surface" and now - task.started_at < _SLOW_TASK_SECONDS
            for key, task in self._pool.running.items()
        )

    def _close_idle_writers(self, now: float) -> None:
        """Start a task that closes each writer that is idle for too long, or one too many."""
        idle = [s for s in self._last_used_at if TaskKey("surface", s) not in self._pool.running]
        idle.sort(key=self._last_used_at.__getitem__, reverse=True)
        for rank, surface in enumerate(idle):
            if (
                rank >= _MAX_IDLE_WRITERS
                or now - self._last_used_at[surface] > _WRITER_IDLE_TIMEOUT
            ):
                task = partial(_close_writers, self._indexers[surface])
                self._pool.start_task(TaskKey("surface", surface), task)


def _close_writers(indexer: SurfaceIndexer) -> bool:
    indexer.open_indexes.close(optimize=True)
    return True
