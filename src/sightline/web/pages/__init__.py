"""Serves the search page, the operations page and their static files. See docs/how-to/pages.md."""

from html import escape
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse, HTMLResponse
from starlette.staticfiles import StaticFiles

_CONTENT_SECURITY_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With no Trusted Types policy allowed, the browser rejects every HTML injection sink.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_SECURITY_HEADERS = {
    "Content-Security-Policy": "; ".join(_CONTENT_SECURITY_POLICY),
    "Referrer-Policy": "no-referrer",  # The URL contains the query.
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",  # Otherwise an upgrade could mix old and new modules.
}
_NOT_FOUND_TEMPLATE = Path(__file__).with_name("not_found.html").read_text(encoding="utf-8")


def is_page_request(request: Request) -> bool:
    """Return whether `request` is a browser's navigation to a path outside the API."""
    is_html_accepted = "text/html" in request.headers.get("accept", "")
    return request.method == "GET" and is_html_accepted and "/api/" not in request.scope["path"]


def build_not_found_page(request: Request) -> Response:
    """Return the 404 page, whose links start with the prefix at which the API is mounted."""
    page = _NOT_FOUND_TEMPLATE.format(root=escape(request.scope.get("root_path", "")))
    return HTMLResponse(page, 404, _SECURITY_HEADERS)


def create_page_router() -> APIRouter:
    """Return the routes of the two built-in pages."""
    directory = Path(__file__).parent
    pages = {"/": directory / "search.html", "/operations": directory / "operations.html"}
    return create_static_router(pages, "/pages", directory / "static")


def create_static_router(pages: dict[str, Path], prefix: str, static_directory: Path) -> APIRouter:
    """Return routes for `pages`, by URL path, and for `static_directory` under `prefix`."""
    router = APIRouter(include_in_schema=False)
    files = StaticFiles(directory=static_directory)

    def add_page(path: str, file: Path) -> None:
        @router.api_route(path, methods=["GET", "HEAD"])
        async def get_page() -> Response:
            return FileResponse(file, headers=_SECURITY_HEADERS)

    for path, file in pages.items():
        add_page(path, file)

    @router.api_route(prefix + "/{name}", methods=["GET", "HEAD"])
    async def get_static_file(name: str, request: Request) -> Response:
        response = await files.get_response(name, request.scope)
        response.headers.update(_SECURITY_HEADERS)
        return response

    return router
