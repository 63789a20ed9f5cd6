"""One surface's cited results for one request, in rank order.

Candidates are scored in rounds of growing size. Scores are comparable only within a round, so
each page computes the rounds again from the first.
"""

import logging
from collections import deque
from collections.abc import Iterator
from operator import attrgetter

from sightline.config.reranking import Reranking
from sightline.engines.protocols import MISSING_TIME
from sightline.errors import BadConfig, IndexUnavailable, ServiceUnavailable
from sightline.postgres.index_definition import GROUP_FILTER
from sightline.search.cursor import SurfaceCursor
from sightline.search.passages import retrieval
from sightline.search.passages.matcher import PassageHit, PassageMatcher
from sightline.search.passages.pagination import ReturnedResults
from sightline.search.passages.query_embedding import QueryEmbedding
from sightline.search.passages.reranking import PassageReranker, is_reranked
from sightline.search.passages.retrieval import AuthorizedCandidate
from sightline.search.recheck import LiveRow
from sightline.search.rendering import Excerpt, MatchedRow
from sightline.search.request import Request
from sightline.search.results import Result
from sightline.search.surface_search import SurfaceSearch

_INITIAL_ROUND_SIZE = 30  # documents from each engine
_MAX_ROUND_SIZE = 240

log = logging.getLogger("sightline")


class PassageStream:
    """The `ResultStream` of a surface with long content or vectors.

    `is_semantic` means that the request should use vectors. If `embedding` is None all the same,
    the embedder has failed, and the search is lexical and degraded.
    """

    is_truncated = False  # Its cursor cannot skip rejected candidates, so the stream just ends.

    def __init__(
        self,
        search: SurfaceSearch,
        request: Request,
        cursor: SurfaceCursor,
        embedding: QueryEmbedding | None,
        is_semantic: bool,
        reranking: Reranking | None,
    ) -> None:
        self.degraded_reasons: list[str] = []
        self._search = search
        self._embedding = embedding
        self._is_semantic = is_semantic
        self._within = request.within
        self._is_ranked = request.is_ranked
        self._returns_chunks = request.within is not None and bool(search.declaration.chunks)
        self._returned = ReturnedResults(cursor, request.is_ranked)
        semantic_ratio = request.get_semantic_ratio(search.declaration)
        self._matcher = PassageMatcher(
            search.definition, search.query.boolean_query, semantic_ratio, search.fetch_byte_ranges
        )
        self._reranker = None
        if reranking and is_reranked(search):
            self._reranker = PassageReranker(reranking, search, request)
        self._rounds = self._iter_rounds()
        self._is_exhausted = False
        self._page_size = request.limit + 1
        self._ranked: deque[tuple[float, PassageHit]] = deque()  # with scores relative to the top
        self._pending: deque[tuple[float, PassageHit, Excerpt | None]] = deque()  # ready to show
        self._matched_row: MatchedRow | None = None

    @property
    def has_result(self) -> bool:
        return bool(self._pending)

    def needs_fetch(self) -> bool:
        return not (self._pending or self._is_exhausted)

    def fetch(self) -> None:
        while self.needs_fetch():
            if not self._ranked:
                hits = next(self._rounds, None)
                self._is_exhausted = hits is None
                self._ranked.extend(hits or ())
            page = [self._ranked.popleft() for _ in range(min(self._page_size, len(self._ranked)))]
            excerpts = self._matcher.build_excerpts([hit for _, hit in page])
            self._pending.extend((*page[index], excerpt) for index, excerpt in excerpts.items())

    def get_merge_key(self) -> tuple[object, ...]:
        (relative_score, hit, _), weight = self._pending[0], self._search.declaration.weight
        if not self._is_ranked:
            return *_get_order(hit), weight
        match_quality = self._match_next_row().compute_merge_key()
        return match_quality, relative_score * weight, _get_timestamp(hit), weight

    def pop_result(self) -> Result:
        result = self._match_next_row().render_result()
        self.skip_result()
        return result

    def skip_result(self) -> LiveRow:
        (_, hit, _), self._matched_row = self._pending.popleft(), None
        self._returned.record_result(self._get_identity(hit), hit.sort_key)
        return hit.row

    def get_cursor(self, skip_rejected: bool) -> SurfaceCursor:
        return self._returned.cursor

    def _match_next_row(self) -> MatchedRow:
        if self._matched_row is None:
            _, hit, excerpt = self._pending[0]
            # The text engine's candidates have every clause of a keyword query.
            is_complete = (
                bool(hit.sort_key) and not self._search.query.boolean_query.natural_language
            )
            self._matched_row = self._search.match_row(hit.row, excerpt, is_complete)
        return self._matched_row

    def _prepare_semantic_search(self) -> None:
        """Refresh the vector index, and report missing vectors or a failure as degraded."""
        if self._search.definition.lazy_vectors:
            if retrieval.request_missing_embeddings(self._search):
                self.degraded_reasons.append("semantic")
        elif self._search.has_derivation_backfill():
            self.degraded_reasons.append("backfill")
        if self._embedding is None:
            self.degraded_reasons.append("semantic")
            return
        try:
            self._search.refresh_vectors()
        except (ServiceUnavailable, IndexUnavailable, BadConfig) as error:
            self._disable_semantic_search(error)

    def _disable_semantic_search(self, error: Exception) -> None:
        name = self._search.declaration.name
        log.warning("surface.%s: searching by words alone: %s", name, error)
        self.degraded_reasons.append("semantic")
        self._embedding = None

    def _open_sources(self) -> list[Iterator[AuthorizedCandidate]]:
        """Return the candidate iterators: the text engine's, then the vector engine's."""
        search = self._search
        if self._is_semantic:
            self._prepare_semantic_search()
        conditions = search.query.filters.conditions
        has_group = any(condition.filter_name == GROUP_FILTER for condition in conditions)
        if self._within is not None and not has_group:
            row = search.recheck_document(self._within)
            return [iter([AuthorizedCandidate(row, None)] if row else [])]
        sources = [retrieval.iter_text_candidates(search, _INITIAL_ROUND_SIZE)]
        if self._embedding:
            sources.append(self._iter_vector_candidates(self._embedding))
        return sources

    def _iter_vector_candidates(self, embedding: QueryEmbedding) -> Iterator[AuthorizedCandidate]:
        try:
            yield from retrieval.iter_vector_candidates(
                self._search, embedding.vector, _INITIAL_ROUND_SIZE
            )
        except IndexUnavailable as error:
            self._disable_semantic_search(error)

    def _iter_rounds(self) -> Iterator[list[tuple[float, PassageHit]]]:
        """Yield the hits of each round that no earlier page returned, with relative scores."""
        sources, size = self._open_sources(), _INITIAL_ROUND_SIZE
        has_hit_by_key: dict[str, bool] = {}  # for every document that has been scored
        returned_groups: set[str] = set()
        while sources:
            if has_hit_by_key and self._search.budget.deadline.is_expired:
                self.degraded_reasons.append("incomplete")
                return
            batches = [self._collect_candidates(source, size) for source in sources]
            # If both engines return a document, the text engine's candidate replaces the other.
            candidates = {
                candidate.row.key: candidate
                for batch in reversed(batches)
                for candidate in batch
                if candidate.row.key not in has_hit_by_key
            }
            hits = self._score_candidates(candidates)
            if not has_hit_by_key:
                hits = self._rerank_hits(hits)
            has_hit_by_key |= dict.fromkeys(candidates, False) | {hit.row.key: True for hit in hits}
            # A ranked source continues only if the lower half of its batch still had a hit.
            sources = [
                source
                for source, batch in zip(sources, batches, strict=True)
                if len(batch) == size
                and (
                    not self._is_ranked or any(has_hit_by_key[r.key] for r, _ in batch[size // 2 :])
                )
            ]
            if self._within is None:
                hits = list(_collapse_groups(hits, returned_groups))
            top = max(hits, key=attrgetter("score"), default=None)
            top_score = top.score / top.row.boost if top and top.score else 1
            yield [
                (float(hit.score / top_score), hit)
                for hit in hits
                if not self._returned.should_skip(self._get_identity(hit), _get_order(hit))
            ]
            size = min(2 * size, _MAX_ROUND_SIZE)

    def _collect_candidates(
        self, source: Iterator[AuthorizedCandidate], count: int
    ) -> list[AuthorizedCandidate]:
        candidates, is_budget_exhausted = retrieval.collect_candidates(source, count)
        if is_budget_exhausted:
            self.degraded_reasons.append("incomplete")
        return candidates

    def _score_candidates(self, candidates: dict[str, AuthorizedCandidate]) -> list[PassageHit]:
        """Return the hits among `candidates`, in the requested order."""
        rows = {key: candidate.row for key, candidate in candidates.items()}
        # A cached header may be of a passage index that has been replaced. It is then read again.
        for _ in range(2):
            documents = self._search.load_documents(rows)
            hits = self._matcher.score_candidates(
                candidates, documents, self._embedding, self._returns_chunks
            )
            if not any(document.is_outdated for document in documents.values()):
                break
        if self._is_ranked:
            hits.sort(key=_get_rank_key, reverse=True)
        return hits

    def _rerank_hits(self, hits: list[PassageHit]) -> list[PassageHit]:
        """Return `hits` in the cross-encoder's order, or unchanged if there is none or it fails."""
        if self._reranker is None:
            return hits
        try:
            return self._reranker.rerank_hits(
                hits, lambda hit: self._returned.has_digest(self._get_identity(hit))
            )
        except (ServiceUnavailable, BadConfig) as error:
            log.warning("surface.%s: not reranking: %s", self._search.declaration.name, error)
            self.degraded_reasons.append("reranking")
            return hits

    def _get_identity(self, hit: PassageHit) -> str:
        """Return what makes a result distinct: its chunk, its group or its document."""
        row = hit.row
        if self._returns_chunks:
            # An edit renumbers the chunks, so those of an edited document count as new.
            return f"chunk {hit.chunk_index} {row.text_hash} {row.key}"
        if self._within is None and (group := row.source_text.group) is not None:
            return f"group {group}"
        return f"document {row.key}"


def _collapse_groups(hits: list[PassageHit], returned_groups: set[str]) -> Iterator[PassageHit]:
    """Yield the first hit of each group that is not in `returned_groups`, and add it there."""
    for hit in hits:
        if (group := hit.row.source_text.group) not in returned_groups:
            yield hit
        if group is not None:
            returned_groups.add(group)


def _get_rank_key(hit: PassageHit) -> tuple[float, float, int, str]:
    return hit.score, hit.row.boost, _get_timestamp(hit), hit.row.key


def _get_order(hit: PassageHit) -> tuple[str, int]:
    """Return the position and the time of `hit`, by which results descend unless ranked."""
    return hit.sort_key.position if hit.sort_key else "", _get_timestamp(hit)


def _get_timestamp(hit: PassageHit) -> int:
    return MISSING_TIME if hit.row.time is None else hit.row.time
