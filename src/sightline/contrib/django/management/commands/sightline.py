"""`manage.py sightline`: the command line, for the registered models."""

from argparse import REMAINDER
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from sightline.cli.main import run_command
from sightline.cli.options import app_factory
from sightline.contrib.django.instance import create_sightline

_FILE_COMMANDS = ("demo", "init", "serve", "token")


class Command(BaseCommand):
    help = "Run a Sightline command, such as worker, sync, status or explain."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("arguments", nargs=REMAINDER)

    def handle(self, *unused: str, **options: Any) -> None:
        arguments = options["arguments"]
        if arguments and arguments[0] in _FILE_COMMANDS:
            raise CommandError(
                f"`sightline {arguments[0]}` works on a sightline.toml, not on models."
            )
        token = app_factory.set(create_sightline)
        try:
            run_command(arguments, "manage.py sightline")
        except SystemExit as error:
            if error.code:
                raise
        finally:
            app_factory.reset(token)
