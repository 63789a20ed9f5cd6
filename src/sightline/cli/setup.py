"""The commands that generate, validate, install and uninstall the declarations."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from sightline.cli import output
from sightline.cli.options import (
    CONFIG_VARIABLE,
    DEFAULT_CONFIG,
    ConfigOption,
    JsonOption,
    open_app,
)
from sightline.errors import BadRequest

cli = typer.Typer()

_MAX_LISTED_NAMES = 20
_UNINSTALL_WARNING = (
    "uninstall deletes the standing erasures, so erased rows would be found after a new install. "
    "It also deletes the erasure ledger, synonyms, extracted text, vectors and the index."
)


@cli.command("init")
def generate_config(
    tables: Annotated[
        list[str] | None,
        typer.Argument(metavar="[TABLE]...", help="The tables to draft; by default the likeliest."),
    ] = None,
    url: Annotated[
        str | None, typer.Option(help="The database URL; by default SIGHTLINE_DATABASE_URL.")
    ] = None,
    config: Annotated[
        Path, typer.Option(metavar="FILE", envvar=CONFIG_VARIABLE, help="The file to create.")
    ] = DEFAULT_CONFIG,
) -> None:
    """Generate sightline.toml from the database's tables, with every surface disabled."""
    from sightline.app import Sightline

    result = Sightline.init(url, config, tables or ())
    output.print_line(
        f"Wrote {result.path}. Surfaces, all disabled: {_format_names(result.surfaces) or 'none'}."
    )
    if result.without_rule:
        output.print_line(f"Yours to give an access rule: {_format_names(result.without_rule)}.")
    if result.other_tables and not tables:
        output.print_line(
            f"The file lists {len(result.other_tables)} more that `sightline init TABLE` can draft."
        )
    if result.needs_password:
        output.print_line(
            "The password is not in the file: use SIGHTLINE_DATABASE_URL or ~/.pgpass."
        )
    output.print_line("Next: read a surface's rule, set enabled = true, and run `sightline check`.")


@cli.command("check")
def check_declarations(
    access: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also run the access cases in FILE.")
    ] = None,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Validate the declarations against the database, without changing it."""
    with open_app(config) as app:
        report = app.check(access)
    if as_json:
        output.print_json(report.to_json())
    else:
        for finding in report.findings:
            (output.print_error if finding.level == "error" else output.print_line)(
                f"{finding.level}: {finding}"
            )
        if report.ok and report.resolved:
            output.print_line(
                f"Valid: {', '.join(surface.declaration.name for surface in report.resolved)}."
            )
    raise typer.Exit(0 if report.ok else 1)


@cli.command("install")
def install_surfaces(
    grant: Annotated[
        list[str] | None, typer.Option(metavar="ROLE", help="Allow this role to erase and restore.")
    ] = None,
    sql: Annotated[
        bool, typer.Option("--sql", help="Print the statements without executing them.")
    ] = False,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Create or update the sightline schema and the triggers. Idempotent."""
    if sql:
        _print_install_sql(config, grant or ())
        return
    with open_app(config) as app:
        changes, warnings = app.install(grant=grant or ())
    for warning in warnings:
        output.print_error(f"warning: {warning}")
    for change in changes:
        output.print_line(change)
    output.print_line(
        "Next: `sightline sync` or `sightline serve`." if changes else "Nothing to change."
    )


@cli.command("uninstall")
def uninstall_surfaces(
    config: ConfigOption = DEFAULT_CONFIG,
    yes: Annotated[bool, typer.Option("--yes", help="Skip the confirmation prompt.")] = False,
) -> None:
    """Remove the triggers, the indexes and the sightline schema, with its erasures and synonyms."""
    with open_app(config) as app:
        if not yes:
            if not (sys.stdin and sys.stdin.isatty()):
                hint = (
                    "Nothing was changed. Standard input is not a terminal; pass --yes to confirm."
                )
                raise BadRequest(_UNINSTALL_WARNING, hint)
            typer.confirm(f"{_UNINSTALL_WARNING}\nContinue?", abort=True)
        app.uninstall()
    output.print_line("Removed. Your own tables are as they were.")


def _print_install_sql(config: Path, grant: Sequence[str]) -> None:
    """Print the installation script to stdout, and its warnings to stderr."""
    with open_app(config) as app:
        script, warnings = app.install_sql(grant=grant)
    for warning in warnings:
        output.print_error(f"warning: {warning}")
    # Redirected output must be unmodified UTF-8.
    if sys.stdout.isatty():
        output.print_line(script.expandtabs())
    else:
        typer.echo(script.encode(), nl=False)


def _format_names(names: list[str]) -> str:
    """Join the first `_MAX_LISTED_NAMES` of `names`, and append the count of the others."""
    omitted_count = len(names) - _MAX_LISTED_NAMES
    return ", ".join(names[:_MAX_LISTED_NAMES]) + (
        f" and {omitted_count:,} more" if omitted_count > 0 else ""
    )
