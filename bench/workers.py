"""python -m bench.workers --messages FILE: catch up on a slow engine, with one worker and several.

A proxy delays each write request to a real server. Each worker is a `sightline worker` process.

"Single" is the queue that an outage of the engine leaves, with one job for each edit, of which a
batch takes 100. "Bulk" is one UPDATE, in batches of 5,000, so CPU time also limits its speedup.
"""

import argparse
import os
import random
import re
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import psycopg

from bench import corpus
from bench.timing import get_machine_cpu_seconds, print_row, print_table_header, wait_until
from sightline import Sightline
from sightline.demo.history import read_history
from sightline.demo.postgres import run_private_postgres
from tests.support.servers import EngineServers

_WRITE_REQUEST = re.compile(rb"(POST|PUT) \S*/(_bulk|_update/\S+|documents(/delete\S*)?)[ ?]")
_EDIT = "UPDATE messages SET body = body || ' edited' WHERE id < %s"
# What an outage of the engine leaves of edits that were committed one at a time.
_QUEUE_ONE_JOB_PER_EDIT = """
    WITH changes AS (DELETE FROM sightline.outbox RETURNING keys)
    INSERT INTO sightline.job (index_id, lane, kind, keys)
    SELECT i.id, 'project', 'project', ARRAY[key]
    FROM sightline.index i, (SELECT DISTINCT unnest(keys) FROM changes) changed(key)
"""
_IS_CAUGHT_UP = "SELECT NOT (EXISTS (TABLE sightline.outbox) OR EXISTS (TABLE sightline.job))"
_WARM_UP_EDITS = 800
_TIMEOUT = 600


class DelayingProxy(socketserver.ThreadingTCPServer):
    """Forwards connections to the server at `url`, and delays each write by `delay` seconds."""

    daemon_threads = True

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), None)
        self._target = urlsplit(url)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.delay, self.write_times = 0, []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, client, address):
        with socket.create_connection((self._target.hostname, self._target.port)) as server:
            threading.Thread(target=self._forward, args=(server, client), daemon=True).start()
            self._forward(client, server)

    def _forward(self, source, sink):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(2**20):
                if _WRITE_REQUEST.match(data):
                    self.write_times.append(time.monotonic())
                    time.sleep(self.delay)
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m bench.workers", description=__doc__)
    add = parser.add_argument
    add("--messages", type=Path, required=True, help="chat history, as JSON lines")
    add("--engine", choices=("opensearch", "meilisearch"), default="opensearch")
    add("--delay", type=float, default=0.2, help="seconds added to each write request")
    add("--workers", type=int, default=4)
    add("--single-edits", type=int, default=2400, help="edits that were committed one at a time")
    add("--bulk-edits", type=int, default=60_000, help="edits of one statement")
    return parser.parse_args()


@contextmanager
def run_worker(directory):
    command = [Path(sys.executable).parent / "sightline", "worker"]
    with subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.terminate()


def measure_catch_up(connection, proxy, edit_count, is_bulk):
    """Edit `edit_count` messages, and return the seconds, write requests and busy cores until every
    edit is indexed."""

    def fetch_value(query, *parameters):
        return connection.execute(query, parameters or None).fetchone()[0]

    version = fetch_value("SELECT max(version) FROM sightline.receipt")
    with connection.transaction():
        connection.execute(_EDIT, [edit_count])
        if not is_bulk:
            connection.execute(_QUEUE_ONE_JOB_PER_EDIT)
        proxy.write_times.clear()
    started_at, cpu_seconds = time.monotonic(), get_machine_cpu_seconds()
    wait_until(lambda: fetch_value(_IS_CAUGHT_UP), _TIMEOUT)
    seconds = time.monotonic() - started_at
    busy_cores = (get_machine_cpu_seconds() - cpu_seconds) / seconds
    count_receipts = "SELECT count(*) FROM sightline.receipt WHERE version > %s"
    if (receipt_count := fetch_value(count_receipts, version)) != edit_count:
        raise RuntimeError(f"{receipt_count} of {edit_count} edits were indexed")
    return seconds, len(proxy.write_times), busy_cores


def main():
    options = parse_options()
    workloads = {"Single": options.single_edits, "Bulk": options.bulk_edits}
    with ExitStack() as stack:
        settings = stack.enter_context(EngineServers()).get_settings(options.engine)
        proxy = stack.enter_context(DelayingProxy(settings[options.engine]["url"]))
        url = stack.enter_context(run_private_postgres()).get_url()
        connection = stack.enter_context(psycopg.connect(url, autocommit=True))
        history = list(read_history(options.messages))
        corpus.load_corpus(
            connection, history, max(*workloads.values(), _WARM_UP_EDITS), random.Random(0)
        )
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (config := directory / "sightline.toml").write_text(
            f'database.url = "{url}"\nengine.text = "{options.engine}"\n'
            f'engine.{options.engine}.url = "{proxy.url}"\n'
            + (Path(__file__).parent / "sightline.toml").read_text()
        )
        app = stack.enter_context(Sightline.from_config(config))
        app.install()
        stack.callback(app.uninstall)
        app.sync()
        proxy.delay, results = options.delay, {}
        stack.enter_context(run_worker(directory))
        wait_until(lambda: app.status().workers, _TIMEOUT)
        # The single worker runs last, so a server that is still warming up favors it.
        for worker_count in (options.workers, 1):
            with ExitStack() as followers:
                for _ in range(worker_count - 1):
                    followers.enter_context(run_worker(directory))
                wait_until(lambda n=worker_count: len(app.status().workers) == n, _TIMEOUT, 0.5)
                if worker_count > 1:
                    measure_catch_up(connection, proxy, _WARM_UP_EDITS, is_bulk=False)
                for name, edit_count in workloads.items():
                    result = measure_catch_up(connection, proxy, edit_count, name == "Bulk")
                    results[name, worker_count] = result
    title = f"{options.engine} with {options.delay:g} s a write, on {os.cpu_count()} cores"
    columns = ("Edits", "Workers", "Seconds", "Write requests", "Busy cores", "Speedup")
    print_table_header(title, "Workload", *columns)
    for name, edit_count in workloads.items():
        for worker_count in (1, options.workers):
            result = results[name, worker_count]
            print_row(name, edit_count, worker_count, *result, results[name, 1][0] / result[0])


if __name__ == "__main__":
    main()
