"""Serves the shop on loopback, from the database in SIGHTLINE_DATABASE_URL."""

from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

from sightline import Sightline, create_api

DIRECTORY = Path(__file__).resolve().parent
CLIENT_DIRECTORY = DIRECTORY.parent.parent / "clients/typescript"


def identify_customer(request):
    """Trust the page's choice of customer. A real shop reads its own session here."""
    return request.cookies.get("customer") or None


def create_site(search):
    instantsearch_directory = CLIENT_DIRECTORY / "node_modules/instantsearch.js/dist"
    routes = [
        Mount("/search", create_api(search, identify=identify_customer)),
        Mount("/client", StaticFiles(directory=CLIENT_DIRECTORY / "dist")),
        Mount("/instantsearch", StaticFiles(directory=instantsearch_directory)),
        Mount("/", StaticFiles(directory=DIRECTORY / "static", html=True)),
    ]
    return Starlette(routes=routes)


if __name__ == "__main__":
    with Sightline.from_config(DIRECTORY / "sightline.toml") as search, search.worker():
        uvicorn.run(create_site(search), host="127.0.0.1")
