"""Adds to a query the other spellings of its terms, and its words without their clitics.

    Typed           Also matches        In quotes and exclusions
    Köln, Koeln     Koeln, Köln         yes
    りんご, 预算    リンゴ, 預算        yes
    l'école         école               no
    예산에서        예산                no

They are terms of the query, and not folded into the index, so they rank below the spelling typed.
Each depends on the query and the declared language alone.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from sightline.analysis import clitics, korean, scripts
from sightline.analysis.query import BooleanQuery, Clause, Term
from sightline.analysis.tokenizer import tokenize

# A contraction that is shorter would start too many unrelated words: poe, pö.
_MIN_CONTRACTED_PREFIX_LENGTH = 4
# Of a whole query. OpenSearch rejects a query of about 1,000 phrases.
MAX_SPELLINGS = 64


def add_spellings(query: BooleanQuery, language: str, is_multilingual: bool) -> BooleanQuery:
    """Return `query` with its derived terms on a surface in `language`.

    If `is_multilingual`, a document can be in any other language too.
    """
    terms = [*query.excluded, *[term for clause in query.clauses for term in clause.terms]]
    if not (
        is_multilingual or language in scripts.DIGRAPH_LETTERS or any(t.spelling for t in terms)
    ):
        return query
    remaining_count = MAX_SPELLINGS

    def extend_terms(terms: Sequence[Term], strips_clitics: bool) -> tuple[Term, ...]:
        nonlocal remaining_count
        typed_terms = [term for term in terms if not term.is_synonym]
        candidates = (
            derived_term._replace(is_quoted=term.is_quoted)
            for term in typed_terms
            for derived_term in chain(
                _iter_respelled_terms(term, language, is_multilingual),
                _iter_host_terms(term, language) if strips_clitics and not term.is_quoted else (),
            )
        )
        derived_terms = list(islice(_drop_repeats(candidates, typed_terms), remaining_count))
        remaining_count -= len(derived_terms)
        return (*terms, *derived_terms)

    return query._replace(
        excluded=extend_terms(query.excluded, strips_clitics=False),
        clauses=[Clause(extend_terms(terms, True), role) for terms, role in query.clauses],
    )


def _iter_respelled_terms(term: Term, language: str, is_multilingual: bool) -> Iterator[Term]:
    """Yield a term for each other spelling of `term`."""
    text, has_stem = term.spelling or " ".join(term.tokens), bool(term.word_to_stem)
    own_letters = scripts.DIGRAPH_LETTERS.get(language, "")
    for spelling in scripts.iter_digraph_contractions(text, own_letters):
        is_prefix = term.is_prefix and len(spelling) >= _MIN_CONTRACTED_PREFIX_LENGTH
        yield _build_term(spelling, has_stem, is_prefix)
    if is_multilingual and scripts.DIGRAPH.search(text):
        # With no stem or prefix, only the accented word matches, so "blue" does not find "blu".
        for letters in scripts.DIGRAPH_LETTERS.values():
            yield from map(_build_term, scripts.iter_digraph_contractions(text, letters))
    if text.isascii():
        return
    if (expanded := scripts.expand_digraphs(text)) != text:
        unaccented = " ".join(tokenize(expanded))
        yield _build_term(unaccented, has_stem, term.is_prefix)
    for spelling in (*scripts.iter_kana_spellings(text), *scripts.iter_han_spellings(text)):
        if spelling != text:
            yield _build_term(spelling)


def _iter_host_terms(term: Term, language: str) -> Iterator[Term]:
    """Yield a term for each word that remains of `term` without its clitics."""
    if not (text := term.spelling):
        return
    if host := clitics.strip_elision(text):
        yield _build_term(host, has_stem=True, is_prefix=term.is_prefix)
    elif language == "turkish" and (host := clitics.strip_turkish_suffix(text)):
        yield _build_term(host, has_stem=True)
    if len(term.tokens) == 1:
        yield from (_build_term(host, has_stem=True) for host in clitics.strip_proclitics(text))
    elif not text.isascii():
        yield from map(_build_term, korean.strip_korean_particles(text))


def _build_term(spelling: str, has_stem: bool = False, is_prefix: bool = False) -> Term:
    tokens = tuple(tokenize(spelling))
    word_to_stem = spelling if has_stem and len(tokens) == 1 else ""
    return Term(
        tokens, word_to_stem, is_prefix, is_synonym=True, is_derived=True, spelling=spelling
    )


def _drop_repeats(derived_terms: Iterable[Term], typed_terms: Sequence[Term]) -> Iterator[Term]:
    """Yield the first of `derived_terms` with each spelling, unless its tokens were typed."""
    spellings: set[str] = set()
    typed_tokens = {term.tokens for term in typed_terms}
    for term in derived_terms:
        if term.tokens and term.tokens not in typed_tokens and term.spelling not in spellings:
            spellings.add(term.spelling)
            yield term
