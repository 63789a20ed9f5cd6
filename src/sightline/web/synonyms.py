"""The admin routes for synonym dictionaries."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import JSONResponse
from starlette.concurrency import run_in_threadpool

from sightline.app import Sightline
from sightline.synonyms.model import ShownDictionary
from sightline.synonyms.parser import MAX_DICTIONARY_BYTES
from sightline.synonyms.store import PublishResult
from sightline.web import openapi, permissions
from sightline.web.bodies import read_body
from sightline.web.errors import NO_STORE_HEADERS, validate_query_names


async def _authorize_tenant(request: Request) -> str | None:
    """Return the `tenant` parameter, after checking that the caller may manage its dictionary."""
    # If a misspelled parameter were ignored, a tenant's dictionary would replace the platform's.
    names = ["tenant"] if request.method == "GET" else ["tenant", "expectedVersion"]
    validate_query_names(request.query_params, names)
    tenant = request.query_params.get("tenant")
    permissions.require_dictionary_permission(permissions.get_claims(request), tenant)
    return tenant


AuthorizedTenant = Annotated[str | None, Depends(_authorize_tenant)]
ExpectedVersion = Annotated[
    int | None,
    Query(alias="expectedVersion", ge=0, description="The version that must be current."),
]


def create_synonym_router(app: Sightline) -> APIRouter:
    """Return the routes. They expect `permissions.set_claims` to have run."""
    router = APIRouter(prefix="/api/v1", responses=openapi.describe_errors(401, 403, 422, 429, 503))
    openapi_extra = {**openapi.TOKEN_REQUIRED, "parameters": [openapi.TENANT_PARAMETER]}
    # Changes are serialized, so that a burst of them cannot exhaust the connection pool.
    change_lock = asyncio.Lock()

    async def apply_change(change: Callable[[], PublishResult]) -> Response:
        async with change_lock:
            result = await run_in_threadpool(change)
        return JSONResponse(result.to_json(), headers=NO_STORE_HEADERS)

    @router.get(
        "/admin/synonyms",
        name="show_synonyms",
        response_model=ShownDictionary,
        openapi_extra=openapi_extra,
    )
    def get_synonyms(tenant: AuthorizedTenant) -> Response:
        """Return the current dictionary, in a form that can be published again."""
        return JSONResponse(app.synonyms(tenant=tenant).to_json(), headers=NO_STORE_HEADERS)

    @router.put(
        "/admin/synonyms",
        response_model=openapi.PublishResultModel,
        responses=openapi.describe_errors(409),
        openapi_extra={**openapi_extra, "requestBody": openapi.describe_dictionary_body()},
    )
    async def publish_synonyms(
        request: Request, tenant: AuthorizedTenant, expected_version: ExpectedVersion = None
    ) -> Response:
        """Replace the dictionary, for all subsequent searches."""
        body = await read_body(request, MAX_DICTIONARY_BYTES)
        return await apply_change(
            partial(app.publish_synonyms, body, tenant=tenant, expected_version=expected_version)
        )

    @router.post(
        "/admin/synonyms/rollback",
        response_model=openapi.PublishResultModel,
        responses=openapi.describe_errors(409),
        openapi_extra=openapi_extra,
    )
    async def rollback_synonyms(
        tenant: AuthorizedTenant, expected_version: ExpectedVersion = None
    ) -> Response:
        """Restore the previous content as a new version."""
        return await apply_change(
            partial(app.rollback_synonyms, tenant=tenant, expected_version=expected_version)
        )

    return router
