"""Finds the filter, predicate, operator or sort that excludes a readable document."""

from collections.abc import Iterator
from dataclasses import replace

from sightline.admin.explain.explanation import Reason
from sightline.config.sorts import BUILT_IN_SORTS
from sightline.indexing.source_reader import SourceRow
from sightline.postgres.transaction import Transaction
from sightline.search.arguments import split_filter_parameter
from sightline.search.operators import Operation, TargetKind, find_target, list_targets
from sightline.search.request import Request
from sightline.search.surface import BoundSurface


def remove_filters(request: Request) -> Request:
    """Return `request` without its filters, predicates, operators and time range."""
    return replace(request, filters={}, predicates=(), operations=[], before=None, after=None)


class FilterExplainer:
    """Rechecks `row` under each restriction of `request` alone."""

    def __init__(
        self, tx: Transaction, surface: BoundSurface, request: Request, row: SourceRow
    ) -> None:
        self._tx = tx
        self._surface = surface
        self._declaration = surface.declaration
        self._request = request
        self._unfiltered = remove_filters(request)
        self._key = row.key

    def find_reasons(self) -> Iterator[Reason]:
        """Yield a reason for each restriction that excludes the row."""
        request, declaration, unfiltered = self._request, self._declaration, self._unfiltered
        for parameter, values in request.filters.items():
            name, modifier = split_filter_parameter(parameter)
            is_supported = name in declaration.filters or modifier == "not"
            isolated = replace(unfiltered, filters={parameter: values})
            yield from self._test_request(f"the filter {parameter}", is_supported, isolated)
        for name in request.predicates:
            isolated = replace(unfiltered, predicates=(name,))
            is_supported = name in declaration.predicates
            yield from self._test_request(f"the predicate {name}", is_supported, isolated)
        for name in dict.fromkeys(operation.name for operation in request.operations):
            yield from self._test_operator([op for op in request.operations if op.name == name])
        has_time = bool(declaration.time)
        if request.before is not None:
            isolated = replace(unfiltered, before=request.before)
            yield from self._test_request("`before`", has_time, isolated)
        if request.after is not None:
            isolated = replace(unfiltered, after=request.after)
            yield from self._test_request("`after`", has_time, isolated)
        is_typed_sort = list_targets(request.surfaces, request.operations, TargetKind.SORT)
        if not (request.sort in (*BUILT_IN_SORTS, *declaration.sorts) or is_typed_sort):
            yield from self._test_request(f"the sort {request.sort}", False, unfiltered)

    def _test_operator(self, operations: list[Operation]) -> Iterator[Reason]:
        """Yield a reason for each OR group of one operator that fails, if all together do.

        Repeats of an operator may be alternatives, so one that fails alone may exclude nothing.
        """
        if any(self._test_operations(operations)):
            for index in dict.fromkeys(operation.group_index for operation in operations):
                yield from self._test_operations([o for o in operations if o.group_index == index])

    def _test_operations(self, operations: list[Operation]) -> Iterator[Reason]:
        text = " OR ".join(f"{'-' * op.negated}{op.name}:{op.value}" for op in operations)
        is_supported = all(op.negated or find_target(self._declaration, op) for op in operations)
        isolated = replace(self._unfiltered, operations=operations)
        return self._test_request(f"the operator {text}", is_supported, isolated)

    def _test_request(self, label: str, is_supported: bool, request: Request) -> Iterator[Reason]:
        """Yield a reason if `request`, whose only restriction is `label`, excludes the row."""
        if not is_supported:
            yield Reason("filtered", f"This surface lacks {label}, which excludes all of it.")
            return
        surface, tx = self._surface, self._tx
        if (filters := surface.filter_resolver.resolve_filters(tx, request)) is None:
            yield Reason("filtered", f"Nothing matches {label} for this user.")
        elif not surface.recheck.fetch_visible_rows(tx, request.user, [self._key], filters):
            yield Reason("filtered", f"It does not pass {label}.")
