"""Loosens a search step by step, for as long as it finds nothing that the user may see.

An order by relevance puts inexact matches last, so it starts at `PARTIAL`. Any other order would
mix them among the exact ones, and a count would include them, so those start at `STRICT`. Only
authorized results decide the level, which therefore reveals no hidden document.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from sightline.analysis.match_modes import MatchLevel
from sightline.search.planner import QueryPlanner
from sightline.search.request import Request
from sightline.search.session import SearchSession
from sightline.search.surface_search import SurfaceSearch
from sightline.search.typo_fallback import loosen_typos, supports_loose_typos

Searches = Mapping[str, SurfaceSearch]  # by surface name


def get_initial_level(request: Request) -> MatchLevel:
    """Return the level at which the first page of `request` is searched first."""
    return MatchLevel.PARTIAL if request.is_ranked else MatchLevel.STRICT


def apply_match_level(request: Request, level: MatchLevel) -> Request:
    """Return `request`, as `build_request` returned it, at `level`."""
    if level is MatchLevel.LOOSE:
        request = loosen_typos(request) or request
    return request if level is request.match_level else replace(request, match_level=level)


def iter_level_searches(
    session: SearchSession, request: Request, searches: Searches, levels: Iterable[MatchLevel]
) -> Iterator[tuple[Request, Searches]]:
    """Yield `request` and `searches` at each of `levels` that their engines have."""
    for level in levels:
        if level is MatchLevel.LOOSE and not (
            len(request.query.clauses) > 1
            or any(supports_loose_typos(search.surface) for search in searches.values())
        ):
            return
        planner = QueryPlanner(session, level_request := apply_match_level(request, level))
        yield level_request, {name: planner.replan_search(s) for name, s in searches.items()}
