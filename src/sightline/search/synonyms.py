"""Expands a query with synonyms. Each search looks up its own phrases in Postgres."""

from collections import deque
from collections.abc import Iterator, Sequence

from sightline.analysis.query import BooleanQuery, Clause, Term
from sightline.analysis.tokenizer import MAX_PHRASE_WORDS, tokenize
from sightline.engines.protocols import FilterCondition, Filters, Scope, TextQuery, TextReader
from sightline.postgres.index_definition import TENANT_FILTER
from sightline.postgres.search_reader import SynonymEntry

# The indexes of the clauses that each phrase of a query covers.
ClausesByPhrase = dict[str, list[int]]

_PLATFORM_TENANT = ""
# Enough to find one tenant among a thousand.
_MAX_TENANT_PROBES = 21


def list_synonym_phrases(query: BooleanQuery) -> ClausesByPhrase:
    """Return each run of words in `query` that a dictionary could contain."""
    clauses_by_phrase: ClausesByPhrase = {}
    for first_index in range(len(query.clauses)):
        for phrase, last_index in _iter_phrases(query, first_index):
            clauses_by_phrase.setdefault(phrase, []).extend(range(first_index, last_index + 1))
    return clauses_by_phrase


def find_tenants_in_scope(reader: TextReader, scope: Scope, tenants: list[str]) -> list[str]:
    """Return those of `tenants` that may have a document in `scope`.

    The synonyms of any other tenant cannot match, so they need not be loaded. It bisects `tenants`
    with engine queries, and keeps all that are undecided after `_MAX_TENANT_PROBES`.
    """
    matching: list[str] = []
    undecided = deque([tenants])
    for _ in range(_MAX_TENANT_PROBES):
        if not undecided:
            break
        subset = undecided.popleft()
        filters = Filters([FilterCondition(TENANT_FILTER, subset)])
        if not reader.search(TextQuery(scope, BooleanQuery(), filters), None, 1):
            continue
        if middle := len(subset) // 2:
            undecided += subset[:middle], subset[middle:]
        else:
            matching += subset
    return matching + [tenant for subset in undecided for tenant in subset]


def expand_synonyms(
    query: BooleanQuery, clauses_by_phrase: ClausesByPhrase, entries: Sequence[SynonymEntry]
) -> BooleanQuery:
    """Return `query` with the alternatives of `entries` added as terms.

    An alternative is added to every clause that its phrase covers, so entries may overlap.
    """
    if not entries:
        return query
    # For each clause: the tenants of each alternative.
    additions: list[dict[tuple[str, ...], set[str]]] = [{} for _ in query.clauses]
    for phrase, tenant, alternatives in entries:
        for alternative in alternatives or ():
            tokens = tuple(tokenize(alternative))
            for clause_index in clauses_by_phrase[phrase]:
                additions[clause_index].setdefault(tokens, set()).add(tenant)
    clauses = [
        Clause(terms + tuple(_build_synonym_term(*item) for item in added.items()), role)
        for (terms, role), added in zip(query.clauses, additions, strict=True)
    ]
    return query._replace(clauses=clauses)


def _iter_phrases(query: BooleanQuery, first_index: int) -> Iterator[tuple[str, int]]:
    """Yield each phrase that starts at clause `first_index`, with its last clause's index."""
    tokens: tuple[str, ...] = ()
    for last_index, clause in enumerate(query.clauses[first_index:], first_index):
        terms = clause.terms
        if len(terms) > 1 and not tokens:
            yield from ((" ".join(term.tokens), last_index) for term in terms if not term.is_quoted)
        tokens += terms[0].tokens
        if clause.is_quoted or len(terms) > 1 or len(tokens) > MAX_PHRASE_WORDS:
            return
        yield " ".join(tokens), last_index


def _build_synonym_term(tokens: tuple[str, ...], tenants: set[str]) -> Term:
    return Term(
        tokens,
        word_to_stem=tokens[0] if len(tokens) == 1 else "",
        is_synonym=True,
        tenants=() if _PLATFORM_TENANT in tenants else tuple(sorted(tenants)),
    )
