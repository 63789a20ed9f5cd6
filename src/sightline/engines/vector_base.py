"""What the vector adapters share: hashing of filter values, grouping of windows, and buffering."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import repeat

from xxhash import xxh3_64_intdigest

from sightline.engines.protocols import FilterValue, IndexSchema, list_values
from sightline.engines.vector_protocols import Neighbor, VectorDocument
from sightline.errors import IndexUnavailable

_MAX_BUFFERED_BYTES = 2**25


def hash_filter_values(field_index: int, values: FilterValue) -> Iterable[int]:
    """Hash a field's `values` to unsigned 64-bit terms, which no engine case-folds or truncates."""
    return map(xxh3_64_intdigest, map(str.encode, list_values(values)), repeat(field_index))


def select_best_per_document(windows: Iterable[Neighbor]) -> list[Neighbor]:
    """Return the nearest of each document's `windows`, by descending similarity and then by key."""
    best_by_key: dict[str, Neighbor] = {}
    for window in sorted(windows, key=lambda window: (-window.similarity, window.key)):
        best_by_key.setdefault(window.key, window)
    return list(best_by_key.values())


def find_nearest_documents(
    find_nearest_windows: Callable[[int], Sequence[Neighbor]], limit: int
) -> tuple[list[Neighbor], bool]:
    """Call `find_nearest_windows` with a growing limit, until it covers `limit` documents.

    Returns the documents, and whether the index was exhausted. An approximate index can be
    exhausted before it has returned every match.
    """
    window_limit = 2 * limit
    while True:
        windows = find_nearest_windows(window_limit)
        documents = select_best_per_document(windows)
        if len(windows) < window_limit or len(documents) >= limit:
            return documents[:limit], len(windows) < window_limit
        window_limit = 2 * window_limit * limit // len(documents)


class BufferedVectorWriter(ABC):
    """Buffers upserts and deletes, so that the engine gets each key's last change in bulk."""

    def __init__(self, index_schema: IndexSchema) -> None:
        self._index_schema = index_schema
        self._buffer: dict[str, VectorDocument | None] = {}
        self._buffered_bytes = 0

    def upsert(self, document: VectorDocument) -> None:
        if document.vectors.shape[1:] != (self._index_schema.dimensions,):
            raise IndexUnavailable(
                f"the index requires vectors of {self._index_schema.dimensions} dimensions."
            )
        self._buffer[document.key] = document
        self._buffered_bytes += document.vectors.nbytes
        if self._buffered_bytes > _MAX_BUFFERED_BYTES:
            self._flush()

    def delete(self, keys: Collection[str]) -> None:
        self._buffer.update(dict.fromkeys(keys))

    def commit(self) -> None:
        self._flush()

    def close(self, optimize: bool) -> None:
        self._buffer = {}

    def _flush(self) -> None:
        changes, self._buffer, self._buffered_bytes = self._buffer, {}, 0
        if changes:
            self._replace_documents(
                list(changes), [document for document in changes.values() if document]
            )

    @abstractmethod
    def _replace_documents(self, keys: list[str], documents: list[VectorDocument]) -> None:
        """Delete everything under `keys`, and insert `documents`."""
