"""A temporary database on the server of an extension."""

import secrets
from contextlib import contextmanager

import psycopg

from bench import addresses

# Those of the benchmark's own server, where a session can set them.
_SETTINGS = """
SET work_mem = '64MB'; SET maintenance_work_mem = '1GB'; SET random_page_cost = 1.1; SET jit = off;
SET default_text_search_config = 'english'
"""


@contextmanager
def create_database(extension):
    """Yield a connection to a new database that has `extension`, and drop it afterwards."""
    url, name = addresses.get_url(extension), f"bench_{secrets.token_hex(6)}"
    with psycopg.connect(url, autocommit=True) as superuser:
        superuser.execute(f"CREATE DATABASE {name} TEMPLATE template0")
        try:
            with psycopg.connect(url, dbname=name, autocommit=True) as connection:
                connection.execute(f"CREATE EXTENSION {extension}")
                connection.execute(_SETTINGS)
                yield connection
        finally:
            superuser.execute(f"DROP DATABASE {name} WITH (FORCE)")


def describe_versions(connection, extension):
    query = "SELECT extversion FROM pg_extension WHERE extname = %s"
    [version] = connection.execute(query, [extension]).fetchone()
    return f"{extension} {version} on Postgres {connection.info.parameter_status('server_version')}"
