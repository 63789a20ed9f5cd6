"""Builds the SQL of the search path: the snapshot, filter lookups and the recheck.

`search_reader` and `recheck_reader` execute these statements and decode their rows.
"""

from collections.abc import Sequence
from typing import NamedTuple

from sightline.config.sql_lexer import wrap_in_parentheses
from sightline.config.surface import Access, IndexDeclaration, Predicate, Route
from sightline.postgres.columns import (
    INTEGER,
    UUID,
    Column,
    build_key_sql,
    build_normalized_key_sql,
)
from sightline.postgres.filter_conditions import build_predicate_condition
from sightline.postgres.index_definition import TENANT_FILTER, IndexDefinition
from sightline.postgres.ranking_columns import build_boost_sql
from sightline.postgres.role_queries import (
    build_fingerprint_sql,
    build_role_key_sql,
    to_role_definition,
)
from sightline.postgres.statement import Statement, quote_identifier
from sightline.postgres.surface_state import STATE_COLUMNS_SQL, SurfaceState

# The only scope of a surface that every signed-in user may read.
EVERYONE = "*"
SCOPE_DIGEST_LENGTH = 64
STATUS_COLUMN_COUNT = 1 + len(SurfaceState._fields)  # see `Visibility.status_columns`
_USER_IS_ACTIVE = "(SELECT active FROM sightline_user)"
# The snapshot omits a tenant's alternatives if those for one query take more storage than this.
_MAX_INLINE_SYNONYM_BYTES = 256


class Coverage(NamedTuple):
    """Two SQL conditions, from `erasure_sql.build_coverage`."""

    is_uncovered: str  # no erasure rule covers `doc`, as far as its parents' tombstones show
    is_complete: str  # no parent can be covered without a tombstone


class Visibility(NamedTuple):
    """The parts of a statement that the recheck and the counts share."""

    ctes: list[str]
    conditions: list[str]
    status_columns: list[str]  # whether the `Coverage` is complete, then a `SurfaceState`


def build_grants_sql(definition: IndexDefinition, access: Access) -> str:
    """Return SQL for a JSON array with the list of the user's scopes for each access path."""
    return _build_scopes_json_sql(_build_scope_arrays(definition, access))


def build_scope_digest_sql(definition: IndexDefinition, access: Access) -> str:
    """Return SQL for the SHA-256 of the user's scopes, in `SCOPE_DIGEST_LENGTH` hexadecimal digits.

    Unless that equals `:scope_digest`, the JSON of `build_grants_sql` follows it.
    """
    arrays = _build_scope_arrays(definition, access)
    names = [f"scopes_{index}" for index in range(len(arrays))]
    data = " || ".join(f"array_send({name})" for name in names)
    # OFFSET 0 keeps the planner from evaluating a subquery once for each reference.
    return (
        "(SELECT digest || CASE WHEN digest = :scope_digest THEN '' "
        f"ELSE {_build_scopes_json_sql(names)} END "
        f"FROM (SELECT encode(sha256({data}), 'hex') AS digest, * "
        f"FROM (SELECT {', '.join(arrays)} OFFSET 0) granted({', '.join(names)}) OFFSET 0) hashed)"
    )


def build_access_version_sql(version_sql: str) -> str:
    return f"{wrap_in_parentheses(version_sql)}::text"


def build_snapshot_statement(
    definition: IndexDefinition, active_sql: str | None, version_sql: str | None
) -> Statement:
    """Return the statement that reads everything a search needs before it queries the engine.

    Its columns are the version tags of `:surface`, the state and commit sequence of the index
    `:token`, the synonyms of `:phrases`, whether the user is active, and `version_sql`.
    """
    # The prefix keeps a misspelled column in the developer's SQL from resolving to one of these.
    index_columns = "sightline_version_tags, sightline_state, sightline_commit_sequence"
    columns = [index_columns, _build_synonyms_sql(definition), _build_predicate(active_sql)]
    return Statement(
        f"SELECT {', '.join(filter(None, [*columns, version_sql]))} "
        "FROM (SELECT string_agg(token || role, '' ORDER BY id), "
        "max(state) FILTER (WHERE token = :token::uuid), "
        "max(position) FILTER (WHERE token = :token::uuid) "
        f"FROM sightline.index WHERE surface = :surface) sightline_versions({index_columns})"
    )


def build_tenant_synonyms_statement(tenant_column: Column) -> Statement:
    """Return the statement for the phrase, tenant and alternatives of `:phrases` in `:tenants`."""
    tenant = _build_parse_sql(tenant_column, "tenant")
    return Statement(
        f"SELECT phrase, {tenant}, alternatives FROM sightline.synonyms_of(:phrases::text[]) "
        f"WHERE tenant <> '' AND {tenant} = ANY(:tenants::text[]) ORDER BY 1, 2"
    )


def build_recheck_statement(
    definition: IndexDefinition,
    declaration: IndexDeclaration,
    max_characters: int,
    active_sql: str | None,
    filter_conditions: Sequence[str] = (),
    coverage: Coverage | None = None,
) -> Statement:
    """Return the statement for those of the bound keys that the user may read and the filters pass.

    `filter_conditions` are from `filter_conditions.build_filter_sql`.
    Its columns are the status of `build_visibility`, and the fields of `RecheckedRow`.
    """
    access = declaration.access
    definition = adapt_to_role(definition, access)
    scope_check = _build_scope_check(definition, access)
    ctes, conditions, status = build_visibility(
        definition, access, active_sql, scope_check, filter_conditions, coverage
    )
    if access.role:
        key, fingerprint = build_role_key_sql(definition), build_fingerprint_sql(definition)
    else:
        key, fingerprint = build_key_sql(definition.key), "NULL"
    fields = ", ".join(f"doc.{quote_identifier(name)}" for name in declaration.show)
    url_values = ", ".join(
        f"doc.{quote_identifier(name)}::text" for name in declaration.url_columns
    )
    columns = [
        *status,
        key,
        build_normalized_key_sql(definition.key),
        fingerprint,
        definition.timestamp_sql,
        f"json_build_array({fields})::text",
        f"ARRAY[{url_values}]::text[]",
        definition.build_source_text_sql(max_characters),
    ]
    if definition.boost:
        columns.append(f"{build_boost_sql(definition.boost)}::float8")
    return Statement(
        f"WITH {', '.join(ctes)} SELECT {', '.join(columns)} "
        f"FROM sightline_doc doc WHERE {' AND '.join(conditions)}"
    )


def build_visibility(
    definition: IndexDefinition,
    access: Access,
    active_sql: str | None,
    scope_check: tuple[list[str], str],
    filter_conditions: Sequence[str],
    coverage: Coverage | None,
) -> Visibility:
    """Return the SQL that decides whether the row `doc` may be returned or counted.

    A role cannot read the sightline schema, so under one the state is NULL, and
    `build_unerased_statement` must apply the tombstones and `active_sql`.
    """
    ctes, scope_condition = scope_check
    conditions = [scope_condition, _build_predicate(access.allow), *filter_conditions]
    if access.role:
        return Visibility(ctes, conditions, ["false", *["NULL"] * len(SurfaceState._fields)])
    is_uncovered, is_complete = coverage or (definition.not_erased_sql, "false")
    conditions.append(is_uncovered)
    if active_sql:
        ctes = [*ctes, _build_user_cte(active_sql)]
        conditions.append(_USER_IS_ACTIVE)
    return Visibility(ctes, conditions, [is_complete, STATE_COLUMNS_SQL])


def build_bulk_scope_check(definition: IndexDefinition, access: Access) -> tuple[list[str], str]:
    """Return the CTEs for all the user's scopes, and the scope condition for thousands of rows."""
    ctes, conditions = [], []
    paths = zip(access.access_paths, definition.scopes, strict=True)
    for index, (access_path, column) in enumerate(paths):
        granted = _build_granted_scopes_sql(access_path, column)
        ctes.append(f"sightline_scopes_{index} AS MATERIALIZED (SELECT scope FROM {granted})")
        operand = "element" if column.array else column.to_sql()
        condition = f"({operand} IN (SELECT scope FROM sightline_scopes_{index})) IS TRUE"
        if column.array:
            condition = f"EXISTS (SELECT FROM unnest({column.to_sql()}) element WHERE {condition})"
        conditions.append(condition)
    return ctes, f"({' OR '.join(conditions) or 'true'})"


def build_unerased_statement(definition: IndexDefinition, active_sql: str | None) -> Statement:
    """Return the statement for each bound key that has no tombstone, if the user is active.

    Its columns are the canonical key and a `SurfaceState`.
    """
    arrays = ", ".join(
        f":key_{index}::{column.type}[]" for index, column in enumerate(definition.key)
    )
    names = ", ".join(quote_identifier(column.name) for column in definition.key)
    return Statement(
        f"WITH {_build_user_cte(active_sql)} "
        f"SELECT {build_normalized_key_sql(definition.key)}, {STATE_COLUMNS_SQL} "
        f"FROM unnest({arrays}) doc({names}) "
        f"WHERE {definition.not_erased_sql} AND {_USER_IS_ACTIVE}"
    )


def build_source_probe(definition: IndexDefinition) -> Statement:
    """Return a statement that evaluates the bound keys' rows, and fails only if a row does."""
    return Statement(
        f"SELECT count(doc::text) FROM (SELECT *, {definition.timestamp_sql} "
        f"FROM {definition.from_sql} WHERE {definition.key_condition_sql} OFFSET 0) doc"
    )


def build_parse_statement(column: Column) -> Statement:
    """Return the statement that normalizes each of `:values`: NULL if not of `column`'s type."""
    return Statement(
        f"SELECT {_build_parse_sql(column, 'argument')} FROM unnest(:values::text[]) argument"
    )


def build_lookup_statement(
    definition: IndexDefinition, access: Access, filter_name: str, lookup: str
) -> Statement:
    """Return the statement for the normalized filter values that `lookup` gives for `:value`."""
    column = dict(adapt_to_role(definition, access).filters)[filter_name]
    value = column.build_normalized_sql(f"found.value::{column.type}")
    return Statement(
        f"SELECT DISTINCT {value} FROM {wrap_in_parentheses(lookup)} found(value) "
        "WHERE found.value IS NOT NULL"
    )


def build_predicate_keys_statement(
    definition: IndexDefinition, access: Access, predicate: Predicate, limit: int
) -> Statement:
    """Return the statement for at most `limit` of the keys of `predicate`, as they are indexed."""
    key = build_role_key_sql(definition) if access.role else build_key_sql(definition.key)
    names = [quote_identifier(column.name) for column in definition.key]
    casts = (f"{name}::{column.type}" for name, column in zip(names, definition.key, strict=True))
    relation = (
        f"(SELECT DISTINCT {', '.join(casts)} FROM {wrap_in_parentheses(predicate.keys or '')} "
        f"doc({', '.join(names)})) doc WHERE {key} IS NOT NULL"
    )
    if definition.has_ambiguous_keys:  # Only the source has the indexed text of such a key.
        relation = f"{definition.from_sql} WHERE {build_predicate_condition(definition, predicate)}"
    return Statement(f"SELECT {key} FROM {relation} LIMIT {limit}")


def adapt_to_role(definition: IndexDefinition, access: Access) -> IndexDefinition:
    """Return `definition`, in the form that `access.role` can run if there is one."""
    return to_role_definition(definition) if access.role else definition


def _build_scope_arrays(definition: IndexDefinition, access: Access) -> list[str]:
    """Return SQL for each access path's array of scopes, whose cast to text[] is normalized."""
    arrays = []
    columns = adapt_to_role(definition, access).scopes
    for access_path, column in zip(access.access_paths, columns, strict=True):
        scope = "granted.scope"
        if column.type not in (INTEGER, UUID):  # Their binary form is cheaper to hash.
            scope = column.build_normalized_sql(scope)
        arrays.append(
            f"ARRAY(SELECT {scope} FROM {_build_granted_scopes_sql(access_path, column)} "
            "WHERE granted.scope IS NOT NULL)"
        )
    return arrays or [f"ARRAY['{EVERYONE}']"]


def _build_scopes_json_sql(arrays: list[str]) -> str:
    return f"json_build_array({', '.join(f'{array}::text[]' for array in arrays)})::text"


def _build_scope_check(definition: IndexDefinition, access: Access) -> tuple[list[str], str]:
    """Return the CTEs for the candidate rows and their granted scopes, and the scope condition."""
    # The scope queries are outside the query over `doc`, so that a column which they lack is an
    # error, and never resolves to the document's.
    ctes = [
        f"sightline_doc AS MATERIALIZED (SELECT * FROM {definition.from_sql} "
        f"WHERE {definition.key_condition_sql})"
    ]
    conditions = []
    paths = zip(access.access_paths, definition.scopes, strict=True)
    for index, (access_path, column) in enumerate(paths):
        # Selecting only the candidates' scopes keeps this cheap for a user with thousands.
        candidate_scopes = f"unnest({column.to_sql()})" if column.array else column.to_sql()
        ctes.append(
            f"sightline_scopes_{index} AS MATERIALIZED (SELECT granted.scope "
            f"FROM {_build_granted_scopes_sql(access_path, column)} "
            f"WHERE granted.scope = ANY(ARRAY(SELECT {candidate_scopes} FROM sightline_doc doc)))"
        )
        row_scope = f"ANY({column.to_sql()})" if column.array else column.to_sql()
        conditions.append(
            f"EXISTS (SELECT FROM sightline_scopes_{index} s WHERE s.scope = {row_scope})"
        )
    return ctes, f"({' OR '.join(conditions) or 'true'})"


def _build_parse_sql(column: Column, text_sql: str) -> str:
    return column.build_normalized_sql(f"sightline.parsed({text_sql}, NULL::{column.type})")


def _build_synonyms_sql(definition: IndexDefinition) -> str:
    """Return SQL for a JSON list of `SynonymEntry` fields. The platform's tenant is ''."""
    entries = "sightline.synonyms_of(:phrases::text[])"
    tenant, alternatives, condition = "''", "alternatives", "tenant = ''"
    if column := definition.get_filter_column(TENANT_FILTER):
        # pg_column_size does not read a value that is stored out of line.
        entries = (
            "(SELECT *, sum(pg_column_size(alternatives)) OVER (PARTITION BY tenant) AS byte_count "
            f"FROM {entries}) entries"
        )
        tenant = f"CASE tenant WHEN '' THEN '' ELSE {_build_parse_sql(column, 'tenant')} END"
        alternatives = (
            f"CASE WHEN tenant = '' OR byte_count <= {_MAX_INLINE_SYNONYM_BYTES} "
            "THEN alternatives END"
        )
        condition = "true"
    return (
        f"(SELECT json_agg(json_build_array(phrase, {tenant}, {alternatives}) "
        f"ORDER BY tenant)::text FROM {entries} "
        # If there is no dictionary, the function is not called.
        f"WHERE {condition} AND EXISTS (SELECT FROM sightline.synonym_dictionary))"
    )


def _build_granted_scopes_sql(access_path: Route, column: Column) -> str:
    """Return the relation `granted(scope)`. On an owner path, the only scope is the user's id."""
    if access_path.scopes:
        return f"{wrap_in_parentheses(access_path.scopes)} granted(scope)"
    return f"(SELECT :actor::{column.type}) granted(scope)"


def _build_user_cte(active_sql: str | None) -> str:
    return f"sightline_user AS MATERIALIZED (SELECT {_build_predicate(active_sql)} AS active)"


def _build_predicate(sql: str | None) -> str:
    """Return `sql` as a condition in which NULL is false, or `true` if there is no `sql`."""
    return f"({wrap_in_parentheses(sql)} IS TRUE)" if sql else "true"
