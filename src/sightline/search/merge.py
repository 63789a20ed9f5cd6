"""The merge stage: interleaves the surfaces' results. If one fails, the others still answer."""

import logging
from time import monotonic
from typing import NamedTuple

from sightline.errors import IndexUnavailable
from sightline.postgres.errors import SurfaceBusy, TableLocked
from sightline.search.cursor import SurfaceCursor
from sightline.search.results import Result
from sightline.search.stream import ResultStream
from sightline.search.tasks import TaskRunner

# These omit one surface from the page. Any other error, as of an access query, fails the search.
SURFACE_ERRORS = (IndexUnavailable, SurfaceBusy, TableLocked)

log = logging.getLogger("sightline")


class MergedPage(NamedTuple):
    results: list[Result]
    has_more: bool
    is_incomplete: bool  # it ended early, on a limit of rejections or of time


class PageMerger:
    """Builds one page from the streams of `surface_count` surfaces, refilled through `tasks`."""

    def __init__(self, surface_count: int, tasks: TaskRunner) -> None:
        self._surface_count = surface_count
        self._tasks = tasks
        self._streams: dict[str, ResultStream] = {}
        self._answered_surfaces: set[str] = set()
        self._failures: dict[str, Exception] = {}
        self._degraded_reasons: list[str] = []
        self._has_match = False

    @property
    def degraded_reasons(self) -> list[str]:
        """The failed surfaces' names, then the other distinct entries of `Page.degraded`."""
        reasons = [
            reason for stream in self._streams.values() for reason in stream.degraded_reasons
        ]
        return list(dict.fromkeys([*self._failures, *self._degraded_reasons, *reasons]))

    @property
    def has_no_match(self) -> bool:
        """Whether no stream had a result, although every surface was searched in full."""
        return not (self._has_match or self.degraded_reasons)

    def add_stream(
        self, surface: str, stream: ResultStream | None, degraded_reason: str | None
    ) -> None:
        """Add the results of `surface`. `stream` is None if nothing can match."""
        self._answered_surfaces.add(surface)
        if degraded_reason:
            self._degraded_reasons.append(degraded_reason)
        if stream:
            self._streams[surface] = stream

    def record_failure(self, surface: str, error: Exception) -> None:
        """Omit the remaining results of `surface`. Raise `error` if every surface has failed."""
        self._answered_surfaces.discard(surface)
        self._failures[surface] = error
        if len(self._failures) == self._surface_count:
            raise error
        log.warning("surface.%s is omitted from a search: %s", surface, error)

    def build_page(self, offset: int, limit: int, timeout: float) -> MergedPage:
        """Return up to `limit` results after the first `offset`, within `timeout` seconds."""
        results: list[Result] = []
        deadline = monotonic() + timeout
        active = [entry for entry in self._streams.items() if self._refill_stream(*entry)]
        self._has_match = bool(active)
        is_truncated = any(stream.is_truncated for _, stream in active)
        while not is_truncated:
            if not active or len(results) == limit:
                return MergedPage(results, bool(active), False)
            # Highlighting a page of huge documents can take far longer than any query.
            if (results or offset) and monotonic() > deadline:
                break
            surface, best = max(active, key=_get_merge_key) if len(active) > 1 else active[0]
            if offset:
                best.skip_result()
                offset -= 1
            else:
                results.append(best.pop_result())
            if self._refill_stream(surface, best):
                is_truncated = best.is_truncated
            else:
                active.remove((surface, best))
        self._degraded_reasons.append("incomplete")
        return MergedPage(results, True, True)

    def get_cursor(self, surface: str, is_incomplete: bool) -> SurfaceCursor | None:
        """Return the position of `surface` after the page, or None if it has no stream.

        A cursor points at a returned result. Only an incomplete page must skip rejected ones.
        """
        stream = self._streams.get(surface)
        return (
            stream.get_cursor(is_incomplete and surface not in self._failures) if stream else None
        )

    def _refill_stream(self, surface: str, stream: ResultStream) -> bool:
        """Fetch if necessary, and return whether `stream` may have another result."""
        if stream.needs_fetch():
            has_other_results = len(self._answered_surfaces) > 1
            outcomes = self._tasks.run_tasks(
                {surface: stream.fetch}, SURFACE_ERRORS, has_other_results
            )
            if error := outcomes[surface]:
                self.record_failure(surface, error)
                return False
        return stream.has_result or stream.is_truncated


def _get_merge_key(entry: tuple[str, ResultStream]) -> tuple[object, ...]:
    return entry[1].get_merge_key()
