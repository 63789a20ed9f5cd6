"""The directory of embedded indexes: its identity, and the lock that gives it one writer.

Several installations may share a directory. Each has its own lock file, named after its id.
"""

import fcntl
import hashlib
import os
import shutil
import socket
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TextIO
from uuid import uuid4

from sightline.engines.local_store import translate_file_errors
from sightline.errors import IndexUnavailable
from sightline.postgres.index_versions import parse_installation_id

_IGNORE_ALL = "# Sightline's indexes\n*\n"
_ID_FILE = "sightline.lock"
_LOCK_FILES = "[0-9a-f]" * 10 + ".lock"
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class DirectoryIdentity(NamedTuple):
    """Identifies a directory to the writer's lease, which stores these values in Postgres."""

    directory_id: str  # unchanged by a move or a different mount point; a copy has a new one
    site: str  # unchanged if the directory is deleted and recreated on the same running host
    location: str  # the host and the path, for messages


class IndexDirectory:
    """The directory at `path`. Workers in one process need an instance each, for separate locks."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock: TextIO | None = None

    @property
    def location(self) -> str:
        return f"{socket.gethostname()}:{self._path}"

    def get_identity(self) -> DirectoryIdentity:
        """Create the directory if it is missing, and return its identity."""
        with translate_file_errors(self._path):
            if not self._path.is_dir():
                # The indexes contain the terms of private text.
                self._path.mkdir(mode=0o700, parents=True, exist_ok=True)
                (self._path / ".gitignore").write_text(_IGNORE_ALL)
            with (self._path / _ID_FILE).open("a+") as file:
                # Concurrent creators each append a line, and all read the first.
                if not file.tell():
                    print(uuid4(), file=file, flush=True)
                    os.fsync(file.fileno())
                file.seek(0)
                token, status = file.readline(), os.fstat(file.fileno())
        # Containers may share a host name and a path, but not a boot id and a root device.
        boot_id = _BOOT_ID.read_text() if _BOOT_ID.exists() else ""
        site = _compute_digest(self.location, boot_id, Path("/").stat().st_dev, status.st_dev)
        return DirectoryIdentity(_compute_digest(token, status.st_ino), site, self.location)

    def find_identity(self) -> DirectoryIdentity | None:
        """Return the identity without creating one. None if it is missing or unreadable."""
        with suppress(OSError, IndexUnavailable):
            if (self._path / _ID_FILE).stat().st_size:
                return self.get_identity()
        return None

    def acquire_lock(self, installation_id: str, database_label: str) -> bool:
        """Return whether this instance acquired or still has the writer's lock. Never blocks.

        `database_label` is stored for `list_installations`.
        """
        path = self._path / f"{installation_id}.lock"
        if self._lock is not None:
            with suppress(OSError):
                if os.path.samestat(os.fstat(self._lock.fileno()), path.stat()):
                    return True
            # The directory was deleted, and another process may have locked a new one.
            self.release_lock()
            return False
        with translate_file_errors(self._path):
            lock = path.open("a")
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                lock.close()
                return False
            self._lock = lock
            path.write_text(database_label)
        return True

    def release_lock(self) -> None:
        if self._lock is not None:
            self._lock.close()
            self._lock = None

    def list_installations(self) -> dict[str, str]:
        """Return the database label of each installation that has written here, by its id."""
        with translate_file_errors(self._path):
            return {path.stem: path.read_text() for path in self._path.glob(_LOCK_FILES)}

    def delete_installation(self, installation_id: str) -> None:
        """Delete the indexes and the lock file of `installation_id`."""
        with translate_file_errors(self._path):
            for path in self._path.glob("sightline_*"):
                if parse_installation_id(path.stem) == installation_id:
                    shutil.rmtree(path)
            (self._path / f"{installation_id}.lock").unlink(missing_ok=True)

    def delete_if_unused(self) -> None:
        """Unless an installation remains, delete Sightline's files and the emptied directory."""
        if self.list_installations() or any(self._path.glob("sightline_*")):
            return
        with suppress(OSError, UnicodeDecodeError):
            (self._path / _ID_FILE).unlink(missing_ok=True)
            if (ignore := self._path / ".gitignore").read_text() == _IGNORE_ALL:
                ignore.unlink()
            self._path.rmdir()


def _compute_digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
