"""Install and backfill one shape, in a database of its own on the run's Postgres server."""

import os
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import psycopg
import tomlkit

from bench.timing import measure_call
from sightline import Sightline

_IMPORT_CHAT_TABLES = """
CREATE EXTENSION postgres_fdw;
CREATE SERVER chat FOREIGN DATA WRAPPER postgres_fdw
OPTIONS (host '{0.host}', port '{0.port}', dbname '{0.dbname}', fetch_size '20000');
CREATE USER MAPPING FOR CURRENT_USER SERVER chat OPTIONS (user '{0.user}', password '{0.password}');
CREATE SCHEMA chat;
IMPORT FOREIGN SCHEMA public FROM SERVER chat INTO chat
"""


class Deployment(NamedTuple):
    app: Sightline
    config: Path
    url: str
    backfill_seconds: float


@contextmanager
def deploy_shape(run, name, load_shape):
    """Yield the backfilled `Deployment` of a new database, and drop the database afterwards.

    `load_shape(connection, run)` creates the tables, and returns the contents of sightline.toml. It
    can read the chat corpus in the foreign schema `chat`.
    """
    with run.create_database(name) as url:
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute(_IMPORT_CHAT_TABLES.format(run.connection.info))
            settings = load_shape(connection, run)
            connection.execute("DROP EXTENSION postgres_fdw CASCADE")
            connection.execute("VACUUM ANALYZE")
            (run.directory / name).mkdir()
            config = run.directory / name / "sightline.toml"
            config.write_text(tomlkit.dumps(settings))
            with mock.patch.dict(os.environ, SIGHTLINE_DATABASE_URL=url):
                app = Sightline.from_config(config)
                app.install()
                backfill_seconds = measure_call(app.sync)[0]
            connection.execute("VACUUM ANALYZE")
        with app:
            yield Deployment(app, config, url, backfill_seconds)
