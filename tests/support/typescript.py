"""The TypeScript client, whose dependencies `make test` installs and which it builds."""

import subprocess

import pytest

from tests.support.paths import REPOSITORY_ROOT

CLIENT_DIRECTORY = REPOSITORY_ROOT / "clients/typescript"


def require_built_client():
    if not (CLIENT_DIRECTORY / "dist").exists():
        pytest.fail("the TypeScript client is not built: run the tests with `make test`")


def run_program(*command, cwd=CLIENT_DIRECTORY, **options):
    return subprocess.check_output(command, cwd=cwd, text=True, **options)
