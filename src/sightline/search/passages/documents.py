"""The two sources of a document's passages: its whole content, or its passage index."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

import numpy as np

from sightline.content.arrays import Array, find_runs
from sightline.content.chunking import PassageText
from sightline.content.document_content import (
    DocumentContent,
    decode_vectors,
    get_vector_record_size,
)
from sightline.content.passage_index import PassageIndex
from sightline.embedding.protocols import Vectors
from sightline.postgres.derivations import ByteRange
from sightline.postgres.index_definition import IndexDefinition
from sightline.postgres.passage_indexes import HeaderRow
from sightline.search.highlight import Highlighter
from sightline.search.passages import spans
from sightline.search.passages.batching import BatchedRead, DocumentChanged

_BYTES_PER_CHARACTER = 8
# With more windows, a search reads a sketch of the vectors, and then only the best of them.
_MAX_UNSKETCHED_WINDOWS = 1024


class ChunkedDocument(ABC):
    """One document's sentences, windows and chunks, as arrays for scoring.

    A window is its first sentence, its end sentence and its chunk; a chunk, the first two.
    """

    size_bytes: int  # an estimate of its memory use
    vocabulary: str  # has every word of the text as it is spelled, not necessarily in order
    is_fully_derived: bool  # if not, a later search must load it again
    is_outdated = False  # set when a read finds that its passage index was replaced

    def __init__(self, sentence_offsets: Array, windows: Array, chunks: Array) -> None:
        self.sentence_offsets = sentence_offsets
        self.windows = windows
        self.chunks = chunks
        self.window_lengths = sentence_offsets[windows[:, 1]] - sentence_offsets[windows[:, 0]]
        self.chunk_lengths = sentence_offsets[chunks[:, 1]] - sentence_offsets[chunks[:, 0]]
        self.baseline_similarity: float | None = None  # memoizes that of `QueryEmbedding`

    @abstractmethod
    def find_spans(
        self, highlighter: Highlighter, language: str, tenant: str | None
    ) -> BatchedRead[Array]:
        """Return the matches of `highlighter` in the text, as `spans.to_span_array` does."""

    @abstractmethod
    def read_text(self, start: int, end: int) -> BatchedRead[PassageText]:
        """Return at least the characters from `start` to `end`."""

    @abstractmethod
    def read_vectors(self) -> BatchedRead[Vectors | None]:
        """Return a vector for each window, or None if there are none."""


class LoadedDocument(ChunkedDocument):
    """A document whose whole `content` is in memory."""

    def __init__(self, content: DocumentContent) -> None:
        self._chunked = chunked = content.chunked
        super().__init__(
            np.array(chunked.sentence_offsets),
            np.array(chunked.windows, np.intp).reshape(-1, 3),
            np.array(chunked.chunks, np.intp).reshape(-1, 2),
        )
        self.vocabulary = chunked.text
        self._vectors = content.window_vectors
        self.is_fully_derived = content.is_fully_derived
        vector_bytes = 0 if self._vectors is None else self._vectors.nbytes
        self.size_bytes = vector_bytes + _BYTES_PER_CHARACTER * len(chunked.text)

    def find_spans(
        self, highlighter: Highlighter, language: str, tenant: str | None
    ) -> BatchedRead[Array]:
        yield from ()
        matches = highlighter.find_spans(self._chunked.text, language, False, tenant)
        return spans.to_span_array(dict.fromkeys(matches))

    def read_text(self, start: int, end: int) -> BatchedRead[PassageText]:
        yield from ()
        return self._chunked

    def read_vectors(self) -> BatchedRead[Vectors | None]:
        yield from ()
        return self._vectors


class IndexedDocument(ChunkedDocument):
    """A document of which only the header of its passage index, in `row`, is in memory."""

    def __init__(self, definition: IndexDefinition, row: HeaderRow) -> None:
        self._definition = definition
        self._key = row.key
        # The postings and the text keep their offsets when a sketch is added.
        self._content_hash = row.input_hash.rpartition(" ")[0]
        self._index = index = PassageIndex(row.header)
        super().__init__(index.sentence_offsets, index.windows, index.chunks)
        self.vocabulary = index.vocabulary
        self._vectors: Vectors | None = None
        self._sketch: bytes | None = None
        has_vectors = index.embedding_input_hash is not None
        self.is_sketched = has_vectors and len(self.windows) > _MAX_UNSKETCHED_WINDOWS
        self.is_fully_derived = has_vectors or not definition.vectors
        arrays = self.sentence_offsets, self.windows, self.window_lengths, index.entry_rows
        self.size_bytes = sum(array.nbytes for array in arrays) + 4 * len(index.vocabulary)
        if self.is_sketched:
            start, end = index.get_byte_range(index.sketch_block)
            self.size_bytes += end - start
        elif has_vectors:
            self.size_bytes += 2 * len(self.windows) * get_vector_record_size(definition)

    def find_spans(
        self, highlighter: Highlighter, language: str, tenant: str | None
    ) -> BatchedRead[Array]:
        return spans.find_indexed_spans(
            self._index, self._read_postings, highlighter, language, tenant
        )

    def read_text(self, start: int, end: int) -> BatchedRead[PassageText]:
        blocks = yield from self._read_blocks(self._index.find_text_blocks(start, end))
        return self._index.unpack_text(blocks)

    def read_vectors(self) -> BatchedRead[Vectors | None]:
        if (vectors := self._vectors) is None:
            vectors = yield from self.read_window_vectors(np.arange(len(self.windows)))
            self._vectors = None if self.is_sketched else vectors
        return vectors

    def read_window_vectors(self, windows: Array) -> BatchedRead[Vectors | None]:
        """Return the vectors of the ascending `windows`, or None if they are not stored."""
        definition, input_hash = self._definition, self._index.embedding_input_hash
        if not (definition.vectors and input_hash):
            return None
        parts = yield [
            ByteRange(definition.vectors.pipeline_key, self._key, input_hash, start, end)
            for start, end in (find_runs(windows) * get_vector_record_size(definition)).tolist()
        ]
        return decode_vectors(definition, b"".join(filter(None, parts))) if all(parts) else None

    def read_sketch(self) -> BatchedRead[bytes]:
        """Return the sketch of its vectors. `is_sketched` must be true."""
        if self._sketch is None:
            [self._sketch] = yield from self._read_blocks([self._index.sketch_block])
        return self._sketch

    def _read_postings(self, rows: Array) -> BatchedRead[Array]:
        blocks = yield from self._read_blocks(self._index.find_posting_blocks(rows))
        return self._index.unpack_postings(rows, blocks)

    def _read_blocks(self, block_ids: Iterable[int]) -> BatchedRead[list[bytes]]:
        location = self._definition.passage_pipeline_key, self._key, self._content_hash
        blocks = yield [
            ByteRange(*location, *self._index.get_byte_range(block_id)) for block_id in block_ids
        ]
        if not all(blocks):
            self.is_outdated = True
            raise DocumentChanged
        return list(filter(None, blocks))
