"""The total order of hits, and how a search resumes after the last hit of a page.

Hits descend by score, position, time and tiebreak. A score that depends on index statistics shifts
with every write, so a search resumes after the last hit's document (the anchor). It falls back to
comparing sort values only if that document was deleted or edited, or its position or boost changed.
"""

from collections.abc import Callable, Sequence
from hashlib import blake2b
from typing import Protocol, TypeVar

from sightline.engines.protocols import IndexSchema, SortKey


class RankedHit(Protocol):
    """A hit within one tier."""

    @property
    def score(self) -> float: ...

    @property
    def position(self) -> str: ...

    @property
    def boost(self) -> float: ...

    @property
    def time(self) -> int: ...

    @property
    def tiebreak(self) -> int: ...

    @property
    def text_hash(self) -> int | None:
        """None if it was not fetched. Such a hit is never the anchor."""


HitT = TypeVar("HitT", bound=RankedHit)


def compute_tiebreak(index_schema: IndexSchema, key: str) -> int:
    """Return the signed 64-bit value that orders ties. No update or segment merge changes it."""
    if index_schema.has_integer_keys:
        return int(key)
    return int.from_bytes(blake2b(key.encode(), digest_size=8).digest(), signed=True)


def is_same_document(hit: RankedHit, other: RankedHit) -> bool:
    """Return whether `hit` and `other` are one document with the same text, at any score."""
    return hit.tiebreak == other.tiebreak and hit.text_hash == other.text_hash


def is_at_or_before(sort_key: SortKey, anchor: SortKey) -> bool:
    """Return whether `sort_key` is the document of `anchor` or precedes it in the results."""
    return sort_key.sort_values >= anchor.sort_values or is_same_document(sort_key, anchor)


def find_resume_index(hits: Sequence[RankedHit], after: SortKey | None) -> int:
    """Return the index of the first of the sorted `hits` that follows `after`."""
    if after is None:
        return 0
    for rank, hit in enumerate(hits, 1):
        is_anchor = hit.time == after.time and is_same_document(hit, after)
        if is_anchor and (hit.position, hit.boost) == (after.position, after.boost):
            return rank
    boundary = after.score, after.position, after.time, after.tiebreak
    return sum((hit.score, hit.position, hit.time, hit.tiebreak) >= boundary for hit in hits)


def fetch_page(
    fetch_top: Callable[[int], tuple[Sequence[HitT], bool]], after: SortKey | None, limit: int
) -> tuple[Sequence[HitT], int]:
    """Return the `limit` hits that follow `after`, and the number of hits before them.

    `fetch_top(count)` returns at least the first `count` hits, or all if there are fewer, and
    whether it returned all. It is called with a doubling `count` until the page is full.
    """
    count = limit + (after.rank if after else 0)
    while True:
        hits, is_complete = fetch_top(count)
        start = find_resume_index(hits, after)
        if is_complete or start + limit <= len(hits):
            return hits[start : start + limit], start
        count = 2 * len(hits)
