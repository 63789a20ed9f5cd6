"""Index management for the embedded text and vector engines, where an index is a directory."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sightline.errors import IndexUnavailable


@contextmanager
def translate_file_errors(path: Path) -> Iterator[None]:
    """Raise `IndexUnavailable` for an I/O error or corrupt data in the index at `path`."""
    try:
        yield
    except BaseException as error:
        # A Rust panic is not an Exception, and its class cannot be imported.
        if isinstance(error, ValueError | OSError) or type(error).__name__ == "PanicException":
            hint = "`sightline sync` rebuilds a missing or corrupt index."
            raise IndexUnavailable(f"the index at {path} is unusable: {error}.", hint) from error
        raise


class LocalStore:
    """Stores each index in a subdirectory of `path`, named after the index plus `suffix`."""

    is_shared = True

    def __init__(self, path: Path, suffix: str) -> None:
        self._path = path
        self._suffix = suffix

    def get_index_path(self, name: str) -> Path:
        return self._path / f"{name}{self._suffix}"

    def check_server(self) -> None:
        """Do nothing: there is no server."""

    def detect_drift(self, name: str, index_schema: object) -> list[str]:
        """Return no drift: a local index has no settings that an operator can change."""
        return []

    def list_indexes(self) -> list[str]:
        with translate_file_errors(self._path):
            return [path.stem for path in self._path.glob(f"*{self._suffix}")]

    def drop_index(self, name: str) -> None:
        with translate_file_errors(path := self.get_index_path(name)), suppress(FileNotFoundError):
            shutil.rmtree(path)

    def get_size_bytes(self, name: str) -> int:
        size_bytes = 0
        for path in self.get_index_path(name).glob("*"):
            with suppress(OSError):  # A segment merge may have just deleted the file.
                size_bytes += path.stat().st_size
        return size_bytes

    def close(self) -> None:
        """Do nothing: the store has no connections."""
