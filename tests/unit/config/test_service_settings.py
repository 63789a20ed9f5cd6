"""Validation of the URL settings of engines and model servers. No test connects to a server."""

import pytest

from sightline.config.embedding import Embedding
from sightline.config.engines import Engine
from sightline.config.files import Transcription
from sightline.embedding import remote as embedding
from sightline.engines.chroma import client as chroma
from sightline.engines.meilisearch import client as meilisearch
from sightline.errors import BadConfig

URL_PARSERS = {
    "engine.meilisearch.url": lambda url: (
        Engine(meilisearch={"url": url}).get_endpoint("meilisearch").urls[0]
    ),
    "engine.chromadb.url": lambda url: (
        Engine(chromadb={"url": url}).get_endpoint("chromadb").urls[0]
    ),
    "engine.opensearch.url": lambda url: (
        Engine(opensearch={"url": ["http://first", url]}).get_endpoint("opensearch").urls[1]
    ),
    "embedding.url": lambda url: Embedding(provider="tei", url=url).url,
    "files.transcription.url": lambda url: Transcription(provider="openai", url=url).url,
}
VALID_URLS = [
    "http://127.0.0.1:7700",
    "HTTPS://Example.com./v1",
    "http://[::1]:65535",
    "http://my_service/services/http:tei:80/proxy/a%20b",
    " https://example.com/v1\n",
]
URLS_WITH_SECRETS = [
    "https://me:hunter2@host",
    "https://me:12/hunter2@host",
    "https://host/v1?key=hunter2",
    "https://host/#hunter2",
    "https://host/v1?",
]
MALFORMED_URLS = [
    "",
    "host:80",
    "ftp://host",
    "http://",
    "http://me:hunter2",
    "http://host:0",
    "http://host:65536",
    "http://[:::]",
    "http://a..b",
    f"http://{'a' * 64}",
    "http://hôte",
    "http://host/a b",
    "http://host/\x1b[2J",
]


@pytest.mark.parametrize("setting", URL_PARSERS)
def test_valid_url_is_accepted(setting):
    assert [URL_PARSERS[setting](url) for url in VALID_URLS] == [url.strip() for url in VALID_URLS]


@pytest.mark.parametrize("setting", URL_PARSERS)
@pytest.mark.parametrize(
    ("urls", "cause"),
    [(URLS_WITH_SECRETS, "have no password"), (MALFORMED_URLS, "be an http or https")],
)
def test_invalid_url_is_rejected_without_being_quoted(setting, urls, cause):
    for url in urls:
        with pytest.raises(BadConfig, match=f"{setting} must {cause}") as error:
            URL_PARSERS[setting](url)
        assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    "client", [chroma.ChromaClient, meilisearch.MeilisearchServer, embedding.EmbeddingClient]
)
def test_missing_certificate_file_error_names_the_variable(client, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "absent"))
    with pytest.raises(BadConfig, match="SSL_CERT_FILE"):
        client("https://unused")
