"""`rebuild`, `rollback`, `scrub` and `reconcile`: each queues its jobs and then waits for them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from sightline.config.settings import Upkeep
from sightline.errors import BadRequest, RebuildFailed, SyncFailed, quote_value, suggest_name
from sightline.indexing import versions
from sightline.postgres import (
    audits,
    index_versions,
    installation,
    schema,
    status,
    version_lifecycle,
)
from sightline.postgres.database import Database
from sightline.postgres.index_versions import BuildSpec
from sightline.postgres.transaction import Transaction


class ReconcileResult(NamedTuple):
    """The number of documents compared, and of those repaired for each kind of drift."""

    surface: str
    compared: int
    missing: int
    stale: int
    orphaned: int


class IndexRepairer:
    """`process_jobs` blocks until the queue is empty. If it does nothing, jobs are only queued."""

    def __init__(self, database: Database, process_jobs: Callable[[], None]) -> None:
        self._database = database
        self._process_jobs = process_jobs

    def rebuild_indexes(self, build_specs: Mapping[str, BuildSpec]) -> None:
        """Build a new version of each surface in `build_specs`, or resume its unfinished build."""
        with self._begin_version_change() as tx:
            building = index_versions.get_versions_by_role(tx, "building")
            for surface, index in index_versions.get_versions_by_role(tx, "serving").items():
                if surface in build_specs and surface not in building and index.state == "ready":
                    build_spec = build_specs[surface]
                    index_versions.create_version(tx, surface, index.definition, build_spec)

    def rollback_index(self, surface: str) -> None:
        """Update the retired version of `surface` from Postgres, and swap back to it."""
        with self._begin_version_change() as tx:
            if surface not in (serving := index_versions.get_versions_by_role(tx, "serving")):
                hint = suggest_name(surface, serving)
                raise BadRequest(f"unknown surface {quote_value(surface)}.", hint)
            if (retired := index_versions.get_versions_by_role(tx, "retired").get(surface)) is None:
                hint = "One is kept for upkeep.rollback_hours after a rebuild, or until a scrub."
                raise BadRequest(f"surface.{surface} has no earlier version.", hint)
            index_versions.remove_versions(tx, surface, "building")
            # A rollback runs no probes or access cases, and has no rate limit.
            declaration = index_versions.get_build_spec(tx, retired).declaration
            version_lifecycle.recall_version(tx, retired.id, BuildSpec(declaration=declaration))
            audits.start_audit(tx, retired.id, "rollback")

    def scrub_indexes(self, settings: Upkeep) -> None:
        """Rebuild every index and delete its earlier versions. Raise if orphaned indexes remain."""
        # An erasure counts as scrubbed only by a build that starts after the erasure is complete.
        self._process_jobs()
        with self._begin_version_change() as tx:
            for surface in index_versions.get_versions_by_role(tx, "serving"):
                versions.start_scrub(tx, surface, settings)
        with self._database.begin_read() as tx:
            orphans = installation.list_orphans(tx)
        if orphans:
            cause = installation.describe_orphans(orphans)
            raise SyncFailed(f"no erasure counts as scrubbed, since {cause}")

    def reconcile_indexes(self, full: bool) -> list[ReconcileResult]:
        """Audit and repair each serving version. With `full`, compare every document."""
        self._process_jobs()
        with self._database.begin_write() as tx:
            schema.lock_shared(tx)
            audit_ids = [
                audits.start_audit(tx, index.id, "full" if full else "asked")
                for index in index_versions.get_versions_by_role(tx, "serving").values()
            ]
        self._process_jobs()
        with self._database.begin_read() as tx:
            return [ReconcileResult(*result) for result in audits.fetch_results(tx, audit_ids)]

    @contextmanager
    def _begin_version_change(self) -> Iterator[Transaction]:
        """Yield a transaction that holds the schema lock. After its commit, process its jobs.

        Raises:
            RebuildFailed: A build failed after the transaction began.
        """
        with self._database.begin_write() as tx:
            schema.require_current(tx)
            schema.lock_exclusive(tx)
            yield tx
            started_at = status.get_transaction_time(tx)
        self._process_jobs()
        with self._database.begin_read() as tx:
            failures = version_lifecycle.list_build_failures(tx, started_at)
        if failures:
            causes = " ".join(f"surface.{surface}: {message}." for surface, message in failures)
            raise RebuildFailed(causes, "The previous version is still serving.")
