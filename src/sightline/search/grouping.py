"""Collapses each group to its best visible document, which appears on only one page.

An engine cannot collapse groups, because the best document of a group may be hidden.
"""

from sightline.engines.pagination import is_at_or_before
from sightline.engines.protocols import FilterCondition, SortKey, TextCandidate
from sightline.postgres.index_definition import GROUP_FILTER
from sightline.search.candidates import iter_batch_sizes, iter_batches
from sightline.search.recheck import LiveRow
from sightline.search.surface_search import SurfaceSearch

_INITIAL_BATCH_SIZE = 50


class GroupCollapser:
    """Tracks the groups that have a result. `anchor` is the last hit of the previous page."""

    def __init__(self, search: SurfaceSearch, anchor: SortKey | None) -> None:
        self._search = search
        self._anchor = anchor
        self._returned_groups: set[str] = set()

    def build_exclusions(self) -> list[FilterCondition]:
        """Return conditions that make the engine skip the groups that have a result."""
        if not self._returned_groups:
            return []
        return [FilterCondition(GROUP_FILTER, list(self._returned_groups), negated=True)]

    def find_duplicates(self, rows: dict[str, LiveRow]) -> set[str]:
        """Return the keys of the `rows`, which are in rank order, whose group has a result."""
        group_by_key = {
            key: group for key, row in rows.items() if (group := row.source_text.group) is not None
        }
        if self._anchor and group_by_key:
            groups = set(group_by_key.values())
            self._returned_groups |= self._find_groups_on_earlier_pages(groups, self._anchor)
        duplicate_keys = set()
        for key, group in group_by_key.items():
            if group in self._returned_groups:
                duplicate_keys.add(key)
            self._returned_groups.add(group)
        return duplicate_keys

    def _find_groups_on_earlier_pages(self, groups: set[str], anchor: SortKey) -> set[str]:
        """Return those of `groups` that have a visible document at or before `anchor`.

        It queries the engine, because a cursor that listed the groups would grow with each page.
        """
        unseen = set(groups)

        def fetch_earlier(last: TextCandidate | None, limit: int) -> list[TextCandidate]:
            conditions = [FilterCondition(GROUP_FILTER, list(unseen))]
            hits = self._search.fetch_candidates(last and last.sort_key, limit, conditions)
            return [hit for hit in hits if is_at_or_before(hit.sort_key, anchor)]

        for hits, _ in iter_batches(fetch_earlier, iter_batch_sizes(_INITIAL_BATCH_SIZE), None):
            unseen -= {row.source_text.group for row in self._search.recheck_hits(hits).values()}
            if not unseen:
                break
        return groups - unseen
