"""Loads the documents that a search scores, and caches each while its row is unchanged."""

import threading
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from cachetools import TTLCache

from sightline.content.document_content import build_input_hash_prefix
from sightline.postgres.index_definition import IndexDefinition
from sightline.postgres.passage_indexes import HeaderReader
from sightline.search.passages.documents import ChunkedDocument, IndexedDocument, LoadedDocument
from sightline.search.recheck import LiveRow

if TYPE_CHECKING:
    from sightline.search.surface_search import SurfaceAccess

_MAX_BYTES = 200_000_000
_ENTRY_OVERHEAD_BYTES = 1000
_TTL_SECONDS = 600

_CacheKey = tuple[str, int, str | None]  # a document's key, text hash and fingerprint


class DocumentCache:
    """A TTL cache of one surface's chunked documents. Thread-safe."""

    def __init__(self, surface: str, definition: IndexDefinition, has_role: bool) -> None:
        self._definition = definition
        self._header_reader = HeaderReader(surface, definition, has_role)
        self._documents: TTLCache[_CacheKey, ChunkedDocument] = TTLCache(
            _MAX_BYTES,
            _TTL_SECONDS,
            getsizeof=lambda document: min(_MAX_BYTES, _ENTRY_OVERHEAD_BYTES + document.size_bytes),
        )
        self._lock = threading.Lock()

    def load_documents(
        self, rows: Mapping[str, LiveRow], access: "SurfaceAccess"
    ) -> dict[str, ChunkedDocument]:
        """Return the documents of `rows`, reading those that are not cached through `access`.

        A document that has changed since its row was rechecked is omitted.
        """
        cache_keys = {key: (key, row.text_hash, row.fingerprint) for key, row in rows.items()}
        with self._lock:
            documents = {
                key: document
                for key in rows
                if (document := self._documents.get(cache_keys[key])) and not document.is_outdated
            }
        for load in self._load_indexed_documents, self._load_whole_documents:
            missing_rows = {key: row for key, row in rows.items() if key not in documents}
            for key, document in load(missing_rows, access) if missing_rows else ():
                documents[key] = document
                if document.is_fully_derived:
                    with self._lock:
                        self._documents[cache_keys[key]] = document
        return documents

    def _load_indexed_documents(
        self, rows: Mapping[str, LiveRow], access: "SurfaceAccess"
    ) -> Iterator[tuple[str, ChunkedDocument]]:
        """Yield the documents whose passage index is of the content that `rows` have."""
        for header in access.run_sql(lambda tx: self._header_reader.fetch_headers(tx, list(rows))):
            row = rows.get(header.key)
            if row and row.fingerprint == header.fingerprint:
                prefix = build_input_hash_prefix(row.text_hash, header.content_digest)
                if header.input_hash.startswith(prefix):
                    yield header.key, IndexedDocument(self._definition, header)

    def _load_whole_documents(
        self, rows: Mapping[str, LiveRow], access: "SurfaceAccess"
    ) -> Iterator[tuple[str, ChunkedDocument]]:
        for key, content in access.fetch_contents(rows).items():
            yield key, LoadedDocument(content)
