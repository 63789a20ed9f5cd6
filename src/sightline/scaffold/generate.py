"""`sightline init`: write a draft of sightline.toml from a database's catalog."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from sightline.config.settings import Limits
from sightline.errors import BadConfig
from sightline.postgres.connection import strip_secrets
from sightline.postgres.database import Database
from sightline.postgres.introspection import Table, introspect_schema
from sightline.scaffold import naming
from sightline.scaffold.access import RuleInferrer
from sightline.scaffold.joined_names import split_joined_names
from sightline.scaffold.membership import UserModel
from sightline.scaffold.selection import (
    MAX_DEFAULT_TABLES,
    find_skip_reason,
    rank_text_tables,
    resolve_table_names,
)
from sightline.scaffold.surfaces import build_proposal
from sightline.scaffold.toml_writer import TomlEntry, render_comment, render_table

_HEADER = (
    "Drafted by `sightline init` from the names of tables and columns, so each access rule is a "
    "guess. Read a surface's rule, write its notes, set enabled = true and run `sightline check`."
)
_MAX_NAME_LENGTH = 55


class InitResult(NamedTuple):
    """The file that `init` wrote, and the names of the surfaces in it."""

    path: Path
    surfaces: list[str]
    without_rule: list[str]  # these need an access rule before they can be enabled
    needs_password: bool  # the URL had a password, which the file omits
    other_tables: list[str]  # which could be drafted too, the likeliest first


def generate_config(url: str | None, path: Path, table_names: Sequence[str] = ()) -> InitResult:
    """Write a draft to `path` for the database at `url`, or else at SIGHTLINE_DATABASE_URL.

    It has a surface for each of `table_names`, or with none, for the likeliest tables.

    Raises:
        BadConfig: There is no URL, a table cannot be drafted, or `path` cannot be created.
    """
    if not (url := url or os.environ.get("SIGHTLINE_DATABASE_URL")):
        raise BadConfig(
            "the database URL is not set.", "Pass --url, or set SIGHTLINE_DATABASE_URL."
        )
    with (
        closing(Database(url, Limits().worker_seconds)) as database,
        database.begin_read() as tx,
    ):
        tables = introspect_schema(tx)
    split_joined_names(tables)
    naming.infer_foreign_keys(tables)
    user_model = UserModel(tables)
    text_tables = rank_text_tables(tables, user_model)
    ranked_tables = [table for table in text_tables if not find_skip_reason(table)]
    drafted_tables = (
        resolve_table_names(table_names, tables, user_model) or ranked_tables[:MAX_DEFAULT_TABLES]
    )
    other_tables = [table.sql for table in ranked_tables if table not in drafted_tables]
    surfaces, without_rule = _render_surfaces(drafted_tables, user_model)
    public_url = strip_secrets(url)
    url_comment = "SIGHTLINE_DATABASE_URL overrides this. Authenticate with it or with ~/.pgpass."
    parts = [
        render_comment(_HEADER),
        render_table("database", [TomlEntry("url", public_url, url_comment)]),
    ]
    if user_model.user_table:
        id_column = f"{user_model.user_table.sql}.{user_model.user_table.key[0].sql}"
        parts.append(
            render_comment(f"A user's id, which is :actor below, is taken to be {id_column}.")
        )
    if active_sql := user_model.active_user_sql:
        parts.append(
            render_table("auth", [TomlEntry("active", active_sql, "Other users find nothing.")])
        )
    parts += surfaces.values()
    if not table_names and (footer := _render_footer(text_tables, other_tables)):
        parts.append(footer)
    _create_file(path, "\n".join(parts))
    return InitResult(path, list(surfaces), without_rule, public_url != url, other_tables)


def _render_surfaces(
    tables: list[Table], user_model: UserModel
) -> tuple[dict[str, str], list[str]]:
    """Return the TOML of each surface by name, and the names of those with no access rule."""
    rule_inferrer = RuleInferrer(user_model)
    toml_by_name: dict[str, str] = {}
    without_rule = []
    name_counts: Counter[str] = Counter()
    for table in tables:
        name = _build_surface_name(table, name_counts)
        proposal = build_proposal(table, rule_inferrer, user_model)
        toml_by_name[name] = (
            "".join(map(render_comment, proposal.warnings))
            + render_table(f"surface.{name}", proposal.entries)
            + "\n"
            + render_table(f"surface.{name}.access", proposal.access)
        )
        if not proposal.has_rule:
            without_rule.append(name)
    return toml_by_name, without_rule


def _render_footer(text_tables: list[Table], other_tables: list[str]) -> str:
    """Return comments that list `other_tables`, and the `text_tables` that cannot be drafted."""
    lines = [
        f"{table.sql} has text, and is left out: {reason}."
        for table in text_tables
        if (reason := find_skip_reason(table))
    ]
    if other_tables:
        names = ", ".join(name.removeprefix("public.") for name in other_tables)
        lines.insert(0, f"`sightline init TABLE... --config FILE` drafts any of these: {names}.")
    return "".join(map(render_comment, lines))


def _build_surface_name(table: Table, name_counts: Counter[str]) -> str:
    """Return a valid surface name for `table`, made unique with `name_counts`."""
    ascii_name = (
        unicodedata.normalize("NFKD", table.normalized_name).encode("ascii", "ignore").decode()
    )
    name = re.sub(r"^[^a-z]+|\W", "", ascii_name.lower())[:_MAX_NAME_LENGTH] or "table"
    name_counts[name] += 1
    # A normalized name has no hyphen, so the suffix cannot collide with another table's name.
    return name if name_counts[name] == 1 else f"{name}-{name_counts[name]}"


def _create_file(path: Path, text: str) -> None:
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        hint = "Name another file with --config."
        raise BadConfig(f"{path} exists, and is left as it is.", hint) from None
    except OSError as error:
        raise BadConfig(f"cannot write {path}: {error.strerror}.") from None
