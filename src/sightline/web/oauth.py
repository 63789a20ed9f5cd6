"""Tells OAuth clients where to get a token: the protected resource metadata of RFC 9728."""

from typing import Any
from urllib.parse import quote

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from sightline.config.settings import Auth, is_secure_url

MCP_PATH = "/mcp"
# It has no anonymous access, so that a client which signs in only after a 401 gets one.
PRIVATE_MCP_PATH = "/mcp/private"
# Each is a resource of its own, since a client requires the resource to be the URL that it called.
RESOURCE_PATHS = ("", MCP_PATH, PRIVATE_MCP_PATH)
_METADATA_PATH = "/.well-known/oauth-protected-resource"


def has_authorization_server(auth: Auth) -> bool:
    """Return whether `auth.issuer` is a URL at which a client can discover such a server."""
    return auth.issuer is not None and is_secure_url(auth.issuer)


def list_resources(auth: Auth) -> list[str]:
    """Return the configured resource URLs. A request's Host is never trusted as an audience."""
    return [auth.resource_url + path for path in RESOURCE_PATHS] if auth.resource_url else []


def build_challenge(auth: Auth, request: Request) -> str:
    """Return the WWW-Authenticate header of a 401 for `request`."""
    if not has_authorization_server(auth):
        return "Bearer"
    path = request.url.path.removeprefix(request.scope.get("root_path", ""))
    url = _get_base_url(auth, request) + _METADATA_PATH + (path if path in RESOURCE_PATHS else "")
    scope = f', scope="{" ".join(auth.oauth_scopes)}"' if auth.oauth_scopes else ""
    return f'Bearer resource_metadata="{quote(url, safe=":/[]%")}"{scope}'


def create_metadata_router(auth: Auth) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    @router.get(_METADATA_PATH + "{path:path}")
    async def get_resource_metadata(path: str, request: Request) -> Response:
        if path not in RESOURCE_PATHS or not has_authorization_server(auth):
            raise HTTPException(404)
        body: dict[str, Any] = {
            "resource": _get_base_url(auth, request) + path,
            "resource_name": "Sightline",
            "authorization_servers": [auth.issuer],
            "bearer_methods_supported": ["header"],
        }
        if auth.oauth_scopes:
            body["scopes_supported"] = auth.oauth_scopes
        # It may contain the request's Host, which a shared cache must not give to others.
        return JSONResponse(body, headers={"Cache-Control": "no-store"})

    return router


def _get_base_url(auth: Auth, request: Request) -> str:
    url = request.url
    return auth.resource_url or f"{url.scheme}://{url.netloc}{request.scope.get('root_path', '')}"
