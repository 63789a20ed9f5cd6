"""The interface of a vector engine. Every failure of an engine raises `IndexUnavailable`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol, runtime_checkable

from sightline.engines.protocols import (
    Filters,
    FilterValue,
    IndexContents,
    IndexSchema,
    IndexStore,
    IndexWriter,
    Scope,
)

if TYPE_CHECKING:
    from sightline.embedding.protocols import Vectors


class VectorDocument(NamedTuple):
    """A document to index, which replaces any with the same key. It contains no text."""

    key: str
    vectors: "Vectors"  # a unit vector for each window; at least one
    text_hash: int  # unsigned, 64 bits
    content_hash: int  # 63 bits
    time: int | None
    filter_values: Sequence[FilterValue]  # for each access path, then for each filter


@dataclass(frozen=True)
class VectorQuery:
    """A search for the documents nearest to the unit `vector`, within `scope` and `filters`."""

    scope: Scope
    filters: Filters
    vector: "Vectors"


class Neighbor(NamedTuple):
    """A hit of a vector search."""

    key: str
    text_hash: int
    similarity: float  # the cosine similarity of the document's nearest window


class VectorReader(IndexContents, Protocol):
    """Searches one index. It is thread-safe."""

    def refresh(self) -> None:
        """Make every commit so far visible."""

    def find_nearest(self, query: VectorQuery, limit: int) -> list[Neighbor]:
        """Return `limit` distinct documents, nearest first. Fewer means that there are no more."""


class VectorWriter(IndexWriter, Protocol):
    """Writes to one index."""

    def upsert(self, document: VectorDocument) -> None: ...

    def commit(self) -> None:
        """Return once all writes are durable, and visible to a reader that refreshes."""


class VectorEngine(IndexStore, Protocol):
    """Manages the vector indexes at one endpoint."""

    def has_index(self, name: str) -> bool:
        """Return whether the index `name` exists and is intact. Raise if that is unknown."""

    def open_reader(self, name: str, index_schema: IndexSchema) -> VectorReader: ...

    def open_writer(self, name: str, index_schema: IndexSchema) -> VectorWriter: ...


@runtime_checkable
class AdvisingEngine(Protocol):
    """An engine that accepts server versions with known defects."""

    def list_warnings(self) -> list[tuple[str, str]]:
        """Return the message and the hint of each defect of the server, for `check`."""
