"""A Postgres server with pgvector, which the machine's own server may lack."""

from contextlib import closing

import pytest

from sightline.demo.binaries import install_postgres_with_pgvector
from tests.support.environment import TestEnvironment
from tests.support.servers.postgres import create_database, run_shared_postgres


@pytest.fixture(scope="session")
def pgvector_postgres():
    """A `PrivatePostgres` on which the extension is available, but not created."""
    with run_shared_postgres(install_postgres_with_pgvector()) as server:
        yield server


@pytest.fixture
def pgvector_environment(pgvector_postgres, tmp_path):
    """An empty database with the extension off the search path, as on some hosting services."""
    with (
        create_database(pgvector_postgres) as url,
        closing(TestEnvironment(url, tmp_path)) as environment,
    ):
        environment.execute(
            'CREATE SCHEMA "Extra, too"; CREATE EXTENSION vector SCHEMA "Extra, too"'
        )
        yield environment
