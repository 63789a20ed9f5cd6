"""Overlaps a server's work on full batches with the analysis of the next one."""

from collections import deque
from collections.abc import Callable, Set
from concurrent.futures import Future, wait

from sightline.threads import start_call

# A server indexes one request on one thread.
_MAX_RUNNING_WRITES = 2


class BackgroundWrites:
    """The running writes of one writer. Two that share a key run in the order of their start."""

    def __init__(self) -> None:
        self._running: deque[tuple[Set[str], Future[None]]] = deque()

    def start_write(self, keys: Set[str], write: Callable[[], None]) -> None:
        """Call `write`, which changes `keys`, on a thread. Raise an earlier write's failure."""
        while len(self._running) >= _MAX_RUNNING_WRITES or any(
            not keys.isdisjoint(running_keys) for running_keys, _ in self._running
        ):
            self._finish_oldest()
        self._running.append((keys, start_call(write, "sightline-write")))

    def finish_writes(self) -> None:
        """Return once every write has succeeded, or raise the first failure."""
        while self._running:
            self._finish_oldest()

    def close(self) -> None:
        """Wait until no write is running, and ignore failures."""
        wait([future for _, future in self._running])
        self._running.clear()

    def _finish_oldest(self) -> None:
        # A failed write stays in the queue, so that no later commit can succeed without it.
        self._running[0][1].result()
        self._running.popleft()
