"""Validate settings, and report errors in terms of the settings' own names."""

import os
import re
from collections.abc import Mapping
from dataclasses import fields
from typing import Annotated, Any, ClassVar
from urllib.parse import urlsplit

from pydantic import (
    ConfigDict,
    StringConstraints,
    ValidationError,
    ValidatorFunctionWrapHandler,
    model_validator,
)
from pydantic_core import ArgsKwargs, ErrorDetails

from sightline.errors import BadConfig, quote_value, suggest_name

FORBID_EXTRA_FIELDS = ConfigDict(extra="forbid")

Url = Annotated[str, StringConstraints(strip_whitespace=True, max_length=1000)]

_HOST = r"([\w-]{1,63}\.)*[\w-]{1,63}\.?|\[[\da-f:.]+\]"
_PLAIN_URL = re.compile(rf"https?://({_HOST})(:\d+)?(/[\w./~%:-]*)?", re.ASCII | re.IGNORECASE)


class ConfigSection:
    """The base of each dataclass that represents a table of sightline.toml.

    An invalid field raises `BadConfig`, which names it under `section_name`.
    """

    section_name: ClassVar[str] = ""

    @model_validator(mode="wrap")
    @classmethod
    def _translate_errors(cls, arguments: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        try:
            return validate(arguments)
        except ValidationError as error:
            config_error = BadConfig(
                " ".join(cls._describe_error(detail) for detail in error.errors())
            )
        except BadConfig as error:
            config_error = error
        name = _get_surface_name(arguments) if "name" in cls._list_field_names() else None
        raise BadConfig(f"surface.{name}: {config_error}") if name else config_error

    @classmethod
    def _list_field_names(cls) -> list[str]:
        return [field.name for field in fields(cls)]  # type: ignore[arg-type]

    @classmethod
    def _describe_error(cls, detail: ErrorDetails) -> str:
        """Return the message for one of pydantic's errors."""
        field_names = [step for step in detail["loc"] if isinstance(step, str)]
        setting = ".".join(filter(None, [cls.section_name, *field_names]))
        if detail["type"] == "unexpected_keyword_argument":
            hint = suggest_name(field_names[0], cls._list_field_names())
            return f"unknown field {quote_value(setting)}. {hint}"
        if detail["type"] == "missing":
            return f"{setting!r} is required."
        if detail["type"] == "literal_error":
            allowed_values = detail["ctx"]["expected"]
            return f"{setting} cannot be {quote_value(detail['input'])}: use {allowed_values}."
        if detail["type"] == "dataclass_type":
            return f"{setting or 'a surface'} must be a table of fields."
        # The value is omitted: it may be a database URL with its password.
        return f"{setting}: {detail['msg'].replace('tuple', 'list').removeprefix('Input ')}."


def _get_surface_name(arguments: object) -> object:
    """Return the `name` in a declaration's constructor `arguments`, or None."""
    if isinstance(arguments, ArgsKwargs):
        return arguments.args[0] if arguments.args else (arguments.kwargs or {}).get("name")
    return arguments.get("name") if isinstance(arguments, Mapping) else None


def validate_url(setting: str, url: str, key_source: str) -> None:
    """Raise `BadConfig` unless `url` is an http or https URL with no credentials.

    A valid URL is stored and displayed, so it must contain no secret. An invalid one is never
    quoted. The error names `setting`, and `key_source` as the place for a key.
    """
    if re.search("[@?#]", url):
        message = f"{setting} must have no password, query or fragment."
        raise BadConfig(message, f"Set the key in {key_source}.")
    if not _is_plain_url(url):
        raise BadConfig(
            f"{setting} must be an http or https address, such as https://host:8080/path.",
            "Write it in ASCII with no spaces, and any port from 1 to 65535.",
        )


def read_api_key(variable: str) -> str:
    """Return the key in the environment `variable`, or "" if it is unset.

    Raises:
        BadConfig: The key is not valid in an HTTP header.
    """
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise BadConfig(f"{variable} holds a character that is not printable ASCII.")
    return key


def _is_plain_url(url: str) -> bool:
    try:
        return bool(_PLAIN_URL.fullmatch(url)) and urlsplit(url).port != 0
    except ValueError:  # the port or the IPv6 address
        return False
