"""Runs an install or an uninstall under the schema lock, and retries it after a lock timeout."""

import time
from collections.abc import Callable
from typing import TypeVar

from sightline.errors import QueryFailed
from sightline.postgres import schema, triggers
from sightline.postgres.database import Database
from sightline.postgres.errors import (
    PostgresError,
    describe_error,
    is_dependency_error,
    is_lock_conflict,
    is_permission_error,
)
from sightline.postgres.transaction import Transaction

_MAX_LOCK_ATTEMPTS = 10
_RETRY_DELAY_SECONDS = 0.5

T = TypeVar("T")


def run_with_schema_lock(
    database: Database, tables: list[str], operation: Callable[[Transaction], T]
) -> T:
    """Run `operation` in one transaction that holds the schema lock, and return its result.

    Each retry first cancels autovacuum on `tables` and on the tables that already have triggers.
    """
    for attempt in range(_MAX_LOCK_ATTEMPTS):
        with database.begin_write() as tx:
            try:
                with tx.begin_savepoint():
                    if attempt:
                        triggers.cancel_autovacuum(tx, tables)
                    schema.lock_exclusive(tx)
                    return operation(tx)
            except PostgresError as error:
                if is_permission_error(error):
                    hint = "Run `sightline install` as the owner of the tables."
                    message = f"{describe_error(error)}."
                    raise QueryFailed(message, f"Nothing was changed. {hint}") from None
                if is_dependency_error(error):
                    hint = "Nothing was changed. Drop the dependent object first."
                    raise QueryFailed(f"{error.diag.message_detail}.", hint) from None
                if not is_lock_conflict(error):
                    raise
        time.sleep(_RETRY_DELAY_SECONDS)
    raise QueryFailed(
        "a long transaction holds a lock on a watched table.",
        "Nothing was changed, and it is safe to run this again. pg_stat_activity shows the holder.",
    )
