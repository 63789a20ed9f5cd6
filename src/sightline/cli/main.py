"""The entry point. Commands import slow modules in their bodies, so that --help is fast."""

import os
import signal
import sys

import typer

from sightline.cli import admin, identity, output, search, serve, setup, synonyms
from sightline.errors import SightlineError

cli = typer.Typer(
    help="Search for Postgres applications that shows each user only what they may see now.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (setup, search, serve, admin, identity):
    cli.add_typer(module.cli)
cli.add_typer(synonyms.cli, name="synonyms")


def main() -> None:
    run_command(sys.argv[1:])


def run_command(arguments: list[str], program_name: str | None = None) -> None:
    """Run the command in `arguments`, and exit: with 1, after printing a `SightlineError`."""
    # SIGTERM and SIGHUP unwind the stack, as SIGINT does.
    if signal.getsignal(signal.SIGTERM) is not signal.SIG_IGN:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # It is ignored under nohup.
        # Raised again as SIGTERM, which uvicorn handles.
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
    try:
        output.configure_logging()
        cli(arguments, prog_name=program_name)
    except SightlineError as error:
        if os.environ.get("SIGHTLINE_TRACEBACK"):
            raise
        if "--json" in arguments:
            output.print_json(error.to_json(), err=True)
        else:
            output.print_error(f"error [{error.code}]: {error}")
        sys.exit(1)
