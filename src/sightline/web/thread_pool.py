"""A thread limit that is reserved for one group of routes."""

from collections.abc import Callable
from typing import TypeVar

import anyio.to_thread
from anyio import CapacityLimiter
from anyio.lowlevel import RunVar

T = TypeVar("T")


class ThreadPool:
    """Runs up to `size` calls at once per event loop, outside anyio's default thread limiter."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._limiter: RunVar[CapacityLimiter] = RunVar("sightline_thread_pool")

    async def run(self, function: Callable[[], T]) -> T:
        """Return `function()`, called in a thread."""
        if (limiter := self._limiter.get(None)) is None:
            self._limiter.set(limiter := CapacityLimiter(self._size))
        return await anyio.to_thread.run_sync(function, limiter=limiter)
