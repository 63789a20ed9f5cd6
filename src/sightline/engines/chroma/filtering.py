"""A document's Chroma metadata, and the translation of a filter plan into `where` clauses.

Chroma compiles a clause into one SQLite statement, which binds at most 32,766 values and nests at
most 1,000 deep. `$in` uses an index but cannot match inside an array, and `$contains` tests one
value against every record. So the first few scopes of an array-valued access path are stored in a
scalar field each (`way0_0`, `way0_1`, ...), and only the overflow in an array (`rest0`).
"""

from collections.abc import Callable, Iterator, Sequence
from typing import assert_never

from sightline.engines.chroma.records import Where, compute_bucket, hash_key, split_into_batches
from sightline.engines.plan import (
    MAX_TIME,
    FilterNode,
    FilterPlan,
    KeyFilter,
    Not,
    TimeRange,
    ValueFilter,
    build_scope_filters,
)
from sightline.engines.protocols import MISSING_TIME, FilterValue, IndexSchema
from sightline.engines.vector_base import hash_filter_values
from sightline.engines.vector_protocols import VectorDocument
from sightline.errors import IndexUnavailable

_SCALAR_SCOPE_FIELD_COUNT = 4
_MAX_BOUND_PARAMETERS = 30_000
_PARAMETERS_PER_CONTAINS = 3
_MAX_FILTER_VALUES = 8000
_MAX_FILTER_KEYS = 2000


def build_metadata(index_schema: IndexSchema, document: VectorDocument) -> dict[str, object]:
    """Return every metadata field of `document`, with None for those that it lacks.

    An upsert keeps a field that it omits, and removes one that is None.
    """
    fields: dict[str, object] = {
        "key": hash_key(document.key),
        "bucket": str(compute_bucket(document.key)),
        "time": document.time,
    }
    for field_index, filter_value in enumerate(document.filter_values):
        terms = _encode_values(field_index, filter_value)
        if field_index >= len(index_schema.scope_is_array):
            fields[f"filter{field_index}"] = terms or None
            continue
        for field in _list_scope_fields(index_schema, field_index):
            fields[field] = terms.pop() if terms else None
        if index_schema.scope_is_array[field_index]:
            fields[f"rest{field_index}"] = terms or None
            fields[f"has_rest{field_index}"] = "yes" if terms else None
    return fields


def build_where_clauses(
    index_schema: IndexSchema, plan: FilterPlan, has_record: Callable[[Where], bool]
) -> Iterator[Where]:
    """Yield clauses whose union matches `plan`. Each covers as much of the scope as SQLite allows.

    `has_record` tells whether any record has overflow scopes, which are slow to test.
    """
    filter_clauses: list[Where] = []
    value_count = 0
    for node in plan.nodes:
        if isinstance(node, ValueFilter | KeyFilter) and not _count_values(node):
            return
        if clauses := _translate_node(node):
            filter_clauses += clauses
            value_count += _count_values(node)
    if value_count > _MAX_FILTER_VALUES:
        raise IndexUnavailable(
            f"Chroma accepts at most {_MAX_FILTER_VALUES} filter values, not {value_count}."
        )
    max_scope_parameters = _MAX_BOUND_PARAMETERS - _PARAMETERS_PER_CONTAINS * value_count
    for path_index, scopes in build_scope_filters(plan.scope):
        fields = _list_scope_fields(index_schema, path_index)
        overflow_marker = {f"has_rest{path_index}": "yes"}
        has_overflow = index_schema.scope_is_array[path_index] and has_record(overflow_marker)
        batch_size = max_scope_parameters // (len(fields) + _PARAMETERS_PER_CONTAINS * has_overflow)
        for terms in split_into_batches(_encode_values(path_index, scopes), batch_size):
            scope_clauses: list[Where] = [{field: {"$in": terms}} for field in fields]
            if has_overflow:
                overflow_clauses = _build_clauses(f"rest{path_index}", "$contains", terms)
                scope_clauses.append(
                    {"$and": [overflow_marker, _combine_clauses("$or", overflow_clauses)]}
                )
            scope_clause = _combine_clauses("$or", scope_clauses)
            yield _combine_clauses("$and", [scope_clause, *filter_clauses])


def _translate_node(node: FilterNode) -> list[Where]:
    """Return the clauses that a record must all satisfy to match `node`. Others may pass too."""
    match node:
        case ValueFilter(field_index, values):
            terms = _encode_values(field_index, values)
            clauses = _build_clauses(f"filter{field_index}", "$contains", terms)
            return [_combine_clauses("$or", clauses)]
        case Not(ValueFilter(field_index, values)):
            terms = _encode_values(field_index, values)
            return _build_clauses(f"filter{field_index}", "$not_contains", terms)
        case KeyFilter() | Not(KeyFilter()) if not 0 < _count_values(node) <= _MAX_FILTER_KEYS:
            return []
        case KeyFilter(keys):
            return [{"key": {"$in": list(map(hash_key, keys))}}]
        case Not(KeyFilter(keys)):
            return [{"key": {"$nin": list(map(hash_key, keys))}}]
        case Not():
            return []  # No comparison of times matches a record that has none.
        case TimeRange(min_time, max_time):
            # Each bound is a subquery, so an open one is omitted. Either excludes a missing time.
            lower, upper = {"time": {"$gte": min_time}}, {"time": {"$lte": max_time}}
            if max_time == MAX_TIME:
                return [lower]
            return [upper] if min_time == MISSING_TIME + 1 else [lower, upper]
        case _:
            assert_never(node)


def _count_values(node: FilterNode) -> int:
    operand = node.operand if isinstance(node, Not) else node
    if isinstance(operand, KeyFilter):
        return len(operand.keys)
    return len(operand.values) if isinstance(operand, ValueFilter) else 0


def _list_scope_fields(index_schema: IndexSchema, path_index: int) -> list[str]:
    field_count = _SCALAR_SCOPE_FIELD_COUNT if index_schema.scope_is_array[path_index] else 1
    return [f"way{path_index}_{position}" for position in range(field_count)]


def _encode_values(field_index: int, values: FilterValue) -> list[str]:
    return [f"{term:x}" for term in set(hash_filter_values(field_index, values))]


def _build_clauses(field: str, operator: str, terms: Sequence[str]) -> list[Where]:
    return [{field: {operator: term}} for term in terms]


def _combine_clauses(operator: str, clauses: list[Where]) -> Where:
    """Join `clauses` in a balanced binary tree. Chroma rejects an `operator` with one operand."""
    if len(clauses) == 1:
        return clauses[0]
    middle = len(clauses) // 2
    halves = clauses[:middle], clauses[middle:]
    return {operator: [_combine_clauses(operator, half) for half in halves]}
