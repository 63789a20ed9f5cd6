"""The admin routes for status, metrics, erasure, quarantine and rebuilds."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST

from sightline.app import Sightline
from sightline.errors import BadRequest
from sightline.web import openapi, permissions
from sightline.web.errors import NO_STORE_HEADERS, validate_query_names
from sightline.web.metrics import render_metrics
from sightline.web.shared_state import SharedState
from sightline.web.thread_pool import ThreadPool

_QUEUED = {"status": "queued"}
# The status shares the monitoring connection pool with /healthz, and must not exhaust it.
_STATUS_THREADS = 3


async def _authorize_admin(request: Request, response: Response) -> str:
    """Require the admin permission and valid parameter names, and return the user id."""
    claims = permissions.get_claims(request)
    permissions.require_admin(claims)
    # If a misspelled `surface` were ignored, every surface would be rebuilt.
    names = [parameter.alias for parameter in request.scope["route"].dependant.query_params]
    validate_query_names(request.query_params, names)
    response.headers.update(NO_STORE_HEADERS)
    return str(claims["sub"])


AdminUserId = Annotated[str, Depends(_authorize_admin)]
CorrelationId = Annotated[str | None, Query(alias="correlationId")]
ErasureReason = Literal["deleted", "redacted", "gdpr", "moderated"]


def create_admin_router(app: Sightline, shared_state: SharedState | None) -> APIRouter:
    """Return the routes. They expect `permissions.set_claims` to have run."""
    router = APIRouter(
        dependencies=[Depends(_authorize_admin)],
        responses=openapi.describe_errors(401, 403, 422, 429, 503),
    )
    status_pool = ThreadPool(_STATUS_THREADS)

    def add_route(method: str, path: str, name: str, **options: Any) -> Callable[[Any], Any]:
        """Return a route decorator. `name` is part of the route's OpenAPI operation id."""
        return router.api_route(
            path, methods=[method], name=name, openapi_extra=openapi.TOKEN_REQUIRED, **options
        )

    @add_route("GET", "/metrics", "prometheus_metrics", response_class=Response)
    async def get_metrics() -> Response:
        """Return the metrics in Prometheus's text format."""
        body = await status_pool.run(partial(render_metrics, app, shared_state))
        return Response(body, media_type=CONTENT_TYPE_LATEST, headers=NO_STORE_HEADERS)

    @add_route("GET", "/api/v1/admin/status", "status")
    async def get_status() -> dict[str, Any]:
        """Return `status --json` and the search metrics, with a 200 even if there is an alert."""
        # Deadlines are displayed relative to this, since a browser's clock may be minutes off.
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
        status = await status_pool.run(app.status)
        return status.to_json() | {"searches": app.search_metrics.to_json(), "now": now}

    @add_route("GET", "/api/v1/admin/erasures", "erasures")
    def list_erasures(
        surface: str | None = None, key: str | None = None, open: bool = False, limit: int = 100
    ) -> dict[str, Any]:
        """List the entries of the erasure ledger, newest first."""
        entries = app.erasures(surface=surface, key=key, only_open=open, limit=limit)
        return {"erasures": [entry.to_json() for entry in entries]}

    @add_route("POST", "/api/v1/admin/erasures", "erase")
    def erase_documents(
        actor: AdminUserId,
        surface: str,
        reason: ErasureReason,
        key: str | None = None,
        filter: str | None = None,
        value: str | None = None,
        correlation_id: CorrelationId = None,
    ) -> dict[str, int]:
        """Hide and erase the document with `key`, or all that have `value` for `filter`."""
        target = _parse_target(key, filter, value)
        erase: Callable[..., int] = app.erase_where if key is None else app.erase
        options = {"reason": reason, "actor": actor, "correlation_id": correlation_id}
        return {"erased": erase(surface, *target, **options)}

    @add_route("POST", "/api/v1/admin/erasures/restore", "restore")
    def restore_documents(
        actor: AdminUserId,
        surface: str,
        key: str | None = None,
        filter: str | None = None,
        value: str | None = None,
        reason: ErasureReason | None = None,
        correlation_id: CorrelationId = None,
    ) -> dict[str, int]:
        """Revoke an erasure of `key` or of a filter value: that with `reason`, or else its own."""
        target = _parse_target(key, filter, value)
        restore: Callable[..., int] = app.restore_where if key is None else app.restore
        options = {"reason": reason, "actor": actor, "correlation_id": correlation_id}
        return {"restored": restore(surface, *target, **options)}

    @add_route("GET", "/api/v1/admin/quarantine", "quarantine")
    def list_quarantined() -> dict[str, Any]:
        """List every quarantined document, with the cause."""
        return {"quarantined": [document._asdict() for document in app.quarantine()]}

    @add_route("GET", "/api/v1/admin/refusal", "refusal")
    def get_refusal(surface: str, key: str) -> dict[str, str | None]:
        """Return why a document's content is not searchable, as a message for its author."""
        return {"reason": app.refusal(surface, key)}

    @add_route("POST", "/api/v1/admin/quarantine/retry", "retry_quarantine", status_code=202)
    def retry_quarantine() -> dict[str, str]:
        """Queue a retry of every quarantined document."""
        app.retry_quarantine(wait=False)
        return _QUEUED

    @add_route("POST", "/api/v1/admin/erasures/scrub", "scrub", status_code=202)
    def scrub_indexes() -> dict[str, str]:
        """Queue a rewrite of the files of every index."""
        app.scrub(wait=False)
        return _QUEUED

    @add_route("POST", "/api/v1/admin/rebuild", "rebuild", status_code=202)
    def rebuild_indexes(surface: str | None = None) -> dict[str, str]:
        """Queue a build of a new index version for `surface`, or for all, and a swap to it."""
        app.rebuild(surface, wait=False)
        return _QUEUED

    @add_route("POST", "/api/v1/admin/rollback", "rollback", status_code=202)
    def rollback_index(surface: str) -> dict[str, str]:
        """Queue an update of the previous index version of `surface`, and a swap back to it."""
        app.rollback(surface, wait=False)
        return _QUEUED

    return router


def _parse_target(key: str | None, filter: str | None, value: str | None) -> list[str]:
    """Return `[key]` or `[filter, value]`. Raise `BadRequest` for any other combination."""
    if key is not None and filter is value is None:
        return [key]
    if key is None and filter is not None and value is not None:
        return [filter, value]
    raise BadRequest("give either key, or filter and value.")
