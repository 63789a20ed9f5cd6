"""Cross-origin policy: CORS for the API, and CSRF protection for the admin routes."""

from collections.abc import Sequence

from fastapi import FastAPI, Request
from starlette.middleware.cors import CORSMiddleware

from sightline.errors import Forbidden


def enable_cors(api: FastAPI, origins: Sequence[str], *, allow_credentials: bool) -> None:
    """Allow pages of `origins` to call `api`, with cookies if `allow_credentials`."""
    if origins:
        api.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["GET", "POST", "PUT"],
            allow_headers=["*"],  # MCP clients and applications send custom headers.
            allow_credentials=allow_credentials,
            expose_headers=["Retry-After", "WWW-Authenticate"],
        )


def require_same_origin(request: Request) -> None:
    """Raise `Forbidden` if a browser sent `request` from a page of another origin.

    A page cannot forge either header. Browsers send Sec-Fetch-Site only to https and loopback
    hosts, and Origin with every method except GET and HEAD.
    """
    headers = request.headers
    if (site := headers.get("sec-fetch-site")) is not None:
        is_same_origin = site in ("same-origin", "none")
    elif (origin := headers.get("origin")) is not None:
        is_same_origin = origin.partition("://")[2] == headers.get("host")
    else:
        is_same_origin = True
    if not is_same_origin:
        raise Forbidden("admin routes reject requests from a page of another origin.")
