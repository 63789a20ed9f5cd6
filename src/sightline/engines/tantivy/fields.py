"""The Tantivy schema, and query helpers over its fields. Text is stored only as indexed terms.

The fields and their terms are a stored format: see `_FORMAT_FIELD`.
"""

import json
from collections.abc import Sequence
from functools import cache
from math import log2

import tantivy
from tantivy import FieldType, Occur, Query
from xxhash import xxh3_64_intdigest

from sightline.analysis.fields import TextFieldType
from sightline.engines.plan import ValueFilter
from sightline.engines.positions import MAX_SUFFIX_LENGTH
from sightline.engines.protocols import IndexSchema
from sightline.postgres.columns import INTEGER
from sightline.postgres.ranking_columns import MAX_POSITION_LENGTH

METADATA_FILE = "meta.json"
# An empty field. Rename it when the format changes: an index without it is rebuilt.
_FORMAT_FIELD = "format_4"
# Every Tantivy document has one language, so their frequencies sum to BM25's document count.
LANGUAGE = "language"
NO_LANGUAGE = "-"  # of the documents that hold the dictionary
DICTIONARY = "dictionary"  # see `dictionary`
# No token has either character. The first starts a secondary term: see `analyzer`. The second lies
# between the columns that share a field, so that no phrase spans them.
SECONDARY_MARK = "~"
COLUMN_SEPARATOR = "."
# Tantivy stores a monotonic column in blocks, and each read first opens all blocks of a segment.
# Hits are therefore read from these copies, which `compute_mask` randomizes.
MASKED_TIME, MASKED_TIEBREAK = "masked_time", "masked_tiebreak"
RECENCY = "recency"
BOOST, BOOST_BAND, BOOST_WEIGHT = "boost", "boost_band", "boost_weight"  # see `boost`
WORD_DIGITS = 16  # of a position, in one field
_MICROSECONDS_PER_DAY = 86_400_000_000
# Chosen so that one unit changes a 32-bit score by one representable step.
_RECENCY_OFFSET = 500_000
_MAX_DAY = 50_000
_KEY_STEPS_PER_DOUBLING = 256
# A union of up to this many term queries is cheaper than building a term set.
_MAX_SEPARATE_TERMS = 100


def build_tantivy_schema(index_schema: IndexSchema) -> tantivy.Schema:
    builder = tantivy.SchemaBuilder()
    builder.add_boolean_field(_FORMAT_FIELD)
    # An integer key is read from the tiebreak.
    is_key_stored = not index_schema.has_integer_keys
    builder.add_text_field("key", stored=is_key_stored, tokenizer_name="raw", index_option="basic")
    builder.add_text_field(DICTIONARY, tokenizer_name="whitespace", index_option="basic")
    for field_type in dict.fromkeys(index_schema.text_fields):
        builder.add_text_field(get_text_field(field_type), tokenizer_name="whitespace")
    for field in (LANGUAGE, *map(get_filter_field, list_text_filters(index_schema))):
        builder.add_text_field(field, tokenizer_name="raw", index_option="basic")
    for field in ("text_hash", RECENCY):
        builder.add_unsigned_field(field, fast=True)
    for field in ("content_hash", "time", "tiebreak", MASKED_TIME, MASKED_TIEBREAK):
        builder.add_integer_field(field, fast=True)
    for path_index, is_array in enumerate(index_schema.scope_is_array):
        if not is_array:
            builder.add_unsigned_field(get_scope_hash_field(path_index), fast=True)
    for field_index, column_type in index_schema.range_types.items():
        is_indexed = column_type == INTEGER
        builder.add_integer_field(get_ordinal_field(field_index), indexed=is_indexed, fast=True)
    for sort_index in range(len(index_schema.sort_names)):
        for field in list_position_fields(sort_index):
            builder.add_integer_field(field, fast=True)
    if index_schema.has_boost:
        builder.add_integer_field(BOOST_BAND, indexed=True)
        for field in (BOOST, BOOST_WEIGHT):
            builder.add_float_field(field, fast=True)
    return builder.build()


def get_text_field(field_type: TextFieldType) -> str:
    """Return the name of the field that indexes the columns of `field_type`, with positions."""
    return ("title" if field_type.is_title else "body") + ("_exact" if field_type.is_exact else "")


def get_filter_field(field_index: int) -> str:
    """Return the name of the field that indexes one access path or filter."""
    return f"filter_{field_index}"


def list_text_filters(index_schema: IndexSchema) -> list[int]:
    """Return the field indexes that have a `get_filter_field`. An integer is only its ordinal."""
    return [i for i in range(index_schema.field_count) if not index_schema.is_integer_filter(i)]


def get_ordinal_field(field_index: int) -> str:
    """Return the name of the fast field with the ordinals of a filter that accepts a range."""
    return f"ordinal_{field_index}"


@cache
def list_position_fields(sort_index: int) -> list[str]:
    """Return the names of the fast fields of one declared sort: see `positions`."""
    offsets = range(0, MAX_POSITION_LENGTH + MAX_SUFFIX_LENGTH, WORD_DIGITS)
    return [f"position_{sort_index}_{offset}" for offset in offsets]


def get_scope_hash_field(path_index: int) -> str:
    """Return the name of the fast field that holds `hash_scope` for a scalar access path."""
    return f"scope_{path_index}"


def hash_scope(scope: str) -> int:
    """Return a 64-bit hash of `scope`. A collision adds a candidate, which the recheck drops."""
    return xxh3_64_intdigest(scope.encode())


def compute_mask(text_hash: int) -> int:
    """Return the 63 bits that are XORed with a value to mask it, and again to restore it."""
    return text_hash >> 1


def compute_recency(time: int | None, tiebreak: int) -> int:
    """Return a value that rises with `time`, or without one with `tiebreak`.

    Tantivy multiplies a score by its log2: 0.005% more per year. That is too little to override
    relevance, but it splits a large tie into small ones, in the order that the tie has anyway.
    """
    if time is not None:
        day = time // _MICROSECONDS_PER_DAY
        return _RECENCY_OFFSET + (0 if day < 0 else day if day < _MAX_DAY else _MAX_DAY)
    return _RECENCY_OFFSET - int((64 - log2(max(tiebreak, 1))) * _KEY_STEPS_PER_DOUBLING)


def has_current_format(metadata: bytes) -> bool:
    """Return whether the index whose `METADATA_FILE` contains `metadata` has today's format."""
    return any(field["name"] == _FORMAT_FIELD for field in json.loads(metadata)["schema"])


def parse_commit_sequence(metadata: bytes) -> int:
    """Return the opstamp of the last commit from the contents of `METADATA_FILE`."""
    return int(json.loads(metadata)["opstamp"])


def match_filter(schema: tantivy.Schema, value_filter: ValueFilter) -> Query:
    """Return the zero-score query for `value_filter`."""
    return match_values(schema, get_filter_field(value_filter.field_index), value_filter.values)


def match_values(schema: tantivy.Schema, field: str, values: Sequence[str | int]) -> Query:
    """Return a zero-score query for the documents that have one of `values` in `field`."""
    if len(values) > _MAX_SEPARATE_TERMS:
        return Query.const_score_query(Query.term_set_query(schema, field, values), 0)
    terms = [Query.term_query(schema, field, value, "basic") for value in values]
    return Query.const_score_query(match_any_of(terms), 0)


def match_phrase(schema: tantivy.Schema, field: str, tokens: Sequence[str]) -> Query:
    """Return the BM25 query for one or more adjacent `tokens` in `field`."""
    if len(tokens) == 1:
        return Query.term_query(schema, field, tokens[0], "freq")
    return Query.phrase_query(schema, field, list(tokens))


def match_range(schema: tantivy.Schema, field: str, low: int | None, high: int | None) -> Query:
    """Return a zero-score query for `field` from `low` to `high`, inclusive. None is unbounded."""
    return Query.const_score_query(
        Query.range_query(schema, field, FieldType.Integer, low, high), 0
    )


def match_all_of(*queries: Query) -> Query:
    if len(queries) == 1:
        return queries[0]
    return Query.boolean_query([(Occur.Must, query) for query in queries])


def match_any_of(queries: Sequence[Query]) -> Query:
    if len(queries) == 1:
        return queries[0]
    return Query.boolean_query([(Occur.Should, query) for query in queries])
