"""Builds the PL/pgSQL block that `install --sql` prints: guards, and the logged changes."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

from sightline.postgres import schema
from sightline.postgres.query_loader import load_queries
from sightline.postgres.statement import ChangeLog, Statement, quote_literal
from sightline.postgres.transaction import Transaction

_SQL = load_queries("install_script")
_RAISE_STATE_MISMATCH = (
    "RAISE 'Sightline is not in the state that this script was printed for' USING HINT = "
    "'It has been run already, or an earlier one has not. Print one against this database.';"
)


@contextmanager
def use_change_log(tx: Transaction, change_log: ChangeLog | None) -> Iterator[None]:
    """Log the block's `apply_change` and `apply_ddl` calls in `change_log`; if None, log none."""
    previous, tx.change_log = tx.change_log, change_log
    try:
        yield
    finally:
        tx.change_log = previous


def build_execute_steps(change_log: ChangeLog) -> list[str]:
    """Return one EXECUTE step for each statement in `change_log`."""
    return [_build_execute_step(sql) for sql in change_log.statements]


def build_schema_steps(tx: Transaction) -> list[str]:
    """Return the steps that take the schema lock and require this database's schema version."""
    steps = [
        _build_execute_step(schema.SQL["lock_exclusive"].sql),
        _build_guard_step(tx, schema.SQL["is_installed"]),
    ]
    if schema.get_installed_version(tx):
        steps.append(_build_guard_step(tx, schema.SQL["get_version"]))
        if not schema.is_structure_only(tx):
            steps.append(_build_seed_step(tx))
    return steps


def build_state_guard_step(tx: Transaction) -> str:
    """Return a step that requires the watches and enabled surfaces that this database has."""
    return _build_guard_step(tx, _SQL["hash_installed_state"])


def restart_sequences(tx: Transaction) -> list[str]:
    """Restart each id sequence at its next value, which makes its increments transactional.

    Return the steps that restart the watch sequence in the target database too, because trigger
    and function names contain watch ids.
    """
    steps = []
    for sql, is_watch_sequence in tx.fetch_rows(_SQL["build_sequence_restarts"]):
        tx.execute_script(sql)
        if is_watch_sequence:
            steps.append(_build_execute_step(sql))
    return steps


def format_block(steps: list[str]) -> str:
    """Return one DO statement that runs `steps` and then restores the caller's lock_timeout."""
    parts = [
        "DECLARE\n    previous_lock_timeout text := current_setting('lock_timeout');\nBEGIN",
        *steps,
        "PERFORM set_config('lock_timeout', previous_lock_timeout, true);\nEND",
    ]
    body = "\n\n".join(parts)
    return f"DO {_quote_with_dollars(body, 'sightline')};\n"


def _build_seed_step(tx: Transaction) -> str:
    """Return a step that inserts this database's installed rows into a structure-only load."""
    change_log = ChangeLog()
    with tx.begin_savepoint(keep=False), use_change_log(tx, change_log):
        schema.seed(tx)
    for (sql,) in tx.fetch_rows(_SQL["build_row_inserts"]):
        change_log.add_sql(sql)
    return "\n".join(
        [
            f"IF NOT ({schema.SQL['is_seeded'].sql.strip()}) THEN",
            _build_guard_step(tx, _SQL["list_watch_functions"]),
            *build_execute_steps(change_log),
            "END IF;",
        ]
    )


def _build_guard_step(tx: Transaction, query: Statement) -> str:
    """Return a step that aborts the script unless `query` has the value that it has in `tx`."""
    expected = quote_literal(tx.fetch_value(query))
    return f"IF ({query.sql.strip()}) <> {expected} THEN\n    {_RAISE_STATE_MISMATCH}\nEND IF;"


def _build_execute_step(sql: str) -> str:
    return f"EXECUTE {_quote_with_dollars(sql.strip(), 'sql')};"


def _quote_with_dollars(text: str, tag_prefix: str) -> str:
    """Return `text` dollar-quoted with a tag that does not occur in it."""
    tags = (f"${tag_prefix}{suffix or ''}$" for suffix in count())
    tag = next(tag for tag in tags if tag not in text)
    return f"{tag}\n{text}\n{tag}"
