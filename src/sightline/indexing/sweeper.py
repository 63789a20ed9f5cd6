"""Deletes the indexes that Postgres no longer lists, from every engine that may hold one.

Whole installations in the local directory are deleted by `directory_cleanup`.
"""

import time
from collections.abc import Callable, Collection, Sequence, Set

from sightline.config.engines import EngineEndpoint, EngineKind
from sightline.engines.registry import EngineRegistry
from sightline.errors import DatabaseUnavailable, SightlineError
from sightline.indexing.circuit_breaker import CircuitBreaker
from sightline.indexing.interrupts import TaskInterrupted
from sightline.indexing.lease import WORKER_TIMEOUT
from sightline.indexing.leased_database import LeasedDatabase
from sightline.postgres import document_locks, erasure_queue, index_versions, installation
from sightline.postgres.index_versions import IndexRecord, parse_installation_id
from sightline.postgres.installation import OrphanedIndex
from sightline.postgres.transaction import Transaction

_Store = tuple[EngineKind, EngineEndpoint]


def delete_unlisted_indexes(
    engines: EngineRegistry,
    kind: EngineKind,
    endpoint: EngineEndpoint,
    installation_ids: Collection[str],
    retained_names: Collection[str],
    list_current_names: Callable[[], Collection[str]] = tuple,
) -> set[str]:
    """Delete the indexes of `installation_ids` at `endpoint`, except `retained_names`.

    `list_current_names` is called after the engine has listed its indexes, and returns more names
    to retain. Return the names of other installations' indexes; a store in the database has none.
    """
    store = engines.get_store(kind, endpoint)
    foreign_names: set[str] = set()
    unlisted_names: set[str] = set()
    for name in store.list_indexes():
        if (owner_id := parse_installation_id(name)) is None or name in retained_names:
            continue
        is_deletable = owner_id in installation_ids or not store.is_shared
        (unlisted_names if is_deletable else foreign_names).add(name)
    for name in unlisted_names.difference(list_current_names() if unlisted_names else ()):
        store.drop_index(name)
    return foreign_names


def format_abandon_hint(endpoint: EngineEndpoint) -> str:
    """Return the SQL that makes Sightline forget `endpoint`, and no other engine."""
    condition = f"home ->> 'engine' = '{endpoint.engine}'"
    if endpoint.urls:
        condition += f" AND home #>> '{{urls,0}}' = '{endpoint.urls[0]}'"
    return f"If that engine is gone for good, DELETE FROM sightline.home WHERE {condition};"


class IndexSweeper:
    """Sweeps the engines for the worker whose directory is `directory_id`."""

    def __init__(
        self, database: LeasedDatabase, engines: EngineRegistry, directory_id: str | None
    ) -> None:
        self._database = database
        self._engines = engines
        self._directory_id = directory_id
        self._circuit_breaker = CircuitBreaker()  # by store

    def sweep(self, versions: Sequence[IndexRecord], names_in_use: Set[str]) -> bool:
        """Delete every index except `versions` and `names_in_use`, and record what is scrubbed.

        Return False, since a sweep creates no further work.

        Raises:
            TaskInterrupted: if another worker's write could create a deleted index again.
        """
        with self._database.begin_write() as tx:
            if document_locks.has_lock_on_removed_index(
                tx, WORKER_TIMEOUT, self._database.worker_id
            ):
                raise TaskInterrupted
            own_id, stores = installation.get_installation_id(tx), index_versions.list_endpoints(tx)
            orphans = installation.list_orphans(tx)
        names = {index.name for index in versions}
        obsolete_ids = {o.installation_id for o in orphans if o.is_obsolete and not o.directory_id}
        self._circuit_breaker.prune_keys(stores)
        # Each name is retained in every store: two endpoints may be one server at two addresses.
        foreign_names = {
            store: remaining
            for store in stores
            if (
                remaining := self._sweep_store(store, {own_id, *obsolete_ids}, names | names_in_use)
            )
            is not None
        }
        all_foreign_names: set[str] = set().union(*foreign_names.values())
        with self._database.begin_write() as tx:
            _record_originals(tx, own_id, versions, orphans, all_foreign_names)
            if not names_in_use <= names:
                return False  # The coordinator sweeps again once their writers are closed.
            _remove_unused_endpoints(tx, versions, orphans, foreign_names)
            if is_complete := list(foreign_names) == stores:
                self._delete_vanished_orphans(tx, orphans, all_foreign_names)
        self._record_scrubs([index.id for index in versions], is_complete)
        return False

    def _sweep_store(
        self, store: _Store, installation_ids: set[str], retained_names: set[str]
    ) -> set[str] | None:
        """Return the result of `delete_unlisted_indexes`, or None if `store` is unavailable."""
        if self._circuit_breaker.is_open(store):
            return None
        started_at = time.monotonic()
        try:
            foreign_names = delete_unlisted_indexes(
                self._engines, *store, installation_ids, retained_names, self._list_current_names
            )
        except DatabaseUnavailable:
            raise
        except SightlineError as error:
            hint = format_abandon_hint(store[1])
            cause = f"old indexes cannot be deleted yet: {error.message} {hint}"
            self._circuit_breaker.record_failure(store, started_at, cause)
            return None
        self._circuit_breaker.record_success(store)
        return foreign_names

    def _list_current_names(self) -> list[str]:
        """Return the names of all versions, including those created since the sweep began."""
        with self._database.begin_write() as tx:
            return [index.name for index in index_versions.list_versions(tx)]

    def _delete_vanished_orphans(
        self, tx: Transaction, orphans: list[OrphanedIndex], foreign_names: set[str]
    ) -> None:
        """Delete those `orphans` within this worker's reach that no engine holds any more."""
        remaining_ids = set(map(parse_installation_id, foreign_names))
        vanished = [
            orphan
            for orphan in orphans
            if orphan.directory_id in (None, self._directory_id)
            and orphan.installation_id not in remaining_ids
        ]
        installation.delete_orphans(tx, vanished)

    def _record_scrubs(self, index_ids: list[int], is_complete: bool) -> None:
        """Record the sweep. If `is_complete`, only `index_ids` still have files."""
        with self._database.begin_write() as tx:
            while is_complete and erasure_queue.mark_scrubbed(tx, index_ids):
                pass
            erasure_queue.record_stored_indexes(tx, index_ids)


def _record_originals(
    tx: Transaction,
    own_id: str,
    versions: Sequence[IndexRecord],
    orphans: list[OrphanedIndex],
    foreign_names: set[str],
) -> None:
    """Record as an orphan each installation in `foreign_names` that has a token of `versions`.

    That identifies the original of a dump that recorded no installation id.
    """
    other_ids = set(map(parse_installation_id, foreign_names))
    for other_id in filter(None, other_ids - {orphan.installation_id for orphan in orphans}):
        if any(
            index.state != "new" and index.name.replace(own_id, other_id) in foreign_names
            for index in versions
        ):
            installation.record_original(tx, other_id)


def _remove_unused_endpoints(
    tx: Transaction,
    versions: Sequence[IndexRecord],
    orphans: list[OrphanedIndex],
    foreign_names: dict[_Store, set[str]],
) -> None:
    """Forget each store of `foreign_names` that holds none of `versions` and no orphan."""
    orphan_ids = {orphan.installation_id for orphan in orphans}
    for store, names in foreign_names.items():
        is_used = any(store in index.definition.endpoints for index in versions)
        if not is_used and orphan_ids.isdisjoint(map(parse_installation_id, names)):
            index_versions.remove_endpoint(tx, *store)
