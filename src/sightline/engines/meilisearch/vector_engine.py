"""The Meilisearch vector engine. Each window is an entry, because an entry holds few vectors."""

from collections.abc import Collection, Iterable

from pydantic_core import from_json, to_json
from xxhash import xxh3_64_hexdigest

from sightline.engines.meilisearch import filtering
from sightline.engines.meilisearch.batch_writer import BatchWriter, Changes
from sightline.engines.meilisearch.client import Json, Session
from sightline.engines.meilisearch.store import PRIMARY_KEY, MeilisearchStore, RemoteIndex
from sightline.engines.plan import build_filter_plan
from sightline.engines.protocols import INCONSISTENT_HASH, IndexSchema
from sightline.engines.vector_base import select_best_per_document
from sightline.engines.vector_protocols import Neighbor, VectorDocument, VectorQuery
from sightline.errors import IndexUnavailable

_WINDOWS_PER_DOCUMENT = 4  # the expected number among the nearest windows
_MAX_WINDOWS_PER_QUERY = 5000
_KEYS_PER_FILTER = 2000  # a fraction of `store.MAX_FACET_VALUES`: a key can have several tags


def get_embedder_name(uid: str) -> str:
    """Return an embedder name unique to the index `uid`, so that versions cannot mix vectors."""
    return f"windows_{xxh3_64_hexdigest(uid.encode())}"


class MeilisearchVectorEngine(MeilisearchStore):
    uid_suffix = "vectors"
    min_version = (1, 13)

    def build_settings(self, uid: str, index_schema: IndexSchema) -> Json:
        embedder = {"source": "userProvided", "dimensions": index_schema.dimensions}
        return {
            "displayedAttributes": ["record"],
            "searchableAttributes": ["unused"],  # An empty list would mean all attributes.
            "filterableAttributes": ["document", *filtering.FILTER_ATTRIBUTES, "version_tag"],
            "sortableAttributes": ["key_hash"],
            # Vector similarity replaces the first keyword ranking rule, so there must be one.
            "rankingRules": ["words", "sort"],
            "embedders": {get_embedder_name(uid): embedder},
        }

    def open_reader(self, name: str, index_schema: IndexSchema) -> "MeilisearchVectorReader":
        return MeilisearchVectorReader(self._get_index(name, index_schema))

    def open_writer(self, name: str, index_schema: IndexSchema) -> "MeilisearchVectorWriter":
        return MeilisearchVectorWriter(self._get_index(name, index_schema))


class MeilisearchVectorReader:
    def __init__(self, index: RemoteIndex) -> None:
        self._index = index

    def refresh(self) -> None:
        """Do nothing: a task is visible as soon as it succeeds."""

    def find_nearest(self, query: VectorQuery, limit: int) -> list[Neighbor]:
        plan = build_filter_plan(self._index.index_schema, query.scope, query.filters)
        window_limit = min(limit * _WINDOWS_PER_DOCUMENT, _MAX_WINDOWS_PER_QUERY)
        search: Json = {
            "indexUid": self._index.uid,
            "vector": query.vector.tolist(),
            "hybrid": {"embedder": get_embedder_name(self._index.uid), "semanticRatio": 1.0},
            "showRankingScore": True,
            "limit": window_limit,
        }
        windows: list[Neighbor] = []
        with self._index.open_search_session() as session:
            for conditions in filtering.translate_plan(plan):
                digests: set[str] = set()
                while len(digests) < limit:
                    # The windows of a few long documents can fill a result, so exclude them next.
                    exclusions = filtering.build_not_in_filter("document", digests)
                    [result] = session.run_queries([search | {"filter": conditions + exclusions}])
                    # The ranking score is the cosine, rescaled to between 0 and 1.
                    hits = [
                        Neighbor._make([*from_json(hit["record"]), 2 * hit["_rankingScore"] - 1])
                        for hit in result["hits"]
                    ]
                    windows += hits
                    digests.update(filtering.compute_key_digest(hit.key) for hit in hits)
                    if len(hits) < window_limit:
                        break
        return select_best_per_document(windows)[:limit]

    def get_content_hashes(self, keys: Collection[str]) -> dict[str, int]:
        keys_by_digest = {filtering.compute_key_digest(key): key for key in keys}
        common = {"indexUid": self._index.uid, "facets": ["version_tag"], "limit": 0}
        queries = (
            common | {"filter": [filtering.build_in_filter("document", digests)]}
            for digests in filtering.split_batches(keys_by_digest, _KEYS_PER_FILTER)
        )
        hashes: dict[str, int] = {}
        with self._index.open_worker_session() as session:
            for result in session.run_queries(queries):
                for tag, entry_count in result["facetDistribution"].get("version_tag", {}).items():
                    digest, content_hash, window_count = tag.split("_")
                    key = keys_by_digest[digest]
                    is_consistent = key not in hashes and entry_count == int(window_count)
                    hashes[key] = int(content_hash) if is_consistent else INCONSISTENT_HASH
        return hashes

    def list_keys(self, after: str | None, limit: int) -> list[str]:
        return self._index.list_keys(after, limit)


class MeilisearchVectorWriter(BatchWriter):
    def upsert(self, document: VectorDocument) -> None:
        key, vectors, text_hash, content_hash, time, filter_values = document
        if vectors.shape[1] != (dimensions := self._index.index_schema.dimensions):
            raise IndexUnavailable(f"the index requires vectors of {dimensions} dimensions.")
        digest, embedder = filtering.compute_key_digest(key), get_embedder_name(self._index.uid)
        common = filtering.build_filter_attributes(time, filter_values) | {
            "document": digest,
            "version_tag": f"{digest}_{content_hash}_{len(vectors)}",
            "record": to_json([key, text_hash]).decode(),
        }
        entries = [
            common | {PRIMARY_KEY: f"{digest}_{index}", "_vectors": {embedder: vector}}
            for index, vector in enumerate(vectors.tolist())
        ]
        entries[0]["key_hash"] = filtering.compute_key_hash(digest)
        self._put_entries(key, entries)

    def commit(self) -> None:
        self._wait_for_tasks()

    def _enqueue_changes(self, session: Session, changes: Changes) -> Iterable[int]:
        yield from self._enqueue_entries(session, changes)
        # Old windows are deleted last, so that an edited document is never absent.
        for keys in filtering.split_batches(changes, _KEYS_PER_FILTER):
            new_tags = [from_json(changes[key][0])["version_tag"] for key in keys if changes[key]]
            conditions: filtering.Filter = [
                filtering.build_in_filter("document", map(filtering.compute_key_digest, keys)),
                *filtering.build_not_in_filter("version_tag", new_tags),
            ]
            yield session.index(self._index.uid).delete_documents(filter=conditions).task_uid
