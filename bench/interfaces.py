"""Call Sightline through each user interface. Every search function returns its result count."""

import json
import os
import secrets
import subprocess
import sys
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from urllib.parse import urlencode, urlsplit

from bench.client import Client
from sightline import Auth
from sightline.web.tokens import Tokens

COMMAND = str(Path(sys.executable).parent / "sightline")


def build_library_search(app):
    return lambda q, actor: len(app.search(q, actor=actor).results)


def build_library_query_search(app):
    def search(query, actor):
        filters = None if query.author is None else {"fromUserIds": [query.author]}
        return len(app.search(query.text, actor=actor, filters=filters, match=query.match).results)

    return search


@contextmanager
def run_in_background(command, **options):
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(15)
            process.kill()


@contextmanager
def run_worker(config):
    with run_in_background(
        [COMMAND, "worker", "--config", config], stdout=subprocess.PIPE
    ) as process:
        if not process.stdout.readline():
            raise RuntimeError("sightline worker failed")
        yield process


def _build_search_path(q, parameters=None):
    return f"/api/v1/search?{urlencode({'q': q, **(parameters or {})}, doseq=True)}"


class ApiClient:
    def __init__(self, url, secret, pid):
        self.url, self.pid = url, pid
        self._client = Client(url)
        self._issue_token = cache(Tokens(Auth(), secret).issue)

    def search(self, q, actor):
        return len(self.fetch_page(q, actor)["results"])

    def fetch_page(self, q, actor, parameters=None):
        headers = self._build_auth_headers(actor)
        return self._client.send_request("GET", _build_search_path(q, parameters), None, headers)

    def encode_search_request(self, q, actor):
        """Return the bytes of the HTTP request that `search` sends."""
        headers = {"Host": urlsplit(self.url).netloc, **self._build_auth_headers(actor)}
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        return f"GET {_build_search_path(q)} HTTP/1.1\r\n{lines}\r\n".encode()

    def search_by_mcp(self, q, actor):
        call = {"name": "search", "arguments": {"query": q, "limit": 20}}
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
        headers = self._build_auth_headers(actor) | {
            "Accept": "application/json, text/event-stream"
        }
        response = self._client.send_request("POST", "/mcp", body, headers)
        return len(response["result"]["structuredContent"]["results"])

    def _build_auth_headers(self, actor):
        return {"Authorization": f"Bearer {self._issue_token(str(actor), 600)}"}


@contextmanager
def run_api_server(command, **variables):
    """Run `command`, whose first output line ends with its URL, and yield a client."""
    secret = secrets.token_hex(32)
    environment = os.environ | variables | {"SIGHTLINE_JWT_SECRET": secret}
    with run_in_background(command, env=environment, stdout=subprocess.PIPE) as server:
        yield ApiClient(server.stdout.readline().split()[-1], secret, server.pid)


def run_sightline_server(config):
    """Run `sightline serve` with its default settings, which include a worker."""
    return run_api_server([COMMAND, "serve", "--port=0", "--config", config])


def build_cli_search(config):
    def search(q, actor):
        arguments = ["search", "--config", config, "--json", "--as", str(actor), q]
        return len(json.loads(subprocess.check_output([COMMAND, *arguments]))["results"])

    return search
