"""Search Django models. Add this package to INSTALLED_APPS; see docs/how-to/django.md."""

from sightline.contrib.django.instance import get_sightline
from sightline.contrib.django.operations import InstallSearch
from sightline.contrib.django.readers import ACTOR, Scope
from sightline.contrib.django.results import ModelPage
from sightline.contrib.django.surfaces import ModelSurface, register, search

__all__ = [
    "ACTOR",
    "InstallSearch",
    "ModelPage",
    "ModelSurface",
    "Scope",
    "get_sightline",
    "register",
    "search",
]
