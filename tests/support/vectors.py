"""Documents and queries for the vector engines, and their expected results by brute force."""

from contextlib import closing, contextmanager

import numpy as np
import pytest

from sightline import Limits
from sightline.config.engines import Engine
from sightline.embedding.protocols import normalize_vectors
from sightline.engines.protocols import FilterCondition, Filters, IndexSchema, Scope
from sightline.engines.registry import EngineContext, EngineRegistry
from sightline.engines.vector_protocols import VectorDocument, VectorQuery
from sightline.postgres.database import Database
from tests.support.indexes import list_indexed_keys

DIMENSIONS = 8
INDEX_NAME = "sightline_test_0123456789abcdef01234567"
# Two access paths, the second an array, and two filters.
INDEX_SCHEMA = IndexSchema(False, (), ("english",), (False, True), ("kind", "tags"), DIMENSIONS)


def build_vectors(*angles, dimensions=DIMENSIONS):
    """Return unit vectors at `angles` from the default vector of `build_vector_query`."""
    vectors = np.zeros((len(angles), dimensions), np.float32)
    vectors[:, 0], vectors[:, -1] = np.cos(angles), np.sin(angles)
    return vectors


def build_vector_document(
    key, *angles, scope="a", teams=None, kind=None, tags=None, time=None, **changes
):
    filter_values = [scope, teams, kind, tags]
    return VectorDocument(key, build_vectors(*angles or [0]), 1, 2, time, filter_values)._replace(
        **changes
    )


def build_vector_query(scopes=("a",), teams=(), *conditions, vector=None, **dates):
    vector = build_vectors(0)[0] if vector is None else vector
    return VectorQuery(Scope((scopes, teams)), Filters(conditions, **dates), vector)


def generate_vectors(rng, count, dimensions=DIMENSIONS):
    return normalize_vectors(rng.standard_normal((count, dimensions), np.float32))


def _sample_values(rng, max_count, value_count=6):
    return [str(value) for value in rng.integers(value_count, size=rng.integers(max_count + 1))]


def generate_document(rng, key, dimensions=DIMENSIONS):
    filter_values = [
        next(iter(_sample_values(rng, 9)), None),
        _sample_values(rng, 3),
        next(iter(_sample_values(rng, 3)), None),
    ]
    return VectorDocument(
        key,
        generate_vectors(rng, rng.choice([1, 1, 2, 5, 20]), dimensions),
        int(rng.integers(2**64, dtype=np.uint64)),
        int(rng.integers(2**63)),
        int(rng.integers(-5, 5)) if rng.random() < 0.8 else None,
        [*filter_values, _sample_values(rng, 3)],
    )


def generate_query(rng, dimensions=DIMENSIONS):
    scopes, teams = _sample_values(rng, 5), _sample_values(rng, 2)
    conditions = [
        FilterCondition(
            str(rng.choice(INDEX_SCHEMA.filter_names)),
            _sample_values(rng, 4),
            bool(rng.integers(2)),
        )
        for _ in range(rng.choice([0, 0, 1, 2]))
    ]
    dates = {bound: int(rng.integers(-5, 5)) for bound in ("before", "after") if rng.random() < 0.2}
    vector = generate_vectors(rng, 1, dimensions)[0]
    return build_vector_query(
        scopes if scopes or teams else ["0"], teams, *conditions, vector=vector, **dates
    )


def _matches_any(filter_values, values):
    return bool(
        {filter_values} & set(values)
        if isinstance(filter_values, str)
        else set(filter_values or ()) & set(values)
    )


def _matches_query(document, query):
    conditions, before, after, *_ = query.filters
    filters = dict(zip(INDEX_SCHEMA.filter_names, document.filter_values[2:], strict=True))
    return (
        any(map(_matches_any, document.filter_values, query.scope.access_paths))
        and all(
            _matches_any(filters[name], values) != negated for name, values, negated in conditions
        )
        and (before is None or (document.time is not None and document.time < before))
        and (after is None or (document.time is not None and document.time > after))
    )


def search_brute_force(documents, query, count):
    """Return the key, text hash and similarity of the `count` documents nearest to `query`."""
    scored = [
        (document.key, document.text_hash, float((document.vectors @ query.vector).max()))
        for document in documents
        if _matches_query(document, query)
    ]
    return sorted(scored, key=lambda row: -row[2])[:count]


def assert_exact(reader, documents, query, count):
    """Assert that `reader` agrees with brute force. Nearly tied documents may be in any order."""
    ranked = search_brute_force(documents, query, None)
    expected_by_key = {key: (text_hash, similarity) for key, text_hash, similarity in ranked}
    neighbors = reader.find_nearest(query, count)
    assert [n.similarity for n in neighbors] == pytest.approx(
        [e[2] for e in ranked[:count]], abs=1e-5
    )
    assert len({n.key for n in neighbors}) == len(neighbors)
    for key, text_hash, similarity in neighbors:
        assert expected_by_key[key] == (text_hash, pytest.approx(similarity, abs=1e-5))


def list_all_keys(reader, count=7):
    """Return every key, read in pages small enough to exercise the pagination."""
    return list_indexed_keys(reader, count)


def apply_random_changes(rng, writer, model, keys=150, changes=40, dimensions=DIMENSIONS):
    """Apply the same random changes to `writer` and to the dictionary `model`, and commit."""
    for _ in range(rng.integers(1, changes)):
        if rng.random() < 0.85:
            key = str(rng.integers(keys))
            model[key] = generate_document(rng, key, dimensions)
            writer.upsert(model[key])
        else:
            writer.delete(deleted_keys := _sample_values(rng, 6, keys))
            for key in deleted_keys:
                model.pop(key, None)
    writer.commit()


@contextmanager
def open_vector_engine(name, path=None, database_url=None, settings=None, **limits):
    """Yield the vector engine `name`, configured with the [engine] table `settings`."""
    context = EngineContext(path, Database(database_url or "", timeout=30), Limits(**limits))
    with closing(EngineRegistry(context)) as engines:
        yield engines.get_vector_engine(Engine(**settings or {}).get_endpoint(name))


class VectorIndex:
    """A new index, its writer and its reader."""

    def __init__(self, engine, shape=INDEX_SCHEMA, name=INDEX_NAME):
        engine.create_index(name, shape)
        self.writer, self.reader = engine.open_writer(name, shape), engine.open_reader(name, shape)

    def put(self, *documents):
        """Upsert and commit `documents`."""
        for document in documents:
            self.writer.upsert(document)
        self.commit()

    def commit(self):
        self.writer.commit()
        self.reader.refresh()

    def search_keys(self, *arguments, count=100, **options):
        return [
            neighbor.key
            for neighbor in self.reader.find_nearest(
                build_vector_query(*arguments, **options), count
            )
        ]
