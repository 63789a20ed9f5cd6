"""The OpenSearch client: failover, deadlines, error messages and authentication."""

import hmac
import json
import logging
import os
import ssl
import subprocess
import threading
import time
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, urlsplit

import httpx
import pytest

from sightline import Limits
from sightline.demo.postgres import find_free_port
from sightline.engines import statistics_cache
from sightline.engines.opensearch.auth import PASSWORD_VARIABLE, REGION_VARIABLE, USER_VARIABLE
from sightline.errors import BadConfig, IndexUnavailable
from tests.support.opensearch_index import (
    CHAT_SCHEMA,
    OpenIndex,
    build_document,
    build_query,
    create_engine,
)

ACCESS_KEY, SECRET_KEY, SESSION_TOKEN, REGION = "AKIDTEST", "test-secret", "test-token", "eu-west-1"


@pytest.fixture(scope="module")
def url(servers):
    return servers.get_settings("opensearch")["opensearch"]["url"]


@pytest.fixture(scope="module")
def index_name(url):
    """The name of an index whose one document has the key 1 and the text "hello"."""
    with closing(create_engine(url)) as engine:
        index = OpenIndex(engine, CHAT_SCHEMA)
        index.add_documents(build_document(1, "hello"))
        assert search_hello(engine, index.name) == ["1"]
        yield index.name
        engine.drop_index(index.name)


@pytest.fixture
def aws_credentials(monkeypatch, tmp_path):
    """Static credentials in the environment, with every other source of botocore disabled."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
    monkeypatch.setenv("AWS_SESSION_TOKEN", SESSION_TOKEN)
    monkeypatch.setenv(REGION_VARIABLE, REGION)


def search_hello(engine, index_name):
    reader = engine.open_reader(index_name, CHAT_SCHEMA)
    return [key for key, *_ in reader.search(build_query("hello"), None, 9)]


@contextmanager
def run_http_server(handle_request, tls=None):
    """Yield a server that calls `handle_request(request, body)`, and records its `requests`."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self):
            server.requests.append(self)
            handle_request(self, self.rfile.read(int(self.headers.get("Content-Length", 0))))

        do_POST = do_PUT = do_DELETE = do_GET

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.requests = []
        server.url = f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def send_response(request, status, content):
    request.send_response(status)
    request.send_header("Content-Length", str(len(content)))
    request.end_headers()
    request.wfile.write(content)


def run_fake_node(status, response, tls=None):
    """Run a server that always returns `status` and `response`."""
    content = (response if isinstance(response, str) else json.dumps(response)).encode()
    return run_http_server(lambda request, body: send_response(request, status, content), tls)


def has_valid_signature(request, body):
    """Verify AWS Signature Version 4 from the received bytes alone, without botocore."""
    algorithm, _, parameter_list = request.headers.get("Authorization", "").partition(" ")
    if algorithm != "AWS4-HMAC-SHA256" or request.headers["X-Amz-Security-Token"] != SESSION_TOKEN:
        return False
    parameters = dict(parameter.split("=") for parameter in parameter_list.split(", "))
    header_names = parameters["SignedHeaders"].split(";")
    target, timestamp = urlsplit(request.path), request.headers["X-Amz-Date"]
    query = sorted(
        (quote(name, safe=""), quote(value, safe="")) for name, value in parse_qsl(target.query)
    )
    canonical_request = [
        request.command,
        quote(target.path),
        "&".join(map("=".join, query)),
        "".join(f"{name}:{request.headers[name]}\n" for name in header_names),
        parameters["SignedHeaders"],
        sha256(body).hexdigest(),
    ]
    scope = [timestamp[:8], REGION, "es", "aws4_request"]
    request_hash = sha256("\n".join(canonical_request).encode()).hexdigest()
    digest = f"AWS4{SECRET_KEY}".encode()
    for message in (*scope, "\n".join([algorithm, timestamp, "/".join(scope), request_hash])):
        digest = hmac.digest(digest, message.encode(), "sha256")
    return (
        {"host", "x-amz-date", "x-amz-security-token"} <= set(header_names)
        and parameters["Credential"] == "/".join([ACCESS_KEY, *scope])
        and parameters["Signature"] == digest.hex()
    )


@contextmanager
def run_signature_proxy(url):
    """Yield a server that forwards correctly signed requests under /search to `url`."""
    with httpx.Client(base_url=url, headers={"Content-Type": "application/json"}) as upstream:

        def forward(request, body):
            if not has_valid_signature(request, body):
                return send_response(request, 403, b'{"message": "signature mismatch"}')
            path = request.path.removeprefix("/search")
            response = upstream.request(request.command, path, content=body, timeout=60)
            return send_response(request, response.status_code, response.content)

        with run_http_server(forward) as proxy:
            yield proxy


SOME_SHARDS = {"total": 2, "successful": 1, "failed": 0}
EVERY_SHARD = SOME_SHARDS | {"successful": 2}
NO_HITS = {"timed_out": False, "_shards": EVERY_SHARD, "hits": {"hits": []}}


@pytest.mark.parametrize(
    ("status", "response"),
    [
        (200, NO_HITS | {"_shards": SOME_SHARDS}),
        (200, NO_HITS | {"timed_out": True}),
        (200, "<html>"),
        (200, {}),
        (429, {"error": {"type": "rejected_execution_exception"}}),
        (502, "<html>"),
    ],
)
def test_bad_response_fails_over_to_another_node_or_raises(index_name, url, status, response):
    with run_fake_node(status, response) as bad_node:
        with closing(create_engine(bad_node.url)) as engine, pytest.raises(IndexUnavailable):
            search_hello(engine, index_name)
        bad_node.requests.clear()
        closed_url = f"http://127.0.0.1:{find_free_port()}"
        with closing(create_engine(bad_node.url, closed_url, url)) as engine:
            assert [search_hello(engine, index_name) for _ in range(4)] == [["1"]] * 4
        assert len(bad_node.requests) == 1


def test_search_sends_one_request_once_statistics_are_cached(
    index_name, url, aws_credentials, monkeypatch
):
    monkeypatch.setattr(statistics_cache, "_MIN_DOCUMENTS_TO_CACHE", 1)
    monkeypatch.setattr(statistics_cache, "_COMMIT_SEQUENCE_SECONDS", 600)
    with run_signature_proxy(url) as proxy, closing(create_engine(proxy.url)) as engine:
        reader, request_counts = engine.open_reader(index_name, CHAT_SCHEMA), []
        for _ in range(2):
            reader.refresh(1)
            assert len(reader.search(build_query("hello hel"), None, 9)) == 1
            request_counts.append(len(proxy.requests))
    assert request_counts == [3, 4]


def test_nodes_alternate_across_threads_and_reuse_connections():
    with (
        run_fake_node(200, NO_HITS) as first,
        run_fake_node(200, NO_HITS) as second,
        closing(create_engine(first.url, second.url)) as engine,
    ):
        for _ in range(6):
            with ThreadPoolExecutor(1) as pool:
                assert pool.submit(search_hello, engine, "sightline_x").result() == []
    # The server has one handler for each connection.
    assert [(len(n.requests), len(set(n.requests))) for n in (first, second)] == [(3, 1)] * 2


@pytest.mark.parametrize("status", [200, 400, 503])
def test_query_is_neither_logged_nor_quoted(caplog, status):
    caplog.set_level(logging.DEBUG)
    with (
        run_fake_node(status, {"status": 400, "error": {"reason": "hello"}}) as node,
        closing(create_engine(node.url)) as engine,
        pytest.raises(IndexUnavailable, match="OpenSearch returned status") as raised,
    ):
        search_hello(engine, "sightline_x")
    assert "hello" not in f"{raised.value} {caplog.text}"
    assert len(node.requests) == (4 if status == 503 else 1)


def test_connection_error_names_the_node_and_the_cause():
    url = f"http://127.0.0.1:{find_free_port()}"
    message = f"cannot reach OpenSearch at {url} .*refused"
    with closing(create_engine(url)) as engine, pytest.raises(IndexUnavailable, match=message):
        engine.list_indexes()


def test_endless_response_ends_at_the_deadline():
    def send_endless_response(request, body):
        request.send_response(200)
        request.end_headers()
        with suppress(ConnectionError):
            while True:
                request.wfile.write(b" ")
                time.sleep(0.02)

    with (
        run_http_server(send_endless_response) as node,
        closing(create_engine(node.url, limits=Limits(search_seconds=0.2))) as engine,
        pytest.raises(IndexUnavailable, match=f"OpenSearch at {node.url} timed out"),
    ):
        search_hello(engine, "sightline_x")


@pytest.mark.parametrize(("status", "response"), [(404, "<html>"), (404, {}), (200, {}), (403, {})])
def test_proxy_response_is_not_reported_as_missing_index(status, response):
    with run_fake_node(status, response) as node, closing(create_engine(node.url)) as engine:
        with pytest.raises(IndexUnavailable):
            engine.is_index_current("sightline_x", 0)
        with pytest.raises(BadConfig):
            engine.check_server()


def test_unresponsive_node_times_out_once_and_is_then_skipped(index_name, url):
    with ThreadingHTTPServer(("127.0.0.1", 0), None) as unresponsive:
        urls = f"http://127.0.0.1:{unresponsive.server_port}", url
        with closing(create_engine(*urls, limits=Limits(search_seconds=1))) as engine:
            with pytest.raises(IndexUnavailable, match="timed out"):
                search_hello(engine, index_name)
            assert [search_hello(engine, index_name) for _ in range(2)] == [["1"]] * 2


def test_credentials_and_private_ca_come_from_the_environment(tmp_path, monkeypatch):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext"
    names = "subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), names, "-out", certificate, "-keyout", key], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    monkeypatch.setenv(USER_VARIABLE, "search")
    with pytest.raises(BadConfig, match=PASSWORD_VARIABLE):
        create_engine("https://127.0.0.1")
    monkeypatch.setenv(PASSWORD_VARIABLE, "sésame")
    with run_fake_node(401, "Unauthorized", tls) as node:
        with (
            closing(create_engine(node.url)) as engine,
            pytest.raises(IndexUnavailable, match="CERT"),
        ):
            engine.check_server()
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        with closing(create_engine(node.url)) as engine, pytest.raises(BadConfig) as raised:
            engine.check_server()
    assert PASSWORD_VARIABLE in str(raised.value) and "sésame" not in str(raised.value)
    expected_header = f"Basic {b64encode('search:sésame'.encode()).decode()}"
    assert [request.headers["Authorization"] for request in node.requests] == [expected_header]
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "absent"))
    with pytest.raises(BadConfig, match="SSL_CERT_FILE"):
        create_engine("https://127.0.0.1")


def test_every_request_has_a_valid_aws_signature(url, aws_credentials, monkeypatch):
    with run_signature_proxy(url) as proxy:
        with closing(create_engine(f"{proxy.url}/search")) as engine:
            engine.check_server()
            index = OpenIndex(engine, CHAT_SCHEMA)
            index.add_documents(build_document(1, "héllo 北京 world"))
            assert index.search_keys("hello world") == [1]
            assert index.name in engine.list_indexes() and engine.get_size_bytes(index.name) > 0
            assert engine.detect_drift(index.name, CHAT_SCHEMA) == []
            engine.drop_index(index.name)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another-secret")
        with closing(create_engine(proxy.url)) as engine, pytest.raises(BadConfig, match="403"):
            engine.check_server()


@pytest.mark.parametrize(
    ("variables", "error_class", "message"),
    [
        ({"AWS_ACCESS_KEY_ID": ""}, IndexUnavailable, "there are no AWS credentials"),
        ({"AWS_SECRET_ACCESS_KEY": ""}, IndexUnavailable, "PartialCredentialsError"),
        ({"AWS_PROFILE": "absent"}, IndexUnavailable, "ProfileNotFound"),
        ({REGION_VARIABLE: "Ireland"}, BadConfig, "such as eu-west-1"),
        ({USER_VARIABLE: "search", PASSWORD_VARIABLE: "x"}, BadConfig, "not both"),
    ],
)
def test_invalid_aws_settings_send_no_request(
    aws_credentials, monkeypatch, variables, error_class, message
):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with run_fake_node(200, {}) as node, pytest.raises(error_class, match=message):
        create_engine(node.url).check_server()
    assert node.requests == []
