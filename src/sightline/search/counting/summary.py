"""Combines the surfaces' counts into a page's total and facets."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from sightline.analysis.tokenizer import tokenize
from sightline.postgres.count_reader import Counts, FacetCounts
from sightline.search.counting.surface_counter import SurfaceCounts
from sightline.search.request import Request
from sightline.search.results import Facet, FacetValue, Total

# Like the name of a surface, each of these in `Page.degraded` means that matches may be missing.
_INCOMPLETE_REASONS = ("counts", "backfill", "outdated")


def summarize_counts(
    request: Request, surface_counts: Mapping[str, SurfaceCounts], limit: int, degraded: list[str]
) -> tuple[Total | None, dict[str, Facet] | None]:
    """Return the total and the facets that `request` asks for, from `surface_counts`.

    They are exact up to `limit` matches, unless `degraded` says that some are missing.
    """
    counts = {name: item.counts for name, item in surface_counts.items()}
    is_complete = {*_INCOMPLETE_REASONS, *(s.name for s in request.surfaces)}.isdisjoint(degraded)
    is_exact = is_complete and sum(item.match_count for item in counts.values()) <= limit
    total = None
    if request.counts_total:
        by_type = {s.name: counts.get(s.name, Counts()).result_count for s in request.surfaces}
        value = min(sum(by_type.values()), limit)
        total = Total(value, "eq" if is_exact else "gte", by_type if len(by_type) > 1 else {})
    parts: dict[str, list[FacetCounts]] = {name: [] for name in request.facets}
    for item in counts.values():
        for name, facet_counts in item.facets:
            parts[name].append(facet_counts)
    facets = {name: _build_facet(request, parts[name], is_exact) for name in parts}
    return total, facets or None


def _build_facet(request: Request, parts: list[FacetCounts], is_exact: bool) -> Facet:
    count_by_value: Counter[Any] = Counter()
    labels = {}
    for part in parts:
        for value, count, label in part.values:
            count_by_value[value] += count
            if label is not None:
                labels[value] = label
    values: Iterable[Any] = count_by_value
    if prefix := request.facet_prefix:
        folded_prefix = _fold_text(prefix)
        values = (v for v in values if folded_prefix in _fold_text(labels.get(v) or str(v)))
    top = sorted(values, key=lambda value: (-count_by_value[value], _get_sort_key(value)))
    bounds = sorted((_convert_to_utc(b) for part in parts for b in part.bounds), key=_get_sort_key)
    return Facet(
        [FacetValue(v, count_by_value[v], labels.get(v)) for v in top[: request.facet_limit]],
        bounds[0] if bounds else None,
        bounds[-1] if bounds else None,
        is_exact,
    )


def _convert_to_utc(bound: Any) -> Any:
    """Return `bound` with the offset +00:00 if it is a timestamp from the years 1 to 9999.

    Postgres writes a `timestamptz` in the session's time zone, and a `timestamp` with no offset.
    """
    if isinstance(bound, str) and "T" in bound:
        with suppress(ValueError, OverflowError):
            value = datetime.fromisoformat(bound)
            return value.replace(tzinfo=value.tzinfo or UTC).astimezone(UTC).isoformat()
    return bound


def _fold_text(text: str) -> str:
    """Return the folded words of `text`, each after a space, so that a prefix starts at a word."""
    return " " + (" ".join(tokenize(text)) or text)


def _get_sort_key(value: Any) -> tuple[bool, Any]:
    """Order numbers before strings: one facet can have another type on each surface."""
    return isinstance(value, str), value
