"""Combines `Filters` with AND and OR. None stands for filters that match nothing."""

from collections.abc import Iterable
from itertools import chain

from sightline.engines.protocols import FilterCondition, Filters


def combine_all(operands: Iterable[Filters | None]) -> Filters | None:
    """Return the filters that a document passes if it passes every one of `operands`."""
    all_operands = list(operands)
    if len(items := list(filter(None, all_operands))) < len(all_operands):
        return None
    return Filters(
        conditions=list(chain.from_iterable(item.conditions for item in items)),
        before=min((item.before for item in items if item.before is not None), default=None),
        after=max((item.after for item in items if item.after is not None), default=None),
        ranges=list(chain.from_iterable(item.ranges for item in items)),
        excluded_periods=list(chain.from_iterable(item.excluded_periods for item in items)),
        key_conditions=list(chain.from_iterable(item.key_conditions for item in items)),
        predicates=list(chain.from_iterable(item.predicates for item in items)),
        disjunctions=list(chain.from_iterable(item.disjunctions for item in items)),
        is_title_only=any(item.is_title_only for item in items),
    )


def combine_any(operands: Iterable[Filters | None]) -> Filters | None:
    """Return the filters that a document passes if it passes one of `operands`.

    Values of one filter become one condition. Anything else becomes a disjunction, which only
    Postgres applies, and the engine is narrowed by what its operands have in common.
    """
    if len(items := list(filter(None, operands))) < 2:
        return items[0] if items else None
    required = [
        next((condition for condition in item.conditions if not condition.negated), None)
        for item in items
    ]
    conditions = list(filter(None, required))
    if len(conditions) < len(items) or len({c.filter_name for c in conditions}) > 1:
        befores = [item.before for item in items if item.before is not None]
        afters = [item.after for item in items if item.after is not None]
        return Filters(
            before=max(befores) if len(befores) == len(items) else None,
            after=min(afters) if len(afters) == len(items) else None,
            disjunctions=[items],
        )
    values = [value for condition in conditions for value in condition.values]
    union = FilterCondition(conditions[0].filter_name, values)
    is_exact = all(len(item.conditions) == 1 for item in items)
    return Filters([union], disjunctions=[] if is_exact else [items])
