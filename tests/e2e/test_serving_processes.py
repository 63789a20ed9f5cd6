"""`sightline serve` as real processes: shared state, replacement and shutdown."""

import os
import signal
import socket
import sys
from contextlib import contextmanager

import httpx
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from sightline.web import supervisor
from sightline.web.http_protocol import MAX_REQUEST_HEAD_BYTES
from tests.support.chat import ANA, BEN, MESSAGE_TOML
from tests.support.polling import wait_until
from tests.support.processes import has_exited
from tests.support.web import build_auth_headers

# `int` raises TypeError when the child calls it with the shared state.
CRASH_LOOP_PROGRAM = """
from sightline.errors import ServerStopped
from sightline.web import server, supervisor

supervisor._MAX_FAILED_STARTS = 2
try:
    supervisor.serve_in_processes(int, server.open_listener("127.0.0.1", 0), 2)
except ServerStopped as error:
    print(error.code)
"""


class Cluster:
    """A running `serve --processes 2`."""

    def __init__(self, environment):
        self.temporary_directory = environment.directory / "tmp"
        self.temporary_directory.mkdir()
        environment.variables["TMPDIR"] = str(self.temporary_directory)
        self.supervisor = environment.start_process("serve", "--port", "0", "--processes", "2")
        self.url = self.supervisor.stdout.readline().split()[-1]
        self.wait_for_children()

    def list_children(self):
        """Return the child processes that have the listening socket."""
        children = psutil.Process(self.supervisor.pid).children()
        return [
            child for child in children if not has_exited(child) and child.net_connections("tcp")
        ]

    def wait_for_children(self):
        """Return the two children, once each has served a request."""
        wait_until(lambda: len(self.list_children()) == 2, timeout=60)
        children = self.list_children()
        for child in children:
            with self.route_to(child):
                assert self.get("/healthz").status_code == 200
        return children

    @contextmanager
    def route_to(self, child):
        """Suspend the other children, so that `child` accepts every connection."""
        others = [other for other in self.list_children() if other != child]
        for other in others:
            other.suspend()
        try:
            yield
        finally:
            for other in others:
                other.resume()

    def get(self, path, user=ANA, **claims):
        return httpx.get(self.url + path, headers=build_auth_headers(user, **claims), timeout=60)

    def search(self, child, user=ANA):
        with self.route_to(child):
            return self.get("/api/v1/search?q=plan", user)

    def replace_child(self, child):
        """Kill `child`, and return its replacement."""
        siblings = set(self.list_children()) - {child}
        child.kill()
        wait_until(lambda: has_exited(child))
        assert self.get("/healthz").status_code == 200
        [replacement] = set(self.wait_for_children()) - siblings
        return replacement

    def fetch_samples(self, child):
        """Return the values in the /metrics of `child`, by sample name and label values."""
        with self.route_to(child):
            text = self.get("/metrics", "admin", sightline=["admin"]).text
        return {
            (sample.name, *sample.labels.values()): sample.value
            for family in text_string_to_metric_families(text)
            for sample in family.samples
        }


@pytest.fixture
def default_sighup():
    """Stop ignoring SIGHUP, which child processes would inherit under nohup."""
    previous_handler = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGHUP, previous_handler)


def list_result_ids(response):
    return [result["id"] for result in response.json()["results"]]


def test_processes_share_one_rate_limit(environment):
    environment.configure_synced_app(MESSAGE_TOML + "[limits]\nsearches_per_minute = 1")
    cluster = Cluster(environment)
    first, second = cluster.list_children()
    assert [cluster.search(child).status_code for child in (first, second)] == [200, 429]
    assert [cluster.search(child, BEN).status_code for child in (second, first)] == [200, 429]
    assert cluster.search(cluster.replace_child(second), BEN).status_code == 429


def test_metrics_cover_all_processes_and_survive_a_replacement(environment):
    environment.insert_messages("plan")
    environment.configure_synced_app(MESSAGE_TOML)
    cluster = Cluster(environment)
    first, second = cluster.list_children()
    for child in (first, second, second):
        assert cluster.search(child).status_code == 200
    for child in (first, second):
        assert cluster.fetch_samples(child)["sightline_search_seconds_count",] == 3

    replacement = cluster.replace_child(second)
    assert cluster.search(replacement).status_code == 200
    samples = cluster.fetch_samples(replacement)
    assert samples["sightline_search_seconds_count",] == 4
    assert samples["sightline_candidates_total", "shown"] == 4
    for name in ("supervisor", "server-1", "server-2"):
        assert samples["process_resident_memory_bytes", name] > 0
    status = cluster.get("/api/v1/admin/status", "admin", sightline=["admin"]).json()
    assert status["searches"]["count"] == 4


def test_replacement_keeps_the_declarations_read_at_startup(environment):
    [key] = environment.insert_messages("plan")
    environment.configure_synced_app(MESSAGE_TOML)
    cluster = Cluster(environment)
    environment.configure_app(MESSAGE_TOML.replace("user_id = :actor", "user_id <> :actor"))
    replacement = cluster.replace_child(cluster.list_children()[0])
    assert list_result_ids(cluster.search(replacement, ANA)) == [key]
    assert list_result_ids(cluster.search(replacement, BEN)) == []

    (environment.directory / "sightline.toml").unlink()
    assert list_result_ids(cluster.search(cluster.replace_child(replacement))) == [key]


def test_supervisor_fails_if_no_process_can_start(environment, capfd):
    process = environment.start_process("-c", CRASH_LOOP_PROGRAM, program=sys.executable)
    assert process.stdout.read() == "server_stopped\n"
    assert "exited with status 1; restarting in 1 s" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("signal_number", "exit_status"),
    [(signal.SIGTERM, 0), (signal.SIGHUP, 0), (signal.SIGKILL, -signal.SIGKILL)],
)
@pytest.mark.usefixtures("default_sighup")
def test_processes_share_a_port_and_exit_with_the_supervisor(
    environment, signal_number, exit_status
):
    environment.configure_synced_app(MESSAGE_TOML)
    cluster = Cluster(environment)
    children = cluster.list_children()
    [key] = environment.insert_messages("plan")
    wait_until(lambda: list_result_ids(cluster.search(children[0])) == [key])
    assert list_result_ids(cluster.search(children[1])) == [key]
    assert list(cluster.temporary_directory.glob("sightline-*"))

    cluster.supervisor.send_signal(signal_number)
    assert cluster.supervisor.wait(30) == exit_status
    wait_until(lambda: all(map(has_exited, children)))
    assert list(cluster.temporary_directory.glob("sightline-*")) == []


@pytest.mark.usefixtures("default_sighup")
def test_single_process_limits_the_request_head_and_exits_cleanly_on_sighup(environment, capfd):
    environment.configure_synced_app(MESSAGE_TOML)
    server = environment.start_process("serve", "--port", "0")
    url = httpx.URL(server.stdout.readline().split()[-1])
    long_request = f"GET /api/v1/search?q={'a' * 100_000} HTTP/1.1\r\nHost: localhost\r\n"
    authorization = build_auth_headers(ANA)["Authorization"]
    assert b"q has 100000 characters" in send_raw_request(
        url, f"{long_request}Authorization: {authorization}\r\nConnection: close\r\n\r\n"
    )
    with pytest.raises(ConnectionError):
        send_raw_request(url, f"{long_request}X-Padding: {'a' * 100 * MAX_REQUEST_HEAD_BYTES}")
    server.send_signal(signal.SIGHUP)
    assert server.wait(30) == 0
    assert "Traceback" not in capfd.readouterr().err


def send_raw_request(url, request):
    with socket.create_connection((url.host, url.port), timeout=30) as connection:
        connection.sendall(request.encode())
        return connection.makefile("rb").read()


def test_default_process_count_follows_cpu_affinity_up_to_a_limit(monkeypatch):
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        assert supervisor.get_default_process_count() == 1
    finally:
        os.sched_setaffinity(0, cores)
    monkeypatch.setattr(supervisor, "cpu_count", lambda: 64)
    assert supervisor.get_default_process_count() == supervisor.MAX_DEFAULT_PROCESSES
