"""One commit of an index, with the dictionary lookups that searches of it have made."""

from collections.abc import Sequence
from functools import lru_cache, partial

import tantivy

from sightline.engines.protocols import IndexSchema
from sightline.engines.tantivy.boost import list_bands
from sightline.engines.tantivy.clause_queries import ClauseQueries
from sightline.engines.tantivy.variants import VariantFinder

# A larger cache lengthens the garbage collector's pauses.
_MAX_CACHED_CLAUSES = 1000


class IndexSnapshot:
    """Thread-safe. It stays valid after its index is reloaded or closed."""

    def __init__(self, index: tantivy.Index, index_schema: IndexSchema) -> None:
        self.searcher = index.searcher()
        self.schema = index.schema
        self.index_schema = index_schema
        self.variant_finder = VariantFinder(self.searcher, self.schema, index_schema)
        self.boost_bands = list_bands(self.searcher) if index_schema.has_boost else []
        build_clause_queries = partial(ClauseQueries, self.variant_finder)
        self.get_clause_queries = lru_cache(_MAX_CACHED_CLAUSES)(build_clause_queries)

    def load_keys(
        self, addresses: list[tantivy.DocAddress], tiebreaks: Sequence[int] = ()
    ) -> list[str]:
        """Return the key of the document at each of `addresses`, whose `tiebreaks` may be known."""
        if self.index_schema.has_integer_keys and addresses:
            return list(
                map(str, tiebreaks or self.searcher.fast_field_values("tiebreak", addresses))
            )
        return [self.searcher.doc(address)["key"][0] for address in addresses]
