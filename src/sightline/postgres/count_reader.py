"""Typed reads of one surface's total and facets."""

import json
import struct
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

from sightline.config.surface import IndexDeclaration
from sightline.postgres.count_queries import build_count_statement
from sightline.postgres.filter_conditions import SqlFilters, build_filter_sql
from sightline.postgres.index_definition import IndexDefinition
from sightline.postgres.roles import SurfacePolicies
from sightline.postgres.search_queries import STATUS_COLUMN_COUNT, Coverage
from sightline.postgres.search_reader import SqlUser
from sightline.postgres.surface_state import SurfaceState
from sightline.postgres.transaction import Transaction

_MIN_BULK_KEYS = 500


class CountOptions(NamedTuple):
    limit: int  # of the authorized candidates that are counted
    facets: tuple[str, ...]
    facet_limit: int | None  # of each facet's values; None for all
    is_grouped: bool


class FacetCounts(NamedTuple):
    values: list[tuple[Any, int, str | None]]  # each JSON value, with its count and its label
    bounds: list[Any]  # the minimum and the maximum, or nothing


class Counts(NamedTuple):
    """What Postgres counted. The defaults are those of no candidates."""

    match_count: int = 0  # of the authorized candidates; `CountOptions.limit` + 1 if there are more
    result_count: int = 0
    facets: Sequence[tuple[str, FacetCounts]] = ()
    state: SurfaceState | None = None  # None under a role
    applied_coverage: Coverage | None = None  # as in `RecheckResult`


class CountReader:
    """Applies one declaration's access rule, the tombstones, the filters and the text hashes.

    A role cannot read the tombstones, so under one the caller must recheck the candidates first.
    """

    def __init__(
        self,
        declaration: IndexDeclaration,
        definition: IndexDefinition,
        policies: SurfacePolicies | None,
        active_sql: str | None,
    ) -> None:
        self._declaration = declaration
        self._definition = definition
        self._policies = policies
        self._active_sql = active_sql
        self._get_statement = lru_cache(partial(build_count_statement, definition, declaration))

    def fetch_counts(
        self,
        tx: Transaction,
        user: SqlUser,
        keys: list[str],
        text_hashes: Sequence[int],
        filters: SqlFilters,
        coverage: Coverage | None,
        options: CountOptions,
    ) -> Counts:
        """Count those of `keys` that `user` may read, and whose text still has its hash."""
        conditions, values = build_filter_sql(self._definition, self._declaration, filters)
        values |= user.placeholders | self._definition.bind_keys(keys)
        values |= {
            "surface": self._declaration.name,
            "text_hashes": struct.pack(f">{len(keys)}Q", *text_hashes),
            "limit": options.limit,
            "facet_limit": options.facet_limit,
        }
        active_sql = None if user.actor is None else self._active_sql
        statement = self._get_statement(
            active_sql,
            conditions,
            coverage,
            options.facets,
            options.is_grouped,
            len(keys) >= _MIN_BULK_KEYS,
        )
        role = user.get_role(self._policies)
        rows = role.find_rows(tx, statement, values)[0] if role else tx.find_rows(statement, values)
        if not rows:
            return Counts()
        is_complete, *state = rows[0][:STATUS_COLUMN_COUNT]
        match_count, result_count, *facet_columns = rows[0][STATUS_COLUMN_COUNT:]
        arrays = [json.loads(column or "[]") for column in facet_columns]
        return Counts(
            match_count,
            result_count,
            list(zip(options.facets, map(FacetCounts, arrays[::2], arrays[1::2]), strict=True)),
            None if role else SurfaceState(*state),
            coverage if is_complete else None,
        )
