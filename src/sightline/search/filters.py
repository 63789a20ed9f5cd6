"""Converts a request's filters, predicates and operators to conditions on one surface.

Each can only remove results. A result of None means that nothing matches.
"""

from collections.abc import Iterator, Mapping

from sightline.config.surface import COMPARISONS, IndexDeclaration
from sightline.engines.plan import MAX_TIME
from sightline.engines.protocols import (
    MISSING_TIME,
    Bound,
    ExcludedPeriod,
    FilterCondition,
    Filters,
    KeyCondition,
    PredicateCondition,
    RangeCondition,
)
from sightline.postgres.columns import (
    DATE,
    DATED_TYPES,
    FLOAT_TYPES,
    RANGE_TYPES,
    TIMESTAMP,
    TIMESTAMPTZ,
)
from sightline.postgres.index_definition import IndexDefinition
from sightline.postgres.roles import SurfacePolicies
from sightline.postgres.search_reader import FilterReader
from sightline.postgres.statement import is_storable
from sightline.postgres.transaction import Transaction
from sightline.search.arguments import split_filter_parameter
from sightline.search.filter_logic import combine_all, combine_any
from sightline.search.filter_values import InvalidValues, are_normalized
from sightline.search.operators import DAY_OPERATOR, Operation, Target, TargetKind, find_target
from sightline.search.ranges import LOWER_COMPARISONS, parse_bound, split_range
from sightline.search.request import Request
from sightline.search.timestamps import parse_period, round_up_to_date

SIGILS = "@#"  # as in from:@sam and in:#random


class _QueryRequired(Exception):
    """The conditions cannot be resolved without a transaction."""


class FilterResolver:
    """Resolves requests for one surface. Thread-safe."""

    def __init__(
        self,
        declaration: IndexDeclaration,
        definition: IndexDefinition,
        policies: SurfacePolicies | None,
    ) -> None:
        self.declaration = declaration
        self.reader = FilterReader(declaration, definition, policies)
        self.columns = dict(definition.filters)
        self.has_date_column = definition.time is not None and definition.time.type == DATE

    def resolve_without_query(self, request: Request) -> Filters | None:
        """Return the conditions of `request`, or None if they need `resolve_filters`."""
        if not (request.filters or request.operations or request.predicates):
            return self.build_time_bounds(request, request.before, request.after)
        try:
            return _Resolution(self, request, None, None).resolve_request()
        except _QueryRequired:
            return None

    def resolve_filters(
        self, tx: Transaction, request: Request, invalid_values: InvalidValues | None = None
    ) -> Filters | None:
        """Return the conditions of `request`, or None if they match nothing.

        A search shares `invalid_values` among its surfaces.

        Raises:
            BadRequest: No searched surface accepts a value of a filter.
        """
        invalid_values = invalid_values or InvalidValues(request)
        return _Resolution(self, request, tx, invalid_values).resolve_request()

    def build_time_bounds(self, request: Request, before: int | None, after: int | None) -> Filters:
        """Return exclusive bounds on `time`. A date there starts in the zone of `request`."""
        if self.has_date_column and before is not None:
            before = round_up_to_date(before, request.time_zone)
        if self.has_date_column and after is not None:
            after = round_up_to_date(after + 1, request.time_zone) - 1
        return Filters(before=before, after=after)


class _Resolution:
    """Resolves one request. With no `tx`, it raises `_QueryRequired` where it would need one."""

    def __init__(
        self,
        resolver: FilterResolver,
        request: Request,
        tx: Transaction | None,
        invalid_values: InvalidValues | None,
    ) -> None:
        self._resolver = resolver
        self._declaration = resolver.declaration
        self._columns = resolver.columns
        self._request = request
        self._optional_tx = tx
        self._invalid_values = invalid_values

    @property
    def _tx(self) -> Transaction:
        if self._optional_tx is None:
            raise _QueryRequired
        return self._optional_tx

    def resolve_request(self) -> Filters | None:
        request = self._request
        return combine_all(
            [
                self._resolver.build_time_bounds(request, request.before, request.after),
                *self._iter_parameter_filters(),
                *(self._resolve_predicate(name, negated=False) for name in request.predicates),
                *self._iter_operation_filters(),
            ]
        )

    def _iter_parameter_filters(self) -> Iterator[Filters | None]:
        bounds_by_filter: dict[str, dict[str, Bound]] = {}
        for parameter, arguments in sorted(self._request.filters.items()):
            name, modifier = split_filter_parameter(parameter)
            if name not in self._columns:  # Only an exclusion can name a filter that it lacks.
                continue
            if modifier in COMPARISONS:
                if bound := self._parse_bound(name, modifier, arguments[0]):
                    bounds_by_filter.setdefault(name, {})[modifier] = bound
                else:
                    self._reject_value(parameter, arguments[0])
                    yield None
                continue
            parsed_values = self._parse_values(name, arguments)
            for argument, value in zip(arguments, parsed_values, strict=True):
                if value is None:
                    self._reject_value(parameter, argument)
            if modifier == "all":
                yield combine_all(_match_values(name, [value]) for value in parsed_values)
            else:
                yield _match_values(name, parsed_values, negated=modifier == "not")
        for name, bounds in bounds_by_filter.items():
            yield _match_range(name, bounds)

    def _reject_value(self, parameter: str, value: str) -> None:
        if self._invalid_values is None:
            raise _QueryRequired
        column = self._columns[split_filter_parameter(parameter)[0]]
        self._invalid_values.record_rejection(self._declaration.name, column, parameter, value)

    def _iter_operation_filters(self) -> Iterator[Filters | None]:
        """Yield the filters of each group of operations, of which a document must pass one.

        The groups are those that OR joins. Those of one operator that only list values are merged.
        """
        groups: dict[tuple[str, int], list[tuple[Operation, Target]]] = {}
        for operation in self._request.operations:
            target = find_target(self._declaration, operation)
            if target and target.kind is TargetKind.TITLE:
                yield Filters(is_title_only=True)
            elif target and target.kind is not TargetKind.SORT:
                group_key = operation.name, operation.group_index
                groups.setdefault(group_key, []).append((operation, target))
        merged_groups: dict[object, dict[Operation, Target]] = {}
        for group_key, group in groups.items():
            is_value_list = all(self._is_single_value(*member) for member in group)
            merged_groups.setdefault(group_key[0] if is_value_list else group_key, {}).update(
                (operation._replace(group_index=0), target) for operation, target in group
            )
        for members in merged_groups.values():
            yield combine_any(self._resolve_operation(*member) for member in members.items())

    def _is_single_value(self, operation: Operation, target: Target) -> bool:
        """Return whether `operation` selects one value or date, so that a repeat means OR."""
        if operation.negated or target.kind is TargetKind.PREDICATE:
            return False
        if target.kind is TargetKind.TIME:
            return operation.name == DAY_OPERATOR
        bounds, parts = self._split_value(operation, target.name)
        return not bounds and len(parts) == 1

    def _resolve_operation(self, operation: Operation, target: Target) -> Filters | None:
        """Return the filters of `operation`.

        An unknown value is not an error, which would distinguish it from a hidden one.
        """
        negated = operation.negated
        if target.kind is TargetKind.PREDICATE:
            return self._resolve_predicate(target.name, negated)
        if target.kind is TargetKind.TIME:
            return self._resolve_time(operation)
        operator = self._declaration.operators[target.name]
        assert operator.filter
        name, (texts, parts) = operator.filter, self._split_value(operation, target.name)
        is_dated = self._columns[name].type in DATED_TYPES and not operator.lookup
        if is_dated and not texts and parse_period(operation.value):
            texts = dict.fromkeys(("gte", "lte"), operation.value)
        if texts:
            bounds = {c: bound for c in texts if (bound := self._parse_bound(name, c, texts[c]))}
            is_valid = len(bounds) == len(texts)
            return (
                _match_range(name, bounds, negated)
                if is_valid
                else _match_values(name, [], negated)
            )
        operands = (
            _match_values(name, self._look_up_values(target.name, name, part), negated)
            for part in parts
        )
        return combine_any(operands) if negated else combine_all(operands)

    def _split_value(
        self, operation: Operation, operator_name: str
    ) -> tuple[dict[str, str], list[str]]:
        """Return the bounds that `operation` has, by comparison, and the values that it needs."""
        operator, value = self._declaration.operators[operator_name], operation.value
        if operator.bound:
            return {operator.bound: value}, []
        column = self._columns[operator.filter or ""]
        if column.type in RANGE_TYPES and not operator.lookup and (bounds := split_range(value)):
            return bounds, []
        parts = value.split("+")
        # In a timestamp, "+" starts the offset.
        is_list = column.array and column.type not in DATED_TYPES and not operation.is_quoted
        return {}, list(dict.fromkeys(parts)) if is_list and all(parts) else [value]

    def _look_up_values(self, operator_name: str, filter_name: str, text: str) -> list[str | None]:
        """Return the filter values for an operator's `text`, with and without its sigil."""
        variants = [
            variant
            for variant in dict.fromkeys([text, text.lstrip(SIGILS)])
            if variant and is_storable(variant)
        ]
        if not self._declaration.operators[operator_name].lookup:
            return self._parse_values(filter_name, variants)
        reader, user = self._resolver.reader, self._request.user
        return [
            value
            for variant in variants
            for value in reader.run_lookup(self._tx, user, operator_name.lower(), variant)
        ]

    def _resolve_predicate(self, name: str, negated: bool) -> Filters | None:
        filters = Filters(predicates=[PredicateCondition(name, negated)])
        if self._declaration.predicates[name].keys is None:
            return filters
        keys = self._resolver.reader.fetch_predicate_keys(self._tx, self._request.user, name)
        if keys == [] and not negated:
            return None
        return filters._replace(key_conditions=[KeyCondition(keys, negated)] if keys else [])

    def _resolve_time(self, operation: Operation) -> Filters:
        period = parse_period(operation.value, self._request.time_zone)
        assert period
        before, after = {
            "before": (period.start, None),
            "after": (None, period.start),
            DAY_OPERATOR: (period.end, period.start - 1),
        }[operation.name]
        bounds = self._resolver.build_time_bounds(self._request, before, after)
        if not operation.negated:
            return bounds
        min_time = (MISSING_TIME if bounds.after is None else bounds.after) + 1
        max_time = MAX_TIME if bounds.before is None else bounds.before - 1
        return Filters(excluded_periods=[ExcludedPeriod(min_time, max_time)])

    def _parse_values(self, name: str, values: list[str]) -> list[str | None]:
        """Return each of `values` normalized, or None where it is not of the filter's type."""
        column, time_zone = self._columns[name], self._request.time_zone
        if are_normalized(column, values):
            return list(values)
        if column.type in (TIMESTAMP, TIMESTAMPTZ):  # A cast to `timestamp` ignores an offset.
            starts = (parse_bound(column.type, "gte", value, time_zone) for value in values)
            values = [s.value if s else value for s, value in zip(starts, values, strict=True)]
        storable = list(filter(is_storable, values))
        parsed_values = self._resolver.reader.parse_values(self._tx, name, storable)
        return list(map(dict(zip(storable, parsed_values, strict=True)).get, values))

    def _parse_bound(self, name: str, comparison: str, text: str) -> Bound | None:
        """Return the normalized bound, or None if `text` or the filter's type allows none."""
        if (column_type := self._columns[name].type) not in RANGE_TYPES:
            return None
        bound = parse_bound(column_type, comparison, text, self._request.time_zone)
        if bound and column_type in FLOAT_TYPES:
            [value] = self._parse_values(name, [bound.value])
            return None if value is None else bound._replace(value=value)
        return bound


def _match_values(name: str, values: list[str | None], negated: bool = False) -> Filters | None:
    """Return the filters for any of `values` or, if `negated`, for none. None is no value."""
    if valid_values := [value for value in values if value is not None]:
        return Filters([FilterCondition(name, valid_values, negated)])
    return Filters() if negated else None


def _match_range(name: str, bounds: Mapping[str, Bound], negated: bool = False) -> Filters:
    """Return the filters for `bounds`: by comparison, at most one lower and one upper bound."""
    lower = next((bounds[c] for c in bounds if c in LOWER_COMPARISONS), None)
    upper = next((bounds[c] for c in bounds if c not in LOWER_COMPARISONS), None)
    if lower and lower == upper and lower.is_inclusive:
        return Filters([FilterCondition(name, [lower.value], negated)])
    return Filters(ranges=[RangeCondition(name, lower, upper, negated)])
