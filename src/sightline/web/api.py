"""Assembles the ASGI application and its search routes. See docs/reference/searching.md."""

from collections.abc import Callable, Collection, Coroutine
from functools import partial
from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from pydantic_core import to_json
from starlette.datastructures import QueryParams
from starlette.routing import Route

from sightline.app import Sightline
from sightline.errors import BadConfig
from sightline.search.results import Page
from sightline.search.suggestions.results import Suggestions
from sightline.synonyms.model import build_json_schema
from sightline.web import oauth, openapi, origins, parameters
from sightline.web.admin import create_admin_router
from sightline.web.auth import Authenticator, Caller, Identify
from sightline.web.errors import NO_STORE_HEADERS, register_error_handlers
from sightline.web.health import create_health_router
from sightline.web.mcp.route import McpRoute
from sightline.web.multi_search import MultiSearch, read_searches
from sightline.web.pages import create_page_router
from sightline.web.permissions import set_claims
from sightline.web.shared_state import SharedState
from sightline.web.synonyms import create_synonym_router
from sightline.web.tokens import Tokens


class _DirectRoute(APIRoute):
    """A route whose endpoint takes only the request, so FastAPI has nothing to solve or check."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        return self.endpoint


def create_api(
    app: Sightline, tokens: Tokens | None = None, *, identify: Identify | None = None
) -> FastAPI:
    """Return an ASGI application with every route of `sightline serve`, to serve or to mount.

    It runs no worker and needs no lifespan.

    Args:
        app: The instance that the routes call.
        tokens: The verifier of bearer tokens. By default it is built from `app.auth` and
            SIGHTLINE_JWT_SECRET.
        identify: Identifies users instead of tokens. It takes a Starlette `Request`, may be
            async, and returns the user id, `(id, claims)`, or None if no user is signed in.

    Raises:
        BadConfig: Both `tokens` and `identify` are given; or neither is, and there is no valid
            SIGHTLINE_JWT_SECRET or `auth.jwks_url`.

    Example:
        site.mount("/search", create_api(app, identify=lambda request: request.session.get("id")))
    """
    if not isinstance(tokens, Tokens | None) or (tokens and identify):
        raise BadConfig(
            "create_api takes either tokens, a Tokens object, or identify.",
            "Write create_api(app, identify=function).",
        )
    return build_api(app, identify or tokens or Tokens(app.auth), None)


def build_api(
    app: Sightline, identity_source: Tokens | Identify, shared_state: SharedState | None
) -> FastAPI:
    """Return the application. Processes with one `shared_state` share rate limits and metrics."""
    uses_tokens = isinstance(identity_source, Tokens)
    authenticator = Authenticator(app, identity_source, shared_state)
    # FastAPI's documentation pages would load scripts from another host.
    api = FastAPI(
        title="Sightline", version=version("sightline-search"), docs_url=None, redoc_url=None
    )

    async def authenticate_admin_request(request: Request) -> None:
        if not uses_tokens:
            origins.require_same_origin(request)
        caller = await authenticator.accept_request(request, require_user=True)
        set_claims(request, caller.claims)

    _add_search_routes(api, app, authenticator)
    for router in (create_synonym_router(app), create_admin_router(app, shared_state)):
        api.include_router(router, dependencies=[Depends(authenticate_admin_request)])
    api.include_router(create_page_router())
    for path, requires_user in ((oauth.MCP_PATH, False), (oauth.PRIVATE_MCP_PATH, True)):
        api.router.routes.append(Route(path, McpRoute(app, authenticator, requires_user)))
    api.include_router(oauth.create_metadata_router(app.auth))
    dictionary_schema = build_json_schema()

    @api.get("/api/v1/schemas/synonyms.json", name="synonyms_schema")
    async def get_dictionary_schema() -> dict[str, Any]:
        """Return the JSON Schema of a synonym file."""
        return dictionary_schema

    api.include_router(create_health_router(app))
    register_error_handlers(api, authenticator.retry_after, app.auth)
    origins.enable_cors(api, app.http.origins, allow_credentials=not uses_tokens)
    openapi.describe_security(api.openapi(), uses_tokens=uses_tokens)
    return api


def _build_response(body: dict[str, Any]) -> Response:
    content = to_json(body, inf_nan_mode="null")
    return Response(content, headers=NO_STORE_HEADERS, media_type="application/json")


def _add_search_routes(api: FastAPI, app: Sightline, authenticator: Authenticator) -> None:
    """Add the routes that need no admin permission. A route's name is in its operation id."""
    allows_anonymous = bool(authenticator.public_registry.enabled)
    security = openapi.TOKEN_OPTIONAL if allows_anonymous else openapi.TOKEN_REQUIRED
    executor = app.search_executor

    async def run_query(
        caller: Caller,
        query: QueryParams,
        method: Callable[..., Page | Suggestions],
        names: Collection[str],
    ) -> dict[str, Any]:
        """Return the JSON of `method` for `query`, whose built-in parameters are `names`."""
        filter_names = authenticator.get_registry(caller).filters
        options = parameters.parse_parameters(query, names, filter_names)
        call = partial(method, **caller.user_arguments, **options)
        result = await executor.run_search(call, caller.client_key, options.get("types"))
        return result.to_json()

    async def search(request: Request) -> Response:
        """Return one page of the results that the user may see now."""
        caller, names = await authenticator.accept_request(request), parameters.SEARCH_PARAMETERS
        return _build_response(await run_query(caller, request.query_params, app.search, names))

    async def suggest(request: Request) -> Response:
        """Return `q` with its last word or operator value completed or corrected."""
        caller, names = await authenticator.accept_request(request), parameters.SUGGEST_PARAMETERS
        return _build_response(await run_query(caller, request.query_params, app.suggest, names))

    filters = parameters.describe_filters(app.registry, app.limits)
    for endpoint, model, describe_options in (
        (search, openapi.PageModel, parameters.describe_search_options),
        (suggest, openapi.SuggestionsModel, parameters.describe_suggest_options),
    ):
        # A filter replaces the built-in parameter with its name.
        schemas = describe_options(app.registry, app.limits) | filters
        api.router.add_api_route(
            f"/api/v1/{endpoint.__name__}",
            endpoint,
            response_model=model,
            responses=openapi.describe_errors(401, 422, 429, 503),
            openapi_extra={**security, "parameters": openapi.describe_query_parameters(schemas)},
            route_class_override=_DirectRoute,
        )

    body_content = {"application/json": {"schema": MultiSearch.model_json_schema()}}

    @api.post(
        "/api/v1/multi-search",
        response_model=openapi.PagesModel,
        responses=openapi.describe_errors(401, 422, 429, 503),
        openapi_extra={**security, "requestBody": {"required": True, "content": body_content}},
    )
    async def multi_search(request: Request) -> Response:
        """Return a page for each of several searches. Each counts against the rate limit."""
        caller, names = await authenticator.accept_request(request), parameters.SEARCH_PARAMETERS
        queries = await read_searches(request)
        for _ in queries[1:]:
            authenticator.apply_rate_limit(caller)
        pages = [await run_query(caller, query, app.search, names) for query in queries]
        return _build_response({"pages": pages})

    @api.get(
        "/api/v1/resources/{type}/{id:path}",
        response_model=openapi.ResourceModel,
        responses=openapi.describe_errors(401, 404, 422, 429, 503),
        openapi_extra=security,
    )
    async def open_resource(type: str, id: str, request: Request) -> Response:
        """Authorize one document again, and return it with its full text."""
        caller = await authenticator.accept_request(request)
        call = partial(app.open, type, id, **caller.user_arguments)
        result = await executor.run_search(call, caller.client_key, type)
        return JSONResponse(result.to_json(), headers=NO_STORE_HEADERS)

    @api.get(
        "/api/v1/surfaces",
        name="surfaces",
        responses=openapi.describe_errors(401, 429, 503),
        openapi_extra=security,
    )
    async def list_surfaces(request: Request) -> Response:
        """List the searchable surfaces, with their filters, facets, sorts and operators."""
        caller = await authenticator.accept_request(request)
        return JSONResponse(authenticator.describe_surfaces(caller), headers=NO_STORE_HEADERS)
