"""Chroma records, one for each window: their ids, and the requests that look them up."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from sightline.deadline import Deadline
from sightline.engines.chroma.client import ChromaCollection
from sightline.errors import IndexUnavailable

T = TypeVar("T")
Where = dict[str, Any]

# Chroma paginates only by offset, which a delete shifts, so keys are listed by hash bucket.
BUCKET_COUNT = 2**14
_RECORDS_PER_REQUEST = 1000


class RecordId(NamedTuple):
    """The id of one window's record.

    It includes the hashes because Chroma reads vectors and metadata at different times, and could
    otherwise pair the old text's similarity with the new text's hash.
    """

    text_hash: int
    content_hash: int
    window_count: int  # of its document
    window_index: int
    key: str

    def __str__(self) -> str:
        return "{:x} {:x} {:x} {:x} {}".format(*self)


class _GetResponse(BaseModel):
    ids: list[str]
    embeddings: list[list[float]] | None = None


def parse_record_id(record_id: str) -> RecordId:
    try:
        *numbers, key = record_id.split(" ", 4)
        text_hash, content_hash, window_count, window_index = (int(n, 16) for n in numbers)
    except ValueError:
        message = "the Chroma collection contains a record that Sightline did not write."
        raise IndexUnavailable(message, "Run `sightline rebuild`.") from None
    return RecordId(text_hash, content_hash, window_count, window_index, key)


def compute_bucket(key: str) -> int:
    return xxh3_64_intdigest(key.encode()) % BUCKET_COUNT


def hash_key(key: str) -> str:
    return xxh3_64_hexdigest(key.encode())


def has_record(collection: ChromaCollection, where: Where, deadline: Deadline) -> bool:
    """Return whether any record matches `where`."""
    return bool(_get_records(collection, deadline, where=where, limit=1, include=[]).ids)


def fetch_record_ids(
    collection: ChromaCollection, where: Where, deadline: Deadline
) -> list[RecordId]:
    """Return the id of every record that matches `where`."""
    response = _get_records(collection, deadline, where=where, include=[])
    return list(map(parse_record_id, response.ids))


def fetch_record_ids_by_key(
    collection: ChromaCollection, keys: Collection[str], deadline: Deadline
) -> Iterator[RecordId]:
    """Yield the id of every record of the documents `keys`."""
    key_set = set(keys)
    for key_hashes in split_into_batches(list(set(map(hash_key, key_set))), _RECORDS_PER_REQUEST):
        record_ids = fetch_record_ids(collection, {"key": {"$in": key_hashes}}, deadline)
        yield from (record_id for record_id in record_ids if record_id.key in key_set)


def fetch_vectors(
    collection: ChromaCollection, record_ids: Sequence[RecordId], deadline: Deadline
) -> Iterator[tuple[RecordId, list[float]]]:
    """Yield each of `record_ids` that still exists, with its vector."""
    for ids in split_into_batches(list(map(str, record_ids)), _RECORDS_PER_REQUEST):
        response = _get_records(collection, deadline, ids=ids, include=["embeddings"])
        yield from zip(map(parse_record_id, response.ids), response.embeddings or (), strict=True)


def split_into_batches(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def _get_records(collection: ChromaCollection, deadline: Deadline, **body: object) -> _GetResponse:
    return collection.send_request("get", deadline, _GetResponse.model_validate_json, body)
