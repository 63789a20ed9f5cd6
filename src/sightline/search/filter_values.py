"""Normalizes the values of filters, and reports those that no searched surface accepts."""

import re

from sightline.config.surface import COMPARISONS
from sightline.errors import BadRequest, quote_value
from sightline.postgres import columns
from sightline.postgres.columns import Column
from sightline.search.arguments import split_filter_parameter
from sightline.search.request import Request

# By column type: values that are valid and normalized, so that Postgres need not parse them.
_NORMALIZED_VALUE_PATTERNS = {
    columns.INTEGER: re.compile("0|-?[1-9][0-9]{0,17}"),
    columns.BOOLEAN: re.compile("true|false"),
    columns.TEXT: re.compile("[^\0\ud800-\udfff]*"),
    columns.UUID: re.compile("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"),
}
_TYPE_DESCRIPTIONS = {
    **dict.fromkeys(columns.NUMBER_TYPES, "a number"),
    columns.INTEGER: "an integer",
    columns.BOOLEAN: "true or false",
    columns.TEXT: "valid text",
    columns.UUID: "a UUID",
    columns.DATE: "a date",
    columns.TIME_OF_DAY: "a time of day",
    columns.TIMESTAMP: "a date or a timestamp",
    columns.TIMESTAMPTZ: "a date or a timestamp",
}


def are_normalized(column: Column, values: list[str]) -> bool:
    """Return whether each of `values` is certainly the indexed text of a value of `column`."""
    pattern = _NORMALIZED_VALUE_PATTERNS.get(column.type)
    return all(pattern and pattern.fullmatch(value) for value in values)


class InvalidValues:
    """Collects the filter values of `request` that surfaces reject. Thread-safe.

    One filter may have a different type on each surface, so a value is an error only once every
    searched surface with that filter has rejected it.
    """

    def __init__(self, request: Request) -> None:
        self._request = request
        self._surfaces_by_argument: dict[tuple[str, str], set[str]] = {}

    def record_rejection(self, surface: str, column: Column, parameter: str, value: str) -> None:
        """Record that `value` of `parameter` does not suit `column` of `surface`.

        Raises:
            BadRequest: No other surface can accept it.
        """
        rejecting = self._surfaces_by_argument.setdefault((parameter, value), set())
        rejecting.add(surface)
        name = split_filter_parameter(parameter)[0]
        if all(item.name in rejecting for item in self._request.surfaces if name in item.filters):
            raise _build_error(column, parameter, value)


def _build_error(column: Column, parameter: str, value: str) -> BadRequest:
    name, modifier = split_filter_parameter(parameter)
    type_name = column.type.removeprefix("pg_catalog.")
    if modifier in COMPARISONS and column.type not in columns.RANGE_TYPES:
        return BadRequest(
            f"{parameter}: a range needs a number, date or time, but {name} has type {type_name}."
        )
    description = _TYPE_DESCRIPTIONS.get(column.type, f"a value of type {type_name}")
    hint = None
    if "," in value and modifier not in COMPARISONS:
        hint = f"Give each value separately, as in {parameter}=1&{parameter}=2."
    return BadRequest(f"{parameter} must be {description}, not {quote_value(value)}.", hint)
