"""The flat vector adapter: the engine, and the reader and writer of one index directory."""

import threading
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import assert_never
from weakref import WeakKeyDictionary

import numpy as np

from sightline.config.engines import EngineEndpoint
from sightline.content.arrays import Array
from sightline.engines.flat_vectors import manifest
from sightline.engines.flat_vectors.merging import merge_tables, select_segments_to_merge
from sightline.engines.flat_vectors.scan import compute_similarities, prefilter_quantized
from sightline.engines.flat_vectors.segment import (
    SEGMENT_SUFFIX,
    Mask,
    Segment,
    VectorTable,
    build_table,
    build_terms,
    hash_keys,
)
from sightline.engines.local_store import LocalStore, translate_file_errors
from sightline.engines.plan import (
    FilterNode,
    KeyFilter,
    Not,
    TimeRange,
    ValueFilter,
    build_filter_plan,
    build_scope_filters,
)
from sightline.engines.protocols import INCONSISTENT_HASH, IndexSchema, Scope
from sightline.engines.registry import EngineContext
from sightline.engines.vector_base import BufferedVectorWriter
from sightline.engines.vector_protocols import Neighbor, VectorDocument, VectorQuery
from sightline.errors import IndexUnavailable


class FlatVectorReader:
    """The `VectorReader` of one index, which this process or another may be writing."""

    def __init__(self, directory: Path, index_schema: IndexSchema) -> None:
        self._directory = directory
        self._manifest_path = directory / manifest.FILE_NAME
        self._index_schema = index_schema
        self._scope_terms: WeakKeyDictionary[Scope, Array] = WeakKeyDictionary()
        self._reload_lock = threading.Lock()
        with translate_file_errors(directory):
            self._snapshot = manifest.load_snapshot(directory)

    def refresh(self) -> None:
        with translate_file_errors(self._directory):
            if self._manifest_path.read_bytes() != self._snapshot.manifest:
                # Without the lock, the older of two concurrent reloads could finish last.
                with self._reload_lock:
                    self._snapshot = manifest.load_snapshot(
                        self._directory, self._snapshot.segments
                    )

    def find_nearest(self, query: VectorQuery, limit: int) -> list[Neighbor]:
        """Return the exact nearest. Ties are ordered by key digest, so any `limit` is
        consistent.
        """
        vector = np.ascontiguousarray(query.vector, np.float32)
        scored_segments = []
        with translate_file_errors(self._directory):
            for table, matching_ids in self._iter_matching_documents(query):
                doc_ids = prefilter_quantized(table, matching_ids, vector, limit)
                scored_segments.append(
                    (table, doc_ids, compute_similarities(table, doc_ids, vector))
                )
        if not (scored_segments and limit):
            return []
        all_scores = np.concatenate([scores for _, _, scores in scored_segments])
        cutoff_index = max(0, len(all_scores) - limit)
        min_score = np.partition(all_scores, cutoff_index)[cutoff_index]
        hits = [
            hit
            for segment_scores in scored_segments
            for hit in _select_top_hits(*segment_scores, min_score, limit)
        ]
        hits.sort()
        return [
            Neighbor(key.decode(), text_hash, -negative_score)
            for negative_score, _, key, text_hash in hits[:limit]
        ]

    def get_content_hashes(self, keys: Collection[str]) -> dict[str, int]:
        digests = hash_keys(set(keys))
        hashes: dict[str, int] = {}
        for segment in self._snapshot.segments:
            doc_ids = segment.find_documents(digests)
            content_hashes = segment.table.content_hashes[doc_ids].tolist()
            for key, content_hash in zip(
                segment.table.get_keys(doc_ids), content_hashes, strict=True
            ):
                hashes[key.decode()] = INCONSISTENT_HASH if key.decode() in hashes else content_hash
        return hashes

    def list_keys(self, after: str | None, limit: int) -> list[str]:
        digests_and_keys: list[tuple[bytes, bytes]] = []
        for segment in self._snapshot.segments:
            table, doc_ids = segment.table, _find_live_documents_after(segment, after, limit)
            digests_and_keys += zip(
                table.key_digests[doc_ids].tolist(), table.get_keys(doc_ids), strict=True
            )
        return [key.decode() for _, key in sorted(digests_and_keys)[:limit]]

    def _iter_matching_documents(self, query: VectorQuery) -> Iterator[tuple[VectorTable, Array]]:
        """Yield each segment's table, with the ids of its live documents that match `query`."""
        scope, nodes, _ = build_filter_plan(self._index_schema, query.scope, query.filters)
        if (scope_terms := self._scope_terms.get(scope)) is None:
            scope_terms = self._scope_terms[scope] = build_terms(build_scope_filters(scope))
        matchers = list(map(_translate_node, nodes))
        for segment in self._snapshot.segments:
            table = segment.table
            doc_ids = (table.match_any_term(scope_terms) & segment.live).nonzero()[0]
            for matcher in matchers:
                doc_ids = doc_ids[matcher(table, doc_ids)]
            if len(doc_ids):
                yield table, doc_ids


def _translate_node(node: FilterNode) -> Callable[[VectorTable, Array], Mask]:
    """Return a function that tells which of some document ids of a table match `node`."""
    match node:
        case ValueFilter():
            terms = build_terms([node])
            return lambda table, doc_ids: table.match_any_term(terms)[doc_ids]
        case KeyFilter(keys):
            digests = hash_keys(keys)
            return lambda table, doc_ids: np.isin(table.key_digests[doc_ids], digests)
        case Not(operand):
            match_operand = _translate_node(operand)
            return lambda table, doc_ids: ~match_operand(table, doc_ids)
        case TimeRange(min_time, max_time):

            def match_time_range(table: VectorTable, doc_ids: Array) -> Mask:
                times = table.times[doc_ids]
                return (times >= min_time) & (times <= max_time)

            return match_time_range
        case _:
            assert_never(node)


def _select_top_hits(
    table: VectorTable, doc_ids: Array, scores: Array, min_score: float, limit: int
) -> Iterator[tuple[float, bytes, bytes, int]]:
    """Return up to `limit` hits that reach `min_score`, as tuples that sort nearest first.

    Each is (negative score, key digest, key, text hash).
    """
    top_indexes = (scores >= min_score).nonzero()[0]
    if len(top_indexes) > limit:
        top_indexes = top_indexes[
            np.lexsort((table.key_digests[doc_ids[top_indexes]], -scores[top_indexes]))[:limit]
        ]
    top_ids = doc_ids[top_indexes]
    return zip(
        (-scores[top_indexes]).tolist(),
        table.key_digests[top_ids].tolist(),
        table.get_keys(top_ids),
        table.text_hashes[top_ids].tolist(),
        strict=True,
    )


def _find_live_documents_after(segment: Segment, after: str | None, limit: int) -> Array:
    """Return the ids of the next `limit` live documents after the key `after`, in digest order."""
    table, scan_length = segment.table, limit
    start = 0 if after is None else table.find_digest_positions(hash_keys([after]), after=True)[0]
    while True:
        doc_ids = table.doc_ids_by_digest[start : start + scan_length]
        live_ids: Array = doc_ids[segment.live[doc_ids]]
        if len(live_ids) >= limit or len(doc_ids) < scan_length:
            return live_ids[:limit]
        scan_length *= 2


class FlatVectorWriter(BufferedVectorWriter):
    """The `VectorWriter` of one index. Readers see no change until the manifest is replaced."""

    def __init__(self, directory: Path, index_schema: IndexSchema) -> None:
        super().__init__(index_schema)
        self._directory = directory
        with translate_file_errors(directory):
            self._committed = list(manifest.load_snapshot(directory).segments)
            self._segments = self._committed
            # The last writer may have been killed in the middle of a commit.
            manifest.sync_to_disk(directory)
            self._remove_orphan_segments()

    def commit(self) -> None:
        super().commit()
        if self._segments == self._committed:
            return
        with translate_file_errors(self._directory):
            while sources := select_segments_to_merge(self._segments):
                merged = merge_tables(
                    self._directory, [(segment.table, segment.live) for segment in sources]
                )
                self._segments = [
                    *(segment for segment in self._segments if segment not in sources),
                    merged,
                ]
            for segment in self._segments:
                if segment not in self._committed:
                    manifest.sync_to_disk(segment.path)
            manifest.write_manifest(self._directory, self._index_schema.dimensions, self._segments)
            self._committed = self._segments
            self._remove_orphan_segments()

    def close(self, optimize: bool) -> None:
        """Discard uncommitted segments, whose files the next writer removes. No merge is
        pending.
        """
        super().close(optimize)
        self._segments = self._committed = []

    def _replace_documents(self, keys: list[str], documents: list[VectorDocument]) -> None:
        digests = hash_keys(keys)
        with translate_file_errors(self._directory):
            remaining = (
                segment.delete_documents(segment.find_documents(digests))
                for segment in self._segments
            )
            self._segments = [segment for segment in remaining if segment.live_rows]
            if documents:
                table = build_table(documents, len(self._index_schema.scope_is_array))
                self._segments.append(
                    merge_tables(self._directory, [(table, np.ones(len(documents), bool))])
                )

    def _remove_orphan_segments(self) -> None:
        """Delete segment files that the manifest omits. A reader's memory map stays valid."""
        committed_paths = {segment.path for segment in self._committed}
        for path in set(self._directory.glob(f"*{SEGMENT_SUFFIX}")) - committed_paths:
            path.unlink()


class FlatVectorEngine(LocalStore):
    """The `VectorEngine` that stores each index in a local directory."""

    def __init__(self, endpoint: EngineEndpoint, context: EngineContext) -> None:
        super().__init__(context.index_directory, ".vectors")

    def open_reader(self, name: str, index_schema: IndexSchema) -> FlatVectorReader:
        return FlatVectorReader(self.get_index_path(name), index_schema)

    def open_writer(self, name: str, index_schema: IndexSchema) -> FlatVectorWriter:
        return FlatVectorWriter(self.get_index_path(name), index_schema)

    def create_index(self, name: str, index_schema: IndexSchema) -> None:
        self.drop_index(name)
        with translate_file_errors(path := self.get_index_path(name)):
            path.mkdir()
            manifest.write_manifest(path, index_schema.dimensions, [])
            manifest.sync_to_disk(path.parent)

    def has_index(self, name: str) -> bool:
        try:
            with translate_file_errors(path := self.get_index_path(name)):
                manifest.load_snapshot(path)
        except IndexUnavailable:
            return False
        return True
