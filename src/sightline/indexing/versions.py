"""Validates a building version and swaps it in, drops expired versions, and starts scrubs."""

import logging
from collections.abc import Callable, Sequence

from sightline.config.settings import Upkeep
from sightline.errors import DatabaseUnavailable, SightlineError
from sightline.indexing.interrupts import IndexStateChanged
from sightline.indexing.leased_database import LeasedDatabase
from sightline.postgres import (
    audits,
    erasure_queue,
    index_versions,
    job_queue,
    receipts,
    schema,
    version_lifecycle,
)
from sightline.postgres.index_versions import BuildSpec, IndexRecord
from sightline.postgres.transaction import Transaction
from sightline.postgres.version_lifecycle import BuildFailure

_SECONDS_PER_HOUR = 3600.0

# Runs a version's probes and access cases, and returns a message for each failure.
VersionValidator = Callable[[IndexRecord, BuildSpec], list[str]]

log = logging.getLogger("sightline")


def load_current_versions(
    tx: Transaction, surface: str, versions: Sequence[IndexRecord]
) -> list[IndexRecord]:
    """Return `versions` in their current state, or raise `IndexStateChanged` if `surface` now has
    other versions or roles."""
    if (current := version_lifecycle.refresh_versions(tx, surface, versions)) is None:
        raise IndexStateChanged
    return current


def is_building(tx: Transaction, index: IndexRecord) -> bool:
    """Return whether `index` is its surface's building version now, whatever `index.role` is."""
    building = index_versions.get_versions_by_role(tx, "building").get(index.surface)
    return building is not None and building.id == index.id


def advance_build(
    database: LeasedDatabase, index: IndexRecord, validate_version: VersionValidator
) -> bool:
    """Take the building version `index` one step further: audit it, or validate it and then swap
    it in or cancel it. Return False if it still has a backlog."""
    with database.begin_write() as tx:
        if (build := version_lifecycle.list_finished_builds(tx).get(index.id)) is None:
            return False
        if not build.is_audited:
            audits.start_audit(tx, index.id, "validation")
            return True
        build_spec = index_versions.get_build_spec(tx, index)
    if build.fault_count:
        failures = [f"{build.fault_count} of its documents differ from Postgres"]
    else:
        failures = _run_validation(validate_version, index, build_spec)
    with database.begin_write(exclusive=True) as tx:
        if failures:
            cancel_build(tx, index, f"failed validation: {'; '.join(failures)}")
        elif is_building(tx, index):
            _swap_versions(tx, index, build_spec)
    return True


def cancel_build(tx: Transaction, index: IndexRecord, cause: str) -> None:
    """Remove `index` if it is still building, and record `cause` on its surface."""
    if is_building(tx, index):
        failure = BuildFailure(index.surface, f"version {index.version} {cause}")
        index_versions.remove_versions(tx, index.surface, "building")
        version_lifecycle.record_build_failure(tx, failure)
        log.warning("surface.%s: %s", *failure)


def prune_versions(tx: Transaction, settings: Upkeep) -> None:
    """Drop the retired versions that have expired, and start the scrubs that are due."""
    retention_seconds = settings.rollback_hours * _SECONDS_PER_HOUR
    # Half of `scrub_hours` batches erasures into one scrub, and half is left for it to run.
    min_age_seconds = settings.scrub_hours * _SECONDS_PER_HOUR / 2
    if not (
        version_lifecycle.list_expired_surfaces(tx, retention_seconds)
        or version_lifecycle.list_surfaces_to_scrub(tx, min_age_seconds)
    ):
        return
    schema.lock_exclusive(tx)
    for surface in version_lifecycle.list_expired_surfaces(tx, retention_seconds):
        index_versions.remove_versions(tx, surface, "retired")
    for surface in version_lifecycle.list_surfaces_to_scrub(tx, min_age_seconds):
        start_scrub(tx, surface, settings)


def start_scrub(tx: Transaction, surface: str, settings: Upkeep) -> None:
    """Start a rebuild of `surface` that retains no earlier version.

    The terms of deleted documents leave an index only when its files are deleted.
    """
    serving = index_versions.get_versions_by_role(tx, "serving")
    index = (serving | index_versions.get_versions_by_role(tx, "building"))[surface]
    build_spec = index_versions.get_build_spec(tx, index)
    if index.role != "building":
        # Outdated probes must not keep erased terms on disk.
        build_spec = BuildSpec(declaration=build_spec.declaration)
    changes = {"scrub": True, "rows_per_second": settings.rebuild_rows_per_second}
    index_versions.create_version(
        tx, surface, index.definition, build_spec.model_copy(update=changes)
    )


def _run_validation(
    validate_version: VersionValidator, index: IndexRecord, build_spec: BuildSpec
) -> list[str]:
    """Return the failures of `validate_version`, counting an exception as one.

    Validation runs the application's own code, whose exception would recur at every retry.
    """
    try:
        return validate_version(index, build_spec)
    except DatabaseUnavailable:
        raise
    except Exception as error:
        cause = error.message if isinstance(error, SightlineError) else type(error).__name__
        return [f"its probes and access cases could not be run: {cause.rstrip('.')}"]


def _swap_versions(tx: Transaction, index: IndexRecord, build_spec: BuildSpec) -> None:
    """Make `index` the serving version, and retire or remove its predecessor."""
    index_versions.remove_versions(tx, index.surface, "retired")
    serving = index_versions.get_versions_by_role(tx, "serving")[index.surface]
    if serving.definition.key == index.definition.key:
        _record_pending_deletes(tx, serving, index)
    # A version whose backfill is unfinished would never be ready for a rollback.
    if build_spec.scrub or serving.state != "ready":
        index_versions.remove_versions(tx, index.surface, "serving")
    version_lifecycle.promote_version(tx, index)
    log.info("surface.%s: version %d is serving", index.surface, index.version)


def _record_pending_deletes(tx: Transaction, serving: IndexRecord, building: IndexRecord) -> None:
    """Add the ledger entries of the deletes that `building` has applied and `serving` has not.

    A building version records no delete, and the swap may discard the jobs of `serving`.
    """
    if (job := job_queue.fetch_live_changes(tx, serving.id)) is None:
        return
    keys = set(job.keys).difference(receipts.fetch_content_hashes(tx, building.id, job.keys))
    if building_job := job_queue.fetch_live_changes(tx, building.id):
        keys.difference_update(building_job.keys)
    deleted_keys = receipts.delete_receipts(tx, serving.id, keys)
    erasure_queue.record_deletes(tx, serving.surface, deleted_keys, job)
