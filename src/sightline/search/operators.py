"""Decides what a typed operator means on one surface. A declared one overrides a built-in one."""

from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

from sightline.config.registry import DATE_OPERATORS
from sightline.config.surface import IndexDeclaration
from sightline.search.timestamps import parse_period

DAY_OPERATOR = "on"
PREDICATE_OPERATOR = "is"
FIELD_OPERATOR = "in"
BUILT_IN_OPERATORS = (*DATE_OPERATORS, DAY_OPERATOR, PREDICATE_OPERATOR, FIELD_OPERATOR)


class Operation(NamedTuple):
    """One use of an operator, such as -in:random."""

    name: str  # in lower case
    value: str
    negated: bool
    is_quoted: bool = False
    group_index: int = 0  # shared only by the operations that OR joins


class TargetKind(Enum):
    FILTER = auto()
    PREDICATE = auto()
    SORT = auto()
    TIME = auto()
    TITLE = auto()


class Target(NamedTuple):
    """What an operation applies to."""

    kind: TargetKind
    name: str = ""  # as declared: of the predicate, of the sort, or of a filter's operator


def find_target(surface: IndexDeclaration, operation: Operation) -> Target | None:
    """Return what `operation` applies to on `surface`, or None if the surface lacks that."""
    if operator_name := find_name(operation.name, surface.operators):
        operator = surface.operators[operator_name]
        if predicate := find_name(operation.value, operator.predicates):
            return Target(TargetKind.PREDICATE, predicate)
        if sort := find_name(operation.value, operator.sorts):
            return Target(TargetKind.SORT, sort)
        if operator.filter:
            return Target(TargetKind.FILTER, operator_name)
    target = find_built_in_target(operation, surface.predicates)
    if target and target.kind is TargetKind.TIME:
        return target if surface.time else None
    if target and target.kind is TargetKind.TITLE:
        return target if surface.title and surface.index_type != "vector" else None
    return target


def find_built_in_target(operation: Operation, predicates: Iterable[str]) -> Target | None:
    """Return the built-in meaning of `operation`, or None. `predicates` are the declared names."""
    name, value = operation.name, operation.value
    if name in (*DATE_OPERATORS, DAY_OPERATOR) and parse_period(value):
        return Target(TargetKind.TIME)
    if name == PREDICATE_OPERATOR and (predicate := find_name(value, predicates)):
        return Target(TargetKind.PREDICATE, predicate)
    if name == FIELD_OPERATOR and value.lower() == "title" and not operation.negated:
        return Target(TargetKind.TITLE)
    return None


def list_targets(
    surfaces: Iterable[IndexDeclaration], operations: Iterable[Operation], kind: TargetKind
) -> list[Target]:
    """Return the targets of `kind` that the positive `operations` have on `surfaces`, in order."""
    targets = (
        find_target(surface, operation)
        for operation in operations
        if not operation.negated
        for surface in surfaces
    )
    return [target for target in targets if target and target.kind is kind]


def find_name(text: str, names: Iterable[str]) -> str | None:
    """Return the one of `names` that equals `text`, ignoring case."""
    return next((name for name in names if name.lower() == text.lower()), None)
