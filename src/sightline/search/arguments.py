"""Validates single arguments of a search. Each function raises `BadRequest` for a bad one."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from numbers import Real

from sightline.config.registry import Registry
from sightline.config.settings import Limits
from sightline.config.surface import COMPARISONS, FILTER_MODIFIERS
from sightline.errors import BadRequest, quote_value, suggest_name
from sightline.postgres.statement import is_storable

# Each value of NAME.all is a clause of the engine's query, and a subquery of the recheck.
_MAX_REQUIRED_VALUES = 100

FilterArguments = Mapping[str, object]


def split_filter_parameter(parameter: str) -> tuple[str, str]:
    """Return the filter name and the modifier, or "", of a `parameter` such as "price.gte"."""
    name, _, modifier = parameter.partition(".")
    return name, modifier


def check_names(
    kind: str, names: Iterable[str], declared: Collection[str], searchable: Collection[str]
) -> None:
    """Require each of `names` to be in `declared`. The hint lists only those in `searchable`."""
    for name in names:
        if name not in declared:
            hint = suggest_name(str(name), searchable)
            raise BadRequest(f"unknown {kind} {quote_value(name)}.", hint)


def check_count(name: str, value: object, maximum: int) -> None:
    if type(value) is not int or not 1 <= value <= maximum:
        raise BadRequest(
            f"{name} must be a whole number from 1 to {maximum}, not {quote_value(value)}."
        )


def check_page(page: object, cursor: str | None, limit: int, limits: Limits) -> None:
    """Require page number `page`, of `limit` results each, to start within the counted matches."""
    if cursor:
        raise BadRequest("give either page or cursor, not both.")
    if type(page) is not int or page < 1:
        raise BadRequest(f"page must be a whole number from 1, not {quote_value(page)}.")
    if (page - 1) * limit >= limits.max_counted_matches:
        raise BadRequest(
            f"page {quote_value(page)} with limit {limit} starts past "
            f"{limits.max_counted_matches} matches (limits.max_counted_matches).",
            "Narrow the search, or continue with cursor.",
        )


def check_facet_options(
    facets: tuple[str, ...], prefix: object, limit: object, limits: Limits
) -> None:
    """Validate `prefix` and `limit`, which apply to the values of each of `facets`."""
    if limit is not None:
        check_count("facetLimit", limit, limits.filter_values)
    if prefix is not None:
        if not (isinstance(prefix, str) and is_storable(prefix)):
            raise BadRequest(f"facetPrefix must be valid text, not {quote_value(prefix)}.")
        check_length("facetPrefix", prefix, limits)
    if not facets and (prefix or limit is not None):
        raise BadRequest("facetPrefix and facetLimit require facets.")


def parse_semantic_ratio(value: object) -> float:
    with suppress(ValueError, OverflowError):
        if isinstance(value, str | Real) and not isinstance(value, bool) and 0 <= float(value) <= 1:
            return abs(float(value))
    raise BadRequest(f"semanticRatio must be a number from 0 to 1, not {quote_value(value)}.")


def parse_filters(
    filters: FilterArguments, registry: Registry, searchable: Registry, limits: Limits
) -> dict[str, list[str]]:
    """Return each parameter's distinct values as sorted strings. One set to None is ignored."""
    if not isinstance(filters, Mapping):
        raise BadRequest(f"filters must map names to values, not be {quote_value(filters)}.")
    values_by_parameter = {}
    for parameter, argument in filters.items():
        name, modifier = split_filter_parameter(str(parameter))
        check_names("filter", [name], registry.filters, searchable.filters)
        if parameter != name and modifier not in FILTER_MODIFIERS:
            hint = suggest_name(parameter, [f"{name}.{item}" for item in FILTER_MODIFIERS])
            raise BadRequest(f"unknown filter {quote_value(parameter)}.", hint)
        if argument is None:
            continue
        values = to_string_list(argument)
        if len(values) > limits.filter_values:
            raise BadRequest(
                f"{parameter} has {len(values)} values; "
                f"limits.filter_values is {limits.filter_values}."
            )
        if modifier == "all" and len(values) > _MAX_REQUIRED_VALUES:
            raise BadRequest(
                f"{parameter} has {len(values)} values; it takes at most {_MAX_REQUIRED_VALUES}."
            )
        if modifier in COMPARISONS and len(values) != 1:
            raise BadRequest(f"{parameter} takes one value, not {len(values)}.")
        values_by_parameter[parameter] = sorted(
            {check_length(f"a value of {parameter}", value, limits) for value in values}
        )
    for parameter in values_by_parameter:
        if parameter.endswith((".gt", ".lt")) and f"{parameter}e" in values_by_parameter:
            raise BadRequest(f"give either {parameter} or {parameter}e, not both.")
    return values_by_parameter


def to_string_list(argument: object) -> list[str]:
    """Return one value or a collection of values as strings, with booleans in lower case."""
    if argument is None:
        return []
    is_collection = isinstance(argument, Iterable) and not isinstance(argument, str)
    values: Iterable[object] = argument if is_collection else [argument]  # type: ignore[assignment]
    return [str(value).lower() if isinstance(value, bool) else str(value) for value in values]


def check_length(description: str, value: str, limits: Limits) -> str:
    if len(value) > limits.value_characters:
        raise BadRequest(
            f"{description} is longer than {limits.value_characters} characters "
            "(limits.value_characters)."
        )
    return value
