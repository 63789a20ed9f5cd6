"""Writes the terms of a plan in Meilisearch's query syntax.

A plan has only folded tokens, and Meilisearch segments and folds text in its own way. So each term
is written as it was typed, or as its dictionary has it.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from sightline.analysis import markers, tokenizer
from sightline.analysis.query import ClauseRole
from sightline.analysis.segmentation import has_digit, is_code, list_segmentations
from sightline.engines.meilisearch import synonyms
from sightline.engines.meilisearch.documents import remove_invisible_characters
from sightline.engines.plan import ClausePlan, Lookup, TermPlan, ValueFilter
from sightline.engines.protocols import TextQuery

# Where Meilisearch may start another term, even inside quotes.
_TERM_BOUNDARY = re.compile(r"[a-z](?=[A-Z])|[^\w\s]+")
# Meilisearch finds no word in these, and a query with no word matches every document.
_IGNORED_CHARACTERS = "‼⁉〰〽\u0640\ufe0f "
ABSENT_WORD = "7d1f0c94e6b2a853"
_WHITESPACE_OR_QUOTES = re.compile(r'[\s"＂]+')


class Alternative(NamedTuple):
    """One way to match a clause: a word, with its typos and synonyms, or an exact phrase."""

    text: str
    is_phrase: bool
    is_prefix: bool = False
    is_synonym: bool = False
    tenant_filter: ValueFilter | None = None
    is_derived: bool = False  # a synonym that is not from a dictionary

    @property
    def max_term_count(self) -> int:
        return 1 + len(_TERM_BOUNDARY.findall(self.text))

    @property
    def max_word_count(self) -> int:
        return self.max_term_count - 1 + len(tokenizer.tokenize(self.text))

    def to_syntax(self) -> str:
        return f'"{self.text}"' if self.is_phrase else self.text


Alternatives = list[Alternative]
Tokens = tuple[str, ...]


class TermTranslator:
    """Translates the terms of `query`."""

    def __init__(self, query: TextQuery) -> None:
        self._typed_parts = tokenizer.split_words(query.typed_text)
        self._typed_tokens = tuple(tokenizer.tokenize(query.typed_text))
        # Meilisearch joins two adjacent words itself, but not a word and a phrase of digits.
        self._native_joins = {
            (word,)
            for first, second in pairwise(query.boolean_query.clauses)
            if ClauseRole.STOP_WORD not in (first.role, second.role)
            and not has_digit(word := "".join(first.terms[0].tokens + second.terms[0].tokens))
        }
        self._native_synonyms: dict[str, set[Tokens]] = {}
        # By tenant and tokens, because one tenant's spelling must not apply to another's documents.
        self._synonym_spellings: dict[tuple[str, Tokens], str] = {}
        for phrase, tenant, alternatives in query.synonym_entries:
            is_native = not tenant and synonyms.is_native(phrase, alternatives or ())
            for text in alternatives or ():
                tokens = tuple(tokenizer.tokenize(text))
                spelling = _join_parts(tokenizer.split_words(text)[1:-1])
                self._synonym_spellings.setdefault((tenant, tokens), spelling)
                if is_native:
                    self._native_synonyms.setdefault(phrase, set()).add(tokens)

    def translate_clause(self, clause: ClausePlan) -> Alternatives:
        """Return the alternatives of `clause`, except the synonyms that Meilisearch adds itself."""
        alternatives: Alternatives = []
        native_synonyms: set[Tokens] = set()
        for term in clause.terms:
            if term.is_synonym:
                if term.tokens not in (self._native_joins if term.is_derived else native_synonyms):
                    alternatives += self._translate_synonym(term)
                continue
            alternatives.append(alternative := self.translate_term(term))
            text, [token, *other_tokens] = alternative.text, term.tokens
            if not alternative.is_phrase and text in (token, token.upper(), token.capitalize()):
                native_synonyms |= self._native_synonyms.get(token, set())
            if other_tokens and (joined := term.get_words(Lookup.STEM)):  # wifi for wi-fi
                alternatives.append(_build_derived_phrase(joined[-1]))
            # Meilisearch splits a word itself, but only in two.
            if term.get_words(Lookup.SEGMENTED) and is_code("".join(term.tokens)):
                phrases = map(" ".join, list_segmentations(term.tokens))
                alternatives += map(_build_derived_phrase, phrases)
        return list(dict.fromkeys(alternatives))

    def translate_phrase(self, tokens: Tokens) -> Alternative:
        return Alternative(self._find_typed_spelling(tokens), is_phrase=True)

    def translate_accents(self, clauses: Sequence[ClausePlan]) -> list[Alternative]:
        """Return the phrases of a document that has `clauses` with the accents typed, if any."""
        content_clauses = [clause for clause in clauses if clause.role is not ClauseRole.STOP_WORD]
        terms = [term for clause in content_clauses for term in clause.terms if not term.is_synonym]
        words = [word for term in terms for word in term.expansions[0].accented_words]
        if not words or len(terms) > len(content_clauses):  # A query has no OR.
            return []
        accent_markers = [(markers.build_accent_marker(word),) for word in words]
        return list(map(self.translate_phrase, [*(term.tokens for term in terms), *accent_markers]))

    def translate_term(self, term: TermPlan) -> Alternative:
        """Return the alternative for `term`, which is not a synonym."""
        text = self._find_spelling(term)
        # A phrase in quotes has neither a stem nor a prefix.
        is_word = len(term.tokens) == 1 and any(map(term.get_words, (Lookup.STEM, Lookup.PREFIX)))
        if text == ABSENT_WORD or not is_word:
            return Alternative(text, is_phrase=True)
        return Alternative(text, is_phrase=False, is_prefix=bool(term.get_words(Lookup.PREFIX)))

    def _translate_synonym(self, term: TermPlan) -> Iterator[Alternative]:
        """Yield a phrase for each spelling of `term`, for the tenants that spell it so."""
        tenant_filter = term.tenant_filter
        tenants_by_spelling: dict[str, list[str]] = {}
        for tenant in tenant_filter.values if tenant_filter else [""]:
            spelling = self._synonym_spellings.get((tenant, term.tokens))
            spelling = spelling or self._find_spelling(term)
            tenants_by_spelling.setdefault(spelling, []).append(tenant)
        for spelling, tenants in tenants_by_spelling.items():
            restriction = tenant_filter and tenant_filter._replace(values=tuple(tenants))
            is_prefix = len(term.tokens) == 1 and bool(term.get_words(Lookup.PREFIX))
            yield Alternative(
                spelling,
                is_phrase=not is_prefix,
                is_prefix=is_prefix,
                is_synonym=True,
                tenant_filter=restriction,
                is_derived=term.is_derived,
            )

    def _find_spelling(self, term: TermPlan) -> str:
        """Return the text of `term` as it was derived or typed."""
        if term.is_derived and term.spelling:
            return _join_parts([term.spelling])
        return self._find_typed_spelling(term.tokens)

    def _find_typed_spelling(self, tokens: Tokens) -> str:
        """Return the first typed text of `tokens`, with the punctuation between them."""
        for start in range(len(self._typed_tokens)):
            if self._typed_tokens[start : (end := start + len(tokens))] == tokens:
                return _join_parts(self._typed_parts[2 * start + 1 : 2 * end])
        return _join_parts([" ".join(tokens)])


def _build_derived_phrase(text: str) -> Alternative:
    return Alternative(text, is_phrase=True, is_synonym=True, is_derived=True)


def _join_parts(parts: list[str]) -> str:
    """Return `parts` joined and without quotes, or `ABSENT_WORD` if Meilisearch ignores them."""
    text = _WHITESPACE_OR_QUOTES.sub(" ", remove_invisible_characters("".join(parts)))
    return text if text.strip(_IGNORED_CHARACTERS) else ABSENT_WORD
