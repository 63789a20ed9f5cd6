"""Reads a batch of source rows in pages that are bounded by rows, size and time.

Each page is read in a transaction of its own, which ends before the caller sees the rows. So no
lock on the application's tables is held during text analysis or a call to an engine.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import NamedTuple

from sightline.deadline import Deadline
from sightline.indexing.leased_database import LeasedDatabase
from sightline.indexing.source_reader import RawColumns, SourceColumns, SourceReader

_MIN_PAGE_KEYS = 32  # Only large rows make a page smaller.
_MAX_PAGE_KEYS = 8000
_MAX_GROWTH_FACTOR = 8
_TARGET_PAGE_SIZE = 4_000_000  # as `SourceReader.measure_rows` counts it
_TARGET_PAGE_SECONDS = 0.5
# A page that exceeds a target by this factor is abandoned, and read again with fewer keys.
_MAX_OVERRUN_FACTOR = 3

_MAX_BATCH_SIZE = 32_000_000
_MAX_BATCH_SECONDS = 5.0


class SourcePage(NamedTuple):
    keys: list[str]  # that were requested
    columns: SourceColumns
    size: int


class BatchBudget:
    """Limits the size of the pages in one engine commit, and the time until that commit."""

    def __init__(self) -> None:
        self._deadline = Deadline(_MAX_BATCH_SECONDS)
        self._size = 0

    @property
    def is_exhausted(self) -> bool:
        return self._size >= _MAX_BATCH_SIZE or self._deadline.is_expired

    def add_page(self, page: SourcePage) -> None:
        self._size += page.size


class SourcePager:
    """Adapts the keys per page to the row sizes and the speed of one index version's source."""

    def __init__(self, database: LeasedDatabase, reader: SourceReader) -> None:
        self._database = database
        self._reader = reader
        self._page_key_count = _MIN_PAGE_KEYS
        self._target_seconds = _TARGET_PAGE_SECONDS

    def iter_pages(
        self,
        keys: list[str],
        prepare_page: Callable[[list[str]], None] | None = None,
        *,
        is_bounded: bool = True,
    ) -> Iterator[SourcePage]:
        """Yield the pages of `keys` in order, and call `prepare_page` before reading each.

        If `is_bounded`, stop after the page that exhausts a `BatchBudget`. The
        caller's time between pages counts.
        """
        budget, offset = BatchBudget(), 0
        while offset < len(keys):
            page_keys = keys[offset : offset + self._page_key_count]
            if prepare_page:
                prepare_page(page_keys)
            if (page := self._read_page(page_keys)) is None:
                continue
            yield page
            offset += len(page_keys)
            budget.add_page(page)
            if is_bounded and budget.is_exhausted:
                return

    def _read_page(self, keys: list[str]) -> SourcePage | None:
        """Return the page of `keys`, or None if fewer keys must be read at once."""
        batches: list[RawColumns] = []
        row_count, size, max_size = 0, 0, _TARGET_PAGE_SIZE * _MAX_OVERRUN_FACTOR
        max_seconds = self._target_seconds * _MAX_OVERRUN_FACTOR
        with (
            self._database.begin_source(read_only=True) as tx,
            closing(self._reader.stream_raw_columns(tx, keys)) as stream,
        ):
            started_at = time.monotonic()
            for batch in stream:
                batches.append(batch)
                row_count += len(batch[0])
                size += self._reader.measure_rows(batch)
                if size > max_size and len(keys) > 1:
                    self._page_key_count = max(
                        1, min(row_count, len(keys)) * _TARGET_PAGE_SIZE // size
                    )
                    return None
                if time.monotonic() - started_at > max_seconds and len(keys) > _MIN_PAGE_KEYS:
                    self._page_key_count = _MIN_PAGE_KEYS
                    return None
            duration = time.monotonic() - started_at
        self._resize_pages(len(keys), size, duration)
        return SourcePage(keys, self._reader.decode_rows(batches), size)

    def _resize_pages(self, key_count: int, size: int, duration: float) -> None:
        """Set the keys per page, given that `key_count` keys had `size` and took `duration`."""
        if key_count <= _MIN_PAGE_KEYS:
            # A source may have a fixed cost per statement, which smaller pages would multiply.
            self._target_seconds = max(_TARGET_PAGE_SECONDS, 2 * duration)
        self._page_key_count = int(
            min(
                _MAX_PAGE_KEYS,
                max(self._page_key_count, key_count * _MAX_GROWTH_FACTOR),
                max(_MIN_PAGE_KEYS, key_count * self._target_seconds / max(duration, 1e-6)),
                max(1, key_count * _TARGET_PAGE_SIZE / max(size, 1)),
            )
        )
