"""Measure commit-to-searchable latency under single-row inserts from another process."""

import multiprocessing
import queue
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import psycopg

from bench import corpus
from bench.queries import Query
from bench.servers import Meilisearch

WRITE_RATE = 1000
INSERT = (
    "INSERT INTO messages (id, channel_id, author_id, body, created_at) "
    "VALUES (%(id)s, %(channel_id)s, %(author_id)s, %(body)s, now())"
)
_PROBE_INTERVAL = 20
_POLL_SECONDS = 0.005
_FORWARD_SECONDS = 0.05


def generate_messages(run, count):
    first = max(run.fetch_value("SELECT max(id) + 1 FROM messages"), 7 * 10**9)
    return [
        {
            "id": key,
            "channel_id": run.rng.randrange(corpus.CHANNELS),
            "author_id": 0,
            "body": run.rng.choice(run.history).text,
        }
        for key in range(first, first + count)
    ]


def _forward_messages(server, committed, finished):
    """Send committed messages directly to Meilisearch: a lower bound for any sync tool."""
    while not (finished.wait(_FORWARD_SECONDS) and committed.empty()):
        if batch := [committed.get() for _ in range(committed.qsize())]:
            server.add(batch)


def _write_messages(url, messages, meilisearch):
    """Insert `messages` at `WRITE_RATE` in the child process and return the achieved rate."""
    committed, finished = queue.SimpleQueue(), threading.Event()
    with psycopg.connect(url, autocommit=True) as connection, ThreadPoolExecutor(1) as pool:
        # Lets one connection sustain WRITE_RATE on any disk.
        connection.execute("SET synchronous_commit = off")
        if meilisearch:
            forwarding = pool.submit(
                _forward_messages, Meilisearch(*meilisearch), committed, finished
            )
        started = time.monotonic()
        try:
            for index, message in enumerate(messages):
                time.sleep(max(0, started + index / WRITE_RATE - time.monotonic()))
                connection.execute(INSERT, message, prepare=True)
                committed.put(message)
                if index % _PROBE_INTERVAL == 0:
                    _probes.put((message["id"], time.monotonic()))
        finally:
            finished.set()
            _probes.put(None)
        rate = len(messages) / (time.monotonic() - started)
        if meilisearch:
            forwarding.result()
    return rate


def _set_probe_queue(probes):
    global _probes
    _probes = probes


def measure_lags(run, search, meilisearch=None):
    """Return the write rate and each probe's (latency in milliseconds, hit count).

    Every twentieth message contains its own id and is polled until `search` finds it. A probe that
    is never found is reported with the time waited and no hits.
    """
    seconds, actor = 2 * run.options.seconds, run.users[min(corpus.WIDTHS)][0]
    channel = run.fetch_value("SELECT min(channel_id) FROM members WHERE user_id = %s", actor)
    messages = generate_messages(run, max(_PROBE_INTERVAL, int(WRITE_RATE * seconds)))
    for probe in messages[::_PROBE_INTERVAL]:
        probe.update(channel_id=channel, author_id=actor, body=f"{probe['id']} {probe['body']}")
    context, sample = multiprocessing.get_context("spawn"), []
    probes = context.Queue()
    with ProcessPoolExecutor(1, context, _set_probe_queue, (probes,)) as pool:
        writing = pool.submit(_write_messages, run.url, messages, meilisearch)
        deadline = time.monotonic() + 60 + 3 * seconds
        while probe := probes.get(timeout=60):
            key, committed = probe
            while not (hits := search(Query(f'"{key}"'), actor)) and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
            sample.append((1000 * (time.monotonic() - committed), hits))
        return writing.result(), sample
