"""The similarity of a query to each window of a document.

A sketched document's similarities are estimates, of which the best are then made exact.
"""

from typing import NamedTuple

import numpy as np

from sightline.content.arrays import Array
from sightline.content.vector_sketch import estimate_similarities
from sightline.search.passages.batching import BatchedRead
from sightline.search.passages.documents import ChunkedDocument, IndexedDocument
from sightline.search.passages.query_embedding import QueryEmbedding

# How many of the best windows by estimate are made exact: for any one vector's similarity, for the
# score, and for the score together with the rest of their chunks.
_NEAREST_WINDOW_COUNT = 4
_BEST_WINDOW_COUNT = 24
_BEST_CHUNK_COUNT = 4


class Similarities(NamedTuple):
    values: Array  # one for each window
    threshold: float  # a window above it is relevant
    sketched_document: IndexedDocument | None = None  # if `values` are estimates


def compute_similarities(
    document: ChunkedDocument, embedding: QueryEmbedding, allow_estimates: bool
) -> BatchedRead[Similarities | None]:
    """Return the similarities of `document`, or None if it has no vectors."""
    if allow_estimates and isinstance(document, IndexedDocument) and document.is_sketched:
        return (yield from _estimate_similarities(document, embedding))
    if (vectors := (yield from document.read_vectors())) is None:
        return None
    if document.baseline_similarity is None:
        document.baseline_similarity = embedding.compute_baseline_similarity(vectors)
    threshold = embedding.compute_min_similarity(document.baseline_similarity)
    return Similarities(vectors @ embedding.vector, threshold)


def refine_similarities(
    similarities: Similarities, scores: Array, embedding: QueryEmbedding
) -> BatchedRead[None]:
    """Replace the estimates in `similarities` on which the best of the windows' `scores` depend."""
    document = similarities.sketched_document
    assert document
    best = _select_best(scores, _BEST_WINDOW_COUNT)
    chunk_by_window = document.windows[:, 2]
    best_chunks = chunk_by_window[best[_select_best(scores[best], _BEST_CHUNK_COUNT)]]
    is_selected = np.isin(chunk_by_window, best_chunks)
    # A window's score also depends on the previous window.
    is_selected[best] = is_selected[np.maximum(best - 1, 0)] = True
    is_selected[_select_best(similarities.values, _NEAREST_WINDOW_COUNT)] = True
    windows = np.flatnonzero(is_selected)
    if (vectors := (yield from document.read_window_vectors(windows))) is not None:
        similarities.values[windows] = vectors @ embedding.vector


def _estimate_similarities(
    document: IndexedDocument, embedding: QueryEmbedding
) -> BatchedRead[Similarities | None]:
    sketch = yield from document.read_sketch()
    if document.baseline_similarity is None:
        estimates = estimate_similarities(sketch, embedding.calibration_vectors)
        windows = np.unique(_select_best(estimates, _NEAREST_WINDOW_COUNT))
        if (vectors := (yield from document.read_window_vectors(windows))) is None:
            return None
        document.baseline_similarity = embedding.compute_baseline_similarity(vectors)
    [values] = estimate_similarities(sketch, embedding.vector[None])
    threshold = embedding.compute_min_similarity(document.baseline_similarity)
    return Similarities(values, threshold, document)


def _select_best(values: Array, count: int) -> Array:
    """Return the indexes of the `count` highest of `values`, along the last axis."""
    return values.argpartition(-count)[..., -count:]
