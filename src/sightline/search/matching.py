"""Applies the match mode, the match level and `typos` to that surface's query."""

from sightline.analysis.match_modes import (
    MatchLevel,
    apply_match_mode,
    disable_typos,
    find_stop_words,
    limit_missing_words,
)
from sightline.analysis.query import BooleanQuery
from sightline.analysis.spellings import add_spellings
from sightline.config.surface import IndexDeclaration
from sightline.postgres.index_definition import IndexDefinition
from sightline.search.derived_terms import add_derived_terms
from sightline.search.passages.query_rewrite import rewrite_for_passages
from sightline.search.request import Request


def build_surface_query(
    query: BooleanQuery,
    request: Request,
    declaration: IndexDeclaration,
    definition: IndexDefinition,
) -> BooleanQuery:
    """Return `query` with each clause's role, rewritten if the surface is searched by passage."""
    if query.clauses and (
        request.match_level is MatchLevel.STRICT or not request.allows_typos(declaration)
    ):
        query = disable_typos(query)
    is_multilingual = definition.language_column is not None
    query = add_spellings(query, definition.language, is_multilingual)
    mode = request.match_mode or declaration.match
    # "all" needs stop words too, except in passages, where they would decide the citation.
    if mode != "all" or definition.has_passages:
        stop_word_indexes = find_stop_words(query.clauses, definition.language, is_multilingual)
        query = apply_match_mode(query, mode, stop_word_indexes, request.match_level)
    query = add_derived_terms(query, request.plain_text, definition)
    if definition.has_passages:
        return rewrite_for_passages(query)
    return limit_missing_words(query, request.match_level)
