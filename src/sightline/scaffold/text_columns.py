"""Select the columns of a table that a draft searches, and infer their formats."""

import re
from collections.abc import Iterator

from sightline.postgres.introspection import Table, TableColumn
from sightline.scaffold import naming
from sightline.scaffold.toml_writer import TomlEntry

# A format is proposed if its pattern matches the start of every sampled value.
_PATTERNS_BY_FORMAT = {
    "prosemirror": re.compile(r'\s*\{\s*"type":\s*"doc"'),
    "lexical": re.compile(r'\s*\{\s*"root":\s*\{'),
    "quill": re.compile(r'\s*(\{\s*"ops":\s*)?\[\s*\{\s*"(insert|attributes)":'),
    "html": re.compile(r"\s*<(p|div|h[1-6]|ul|ol|blockquote)[\s>]"),
}
_EMPTY_VALUES = ("", "{}", "[]", "null")


def list_searchable_columns(table: Table) -> list[TableColumn]:
    """Return the free-text columns of `table`, without foreign keys and a key that is no title."""
    return [
        column
        for column in table.non_foreign_key_columns
        if (column.is_text or _infer_sampled_format(column))
        and naming.is_free_text(column)
        and (column not in table.key or naming.TITLE_COLUMN.fullmatch(column.normalized_name))
    ]


def is_body(column: TableColumn) -> bool:
    return bool(naming.BODY_COLUMN.fullmatch(column.normalized_name) or _infer_format(column))


def select_text_columns(table: Table) -> list[TableColumn]:
    """Return the title and the body of `table`, or every searchable column if it has no body."""
    columns = list_searchable_columns(table)
    if not any(map(is_body, columns)):
        return columns
    title = _find_title(columns)
    return [
        column
        for column in columns
        if column is title or is_body(column) or column.normalized_name == "tag"
    ]


def build_text_entries(table: Table) -> Iterator[TomlEntry]:
    """Yield the `title`, `text` and `formats` entries."""
    columns = select_text_columns(table)
    if title := _find_title(columns):
        yield TomlEntry("title", title.name)
    if body := [column.name for column in columns if column is not title]:
        omitted = [c.name for c in list_searchable_columns(table) if c not in columns]
        yield TomlEntry("text", body, f"Other text: {', '.join(omitted)}." if omitted else "")
    if formats := {column.name: name for column in columns if (name := _infer_format(column))}:
        yield TomlEntry("formats", formats)


def _find_title(columns: list[TableColumn]) -> TableColumn | None:
    titles = (c for c in columns if naming.TITLE_COLUMN.fullmatch(c.normalized_name))
    return next((column for column in titles if not column.is_array), None)


def _infer_format(column: TableColumn) -> str | None:
    if sampled_format := _infer_sampled_format(column):
        return sampled_format
    if naming.HTML_COLUMN.fullmatch(column.normalized_name):
        return "html"
    return "markdown" if naming.MARKDOWN_COLUMN.fullmatch(column.normalized_name) else None


def _infer_sampled_format(column: TableColumn) -> str | None:
    values = [value for value in column.sampled_values if value not in _EMPTY_VALUES]
    formats = (name for name, rule in _PATTERNS_BY_FORMAT.items() if all(map(rule.match, values)))
    return next(formats, None) if values else None
