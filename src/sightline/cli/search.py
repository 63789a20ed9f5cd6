"""The `search`, `suggest` and `explain` commands."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sightline.cli import output
from sightline.cli.options import (
    DEFAULT_CONFIG,
    ConfigOption,
    JsonOption,
    KeyArgument,
    SurfaceArgument,
    join_query_words,
    open_app,
    parse_claims,
    parse_filters,
)
from sightline.config.sorts import RELEVANCE
from sightline.errors import BadRequest

if TYPE_CHECKING:
    from sightline.app import Sightline

cli = typer.Typer()

# Otherwise an excluded term, such as -ntfs, would be parsed as an option.
_QUERY_SETTINGS = {"ignore_unknown_options": True}
_QueryArgument = Annotated[list[str] | None, typer.Argument(help="The query.")]
_UserOption = Annotated[
    str | None, typer.Option("--as", metavar="USER", help="Search as this user.")
]
_AnonymousOption = Annotated[bool, typer.Option("--anonymous", help="Search as an anonymous user.")]
_ClaimsOption = Annotated[str, typer.Option(metavar="JSON", help="The user's token claims.")]
_TypesOption = Annotated[list[str] | None, typer.Option("--type", help="Search only this surface.")]
_FiltersOption = Annotated[
    list[str] | None,
    typer.Option(
        "--filter",
        metavar="NAME=VALUE",
        help="May be repeated. NAME may end in .gt, .gte, .lt, .lte, .all or .not.",
    ),
]
_PredicatesOption = Annotated[
    list[str] | None, typer.Option("--is", metavar="NAME", help="A predicate; may be repeated.")
]
_DateOption = Annotated[str | None, typer.Option(metavar="DATE", help="An exclusive time bound.")]
_TimeZoneOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The IANA time zone of dates; UTC by default.")
]
_SortOption = Annotated[str, typer.Option(help="relevance, newest, oldest or a declared sort.")]
_MatchOption = Annotated[
    str | None,
    typer.Option(help="Which words a result needs: auto, all or any. By default, the surface's."),
]
_TyposOption = Annotated[
    bool | None,
    typer.Option("--typos/--no-typos", help="Match words with typos. By default, the surface's."),
]


@cli.command("search", context_settings=_QUERY_SETTINGS)
def run_search(
    query: _QueryArgument = None,
    user: _UserOption = None,
    anonymous: _AnonymousOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
    claims: _ClaimsOption = "{}",
    types: _TypesOption = None,
    filters: _FiltersOption = None,
    predicates: _PredicatesOption = None,
    before: _DateOption = None,
    after: _DateOption = None,
    time_zone: _TimeZoneOption = None,
    within: Annotated[
        str | None,
        typer.Option(metavar="ID", help="List the other matches in this result's group."),
    ] = None,
    sort: _SortOption = RELEVANCE,
    cursor: Annotated[str | None, typer.Option(help="The cursor of the previous page.")] = None,
    page: Annotated[int | None, typer.Option(help="A page number, in place of --cursor.")] = None,
    limit: Annotated[int | None, typer.Option(help="The page size; 20 by default.")] = None,
    semantic_ratio: Annotated[
        float | None, typer.Option(help="From 0, keyword search only, to 1, vector search only.")
    ] = None,
    match: _MatchOption = None,
    typos: _TyposOption = None,
    total: Annotated[bool, typer.Option("--total", help="Count the results.")] = False,
    facets: Annotated[
        list[str] | None,
        typer.Option("--facet", metavar="NAME", help="Count this facet's values; may be repeated."),
    ] = None,
    facet_prefix: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Only facet values with this word prefix.")
    ] = None,
    facet_limit: Annotated[
        int | None, typer.Option(help="The number of values of each facet; 20 by default.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Search as one user: sightline search --as 17 'mount "file system" -ntfs from:sam'"""
    q = join_query_words(query)
    with _open_app_as(config, user, anonymous) as app:
        result_page = app.search(
            q,
            actor=user,
            claims=parse_claims(claims),
            types=types,
            filters=parse_filters(filters or []),
            predicates=predicates,
            before=before,
            after=after,
            time_zone=time_zone,
            within=within,
            sort=sort,
            cursor=cursor,
            page=page,
            limit=limit,
            semantic_ratio=semantic_ratio,
            match=match,
            typos=typos,
            total=total,
            facets=facets,
            facet_prefix=facet_prefix,
            facet_limit=facet_limit,
        )
    output.print_json(result_page.to_json()) if as_json else output.print_page(result_page, page)


@cli.command("suggest", context_settings=_QUERY_SETTINGS)
def suggest_queries(
    query: _QueryArgument = None,
    user: _UserOption = None,
    anonymous: _AnonymousOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
    claims: _ClaimsOption = "{}",
    types: _TypesOption = None,
    filters: _FiltersOption = None,
    predicates: _PredicatesOption = None,
    before: _DateOption = None,
    after: _DateOption = None,
    time_zone: _TimeZoneOption = None,
    limit: Annotated[int | None, typer.Option(help="The maximum number; 5 by default.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Complete or correct a query as one user: sightline suggest --as 17 mount from:sa"""
    q = join_query_words(query)
    with _open_app_as(config, user, anonymous) as app:
        suggestions = app.suggest(
            q,
            actor=user,
            claims=parse_claims(claims),
            types=types,
            filters=parse_filters(filters or []),
            predicates=predicates,
            before=before,
            after=after,
            time_zone=time_zone,
            limit=limit,
        )
    output.print_json(suggestions.to_json()) if as_json else output.print_suggestions(suggestions)


@cli.command("explain", context_settings=_QUERY_SETTINGS)
def explain_document(
    user: Annotated[str, typer.Option("--as", metavar="USER", help="The user who searches.")],
    surface: SurfaceArgument,
    key: KeyArgument,
    query: _QueryArgument = None,
    claims: _ClaimsOption = "{}",
    types: _TypesOption = None,
    filters: _FiltersOption = None,
    predicates: _PredicatesOption = None,
    before: _DateOption = None,
    after: _DateOption = None,
    time_zone: _TimeZoneOption = None,
    sort: _SortOption = RELEVANCE,
    match: _MatchOption = None,
    typos: _TyposOption = None,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Explain why a document is not found: sightline explain --as 17 message 42 mount ntfs"""
    join_query_words([surface, key])  # Rejects an unknown option parsed as an argument.
    with open_app(config) as app:
        explanation = app.explain(
            surface,
            key,
            join_query_words(query),
            actor=user,
            claims=parse_claims(claims),
            types=types,
            filters=parse_filters(filters or []),
            predicates=predicates,
            before=before,
            after=after,
            time_zone=time_zone,
            sort=sort,
            match=match,
            typos=typos,
        )
    output.print_json(explanation.to_json()) if as_json else output.print_line(str(explanation))


@contextmanager
def _open_app_as(config: Path, user: str | None, anonymous: bool) -> Iterator["Sightline"]:
    """Open `config`, after validating the values of --as and --anonymous."""
    if anonymous == (user is not None):
        raise BadRequest("give either --as USER or --anonymous.")
    with open_app(config) as app:
        if anonymous and not app.registry.public.enabled:
            raise BadRequest("no surface is public.", "Set access.anonymous = true on a surface.")
        yield app
