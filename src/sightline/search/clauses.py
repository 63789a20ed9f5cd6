"""Builds the terms and clauses of a query from the pieces of text that the parser finds."""

import re
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from sightline.analysis import links, subwords, tokenizer
from sightline.analysis.markers import AMPERSAND_WORD
from sightline.analysis.query import Clause, Term
from sightline.analysis.typos import MAX_FUZZY_TERMS, get_max_typos

# Punctuation that joins the words around it into one compound. A comma or a bracket does not.
_JOINING_PUNCTUATION = re.compile(
    rf"(?!\.\.)[-‐‑_./\\:@#=?&+~%>．＿－／：＠{tokenizer.APOSTROPHES}]+"
)
_WILDCARDS = ("*", "＊")
_AMPERSAND = re.compile("[&＆]")


class TextToken(NamedTuple):
    text: str
    quoted: bool = False
    negated: bool = False


def build_clauses(alternatives: list[list[TextToken]]) -> list[Clause]:
    """Return a clause for each list of `alternatives`. The query's last term may be a prefix."""
    clause_tokens = [
        group
        for texts in alternatives
        for group in (
            [texts]
            if len(texts) > 1 or texts[0].quoted or links.is_link(texts[0].text)
            else _split_compounds(texts[0].text)
        )
    ]
    clauses = []
    fuzzy_count = 0
    for index, texts in enumerate(clause_tokens, 1):
        terms = []
        for text in texts:
            term = build_term(text)
            fuzzy_count += bool(term.max_typos)
            terms.append(term._replace(max_typos=0) if fuzzy_count > MAX_FUZZY_TERMS else term)
        if index == len(clause_tokens) and _can_be_prefix(texts[-1]):
            terms[-1] = terms[-1]._replace(is_prefix=True)
        for text, term in zip(texts, terms.copy(), strict=True):
            if len(term.tokens) > 1:
                terms += _iter_rewritten_terms(text, term)
        clauses.append(Clause(tuple(dict.fromkeys(terms))))
    return clauses


def _split_compounds(text: str) -> Iterator[list[TextToken]]:
    """Split `text`, which has no whitespace, into runs whose words must be adjacent."""
    pieces = tokenizer.split_words(text)
    ends = list(accumulate(map(len, pieces)))
    breaks = tokenizer.find_dictionary_breaks(text)
    start = ends[0]
    for index in range(1, len(pieces), 2):
        word, gap, following = (*pieces[index : index + 3], "")[:3]
        is_unspaced_pair = (
            not gap and tokenizer.is_unspaced(word) and tokenizer.is_unspaced(following)
        )
        if not (
            following
            and (
                _JOINING_PUNCTUATION.fullmatch(gap)
                or (is_unspaced_pair and ends[index] not in breaks)
            )
        ):
            has_wildcard = gap.startswith(_WILDCARDS) and not following
            yield [TextToken(text[start : ends[index] + has_wildcard])]
            start = ends[index + 1]


def build_term(text: TextToken) -> Term:
    """Return the term for `text`, which is a prefix if * follows its last word."""
    term = _build_complete_term(text)
    if not text.text.isascii() or "'" in text.text or "`" in text.text:
        term = term._replace(spelling=tokenizer.normalize_text(text.text))
    if text.text.endswith(_WILDCARDS) and _can_be_prefix(text):
        return term._replace(is_prefix=True, has_wildcard=True, max_typos=0)
    return term


def _build_complete_term(text: TextToken) -> Term:
    """Return the term for the words of `text`. Only a single unquoted word can have typos."""
    pieces = tokenizer.split_words(text.text)
    tokens = tuple(map(tokenizer.fold_word, pieces[1::2]))
    if text.quoted:
        return Term(tokens, is_quoted=True)
    if len(tokens) > 1:
        return Term(tokens, word_to_stem=subwords.join_compound("".join(pieces[1:-1])))
    return Term(
        tokens, word_to_stem=tokenizer.normalize_word(pieces[1]), max_typos=get_max_typos(tokens[0])
    )


def _iter_rewritten_terms(text: TextToken, term: Term) -> Iterator[Term]:
    """Yield the other forms of the phrase `term`: a link's, or those with "and" for each &."""
    phrases = []
    if links.is_link(text.text):
        phrases = [] if text.quoted else links.list_link_forms(text.text)
    elif _AMPERSAND.search(text.text):
        phrases = [tuple(tokenizer.tokenize(_AMPERSAND.sub(f" {AMPERSAND_WORD} ", text.text)))]
    for tokens in phrases:
        if len(tokens) > 1 and tokens != term.tokens:
            yield Term(tokens, is_quoted=term.is_quoted, is_synonym=True, is_derived=True)


def _can_be_prefix(text: TextToken) -> bool:
    """Return whether the last word of `text` may be incomplete."""
    *_, gap, last, _ = tokenizer.split_words(text.text)
    is_contraction = len(last) < 3 and gap.endswith(tuple(tokenizer.APOSTROPHES))
    return not (text.quoted or is_contraction or tokenizer.is_unspaced(last)) and last[0].isalnum()
