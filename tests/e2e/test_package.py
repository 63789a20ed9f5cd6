"""The package as a user installs it: outside the checkout, and with no extra."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

import sightline
from sightline.demo.binaries import POSTGRES_BIN_VARIABLE, find_postgres_binaries
from tests.support.chat import MESSAGE_TOML
from tests.support.django import copy_example, read_example_commands
from tests.support.docs import run_command
from tests.support.environment import TestEnvironment
from tests.support.paths import REPOSITORY_ROOT

pytestmark = pytest.mark.unmigrated

OPTIONAL_PACKAGES = re.compile(
    "chroma|meilisearch|opensearch|onnx|torch|tokenizers|huggingface|transformers|"
    "whisper|ctranslate|pdfium|docx|rattler"
)


def run_checked(*command, cwd):
    process = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


def run_uv(*arguments, cwd):
    return run_checked(sys.executable, "-m", "uv", *arguments, cwd=cwd)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A Git repository whose one commit is the working tree, uncommitted changes included."""
    directory = tmp_path_factory.mktemp("repository")
    for name in ("src", "examples"):
        shutil.copytree(REPOSITORY_ROOT / name, directory / name, symlinks=True)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(REPOSITORY_ROOT / name, directory)
    author = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
    for command in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "Test"]):
        run_checked("git", *command, cwd=directory)
    return directory


@pytest.fixture(scope="module", params=["wheel", "git"])
def virtualenv(request, repository, tmp_path_factory):
    directory = tmp_path_factory.mktemp(request.param)
    package = f"git+{repository.as_uri()}"
    if request.param == "wheel":
        run_uv(
            "build", "--python", sys.executable, "--out-dir", directory, repository, cwd=directory
        )
        [package] = directory.glob("*.whl")
    run_uv("venv", "--python", sys.executable, ".venv", cwd=directory)
    run_uv("pip", "install", "--python", ".venv", package, cwd=directory)
    return directory / ".venv"


def list_package_files(package):
    return {
        path.relative_to(package)
        for directory in (package, package / "demo/example")
        for path in directory.rglob("*")
        if path.is_file() and path.suffix != ".pyc"
    }


def test_installation_has_every_file_and_no_optional_dependency(virtualenv):
    [installed] = virtualenv.glob("lib/*/site-packages/sightline")
    assert list_package_files(installed) == list_package_files(Path(sightline.__file__).parent)
    packages = json.loads(
        run_uv("pip", "list", "--python", virtualenv, "--format=json", cwd=virtualenv)
    )
    names = [package["name"] for package in packages]
    assert "tantivy" in names
    assert list(filter(OPTIONAL_PACKAGES.search, names)) == []


def test_installed_demo_serves_a_search(virtualenv, tmp_path):
    environment = TestEnvironment(None, tmp_path)
    environment.variables |= {
        POSTGRES_BIN_VARIABLE: str(find_postgres_binaries()),
        "PYTHONPATH": "",
    }
    demo = environment.start_process("demo", "--port", "0", program=virtualenv / "bin/sightline")
    try:
        banner = ""
        while "Ctrl-C" not in banner:
            banner += (line := demo.stdout.readline())
            assert line, banner
        token, url = re.search(r"curl -H 'Authorization: (.*)' '(.*)'", banner).groups()
        response = httpx.get(url, headers={"Authorization": token}, timeout=60).json()
        assert any("<mark>" in result["safeSnippet"] for result in response["results"])
        demo.terminate()
        assert demo.wait(60) == 0
    finally:
        environment.close()


def test_installed_package_runs_the_django_example(virtualenv, create_environment):
    environment = create_environment()
    run_uv("pip", "install", "--python", virtualenv, "django", cwd=virtualenv)
    copy_example(environment)
    environment.variables["PYTHONPATH"] = ""
    commands = [line for line in read_example_commands() if not line.endswith(" test")]
    script = "\n".join(commands).replace("python ", f"{virtualenv}/bin/python ")
    assert "Backup disk" in run_command(environment, "sh", "-ec", script)


def test_missing_extra_reports_its_install_command(virtualenv, environment):
    environment.configure_app(f'{MESSAGE_TOML}index_type = "both"')
    command = [virtualenv / "bin/sightline", "check"]
    process = subprocess.run(command, cwd=environment.directory, capture_output=True, text=True)
    assert process.returncode == 1
    assert re.search(r"pip install \S*\[semantic\]", process.stderr)
    assert "Traceback" not in process.stderr
