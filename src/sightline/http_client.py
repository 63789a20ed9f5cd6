"""The HTTP client of model servers, Chroma and Meilisearch: deadlines, retries and errors.

The retry policy, always within the caller's deadline:

    connection error, or a retryable status                 back off and retry
    timeout, malformed response, or another error status    fail

A backoff lasts at least as long as the response's `Retry-After`. If that is too long to wait, the
request fails, and the error has it as `retry_after`.

An error names the service, its base URL and the status. It never includes a path, a header or a
body, which can contain a document, a query or a key. Nothing is logged here.
"""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from typing import Any, ClassVar, TypeVar

import httpx
from pydantic_core import to_json

from sightline.deadline import Deadline
from sightline.errors import BadConfig, SightlineError
from sightline.retry_policy import RETRY_DELAYS, RETRYABLE_STATUSES

T = TypeVar("T")

# A larger `Retry-After` is reduced to this, so that one wrong header cannot suspend a job for days.
_MAX_RETRY_AFTER = 3600.0
_SECONDS = re.compile(r"[0-9]+(\.[0-9]+)?")


class HttpStatusError(SightlineError):
    """An error response. A subclass also inherits its service's error class, for the `code`."""

    def __init__(self, status: int, message: str, hint: str | None = None) -> None:
        super().__init__(message, hint)
        self.status = status
        self.retryable = status in RETRYABLE_STATUSES


def build_bearer_header(api_key: str) -> dict[str, str]:
    """Return the Authorization header for `api_key`, or no header if it is empty."""
    return {"Authorization": f"Bearer {api_key}"} if api_key else {}


def parse_retry_after(header: str) -> float:
    """Return the seconds in a `Retry-After` `header`, a number or a date; 0 if it is neither."""
    seconds = 0.0
    if _SECONDS.fullmatch(header):
        seconds = float(header)
    elif date := parsedate_tz(header):
        with suppress(ValueError, OverflowError):  # a year out of range
            seconds = mktime_tz(date) - time.time()
    return min(max(seconds, 0), _MAX_RETRY_AFTER)


class JsonClient(ABC):
    """A thread-safe client for the server at `url`.

    A subclass describes one service, with the class attributes and `_build_status_error`.
    """

    service_name: ClassVar[str]  # the subject of error messages
    url_setting: ClassVar[str]  # the setting that holds `url`
    error_class: ClassVar[type[SightlineError]]
    timeout_error_class: ClassVar[type[SightlineError] | None] = None  # default: `error_class`
    connect_timeout: ClassVar[float] = 1.0
    retry_delays: Sequence[float] = RETRY_DELAYS
    rate_limit_delays: ClassVar[Sequence[float]] = RETRY_DELAYS  # the backoff for status 429
    max_awaited_retry_after: ClassVar[float] = 1.0
    max_response_bytes: ClassVar[int | None] = None

    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")
        try:
            self._http = httpx.Client()
        except OSError:
            raise BadConfig("SSL_CERT_FILE does not name a file of certificates.") from None

    def close(self) -> None:
        self._http.close()

    def send_request(
        self,
        method: str,
        path: str,
        deadline: Deadline,
        parse: Callable[[bytes], T],
        body: object = None,
        *,
        files: Mapping[str, Any] | None = None,
        idempotent: bool = True,
    ) -> T:
        """Send a request to `path`, which begins with a slash, and return `parse(response body)`.

        `body` is serialized as JSON, unless it is bytes. `files` is sent instead as a multipart
        form. A request that is not `idempotent` is sent once. `parse` reports a malformed response
        with `ValueError`, `LookupError` or `TypeError`, and a failure that a successful response
        describes with `HttpStatusError`.
        """
        headers = self._build_headers()
        content = body if body is None or isinstance(body, bytes) else to_json(body)
        if content is not None:
            headers = {"Content-Type": "application/json", **headers}
        request = {"headers": headers, "content": content, "files": files}
        retry_index = 0
        while True:
            if deadline.is_expired:
                raise self._build_timeout_error()
            delays: Sequence[float] = ()
            try:
                return parse(self._fetch_body(method, path, deadline, request))
            except HttpStatusError as error:
                if not error.retryable:
                    raise
                failure: SightlineError = error
                delays = self.rate_limit_delays if error.status == 429 else self.retry_delays
            except (httpx.TimeoutException, TimeoutError):
                failure = self._build_timeout_error()
            except (httpx.HTTPError, httpx.InvalidURL) as error:
                # Only a ConnectError predates the request, so only its text cannot quote it.
                cause = error if isinstance(error, httpx.ConnectError) else type(error).__name__
                message = f"cannot reach {self.service_name} at {self.url} ({cause})."
                failure, delays = self.error_class(message), self.retry_delays
            except (ValueError, LookupError, TypeError):
                failure = self._build_malformed_response_error()
            if not idempotent or retry_index >= len(delays):
                raise failure
            delay = max(delays[retry_index], failure.retry_after)
            if delay >= deadline.remaining or failure.retry_after > self.max_awaited_retry_after:
                raise failure
            time.sleep(delay)
            retry_index += 1

    def _build_headers(self) -> dict[str, str]:
        """Return the service's own headers, such as its key. Called for each request."""
        return {}

    @abstractmethod
    def _build_status_error(self, url: str, status: int, body: bytes) -> HttpStatusError:
        """Return the error for a `status` outside 2xx. Its message must not quote `body`."""

    def _build_malformed_response_error(self) -> SightlineError:
        message = f"{self.service_name} at {self.url} returned a malformed response."
        return self.error_class(message, f"Check {self.url_setting}.")

    def _build_timeout_error(self) -> SightlineError:
        error_class = self.timeout_error_class or self.error_class
        return error_class(f"the request to {self.service_name} at {self.url} timed out.")

    def _fetch_body(
        self, method: str, path: str, deadline: Deadline, request: Mapping[str, Any]
    ) -> bytes:
        """Send `request` once, and return the body of a 2xx response."""
        # A timeout of 0 would make the socket non-blocking, and fail as a connection error.
        remaining = max(deadline.remaining, 0.001)
        timeout = httpx.Timeout(remaining, connect=min(remaining, self.connect_timeout))
        body = bytearray()
        with self._http.stream(method, self.url + path, timeout=timeout, **request) as response:
            for chunk in response.iter_bytes():
                if deadline.is_expired:  # httpx restarts its own timeout at each read
                    raise TimeoutError
                body += chunk
                if self.max_response_bytes and len(body) > self.max_response_bytes:
                    raise self.error_class(
                        f"{self.service_name} at {self.url} returned a response of more than "
                        f"{self.max_response_bytes:,} bytes."
                    )
        if not response.is_success:
            error = self._build_status_error(self.url, response.status_code, bytes(body))
            error.retry_after = parse_retry_after(response.headers.get("Retry-After", ""))
            raise error
        return bytes(body)
