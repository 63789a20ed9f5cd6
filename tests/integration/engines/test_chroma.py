"""Chroma-specific behavior. conformance/test_vector_engine.py covers the shared contract."""

import httpx
import numpy as np
import pytest

from sightline.demo.postgres import find_free_port
from sightline.engines.chroma import engine as chroma_engine
from sightline.engines.chroma.client import COLLECTIONS_PATH, KEY_VARIABLE
from sightline.engines.protocols import FilterCondition
from sightline.errors import BadConfig, IndexUnavailable
from tests.support.http_stub import run_stub_server
from tests.support.servers import chromadb
from tests.support.vectors import (
    INDEX_NAME,
    INDEX_SCHEMA,
    VectorIndex,
    build_vector_document,
    build_vector_query,
    generate_vectors,
    open_vector_engine,
)


def open_chroma_engine(url, **limits):
    return open_vector_engine("chromadb", settings={"chromadb": {"url": url}}, **limits)


@pytest.fixture
def url(servers):
    return servers.get_settings("chromadb")["chromadb"]["url"]


@pytest.fixture
def engine(url):
    with open_chroma_engine(url, search_seconds=300) as engine:
        yield engine
        engine.drop_index(INDEX_NAME)


def test_api_key_is_sent_but_not_in_errors(monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, " hunter2\n")
    with (
        run_stub_server((401, b"bad key hunter2")) as server,
        open_chroma_engine(server.url) as engine,
    ):
        with pytest.raises(IndexUnavailable, match=KEY_VARIABLE) as raised:
            engine.has_index(INDEX_NAME)
        monkeypatch.setenv(KEY_VARIABLE, "hunter2\nX-Other: 1")
        with pytest.raises(BadConfig, match=f"{KEY_VARIABLE} .*character"):
            engine.has_index(INDEX_NAME)
    [(headers, _)] = server.requests
    assert (headers["X-Chroma-Token"], headers["Authorization"]) == ("hunter2", "Bearer hunter2")
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("status", [200, 302, 404, 503])
def test_response_from_another_server_does_not_mean_a_lost_index(status):
    with (
        run_stub_server((status, b"<html>")) as server,
        open_chroma_engine(server.url) as engine,
        pytest.raises(IndexUnavailable),
    ):
        engine.has_index(INDEX_NAME)


def test_wrong_url_path_is_a_configuration_error(url):
    with (
        open_chroma_engine(f"{url}/api/v2") as engine,
        pytest.raises(BadConfig, match="ends before /api"),
    ):
        engine.check_server()


def test_drift_reports_the_distance_metric(url, engine):
    httpx.post(f"{url}{COLLECTIONS_PATH}", json={"name": INDEX_NAME}).raise_for_status()
    assert "hnsw.space" in engine.detect_drift(INDEX_NAME, INDEX_SCHEMA)


def test_index_listing_is_paginated(engine, monkeypatch):
    monkeypatch.setattr(chroma_engine, "_NAMES_PER_REQUEST", 2)
    names = [f"{INDEX_NAME}_{n}" for n in range(5)]
    for name in names:
        engine.create_index(name, INDEX_SCHEMA)
    listed_names = engine.list_indexes()
    for name in names:
        engine.drop_index(name)
    assert set(names) <= set(listed_names)


@pytest.mark.parametrize("successful_request_count", [1, 2, 3])
@pytest.mark.parametrize("old_documents", [[], [build_vector_document("k", 2)]])
def test_partial_write_has_an_inconsistent_hash(
    engine, monkeypatch, successful_request_count, old_documents
):
    index, new_document = (
        VectorIndex(engine),
        build_vector_document("k", 0.1, 0.2, 0.3, 0.4, content_hash=3),
    )
    index.put(*old_documents)
    send, sent = index.writer._send_write, []

    def send_or_fail(*request):
        if len(sent) == successful_request_count:
            raise IndexUnavailable("injected failure.")
        sent.append(send(*request))

    with monkeypatch.context() as patched, pytest.raises(IndexUnavailable):
        patched.setattr(chroma_engine, "_MAX_REQUEST_BYTES", 0)
        patched.setattr(index.writer, "_send_write", send_or_fail)
        index.put(new_document)
    assert index.reader.get_content_hashes(["k"]) == {"k": -1}
    index.put(new_document)
    assert index.reader.get_content_hashes(["k"]) == {"k": 3}


def test_document_larger_than_a_batch_is_written_and_deleted(engine):
    index = VectorIndex(engine)
    index.put(build_vector_document("k", vectors=generate_vectors(np.random.default_rng(0), 5500)))
    assert index.reader.get_content_hashes(["k"]) == {"k": 2}
    index.writer.delete(["k"])
    index.commit()
    assert index.reader.get_content_hashes(["k"]) == {}


def test_largest_predicates_fit_sqlite_limits(engine):
    index, values = VectorIndex(engine), [str(n) for n in range(1000)]
    index.put(build_vector_document("k", teams=values[:9], tags=["0"]))
    conditions = [FilterCondition("tags", values)] * 8
    assert index.search_keys([], values, *conditions) == ["k"]
    with pytest.raises(IndexUnavailable, match="at most 8000 filter values, not 8001"):
        index.search_keys([], values, *conditions, FilterCondition("kind", ["x"]))


def test_commit_survives_a_server_kill(tmp_path):
    port = find_free_port()
    with open_chroma_engine(f"http://127.0.0.1:{port}") as engine:
        with chromadb.run_chroma(tmp_path, port):
            index = VectorIndex(engine)
            index.put(build_vector_document("kept", 0.1), build_vector_document("erased"))
            index.writer.delete(["erased"])
            index.commit()
        with pytest.raises(IndexUnavailable, match="cannot reach"):
            index.reader.find_nearest(build_vector_query(), 1)
        with chromadb.run_chroma(tmp_path, port):
            assert index.search_keys() == ["kept"]
