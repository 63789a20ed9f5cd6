"""Scores documents against a query vector: an int8 prefilter, then exact float32 similarities."""

from collections.abc import Callable

import numkong
import numpy as np

from sightline.content.arrays import Array, compute_offsets, expand_ranges, quantize
from sightline.engines.flat_vectors.segment import VectorTable

# Shorter runs of rows are gathered into a copy first, which is cheaper than a call for each.
_MIN_CONTIGUOUS_ROWS = 8
_EXACT_BATCH_ROWS = 256
# The prefilter reads a quarter of the bytes. Above this ratio, scanning all rows is faster than
# gathering some.
_MAX_GATHER_RATIO = 0.35
_QUANTIZED_BATCH_ROWS = 2048
_MIN_PREFILTER_ROWS = 2000
# Covers float32 rounding error.
_ERROR_MARGIN = 1.01


def prefilter_quantized(table: VectorTable, doc_ids: Array, vector: Array, limit: int) -> Array:
    """Return the `doc_ids` that may be among the `limit` nearest, judging by int8 vectors."""
    row_count = len(doc_ids) / len(table.times) * len(table.vectors)
    if row_count < _MIN_PREFILTER_ROWS or len(doc_ids) <= limit:
        return doc_ids
    query_scale, quantized_query = quantize(vector)
    estimates = _estimate_similarities(table, doc_ids, quantized_query)
    # By Cauchy-Schwarz, no estimate differs from the exact score by more than `max_error`.
    row_error = table.scales.max() * len(vector) ** 0.5 / 2
    max_error = row_error + np.linalg.norm(vector - query_scale * quantized_query) * (1 + row_error)
    min_estimate = (
        np.partition(estimates, -limit)[-limit] - 2 * _ERROR_MARGIN * max_error / query_scale
    )
    candidate_ids: Array = doc_ids[estimates >= min_estimate]
    return candidate_ids


def _estimate_similarities(table: VectorTable, doc_ids: Array, quantized_query: Array) -> Array:
    """Return each document's approximate similarity, in units of the query's quantization scale."""

    def compute_dot_products(rows: Array) -> Array:
        return np.asarray(numkong.dot(rows, quantized_query, out_dtype="f32"))

    if len(doc_ids) > _MAX_GATHER_RATIO * len(table.times):
        scores = compute_dot_products(table.quantized_vectors) * table.scales
        return _aggregate_max_per_document(scores, table.row_offsets)[doc_ids]
    lengths = table.count_rows(doc_ids)
    rows = expand_ranges(table.row_offsets[doc_ids], lengths)
    scores = _score_gathered_rows(
        compute_dot_products, table.quantized_vectors, rows, _QUANTIZED_BATCH_ROWS
    )
    return _aggregate_max_per_document(scores * table.scales[rows], compute_offsets(lengths))


def _aggregate_max_per_document(scores: Array, row_offsets: Array) -> Array:
    """Reduce the `scores` of rows to the maximum of each document."""
    return (
        scores
        if len(scores) == len(row_offsets) - 1
        else np.maximum.reduceat(scores, row_offsets[:-1])
    )


def _score_gathered_rows(
    score: Callable[[Array], Array], vectors: Array, rows: Array, batch_size: int
) -> Array:
    """Apply `score` to the `rows` of `vectors`, copying `batch_size` of them at a time."""
    batches = (
        vectors.take(rows[start : start + batch_size], axis=0)
        for start in range(0, len(rows), batch_size)
    )
    return np.concatenate(list(map(score, batches)))


def compute_similarities(table: VectorTable, doc_ids: Array, vector: Array) -> Array:
    """Return the similarity of each document's nearest window. `doc_ids` must be ascending."""
    run_ends = np.flatnonzero(doc_ids[1:] - doc_ids[:-1] != 1)
    first_ids = np.concatenate((doc_ids[:1], doc_ids[run_ends + 1]))
    last_ids = np.concatenate((doc_ids[run_ends], doc_ids[-1:]))
    starts = table.row_offsets[first_ids]
    scores = _score_row_ranges(
        table.vectors, starts, table.row_offsets[last_ids + 1] - starts, vector
    )
    return _aggregate_max_per_document(scores, compute_offsets(table.count_rows(doc_ids)))


def _score_row_ranges(vectors: Array, starts: Array, lengths: Array, vector: Array) -> Array:
    """Return the dot product of `vector` with each row in the ranges `starts` and `lengths`.

    `vecdot` gives a row the same score at any offset, so a merge does not change the order. Unlike
    `dot`, it also keeps the GIL for a short run; reacquiring it from a busy thread takes 5 ms.
    """
    output_offsets = compute_offsets(lengths)
    scores = np.empty(output_offsets[-1], np.float32)
    is_long = lengths >= _MIN_CONTIGUOUS_ROWS
    runs = (
        starts[is_long].tolist(),
        output_offsets[:-1][is_long].tolist(),
        lengths[is_long].tolist(),
    )
    for start, output_offset, length in zip(*runs, strict=True):
        np.vecdot(
            vectors[start : start + length], vector, scores[output_offset : output_offset + length]
        )
    if not is_long.all():
        is_short = ~is_long
        rows = expand_ranges(starts[is_short], lengths[is_short])
        short_scores = _score_gathered_rows(
            lambda batch: np.vecdot(batch, vector), vectors, rows, _EXACT_BATCH_ROWS
        )
        scores[is_short.repeat(lengths)] = short_scores
    return scores
