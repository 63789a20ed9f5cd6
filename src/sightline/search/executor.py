"""Runs blocking searches for async callers, so that no user or surface can occupy every thread."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from time import monotonic
from typing import TypeVar
from weakref import WeakValueDictionary

import anyio
import anyio.to_thread
from anyio.lowlevel import RunVar

from sightline.errors import RateLimited, ServiceUnavailable

T = TypeVar("T")

MAX_THREADS = 160
# A surface selection is the value of `types`. Searches with the same one block on the same things.
MAX_THREADS_PER_SELECTION = 40
MAX_THREADS_PER_CLIENT = 12
MAX_THREADS_PER_CLIENT_SELECTION = 8


class _Semaphore:
    """A FIFO semaphore whose waiters keep their position when their deadline is extended."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.last_success_at = 0.0  # when a search that held it last returned
        self._holder_count = 0
        self._waiters: OrderedDict[anyio.Event, None] = OrderedDict()

    async def try_acquire(self, get_remaining_seconds: Callable[[], float]) -> bool:
        """Acquire the semaphore. Return False if `get_remaining_seconds()` reaches 0 first."""
        if self._holder_count < self.limit:
            self._holder_count += 1
            return True
        self._waiters[granted := anyio.Event()] = None
        try:
            while not granted.is_set() and (timeout := get_remaining_seconds()) > 0:
                with anyio.move_on_after(timeout):
                    await granted.wait()
        except BaseException:
            if granted.is_set():
                self.release()
            raise
        finally:
            self._waiters.pop(granted, None)
        return granted.is_set()

    def release(self) -> None:
        if self._waiters:
            granted, _ = self._waiters.popitem(last=False)
            granted.set()
        else:
            self._holder_count -= 1


class _LoopState:
    """The semaphores of one event loop. One that no search holds or awaits is garbage-collected."""

    def __init__(self) -> None:
        self.thread_limiter = anyio.CapacityLimiter(MAX_THREADS)
        self._semaphores: WeakValueDictionary[Hashable, _Semaphore] = WeakValueDictionary()

    def get_semaphore(self, key: Hashable, limit: int) -> _Semaphore:
        if (semaphore := self._semaphores.get(key)) is None:
            semaphore = self._semaphores[key] = _Semaphore(limit)
        return semaphore


class SearchExecutor:
    """Limits concurrent searches per client and per surface selection.

    A search over a limit waits in FIFO order on the event loop, without a thread. Searches do not
    count against anyio's default thread limiter, which the rest of an ASGI application uses.

    The wait ends after `queue_timeout` seconds in which no search of the same client or selection
    succeeded, so a large batch completes and only a stalled queue fails.
    """

    def __init__(self, queue_timeout: float) -> None:
        self._queue_timeout = queue_timeout
        self._loop_state: RunVar[_LoopState] = RunVar("sightline_search_executor")

    async def run_search(self, search: Callable[[], T], client: Hashable, types: object) -> T:
        """Return `search()`, called in a thread.

        Args:
            client: The user or address to limit, or None for no per-client limit.
            types: The surface names as the client sent them, not yet validated.

        Raises:
            RateLimited: `client` was still at its limit when the wait ended.
            ServiceUnavailable: The surface selection was.
        """
        if (state := self._loop_state.get(None)) is None:
            self._loop_state.set(state := _LoopState())
        names = types if isinstance(types, list | tuple | set | frozenset) else [types]
        selection = frozenset(name for name in names if isinstance(name, str))
        selection_semaphore = state.get_semaphore(selection, MAX_THREADS_PER_SELECTION)
        semaphores = [selection_semaphore]
        if client is not None:
            # The narrowest limit is first, so that a waiting search holds nothing of a wider one.
            semaphores = [
                state.get_semaphore(
                    ("client", client, selection), MAX_THREADS_PER_CLIENT_SELECTION
                ),
                state.get_semaphore(("client", client), MAX_THREADS_PER_CLIENT),
                selection_semaphore,
            ]
        queued_at = monotonic()

        def get_remaining_seconds() -> float:
            progress_at = max(queued_at, *(semaphore.last_success_at for semaphore in semaphores))
            return progress_at + self._queue_timeout - monotonic()

        with ExitStack() as stack:
            for semaphore in semaphores:
                if await semaphore.try_acquire(get_remaining_seconds):
                    stack.callback(semaphore.release)
                elif semaphore is selection_semaphore:
                    raise ServiceUnavailable(
                        f"{semaphore.limit} searches of the same surfaces are running, and none "
                        f"succeeded within limits.search_seconds = {self._queue_timeout:g}."
                    )
                else:
                    raise RateLimited(
                        f"more than {semaphore.limit} concurrent searches by one user."
                    )
            result = await anyio.to_thread.run_sync(search, limiter=state.thread_limiter)
            for semaphore in semaphores:
                semaphore.last_success_at = monotonic()
            return result
