"""Stores what is derived from a document's content: extracted text, vectors, passage index."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from sightline.postgres.query_loader import load_queries
from sightline.postgres.statement import format_array
from sightline.postgres.transaction import Transaction

_SQL = load_queries("derivations")


class Derivation(NamedTuple):
    """A row of sightline.derivation, without its surface and key."""

    pipeline_key: str  # how it was derived
    input_hash: str  # of what it was derived from
    data: bytes | None
    rejection_reason: str | None = None
    blocks: bytes | None = None  # of a passage index, whose `data` is its header


class ByteRange(NamedTuple):
    """A part of a derivation, provided that its input hash starts with `input_hash_prefix`."""

    pipeline_key: str
    key: str
    input_hash_prefix: str
    start: int
    end: int


def save_derivation(tx: Transaction, surface: str, key: str, derivation: Derivation) -> None:
    tx.execute(_SQL["save_derivation"], surface=surface, key=key, **derivation._asdict())


def fetch_byte_ranges(
    tx: Transaction, surface: str, ranges: Sequence[ByteRange]
) -> list[bytes | None]:
    """Return the bytes of each of `ranges`, or None if its derivation was replaced or deleted."""
    pipeline_keys, keys, prefixes, starts, ends = (
        format_array(map(str, column)) for column in zip(*ranges, strict=True)
    )
    rows = tx.fetch_rows(
        _SQL["fetch_byte_ranges"],
        surface=surface,
        pipeline_keys=pipeline_keys,
        keys=keys,
        input_hash_prefixes=prefixes,
        starts=starts,
        ends=ends,
    )
    return [data for (data,) in rows]


def fetch_reusable_vectors(
    tx: Transaction, surface: str, pipeline_key: str, keys: Iterable[str]
) -> list[bytes]:
    """Return the packed vectors of `keys` from other versions with the model of `pipeline_key`."""
    rows = tx.fetch_rows(
        _SQL["fetch_reusable_vectors"],
        surface=surface,
        pipeline_key=pipeline_key,
        keys=format_array(keys),
    )
    return [data for (data,) in rows]


def delete_derivations(
    tx: Transaction, surface: str, pipeline_keys: list[str], keys: Iterable[str]
) -> None:
    """Delete what `pipeline_keys` derived from the documents `keys`."""
    tx.execute(
        _SQL["delete_derivations"],
        surface=surface,
        pipeline_keys=pipeline_keys,
        keys=format_array(keys),
    )


def delete_outdated_derivations(
    tx: Transaction, surface: str, pipeline_key: str, input_hashes: Mapping[str, str]
) -> None:
    """Delete the derivation of each key of `input_hashes`, unless it has that input hash."""
    if input_hashes:
        tx.execute(
            _SQL["delete_outdated_derivations"],
            surface=surface,
            pipeline_key=pipeline_key,
            keys=format_array(input_hashes),
            input_hashes=format_array(input_hashes.values()),
        )


def retry_rejected_content(tx: Transaction) -> None:
    """Queue each document whose content was rejected, wholly or partly, to be read again."""
    tx.execute(_SQL["retry_rejected_content"])
