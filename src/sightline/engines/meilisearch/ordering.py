"""The attributes for declared sorts and for the boost.

Meilisearch cannot multiply a score. So a document's boost is rounded to a power of two, its level,
and each level is searched separately. Within a level, the exact boost orders equal scores.
"""

import struct
from collections.abc import Sequence
from math import log2

from sightline.engines.meilisearch.client import Json
from sightline.engines.positions import encode_suffix
from sightline.engines.protocols import IndexSchema, TextDocument

BOOST, BOOST_LEVEL = "boost", "boost_level"


def get_position_attribute(sort_index: int) -> str:
    return f"position_{sort_index}"


def list_sort_attributes(index_schema: IndexSchema) -> list[str]:
    """Return the attributes that hold a position, followed by its suffix."""
    attributes = list(map(get_position_attribute, range(len(index_schema.sort_names))))
    return attributes + [BOOST] * index_schema.has_boost


def build_ordering_attributes(
    index_schema: IndexSchema, document: TextDocument, tiebreak: int
) -> Json:
    """Return the value of each of `list_sort_attributes`, and the boost level."""
    attributes: Json = {}
    positions: Sequence[str] = document.positions
    if index_schema.has_boost:
        attributes[BOOST_LEVEL] = round(log2(document.boost))
        # The bits of positive floats ascend with them.
        positions = [*positions, struct.pack(">d", document.boost).hex()]
    for attribute, position in zip(list_sort_attributes(index_schema), positions, strict=True):
        attributes[attribute] = position + encode_suffix(document.sort_time, tiebreak)
    return attributes


def build_levels_query(uid: str) -> Json:
    """Return the query whose result `parse_levels` reads."""
    return {"indexUid": uid, "facets": [BOOST_LEVEL], "limit": 0}


def parse_levels(result: Json) -> list[int]:
    """Return the boost levels that have a document."""
    return list(map(int, result["facetDistribution"].get(BOOST_LEVEL, ())))
