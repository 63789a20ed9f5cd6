"""The request rate limiter."""

from concurrent.futures import ThreadPoolExecutor

from sightline.errors import RateLimited
from sightline.web import rate_limit
from sightline.web.rate_limit import RateLimiter


def try_acquire(limiter, key="ana"):
    try:
        limiter.acquire(key)
    except RateLimited:
        return False
    return True


def test_bucket_refills_evenly_up_to_one_minute_of_requests():
    now = 0
    limiter = RateLimiter(2, lambda: now)
    for now, expected_count in [(0, 2), (29, 0), (30, 1), (3600, 2)]:
        assert sum(try_acquire(limiter) for _ in range(5)) == expected_count, now


def test_limiters_with_one_path_admit_the_limit_once(tmp_path):
    limiters = [RateLimiter(30, lambda: 0, tmp_path / "table") for _ in range(4)]
    with ThreadPoolExecutor(8) as executor:
        assert sum(executor.map(try_acquire, limiters * 50)) == 30


def test_full_table_keeps_the_key_that_is_at_its_limit(monkeypatch):
    monkeypatch.setattr(rate_limit, "_SET_COUNT", 1)
    limiter = RateLimiter(3, lambda: 0)
    assert [try_acquire(limiter) for _ in range(3)] == [True] * 3
    assert all(try_acquire(limiter, f"\ud800{number}") for number in range(100))
    assert not try_acquire(limiter)
