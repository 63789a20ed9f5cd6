"""Runs named tasks on threads that exist only while their task runs."""

import threading
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import NamedTuple

from sightline.indexing.interrupts import IndexStateChanged, TaskInterrupted
from sightline.postgres.job_queue import compute_backoff

_MAX_RETRY_DELAY = 5.0
_IDLE_DELAY = 0.05  # before a task that made no progress may run again


class TaskKey(NamedTuple):
    """Identifies a task. At most one with each key runs at a time."""

    kind: str
    surface: str | None = None


class RunningTask(NamedTuple):
    thread: threading.Thread
    group: Hashable  # tasks that compete for one resource
    started_at: float


class TaskResult(NamedTuple):
    key: TaskKey
    has_progress: bool
    error: BaseException | None


class TaskPool:
    """Only the thread that created the pool may call its methods.

    A task counts as running until `collect_results` has returned its result, so the caller may use
    the objects of a task that is not running.
    """

    def __init__(self) -> None:
        self.running: dict[TaskKey, RunningTask] = {}
        self._results: SimpleQueue[TaskResult] = SimpleQueue()
        self._failure_counts: dict[TaskKey, int] = {}
        self._ready_at: dict[TaskKey, float] = {}

    def can_start(self, key: TaskKey) -> bool:
        """Return whether `key` is neither running nor backing off."""
        return key not in self.running and time.monotonic() >= self._ready_at.get(key, 0)

    def count_running(self, group: Hashable) -> int:
        return sum(task.group == group for task in self.running.values())

    def start_task(
        self, key: TaskKey, function: Callable[[], bool], group: Hashable = None
    ) -> None:
        """Run `function`, which returns whether it made progress, on a new thread."""

        def run_task() -> None:
            try:
                result = TaskResult(key, function(), None)
            except BaseException as error:
                result = TaskResult(key, isinstance(error, IndexStateChanged), error)
            self._results.put(result)

        # A daemon, so that a request to a hung engine cannot keep the process from exiting.
        thread = threading.Thread(target=run_task, name=f"sightline-{key.kind}", daemon=True)
        thread.start()
        self.running[key] = RunningTask(thread, group, time.monotonic())

    def collect_results(self, timeout: float) -> list[TaskResult]:
        """Wait up to `timeout` seconds for a task to end, and return the results of all that have.

        A task that failed, or made no progress, backs off.
        """
        results = []
        with suppress(Empty):
            results.append(self._results.get(timeout=timeout))
            while True:
                results.append(self._results.get_nowait())
        for key, has_progress, error in results:
            del self.running[key]
            failure_count = self._failure_counts.pop(key, 0) + 1
            delay = 0 if has_progress else _IDLE_DELAY
            if error and not isinstance(error, TaskInterrupted):
                self._failure_counts[key] = failure_count
                delay = compute_retry_delay(failure_count)
            self._ready_at[key] = time.monotonic() + delay
        return results


def compute_retry_delay(failure_count: int) -> float:
    """Return the seconds before the worker retries a step that has failed `failure_count` times."""
    return min(_MAX_RETRY_DELAY, compute_backoff(failure_count))
