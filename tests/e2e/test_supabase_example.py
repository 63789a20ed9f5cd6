"""Runs the commands in the README of examples/supabase, as a role that is not a superuser."""

import re
import shutil
import subprocess
from pathlib import Path

from sightline import Sightline
from sightline.demo.binaries import find_postgres_binaries
from tests.support.environment import COMMAND
from tests.support.paths import REPOSITORY_ROOT
from tests.support.search import search_ids

EXAMPLE = REPOSITORY_ROOT / "examples/supabase"
FIRST_USER, SECOND_USER, OTHER_USER = (
    f"{digit * 8}-{digit * 4}-{digit * 4}-{digit * 4}-{digit * 12}" for digit in "123"
)


def test_readme_commands_return_the_listed_results(create_environment, monkeypatch):
    environment = create_environment()
    environment.execute(
        "CREATE ROLE wiki_owner LOGIN CREATEROLE PASSWORD 'x';"
        f"ALTER DATABASE {environment.fetch_value('SELECT current_database()')} OWNER TO wiki_owner"
    )
    url = f"postgresql://wiki_owner:x@{environment.url.split('@')[1]}"
    directory = shutil.copytree(EXAMPLE, environment.directory / "wiki")
    [commands] = re.findall(r"```sh\n(.*?)```", (directory / "README.md").read_text(), re.DOTALL)
    path = f"{Path(COMMAND).parent}:{find_postgres_binaries()}:{environment.variables['PATH']}"
    variables = environment.variables | {"SIGHTLINE_DATABASE_URL": url, "PATH": path}
    output = subprocess.check_output(
        ["sh", "-ec", commands], cwd=directory, env=variables, text=True
    )
    assert set(re.findall("Travel|Plan|Ideas|Salaries", output)) == {"Travel", "Plan", "Ideas"}

    monkeypatch.setenv("SIGHTLINE_DATABASE_URL", url)
    with Sightline.from_config(directory / "sightline.toml") as app:
        assert app.check().findings == []
        assert search_ids(app, "budget", SECOND_USER) == {"1", "2", "4"}
        assert [search_ids(app, "budget", actor) for actor in (OTHER_USER, None)] == [{"1"}, {"1"}]
        auditor = {"app_metadata": {"auditor": True}}
        assert search_ids(app, "budget", OTHER_USER, claims=auditor) == {"1", "2", "4"}
        assert [search_ids(app, "in:finance", actor) for actor in (FIRST_USER, SECOND_USER)] == [
            set(),
            {"4"},
        ]
        assert search_ids(app, "budget", "17") == set()
