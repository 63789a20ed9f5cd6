"""Load the SQL files in queries/. Only the module that owns a file's tables may load it."""

import re
from importlib.resources import files
from string import Template

from sightline.postgres.statement import Statement


def load_queries(file_name: str) -> dict[str, Statement]:
    """Return the statements of queries/`file_name`.sql, keyed by their `-- name:` headers."""
    _, *parts = re.split(r"^-- name: (\w+)$", _read_file(file_name), flags=re.MULTILINE)
    return {name: Statement(sql) for name, sql in zip(parts[::2], parts[1::2], strict=True)}


def load_template(file_name: str) -> Template:
    """Return queries/`file_name`.sql as a template with `$name` substitutions."""
    return Template(_read_file(file_name))


def _read_file(file_name: str) -> str:
    path = files("sightline.postgres") / "queries" / f"{file_name}.sql"
    return path.read_text(encoding="utf-8")
