"""`install --sql`: runs an install with a change log, rolls it back, and returns it as a script.

The script creates no index versions. They depend on each database's own engines and progress, and
`sync` creates them without owning any table.
"""

from functools import partial
from typing import NamedTuple

from sightline.install.findings import Finding
from sightline.install.installer import InstallPlan, apply_plan
from sightline.install.locking import run_with_schema_lock
from sightline.postgres import install_script, schema
from sightline.postgres.database import Database
from sightline.postgres.statement import ChangeLog
from sightline.postgres.transaction import Transaction

_UP_TO_DATE_SCRIPT = "-- Sightline's schema and triggers are up to date.\n"
_HEADER = """\
-- Written by `sightline install --sql`. Run it unedited, as the owner of the watched tables, and
-- then run `sightline sync`. It is one statement: all or nothing, in a transaction or out of one.
"""


class InstallScript(NamedTuple):
    """The script of `install --sql`, and the warnings of its `check`."""

    sql: str
    warnings: list[Finding]


def generate_install_script(database: Database, plan: InstallPlan) -> str:
    """Return a script that applies `plan` to any database that is in the state of `database`.

    This changes nothing, and blocks no write to the application's tables.
    """
    return run_with_schema_lock(database, [], partial(_record_install, plan=plan))


def _record_install(tx: Transaction, plan: InstallPlan) -> str:
    migrations, changes = ChangeLog(), ChangeLog()
    with tx.begin_savepoint(keep=False):
        was_installed = schema.get_installed_version(tx) > 0
        steps = install_script.build_schema_steps(tx)
        with install_script.use_change_log(tx, migrations):
            schema.migrate(tx)
        steps += install_script.build_execute_steps(migrations)
        if was_installed:
            steps.append(install_script.build_state_guard_step(tx))
            steps += install_script.restart_sequences(tx)
        with install_script.use_change_log(tx, changes):
            apply_plan(tx, plan)
        steps += install_script.build_execute_steps(changes)
    if not (migrations.statements or changes.statements):
        return _UP_TO_DATE_SCRIPT
    return _HEADER + install_script.format_block(steps)
