"""The official Meilisearch client, with a deadline on every request and a wait for every task."""

import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from pydantic_core import from_json, to_json

from sightline.config.validation import read_api_key
from sightline.deadline import Deadline
from sightline.errors import IndexUnavailable, require_extra

with require_extra("meilisearch"):
    from meilisearch import Client
    from meilisearch._httprequests import HttpRequests
    from meilisearch.index import Index
    from meilisearch.models.task import Task

    from sightline.http_client import HttpStatusError, JsonClient, build_bearer_header

KEY_VARIABLE = "SIGHTLINE_MEILISEARCH_KEY"
_MAX_SEARCH_BYTES = 1_900_000  # v1.5 accepts 2 MB, whatever its payload limit
_MIN_POLL_INTERVAL, _MAX_POLL_INTERVAL = 0.003, 0.05
_AUTHENTICATION_CODES = ("invalid_api_key", "missing_authorization_header")

Json = dict[str, Any]


class MeilisearchError(HttpStatusError, IndexUnavailable):
    """A failed request or task. It reports only the code: the message can quote a document."""

    def __init__(self, url: str, status: int, error: object, default_reason: str) -> None:
        code = str(error.get("code")) if isinstance(error, dict) else ""
        self.reason = code if re.fullmatch("[a-z_]{1,80}", code) else default_reason
        self.is_authentication_error = self.reason in _AUTHENTICATION_CODES
        hint = f" Check {KEY_VARIABLE}." if self.is_authentication_error else ""
        super().__init__(status, f"Meilisearch at {url} returned {self.reason}.{hint}")


@contextmanager
def ignore_missing_index() -> Iterator[None]:
    """Leave the block if Meilisearch itself, and not a proxy, reports that an index is missing."""
    try:
        yield
    except MeilisearchError as error:
        if error.reason != "index_not_found":
            raise


class MeilisearchServer(JsonClient):
    """The connection pool of the server at `url`."""

    service_name = "Meilisearch"
    url_setting = "engine.meilisearch.url"
    error_class = IndexUnavailable

    def __init__(self, url: str) -> None:
        key = read_api_key(KEY_VARIABLE)
        self._headers = {"Accept-Encoding": "identity", **build_bearer_header(key)}
        super().__init__(url)

    @contextmanager
    def open_session(self, timeout: float) -> Iterator["Session"]:
        """Yield a client whose requests must all finish within `timeout` seconds from now."""
        try:
            yield Session(self, Deadline(timeout))
        except (ValueError, LookupError, TypeError):
            raise self._build_malformed_response_error() from None

    def _build_headers(self) -> dict[str, str]:
        return self._headers

    def _build_status_error(self, url: str, status: int, body: bytes) -> MeilisearchError:
        error = None
        with suppress(ValueError):  # A proxy's error page is not JSON.
            error = from_json(body)
        return MeilisearchError(url, status, error, f"status {status}")


class _Transport(HttpRequests):
    """Replaces the client's transport, which connects for each request and has no deadline."""

    def __init__(self, server: MeilisearchServer, deadline: Deadline) -> None:
        self._server = server
        self.deadline = deadline

    def send_request(
        self, http_method: Callable[..., Any], path: str, body: Any = None, *_: Any, **__: Any
    ) -> Any:
        method = http_method.__name__.upper()
        if is_search := path == "multi-search":
            body = {"queries": body["queries"]}  # v1.5 rejects the client's `federation: null`.
        return self._server.send_request(
            method,
            f"/{path}",
            self.deadline,
            lambda content: {**from_json(content)},  # raises TypeError unless it is an object
            body,
            idempotent=is_search or method == "GET",
        )


class Session(Client):
    """A client whose requests share `deadline`. A request that enqueues a task is never retried."""

    def __init__(self, server: MeilisearchServer, deadline: Deadline) -> None:
        super().__init__(server.url)
        self.http = self.task_handler.http = self._transport = _Transport(server, deadline)
        self._timeout = deadline.timeout

    def index(self, uid: str) -> Index:
        index = super().index(uid)
        index.http = self.http
        return index

    def enqueue_task(self, path: str, body: Any) -> int:
        """POST `body` to `path`, and return the uid of the task.

        The client's `create_index` bypasses its transport, and its delete by id is deprecated.
        """
        return int(self.http.post(path, body)["taskUid"])

    def wait_for_tasks(self, *task_uids: int, timeout_factor: float = 1) -> None:
        """Return once every task has succeeded. Raise `MeilisearchError` if one has not.

        The wait has `timeout_factor` times the session's timeout, and each poll that timeout.
        """
        interval, deadline = _MIN_POLL_INTERVAL, Deadline(self._timeout * timeout_factor)

        def fetch_task(task_uid: int) -> Task:
            self._transport.deadline = Deadline(min(self._timeout, deadline.remaining))
            return self.get_task(task_uid)

        for task_uid in task_uids:
            while (task := fetch_task(task_uid)).status in ("enqueued", "processing"):
                time.sleep(interval)
                interval = min(interval * 1.2, _MAX_POLL_INTERVAL)
            if task.status != "succeeded":
                raise MeilisearchError(self.config.url, 200, task.error, "a canceled task")

    def run_queries(self, queries: Iterable[Json]) -> list[Json]:
        """Return the result of each of `queries`, from as few multi-search requests as possible."""
        batches: list[list[Json]] = []
        free_bytes = 0
        for query in queries:
            if (size := len(to_json(query))) > free_bytes:
                batches.append([])
                free_bytes = _MAX_SEARCH_BYTES
            batches[-1].append(query)
            free_bytes -= size
        return [result for batch in batches for result in self.multi_search(batch)["results"]]
