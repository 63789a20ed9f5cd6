"""The tiers of a boosted search, on an engine that sorts by a single score.

Without a boost, the better matches get a bonus that exceeds any other score. A bonus that exceeded
every boosted score would leave a float no precision for it, so those scores are multiplied instead.
"""

from sightline.engines.protocols import SortKey

TIER_FACTOR = 2.0**72
# For a match with the preferred phrases. A 32-bit float has no range for a further tier.
PREFERRED_FACTOR = 2.0**20
_MIN_UPPER_TIER_SCORE = 2.0**36


def split_tier(sort_key: SortKey) -> SortKey:
    """Return `sort_key` with a factor of `TIER_FACTOR` moved from its score to its tier."""
    if sort_key.score < _MIN_UPPER_TIER_SCORE:
        return sort_key
    return sort_key._replace(tier=1, score=sort_key.score / TIER_FACTOR)


def join_tier(sort_key: SortKey) -> SortKey:
    """Return `sort_key` as it was before `split_tier`."""
    return sort_key._replace(tier=0, score=sort_key.score * TIER_FACTOR**sort_key.tier)
