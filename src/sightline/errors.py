"""The errors of the library, the command line and the HTTP API. See docs/reference/errors.md."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class SightlineError(Exception):
    """The base class of every error that Sightline raises.

    Attributes:
        code: A stable identifier, such as "bad_config".
        message: What failed.
        hint: How to fix it, if known.
        retry_after: The seconds that a server asked to wait before the next request, or 0.

    Example:
        try:
            app.search("mount", actor=1)
        except SightlineError as error:
            print(error.code, error.message, error.hint)
    """

    code = "error"

    def __init__(self, message: str, hint: str | None = None, retry_after: float = 0) -> None:
        super().__init__(f"{message} {hint}" if hint else message)
        self.message = message
        self.hint = hint
        self.retry_after = retry_after

    def to_json(self) -> dict[str, str | None]:
        """Return `code`, `message` and `hint`, as the command line prints them under --json."""
        return {"code": self.code, "message": self.message, "hint": self.hint}


class BadConfig(SightlineError):
    """A declaration, setting or file is invalid, or does not match the database."""

    code = "bad_config"


class BadRequest(SightlineError):
    """A parameter or cursor is invalid, or exceeds a limit."""

    code = "bad_request"


class BadDictionary(SightlineError):
    """A synonym file is unreadable or malformed, or exceeds a limit."""

    code = "bad_dictionary"


class BadToken(SightlineError):
    """The token is missing, expired or invalid."""

    code = "bad_token"


class Forbidden(SightlineError):
    """The token is valid, but does not permit this operation."""

    code = "forbidden"


class NotFound(SightlineError):
    """The resource does not exist, or this user may not read it."""

    code = "not_found"


class Conflict(SightlineError):
    """A dictionary's current version is not the `expected_version` of a change."""

    code = "conflict"


class RateLimited(SightlineError):
    """The user has exceeded a limit on the rate or the concurrency of requests."""

    code = "rate_limited"


class NotInstalled(SightlineError):
    """The sightline schema is missing, or its version differs from the program's."""

    code = "not_installed"


class DatabaseUnavailable(SightlineError):
    """Postgres is unreachable or is a standby, or no connection became available in time."""

    code = "database_unavailable"


class QueryFailed(SightlineError):
    """A query, possibly an access rule, failed or timed out."""

    code = "query_failed"


class IndexUnavailable(SightlineError):
    """An index is missing or unusable, or its engine failed."""

    code = "index_unavailable"


class ServiceUnavailable(SightlineError):
    """A model server, a model hub or the virus scanner failed."""

    code = "service_unavailable"


class KeysUnavailable(SightlineError):
    """`auth.jwks_url` returned no keys."""

    code = "keys_unavailable"


class SyncFailed(SightlineError):
    """A job fails repeatedly, or the indexes are in another directory."""

    code = "sync_failed"


class RebuildFailed(SightlineError):
    """A new index version failed validation. The previous one is still serving."""

    code = "rebuild_failed"


class ServerStopped(SightlineError):
    """`serve --processes` stopped because of a failure in one of its processes."""

    code = "server_stopped"


def suggest_name(name: str, valid_names: Iterable[str]) -> str:
    """Return a hint with the closest of `valid_names` to `name`, or all of them if none is
    close.
    """
    names_by_lowercase = {candidate.lower(): candidate for candidate in valid_names}
    if matches := get_close_matches(name.lower()[:100], names_by_lowercase, n=1):
        return f"Did you mean {names_by_lowercase[matches[0]]!r}?"
    return (
        f"Valid: {', '.join(names_by_lowercase.values())}."
        if names_by_lowercase
        else "There are none."
    )


def quote_value(value: object) -> str:
    """Return the repr of untrusted `value`, truncated to 80 characters, for an error message."""
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


@contextmanager
def require_extra(name: str) -> Iterator[None]:
    """Convert an ImportError in the block to a `BadConfig` that names the package extra `name`."""
    try:
        yield
    except ImportError as error:
        hint = f'Run: pip install "sightline-search[{name}]"'
        raise BadConfig(
            f"the module {error.name} is missing; the {name!r} extra installs it.", hint
        ) from None
