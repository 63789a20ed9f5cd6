"""Define, move and drop the functions that the triggers call.

A function is in the schema of its table, so that a dump of that schema can be restored. It is in
`sightline` if its owner may not create objects there, and while the table does not exist.
"""

from typing import NamedTuple

from sightline.config.sql_lexer import tokenize_sql
from sightline.postgres.query_loader import load_queries
from sightline.postgres.transaction import Transaction

_SQL = load_queries("trigger_functions")
_SINGLE_ROW_SUBQUERIES = {"old_rows": "(SELECT OLD.*)", "new_rows": "(SELECT NEW.*)"}


class TriggerFunction(NamedTuple):
    """A watch's function: its recorded definition, and its state in the catalog."""

    watch_id: int
    tag: str  # the watch's id and a digest of its definition
    recorded_body: str | None  # None until `install` has defined it
    recorded_search_path: str | None
    oid: int | None  # None if it does not exist
    schema: str | None
    is_valid: bool  # it has the recorded body, and its guard passes
    owner_can_write: bool  # to the outbox
    is_public: bool  # any role may execute it, as after a restore with --no-privileges

    @property
    def signature(self) -> str:
        return f"{self.schema or 'sightline'}.sightline_capture_{self.tag}()"


def find_function(tx: Transaction, watch_id: int) -> TriggerFunction:
    return TriggerFunction(*tx.fetch_rows(_SQL["find_function"], watch_id=watch_id)[0])


def define_function(
    tx: Transaction, function: TriggerFunction, body: str, *, runs_source: bool
) -> TriggerFunction:
    """Create or replace `function` with `body`, and record that definition.

    `runs_source` means that `body` contains a surface's `source`, and needs the search path.
    """
    search_path = tx.fetch_value(_SQL["get_search_path"], runs_source=runs_source)
    function = function._replace(recorded_body=body, recorded_search_path=search_path)
    function = restore_function(tx, function)
    tx.apply_change(
        _SQL["record_definition"],
        watch_id=function.watch_id,
        signature=function.signature,
        search_path=search_path,
    )
    return function


def restore_function(tx: Transaction, function: TriggerFunction) -> TriggerFunction:
    """Create or replace `function` from its recorded definition, and return it with its OID."""
    if not function.owner_can_write:
        tx.apply_ddl(f"ALTER FUNCTION {function.signature} OWNER TO CURRENT_USER")
    ddl = tx.fetch_value(
        _SQL["build_function_ddl"],
        signature=function.signature,
        body=function.recorded_body,
        search_path=function.recorded_search_path,
        tag=function.tag,
    )
    tx.apply_ddl(ddl)
    oid = tx.fetch_value(_SQL["get_function_oid"], signature=function.signature)
    return function._replace(oid=oid)


def relocate_functions(tx: Transaction, *, include_unused: bool = False) -> None:
    """Move each function out of a schema that its table has left, or into its table's schema.

    A function that no trigger calls is moved only with `include_unused`.
    """
    if has_misplaced_functions(tx, include_unused=include_unused):
        # The functions may belong to this role, or to the role that ran `install`.
        tx.apply_ddl(
            f"SELECT sightline.relocate_functions({include_unused}), "
            f"sightline.relocate_functions_as_owner({include_unused})"
        )


def has_misplaced_functions(tx: Transaction, *, include_unused: bool) -> bool:
    """Return whether `relocate_functions` has a function to move."""
    return bool(tx.fetch_value(_SQL["has_misplaced_functions"], include_unused=include_unused))


def list_stale_functions(tx: Transaction) -> list[str]:
    """Return the signatures of the functions that no watch needs and this role may drop."""
    return [signature for (signature,) in tx.fetch_rows(_SQL["list_stale_functions"])]


def drop_functions(tx: Transaction, signatures: list[str]) -> None:
    """Drop the functions and their triggers, even on tables that this role does not own."""
    if signatures:
        ddl = f"DROP FUNCTION IF EXISTS {', '.join(signatures)} CASCADE"
        tx.apply_ddl(ddl, locks_application_table=True)


def drop_watch_functions(tx: Transaction, watch_id: int) -> None:
    """Drop every copy of the watch's function, its marker function and its triggers."""
    watch_tag = find_function(tx, watch_id).tag
    functions = tx.fetch_rows(_SQL["list_functions"])
    drop_functions(tx, [signature for signature, tag in functions if tag == watch_tag])


def drop_all_functions(tx: Transaction) -> None:
    """Drop every watch's functions, including those restored without the sightline schema."""
    drop_functions(tx, [signature for signature, _ in tx.fetch_rows(_SQL["list_functions"])])


def convert_for_row_triggers(block: str) -> str:
    """Return the PL/pgSQL `block` in a form that also runs in logical replication's row trigger.

    There a one-row subquery replaces each transition table, so `block` must give it an alias.
    """
    row_block = block
    for _, start, end in reversed(tokenize_sql(block)):
        if subquery := _SINGLE_ROW_SUBQUERIES.get(block[start:end]):
            row_block = row_block[:start] + subquery + row_block[end:]
    return f"    IF TG_LEVEL = 'ROW' THEN\n{row_block}\n    ELSE\n{block}\n    END IF;\n"
