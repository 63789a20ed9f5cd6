"""Search for Postgres applications that shows each user only what they may see now."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sightline.app import Sightline as Sightline
    from sightline.config.embedding import Embedding as Embedding
    from sightline.config.engines import Engine as Engine
    from sightline.config.files import Files as Files
    from sightline.config.reranking import Reranking as Reranking
    from sightline.config.settings import Auth as Auth
    from sightline.config.settings import Http as Http
    from sightline.config.settings import Limits as Limits
    from sightline.config.settings import Upkeep as Upkeep
    from sightline.config.surface import Access as Access
    from sightline.config.surface import Chunks as Chunks
    from sightline.config.surface import IndexDeclaration as IndexDeclaration
    from sightline.config.surface import Operator as Operator
    from sightline.config.surface import Predicate as Predicate
    from sightline.config.surface import Route as Route
    from sightline.config.surface import Watch as Watch
    from sightline.errors import SightlineError as SightlineError
    from sightline.search.results import Citation as Citation
    from sightline.search.results import Facet as Facet
    from sightline.search.results import FacetValue as FacetValue
    from sightline.search.results import Page as Page
    from sightline.search.results import Result as Result
    from sightline.search.results import Total as Total
    from sightline.search.suggestions.results import Suggestion as Suggestion
    from sightline.search.suggestions.results import Suggestions as Suggestions
    from sightline.web.api import create_api as create_api

# Each name is imported on first access, so that `sightline --help` loads no driver or engine.
_EXPORT_MODULES = {
    "Sightline": "app",
    "Embedding": "config.embedding",
    "Engine": "config.engines",
    "Files": "config.files",
    "Reranking": "config.reranking",
    "Access": "config.surface",
    "Chunks": "config.surface",
    "IndexDeclaration": "config.surface",
    "Operator": "config.surface",
    "Predicate": "config.surface",
    "Route": "config.surface",
    "Watch": "config.surface",
    "Auth": "config.settings",
    "Http": "config.settings",
    "Limits": "config.settings",
    "Upkeep": "config.settings",
    "SightlineError": "errors",
    "Citation": "search.results",
    "Facet": "search.results",
    "FacetValue": "search.results",
    "Page": "search.results",
    "Result": "search.results",
    "Total": "search.results",
    "Suggestion": "search.suggestions.results",
    "Suggestions": "search.suggestions.results",
    "create_api": "web.api",
}
__all__ = list(_EXPORT_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module 'sightline' has no attribute {name!r}")
    return getattr(import_module(f"sightline.{_EXPORT_MODULES[name]}"), name)
