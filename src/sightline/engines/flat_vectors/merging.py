"""The merge policy, and the merge, which stores each scope's vectors contiguously."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from sightline.content.arrays import Array, compute_offsets, expand_ranges
from sightline.engines.flat_vectors.segment import Mask, Segment, VectorTable, write_segment

# Rewriting a segment this small costs less than searching it separately.
_MIN_SEGMENT_BYTES = 2**18
# A segment this large is never merged with another, which bounds the duration of a commit.
_MAX_SEGMENT_BYTES = 2**27
_MIN_LIVE_RATIO = 2 / 3
_ROWS_PER_BATCH = 4096


def select_segments_to_merge(segments: Sequence[Segment]) -> list[Segment]:
    """Return the segments to merge next, or one to compact, or none.

    Each segment ends up larger than all smaller ones together. So there are few segments, and a
    vector is rewritten only when its segment at least doubles.
    """
    candidates = sorted(
        (segment for segment in segments if segment.live_bytes < _MAX_SEGMENT_BYTES),
        key=lambda segment: segment.live_bytes,
    )
    merge_count, smaller_bytes = 0, 0.0
    for position, segment in enumerate(candidates, 1):
        if (
            segment.live_bytes <= max(smaller_bytes, _MIN_SEGMENT_BYTES)
            and smaller_bytes < _MAX_SEGMENT_BYTES
        ):
            merge_count = position
        smaller_bytes += segment.live_bytes
    if merge_count > 1:
        return candidates[:merge_count]
    return [
        segment
        for segment in segments
        if segment.live_rows < _MIN_LIVE_RATIO * len(segment.table.vectors)
    ][:1]


def merge_tables(directory: Path, parts: Sequence[tuple[VectorTable, Mask]]) -> Segment:
    """Write a new segment in `directory`, with the documents that each mask in `parts` selects."""
    tables = [table for table, _ in parts]
    is_selected = np.concatenate([mask for _, mask in parts])
    cluster_terms = np.concatenate([table.cluster_terms for table in tables])
    # Old ids run consecutively through all tables. `order` maps each new id to the old one.
    order = np.flatnonzero(is_selected)[cluster_terms[is_selected].argsort(kind="stable")]
    new_ids = np.zeros(len(is_selected), np.int64)
    new_ids[order] = np.arange(len(order))

    def gather(columns: list[Array]) -> Array:
        return np.concatenate(columns)[order]

    document_counts = [len(table.times) for table in tables]
    postings = np.concatenate(
        [
            table.postings + first_id
            for table, first_id in zip(tables, compute_offsets(document_counts), strict=False)
        ]
    )
    terms = np.concatenate([table.terms for table in tables])[is_selected[postings]]
    term_order = terms.argsort(kind="stable")
    old_keys = [key for table in tables for key in table.get_keys(np.arange(len(table.times)))]
    keys = [old_keys[old_id] for old_id in order.tolist()]
    digests = gather([table.key_digests for table in tables])
    row_counts = gather([np.diff(table.row_offsets) for table in tables])
    columns = (
        compute_offsets(row_counts),
        cluster_terms[order],
        gather([table.times for table in tables]),
        gather([table.text_hashes for table in tables]),
        gather([table.content_hashes for table in tables]),
        compute_offsets(list(map(len, keys))),
        np.frombuffer(b"".join(keys), np.uint8),
        digests,
        digests.argsort(),
        terms[term_order],
        new_ids[postings[is_selected[postings]][term_order]],
    )
    sources = np.arange(len(tables)).repeat(document_counts)[order].repeat(row_counts)
    old_rows = expand_ranges(gather([table.row_offsets[:-1] for table in tables]), row_counts)
    row_columns = [
        _gather_rows([getattr(table, name) for table in tables], sources, old_rows)
        for name in ("scales", "quantized_vectors", "vectors")
    ]
    dimensions = tables[0].vectors.shape[1]
    return write_segment(directory, [*([column] for column in columns), *row_columns], dimensions)


def _gather_rows(columns: list[Array], sources: Array, rows: Array) -> Iterator[Array]:
    """Yield `columns[source][row]` for each pair from `sources` and `rows`, in batches."""
    for start in range(0, len(rows), _ROWS_PER_BATCH):
        batch = slice(start, start + _ROWS_PER_BATCH)
        batch_rows = np.empty((len(rows[batch]), *columns[0].shape[1:]), columns[0].dtype)
        for source, column in enumerate(columns):
            is_from_source = sources[batch] == source
            batch_rows[is_from_source] = column[rows[batch][is_from_source]]
        yield batch_rows
