"""Keeps searches from waiting, one after another, for a model that has just failed."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from sightline.deadline import Deadline
from sightline.errors import ServiceUnavailable

# After a failure, queries fail immediately for at least this long.
PAUSE_SECONDS = 3.0


class CircuitBreaker:
    """The failure state of one model. Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last_failure: tuple[str, str | None] | None = None  # its message and hint
        self._pause = Deadline(0)

    @contextmanager
    def guard_query(self, deadline: Deadline) -> Iterator[None]:
        """Run a query that ends by `deadline`, or during a pause raise the last failure again."""
        with self._lock:
            if failure := self._last_failure:
                if not self._pause.is_expired:
                    raise ServiceUnavailable(*failure)
                # This query tests for recovery, while concurrent ones keep failing immediately.
                self._pause = deadline
        try:
            yield
        except ServiceUnavailable as error:
            self.record_failure(error, error.retry_after)
            raise
        self.record_success()

    def record_failure(self, error: ServiceUnavailable, min_pause: float = 0) -> None:
        """Pause queries for `PAUSE_SECONDS`, or for `min_pause` seconds if that is longer."""
        with self._lock:
            self._last_failure = error.message, error.hint
            self._pause = Deadline(max(PAUSE_SECONDS, min_pause))

    def record_success(self) -> None:
        self._last_failure = None
