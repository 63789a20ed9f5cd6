"""pgvector and Chroma used directly: a record for each window, with its document and scope.

Both search HNSW with the adapters' `ef_search`, and take the documents of the nearest windows.
"""

from base64 import b64encode

from pgvector.psycopg import register_vector

from bench.client import Client
from bench.servers import iter_batches

_EF_SEARCH = 200
_CHROMA_COLLECTIONS = "/api/v2/tenants/default_tenant/databases/default_database/collections"
_CHROMA_BATCH_SIZE = 5000


def _iter_windows(documents):
    for document in documents:
        [scope] = document.filter_values
        yield from ((int(document.key), int(scope), vector) for vector in document.vectors)


class DirectPgvector:
    """With `builds_index_last`, HNSW is built after the load, and serves no search until then."""

    def __init__(self, connection, builds_index_last):
        self._connection = connection
        self._builds_index_last = builds_index_last
        self._table = "index_last" if builds_index_last else "index_first"
        register_vector(connection)
        connection.execute(
            f"SET hnsw.ef_search = {_EF_SEARCH}; SET hnsw.iterative_scan = relaxed_order; "
            "SET maintenance_work_mem = '1GB'; SET plan_cache_mode = force_custom_plan"
        )

    def load(self, documents, dimensions):
        table, execute = self._table, self._connection.execute
        index_sql = (
            f"CREATE INDEX ON {table} (scope); "
            f"CREATE INDEX ON {table} USING hnsw (embedding vector_ip_ops)"
        )
        execute(
            f"DROP TABLE IF EXISTS {table}; "
            f"CREATE TABLE {table} (document int8, scope int8, embedding vector({dimensions}))"
        )
        if not self._builds_index_last:
            execute(index_sql)
        with self._connection.cursor().copy(f"COPY {table} FROM STDIN (FORMAT BINARY)") as copy:
            copy.set_types(["int8", "int8", "vector"])
            for window in _iter_windows(documents):
                copy.write_row(window)
        if self._builds_index_last:
            execute(index_sql)

    def search_windows(self, query, limit):
        rows = self._connection.execute(
            f"SELECT document::text FROM {self._table} WHERE scope = ANY(%s::int8[]) "
            f"ORDER BY embedding <#> %b LIMIT {limit}",
            [f"{{{','.join(query.scope.access_paths[0])}}}", query.vector],
        )
        return [key for (key,) in rows]


class DirectChroma:
    def __init__(self, url):
        self._client = Client(url)
        self._path = None

    def load(self, documents, dimensions):
        if self._path:
            self._client.send_request("DELETE", f"{_CHROMA_COLLECTIONS}/direct")
        hnsw = {"space": "cosine", "ef_search": _EF_SEARCH}
        body = {"name": "direct", "configuration": {"hnsw": hnsw}}
        collection = self._client.send_request("POST", _CHROMA_COLLECTIONS, body)
        self._path = f"{_CHROMA_COLLECTIONS}/{collection['id']}"
        for batch in iter_batches(enumerate(_iter_windows(documents)), _CHROMA_BATCH_SIZE):
            records = {
                "ids": [f"{key} {number}" for number, (key, _, _) in batch],
                "embeddings": [b64encode(vector.tobytes()).decode() for _, (*_, vector) in batch],
                "metadatas": [{"scope": str(scope)} for _, (_, scope, _) in batch],
            }
            self._client.send_request("POST", f"{self._path}/add", records)

    def search_windows(self, query, limit):
        body = {
            "query_embeddings": [query.vector.tolist()],
            "where": {"scope": {"$in": query.scope.access_paths[0]}},
            "n_results": limit,
            "include": ["distances"],
        }
        [ids] = self._client.send_request("POST", f"{self._path}/query", body)["ids"]
        return [record_id.split()[0] for record_id in ids]
