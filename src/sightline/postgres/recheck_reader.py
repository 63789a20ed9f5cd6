"""Typed reads of live rows for a search: the recheck, erasure ancestry and long content."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any, Generic, NamedTuple, TypeVar
from uuid import UUID

from sightline.config.surface import IndexDeclaration
from sightline.postgres import derivation_queries, erasure_sql, role_queries, search_queries
from sightline.postgres.errors import PostgresError, is_row_error
from sightline.postgres.filter_conditions import SqlFilters, build_filter_sql
from sightline.postgres.index_definition import IndexDefinition
from sightline.postgres.pipeline import Row
from sightline.postgres.roles import SurfacePolicies
from sightline.postgres.search_queries import STATUS_COLUMN_COUNT, Coverage
from sightline.postgres.search_reader import SqlUser
from sightline.postgres.statement import Statement
from sightline.postgres.surface_reads import Read
from sightline.postgres.surface_state import SurfaceState
from sightline.postgres.surfaces import SurfaceRecords
from sightline.postgres.transaction import Transaction

TextT = TypeVar("TextT")

_TEXT_OFFSET = STATUS_COLUMN_COUNT + 6  # after the columns from `key` to `url_values`


@dataclass(slots=True)
class RecheckedRow(Generic[TextT]):
    """A live row that the user may read."""

    key: str
    canonical_key: str  # the same for equal values, such as 1.5 and 1.50
    fingerprint: str | None  # see `role_queries.build_fingerprint_sql`
    time: int | None  # microseconds since 1970
    fields_json: str  # the `show` columns, as a JSON array
    url_values: list[str | None]
    source_text: TextT
    text_hash: int
    boost: float = 1.0


@dataclass(slots=True)
class RecheckResult(Generic[TextT]):
    rows: list[RecheckedRow[TextT]]
    state: SurfaceState | None  # None if there are no rows
    applied_coverage: Coverage | None  # the coverage that was passed, if it was complete


class RecheckReader(Generic[TextT]):
    """Applies one declaration's access rule, the tombstones and a request's filters.

    `decode_texts` takes the columns of `IndexDefinition.build_source_text_sql`, each with a value
    for every row. It returns the rows' `source_text` values and their `text_hash` values.
    """

    def __init__(
        self,
        declaration: IndexDeclaration,
        definition: IndexDefinition,
        policies: SurfacePolicies | None,
        active_sql: str | None,
        max_characters: int,
        decode_texts: Callable[[Sequence[Sequence[Any]]], tuple[Iterable[TextT], Iterable[int]]],
    ) -> None:
        self._declaration = declaration
        self._definition = definition
        self._policies = policies
        self._active_sql = active_sql
        self._decode_texts = decode_texts
        self._get_unerased_statement = lru_cache(
            partial(search_queries.build_unerased_statement, definition)
        )
        self._get_recheck_statement = lru_cache(
            partial(search_queries.build_recheck_statement, definition, declaration, max_characters)
        )

    def fetch_rows(
        self,
        tx: Transaction,
        user: SqlUser,
        keys: list[str],
        filters: SqlFilters,
        coverage: Coverage | None = None,
    ) -> RecheckResult[TextT]:
        """Return the rows of `keys` that `user` may read and that pass `filters` and `coverage`.

        A row that `source` cannot evaluate is omitted, since an error would reveal that it exists.
        An error in the access rule recurs on the retry, and is raised.
        """
        role = user.get_role(self._policies)
        try:
            return self.build_read(user, keys, filters, coverage).execute(tx, role)
        except PostgresError as error:
            if not is_row_error(error):
                raise
            tx.restart()
            valid_keys = self._find_valid_keys(tx, keys)
            return self.build_read(user, valid_keys, filters, coverage).execute(tx, role)

    def build_read(
        self, user: SqlUser, keys: list[str], filters: SqlFilters, coverage: Coverage | None
    ) -> Read[RecheckResult[TextT]]:
        """Return the read of `fetch_rows`, which fails if `source` cannot evaluate a row."""
        conditions, filter_values = build_filter_sql(self._definition, self._declaration, filters)
        values = user.placeholders | self._definition.bind_keys(keys)
        values |= {"surface": self._declaration.name, **filter_values}
        active_sql = None if user.actor is None else self._active_sql
        statement = self._get_recheck_statement(active_sql, conditions, coverage)
        if self._policies:
            # Only the session's own role can read the tombstones.
            unerased_statement = self._get_unerased_statement(active_sql)
            return Read(unerased_statement, statement, values, self._decode_role_result)
        return Read(statement, None, values, partial(self._decode_result, coverage))

    def _decode_result(
        self, coverage: Coverage | None, rows: list[Row], _: list[Row]
    ) -> RecheckResult[TextT]:
        if not rows:
            return RecheckResult([], None, None)
        is_complete, *state = rows[0][:STATUS_COLUMN_COUNT]
        return RecheckResult(
            self._decode_rows(rows), SurfaceState(*state), coverage if is_complete else None
        )

    def _decode_role_result(
        self, unerased_rows: list[Row], role_rows: list[Row]
    ) -> RecheckResult[TextT]:
        state_by_key = {canonical_key: state for canonical_key, *state in unerased_rows}
        rows = [row for row in self._decode_rows(role_rows) if row.canonical_key in state_by_key]
        state = SurfaceState(*state_by_key[rows[0].canonical_key]) if rows else None
        return RecheckResult(rows, state, None)

    def _decode_rows(self, rows: list[Row]) -> list[RecheckedRow[TextT]]:
        if not rows:
            return []
        columns = list(zip(*rows, strict=True))
        boosts = [columns.pop()] if self._definition.boost else []
        fields = (
            *columns[STATUS_COLUMN_COUNT:_TEXT_OFFSET],
            *self._decode_texts(columns[_TEXT_OFFSET:]),
        )
        return list(map(RecheckedRow, *fields, *boosts))

    def _find_valid_keys(self, tx: Transaction, keys: list[str]) -> list[str]:
        """Return those of `keys` whose rows `source` can evaluate, found by bisection.

        It runs without the user's role, so that a failing policy is not mistaken for a bad row.
        """
        probe = search_queries.build_source_probe(self._definition)
        values = self._definition.bind_keys(keys)
        if tx.try_read(lambda: tx.fetch_rows(probe, **values)) is not None:
            return keys
        middle = len(keys) // 2
        halves = (keys[:middle], keys[middle:]) if middle else ()
        return [key for half in halves for key in self._find_valid_keys(tx, half)]


class AncestryRow(NamedTuple):
    """The erasure rules that apply directly to one document."""

    key: str  # canonical
    rule_ids: list[UUID]
    exempted_ids: list[UUID]
    parents: list[tuple[str, str]]  # the surface and key of each that a rule may cover indirectly


class AncestryReader:
    """Reads erasure rules and `erase_with` parents, as `records` define them."""

    def __init__(self, records: SurfaceRecords) -> None:
        self._records = records
        self._get_statement = lru_cache(None)(partial(erasure_sql.select_ancestry, records))

    def fetch_rows(
        self, tx: Transaction, surface: str, keys: Collection[str], include_hidden: bool
    ) -> list[AncestryRow]:
        """Return the rows of `keys`; with `include_hidden`, also those that `source` excludes."""
        schema = erasure_sql.get_schema(self._records, surface)
        statement = self._get_statement(surface, include_hidden)
        rows = tx.fetch_rows(statement, **schema.definition.bind_keys(list(keys)))
        return [
            AncestryRow(
                key,
                rule_ids,
                exempted_ids,
                parents=[
                    (parent, parent_key)
                    for parent, parent_keys in zip(schema.parent_columns, key_lists, strict=True)
                    for parent_key in parent_keys or ()
                    if parent_key is not None and self._records[parent].has_source
                ],
            )
            for key, rule_ids, exempted_ids, *key_lists in rows
        ]


class ContentRow(NamedTuple):
    """A document's long content and its derived data."""

    key: str
    fingerprint: str | None
    # Those of `derivation_queries.build_stored_columns`, then the source text columns.
    content_columns: Sequence[Any]


class ContentReader:
    """Reads the long content of one surface's documents."""

    def __init__(
        self,
        surface: str,
        definition: IndexDefinition,
        policies: SurfacePolicies | None,
        max_characters: int,
    ) -> None:
        self._surface = surface
        self._definition = definition
        self._policies = policies
        self._max_characters = max_characters

    def fetch_contents(self, tx: Transaction, user: SqlUser, keys: list[str]) -> list[ContentRow]:
        """Return the content of those of `keys` that are not erased. Recheck `keys` first."""
        values = {"surface": self._surface, **self._definition.bind_keys(keys)}
        if (role := user.get_role(self._policies)) is None:
            rows = tx.fetch_rows(self._contents_statement, **values)
            return [ContentRow(key, None, columns) for key, *columns in rows]
        contents_statement, derivations_statement = self._role_statements
        role_rows, own_rows = role.find_rows(tx, contents_statement, values, derivations_statement)
        # Data derived from other content than the role sees must not be shown, and must not match.
        derived = {(key, fingerprint): columns for key, fingerprint, _, *columns in own_rows}
        return [
            ContentRow(key, fingerprint, [inline, *derived[key, fingerprint], *text])
            for key, fingerprint, inline, *text in role_rows
            if (key, fingerprint) in derived
        ]

    @cached_property
    def _contents_statement(self) -> Statement:
        return derivation_queries.select_contents(self._definition, self._max_characters)

    @cached_property
    def _role_statements(self) -> tuple[Statement, Statement]:
        return (
            role_queries.build_contents_statement(self._definition, self._max_characters),
            role_queries.build_derivations_statement(self._definition),
        )
