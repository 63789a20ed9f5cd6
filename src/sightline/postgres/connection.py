"""Parse a database URL, connect to the primary among its hosts, and classify failures."""

import errno
import os
import re
import time
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import psycopg
from psycopg import pq
from psycopg.conninfo import conninfo_attempts, conninfo_to_dict, make_conninfo

from sightline.errors import BadConfig
from sightline.postgres.pipeline import Pipeline

# libpq exposes no SQLSTATE for a failed connection attempt, only the message.
_TRANSIENT_ERRNOS = (
    errno.ECONNREFUSED,
    errno.ECONNRESET,
    errno.EHOSTUNREACH,
    errno.ENETUNREACH,
    errno.ETIMEDOUT,
    errno.EADDRNOTAVAIL,
)
_TRANSIENT_MESSAGES = (
    *map(os.strerror, _TRANSIENT_ERRNOS),
    # libpq and psycopg
    "Is the server running",
    "timeout expired",
    "closed the connection",
    "closed unexpectedly",
    "EOF detected",
    # Postgres
    "the database system is",
    "too many clients",
    "too many connections",
    "remaining connection slots",
    # PgBouncer
    "server login has been failing",
    "cannot connect to server",
    "no more connections allowed",
    "client_login_timeout",
    "query_wait_timeout",
)
_TRANSIENT_FAILURE = re.compile("|".join(map(re.escape, _TRANSIENT_MESSAGES)))
# What libpq reports for a standby when the URL's target_session_attrs excludes one.
_STANDBY_EXCLUDED = re.compile("server is in hot standby mode|session is read-only")
_SECRET_PARAMETER = re.compile("password|secret|scram")


class ConnectError(psycopg.OperationalError):
    """No host accepted the connection."""

    retryable = True
    found_standby = False


class ServerConnection(psycopg.Connection[tuple[Any, ...]]):
    """A connection that records what kind of server it reached."""

    is_direct = False  # not through a pooler
    connected_to_standby = False
    opened_at = 0.0  # time.monotonic()
    # Set on a standby connection if another host, possibly the primary, is temporarily down.
    host_error: str | None = None
    session_settings: Mapping[str, str] | None = None  # the last that the pool applied

    @classmethod
    def connect(cls, conninfo: str = "", **options: Any) -> Self:
        """Return a connection to the first primary, or to the first standby if there is none.

        target_session_attrs=primary is not used: it relies on a startup parameter that PgBouncer
        caches across a promotion. A URL that sets the option keeps libpq's host selection.
        """
        selection = options.get("target_session_attrs") or os.environ.get("PGTARGETSESSIONATTRS")
        standby: Self | None = None
        failures: list[tuple[psycopg.Error, bool]] = []
        for attempt in conninfo_attempts(options):
            try:
                connection = cls._connect_host(conninfo, attempt)
            except psycopg.OperationalError as error:
                failures.append((error, _is_transient(error, attempt)))
                continue
            if not connection.connected_to_standby or selection not in (None, "any"):
                if standby:
                    standby.close()
                return connection
            if standby:
                connection.close()
            standby = standby or connection
        if standby is None:
            raise _combine_failures(failures)
        standby.host_error = next((str(error) for error, transient in failures if transient), None)
        return standby

    @classmethod
    def _connect_host(cls, conninfo: str, options: dict[str, Any]) -> Self:
        connection = super().connect(conninfo, **options)
        try:
            query = "SELECT pg_backend_pid(), pg_is_in_recovery()"
            [(backend_pid, connection.connected_to_standby)] = connection.execute(query).fetchall()
        except BaseException:
            connection.close()
            raise
        connection.opened_at = time.monotonic()
        # A pooler reports its own process id in the startup message.
        connection.is_direct = backend_pid == connection.info.backend_pid
        return connection

    @cached_property
    def statement_pipeline(self) -> Pipeline:
        return Pipeline(self)

    def is_direct_standby(self) -> bool:
        """Return whether a direct connection is to a standby.

        This needs no round trip: a backend reports its promotion, and a demotion terminates it.
        """
        return self.connected_to_standby and self.info.parameter_status("in_hot_standby") != "off"


def parse_url(url: str) -> dict[str, Any]:
    """Return the libpq parameters in `url`, or raise `BadConfig` if it is malformed."""
    try:
        return conninfo_to_dict(url)
    except psycopg.Error:
        # libpq's own message would repeat the password.
        hint = "Write postgresql://user:password@host/database."
        raise BadConfig("the database URL is malformed.", hint) from None


def strip_secrets(url: str) -> str:
    """Return `url` without its passwords and keys. One that has none is returned unchanged."""
    parameters = parse_url(url)
    public = {key: value for key, value in parameters.items() if not _SECRET_PARAMETER.search(key)}
    return url if public == parameters else make_conninfo("", **public)


def get_address(parameters: Mapping[str, object]) -> str:
    """Return a text that identifies the database in `parameters`, whichever host is reached.

    Digests of it are stored as the installation's fingerprints.
    """

    def get_value(name: str, variable: str) -> str:
        return str(parameters.get(name) or os.environ.get(variable, ""))

    # Some poolers route by a suffix of the user name, as in postgres.tenant.
    tenant = re.split("[.@]", get_value("user", "PGUSER"))[1:]
    names = ("host", "hostaddr", "service", "options")
    values = [get_value(name, f"PG{name.upper()}") for name in names]
    return repr(
        [*values, get_value("port", "PGPORT") or "5432", get_value("dbname", "PGDATABASE"), tenant]
    )


def _is_transient(error: psycopg.Error, options: dict[str, Any]) -> bool:
    """Return whether retrying the connection attempt with `options` may succeed."""
    if error.sqlstate or _TRANSIENT_FAILURE.search(str(error)):
        return True
    # The server's message may be localized; PQping reads the SQLSTATE of "starting up".
    parameters = {key: value for key, value in options.items() if key != "autocommit"}
    return pq.PGconn.ping(make_conninfo(**parameters).encode()) == pq.Ping.REJECT


def _combine_failures(failures: list[tuple[psycopg.Error, bool]]) -> ConnectError:
    """Return one error for the hosts' `failures`, each an error and whether it is transient."""
    combined = ConnectError("; ".join(dict.fromkeys(str(error) for error, _ in failures)))
    transient = [flag for error, flag in failures if not _STANDBY_EXCLUDED.search(str(error))]
    combined.found_standby = len(transient) < len(failures)
    combined.retryable = bool(transient) and all(transient)
    return combined
