"""Builders for OpenSearch's query DSL."""

from collections.abc import Iterable, Sequence

import orjson

from sightline.engines.opensearch import fields
from sightline.engines.opensearch.responses import Json
from sightline.engines.plan import ValueFilter

_LEAF_QUERIES = {"term", "terms", "match_phrase", "prefix", "fuzzy", "range", "span_term", "ids"}


def match_filter(value_filter: ValueFilter) -> Json:
    """Return the query for `value_filter`, in as many `terms` queries as its values need."""
    field, size = fields.get_filter_field(value_filter.field_index), fields.MAX_TERMS_PER_QUERY
    # The server need not sort sorted terms, and a cached query need not serialize them again.
    terms = sorted(map(fields.truncate_term, value_filter.values))
    batches = (orjson.dumps(terms[start : start + size]) for start in range(0, len(terms), size))
    return match_any_of([{"terms": {field: orjson.Fragment(batch)}} for batch in batches])


def match_range(field: str, minimum: int, maximum: int) -> Json:
    return {"range": {field: {"gte": minimum, "lte": maximum}}}


def match_any_term(field: str, terms: Sequence[str]) -> Json:
    return {"term": {field: terms[0]}} if len(terms) == 1 else {"terms": {field: terms}}


def match_any_of(queries: Sequence[Json]) -> Json:
    if len(queries) < 2:
        # An empty `bool` would match everything.
        return queries[0] if queries else {"match_none": {}}
    return {"bool": {"should": queries, "minimum_should_match": 1}}


def match_all_of(*queries: Json) -> Json:
    return {"bool": {"filter": queries}}


def match_phrase(field: str, terms: Iterable[str], **options: float) -> Json:
    terms = list(map(fields.truncate_term, terms))
    if len(terms) == 1:
        return match_any_term(field, terms)
    return {"match_phrase": {field: {"query": " ".join(terms), **options}}}


def score_term(field: str, term: str, boost: float) -> Json:
    return {"term": {field: {"value": term, "boost": boost}}}


def build_dis_max(queries: Sequence[Json]) -> Json:
    return queries[0] if len(queries) == 1 else {"dis_max": {"queries": queries}}


def build_constant_score(score: float, query: Json) -> Json:
    return {"constant_score": {"filter": query, "boost": score}}


def sum_scores(*queries: Json) -> Json:
    """Return a query that requires all of `queries`, and adds their scores."""
    return {"bool": {"must": queries}}


def add_boosts(query: Json, boosts: Sequence[Json]) -> Json:
    """Return `query` with the score of each matching query in `boosts` added."""
    return {"bool": {"must": query, "should": boosts}} if boosts else query


def multiply_scores(query: Json, functions: Sequence[Json]) -> Json:
    """Return `query` with its scores multiplied by each of `functions` that applies."""
    return {"function_score": {"query": query, "functions": functions}}


def count_clauses(query: object) -> int:
    """Return an upper bound on the clauses of `query` that count toward Lucene's limit."""
    count, pending = 0, [query]
    while pending:
        node = pending.pop()
        if isinstance(node, dict):
            if not _LEAF_QUERIES.isdisjoint(node):
                count += 1
            elif phrase_prefix := node.get("match_phrase_prefix"):
                count += sum(len(options["query"].split()) for options in phrase_prefix.values())
            else:
                pending += node.values()
        elif isinstance(node, (list, tuple)):
            pending += node
    return count
