"""Run each recipe of docs/how-to/integrating.md in its own project and process."""

import shutil
import sys
import tomllib

import pytest

from sightline import Http
from tests.support.chat import MESSAGE_TOML
from tests.support.docs import extract_code_blocks, run_command
from tests.support.paths import FIXTURES_DIRECTORY

pytestmark = pytest.mark.unmigrated

PAGE = "docs/how-to/integrating.md"


def write_project(environment, name):
    """Write the page's files, and the rest of the application from the fixture `name`."""
    shutil.copytree(
        FIXTURES_DIRECTORY / "recipes" / name, environment.directory, dirs_exist_ok=True
    )
    for block in extract_code_blocks(PAGE, "python"):
        path = environment.directory / block.splitlines()[0].removeprefix("# ")
        path.parent.mkdir(exist_ok=True)
        path.write_text(block)
    environment.variables |= {"DATABASE_URL": environment.url}
    del environment.variables["SIGHTLINE_JWT_SECRET"]


def test_mounting_recipe_runs(environment):
    environment.insert_messages("plan")
    environment.configure_synced_app(MESSAGE_TOML)
    write_project(environment, "with_starlette")
    assert run_command(environment, sys.executable, "scenario.py") == "done\n"


def test_sqlalchemy_recipe_runs(create_environment):
    environment = create_environment()
    write_project(environment, "with_sqlalchemy")
    assert run_command(environment, sys.executable, "scenario.py") == "done\n"


def test_documented_http_settings_are_valid():
    settings = tomllib.loads(extract_code_blocks(PAGE, "toml")[0])["http"]
    assert list(Http(**settings).origins) == settings["origins"]
