"""Creates, verifies and opens the index versions of one surface, and replaces lost ones."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from sightline.engines.registry import EngineRegistry
from sightline.errors import BadConfig, IndexUnavailable, SightlineError
from sightline.indexing import index_handle, versions
from sightline.indexing.circuit_breaker import CircuitBreaker
from sightline.indexing.index_handle import IndexHandle
from sightline.indexing.interrupts import IndexStateChanged
from sightline.indexing.leased_database import LeasedDatabase
from sightline.indexing.projector import Projector
from sightline.postgres import audits, document_locks, index_versions, job_queue, receipts
from sightline.postgres.index_versions import IndexRecord

log = logging.getLogger("sightline")


class OpenIndexes:
    """Holds a projector for each version whose writer is open. One thread may use it at a time.

    Unless `rebuilds_lost_indexes`, a missing index counts as unavailable and is not replaced. A
    follower neither creates nor replaces an index, and records no outage, which may be its alone.
    """

    def __init__(
        self,
        database: LeasedDatabase,
        engines: EngineRegistry,
        max_characters: int,
        rebuilds_lost_indexes: bool,
    ) -> None:
        self._database = database
        self._engines = engines
        self._max_characters = max_characters
        self._rebuilds_lost_indexes = rebuilds_lost_indexes
        self._circuit_breaker = CircuitBreaker()  # by index id
        self._projectors: dict[int, Projector] = {}

    @property
    def open_names(self) -> frozenset[str]:
        """The names of the indexes that have an open writer."""
        return frozenset(projector.index.name for projector in self._projectors.values())

    def is_open(self, index_id: int) -> bool:
        return index_id in self._projectors

    def get_projector(self, index_id: int) -> Projector:
        return self._projectors[index_id]

    def get_write_count(self, index_id: int) -> int:
        """Return the `IndexHandle.write_count` of `index_id`, or 0 if its writer is closed."""
        return self._projectors[index_id].handle.write_count if self.is_open(index_id) else 0

    def set_versions(self, current: Sequence[IndexRecord]) -> None:
        """Give each projector its record from `current`, and close those that have none."""
        by_name = {index.name: index for index in current}
        for index_id, projector in list(self._projectors.items()):
            if projector.index.name in by_name:
                projector.index = by_name[projector.index.name]
            else:
                self.close_index(index_id)
        self._circuit_breaker.prune_keys([index.id for index in current])

    def is_backing_off(self, index_id: int) -> bool:
        """Return whether `index_id` has failed and is not yet due for another attempt."""
        return self._circuit_breaker.is_open(index_id)

    def prepare_index(self, index: IndexRecord, *, verify: bool, open_writer: bool) -> bool:
        """Create `index` if it is new, and return whether it is available.

        `verify` checks that the engines still hold it, as opening its writer always does.

        Raises:
            IndexStateChanged: if it was lost and has been replaced, or now needs an audit.
        """
        if index.state == "new" and not self._database.is_leader:
            return False
        has_failed = self._circuit_breaker.has_failures(index.id)
        open_writer |= has_failed  # An outage has ended only once a writer opens.
        verify |= open_writer and not self.is_open(index.id)
        if (
            verify
            and self._database.is_leader
            and index.role == "retired"
            and self._is_abandoned(index)
        ):
            self._replace_lost_index(index)
        if self.is_backing_off(index.id):
            return False
        started_at = time.monotonic()
        try:
            if index.state == "new":
                self._create_index(index)
            elif verify:
                self._verify_index(index)
            # An open writer does not know of the commits of other workers.
            may_be_ahead = index.definition.allows_concurrent_writers or not self.is_open(index.id)
            is_opening = open_writer and not self.is_open(index.id)
            if is_opening or (
                verify and may_be_ahead and index_handle.is_index_ahead(self._engines, index)
            ):
                self.close_index(index.id)
                handle = IndexHandle(self._engines, index)
                self._projectors[index.id] = Projector(
                    self._database, index, handle, self._max_characters
                )
        except (IndexUnavailable, BadConfig) as error:
            self._record_outage(index, started_at, error)
            return False
        if self._circuit_breaker.record_success(index.id):
            with self._database.begin_write() as tx:
                job_queue.resume_index_jobs(tx, index.id)
        if self.is_open(index.id):
            self._reconcile_commit_sequence(index)
        return True

    def close_index(self, index_id: int, optimize: bool = False) -> None:
        """Close the writer of `index_id`, if it is open. `optimize` waits for segment merges."""
        if projector := self._projectors.pop(index_id, None):
            with suppress(SightlineError):
                projector.handle.close(optimize)

    def close(self, optimize: bool) -> None:
        """Close every writer. `optimize` waits for segment merges."""
        for index_id in list(self._projectors):
            self.close_index(index_id, optimize)

    def _create_index(self, index: IndexRecord) -> None:
        try:
            index_handle.create_index(self._engines, index)
        except (IndexUnavailable, BadConfig) as error:
            if index.role != "building":
                raise
            # Retrying would delay the surface's erasures for a version that is not yet needed.
            with self._database.begin_write(exclusive=True) as tx:
                cause = error.message.rstrip(".")
                versions.cancel_build(tx, index, f"could not be created: {cause}")
            raise IndexStateChanged from None
        with self._database.begin_write() as tx:
            index_versions.mark_created(tx, index)

    def _verify_index(self, index: IndexRecord) -> None:
        if index_handle.is_index_intact(self._engines, index):
            return
        if not (self._rebuilds_lost_indexes and self._database.is_leader):
            raise IndexUnavailable("its index is missing.", "Run `sightline sync`.")
        self._replace_lost_index(index)

    def _is_abandoned(self, index: IndexRecord) -> bool:
        """Return whether an operator has removed an engine of `index` from sightline.home."""
        with self._database.begin_write() as tx:
            return not set(index.definition.endpoints) <= set(index_versions.list_endpoints(tx))

    def _replace_lost_index(self, index: IndexRecord) -> NoReturn:
        """Queue a new backfill of `index` or, if it is retired, remove it."""
        self.close_index(index.id)
        with self._database.begin_write(exclusive=True) as tx:
            # An install may have replaced it meanwhile.
            if index.token in {other.token for other in index_versions.list_versions(tx)}:
                log.warning(
                    "surface.%s: its index is missing, damaged or out of date; %s",
                    index.surface,
                    "no rollback is possible" if index.role == "retired" else "rebuilding it",
                )
                index_versions.reset_version(tx, index)
        raise IndexStateChanged

    def _record_outage(self, index: IndexRecord, started_at: float, error: SightlineError) -> None:
        self.close_index(index.id)
        cause = f"surface.{index.surface}: {error}"
        self._circuit_breaker.record_failure(index.id, started_at, cause)
        if self._database.is_leader:
            with self._database.begin_write() as tx:
                job_queue.postpone_index_jobs(tx, index.id, error.message)

    def _reconcile_commit_sequence(self, index: IndexRecord) -> None:
        """Start a full audit if the engine has a commit that no worker is about to record.

        After a crash the queued jobs repair the difference. After a restore of the database from a
        backup only an audit does, and the two cases cannot be told apart.
        """
        writer = self._projectors[index.id].handle.text_writer
        if writer.commit_sequence <= index.commit_sequence:
            # Its next commit then fails if the engine has lost another worker's commit.
            writer.commit_sequence = index.commit_sequence
            return
        with self._database.begin_write() as tx:
            worker_id = self._database.worker_id
            if document_locks.is_commit_pending(tx, worker_id, index.id, writer.commit_sequence):
                return
            receipts.record_commit_sequence(tx, index.id, writer.commit_sequence)
            if index.role != "retired":
                audits.start_full_audit(tx, index.id)
        raise IndexStateChanged
