"""Parses the bounds of a range into values of a filter's column type."""

import re
from datetime import datetime, time, tzinfo
from decimal import Decimal
from math import ceil, floor

from sightline.engines.protocols import Bound
from sightline.postgres.columns import (
    DATE,
    INTEGER,
    NUMBER_TYPES,
    TIME_OF_DAY,
    TIMESTAMPTZ,
)
from sightline.search.timestamps import (
    MICROSECONDS_PER_DAY,
    parse_period,
    round_up_to_date,
    to_naive_datetime,
)

LOWER_COMPARISONS = ("gt", "gte")
_COMPARISON_SIGNS = {">=": "gte", "<=": "lte", ">": "gt", "<": "lt"}
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d{1,3})?", re.ASCII | re.IGNORECASE)
_MIN_INTEGER, _MAX_INTEGER = -(2**63), 2**63 - 1


def split_range(text: str) -> dict[str, str]:
    """Return the bounds in `text`, such as ">25", "10..20" or "10..", by comparison.

    There are none if `text` is a single value.
    """
    for sign, comparison in _COMPARISON_SIGNS.items():
        if text.startswith(sign):
            return {comparison: text.removeprefix(sign)}
    lower, separator, upper = text.partition("..")
    bounds = {"gte": lower, "lte": upper} if separator else {}
    return {comparison: value for comparison, value in bounds.items() if value}


def parse_bound(column_type: str, comparison: str, text: str, time_zone: tzinfo) -> Bound | None:
    """Return the bound that `comparison` with `text` puts on `column_type`, or None if invalid.

    Its value is normalized, unless the type is floating-point.
    """
    text = text.strip()
    if column_type in NUMBER_TYPES:
        if not _NUMBER.fullmatch(text):
            return None
        if column_type == INTEGER:
            return _round_to_integer(comparison, Decimal(text))
        value = _trim_fraction(f"{Decimal(text) or Decimal(0):f}")
        return Bound(value, comparison.endswith("e"))
    if column_type == TIME_OF_DAY:
        return _parse_time_of_day(comparison, text)
    if (period := parse_period(text, time_zone)) is None:
        return None
    # A date stands for its whole day, which "gt" excludes and "lte" includes.
    boundary, unit = period.start if comparison in ("gte", "lt") else period.end, 1
    if column_type == DATE:
        boundary, unit = round_up_to_date(boundary, time_zone), MICROSECONDS_PER_DAY
    value_time = to_naive_datetime(boundary if comparison in LOWER_COMPARISONS else boundary - unit)
    return Bound(_format_datetime(column_type, value_time), is_inclusive=True)


def _round_to_integer(comparison: str, number: Decimal) -> Bound:
    """Return the bound in the range of int8 that admits the same integers as `number`."""
    is_lower = comparison in LOWER_COMPARISONS
    value = min(max(ceil(number) if is_lower else floor(number), _MIN_INTEGER), _MAX_INTEGER)
    is_inclusive = comparison.endswith("e") if value == number else (value > number) == is_lower
    return Bound(str(value), is_inclusive)


def _parse_time_of_day(comparison: str, text: str) -> Bound | None:
    try:
        value = time.fromisoformat(text)
    except ValueError:
        return None
    return None if value.tzinfo else Bound(_trim_fraction(str(value)), comparison.endswith("e"))


def _format_datetime(column_type: str, value: datetime) -> str:
    """Return the text that Postgres gives for the UTC `value` as a `column_type`."""
    if column_type == DATE:
        return str(value.date())
    return _trim_fraction(str(value)) + ("+00" if column_type == TIMESTAMPTZ else "")


def _trim_fraction(text: str) -> str:
    """Return `text` without trailing zeros after its decimal point."""
    return text.rstrip("0").removesuffix(".") if "." in text else text
