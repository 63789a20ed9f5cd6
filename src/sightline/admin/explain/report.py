"""Runs the user's search on a read-only searcher, and collects the reasons for its outcome."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from sightline.admin.explain import access, document
from sightline.admin.explain.explanation import Explanation, Reason
from sightline.admin.explain.filters import FilterExplainer, remove_filters
from sightline.admin.explain.query import DocumentMatcher
from sightline.analysis.match_modes import MatchLevel
from sightline.config.registry import Registry
from sightline.config.sorts import NEWEST, RELEVANCE
from sightline.config.surface import IndexDeclaration
from sightline.deadline import Deadline
from sightline.engines.protocols import Filters
from sightline.errors import BadRequest, IndexUnavailable, quote_value, suggest_name
from sightline.indexing.source_reader import SourceRow
from sightline.search.cursor import get_match_level
from sightline.search.index_selection import IndexReplaced
from sightline.search.match_levels import apply_match_level, get_initial_level
from sightline.search.operators import TargetKind, list_targets
from sightline.search.request import Request, User, build_request
from sightline.search.searcher import Searcher
from sightline.search.surface import BoundSurface

_MAX_RESULTS_SCANNED = 1000
# These select a page or add counts to it, and do not change the list of results.
_IGNORED_OPTIONS = ("page", "cursor", "total", "facets", "facet_prefix", "facet_limit")


class _SearchOutcome(NamedTuple):
    position: int | None  # 1-based; None if the document was not found
    preceding: list[tuple[str, str]]  # the type and id of each result before it
    is_exhausted: bool  # whether the last page was reached without finding it
    degraded: list[str]
    min_level: MatchLevel  # the search's match level if it has several pages, or else its first


def explain_document(
    searcher: Searcher,
    registry: Registry,
    user: User,
    surface: str,
    key: str,
    q: str,
    options: Mapping[str, Any],
) -> Explanation:
    """Return why `user` does or does not find the document `key` of `surface`.

    `q` and `options` are those of a search. With neither, only indexing and access are checked.
    """
    if (declaration := registry.declared.get(surface)) is None:
        hint = suggest_name(surface, registry.declared)
        raise BadRequest(f"unknown surface {quote_value(surface)}.", hint)
    if not declaration.enabled:
        return Explanation([Reason("disabled", "The surface is disabled.", "See its `notes`.")])
    limits, types = searcher.limits, options.get("types")
    request = None
    options = {name: value for name, value in options.items() if name not in _IGNORED_OPTIONS}
    has_query = q.strip() or any(
        value and (name, value) != ("sort", RELEVANCE)
        for name, value in options.items()
        if name not in ("types", "time_zone")
    )
    parameters = {**options, "types": types, "limit": limits.page_size}
    if has_query:
        request = build_request(registry, limits, user, q, **parameters)
    type_reason = _find_type_reason(declaration, [types] if isinstance(types, str) else types)
    if request and type_reason:
        # Also explain the search that the user would get by naming the surface.
        parameters["types"] = surface
        request = build_request(registry, limits, user, q, **parameters)
    try:
        explanation = _build_explanation(searcher.to_read_only(), declaration, user, key, request)
    except IndexUnavailable as error:
        explanation = Explanation([document.to_unavailable_reason(error)])
    except IndexReplaced:
        return explain_document(searcher, registry, user, surface, key, q, options)
    if type_reason is None:
        return explanation
    if request is None:
        return replace(explanation, notes=[type_reason, *explanation.notes])
    if explanation.position:
        hint = f"With the surface in `types`, it is result {explanation.position:,}."
        type_reason = type_reason._replace(hint=hint)
    return Explanation([type_reason, *explanation.reasons], explanation.notes)


def _find_type_reason(declaration: IndexDeclaration, types: list[str] | None) -> Reason | None:
    """Return why a request with `types` does not search `declaration`, or None."""
    if types and declaration.name not in types:
        return Reason("not_in_types", "The request's `types` excludes this surface.")
    if not (types or declaration.universal):
        return Reason("not_universal", "This surface is searched only when `types` names it.")
    return None


def _build_explanation(
    searcher: Searcher, declaration: IndexDeclaration, user: User, key: str, request: Request | None
) -> Explanation:
    """Check, in order, the source row, access, the index and, if there is one, `request`."""
    with searcher.database.begin_read() as tx:
        surface = searcher.bind_surface(tx, declaration)
        row = document.read_document(tx, surface, key, searcher.limits.document_characters)
        if isinstance(row, list):
            return Explanation(row)
        denials = list(access.find_access_denials(tx, searcher, surface, user, row))
        stale = [] if denials else list(access.find_stale_cache_reasons(tx, surface, user, row))
    index_reasons = [*document.find_index_reasons(searcher.database, surface, row), *stale]
    content_reasons = list(document.find_content_reasons(surface, row))
    cache_notes = access.list_cache_notes(surface)
    if denials or not request:
        index_codes = {reason.code for reason in index_reasons}
        reasons = [reason for reason in denials if reason.code not in index_codes] + index_reasons
        return Explanation(reasons, content_reasons + ([] if reasons else cache_notes))
    outcome = _search_for_document(searcher, request, (declaration.name, row.key))
    notes = []
    if outcome.degraded:
        notes.append(Reason("degraded", f"The search was degraded: {', '.join(outcome.degraded)}."))
    if outcome.position:
        if "reranking" not in outcome.degraded:
            notes += _find_reranking_notes(searcher, declaration, request)
        notes += index_reasons + content_reasons + cache_notes
        return Explanation([], notes, outcome.position)
    with searcher.database.begin_read() as tx:
        reasons = [*index_reasons, *FilterExplainer(tx, surface, request, row).find_reasons()]
    if not index_reasons:
        reasons += _find_term_reasons(searcher, declaration, request, row)
    reasons = reasons or [_get_ranking_reason(searcher, surface, request, row, outcome)]
    if any(reason.code == "no_match" for reason in reasons):
        return Explanation(content_reasons + reasons, notes)
    return Explanation(reasons, notes + content_reasons)


def _find_reranking_notes(
    searcher: Searcher, declaration: IndexDeclaration, request: Request
) -> Iterator[Reason]:
    """Yield a note if a cross-encoder reorders the results of `declaration` for `request`."""
    if (settings := searcher.reranking) is None:
        return
    from sightline.search.passages.reranking import is_reranked  # imports NumPy

    if (search := searcher.prepare_search(declaration, request)) and is_reranked(search):
        yield Reason("reranked", f"A cross-encoder orders the best {settings.passages} passages.")


def _search_for_document(
    searcher: Searcher, request: Request, target: tuple[str, str]
) -> _SearchOutcome:
    """Page through `request` until `target`, a type and an id, appears or a limit is reached."""
    preceding: list[tuple[str, str]] = []
    cursor, deadline = None, Deadline(searcher.limits.search_seconds)
    level = get_initial_level(request)
    while True:
        page = searcher.search(request, cursor)
        for result in page.results:
            if (result.resource_type, result.id) == target:
                return _SearchOutcome(len(preceding) + 1, preceding, False, page.degraded, level)
            preceding.append((result.resource_type, result.id))
        if cursor := page.next_cursor:
            level = get_match_level(cursor)
        if cursor is None or len(preceding) >= _MAX_RESULTS_SCANNED or deadline.is_expired:
            return _SearchOutcome(None, preceding, cursor is None, page.degraded, level)


def _find_term_reasons(
    searcher: Searcher, declaration: IndexDeclaration, request: Request, row: SourceRow
) -> Iterator[Reason]:
    """Yield the reasons why the terms of `request`, without its filters, do not match `row`."""
    has_terms = request.query.clauses or request.query.excluded
    if request.text and not (request.surfaces or request.operations or has_terms):
        yield Reason("no_match", "The query has no words.")
    if not (matcher := _create_matcher(searcher, declaration, request, row)):
        return
    yield from (reasons := list(matcher.find_reasons()))
    is_title_only = list_targets([declaration], request.operations, TargetKind.TITLE)
    if is_title_only and not reasons and matcher.is_missed(is_title_only=True):
        yield Reason("not_in_title", "It matches, but not in its title, which in:title requires.")


def _find_level_reason(
    searcher: Searcher,
    declaration: IndexDeclaration,
    request: Request,
    row: SourceRow,
    level: MatchLevel,
) -> Reason | None:
    """Return a reason if `row`, which an order by relevance admits, is no match at `level`."""

    def is_missed_at(level: MatchLevel) -> bool:
        matcher = _create_matcher(searcher, declaration, apply_match_level(request, level), row)
        return bool(matcher and matcher.is_missed())

    if request.is_ranked or not is_missed_at(level):
        return None
    defect = "lacks some words" if is_missed_at(MatchLevel.TYPOS) else "matches only with a typo"
    message = f"It {defect}, and the sort {request.sort} omits it since there are better matches."
    return Reason("inexact_match", message, "The sort relevance includes it.")


def _create_matcher(
    searcher: Searcher, declaration: IndexDeclaration, request: Request, row: SourceRow
) -> DocumentMatcher | None:
    """Return the matcher of `row` for the terms of `request`, or None if nothing can match."""
    sort = RELEVANCE if request.is_ranked else NEWEST  # The surface may lack a declared sort.
    terms_request = replace(remove_filters(request), within=None, sort=sort)
    search = searcher.prepare_search(declaration, terms_request)
    return DocumentMatcher(search, row, searcher.limits.search_seconds) if search else None


def _get_ranking_reason(
    searcher: Searcher,
    surface: BoundSurface,
    request: Request,
    row: SourceRow,
    outcome: _SearchOutcome,
) -> Reason:
    """Return why `row` is not among the results although it passes every filter and clause."""
    if (group := row.source_text.group) is not None:
        keys = [key for name, key in outcome.preceding if name == surface.declaration.name]
        with searcher.database.begin_read() as tx:
            preceding_rows = surface.recheck.fetch_visible_rows(tx, request.user, keys, Filters())
        for key, other in preceding_rows.items():
            if other.source_text.group == group:
                message = f"{quote_value(key)} is shown for its group."
                return Reason("grouped", message, "`within` gives the rest.")
    if reason := _find_level_reason(searcher, surface.declaration, request, row, outcome.min_level):
        return reason
    if not outcome.is_exhausted:
        return Reason("outranked", f"It is not among the first {len(outcome.preceding):,} results.")
    return Reason("no_match", "It has the terms, but no passage reaches the relevance threshold.")
