"""pgvector-specific behavior. conformance/test_vector_engine.py covers the shared contract."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import psycopg
import pytest

from sightline import Engine
from sightline.errors import BadConfig, IndexUnavailable
from tests.support.chat import CHAT_SCHEMA, declare_message
from tests.support.polling import wait_until
from tests.support.servers.pgbouncer import requires_pgbouncer
from tests.support.vectors import (
    INDEX_NAME,
    INDEX_SCHEMA,
    VectorIndex,
    build_vector_document,
    build_vector_query,
    generate_vectors,
    open_vector_engine,
)


@pytest.fixture
def postgres(pgvector_postgres):
    return pgvector_postgres


@pytest.fixture
def environment(pgvector_environment):
    pgvector_environment.execute("CREATE SCHEMA sightline")
    return pgvector_environment


@pytest.fixture
def engine(environment):
    with open_vector_engine("pgvector", database_url=environment.url) as engine:
        yield engine


def test_missing_extension_error_includes_the_fix(environment, engine):
    VectorIndex(engine)
    environment.execute("DROP EXTENSION vector CASCADE")
    assert not engine.has_index(INDEX_NAME)
    for call in (engine.check_server, lambda: engine.create_index(INDEX_NAME, INDEX_SCHEMA)):
        with pytest.raises(BadConfig, match="run: CREATE EXTENSION vector;"):
            call()
    engine.drop_index(INDEX_NAME)
    assert engine.list_indexes() == []


def test_old_extension_is_rejected(environment, engine):
    environment.execute("UPDATE pg_extension SET extversion = '0.7.4' WHERE extname = 'vector'")
    with pytest.raises(BadConfig, match=r"0\.7\.4 is too old.*ALTER EXTENSION"):
        engine.check_server()


def test_check_warns_of_a_version_with_vacuum_defects(pgvector_environment, monkeypatch):
    pgvector_environment.execute(CHAT_SCHEMA)
    declaration = declare_message(index_type="vector")
    app = pgvector_environment.create_app(declaration, engine=Engine(vector="pgvector"))
    version = pgvector_environment.fetch_value(
        "SELECT extversion FROM pg_extension WHERE extname = 'vector'"
    )
    major, minor, patch = map(int, version.split("."))
    for safe_patch, expected_levels in ((patch, []), (patch + 1, ["warning"])):
        safe_version = major, minor, safe_patch
        monkeypatch.setattr("sightline.engines.pgvector.engine._MIN_SAFE_VERSION", safe_version)
        findings = app.check().findings
        assert [f.level for f in findings if f"pgvector {version}" in f.message] == expected_levels


def test_unprivileged_role_needs_only_schema_grants(environment, create_role):
    name, url = create_role("GRANT USAGE, CREATE ON SCHEMA sightline TO {role}")
    with open_vector_engine("pgvector", database_url=url) as engine:
        with pytest.raises(BadConfig, match='GRANT USAGE ON SCHEMA "Extra, too"'):
            engine.check_server()
        environment.execute(f'GRANT USAGE ON SCHEMA "Extra, too" TO {name}')
        index = VectorIndex(engine)
        index.put(build_vector_document("k"))
        assert index.search_keys() == ["k"]


def test_too_many_dimensions_are_rejected(engine):
    with pytest.raises(BadConfig, match="at most 16000 dimensions"):
        engine.create_index(INDEX_NAME, replace(INDEX_SCHEMA, dimensions=16_001))


def test_drift_reports_a_dropped_index(environment, engine):
    VectorIndex(engine)
    environment.execute(f"DROP INDEX sightline.{INDEX_NAME}_vgraph")
    assert engine.detect_drift(INDEX_NAME, INDEX_SCHEMA) == [
        f"the Postgres index {INDEX_NAME}_vgraph"
    ]


def test_longest_index_name_is_not_truncated(engine):
    name, index_schema = (
        INDEX_NAME.replace("test", "x" * 16),
        replace(INDEX_SCHEMA, scope_is_array=(False,) * 12),
    )
    engine.create_index(name, index_schema)
    assert (engine.list_indexes(), engine.detect_drift(name, index_schema)) == ([name], [])


def test_concurrent_batches_replace_and_delete_every_document(engine, monkeypatch):
    monkeypatch.setattr("sightline.engines.pgvector.engine._ROWS_PER_COPY", 4)
    index, keys = VectorIndex(engine), list(map(str, range(15)))
    index.put(*(build_vector_document(key, 0.1, 3) for key in keys))
    index.writer.delete(keys[:5])
    index.put(*(build_vector_document(key, 0.1, 1, content_hash=7) for key in keys[5:]))
    assert index.reader.get_content_hashes(keys) == dict.fromkeys(keys[5:], 7)


def test_failed_batch_is_rolled_back(engine):
    index = VectorIndex(engine)
    index.put(build_vector_document("k"))
    with pytest.raises(IndexUnavailable):
        index.put(build_vector_document("k", content_hash=3), build_vector_document("bad", np.nan))
    assert index.reader.get_content_hashes(["k", "bad"]) == {"k": 2}


@pytest.mark.parametrize("dimensions", [8, 2001])
def test_exhausted_hnsw_scan_falls_back_to_an_exact_scan(environment, engine, dimensions):
    index_schema, rng = replace(INDEX_SCHEMA, dimensions=dimensions), np.random.default_rng(0)
    out_of_scope, in_scope = (
        generate_vectors(rng, 400, dimensions),
        generate_vectors(rng, 12, dimensions),
    )
    out_of_scope[:, 0], in_scope[:, 0] = abs(out_of_scope[:, 0]), -abs(in_scope[:, 0])
    index = VectorIndex(engine, index_schema)
    index.put(build_vector_document("crowd", vectors=out_of_scope, scope="b"))
    index.put(
        *(build_vector_document(str(n), vectors=vector[None]) for n, vector in enumerate(in_scope))
    )
    database = environment.fetch_value("SELECT current_database()")
    for setting in ("enable_sort = off", "hnsw.max_scan_tuples = 1"):
        environment.execute(f"ALTER DATABASE {database} SET {setting}")
    query = build_vector_query(vector=np.eye(dimensions, dtype=np.float32)[0])
    with open_vector_engine("pgvector", database_url=environment.url) as limited_engine:
        neighbors = limited_engine.open_reader(INDEX_NAME, index_schema).find_nearest(query, 10)
    assert [int(neighbor.key) for neighbor in neighbors] == np.argsort(-in_scope[:, 0])[
        :10
    ].tolist()
    scan_count_sql = "SELECT idx_scan FROM pg_stat_user_indexes WHERE indexrelname = %s"
    wait_until(lambda: environment.fetch_value(scan_count_sql, f"{INDEX_NAME}_vgraph") > 0)


@requires_pgbouncer
def test_transaction_pooling_works_and_leaks_no_setting(pgbouncer_url):
    with open_vector_engine("pgvector", database_url=pgbouncer_url) as engine:
        index = VectorIndex(engine)
        index.put(*(build_vector_document(str(n), n / 9, 3) for n in range(20)))
        with ThreadPoolExecutor(4) as threads:
            results = list(threads.map(lambda _: index.search_keys(count=3), range(40)))
        assert results == [["0", "1", "2"]] * 40
    with psycopg.connect(pgbouncer_url, autocommit=True) as connection:
        for _ in range(4):
            assert connection.execute("SHOW search_path").fetchone() == ('"$user", public',)
