"""The `TriggerIndexer` of postgres_fts: a block that writes entries to `sightline.fts_fresh`.

The block reads only the statement's transition tables. Reading the table itself would take
predicate locks, which could fail the application's transaction at SERIALIZABLE.

The generated SQL, with its aliases, whitespace and comments, is a stored format. It is compared
with the installed trigger function, so any change needs a new `sightline install`.
"""

from itertools import product
from string import ascii_lowercase

from sightline.config.languages import LANGUAGES, NO_STEMMING, find_language
from sightline.config.sql_lexer import tokenize_sql, wrap_in_parentheses
from sightline.engines.postgres_fts.stems import get_postgres_language
from sightline.engines.protocols import MISSING_TIME, build_index_schema
from sightline.postgres import triggers
from sightline.postgres.columns import build_key_sql, build_normalized_key_sql
from sightline.postgres.index_definition import IndexDefinition
from sightline.postgres.query_loader import load_template
from sightline.postgres.ranking_columns import build_boost_sql, build_position_sql
from sightline.postgres.source_queries import build_filter_value_columns
from sightline.postgres.statement import quote_literal
from sightline.postgres.text_hash import build_text_digest_sql

# With any of these, a document can depend on another row or on a system column.
_NON_ROW_LOCAL_KEYWORDS = {
    f'"{word}"'
    for word in (
        *("select", "table", "group", "having", "over", "limit", "offset", "fetch", "union"),
        *("intersect", "except", "ctid", "tableoid", "xmin", "xmax", "cmin", "cmax"),
    )
}
_MAX_KEY_BYTES = 2000
# Far fewer characters than Postgres analyzes in `sightline_time`, which fts_trigger.sql declares.
_CHARACTER_BUDGET_SQL = "extract(epoch FROM sightline_time) * 50000"
_MISSING_TIME_SQL = f"'{MISSING_TIME}'::int8"
# The source text starts with the language, the tenant, the group and the content descriptor.
_METADATA_COLUMN_COUNT = 4


def supports_source(source: str, table: str) -> bool:
    """Return whether `source` can be evaluated over a transition table of `table`."""
    return substitute_source_table(source, table, "new_rows") is not None


def build_block(
    surface: str, definition: IndexDefinition, max_characters: int, watch_id: int | None
) -> str:
    """Return fts_trigger.sql, filled in for `definition`. See `TriggerIndexer.build_block`."""
    new = _build_rows_sql(definition, "new_rows", max_characters)
    old = _build_rows_sql(definition, "old_rows", max_characters)
    updated_rows = f"""SELECT * FROM (
        SELECT *, lag(state) OVER (PARTITION BY key ORDER BY later) AS was
        FROM (SELECT *, false AS later FROM ({old}) o UNION ALL SELECT *, true FROM ({new}) n) sides
    ) compared WHERE later AND state IS DISTINCT FROM was"""
    inserted_rows = f"SELECT *, NULL::int8 AS was FROM ({new}) n"
    alert = f"INSERT INTO sightline.outbox (watch_id, change) VALUES ({watch_id}, 'broken')"
    return load_template("fts_trigger").substitute(
        surface=quote_literal(surface),
        digest=quote_literal(definition.digest),
        max_keys=triggers.MAX_KEYS_PER_STATEMENT,
        inserted=_build_entries_sql(surface, definition, inserted_rows, max_characters),
        updated=_build_entries_sql(surface, definition, updated_rows, max_characters),
        on_broken="NULL" if watch_id is None else alert,
    )


def substitute_source_table(source: str, table: str, relation: str) -> str | None:
    """Return `source` with `relation` in place of the schema-qualified `table`.

    Return None unless `source` has the form SELECT ... FROM table [alias] [WHERE ...].
    """
    tokens = tokenize_sql(source)
    words = [word for word, _, _ in tokens]
    qualified_name = [word for word, _, _ in tokenize_sql(table)]
    if words[0] != '"select"' or words[1] == '"distinct"':
        return None
    if _NON_ROW_LOCAL_KEYWORDS & set(words[1:]):
        return None
    name_ranges = [
        (start, start + len(name))
        for name in (qualified_name, qualified_name[-1:])
        for start, previous_word in enumerate(words, 1)
        if previous_word == '"from"' and words[start : start + len(name)] == name
    ]
    if not name_ranges:
        return None
    start, end = name_ranges[0]
    remainder = [*words[end:], '"where"']
    alias = [word for word in remainder[: remainder.index('"where"')] if word != '"as"']
    other_words = words[:start] + words[end:]
    has_qualified_column = any(
        other_words[index : index + 3] == qualified_name for index in range(len(other_words))
    )
    if len(alias) > 1 or has_qualified_column:
        return None
    replacement = relation if alias else f"{relation} {qualified_name[-1]}"
    return f"{source[: tokens[start][1]]}{replacement}{source[tokens[end - 1][2] :]}"


def build_tiebreak_sql(has_integer_keys: bool) -> str:
    """Return this engine's equivalent of `pagination.compute_tiebreak`, over the column `key`."""
    return "key::int8" if has_integer_keys else 'hashtextextended(key COLLATE "C", 0)'


def _build_rows_sql(definition: IndexDefinition, relation: str, max_characters: int) -> str:
    """Return a query for the documents in the transition table `relation`.

    Its columns include the filter hashes (`held`), the source text (`wording`), the columns that
    follow `depth` in `fts_fresh`, and a hash of all indexed values (`state`).
    """
    table = definition.trigger_table or ""
    source = substitute_source_table(definition.source, table, relation) or ""
    keys = f"{build_key_sql(definition.key)}, {build_normalized_key_sql(definition.key)}"
    filter_values = build_filter_value_columns(definition)
    filter_hashes = " || ".join(
        f"sightline.fts_held({field_index}, ARRAY[{values}]::text[])"
        for field_index, values in enumerate(filter_values)
    )
    range_values = " || ';' || ".join(
        f"array_to_string(ARRAY[{filter_values[field_index]}]::text[], ',')"
        for field_index in build_index_schema(definition).range_types
    )
    positions = " || ' ' || ".join(build_position_sql(columns) for _, columns in definition.sorts)
    boost = build_boost_sql(definition.boost) if definition.boost else "1::numeric"
    ranking = ", ".join(sql or "''::text" for sql in (range_values, positions, boost))
    columns = [f"w{index}" for index in range(_METADATA_COLUMN_COUNT + len(definition.texts))]
    names, collated = ", ".join(columns), ", ".join(f'{name} COLLATE "C"' for name in columns)
    return f"""SELECT key COLLATE "C", erased_as, time, held, ARRAY[{collated}] AS wording,
        range_values COLLATE "C", positions COLLATE "C", boost,
        hashtextextended(ROW(time, held, positions, boost, {names})::text COLLATE "C", 0) AS state
    FROM (
        SELECT {keys}, {definition.timestamp_sql}, {filter_hashes}, {ranking},
            {definition.build_source_text_sql(max_characters)}
        FROM {wrap_in_parentheses(source)} doc OFFSET 0
    ) doc(key, erased_as, time, held, range_values, positions, boost, {names})"""


def _build_entries_sql(
    surface: str, definition: IndexDefinition, rows: str, max_characters: int
) -> str:
    """Return a query for the `fts_fresh` entries of the query `rows`, in that table's column order.

    It omits a row that the worker would quarantine. A row that is too long to analyze within the
    statement timeout gets a NULL content hash.
    """
    column_count = _METADATA_COLUMN_COUNT + len(definition.texts)
    columns = [f"wording[{position}]" for position in range(1, column_count + 1)]
    texts = columns[_METADATA_COLUMN_COUNT:]
    splits = ", ".join(
        f"sightline.fts_split(CASE WHEN in_time THEN {text} END) s{index}"
        for index, text in enumerate(texts)
    )
    characters = " + ".join(f"coalesce(length({text}), 0)" for text in texts)
    tokens = ", ".join(f"s{index}.forms" for index in range(len(texts)))
    stem_words = ", ".join(f"s{index}.words" for index in range(len(texts)))
    languages = ", ".join(
        quote_literal(NO_STEMMING) if t.exact else _build_language_sql(definition)
        for t in definition.texts
    )
    tiebreak = build_tiebreak_sql(build_index_schema(definition).has_integer_keys)
    surface_sql, digest_sql = quote_literal(surface), quote_literal(definition.digest)
    return f"""SELECT key, coalesce(time, {_MISSING_TIME_SQL}), {tiebreak},
        ('x' || left(encode({build_text_digest_sql(columns)}, 'hex'), 16))::bit(64)::int8,
        CASE WHEN in_time THEN -1 END, held, analysed.*,
        erased_as, {surface_sql}, {digest_sql}, state, was, NULL::int,
        gen_random_uuid(), clock_timestamp(), pg_current_xact_id(), pg_trigger_depth(),
        range_values, positions, boost
    FROM (
        SELECT *, ({characters} > {_CHARACTER_BUDGET_SQL}) IS NOT TRUE AS in_time FROM ({rows}) r
        WHERE octet_length(key) <= {_MAX_KEY_BYTES} AND {characters} <= {max_characters}
          -- There this read could fail the application, so searches look for the tombstone too.
          AND CASE current_setting('transaction_isolation') WHEN 'serializable' THEN true
              ELSE NOT EXISTS (SELECT FROM sightline.tombstone t
                  WHERE t.surface = {surface_sql} AND t.key = r.erased_as COLLATE "C") END
        OFFSET 0
    ) r, {splits}, sightline.fts_analyse(
        ARRAY[{tokens}], ARRAY[{stem_words}], ARRAY[{languages}], {definition.has_title}
    ) analysed"""


def _build_language_sql(definition: IndexDefinition) -> str:
    """Return SQL for a document's language, as `to_plain_text` determines it.

    It is `NO_STEMMING` for a language that only the worker can stem.
    """
    default = quote_literal(get_postgres_language(definition.language))
    if not definition.language_column:
        return default
    names = [*LANGUAGES, *map("".join, product(ascii_lowercase, repeat=2))]
    cases = " ".join(
        f"WHEN '{name}' THEN '{language}'"
        for name in names
        if (language := find_language(name)) and language == get_postgres_language(language)
    )
    return (
        f"CASE WHEN coalesce(wording[1], '') = '' THEN {default} ELSE "
        f"CASE split_part(translate(lower(btrim(wording[1])), '_', '-'), '-', 1) {cases} "
        f"ELSE '{NO_STEMMING}' END END"
    )
