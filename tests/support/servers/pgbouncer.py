"""A real PgBouncer in transaction pooling mode."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from sightline.demo.binaries import get_unprivileged_options
from sightline.demo.postgres import find_free_port
from tests.support.polling import wait_until

PGBOUNCER = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
requires_pgbouncer = pytest.mark.skipif(
    not PGBOUNCER and not os.environ.get("CI"), reason="PgBouncer is not installed"
)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def run_pgbouncer(server, settings=""):
    """Yield the port of a PgBouncer for `server`, and a function that switches it to another.

    `settings` are further lines of its [pgbouncer] section.
    """
    port = find_free_port()
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        Path(directory).chmod(0o755)
        Path(directory, "users").write_text(f'"postgres" "{server.password}"')

        def write_config(target):
            Path(directory, "ini").write_text(
                f"[databases]\n* = host=127.0.0.1 port={target.port}\n"
                f"postgres = host=127.0.0.1 port={target.port}\n[pgbouncer]\n"
                f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
                f"auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\n{settings}"
            )

        def set_target(target):
            write_config(target)
            process.send_signal(signal.SIGHUP)  # reloads the configuration

        write_config(server)
        command = [PGBOUNCER, "--quiet", "ini"]
        with subprocess.Popen(command, cwd=directory, **get_unprivileged_options()) as process:
            try:
                wait_until(lambda: is_listening(port))
                yield port, set_target
            finally:
                process.kill()


@pytest.fixture
def pgbouncer_url(postgres, environment):
    """The URL of the test's database through a PgBouncer with two server connections."""
    with run_pgbouncer(postgres, "default_pool_size = 2\nserver_round_robin = 1\n") as (port, _):
        yield environment.url.replace(f":{postgres.port}/", f":{port}/")
