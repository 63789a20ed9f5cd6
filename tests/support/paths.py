"""Paths in the repository, and the location of temporary files."""

import os
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]
FIXTURES_DIRECTORY = REPOSITORY_ROOT / "tests" / "fixtures"

_MEMORY_DIRECTORY = "/dev/shm"
_MIN_FREE_BYTES = 4 * 2**30


def find_memory_directory():
    """Return a tmpfs directory that has room for a test run and allows executables, or None."""
    if not os.access(_MEMORY_DIRECTORY, os.W_OK):
        return None
    filesystem = os.statvfs(_MEMORY_DIRECTORY)
    has_room = filesystem.f_bavail * filesystem.f_frsize >= _MIN_FREE_BYTES
    return _MEMORY_DIRECTORY if has_room and not filesystem.f_flag & os.ST_NOEXEC else None
