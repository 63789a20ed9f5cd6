"""Installs the declarations from `migrate`.

A declaration describes today's models, and Sightline's connections cannot see a migration's
uncommitted tables. So, like Django's own permissions, it is installed after the last migration.
"""

import sys
from typing import Any, TextIO

from django.core.management.base import CommandError
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.operations.base import Operation

from sightline.contrib.django.instance import create_sightline
from sightline.contrib.django.settings import build_database_url, get_connection
from sightline.errors import SightlineError


class InstallSearch(Operation):
    """From this migration on, each complete `migrate` installs the current declarations.

    Reversing it removes nothing, since the schema also holds the erasures.

    Example:
        operations = [InstallSearch()]
    """

    reduces_to_sql = False

    def state_forwards(self, *arguments: Any, **options: Any) -> None:
        """Do nothing: no model changes."""

    def database_forwards(self, *arguments: Any, **options: Any) -> None:
        """Do nothing: see `install_after_migrate`."""

    database_backwards = database_forwards

    def describe(self) -> str:
        return "Install Sightline after each migrate"


def install_after_migrate(
    using: str,
    verbosity: int,
    plan: object = None,
    stdout: TextIO | None = None,
    **signal_arguments: Any,
) -> None:
    """Handle `post_migrate`. `flush` also sends that signal, but with no `plan`."""
    if plan is None or using != (connection := get_connection()).alias:
        return
    executor = MigrationExecutor(connection)
    graph = executor.loader.graph
    operations = (item for node in graph.nodes.values() if node for item in node.operations)
    if not any(isinstance(operation, InstallSearch) for operation in operations):
        return
    if executor.migration_plan(graph.leaf_nodes()):
        lines = ["not installed, because some migrations are unapplied"]
    else:
        # As the role that migrates, which owns the tables, and never on another database.
        try:
            with create_sightline(database_url=build_database_url()) as app:
                changes, warnings = app.install()
        except SightlineError as error:
            raise CommandError(
                f"The migrations are applied, but Sightline is not installed: {error}\n"
                "Fix that, and run migrate again."
            ) from error
        lines = [*changes, *(f"warning: {warning}" for warning in warnings)]
    for line in lines if verbosity else ():
        (stdout or sys.stdout).write(f"Sightline: {line}\n")
