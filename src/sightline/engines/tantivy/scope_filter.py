"""Restricts a search to a user's scopes, by a pre-filter or a post-filter, whichever is cheaper.

The pre-filter query reads the postings of every scope, which takes milliseconds for thousands of
scopes. The post-filter reads the scope of the top matches from a fast field. It is much cheaper if
enough of those matches are in scope.
"""

from functools import cached_property
from itertools import compress
from typing import NamedTuple

import tantivy
from tantivy import DocAddress, Query

from sightline.engines.plan import build_scope_filters
from sightline.engines.protocols import IndexSchema, Scope
from sightline.engines.tantivy import fields

_SAMPLED_SCOPES = 16
_MAX_UNDERESTIMATE = 16
# In units of scoring one posting, measured at a million documents.
_COST_PER_SCOPE = 150
_COST_PER_POST_FILTER = 28


class CostEstimate(NamedTuple):
    """The estimated size of a query, before the scope is applied."""

    match_count: int
    # What the pre-filter can save. It saves nothing on a union, which is evaluated eagerly.
    skippable_cost: int = 0


class ScopeFilter:
    """Both filters for one `Scope`. A reader caches it across searches."""

    def __init__(self, scope: Scope, index_schema: IndexSchema, schema: tantivy.Schema) -> None:
        self._schema = schema
        self._filters = build_scope_filters(scope)
        self._scope_count = sum(len(values) for _, values in self._filters)
        self._can_post_filter = not any(index_schema.scope_is_array[i] for i, _ in self._filters)
        self._selectivity: float | None = None

    @cached_property
    def query(self) -> Query:
        """The pre-filter."""
        return fields.match_any_of([fields.match_filter(self._schema, f) for f in self._filters])

    def estimate_post_filter_size(
        self, searcher: tantivy.Searcher, limit: int, estimate: CostEstimate
    ) -> int:
        """Return how many matches to post-filter for `limit` to pass; 0 if `query` is cheaper."""
        if not self._can_post_filter:
            return 0
        selectivity = self.estimate_selectivity(searcher)
        # Matches cluster by scope, so a lower selectivity needs a larger margin.
        size = int(limit * (2 - selectivity) / selectivity)
        # The pre-filter also scores the matches that are in scope, so only the rest cost extra.
        cost = estimate.skippable_cost * (1 - selectivity)
        cost += min(size, estimate.match_count) * _COST_PER_POST_FILTER
        # Tantivy allocates a slot for each hit that is asked for.
        size = min(size, _MAX_UNDERESTIMATE * (estimate.match_count + limit))
        return size if cost <= self._scope_count * _COST_PER_SCOPE else 0

    def filter_addresses(
        self, searcher: tantivy.Searcher, addresses: list[DocAddress]
    ) -> list[int]:
        """Return the sorted indexes of the `addresses` whose documents are in scope."""
        indexes: set[int] = set()
        for field, allowed_hashes in self._hashes_by_field.items():
            hashes = searcher.fast_field_values(field, addresses)
            indexes.update(compress(range(len(hashes)), map(allowed_hashes.__contains__, hashes)))
        return sorted(indexes)

    @cached_property
    def _hashes_by_field(self) -> dict[str, set[int]]:
        return {
            fields.get_scope_hash_field(path_index): set(map(fields.hash_scope, values))
            for path_index, values in self._filters
        }

    def estimate_selectivity(self, searcher: tantivy.Searcher) -> float:
        """Return the fraction of all documents that is in scope, from a sample of the scopes."""
        if self._selectivity:
            return self._selectivity
        document_count = 1.0
        for path_index, values in self._filters:
            field = fields.get_filter_field(path_index)
            sample = values[:: len(values) // _SAMPLED_SCOPES + 1]
            sample_count = sum(searcher.doc_freq(field, value) for value in sample)
            document_count += sample_count * len(values) / len(sample)
        selectivity = self._selectivity = min(1.0, document_count / (searcher.num_docs + 1))
        return selectivity
