"""Converts errors to application/problem+json responses."""

import logging
from collections.abc import Collection
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException

from sightline import errors
from sightline.config.settings import Auth
from sightline.web.oauth import build_challenge
from sightline.web.pages import build_not_found_page, is_page_request

PROBLEM_MEDIA_TYPE = "application/problem+json"
# A response is valid only for one user at one time.
NO_STORE_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
_CLIENT_ERROR_STATUSES = {
    errors.BadToken: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.BadRequest: 422,
    errors.BadDictionary: 422,
    errors.RateLimited: 429,
}
_ERROR_CODES_BY_STATUS = {401: errors.BadToken.code, 403: errors.Forbidden.code}
# The original message names hosts, paths and tables, so it is only logged.
_SERVER_ERROR_MESSAGES = {
    errors.DatabaseUnavailable: "The database is unavailable.",
    errors.IndexUnavailable: "The search index is unavailable.",
    errors.KeysUnavailable: "The keys that verify tokens are unavailable.",
    errors.ServiceUnavailable: "A service that search needs is unavailable.",
    errors.NotInstalled: "Search is not installed in the database.",
    errors.QueryFailed: "A database query failed or took too long.",
}

log = logging.getLogger("sightline")


def validate_query_names(
    parameters: QueryParams, names: Collection[str], repeatable_names: Collection[str] = ()
) -> None:
    """Raise `BadRequest` for a parameter that is unknown, or repeated but not repeatable."""
    for name in parameters:
        if name in repeatable_names:
            continue
        if name not in names:
            hint = errors.suggest_name(name, [*names, *repeatable_names])
            raise errors.BadRequest(f"unknown parameter {errors.quote_value(name)}.", hint)
        if len(parameters.getlist(name)) > 1:
            raise errors.BadRequest(f"{name} is given more than once.")


def build_problem_response(
    status: int, code: str, detail: str, hint: str | None = None
) -> JSONResponse:
    title = HTTPStatus(status).phrase
    body = {"title": title, "status": status, "code": code, "detail": detail, "hint": hint}
    return JSONResponse(body, status, NO_STORE_HEADERS, media_type=PROBLEM_MEDIA_TYPE)


def build_error_response(error: errors.SightlineError) -> JSONResponse:
    """Return the response for `error`: a 4xx if the client caused it, otherwise a 503."""
    status = _CLIENT_ERROR_STATUSES.get(type(error), 503)
    return build_problem_response(status, error.code, *report_error(error))


def report_error(error: errors.SightlineError) -> tuple[str, str | None]:
    """Return the message and hint for the client, and log `error` if it is server-side."""
    if type(error) in _CLIENT_ERROR_STATUSES:
        return error.message.encode(errors="replace").decode(), error.hint
    log.error("%s", error)
    return get_public_message(error), None


def get_public_message(error: errors.SightlineError) -> str:
    """Return a fixed sentence for a server-side `error`, with no host, path or table name."""
    for error_type, message in _SERVER_ERROR_MESSAGES.items():
        if isinstance(error, error_type):
            return message
    return "Search is unavailable."


def register_error_handlers(api: FastAPI, retry_after: int, auth: Auth) -> None:
    """Make `api` return its errors as problems.

    A 429 has `retry_after` seconds, and a 401 has the challenge for `auth`.
    """

    @api.exception_handler(errors.SightlineError)
    async def handle_sightline_error(request: Request, error: errors.SightlineError) -> Response:
        response = build_error_response(error)
        if isinstance(error, errors.BadToken):
            response.headers["WWW-Authenticate"] = build_challenge(auth, request)
        if isinstance(error, errors.RateLimited):
            response.headers["Retry-After"] = str(retry_after)
        return response

    @api.exception_handler(RequestValidationError)
    async def handle_validation_error(_: Request, error: RequestValidationError) -> Response:
        causes = (f"{detail['loc'][-1]}: {detail['msg']}." for detail in error.errors())
        return build_error_response(errors.BadRequest(" ".join(causes)))

    @api.exception_handler(HTTPException)
    async def handle_http_exception(request: Request, error: HTTPException) -> Response:
        if error.status_code == HTTPStatus.NOT_FOUND and is_page_request(request):
            return build_not_found_page(request)
        # The router raises 404 and 405. An application's `identify` may raise 401 or 403.
        if code := _ERROR_CODES_BY_STATUS.get(error.status_code):
            response = build_problem_response(error.status_code, code, error.detail)
        else:
            hint = "See /openapi.json."
            response = build_problem_response(error.status_code, "no_route", error.detail, hint)
        response.headers.update(error.headers or {})
        if "allow" in response.headers and (route := request.scope.get("route")):
            # Starlette lists the methods of only the first route with this path.
            operations = api.openapi()["paths"].get(route.path, ())
            methods = {*response.headers["allow"].split(", "), *map(str.upper, operations)}
            response.headers["allow"] = ", ".join(sorted(methods))
        return response
