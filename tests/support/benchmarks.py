"""Fixtures that give a benchmark's process the addresses of the tests' servers."""

import os

import httpx
import pytest

from bench.addresses import MEILISEARCH_KEY_VARIABLE, URL_VARIABLES
from bench.servers import OPENSEARCH_URL_VARIABLE


@pytest.fixture
def benchmark_environment(monkeypatch, tmp_path):
    """Hide the addresses of the developer's peers, and keep a benchmark from waiting for a disk."""
    for variable in URL_VARIABLES.values():
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("PGOPTIONS", "-c synchronous_commit=off")


@pytest.fixture
def benchmark_opensearch(servers, monkeypatch):
    url = servers.get_settings("opensearch")["opensearch"]["url"]
    monkeypatch.setenv(OPENSEARCH_URL_VARIABLE, url)
    yield
    httpx.delete(f"{url}/messages,documents?ignore_unavailable=true").raise_for_status()


@pytest.fixture
def benchmark_meilisearch(servers, benchmark_environment, monkeypatch):
    url = servers.get_settings("meilisearch")["meilisearch"]["url"]
    monkeypatch.setenv(URL_VARIABLES["meilisearch"], url)
    monkeypatch.setenv(MEILISEARCH_KEY_VARIABLE, os.environ.get("SIGHTLINE_MEILISEARCH_KEY", ""))
