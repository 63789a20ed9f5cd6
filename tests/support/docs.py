"""Extract and run the code blocks of the documentation."""

import re
import subprocess
from pathlib import Path

from tests.support.environment import COMMAND
from tests.support.paths import REPOSITORY_ROOT


def read_page(name):
    return (REPOSITORY_ROOT / name).read_text()


def extract_code_blocks(name, language):
    """Return the fenced `language` blocks of the page at the repository path `name`."""
    return re.findall(rf"```{language}\n(.*?)```", read_page(name), re.DOTALL)


def run_command(environment, *command):
    """Run `command` in `environment`, with `sightline` on PATH, and return its output."""
    path = f"{Path(COMMAND).parent}:{environment.variables['PATH']}"
    variables = environment.variables | {"SIGHTLINE_DATABASE_URL": environment.url, "PATH": path}
    return subprocess.check_output(command, cwd=environment.directory, env=variables, text=True)
