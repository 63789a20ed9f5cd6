"""`ConnectionLimiter`: a counting semaphore for each key."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from sightline.postgres.connection_limiter import ConnectionLimiter, LimitExceeded
from tests.support.polling import wait_until

ANA, BEN, CY = (("actor", name) for name in ("ana", "ben", "cy"))
MESSAGES = ("surface", "message")


@pytest.fixture
def limiter():
    return ConnectionLimiter({"actor": 1, "surface": 2})


def find_exceeded_key(limiter, *keys):
    """Return the key that prevents acquiring `keys`, or None if they can be acquired."""
    try:
        with limiter.acquire(keys, timeout=0):
            return None
    except LimitExceeded as error:
        return error.key


def start_waiter(executor, limiter, keys, on_acquire):
    """Return the future of a thread that is queued for `keys`, and then calls `on_acquire`."""

    def acquire_keys():
        with limiter.acquire(keys, timeout=30):
            on_acquire()

    waiter_count = len(limiter._waiters)
    future = executor.submit(acquire_keys)
    wait_until(lambda: len(limiter._waiters) > waiter_count)
    return future


def test_each_key_has_the_limit_of_its_kind(limiter):
    with limiter.acquire([ANA, MESSAGES], timeout=0):
        assert find_exceeded_key(limiter, ANA) == ANA
        assert find_exceeded_key(limiter, BEN, MESSAGES) is None
        with limiter.acquire([BEN, MESSAGES], timeout=0):
            assert find_exceeded_key(limiter, CY, MESSAGES) == MESSAGES
            assert find_exceeded_key(limiter, CY, ("surface", "post")) is None


def test_waiters_acquire_in_order_of_arrival(limiter):
    order = []
    with ThreadPoolExecutor(5) as executor, limiter.acquire([ANA], timeout=0):
        for number in range(5):
            start_waiter(executor, limiter, [ANA], lambda number=number: order.append(number))
        assert order == []
    assert order == [0, 1, 2, 3, 4]


def test_blocked_waiter_occupies_no_key_and_delays_no_other_waiter(limiter):
    order = []
    with ThreadPoolExecutor(2) as executor, limiter.acquire([ANA, MESSAGES], timeout=0):
        start_waiter(executor, limiter, [ANA, MESSAGES], lambda: order.append("ana"))
        with limiter.acquire([BEN, MESSAGES], timeout=0):
            later = start_waiter(executor, limiter, [CY, MESSAGES], lambda: order.append("cy"))
        later.result(timeout=30)
    assert order == ["cy", "ana"]


def test_exceptions_and_timeouts_leave_no_state(limiter):
    with pytest.raises(ZeroDivisionError), ExitStack() as stack:
        stack.enter_context(limiter.acquire([ANA, MESSAGES], timeout=0))
        assert find_exceeded_key(limiter, ANA, MESSAGES) == ANA
        raise ZeroDivisionError
    assert (limiter._counts, limiter._waiters) == ({}, {})


def test_limit_holds_while_timeouts_race_with_releases(limiter):
    holders = set()

    def measure_peak(thread_number):
        peak = 0
        for _ in range(200):
            try:
                with limiter.acquire([MESSAGES], timeout=0.0002):
                    holders.add(thread_number)
                    time.sleep(0.0001)
                    peak = max(peak, len(holders))
                    holders.remove(thread_number)
            except LimitExceeded:
                continue
        return peak

    with ThreadPoolExecutor(8) as executor:
        assert max(executor.map(measure_peak, range(8))) == 2
    assert (limiter._counts, limiter._waiters) == ({}, {})
