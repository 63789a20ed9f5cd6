"""Searches the engine with cached scopes, then validates them and rechecks in one round trip.

A prefetch decides nothing. The planner uses its candidates only if the snapshot that Postgres
returned leads to the same engine query, and the usual statements replace whatever failed here.
"""

from collections.abc import Sequence
from typing import Any

from sightline.deadline import Deadline
from sightline.engines.protocols import ReaderSearch, SortKey, TextCandidate
from sightline.errors import IndexUnavailable
from sightline.postgres.errors import SurfaceBusy, is_lock_timeout, is_query_canceled
from sightline.postgres.search_reader import SnapshotRow
from sightline.postgres.surface_reads import Read, SurfaceReads, execute_reads
from sightline.postgres.transaction import Transaction
from sightline.search.scopes import Snapshot
from sightline.search.session import SearchSession
from sightline.search.surface import BoundSurface
from sightline.search.surface_search import SurfaceSearch

# Of each statement in a shared round trip. It bounds the delay that one surface causes the others.
SHARED_STATEMENT_TIMEOUT = 0.2
# For how long a surface that exceeded it makes round trips of its own.
_EXCLUSION_SECONDS = 10.0
# Shared round trips count against the connection limits as one surface with this name.
_SHARED_SURFACE = "*"


class Prefetch:
    """What one search reads ahead for `surface`. `phrases` are those that may have synonyms."""

    def __init__(self, session: SearchSession, surface: BoundSurface, phrases: list[str]) -> None:
        self.surface = surface
        self.snapshot_row: SnapshotRow | None = None
        self.deferred_search: ReaderSearch | None = None  # see `multi_search`
        self.engine_error: IndexUnavailable | None = None
        self._session = session
        self._phrases = phrases
        self._assumed: Snapshot | None = None
        self._search: SurfaceSearch | None = None

    def fetch_candidates(
        self, assumed: Snapshot, search: SurfaceSearch, after: SortKey | None, limit: int
    ) -> None:
        """Fetch the first candidates of `search`, which was planned from `assumed`."""
        self._assumed, self._search = assumed, search
        try:
            self.surface.text_reader.refresh(assumed.commit_sequence)
            search.prefetch_candidates(after, limit)
        except IndexUnavailable as error:
            self.engine_error = error  # A swap may have deleted the index.

    def defer_search(
        self, assumed: Snapshot, search: SurfaceSearch, after: SortKey | None, limit: int
    ) -> None:
        """Like `fetch_candidates`, but leave the engine query to `complete_search`."""
        self._assumed, self._search = assumed, search
        try:
            (reader := self.surface.text_reader).refresh(assumed.commit_sequence)
            self.deferred_search = ReaderSearch(reader, search.query, after, limit)
        except IndexUnavailable as error:
            self.engine_error = error

    def complete_search(self, hits: list[TextCandidate] | None) -> None:
        """Store the `hits` of the deferred search or, if they are None, fetch them now."""
        assert self._assumed and self._search and self.deferred_search
        *_, after, limit = self.deferred_search
        if hits is None:
            self.fetch_candidates(self._assumed, self._search, after, limit)
        else:
            self._search.store_prefetched_hits(after, limit, hits)

    def confirm_search(self, snapshot: Snapshot) -> SurfaceSearch | None:
        """Return the prefetched search if `snapshot`, which is current, leads to the same one.

        Raises:
            IndexUnavailable: The engine failed on that search, or is behind `snapshot`.
        """
        assumed = self._assumed
        if not (assumed and assumed.scope is snapshot.scope):
            return None
        # Candidates from a backfill that has since ended would be incomplete, yet not degraded.
        if assumed.synonyms != snapshot.synonyms or assumed.state != snapshot.state:
            return None
        if self.engine_error:
            if snapshot.commit_sequence < assumed.commit_sequence:  # Postgres was restored.
                return None
            raise self.engine_error
        if snapshot.commit_sequence > assumed.commit_sequence:
            self.surface.text_reader.refresh(snapshot.commit_sequence)
        return self._search

    def execute_alone(self) -> None:
        """Make a round trip for this surface, unless a shared one has read its snapshot."""
        if self.snapshot_row or not (reads := self.build_reads()):
            return

        def execute(tx: Transaction) -> None:
            reads.error = None
            execute_reads(tx, [reads], None)
            # The usual statements would wait as long again.
            if reads.error and (is_query_canceled(reads.error) or is_lock_timeout(reads.error)):
                raise reads.error

        self._session.run_sql(self.surface.name, execute, is_batch=True)
        self.store_results(reads)

    def build_reads(self) -> SurfaceReads | None:
        """Return the reads of the snapshot and of any candidates, or None if none can be sent."""
        surface, user = self.surface, self._session.user
        role_frame = None
        if (role := user.get_role(surface.policies)) and not (role_frame := role.find_frame()):
            return None
        reads: list[Read[Any]] = [surface.build_snapshot_read(user, self._phrases)]
        if self._search and (recheck_read := self._search.build_prefetch_read()):
            reads.append(recheck_read)
        return SurfaceReads(reads, role_frame)

    def store_results(self, reads: SurfaceReads) -> None:
        """Keep the results of `reads`, which `build_reads` returned, if it has any."""
        if reads.results:
            self.snapshot_row, *recheck_results = reads.results
            if self._search and recheck_results:
                self._search.store_prefetched_rows(*recheck_results)


def execute_shared(session: SearchSession, prefetches: Sequence[Prefetch], timeout: float) -> None:
    """Make one round trip for `prefetches`, with statements of at most `timeout` seconds.

    A surface that is left without results makes its own round trip later, in a task that the
    search can abandon.
    """
    reads_by_prefetch = {
        prefetch: reads
        for prefetch in prefetches
        if prefetch.surface.shared_read_exclusion.is_expired and (reads := prefetch.build_reads())
    }
    if len(all_reads := list(reads_by_prefetch.values())) < 2:
        return
    timeout = min(timeout, SHARED_STATEMENT_TIMEOUT)
    try:
        session.run_sql(
            _SHARED_SURFACE, lambda tx: execute_reads(tx, all_reads, timeout), is_batch=True
        )
    except SurfaceBusy:
        return
    for prefetch, reads in reads_by_prefetch.items():
        prefetch.store_results(reads)
        if reads.error and is_query_canceled(reads.error):
            prefetch.surface.shared_read_exclusion = Deadline(_EXCLUSION_SECONDS)
