"""Validates a surface's `time`, and infers the unit of an epoch number from sampled values."""

import re
from collections.abc import Iterator
from statistics import median_low

from sightline.errors import BadConfig
from sightline.install.findings import Diagnostic
from sightline.postgres import catalog, probes
from sightline.postgres.columns import DATED_TYPES, NUMBER_TYPES
from sightline.postgres.expressions import find_function_calls, list_plan_expressions
from sightline.postgres.index_definition import IndexDefinition
from sightline.postgres.statement import Statement, quote_identifier
from sightline.postgres.transaction import Transaction

_UNITS = {1: "seconds", 10**3: "milliseconds", 10**6: "microseconds", 10**9: "nanoseconds"}
_YEAR_10000_SECONDS = 253_402_300_800
_FLOAT_CAST = re.compile(r"\((.*)\)::double precision")


def validate_time_type(tx: Transaction, definition: IndexDefinition) -> None:
    """Raise BadConfig, with the conversion to use, unless `time` is a timestamp or a date."""
    time = definition.time
    if time is None or (time.type in DATED_TYPES and not time.array):
        return
    message = f"time: {time.name!r} is not a timestamp or a date."
    if time.array or time.type not in NUMBER_TYPES:
        raise BadConfig(message, "Convert it to timestamptz in 'source'.")
    name = time.name if re.fullmatch(r"[a-z_][a-z\d_]*", time.name) else quote_identifier(time.name)
    if probes.is_narrow_integer(tx, definition.source, time.name):
        raise BadConfig(
            message, f"For seconds since 1970, select to_timestamp({name}) in 'source'."
        )
    if values := probes.sample_magnitudes(tx, definition, time.to_sql()):
        raise BadConfig(message, _suggest_conversion(name, median_low(values)))
    raise BadConfig(message, _suggest_unit_independent_conversion(name))


def validate_time_values(tx: Transaction, definition: IndexDefinition) -> Iterator[Diagnostic]:
    """Raise BadConfig if `source` converts an epoch number to `time` with too large a unit.

    The median decides, so that a few invalid rows cannot prevent a server from starting.
    """
    if (time := definition.time) is None:
        return
    plan = catalog.explain_generic_plan(
        tx, Statement(f"SELECT {time.to_sql()} FROM {definition.from_sql}")
    )
    expressions = list_plan_expressions(plan)
    arguments = [
        _FLOAT_CAST.sub(r"\1", argument) if _FLOAT_CAST.fullmatch(argument) else argument
        for expression in expressions
        for call in find_function_calls(expression)
        if call.name == "to_timestamp" and len(call.arguments) == 1
        for argument in call.arguments
    ]
    if not (arguments or any("::interval" in expression for expression in expressions)):
        return
    argument = arguments[0] if arguments else "COLUMN"
    values = probes.sample_magnitudes(tx, definition, f"extract(epoch FROM {time.to_sql()})")
    if values and (median := median_low(values)) >= _YEAR_10000_SECONDS:
        message = f"time: most sampled values of {time.name!r} are after the year 9999."
        raise BadConfig(message, _suggest_conversion(argument, median))
    if not values and arguments and "/" not in argument:
        message = f"time: to_timestamp({argument}) assumes seconds, and no row can confirm it."
        yield Diagnostic("warning", message, _suggest_unit_independent_conversion(argument))


def _suggest_conversion(expression: str, magnitude: float) -> str:
    """Return a hint that converts `expression` in the unit that its `magnitude` implies."""
    divisor = next((d for d in _UNITS if magnitude / d < _YEAR_10000_SECONDS), max(_UNITS))
    seconds = expression if divisor == 1 else f"{expression} / {divisor}.0"
    return (
        f"The values of {expression} are {_UNITS[divisor]} since 1970: "
        f"select to_timestamp({seconds}) in 'source'."
    )


def build_epoch_conversion_sql(expression: str) -> str:
    """Return SQL that converts `expression` to a timestamp, in a unit inferred from each value."""
    branches = " ".join(f"WHEN abs({expression}) < 1e{11 + n} THEN 1e{n}" for n in (0, 3, 6))
    return f"to_timestamp({expression} / CASE {branches} ELSE 1e9 END)"


def _suggest_unit_independent_conversion(expression: str) -> str:
    """Return a hint that converts `expression` in a unit inferred from each value."""
    return (
        f"In 'source', select {build_epoch_conversion_sql(expression)}, "
        "which accepts seconds, milliseconds, microseconds and nanoseconds since 1970."
    )
