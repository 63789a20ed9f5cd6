"""The SQL for a row's boost, and for its position in a declared sort.

A position is a string of hexadecimal digits, and results descend by it. So an engine sorts by one
value, whatever the sort's columns are, and the results of several surfaces are comparable. No
position is a prefix of another. Positions are a stored format.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from sightline.postgres.columns import BOOLEAN, FLOAT_TYPES, NUMBER_TYPES, TIME_TYPES, UUID, Column

# Meilisearch compares 468 characters of a string, and the time and the tiebreak follow a position.
MAX_POSITION_LENGTH = 420
MIN_BOOST, MAX_BOOST = 1e-6, 1e6
# The types that a sort accepts, besides those of text.
SORT_TYPES = (*NUMBER_TYPES, *TIME_TYPES, BOOLEAN, UUID)


@dataclass(frozen=True)
class SortColumn:
    """One column of a declared sort. The field names are stored JSON keys."""

    column: Column
    descending: bool


def build_position_sql(sort_columns: Sequence[SortColumn]) -> str:
    """Return SQL for the position of the row `doc` in the sort by `sort_columns`."""
    parts = []
    for sort_column in sort_columns:
        code = _build_code_sql(sort_column.column)
        if not sort_column.descending:
            code = f"translate({code}, '0123456789abcdef', 'fedcba9876543210')"
        parts.append(f"coalesce({code}, '0')")
    return f"left({' || '.join(parts)}, {MAX_POSITION_LENGTH})"


def build_boost_sql(column: Column) -> str:
    """Return SQL for the boost of the row `doc`, as a numeric from `MIN_BOOST` to `MAX_BOOST`."""
    boost = f"coalesce(nullif({column.to_sql()}::numeric, 'NaN'), 1)"
    return f"least(greatest({boost}, {MIN_BOOST:f}), {MAX_BOOST:.0f})"


def _build_code_sql(column: Column) -> str:
    """Return SQL for digits that ascend with `column`. The first is neither 0 nor f."""
    value = column.to_sql()
    if column.textual or column.type == UUID:
        text = f"left({column.build_normalized_sql(value)}, {MAX_POSITION_LENGTH // 2})"
        return f"'7' || encode(convert_to({text}, 'UTF8'), 'hex') || '00'"
    if column.type in TIME_TYPES:
        value = f"extract(epoch FROM {value})"
    elif column.type in FLOAT_TYPES:
        value = column.build_text_sql(value)  # A direct cast keeps only 15 digits.
    elif column.type == BOOLEAN:
        value = f"{value}::int"
    return f"sightline.encode_sort_number({value}::numeric)"
