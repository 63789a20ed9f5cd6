"""The sandbox's child process: it reads one request from stdin and writes the result to a file.

The parent keeps stdin open. However the parent exits, the pipe closes, and the child then kills its
own process group, including ffmpeg.
"""

import json
import os
import resource
import signal
import sys
import threading
from pkgutil import resolve_name
from typing import IO, Any

from sightline.errors import SightlineError
from sightline.extraction.sandbox import TASK_ERRORS


def main() -> None:
    request = json.loads(sys.stdin.readline())
    threading.Thread(target=_kill_group_on_parent_exit, daemon=True).start()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if request["memory"]:
        _limit_memory(request["memory"] * 2**20)
    result_file, *files = [os.fdopen(descriptor, "r+b") for descriptor in request["files"]]
    for file in files:
        # The file offset is shared with the parent and with earlier children.
        file.seek(0)
    # A non-empty result file tells the parent that a later crash may be caused by the content.
    _write_result(result_file, "\n")
    _write_result(result_file, json.dumps(_run_request(request, files)))


def _write_result(result_file: IO[bytes], text: str) -> None:
    try:
        result_file.write(text.encode())
        result_file.flush()
    except OSError:
        os._exit(os.EX_IOERR)


def _run_request(request: dict[str, Any], files: list[Any]) -> tuple[str, Any]:
    """Run the task, and return ("done", its result) or (an error class name, its arguments)."""
    try:
        task = resolve_name(f"{__package__}.{request['task']}")
        return "done", task(*files, **request["arguments"])
    except TASK_ERRORS as error:
        error_class = next(base for base in TASK_ERRORS if isinstance(error, base))
        if isinstance(error, SightlineError):
            return error_class.__name__, (error.message, error.hint, error.retry_after)
        return error_class.__name__, error.args


def _limit_memory(max_bytes: int) -> None:
    """Limit the data segment to `max_bytes`. Libraries reserve too much address space to limit
    it.
    """
    _, hard_limit = resource.getrlimit(resource.RLIMIT_DATA)
    if hard_limit != resource.RLIM_INFINITY:
        max_bytes = min(max_bytes, hard_limit)
    resource.setrlimit(resource.RLIMIT_DATA, (max_bytes, max_bytes))


def _kill_group_on_parent_exit() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main()
