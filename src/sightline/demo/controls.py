"""The demo's control routes. They need no token, so they accept only the demo page's origin."""

import re
from typing import Any

from fastapi import APIRouter, Depends, Request, Response

from sightline.app import Sightline
from sightline.demo.scenario import Scenario
from sightline.demo.tokens import TOKEN_MINUTES
from sightline.errors import Forbidden
from sightline.web import permissions
from sightline.web.errors import NO_STORE_HEADERS
from sightline.web.tokens import Tokens

# Any port is accepted, since the server may be reached through port forwarding.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")


def create_control_router(
    app: Sightline, scenario: Scenario, tokens: Tokens, warning: str | None
) -> APIRouter:
    """Return the routes that issue tokens, and that apply and undo the changes of `scenario`."""
    # Every route is a POST, since a browser may omit Origin from a GET.
    router = APIRouter(
        prefix="/api/v1/demo", dependencies=[Depends(_require_demo_origin)], include_in_schema=False
    )

    @router.post("/context")
    def get_context() -> dict[str, Any]:
        return scenario.fetch_context() | {"warning": warning, "changed": scenario.changed}

    @router.post("/token")
    def issue_token(user: str, admin: bool = False) -> dict[str, str]:
        return {"token": tokens.issue(user, TOKEN_MINUTES, permissions.build_claims(admin, None))}

    @router.post("/changes/{name}")
    def apply_change(name: str, request: Request) -> dict[str, bool]:
        return {"changed": scenario.apply_change(name, dict(request.query_params))}

    @router.post("/undo")
    def rollback_changes() -> dict[str, bool]:
        scenario.rollback_changes()
        app.sync()  # Restored rows are found only after they are indexed.
        return {"changed": scenario.changed}

    return router


def _require_demo_origin(request: Request, response: Response) -> None:
    """Raise `Forbidden` unless Host is loopback, against DNS rebinding, and Origin equals it."""
    host = request.headers.get("host", "")
    if not _LOOPBACK.fullmatch(host) or request.headers.get("origin") != f"http://{host}":
        hint = "Open it at 127.0.0.1 or localhost."
        raise Forbidden("the demo's controls accept requests only from the demo's page.", hint)
    response.headers.update(NO_STORE_HEADERS)
