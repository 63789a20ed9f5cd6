"""Reads a surface's source rows by key, and decodes them a column at a time."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import reduce
from itertools import islice, repeat
from operator import iadd
from typing import Any, NamedTuple

from sightline.content.document_content import DocumentContent, StoredContent, split_content_columns
from sightline.content.source_text import SourceText, SourceTextColumns, compute_text_hashes
from sightline.engines.protocols import FilterValue
from sightline.indexing.content_hash import compute_content_hashes
from sightline.postgres import source_queries
from sightline.postgres.index_versions import IndexRecord
from sightline.postgres.transaction import STREAM_BATCH_SIZE, Transaction

# The columns of `source_queries.select_documents`, each with one item per row.
RawColumns = Sequence[Sequence[Any]]


class SourceRow(NamedTuple):
    """A document as the worker would index it now."""

    key: str
    timestamp: int | None  # microseconds since 1970
    filter_values: Sequence[FilterValue]  # for each access path, then for each filter
    source_text: SourceText
    text_hash: int
    content_hash: int
    content: DocumentContent | None  # None unless the surface has long content or vectors


class SourceColumns(NamedTuple):
    """The fields of several `SourceRow`s by column, which needs no Python object per row."""

    keys: Sequence[str]
    timestamps: Sequence[int | None]
    filter_columns: Sequence[Sequence[FilterValue]]
    text_columns: SourceTextColumns
    text_hashes: Sequence[int]
    content_hashes: Sequence[int]
    contents: Sequence[DocumentContent] | None
    position_columns: Sequence[Sequence[str]] = ()  # one column per declared sort
    boosts: Sequence[float] = ()  # empty unless the surface has a boost

    def select_rows(self, select: Callable[[Sequence[Any]], Sequence[Any]]) -> "SourceColumns":
        """Return the rows that `select` keeps of each column."""
        return SourceColumns(
            select(self.keys),
            select(self.timestamps),
            list(map(select, self.filter_columns)),
            list(map(select, self.text_columns)),
            select(self.text_hashes),
            select(self.content_hashes),
            self.contents and select(self.contents),
            list(map(select, self.position_columns)),
            self.boosts and select(self.boosts),
        )

    def iter_rows(self) -> Iterator[SourceRow]:
        return map(
            SourceRow,
            self.keys,
            self.timestamps,
            zip(*self.filter_columns, strict=True),
            map(SourceText.from_columns, zip(*self.text_columns, strict=True)),
            self.text_hashes,
            self.content_hashes,
            self.contents or repeat(None),
        )


class SourceReader:
    """Reads the rows of `index`, with each text truncated just past `max_characters`."""

    def __init__(self, index: IndexRecord, max_characters: int) -> None:
        self._definition = index.definition
        self._surface = index.surface
        self._max_characters = max_characters
        self._statement = source_queries.select_documents(index.definition, max_characters)
        self._has_passages = index.definition.has_passages
        # The key, the timestamp, the filter values and the ranking columns precede the text.
        self._filter_count = max(len(index.definition.scopes), 1) + len(index.definition.filters)
        self._text_offset = 2 + self._filter_count + len(index.definition.build_ranking_sql())

    def read_rows(self, tx: Transaction, keys: list[str]) -> list[SourceRow]:
        """Return the rows of `keys` that have no tombstone."""
        return list(self.decode_rows(list(self.stream_raw_columns(tx, keys))).iter_rows())

    def stream_raw_columns(
        self, tx: Transaction, keys: list[str]
    ) -> Generator[RawColumns, None, None]:
        """Stream the undecoded rows of `keys` that have no tombstone, in batches.

        A batch is transposed at once, so its row tuples are freed before they trigger the GC.
        """
        parameters = self._definition.bind_keys(keys) | {"surface": self._surface}
        with closing(tx.stream_rows(self._statement, **parameters)) as rows:
            while columns := list(zip(*islice(rows, STREAM_BATCH_SIZE), strict=True)):
                yield columns

    def measure_rows(self, batch: RawColumns) -> int:
        """Return the length of the text and of the inline and derived content in `batch`."""
        return sum(sum(map(len, filter(None, column))) for column in batch[self._text_offset :])

    def decode_rows(self, batches: list[RawColumns]) -> SourceColumns:
        """Return the rows of `batches` with their hashes. This needs no transaction."""
        if not batches:
            return SourceColumns((), (), (), (), (), (), None)
        columns: list[list[Any]] = [reduce(iadd, parts, []) for parts in zip(*batches, strict=True)]
        keys, timestamps, *value_columns = columns[: self._text_offset]
        text_columns, contents = columns[self._text_offset :], None
        if self._has_passages:
            contents = [
                DocumentContent(self._definition, source_text, stored, self._max_characters)
                for source_text, stored in map(
                    split_content_columns, zip(*text_columns, strict=True)
                )
            ]
            text_columns = text_columns[len(StoredContent._fields) :]
        text_hashes = compute_text_hashes(text_columns)
        content_hashes = compute_content_hashes(text_hashes, timestamps, value_columns, contents)
        boosts = list(map(float, value_columns.pop())) if self._definition.boost else ()
        return SourceColumns(
            keys,
            timestamps,
            value_columns[: self._filter_count],
            text_columns,
            text_hashes,
            content_hashes,
            contents,
            value_columns[self._filter_count :],
            boosts,
        )
