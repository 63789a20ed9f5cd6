"""Combines the reads of many documents into one statement for each step.

A read is a generator that yields the byte ranges that it needs next, and is sent their data. Code
for one document is therefore sequential, and takes no statement if the document is in memory.
"""

from collections.abc import Callable, Generator, Mapping
from itertools import islice
from typing import TypeVar

from sightline.postgres.derivations import ByteRange

KeyT = TypeVar("KeyT")
T = TypeVar("T")

BatchedRead = Generator[list[ByteRange], list[bytes | None], T]
FetchRanges = Callable[[list[ByteRange]], list[bytes | None]]


class DocumentChanged(Exception):
    """A document's passage index was replaced or deleted after its header was read."""


def run_reads(reads: Mapping[KeyT, BatchedRead[T]], fetch_ranges: FetchRanges) -> dict[KeyT, T]:
    """Return the result of each of `reads` in order, except those that raise `DocumentChanged`."""
    results: dict[KeyT, T] = {}
    responses: Mapping[KeyT, list[bytes | None] | None] = dict.fromkeys(reads)
    while responses:
        requests: dict[KeyT, list[ByteRange]] = {}
        for key, response in responses.items():
            try:
                requests[key] = next(reads[key]) if response is None else reads[key].send(response)
            except StopIteration as stop:
                results[key] = stop.value
            except DocumentChanged:
                continue
        ranges = [byte_range for request in requests.values() for byte_range in request]
        data = iter(fetch_ranges(ranges) if ranges else ())
        responses = {key: list(islice(data, len(request))) for key, request in requests.items()}
    return {key: results[key] for key in reads if key in results}
