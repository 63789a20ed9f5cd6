"""/healthz and /readyz. They need no token, and share no thread or connection with searches."""

import logging
import threading
import time
from collections.abc import Callable

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse

from sightline.app import Sightline
from sightline.errors import SightlineError
from sightline.web import openapi
from sightline.web.errors import NO_STORE_HEADERS, build_problem_response, get_public_message
from sightline.web.thread_pool import ThreadPool

CACHE_SECONDS = 1.0
# With the status routes' threads, these stay below the size of the monitoring connection pool.
_LIVENESS_THREADS = 3
_READINESS_THREADS = 2

log = logging.getLogger("sightline")


def create_health_router(app: Sightline) -> APIRouter:
    """Return a router with the liveness and readiness routes of `app`."""
    router = APIRouter(responses=openapi.describe_errors(503))
    liveness_pool, readiness_pool = ThreadPool(_LIVENESS_THREADS), ThreadPool(_READINESS_THREADS)
    readiness = ReadinessCache(app.check_readiness)

    @router.get("/healthz", name="health")
    async def get_health() -> dict[str, str]:
        """Check that Postgres responds."""
        await liveness_pool.run(app.ping)
        return {"status": "ok"}

    @router.get("/readyz", response_model=dict[str, str])
    async def get_readiness() -> Response:
        """Check that every enabled surface can be searched. The result is cached for a second."""
        if error := await readiness_pool.run(readiness.get_error):
            return build_problem_response(503, error.code, get_public_message(error))
        return JSONResponse({"status": "ok"}, headers=NO_STORE_HEADERS)

    return router


class ReadinessCache:
    """Runs one `check_readiness` at a time, and reuses its result for `CACHE_SECONDS`."""

    def __init__(self, check_readiness: Callable[[], None]) -> None:
        self._check_readiness = check_readiness
        self._lock = threading.Lock()
        self._error: SightlineError | None = None
        self._expires_at: float | None = None

    def get_error(self) -> SightlineError | None:
        """Return the error of the latest check, or None. Run a new check if it has expired."""
        # During a check, other requests get the previous result without blocking.
        if self._lock.acquire(blocking=self._expires_at is None):
            try:
                if self._expires_at is None or time.monotonic() >= self._expires_at:
                    self._refresh_result()
            finally:
                self._lock.release()
        return self._error

    def _refresh_result(self) -> None:
        """Run the check, and log its error if that differs from the previous one."""
        try:
            self._check_readiness()
            self._error = None
        except Exception as error:
            is_expected = isinstance(error, SightlineError)
            if str(error) != str(self._error):
                log.error("not ready: %s", error, exc_info=not is_expected)
            self._error = error if isinstance(error, SightlineError) else SightlineError(str(error))
        self._expires_at = time.monotonic() + CACHE_SECONDS
