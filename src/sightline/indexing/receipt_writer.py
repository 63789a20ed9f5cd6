"""Writes a backfill's receipts with a plain insert where their keys are new, which is faster.

An insert of a key that has a receipt would fail, and Postgres would log the error with the key.
"""

from datetime import datetime

from sightline.postgres import receipts
from sightline.postgres.index_versions import IndexRecord
from sightline.postgres.job_queue import Job
from sightline.postgres.transaction import Transaction

# A smaller batch gains too little from a plain insert.
_MIN_RECEIPTS_TO_INSERT = 1000
_MAX_UNSCANNED_KEYS = 100_000


class ReceiptWriter:
    """Asks Postgres whether keys are new, unless it has seen every earlier receipt of `index`."""

    def __init__(self, index: IndexRecord) -> None:
        definition = index.definition
        # Other workers write receipts too, and the jobs that follow a derivation repeat its keys.
        is_tracked = not (
            index.commit_sequence or definition.allows_concurrent_writers or definition.has_passages
        )
        # The keys that may have a receipt before the first scan reaches them; None means any key.
        self._unscanned_keys: set[str] | None = set() if is_tracked else None
        self._scan_created_at: datetime | None = None

    def add_unscanned_keys(self, index: IndexRecord, keys: list[str]) -> None:
        """Note that `keys` get receipts outside the first scan of `index`."""
        if self._unscanned_keys is not None:
            self._unscanned_keys.update(keys)
            if index.state == "ready" or len(self._unscanned_keys) > _MAX_UNSCANNED_KEYS:
                self._unscanned_keys = None

    def record_job(self, job: Job) -> None:
        """Note that the next receipts are those of `job`. A scan's jobs share a `created_at`."""
        if job.lane == "backfill":
            self._scan_created_at = self._scan_created_at or job.created_at
            if job.created_at != self._scan_created_at:  # a resync or an expansion
                self._unscanned_keys = None

    def write_receipts(
        self, tx: Transaction, index: IndexRecord, version: int, content_hashes: dict[str, int]
    ) -> None:
        """Record `content_hashes`. Call `receipts.lock_documents` first."""
        if not (
            len(content_hashes) >= _MIN_RECEIPTS_TO_INSERT
            and index.state != "ready"
            and self._are_keys_new(tx, index, content_hashes)
            and receipts.try_insert_receipts(tx, index.id, version, content_hashes)
        ):
            receipts.upsert_receipts(tx, index.id, version, content_hashes)

    def _are_keys_new(
        self, tx: Transaction, index: IndexRecord, content_hashes: dict[str, int]
    ) -> bool:
        if self._unscanned_keys is None:
            return not receipts.has_any_receipt(tx, index.id, content_hashes)
        return content_hashes.keys().isdisjoint(self._unscanned_keys)
