"""Writes to one index in bulk. External versions make the server reject a delayed request."""

from collections.abc import Collection
from functools import partial

import orjson

from sightline.deadline import Deadline
from sightline.engines.background_writes import BackgroundWrites
from sightline.engines.opensearch import checkpoints, fields
from sightline.engines.opensearch.client import OpenSearch, encode_ndjson, send_bulk
from sightline.engines.protocols import IndexSchema, TextDocument
from sightline.errors import IndexUnavailable

_MAX_BULK_BYTES = 1_500_000
# The version of this entry counts the bulk requests of all writers.
_INCREMENT_COUNTER = encode_ndjson([{"index": {"_id": "writer"}}, {}])
# `external_gte` accepts an equal version, which is a retry of the same request.
_TARGET = b'{"_id":"%b","version":%d,"version_type":"external_gte"}'
_INDEX_ACTION = b'{"index":' + _TARGET + b"}\n%b\n"
_DELETE_ACTION = b'{"delete":' + _TARGET + b"}\n"
_DELETE_BYTES = 100


class OpenSearchWriter:
    def __init__(
        self, client: OpenSearch, name: str, index_schema: IndexSchema, timeout: float
    ) -> None:
        self._client = client
        self._alias = fields.get_alias(name)
        self._index_schema = index_schema
        self._timeout = timeout
        # Audits must see the writes that an earlier writer sent but never committed.
        client.indices.refresh(index=self._alias, request_timeout=Deadline(timeout))
        self.commit_sequence = checkpoints.fetch_commit_sequence(client, self._alias, timeout)
        if self.commit_sequence < 0:
            raise IndexUnavailable(f"a shard of the index {name} has lost its documents.")
        self.has_uncommitted = False
        self._has_changes = False  # unlike `has_uncommitted`, it includes deletes
        self._queued: dict[str, bytes | None] = {}  # the JSON entry by key; None for a delete
        self._queued_bytes = 0
        self._background_writes = BackgroundWrites()

    def record_trigger_entries(self, keys: Collection[str]) -> None:
        """Do nothing: no trigger writes to this engine."""

    def upsert(self, document: TextDocument) -> None:
        self.has_uncommitted = True
        self._enqueue(document.key, orjson.dumps(fields.build_entry(self._index_schema, document)))

    def delete(self, keys: Collection[str]) -> None:
        for key in keys:
            self._enqueue(key, None)

    def commit(self) -> int:
        if self._has_changes:
            self._flush()
            self._background_writes.finish_writes()
            self.commit_sequence = checkpoints.advance_commit_sequence(
                self._client, self._alias, self._timeout, self.commit_sequence
            )
            self._has_changes = self.has_uncommitted = False
        return self.commit_sequence

    def close(self, optimize: bool) -> None:
        self._queued = {}
        self._background_writes.close()

    def _enqueue(self, key: str, entry: bytes | None) -> None:
        self._queued[key] = entry
        self._queued_bytes += len(entry) if entry else _DELETE_BYTES
        self._has_changes = True
        if self._queued_bytes >= _MAX_BULK_BYTES:
            self._flush()

    def _flush(self) -> None:
        if entries := self._queued:
            self._background_writes.start_write(entries.keys(), partial(self._send, entries))
        self._queued, self._queued_bytes = {}, 0

    def _send(self, entries: dict[str, bytes | None]) -> None:
        """Write `entries` with a version above that of every earlier request, by any writer."""
        [counter] = send_bulk(self._client, self._alias, self._timeout, _INCREMENT_COUNTER)["items"]
        version = counter["index"]["_version"]
        ids = map(str.encode, map(fields.compute_document_id, entries))
        actions = b"".join(
            _INDEX_ACTION % (entry_id, version, entry)
            if entry
            else _DELETE_ACTION % (entry_id, version)
            for entry_id, entry in zip(ids, entries.values(), strict=True)
        )
        response_fields = "errors,items.*.status,items.*.error"
        send_bulk(self._client, self._alias, self._timeout, actions, filter_path=response_fields)
