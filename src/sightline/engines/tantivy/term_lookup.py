"""Cached lookups in one commit of an index.

They return tuples of strings and numbers, which the garbage collector stops tracking. So these
caches can be much larger than that of the queries built from them.
"""

from collections.abc import Callable
from functools import lru_cache, partial

import tantivy

from sightline.analysis.segmentation import Tokens, list_segmentations
from sightline.engines.tantivy import fields
from sightline.engines.tantivy.dictionary import find_stem_terms
from sightline.engines.tantivy.typo_matching import find_corrections

MAX_LISTED_COMPLETIONS = 30
_MAX_CACHED_WORDS = 10_000


class TermLookup:
    """Thread-safe."""

    def __init__(self, searcher: tantivy.Searcher, schema: tantivy.Schema) -> None:
        cache = lru_cache(_MAX_CACHED_WORDS)
        self.get_frequency = lru_cache(4 * _MAX_CACHED_WORDS)(searcher.doc_freq)
        self.find_stem_terms = cache(partial(find_stem_terms, searcher))
        self.find_corrections = cache(partial(find_corrections, searcher))
        self.list_completions = cache(partial(_list_completions, searcher))
        self.find_segmentations = cache(partial(_find_segmentations, self.get_frequency))
        self.count_phrase = cache(partial(_count_phrase, searcher, schema))


def _find_segmentations(
    get_frequency: Callable[[str, str], int], field: str, tokens: Tokens
) -> tuple[Tokens, ...]:
    """Return the other segmentations of `tokens` whose every part is a term of `field`."""
    # The longest part is the least likely to be indexed.
    return tuple(
        parts
        for parts in list_segmentations(tokens)
        if get_frequency(field, max(parts, key=len))
        and all(get_frequency(field, part) for part in parts)
    )


def _count_phrase(
    searcher: tantivy.Searcher, schema: tantivy.Schema, field: str, tokens: Tokens
) -> int:
    result = searcher.search(fields.match_phrase(schema, field, tokens), 1)
    return int(result.count)  # type: ignore[attr-defined]  # The stubs lack it.


def _list_completions(
    searcher: tantivy.Searcher, field: str, prefix: str
) -> tuple[tuple[str, int], ...]:
    """Return the most frequent terms of `field` that start with `prefix`, with their frequency."""
    return tuple(searcher.terms_with_prefix(field, prefix, limit=MAX_LISTED_COMPLETIONS))
