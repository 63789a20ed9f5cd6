"""Reads the Django setting SIGHTLINE."""

from collections.abc import Mapping
from inspect import signature
from typing import Any
from urllib.parse import quote, urlencode

from django.conf import settings
from django.db import DEFAULT_DB_ALIAS, connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.utils.module_loading import import_string

from sightline.errors import BadConfig, quote_value, suggest_name

_INTEGRATION_KEYS = ("database", "claims")
# Django passes these to its driver, but libpq does not know them.
_DRIVER_OPTIONS = ("context", "cursor_factory", "prepare_threshold")


def get_connection() -> BaseDatabaseWrapper:
    """Return Django's connection to the database that has the searchable models."""
    alias = _get_settings().get("database", DEFAULT_DB_ALIAS)
    if alias not in connections or connections[alias].vendor != "postgresql":
        raise BadConfig(f"DATABASES has no PostgreSQL database {quote_value(alias)}.")
    return connections[alias]


def get_claims(user: Any) -> Mapping[str, Any] | None:
    """Return the `:claims` of the signed-in `user`, from the function that the setting names."""
    path = _get_settings().get("claims")
    return import_string(path)(user) if path else None


def read_constructor_arguments() -> dict[str, Any]:
    """Return the keyword arguments of `Sightline`. By default its database is Django's."""
    from sightline.app import Sightline

    arguments = dict(_get_settings())
    known_keys = [*_INTEGRATION_KEYS, *signature(Sightline).parameters]
    if unknown_keys := arguments.keys() - known_keys:
        key = unknown_keys.pop()
        raise BadConfig(f"SIGHTLINE has no key {quote_value(key)}.", suggest_name(key, known_keys))
    for key in _INTEGRATION_KEYS:
        arguments.pop(key, None)
    return {"database_url": build_database_url(), **arguments}


def _get_settings() -> Mapping[str, Any]:
    return getattr(settings, "SIGHTLINE", {})


def build_database_url() -> str:
    """Return the URL of the database of `get_connection`: during tests, the test database."""
    connection: Any = get_connection()  # The base class leaves this method abstract.
    parameters = connection.get_connection_params()
    libpq_parameters = {key: parameters[key] for key in parameters.keys() - _DRIVER_OPTIONS}
    return f"postgresql://?{urlencode(sorted(libpq_parameters.items()), quote_via=quote)}"
