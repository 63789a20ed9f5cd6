"""The systems under comparison.

Each `iter_SYSTEM_searches(documents, directory)` indexes (id, title, text) tuples, and yields a
label and a function from a query to the ids of the top results.
"""

import os
import re
from functools import partial

import psycopg
import tantivy

from bench import addresses
from bench.judgments import NDCG_DEPTH, load_documents
from bench.relevance import extensions
from bench.servers import Meilisearch, OpenSearch
from sightline import Engine, IndexDeclaration, Sightline
from sightline.demo.postgres import run_private_postgres
from sightline.engines.meilisearch.client import KEY_VARIABLE

BM25 = "Tantivy BM25"
_FIELDS = ["title", "text"]
_SURFACE = IndexDeclaration(
    "document",
    enabled=True,
    notes="A judged set.",
    table="documents",
    title="title",
    text=["text"],
    access={"signed_in": True},
)


def iter_sightline_searches(documents, directory, label="Sightline", engine=None):
    with run_private_postgres(fsync="off") as postgres:
        with psycopg.connect(postgres.get_url()) as connection:
            load_documents(connection, documents)
        path = directory / "sightline"
        with Sightline(postgres.get_url(), [_SURFACE], path=path, engine=engine) as app:
            app.install()
            app.sync()

            def search(q, match=None):
                page = app.search(q, actor="1", limit=NDCG_DEPTH, match=match)
                if page.degraded:
                    raise SystemExit(f"the search for {q!r} was degraded: {page.degraded}")
                return [result.id for result in page.results]

            try:
                yield label, search
                yield f"{label}, `match=any`", partial(search, match="any")
            finally:
                app.uninstall()


def iter_sightline_on_meilisearch_searches(documents, directory):
    os.environ[KEY_VARIABLE] = os.environ.get(addresses.MEILISEARCH_KEY_VARIABLE, "")
    engine = Engine(text="meilisearch", meilisearch={"url": addresses.get_url("meilisearch")})
    return iter_sightline_searches(documents, directory, "Sightline on Meilisearch", engine)


def iter_tantivy_searches(documents, directory):
    for tokenizer in ("en_stem", "default"):
        yield f"{BM25}, `{tokenizer}`", _build_tantivy_search(documents, tokenizer)


def _build_tantivy_search(documents, tokenizer):
    """Return a BM25 search over both fields, in which any word matches."""
    schema = tantivy.SchemaBuilder()
    schema.add_text_field("id", stored=True, tokenizer_name="raw")
    for field in _FIELDS:
        schema.add_text_field(field, tokenizer_name=tokenizer)
    index = tantivy.Index(schema.build())
    writer = index.writer(num_threads=1)  # one segment, so that ties break deterministically
    for key, title, text in documents:
        writer.add_document(tantivy.Document(id=key, title=title or "", text=text or ""))
    writer.commit()
    index.reload()
    searcher = index.searcher()

    def search(q):
        words = re.findall(r"[^\W_]+", q.lower())  # removes the query parser's syntax
        hits = searcher.search(index.parse_query(" ".join(words), _FIELDS), NDCG_DEPTH).hits
        return [searcher.doc(address)["id"][0] for _, address in hits]

    return search


def iter_opensearch_searches(documents, directory):
    fields = {field: {"type": "text", "analyzer": "english"} for field in _FIELDS}
    with OpenSearch.run_server(directory) as server:
        server.load_index("documents", fields, _build_json_documents(documents))
        for label, options in {
            "`best_fields`": {"type": "best_fields", "tie_breaker": 0.5},
            "`most_fields`": {"type": "most_fields"},
        }.items():

            def search(q, options=options):
                query = {"multi_match": {"query": q, "fields": _FIELDS, **options}}
                body = {"query": query, "size": NDCG_DEPTH, "_source": False}
                hits = server.send_request("POST", "/documents/_search", body)["hits"]["hits"]
                return [documents[int(hit["_id"])][0] for hit in hits]

            yield f"OpenSearch {server.get_version()}, {label}", search


def iter_meilisearch_searches(documents, directory):
    with Meilisearch.run_server(directory) as server:
        server.load_index({"searchableAttributes": _FIELDS}, _build_json_documents(documents))
        yield (
            f"Meilisearch {server.get_version()}",
            lambda q: [documents[n][0] for n in server.search_ids(q, NDCG_DEPTH)],
        )


def _build_json_documents(documents):
    """Return `documents` as JSON objects, each with its position as its id."""
    return [{"id": n, "title": title, "text": text} for n, (_, title, text) in enumerate(documents)]


SYSTEMS = {
    "sightline": iter_sightline_searches,
    "tantivy": iter_tantivy_searches,
    "opensearch": iter_opensearch_searches,
    "meilisearch": iter_meilisearch_searches,
    "sightline-meilisearch": iter_sightline_on_meilisearch_searches,
    "pg_textsearch": extensions.iter_pg_textsearch_searches,
    "pg_search": extensions.iter_pg_search_searches,
}
