"""The sort `oldest`, in which the documents that have no time are last.

An engine only reverses the order of `newest`, which puts those documents first.
"""

from collections.abc import Callable

from sightline.engines.positions import compute_reverse_position
from sightline.engines.protocols import MISSING_TIME, SortKey, TextCandidate

# Follows every document that has no time, and precedes all others.
_START_OF_TIME = SortKey(0, 0, MISSING_TIME + 1, 0, 0, 0)


def fetch_oldest(
    search: Callable[[SortKey | None, int], list[TextCandidate]], after: SortKey | None, limit: int
) -> list[TextCandidate]:
    """Return the `limit` candidates that follow `after`. `search` queries the engine."""
    candidates = search(after, limit)
    if after and after.time == MISSING_TIME:
        candidates = _select_timeless(candidates)
    elif after and len(candidates) < limit:
        candidates += _select_timeless(search(None, limit - len(candidates)))
    elif timeless := _select_timeless(candidates):
        candidates = [*search(_START_OF_TIME, limit), *timeless][:limit]
    return list(map(_add_position, candidates))


def _select_timeless(candidates: list[TextCandidate]) -> list[TextCandidate]:
    return [candidate for candidate in candidates if candidate.sort_key.time == MISSING_TIME]


def _add_position(candidate: TextCandidate) -> TextCandidate:
    sort_key = candidate.sort_key
    prefix = "0" if sort_key.time == MISSING_TIME else "1"
    position = prefix + compute_reverse_position(sort_key.time, sort_key.tiebreak)
    return candidate._replace(sort_key=sort_key._replace(position=position))
