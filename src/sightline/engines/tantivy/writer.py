"""Writes to one Tantivy index. An open writer has seven threads and about 6 MB of memory."""

from collections.abc import Collection
from pathlib import Path

import tantivy

from sightline.engines.local_store import translate_file_errors
from sightline.engines.protocols import IndexSchema, TextDocument
from sightline.engines.tantivy import fields
from sightline.engines.tantivy.encoding import DocumentEncoder
from sightline.engines.tantivy.lazy_index import open_index
from sightline.engines.text_columns import TextColumns

_HEAP_BYTES = 64_000_000
# Replaced documents are deleted in batches, because each delete query visits every segment.
_BATCH_SIZE = 1000
# A delete is applied again to each new segment and by each merge. So a batch of this size is first
# looked up, and a backfill deletes nothing.
_MIN_CHECKED_KEYS = 32
# Tantivy queues 10,000 documents regardless of their size, so large ones are committed early.
_MAX_QUEUED_CHARACTERS = 32_000_000


class TantivyWriter:
    def __init__(self, path: Path, index_schema: IndexSchema) -> None:
        self._path = path
        self._schema = fields.build_tantivy_schema(index_schema)
        self._batch: dict[str, str] = {}  # JSON documents by key
        self._uncommitted_keys: set[str] = set()
        self._is_reader_stale = False
        self._queued_characters = 0
        with translate_file_errors(path):
            self._index = open_index(path)
            self._writer = self._index.writer(_HEAP_BYTES, num_threads=1)
            self._index.reload()  # Another writer may have committed before this one had the lock.
            metadata = (path / fields.METADATA_FILE).read_bytes()
            self.commit_sequence = fields.parse_commit_sequence(metadata)
        self.has_uncommitted = False
        self._encoder = DocumentEncoder(index_schema, not self._index.searcher().num_docs)

    def record_trigger_entries(self, keys: Collection[str]) -> None:
        """Do nothing: no trigger writes to this engine."""

    def upsert(self, document: TextDocument) -> None:
        self.upsert_columns(TextColumns.from_document(document))

    def upsert_columns(self, columns: TextColumns) -> None:
        self.has_uncommitted = True
        self._batch.update(zip(columns.keys, self._encoder.encode_documents(columns), strict=True))
        self._queued_characters += sum(sum(map(len, texts)) for texts in columns.text_columns)
        if self._queued_characters > _MAX_QUEUED_CHARACTERS:
            self.commit()
        elif len(self._batch) >= _BATCH_SIZE:
            self._flush_batch()

    def delete(self, keys: Collection[str]) -> None:
        self._flush_batch()
        self._delete_keys(list(keys))

    def commit(self) -> int:
        self._flush_batch()
        self._queued_characters = 0
        with translate_file_errors(self._path):
            self.commit_sequence = self._writer.commit()
        self.has_uncommitted, self._is_reader_stale = False, True
        self._uncommitted_keys.clear()
        return self.commit_sequence

    def close(self, optimize: bool) -> None:
        try:
            if optimize:
                with translate_file_errors(self._path):
                    self._writer.wait_merging_threads()
        finally:
            # Dropping the writer releases Tantivy's lock. Dropping the index ends its
            # polling thread.
            del self._writer, self._index, self._encoder

    def _flush_batch(self) -> None:
        batch, self._batch = self._batch, {}
        with translate_file_errors(self._path):
            if len(batch) < _MIN_CHECKED_KEYS or self._contains_any(list(batch)):
                self._delete_keys(list(batch))
            self._uncommitted_keys.update(batch)
            new_words = self._encoder.encode_new_words(self._index.searcher())
            for entry in (*batch.values(), *new_words):
                self._writer.add_json(entry)

    def _contains_any(self, keys: list[str]) -> bool:
        """Return whether one of `keys` may be indexed, committed or not."""
        if not self._uncommitted_keys.isdisjoint(keys):
            return True
        if self._is_reader_stale:
            self._index.reload()
            self._is_reader_stale = False
        query = tantivy.Query.term_set_query(self._schema, "key", keys)
        return bool(self._index.searcher().search(query, 1, count=False).hits)

    def _delete_keys(self, keys: list[str]) -> None:
        if keys:
            with translate_file_errors(self._path):
                self._writer.delete_documents_by_query(
                    tantivy.Query.term_set_query(self._schema, "key", keys)
                )
