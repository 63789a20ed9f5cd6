"""Third-stage scoring: a cross-encoder reorders the best windows of the first round.

Those windows belong to the leading hits, so only a prefix of the order is permuted. Which results
a search has therefore never depends on the server.
"""

from collections.abc import Callable, Sequence
from math import log
from typing import NamedTuple

import numpy as np

from sightline.analysis.match_modes import MAX_KEYWORDS
from sightline.config.reranking import Reranking
from sightline.content.arrays import Array
from sightline.content.document_content import list_context
from sightline.search.passages.batching import BatchedRead, run_reads
from sightline.search.passages.matcher import HitLocation, PassageHit
from sightline.search.request import Request
from sightline.search.surface_search import SurfaceSearch

# The logits that a window's own score is worth. That score adds the context of its document.
_WINDOW_SCORE_WEIGHT = 10
# An answer spans several windows, so each gains from candidates up to this many windows away.
# Scores are pooled by a softmax with this temperature, in which a neighbor has this weight.
_NEIGHBOR_DISTANCE, _TEMPERATURE, _NEIGHBOR_WEIGHT = 2, 2, 0.5
# In a search of several surfaces, the fraction of limits.slow_surface_seconds that a request gets.
_SHARED_TIMEOUT_FRACTION = 2 / 3


def is_reranked(search: SurfaceSearch) -> bool:
    """Return whether a cross-encoder, if one is configured, reorders the results of `search`.

    Keywords keep their order: it ranks them worse, and cannot complete a prefix or correct a typo.
    """
    is_question = len(search.query.boolean_query.clauses) > MAX_KEYWORDS
    return is_question and bool(search.declaration.chunks) and search.query.is_ranked


class _Candidate(NamedTuple):
    hit_index: int
    location: HitLocation  # with this candidate as its best window
    boost: float

    @property
    def rank_key(self) -> tuple[float, int]:
        return -self.location.score * self.boost, self.hit_index


class PassageReranker:
    """Reranks the hits of `search` for `request`, on the server of `settings`."""

    def __init__(self, settings: Reranking, search: SurfaceSearch, request: Request) -> None:
        limits = search.surface.limits
        self._settings = settings
        self._search = search
        self._query = request.plain_text
        self._timeout = limits.search_seconds / 2
        if len(request.surfaces) > 1:
            # The surface would otherwise be omitted, and not merely left in its own order.
            shared_timeout = _SHARED_TIMEOUT_FRACTION * limits.slow_surface_seconds
            self._timeout = min(self._timeout, shared_timeout)

    def rerank_hits(
        self, hits: list[PassageHit], is_returned: Callable[[PassageHit], bool]
    ) -> list[PassageHit]:
        """Return the sorted `hits` in a new order, each with the window that it now cites.

        No request is sent if the result would affect only hits for which `is_returned` is true.

        Raises:
            ServiceUnavailable, BadConfig: The server failed, or cannot be called.
        """
        from sightline.embedding.cross_encoder import get_cross_encoder  # imports httpx

        candidates = _select_candidates(hits, self._settings.passages)
        if all(is_returned(hits[index]) for index, _, _ in candidates):
            return hits
        reads = {
            index: self._read_passage(hits[hit_index], location)
            for index, (hit_index, location, _) in enumerate(candidates)
        }
        passages = run_reads(reads, self._search.fetch_byte_ranges)
        if len(passages) < 2:
            return hits
        logits = get_cross_encoder(self._settings.url).score_passages(
            self._query, list(passages.values()), self._timeout
        )
        candidates = [candidates[index] for index in passages]
        locations: dict[int, HitLocation] = {}
        for index in np.argsort(-_combine_scores(candidates, logits), kind="stable"):
            locations.setdefault(candidates[index].hit_index, candidates[index].location)
        reordered = [
            *(hits[index]._replace(location=location) for index, location in locations.items()),
            *(hit for index, hit in enumerate(hits) if index not in locations),
        ]
        # Each position keeps its score, by which the merge interleaves it with other surfaces.
        return [new._replace(score=old.score) for new, old in zip(reordered, hits, strict=True)]

    def _read_passage(self, hit: PassageHit, location: HitLocation) -> BatchedRead[str]:
        """Return the text that the cross-encoder reads for the best window of `location`."""
        document = location.features.document
        start, end = document.sentence_offsets[document.windows[location.best_window, :2]].tolist()
        passage_text = yield from document.read_text(start, end)
        context = list_context(self._search.definition, hit.row.source_text)
        return passage_text.build_model_input(start, end, context)


def _select_candidates(hits: Sequence[PassageHit], count: int) -> list[_Candidate]:
    """Return the `count` best windows of the sorted `hits`.

    A window that lacks a quoted clause of the best one is excluded, so that it cannot outrank it.
    """
    locations = {index: hit.location for index, hit in enumerate(hits[:count]) if hit.location}
    if not locations:
        return []
    best = next(iter(locations.values()))
    required_count = best.scores.required_counts[best.best_window]
    candidates = []
    for hit_index, location in locations.items():
        windows, scores = location.windows, location.scores
        windows = windows[scores.required_counts[windows] >= required_count]
        for window in windows[np.argsort(-scores.windows[windows], kind="stable")[:count]]:
            cited = location._replace(best_window=int(window))
            candidates.append(_Candidate(hit_index, cited, hits[hit_index].row.boost))
    return sorted(candidates, key=lambda candidate: candidate.rank_key)[:count]


def _combine_scores(candidates: Sequence[_Candidate], logits: Sequence[float]) -> Array:
    """Return each candidate's final score, from its logit, score, boost and neighbors."""
    hit_indexes, windows, window_scores = np.array(
        [(c.hit_index, c.location.best_window, c.location.score + log(c.boost)) for c in candidates]
    ).T
    scores = (np.array(logits) + _WINDOW_SCORE_WEIGHT * window_scores) / _TEMPERATURE
    is_neighbor = (hit_indexes[:, None] == hit_indexes) & (
        abs(windows[:, None] - windows) <= _NEIGHBOR_DISTANCE
    )
    log_weights = np.where(is_neighbor, np.log(_NEIGHBOR_WEIGHT), -np.inf)
    np.fill_diagonal(log_weights, 0)
    return np.asarray(np.logaddexp.reduce(scores + log_weights, axis=1))
