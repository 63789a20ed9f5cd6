"""Serves the HTTP API, MCP and the pages as a Django view, under WSGI or ASGI."""

from functools import lru_cache
from typing import Any

import anyio
from asgiref.sync import sync_to_async
from django.http import HttpRequest, HttpResponse
from django.urls import re_path
from django.views.decorators.csrf import csrf_exempt
from starlette.requests import Request
from starlette.types import ASGIApp, Message

from sightline.app import Sightline
from sightline.contrib.django.instance import get_sightline
from sightline.contrib.django.settings import get_claims
from sightline.web.api import create_api
from sightline.web.auth import Identity
from sightline.web.permissions import build_claims

_IDENTITY_KEY = "sightline.identity"


@csrf_exempt  # The API rejects other origins' requests to the routes that change anything.
async def serve_api(request: HttpRequest, route: str) -> HttpResponse:
    """Pass `request` to the API, whose path is `route`, as the user of Django's middleware."""
    api, identity = await sync_to_async(_prepare_request)(request)
    scope = _build_scope(request, route) | {_IDENTITY_KEY: identity}
    messages: list[Message] = [{"type": "http.request", "body": request.body}]
    response = HttpResponse()
    del response["Content-Type"]

    async def receive() -> Message:
        if not messages:
            await anyio.sleep_forever()  # Django cancels the view if the client disconnects.
        return messages.pop()

    async def send(message: Message) -> None:
        response.write(message.get("body", b""))
        response.status_code = message.get("status", response.status_code)
        for name, value in message.get("headers", ()):
            response[name.decode("latin-1")] = value.decode("latin-1")

    await api(scope, receive, send)
    return response


def _prepare_request(request: HttpRequest) -> tuple[ASGIApp, Identity]:
    """Return the API and the user of `request`. A superuser may use the admin routes."""
    api, user = _get_api(get_sightline()), request.user
    if not user.is_authenticated:
        return api, None
    admin_claims = build_claims(getattr(user, "is_superuser", False), None)
    return api, (str(user.pk), {**admin_claims, **(get_claims(user) or {})})


@lru_cache(maxsize=1)
def _get_api(app: Sightline) -> ASGIApp:
    async def identify(request: Request) -> Identity:
        identity: Identity = request.scope[_IDENTITY_KEY]
        return identity

    return create_api(app, identify=identify)


def _build_scope(request: HttpRequest, route: str) -> dict[str, Any]:
    """Return the ASGI scope of `request`, for an application that is mounted above `route`."""
    return {
        "type": "http",
        "http_version": "1.1",
        "method": request.method,
        "scheme": request.scheme,
        "path": request.path,
        "root_path": request.path.removesuffix(route).removesuffix("/"),
        # WSGI decodes a query as Latin-1, and Django's ASGI handler as UTF-8.
        "query_string": request.GET.urlencode().encode(),
        "headers": [
            (name.lower().encode("latin-1"), value.encode("latin-1"))
            for name, value in request.headers.items()
        ],
        "client": (request.META.get("REMOTE_ADDR", ""), 0),
    }


app_name = "sightline"
urlpatterns = [re_path(r"^(?P<route>.*)$", serve_api, name="api")]
