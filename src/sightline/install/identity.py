"""`promote`, `fork` and `takeover`: select the database and the directory that own the indexes."""

from sightline.config.settings import Limits
from sightline.engines.directory import IndexDirectory
from sightline.errors import SyncFailed
from sightline.indexing import lease
from sightline.postgres import installation, schema
from sightline.postgres.database import Database
from sightline.postgres.installation import UnconfirmedServer
from sightline.postgres.lease import release_lease
from sightline.postgres.transaction import Transaction


def promote_database(
    database: Database, directory: IndexDirectory, delete_original_indexes: bool
) -> None:
    """Make this database the owner of the indexes that have its installation id.

    With `delete_original_indexes`, mark the indexes of the dumped database for deletion.
    """
    with database.begin_write() as tx:
        schema.require_current(tx)
        if not installation.get_installation(tx).is_confirmed:
            release_lease(tx, None)  # The lease was copied from the original.
        directory_id = directory.get_identity().directory_id
        installation.verify_writer(tx, database.address, directory_id, trust=True)
        if delete_original_indexes:
            installation.mark_orphans_obsolete(tx)


def fork_database(database: Database, directory: IndexDirectory) -> None:
    """Make this database a copy with indexes of its own, which never deletes the original's."""
    with database.begin_write() as tx:
        schema.require_current(tx)
        current, _ = installation.lock_installation(tx, database.address)
        # Even a copy that has the original's address and directory, unless a writer has used it.
        if not (current.is_confirmed or current.is_logical_copy):
            installation.replace_installation_id(tx)
        installation.verify_writer(tx, database.address, directory.get_identity().directory_id)


def discard_original_orphans(database: Database) -> None:
    """Delete the records of the original's indexes, so that they no longer block a scrub."""
    with database.begin_write() as tx:
        orphans = installation.list_orphans(tx)
        installation.delete_orphans(tx, [orphan for orphan in orphans if not orphan.is_obsolete])


def detach_if_copy(tx: Transaction, address: str, directory: IndexDirectory) -> None:
    """Give the database a new installation id, unless it is known to own its indexes."""
    directory_id = directory.get_identity().directory_id
    try:
        installation.verify_writer(tx, address, directory_id)
    except UnconfirmedServer:
        installation.replace_installation_id(tx)
        installation.verify_writer(tx, address, directory_id)


def claim_directory(
    database: Database, directory: IndexDirectory, limits: Limits, old_files_deleted: bool
) -> None:
    """Make `directory` the one that holds the embedded indexes.

    With `old_files_deleted`, also delete the records of indexes in earlier directories.
    """
    with database.begin_write() as tx:
        schema.require_current(tx)
        identity = directory.get_identity()
        current, _ = installation.verify_writer(tx, database.address, identity.directory_id)
        if not lease.is_index_owner(current, identity) and lease.is_worker_running(tx, limits):
            raise SyncFailed(
                f"a worker is writing the indexes in {current.directory_location}.",
                "Stop it first. If it was killed, wait until its lease expires.",
            )
        if current.directory_id != identity.directory_id:
            installation.record_directory_change(tx, current, identity.directory_id)
            installation.set_directory(tx, identity.directory_id, identity.site, identity.location)
        if old_files_deleted:
            orphans = installation.list_orphans(tx)
            installation.delete_orphans(tx, [orphan for orphan in orphans if orphan.directory_id])
