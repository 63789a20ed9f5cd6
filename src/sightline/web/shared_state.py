"""The temporary directory through which the processes of `serve --processes` share state."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from sightline.errors import BadConfig


@dataclass(frozen=True)
class SharedState:
    """A directory with the rate limit tables, the metric values and one pid file per process."""

    directory: Path

    def get_rate_limit_path(self, name: str) -> Path:
        return self.directory / f"{name}.rate_limit"

    def record_pid(self, process_name: str, pid: int) -> None:
        """Atomically set the pid of `process_name`."""
        temporary_path = self.directory / f"{process_name}.new"
        temporary_path.write_text(str(pid))
        temporary_path.replace(temporary_path.with_suffix(".pid"))

    def read_pids(self) -> dict[str, int]:
        """Return the pids by process name."""
        return {path.stem: int(path.read_text()) for path in sorted(self.directory.glob("*.pid"))}

    def delete(self) -> None:
        shutil.rmtree(self.directory, ignore_errors=True)


@contextmanager
def create_shared_state() -> Iterator[SharedState]:
    """Create a directory that only this user can read, and delete it when the block ends."""
    with ExitStack() as stack:
        try:
            state = SharedState(Path(tempfile.mkdtemp(prefix="sightline-serve-")))
        except OSError as error:
            message = f"several serving processes need a writable temporary directory: {error}."
            raise BadConfig(message, "Set TMPDIR, or pass --processes 1.") from None
        stack.callback(state.delete)
        # systemd-tmpfiles does not delete old files in a directory that is locked.
        descriptor = os.open(state.directory, os.O_RDONLY)
        stack.callback(os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        yield state
