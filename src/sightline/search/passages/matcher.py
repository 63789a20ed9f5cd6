"""Second-stage scoring: decides which documents of a round match the query, where and how well."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sightline.analysis.markers import list_title_markers
from sightline.analysis.query import BooleanQuery, Clause
from sightline.config.surface import SPEECH_FORMATS
from sightline.content.arrays import Array
from sightline.content.source_text import to_plain_text
from sightline.engines.protocols import SortKey
from sightline.postgres.index_definition import IndexDefinition
from sightline.search.highlight import Highlighter
from sightline.search.passages import citation
from sightline.search.passages.batching import BatchedRead, FetchRanges, run_reads
from sightline.search.passages.documents import ChunkedDocument
from sightline.search.passages.query_embedding import QueryEmbedding
from sightline.search.passages.query_rewrite import count_required_matches
from sightline.search.passages.retrieval import AuthorizedCandidate
from sightline.search.passages.scoring import (
    DocumentFeatures,
    DocumentScores,
    score_windows,
)
from sightline.search.passages.similarity import compute_similarities, refine_similarities
from sightline.search.recheck import LiveRow
from sightline.search.rendering import Excerpt


class HitLocation(NamedTuple):
    features: DocumentFeatures
    scores: DocumentScores
    windows: Array  # the indexes of the windows that the hit may cite
    best_window: int

    @property
    def score(self) -> float:
        return float(self.scores.windows[self.best_window])


class PassageHit(NamedTuple):
    row: LiveRow
    sort_key: SortKey | None  # the text engine's
    score: float  # with the row's boost
    chunk_index: int = 0
    location: HitLocation | None = None  # None without content


class PassageMatcher:
    """Scores documents for `query`. `semantic_ratio` weighs vectors against words."""

    def __init__(
        self,
        definition: IndexDefinition,
        query: BooleanQuery,
        semantic_ratio: float,
        fetch_ranges: FetchRanges,
    ) -> None:
        self._fetch_ranges = fetch_ranges
        self._definition = definition
        self._query = query
        self._semantic_ratio = semantic_ratio
        self._highlighter = Highlighter(
            query.clauses, match_approximately=not query.natural_language
        )
        self._exclusion_highlighter = Highlighter([Clause((term,)) for term in query.excluded])
        self._required_clauses = [
            index for index, clause in enumerate(query.clauses) if clause.is_quoted
        ]

    def score_candidates(
        self,
        candidates: Mapping[str, AuthorizedCandidate],
        documents: Mapping[str, ChunkedDocument],
        embedding: QueryEmbedding | None,
        every_chunk: bool,
    ) -> list[PassageHit]:
        """Return a hit for each matching candidate, in the order of `candidates`.

        With `every_chunk`, return a hit for each of its matching chunks.
        """
        # Any chunk may be a result of `every_chunk`, so none may have an estimated score.
        reads = {
            key: self._extract_features(candidate, documents[key], embedding, not every_chunk)
            for key, candidate in candidates.items()
            if key in documents
        }
        features_by_key = {
            key: features
            for key, features in run_reads(reads, self._fetch_ranges).items()
            if features
        }
        scores_by_key = self._score_documents(features_by_key, embedding)
        refinements = {
            key: refine_similarities(similarities, scores.windows, embedding)
            for key, scores in scores_by_key.items()
            if embedding
            and (similarities := features_by_key[key].similarities)
            and similarities.sketched_document
        }
        if run_reads(refinements, self._fetch_ranges):
            scores_by_key = self._score_documents(features_by_key, embedding)
        hits: list[PassageHit] = []
        for key, features in features_by_key.items():
            candidate = candidates[key]
            if scores := scores_by_key.get(key):
                hits += self._select_hits(candidate, features, scores, every_chunk)
            elif candidate.sort_key:
                hits.append(PassageHit(candidate.row, candidate.sort_key, 0))
        return hits

    def build_excerpts(self, hits: Sequence[PassageHit]) -> dict[int, Excerpt | None]:
        """Return the excerpts by index in `hits`, without those whose documents have changed."""
        reads = dict(enumerate(map(self._build_excerpt, hits)))
        return run_reads(reads, self._fetch_ranges)

    def _build_excerpt(self, hit: PassageHit) -> BatchedRead[Excerpt | None]:
        if hit.location is None:
            return None
        features, scores, _, window = hit.location
        return (yield from citation.build_excerpt(features, scores, window, self._query))

    def _score_documents(
        self, features_by_key: dict[str, DocumentFeatures], embedding: QueryEmbedding | None
    ) -> dict[str, DocumentScores]:
        """Return the scores of the documents that have at least one window."""
        keys = [key for key, features in features_by_key.items() if len(features.document.windows)]
        if not keys:
            return {}
        scores = score_windows(
            [features_by_key[key] for key in keys],
            len(self._query.clauses),
            self._required_clauses,
            self._semantic_ratio if embedding else 0,
        )
        return dict(zip(keys, scores, strict=True))

    def _extract_features(
        self,
        candidate: AuthorizedCandidate,
        document: ChunkedDocument,
        embedding: QueryEmbedding | None,
        allow_estimates: bool,
    ) -> BatchedRead[DocumentFeatures | None]:
        """Return the features, or None if `document` has an excluded term or lacks a quoted one.

        The text engine has tested those for its own candidates. A vector engine cannot.
        """
        texts, language, tenant = to_plain_text(self._definition, candidate.row.source_text)
        title = texts[0] if self._definition.has_title else ""
        spans = yield from document.find_spans(self._highlighter, language, tenant)
        title_spans = self._highlighter.find_spans(title, language, False, tenant)
        title_clauses = {span.clause_index for span in title_spans}
        matched_clauses = title_clauses.union(np.bincount(spans[:, 2]).nonzero()[0].tolist())
        if not candidate.sort_key:
            if not matched_clauses.issuperset(self._required_clauses):
                return None
            if self._query.excluded and (
                self._exclusion_highlighter.find_spans(title, language, False, tenant)
                or len(
                    (yield from document.find_spans(self._exclusion_highlighter, language, tenant))
                )
            ):
                return None
        similarities = None
        if embedding:
            similarities = yield from compute_similarities(document, embedding, allow_estimates)
        engine_score = 0.0
        if sort_key := candidate.sort_key:
            # Keyword matches come in tiers, whose scores are not comparable.
            engine_score = sort_key.score / sort_key.boost if self._query.natural_language else 1
        return DocumentFeatures(
            document,
            spans,
            title_clauses,
            matched_clauses,
            engine_score,
            similarities,
            candidate.row.source_text.content.format in SPEECH_FORMATS,
        )

    def _select_hits(
        self,
        candidate: AuthorizedCandidate,
        features: DocumentFeatures,
        scores: DocumentScores,
        every_chunk: bool,
    ) -> Iterator[PassageHit]:
        """Yield the document's best window, or with `every_chunk` that of each matching chunk."""
        chunk_by_window = features.document.windows[:, 2]
        is_match = self._match_chunks(candidate, features, scores)
        if every_chunk:
            if self._required_clauses:
                is_match &= np.bincount(chunk_by_window, scores.windows >= 1, len(is_match)) > 0
            starts = np.searchsorted(chunk_by_window, np.arange(len(is_match) + 1))
            window_ranges = [
                np.arange(starts[index], starts[index + 1]) for index in np.flatnonzero(is_match)
            ]
        else:
            window_ranges = [np.arange(len(chunk_by_window))] if is_match.any() else []
        title_bonus = bool(features.title_clauses) and self._has_exact_title(candidate.row)
        for windows in filter(len, window_ranges):
            best = int(windows[scores.windows[windows].argmax()])
            location = HitLocation(features, scores, windows, best)
            score = (scores.windows[best] + title_bonus) * candidate.row.boost
            yield PassageHit(*candidate, score, chunk_by_window[best], location)

    def _has_exact_title(self, row: LiveRow) -> bool:
        """Return whether the title of `row` is the query, and has no other word."""
        title = to_plain_text(self._definition, row.source_text).texts[0]
        phrases = self._query.preferred_phrases
        return any((marker,) in phrases for marker in list_title_markers(title))

    def _match_chunks(
        self,
        candidate: AuthorizedCandidate,
        features: DocumentFeatures,
        scores: DocumentScores,
    ) -> NDArray[np.bool_]:
        """Return whether each chunk qualifies, by its words or by its similarity."""
        document, required_count = features.document, count_required_matches(self._query)
        is_match = np.zeros(len(document.chunks), bool)
        if self._query.natural_language:
            is_match = scores.chunk_clause_counts >= required_count
        elif candidate.sort_key or len(features.matched_clauses) == required_count:
            is_match = scores.chunk_clause_counts == scores.chunk_clause_counts.max()
        if similarities := features.similarities:
            if self._semantic_ratio == 1 and not self._required_clauses:
                is_match[:] = False
            is_match[document.windows[similarities.values > similarities.threshold, 2]] = True
        return is_match
