"""What the text and vector engines share: index management, settings, and listing of keys."""

import re
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from itertools import count
from typing import Any, NamedTuple

from pydantic_core import from_json

from sightline.config.engines import EngineEndpoint
from sightline.config.settings import Limits
from sightline.engines.meilisearch import filtering
from sightline.engines.meilisearch.client import (
    Json,
    MeilisearchError,
    MeilisearchServer,
    Session,
    ignore_missing_index,
)
from sightline.engines.protocols import IndexSchema
from sightline.engines.registry import EngineContext
from sightline.errors import BadConfig

# The primary key, whose name marks the format of an index. No attribute's name ends in "id", so a
# delayed write that creates a deleted index again cannot infer a primary key, and fails.
PRIMARY_KEY = "entry_v3"
MAX_FACET_VALUES = 10_000
_INDEXES_PER_PAGE = 500
# A setting that the server does not report is neither sent nor compared.
_COMMON_SETTINGS: Json = {
    "distinctAttribute": None,
    "faceting": {"maxValuesPerFacet": MAX_FACET_VALUES},
    "facetSearch": False,
    "pagination": {"maxTotalHits": 2**31 - 1},
    # After the cutoff, a search silently returns unsorted hits. The client has its own deadline.
    "searchCutoffMs": 86_400_000,
}


class RemoteIndex(NamedTuple):
    """The index `uid` on `server`, as a reader or a writer uses it."""

    server: MeilisearchServer
    uid: str
    index_schema: IndexSchema
    limits: Limits

    def open_search_session(self) -> AbstractContextManager[Session]:
        return self.server.open_session(self.limits.search_seconds)

    def open_worker_session(self) -> AbstractContextManager[Session]:
        return self.server.open_session(self.limits.worker_seconds)

    def list_keys(self, after: str | None, limit: int) -> list[str]:
        """Return `limit` keys that follow `after`. One entry of each document has `key_hash`."""
        start = -1
        if after is not None:
            start = filtering.compute_key_hash(filtering.compute_key_digest(after))
        query = {"filter": f"key_hash > {start}", "sort": ["key_hash:asc"], "limit": limit}
        with self.open_worker_session() as session:
            [result] = session.run_queries([{"indexUid": self.uid, **query}])
            return [from_json(hit["record"])[0] for hit in result["hits"]]


class MeilisearchStore(ABC):
    is_shared = True
    uid_suffix: str  # distinguishes the text and vector indexes, which have the same name
    min_version: tuple[int, int]

    def __init__(self, endpoint: EngineEndpoint, context: EngineContext) -> None:
        self._server = MeilisearchServer(endpoint.urls[0])
        self._context = context

    @abstractmethod
    def build_settings(self, uid: str, index_schema: IndexSchema) -> Json:
        """Return the subclass's settings for the index `uid`. A list that is a set is sorted."""

    def get_uid(self, name: str) -> str:
        return f"{name}_{self.uid_suffix}"

    def check_server(self) -> None:
        with self._open_read_session() as session:
            try:
                version = session.get_version()["pkgVersion"]
            except MeilisearchError as error:
                if not error.is_authentication_error:
                    raise
                # A key that is limited to some indexes cannot read the version.
                _verify_key(session)
                return
            if tuple(map(int, re.findall(r"\d+", version)[:2])) < self.min_version:
                raise BadConfig(
                    f"Meilisearch at {self._server.url} is v{version}, but indexing "
                    "{} needs v{}.{} or later.".format(self.uid_suffix, *self.min_version),
                    "Upgrade it, or choose another engine.",
                )

    def detect_drift(self, name: str, index_schema: IndexSchema) -> list[str]:
        if not self.has_index(name):
            return []  # The worker rebuilds it.
        with self._open_read_session() as session:
            actual = session.index(self.get_uid(name)).get_settings()
        expected = self._select_settings(name, index_schema, actual)
        return [
            key for key in expected if _restrict(actual.get(key), expected[key]) != expected[key]
        ]

    def create_index(self, name: str, index_schema: IndexSchema) -> None:
        uid = self.get_uid(name)
        with self._open_write_session() as session:
            session.delete_index(uid)  # Tasks run in order, and this one may fail.
            options = {"uid": uid, "primaryKey": PRIMARY_KEY}
            session.wait_for_tasks(session.enqueue_task("indexes", options))
            index = session.index(uid)
            settings = self._select_settings(name, index_schema, index.get_settings())
            session.wait_for_tasks(index.update_settings(settings).task_uid)

    def has_index(self, name: str) -> bool:
        """Return whether the index `name` exists, in the current format."""
        with self._open_read_session() as session, ignore_missing_index():
            return bool(session.get_raw_index(self.get_uid(name))["primaryKey"] == PRIMARY_KEY)
        return False

    def list_indexes(self) -> list[str]:
        suffix = self.get_uid("")
        uids: list[str] = []
        with self._open_read_session() as session:
            for offset in count(0, _INDEXES_PER_PAGE):
                page = session.get_raw_indexes({"offset": offset, "limit": _INDEXES_PER_PAGE})
                uids += [index["uid"] for index in page["results"]]
                if len(page["results"]) < _INDEXES_PER_PAGE:
                    break
        return [uid.removesuffix(suffix) for uid in uids if uid.endswith(suffix)]

    def drop_index(self, name: str) -> None:
        with self._open_write_session() as session, ignore_missing_index():
            session.wait_for_tasks(session.delete_index(self.get_uid(name)).task_uid)

    def get_size_bytes(self, name: str) -> int:
        """Estimate it from the index's share of the entries: the server reports only a total."""
        with self._open_read_session() as session:
            stats = session.get_all_stats()
            counts = {uid: index["numberOfDocuments"] for uid, index in stats["indexes"].items()}
            entry_count = counts.get(self.get_uid(name), 0)
            return int(entry_count and stats["databaseSize"] * entry_count // sum(counts.values()))

    def close(self) -> None:
        self._server.close()

    def _get_index(self, name: str, index_schema: IndexSchema) -> RemoteIndex:
        return RemoteIndex(self._server, self.get_uid(name), index_schema, self._context.limits)

    def _open_read_session(self) -> AbstractContextManager[Session]:
        return self._server.open_session(self._context.limits.search_seconds)

    def _open_write_session(self) -> AbstractContextManager[Session]:
        return self._server.open_session(self._context.limits.worker_seconds)

    def _select_settings(self, name: str, index_schema: IndexSchema, actual: Json) -> Json:
        """Return the settings of the index `name` that a server with `actual` settings has."""
        settings = _COMMON_SETTINGS | self.build_settings(self.get_uid(name), index_schema)
        supported = {key: _restrict(settings[key], actual[key]) for key in settings.keys() & actual}
        # The keys of `embedders` are names, and a server that lacks the setting must reject it.
        return supported | {key: settings[key] for key in settings.keys() & {"embedders"}}


def _verify_key(session: Session) -> None:
    """Raise `BadConfig` if the server rejects the key of `session`."""
    try:
        session.get_raw_indexes({"limit": 1})
    except MeilisearchError as error:
        if error.is_authentication_error:
            raise BadConfig(error.message) from None
        raise


def _restrict(setting: Any, template: Any) -> Any:
    """Return `setting` without the nested keys that `template` lacks."""
    if not isinstance(template, dict) or setting is None:
        return setting
    return {
        key: _restrict(value, template[key])
        for key, value in dict(setting).items()
        if key in template
    }
