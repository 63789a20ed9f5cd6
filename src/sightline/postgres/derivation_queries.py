"""Builds the SQL that reads a document's long content, and what has been derived from it."""

from sightline.postgres.columns import build_key_sql
from sightline.postgres.index_definition import IndexDefinition
from sightline.postgres.statement import Statement, quote_literal
from sightline.postgres.transaction import Row, Transaction


def build_stored_columns(definition: IndexDefinition, max_characters: int) -> str:
    """Return SQL for the fields of `StoredContent`, for a row of `:surface`.

    Inline content is truncated just past `max_characters`.
    """
    columns = ["NULL"] * 6
    if content := definition.content:
        truncated = f"substring({content.to_sql()} FOR {max_characters + 1})"
        columns[0] = f"CASE WHEN {content.is_inline_sql} THEN {truncated} END"
        columns[1:4] = (
            _build_derivation_subquery(definition, content.pipeline_key, column)
            for column in ("stamp", "data", "refusal")
        )
    if definition.vectors:
        columns[4:] = (
            _build_derivation_subquery(definition, definition.vectors.pipeline_key, column)
            for column in ("stamp", "data")
        )
    passage_index_hash = _build_derivation_subquery(
        definition, definition.passage_pipeline_key, "stamp"
    )
    return ", ".join([*columns, build_digest_sql(definition), passage_index_hash])


def build_digest_sql(definition: IndexDefinition) -> str:
    """Return SQL for the hash of inline content that the text hash covers only by its revision.

    It reveals an edit that left the revision unchanged. For any other content it is NULL.
    """
    content = definition.content
    return content.inline_digest_sql if content and content.revision else "NULL"


def select_contents(definition: IndexDefinition, max_characters: int) -> Statement:
    """Build a query for the key, the `StoredContent` and the `SourceText` of the bound keys."""
    stored_columns = build_stored_columns(definition, max_characters)
    return select_by_keys(definition, max_characters, [stored_columns])


def select_files(definition: IndexDefinition, max_characters: int) -> Statement:
    """Build a query for the key, the file or its path, and the `SourceText` of the bound keys."""
    assert definition.content
    return select_by_keys(definition, max_characters, [definition.content.to_sql()])


def select_by_keys(
    definition: IndexDefinition, max_characters: int, columns: list[str]
) -> Statement:
    """Build a query for the key, `columns` and the `SourceText` of each row that
    `definition.bind_keys` selects and that has no tombstone in `:surface`."""
    text_columns = definition.build_source_text_sql(max_characters)
    return Statement(
        f"SELECT {', '.join([build_key_sql(definition.key), *columns, text_columns])} "
        f"FROM {definition.from_sql} "
        f"WHERE {definition.key_condition_sql} AND {definition.not_erased_sql}"
    )


def try_fetch_rows(
    tx: Transaction,
    statement: Statement,
    definition: IndexDefinition,
    surface: str,
    keys: list[str],
) -> list[Row]:
    """Return the rows of a `statement` of this module for `keys`, or none if one row fails.

    The projector then quarantines that row, and queues the others again.
    """
    parameters = definition.bind_keys(keys) | {"surface": surface}
    return tx.try_read(lambda: tx.fetch_rows(statement, **parameters)) or []


def build_derivation_condition(definition: IndexDefinition, pipeline_key: str) -> str:
    """Return SQL that tests whether `derived` is what `pipeline_key` derived from `doc`."""
    return (
        f"derived.surface = :surface AND derived.recipe = {quote_literal(pipeline_key)} "
        f'AND derived.key = ({build_key_sql(definition.key)}) COLLATE "C"'
    )


def _build_derivation_subquery(definition: IndexDefinition, pipeline_key: str, column: str) -> str:
    return (
        f"(SELECT derived.{column} FROM sightline.derivation derived "
        f"WHERE {build_derivation_condition(definition, pipeline_key)})"
    )
