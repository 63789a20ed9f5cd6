"""`uninstall`: removes the triggers, then the indexes, then the schema."""

import logging
from functools import partial
from typing import NamedTuple

from sightline.config.engines import EngineEndpoint, EngineKind
from sightline.engines.directory import IndexDirectory
from sightline.engines.registry import EngineRegistry
from sightline.errors import IndexUnavailable, SightlineError, SyncFailed
from sightline.indexing.lease import is_index_owner, wait_for_removed_writers
from sightline.indexing.sweeper import delete_unlisted_indexes, format_abandon_hint
from sightline.install import identity
from sightline.install.locking import run_with_schema_lock
from sightline.postgres import (
    index_versions,
    installation,
    schema,
    search_path,
    surfaces,
    trigger_functions,
    triggers,
)
from sightline.postgres.database import Database
from sightline.postgres.transaction import Transaction

log = logging.getLogger("sightline")


class _OwnedIndexes(NamedTuple):
    """Identifies the indexes that this database may delete."""

    installation_ids: set[str]
    endpoints: list[tuple[EngineKind, EngineEndpoint]]


def uninstall_all(database: Database, engines: EngineRegistry, directory: IndexDirectory) -> None:
    """Remove everything that `install` and `sync` created.

    The triggers are removed first and committed, so that an unavailable engine cannot leave them
    on the application's tables.
    """
    remove_watches = partial(_remove_watches, address=database.address, directory=directory)
    owned = run_with_schema_lock(database, [], remove_watches)
    # A write in flight would create its index again, and no worker would be left to delete it.
    if owned.installation_ids and not wait_for_removed_writers(database):
        raise SyncFailed(
            "the triggers are removed, but a worker is still writing to an index.",
            "Stop the worker, and run this again.",
        )
    _delete_engine_indexes(engines, owned)
    for installation_id in owned.installation_ids:
        directory.delete_installation(installation_id)
    run_with_schema_lock(database, [], _drop_schema)
    directory.delete_if_unused()


def _remove_watches(tx: Transaction, address: str, directory: IndexDirectory) -> _OwnedIndexes:
    """Remove every watch and index version, and return the indexes to delete."""
    if not schema.get_installed_version(tx):
        return _OwnedIndexes(set(), [])
    schema.migrate(tx)
    for record in surfaces.load_records(tx).values():
        search_path.verify_record(tx, record)
    identity.detach_if_copy(tx, address, directory)
    # Fail before anything is committed if the schema cannot be dropped.
    with tx.begin_savepoint(keep=False):
        _drop_schema(tx)
    for watch_id in triggers.list_watches(tx):
        triggers.remove_watch(tx, watch_id)
    for surface in index_versions.get_latest_definitions(tx):
        index_versions.remove_versions(tx, surface)
    current, orphans = installation.get_installation(tx), installation.list_orphans(tx)
    if not is_index_owner(current, directory.get_identity()):
        log.warning("the index files in %s are not deleted", current.directory_location)
    if original_ids := {orphan.installation_id for orphan in orphans if not orphan.is_obsolete}:
        log.warning(
            "this database may be a copy, so the original's indexes are not deleted: their "
            "names contain %s",
            ", ".join(sorted(original_ids)),
        )
    obsolete_ids = {orphan.installation_id for orphan in orphans if orphan.is_obsolete}
    return _OwnedIndexes({current.id, *obsolete_ids}, index_versions.list_endpoints(tx))


def _delete_engine_indexes(engines: EngineRegistry, owned: _OwnedIndexes) -> None:
    """Delete the indexes at every endpoint, then raise `IndexUnavailable` if any engine failed."""
    failures = []
    for engine_kind, endpoint in owned.endpoints:
        try:
            delete_unlisted_indexes(engines, engine_kind, endpoint, owned.installation_ids, ())
        except SightlineError as error:
            failures.append((error.message, format_abandon_hint(endpoint)))
    if failures:
        messages, hints = (" ".join(dict.fromkeys(part)) for part in zip(*failures, strict=True))
        raise IndexUnavailable(
            f"the triggers are removed, but {messages}", f"Run this again. {hints}"
        )


def _drop_schema(tx: Transaction) -> None:
    trigger_functions.drop_all_functions(tx)
    if schema.get_installed_version(tx):
        schema.drop(tx)
