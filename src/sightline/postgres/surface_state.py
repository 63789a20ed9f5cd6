"""Detects changes to the installed surface records, and caches them between changes."""

import threading
from typing import NamedTuple

from sightline.postgres.query_loader import load_queries
from sightline.postgres.statement import Statement
from sightline.postgres.surfaces import SurfaceRecords, load_records
from sightline.postgres.transaction import Transaction

_SQL = load_queries("search")

# The columns of `SurfaceState` for `:surface`, to include in another statement's select list.
STATE_COLUMNS_SQL = (
    # The function call costs a sixth of a recheck, so it is skipped while there is no rule at all.
    "(SELECT EXISTS (SELECT FROM sightline.erasure_rule) AND sightline.has_indirect_rules(name) "
    "FROM sightline.surface WHERE name = :surface), "
    "(SELECT revision::text FROM sightline.surface WHERE name = :surface), "
    "(SELECT current_schemas(false)::text)"
)
_SELECT_STATE = Statement(f"SELECT {STATE_COLUMNS_SQL}")


class SurfaceState(NamedTuple):
    """The values that invalidate what a process has compiled from a surface's record."""

    # Whether an erasure rule may cover a document that has no tombstone. None if not installed.
    has_indirect_rules: bool | None
    revision: str | None  # changes whenever any surface's record does
    search_path: str


def fetch_surface_state(tx: Transaction, surface: str) -> SurfaceState:
    """Return the current state of the surface named `surface`."""
    [row] = tx.fetch_rows(_SELECT_STATE, surface=surface)
    return SurfaceState(*row)


class SurfaceCache:
    """The records of all surfaces, loaded once for each revision. Thread-safe."""

    def __init__(self) -> None:
        self._revisions: dict[str, str] = {}
        self._records: SurfaceRecords | None = None
        self._lock = threading.Lock()

    def get_records(self, tx: Transaction, surface: str, state: SurfaceState) -> SurfaceRecords:
        """Return records that are at least as recent as `state`, the state of `surface`.

        The same object is returned until a revision changes.
        """
        with self._lock:
            if self._records is not None and self._revisions.get(surface) == state.revision:
                return self._records
        # In this order, a concurrent install causes a reload and never a stale record.
        revisions: dict[str, str] = dict(tx.fetch_rows(_SQL["list_revisions"]))
        records = load_records(tx)
        with self._lock:
            self._revisions, self._records = revisions, records
        return records
