"""Tracks which long-content results earlier pages returned.

Scores are relative to the other candidates, so any write can reorder unedited documents, and no
sort key is a safe resume position. The cursor instead holds a digest of each returned result, as
far as they fit.
"""

from sightline.engines.protocols import SortKey
from sightline.search.cursor import DIGEST_BYTES, SurfaceCursor, compute_result_digest


class ReturnedResults:
    """The results up to `cursor`, which `record_result` advances."""

    def __init__(self, cursor: SurfaceCursor, is_ranked: bool) -> None:
        sort_key, data = cursor.sort_key, cursor.returned_digests
        self.cursor = cursor
        self._is_ranked = is_ranked
        offsets = range(0, len(data), DIGEST_BYTES)
        self._digests = {data[offset : offset + DIGEST_BYTES] for offset in offsets}
        # The number of returned results whose digests no longer fit in the cursor.
        self._evicted_count = cursor.returned_count - len(offsets)
        self._max_order = (sort_key.position, sort_key.time) if sort_key and not is_ranked else None

    def has_digest(self, identity: str) -> bool:
        """Return whether the cursor still records that a result was returned."""
        return compute_result_digest(identity) in self._digests

    def should_skip(self, identity: str, order: tuple[str, int]) -> bool:
        """Return whether a hit belongs to an earlier page. Call it once for each hit, in order.

        `order` is the hit's position and time.
        """
        if self.has_digest(identity):
            self._evicted_count = 0  # All evicted results precede the retained ones.
            return True
        if self._evicted_count > 0:
            self._evicted_count -= 1
            return True
        return self._max_order is not None and order > self._max_order

    def record_result(self, identity: str, sort_key: SortKey | None) -> None:
        """Add a result to `cursor`. Its `sort_key` is stored unless the results are ranked."""
        self.cursor = SurfaceCursor(
            sort_key=None if self._is_ranked else sort_key,
            returned_digests=self.cursor.returned_digests + compute_result_digest(identity),
            returned_count=self.cursor.returned_count + 1,
        )
