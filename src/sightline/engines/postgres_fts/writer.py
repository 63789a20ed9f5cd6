"""Writes to one index's table, with a transaction for each batch."""

from collections.abc import Collection, Set
from functools import partial
from typing import NamedTuple

from sightline.engines.background_writes import BackgroundWrites
from sightline.engines.postgres_fts.entries import EntryEncoder
from sightline.engines.postgres_fts.stems import StemCache
from sightline.engines.postgres_fts.table import SQL, FtsTable, begin_transaction
from sightline.engines.protocols import IndexSchema, TextDocument
from sightline.postgres.statement import format_array

# Above this, the writer writes early, which bounds its memory and each statement's duration.
_MAX_QUEUED_CHARACTERS = 800_000
_ROW_CHARACTERS = 100  # the size of a row without its text


class _Batch(NamedTuple):
    keys: Set[str]  # of the upserts and the deletes
    rows: str  # the input of COPY
    document_count: int
    token_count: int
    superseded: dict[str, bool]


class PostgresFtsWriter:
    def __init__(self, table: FtsTable, index_schema: IndexSchema, stems: StemCache) -> None:
        self._table = table
        self._index_schema = index_schema
        self._encoder = EntryEncoder(table, index_schema, stems)
        self._queued: dict[str, TextDocument | None] = {}  # None for a delete
        self._queued_characters = 0
        self._background_writes = BackgroundWrites()
        self._written_sequences: list[int] = []  # of the transactions since the last commit
        # The ids of the trigger entries that existed before the current read of rows, by key.
        self._trigger_ids_by_key: dict[str, list[str]] = {}
        # For each trigger entry that a queued write supersedes, whether that write is a delete.
        self._superseded: dict[str, bool] = {}
        self.has_uncommitted = False
        self._has_changes = False  # unlike `has_uncommitted`, it includes deletes
        with begin_transaction(table.context) as tx:
            state = table.fetch_state(tx)
        if state is None:
            raise table.build_missing_error()
        self.commit_sequence = state.commit_sequence

    def record_trigger_entries(self, keys: Collection[str]) -> None:
        if not self._index_schema.uses_trigger_indexing:
            return
        with begin_transaction(self._table.context, is_write=True) as tx:
            version = self._table.get_version_parameters(tx)
            rows = tx.fetch_rows(SQL["list_trigger_entry_ids"], keys=format_array(keys), **version)
        self._trigger_ids_by_key = dict(rows)

    def upsert(self, document: TextDocument) -> None:
        self.has_uncommitted = True
        self._enqueue(document.key, document)
        self._queued_characters += sum(map(len, document.plain_text.texts), _ROW_CHARACTERS)
        if self._queued_characters > _MAX_QUEUED_CHARACTERS:
            self._start_write()

    def delete(self, keys: Collection[str]) -> None:
        for key in keys:
            self._enqueue(key, None)

    def commit(self) -> int:
        if self._has_changes:
            self._start_write()
            self._background_writes.finish_writes()
            self.commit_sequence = max(self._written_sequences)
            self._written_sequences.clear()
            self._has_changes = self.has_uncommitted = False
        return self.commit_sequence

    def close(self, optimize: bool) -> None:
        self._queued, self._superseded = {}, {}
        self._background_writes.close()

    def _enqueue(self, key: str, document: TextDocument | None) -> None:
        self._queued[key] = document
        self._has_changes = True
        if trigger_ids := self._trigger_ids_by_key.get(key):
            self._superseded |= dict.fromkeys(trigger_ids, document is None)

    def _start_write(self) -> None:
        """Encode the queue, and write it in the background."""
        documents = list(filter(None, self._queued.values()))
        rows, token_count = self._encoder.encode_rows(documents)
        batch = _Batch(self._queued.keys(), rows, len(documents), token_count, self._superseded)
        self._background_writes.start_write(batch.keys, partial(self._write_batch, batch))
        self._queued, self._superseded, self._queued_characters = {}, {}, 0

    def _write_batch(self, batch: _Batch) -> None:
        """Replace the rows of the keys of `batch`, in one transaction."""
        table, superseded = self._table, batch.superseded
        with begin_transaction(table.context, is_write=True) as tx:
            [(deleted_count, deleted_tokens)] = tx.fetch_rows(
                table.build_statement("delete_entries"), keys=format_array(batch.keys)
            )
            if batch.rows:
                tx.copy_in(table.build_statement("copy_entries"), batch.rows)
            if superseded:
                tx.execute(
                    SQL["supersede_trigger_entries"],
                    ids=format_array(superseded),
                    is_deleted=format_array(map(str, superseded.values())),
                    **table.get_version_parameters(tx),
                )
            commit_sequence = tx.fetch_value(
                SQL["advance_commit_sequence"],
                name=table.name,
                commit_sequence=self.commit_sequence,
                document_change=batch.document_count - deleted_count,
                token_change=batch.token_count - deleted_tokens,
            )
            if commit_sequence is None:
                raise table.build_missing_error()
        self._written_sequences.append(commit_sequence)
