"""Read and validate sightline.toml, with the environment's overrides."""

import tomllib
from dataclasses import field
from pathlib import Path
from typing import Any

from pydantic.dataclasses import dataclass

from sightline.config.embedding import Embedding
from sightline.config.engines import Engine
from sightline.config.files import Files
from sightline.config.overrides import apply_overrides
from sightline.config.reranking import Reranking
from sightline.config.settings import Auth, DatabaseSettings, Http, Limits, Upkeep
from sightline.config.surface import IndexDeclaration
from sightline.config.validation import FORBID_EXTRA_FIELDS, ConfigSection
from sightline.errors import BadConfig


@dataclass(frozen=True, kw_only=True, config=FORBID_EXTRA_FIELDS)
class Config(ConfigSection):
    """The contents of sightline.toml, with one field for each top-level table."""

    database: DatabaseSettings = field(default_factory=DatabaseSettings)
    engine: Engine = field(default_factory=Engine)
    embedding: Embedding = field(default_factory=Embedding)
    reranking: Reranking | None = None
    files: Files = field(default_factory=Files)
    auth: Auth = field(default_factory=Auth)
    http: Http = field(default_factory=Http)
    limits: Limits = field(default_factory=Limits)
    upkeep: Upkeep = field(default_factory=Upkeep)
    surface: dict[str, dict[str, Any]] = field(default_factory=dict)

    @property
    def database_url(self) -> str:
        """`database.url`. Raises `BadConfig` if it is not set."""
        if url := self.database.url:
            return url
        raise BadConfig(
            "the database URL is not set.", "Set database.url or SIGHTLINE_DATABASE_URL."
        )

    @property
    def declarations(self) -> list[IndexDeclaration]:
        for name, fields in self.surface.items():
            if "name" in fields:
                raise BadConfig(f"surface.{name}: remove 'name'; the table's header gives it.")
        return [IndexDeclaration(name, **fields) for name, fields in self.surface.items()]


def read_text_file(path: Path, hint: str | None = None) -> str:
    """Return the UTF-8 text at `path`, or raise `BadConfig`, with `hint` if it is unreadable."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise BadConfig(f"cannot read {path}: {error.strerror}.", hint) from None
    except UnicodeDecodeError:
        raise BadConfig(f"{path} is not UTF-8.", "Save it as UTF-8.") from None


def read_config(path: Path) -> Config:
    """Return the file at `path` with the environment's overrides, or raise `BadConfig`."""
    text = read_text_file(path, "Create it as the README shows, or pass --config FILE.")
    try:
        tables = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise BadConfig(f"{path} is not valid TOML: {error}.") from None
    except RecursionError:
        raise BadConfig(f"{path} is nested too deeply.") from None
    overrides = apply_overrides(tables, Config)
    try:
        return Config(**tables)
    except BadConfig as error:
        if variables := [setting.variable for setting in overrides if setting.name in str(error)]:
            raise BadConfig(str(error), f"Set by {', '.join(variables)}.") from None
        raise
