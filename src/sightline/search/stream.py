"""One surface's authorized results for one request, in rank order, fetched on demand."""

from collections import deque
from collections.abc import Sequence
from itertools import chain
from typing import Protocol

from sightline.engines.protocols import SortKey, TextCandidate
from sightline.search.candidates import (
    MAX_BATCH_SIZE,
    BudgetExhausted,
    iter_batch_sizes,
    iter_batches,
)
from sightline.search.cursor import SurfaceCursor, compute_result_digest
from sightline.search.grouping import GroupCollapser
from sightline.search.recheck import LiveRow
from sightline.search.rendering import MatchedRow
from sightline.search.results import Result
from sightline.search.surface_search import SurfaceSearch

_EXTRA_CANDIDATES = 2
_GROWTH_FACTOR = 4
# How many results past its earlier position a replay looks for the previous page's last result.
_MAX_ANCHOR_SHIFT = 100


def get_first_batch_size(limit: int) -> int:
    """Return how many candidates a `DocumentStream` first fetches for a page of `limit` results."""
    return min(limit + 1 + _EXTRA_CANDIDATES, MAX_BATCH_SIZE)


class ResultStream(Protocol):
    """One surface's input to the merge. Only `fetch` blocks."""

    @property
    def degraded_reasons(self) -> Sequence[str]:
        """Its entries for `Page.degraded`."""

    @property
    def is_truncated(self) -> bool:
        """Whether the budget ran out before the next result, so that the page must end."""

    @property
    def has_result(self) -> bool:
        """Whether a result is ready. It is valid while `needs_fetch` returns false."""

    def needs_fetch(self) -> bool:
        """Return whether only `fetch` can tell if there is another result."""

    def fetch(self) -> None:
        """Query the engine and Postgres until `needs_fetch` returns false."""

    def get_merge_key(self) -> tuple[object, ...]:
        """Return the next result's sort key across surfaces, whose scores are not comparable."""

    def pop_result(self) -> Result:
        """Render and remove the next result."""

    def skip_result(self) -> LiveRow:
        """Remove the next result without rendering it, and return its row."""

    def get_cursor(self, skip_rejected: bool) -> SurfaceCursor:
        """Return the position after the last result, or with `skip_rejected` the last rejection."""


class DocumentStream:
    """The `ResultStream` of a surface without passages, in the engine's order."""

    degraded_reasons = ()

    def __init__(
        self, search: SurfaceSearch, limit: int, is_grouped: bool, cursor: SurfaceCursor
    ) -> None:
        self.is_truncated = False
        self._search = search
        self._collapser = GroupCollapser(search, cursor.sort_key) if is_grouped else None
        self._start = cursor
        # The sort key, top score and scanned count at the last result that was returned.
        self._last_result: tuple[SortKey, tuple[int, float] | None, int] | None = None
        self._needs_replay = cursor.sort_key is None and cursor.returned_count > 0
        self._last_sort_key = cursor.sort_key
        self._top_score = cursor.top_score
        self._returned_count = cursor.returned_count if cursor.sort_key else 0
        self._scanned_count = cursor.scanned_count if cursor.sort_key else 0
        # A page that falls short usually lacks few results, so the second batch is no larger.
        size = get_first_batch_size(limit)
        sizes = chain([size], iter_batch_sizes(size, _GROWTH_FACTOR))
        self._batches = iter_batches(self._fetch_candidates, sizes, search.budget)
        self._is_exhausted = False
        self._pending: deque[tuple[SortKey, LiveRow | None]] = deque()  # None if rejected
        self._seen_keys: set[str] = set()
        self._complete_keys: set[str] = set()  # see `TextCandidate.is_complete`
        self._matched_row: MatchedRow | None = None
        self._merge_key: tuple[object, ...] = ()

    @property
    def has_result(self) -> bool:
        return bool(self._pending)

    def needs_fetch(self) -> bool:
        while self._pending:
            sort_key, row = self._pending[0]
            if row is not None:
                if self._top_score is None or self._top_score[0] != sort_key.tier:
                    self._top_score = sort_key.tier, sort_key.score / sort_key.boost
                return False
            self._advance()
            # Candidates that an earlier page scanned are free, so that each page makes progress.
            if self._scanned_count > self._start.scanned_count:
                self._search.budget.rejected_count += 1
        return not (self._is_exhausted or self.is_truncated)

    def fetch(self) -> None:
        try:
            if self._needs_replay:
                self._skip_returned_results()
            while self.needs_fetch():
                self._fetch_batch()
        except BudgetExhausted:
            self._pending.clear()  # An unfinished replay leaves results of earlier pages there.
            self.is_truncated = True

    def get_merge_key(self) -> tuple[object, ...]:
        if not self._merge_key:
            sort_key, weight = self._pending[0][0], self._search.declaration.weight
            self._merge_key = sort_key.position, sort_key.time, weight
            if self._search.query.is_ranked and self._top_score:
                weighted_score = sort_key.score / self._top_score[1] * weight
                match_quality = self._match_next_row().compute_merge_key()
                self._merge_key = match_quality, weighted_score, sort_key.time, weight
        return self._merge_key

    def pop_result(self) -> Result:
        result = self._match_next_row().render_result()
        self.skip_result()
        return result

    def skip_result(self) -> LiveRow:
        _, row = self._pending[0]
        assert row is not None
        self._matched_row, self._merge_key = None, ()
        self._returned_count += 1
        self._last_result = self._advance(), self._top_score, self._scanned_count
        return row

    def get_cursor(self, skip_rejected: bool) -> SurfaceCursor:
        position, digest = self._last_result, self._start.returned_digests
        if position:
            digest = _compute_digest(position[0])
        if skip_rejected and self._last_sort_key:
            position = self._last_sort_key, self._top_score, self._scanned_count
        if position is None:
            return self._start
        sort_key, top_score, scanned_count = position
        scanned_count = max(scanned_count, self._start.scanned_count)
        return SurfaceCursor(sort_key, top_score, digest, self._returned_count, scanned_count)

    def _advance(self) -> SortKey:
        """Remove the first pending candidate, and return its sort key."""
        sort_key = self._last_sort_key = self._pending.popleft()[0]
        self._scanned_count += 1
        return sort_key

    def _match_next_row(self) -> MatchedRow:
        if self._matched_row is None:
            _, row = self._pending[0]
            assert row is not None
            self._matched_row = self._search.match_row(row, None, row.key in self._complete_keys)
        return self._matched_row

    def _fetch_candidates(self, last: TextCandidate | None, limit: int) -> list[TextCandidate]:
        after = last.sort_key if last else self._start.sort_key
        exclusions = self._collapser.build_exclusions() if self._collapser else ()
        return self._search.fetch_candidates(after, limit, exclusions)

    def _fetch_batch(self) -> None:
        """Fetch and recheck the next batch, and append it to the pending candidates."""
        hits, self._is_exhausted = next(self._batches)
        # A write may have moved a document down since the previous batch.
        new_hits = [hit for hit in hits if hit.key not in self._seen_keys]
        self._seen_keys.update([hit.key for hit in new_hits])
        self._complete_keys.update([hit.key for hit in new_hits if hit.is_complete])
        rows = self._search.recheck_hits(new_hits)
        duplicate_keys = self._collapser.find_duplicates(rows) if self._collapser else ()
        self._pending.extend(
            [(sort_key, rows.get(key)) for key, sort_key, _ in hits if key not in duplicate_keys]
        )

    def _skip_returned_results(self) -> None:
        """Resume from a cursor without a sort key, by reading the earlier pages' results again."""
        self._needs_replay = False
        for _ in range(self._count_returned_results()):
            self.needs_fetch()
            self._advance()
            self._returned_count += 1

    def _count_returned_results(self) -> int:
        """Fetch up to the previous page's last result, and return how many results end with it.

        If that result was deleted or edited, or the cursor has no digest of it, count by position.
        """
        count, digest = self._start.returned_count, self._start.returned_digests
        max_count = count + _MAX_ANCHOR_SHIFT if digest else count
        max_scanned_count = 2 * self._start.scanned_count + _MAX_ANCHOR_SHIFT * _GROWTH_FACTOR
        while True:
            self._fetch_batch()
            digests = [_compute_digest(sort_key) for sort_key, row in self._pending if row]
            if digest in digests:
                return digests.index(digest) + 1
            is_past_anchor = len(digests) >= max_count or len(self._pending) > max_scanned_count
            if is_past_anchor or self._is_exhausted:
                return min(count - bool(digest), len(digests))


def _compute_digest(sort_key: SortKey) -> bytes:
    return compute_result_digest(f"{sort_key.tiebreak} {sort_key.text_hash}")
