"""Wait for Postgres when a long-running process starts."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

from sightline.errors import DatabaseUnavailable
from sightline.postgres.errors import ConnectionRejected

T = TypeVar("T")

_RETRY_INTERVAL_SECONDS = 0.5

log = logging.getLogger("sightline")


def retry_until_available(operation: Callable[[], T], timeout: float | None = None) -> T:
    """Call `operation` until Postgres is available, for at most `timeout` seconds if given.

    Only the first failure is logged. One that is not retryable is raised immediately.
    """
    deadline = None if timeout is None else time.monotonic() + timeout
    has_logged = False
    while True:
        try:
            return operation()
        except DatabaseUnavailable as error:
            is_expired = deadline is not None and time.monotonic() >= deadline
            if is_expired or isinstance(error, ConnectionRejected):
                raise
            if not has_logged:
                log.warning("waiting for the database: %s", error)
                has_logged = True
        time.sleep(_RETRY_INTERVAL_SECONDS)
