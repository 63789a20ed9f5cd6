"""Runs one extraction task in a child process, with limits on its time and memory."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO, Any

from sightline.content.passages import UnreadableContent
from sightline.deadline import Deadline
from sightline.errors import BadConfig, ServiceUnavailable

# Every wait is this short, so that an expired deadline or a stop event is noticed.
POLL_INTERVAL = 0.05
# The errors that a task passes to the parent process.
TASK_ERRORS = (UnreadableContent, BadConfig, ServiceUnavailable)

_INHERITED_VARIABLES = ("PATH", "LD_LIBRARY_PATH", "PYTHONHOME", "OMP_NUM_THREADS")
_NETWORK_VARIABLES = (
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
)
_EXTERNAL_SIGNAL_STATUSES = (-signal.SIGKILL, -signal.SIGTERM, -signal.SIGHUP)


class Interrupted(Exception):
    """The caller set its stop event. The content is not at fault."""


class TaskDeadline:
    """A deadline that also ends when `stop` is set. Callers check it every `POLL_INTERVAL`."""

    def __init__(self, stop: threading.Event, timeout: float, timeout_error: Exception) -> None:
        self._stop = stop
        self._deadline = Deadline(timeout)
        self._timeout_error = timeout_error

    def check(self) -> None:
        """Raise `Interrupted` if `stop` is set, or `timeout_error` if the deadline has expired."""
        raise_if_stopped(self._stop)
        if self._deadline.is_expired:
            raise self._timeout_error


def raise_if_stopped(stop: threading.Event) -> None:
    if stop.is_set():
        raise Interrupted


def get_network_variables() -> dict[str, str]:
    """Return the proxy and certificate environment variables, for tasks that use the network."""
    return {name: value for name, value in os.environ.items() if name.upper() in _NETWORK_VARIABLES}


def run_task(
    task: str,
    arguments: Mapping[str, Any],
    *,
    deadline: TaskDeadline,
    crash_error: Exception,
    memory_megabytes: int | None,
    files: Sequence[IO[bytes]] = (),
    variables: Mapping[str, str] | None = None,
) -> Any:
    """Call `task` ("module:function" in this package) with `files` and `arguments`.

    Returns its JSON result, or raises its error if that is one of `TASK_ERRORS`. Any other failure
    of the task raises `crash_error`. `variables` extend the child's minimal environment.
    """
    deadline.check()
    with tempfile.TemporaryFile() as result_file:
        descriptors = [file.fileno() for file in (result_file, *files)]
        request = {
            "task": task,
            "arguments": arguments,
            "files": descriptors,
            "memory": memory_megabytes,
        }
        exit_status = _run_child(json.dumps(request), descriptors, variables or {}, deadline)
        if exit_status in _EXTERNAL_SIGNAL_STATUSES:
            name = signal.Signals(-exit_status).name
            raise ServiceUnavailable(f"the extraction process was killed by {name}.")
        if exit_status == os.EX_IOERR or not os.fstat(result_file.fileno()).st_size:
            raise ServiceUnavailable(
                "the extraction process could not start, or could not write its result.",
                "Check the installation, and the free space in the temporary directory.",
            )
        if exit_status:
            raise crash_error
        result_file.seek(0)
        outcome, value = json.load(result_file)
    for error_class in TASK_ERRORS:
        if outcome == error_class.__name__:
            raise error_class(*value)
    return value


def _run_child(
    request: str, descriptors: list[int], variables: Mapping[str, str], deadline: TaskDeadline
) -> int:
    """Run `child` on `request` and return its exit status. Always kill its process group."""
    environment = {
        name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ
    } | {
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        # OpenBLAS allocates a buffer for each core, which would count against the memory limit.
        "OPENBLAS_NUM_THREADS": "1",
        **variables,
    }
    with subprocess.Popen(
        [sys.executable, "-P", "-m", f"{__package__}.child"],
        bufsize=0,
        stdin=subprocess.PIPE,
        # Libraries quote the content in their warnings.
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=descriptors,
        cwd="/",
        env=environment,
        start_new_session=True,
    ) as child:
        try:
            assert child.stdin
            with suppress(BrokenPipeError):
                child.stdin.write(f"{request}\n".encode())
            while True:
                with suppress(subprocess.TimeoutExpired):
                    exit_status = child.wait(POLL_INTERVAL)
                    break
                deadline.check()
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)
    return exit_status
