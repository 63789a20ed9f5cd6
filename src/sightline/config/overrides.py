"""Environment variables that override settings: SIGHTLINE_ENGINE__PATH sets `engine.path`."""

import os
import tomllib
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import Any, NamedTuple, get_args, get_origin

from sightline.errors import BadConfig, quote_value, suggest_name

DATABASE_URL_VARIABLE = "SIGHTLINE_DATABASE_URL"
_PREFIX = "SIGHTLINE_"
_SEPARATOR = "__"


class Setting(NamedTuple):
    """A key of sightline.toml that is neither a table nor part of a surface."""

    path: tuple[str, ...]
    is_list: bool

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def variable(self) -> str:
        if self.name == "database.url":
            return DATABASE_URL_VARIABLE
        return _PREFIX + _SEPARATOR.join(self.path).upper()


def list_settings(section: Any, path: tuple[str, ...] = ()) -> Iterator[Setting]:
    """Yield the settings of the dataclass `section`, which is at `path`, and of its subtables."""
    for field in fields(section):
        field_path = (*path, field.name)
        types = list(_walk_type(field.type))
        if any(get_origin(annotation) is tuple for annotation in types):
            yield Setting(field_path, is_list=True)
        elif subtable := next(filter(is_dataclass, types), None):
            yield from list_settings(subtable, field_path)
        elif path:
            yield Setting(field_path, is_list=False)


def list_override_variables() -> list[str]:
    """Return the names of the nonempty environment variables that have the form of an override."""
    return sorted(
        name
        for name, value in os.environ.items()
        if value and name.startswith(_PREFIX)
        if _SEPARATOR in name or name == DATABASE_URL_VARIABLE
    )


def apply_overrides(tables: dict[str, Any], root_section: type) -> list[Setting]:
    """Write the environment's overrides into `tables`, and return the settings that they set.

    `tables` is the parsed TOML for the dataclass `root_section`, which converts the strings.

    Raises:
        BadConfig: A variable names no setting, or its list is malformed.
    """
    settings = {setting.variable: setting for setting in list_settings(root_section)}
    variables = list_override_variables()
    for variable in variables + _find_missing_separators(settings):
        if variable.startswith(f"{_PREFIX}SURFACE{_SEPARATOR}"):
            hint = "Declare surfaces in the file, and select a file with SIGHTLINE_CONFIG."
            raise BadConfig(f"{quote_value(variable)} cannot override a surface.", hint)
        if variable not in settings:
            message = f"the environment variable {quote_value(variable)} names no setting."
            raise BadConfig(message, suggest_name(variable, settings))
        setting, text = settings[variable], os.environ[variable]
        _set_value(tables, setting.path, _parse_list(variable, text) if setting.is_list else text)
    return [settings[variable] for variable in variables]


def _walk_type(annotation: Any) -> Iterator[Any]:
    """Yield `annotation` and its type arguments, recursively."""
    yield annotation
    for argument in get_args(annotation):
        if isinstance(argument, type) or get_origin(argument):
            yield from _walk_type(argument)


def _find_missing_separators(settings: dict[str, Setting]) -> list[str]:
    """Return the environment variables that would be in `settings` with doubled underscores."""
    misspellings = {variable.replace(_SEPARATOR, "_") for variable in settings} - settings.keys()
    return [
        name
        for name in sorted(misspellings)
        # Kubernetes sets SIGHTLINE_HTTP_PORT=tcp://... for a Service named sightline-http.
        if (value := os.environ.get(name)) and not value.startswith("tcp://")
    ]


def _parse_list(variable: str, text: str) -> Any:
    """Parse `text`, the value of `variable`, as a TOML array or as comma-separated strings."""
    if not text.lstrip().startswith("["):
        return [item.strip() for item in text.split(",") if item.strip()]
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        hint = 'Write ["a", "b"], or a,b with no brackets.'
        raise BadConfig(f"{variable} is not a valid TOML array.", hint) from None


def _set_value(table: Any, path: tuple[str, ...], value: object) -> None:
    """Set `value` at `path`. A `table` that is not a dict is left for validation to reject."""
    if not isinstance(table, dict):
        return
    if len(path) == 1:
        table[path[0]] = value
    else:
        _set_value(table.setdefault(path[0], {}), path[1:], value)
