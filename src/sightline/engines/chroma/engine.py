"""The Chroma adapter: the engine, and the reader and writer of one collection."""

from base64 import b64encode
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
from pydantic import BaseModel, PositiveInt, TypeAdapter
from pydantic_core import from_json, to_json

from sightline.config.engines import EngineEndpoint
from sightline.config.settings import Limits
from sightline.deadline import Deadline
from sightline.engines.chroma import records
from sightline.engines.chroma.client import (
    API_PATH,
    COLLECTIONS_PATH,
    ChromaClient,
    ChromaCollection,
    ChromaStatusError,
    CollectionInfo,
)
from sightline.engines.chroma.filtering import build_metadata, build_where_clauses
from sightline.engines.chroma.records import BUCKET_COUNT, RecordId, Where, compute_bucket
from sightline.engines.plan import build_filter_plan
from sightline.engines.protocols import INCONSISTENT_HASH, IndexSchema
from sightline.engines.registry import EngineContext
from sightline.engines.vector_base import (
    BufferedVectorWriter,
    find_nearest_documents,
    select_best_per_document,
)
from sightline.engines.vector_protocols import Neighbor, VectorDocument, VectorQuery
from sightline.errors import BadConfig

T = TypeVar("T")

# The default space is squared L2.
_HNSW_SETTINGS = {"space": "cosine", "ef_search": 200}
# The server accepts 40 MiB by default.
_MAX_REQUEST_BYTES = 2**23
_NAMES_PER_REQUEST = 100
_BYTES_PER_DIMENSION = 4
_NONEXISTENT_COLLECTION_ID = "00000000-0000-4000-8000-000000000000"
_COLLECTION_LIST = TypeAdapter(list[CollectionInfo])


class _QueryResponse(BaseModel):
    ids: tuple[list[str]]
    distances: tuple[list[float]]


class _PreflightChecks(BaseModel):
    max_batch_size: PositiveInt


class _Record(NamedTuple):
    id: str
    embedding: str  # little-endian float32, in base64
    metadata: dict[str, object]


class ChromaReader:
    """The `VectorReader` of one collection."""

    def __init__(
        self, collection: ChromaCollection, index_schema: IndexSchema, limits: Limits
    ) -> None:
        self._collection = collection
        self._index_schema = index_schema
        self._limits = limits

    def refresh(self) -> None:
        """Do nothing: Chroma applies a write before it responds."""

    def find_nearest(self, query: VectorQuery, limit: int) -> list[Neighbor]:
        deadline, vector = Deadline(self._limits.search_seconds), query.vector.tolist()
        plan = build_filter_plan(self._index_schema, query.scope, query.filters)
        has_record = partial(records.has_record, self._collection, deadline=deadline)
        return select_best_per_document(
            neighbor
            for where in build_where_clauses(self._index_schema, plan, has_record)
            for neighbor in self._find_nearest_matching(where, vector, limit, deadline)
        )[:limit]

    def get_content_hashes(self, keys: Collection[str]) -> dict[str, int]:
        """Return the hash of each indexed key, which is inconsistent after a partial write."""
        deadline = Deadline(self._limits.worker_seconds)
        record_ids = records.fetch_record_ids_by_key(self._collection, keys, deadline)
        window_counts = Counter(record_id._replace(window_index=0) for record_id in record_ids)
        hashes: dict[str, int] = {}
        for version, window_count in window_counts.items():
            is_complete = window_count == version.window_count and version.key not in hashes
            hashes[version.key] = version.content_hash if is_complete else INCONSISTENT_HASH
        return hashes

    def list_keys(self, after: str | None, limit: int) -> list[str]:
        """Return the next `limit` keys in (bucket, key) order, reading growing bucket ranges."""
        deadline = Deadline(self._limits.worker_seconds)
        cursor = (-1, "") if after is None else (compute_bucket(after), after)
        start, positions = max(0, cursor[0]), set[tuple[int, str]]()
        step = 1 + BUCKET_COUNT * limit // (1 + self._collection.count_records(deadline))
        while start < BUCKET_COUNT and len(positions) < limit:
            where = {"bucket": {"$in": list(map(str, range(BUCKET_COUNT)[start : start + step]))}}
            for record_id in records.fetch_record_ids(self._collection, where, deadline):
                if (position := (compute_bucket(record_id.key), record_id.key)) > cursor:
                    positions.add(position)
            start, step = start + step, 2 * step
        return [key for _, key in sorted(positions)[:limit]]

    def _find_nearest_matching(
        self, where: Where, vector: list[float], limit: int, deadline: Deadline
    ) -> list[Neighbor]:
        """Return unsorted neighbors that include the `limit` nearest documents matching `where`."""
        distances: dict[RecordId, float] = {}

        def find_nearest_windows(window_limit: int) -> list[Neighbor]:
            body = {
                "query_embeddings": [vector],
                "where": where,
                "n_results": window_limit,
                "include": ["distances"],
            }
            response = self._collection.send_request(
                "query", deadline, _QueryResponse.model_validate_json, body
            )
            record_ids = map(records.parse_record_id, *response.ids)
            distances.clear()
            distances.update(zip(record_ids, *response.distances, strict=True))
            return [
                Neighbor(record_id.key, record_id.text_hash, 1 - distance)
                for record_id, distance in distances.items()
            ]

        neighbors, is_exhausted = find_nearest_documents(find_nearest_windows, limit)
        if is_exhausted:
            # HNSW can leave records unreachable, especially among duplicates of one vector.
            matching_ids = records.fetch_record_ids(self._collection, where, deadline)
            missed_ids = [record_id for record_id in matching_ids if record_id not in distances]
            for record_id, window in records.fetch_vectors(self._collection, missed_ids, deadline):
                similarity = float(np.dot(window, vector))
                neighbors.append(Neighbor(record_id.key, record_id.text_hash, similarity))
        return neighbors


class ChromaWriter(BufferedVectorWriter):
    """The `VectorWriter` of one collection. Chroma has no transactions."""

    def __init__(
        self,
        collection: ChromaCollection,
        index_schema: IndexSchema,
        batch_size: int,
        timeout: float,
    ) -> None:
        super().__init__(index_schema)
        self._collection = collection
        self._batch_size = batch_size
        self._timeout = timeout

    def _replace_documents(self, keys: list[str], documents: list[VectorDocument]) -> None:
        """Upsert the new records before deleting the old, so that no document is ever absent."""
        old_ids = records.fetch_record_ids_by_key(self._collection, keys, Deadline(self._timeout))
        stale_ids = set(map(str, old_ids))
        for batch in self._iter_record_batches(documents):
            ids, embeddings, metadatas = zip(*batch, strict=True)
            self._send_write(
                "upsert", {"ids": ids, "embeddings": embeddings, "metadatas": metadatas}
            )
            stale_ids.difference_update(ids)
        for id_batch in records.split_into_batches(list(stale_ids), self._batch_size):
            self._send_write("delete", {"ids": id_batch})

    def _iter_record_batches(self, documents: list[VectorDocument]) -> Iterator[list[_Record]]:
        """Yield the records of `documents` in batches that are bounded by count and by bytes."""
        batch: list[_Record] = []
        byte_count = 0
        for document in documents:
            key, vectors, text_hash, content_hash, _, _ = document
            metadata = build_metadata(self._index_schema, document)
            metadata_bytes = len(to_json([key, metadata]))
            for window_index, vector in enumerate(vectors.astype("<f4")):
                record_id = RecordId(text_hash, content_hash, len(vectors), window_index, key)
                embedding = b64encode(vector.tobytes()).decode()
                batch.append(_Record(str(record_id), embedding, metadata))
                byte_count += metadata_bytes + len(embedding)
                if len(batch) == self._batch_size or byte_count > _MAX_REQUEST_BYTES:
                    yield batch
                    batch, byte_count = [], 0
        if batch:
            yield batch

    def _send_write(self, action: str, body: object) -> None:
        self._collection.send_request(action, Deadline(self._timeout), from_json, body)


class ChromaEngine:
    """The `VectorEngine` for a Chroma server. Each index is a collection."""

    is_shared = True

    def __init__(self, endpoint: EngineEndpoint, context: EngineContext) -> None:
        self._client = ChromaClient(endpoint.urls[0])
        self._limits = context.limits

    def check_server(self) -> None:
        """Require Chroma 1.5, the first that parses array metadata. Every 1.x reports 1.0.0."""
        path = f"{COLLECTIONS_PATH}/{_NONEXISTENT_COLLECTION_ID}/upsert"
        probe = {"ids": ["id"], "embeddings": [[1.0]], "metadatas": [{"field": ["value"]}]}
        try:
            with _ignore_missing_collection():
                self._send_request("POST", path, from_json, probe)
        except ChromaStatusError as error:
            if error.status not in (400, 404, 405, 422):
                raise
            raise BadConfig(
                f"the server at {self._client.url} is not Chroma 1.5 or later.",
                "Check engine.chromadb.url, which ends before /api.",
            ) from None

    def detect_drift(self, name: str, index_schema: IndexSchema) -> list[str]:
        with _ignore_missing_collection():
            info = ChromaCollection(self._client, name).fetch_info(self._create_deadline())
            hnsw = info.configuration_json.get("hnsw") or {}
            drift = [
                f"hnsw.{key}" for key in _HNSW_SETTINGS if hnsw.get(key) != _HNSW_SETTINGS[key]
            ]
            if info.dimension not in (None, index_schema.dimensions):
                drift.append("dimension")
            return drift
        return []

    def create_index(self, name: str, index_schema: IndexSchema) -> None:
        self.drop_index(name)
        body = {"name": name, "configuration": {"hnsw": _HNSW_SETTINGS}, "get_or_create": True}
        self._send_request("POST", COLLECTIONS_PATH, from_json, body)

    def has_index(self, name: str) -> bool:
        with _ignore_missing_collection():
            ChromaCollection(self._client, name).fetch_info(self._create_deadline())
            return True
        return False

    def open_reader(self, name: str, index_schema: IndexSchema) -> ChromaReader:
        return ChromaReader(ChromaCollection(self._client, name), index_schema, self._limits)

    def open_writer(self, name: str, index_schema: IndexSchema) -> ChromaWriter:
        path = f"{API_PATH}/pre-flight-checks"
        checks = self._send_request("GET", path, _PreflightChecks.model_validate_json)
        collection = ChromaCollection(self._client, name)
        return ChromaWriter(
            collection, index_schema, checks.max_batch_size, self._limits.worker_seconds
        )

    def list_indexes(self) -> list[str]:
        names: list[str] = []
        while True:
            path = f"{COLLECTIONS_PATH}?limit={_NAMES_PER_REQUEST}&offset={len(names)}"
            page = self._send_request("GET", path, _COLLECTION_LIST.validate_json)
            names += [info.name for info in page]
            if len(page) < _NAMES_PER_REQUEST:
                return names

    def drop_index(self, name: str) -> None:
        with _ignore_missing_collection():
            self._send_request("DELETE", f"{COLLECTIONS_PATH}/{name}", from_json)

    def get_size_bytes(self, name: str) -> int:
        """Return the size of the vectors alone, since the server reports no disk usage."""
        with _ignore_missing_collection():
            collection, deadline = ChromaCollection(self._client, name), self._create_deadline()
            dimensions = collection.fetch_info(deadline).dimension or 0
            return collection.count_records(deadline) * dimensions * _BYTES_PER_DIMENSION
        return 0

    def close(self) -> None:
        self._client.close()

    def _create_deadline(self) -> Deadline:
        return Deadline(self._limits.worker_seconds)

    def _send_request(
        self, method: str, path: str, parse: Callable[[bytes], T], body: object = None
    ) -> T:
        return self._client.send_request(method, path, self._create_deadline(), parse, body)


@contextmanager
def _ignore_missing_collection() -> Iterator[None]:
    try:
        yield
    except ChromaStatusError as error:
        if not error.is_collection_missing:
            raise
