"""Options and argument parsers that several commands share."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sightline.errors import BadRequest, quote_value

if TYPE_CHECKING:
    from sightline.app import Sightline

CONFIG_VARIABLE = "SIGHTLINE_CONFIG"
ConfigOption = Annotated[
    Path, typer.Option(metavar="FILE", envvar=CONFIG_VARIABLE, help="The configuration file.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
SurfaceArgument = Annotated[str, typer.Argument(help="The surface's name.")]
KeyArgument = Annotated[str, typer.Argument(help="The document's key.")]
DEFAULT_CONFIG = Path("sightline.toml")
# If set, it replaces the configuration file.
app_factory: ContextVar[Callable[[], "Sightline"] | None] = ContextVar("app_factory", default=None)


def open_app(config: Path) -> "Sightline":
    """Create a `Sightline` from the file `config`, importing the library only now."""
    from sightline.app import Sightline

    create_app = app_factory.get()
    return create_app() if create_app else Sightline.from_config(config)


def parse_claims(text: str) -> dict[str, Any]:
    """Parse the value of --claims, or raise `BadRequest`."""
    with suppress(ValueError, RecursionError):
        if isinstance(claims := json.loads(text), dict):
            return claims
    raise BadRequest(f"--claims must be a JSON object, not {quote_value(text)}.")


def parse_filters(pairs: list[str]) -> dict[str, list[str]]:
    """Group the NAME=VALUE `pairs` of --filter by name, or raise `BadRequest`."""
    filters: dict[str, list[str]] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals:
            raise BadRequest(f"--filter takes NAME=VALUE, not {quote_value(pair)}.")
        filters.setdefault(name, []).append(value)
    return filters


def join_query_words(query: list[str] | None) -> str:
    """Join `query` with spaces. Raise `BadRequest` if a word looks like an unknown option."""
    if unknown_options := [
        word for word in query or () if re.fullmatch(r"--[a-z][\w-]*(=\S*)?", word)
    ]:
        hint = "See --help. To search for it, leave out the dashes."
        raise BadRequest(f"there is no option {quote_value(unknown_options[0])}.", hint)
    return " ".join(query or ())
