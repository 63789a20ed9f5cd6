"""Checks the types of the columns that a declaration sorts or boosts by."""

from sightline.errors import BadConfig
from sightline.postgres.columns import NUMBER_TYPES, TEXT, Column
from sightline.postgres.ranking_columns import SORT_TYPES

_TEXT_TYPES = (TEXT, "pg_catalog.varchar", "pg_catalog.bpchar", "pg_catalog.name")


def validate_sort_column(setting: str, column: Column) -> Column:
    """Return `column`, or raise `BadConfig` if a position cannot represent its order."""
    if column.type in (*SORT_TYPES, *_TEXT_TYPES) or column.type.endswith(".citext"):
        return column
    hint = "In 'source', convert it to a number, a boolean, a date, a time or text."
    if column.textual:  # An enum, whose order can change without any write to a row.
        hint = f"In 'source', map it to a number with CASE, or select {column.name}::text."
    raise BadConfig(
        f"{setting}: {column.name!r} has type {_format_type(column)}, which cannot be sorted by.",
        hint,
    )


def validate_boost_column(column: Column) -> Column:
    """Return `column`, or raise `BadConfig` if it is not a number."""
    if column.type not in NUMBER_TYPES:
        raise BadConfig(
            f"boost: {column.name!r} has type {_format_type(column)}, but must be a number.",
            "In 'source', compute a factor, such as CASE WHEN pinned THEN 2 END.",
        )
    return column


def _format_type(column: Column) -> str:
    return column.type.removeprefix("pg_catalog.")
