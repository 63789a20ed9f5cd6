"""The HTTP client for a Chroma server, and for one of its collections."""

from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import BaseModel

from sightline.config.validation import read_api_key
from sightline.deadline import Deadline
from sightline.errors import IndexUnavailable, require_extra

with require_extra("chromadb"):
    from sightline.http_client import HttpStatusError, JsonClient, build_bearer_header

T = TypeVar("T")

KEY_VARIABLE = "SIGHTLINE_CHROMADB_KEY"
API_PATH = "/api/v2"
COLLECTIONS_PATH = f"{API_PATH}/tenants/default_tenant/databases/default_database/collections"
_WRITE_ACTIONS = ("upsert", "delete")


class ChromaStatusError(HttpStatusError, IndexUnavailable):
    """An error response. The message omits `body`, which may quote the request."""

    def __init__(self, url: str, status: int, body: bytes) -> None:
        # A 404 from a proxy or a wrong path must not be mistaken for a lost index.
        self.is_collection_missing = status == 404 and b'"NotFoundError"' in body
        hint = "Check the Chroma server's log."
        if self.is_collection_missing:
            hint = "The collection does not exist. `sightline sync` rebuilds a lost index."
        elif status in (401, 403):
            hint = f"Check {KEY_VARIABLE}."
        super().__init__(status, f"Chroma at {url} returned status {status}.", hint)


class ChromaClient(JsonClient):
    """The client for the server at `url`.

    Reads are retried, which is routine: a query that overlaps a delete returns 500.
    """

    service_name = "Chroma"
    url_setting = "engine.chromadb.url"
    error_class = IndexUnavailable
    connect_timeout = 3

    def _build_headers(self) -> dict[str, str]:
        """Send the key in both headers that a proxy may check. Chroma itself checks neither."""
        key = read_api_key(KEY_VARIABLE)
        return {"X-Chroma-Token": key, **build_bearer_header(key)} if key else {}

    def _build_status_error(self, url: str, status: int, body: bytes) -> HttpStatusError:
        return ChromaStatusError(url, status, body)


class CollectionInfo(BaseModel):
    id: str
    name: str
    dimension: int | None = None  # None until the first vector is written
    configuration_json: dict[str, Any]


class ChromaCollection:
    """Sends requests to the collection `name`, and caches its id until it is recreated."""

    def __init__(self, client: ChromaClient, name: str) -> None:
        self._client = client
        self._name = name
        self._id: str | None = None

    def fetch_info(self, deadline: Deadline) -> CollectionInfo:
        path = f"{COLLECTIONS_PATH}/{self._name}"
        info = self._client.send_request("GET", path, deadline, CollectionInfo.model_validate_json)
        self._id = info.id
        return info

    def count_records(self, deadline: Deadline) -> int:
        return self.send_request("count", deadline, int)

    def send_request(
        self, action: str, deadline: Deadline, parse: Callable[[bytes], T], body: object = None
    ) -> T:
        """POST `body` to the collection's endpoint `action`, or GET it if there is no body.

        A write is sent once: a delayed first attempt could otherwise undo a later write.
        """
        path = f"{COLLECTIONS_PATH}/{self._id or self.fetch_info(deadline).id}/{action}"
        method = "GET" if body is None else "POST"
        try:
            return self._client.send_request(
                method, path, deadline, parse, body, idempotent=action not in _WRITE_ACTIONS
            )
        except ChromaStatusError as error:
            if error.is_collection_missing:
                self._id = None
            raise
