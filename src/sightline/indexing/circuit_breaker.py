"""Backs off from engines that are failing, and logs each cause once."""

import logging
import time
from collections.abc import Collection, Hashable
from typing import NamedTuple

from sightline.postgres import job_queue

_MAX_BACKOFF = 2.0
# Each attempt on a hung engine costs a timeout, so the backoff also grows with the time spent.
_BACKOFF_PER_SECOND_SPENT = 4

log = logging.getLogger("sightline")


class _Outage(NamedTuple):
    cause: str
    failure_count: int
    retry_at: float


class CircuitBreaker:
    """One circuit for each key. One thread may use it at a time."""

    def __init__(self) -> None:
        self._outages: dict[Hashable, _Outage] = {}

    def is_open(self, key: Hashable) -> bool:
        """Return whether `key` has failed and must not be tried again yet."""
        return key in self._outages and time.monotonic() < self._outages[key].retry_at

    def has_failures(self, key: Hashable) -> bool:
        """Return whether the last attempt on `key` failed."""
        return key in self._outages

    def record_failure(self, key: Hashable, started_at: float, cause: str) -> None:
        """Open the circuit of `key`, whose attempt from `started_at` has failed with `cause`."""
        previous = self._outages.pop(key, _Outage("", 0, 0))
        if cause != previous.cause:
            log.warning("%s", cause)
        failure_count, now = previous.failure_count + 1, time.monotonic()
        delay = max(
            min(_MAX_BACKOFF, job_queue.compute_backoff(failure_count)),
            (now - started_at) * _BACKOFF_PER_SECOND_SPENT * (len(self._outages) + 1),
        )
        self._outages[key] = _Outage(cause, failure_count, now + delay)

    def record_success(self, key: Hashable) -> bool:
        """Close the circuit of `key`, and return whether that ends an outage."""
        return self._outages.pop(key, None) is not None

    def prune_keys(self, current_keys: Collection[Hashable]) -> None:
        """Forget every key except `current_keys`."""
        self._outages = {
            key: outage for key, outage in self._outages.items() if key in current_keys
        }
