"""The retry policy and errors of `JsonClient`."""

import json
import logging
import time
import traceback
from contextlib import closing
from email.utils import formatdate
from itertools import repeat

import pytest

from sightline.deadline import Deadline
from sightline.errors import ServiceUnavailable
from sightline.http_client import (
    RETRY_DELAYS,
    HttpStatusError,
    JsonClient,
    build_bearer_header,
    parse_retry_after,
)
from tests.support.http_stub import run_stub_server

SUCCESS = (200, b'{"ok": true}')
DISCONNECT = (None, b"")
SECRET = "hunter2"


class StubStatusError(HttpStatusError, ServiceUnavailable):
    pass


class StubClient(JsonClient):
    service_name = "Stub"
    url_setting = "stub.url"
    error_class = ServiceUnavailable
    max_response_bytes = 100_000

    def _build_headers(self):
        return build_bearer_header(SECRET)

    def _build_status_error(self, url, status, body):
        return StubStatusError(status, f"Stub at {url} returned status {status}.")


def send_post(server, timeout=30, **options):
    with closing(StubClient(server.url)) as client:
        body = {"text": SECRET}
        return client.send_request("POST", "/x", Deadline(timeout), json.loads, body, **options)


def test_transient_failures_are_retried_with_the_same_request():
    with run_stub_server((503, b""), DISCONNECT, (429, b""), SUCCESS) as server:
        assert send_post(server) == {"ok": True}
    assert [json.loads(body) for _, body in server.requests] == [{"text": SECRET}] * 4
    assert {headers["Authorization"] for headers, _ in server.requests} == {f"Bearer {SECRET}"}


@pytest.mark.parametrize(
    ("response", "message", "request_count"),
    [
        ((503, SECRET.encode()), "status 503", 1 + len(RETRY_DELAYS)),
        (DISCONNECT, "cannot reach Stub", 1 + len(RETRY_DELAYS)),
        ((400, SECRET.encode()), "status 400", 1),
        ((302, b""), "status 302", 1),
        ((200, SECRET.encode()), "malformed response. Check stub.url", 1),
        ((200, b" " * 100_001), "more than 100,000 bytes", 1),
    ],
    ids=["transient", "disconnect", "permanent", "redirect", "malformed", "oversized"],
)
def test_failure_reports_its_cause_without_key_or_body(response, message, request_count, caplog):
    caplog.set_level(logging.DEBUG)
    with run_stub_server(response) as server, pytest.raises(ServiceUnavailable) as raised:
        send_post(server)
    assert message in str(raised.value)
    assert len(server.requests) == request_count
    assert SECRET not in caplog.text + "".join(traceback.format_exception(raised.value))


def test_non_idempotent_request_is_sent_once():
    with run_stub_server((503, b""), SUCCESS) as server, pytest.raises(StubStatusError):
        send_post(server, idempotent=False)
    assert len(server.requests) == 1


def test_expired_deadline_sends_no_request():
    with run_stub_server(SUCCESS) as server, pytest.raises(ServiceUnavailable, match="timed out"):
        send_post(server, timeout=0)
    assert server.requests == []


def test_deadline_ends_a_response_that_keeps_streaming():
    with (
        run_stub_server((200, repeat(b" "))) as server,
        pytest.raises(ServiceUnavailable, match="timed out"),
    ):
        send_post(server, timeout=0.2)


def test_backoff_longer_than_the_deadline_is_skipped(monkeypatch):
    monkeypatch.setattr(StubClient, "rate_limit_delays", [3600])
    with run_stub_server((429, b""), SUCCESS) as server, pytest.raises(StubStatusError):
        send_post(server)
    assert len(server.requests) == 1


def test_short_retry_after_replaces_the_backoff(monkeypatch):
    delays = []
    monkeypatch.setattr("sightline.http_client.time.sleep", delays.append)
    with run_stub_server((429, [], ("Retry-After", "1")), (503, []), SUCCESS) as server:
        assert send_post(server) == {"ok": True}
    assert delays[:2] == [1, RETRY_DELAYS[1]]


@pytest.mark.parametrize("status", [429, 503])
def test_long_retry_after_is_left_to_the_caller(status):
    with (
        run_stub_server((status, b"", ("Retry-After", "20")), SUCCESS) as server,
        pytest.raises(StubStatusError) as raised,
    ):
        send_post(server)
    assert (raised.value.retry_after, len(server.requests)) == (20, 1)


def test_retry_after_is_a_number_or_a_date():
    assert parse_retry_after(formatdate(time.time() + 600, usegmt=True)) == pytest.approx(600, 0.1)
    assert [parse_retry_after(header) for header in ("7", "0.5", "9" * 400)] == [7, 0.5, 3600]
    for header in ("", "soon", "-5", "nan", formatdate(0), "1 Jan 99999999999 00:00:00 GMT"):
        assert parse_retry_after(header) == 0
