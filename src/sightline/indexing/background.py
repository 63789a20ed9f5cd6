"""Runs an iterator on a thread of its own."""

import threading
from collections.abc import Iterator
from concurrent.futures import wait
from queue import SimpleQueue
from typing import Generic, Self, TypeVar

from sightline.threads import start_call

T = TypeVar("T")


class Prefetcher(Generic[T]):
    """A context manager that iterates over `items`, of which a thread computes some in advance.

    No item may be None. An exception is raised in place of its item. Leaving the block waits for
    the item in progress, and discards the results that were not consumed.
    """

    def __init__(self, items: Iterator[T], max_count: int, thread_name: str) -> None:
        self._items = items
        self._max_count = max_count
        self._queue: SimpleQueue[T | None] = SimpleQueue()
        self._state_changed = threading.Condition()
        self._is_closed = False
        self._producer = start_call(self._produce_items, thread_name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._state_changed:
            self._is_closed = True
            self._state_changed.notify()
        wait([self._producer])

    def __iter__(self) -> Iterator[T]:
        while (item := self._queue.get()) is not None:
            with self._state_changed:
                self._state_changed.notify()
            yield item
        self._producer.result()

    def set_max_count(self, max_count: int) -> None:
        """Set how many items may be computed in advance."""
        with self._state_changed:
            self._max_count = max_count
            self._state_changed.notify()

    def _produce_items(self) -> None:
        try:
            while self._wait_for_demand() and (item := next(self._items, None)) is not None:
                self._queue.put(item)
        finally:
            self._queue.put(None)

    def _wait_for_demand(self) -> bool:
        """Return True once the queue has room, or False once the block has been left."""
        with self._state_changed:
            self._state_changed.wait_for(
                lambda: self._is_closed or self._queue.qsize() < self._max_count
            )
            return not self._is_closed
