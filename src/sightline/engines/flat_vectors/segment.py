"""The segment file: an immutable columnar table, followed by the ids of deleted documents.

A document's id is its index in the columns. The manifest records the file's length; any bytes after
that were never committed.
"""

import mmap
import secrets
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from hashlib import blake2b
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sightline.content.arrays import Array, compute_offsets, expand_ranges, quantize
from sightline.engines.protocols import MISSING_TIME
from sightline.engines.vector_base import hash_filter_values
from sightline.engines.vector_protocols import VectorDocument

Mask = NDArray[np.bool_]

SEGMENT_SUFFIX = ".segment"
_INT64 = np.dtype("<i8")
# The size of a cache line, so that a vector spans as few of them as possible.
_ALIGNMENT = 64
# The header contains each column's size in bytes.
_HEADER_BYTES = 128


class VectorTable(NamedTuple):
    """The columns of a segment. The last three have a row for each window."""

    row_offsets: Array  # each document's first row in `vectors`, then the row count
    cluster_terms: Array  # the term of each document's first scope; the segment's sort key
    times: Array
    text_hashes: Array
    content_hashes: Array
    key_offsets: Array  # each key's start in `key_bytes`, then the total length
    key_bytes: Array
    key_digests: Array
    doc_ids_by_digest: Array
    terms: Array  # sorted, and repeated for each document that has the term
    postings: Array  # the document id for each entry of `terms`
    scales: Array  # each row's quantization scale
    quantized_vectors: Array  # int8
    vectors: Array

    def get_keys(self, doc_ids: Array) -> list[bytes]:
        starts, ends = self.key_offsets[doc_ids].tolist(), self.key_offsets[doc_ids + 1].tolist()
        key_bytes = self.key_bytes.data
        return [key_bytes[start:end].tobytes() for start, end in zip(starts, ends, strict=True)]

    def count_rows(self, doc_ids: Array) -> Array:
        counts: Array = self.row_offsets[doc_ids + 1] - self.row_offsets[doc_ids]
        return counts

    def match_any_term(self, query_terms: Array) -> Mask:
        """Return a mask of the documents that have any of `query_terms`."""
        starts, ends = (
            self.terms.searchsorted(query_terms),
            self.terms.searchsorted(query_terms, "right"),
        )
        mask = np.zeros(len(self.times), bool)
        mask[self.postings[expand_ranges(starts, ends - starts)]] = True
        return mask

    def find_digest_positions(self, digests: Array, *, after: bool = False) -> Array:
        """Return the insertion points of `digests` in `doc_ids_by_digest`."""
        return self.key_digests.searchsorted(
            digests, "right" if after else "left", self.doc_ids_by_digest
        )


# The stored type of each column, in the order of `VectorTable`.
_COLUMN_DTYPES = (
    "<i8",
    "<u8",
    "<i8",
    "<u8",
    "<i8",
    "<i8",
    "u1",
    "S16",
    "<i8",
    "<u8",
    "<i8",
    "<f4",
    "i1",
    "<f4",
)


def build_table(documents: Collection[VectorDocument], access_path_count: int) -> VectorTable:
    """Return an unsorted table of `documents`, which is valid only as input to `merge_tables`."""
    keys = [document.key.encode() for document in documents]
    all_terms: list[int] = []
    postings: list[int] = []
    cluster_terms = []
    for doc_id, document in enumerate(documents):
        field_terms = [
            sorted(hash_filter_values(field_index, values))
            for field_index, values in enumerate(document.filter_values)
        ]
        cluster_terms.append(
            next((scopes[0] for scopes in field_terms[:access_path_count] if scopes), 0)
        )
        for values in field_terms:
            all_terms += values
            postings += [doc_id] * len(values)
    vectors = np.concatenate([document.vectors for document in documents])
    columns: tuple[Any, ...] = (
        compute_offsets([len(document.vectors) for document in documents]),
        cluster_terms,
        [MISSING_TIME if document.time is None else document.time for document in documents],
        [document.text_hash for document in documents],
        [document.content_hash for document in documents],
        compute_offsets(list(map(len, keys))),
        bytearray().join(keys),
        hash_keys(document.key for document in documents),
        [],
        all_terms,
        postings,
        *quantize(vectors),
        vectors,
    )
    return VectorTable(*map(np.asarray, columns, _COLUMN_DTYPES))


def hash_keys(keys: Iterable[str]) -> Array:
    """Hash `keys` cryptographically: users may choose keys, and a collision replaces a document."""
    return np.array([blake2b(key.encode(), digest_size=16).digest() for key in keys], "S16")


def build_terms(field_values: Iterable[tuple[int, Sequence[str]]]) -> Array:
    """Return the sorted terms of `field_values`, which are pairs of a field index and its
    values.
    """
    return np.sort(
        np.concatenate(
            [np.fromiter(hash_filter_values(*field), np.uint64) for field in field_values]
        )
    )


@dataclass(frozen=True, eq=False)
class Segment:
    """A segment as of one commit. It is immutable, so later commits do not affect a search."""

    path: Path
    length: int
    table: VectorTable
    live: Mask
    live_rows: int

    @property
    def live_bytes(self) -> float:
        return self.length * self.live_rows / len(self.table.vectors)

    def find_documents(self, digests: Array) -> Array:
        """Return the ids of the live documents whose keys have `digests`."""
        doc_ids = self.table.doc_ids_by_digest.take(
            self.table.find_digest_positions(digests), mode="clip"
        )
        matching_ids: Array = doc_ids[
            (self.table.key_digests[doc_ids] == digests) & self.live[doc_ids]
        ]
        return matching_ids

    def delete_documents(self, doc_ids: Array) -> "Segment":
        """Append `doc_ids`, which must be distinct and live, to the file. Return the new state."""
        if not len(doc_ids):
            return self
        with self.path.open("r+b") as file:
            file.seek(self.length)
            file.write(doc_ids.astype(_INT64).tobytes())
        return self._mark_deleted(doc_ids)

    def load_deletes(self, length: int) -> "Segment":
        """Return the state at the file length `length`, reading only the new deletes."""
        if length == self.length:
            return self
        with self.path.open("rb") as file:
            file.seek(self.length)
            count = (length - self.length) // _INT64.itemsize
            doc_ids = np.frombuffer(file.read(length - self.length), _INT64, count)
        if length < self.length or ((doc_ids < 0) | (doc_ids >= len(self.live))).any():
            raise ValueError(f"{self.path.name} is corrupt")
        return self._mark_deleted(doc_ids)

    def _mark_deleted(self, doc_ids: Array) -> "Segment":
        live = self.live.copy()
        live[doc_ids] = False
        return replace(
            self,
            length=self.length + len(doc_ids) * _INT64.itemsize,
            live=live,
            live_rows=self.live_rows - int(self.table.count_rows(doc_ids).sum()),
        )


def open_segment(path: Path, dimensions: int) -> Segment:
    """Memory-map the segment at `path`, without applying its deletes."""
    with path.open("rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    columns, end = [], _HEADER_BYTES
    sizes = np.frombuffer(mapped, _INT64, len(_COLUMN_DTYPES)).tolist()
    for size, dtype in zip(sizes, map(np.dtype, _COLUMN_DTYPES), strict=True):
        start = end + -end % _ALIGNMENT
        columns.append(np.frombuffer(mapped, dtype, size // dtype.itemsize, start))
        end = start + size
    table = VectorTable._make(
        columns[:-2] + [rows.reshape(-1, dimensions) for rows in columns[-2:]]
    )
    if table.row_offsets[-1:].tolist() != [len(table.vectors)]:
        raise ValueError(f"{path.name} is corrupt")
    return Segment(path, end, table, np.ones(len(table.times), bool), len(table.vectors))


def write_segment(directory: Path, columns: Iterable[Iterable[Array]], dimensions: int) -> Segment:
    """Write a new segment file. Each of `columns` is a stream of batches, to bound memory use."""
    path, sizes = directory / f"{secrets.token_hex(8)}{SEGMENT_SUFFIX}", []
    with path.open("xb") as file:
        file.seek(_HEADER_BYTES)
        for batches, dtype in zip(columns, _COLUMN_DTYPES, strict=True):
            file.write(bytes(-file.tell() % _ALIGNMENT))
            sizes.append(sum(file.write(np.asarray(batch, dtype).data) for batch in batches))
        file.seek(0)
        file.write(np.array(sizes, _INT64).data)
    return open_segment(path, dimensions)
