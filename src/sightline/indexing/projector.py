"""Makes one index version agree with Postgres on a batch of keys.

The engine is written and committed outside any transaction. The caller then records the result
with `Projector.save_projection`, in the transaction that deletes its job.
"""

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import compress
from operator import itemgetter

from sightline.content.document_content import DocumentContent
from sightline.content.source_text import find_malformed_rows, to_plain_columns
from sightline.engines.protocols import TextDocument
from sightline.engines.text_columns import TextColumns
from sightline.engines.vector_protocols import VectorDocument
from sightline.errors import quote_value
from sightline.indexing.index_handle import IndexHandle
from sightline.indexing.interrupts import WorkerStopped
from sightline.indexing.leased_database import LeasedDatabase
from sightline.indexing.pending_derivations import PendingDerivations
from sightline.indexing.receipt_writer import ReceiptWriter
from sightline.indexing.source_pages import SourcePage, SourcePager
from sightline.indexing.source_reader import SourceColumns, SourceReader
from sightline.postgres import derivations, receipts
from sightline.postgres.index_definition import UNEMBEDDED_FILTER
from sightline.postgres.index_versions import IndexRecord
from sightline.postgres.job_queue import MAX_KEY_BYTES
from sightline.postgres.receipts import MAX_CHARACTER_BYTES, truncate_key
from sightline.postgres.transaction import Transaction

# A page is written in slices that fit in the CPU's cache. A stop waits for one slice.
_MAX_SLICE_ROWS = 500
_TARGET_SLICE_SIZE = 100_000  # as `SourcePage.size` counts it

log = logging.getLogger("sightline")


@dataclass
class Projection:
    """What one engine commit changed."""

    pending_derivations: PendingDerivations
    content_hashes: dict[str, int] = field(default_factory=dict)  # of the documents written
    deleted_keys: list[str] = field(default_factory=list)
    quarantine_causes: dict[str, str] = field(default_factory=dict)  # their keys are deleted too
    key_count: int = 0  # how many of the requested keys were processed, from the first
    commit_sequence: int = 0


class Projector:
    """The only writer of `index`.

    One thread at a time may write, while one reads from `pager` and one calls `save_projection`.
    """

    def __init__(
        self, database: LeasedDatabase, index: IndexRecord, handle: IndexHandle, max_characters: int
    ) -> None:
        self.index = index
        self.handle = handle
        self.pager = SourcePager(database, SourceReader(index, max_characters))
        self._stop_event = database.stop_event
        self._max_characters = max_characters
        self.receipt_writer = ReceiptWriter(index)

    def project_keys(
        self,
        keys: list[str],
        prepare_page: Callable[[list[str]], None] | None = None,
        *,
        is_bounded: bool = True,
    ) -> Projection:
        """Upsert each of `keys` that the source has, delete the others, and commit the engine.

        `prepare_page` and `is_bounded` are those of `SourcePager.iter_pages`. Every row is written,
        even one whose receipt has the same hash: after a crash between the engine's commit and
        that of Postgres, the receipt does not show what the engine holds.
        """

        def prepare_read(page_keys: list[str]) -> None:
            if prepare_page:
                prepare_page(page_keys)
            self.handle.record_trigger_entries(page_keys)

        projection = Projection(PendingDerivations(self.index))
        for page in self.pager.iter_pages(keys, prepare_read, is_bounded=is_bounded):
            self.write_page(page, projection)
        self.commit_projection(projection)
        self.receipt_writer.add_unscanned_keys(
            self.index, [*projection.content_hashes, *projection.quarantine_causes]
        )
        return projection

    def write_page(self, page: SourcePage, projection: Projection) -> None:
        """Send the rows of `page` and its absent keys to the engine, and add to `projection`."""
        columns = page.columns
        content_hashes = dict(zip(columns.keys, columns.content_hashes, strict=True))
        causes = self._find_quarantine_causes(columns, len(content_hashes))
        for key in causes:
            del content_hashes[key]
        if causes:
            is_indexable = [key not in causes for key in columns.keys]
            columns = columns.select_rows(lambda column: list(compress(column, is_indexable)))
        row_count = len(columns.keys)
        step = max(1, min(_MAX_SLICE_ROWS, row_count * _TARGET_SLICE_SIZE // (page.size or 1)))
        for start in range(0, row_count, step):
            if self._stop_event.is_set():
                raise WorkerStopped
            rows = columns.select_rows(itemgetter(slice(start, start + step)))
            self._upsert_rows(rows, projection.pending_derivations)
        absent_keys = [key for key in page.keys if key not in content_hashes]
        if absent_keys or causes:
            self.handle.delete({*absent_keys, *causes})
        # Another representation of a key, such as 1.50 for 1.5, may have been in an earlier page.
        for key in absent_keys:
            projection.content_hashes.pop(key, None)
        projection.content_hashes |= content_hashes
        projection.deleted_keys += absent_keys
        projection.quarantine_causes |= causes
        projection.key_count += len(page.keys)

    def commit_projection(self, projection: Projection) -> None:
        """Commit the pages that were written to `projection`, which can then be saved."""
        projection.pending_derivations.discard_keys(projection.quarantine_causes)
        projection.commit_sequence = self.handle.commit()

    def remove_keys(self, keys: list[str]) -> Projection:
        """Delete `keys` and commit the engine. A broken source cannot delay this."""
        self.handle.record_trigger_entries(keys)
        if keys:
            self.handle.delete(keys)
        return Projection(
            PendingDerivations(self.index),
            deleted_keys=keys,
            key_count=len(keys),
            commit_sequence=self.handle.commit(),
        )

    def quarantine_key(self, key: str, cause: str) -> Projection:
        """Delete `key` because of `cause`, and commit the engine."""
        projection = Projection(
            PendingDerivations(self.index), quarantine_causes={key: cause}, key_count=1
        )
        self.handle.record_trigger_entries([key])
        self.handle.delete([key])
        self.commit_projection(projection)
        return projection

    def read_indexed_hashes(self, keys: list[str]) -> dict[str, int]:
        """Return the content hash of each of `keys` that the engines durably hold."""
        return self.handle.read_hashes(keys)

    def save_projection(self, tx: Transaction, projection: Projection) -> list[str]:
        """Write the receipts of `projection`, and return the indexed keys that left the source."""
        index, deleted_keys = self.index, projection.deleted_keys
        changed_keys = [*projection.content_hashes, *deleted_keys, *projection.quarantine_causes]
        version = receipts.lock_documents(tx, index.id, changed_keys)
        removed_keys = receipts.delete_receipts(tx, index.id, deleted_keys) if deleted_keys else []
        if deleted_keys and (pipeline_keys := index.definition.pipeline_keys):
            stored_keys = map(truncate_key, deleted_keys)
            derivations.delete_derivations(tx, index.surface, pipeline_keys, stored_keys)
        self.receipt_writer.write_receipts(tx, index, version, projection.content_hashes)
        projection.pending_derivations.record_state(tx)
        for key, cause in projection.quarantine_causes.items():
            receipts.quarantine_key(tx, index.id, version, key, cause)
            log.warning(
                "surface.%s: key %s is quarantined: %s", index.surface, quote_value(key), cause
            )
        receipts.record_commit_sequence(tx, index.id, projection.commit_sequence)
        return [key for key in removed_keys if key not in projection.quarantine_causes]

    def _find_quarantine_causes(self, columns: SourceColumns, key_count: int) -> dict[str, str]:
        """Return the cause for each unindexable row of `columns`, which has `key_count` keys."""
        keys, max_characters = columns.keys, self._max_characters
        malformed_rows = find_malformed_rows(self.index.definition, columns.text_columns)
        causes = {keys[row_index]: cause for row_index, cause in malformed_rows.items()}
        # Each condition is a bound for the whole page, which spares most pages a loop over rows.
        longest_texts = (max(map(len, filter(None, c)), default=0) for c in columns.text_columns)
        if sum(longest_texts) > max_characters:
            for row in columns.iter_rows():
                if row.source_text.character_count > max_characters:
                    causes[row.key] = f"its text is longer than {max_characters} characters"
        if max(map(len, keys), default=0) * MAX_CHARACTER_BYTES > MAX_KEY_BYTES:
            long_keys = [key for key in keys if truncate_key(key) is not key]
            causes |= dict.fromkeys(long_keys, f"its key is longer than {MAX_KEY_BYTES} bytes")
        if key_count < len(keys):
            repeated_keys = [key for key, count in Counter(keys).items() if count > 1]
            causes |= dict.fromkeys(repeated_keys, "the source has more than one row with this key")
        return causes

    def _upsert_rows(self, rows: SourceColumns, pending_derivations: PendingDerivations) -> None:
        """Send `rows` to the engines, and note in `pending_derivations` what they still need."""
        columns = TextColumns(
            rows.keys,
            *to_plain_columns(self.index.definition, rows.text_columns),
            rows.text_hashes,
            rows.content_hashes,
            rows.timestamps,
            rows.filter_columns,
            rows.position_columns,
            rows.boosts,
        )
        if rows.contents is None:
            self.handle.upsert_columns(columns)
            return
        for document, content in zip(columns.iter_documents(), rows.contents, strict=True):
            pending_derivations.add_document(document.key, content)
            self.handle.upsert(*self._attach_content(document, content))

    def _attach_content(
        self, document: TextDocument, content: DocumentContent
    ) -> tuple[TextDocument, VectorDocument | None]:
        """Return `document` with the text of `content` added, and its vectors if it has any."""
        key, plain_text, text_hash, content_hash, timestamp, filter_values, _, _ = document
        if self.index.definition.content:
            plain_text = plain_text._replace(texts=[*plain_text.texts, content.content_text])
        if self.index.definition.lazy_vectors:
            filter_values = [*filter_values, UNEMBEDDED_FILTER if content.needs_embedding else None]
        metadata = text_hash, content_hash, timestamp, filter_values
        vectors = content.vectors
        return (
            document._replace(plain_text=plain_text, filter_values=filter_values),
            None if vectors is None else VectorDocument(key, vectors, *metadata),
        )
