"""Receipts: for each key, the content hash that an index durably holds, or why it is missing."""

from collections.abc import Collection, Iterable, Mapping

from psycopg.errors import UniqueViolation
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from sightline.postgres.job_queue import MAX_KEY_BYTES
from sightline.postgres.query_loader import load_queries
from sightline.postgres.scans import KeyPage
from sightline.postgres.statement import format_array
from sightline.postgres.transaction import Transaction

_SQL = load_queries("receipts")
MAX_CHARACTER_BYTES = 4  # in UTF-8
_LOCK_BUCKET_COUNT = 32
_COPY_ESCAPES = {"\\": r"\\", "\t": r"\t", "\n": r"\n", "\r": r"\r"}


def truncate_key(key: str) -> str:
    """Return `key` as a receipt stores it.

    A truncated key still exceeds `MAX_KEY_BYTES`, so it cannot equal a key that is indexed.
    """
    if len(key) * MAX_CHARACTER_BYTES <= MAX_KEY_BYTES or len(key.encode()) <= MAX_KEY_BYTES:
        return key
    return key.encode()[:MAX_KEY_BYTES].decode(errors="ignore") + xxh3_64_hexdigest(key.encode())


def lock_documents(tx: Transaction, index_id: int, keys: Collection[str]) -> int:
    """Lock the hash buckets of `keys` until `tx` ends, and return a new document version."""
    buckets = list(range(_LOCK_BUCKET_COUNT))
    if len(keys) < 10 * _LOCK_BUCKET_COUNT:  # More keys than that fill every bucket.
        buckets = sorted({xxh3_64_intdigest(key.encode()) % _LOCK_BUCKET_COUNT for key in keys})
    return int(tx.fetch_value(_SQL["lock_documents"], index_id=index_id, buckets=buckets))


def has_any_receipt(tx: Transaction, index_id: int, keys: Iterable[str]) -> bool:
    """Return whether any of `keys` has a receipt."""
    return bool(tx.fetch_value(_SQL["has_any_receipt"], index_id=index_id, keys=format_array(keys)))


def try_insert_receipts(
    tx: Transaction, index_id: int, version: int, content_hashes: Mapping[str, int]
) -> bool:
    """Do what `upsert_receipts` does, in a third of the time. If any key of `content_hashes`, which
    must not be empty, already has a receipt, change nothing and return False."""
    # Postgres text cannot contain NUL, so it is safe as a temporary separator.
    escaped_keys = "\0".join(content_hashes)
    for character, escape in _COPY_ESCAPES.items():
        escaped_keys = escaped_keys.replace(character, escape)
    prefix = f"{index_id}\t{version}\t"
    rows = zip(escaped_keys.split("\0"), content_hashes.values(), strict=True)
    # Postgres inserts into the primary key faster in key order.
    data = "".join(sorted([f"{prefix}{key}\t{content_hash}\n" for key, content_hash in rows]))
    try:
        with tx.begin_savepoint():
            tx.copy_in(_SQL["copy_receipts"], data)
    except UniqueViolation:
        return False
    return True


def upsert_receipts(
    tx: Transaction, index_id: int, version: int, content_hashes: Mapping[str, int]
) -> None:
    """Record each key of `content_hashes` as indexed with its hash."""
    if content_hashes:
        tx.execute(
            _SQL["upsert_receipts"],
            index_id=index_id,
            version=version,
            keys=format_array(content_hashes),
            hashes=f"{{{','.join(map(str, content_hashes.values()))}}}",
        )


def quarantine_key(tx: Transaction, index_id: int, version: int, key: str, cause: str) -> None:
    """Record that `key` is excluded from the index because of `cause`."""
    stored_key = truncate_key(key)
    tx.execute(
        _SQL["quarantine_key"], index_id=index_id, version=version, key=stored_key, cause=cause
    )


def record_rejections(tx: Transaction, index_id: int, reasons: Mapping[str, str]) -> None:
    """Record why each key of `reasons` is indexed without its long content."""
    if reasons:
        keys, causes = format_array(reasons), format_array(reasons.values())
        tx.execute(_SQL["record_rejections"], index_id=index_id, keys=keys, causes=causes)


def delete_receipts(tx: Transaction, index_id: int, keys: Iterable[str]) -> list[str]:
    """Delete the receipts of `keys`, and return the keys that had one."""
    stored_keys = format_array(map(truncate_key, keys))
    rows = tx.fetch_rows(_SQL["delete_receipts"], index_id=index_id, keys=stored_keys)
    return [key for (key,) in rows]


def fetch_content_hashes(
    tx: Transaction, index_id: int, keys: Iterable[str]
) -> dict[str, int | None]:
    """Return the content hash of each of `keys` that has a receipt; None if it is quarantined."""
    stored_keys = format_array(map(truncate_key, keys))
    return dict(tx.fetch_rows(_SQL["fetch_content_hashes"], index_id=index_id, keys=stored_keys))


def fetch_keys(
    tx: Transaction,
    index_id: int,
    after_key: str | None,
    page_size: int,
    *,
    version: int,
    is_renewed: bool,
) -> KeyPage:
    """Read `page_size` receipts after `after_key`, and return the keys of those that were written
    since `version` or, unless `is_renewed`, before it."""
    [row] = tx.fetch_rows(
        _SQL["fetch_keys"],
        index_id=index_id,
        version=version,
        is_renewed=is_renewed,
        after_key=after_key or "",
        is_first_page=after_key is None,
        page_size=page_size,
    )
    return KeyPage(*row)


def record_commit_sequence(tx: Transaction, index_id: int, commit_sequence: int) -> None:
    """Record the engine's last commit that has receipts."""
    tx.execute(_SQL["record_commit_sequence"], index_id=index_id, commit_sequence=commit_sequence)
