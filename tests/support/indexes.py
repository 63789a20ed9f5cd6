"""Read a text index directly, bypassing the recheck."""

from contextlib import closing, contextmanager

from sightline import Limits
from sightline.config.engines import EngineEndpoint
from sightline.engines.protocols import Filters, Scope, TextQuery, build_index_schema
from sightline.engines.registry import EngineContext, EngineRegistry
from sightline.engines.tantivy.engine import TantivyEngine
from sightline.postgres import index_versions
from sightline.postgres.database import Database
from tests.support.text_documents import build_boolean_query, fetch_all_candidates


@contextmanager
def open_text_index(environment, role="serving"):
    """Yield a new text engine and the only surface's index version with `role`, or two Nones."""
    database = Database(environment.url, timeout=30)
    with closing(
        EngineRegistry(EngineContext(environment.index_directory, database, Limits()))
    ) as engines:
        with database.begin_read() as tx:
            index = next(iter(index_versions.get_versions_by_role(tx, role).values()), None)
        yield index and engines.get_text_engine(index.definition.endpoint), index


def fetch_candidate_keys(
    app, q, *access_paths, surface=None, filters=None, sort="relevance", page_size=1000, **options
):
    """Return the keys of the candidates for `q` in the index of `surface`, or of the only one."""
    boolean_query = build_boolean_query(q, **options)
    query = TextQuery(Scope(access_paths), boolean_query, filters or Filters(), sort, q)
    with app._database.begin_read() as tx:
        versions = index_versions.get_versions_by_role(tx, "serving")
    [index] = [versions[surface]] if surface else versions.values()
    engine = app._engines.get_text_engine(index.definition.endpoint)
    reader = engine.open_reader(index.name, build_index_schema(index.definition))
    reader.refresh(index.commit_sequence)
    candidates = fetch_all_candidates(reader, query, page_size)
    order = [candidate.sort_key.sort_values for candidate in candidates]
    assert order == sorted(set(order), reverse=True)
    assert sort != "relevance" or all(candidate.sort_key.score > 0 for candidate in candidates)
    return [candidate.key for candidate in candidates]


def list_indexed_keys(reader, count=5000):
    """Return every key of a text or vector index, read in pages of `count`."""
    keys = page = reader.list_keys(None, count)
    while len(page) == count:
        page = reader.list_keys(page[-1], count)
        keys = keys + page
    return keys


def count_indexed_documents(environment, role="serving"):
    """Return the document count of the only surface's text index, or None if it is missing."""
    with open_text_index(environment, role) as (engine, index):
        if not (index and engine.is_index_current(index.name, 0)):
            return None
        reader = engine.open_reader(index.name, build_index_schema(index.definition))
        reader.refresh(0)
        return len(list_indexed_keys(reader))


def create_embedded_engine(path):
    return TantivyEngine(EngineEndpoint(), EngineContext(path, None, Limits()))
