"""The caches of commit sequences and document frequencies."""

import pytest

from sightline.engines.query_weights import ClauseFrequencies
from sightline.engines.statistics_cache import CommitSequenceCache, FrequencyCache


def test_commit_sequence_is_fetched_if_too_low_or_expired(monkeypatch):
    now, responses = [0.0], [5, 5, 6, 2]
    monkeypatch.setattr("sightline.deadline.monotonic", lambda: now[0])
    cache = CommitSequenceCache(lambda: responses.pop(0))
    assert [cache.has_commit(n) for n in (5, 4, 6, 6, 6)] == [True, True, False, True, True]
    assert responses == [2]
    now[0] += 1
    assert not cache.has_commit(6)


@pytest.mark.parametrize(
    ("document_count", "expected_fetches"),
    [(100, [["oak", ""], ["", "elms"], ["oak"]]), (10**6, [["oak", ""], ["elms"]])],
)
def test_only_frequencies_of_a_large_index_are_cached(document_count, expected_fetches):
    cache, fetches = FrequencyCache(), []

    def fetch(keys):
        fetches.append(keys)
        return ClauseFrequencies(document_count, list(map(len, keys)))

    for keys in (["oak", "", "oak"], ["", "elms"], ["oak"]):
        assert cache.get_frequencies(keys, fetch) == (document_count, list(map(len, keys)))
    assert fetches == expected_fetches
