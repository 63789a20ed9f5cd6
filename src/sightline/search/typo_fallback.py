"""`MatchLevel.LOOSE`, for a query that found nothing: more typos, and a prefix on any word."""

from dataclasses import replace

from sightline.analysis.query import Term
from sightline.analysis.token_filters import is_stop_word
from sightline.analysis.typos import MAX_FUZZY_TERMS, get_max_typos, supports_typos
from sightline.search.request import Request
from sightline.search.surface import BoundSurface

# On these, the loose level adds only the prefixes.
_ENGINES_WITHOUT_LOOSE_TYPOS = ("postgres_fts", "meilisearch")


def supports_loose_typos(surface: BoundSurface) -> bool:
    """Return whether the engine of `surface` has the loose limits."""
    return surface.definition.endpoint.engine not in _ENGINES_WITHOUT_LOOSE_TYPOS


def loosen_typos(request: Request) -> Request | None:
    """Return `request` at the loose level, or None if that would change nothing."""
    clauses = list(request.query.clauses)
    if not request.surfaces or sum(len(clause.terms) for clause in clauses) > MAX_FUZZY_TERMS:
        return None
    languages = {surface.language for surface in request.surfaces}

    def loosen_term(term: Term) -> Term:
        if term.is_quoted or term.has_wildcard or len(term.tokens) > 1:
            return term
        if any(is_stop_word(term, language) for language in languages):
            return term
        return term._replace(
            max_typos=get_max_typos(term.tokens[0], is_loose=True),
            is_prefix=term.is_prefix or supports_typos(term.tokens[0]),
        )

    loosened = [clause._replace(terms=tuple(map(loosen_term, clause.terms))) for clause in clauses]
    if loosened == clauses:
        return None
    return replace(request, query=request.query._replace(clauses=loosened))
