"""The columns of a source, and the SQL that converts their values and keys to text.

The generated SQL is part of trigger bodies and of stored digests, so its text must not change.
"""

from collections.abc import Callable
from dataclasses import dataclass

from sightline.config.surface import StoredFormat
from sightline.postgres.statement import quote_identifier

INTEGER = "pg_catalog.int8"
TEXT = "pg_catalog.text"
BOOLEAN = "pg_catalog.bool"
UUID = "pg_catalog.uuid"
BYTES = "pg_catalog.bytea"
JSON_TYPES = ("pg_catalog.json", "pg_catalog.jsonb")
DATE = "pg_catalog.date"
TIME_OF_DAY = "pg_catalog.time"
TIMESTAMP = "pg_catalog.timestamp"
TIMESTAMPTZ = "pg_catalog.timestamptz"
FLOAT_TYPES = ("pg_catalog.float4", "pg_catalog.float8")
NUMERIC = "pg_catalog.numeric"
NUMBER_TYPES = (INTEGER, NUMERIC, *FLOAT_TYPES)
DATED_TYPES = (DATE, TIMESTAMP, TIMESTAMPTZ)
TIME_TYPES = (DATE, TIME_OF_DAY, TIMESTAMP, TIMESTAMPTZ)
RANGE_TYPES = (*NUMBER_TYPES, *TIME_TYPES)  # of the filters that accept a range
# Their text representation depends on no session setting.
_SETTING_INDEPENDENT_TYPES = (INTEGER, TEXT, BOOLEAN, UUID, NUMERIC)


@dataclass(frozen=True)
class Column:
    """A column of a source or of a watched table. The field names are stored JSON keys."""

    name: str
    type: str  # the element type, for an array; every integer type is widened to int8
    array: bool = False
    textual: bool = False  # a string or enum type

    def to_sql(self, alias: str = "doc") -> str:
        """Return the quoted reference to this column of the relation `alias`."""
        return f"{alias}.{quote_identifier(self.name)}"

    def resolve_format(self, format: StoredFormat) -> StoredFormat:
        """Return the format of this column's text, if its values are declared to have `format`."""
        return "slack_json" if format == "slack" and self.type in JSON_TYPES else format

    def build_any_condition(self, values: str, alias: str = "doc") -> str:
        """Return SQL that tests whether the column, or any element of it, is in array `values`."""
        column, any_value = self.to_sql(alias), f"ANY({values}::{self.type}[])"
        if self.array:
            return f"EXISTS (SELECT FROM unnest({column}) element WHERE element = {any_value})"
        return f"{column} = {any_value}"

    def build_text_sql(self, value: str) -> str:
        """Return SQL that converts the expression `value` to text under any session settings."""
        if self.textual or self.type in _SETTING_INDEPENDENT_TYPES:
            return f"({value})::text"
        return f"sightline.text_form(({value})::{self.type})"

    def build_normalized_sql(self, value: str) -> str:
        """Return SQL that converts `value` to a text that equal values share, such as 1.0 and 1.00.

        The SQL function sightline.normalize_value must give the same text for a type that is known
        only at run time.
        """
        if self.type == NUMERIC:
            return f"trim_scale({value})::text"
        if self.type.endswith(".citext"):
            return f"lower(({value})::text)"
        if self.type == "pg_catalog.bpchar":
            return f"rtrim(({value})::text)"
        return self.build_text_sql(value)


@dataclass(frozen=True)
class TextColumn:
    """A searchable column. The field names are stored JSON keys."""

    column: Column
    title: bool
    exact: bool
    format: StoredFormat
    substring: bool = False

    def to_sql(self) -> str:
        """Return SQL for the column as one text, with an array's elements on separate lines."""
        if self.column.array:
            # A blank line ends one element's Markdown block before the next begins.
            separator = "chr(10)" if self.format == "text" else "chr(10) || chr(10)"
            return f"array_to_string({self.column.to_sql()}, {separator})"
        return f"{self.column.to_sql()}::text"


def build_key_sql(columns: tuple[Column, ...], alias: str = "doc") -> str:
    """Return SQL for a key as text: the value of its one column, or a JSON array of several."""
    return _build_key_sql(columns, alias, Column.build_text_sql)


def build_normalized_key_sql(columns: tuple[Column, ...]) -> str:
    """Return SQL for a key as tombstones store it, which is the same text for equal values."""
    return _build_key_sql(columns, "doc", Column.build_normalized_sql)


def _build_key_sql(
    columns: tuple[Column, ...], alias: str, build_value_sql: Callable[[Column, str], str]
) -> str:
    if len(columns) == 1:
        return build_value_sql(columns[0], columns[0].to_sql(alias))
    parts = [
        column.to_sql(alias)
        if column.type == INTEGER
        else build_value_sql(column, column.to_sql(alias))
        for column in columns
    ]
    is_complete = " AND ".join(f"{column.to_sql(alias)} IS NOT NULL" for column in columns)
    return f"CASE WHEN {is_complete} THEN jsonb_build_array({', '.join(parts)})::text END"
