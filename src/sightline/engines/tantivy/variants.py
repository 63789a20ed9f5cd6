"""Resolves a term's expansions to its variants: the indexed words and phrases that it matches."""

from collections.abc import Container, Iterable, Iterator, Sequence
from typing import NamedTuple, assert_never

import tantivy
from tantivy import Query

from sightline.analysis.fields import TextFieldType
from sightline.analysis.query import MatchType
from sightline.config.languages import NO_STEMMING
from sightline.engines.plan import Lookup, TermExpansion, TermPlan
from sightline.engines.protocols import IndexSchema
from sightline.engines.scoring import compute_idf
from sightline.engines.tantivy import fields
from sightline.engines.tantivy.term_lookup import MAX_LISTED_COMPLETIONS, TermLookup

# Less frequent completions are matched as one set.
_MAX_SEPARATE_COMPLETIONS = 5
# A shorter prefix has too many completions to count. It is assumed to be in this share of the text.
_MIN_LISTED_PREFIX_LENGTH = 3
_SHORT_PREFIX_SHARE = 0.05


class Variant(NamedTuple):
    """One word or phrase in one field, or with no `tokens` a set of words."""

    field_type: TextFieldType
    match_type: MatchType
    tokens: tuple[str, ...]
    query: Query
    frequency: int  # documents; an upper bound for a phrase, and an estimate for a set
    idf: float  # by which `query` multiplies its BM25 score; 0 for a set, which has none
    is_restricted: bool = False  # it also needs one of some languages, or accented words


class VariantFinder:
    """Finds variants in one commit of an index. It omits those that no document has."""

    def __init__(
        self, searcher: tantivy.Searcher, schema: tantivy.Schema, index_schema: IndexSchema
    ) -> None:
        self.schema = schema
        self._searcher = searcher
        self._lookup = TermLookup(searcher, schema)
        self._fields = {type_: fields.get_text_field(type_) for type_ in index_schema.text_fields}
        counts = dict(searcher.terms_with_prefix(fields.LANGUAGE, ""))
        self._languages = sorted(counts.keys() - {fields.NO_LANGUAGE})
        self.document_count = sum(counts.values())

    def compute_idf(self, frequency: float) -> float:
        return compute_idf(round(frequency), self.document_count)

    def find_variants(self, term: TermPlan, lookups: Container[Lookup]) -> list[Variant]:
        """Return the variants of the expansions of `term` with `lookups`. They may repeat."""
        variants = [
            variant
            for expansion in term.expansions
            if expansion.lookup in lookups
            for variant in self._expand(term, expansion)
            if variant.field_type.is_title or not term.is_title_only
        ]
        if term.tenant_filter is None:
            return variants
        tenant_query = fields.match_filter(self.schema, term.tenant_filter)
        return [_restrict(variant, tenant_query) for variant in variants]

    def may_match(self, term: TermPlan) -> bool:
        """Return False for a derived word whose stem is not indexed, as most joined words are not.

        This is much cheaper than `find_variants`.
        """
        if not (term.is_derived and term.expansions[-1].lookup is Lookup.STEM):
            return True
        get_frequency, find_stem_terms = self._lookup.get_frequency, self._lookup.find_stem_terms
        return (
            any(
                get_frequency(field, indexed_term)
                for field_type, field in self._fields.items()
                for language in field_type.list_languages(self._languages)
                for word in term.expansions[-1].words
                for indexed_term in find_stem_terms(word, language)
            )
            or not term.expansions[0].is_covered_by_stem
        )

    def find_correction_sets(self, term: TermPlan, known: list[Variant]) -> list[Variant]:
        """Return, as an uncounted set for each field, the corrections that `known` lacks."""
        max_typos = term.max_edit_distance
        corrections = self._lookup.find_corrections(term.tokens[0], max_typos) if max_typos else ()
        covered = {(v.field_type, *v.tokens) for v in known if not v.is_restricted}
        return [
            self._match_set(field_type, MatchType.TYPO, words, len(words))
            for field_type in self._fields
            if not field_type.is_exact
            and (field_type.is_title or not term.is_title_only)
            and (words := [word for word, _ in corrections if (field_type, word) not in covered])
        ]

    def find_segmentation_sets(self, term: TermPlan) -> list[Variant]:
        """Return, as an uncounted set for each field, the segmentations of `term`."""
        words = term.get_words(Lookup.SEGMENTED)
        sets = []
        for field_type, field in self._fields.items() if words else ():
            phrases = self._lookup.find_segmentations(field, words)
            if phrases and (field_type.is_title or not term.is_title_only):
                query = fields.match_any_of(
                    [fields.match_phrase(self.schema, field, p) for p in phrases]
                )
                sets.append(Variant(field_type, MatchType.SYNONYM, (), query, len(phrases), 0))
        return sets

    def find_phrase(self, tokens: tuple[str, ...]) -> list[Variant]:
        """Return a variant for each field that has every one of `tokens`."""
        return [v for t in self._fields for v in self._match_phrases(t, MatchType.EXACT, [tokens])]

    def _match_set(
        self, field_type: TextFieldType, match_type: MatchType, words: Sequence[str], frequency: int
    ) -> Variant:
        query = fields.match_values(self.schema, self._fields[field_type], words)
        return Variant(field_type, match_type, (), query, frequency, 0)

    def _expand(self, term: TermPlan, expansion: TermExpansion) -> Iterator[Variant]:
        match_type, words = expansion.match_type, expansion.words
        match expansion.lookup:
            case Lookup.PHRASE:
                for field_type in self._fields:
                    variants = self._match_phrases(field_type, match_type, [words])
                    if expansion.accented_words:
                        variants = self._require_accents(variants, expansion.accented_words)
                    yield from variants
            case Lookup.STEM:
                for field_type in self._fields:
                    yield from self._match_stems(field_type, match_type, words)
            case Lookup.SEGMENTED:
                for field_type in self._fields:
                    yield from self._match_segmentations(field_type, words)
            case Lookup.PREFIX:
                for field_type in self._fields:
                    yield from self._match_prefix(field_type, words)
            case Lookup.FUZZY:
                # One lookup serves every distance, so the expansion with the largest does it.
                if expansion.edit_distance == term.max_edit_distance:
                    yield from self._match_typos(words[0], expansion.edit_distance)
            case _:
                assert_never(expansion.lookup)

    def _match_phrases(
        self, field_type: TextFieldType, match_type: MatchType, phrases: Iterable[tuple[str, ...]]
    ) -> Iterator[Variant]:
        field, get_frequency = self._fields[field_type], self._lookup.get_frequency
        for tokens in phrases:
            frequencies = [get_frequency(field, token) for token in tokens]
            if frequency := min(frequencies):
                idf = sum(map(self.compute_idf, frequencies))
                query = fields.match_phrase(self.schema, field, tokens)
                yield Variant(field_type, match_type, tokens, query, frequency, idf)

    def _match_segmentations(
        self, field_type: TextFieldType, tokens: tuple[str, ...]
    ) -> Iterator[Variant]:
        """Yield the segmentations of `tokens`, counted: most pairs of indexed parts never occur."""
        field = self._fields[field_type]
        phrases = self._lookup.find_segmentations(field, tokens)
        for variant in self._match_phrases(field_type, MatchType.SYNONYM, phrases):
            if frequency := self._lookup.count_phrase(field, variant.tokens):
                yield variant._replace(frequency=frequency)

    def _require_accents(
        self, variants: Iterable[Variant], accented_words: Sequence[str]
    ) -> Iterator[Variant]:
        """Yield `variants`, restricted to the documents that have all `accented_words`."""
        terms = [fields.SECONDARY_MARK + word for word in accented_words]
        for variant in variants:
            field = self._fields[variant.field_type]
            frequencies = [self._lookup.get_frequency(field, term) for term in terms]
            if frequency := min(variant.frequency, *frequencies):
                queries = [fields.match_values(self.schema, field, [term]) for term in terms]
                restricted = _restrict(variant, fields.match_all_of(*queries))
                yield restricted._replace(frequency=frequency, is_restricted=True)

    def _match_stems(
        self, field_type: TextFieldType, match_type: MatchType, words: Sequence[str]
    ) -> Iterator[Variant]:
        """Yield the terms with a stem of `words`, each for the languages in which it has one."""
        languages = [NO_STEMMING] if field_type.is_exact else self._languages
        languages_by_term: dict[str, set[str]] = {}
        for language in languages:
            for word in words:
                for term in self._lookup.find_stem_terms(word, language):
                    languages_by_term.setdefault(term, set()).add(language)
        phrases = [(term,) for term in sorted(languages_by_term)]
        for variant in self._match_phrases(field_type, match_type, phrases):
            term_languages = sorted(languages_by_term[variant.tokens[0]])
            if term_languages == languages:
                yield variant
            else:
                language_query = fields.match_values(self.schema, fields.LANGUAGE, term_languages)
                yield _restrict(variant, language_query)._replace(is_restricted=True)

    def _match_prefix(self, field_type: TextFieldType, words: Sequence[str]) -> Iterator[Variant]:
        """Yield every completion of the last of `words`: the least frequent as one set."""
        *leading_tokens, prefix = words
        field = self._fields[field_type]
        if leading_tokens:
            # Tantivy's phrase prefix query stops at 50 words, which hidden documents could fill.
            leading_query = fields.match_phrase(self.schema, field, leading_tokens)
            last_words = self._searcher.terms_with_prefix(field, prefix, leading_query)
            phrases = [(*leading_tokens, word) for word, _ in last_words]
            yield from self._match_phrases(field_type, MatchType.PREFIX, phrases)
            return
        frequency = 1 + int(self.document_count * _SHORT_PREFIX_SHARE)
        if len(prefix) >= _MIN_LISTED_PREFIX_LENGTH:
            completions = self._lookup.list_completions(field, prefix)
            phrases = [(word,) for word, _ in completions[:_MAX_SEPARATE_COMPLETIONS]]
            yield from self._match_phrases(field_type, MatchType.PREFIX, phrases)
            others = dict(completions[_MAX_SEPARATE_COMPLETIONS:])
            frequency = sum(others.values())
            if len(completions) < MAX_LISTED_COMPLETIONS:
                if others:
                    yield self._match_set(field_type, MatchType.PREFIX, list(others), frequency)
                return
        automaton = Query.fuzzy_term_query(self.schema, field, prefix, 0, prefix=True)
        yield Variant(field_type, MatchType.PREFIX, (), automaton, frequency, 0)

    def _match_typos(self, token: str, max_typos: int) -> Iterator[Variant]:
        corrections = self._lookup.find_corrections(token, max_typos)
        for field_type in self._fields:
            for word, match_type in () if field_type.is_exact else corrections:
                yield from self._match_phrases(field_type, match_type, [(word,)])


def _restrict(variant: Variant, filter_query: Query) -> Variant:
    return variant._replace(query=fields.match_all_of(variant.query, filter_query))
