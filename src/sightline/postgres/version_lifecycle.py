"""Moves index versions between the roles `building`, `serving` and `retired`."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from sightline.postgres.index_versions import BuildSpec, IndexRecord
from sightline.postgres.query_loader import load_queries
from sightline.postgres.transaction import Transaction

_SQL = load_queries("version_lifecycle")


class FinishedBuild(NamedTuple):
    """A building version with no backlog."""

    index_id: int
    is_audited: bool  # its validation audit has run
    fault_count: int  # the documents that this audit found to differ from Postgres


class BuildFailure(NamedTuple):
    surface: str
    message: str


def refresh_versions(
    tx: Transaction, surface: str, versions: Sequence[IndexRecord]
) -> list[IndexRecord] | None:
    """Return `versions` with their current state and commit sequence, or None if `surface` now has
    other versions or roles."""
    rows = tx.fetch_rows(_SQL["fetch_version_states"], surface=surface)
    if [version_tag for version_tag, _, _ in rows] != [index.version_tag for index in versions]:
        return None
    return [
        replace(index, state=state, commit_sequence=commit_sequence)
        for index, (_, state, commit_sequence) in zip(versions, rows, strict=True)
    ]


def list_finished_builds(tx: Transaction) -> dict[int, FinishedBuild]:
    """Return the building versions that have no backlog, by index id."""
    return {row[0]: FinishedBuild(*row) for row in tx.fetch_rows(_SQL["list_finished_builds"])}


def promote_version(tx: Transaction, index: IndexRecord) -> None:
    """Make `index` its surface's serving version, and retire the one that was serving."""
    definition = index.definition.model_dump_json()
    tx.execute(_SQL["retire_serving_version"], surface=index.surface, definition=definition)
    tx.execute(_SQL["promote_version"], index_id=index.id)


def recall_version(tx: Transaction, index_id: int, build_spec: BuildSpec) -> None:
    """Make the retired version `index_id` a building version with `build_spec`, for a rollback."""
    tx.execute(_SQL["recall_version"], index_id=index_id, build_spec=build_spec.model_dump_json())


def record_build_failure(tx: Transaction, failure: BuildFailure) -> None:
    tx.execute(_SQL["record_build_failure"], **failure._asdict())


def list_build_failures(tx: Transaction, since: datetime) -> list[BuildFailure]:
    """Return the builds that were canceled from `since` on, ordered by surface."""
    return [BuildFailure(*row) for row in tx.fetch_rows(_SQL["list_build_failures"], since=since)]


def list_expired_surfaces(tx: Transaction, retention_seconds: float) -> list[str]:
    """Return the surfaces whose retired version may be dropped.

    It has been retired for `retention_seconds`, no erasure is open, and an audit of its successor
    has found no orphaned document.
    """
    rows = tx.fetch_rows(_SQL["list_expired_surfaces"], retention_seconds=retention_seconds)
    return [surface for (surface,) in rows]


def list_surfaces_to_scrub(tx: Transaction, min_age_seconds: float) -> list[str]:
    """Return the surfaces with an unscrubbed gdpr or redacted erasure older than `min_age_seconds`.

    A surface whose build failed is omitted for an hour.
    """
    rows = tx.fetch_rows(_SQL["list_surfaces_to_scrub"], min_age_seconds=min_age_seconds)
    return [surface for (surface,) in rows]
