"""Documents and queries for the text engine protocol."""

from sightline.analysis.match_modes import apply_match_mode, find_stop_words
from sightline.content.source_text import PlainText
from sightline.engines.protocols import (
    Filters,
    IndexSchema,
    Scope,
    TextDocument,
    TextFieldType,
    TextQuery,
)
from sightline.search.parser import parse_query
from sightline.search.passages.query_rewrite import rewrite_for_passages


def build_chat_schema(integer_keys=True):
    return IndexSchema(integer_keys, (TextFieldType(False, False),), ("english",), (False,), ())


def build_document(key, body, time=None, scope="1"):
    return TextDocument(key, PlainText([body], "english", None), 0, 0, time, [scope])


def build_boolean_query(q, match="all", natural_language=False):
    """Return the query for `q` in English. With `natural_language`, any one word is enough."""
    query = parse_query(q, set()).query
    if natural_language:
        query = rewrite_for_passages(apply_match_mode(query, "any", set()))
        return query._replace(natural_language=True)
    if match == "all":
        return query
    return apply_match_mode(query, match, find_stop_words(query.clauses, "english", False))


def build_text_query(q, scopes=("1",), sort="relevance", **options):
    boolean_query = build_boolean_query(q, **options)
    return TextQuery(Scope((scopes,)), boolean_query, Filters(), sort, q)


def fetch_all_candidates(reader, query, count):
    """Return every candidate for `query`, read in pages of `count`."""
    candidates = []
    while True:
        page = reader.search(query, candidates[-1].sort_key if candidates else None, count)
        candidates += page
        if len(page) < count:
            return candidates
