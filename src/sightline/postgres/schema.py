"""Create, migrate and drop the `sightline` schema.

A migration is a file in migrations/, applied in name order. `drop` and `list_tables` find its
objects by their `CREATE <kind> sightline.<name>` statements. After a structure-only load only the
history and the installation row are seeded again, so no other table may depend on rows that a
migration inserts.
"""

import re
from functools import cache
from importlib.resources import files

from sightline.errors import NotInstalled
from sightline.postgres.errors import PostgresError, build_not_installed_error, is_dependency_error
from sightline.postgres.query_loader import load_queries
from sightline.postgres.transaction import Transaction

# The script of `install --sql` embeds some of these.
SQL = load_queries("schema")
_CREATED_OBJECT = re.compile(
    r"\bCREATE\s+(?:OR\s+REPLACE\s+|UNLOGGED\s+)?([A-Z][A-Z ]*?)\s+(?:IF\s+NOT\s+EXISTS\s+)?"
    r"sightline\.(\w+)(%?)"
)
# The functions of watches and surfaces, which no migration creates.
_GENERATED_FUNCTIONS = r"FUNCTION (capture_\d+|match_[0-9a-f]{16})"


@cache
def _load_migrations() -> tuple[str, ...]:
    directory = files("sightline.postgres") / "migrations"
    scripts = sorted(directory.iterdir(), key=lambda script: script.name)
    return tuple(script.read_text(encoding="utf-8") for script in scripts)


def _find_created_objects() -> list[tuple[str, str, str]]:
    """Return the kind and name of each object, with "%" if a format() specifier ends the name."""
    return _CREATED_OBJECT.findall("\n".join([SQL["create_history"].sql, *_load_migrations()]))


@cache
def list_tables() -> frozenset[str]:
    """Return the unqualified names of the schema's tables, besides those of engines' indexes."""
    return frozenset(name for kind, name, _ in _find_created_objects() if kind == "TABLE")


def get_installed_version(tx: Transaction) -> int:
    """Return the number of applied migrations, which is 0 if Sightline is not installed."""
    return tx.fetch_value(SQL["get_version"]) if tx.fetch_value(SQL["is_installed"]) else 0


def lock_exclusive(tx: Transaction) -> None:
    """Take the advisory lock for changing the schema, the triggers or the list of indexes."""
    tx.execute_script(SQL["lock_exclusive"].sql)


def lock_shared(tx: Transaction) -> None:
    """Take the schema lock in shared mode, so that an install waits for `tx` without deadlock."""
    tx.execute(SQL["lock_shared"])


def is_current(tx: Transaction) -> bool:
    """Return whether every migration is applied and the schema is seeded."""
    return _get_supported_version(tx) == len(_load_migrations()) and _is_seeded(tx)


def is_structure_only(tx: Transaction) -> bool:
    """Return whether the tables exist with no rows, as after a schema-only dump or a TRUNCATE."""
    return get_installed_version(tx) > 0 and not _is_seeded(tx)


def require_current(tx: Transaction) -> None:
    """Raise `NotInstalled` unless the schema is at this program's version and seeded."""
    version, expected_version = _get_supported_version(tx), len(_load_migrations())
    if version == 0:
        raise build_not_installed_error()
    if version < expected_version:
        raise NotInstalled(
            f"the sightline schema is out of date: version {version}, not {expected_version}.",
            "Run `sightline install`.",
        )
    if not _is_seeded(tx):
        raise NotInstalled("the sightline schema has no data.", "Run `sightline sync`.")


def migrate(tx: Transaction) -> bool:
    """Seed a structure-only schema and apply pending migrations. Return whether either ran."""
    version = _get_supported_version(tx)
    if needs_seed := is_structure_only(tx):
        seed(tx)
    if version == 0:
        # CREATE SCHEMA IF NOT EXISTS requires the CREATE privilege even if the schema exists.
        if not tx.fetch_value(SQL["has_namespace"]):
            tx.apply_ddl("CREATE SCHEMA sightline")
        tx.apply_change(SQL["create_history"])
    pending = _load_migrations()[version:]
    for number, script in enumerate(pending, start=version + 1):
        tx.apply_ddl(script)
        tx.apply_change(SQL["record_migration"], version=number)
        tx.apply_ddl(f"ALTER TABLE sightline.migration ALTER version SET DEFAULT {number}")
    return needs_seed or bool(pending)


def seed(tx: Transaction) -> None:
    """Insert the rows that a structure-only schema lacks, and drop its orphaned engine tables."""
    tx.apply_change(SQL["seed_history"], version=get_installed_version(tx))
    tx.apply_ddl(SQL["seed_installation"].sql)
    tx.apply_ddl(SQL["drop_engine_tables"].sql)


def drop(tx: Transaction) -> None:
    """Drop Sightline's objects, and then the schema if it is empty.

    Objects are dropped by name and without CASCADE, because a role named sightline creates its own
    tables in this schema by default.
    """
    tx.execute_script(SQL["delete_indexes"].sql)
    tx.execute_script(SQL["drop_engine_tables"].sql)
    pattern = _build_object_pattern()
    objects = [
        (kind, qualified_name)
        for kind, name, qualified_name in tx.fetch_rows(SQL["list_objects"])
        if pattern.fullmatch(f"{kind} {name}")
    ]
    # One statement for all tables, since their foreign keys may form a cycle.
    tables = ", ".join(name for kind, name in objects if kind == "TABLE")
    others = [f"DROP {kind} IF EXISTS {name}" for kind, name in objects if kind != "TABLE"]
    _run_in_dependency_order(tx, [f"DROP TABLE {tables}", *others])
    if tx.fetch_value(SQL["is_namespace_empty"]):
        tx.execute_script("DROP SCHEMA sightline")


def _build_object_pattern() -> re.Pattern[str]:
    """Return a pattern that matches "<KIND> <name>" for each of Sightline's objects."""
    patterns = [
        kind.replace("DOMAIN", "TYPE") + f" {name}" + ("[a-z]+" if specifier else "")
        for kind, name, specifier in _find_created_objects()
    ]
    return re.compile("|".join([*patterns, _GENERATED_FUNCTIONS]))


def _run_in_dependency_order(tx: Transaction, statements: list[str]) -> None:
    """Retry each DROP in `statements` that a dependent object blocks, until none succeeds."""
    while statements:
        errors = {}
        for statement in statements:
            try:
                with tx.begin_savepoint():
                    tx.execute_script(statement)
            except PostgresError as error:
                if not is_dependency_error(error):
                    raise
                errors[statement] = error
        if len(errors) == len(statements):
            raise errors[statements[0]]
        statements = list(errors)


def _is_seeded(tx: Transaction) -> bool:
    return bool(tx.fetch_value(SQL["is_seeded"]))


def _get_supported_version(tx: Transaction) -> int:
    """Return the installed version, or raise `NotInstalled` if it is newer than this program."""
    version = get_installed_version(tx)
    if version > len(_load_migrations()):
        message = f"the sightline schema is at version {version}, newer than this program."
        raise NotInstalled(message, "Upgrade sightline-search.")
    return version
