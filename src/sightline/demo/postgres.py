"""A temporary Postgres server, for the demo, the tests and the benchmark."""

import os
import secrets
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from sightline.demo.binaries import find_postgres_binaries, get_unprivileged_options
from sightline.errors import DatabaseUnavailable


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class PrivatePostgres:
    """A new cluster in `directory`, on loopback. A random password excludes other users."""

    def __init__(self, directory: Path, settings: Mapping[str, str], binaries: Path) -> None:
        self.port = find_free_port()
        self.password = secrets.token_hex(16)
        self._binaries = binaries
        self._directory = directory
        self._data_directory = directory / "data"
        self._log_path = directory / "log"
        password_file = directory / "password"
        password_file.write_text(self.password)
        if user_options := get_unprivileged_options():
            for path in (directory, password_file):
                os.chown(path, user_options["user"], user_options["group"])
        self._run_program(
            "initdb",
            *("--username=postgres", f"--pwfile={password_file}", "--auth=scram-sha-256"),
            *("--encoding=UTF8", "--locale=C", "--no-sync"),
        )
        network_settings = {
            "port": self.port,
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
        }
        with (self._data_directory / "postgresql.conf").open("a") as configuration:
            configuration.writelines(
                f"{name} = '{value}'\n" for name, value in {**network_settings, **settings}.items()
            )

    def get_url(self, database: str = "postgres") -> str:
        return f"postgresql://postgres:{self.password}@127.0.0.1:{self.port}/{database}"

    def start(self) -> None:
        self._run_program("pg_ctl", "start", "--wait", f"--log={self._log_path}")

    def stop(self) -> None:
        if (self._data_directory / "postmaster.pid").exists():
            self._run_program("pg_ctl", "stop", "--wait", "--mode=immediate")

    def _run_program(self, program: str, *arguments: str) -> None:
        """Run `program` on this cluster. Raise `DatabaseUnavailable`, with the log, if it fails."""
        process = subprocess.run(
            [self._binaries / program, *arguments, f"--pgdata={self._data_directory}"],
            cwd=self._directory,
            env={name: value for name, value in os.environ.items() if not name.startswith("PG")}
            | {"LC_ALL": "C"},
            capture_output=True,
            text=True,
            check=False,
            **get_unprivileged_options(),
        )
        if process.returncode:
            log = self._log_path.read_text()[-1000:] if self._log_path.exists() else ""
            raise DatabaseUnavailable(f"{program} failed: {process.stderr.strip()} {log}".strip())


@contextmanager
def run_private_postgres(
    binaries: Path | None = None, /, **settings: str
) -> Iterator[PrivatePostgres]:
    """Start a server with the postgresql.conf `settings`, and delete it when the block ends."""
    # The unprivileged user may have no access to root's TMPDIR.
    with tempfile.TemporaryDirectory(
        prefix="sightline-postgres-", dir="/tmp" if get_unprivileged_options() else None
    ) as directory:
        server = PrivatePostgres(Path(directory), settings, binaries or find_postgres_binaries())
        try:
            server.start()
            yield server
        finally:
            server.stop()
