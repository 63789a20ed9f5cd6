"""Counts one surface's matches: the engine lists them, and Postgres authorizes and counts them."""

from collections.abc import Callable
from typing import NamedTuple

from sightline.engines.protocols import MatchList
from sightline.postgres.count_reader import CountOptions, Counts
from sightline.postgres.errors import PostgresError, is_query_canceled
from sightline.postgres.transaction import Transaction
from sightline.search.candidates import MAX_BATCH_SIZE
from sightline.search.session import SearchSession
from sightline.search.surface_search import SurfaceSearch

# Listing a candidate costs far less than a second statement. One in this many may be rejected.
_CANDIDATES_PER_EXTRA = 8
_GROWTH_FACTOR = 4
# The cost of a count stays proportional to its limit, even if the recheck rejects nearly all.
_MAX_CANDIDATES_PER_MATCH = 16

# Returns that many matches, or all if there are fewer. A longer list starts with a shorter one.
ListMatches = Callable[[int], MatchList]


class CountTimeout(Exception):
    """A count's statement exceeded `limits.search_seconds`."""


class SurfaceCounts(NamedTuple):
    counts: Counts
    is_complete: bool  # false if it stopped before the last match and before `CountOptions.limit`


class _Match(NamedTuple):
    key: str
    text_hash: int


class SurfaceCounter:
    """Counts the matches of `search` that its session's user may see."""

    def __init__(
        self, session: SearchSession, search: SurfaceSearch, options: CountOptions
    ) -> None:
        self._session = session
        self._search = search
        self._options = options
        self._is_visible: dict[_Match, bool] = {}  # for each match that has been rechecked

    def count_matches(self, list_matches: ListMatches) -> SurfaceCounts:
        """Return the counts of the first `CountOptions.limit` authorized matches.

        Raises:
            CountTimeout: Postgres canceled the statement.
        """
        limit, deadline = self._options.limit, self._session.budget.deadline
        size = limit + 1 + limit // _CANDIDATES_PER_EXTRA
        max_size = max(
            limit * _MAX_CANDIDATES_PER_MATCH, self._search.surface.limits.rejected_candidates
        )
        while True:
            matches = list_matches(size)
            counts = self._count_visible(matches)
            if counts.match_count > limit or len(matches.keys) < size:
                return SurfaceCounts(counts, True)
            if size >= max_size or deadline.is_expired:
                return SurfaceCounts(counts, False)
            size = min(size * _GROWTH_FACTOR, max_size)

    def _count_visible(self, matches: MatchList) -> Counts:
        """Count `matches` in one statement or, if that cannot apply every rule, recheck first."""
        if not matches.keys:
            return Counts()
        surface = self._search.surface
        needs_recheck = surface.declaration.access_control or not surface.recheck.can_count_alone
        if not needs_recheck and (counts := self._run_statement(matches, is_rechecked=False)):
            return counts
        return self._run_statement(self._recheck_matches(matches), is_rechecked=True) or Counts()

    def _run_statement(self, matches: MatchList, is_rechecked: bool) -> Counts | None:
        surface, user = self._search.surface, self._session.user
        arguments = matches, self._search.query.filters, self._options, is_rechecked

        def fetch_counts(tx: Transaction) -> Counts | None:
            try:
                return surface.recheck.count_visible_rows(tx, user, *arguments)
            except PostgresError as error:
                if is_query_canceled(error):
                    raise CountTimeout("its count exceeded limits.search_seconds.") from None
                raise

        return self._session.run_sql(surface.name, fetch_counts)

    def _recheck_matches(self, matches: MatchList) -> MatchList:
        """Return those of `matches` that a search would return."""
        candidates = list(map(_Match, *matches))
        unchecked = [match for match in candidates if match not in self._is_visible]
        for start in range(0, len(unchecked), MAX_BATCH_SIZE):
            if start and self._session.budget.deadline.is_expired:
                raise CountTimeout("rechecking its matches exceeded limits.search_seconds.")
            batch = unchecked[start : start + MAX_BATCH_SIZE]
            rows = self._search.recheck_hits(batch)
            self._is_visible |= {match: match.key in rows for match in batch}
        return MatchList.from_hits([match for match in candidates if self._is_visible[match]])
