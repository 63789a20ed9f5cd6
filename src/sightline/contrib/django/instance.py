"""The process's `Sightline` object, which is created from the registered models on first use."""

import atexit
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from sightline.config.surface import IndexDeclaration
from sightline.contrib.django.settings import read_constructor_arguments

if TYPE_CHECKING:
    from sightline.app import Sightline

_declaration_builders: list[Callable[[], IndexDeclaration]] = []
_instances: list["Sightline"] = []  # the shared one, then those of `override_sightline`
_lock = threading.Lock()


def add_declaration(build_declaration: Callable[[], IndexDeclaration]) -> None:
    """Add a surface. Its SQL is compiled later, since Django forbids queries during start-up."""
    _declaration_builders.append(build_declaration)


def build_arguments(**overrides: Any) -> dict[str, Any]:
    """Return the keyword arguments of `Sightline`, with the registered models' declarations."""
    arguments = read_constructor_arguments() | overrides
    declarations = [build_declaration() for build_declaration in _declaration_builders]
    return arguments | {"declarations": [*declarations, *arguments.get("declarations", ())]}


def create_sightline(**overrides: Any) -> "Sightline":
    """Return a new object, with `overrides` among its arguments. The caller must close it."""
    from sightline.app import Sightline

    return Sightline(**build_arguments(**overrides))


def get_sightline() -> "Sightline":
    """Return the shared object, for the library's whole API.

    Raises:
        BadConfig: A registered model or the setting SIGHTLINE is invalid.

    Example:
        get_sightline().suggest("mou", actor=request.user.pk)
    """
    with _lock:
        if not _instances:
            _instances.append(app := create_sightline())
            atexit.register(app.close)
        return _instances[-1]


@contextmanager
def override_sightline(app: "Sightline") -> Iterator[None]:
    """Make `get_sightline` return `app` inside the block."""
    _instances.append(app)
    try:
        yield
    finally:
        _instances.remove(app)
