"""The parameters of searches and suggestions: their JSON Schemas, and their parsing from a URL."""

from collections.abc import Collection
from functools import cache
from typing import Any

from pydantic.alias_generators import to_snake
from starlette.datastructures import QueryParams

from sightline.config.registry import REQUEST_PARAMETERS, UNRESERVED_PARAMETERS, Registry
from sightline.config.settings import Limits
from sightline.config.sorts import RELEVANCE
from sightline.search.arguments import split_filter_parameter
from sightline.search.request import (
    DEFAULT_FACET_LIMIT,
    DEFAULT_LIMIT,
    DEFAULT_SEMANTIC_RATIO,
    MATCH_MODES,
)
from sightline.search.suggestions.suggester import DEFAULT_SUGGESTION_LIMIT
from sightline.web.errors import validate_query_names

Schemas = dict[str, dict[str, Any]]  # by parameter name

SEARCH_PARAMETERS = (*REQUEST_PARAMETERS, *UNRESERVED_PARAMETERS)
SUGGEST_PARAMETERS = ("q", "types", "before", "after", "is", "timeZone", "limit")
_LIST_PARAMETERS = ("types", "facets", "is")
_INTEGER_PARAMETERS = ("limit", "page", "facetLimit")
_BOOLEAN_PARAMETERS = ("total", "typos")
_BOOLEANS = {"true": True, "false": False}
_MAX_INTEGER_DIGITS = 9
# The meaning of a filter's name with each suffix.
_LIST_SUFFIXES = {"": "any", ".all": "every one", ".not": "none"}
_BOUND_SUFFIXES = {".gt": "greater than", ".gte": "at least", ".lt": "less than", ".lte": "at most"}
_STRING = {"type": "string"}
_to_argument_name = cache(to_snake)


def parse_parameters(
    parameters: QueryParams, names: Collection[str], filter_names: Collection[str]
) -> dict[str, Any]:
    """Convert the query `parameters` to keyword arguments of `Sightline.search` or `suggest`.

    `names` are the route's built-in parameters. One of `filter_names` replaces that of its name.
    A malformed value stays a str, which the method rejects with its usual message.
    """
    filters = {
        name: parameters.getlist(name)
        for name in parameters
        if split_filter_parameter(name)[0] in filter_names
    }
    list_names = [name for name in _LIST_PARAMETERS if name in names]
    validate_query_names(parameters, names, [*list_names, *filter_names, *filters])
    options: dict[str, Any] = {"filters": filters}
    for name, text in parameters.items():
        if name in filters:
            continue
        value: object = text
        if name in _LIST_PARAMETERS:
            value = parameters.getlist(name)
        elif name in _BOOLEAN_PARAMETERS:
            value = _BOOLEANS.get(text, text)
        elif name in _INTEGER_PARAMETERS and len(text) <= _MAX_INTEGER_DIGITS and text.isdecimal():
            value = int(text)
        options["predicates" if name == "is" else _to_argument_name(name)] = value
    return options


def describe_filters(registry: Registry, limits: Limits) -> Schemas:
    """Return the JSON Schema of each filter in `registry`, with each suffix."""
    values = {"type": "array", "items": _STRING, "maxItems": limits.filter_values}
    schemas = {
        suffix: values | {"description": f"A filter: {quantifier} of these values."}
        for suffix, quantifier in _LIST_SUFFIXES.items()
    } | {
        suffix: _STRING | {"description": f"For a number, date or time: {comparison} this."}
        for suffix, comparison in _BOUND_SUFFIXES.items()
    }
    return {
        name + suffix: schema for name in registry.filters for suffix, schema in schemas.items()
    }


def describe_search_options(registry: Registry, limits: Limits) -> Schemas:
    """Return the JSON Schema of each built-in search parameter that `registry` has a use for."""
    ratio = {"type": "number", "minimum": 0, "maximum": 1, "default": DEFAULT_SEMANTIC_RATIO}
    parameters: list[tuple[str, str, dict[str, Any]]] = [
        (
            "q",
            'Words, "a phrase", -word, OR and operators such as before:2026-07 or in:title. '
            "If it is empty, every document matches, newest first.",
            {**_STRING, "maxLength": limits.query_characters},
        ),
        (
            "types",
            "Surfaces to search; by default, the universal ones.",
            _describe_names(registry.enabled),
        ),
        ("before", "An ISO 8601 date or time, in `timeZone` unless it has an offset.", _STRING),
        ("after", "In the same format as `before`.", _STRING),
        (
            "timeZone",
            "The IANA time zone of dates with no offset, such as Europe/Paris; UTC by default.",
            _STRING,
        ),
        ("within", "The `id` of a grouped or chunked result, to list its other matches.", _STRING),
        ("semanticRatio", "From 0, keyword search only, to 1, vector search only.", ratio),
        (
            "match",
            "Which words a result needs: `all`, `any`, or with `auto` all of one or two words and "
            "any of more. By default, each surface's own setting.",
            {**_STRING, "enum": list(MATCH_MODES)},
        ),
        (
            "typos",
            "Whether words also match with typos. By default, each surface's own setting.",
            {"type": "boolean"},
        ),
        (
            "sort",
            "The sort order. A declared sort excludes the surfaces that lack it.",
            {**_STRING, "enum": registry.sorts, "default": RELEVANCE},
        ),
        ("cursor", "`nextCursor` of the previous page.", _STRING),
        (
            "page",
            "A page number, in place of `cursor`.",
            _describe_integer(limits.max_counted_matches),
        ),
        ("limit", "The page size.", _describe_integer(limits.page_size, DEFAULT_LIMIT)),
        (
            "total",
            "Whether to add `total`, the number of results on all pages.",
            {"type": "boolean", "default": False},
        ),
    ]
    if registry.predicates:
        description = "Conditions on the user and the document, all of which must hold."
        parameters.append(("is", description, _describe_names(registry.predicates)))
    if registry.facets:
        parameters += [
            (
                "facets",
                "Filters whose values to count over all results, most frequent first.",
                _describe_names(registry.facets),
            ),
            (
                "facetPrefix",
                "Keeps the facet values whose label, or else value, has a word with this prefix.",
                {**_STRING, "maxLength": limits.value_characters},
            ),
            (
                "facetLimit",
                "The maximum number of values of each facet.",
                _describe_integer(limits.filter_values, DEFAULT_FACET_LIMIT),
            ),
        ]
    return {name: schema | {"description": text} for name, text, schema in parameters}


def describe_suggest_options(registry: Registry, limits: Limits) -> Schemas:
    """Return the JSON Schema of each built-in parameter of a request for suggestions."""
    search_options = describe_search_options(registry, limits)
    options = {name: search_options[name] for name in SUGGEST_PARAMETERS if name in search_options}
    return options | {
        "q": options["q"] | {"description": "The query as typed so far."},
        "limit": _describe_integer(limits.page_size, DEFAULT_SUGGESTION_LIMIT)
        | {"description": "The maximum number of suggestions."},
    }


def _describe_names(names: Collection[str]) -> dict[str, Any]:
    return {"type": "array", "items": _STRING | {"enum": list(names)}}


def _describe_integer(maximum: int, default: int | None = None) -> dict[str, Any]:
    schema = {"type": "integer", "minimum": 1, "maximum": maximum}
    return schema if default is None else schema | {"default": min(default, maximum)}
