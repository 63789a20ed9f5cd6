"""Physical copies of a `PrivatePostgres`: streaming standbys and independent clones."""

import copy
import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg

from sightline.demo.binaries import get_unprivileged_options
from sightline.demo.postgres import find_free_port
from tests.support.polling import wait_until


@contextmanager
def copy_postgres(source, *, standby):
    """Start a `pg_basebackup` of `source` on another port, and yield it as a `PrivatePostgres`.

    With `standby` it streams from `source`; otherwise it is an independent, writable server.
    """
    user = get_unprivileged_options()
    with tempfile.TemporaryDirectory(
        prefix="sightline-postgres-", dir="/tmp" if user else None
    ) as directory:
        if user:
            os.chown(directory, user["user"], user["group"])
        server = copy.copy(source)  # the constructor would run initdb
        server.port = find_free_port()
        server._directory = Path(directory)
        server._data_directory, server._log_path = Path(directory, "data"), Path(directory, "log")
        options = ["--write-recovery-conf"] if standby else []
        server._run_program(
            "pg_basebackup",
            f"--dbname={source.get_url()}",
            "--checkpoint=fast",
            "--no-sync",
            *options,
        )
        with (server._data_directory / "postgresql.conf").open("a") as configuration:
            configuration.write(f"port = {server.port}\n")
        try:
            server.start()
            yield server
        finally:
            server.stop()


def promote_standby(standby):
    """Return once `standby` accepts writes."""
    standby._run_program("pg_ctl", "promote", "--wait")


def restart_as_standby(server):
    """Restart `server` in recovery with no upstream, as a demoted primary is after a failover."""
    server._run_program("pg_ctl", "stop", "--wait", "--mode=fast")
    (server._data_directory / "standby.signal").touch()
    server.start()


def wait_for_replay(primary, standby):
    """Return once `standby` has replayed every transaction committed on `primary` so far."""
    lsn = fetch_value(primary, "SELECT pg_current_wal_flush_lsn()::text")
    wait_until(lambda: fetch_value(standby, f"SELECT pg_last_wal_replay_lsn() >= '{lsn}'"))


def pause_replay(standby):
    fetch_value(standby, "SELECT pg_wal_replay_pause()")
    wait_until(lambda: fetch_value(standby, "SELECT pg_get_wal_replay_pause_state() = 'paused'"))


def replace_port(url, source, target):
    """Return `url`, which names a database on `source`, for the same database on `target`."""
    return url.replace(f":{source.port}/", f":{target.port}/")


def fetch_value(server, statement):
    with psycopg.connect(server.get_url(), autocommit=True) as connection:
        return connection.execute(statement).fetchone()[0]
