"""PGSync in its `--wal` mode, which streams a replication slot and needs no Redis."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

import platformdirs
import psycopg

from bench import corpus
from bench.interfaces import run_in_background
from bench.run import POSTGRES_SETTINGS
from bench.timing import wait_until
from sightline.demo.postgres import run_private_postgres

VERSION = "7.3.0"
_COLUMNS = ["id", "body", "channel_id", "author_id", "created_at"]
_CATCH_UP_TIMEOUT = 600


def _install_pgsync():
    """Install PGSync in its own virtual environment, since it pins its dependencies."""
    prefix = platformdirs.user_cache_path("sightline") / f"pgsync-{VERSION}"
    if not (prefix / "complete").exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", prefix], check=True)
        install = [prefix / "bin/python", "-m", "pip", "install", "--quiet", f"pgsync=={VERSION}"]
        subprocess.run(install, check=True, stdout=subprocess.DEVNULL)
        (prefix / "complete").touch()
    return prefix / "bin"


@contextmanager
def prepare_replication(run, rows, opensearch_url):
    """Yield a connection for making changes and a function that runs PGSync until it catches up.

    PGSync gets a separate Postgres with the first `rows` messages, so that logical decoding does
    not affect other measurements. It writes to the index that has the whole corpus.
    """
    bin_directory, directory = _install_pgsync(), run.directory / "pgsync"
    directory.mkdir()
    nodes = {"table": "messages", "columns": _COLUMNS}
    schema = [{"database": "postgres", "index": "messages", "nodes": nodes}]
    (directory / "schema.json").write_text(json.dumps(schema))
    with (
        run_private_postgres(**POSTGRES_SETTINGS, wal_level="logical") as postgres,
        psycopg.connect(postgres.get_url(), autocommit=True) as connection,
        (directory / "log").open("w") as log,
    ):
        corpus.copy_tables(run.connection, connection, rows)
        environment = {
            "PATH": os.environ["PATH"],
            "SCHEMA": "schema.json",
            "PG_HOST": "127.0.0.1",
            "PG_PORT": str(postgres.port),
            "PG_USER": "postgres",
            "PG_PASSWORD": postgres.password,
            "OPENSEARCH": "true",
            "ELASTICSEARCH_URL": opensearch_url,
            "ELASTICSEARCH_TIMEOUT": "120",
            "ELASTICSEARCH_HTTP_COMPRESS": "false",
            "GENERAL_LOGGING_LEVEL": "WARNING",
        }
        options = {"cwd": directory, "env": environment, "stdout": log, "stderr": log}
        # Equivalent to PGSync's `bootstrap` in this mode.
        connection.execute(
            "SELECT pg_create_logical_replication_slot('postgres_messages', 'test_decoding')"
        )

        def wait_for_position(position):
            """Run PGSync until it acknowledges the transaction that was open at `position`."""
            acknowledged = "SELECT confirmed_flush_lsn > %s::pg_lsn FROM pg_replication_slots"
            with run_in_background([bin_directory / "pgsync", "--wal"], **options) as process:

                def is_acknowledged():
                    if process.poll() is not None:
                        raise RuntimeError(
                            f"PGSync failed: {(directory / 'log').read_text()[-2000:]}"
                        )
                    return connection.execute(acknowledged, [position]).fetchone()[0]

                wait_until(is_acknowledged, _CATCH_UP_TIMEOUT)
                process.kill()

        yield connection, wait_for_position
