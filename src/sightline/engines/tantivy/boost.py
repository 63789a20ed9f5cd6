"""Multiplies scores by each document's boost.

Tantivy can multiply a score only by log2(2 + v), where v is a field's value and the sum is a 32-bit
float. That factor is from 1 to 128. So boosts are divided into bands: the query supplies the lower
bound of a document's band, and the field the rest.
"""

from math import floor, log2, log10

import tantivy
from tantivy import Query

from sightline.engines.tantivy import fields
from sightline.postgres.ranking_columns import MAX_BOOST, MIN_BOOST

# Slightly below the log2 of every `fields.compute_recency`.
_RECENCY_DIVISOR = 18.5


def compute_band(boost: float) -> int:
    """Return 0 for a `boost` from 0.1 to 10, and one more for each factor of 100."""
    return floor((log10(boost) + 1) / 2)


def compute_weight(boost: float, recency: int) -> float:
    """Return the field value for the rest of `boost`, with `recency` to split large ties."""
    factor = boost / _get_lower_bound(compute_band(boost)) * log2(recency) / _RECENCY_DIVISOR
    return 2**factor - 2


def list_bands(searcher: tantivy.Searcher) -> list[int]:
    """Return the bands that have a document."""
    bands = range(compute_band(MIN_BOOST), compute_band(MAX_BOOST) + 1)
    return [band for band in bands if searcher.doc_freq(fields.BOOST_BAND, band)]


def scale_by_band(schema: tantivy.Schema, query: Query, bands: list[int]) -> Query:
    """Return `query` with each score multiplied by the lower bound of its document's band."""
    queries = []
    for band in bands:
        filters = [fields.match_values(schema, fields.BOOST_BAND, [band])] if bands[1:] else []
        band_query = fields.match_all_of(query, *filters)
        queries.append(Query.boost_query(band_query, _get_lower_bound(band)))
    return fields.match_any_of(queries)


def _get_lower_bound(band: int) -> float:
    return 100.0**band / 10
