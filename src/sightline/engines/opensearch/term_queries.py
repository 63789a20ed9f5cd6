"""Translates a term's expansions into OpenSearch queries.

Prefix and fuzzy queries have no limit on the words they match. With a limit, hidden documents
would affect what a user finds.
"""

from collections.abc import Iterable, Sequence
from typing import assert_never

from sightline.analysis.fields import build_accent_term
from sightline.analysis.segmentation import list_segmentations
from sightline.engines.opensearch import dsl, fields
from sightline.engines.opensearch.fields import ALL, FieldGroup
from sightline.engines.opensearch.responses import Json
from sightline.engines.plan import Lookup, TermExpansion, TermPlan, ValueFilter
from sightline.engines.protocols import IndexSchema

_UNLIMITED_EXPANSIONS = 2**31 - 1


class TermQueryBuilder:
    """With `expands_typos`, the server rewrites a fuzzy query to a clause for each word it matches.

    It then builds the query's automaton once instead of once per segment, but it rejects a query
    that has too many such words.
    """

    def __init__(self, index_schema: IndexSchema, expands_typos: bool) -> None:
        self._fuzzy_rewrite = "constant_score_boolean" if expands_typos else "constant_score"
        self._languages = index_schema.stem_languages

    def match_expansion(self, expansion: TermExpansion, group: FieldGroup = ALL) -> Json:
        """Return the query for `expansion` in the fields of `group`."""
        match expansion.lookup:
            case Lookup.PHRASE:
                query = dsl.match_phrase(group.tokens, expansion.words)
                accent_queries = [
                    dsl.match_phrase(group.stems, [build_accent_term(word)])
                    for word in expansion.accented_words
                ]
                return dsl.match_all_of(query, *accent_queries) if accent_queries else query
            case Lookup.STEM:
                return dsl.match_any_term(group.stems, self.list_stems(expansion.words))
            case Lookup.SEGMENTED:
                phrases = list_segmentations(expansion.words)
                return dsl.match_any_of([dsl.match_phrase(group.tokens, p) for p in phrases])
            case Lookup.PREFIX:
                return _match_prefix(expansion.words, group)
            case Lookup.FUZZY:
                # The default rewrite keeps only 50 words.
                options = {"fuzziness": expansion.edit_distance, "rewrite": self._fuzzy_rewrite}
                return {"fuzzy": {group.typo_candidates: {"value": expansion.words[0], **options}}}
            case _:
                assert_never(expansion.lookup)

    def match_terms(self, terms: Iterable[TermPlan], group: FieldGroup = ALL) -> Json:
        """Return a query for any expansion of any of `terms`, with as few clauses as possible."""
        by_tenant_filter: dict[ValueFilter | None, list[TermPlan]] = {}
        for term in terms:
            by_tenant_filter.setdefault(term.tenant_filter, []).append(term)
        queries = []
        for tenant_filter, tenant_terms in by_tenant_filter.items():
            query = self._match_any_expansion(tenant_terms, group)
            if tenant_filter:
                query = dsl.match_all_of(query, dsl.match_filter(tenant_filter))
            queries.append(query)
        return dsl.match_any_of(queries)

    def list_stems(self, words: Iterable[str]) -> list[str]:
        """Return the stem terms of `words` in every language of the index."""
        return sorted(
            {fields.build_stem_term(w, language) for w in words for language in self._languages}
        )

    def _match_any_expansion(self, terms: list[TermPlan], group: FieldGroup) -> Json:
        """Merge the stems of `terms` into one clause, and omit expansions that others include."""
        stems = self.list_stems(word for term in terms for word in term.get_words(Lookup.STEM))
        queries: list[Json] = [dsl.match_any_term(group.stems, stems)] if stems else []
        queries += [
            self.match_expansion(expansion, group)
            for term in terms
            for expansion in term.expansions
            if expansion.lookup is not Lookup.STEM
            and not expansion.is_covered_by_stem
            and expansion.edit_distance in (0, term.max_edit_distance)
        ]
        return dsl.match_any_of(queries)


def _match_prefix(tokens: Sequence[str], group: FieldGroup) -> Json:
    """Return a phrase query for `tokens`, of which the last is a prefix."""
    *leading_tokens, prefix = map(fields.truncate_term, tokens)
    if len(prefix) > fields.EDGE_NGRAM_LENGTH:
        if not leading_tokens:
            return {"prefix": {group.tokens: {"value": prefix, "rewrite": "constant_score"}}}
        phrase = " ".join([*leading_tokens, prefix])
        options = {"query": phrase, "max_expansions": _UNLIMITED_EXPANSIONS}
        return {"match_phrase_prefix": {group.tokens: options}}
    if not leading_tokens:
        return {"term": {group.edge_ngrams: prefix}}
    ngram_span = {"query": {"span_term": {group.edge_ngrams: prefix}}, "field": group.tokens}
    spans: list[Json] = [{"span_term": {group.tokens: token}} for token in leading_tokens]
    spans.append({"span_field_masking": ngram_span})
    return {"span_near": {"clauses": spans, "slop": 0, "in_order": True}}
