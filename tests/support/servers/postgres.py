"""The shared Postgres servers, configured for speed, and their per-test databases."""

import hashlib
import hmac
import os
import tempfile
from base64 import b64encode
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import psycopg

from sightline.demo.binaries import find_postgres_binaries
from sightline.demo.postgres import PrivatePostgres
from tests.support.paths import find_memory_directory

# No test crashes a shared server, so none needs it to be durable.
_SETTINGS = {"fsync": "off", "full_page_writes": "off", "shared_buffers": "64MB", "jit": "off"}

_database_numbers = count()


@contextmanager
def run_shared_postgres(binaries=None):
    """Yield a running `PrivatePostgres`, with its files in memory if there is room."""
    parent_directory = find_memory_directory() or "/tmp"
    with tempfile.TemporaryDirectory(prefix="sightline-postgres-", dir=parent_directory) as path:
        server = PrivatePostgres(Path(path), _SETTINGS, binaries or find_postgres_binaries())
        try:
            server.start()
            verifier = _build_scram_verifier(server.password)
            execute_as_superuser(server, f"ALTER ROLE postgres PASSWORD '{verifier}'")
            yield server
        finally:
            server.stop()


@contextmanager
def create_database(server, template="template0"):
    """Yield the URL of a new database on `server`, and drop the database afterwards."""
    name = f"test_{next(_database_numbers)}"
    with psycopg.connect(server.get_url(), autocommit=True) as connection:
        # Postgres 15 added a default strategy that writes the whole copy to the WAL as well.
        strategy = "STRATEGY FILE_COPY" if connection.info.server_version >= 150000 else ""
        connection.execute(f"CREATE DATABASE {name} TEMPLATE {template} {strategy}")
    try:
        yield server.get_url(name)
    finally:
        execute_as_superuser(server, f"DROP DATABASE {name} WITH (FORCE)")


def execute_as_superuser(server, statement):
    """Execute `statement` in the maintenance database of `server`."""
    with psycopg.connect(server.get_url(), autocommit=True) as connection:
        connection.execute(statement)


def _build_scram_verifier(password):
    """Return a SCRAM verifier with one iteration, since clients repeat them on each connect.

    `password` is random, so it needs no key stretching.
    """
    salt = os.urandom(16)
    salted_password = hashlib.pbkdf2_hmac("sha256", password.encode(), salt, 1)
    stored_key = hashlib.sha256(hmac.digest(salted_password, b"Client Key", "sha256")).digest()
    server_key = hmac.digest(salted_password, b"Server Key", "sha256")
    encoded = (b64encode(part).decode() for part in (salt, stored_key, server_key))
    return "SCRAM-SHA-256$1:{}${}:{}".format(*encoded)
