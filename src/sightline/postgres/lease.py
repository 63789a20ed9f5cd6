"""The writer's lease in sightline.installation. indexing/lease.py decides when to acquire it."""

from datetime import datetime

from sightline.postgres.query_loader import load_queries
from sightline.postgres.transaction import Transaction

_SQL = load_queries("lease")


def acquire_lease(
    tx: Transaction,
    owner: str,
    duration: float,
    *,
    is_renewal: bool,
    uses_directory: bool,
    has_directory_lock: bool,
    directory_id: str,
    site: str,
    location: str,
) -> bool:
    """Acquire or renew the lease for `owner`, whose directory is `directory_id`.

    Return False if another owner renewed it in the last `duration` seconds, unless that owner had
    the lock on this directory and `has_directory_lock` shows that it has exited. Also return False
    if `is_renewal` and `owner` has not held it without interruption.
    Otherwise also record the directory's `site` and `location`, and its id if `uses_directory`.
    """
    rows = tx.fetch_rows(
        _SQL["acquire_lease"],
        owner=owner,
        duration=duration,
        is_renewal=is_renewal,
        uses_directory=uses_directory,
        locked_directory_id=directory_id if has_directory_lock else None,
        directory_id=directory_id,
        site=site,
        location=location,
    )
    return bool(rows)


def release_lease(tx: Transaction, owner: str | None) -> None:
    """Release the lease if `owner` holds it, or unconditionally if `owner` is None."""
    tx.execute(_SQL["release_lease"], owner=owner)


def is_lease_active(tx: Transaction, duration: float) -> bool:
    """Return whether any owner renewed the lease in the last `duration` seconds."""
    return bool(tx.fetch_value(_SQL["is_lease_active"], duration=duration))


def may_write_removed_index(tx: Transaction, duration: float) -> bool:
    """Return whether an owner that renewed the lease in the last `duration` seconds may still have
    a writer open on a removed index version."""
    return bool(tx.fetch_value(_SQL["may_write_removed_index"], duration=duration))


def request_verification(tx: Transaction) -> None:
    """Request that the lease's owner open every index."""
    tx.execute(_SQL["request_verification"])


def is_verification_pending(tx: Transaction) -> bool:
    return bool(tx.fetch_value(_SQL["is_verification_pending"]))


def acknowledge_verification(tx: Transaction, requested_at: datetime) -> None:
    """Clear the request made at `requested_at`. A later request stays pending."""
    tx.execute(_SQL["acknowledge_verification"], requested_at=requested_at)
