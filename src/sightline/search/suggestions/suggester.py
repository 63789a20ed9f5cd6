"""Builds the suggestions for a query, from words or from an operator's values."""

from collections.abc import Callable, Iterable
from itertools import islice

from sightline.config.registry import Registry
from sightline.search.request import Request
from sightline.search.searcher import Searcher
from sightline.search.suggestions.fragments import find_value_fragment, find_word_fragment
from sightline.search.suggestions.operator_values import ValueSuggester
from sightline.search.suggestions.results import Suggestion, Suggestions
from sightline.search.suggestions.words import suggest_words

DEFAULT_SUGGESTION_LIMIT = 5


def suggest_queries(
    searcher: Searcher,
    q: str,
    request: Request,
    build_request: Callable[[str], Request],
    registry: Registry,
) -> Suggestions:
    """Return up to `request.limit` suggestions for `q`.

    Args:
        request: The result of `build_request(q)`.
        build_request: Returns the request for a query text, with the caller's other arguments.
        registry: The surfaces whose operators and predicates `q` can have.
    """
    q = q.encode(errors="replace").decode()
    clauses = request.query.clauses
    queries: Iterable[str] = ()
    degraded: list[str] = []
    if value_fragment := find_value_fragment(q, registry):
        suggester = ValueSuggester(searcher, build_request, value_fragment)
        queries, degraded = suggester.iter_queries(), suggester.degraded
    elif clauses and (word_fragment := find_word_fragment(q, registry, clauses[-1])):
        queries, degraded = suggest_words(searcher, request, word_fragment)
    queries = (query for query in queries if len(query) <= searcher.limits.query_characters)
    suggestions = list(map(Suggestion, islice(queries, request.limit)))
    return Suggestions(suggestions, list(dict.fromkeys(degraded)))
