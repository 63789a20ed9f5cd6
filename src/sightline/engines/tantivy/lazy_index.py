"""Opens a Tantivy index for reading on demand, and closes it when it is idle.

Each open `tantivy.Index` has a thread that polls `meta.json` twice a second. The binding starts it
even for the manual reload policy, and it ends only when the index and its searchers are dropped.
"""

import threading
from io import FileIO
from pathlib import Path
from time import monotonic
from weakref import WeakSet

import tantivy

from sightline.engines.protocols import IndexSchema
from sightline.engines.tantivy import fields
from sightline.engines.tantivy.snapshot import IndexSnapshot

IDLE_TIMEOUT = 5.0
# The most recently used indexes stay open longer, so that an application with few surfaces and
# little traffic does not reopen an index for each search.
RECENT_INDEX_COUNT = 8
RECENT_IDLE_TIMEOUT = 300.0


def open_index(path: Path) -> tantivy.Index:
    """Open the index at `path` with automatic reloads off."""
    index = tantivy.Index.open(str(path))
    if not fields.has_current_format((path / fields.METADATA_FILE).read_bytes()):
        raise ValueError("it has the format of another release")
    index.config_reader(reload_policy="manual")
    return index


class LazyIndex:
    """The index at `path`, which `closer` closes when idle and a search reopens. Thread-safe."""

    def __init__(self, path: Path, index_schema: IndexSchema, closer: "IdleIndexCloser") -> None:
        self.path = path
        self.last_used_at = monotonic()
        self._index_schema = index_schema
        self._metadata_path = path / fields.METADATA_FILE
        self._closer = closer
        self._lock = threading.Lock()
        self._index: tantivy.Index | None = None
        self._snapshot: IndexSnapshot | None = None
        self._last_commit = (b"", 0)  # the contents of meta.json, and its commit sequence
        self._open()  # A missing or corrupt index fails here, not at the first search.

    def get_snapshot(self) -> IndexSnapshot:
        """Return a snapshot that includes the last refresh."""
        self.last_used_at = monotonic()
        return self._snapshot or self._open()

    def refresh(self) -> int:
        """Make the last commit visible, and return its sequence. A closed index stays closed."""
        with FileIO(self._metadata_path) as file:  # Unbuffered, since every search reads it.
            metadata = file.readall()
        loaded_metadata, commit_sequence = self._last_commit
        if metadata != loaded_metadata:
            # Without the lock, the older of two concurrent reloads could finish last.
            with self._lock:
                if self._index:
                    self._index.reload()
                    self._snapshot = IndexSnapshot(self._index, self._index_schema)
            commit_sequence = fields.parse_commit_sequence(metadata)
            self._last_commit = metadata, commit_sequence
        return commit_sequence

    def close(self) -> None:
        with self._lock:
            self._index = self._snapshot = None

    def _open(self) -> IndexSnapshot:
        with self._lock:
            self._index = self._index or open_index(self.path)
            snapshot = self._snapshot = IndexSnapshot(self._index, self._index_schema)
        self._closer.track(self)
        return snapshot


class IdleIndexCloser:
    """Closes idle indexes from one timer thread, which runs only while an index is open."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open_indexes: WeakSet[LazyIndex] = WeakSet()
        self._timer: threading.Timer | None = None

    def track(self, index: LazyIndex) -> None:
        """Close the newly opened `index` once it is idle."""
        with self._lock:
            self._open_indexes.add(index)
            # A forked process inherits the timer object but not its thread.
            if not (self._timer and self._timer.is_alive()):
                self._start_timer()

    def close_all(self) -> None:
        """Close every open index, and stop the timer."""
        with self._lock:
            while self._open_indexes:
                self._open_indexes.pop().close()
            if self._timer:
                self._timer.cancel()
            self._timer = None

    def _close_idle(self) -> None:
        with self._lock:
            if self._timer is not threading.current_thread():
                return  # `close_all` canceled this timer after it had fired.
            self._timer = None
            now = monotonic()
            by_recency = sorted(self._open_indexes, key=lambda index: -index.last_used_at)
            for rank, index in enumerate(by_recency):
                timeout = RECENT_IDLE_TIMEOUT if rank < RECENT_INDEX_COUNT else IDLE_TIMEOUT
                if now - index.last_used_at >= timeout:
                    self._open_indexes.remove(index)
                    index.close()
            if self._open_indexes:
                self._start_timer()

    def _start_timer(self) -> None:
        self._timer = threading.Timer(IDLE_TIMEOUT / 4, self._close_idle)
        self._timer.name, self._timer.daemon = "sightline-index-closer", True
        self._timer.start()
