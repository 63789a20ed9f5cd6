"""Parametrize tests over the text engines. Select one engine with `pytest -k NAME`."""

from importlib import import_module
from importlib.util import find_spec

import pytest

from tests.support.servers import TEXT_ENGINES

on_each_engine = pytest.mark.parametrize("engine", TEXT_ENGINES)


def get_known_differences(servers, engine):
    """Return what `engine` finds instead, by case of test_text_matching.py and by query."""
    name = f"tests.support.servers.{engine}"
    module = import_module(name) if find_spec(name) else None
    if hasattr(module, "get_differences"):  # They depend on the server's version.
        return module.get_differences(servers.get_settings(engine))
    return getattr(module, "DIFFERENCES", {})


def build_engine_toml(servers, engine):
    """Return the TOML settings that select the text `engine`, starting its server if needed."""
    lines = [f'engine.text = "{engine}"']
    for server, settings in servers.get_settings(engine).items():
        lines += [f"engine.{server}.{name} = {value!r}" for name, value in settings.items()]
    return "\n".join(lines) + "\n"
