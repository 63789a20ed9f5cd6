"""Refuses a connection whose search path resolves names to other schemas than at `install`."""

from collections.abc import Iterable

from sightline.config.sql_lexer import tokenize_sql
from sightline.config.surface import IndexDeclaration
from sightline.errors import BadConfig
from sightline.postgres import catalog
from sightline.postgres.surfaces import SurfaceRecord, load_records
from sightline.postgres.transaction import Transaction


def resolve_names(tx: Transaction, declaration: IndexDeclaration) -> dict[str, str]:
    """Return the schema of each unqualified relation or function in `declaration`'s SQL."""
    access = declaration.access
    fragments = [
        *(declaration.table, declaration.source, access.allow, access.version),
        *(access_path.scopes for access_path in access.access_paths),
        *declaration.request_fragments.values(),
        *(sql for watch in declaration.watch for sql in (watch.table, watch.documents)),
    ]
    return catalog.resolve_names(tx, _find_unqualified_names(filter(None, fragments)))


def verify_declaration(
    tx: Transaction, record: SurfaceRecord, declaration: IndexDeclaration, allow_moved: bool = False
) -> None:
    """Raise `BadConfig` if a name in `declaration` resolves to another schema than in `record`.

    With `allow_moved`, a name that no longer exists in its recorded schema is accepted.
    """
    # The short form's table is stored qualified, so a query would not fail if it were not found.
    actual: dict[str, str | None] = dict.fromkeys(
        _find_unqualified_names([declaration.table or ""])
    )
    _compare_schemas(tx, record, actual | resolve_names(tx, declaration), allow_moved)


def verify_surface(tx: Transaction, declaration: IndexDeclaration) -> None:
    """Apply `verify_declaration` to the surface's installed record, if it has one."""
    if record := load_records(tx).get(declaration.name):
        verify_declaration(tx, record, declaration)


def verify_record(tx: Transaction, record: SurfaceRecord) -> None:
    """Raise `BadConfig` if a name in the installed declaration resolves to another schema."""
    if record.enabled:
        _compare_schemas(
            tx,
            record,
            {**catalog.resolve_names(tx, set(record.unqualified_names))},
            allow_moved=False,
        )


def _compare_schemas(
    tx: Transaction, record: SurfaceRecord, actual: dict[str, str | None], allow_moved: bool
) -> None:
    """Raise `BadConfig` if a schema in `actual`, which is keyed by name, differs from
    `record`'s.
    """
    for name, schema in actual.items():
        expected = record.schema_by_name.get(name, schema)
        if expected == schema:
            continue
        if allow_moved and not (expected and catalog.has_object(tx, expected, name)):
            continue
        found = f"{schema}.{name}" if schema else f"no {name}"
        raise BadConfig(
            f"surface.{record.name} was installed for {expected}.{name}, "
            f"but this connection's search_path finds {found}.",
            f"Connect with {expected} first in search_path. To search another schema, declare a "
            "surface of its own with schema-qualified names.",
        )


def _find_unqualified_names(fragments: Iterable[str]) -> set[str]:
    """Return the identifiers in `fragments` that are not part of a dotted name."""
    names = set()
    for sql in fragments:
        tokens = ["", *(token for token, _, _ in tokenize_sql(sql)), ""]
        for before, token, after in zip(tokens, tokens[1:], tokens[2:], strict=False):
            if token.startswith('"') and "." not in (before, after):
                names.add(token[1:-1].replace('""', '"'))
    return names
