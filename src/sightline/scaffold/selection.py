"""Select the tables to draft: those that were named, or else those most likely to be searched."""

from collections import Counter
from collections.abc import Sequence
from math import log2, log10

from sightline.errors import BadConfig, quote_value, suggest_name
from sightline.postgres.introspection import Table
from sightline.scaffold import naming
from sightline.scaffold.membership import UserModel
from sightline.scaffold.text_columns import is_body, list_searchable_columns, select_text_columns

MAX_DEFAULT_TABLES = 5


def rank_text_tables(tables: list[Table], user_model: UserModel) -> list[Table]:
    """Return the application's own tables that have a searchable column, the likeliest first."""
    users = user_model.user_table
    is_supabase = bool(users and (users.schema, users.name) == ("auth", "users"))
    reference_counts = Counter(key.target for table in tables for key in table.foreign_keys)

    def compute_score(table: Table) -> float:
        name, columns = table.normalized_name, select_text_columns(table)
        text_bytes = table.row_count * sum(column.average_width for column in columns)
        # Nearly every table references the users and the tenant, whatever they contain.
        is_root = user_model.is_user_table(table) or naming.TENANT_TABLE.fullmatch(name)
        return (
            log10(1 + text_bytes)
            + (0 if is_root else log2(1 + reference_counts[table]))
            + 3 * any(map(is_body, columns))
            + 2 * bool(naming.CONTENT_TABLE.fullmatch(name))
            + bool(user_model.find_user_columns(table))
            + bool(table.find_columns(naming.CREATED_AT_COLUMN))
        )

    text_tables = [
        table
        for table in tables
        if list_searchable_columns(table)
        and not (
            table in user_model.membership_tables
            or naming.is_infrastructure_table(table, is_supabase)
            or _stores_credentials(table, user_model)
        )
    ]
    return sorted(text_tables, key=compute_score, reverse=True)


def find_skip_reason(table: Table) -> str | None:
    """Return why `table` cannot be a surface, or None if it can."""
    if not table.is_readable:
        return "this role may not read it"
    if not table.key:
        return "it has no primary key"
    return None if list_searchable_columns(table) else "it has no column of free text"


def resolve_table_names(
    names: Sequence[str], tables: list[Table], user_model: UserModel
) -> list[Table]:
    """Return the table for each of `names`, or raise `BadConfig` if one cannot be drafted."""
    resolved_tables = dict.fromkeys(_find_table(name, tables) for name in names)
    for table in resolved_tables:
        is_confidential = _stores_credentials(table, user_model)
        if reason := "it may store credentials" if is_confidential else find_skip_reason(table):
            raise BadConfig(
                f"cannot draft {quote_value(table.sql)}: {reason}.", "Declare it by hand."
            )
    return list(resolved_tables)


def _find_table(name: str, tables: list[Table]) -> Table:
    """Return the table `name`, with or without its schema and quotes. Case only breaks a tie."""
    for fold in (str, str.lower):
        matches = [
            table
            for table in tables
            if fold(name.replace('"', ""))
            in map(fold, (table.name, f"{table.schema}.{table.name}"))
            or name == table.sql
        ]
        if len(matches) == 1:
            return matches[0]
        if matches:
            hint = f"Name one of {', '.join(quote_value(table.sql) for table in matches)}."
            raise BadConfig(f"several tables are called {quote_value(name)}.", hint)
    hint = suggest_name(name, (table.name for table in tables))
    raise BadConfig(f"there is no table {quote_value(name)}.", hint)


def _stores_credentials(table: Table, user_model: UserModel) -> bool:
    """Return whether the rows of `table` are credentials, and not content that also has one."""
    if table is user_model.user_table:
        return False
    # Results show the key.
    if any(naming.SECRET_COLUMN.fullmatch(column.normalized_name) for column in table.key):
        return True
    if naming.CREDENTIAL_TABLE.fullmatch(table.normalized_name):
        return True
    is_content = (
        table in user_model.memberships
        or table.find_columns(naming.BODY_COLUMN)
        or any(column.normalized_name in ("title", "subject") for column in table.columns)
    )
    return bool(table.find_columns(naming.SECRET_VALUE_COLUMN, "text", "bytea")) and not is_content
