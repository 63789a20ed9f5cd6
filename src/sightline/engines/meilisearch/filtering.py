"""The attributes that text and vector entries are filtered by, and the translation of filters.

Meilisearch trims, lowercases, normalizes and truncates a string before comparing it, so values are
stored as hashes. Its numbers are exact only to 53 bits, so a time is stored as two halves.
A text entry also has the ordinals of its range filters, which replace the hashes of small integers.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from hashlib import blake2b
from itertools import islice
from math import ceil, floor, inf, nextafter
from typing import TypeVar, assert_never
from weakref import WeakKeyDictionary

from xxhash import xxh3_64_hexdigest

from sightline.engines.meilisearch.client import Json
from sightline.engines.ordinals import compute_ordinals
from sightline.engines.plan import (
    FilterNode,
    FilterPlan,
    KeyFilter,
    Not,
    RangeFilter,
    TimeRange,
    ValueFilter,
    build_scope_filters,
)
from sightline.engines.protocols import MISSING_TIME, FilterValue, Scope, list_values
from sightline.postgres.columns import INTEGER

# `values` has those of all access paths and filters, each hashed with its field index.
FILTER_ATTRIBUTES = ("key_hash", "time_high", "time_low", "values")
# From v1.47.0 to v1.48.2, the server copies an expression once for each value in it.
_VALUES_PER_EXPRESSION = 50
_EXPRESSIONS_PER_QUERY = 500
_MAX_EXACT_INTEGER = 2**53 - 1

T = TypeVar("T")
# A conjunction. An item that is a list is a disjunction.
Filter = list[str | list[str]]
# As in `IndexSchema`, or None for a vector index, which has no ordinals.
RangeTypes = Mapping[int, str] | None

_translated_scopes: WeakKeyDictionary[Scope, list[list[str]]] = WeakKeyDictionary()


def compute_key_digest(key: str) -> str:
    """Return the 128-bit digest of `key` that identifies its entries."""
    return "k" + blake2b(key.encode(), digest_size=16).hexdigest()


def compute_key_hash(key_digest: str) -> int:
    """Return the first 52 bits of `key_digest`, by which keys are listed and looked up."""
    return int(key_digest[1:14], 16)


def get_ordinal_attribute(field_index: int) -> str:
    return f"ordinal_{field_index}"


def build_filter_attributes(
    time: int | None, filter_values: Sequence[FilterValue], range_types: RangeTypes = None
) -> Json:
    """Return the attributes that `translate_plan` filters by."""
    time_high, time_low = divmod(MISSING_TIME if time is None else time, 2**32)
    hashes = [
        _hash_value(field_index, value)
        for field_index, filter_value in enumerate(filter_values)
        for value in list_values(filter_value)
        if not _is_exact_ordinal(range_types, field_index, value)
    ]
    attributes = {"time_high": time_high, "time_low": time_low, "values": hashes}
    for field_index, column_type in (range_types or {}).items():
        ordinals = compute_ordinals(column_type, filter_values[field_index])
        attributes[get_ordinal_attribute(field_index)] = ordinals
    return attributes


def translate_plan(plan: FilterPlan, range_types: RangeTypes = None) -> list[Filter]:
    """Return a filter for each part of the scope of `plan`. Each needs a query of its own."""
    if (partitions := _translated_scopes.get(plan.scope)) is None:
        hashes = (value for node in build_scope_filters(plan.scope) for value in _hash_values(node))
        expressions = build_in_filter("values", hashes)
        partitions = list(split_batches(expressions, _EXPRESSIONS_PER_QUERY))
        _translated_scopes[plan.scope] = partitions
    conditions = [
        condition for node in plan.nodes for condition in translate_node(node, range_types)
    ]
    if range_types:
        conditions += map(_translate_range, plan.ranges)
    return [[partition, *conditions] for partition in partitions]


def translate_node(node: FilterNode, range_types: RangeTypes = None) -> Filter:
    match node:
        case ValueFilter() | KeyFilter():
            return [_translate_set(node, range_types)]
        case Not(TimeRange(min_time, max_time)):
            return [[build_time_filter("<", min_time - 1), build_time_filter(">", max_time + 1)]]
        case Not(operand):
            assert not isinstance(operand, TimeRange)
            return [f"NOT {expression}" for expression in _translate_set(operand, range_types)]
        case TimeRange(min_time, max_time):
            return [build_time_filter(">", min_time), build_time_filter("<", max_time)]
        case _:
            assert_never(node)


def build_time_filter(operator: str, bound: int) -> str:
    """Return an expression for the times that equal `bound` or satisfy `operator`, < or >."""
    high, low = divmod(bound, 2**32)
    return f"time_high {operator} {high} OR (time_high = {high} AND time_low {operator}= {low})"


def build_in_filter(attribute: str, values: Iterable[object]) -> list[str]:
    """Return a disjunction that is never empty. `values` are not quoted: pass numbers or hashes."""
    batches = list(split_batches(map(str, values), _VALUES_PER_EXPRESSION)) or [[]]
    return [f"{attribute} IN [{','.join(batch)}]" for batch in batches]


def build_not_in_filter(attribute: str, values: Iterable[object]) -> Filter:
    return [f"NOT {expression}" for expression in build_in_filter(attribute, values)]


def build_key_filter(keys: Iterable[str]) -> list[str]:
    """Return a disjunction for the entries of `keys`, and of any keys with the same hashes."""
    return build_in_filter("key_hash", (compute_key_hash(compute_key_digest(key)) for key in keys))


def split_batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


def _translate_set(node: ValueFilter | KeyFilter, range_types: RangeTypes) -> list[str]:
    """Return a disjunction of IN expressions for `node`."""
    if isinstance(node, KeyFilter):
        if range_types is None:  # Only the first window of a document has `key_hash`.
            return build_in_filter("document", map(compute_key_digest, node.keys))
        return build_key_filter(node.keys)
    field_index, values = node
    integers = {value for value in values if _is_exact_ordinal(range_types, field_index, value)}
    hashes = [_hash_value(field_index, value) for value in values if value not in integers]
    expressions = build_in_filter("values", hashes) if hashes or not integers else []
    if integers:
        expressions += build_in_filter(get_ordinal_attribute(field_index), sorted(integers))
    return expressions


def _translate_range(range_filter: RangeFilter) -> str:
    """Return an expression that loses no match, although the server rounds large ordinals."""
    minimum, maximum = range_filter.compute_ordinals()
    attribute = get_ordinal_attribute(range_filter.field_index)
    if not range_filter.negated:
        return f"{attribute} {minimum} TO {maximum}"
    minimum, maximum = ceil(nextafter(minimum - 1, inf)), floor(nextafter(maximum + 1, -inf))
    return f"NOT {attribute} {minimum} TO {maximum}"


def _is_exact_ordinal(range_types: RangeTypes, field_index: int, value: str) -> bool:
    is_integer = range_types is not None and range_types.get(field_index) == INTEGER
    return is_integer and abs(int(value)) <= _MAX_EXACT_INTEGER


def _hash_values(value_filter: ValueFilter) -> Iterator[str]:
    return (_hash_value(value_filter.field_index, value) for value in value_filter.values)


def _hash_value(field_index: int, value: str) -> str:
    return "v" + xxh3_64_hexdigest(value.encode(), field_index)
