"""The commands that assign the indexes to a database and to a directory."""

from typing import Annotated

import typer

from sightline.cli import output
from sightline.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption, open_app

cli = typer.Typer()


@cli.command("promote")
def promote_database(
    delete_original_indexes: Annotated[
        bool,
        typer.Option("--delete-original-indexes", help="Delete the dumped database's indexes."),
    ] = False,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Declare that this database replaces its original, as after a failover, and sync."""
    with open_app(config) as app, output.open_progress_bars() as progress:
        status = app.promote(progress, delete_original_indexes=delete_original_indexes)
    output.print_status(status, as_json)


@cli.command("fork")
def fork_database(config: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False) -> None:
    """Declare that this database is a copy, such as staging, and build separate indexes for it."""
    with open_app(config) as app, output.open_progress_bars() as progress:
        status = app.fork(progress)
    output.print_status(status, as_json)


@cli.command("takeover")
def claim_directory(
    old_files_deleted: Annotated[
        bool, typer.Option("--old-files-deleted", help="The previous directory no longer exists.")
    ] = False,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Move the embedded indexes to this host's engine.path, and sync."""
    with open_app(config) as app, output.open_progress_bars() as progress:
        status = app.takeover(progress, old_files_deleted=old_files_deleted)
    output.print_status(status, as_json)
