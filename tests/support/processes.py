"""Find, run and inspect external programs."""

import os
import pty
import shutil
import subprocess
from contextlib import suppress

import psutil
import pytest

from tests.support.environment import COMMAND


def require_program(name, package=None):
    """Return the path of the program `name`. If it is missing, skip the test, or fail it in CI."""
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"install {package or name}")
    return path


def has_exited(process):
    """Return whether the `psutil.Process` is gone or a zombie."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def run_on_terminal(environment, *arguments, typed=""):
    """Run the CLI on a pseudoterminal with `typed` as its input, and return its output."""
    controller, terminal = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    variables = environment.variables | {"TERM": "xterm"}
    with subprocess.Popen(
        [COMMAND, *arguments], cwd=environment.directory, env=variables, **streams
    ):
        os.close(terminal)
        os.write(controller, typed.encode())
        output = b""
        with suppress(OSError):
            while chunk := os.read(controller, 4096):
                output += chunk
    os.close(controller)
    return output.decode()
