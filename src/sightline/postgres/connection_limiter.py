"""Limit the connections in use for one key, so that no actor or surface can exhaust a pool."""

import threading
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import monotonic

# A kind and a value, such as ("actor", "17") or ("surface", "message").
LimitKey = tuple[str, Hashable]
# Receives the seconds for which a caller waited until its queue advanced. It must not block.
ProgressCallback = Callable[[float], None]


class LimitExceeded(Exception):
    """`key` stayed at its limit for the whole timeout."""

    def __init__(self, key: LimitKey) -> None:
        super().__init__(key)
        self.key = key


@dataclass(eq=False)
class _Waiter:
    keys: Sequence[LimitKey]
    on_progress: ProgressCallback | None
    timeout_started_at: float = field(default_factory=monotonic)
    granted: threading.Event = field(default_factory=threading.Event)

    def restart_timeout(self) -> None:
        now = monotonic()
        if self.on_progress:
            self.on_progress(now - self.timeout_started_at)
        self.timeout_started_at = now


class ConnectionLimiter:
    """A counting semaphore for each key. Thread-safe; a key that is not in use takes no memory.

    Args:
        max_connections_by_kind: The limit that applies to each key of a kind.
        queueing_kinds: Kinds whose waiters do not time out while their queue advances, that is,
            while blocks that hold the key keep ending without an error.
    """

    def __init__(
        self, max_connections_by_kind: Mapping[str, int], queueing_kinds: Collection[str] = ()
    ) -> None:
        self._max_connections_by_kind = max_connections_by_kind
        self._queueing_kinds = queueing_kinds
        self._counts: dict[LimitKey, int] = {}
        self._waiters: dict[_Waiter, None] = {}  # in order of arrival
        self._lock = threading.Lock()

    @contextmanager
    def acquire(
        self, keys: Sequence[LimitKey], timeout: float, on_progress: ProgressCallback | None = None
    ) -> Iterator[None]:
        """Count one connection against every key in `keys` for the duration of the block.

        The keys are acquired atomically, so a caller that waits for one key occupies no other.
        Waiters are served in order of arrival, except that a blocked one delays no later one.
        Another thread calls `on_progress` each time that it restarts this caller's timeout.

        Raises:
            LimitExceeded: A key is still at its limit after `timeout` seconds.
        """
        waiter, has_succeeded = None, False
        with self._lock:
            if not self._try_acquire(keys):
                self._waiters[waiter := _Waiter(keys, on_progress)] = None
        try:
            if waiter:
                self._wait_until_granted(waiter, timeout)
            yield
            has_succeeded = True
        finally:
            with self._lock:
                if waiter and not waiter.granted.is_set():
                    del self._waiters[waiter]
                else:
                    if has_succeeded:
                        self._restart_timeouts(keys)
                    self._release(keys)

    def _wait_until_granted(self, waiter: _Waiter, timeout: float) -> None:
        while not waiter.granted.wait(waiter.timeout_started_at + timeout - monotonic()):
            with self._lock:
                is_expired = monotonic() >= waiter.timeout_started_at + timeout
                if is_expired and not waiter.granted.is_set():
                    raise LimitExceeded(next(filter(self._is_at_limit, waiter.keys)))

    def _restart_timeouts(self, released_keys: Sequence[LimitKey]) -> None:
        """Restart the timeout of each waiter in a queue that only `released_keys` block."""
        for waiter in self._waiters:
            blocking_keys = list(filter(self._is_at_limit, waiter.keys))
            is_queueing = any(kind in self._queueing_kinds for kind, _ in blocking_keys)
            if is_queueing and all(key in released_keys for key in blocking_keys):
                waiter.restart_timeout()

    def _is_at_limit(self, key: LimitKey) -> bool:
        return self._counts.get(key, 0) >= self._max_connections_by_kind[key[0]]

    def _try_acquire(self, keys: Sequence[LimitKey]) -> bool:
        if any(map(self._is_at_limit, keys)):
            return False
        for key in keys:
            self._counts[key] = self._counts.get(key, 0) + 1
        return True

    def _release(self, keys: Sequence[LimitKey]) -> None:
        for key in keys:
            if count := self._counts.pop(key) - 1:
                self._counts[key] = count
        for waiter in list(self._waiters):
            if self._try_acquire(waiter.keys):
                del self._waiters[waiter]
                waiter.granted.set()
