"""Executes the queries and the reversible writes in an example's scenario.toml."""

import threading
import tomllib
from collections.abc import Mapping
from typing import Any

import psycopg

from sightline.errors import BadRequest, quote_value, suggest_name


class Scenario:
    """The scenario `toml`, applied to the database at `url`. Thread-safe."""

    def __init__(self, url: str, toml: str) -> None:
        definition = tomllib.loads(toml)
        self._url = url
        self._context_queries: dict[str, str] = definition["context"]
        self._changes: dict[str, dict[str, str]] = definition["changes"]
        self._applied_changes: list[tuple[str, Mapping[str, str]]] = []
        self._lock = threading.Lock()

    @property
    def changed(self) -> bool:
        return bool(self._applied_changes)

    def fetch_context(self) -> dict[str, Any]:
        """Return the result of each query in the `context` table."""
        return {name: self._fetch_value(sql, {}) for name, sql in self._context_queries.items()}

    def apply_change(self, name: str, values: Mapping[str, str]) -> bool:
        """Execute the change `name` with `values`, and return whether it modified a row."""
        if name not in self._changes:
            raise BadRequest(
                f"unknown change {quote_value(name)}.", suggest_name(name, self._changes)
            )
        with self._lock:
            try:
                changed = bool(self._fetch_value(self._changes[name]["apply"], values))
            except (psycopg.DataError, psycopg.IntegrityError, psycopg.ProgrammingError):
                raise BadRequest(f"a parameter of change {name} is missing or invalid.") from None
            if changed:
                self._applied_changes.append((name, values))
        return changed

    def rollback_changes(self) -> None:
        """Undo every applied change, newest first."""
        with self._lock, psycopg.connect(self._url) as connection:
            for name, values in reversed(self._applied_changes):
                connection.execute(self._changes[name]["undo"].encode(), values)
            self._applied_changes.clear()

    def _fetch_value(self, sql: str, values: Mapping[str, str]) -> Any:
        with psycopg.connect(self._url) as connection:
            [(value,)] = connection.execute(sql.encode(), values)
        return value
