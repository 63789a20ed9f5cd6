"""The parse stage: validates a caller's arguments before any query runs."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, tzinfo
from typing import Any, get_args

from sightline.analysis.match_modes import MatchLevel
from sightline.analysis.query import BooleanQuery
from sightline.config.registry import Registry
from sightline.config.settings import Limits
from sightline.config.sorts import BUILT_IN_SORTS, NEWEST, RELEVANCE
from sightline.config.surface import IndexDeclaration, MatchMode
from sightline.errors import BadRequest, quote_value
from sightline.postgres.roles import SurfacePolicies, UserRole
from sightline.postgres.statement import is_storable
from sightline.search import arguments
from sightline.search.arguments import FilterArguments
from sightline.search.operators import Operation, TargetKind, find_target, list_targets
from sightline.search.parser import parse_query
from sightline.search.timestamps import DateArgument, parse_date_argument, parse_time_zone

MATCH_MODES: tuple[MatchMode, ...] = get_args(MatchMode)
DEFAULT_LIMIT = 20
DEFAULT_FACET_LIMIT = 20
DEFAULT_SEMANTIC_RATIO = 0.6
_USER_REQUIRED = "a user id is required: pass it as `actor`."


@dataclass(frozen=True)
class User:
    """The user on whose behalf a search runs."""

    actor: str | None  # None for a request with no token
    claims: str  # JSON

    @classmethod
    def from_actor(cls, actor: object, claims: Mapping[str, Any] | None, limits: Limits) -> "User":
        """Return the user with the id `actor`. None without `claims` is the anonymous user."""
        if actor is None and not claims:
            return cls(None, "{}")
        # An id that the caller lost must not be treated as an anonymous user.
        if actor is None or actor == "":
            raise BadRequest(_USER_REQUIRED)
        actor = arguments.check_length("the user id", str(actor), limits)
        try:
            return cls(actor, json.dumps({"sub": actor, **(claims or {})}))
        except (TypeError, ValueError, RecursionError):
            raise BadRequest("claims must be a JSON object.") from None

    def get_searchable_surfaces(self, registry: Registry) -> Registry:
        """Return the surfaces of `registry` for this user. Refuse an anonymous user who has
        none.
        """
        if self.actor is not None:
            return registry
        if not (public := registry.public).enabled:
            raise BadRequest(_USER_REQUIRED)
        return public

    def can_search(self, surface: IndexDeclaration) -> bool:
        """Return whether `surface` accepts this user, before any access query."""
        return surface.access.anonymous if self.actor is None else is_storable(self.actor)

    def get_role(self, policies: SurfacePolicies | None) -> UserRole | None:
        """Return the database role for this user, or None if the surface has no `policies`."""
        return policies.get_user_role(self.actor, self.claims) if policies else None

    @property
    def placeholders(self) -> dict[str, object]:
        return {"actor": self.actor, "claims": self.claims}


@dataclass(frozen=True)
class Request:
    """A validated and parsed search. `surfaces` has only those that support all its filters."""

    user: User
    text: str
    plain_text: str
    query: BooleanQuery
    operations: list[Operation]
    surfaces: tuple[IndexDeclaration, ...]
    filters: dict[str, list[str]]
    before: int | None  # microseconds since 1970
    after: int | None
    within: str | None
    sort: str  # a built-in or declared name; never "relevance" for a query with no words
    limit: int
    semantic_ratio: float
    match_mode: MatchMode | None  # None for each surface's own
    predicates: tuple[str, ...] = ()
    time_zone: tzinfo = UTC
    typos: bool | None = None  # None for each surface's own
    counts_total: bool = False
    facets: tuple[str, ...] = ()
    facet_prefix: str | None = None
    facet_limit: int = DEFAULT_FACET_LIMIT
    page_number: int | None = None  # from 1
    match_level: MatchLevel = MatchLevel.PARTIAL  # see `match_levels`

    @property
    def offset(self) -> int:
        """The number of results that precede `page_number`."""
        return ((self.page_number or 1) - 1) * self.limit

    @property
    def end_offset(self) -> int:
        return self.offset + self.limit

    def is_grouped(self, surface: IndexDeclaration) -> bool:
        """Return whether each group of `surface` is one result."""
        return bool(surface.group) and self.within is None

    @property
    def is_ranked(self) -> bool:
        """Whether the results are ordered by relevance."""
        return self.sort == RELEVANCE

    def allows_typos(self, surface: IndexDeclaration) -> bool:
        return surface.typos if self.typos is None else self.typos

    def get_semantic_ratio(self, surface: IndexDeclaration) -> float:
        """Return the weight of vectors on `surface`: 0 for in:title, and 1 on a "vector" index."""
        if list_targets([surface], self.operations, TargetKind.TITLE):
            return 0.0
        return 1.0 if surface.index_type == "vector" else self.semantic_ratio

    @property
    def cursor_binding(self) -> bytes:
        """The user and the parameters with which a cursor is valid."""
        surfaces = [surface.name for surface in self.surfaces]
        restrictions = (sorted(self.filters.items()), self.before, self.after, self.within)
        parameters = (self.text, surfaces, restrictions, self.sort, self.semantic_ratio)
        matching = [(self.match_mode or s.match, self.allows_typos(s)) for s in self.surfaces]
        context = (self.user.actor, self.predicates, str(self.time_zone))
        return ascii([*context, *parameters, matching]).encode()


def build_request(
    registry: Registry,
    limits: Limits,
    user: User,
    q: str,
    *,
    types: Iterable[str] | str | None,
    limit: int | None,
    filters: FilterArguments | None = None,
    before: DateArgument | None = None,
    after: DateArgument | None = None,
    within: object = None,
    sort: str = RELEVANCE,
    semantic_ratio: object = None,
    match: str | None = None,
    total: bool = False,
    facets: Iterable[str] | str | None = (),
    facet_prefix: str | None = None,
    facet_limit: int | None = None,
    predicates: Iterable[str] | str | None = (),
    page: int | None = None,
    cursor: str | None = None,
    typos: bool | None = None,
    time_zone: str | None = None,
) -> Request:
    """Return the request for the arguments of `Sightline.search`, or raise `BadRequest`."""
    searchable = user.get_searchable_surfaces(registry)
    if not isinstance(q, str):
        raise BadRequest(f"q must be text, not {quote_value(q)}.")
    if len(q) > limits.query_characters:
        raise BadRequest(
            f"q has {len(q)} characters; limits.query_characters is {limits.query_characters}."
        )
    if sort not in BUILT_IN_SORTS:
        arguments.check_names("sort", [sort], registry.sorts, searchable.sorts)
    if limit is None:
        limit = min(DEFAULT_LIMIT, limits.page_size)
    arguments.check_count("limit", limit, limits.page_size)
    if page is not None:
        arguments.check_page(page, cursor, limit, limits)
    if facet_names := tuple(dict.fromkeys(arguments.to_string_list(facets))):
        arguments.check_names("facet", facet_names, registry.facets, searchable.facets)
    arguments.check_facet_options(facet_names, facet_prefix, facet_limit, limits)
    if predicate_names := tuple(sorted(set(arguments.to_string_list(predicates)))):
        arguments.check_names(
            "predicate", predicate_names, registry.predicates, searchable.predicates
        )
    for name, flag in (("total", total), ("typos", typos)):
        if not isinstance(flag, bool | None):
            raise BadRequest(f"{name} must be true or false, not {quote_value(flag)}.")
    text = q.strip().encode(errors="replace").decode()
    filter_values = arguments.parse_filters(filters or {}, registry, searchable, limits)
    zone = parse_time_zone(time_zone)
    parsed = parse_query(text, registry.operators, registry.predicates, zone)
    upper_bounds = parsed.before + (
        [] if before is None else [parse_date_argument("before", before, zone)]
    )
    lower_bounds = parsed.after + (
        [] if after is None else [parse_date_argument("after", after, zone)]
    )
    surfaces = _select_surfaces(arguments.to_string_list(types), registry, searchable)
    if within is not None:
        surfaces = _select_grouped_surfaces(surfaces)
    # An exclusion holds on a surface that lacks its filter or operator.
    positive_operations = [operation for operation in parsed.operations if not operation.negated]
    filter_names = {
        name
        for name, modifier in map(arguments.split_filter_parameter, filter_values)
        if modifier != "not"
    }
    if typed_sorts := list_targets(surfaces, positive_operations, TargetKind.SORT):
        sort = typed_sorts[-1].name
    return Request(
        user=user,
        text=text,
        plain_text=parsed.plain_text,
        query=parsed.query,
        operations=parsed.operations,
        surfaces=tuple(
            surface
            for surface in (() if text and parsed.is_empty else surfaces)
            if filter_names <= surface.filters.keys()
            and all(find_target(surface, operation) for operation in positive_operations)
            and set(predicate_names) <= surface.predicates.keys()
            and (sort in BUILT_IN_SORTS or sort in surface.sorts)
            and (surface.time or not (upper_bounds or lower_bounds))
        ),
        filters=filter_values,
        before=min(upper_bounds, default=None),
        after=max(lower_bounds, default=None),
        within=None if within is None else arguments.check_length("within", str(within), limits),
        sort=NEWEST if sort == RELEVANCE and not parsed.query.clauses else sort,
        limit=limit,
        semantic_ratio=DEFAULT_SEMANTIC_RATIO
        if semantic_ratio is None
        else arguments.parse_semantic_ratio(semantic_ratio),
        match_mode=_parse_match_mode(match),
        predicates=predicate_names,
        time_zone=zone,
        typos=typos,
        counts_total=bool(total),
        facets=facet_names,
        facet_prefix=facet_prefix or None,
        facet_limit=facet_limit or DEFAULT_FACET_LIMIT,
        page_number=page,
    )


def _parse_match_mode(value: str | None) -> MatchMode | None:
    if value is None or value in MATCH_MODES:
        return value
    raise BadRequest(f"match must be one of {', '.join(MATCH_MODES)}, not {quote_value(value)}.")


def _select_grouped_surfaces(surfaces: list[IndexDeclaration]) -> list[IndexDeclaration]:
    if grouped := [surface for surface in surfaces if surface.group or surface.chunks]:
        return grouped
    raise BadRequest(
        "within needs a type whose results are grouped or chunked, and none of these is."
    )


def _select_surfaces(
    types: list[str], registry: Registry, searchable: Registry
) -> list[IndexDeclaration]:
    """Return the surfaces named in `types`, or else the universal ones, sorted by name."""
    arguments.check_names("type", types, registry.enabled, searchable.enabled)
    surfaces = (searchable.enabled[name] for name in sorted(searchable.enabled))
    return [
        surface for surface in surfaces if (surface.name in types if types else surface.universal)
    ]
