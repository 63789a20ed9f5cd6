"""Collects the top matches in a total order: by score, then time, then tiebreak.

Tantivy breaks ties by document address, which a merge or an update changes. So only the hits above
the lowest value of a result (its boundary) are stable. A result is large enough to hold most ties
whole, and they are ordered here. Further queries resolve a larger tie at the boundary.
"""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import chain, repeat
from operator import itemgetter, xor
from sys import maxsize
from typing import Any, NamedTuple, cast

from tantivy import DocAddress, FieldType, Order, Query

from sightline.engines.tantivy.boost import scale_by_band
from sightline.engines.tantivy.fields import (
    BOOST,
    BOOST_WEIGHT,
    MASKED_TIEBREAK,
    MASKED_TIME,
    RECENCY,
    compute_mask,
    match_all_of,
    match_range,
)
from sightline.engines.tantivy.scope_filter import CostEstimate, ScopeFilter
from sightline.engines.tantivy.snapshot import IndexSnapshot

SortField = str  # "score", or the name of a fast field
# A hit as Tantivy returns it: the value of the sort field, and the document's address.
_RawHit = tuple[Any, DocAddress]
_EXTRA_HITS = 8
# A further hit costs far less than a second query for a tie.
_TIE_MARGIN = 100
_FEW_HITS = 50
_FETCHED_TIE_SIZES = (500, 4000)
_NEWEST_SAMPLE_FACTOR = 16


class Hit(NamedTuple):
    score: float
    time: int
    tiebreak: int
    text_hash: int
    address: DocAddress
    boost: float

    @property
    def position(self) -> str:
        """Empty, because `positions` reads it separately."""
        return ""


_GET_SORT_VALUES = itemgetter(0, 1, 2)


class CompiledQuery(NamedTuple):
    query: Query  # without the scope, which `ScopeFilter` applies
    estimate: CostEstimate
    is_weighted_by_recency: bool = False  # see `fields.compute_recency`
    is_scoped: bool = False  # whether `query` matches only documents that are in scope


class HitCollector:
    """Collects the matches of `compiled` that pass `scope_filter`.

    `is_ascending` reverses the order of `collect_by_time`, and suits no other method.
    """

    def __init__(
        self,
        snapshot: IndexSnapshot,
        scope_filter: ScopeFilter,
        compiled: CompiledQuery,
        is_ascending: bool = False,
    ) -> None:
        self._snapshot = snapshot
        self._searcher = snapshot.searcher
        self._schema = snapshot.schema
        self._scope_filter = scope_filter
        self._query, self._estimate, is_weighted, self._is_scoped = compiled
        self._weight_field = RECENCY if is_weighted else None
        if snapshot.boost_bands:
            self._weight_field = BOOST_WEIGHT
        self._is_ascending = is_ascending
        self._order = Order.Asc if is_ascending else Order.Desc

    def list_few_keys(self) -> list[str] | None:
        """Return the keys of all hits, or None if there are many."""
        # A sort by a field computes no score, and so looks up no term's frequency.
        raw_hits, boundary = self._fetch_in_scope(self._query, "text_hash", 1, _FEW_HITS, True)
        if boundary is not None or len(raw_hits) > _FEW_HITS + _TIE_MARGIN:
            return None
        return self._snapshot.load_keys([address for _, address in raw_hits])

    def list_by_tiebreak(self, limit: int) -> list[_RawHit]:
        """Return the `limit` hits with the highest tiebreaks, each with its tiebreak."""
        return self._fetch_in_scope(self._query, "tiebreak", limit, limit, False)[0][:limit]

    def collect_by_score(self, limit: int) -> tuple[list[Hit], bool]:
        """Return at least the first `limit` hits by score, and whether there are no others."""
        for extra_count in (_EXTRA_HITS, *_FETCHED_TIE_SIZES):
            hits, boundary = self._collect_stable_hits(
                self._query,
                "score",
                limit,
                limit + extra_count,
                stops_at_tie=extra_count != _FETCHED_TIE_SIZES[-1],
            )
            if boundary is None or len(hits) >= limit:
                return hits, boundary is None
        return hits + self._collect_tie(boundary, limit - len(hits)), False

    def _collect_tie(self, score: float, limit: int) -> list[Hit]:
        """Return at least the first `limit` hits with `score`, of which there are thousands.

        They are ordered by time, so they start among the newest matches.
        """
        count = limit
        while True:
            count *= _NEWEST_SAMPLE_FACTOR
            newest = self.collect_by_time(count)
            query = match_all_of(self._query, self._match_through(newest[-1]))
            rescored, _ = self._collect_stable_hits(query, "score", count, count + 1)
            tied_hits = [hit for hit in rescored if hit.score == score]
            if len(tied_hits) >= limit or len(newest) < count:
                return tied_hits

    def collect_by_time(self, limit: int, after: tuple[int, int] | None = None) -> list[Hit]:
        """Return by time the `limit` hits that follow `after`, which is a time and a tiebreak."""
        query = self._query
        if after is not None:
            query = match_all_of(query, self._match_after(*after))
        hits, boundary = self._collect_stable_hits(query, "time", limit, limit + _EXTRA_HITS)
        if boundary is not None and len(hits) < limit:
            tie_query = match_all_of(query, match_range(self._schema, "time", boundary, boundary))
            raw_hits = self._search_in_scope(tie_query, "tiebreak", limit - len(hits))
            hits += self._load_sorted_hits(raw_hits, "tiebreak")
        return hits[:limit]

    def fetch_by_field(
        self, conditions: Sequence[Query], field: str, limit: int
    ) -> tuple[list[_RawHit], Any]:
        """Return the top hits by `field` that meet `conditions`, and the value that follows them.

        That value is None if no hit does. There are fewer than `limit` hits only if it is None, or
        if too many hits share it.
        """
        query = match_all_of(self._query, *conditions)
        raw_hits, boundary = self._fetch_in_scope(query, field, limit, limit + _EXTRA_HITS, False)
        if len(raw_hits) > limit:
            # One more than `limit`, because the first may be the last hit of the previous page.
            end = _find_tie_end(raw_hits, limit + 1)
            if end < len(raw_hits):
                return raw_hits[:end], raw_hits[end][0]
        return raw_hits, boundary

    def load_hits(self, addresses: list[DocAddress], scores: Sequence[float] = ()) -> list[Hit]:
        """Return the hit at each of `addresses`. Without `scores`, each has the score 0."""
        read_field = self._searcher.fast_field_values
        text_hashes, masked_times, masked_tiebreaks = (
            cast(list[int], read_field(field, addresses))
            for field in ("text_hash", MASKED_TIME, MASKED_TIEBREAK)
        )
        masks = list(map(compute_mask, text_hashes))
        times, tiebreaks = map(xor, masked_times, masks), map(xor, masked_tiebreaks, masks)
        is_boosted = scores and self._snapshot.boost_bands
        boosts = read_field(BOOST, addresses) if is_boosted else repeat(1.0)
        columns = scores or repeat(0.0), times, tiebreaks, text_hashes, addresses, boosts
        # The constructor of a NamedTuple is a Python function, and several times slower than this.
        return list(map(tuple.__new__, repeat(Hit), zip(*columns, strict=False)))

    def _collect_stable_hits(
        self,
        query: Query,
        sort_field: SortField,
        limit: int,
        fetch_size: int,
        stops_at_tie: bool = False,
    ) -> tuple[list[Hit], Any]:
        """Return at least `limit` hits, or else all above the boundary; and the boundary.

        The boundary is None if no hit was cut off. With `stops_at_tie`, it may be that of a large
        tie outside the scope: the pre-filter would usually meet the same tie, at a higher cost.
        """
        raw_hits, boundary = self._fetch_in_scope(
            query, sort_field, limit, fetch_size, stops_at_tie
        )
        if len(raw_hits) > limit:
            boundary = raw_hits[limit][0]
            raw_hits = self._select_top(raw_hits, limit)
        return self._load_sorted_hits(raw_hits, sort_field), boundary

    def _select_top(self, raw_hits: list[_RawHit], limit: int) -> list[_RawHit]:
        """Return a superset of the first `limit` of `raw_hits` that is a prefix of their order."""
        end = _find_tie_end(raw_hits, limit)
        if end <= limit + _TIE_MARGIN:
            return raw_hits[:end]
        addresses = list(map(itemgetter(1), raw_hits[:end]))
        columns = (self._searcher.fast_field_values(f, addresses) for f in ("time", "tiebreak"))
        rows = zip(map(itemgetter(0), raw_hits), *columns, range(end), strict=False)
        ranked = sorted(rows, reverse=self._is_ascending)
        return [raw_hits[index] for *_, index in ranked[-limit:]]

    def _fetch_in_scope(
        self, query: Query, sort_field: SortField, limit: int, fetch_size: int, stops_at_tie: bool
    ) -> tuple[list[_RawHit], Any]:
        """Return the hits above the boundary of about `fetch_size` hits, and that boundary."""
        # Matches cluster by scope, so too few may pass the post-filter. That shows the match count
        # to be underestimated, and the second attempt assumes the maximum.
        for attempt_size, estimate in (
            (fetch_size, self._estimate),
            (4 * fetch_size, self._estimate._replace(match_count=maxsize)),
        ):
            size = not self._is_scoped and self._scope_filter.estimate_post_filter_size(
                self._searcher, attempt_size, estimate
            )
            if not size:
                break
            size += _TIE_MARGIN
            raw_hits, boundary = _drop_boundary_ties(self._search(query, sort_field, size), size)
            addresses = list(map(itemgetter(1), raw_hits))
            in_scope = self._scope_filter.filter_addresses(self._searcher, addresses)
            is_large_tie = stops_at_tie and 2 * len(raw_hits) < size
            if boundary is None or len(in_scope) >= limit or is_large_tie:
                return [raw_hits[i] for i in in_scope], boundary
        size = fetch_size + _TIE_MARGIN
        return _drop_boundary_ties(self._search_in_scope(query, sort_field, size), size)

    def _search_in_scope(self, query: Query, sort_field: SortField, limit: int) -> list[_RawHit]:
        if not self._is_scoped:
            query = match_all_of(query, self._scope_filter.query)
        return self._search(query, sort_field, limit)

    def _search(self, query: Query, sort_field: SortField, limit: int) -> list[_RawHit]:
        if sort_field == "score":
            if bands := self._snapshot.boost_bands:
                query = scale_by_band(self._schema, query, bands)
            return self._searcher.search(
                query, limit, count=False, weight_by_field=self._weight_field
            ).hits
        return self._searcher.search(
            query, limit, count=False, order_by_field=sort_field, order=self._order
        ).hits

    def _load_sorted_hits(self, raw_hits: list[_RawHit], sort_field: SortField) -> list[Hit]:
        """Read the sort values of `raw_hits` from the fast fields, and sort by them."""
        if not raw_hits:
            return []
        addresses = [address for _, address in raw_hits]
        scores = [value for value, _ in raw_hits] if sort_field == "score" else ()
        hits = self.load_hits(addresses, scores)
        return sorted(hits, key=_GET_SORT_VALUES, reverse=not self._is_ascending)

    def _match_after(self, time: int, tiebreak: int) -> Query:
        """Return a query for the documents after `time` and `tiebreak`, in the order by time."""
        later_times = (time, None) if self._is_ascending else (None, time)
        earlier_tiebreaks = (None, tiebreak) if self._is_ascending else (tiebreak, None)
        earlier_ties = match_all_of(
            match_range(self._schema, "time", time, time),
            match_range(self._schema, "tiebreak", *earlier_tiebreaks),
        )
        return match_range(self._schema, "time", *later_times).and_must_not_match(earlier_ties)

    def _match_through(self, last: Hit) -> Query:
        """Return a query for the documents up to and including `last`, in newest-first order."""
        later_ties = match_all_of(
            match_range(self._schema, "time", last.time, last.time),
            Query.range_query(
                self._schema, "tiebreak", FieldType.Integer, None, last.tiebreak, True, False
            ),
        )
        return match_range(self._schema, "time", last.time, None).and_must_not_match(later_ties)


def collect_by_best_score(collectors: Sequence[HitCollector], limit: int) -> tuple[list[Hit], bool]:
    """Return `collect_by_score` for several `collectors`, with each document at its best score."""
    if len(collectors) == 1:
        return collectors[0].collect_by_score(limit)
    hit_lists, are_complete = zip(*(c.collect_by_score(limit) for c in collectors), strict=True)
    best_hits: dict[tuple[int, int], Hit] = {}
    for hit in sorted(chain(*hit_lists), key=_GET_SORT_VALUES, reverse=True):
        best_hits.setdefault((hit.tiebreak, hit.text_hash), hit)
    hits = list(best_hits.values())
    return (hits, True) if all(are_complete) else (hits[:limit], False)


def _find_tie_end(raw_hits: list[_RawHit], count: int) -> int:
    """Return the length of the first `count` of `raw_hits` and of those that tie with the last."""
    cutoff = raw_hits[count - 1][0]
    return bisect_left(raw_hits, True, count, key=lambda hit: hit[0] != cutoff)


def _drop_boundary_ties(raw_hits: list[_RawHit], limit: int) -> tuple[list[_RawHit], Any]:
    """Return the `raw_hits` above their lowest value, and that value.

    With fewer than `limit` hits nothing was cut off, so return all of them and None.
    """
    if len(raw_hits) < limit:
        return raw_hits, None
    boundary = raw_hits[-1][0]
    return raw_hits[: bisect_left(raw_hits, True, key=lambda hit: hit[0] == boundary)], boundary
