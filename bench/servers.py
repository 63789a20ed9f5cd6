"""Meilisearch and OpenSearch peers, each with its own analysis, ranking and highlighting.

`search` returns snippets by message id, in rank order.
"""

import json
import os
import secrets
from contextlib import contextmanager
from itertools import islice
from unittest import mock

from bench import addresses
from bench.client import Client
from bench.timing import wait_until

OPENSEARCH_URL_VARIABLE = "BENCH_OPENSEARCH_URL"
_LOAD_TIMEOUT = 3600


def iter_batches(items, size):
    items = iter(items)
    while batch := list(islice(items, size)):
        yield batch


class Server:
    def __init__(self, url, headers=None):
        self.address = [url, headers]
        self._client = Client(url, headers)

    def send_request(self, *request):
        return self._client.send_request(*request)


class Meilisearch(Server):
    # About 45 MB of messages. The default payload limit is 100 MB.
    _BATCH_SIZE = 250_000

    def __init__(self, url, headers, index):
        super().__init__(url, headers)
        self.address.append(index)
        self._index, self._path = index, f"/indexes/{index}"

    @classmethod
    @contextmanager
    def run_server(cls, directory):
        """Yield a client of a temporary index on the server at `BENCH_MEILISEARCH_URL`."""
        key = os.environ.get(addresses.MEILISEARCH_KEY_VARIABLE)
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        url = addresses.get_url("meilisearch").rstrip("/")
        server = cls(url, headers, f"bench_{secrets.token_hex(6)}")
        server.send_request("POST", "/indexes", {"uid": server._index, "primaryKey": "id"})
        try:
            yield server
        finally:
            server.send_request("DELETE", server._path)

    def get_version(self):
        return self.send_request("GET", "/version")["pkgVersion"]

    def load(self, documents):
        filterable = ["channel_id", "author_id"]
        if tuple(map(int, self.get_version().split(".")[:2])) >= (1, 14):
            # Indexes for equality only, which is faster to build.
            features = {"facetSearch": False, "filter": {"equality": True, "comparison": False}}
            filterable = [{"attributePatterns": filterable, "features": features}]
        self.load_index(
            {"searchableAttributes": ["body"], "filterableAttributes": filterable}, documents
        )

    def load_index(self, settings, documents=()):
        """Apply `settings`, add `documents`, and wait until they are searchable."""
        self.send_request("PATCH", f"{self._path}/settings", settings)
        for batch in iter_batches(documents, self._BATCH_SIZE):
            self.add(batch)
        wait_until(lambda: not self._list_tasks("enqueued,processing"), _LOAD_TIMEOUT, interval=0.1)
        if failed := self._list_tasks("failed"):
            raise RuntimeError(f"Meilisearch refused a write: {failed[0]['error']}")

    def add(self, documents):
        self.send_request("POST", f"{self._path}/documents", documents)

    def count(self):
        return self.send_request("GET", f"{self._path}/stats")["numberOfDocuments"]

    def search_ids(self, q, limit):
        body = {"q": q, "limit": limit, "attributesToRetrieve": ["id"]}
        return [hit["id"] for hit in self._fetch_hits(body)]

    def build_scope_filter(self, channels):
        return f"channel_id IN {channels}"

    def search(self, query, scope, limit):
        body = {
            "q": query.text,
            "filter": [scope] if query.author is None else [scope, f"author_id = {query.author}"],
            "matchingStrategy": "all" if query.requires_all_words else "last",
            "limit": limit,
            "attributesToRetrieve": ["id"],
            "attributesToHighlight": ["body"],
            "attributesToCrop": ["body"],
            "cropLength": 40,
            "highlightPreTag": "<mark>",
            "highlightPostTag": "</mark>",
        }
        return {hit["id"]: hit["_formatted"]["body"] for hit in self._fetch_hits(body)}

    def _fetch_hits(self, body):
        return self.send_request("POST", f"{self._path}/search", body)["hits"]

    def _list_tasks(self, statuses):
        path = f"/tasks?indexUids={self._index}&statuses={statuses}&limit=1"
        return self.send_request("GET", path)["results"]


class OpenSearch(Server):
    # The default garbage collector, both JIT compilers, and a heap well above the working set.
    _JAVA_OPTIONS = (
        "-Xms2g -Xmx2g -XX:+UseG1GC -XX:G1ReservePercent=25 -XX:InitiatingHeapOccupancyPercent=30 "
        "--add-modules=jdk.incubator.vector"
    )

    @classmethod
    @contextmanager
    def run_server(cls, directory):
        """Yield a client of a new server, or of the one at `OPENSEARCH_URL_VARIABLE` if set."""
        if url := os.environ.get(OPENSEARCH_URL_VARIABLE):
            yield cls(url)
            return
        from tests.support.servers import opensearch

        with (
            mock.patch.object(opensearch, "_JAVA_OPTIONS", cls._JAVA_OPTIONS),
            opensearch.run_server() as settings,
        ):
            yield cls(settings["opensearch"]["url"])

    def get_version(self):
        return self.send_request("GET", "/")["version"]["number"]

    def load(self, documents):
        fields = {
            "body": {"type": "text", "analyzer": "english", "index_prefixes": {}},
            "channel_id": {"type": "keyword"},
            "author_id": {"type": "keyword"},
            "created_at": {"type": "date"},
        }
        self.load_index("messages", fields, documents)

    def load_index(self, index, fields, documents):
        """Create `index` with the mappings `fields`, and add `documents`, whose ids are numbers."""
        settings = {
            "number_of_shards": 1,
            "number_of_replicas": 0,
            "refresh_interval": -1,
            "requests.cache.enable": False,
        }
        mappings = {"dynamic": False, "properties": fields}
        self.send_request(
            "PUT", f"/{index}", {"settings": {"index": settings}, "mappings": mappings}
        )
        bulk_path = f"/{index}/_bulk?filter_path=errors"
        for batch in iter_batches(documents, 20_000):
            lines = "".join(f'{{"index":{{"_id":{d["id"]}}}}}\n{json.dumps(d)}\n' for d in batch)
            if self.send_request("POST", bulk_path, lines.encode())["errors"]:
                raise RuntimeError("OpenSearch refused a write")
        self.send_request("PUT", f"/{index}/_settings", {"index": {"refresh_interval": None}})
        self.send_request("POST", f"/{index}/_refresh")
        self.send_request("POST", f"/{index}/_flush")
        wait_until(lambda: not self._is_merging(index), _LOAD_TIMEOUT, interval=0.25)

    def count(self, word=None):
        self.send_request("POST", "/messages/_refresh")
        body = word and {"query": {"match": {"body": word}}}
        return self.send_request("POST", "/messages/_count", body)["count"]

    def build_scope_filter(self, channels):
        return {"terms": {"channel_id": list(map(str, channels))}}

    def search(self, query, scope, limit):
        author = [] if query.author is None else [{"term": {"author_id": str(query.author)}}]
        snippet = {"number_of_fragments": 1, "fragment_size": 240, "no_match_size": 240}
        highlight_tags = {"pre_tags": ["<mark>"], "post_tags": ["</mark>"], "encoder": "html"}
        body = {
            "query": {
                "bool": {"must": self._build_match_clause(query), "filter": [scope, *author]}
            },
            "size": limit,
            "track_total_hits": False,
            "_source": False,
            "highlight": {"fields": {"body": snippet}, **highlight_tags},
        }
        hits = self.send_request("POST", "/messages/_search", body)["hits"]["hits"]
        return {int(hit["_id"]): hit.get("highlight", {}).get("body", [""])[0] for hit in hits}

    def _build_match_clause(self, query):
        if query.is_phrase:
            return {"match_phrase": {"body": query.text.strip('"')}}
        words = {"query": query.text, "operator": "and" if query.requires_all_words else "or"}
        if query.whole_words:
            return {"match": {"body": words}}
        # The same typo thresholds as the other systems. A prefix is never fuzzy: two clauses.
        typos = words | {"fuzziness": "AUTO:5,9", "prefix_length": 1}
        alternatives = [{"match": {"body": typos}}, {"match_bool_prefix": {"body": words}}]
        return {"bool": {"should": alternatives}}

    def _is_merging(self, index):
        statistics = self.send_request("GET", f"/{index}/_stats/merge")
        return statistics["_all"]["total"]["merges"]["current"]


SERVERS = {"Meilisearch": Meilisearch, "OpenSearch": OpenSearch}
