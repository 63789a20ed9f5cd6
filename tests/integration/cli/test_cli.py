"""The command-line interface, run as a subprocess."""

import json
import subprocess
import sys

import jwt
import pytest

from tests.support.chat import ANA, MESSAGE_TOML
from tests.support.environment import SECRET
from tests.support.processes import run_on_terminal

pytestmark = pytest.mark.unmigrated


def test_lifecycle_from_check_to_uninstall(environment):
    app = environment.configure_app()
    environment.insert_messages("a <plan>\x1b[2J\nfor today", count=2)
    assert environment.run_cli("check").stdout == "Valid: message.\n"
    assert "surface.message: added" in environment.run_cli("install").stdout
    assert environment.run_cli("sync").stdout == "message: ready, 2 documents\n"
    assert (
        json.loads(environment.run_cli("status", "--json").stdout)["surfaces"][0]["documents"] == 2
    )

    body = json.loads(environment.run_cli("search", "--as", ANA, "--json", "plan", "today").stdout)
    assert body == app.search("plan today", actor=ANA).to_json()
    first_page = environment.run_cli(
        "search", "--as", ANA, "--limit", "1", "--filter", "channelIds=1"
    )
    assert first_page.stdout.splitlines()[1] == "    a <plan>\ufffd[2J for today"
    cursor_arguments = first_page.stderr.split()[-2:]
    assert (
        "message 1"
        in environment.run_cli(
            "search", "--as", ANA, "--filter", "channelIds=1", *cursor_arguments
        ).stdout
    )
    assert environment.run_cli("search", "--as", "3", "plan").stdout == "No results.\n"

    assert environment.run_cli("uninstall", "--yes").returncode == 0
    assert [path.name for path in environment.directory.iterdir()] == ["sightline.toml"]


def test_terminal_gets_a_progress_bar_and_an_uninstall_prompt(environment):
    environment.insert_messages("hello", count=45_000)
    app = environment.configure_app()
    app.install()
    assert "Indexing message" in run_on_terminal(environment, "sync")
    assert "Aborted" in run_on_terminal(environment, "uninstall", typed="n\n")
    assert app.status().surfaces[0].documents == 45_000


def test_quarantine_is_reported(environment):
    environment.configure_app(MESSAGE_TOML + "[limits]\ndocument_characters = 3").install()
    environment.insert_messages("too long")
    process = environment.run_cli("sync")
    assert (process.returncode, "quarantined: message '1'" in process.stderr) == (0, True)
    assert environment.run_cli("status").returncode == 1


@pytest.mark.parametrize(
    ("arguments", "variables", "cause"),
    [
        (["check", "--config", "nope.toml"], {}, "cannot read nope.toml"),
        (["sync"], {}, "Run `sightline install`"),
        (["worker"], {}, "Run `sightline install`"),
        (["serve", "--port", "0"], {}, "Run `sightline install`"),
        (["search", "--as", "1", "a"], {}, "Run `sightline install`"),
        (["search", "--as", "1", "--claims", "[]", "a"], {}, "must be a JSON object"),
        (["search", "--as", "1", "--json", "--limit", "99", "a"], {}, '"code": "bad_request"'),
        (["serve"], {"SIGHTLINE_JWT_SECRET": ""}, "nor auth.jwks_url"),
        (["serve"], {"SIGHTLINE_JWT_SECRET": "short"}, "shorter than 32 bytes"),
        (["token", "1"], {"SIGHTLINE_JWT_SECRET": ""}, "SIGHTLINE_JWT_SECRET"),
        (["check"], {"SIGHTLINE_DATABASE_URL": "postgresql://a:hunter2@%2Fnowhere/a"}, "nowhere"),
        (["demo", "--port", "0", "--config", "sightline.toml"], {}, "would overwrite it"),
    ],
)
def test_failed_command_prints_its_cause(environment, arguments, variables, cause):
    environment.configure_app()
    process = environment.run_cli(*arguments, **variables)
    assert (process.returncode, process.stdout) == (1, "")
    assert cause in process.stderr
    assert "Traceback" not in process.stderr and "hunter2" not in process.stderr


def test_check_fails_on_an_error(environment):
    environment.configure_app(MESSAGE_TOML.replace('"body"', '"bdy"'))
    process = environment.run_cli("check", "--json")
    assert process.returncode == 1
    assert json.loads(process.stdout)["findings"][0]["hint"] == "Did you mean 'body'?"


def test_token_has_the_user_and_the_admin_claim(environment):
    environment.configure_app()
    claims = jwt.decode(
        environment.run_cli("token", "7", "--admin").stdout.strip(),
        jwt.Key.load(SECRET, "HS256"),
        ["HS256"],
    )
    assert (claims["sub"], claims["sightline"]) == ("7", ["admin"])


def test_help_loads_no_engine_and_no_driver():
    program = "import sys, sightline.cli.main; print({'tantivy', 'psycopg'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
