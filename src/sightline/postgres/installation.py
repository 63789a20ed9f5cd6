"""Distinguish an installation from its copies, so that each index belongs to one database.

An index's name contains the installation id. A logical copy (a dump or a template) has other OIDs,
and so another id. A physical copy (a base backup, a snapshot or a promoted standby) has the same
id, and nothing inside it says whether the original still runs. So after each server start, either a
writer recognizes the server by a fingerprint, or an operator runs `promote` or `fork`.
"""

import hashlib
import logging
from typing import NamedTuple

from sightline.errors import IndexUnavailable
from sightline.postgres.query_loader import load_queries
from sightline.postgres.statement import format_array
from sightline.postgres.transaction import Transaction

_SQL = load_queries("installation")
_MAX_FINGERPRINTS = 200

log = logging.getLogger("sightline")


class Installation(NamedTuple):
    """The row of sightline.installation."""

    id: str  # computed from this database's OIDs
    recorded_id: str | None  # the id when a writer last confirmed the row
    database_oid: int | None
    fingerprints: list[str]
    is_confirmed: bool  # this run of the server is known to be the original
    uses_directory: bool  # some index is in an embedded engine
    directory_id: str | None
    directory_site: str | None
    directory_location: str | None

    @property
    def is_logical_copy(self) -> bool:
        return self.recorded_id not in (None, self.id)


class ServerIdentity(NamedTuple):
    """The Postgres server, as one client reaches it."""

    address: str  # see `Database.address`
    nonce: str  # survives only a clean restart
    system_id: str
    database_oid: int
    other_database_oids: list[int]

    @property
    def cluster_key(self) -> str:
        return _compute_digest(self.address, self.system_id)

    def compute_proofs(self, directory_id: str) -> list[str]:
        """Return the fingerprints that only the original or an in-place replacement repeats.

        They are the address after a clean restart, and the address as reached from `directory_id`.
        """
        return [
            _compute_digest(self.address, self.nonce),
            _compute_digest(self.address, directory_id),
        ]


class OrphanedIndex(NamedTuple):
    """A row of sightline.orphaned_index: indexes that this database's worker no longer writes."""

    id: str
    installation_id: str
    directory_id: str | None  # None for indexes on engine servers
    directory_location: str | None
    is_obsolete: bool  # no other database can be using them


class UnconfirmedServer(IndexUnavailable):
    """The server has restarted, and may be a physical copy."""

    def __init__(self) -> None:
        super().__init__(
            "Postgres has restarted, and no writer has recognized it at this address, so it may "
            "be a copy of the database that owns the indexes.",
            "If it is the original or replaces it, as after a failover, run `sightline promote`. "
            "If it is a copy, such as staging, run `sightline fork`.",
        )


def get_installation_id(tx: Transaction) -> str:
    """Return the part of an index's name that distinguishes it from other installations'."""
    return str(tx.fetch_value(_SQL["get_installation_id"]))


def get_installation(tx: Transaction) -> Installation:
    return Installation(get_installation_id(tx), *tx.fetch_rows(_SQL["get_installation"])[0])


def lock_installation(tx: Transaction, address: str) -> tuple[Installation, ServerIdentity]:
    """Lock the installation row, and return it with the server that `address` reaches."""
    tx.execute(_SQL["lock_installation"])
    current = get_installation(tx)
    return current, ServerIdentity(address, *tx.fetch_rows(_SQL["get_server_identity"])[0])


def verify_reader(tx: Transaction, address: str) -> None:
    """Raise `UnconfirmedServer` unless a search through `address` may read the indexes."""
    current = get_installation(tx)
    is_known_address = _compute_digest(address) in current.fingerprints
    if current.is_confirmed or current.is_logical_copy or is_known_address:
        return
    if _get_run_fingerprint(tx) not in current.fingerprints:
        raise UnconfirmedServer


def verify_writer(
    tx: Transaction, address: str, directory_id: str, *, trust: bool = False
) -> tuple[Installation, ServerIdentity]:
    """Record the server at `address` as the indexes' owner, or raise `UnconfirmedServer`.

    `trust` means that an operator has declared it to be the original or its replacement.
    """
    current, server = lock_installation(tx, address)
    proofs = server.compute_proofs(directory_id)
    if current.is_logical_copy:
        # The original no longer exists if it was in this cluster, and its database is this one or
        # has been dropped.
        has_same_location = {server.cluster_key, proofs[-1]} <= set(current.fingerprints)
        is_replacement = (
            has_same_location and current.database_oid not in server.other_database_oids
        )
        tx.execute(_SQL["detach_copy"], original_id=current.recorded_id, is_obsolete=is_replacement)
        log.info("this database is a copy or a restore, so it gets indexes of its own")
        current = get_installation(tx)
    elif not (current.is_confirmed or trust or set(proofs) & set(current.fingerprints)):
        raise UnconfirmedServer
    observed = [_compute_digest(address), server.cluster_key, _get_run_fingerprint(tx), *proofs]
    fingerprints = current.fingerprints
    if not set(observed) <= set(fingerprints):
        fingerprints = [*observed, *fingerprints]
    tx.execute(
        _SQL["confirm_server"],
        id=current.id,
        database_oid=server.database_oid,
        fingerprints=format_array(list(dict.fromkeys(fingerprints))[:_MAX_FINGERPRINTS]),
    )
    return current, server


def replace_installation_id(tx: Transaction) -> None:
    """Give this database a new id, and record the indexes of the old id as the original's."""
    tx.execute(_SQL["detach_copy"], original_id=get_installation_id(tx), is_obsolete=False)
    tx.execute(_SQL["replace_installation_id"])


def set_directory(tx: Transaction, directory_id: str, site: str, location: str) -> None:
    """Record the directory that holds the embedded indexes."""
    tx.execute(_SQL["set_directory"], directory_id=directory_id, site=site, location=location)


def list_orphans(tx: Transaction) -> list[OrphanedIndex]:
    return [OrphanedIndex(*row) for row in tx.fetch_rows(_SQL["list_orphans"])]


def record_directory_change(tx: Transaction, previous: Installation, directory_id: str) -> None:
    """Record `previous`'s directory as holding obsolete indexes, if `directory_id` replaces it."""
    if previous.uses_directory and previous.directory_id not in (None, directory_id):
        tx.execute(
            _SQL["add_orphan"],
            installation_id=previous.id,
            directory_id=previous.directory_id,
            directory_location=previous.directory_location,
            is_obsolete=True,
        )


def record_original(tx: Transaction, installation_id: str) -> None:
    """Record that the engines hold indexes of `installation_id`, which this one was copied from."""
    tx.execute(
        _SQL["add_orphan"],
        installation_id=installation_id,
        directory_id=None,
        directory_location=None,
        is_obsolete=False,
    )


def mark_orphans_obsolete(tx: Transaction) -> None:
    """Allow the worker to delete every orphaned index."""
    tx.execute(_SQL["mark_orphans_obsolete"])


def delete_orphans(tx: Transaction, orphans: list[OrphanedIndex]) -> None:
    """Delete the records of `orphans`. This does not delete the indexes themselves."""
    if orphans:
        tx.execute(_SQL["delete_orphans"], ids=format_array(orphan.id for orphan in orphans))


def describe_orphans(orphans: list[OrphanedIndex]) -> str:
    """Return why `orphans` prevent erasures from counting as scrubbed, and how to fix that."""
    if not all(orphan.is_obsolete for orphan in orphans):
        return (
            "the indexes of the database that this one was copied from still exist. If this one "
            "replaces it, run `sightline promote --delete-original-indexes`; if it is a copy, run "
            "`sightline fork`."
        )
    if location := next(filter(None, (orphan.directory_location for orphan in orphans)), None):
        return (
            f"earlier index files may remain in {location}. Run `sightline sync` there to delete "
            "them or, if they are gone, `sightline takeover --old-files-deleted` here."
        )
    return "earlier indexes are not deleted yet. The log has the cause."


def _get_run_fingerprint(tx: Transaction) -> str:
    """Return a digest that repeats after a clean restart on the same port, at any address."""
    return _compute_digest(*map(str, tx.fetch_rows(_SQL["get_nonce_and_port"])[0]))


def _compute_digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:16]
