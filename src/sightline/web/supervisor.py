"""Serves the API from several processes, and replaces any that exits."""

import logging
import multiprocessing
import os
import signal
import socket
import threading
import time
from collections.abc import Callable
from multiprocessing.process import BaseProcess

from fastapi import FastAPI
from loky import cpu_count

from sightline.deadline import Deadline
from sightline.errors import ServerStopped
from sightline.search.metrics import MULTIPROCESS_VARIABLE
from sightline.web import server
from sightline.web.shared_state import SharedState, create_shared_state

ApiFactory = Callable[[SharedState], FastAPI]

# With full search and engine pools in each, and the worker's pool, this many processes use 90 of
# the 100 connections that Postgres allows by default.
MAX_DEFAULT_PROCESSES = 4
_POLL_INTERVAL = 0.2
# A process that exits within this many seconds of its start counts as a failed start.
_MIN_UPTIME = 30.0
_MAX_FAILED_STARTS = 4
_MAX_RESTART_DELAY = 30.0
_STOP_TIMEOUT = server.SHUTDOWN_TIMEOUT + 2

log = logging.getLogger("sightline")


def get_default_process_count() -> int:
    """Return the cores that CPU affinity and cgroup quotas allow, up to `MAX_DEFAULT_PROCESSES`."""
    return min(int(cpu_count()), MAX_DEFAULT_PROCESSES)


def serve_in_processes(
    api_factory: ApiFactory, listener: socket.socket, process_count: int
) -> None:
    """Serve `listener` from `process_count` child processes, until interrupted.

    Each child unpickles and calls `api_factory`. It must hold the declarations and not read them
    from a file, or a replacement could apply other access rules than its siblings on the port.

    Raises:
        ServerStopped: Every child has repeatedly failed to start.
    """
    with create_shared_state() as state:
        os.environ[MULTIPROCESS_VARIABLE] = str(state.directory)  # The children inherit it.
        state.record_pid("supervisor", os.getpid())
        children = [
            _SupervisedProcess(f"server-{number}", api_factory, listener, state)
            for number in range(1, process_count + 1)
        ]
        try:
            while not all(child.is_crash_looping for child in children):
                for child in children:
                    child.ensure_running()
                time.sleep(_POLL_INTERVAL)
            raise ServerStopped(
                f"all {process_count} serving processes failed to start "
                f"{_MAX_FAILED_STARTS} times in a row.",
                "The log gives the cause.",
            )
        finally:
            listener.close()
            _stop_processes([child.process for child in children if child.process])


class _SupervisedProcess:
    """One serving process and its replacements, with exponential backoff after failed starts."""

    def __init__(
        self, name: str, api_factory: ApiFactory, listener: socket.socket, state: SharedState
    ) -> None:
        self.process: BaseProcess | None = None
        self._name = name
        self._state = state
        self._arguments = api_factory, listener, state
        self._failed_start_count = 0
        self._startup_period = Deadline(0)
        self._restart_delay = Deadline(0)

    @property
    def is_crash_looping(self) -> bool:
        return self.process is None and self._failed_start_count >= _MAX_FAILED_STARTS

    def ensure_running(self) -> None:
        """Reap the process if it has exited, and start another once the backoff has elapsed."""
        if self.process and not self.process.is_alive():
            cause = f"pid {self.process.pid} exited with status {self.process.exitcode}"
            self.process.close()
            self._schedule_restart(cause)
        if self.process is None and self._restart_delay.is_expired:
            self._start_process()

    def _start_process(self) -> None:
        self._startup_period = Deadline(_MIN_UPTIME)
        process = multiprocessing.get_context("spawn").Process(
            target=_run_child, args=self._arguments, name=self._name
        )
        try:
            process.start()
            self.process = process
            self._state.record_pid(self._name, process.pid or 0)
        except OSError as error:
            if self.process:
                log.warning("%s: cannot record its pid: %s.", self._name, error)
            else:
                self._schedule_restart(f"cannot start: {error}")

    def _schedule_restart(self, cause: str) -> None:
        self.process = None
        failed_start = not self._startup_period.is_expired
        self._failed_start_count = self._failed_start_count + 1 if failed_start else 0
        delay = min(2**self._failed_start_count // 2, _MAX_RESTART_DELAY)
        self._restart_delay = Deadline(delay)
        log.error("%s: %s; restarting in %g s.", self._name, cause, delay)


def _stop_processes(processes: list[BaseProcess]) -> None:
    """Send SIGTERM to `processes`, and SIGKILL to any that outlasts the graceful shutdown."""
    for process in processes:
        process.terminate()
    deadline = Deadline(_STOP_TIMEOUT)
    for process in processes:
        process.join(deadline.remaining)
        process.kill()
        process.join()


def _run_child(api_factory: ApiFactory, listener: socket.socket, state: SharedState) -> None:
    """Serve `listener` in a child process."""
    os.setsid()  # Signals from the terminal go only to the supervisor, which forwards them.
    threading.Thread(target=_stop_with_parent, args=[state], daemon=True).start()
    server.serve(api_factory(state), listener)


def _stop_with_parent(state: SharedState) -> None:
    """Exit if the supervisor is killed. An orphan would keep the port and serve with no worker."""
    if parent := multiprocessing.parent_process():
        parent.join()
        state.delete()
        os.kill(os.getpid(), signal.SIGTERM)
