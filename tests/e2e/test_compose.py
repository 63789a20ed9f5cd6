"""compose.yaml is valid, and its service's commands run in the environment that it declares.

No container is started. The commands run on this host, with the image's paths under a temporary
directory and the test's Postgres at the address of the `postgres` service.
"""

import json
import os
import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest

from sightline.demo.binaries import install_conda_packages
from sightline.demo.postgres import find_free_port
from tests.support.chat import ANA, CHAT_SCHEMA, MESSAGE_TOML
from tests.support.environment import COMMAND, SECRET
from tests.support.paths import REPOSITORY_ROOT
from tests.support.polling import wait_until

DOCKERFILE = (REPOSITORY_ROOT / "Dockerfile").read_text().replace("\\\n", "")
SECRETS = {"POSTGRES_PASSWORD": "a password", "SIGHTLINE_JWT_SECRET": SECRET}


def run_compose_config(directory, variables):
    """Run `docker-compose config` on a copy of compose.yaml, with `variables` in its .env."""
    shutil.copy(REPOSITORY_ROOT / "compose.yaml", directory)
    (directory / ".env").write_text("".join(f"{k}='{v}'\n" for k, v in variables.items()))
    program = install_conda_packages("docker-compose", "docker-compose 5.*") / "docker-compose"
    return subprocess.run(
        [program, "config", "--format=json"],
        cwd=directory,
        env={"HOME": str(directory)},
        capture_output=True,
        text=True,
    )


def load_services(directory, variables):
    process = run_compose_config(directory, variables)
    assert (process.returncode, process.stderr) == (0, "")
    return json.loads(process.stdout)["services"]


class SimulatedContainer:
    """Runs the commands of the Compose `service`, with its file system under `root`."""

    def __init__(self, service, root, database_url):
        self._command = service["command"]
        variables = dict(re.findall(r"^ENV (\w+)=(.*)", DOCKERFILE, re.M)) | service["environment"]
        self._variables = {
            name: re.sub("^/", f"{root}/", value) for name, value in variables.items()
        }
        address = database_url.rpartition("@")[2]
        self._variables |= {
            "PATH": f"{Path(COMMAND).parent}:{os.defpath}",
            "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
            "SIGHTLINE_HTTP__HOST": "127.0.0.1",
            "SIGHTLINE_DATABASE_URL": variables["SIGHTLINE_DATABASE_URL"].replace(
                "postgres:5432/app", address
            ),
        }
        self._url = f"http://127.0.0.1:{service['ports'][0]['target']}"
        self._token = self.run_command("sightline", "token", ANA).stdout.strip()

    @contextmanager
    def start_service(self):
        """Yield the service's process once it is healthy."""
        with subprocess.Popen(self._command, cwd="/", env=self._variables) as process:
            try:
                wait_until(lambda: process.poll() is not None or self.is_healthy(), timeout=90)
                assert process.poll() is None
                yield process
            finally:
                process.terminate()

    def run_command(self, *command):
        return subprocess.run(command, cwd="/", env=self._variables, capture_output=True, text=True)

    def is_healthy(self):
        command = json.loads(re.search(r"^HEALTHCHECK .*? CMD (.*)", DOCKERFILE, re.M)[1])
        return self.run_command(*command).returncode == 0

    def search_ids(self, q):
        headers = {"Authorization": f"Bearer {self._token}"}
        response = httpx.get(f"{self._url}/api/v1/search", params={"q": q}, headers=headers)
        return {result["id"] for result in response.json().get("results", ())}


@pytest.mark.parametrize("missing", SECRETS)
def test_secrets_have_no_default(tmp_path, missing):
    process = run_compose_config(tmp_path, {k: v for k, v in SECRETS.items() if k != missing})
    assert process.returncode == 1
    assert f"{missing} is missing a value: set it in .env" in process.stderr


def test_ports_are_published_on_loopback(tmp_path):
    services = load_services(tmp_path, SECRETS).values()
    published = [(port["host_ip"], port["published"]) for s in services for port in s["ports"]]
    assert published == [("127.0.0.1", "5432"), ("127.0.0.1", "8000")]


def test_service_starts_and_keeps_its_index_in_a_new_container(create_environment, tmp_path):
    environment = create_environment()
    environment.execute(CHAT_SCHEMA)
    keys = environment.insert_messages("mount ntfs")
    service = load_services(
        tmp_path,
        {
            "POSTGRES_PASSWORD": urlsplit(environment.url).password,
            "SIGHTLINE_JWT_SECRET": SECRET,
            "SIGHTLINE_HTTP__PORT": find_free_port(),
            "SIGHTLINE_PROCESSES": 1,
        },
    )["sightline"]
    root = tmp_path / "first"
    volume, config = (mount["target"].lstrip("/") for mount in service["volumes"])
    (root / volume).mkdir(parents=True)
    (root / config).parent.mkdir(parents=True)
    (root / config).write_text(f'engine.path = "unused"\n{MESSAGE_TOML}')

    container = SimulatedContainer(service, root, environment.url)
    assert not container.is_healthy()
    with container.start_service() as process:
        wait_until(lambda: container.search_ids("mount") == keys)
        process.kill()
    indexes = {path: path.stat().st_ino for path in (root / volume).glob("index/sightline_*")}
    assert indexes

    # Another path changes the directory's location, as a new container's host name does.
    new_root = root.rename(tmp_path / "second")
    keys |= environment.insert_messages("mount ext4")
    container = SimulatedContainer(service, new_root, environment.url)
    with container.start_service() as process:
        wait_until(lambda: container.search_ids("mount") == keys)
    assert process.returncode == 0
    assert {
        root / path.relative_to(new_root): path.stat().st_ino
        for path in (new_root / volume).glob("index/sightline_*")
    } == indexes
