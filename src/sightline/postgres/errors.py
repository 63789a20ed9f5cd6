"""Classify Postgres errors, and translate them to `SightlineError`.

Other packages catch `PostgresError` and call these predicates, and so need no psycopg import.
"""

import re

import psycopg

from sightline.errors import DatabaseUnavailable, NotInstalled, QueryFailed, SightlineError
from sightline.postgres.connection import ConnectError

PostgresError = psycopg.Error

# Cardinality, data, constraint, routine, program-limit and PL/pgSQL errors.
_ROW_ERROR_SQLSTATES = ("21", "22", "23", "2F", "38", "39", "54", "P0")
# Connection failures, insufficient resources and shutdowns.
_UNAVAILABLE_SQLSTATES = ("08", "53", "57P")
_PARAMETER_CONTEXT = re.compile(r"(JSON [^\n]*\n)?[^\n]*\$\d+( = .*)?")
_STANDBY_HINT = (
    "Connect to the primary, or set database.allow_standby = true to search a standby, "
    "which may return rows whose access has been revoked."
)


class ConnectionRejected(DatabaseUnavailable):
    """Not retryable: the password or database name is wrong, or every host is a standby."""


class SurfaceBusy(DatabaseUnavailable):
    """A surface stayed at its limit of concurrent connections. Other surfaces are unaffected."""


class TableLocked(QueryFailed):
    """A statement timed out waiting for a lock."""


class RowEvaluationFailed(QueryFailed):
    """A statement failed with an error that a row's data can have caused."""


class StandbyDetected(Exception):
    """A transaction that requires the primary began on a standby."""


def is_row_error(error: PostgresError) -> bool:
    """Return whether a row's data can have caused `error`, as in a division by zero."""
    return (error.sqlstate or "").startswith(_ROW_ERROR_SQLSTATES)


def is_parameter_error(error: PostgresError) -> bool:
    """Return whether a bound value failed to parse as its type, before the statement ran."""
    return is_row_error(error) and bool(_PARAMETER_CONTEXT.fullmatch(error.diag.context or ""))


def is_data_error(error: PostgresError) -> bool:
    """Return whether `error` is a data exception (SQLSTATE class 22), such as a failed cast."""
    return isinstance(error, psycopg.DataError)


def is_invalid_argument(error: PostgresError) -> bool:
    """Return whether a function rejected an argument, as those in the sightline schema do."""
    return isinstance(error, psycopg.errors.InvalidParameterValue)


def is_query_canceled(error: PostgresError) -> bool:
    """Return whether the statement timed out or was canceled."""
    return isinstance(error, psycopg.errors.QueryCanceled)


def is_lock_timeout(error: PostgresError) -> bool:
    return isinstance(error, psycopg.errors.LockNotAvailable)


def is_lock_conflict(error: PostgresError) -> bool:
    """Return whether `error` is a lock timeout or a deadlock."""
    return is_lock_timeout(error) or isinstance(error, psycopg.errors.DeadlockDetected)


def is_permission_error(error: PostgresError) -> bool:
    return isinstance(error, psycopg.errors.InsufficientPrivilege)


def is_dependency_error(error: PostgresError) -> bool:
    """Return whether a dependent object prevented a DROP."""
    return isinstance(error, psycopg.errors.DependentObjectsStillExist)


def describe_error(error: PostgresError) -> str:
    """Return a description that is safe to log. A row error's message may quote the row's text."""
    if is_row_error(error):
        return f"{type(error).__name__} (SQLSTATE {error.sqlstate})"
    return " ".join((error.diag.message_primary or str(error)).split())


def translate_error(error: PostgresError) -> SightlineError:
    """Return the public error that corresponds to `error`."""
    cause = describe_error(error)
    if isinstance(error, ConnectError):
        error_type = DatabaseUnavailable if error.retryable else ConnectionRejected
        hint = _STANDBY_HINT if error.found_standby else None
        return error_type(f"Postgres is unavailable: {cause}.", hint)
    is_disconnected = error.sqlstate is None and isinstance(error, psycopg.OperationalError)
    if is_disconnected or (error.sqlstate or "").startswith(_UNAVAILABLE_SQLSTATES):
        return DatabaseUnavailable(f"Postgres is unavailable: {cause}.")
    if error.sqlstate in ("42P01", "3F000") and '"sightline' in cause:
        return build_not_installed_error()
    if is_query_canceled(error):
        hint = "limits.search_seconds and limits.worker_seconds set the statement timeouts."
        return QueryFailed(f"a query was stopped: {cause}.", hint)
    if is_lock_timeout(error):
        return TableLocked("a table is locked, perhaps by a migration.", "Try again when it ends.")
    failure_type = RowEvaluationFailed if is_row_error(error) else QueryFailed
    return failure_type(f"a query failed: {cause}.", "Run `sightline check`.")


def build_standby_error(allow_standby: bool, host_error: str | None) -> DatabaseUnavailable:
    """Return the error for a transaction that reached a standby.

    `host_error` is the failure of another host in the URL, which may be the primary.
    """
    message, hint = "the Postgres server is a read-only standby", _STANDBY_HINT
    if allow_standby:
        hint = (
            "database.allow_standby permits only reads. Run this command against the primary; "
            "on a standby, use `serve --no-worker`."
        )
    if host_error is None:
        return ConnectionRejected(f"{message}.", hint)
    cause = " ".join(host_error.split())
    return DatabaseUnavailable(f"{message}, and another host is unavailable: {cause}.", hint)


def build_not_installed_error() -> NotInstalled:
    return NotInstalled("Sightline is not installed in this database.", "Run `sightline install`.")
