"""The Django example, with a second application whose tests cover the rest of the integration."""

import shutil
import sys

import pytest

from tests.support.django import copy_example, read_example_commands
from tests.support.docs import extract_code_blocks, read_page, run_command
from tests.support.paths import FIXTURES_DIRECTORY


@pytest.fixture
def project(create_environment):
    environment = create_environment()
    copy_example(environment)
    return environment


def run_management_command(project, *arguments):
    return run_command(project, sys.executable, "manage.py", *arguments)


def test_guide_shows_the_example():
    declaration = extract_code_blocks("docs/how-to/django.md", "python")[0].split("\n", 1)[1]
    assert declaration == read_page("examples/django/notes/search.py")


def test_migrate_installs_only_once_every_migration_is_applied(project):
    assert "some migrations are unapplied" in run_management_command(project, "migrate", "notes")
    assert project.fetch_value("SELECT to_regnamespace('sightline')") is None
    commands = [line for line in read_example_commands() if not line.endswith(" test")]
    script = "\n".join(commands).replace("python ", f"{sys.executable} ")
    output = run_command(project, "sh", "-ec", script)
    assert "Sightline: surface.note: added" in output
    assert "Backup disk" in output and "Private" not in output
    run_management_command(project, "migrate", "notes", "zero")
    assert project.fetch_value("SELECT to_regclass('notes_note')") is None


def test_django_tests_pass(project):
    shutil.copytree(FIXTURES_DIRECTORY / "django_app", project.directory, dirs_exist_ok=True)
    with (project.directory / "project/settings.py").open("a") as settings:
        settings.write('INSTALLED_APPS += ["shop"]\n')
    run_management_command(project, "makemigrations", "shop")
    assert "Found 9 test(s)" in run_management_command(project, "test")
