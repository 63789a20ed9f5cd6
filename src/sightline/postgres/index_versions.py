"""The versions of each surface's index, in sightline.index, and the engine endpoints they use.

A surface has one `serving` version. It may also have a `building` version, which replaces that one
after validation, and a `retired` version, which is retained for a rollback.
"""

import re
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, TypeAdapter

from sightline.config.engines import EngineEndpoint, EngineKind
from sightline.postgres import installation, schema
from sightline.postgres.index_definition import IndexDefinition
from sightline.postgres.query_loader import load_queries
from sightline.postgres.transaction import Transaction

_SQL = load_queries("index_versions")

_INDEX_NAME = re.compile(r"sightline_[a-z0-9_]+_([0-9a-f]{10})[0-9a-f]{14}")
_ENDPOINT_ADAPTER = TypeAdapter(EngineEndpoint)

VersionRole = Literal["serving", "building", "retired"]


@dataclass(frozen=True)
class IndexRecord:
    """One version of a surface's index: a row of sightline.index."""

    id: int
    surface: str
    token: str  # random, and new when a version is reset
    name: str  # in the engine; unique to this database, even among its copies
    definition: IndexDefinition
    version: int
    role: VersionRole
    state: str  # "new", "backfilling" or "ready"
    commit_sequence: int  # of the engine's last commit

    @property
    def version_tag(self) -> str:
        """Changes at a swap. The worker's and the searcher's polling queries compute the same."""
        return self.token + self.role


class BuildSpec(BaseModel, frozen=True):
    """What any worker needs to build and validate a version. Field names are stored JSON keys."""

    declaration: dict[str, Any]
    probes: list[dict[str, Any]] = []
    access_cases: list[dict[str, Any]] = []
    rows_per_second: int = 0  # 0 is unlimited
    scrub: bool = False  # whether the replaced version is deleted, and not retired


def list_versions(tx: Transaction) -> list[IndexRecord]:
    """Return every version of every surface, oldest first."""
    rows = tx.fetch_rows(_SQL["list_versions"])
    installation_id = installation.get_installation_id(tx)
    return [
        IndexRecord(
            id=index_id,
            surface=surface,
            token=token,
            name=_build_index_name(surface, installation_id, token),
            definition=IndexDefinition.model_validate(definition),
            version=version,
            role=role,
            state=state,
            commit_sequence=commit_sequence,
        )
        for index_id, surface, token, definition, version, role, state, commit_sequence in rows
    ]


def _build_index_name(surface: str, installation_id: str, token: str) -> str:
    """Return a name that every engine accepts, with room for a suffix in Postgres's 63 bytes."""
    prefix = surface.lower().replace("-", "_")[:16]
    return f"sightline_{prefix}_{installation_id}{token[:2]}{token[-12:]}"


def parse_installation_id(index_name: str) -> str | None:
    """Return the installation id in `index_name`, or None if it is not a generated name."""
    return match[1] if (match := _INDEX_NAME.fullmatch(index_name)) else None


def get_versions_by_role(tx: Transaction, role: VersionRole) -> dict[str, IndexRecord]:
    """Return the versions that have `role`, keyed by surface."""
    return {index.surface: index for index in list_versions(tx) if index.role == role}


def get_latest_definitions(tx: Transaction) -> dict[str, IndexDefinition]:
    """Return the definition of each surface's building version, or else of its serving one."""
    latest = get_versions_by_role(tx, "serving") | get_versions_by_role(tx, "building")
    return {surface: index.definition for surface, index in latest.items()}


def create_version(
    tx: Transaction, surface: str, definition: IndexDefinition, build_spec: BuildSpec
) -> None:
    """Add a version of `surface` and enqueue its backfill. It replaces any unfinished version."""
    tx.execute(_SQL["delete_versions"], surface=surface, role="building")
    serving = get_versions_by_role(tx, "serving").get(surface)
    if serving and serving.state != "ready":
        role = None if build_spec.scrub else "serving"
        tx.execute(_SQL["delete_versions"], surface=surface, role=role)
    tx.execute(
        _SQL["add_version"],
        surface=surface,
        role="building" if serving and serving.state == "ready" else "serving",
        definition=definition.model_dump_json(),
        build_spec=build_spec.model_dump_json(),
    )
    prune_derivations(tx, surface)
    for kind, endpoint in definition.endpoints:
        tx.execute(_SQL["add_endpoint"], kind=kind, endpoint=_serialize_endpoint(endpoint))


def get_build_spec(tx: Transaction, index: IndexRecord) -> BuildSpec:
    return BuildSpec.model_validate(tx.fetch_value(_SQL["get_build_spec"], index_id=index.id))


def reset_version(tx: Transaction, index: IndexRecord) -> None:
    """Restart the backfill of `index`, whose data is lost. A retired version is only removed."""
    tx.execute(_SQL["reset_version"], index_id=index.id)
    prune_derivations(tx, index.surface)


def remove_versions(tx: Transaction, surface: str, role: VersionRole | None = None) -> None:
    """Remove the version of `surface` that has `role`, or every version if `role` is None."""
    tx.apply_change(_SQL["delete_versions"], surface=surface, role=role)
    tx.apply_change(_SQL["prune_derivations"], surface=surface)


def prune_derivations(tx: Transaction, surface: str) -> None:
    """Delete the derivations that no version of `surface` uses, since erasures would miss them."""
    tx.execute(_SQL["prune_derivations"], surface=surface)


def mark_created(tx: Transaction, index: IndexRecord) -> None:
    """Record that `index` exists in its engines, so that its backfill can start."""
    tx.execute(_SQL["mark_created"], index_id=index.id)


def prune_receipts(tx: Transaction) -> int:
    """Delete one batch of the receipts of removed versions, and return its row count."""
    return int(tx.fetch_value(_SQL["prune_receipts"]))


def list_endpoints(tx: Transaction) -> list[tuple[EngineKind, EngineEndpoint]]:
    """Return every endpoint that may hold an index, including one of a removed version."""
    return [
        (kind, _ENDPOINT_ADAPTER.validate_python(endpoint))
        for kind, endpoint in tx.fetch_rows(_SQL["list_endpoints"])
    ]


def remove_endpoint(tx: Transaction, kind: EngineKind, endpoint: EngineEndpoint) -> None:
    """Remove `endpoint` from `list_endpoints`, unless a version uses it."""
    schema.lock_shared(tx)
    tx.execute(_SQL["delete_unused_endpoint"], kind=kind, endpoint=_serialize_endpoint(endpoint))


def _serialize_endpoint(endpoint: EngineEndpoint) -> str:
    return _ENDPOINT_ADAPTER.dump_json(endpoint).decode()


def get_cursor_key(tx: Transaction) -> bytes:
    """Return the installation's key for encrypting cursors."""
    return bytes(tx.fetch_value(_SQL["get_cursor_key"]))
