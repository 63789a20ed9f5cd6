"""Scores every window of a set of documents lexically and semantically, and mixes the two.

Each score combines the window, which locates the answer, with its chunk and its document, which
distinguish a passage on the subject from an incidental mention.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sightline.analysis.query import MatchType
from sightline.content.arrays import compute_offsets
from sightline.engines.scoring import BM25_K1, compute_idf
from sightline.search.passages.documents import ChunkedDocument
from sightline.search.passages.similarity import Similarities

FloatArray = NDArray[np.floating[Any]]

# The weights of the window, its best sentence, its chunk, its document, adjacent matches, and the
# window together with its neighbors.
_LEXICAL_WEIGHTS = (0.55, 0.1, 0.2, 0.15, 0.25, 0.3)
# If documents are one chunk long, each has one subject, and its own score gains this weight.
_SHORT_DOCUMENT_BOOST = 5
# The weights of the window, its chunk, and the previous window: an answer starts its subject.
_SEMANTIC_WEIGHTS = (1.0, 0.4, -0.25)
# Normalized similarities span their whole range, and lexical scores seldom do.
_SEMANTIC_SCALE = 0.7
_MAX_ADJACENT_GAP = 8
_BM25_B = 0.5  # lower than the engines' value for whole documents
_APPROXIMATE_MATCH_WEIGHT = 0.6
# A recording's last minute recaps it or announces the next: it has the words, but not the answer.
# The penalty rises linearly over that many characters, or over that fraction of a short recording.
_RECAP_PENALTY, _RECAP_CHARACTERS, _MAX_RECAP_FRACTION = 0.2, 800, 0.2


class DocumentFeatures(NamedTuple):
    """One document's matches and similarities for one query."""

    document: ChunkedDocument
    spans: NDArray[np.intp]  # see `spans.to_span_array`
    title_clauses: set[int]  # the indexes of the clauses that match in the title
    matched_clauses: set[int]  # the same, in the title or the body
    engine_score: float  # 0 unless the text engine returned it
    similarities: Similarities | None
    is_speech: bool


class DocumentScores(NamedTuple):
    windows: FloatArray
    sentences: FloatArray  # lexical only
    required_counts: FloatArray  # the number of quoted clauses that each window matches
    chunk_clause_counts: NDArray[np.intp]  # the number of clauses that each chunk matches


def score_windows(
    documents: Sequence[DocumentFeatures],
    clause_count: int,
    required_clauses: list[int],
    semantic_ratio: float,
) -> list[DocumentScores]:
    """Return the scores of `documents`, each of which must have a window.

    Scores are comparable only within one call. `semantic_ratio` is the weight of the similarities.
    """
    chunked_documents = [document.document for document in documents]
    sentence_starts = compute_offsets(
        [len(chunked.sentence_offsets) - 1 for chunked in chunked_documents]
    )
    chunk_starts = compute_offsets([len(chunked.chunks) for chunked in chunked_documents])
    window_starts = compute_offsets([len(chunked.windows) for chunked in chunked_documents])
    document_by_window = np.repeat(np.arange(len(chunked_documents)), np.diff(window_starts))
    windows = np.concatenate([chunked.windows for chunked in chunked_documents])
    chunk_by_window = windows[:, 2] + chunk_starts[document_by_window]
    window_ranges = windows[:, :2] + sentence_starts[document_by_window, None]
    chunks = np.concatenate(
        [
            chunked.chunks + offset
            for chunked, offset in zip(chunked_documents, sentence_starts, strict=False)
        ]
    )

    # The arrays that have a column for each clause have rows only for the units with a match.
    matched_sentences, counts, pairs = _count_matches(documents, sentence_starts, clause_count)
    window_rows = matched_sentences.searchsorted(window_ranges)
    matched_windows = np.flatnonzero(window_rows[:, 0] < window_rows[:, 1])
    window_rows = window_rows[matched_windows]
    window_counts = _sum_ranges(counts, window_rows)
    chunk_counts = _sum_ranges(counts, matched_sentences.searchsorted(chunks))
    for index, document in enumerate(documents):
        if document.title_clauses:
            document_chunks = slice(chunk_starts[index], chunk_starts[index + 1])
            chunk_counts[document_chunks, list(document.title_clauses)] += 1
    window_lengths = np.concatenate([chunked.window_lengths for chunked in chunked_documents])
    chunk_lengths = np.concatenate([chunked.chunk_lengths for chunked in chunked_documents])

    window_frequencies = np.count_nonzero(window_counts, axis=0)
    idf = np.array([compute_idf(frequency, len(windows)) for frequency in window_frequencies])
    sentences = np.minimum(counts, 1) @ idf
    pair_idf = np.minimum(idf, np.roll(idf, -1)) / (idf.sum() or 1)
    window_bm25, best_sentences, adjacency, required_counts = _scatter_scores(
        [
            _compute_bm25(
                window_counts, window_lengths[matched_windows] / window_lengths.mean(), idf
            ),
            np.maximum.reduceat(np.append(sentences, 0), window_rows.ravel())[::2],
            np.minimum(_sum_ranges(pairs, window_rows), 1) @ pair_idf,
            (window_counts[:, required_clauses] > 0).sum(axis=1),
        ],
        matched_windows,
        len(windows),
    )
    chunk_bm25 = _compute_bm25(chunk_counts, chunk_lengths / chunk_lengths.mean(), idf)
    context_ranges = _extend_to_neighbors(window_ranges, chunk_by_window)[matched_windows]
    context_counts = _sum_ranges(counts, matched_sentences.searchsorted(context_ranges))
    [context_bm25] = _scatter_scores(
        [_compute_bm25(context_counts, np.ones(len(context_counts)), idf)],
        matched_windows,
        len(windows),
    )
    engine_scores = np.array([document.engine_score for document in documents])
    document_boost = 1 + _SHORT_DOCUMENT_BOOST * (len(documents) / len(chunks)) ** 3
    components = [
        _normalize_scores(window_bm25),
        _normalize_scores(best_sentences),
        _normalize_scores(chunk_bm25[chunk_by_window]),
        (_normalize_scores(engine_scores) * document_boost)[document_by_window],
        adjacency,
        _normalize_scores(context_bm25),
    ]
    mixed = lexical_scores = _normalize_scores(np.dot(_LEXICAL_WEIGHTS, components))
    if semantic_ratio:
        mixed = (1 - semantic_ratio) * lexical_scores + semantic_ratio * _score_semantically(
            documents, chunk_by_window, lexical_scores
        )
    mixed = mixed * np.concatenate([*map(_compute_position_weights, documents)])
    # A window with the quoted terms outranks any without them.
    mixed = mixed + required_counts
    [sentences] = _scatter_scores([sentences], matched_sentences, sentence_starts[-1])
    return list(
        map(
            DocumentScores,
            np.split(mixed, window_starts[1:-1]),
            np.split(sentences, sentence_starts[1:-1]),
            np.split(required_counts, window_starts[1:-1]),
            np.split(np.count_nonzero(chunk_counts, axis=1), chunk_starts[1:-1]),
        )
    )


def _extend_to_neighbors(
    ranges: NDArray[np.intp], chunk_by_window: NDArray[np.intp]
) -> NDArray[np.intp]:
    """Return each of the windows' sentence `ranges`, joined with the adjacent ones in its chunk."""
    extended = ranges.copy()
    previous = np.flatnonzero(np.diff(chunk_by_window) == 0)
    extended[previous + 1, 0] = ranges[previous, 0]
    extended[previous, 1] = ranges[previous + 1, 1]
    return extended


def _compute_position_weights(features: DocumentFeatures) -> FloatArray:
    """Return a weight for each window, which is 1 except at the end of a recording."""
    offsets, first_sentences = features.document.sentence_offsets, features.document.windows[:, 0]
    if not features.is_speech:
        return np.ones(len(first_sentences))
    recap_length = min(_RECAP_CHARACTERS, _MAX_RECAP_FRACTION * offsets[-1])
    progress = 1 - (offsets[-1] - offsets[first_sentences]) / recap_length
    return np.asarray(1 - _RECAP_PENALTY * np.maximum(progress, 0))


def _score_semantically(
    documents: Sequence[DocumentFeatures],
    chunk_by_window: NDArray[np.intp],
    lexical_scores: FloatArray,
) -> FloatArray:
    """Return each window's semantic score. A document without vectors keeps `lexical_scores`."""
    similarities = np.concatenate(
        [
            np.full(len(features.document.windows), np.nan)
            if features.similarities is None
            else features.similarities.values
            for features in documents
        ]
    )
    if (missing := np.isnan(similarities)).all():
        return lexical_scores
    # Each chunk's mean is smoothed with one average window, because it may have few.
    chunk_means = (np.bincount(chunk_by_window, similarities) + np.nanmean(similarities)) / (
        np.bincount(chunk_by_window) + 1
    )
    previous = np.where(
        np.diff(chunk_by_window, prepend=-1), similarities, np.roll(similarities, 1)
    )
    mixed = np.dot(_SEMANTIC_WEIGHTS, [similarities, chunk_means[chunk_by_window], previous])
    scaled = _normalize_scores(np.nan_to_num(mixed - np.nanmin(mixed)))
    return np.asarray(_SEMANTIC_SCALE * np.where(missing, lexical_scores, scaled))


def _count_matches(
    documents: Sequence[DocumentFeatures], starts: NDArray[np.intp], clause_count: int
) -> tuple[NDArray[np.intp], FloatArray, FloatArray]:
    """Return the sentences that have a match, and two arrays by those and by clause.

    They are the weighted match count, and adjacency to the next clause. `starts` has the index of
    each document's first sentence.
    """
    start, end, clause, match_type = np.concatenate([document.spans for document in documents]).T
    sentence = np.concatenate(
        [
            document.document.sentence_offsets.searchsorted(document.spans[:, 0], "right")
            + (first - 1)
            for document, first in zip(documents, starts, strict=False)
        ]
    )
    is_new_sentence = np.diff(sentence, prepend=-1) > 0
    row = is_new_sentence.cumsum() - 1
    counts, pairs = np.zeros((2, is_new_sentence.sum(), clause_count))
    weight = np.where(match_type >= MatchType.SYNONYM, 1, _APPROXIMATE_MATCH_WEIGHT)
    np.add.at(counts, (row, clause), weight)
    is_same_document = np.diff(starts.searchsorted(sentence, "right")) == 0
    is_adjacent = (
        (np.diff(clause) == 1) & (start[1:] - end[:-1] <= _MAX_ADJACENT_GAP) & is_same_document
    )
    pairs[row[:-1][is_adjacent], clause[:-1][is_adjacent]] = 1
    return sentence[is_new_sentence], counts, pairs


def _scatter_scores(scores: list[FloatArray], indexes: NDArray[np.intp], length: int) -> FloatArray:
    """Return rows of `length` that have `scores` at `indexes`, and zero elsewhere."""
    result = np.zeros((len(scores), length))
    result[:, indexes] = scores
    return result


def _sum_ranges(rows: FloatArray, spans: NDArray[np.intp]) -> FloatArray:
    """Return the sum of `rows` over each half-open range in `spans`."""
    totals = np.zeros((len(rows) + 1, rows.shape[1]))
    np.cumsum(rows, axis=0, out=totals[1:])
    return np.asarray(totals[spans[:, 1]] - totals[spans[:, 0]])


def _compute_bm25(counts: FloatArray, relative_lengths: FloatArray, idf: FloatArray) -> FloatArray:
    """Return the BM25 score of each row of `counts`, which has a column for each clause."""
    # A short length gives no boost, or a bare title would outrank the passage that answers.
    relative_lengths = np.maximum(relative_lengths, 1)[:, None]
    length_norm = BM25_K1 * (1 - _BM25_B + _BM25_B * relative_lengths)
    return np.asarray((counts / (counts + length_norm)) @ idf)


def _normalize_scores(scores: Any) -> FloatArray:
    """Return `scores` divided by their maximum, if it is positive."""
    return np.asarray(scores / (scores.max() if scores.max() > 0 else 1))
