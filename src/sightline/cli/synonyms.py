"""The `synonyms` commands."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sightline.cli import output
from sightline.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption, open_app

if TYPE_CHECKING:
    from sightline.synonyms.store import PublishResult

cli = typer.Typer(help="Manage the synonym dictionaries.", no_args_is_help=True)

TenantOption = Annotated[
    str | None, typer.Option(metavar="ID", help="This tenant's dictionary, not the platform's.")
]
ExpectedVersionOption = Annotated[
    int | None, typer.Option(metavar="N", help="Fail unless this is the current version.")
]


@cli.command("publish")
def publish_dictionary(
    file: Annotated[Path, typer.Argument(help="A JSON list of entries.")],
    tenant: TenantOption = None,
    expected_version: ExpectedVersionOption = None,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Replace a dictionary, for all subsequent searches.

    Example of FILE: [["quiz", "test"], {"from": "roi", "to": ["return on investment"]}]
    """
    with open_app(config) as app:
        result = app.publish_synonyms(file, tenant=tenant, expected_version=expected_version)
    _print_published("Published" if result.changed else "Nothing to change", result, as_json)


@cli.command("show")
def print_dictionary(
    tenant: TenantOption = None, config: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False
) -> None:
    """Print a dictionary, in a form that can be published again."""
    with open_app(config) as app:
        dictionary = app.synonyms(tenant=tenant)
    payload = dictionary.to_json()
    entries = _format_entries(payload.pop("entries"))
    if as_json:
        output.print_json_text(f'{json.dumps(payload).removesuffix("}")}, "entries": {entries}}}')
    else:
        output.print_error(
            _format_summary(dictionary.tenant, dictionary.version, len(dictionary.entries))
        )
        if dictionary.failure:
            output.print_error(f"warning: the last publish failed: {dictionary.failure}")
        output.print_json_text(entries)


@cli.command("rollback")
def rollback_dictionary(
    tenant: TenantOption = None,
    expected_version: ExpectedVersionOption = None,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Restore a dictionary's previous content. Repeat it to go further back."""
    with open_app(config) as app:
        result = app.rollback_synonyms(tenant=tenant, expected_version=expected_version)
    _print_published("Rolled back", result, as_json)


@cli.command("schema")
def print_schema(config: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False) -> None:
    """Print the JSON Schema of a synonym file. Needs no declarations and no database."""
    from sightline.synonyms.model import build_json_schema

    output.print_json(build_json_schema())


def _print_published(outcome: str, result: "PublishResult", as_json: bool) -> None:
    if as_json:
        output.print_json(result.to_json())
    else:
        summary = _format_summary(result.tenant, result.version, result.entry_count)
        output.print_line(f"{outcome}: {summary}")


def _format_summary(tenant: str | None, version: int, entry_count: int) -> str:
    from sightline.synonyms.store import describe_dictionary

    entries = "1 entry" if entry_count == 1 else f"{entry_count:,} entries"
    return f"{describe_dictionary(tenant)} is at version {version}, with {entries}."


def _format_entries(entries: list[Any]) -> str:
    """Return `entries` as a JSON array with one entry per line."""
    lines = ",\n".join(f"  {json.dumps(entry, ensure_ascii=False)}" for entry in entries)
    return f"[\n{lines}\n]" if entries else "[]"
