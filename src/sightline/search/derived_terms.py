"""Adds to a surface's query the matches that ignore spacing, and the phrases that rank first.

    Typed               Also matches
    icecream            ice cream                    as a typo does: see `analysis.segmentation`
    ice cream           icecream, for both clauses   as a typo does
    (202) 555-0143      2025550143, 202.555.0143     always
    health and safety   health & safety              always, even if "and" is required
    207733              8841207733                   in a `substring` column
    example.net/faq     [guide](https://example.net/faq)

Each depends on the query and the declaration alone, and ranks as a synonym does.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

from sightline.analysis import markers
from sightline.analysis.query import BooleanQuery, Clause, ClauseRole, Term
from sightline.analysis.segmentation import Tokens, has_digit, is_code, list_dotted_numbers
from sightline.analysis.typos import MAX_FUZZY_TERMS, supports_typos
from sightline.engines.plan import MAX_CLAUSE_REPEATS
from sightline.postgres.index_definition import IndexDefinition

# A code has up to `MAX_SEGMENTATIONS`, and OpenSearch accepts about 1,000 phrases in a query.
_MAX_SEGMENTED_CODES = 6
_MIN_JOINED_WORD_LENGTH = 4
_AMPERSAND_TOKENS = (markers.AMPERSAND_WORD,)


def add_derived_terms(query: BooleanQuery, text: str, definition: IndexDefinition) -> BooleanQuery:
    """Return `query`, typed as `text`, with its derived terms. Its roles must be set."""
    if not query.clauses:
        return query
    # The repeats of a clause share their terms, so that later steps still recognize them.
    terms_by_clause = {clause: list(clause.terms) for clause in query.clauses}
    if len(query.clauses) <= MAX_FUZZY_TERMS:
        _add_spacing_variants(query, terms_by_clause, text)
    has_substrings = any(column.substring for column in definition.texts)
    has_links = any(column.format != "text" for column in definition.texts)
    if has_substrings or has_links:
        for clause, terms in terms_by_clause.items():
            if clause.role is not ClauseRole.STOP_WORD:
                terms += dict.fromkeys(_iter_marker_terms(terms, has_substrings, has_links))
    return query._replace(
        clauses=[Clause(tuple(terms_by_clause[clause]), clause.role) for clause in query.clauses],
        preferred_phrases=_list_preferred_phrases(query.clauses, text, definition.has_title),
    )


def _add_spacing_variants(
    query: BooleanQuery, terms_by_clause: dict[Clause, list[Term]], text: str
) -> None:
    """Let the terms of `terms_by_clause` be split, and append those that join several clauses."""
    has_digits = has_digit(text)
    dotted_numbers = list_dotted_numbers(text) if has_digits else set()
    has_repeats = len(terms_by_clause) < len(query.clauses)
    code_budget = _MAX_SEGMENTED_CODES // (MAX_CLAUSE_REPEATS if has_repeats else 1)
    for terms in terms_by_clause.values():
        for index, term in enumerate(terms):
            if term.max_typos:
                terms[index] = term._replace(can_split=True)
            elif has_digits and code_budget and _can_regroup(term, dotted_numbers):
                terms[index] = term._replace(can_split=True)
                code_budget -= 1
    if len(query.clauses) == 1:
        return
    words = list(map(_get_joinable_term, query.clauses))
    joined_terms = dict(_iter_joined_words(words, query.allows_typos))
    for indexes, term in _iter_joined_codes(words) if has_digits else ():
        if term.can_split and len(indexes) <= code_budget:
            code_budget -= len(indexes)
            joined_terms[indexes] = term
        else:
            joined_terms.setdefault(indexes, term._replace(can_split=False))
    for indexes, term in (*joined_terms.items(), *_iter_ampersand_phrases(words)):
        for clause in map(query.clauses.__getitem__, indexes):
            if clause.role is not ClauseRole.STOP_WORD and term not in terms_by_clause[clause]:
                terms_by_clause[clause].append(term)


def _can_regroup(term: Term, dotted_numbers: set[Tokens]) -> bool:
    """Return whether `term` is a code. In 1.2.34 and `dotted_numbers`, separators matter."""
    return (
        is_code("".join(term.tokens))
        and not (term.is_quoted or term.is_synonym or term.tokens in dotted_numbers)
        and all(len(token) > 1 for token in term.tokens[1:])
    )


def _get_typed_term(clause: Clause) -> Term | None:
    """Return the term of `clause` as it was typed, or None if OR joins several."""
    return clause.terms[0] if all(term.is_synonym for term in clause.terms[1:]) else None


def _get_joinable_term(clause: Clause) -> Term | None:
    term = _get_typed_term(clause)
    return None if term is None or term.is_quoted or term.has_wildcard else term


def _iter_joined_words(
    words: Sequence[Term | None], allows_typos: bool
) -> Iterator[tuple[range, Term]]:
    """Yield the indexes of each two adjacent `words` that can be one, and the term for that."""
    for index, (first, second) in enumerate(pairwise(words)):
        if not (first and second):
            continue
        token = "".join(first.tokens + second.tokens)
        if is_code(token):
            yield range(index, index + 2), _build_derived_term((token,), token)
        elif (
            allows_typos
            and len(first.tokens) == len(second.tokens) == 1
            and len(token) >= _MIN_JOINED_WORD_LENGTH
            and supports_typos(first.tokens[0])
            and supports_typos(second.tokens[0])
        ):
            word = first.word_to_stem + second.word_to_stem
            yield range(index, index + 2), _build_derived_term((token,), word)


def _iter_joined_codes(words: Sequence[Term | None]) -> Iterator[tuple[range, Term]]:
    """Yield the indexes of each run of `words` with digits, and the term that joins them.

    The first of a run may be a country code that a document lacks, so the rest are joined too.
    """
    texts = ["".join(term.tokens) if term else "" for term in words]
    end = 0
    for is_number, run in groupby(texts, has_digit):
        start, end = end, end + len(list(run))
        for first in (start, start + 1) if is_number else ():
            if end - first > 1 and is_code(code := "".join(texts[first:end])):
                term = _build_derived_term((code,), code)
                yield range(first, end), term._replace(can_split=first == start)


def _iter_ampersand_phrases(words: Sequence[Term | None]) -> Iterator[tuple[range, Term]]:
    """Yield the index of each "and", and the phrase of its neighbors. An & is not indexed."""
    for index, term in enumerate(words[1:-1], 1):
        if term and term.tokens == _AMPERSAND_TOKENS:
            before, after = words[index - 1], words[index + 1]
            if before and after:
                phrase = _build_derived_term((before.tokens[-1], after.tokens[0]))
                yield range(index, index + 1), phrase._replace(is_prefix=after.is_prefix)


def _iter_marker_terms(terms: list[Term], has_substrings: bool, has_links: bool) -> Iterator[Term]:
    """Yield the terms that find `terms` inside a `substring` column, or as the target of a link."""
    for term in terms:
        if term.is_quoted or (term.is_synonym and not term.is_derived):
            continue
        if has_substrings and (trigrams := markers.list_trigram_markers("".join(term.tokens))):
            yield _build_derived_term(tuple(trigrams))
        if has_links and len(term.tokens) > 1:
            yield _build_derived_term((markers.build_link_marker(term.tokens),))


def _build_derived_term(tokens: tuple[str, ...], word_to_stem: str = "") -> Term:
    return Term(tokens, word_to_stem, is_synonym=True, is_derived=True)


def _list_preferred_phrases(
    clauses: Sequence[Clause], text: str, has_title: bool
) -> list[tuple[str, ...]]:
    """Return the markers of the tags in `text` or else of its title, then its content words."""
    preferred = markers.list_tag_markers(text)
    if has_title and not preferred:
        preferred = [markers.build_title_marker(text)]
    if not (preferred and all(map(_get_typed_term, clauses))):
        return []
    phrases = [c.terms[0].tokens for c in clauses if c.role is not ClauseRole.STOP_WORD]
    inner_phrases = filter(_AMPERSAND_TOKENS.__ne__, phrases[1:-1])
    marker_phrases = [(marker,) for marker in preferred]
    return list(dict.fromkeys([*marker_phrases, phrases[0], *inner_phrases, phrases[-1]]))
