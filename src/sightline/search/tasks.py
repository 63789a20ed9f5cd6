"""Runs a search's blocking work so that a slow surface or embedder cannot delay the others.

Tasks run in sequence on one helper thread, which avoids contention for the GIL. Threads are added
only while all existing ones are stalled, and they exit with the search.
"""

import threading
import time
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any, TypeVar

KeyT = TypeVar("KeyT", bound=Hashable)
T = TypeVar("T")

_POLL_INTERVAL = 0.05
_STALL_SECONDS = 0.025
_THREAD_GROWTH_FACTOR = 4
_MAX_THREADS = 32
# A thread with this fraction of a processor is computing, and not blocked. It is low because the
# thread may share the GIL or the machine with many others.
_MIN_COMPUTING_LOAD = 0.01
# The weight of computing in a task's delay, which allows for a cold cache or a busy machine.
_COMPUTING_WEIGHT = 1 / 3


class TaskTimeout(Exception):
    """A task was abandoned because other results were waiting for it."""

    def __init__(self) -> None:
        super().__init__("it delayed other surfaces for longer than limits.slow_surface_seconds.")


class _CpuMonitor:
    """Lets another thread measure for how long the thread that created it has been computing."""

    def __init__(self) -> None:
        self._clock_id = time.pthread_getcpuclockid(threading.get_ident())
        self._sample = monotonic(), time.clock_gettime(self._clock_id)

    def measure_computing_seconds(self) -> float:
        """Return the seconds since the previous sample, or 0 if the thread was blocked in them."""
        (previous_time, previous_cpu_time), now = self._sample, monotonic()
        if (elapsed := now - previous_time) < _POLL_INTERVAL:
            return 0
        self._sample = now, (cpu_time := time.clock_gettime(self._clock_id))
        return elapsed if cpu_time - previous_cpu_time >= _MIN_COMPUTING_LOAD * elapsed else 0


@dataclass(eq=False)
class _Task:
    key: Hashable
    function: Callable[[], Any]
    tolerated_errors: tuple[type[Exception], ...]
    started_at: float | None = None
    finished_at: float | None = None
    result: Any = None
    error: Any = None
    is_abandoned: bool = False
    excluded_seconds: float = 0  # not counted in its delay
    cpu_monitor: _CpuMonitor | None = None


class TaskRunner:
    """Runs the tasks of one search. Call `run_tasks` and `close` on the thread that created it.

    `timeout` is the total time for which the tasks of one key may delay other results.
    """

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._owner_id = threading.get_ident()
        self._queue: SimpleQueue[_Task | None] = SimpleQueue()
        # Calls for the owner thread to make. None only wakes it.
        self._calls: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._running: set[_Task] = set()
        self._thread_count = 0
        self._delay_by_key: dict[Hashable, float] = {}
        self._abandoned_keys: set[Hashable] = set()
        self._call_seconds = 0.0
        self._is_closed = False
        self._lock = threading.Lock()

    def run_tasks(
        self,
        functions: Mapping[KeyT, Callable[[], T]],
        tolerated_errors: tuple[type[Exception], ...],
        has_other_results: bool = False,
    ) -> dict[KeyT, T | Exception]:
        """Return each function's result, or its tolerated error, or a `TaskTimeout`.

        Any other error is raised at once. The timeout starts with the first success, or at once if
        `has_other_results`. A single function that delays nothing runs on the calling thread.
        """
        if len(functions) == 1 and not has_other_results:
            [(key, function)] = functions.items()
            try:
                return {key: function()}
            except tolerated_errors as error:
                return {key: error}
        tasks = [_Task(key, function, tolerated_errors) for key, function in functions.items()]
        if tasks:
            needs_thread = len(self._running) == self._thread_count
            for task in tasks:
                self._queue.put(task)
            if needs_thread:
                self._add_threads(1)
            self._wait_for_tasks(tasks, self._get_time() if has_other_results else None)
        return {
            key: TaskTimeout() if task.is_abandoned else task.error or task.result
            for key, task in zip(functions, tasks, strict=True)
        }

    def is_abandoned(self, key: Hashable) -> bool:
        """Return whether the result of the task with `key` will be ignored."""
        return self._is_closed or key in self._abandoned_keys

    def exclude_time(self, key: Hashable, seconds: float) -> None:
        """Do not count the last `seconds` of the running task with `key`. Thread-safe."""
        for task in list(self._running):
            if task.key == key:
                self._add_excluded_time(task, seconds)

    def call_on_owner(self, function: Callable[[], T]) -> T:
        """Call `function` on the thread that started the search, which has its thread-locals."""
        if threading.get_ident() == self._owner_id:
            return function()
        future: Future[T] = Future()
        with self._lock:
            if self._is_closed:
                raise TaskTimeout
            self._calls.put((function, future))
        return future.result()

    def close(self) -> None:
        """Make each thread exit after its current task, without waiting for it."""
        with self._lock:
            self._is_closed = True
        for _ in range(self._thread_count):
            self._queue.put(None)
        while not self._calls.empty():
            if call := self._calls.get():
                call[1].set_exception(TaskTimeout())

    def _wait_for_tasks(self, tasks: list[_Task], waiting_since: float | None) -> None:
        """Return once every task has finished or been abandoned."""
        pending = tasks
        while pending:
            self._serve_call()
            for task in pending:
                if waiting_since is None:
                    task.excluded_seconds = 0  # No delay has been counted yet either.
                if cpu_monitor := task.cpu_monitor:
                    seconds = cpu_monitor.measure_computing_seconds()
                    self._add_excluded_time(task, seconds * (1 - _COMPUTING_WEIGHT))
            finished = [task for task in pending if task.finished_at is not None]
            _raise_fatal_error(finished)
            if waiting_since is None:
                success_times = (task.finished_at for task in finished if task.error is None)
                waiting_since = min(filter(None, success_times), default=None)
            if waiting_since is not None:
                for task in finished:
                    self._delay_by_key[task.key] = self._compute_delay(task, waiting_since)
            finished_set = set(finished)
            pending = [task for task in pending if task not in finished_set]
            if pending and waiting_since is not None:
                pending = self._abandon_slow_tasks(pending, waiting_since)
            if pending:
                self._add_threads_if_stalled()

    def _add_excluded_time(self, task: _Task, seconds: float) -> None:
        with self._lock:
            task.excluded_seconds += seconds

    def _serve_call(self) -> None:
        """Wait up to `_POLL_INTERVAL` for a task to finish or for `call_on_owner`."""
        with suppress(Empty):
            if call := self._calls.get(timeout=_POLL_INTERVAL):
                function, future = call
                started_at = monotonic()
                try:
                    future.set_result(function())
                except BaseException as error:
                    future.set_exception(error)
                    raise
                finally:
                    self._call_seconds += monotonic() - started_at

    def _abandon_slow_tasks(self, pending: list[_Task], waiting_since: float) -> list[_Task]:
        """Abandon the tasks that have used up the timeout, and return the others."""
        for task in pending:
            task.is_abandoned = self._compute_delay(task, waiting_since) >= self._timeout
        running = list(self._running)
        has_no_thread = len(running) == self._thread_count >= _MAX_THREADS and all(
            task.is_abandoned for task in running
        )
        for task in pending:
            if has_no_thread and task.started_at is None:
                task.is_abandoned = True
            if task.is_abandoned:
                self._abandoned_keys.add(task.key)
        return [task for task in pending if not task.is_abandoned]

    def _compute_delay(self, task: _Task, waiting_since: float) -> float:
        """Return how long `task` and the earlier tasks of its key have delayed other results."""
        if task.started_at is None:
            return 0
        delay = (task.finished_at or self._get_time()) - max(task.started_at, waiting_since)
        return self._delay_by_key.get(task.key, 0) + max(delay - task.excluded_seconds, 0)

    def _add_threads_if_stalled(self) -> None:
        stalled_before = self._get_time() - _STALL_SECONDS
        stalled_count = sum((task.started_at or 0) < stalled_before for task in list(self._running))
        if stalled_count == self._thread_count:
            target_count = min(_THREAD_GROWTH_FACTOR * self._thread_count, _MAX_THREADS)
            self._add_threads(min(target_count - self._thread_count, self._queue.qsize()))

    def _add_threads(self, count: int) -> None:
        # A thread that is blocked in an unresponsive engine must not delay the process's exit.
        for _ in range(count):
            threading.Thread(
                target=copy_context().run,
                args=[self._process_queue],
                name="sightline-surface",
                daemon=True,
            ).start()
            self._thread_count += 1

    def _process_queue(self) -> None:
        while task := self._queue.get():
            if not self.is_abandoned(task.key):
                if hasattr(time, "pthread_getcpuclockid"):  # macOS lacks it.
                    task.cpu_monitor = _CpuMonitor()
                self._execute_task(task)
                task.cpu_monitor = None
                # Waking the owner after every task would make both threads contend for the GIL.
                if task.error or self._queue.empty():
                    self._calls.put(None)

    def _execute_task(self, task: _Task) -> None:
        task.started_at = self._get_time()
        self._running.add(task)
        try:
            task.result = task.function()
        except BaseException as error:
            task.error = error
        self._running.discard(task)
        task.finished_at = self._get_time()

    def _get_time(self) -> float:
        """Return a monotonic time that excludes the calls of `call_on_owner`."""
        return monotonic() - self._call_seconds


def _raise_fatal_error(tasks: list[_Task]) -> None:
    for task in tasks:
        if task.error and not isinstance(task.error, task.tolerated_errors):
            raise task.error
