"""Chroma's server, from its wheel on PyPI.

The server is one compiled module, which needs none of the wheel's dependencies. So it is kept apart
from the virtual environment, and the Python half of the wheel is never imported. It sends no
telemetry unless its configuration names a collector.
"""

import fcntl
import json
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import platformdirs

from sightline.demo.postgres import find_free_port

VERSION = "1.5.9"
_SERVER_SCRIPT = (
    "import sys, chromadb_rust_bindings as chroma; chroma.cli(['chroma', 'run', sys.argv[1]])"
)


def _install_server():
    """Install the wheel into the cache on first use, and return its directory."""
    cache = platformdirs.user_cache_path("sightline", ensure_exists=True)
    directory = cache / f"chromadb-{VERSION}"
    with (cache / "chromadb.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (complete := directory / "complete").exists():
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--upgrade"]
            subprocess.run([*pip, f"--target={directory}", f"chromadb=={VERSION}"], check=True)
            complete.touch()
    return directory


def _is_healthy(url):
    with suppress(httpx.TransportError):
        return httpx.get(f"{url}/api/v2/heartbeat", trust_env=False).is_success
    return False


@contextmanager
def run_chroma(directory, port):
    """Run a server on `port` with its data in `directory`, and yield its URL. Exit kills it."""
    settings = {
        "listen_address": "127.0.0.1",
        "port": port,
        "persist_path": str(directory / "data"),
    }
    (directory / "chroma.yaml").write_text(json.dumps(settings))
    url, log = f"http://127.0.0.1:{port}", directory / "log"
    with log.open("w") as output:
        server = subprocess.Popen(
            [sys.executable, "-c", _SERVER_SCRIPT, "chroma.yaml"],
            cwd=directory,
            env={"PYTHONPATH": str(_install_server())},
            stdout=output,
            stderr=output,
        )
    try:
        deadline = time.monotonic() + 60
        while not _is_healthy(url):
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)
        yield url
    finally:
        server.kill()
        server.wait()


@contextmanager
def run_server(parent_directory=None):
    with (
        tempfile.TemporaryDirectory(
            prefix="sightline-chromadb-", dir=parent_directory
        ) as directory,
        run_chroma(Path(directory), find_free_port()) as url,
    ):
        yield {"chromadb": {"url": url}}
