"""Runs the Django example against a test's database."""

import shutil

from psycopg.conninfo import conninfo_to_dict

from tests.support.docs import extract_code_blocks
from tests.support.paths import REPOSITORY_ROOT

_VARIABLES = {
    "host": "PGHOST",
    "port": "PGPORT",
    "user": "PGUSER",
    "password": "PGPASSWORD",
    "dbname": "PGDATABASE",
}


def copy_example(environment):
    """Copy the project into the directory of `environment`, and point libpq at its database."""
    shutil.copytree(REPOSITORY_ROOT / "examples/django", environment.directory, dirs_exist_ok=True)
    for key, value in conninfo_to_dict(environment.url).items():
        environment.variables[_VARIABLES[key]] = value


def read_example_commands():
    return extract_code_blocks("examples/django/README.md", "sh")[0].splitlines()
