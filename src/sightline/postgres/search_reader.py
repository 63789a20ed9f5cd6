"""Typed reads that precede a search's engine query: index state, scopes, synonyms and filters."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, Protocol

from pydantic_core import from_json

from sightline.config.surface import Access, IndexDeclaration
from sightline.postgres import search_queries
from sightline.postgres.index_definition import TENANT_FILTER, IndexDefinition
from sightline.postgres.index_versions import IndexRecord
from sightline.postgres.pipeline import Row
from sightline.postgres.query_loader import load_queries
from sightline.postgres.roles import SurfacePolicies, UserRole
from sightline.postgres.statement import Statement, format_array
from sightline.postgres.surface_reads import Read
from sightline.postgres.transaction import Transaction

_SQL = load_queries("search")
_MAX_PREDICATE_KEYS = 10_000

ScopeLists = Sequence[list[str]]  # a user's scopes for each access path


class SqlUser(Protocol):
    """The user for whom an access query runs."""

    @property
    def actor(self) -> str | None:
        """The user's id, or None for an anonymous user."""

    @property
    def placeholders(self) -> dict[str, object]:
        """The values of `:actor` and `:claims`."""

    def get_role(self, policies: SurfacePolicies | None) -> UserRole | None:
        """Return the role to run as, or None if the surface has no `policies`."""


class SynonymEntry(NamedTuple):
    phrase: str
    tenant: str  # normalized, or "" for the platform
    alternatives: list[str] | None  # None if large: see `ScopeReader.fetch_tenant_synonyms`


class SnapshotRow(NamedTuple):
    """The decoded row of `search_queries.build_snapshot_statement`."""

    version_tags: str | None  # of all the surface's index versions, concatenated
    state: str | None  # None if the index no longer exists
    commit_sequence: int
    synonyms: list[SynonymEntry]  # by phrase
    is_active: bool
    scope_version: str | None  # the value of `access.version`, or else a digest of the scopes
    is_digest: bool
    scopes: ScopeLists | None  # only with a digest that differs from the one that was passed


class ScopeReader:
    """Reads one surface's snapshot and scopes.

    `auth.active` and `access.version` do not apply to an anonymous user.
    """

    def __init__(
        self,
        access: Access,
        definition: IndexDefinition,
        policies: SurfacePolicies | None,
        active_sql: str | None,
    ) -> None:
        self._policies = policies
        self._is_versioned = bool(access.version)
        self._tenant_column = definition.get_filter_column(TENANT_FILTER)
        self._grants_statement = Statement(
            f"SELECT {search_queries.build_grants_sql(definition, access)}"
        )
        # Both are keyed by whether the user is signed in.
        self._version_statements: dict[bool, Statement] = {}
        self._snapshot_statements: dict[bool, Statement] = {}
        for is_signed_in in (True, False):
            version_sql = (
                search_queries.build_access_version_sql(access.version)
                if access.version and is_signed_in
                else search_queries.build_scope_digest_sql(definition, access)
            )
            self._version_statements[is_signed_in] = Statement(f"SELECT {version_sql}")
            self._snapshot_statements[is_signed_in] = search_queries.build_snapshot_statement(
                definition, active_sql if is_signed_in else None, None if policies else version_sql
            )

    def build_snapshot_read(
        self, user: SqlUser, index: IndexRecord, phrases: Iterable[str], cached_version: str | None
    ) -> Read[SnapshotRow | None]:
        """Return the read of the snapshot with the synonyms of `phrases`.

        It gives None if `user`'s id does not parse, or the role rejects `user`. `cached_version` is
        the `scope_version` of the scopes that the caller has.
        """
        is_signed_in = user.actor is not None
        values = user.placeholders | {
            "surface": index.surface,
            "token": index.token,
            "phrases": format_array(phrases),
            "scope_digest": cached_version,
        }
        return Read(
            self._snapshot_statements[is_signed_in],
            self._version_statements[is_signed_in] if self._policies else None,
            values,
            partial(_decode_snapshot, not (self._is_versioned and is_signed_in)),
        )

    def fetch_scopes(self, tx: Transaction, user: SqlUser) -> ScopeLists:
        """Return `user`'s scopes, or no lists if the id does not parse."""
        rows = _find_user_rows(tx, user, self._policies, self._grants_statement)
        return from_json(rows[0][0]) if rows else ()

    def fetch_tenant_synonyms(
        self, tx: Transaction, phrases: Iterable[str], tenants: Iterable[str]
    ) -> list[SynonymEntry]:
        """Return the entries of `tenants` for `phrases`, with alternatives of any size."""
        assert self._tenant_column
        statement = search_queries.build_tenant_synonyms_statement(self._tenant_column)
        rows = tx.fetch_rows(
            statement, phrases=format_array(phrases), tenants=format_array(tenants)
        )
        return [SynonymEntry(*row) for row in rows]


def _decode_snapshot(is_digest: bool, rows: list[Row], role_rows: list[Row]) -> SnapshotRow | None:
    if not rows:
        return None
    version_tags, state, commit_sequence, synonyms_json, is_active, scope_version = (
        rows[0] + role_rows[0] if role_rows else rows[0]
    )
    scopes = None
    if is_digest and (scopes_json := scope_version[search_queries.SCOPE_DIGEST_LENGTH :]):
        scope_version, scopes = scope_version.removesuffix(scopes_json), from_json(scopes_json)
    synonyms = []
    if synonyms_json:
        # A tenant id that is not of the column's type is NULL, and has no documents.
        synonyms = [SynonymEntry(*item) for item in from_json(synonyms_json) if item[1] is not None]
        synonyms.sort(key=lambda entry: entry.phrase)
    return SnapshotRow(
        version_tags, state, commit_sequence, synonyms, is_active, scope_version, is_digest, scopes
    )


class FilterReader:
    """Converts a request's filter values and key predicates to the text that engines store."""

    def __init__(
        self,
        declaration: IndexDeclaration,
        definition: IndexDefinition,
        policies: SurfacePolicies | None,
    ) -> None:
        self._policies = policies
        self._parse_statements = {
            name: search_queries.build_parse_statement(column)
            for name, column in definition.filters
        }
        self._lookup_statements: Mapping[str, Statement] = {
            name.lower(): search_queries.build_lookup_statement(
                definition, declaration.access, operator.filter, operator.lookup
            )
            for name, operator in declaration.operators.items()
            if operator.filter and operator.lookup
        }
        self._key_statements = {
            name: search_queries.build_predicate_keys_statement(
                definition, declaration.access, predicate, _MAX_PREDICATE_KEYS + 1
            )
            for name, predicate in declaration.predicates.items()
            if predicate.keys
        }

    def fetch_predicate_keys(self, tx: Transaction, user: SqlUser, name: str) -> list[str] | None:
        """Return the keys of the predicate `name`, or None if there are too many for an engine."""
        rows = _find_user_rows(tx, user, self._policies, self._key_statements[name])
        return [key for (key,) in rows] if len(rows) <= _MAX_PREDICATE_KEYS else None

    def parse_values(
        self, tx: Transaction, filter_name: str, values: list[str]
    ) -> list[str | None]:
        """Return each of `values` normalized, or None where it is not of the filter's type."""
        rows = tx.fetch_rows(self._parse_statements[filter_name], values=format_array(values))
        return [value for (value,) in rows]

    def run_lookup(self, tx: Transaction, user: SqlUser, operator: str, value: str) -> list[str]:
        """Return the filter values that the lookup of `operator` gives; none on a data error."""
        statement = self._lookup_statements[operator]
        rows = fetch_declared_rows(tx, user, self._policies, statement, {"value": value})
        return [filter_value for (filter_value,) in rows]


def _find_user_rows(
    tx: Transaction, user: SqlUser, policies: SurfacePolicies | None, statement: Statement
) -> list[Row]:
    """Return the rows of `statement` under any role; none if the id of `user` does not parse."""
    if role := user.get_role(policies):
        return role.find_rows(tx, statement, user.placeholders)[0]
    return tx.find_rows(statement, user.placeholders)


def fetch_declared_rows(
    tx: Transaction,
    user: SqlUser,
    policies: SurfacePolicies | None,
    statement: Statement,
    values: Mapping[str, object],
) -> list[Row]:
    """Return the rows of a declared query for `user`, under any role; none on a data error."""
    parameters = {**user.placeholders, **values}
    if role := user.get_role(policies):
        return tx.try_read(lambda: role.find_rows(tx, statement, parameters)[0]) or []
    return tx.try_read(lambda: tx.fetch_rows(statement, **parameters)) or []


def has_derivation_backfill(tx: Transaction, index_id: int) -> bool:
    """Return whether extraction or embedding jobs of the index's backfill remain."""
    return bool(tx.fetch_value(_SQL["has_derivation_backfill"], index_id=index_id))


def enqueue_embeddings(tx: Transaction, index_id: int, keys: Iterable[str]) -> None:
    """Commit `embed` jobs for those of `keys` that have none. On a standby, do nothing."""
    tx.commit_write(_SQL["enqueue_embeddings"], index_id=index_id, keys=format_array(keys))
