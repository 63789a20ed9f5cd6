"""Builds the statement that counts an engine's candidates under the conditions of the recheck.

The candidates' arrays are in subqueries, which hides their length from the planner: with an
estimate of many thousands it could scan the whole table. It assumes 10 rows for `unnest`, and then
probes an index for each row of each join. For `generate_series` it assumes 1,000, and hashes the
small tables instead.
"""

from collections.abc import Sequence

from sightline.config.surface import IndexDeclaration
from sightline.postgres import search_queries
from sightline.postgres.columns import BOOLEAN, DATE, INTEGER, NUMERIC, RANGE_TYPES, Column
from sightline.postgres.index_definition import GROUP_FILTER, IndexDefinition
from sightline.postgres.search_queries import Coverage
from sightline.postgres.statement import Statement, quote_identifier
from sightline.postgres.text_hash import build_text_digest_sql

# The other range types are continuous, so their facets have only bounds.
_DISCRETE_RANGE_TYPES = (INTEGER, DATE)


def build_count_statement(
    definition: IndexDefinition,
    declaration: IndexDeclaration,
    active_sql: str | None,
    filter_conditions: Sequence[str],
    coverage: Coverage | None,
    facets: Sequence[str],
    is_grouped: bool,
    is_bulk: bool,
) -> Statement:
    """Return the statement for one row of counts over the first `:limit` authorized candidates.

    The candidates are the bound keys, and `:text_hashes` has 8 bytes for each. The columns are the
    status of `search_queries.build_visibility`, the number of authorized candidates up to
    `:limit` + 1, the number of results, and the two columns of `_build_facet_columns` for each of
    `facets`. With `is_grouped`, each group is one result. With `is_bulk`, the plan suits many keys.
    """
    access = declaration.access
    definition = search_queries.adapt_to_role(definition, access)
    scope_check = search_queries.build_bulk_scope_check(definition, access)
    visibility = search_queries.build_visibility(
        definition, access, active_sql, scope_check, filter_conditions, coverage
    )
    texts = [text.to_sql() for text in definition.texts]
    digest = build_text_digest_sql([*definition.list_metadata_expressions(), *texts])
    has_indexed_text = (
        f"substr({digest}, 1, 8) = substr(:text_hashes::bytea, doc.sightline_rank * 8 - 7, 8)"
    )
    # IS TRUE makes each subquery a subplan, which can be hashed. As a join, it could be a nested
    # loop over both sets.
    conditions = [f"({sql}) IS TRUE" for sql in [*visibility.conditions, has_indexed_text]]
    result_id = "doc.sightline_rank"
    if is_grouped and (group := definition.get_filter_column(GROUP_FILTER)):
        group_sql = group.build_normalized_sql(group.to_sql())
        result_id = f"coalesce('g' || {group_sql}, {result_id}::text) COLLATE \"C\""
    match_columns = [f"{result_id} AS result_id"]
    facet_columns: list[str] = []
    for index, name in enumerate(facets):
        column, label = dict(definition.filters)[name], declaration.facet_labels.get(name)
        label_sql = f"doc.{quote_identifier(label)}" if label else "NULL"
        match_columns += [
            f"{column.to_sql()} AS value_{index}",
            f"{label_sql}::text{'[]' * column.array} AS label_{index}",
        ]
        facet_columns += _build_facet_columns(column, index, is_grouped)
    ctes = [
        *visibility.ctes,
        f"sightline_matches AS MATERIALIZED (SELECT {', '.join(match_columns)} "
        f"FROM {_build_candidate_rows(definition, is_bulk)} "
        f"WHERE {' AND '.join(conditions)} "
        "ORDER BY doc.sightline_rank LIMIT :limit::int8 + 1)",
        "sightline_counted AS NOT MATERIALIZED (SELECT * FROM sightline_matches "
        "LIMIT :limit::int8)",
    ]
    result_count = "count(DISTINCT result_id)" if is_grouped else "count(*)"
    columns = [
        *visibility.status_columns,
        "(SELECT count(*) FROM sightline_matches)",
        f"(SELECT {result_count} FROM sightline_counted)",
        *facet_columns,
    ]
    return Statement(f"WITH {', '.join(ctes)} SELECT {', '.join(columns)}")


def _build_candidate_rows(definition: IndexDefinition, is_bulk: bool) -> str:
    """Return the relation `doc`: each candidate's source row, with its position from 1."""
    functions, names, equalities = [], [], []
    for index, column in enumerate(definition.key):
        functions.append(f"unnest((SELECT :key_{index}::{column.type}[]))")
        names.append(f"sightline_key_{index}")
        equalities.append(f"{column.to_sql()} = sightline_key_{index}")
    if is_bulk:
        functions.append("generate_series(1, (SELECT 0))")
        names.append("sightline_unused")
    # LATERAL passes a key into a source that aggregates. OFFSET 0 keeps the planner from testing
    # the access rule on rows that are not candidates.
    return (
        "(SELECT doc.*, sightline_rank::int4 "
        f"FROM ROWS FROM ({', '.join(functions)}) WITH ORDINALITY "
        f"sightline_candidate({', '.join(names)}, sightline_rank), "
        f"LATERAL (SELECT * FROM {definition.from_sql} WHERE {' AND '.join(equalities)}) doc "
        "OFFSET 0) doc"
    )


def _build_facet_columns(column: Column, index: int, is_grouped: bool) -> list[str]:
    """Return SQL for two JSON arrays, each of which may be NULL, for the facet number `index`.

    One has the value, count and label of the `:facet_limit` most frequent values. The other has
    the minimum and the maximum.
    """
    value, label = f"value_{index}", f"label_{index}"
    rows = f"(SELECT result_id, {value} AS value, {label} AS label FROM sightline_counted) facet"
    if column.array:
        rows = f"sightline_counted, unnest({value}, {label}) facet(value, label)"
    values = bounds = "NULL"
    if column.type not in RANGE_TYPES or column.type in _DISCRETE_RANGE_TYPES:
        count = "count(DISTINCT result_id)" if is_grouped or column.array else "count(*)"
        is_native = column.type in (BOOLEAN, *_DISCRETE_RANGE_TYPES)
        key = "value" if is_native else f'({column.build_normalized_sql("value")}) COLLATE "C"'
        values = (
            "(SELECT json_agg(json_build_array(value, count, label)) FROM ("
            f'SELECT {key} AS value, {count}, min(label COLLATE "C") AS label FROM {rows} '
            "WHERE value IS NOT NULL GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT :facet_limit::int8) top)"
        )
    if column.type in RANGE_TYPES:
        is_valid = "true" if column.type == INTEGER else "value::text !~* 'nan|infinity'"
        if column.type == NUMERIC:
            is_valid = "abs(value) < 1e308"  # A larger one, like NaN, is no JSON number.
        bounds = (
            f"(SELECT json_build_array(min(value), max(value)) FROM {rows} "
            f"WHERE {is_valid} HAVING count(value) > 0)"
        )
    return [f"{values}::text", f"{bounds}::text"]
