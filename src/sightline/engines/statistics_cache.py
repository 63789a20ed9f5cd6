"""Caches what a search reads from a server besides its hits, so that it sends one request."""

import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Generic, TypeVar

from cachetools import TTLCache

from sightline.deadline import Deadline
from sightline.engines.query_weights import ClauseFrequencies

KeyT = TypeVar("KeyT", bound=Hashable)

# For how long a search can fail to notice that its index was restored from a snapshot.
_COMMIT_SEQUENCE_SECONDS = 1.0
_FREQUENCY_SECONDS = 300
_MAX_FREQUENCIES = 10_000
# A smaller index is quick to count, and a few writes change its IDFs.
_MIN_DOCUMENTS_TO_CACHE = 10_000


class CommitSequenceCache:
    """The last result of `fetch`, which returns an index's commit sequence. Thread-safe."""

    def __init__(self, fetch: Callable[[], int]) -> None:
        self._fetch = fetch
        self._entry = -1, Deadline(0)

    def has_commit(self, min_commit_sequence: int) -> bool:
        """Return whether the index has reached `min_commit_sequence`. False is never cached."""
        commit_sequence, expiry = self._entry
        if commit_sequence < min_commit_sequence or expiry.is_expired:
            commit_sequence = self._fetch()
            self._entry = commit_sequence, Deadline(_COMMIT_SEQUENCE_SECONDS)
        return commit_sequence >= min_commit_sequence


class FrequencyCache(Generic[KeyT]):
    """The share of an index's documents that match each recent clause. Thread-safe.

    A stale share changes only the order of hits, never which documents match.
    """

    def __init__(self) -> None:
        self._shares: TTLCache[KeyT, float] = TTLCache(_MAX_FREQUENCIES, _FREQUENCY_SECONDS)
        self._document_count = 0
        self._lock = threading.Lock()

    def get_frequencies(
        self, keys: Sequence[KeyT], fetch: Callable[[list[KeyT]], ClauseFrequencies]
    ) -> ClauseFrequencies:
        """Return the frequencies of the clauses `keys`. `fetch` counts the uncached ones."""
        with self._lock:
            document_count = self._document_count
            shares = {key: share for key in keys if (share := self._shares.get(key)) is not None}
        if missing_keys := [key for key in dict.fromkeys(keys) if key not in shares]:
            document_count, match_counts = fetch(missing_keys)
            new_shares = {
                key: match_count / max(document_count, 1)
                for key, match_count in zip(missing_keys, match_counts, strict=True)
            }
            shares |= new_shares
            if document_count >= _MIN_DOCUMENTS_TO_CACHE:
                with self._lock:
                    self._document_count = document_count
                    self._shares.update(new_shares)
        return ClauseFrequencies(document_count, [round(shares[k] * document_count) for k in keys])
