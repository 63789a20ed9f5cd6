"""The BM25 extensions of Postgres, on `title` and `text`. Any word of a query matches."""

from functools import partial

from psycopg import ClientCursor

from bench.extensions.database import create_database, describe_versions
from bench.extensions.pg_search import ENGLISH_TOKENIZER
from bench.judgments import NDCG_DEPTH, load_documents

_TITLE_WEIGHTS = (1, 2)  # the default, and the example in both manuals
_PG_TEXTSEARCH_QUERY = """
SELECT id FROM documents d
ORDER BY d <@> bm25_query(
    'documents_bm25', bm25_field('title', %(q)s, {weight}), bm25_field('text', %(q)s)
)
"""
_PG_SEARCH_QUERY = """
SELECT id FROM documents WHERE title ||| %(q)s::pdb.boost({weight}) OR text ||| %(q)s
ORDER BY pdb.score(id) DESC
"""


def iter_pg_textsearch_searches(documents, directory):
    with create_database("pg_textsearch") as connection:
        load_documents(connection, documents)
        connection.execute(
            "CREATE INDEX documents_bm25 ON documents USING bm25 (title, text) "
            "WITH (text_config = 'english');"
            "SET enable_seqscan = off"  # only an index scan can rank by two fields
        )
        label = describe_versions(connection, "pg_textsearch")
        yield from _iter_weighted_searches(connection, label, _PG_TEXTSEARCH_QUERY)


def iter_pg_search_searches(documents, directory):
    with create_database("pg_search") as connection:
        load_documents(connection, documents)
        for setup, fields in {
            "default tokenizer": "title, text",
            "English": f"(title::{ENGLISH_TOKENIZER}), (text::{ENGLISH_TOKENIZER})",
        }.items():
            connection.execute(
                f"CREATE INDEX documents_bm25 ON documents USING bm25 (id, {fields}) "
                "WITH (key_field = 'id')"
            )
            label = f"{describe_versions(connection, 'pg_search')}, {setup}"
            yield from _iter_weighted_searches(connection, label, _PG_SEARCH_QUERY)
            connection.execute("DROP INDEX documents_bm25")


def _iter_weighted_searches(connection, label, template):
    for weight in _TITLE_WEIGHTS:
        statement = f"{template.format(weight=weight)} LIMIT {NDCG_DEPTH}"
        yield f"{label}, title weight {weight}", partial(_fetch_ids, connection, statement)


def _fetch_ids(connection, statement, q):
    return [key for (key,) in ClientCursor(connection).execute(statement, {"q": q})]
