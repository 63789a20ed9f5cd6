"""Creates, inspects and deletes indexes in an OpenSearch cluster."""

from collections.abc import Callable

from sightline.config.engines import EngineEndpoint
from sightline.deadline import Deadline
from sightline.engines.opensearch import fields
from sightline.engines.opensearch.checkpoints import create_checkpoints, fetch_commit_sequence
from sightline.engines.opensearch.client import create_client
from sightline.engines.opensearch.reader import OpenSearchReader
from sightline.engines.opensearch.responses import Json, OpenSearchError
from sightline.engines.opensearch.writer import OpenSearchWriter
from sightline.engines.protocols import IndexSchema
from sightline.engines.registry import EngineContext
from sightline.errors import BadConfig, IndexUnavailable

# Increment when the mappings or the terms change: an index with another value is rebuilt.
_FORMAT = 5
_MIN_MAJOR_VERSION = 3
_EXPENSIVE_QUERIES = "search.allow_expensive_queries"


class OpenSearchEngine:
    is_shared = True

    def __init__(self, endpoint: EngineEndpoint, context: EngineContext) -> None:
        self._endpoint = endpoint
        self._limits = context.limits
        self._client = create_client(endpoint.urls)
        self._write_timeout = context.limits.worker_seconds
        # A worker sends several metadata requests in a row between two renewals of its lease.
        self._metadata_timeout = context.limits.worker_seconds / 4

    def check_server(self) -> None:
        try:
            if not _is_supported(self._fetch_metadata(self._client.info).get("version")):
                message = f"engine.opensearch.url is not OpenSearch {_MIN_MAJOR_VERSION} or later."
                raise BadConfig(message)
            layers = self._fetch_metadata(
                self._client.cluster.get_settings, include_defaults=True, flat_settings=True
            )
        except OpenSearchError as error:
            if error.retryable:
                raise
            raise BadConfig(error.message, error.hint or "Check engine.opensearch.") from None
        settings = layers["defaults"] | layers["persistent"] | layers["transient"]
        if settings.get(_EXPENSIVE_QUERIES) == "false":
            message = (
                f"the cluster's {_EXPENSIVE_QUERIES} is false, but prefixes and typos need it."
            )
            raise BadConfig(message)

    def detect_drift(self, name: str, index_schema: IndexSchema) -> list[str]:
        """Ignore the settings that an operator may change, such as the number of replicas."""
        if not (index := self._describe_index(name)) or not _has_current_format(index):
            return []  # The worker rebuilds it.
        expected = _flatten_mappings(fields.build_mappings(index_schema))
        actual = _flatten_mappings(index["mappings"])
        drift = [
            key for key, value in fields.SETTINGS.items() if index["settings"].get(key) != value
        ]
        drift += [
            f"the mapping of {key}"
            for key in expected | actual
            if expected.get(key) != actual.get(key)
        ]
        if index["aliases"].get(alias := fields.get_alias(name)) != {}:
            drift.append(f"the alias {alias}")
        return drift

    def create_index(self, name: str, index_schema: IndexSchema) -> None:
        self.drop_index(name)
        alias, shard_count = fields.get_alias(name), self._endpoint.shards
        initial_settings = {
            "index.number_of_shards": shard_count,
            "index.number_of_replicas": self._endpoint.replicas,
            # Each commit refreshes, so a periodic refresh only exposes finished merges.
            "index.refresh_interval": "5s",
            # A search looks up each of its terms, typos and scopes in every segment.
            "index.merge.policy.segments_per_tier": 3,
        }
        body = {
            "settings": fields.SETTINGS | initial_settings,
            "mappings": {**fields.build_mappings(index_schema), "_meta": {"format": _FORMAT}},
            "aliases": {alias: {}},
        }
        self._client.indices.create(
            index=name, body=body, request_timeout=Deadline(self._write_timeout)
        )
        create_checkpoints(self._client, alias, self._write_timeout, shard_count)

    def list_indexes(self) -> list[str]:
        return sorted(
            self._fetch_metadata(
                self._client.indices.get_settings,
                index="sightline_*",
                name="index.uuid",
                expand_wildcards="all",
            )
        )

    def drop_index(self, name: str) -> None:
        response = _call_unless_missing(
            self._client.indices.delete, self._write_timeout, index=name
        )
        if response is not None and not response.get("acknowledged"):
            raise IndexUnavailable(f"not every node has acknowledged deleting the index {name}.")

    def get_size_bytes(self, name: str) -> int:
        """Include the replicas."""
        stats = _call_unless_missing(
            self._client.indices.stats, self._metadata_timeout, index=name, metric="store,translog"
        )
        if not stats:
            return 0
        return sum(part["size_in_bytes"] for part in stats["_all"]["total"].values())

    def is_index_current(self, name: str, min_commit_sequence: int) -> bool:
        # The cluster manager serves this request, so a partitioned node cannot report a false loss.
        index, alias = self._describe_index(name), fields.get_alias(name)
        if not index or alias not in index["aliases"] or not _has_current_format(index):
            return False
        commit_sequence = fetch_commit_sequence(self._client, alias, self._metadata_timeout)
        return commit_sequence >= min_commit_sequence

    def open_reader(self, name: str, index_schema: IndexSchema) -> OpenSearchReader:
        return OpenSearchReader(self._client, name, index_schema, self._limits)

    def open_writer(self, name: str, index_schema: IndexSchema) -> OpenSearchWriter:
        return OpenSearchWriter(self._client, name, index_schema, self._write_timeout)

    def close(self) -> None:
        self._client.close()

    def _fetch_metadata(self, api: Callable[..., Json], **arguments: object) -> Json:
        return api(**arguments, request_timeout=Deadline(self._metadata_timeout))

    def _describe_index(self, name: str) -> Json | None:
        """Return the settings, mappings and aliases of the index `name`; None if it is missing."""
        response = _call_unless_missing(
            self._client.indices.get, self._metadata_timeout, index=name, flat_settings=True
        )
        if response is not None and name not in response:
            raise IndexUnavailable(f"the server's response does not describe the index {name}.")
        return response and response[name]


def _call_unless_missing(
    api: Callable[..., Json], timeout: float, **arguments: object
) -> Json | None:
    """Return the response of `api`, a request about an index, or None if the index is missing."""
    try:
        return api(**arguments, request_timeout=Deadline(timeout))
    except OpenSearchError as error:
        if error.is_index_missing:
            return None
        raise


def _has_current_format(index: Json) -> bool:
    return bool(index["mappings"].get("_meta", {}).get("format") == _FORMAT)


def _is_supported(version: object) -> bool:
    if not isinstance(version, dict) or version.get("distribution") != "opensearch":
        return False
    return int(version["number"].split(".")[0]) >= _MIN_MAJOR_VERSION


def _flatten_mappings(mappings: Json) -> Json:
    """Return the index-level options and each field's mapping in one dictionary."""
    options = {key: value for key, value in mappings.items() if key not in ("properties", "_meta")}
    return options | dict(mappings.get("properties", {}))
