"""Applies erasures: deletes each ledger entry's document from every version of its surface's index,
and completes the entry once the engines no longer return the document."""

import logging
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial

from sightline.errors import IndexUnavailable, QueryFailed
from sightline.indexing.document_locks import DocumentLocks, list_concurrent_ids
from sightline.indexing.leased_database import LeasedDatabase
from sightline.indexing.open_indexes import OpenIndexes
from sightline.indexing.projector import Projection, Projector
from sightline.indexing.versions import load_current_versions
from sightline.postgres import erasure_queue, scans
from sightline.postgres.index_versions import IndexRecord
from sightline.postgres.job_queue import Job

log = logging.getLogger("sightline")


def apply_erasures(
    database: LeasedDatabase,
    open_indexes: OpenIndexes,
    locks: DocumentLocks,
    surface: str,
    versions: Sequence[IndexRecord],
) -> bool:
    """Complete or postpone one batch of the ledger entries of `surface`, which has `versions`.

    A version that is not open in `open_indexes` may hold any document, so it postpones them all.
    An entry whose key another worker has locked stays due. Return whether any other entry was due.
    """
    with database.begin_write() as tx:
        entries = erasure_queue.fetch_due_entries(tx, surface)
        if entries and list_concurrent_ids(versions):
            due_keys = {entry.key for entry in entries}
            locked_keys = due_keys - locks.lock_keys(tx, versions, due_keys)
            # Before the locks were taken, another worker may have indexed a restored document.
            entries = [
                e for e in erasure_queue.fetch_due_entries(tx, surface) if e.key in locked_keys
            ]
    if not entries:
        return False
    tombstoned_keys = list({entry.key for entry in entries if entry.has_tombstone})
    deleted_keys = list({entry.key for entry in entries if not entry.has_tombstone})
    unverified_keys: set[str] = set()
    for index in versions:
        for keys, erase_keys in (
            (tombstoned_keys, _remove_tombstoned_keys),
            (deleted_keys, _verify_deleted_keys),
        ):
            if not (keys and open_indexes.is_open(index.id)):
                unverified_keys.update(keys)
                continue
            try:
                projector = open_indexes.get_projector(index.id)
                with locks.guard_writes(index, partial(_build_repair_job, index, keys)):
                    unverified_keys.update(erase_keys(database, projector, keys))
            except (IndexUnavailable, QueryFailed) as error:
                log.warning("surface.%s: erasures will be tried again: %s", surface, error.message)
                unverified_keys.update(keys)
                if isinstance(error, IndexUnavailable):
                    open_indexes.close_index(index.id)
    with locks.release_finished() as tx:
        # Under the schema lock no version can be added, so none is overlooked.
        load_current_versions(tx, surface, versions)
        erasure_queue.complete_entries(tx, (e for e in entries if e.key not in unverified_keys))
        erasure_queue.postpone_entries(tx, (e for e in entries if e.key in unverified_keys))
    return True


def _build_repair_job(index: IndexRecord, keys: list[str]) -> Job | None:
    """Return a job that indexes `keys` again. A retired `index` is audited before a rollback."""
    if index.role == "retired":
        return None
    return Job(index.id, "erase", "project", datetime.now(UTC), keys)


def _remove_tombstoned_keys(
    database: LeasedDatabase, projector: Projector, keys: list[str]
) -> list[str]:
    """Delete `keys` from the index, and return those that it still holds."""
    tombstone_keys = {key: key for key in keys}  # by the engine's form of the key
    if projector.index.definition.has_ambiguous_keys:
        with database.begin_source(read_only=True) as tx:
            tombstone_keys |= scans.fetch_key_representations(tx, projector.index, keys)
    engine_keys = list(tombstone_keys)
    _save_projection(database, projector, projector.remove_keys(engine_keys))
    return [tombstone_keys[key] for key in projector.read_indexed_hashes(engine_keys)]


def _verify_deleted_keys(
    database: LeasedDatabase, projector: Projector, keys: list[str]
) -> list[str]:
    """Return those of `keys` that the index still holds although the source does not."""
    if projector.index.role == "retired":
        _save_projection(database, projector, projector.remove_keys(keys))
        return list(projector.read_indexed_hashes(keys))
    # A failed job may have left writes in the engine's queue, which a later commit would add.
    if projector.handle.has_uncommitted:
        _save_projection(database, projector, projector.remove_keys([]))
    if not (indexed_keys := list(projector.read_indexed_hashes(keys))):
        return []
    projection = projector.project_keys(indexed_keys, is_bounded=False)
    _save_projection(database, projector, projection)
    remaining_keys = projector.read_indexed_hashes(indexed_keys)
    return [key for key in remaining_keys if key not in projection.content_hashes]


def _save_projection(
    database: LeasedDatabase, projector: Projector, projection: Projection
) -> None:
    with database.begin_write() as tx:
        projector.save_projection(tx, projection)
