"""Maps the values of number, date and time filters to integers, over which engines search ranges.

The ordinal of a value is signed, has 64 bits, and never falls as the value rises. Most values have
an ordinal of their own, so a bound at such a value is exact. Ordinals are a stored format.
"""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial

from sightline.engines.protocols import Bound, FilterValue, list_values
from sightline.postgres.columns import INTEGER, NUMBER_TYPES

MIN_ORDINAL, MAX_ORDINAL = -(2**63), 2**63 - 1
# These keep a number's ordinal within the 53 bits that Meilisearch stores exactly.
_SIGNIFICANT_DIGITS, _MAX_EXPONENT = 12, 330
_INFINITY: int = 2 * (2 * _MAX_EXPONENT + 2) * 10**_SIGNIFICANT_DIGITS
# Shared by the times after the year 9999. Its negation is shared by those before the year 1.
_DISTANT_TIME = 2**62
_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)


def compute_ordinals(column_type: str, filter_value: FilterValue) -> list[int]:
    """Return the ordinal of each normalized value in `filter_value`."""
    return [_compute_ordinal(column_type, value) for value in list_values(filter_value)]


def convert_to_ordinals(column_type: str, column: Sequence[FilterValue]) -> list[object]:
    """Return `column`, which has one filter's values of several documents, as ordinals."""
    convert = int if column_type == INTEGER else partial(_compute_ordinal, column_type)
    return [
        convert(value) if isinstance(value, str) else value and list(map(convert, value))
        for value in column
    ]


def compute_ordinal_range(
    column_type: str, lower: Bound | None, upper: Bound | None, is_subset: bool
) -> tuple[int, int]:
    """Return the inclusive range of the ordinals of the values from `lower` to `upper`.

    An ordinal that a bound shares with other values is included, unless `is_subset`. An empty range
    is (1, 0).
    """

    def convert_bound(bound: Bound, inward_step: int) -> int:
        ordinal = _compute_ordinal(column_type, bound.value)
        is_excluded = is_subset if _is_shared(column_type, ordinal) else not bound.is_inclusive
        return ordinal + inward_step * is_excluded

    minimum = max(convert_bound(lower, 1), MIN_ORDINAL) if lower else MIN_ORDINAL
    maximum = min(convert_bound(upper, -1), MAX_ORDINAL) if upper else MAX_ORDINAL
    return (minimum, maximum) if minimum <= maximum else (1, 0)


def _compute_ordinal(column_type: str, value: str) -> int:
    if column_type == INTEGER:
        return int(value)
    if column_type in NUMBER_TYPES:
        return _compute_number_ordinal(Decimal(value))
    return _compute_time_ordinal(f"1970-01-01 {value}" if value[2] == ":" else value)


def _is_shared(column_type: str, ordinal: int) -> bool:
    """Return whether several values of `column_type` have `ordinal`."""
    if column_type == INTEGER:
        return False
    return bool(ordinal % 2) if column_type in NUMBER_TYPES else abs(ordinal) == _DISTANT_TIME


def _compute_number_ordinal(number: Decimal) -> int:
    """Return an even ordinal if `number` has few digits, and else the odd one between two such."""
    if number.is_nan():
        return _INFINITY + 2  # as Postgres orders it
    if not number:
        return 0
    exponent = number.adjusted()
    if number.is_infinite():
        magnitude = _INFINITY
    elif abs(exponent) > _MAX_EXPONENT:
        magnitude = _INFINITY - 1 if exponent > 0 else 1
    else:
        digits = "".join(map(str, number.as_tuple().digits)).rstrip("0")
        leading_digits = digits[:_SIGNIFICANT_DIGITS].ljust(_SIGNIFICANT_DIGITS, "0")
        magnitude = 2 * int(f"{exponent + _MAX_EXPONENT}{leading_digits}")
        magnitude += len(digits) > _SIGNIFICANT_DIGITS
    return -magnitude if number.is_signed() else magnitude


def _compute_time_ordinal(value: str) -> int:
    """Return the microseconds since 1970 of `value`, which is in UTC."""
    if value.endswith(("BC", "-infinity")):
        return -_DISTANT_TIME
    try:
        return (datetime.fromisoformat(value).replace(tzinfo=UTC) - _EPOCH) // _MICROSECOND
    except ValueError:  # infinity, a year after 9999, or the time 24:00:00
        return _DISTANT_TIME
