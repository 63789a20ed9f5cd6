"""A real clamd with one test signature."""

import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from sightline.demo.postgres import find_free_port
from tests.support.polling import wait_until
from tests.support.processes import require_program

# This clamd reports any file that contains this string. Other scanners ignore it.
VIRUS_SIGNATURE = "sightline-test-infection"


@contextmanager
def run_clamd(**settings):
    """Run clamd with VIRUS_SIGNATURE as its only signature, and yield its socket and host:port."""
    port = find_free_port()
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        path = f"{directory}/socket"
        Path(directory, "test.ndb").write_text(
            f"Sightline.Test:0:*:{VIRUS_SIGNATURE.encode().hex()}\n"
        )
        config = {
            "DatabaseDirectory": directory,
            "TemporaryDirectory": directory,
            "Foreground": "yes",
        }
        config |= {"LocalSocket": path, "TCPAddr": "127.0.0.1", "TCPSocket": port}
        config |= {"AlertExceedsMax": "yes", **settings}
        Path(directory, "conf").write_text("".join(f"{k} {v}\n" for k, v in config.items()))
        command = [require_program("clamd", "clamav-daemon"), f"--config-file={directory}/conf"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
            try:
                wait_until(lambda: server.poll() is not None or _is_listening(path))
                assert server.poll() is None
                yield path, f"127.0.0.1:{port}"
            finally:
                server.kill()


def _is_listening(path):
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(path) == 0


@pytest.fixture(scope="session")
def clamd():
    """The address of a running clamd, for the setting files.clamd."""
    with run_clamd() as (path, _):
        yield path
