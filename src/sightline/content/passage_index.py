"""The stored format of a long document's passage index.

The header has the sentence, window and chunk boundaries and the vocabulary. The blocks are
compressed separately, so that a search can read any of them alone: first the postings, then the
text, and last a sketch of the vectors. A change to this format needs a new `INDEX_FORMAT`.
"""

import json
import struct
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from sightline.content.arrays import Array
from sightline.content.chunking import ChunkedText, PassageText
from sightline.content.passages import Passage
from sightline.content.postings import build_postings
from sightline.content.vector_sketch import pack_sketch

if TYPE_CHECKING:
    from sightline.embedding.protocols import Vectors

_POSTINGS_PER_BLOCK = 512
_CHARACTERS_PER_BLOCK = 4096
_HEADER_SECTION_LENGTHS = struct.Struct("<7I")


def pack_passage_index(
    chunked: ChunkedText, vectors: "Vectors | None", embedding_input_hash: str
) -> tuple[bytes, bytes]:
    """Return the header and the blocks. Only the last block depends on `vectors`."""
    entries, word_count, entry_rows, positions = build_postings(chunked.text)
    headings = list(dict.fromkeys(map(_get_heading, chunked.passages)))
    blocks = [
        *(
            _pack_integers(positions[start : start + _POSTINGS_PER_BLOCK], 2)
            for start in range(0, len(positions), _POSTINGS_PER_BLOCK)
        ),
        *_pack_text_blocks(chunked, headings),
        b"" if vectors is None else pack_sketch(vectors),
    ]
    entry_offsets = [0, *accumulate(len(entry) + 1 for entry in entries)]
    sections = [
        _pack_integers(chunked.sentence_offsets, 1),
        _pack_integers(chunked.windows, 3),
        _pack_integers(chunked.chunks, 2),
        _pack_integers(np.column_stack([entry_offsets, entry_rows]), 2),
        _pack_integers([0, *accumulate(map(len, blocks))], 1),
        zlib.compress("\n".join(entries).encode()),
        _pack_json([None if vectors is None else embedding_input_hash, word_count, headings]),
    ]
    return _HEADER_SECTION_LENGTHS.pack(*map(len, sections)) + b"".join(sections), b"".join(blocks)


class PassageIndex:
    """A decoded `header`, which locates and decodes the blocks."""

    def __init__(self, header: bytes) -> None:
        lengths = _HEADER_SECTION_LENGTHS.unpack_from(header)
        sentences, windows, chunks, entries, blocks, vocabulary, metadata = (
            header[start:end]
            for start, end in pairwise(accumulate(lengths, initial=_HEADER_SECTION_LENGTHS.size))
        )
        self.sentence_offsets = _unpack_integers(sentences, 1).ravel()
        self.windows = _unpack_integers(windows, 3)
        self.chunks = _unpack_integers(chunks, 2)
        self.vocabulary = zlib.decompress(vocabulary).decode()  # one entry a line
        # For each entry, its offset in `vocabulary` and its first posting; then their ends.
        self.entry_offsets, self.entry_rows = _unpack_integers(entries, 2).T.copy()
        self._block_offsets: list[int] = _unpack_integers(blocks, 1).ravel().tolist()
        self._first_text_block = -(-int(self.entry_rows[-1]) // _POSTINGS_PER_BLOCK)
        self.sketch_block = len(self._block_offsets) - 2
        self.embedding_input_hash: str | None  # of the sketched vectors, if there are any
        self.word_count: int  # the remaining entries are compounds
        self.embedding_input_hash, self.word_count, self._headings = _unpack_json(metadata)

    def get_byte_range(self, block_id: int) -> tuple[int, int]:
        return self._block_offsets[block_id], self._block_offsets[block_id + 1]

    def find_posting_blocks(self, rows: Array) -> list[int]:
        """Return the ascending ids of the blocks that contain the postings `rows`."""
        return np.flatnonzero(np.bincount(rows // _POSTINGS_PER_BLOCK)).tolist()

    def unpack_postings(self, rows: Array, blocks: Sequence[bytes]) -> Array:
        """Return the `rows` of `Postings.positions`, given the `blocks` that contain them."""
        decoded = [_unpack_integers(block, 2) for block in blocks]
        block_ids, block_rows = np.divmod(rows, _POSTINGS_PER_BLOCK)
        block_indexes = np.searchsorted(self.find_posting_blocks(rows), block_ids)
        positions = np.concatenate(decoded) if decoded else np.empty((0, 2), np.intp)
        return positions[block_indexes * _POSTINGS_PER_BLOCK + block_rows]

    def find_text_blocks(self, start: int, end: int) -> range:
        """Return the ids of the blocks that contain the characters from `start` to `end`."""
        first, last = start // _CHARACTERS_PER_BLOCK, (end - 1) // _CHARACTERS_PER_BLOCK
        return range(self._first_text_block + first, self._first_text_block + last + 1)

    def unpack_text(self, blocks: Sequence[bytes]) -> PassageText:
        """Return the text of consecutive `blocks`. Its passages have only a citation's fields."""
        offsets, texts, row_lists = zip(*map(_unpack_json, blocks), strict=True)
        passages = {
            offset: Passage("", tuple(self._headings[heading_id]), False, *location)
            for rows in row_lists
            for offset, heading_id, *location in rows
        }
        return PassageText("".join(texts), list(passages.values()), list(passages), offsets[0])


def _get_heading(passage: Passage) -> tuple[str, ...]:
    return passage.headings[-1:]


def _pack_text_blocks(chunked: ChunkedText, headings: list[tuple[str, ...]]) -> Iterator[bytes]:
    """Yield blocks of an offset, the text from there, and a row for each passage in that text."""
    heading_ids = {heading: heading_id for heading_id, heading in enumerate(headings)}
    starts = chunked.passage_starts
    rows = [
        (start, heading_ids[_get_heading(passage)], passage.page, passage.start, passage.end)
        for start, passage in zip(starts, chunked.passages, strict=False)
    ]
    for start in range(0, len(chunked.text), _CHARACTERS_PER_BLOCK):
        end = start + _CHARACTERS_PER_BLOCK
        block_rows = rows[bisect_right(starts, start) - 1 : bisect_left(starts, end)]
        yield _pack_json([start, chunked.text[start:end], block_rows])


def _pack_json(value: object) -> bytes:
    return zlib.compress(json.dumps(value, ensure_ascii=False).encode(), 1)


def _unpack_json(packed: bytes) -> Any:
    return json.loads(zlib.decompress(packed))


def _pack_integers(rows: ArrayLike, column_count: int) -> bytes:
    """Compress the differences between successive `rows`, with bytes of equal rank together."""
    deltas = np.diff(np.reshape(rows, (-1, column_count)), axis=0, prepend=0)
    return zlib.compress(deltas.astype("<i4", order="C").view("u1").T.tobytes(), 1)


def _unpack_integers(packed: bytes, column_count: int) -> Array:
    planes = np.frombuffer(zlib.decompress(packed), "u1").reshape(4 * column_count, -1)
    return np.asarray(planes.T.copy().view("<i4").cumsum(axis=0, dtype=np.intp))
