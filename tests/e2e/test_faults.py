"""Write and search while workers are killed, Postgres restarts and the engine fails.

On a server engine, two workers write at once.
SIGHTLINE_TEST_FAULTS=1000 makes a long run, and SIGHTLINE_TEST_SEED sets its seed.
"""

import os
import random
import resource
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count, cycle

import psutil
import psycopg
import pytest

from sightline.demo.postgres import run_private_postgres
from sightline.errors import BadRequest, DatabaseUnavailable, IndexUnavailable, SyncFailed
from sightline.postgres import search_queries
from sightline.search.installed_rules import InstalledRules
from tests.support import faulty_worker
from tests.support.chat import CHAT_SCHEMA, MESSAGE_TOML
from tests.support.environment import TestEnvironment
from tests.support.erasure_model import ErasureModel
from tests.support.indexes import count_indexed_documents
from tests.support.polling import wait_until
from tests.support.search import search_all_ids
from tests.support.text_engines import build_engine_toml, on_each_engine

ALL_CHANNELS_USER = 3  # a user who is in every channel
FILTERS = (
    '{ channelIds = "channel_id" }',
    '{ channelIds = "channel_id", fromUserIds = "author_id" }',
)
TOML = f"""{MESSAGE_TOML.replace(*FILTERS)}
access.allow = "(:actor::int, doc.author_id) NOT IN (SELECT user_id, blocked_id FROM blocks)"
show = ["channel_id", "author_id"]
erase_with = {{ channel = "channel_id" }}

[surface.channel]
notes = "Erased, but not searched."
"""
FAULT_POINTS = [f"{when} {step}" for step in faulty_worker.STEPS for when in ("before", "after")]
ENGINE_POINTS = [
    p for p in FAULT_POINTS if p.split()[1] in ("upsert", "delete", "commit", "read_back")
]
REBUILD_STEPS = ("create", "scan", "validate", "swap")
# The engines with a server are slower, so their workers are killed only at these points.
ADAPTER_POINTS = [*ENGINE_POINTS, "before create", "after create"]
BUILD_QUERY = "SELECT 1 FROM sightline.index WHERE role = 'building'"
EXPIRE_WORKER = (
    "UPDATE sightline.worker SET renewed_at = now() - interval '1 hour' WHERE pid = %s RETURNING 1"
)
# Later changes are also applied by then, so the suspended worker's write may be stale.
PENDING_QUERY = (
    "SELECT 1 FROM sightline.job WHERE lane < 'backfill' AND created_at < %s::timestamptz + '0.2 s'"
)
LAG_QUERY = "SELECT 1 FROM sightline.job WHERE now() - run_after > '0.5 s' LIMIT 1"


def is_lagging(connection):
    """Return whether the workload must pause, since a rebuild ends only once it has caught up."""
    return connection.execute(LAG_QUERY).fetchone() is not None


class Workload:
    """Concurrent writes and searches. No revocation is undone, so checks need no clock."""

    def __init__(self, environment, app):
        self.environment, self.app = environment, app
        self.revocations = {}  # the commit order of each revocation
        self.removed_words = ["none"]
        self.numbers = count(100)
        self.stopping = threading.Event()
        self.counts = Counter()
        self.erasures = ErasureModel(environment.url, self.stopping)

    def write(self, seed):
        """Commit random changes and record their revocations, until `stopping` is set."""
        rng = random.Random(seed)
        while not self.stopping.is_set():
            with (
                suppress(psycopg.OperationalError),
                psycopg.connect(self.environment.url) as connection,
            ):
                while not self.stopping.wait(0.01):
                    if is_lagging(connection):
                        connection.commit()
                        time.sleep(0.05)
                        continue
                    revocations = self._apply_random_change(connection, rng)
                    connection.commit()
                    self.revocations.update(
                        {f: len(self.revocations) for f in revocations if f not in self.revocations}
                    )
                    self.counts["writes"] += 1
            time.sleep(0.02)

    def search(self, seed):
        """Search until `stopping` is set, and assert that no result was already revoked."""
        rng = random.Random(seed)
        while not self.stopping.wait(0.03):
            user, revocation_count = rng.randint(1, 2), len(self.revocations)
            q = rng.choice(["plan", "plan", f'"{self.removed_words[-1]}"'])
            app, active_rules = self.app, self.erasures.active_rules
            try:
                page = app.search(q, actor=user, sort=rng.choice(["newest", "relevance"]))
            except (DatabaseUnavailable, IndexUnavailable) as error:
                # For postgres_fts, a Postgres restart is also an engine outage.
                if app is self.app and DatabaseUnavailable not in (
                    type(error),
                    type(error.__cause__),
                ):
                    raise
                continue
            documents = [(result.id, result.fields["channel_id"]) for result in page.results]
            self.erasures.assert_hidden(active_rules, documents)
            for result in page.results:
                channel, author = result.fields.values()
                revocations = [
                    ("gone", result.id),
                    ("left", user, channel),
                    ("blocks", user, author),
                ]
                for revocation in [*revocations, ("edited", q.strip('"'))]:
                    assert self.revocations.get(revocation, revocation_count) >= revocation_count, (
                        f"forbidden: {revocation}"
                    )
            self.counts.update(searches=1, results=len(page.results))

    def _apply_random_change(self, connection, rng):
        """Execute one random change, and return the revocations that take effect at its commit."""

        def fetch_rows(statement, *values):
            return connection.execute(statement, values).fetchall()

        n, user = next(self.numbers), rng.randint(1, 2)
        channel = "(SELECT max(id) FROM channels)"
        recent_rows = fetch_rows(
            "SELECT id, body, author_id FROM messages ORDER BY id DESC LIMIT 20"
        )
        key, body, author = rng.choice(recent_rows)
        match rng.choice(
            ["post"] * 6 + ["edit", "move", "delete", "erase", "leave", "block", "open"]
        ):
            case "post":
                fetch_rows(
                    f"INSERT INTO messages VALUES (%s, {channel}, %s, %s) RETURNING 1",
                    n,
                    n // 9,
                    f"plan w{n}",
                )
            case "edit" if fetch_rows(
                "UPDATE messages SET body = %s WHERE id = %s RETURNING 1", f"plan w{n}", key
            ):
                self.removed_words.append(body.split()[1])
                return [("edited", body.split()[1])]
            case "move":
                fetch_rows(
                    f"UPDATE messages SET channel_id = {channel} WHERE id = %s RETURNING 1", key
                )
            case "delete":
                fetch_rows("DELETE FROM messages WHERE id = %s RETURNING 1", key)
                return [("gone", str(key))]
            case "erase":
                fetch_rows("SELECT sightline.erase('message', %s, 'moderated')", str(key))
                return [("gone", str(key))]
            case "leave":
                delete_query = (
                    f"DELETE FROM members WHERE user_id = %s AND channel_id = {channel} RETURNING *"
                )
                return [("left", *row) for row in fetch_rows(delete_query, user)]
            case "block":
                fetch_rows(
                    "INSERT INTO blocks VALUES (%s, %s) ON CONFLICT DO NOTHING RETURNING 1",
                    user,
                    author,
                )
                return [("blocks", user, author)]
            case "open":
                fetch_rows("INSERT INTO channels VALUES (%s) RETURNING 1", n)
                fetch_rows("INSERT INTO members SELECT id, %s FROM users RETURNING 1", n)
                # Delete old messages, or each rebuild of a long run would take longer than the
                # last.
                old = "SELECT id FROM messages WHERE id < %s FOR UPDATE SKIP LOCKED"
                deleted_rows = fetch_rows(
                    f"DELETE FROM messages WHERE id IN ({old}) RETURNING id", n - 1500
                )
                return [("gone", str(key)) for (key,) in deleted_rows]
        return []


class FaultInjector:
    """Runs faulty workers. Each public method other than `stop` injects one kind of fault."""

    def __init__(self, postgres, workload, rng, arguments, points, worker_count):
        self.postgres, self.workload, self.rng = postgres, workload, rng
        self.environment = environment = workload.environment
        self.kill_points = cycle(rng.sample(points, len(points)))
        self.supervisor = subprocess.Popen(
            [sys.executable, "-P", faulty_worker.__file__, f"--workers={worker_count}", *arguments],
            cwd=environment.directory,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        for _ in range(worker_count):
            self.worker_pid = int(self.supervisor.stdout.readline())  # of the newest worker

    def kill(self):
        self._inject("kill", next(self.kill_points))
        self.worker_pid = int(self.supervisor.stdout.readline())

    def fail(self):
        self._inject("fail", self.rng.choice(ENGINE_POINTS))

    def stall(self):
        self._inject("stall", self.rng.choice(ENGINE_POINTS))

    def freeze(self):
        """Suspend a worker before an engine write, until the other has taken over its work."""
        self._inject("freeze", self.rng.choice(["before commit", "before upsert", "before delete"]))
        workers = psutil.Process(self.supervisor.pid).children()
        wait_until(lambda: any(worker.status() == psutil.STATUS_STOPPED for worker in workers))
        [frozen] = [worker for worker in workers if worker.status() == psutil.STATUS_STOPPED]
        frozen_at = self.environment.fetch_value("SELECT now()")
        wait_until(lambda: not self.environment.execute(EXPIRE_WORKER, frozen.pid))
        wait_until(lambda: not self.environment.execute(PENDING_QUERY, frozen_at), 90)
        frozen.resume()

    def restart_postgres(self):
        self.postgres.stop()
        self.postgres.start()

    def fill_disk(self):
        """Make the worker's writes fail beyond the first bytes of any file, for a short time."""
        unlimited = resource.RLIM_INFINITY
        resource.prlimit(
            self.worker_pid, resource.RLIMIT_FSIZE, (self.rng.choice([0, 300]), unlimited)
        )
        time.sleep(0.3)
        resource.prlimit(self.worker_pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))

    def rebuild(self):
        self.workload.app.rebuild(wait=False)

    def rename(self):
        """Rename the surface. Searches switch names before `install` removes the old one."""
        names, config = (
            self.workload.erasures.surface_names,
            self.environment.directory / "sightline.toml",
        )
        name = f"message{len(names)}"
        declarations = config.read_text().partition("\n")[2]
        app = self.environment.configure_app(declarations.replace(f".{names[-1]}]", f".{name}]"))
        app._deployment.apply_changes()
        self.workload.app = app
        names.append(name)
        app.install()

    def rollback(self):
        def try_rollback():
            if self.environment.execute(BUILD_QUERY):
                return False  # A refused command would delay the workers with its locks.
            with suppress(BadRequest):
                self.workload.app.rollback(self.workload.erasures.surface_names[-1], wait=False)
                return True
            self.rebuild()
            return False

        wait_until(try_rollback, 90)

    def stop(self):
        os.killpg(self.supervisor.pid, signal.SIGKILL)
        self.supervisor.communicate()

    def _inject(self, kind, point):
        """Request the fault `kind` at `point`, and wait until the worker has injected it."""
        fault = self.environment.directory / "fault"
        fault.with_suffix(".new").write_text(f"{kind} {point}")
        fault.with_suffix(".new").rename(fault)

        def is_injected():
            if fault.exists() and point.split()[1] in REBUILD_STEPS:
                # During a build, `rebuild` changes nothing, but its locks delay the worker.
                if not self.environment.execute(BUILD_QUERY):
                    self.rebuild()
                time.sleep(0.1)
            return not fault.exists()

        wait_until(is_injected, 90)


def run_with_faults(directory, kinds, seed, *arguments, engine="embedded", engine_toml=""):
    """Inject the faults `kinds` under a workload, verify the index, and return operation counts."""
    points, worker_count = (FAULT_POINTS, 1) if engine == "embedded" else (ADAPTER_POINTS, 2)
    with run_private_postgres(fsync="off") as postgres, ThreadPoolExecutor() as pool:
        environment = TestEnvironment(postgres.get_url(), directory)
        environment.execute(CHAT_SCHEMA)
        environment.execute("INSERT INTO members SELECT 3, id FROM channels")
        environment.insert_messages("plan w0", channel=9)
        environment.execute(
            "INSERT INTO messages SELECT n, 2, 1, 'plan w' || n FROM generate_series(2, 99) n"
        )
        app = environment.configure_synced_app(engine_toml + TOML)
        workload = Workload(environment, app)
        injector = FaultInjector(
            postgres,
            workload,
            random.Random(seed),
            [f"--engine={engine}", *arguments],
            points,
            worker_count,
        )
        futures = [
            pool.submit(task, seed + n)
            for n in (0, 1)
            for task in (workload.write, workload.search)
        ]
        futures.append(pool.submit(workload.erasures.run, seed, is_lagging))
        try:
            for kind in kinds:
                if not any(task.done() for task in futures):
                    getattr(injector, kind)()
        finally:
            workload.stopping.set()
            injector.stop()
            for task in futures:
                task.result()
        try:
            workload.app.install()
            assert_index_matches_source(environment, workload.app)
            assert_model_holds(environment, workload)
            workload.app.uninstall()
        finally:
            environment.close()
        return workload.counts + Counter(workload.erasures.operation_counts)


def assert_model_holds(environment, workload):
    """Assert that active erasures hide their documents, and that restoring them shows the rest."""
    app, model = workload.app, workload.erasures
    channels = dict(environment.execute("SELECT id::text, channel_id FROM messages"))
    result_keys = search_all_ids(app, "plan", ALL_CHANNELS_USER, limit=50)
    model.assert_hidden(model.active_rules, [(key, channels[key]) for key in result_keys])
    model.restore_all()
    app.sync()
    moderated = environment.execute(
        "SELECT value FROM sightline.erasure_rule WHERE reason = 'moderated'"
    )
    expected = channels.keys() - {key for (key,) in moderated}
    assert set(search_all_ids(app, "plan", ALL_CHANNELS_USER, limit=50)) == expected


def assert_index_matches_source(environment, app):
    with suppress(SyncFailed):
        app.sync()
    rows = environment.execute(
        "SELECT id::text FROM messages WHERE id::text NOT IN (SELECT key FROM sightline.tombstone)"
    )
    assert count_indexed_documents(environment) == len(rows), "the index differs"
    assert sorted(search_all_ids(app, "plan", ALL_CHANNELS_USER, limit=50)) == sorted(
        key for (key,) in rows
    )
    status = app.status()
    assert (status.alerts, status.erasures.open, status.surfaces[0].mismatched) == ([], 0, 0)
    assert [result[2:] for result in app.reconcile(full=True)] == [(0, 0, 0)]


@on_each_engine
def test_nothing_forbidden_is_shown_and_nothing_is_lost(tmp_path, servers, engine):
    seed = int(os.environ.get("SIGHTLINE_TEST_SEED", 1))
    other_kinds = ["fail", "fail", "stall", "restart_postgres", "fill_disk", "rebuild", "rollback"]
    other_kinds.append("rename")
    points = FAULT_POINTS if engine == "embedded" else ADAPTER_POINTS
    round_kinds = ["kill"] * len(points) + other_kinds
    round_kinds += other_kinds if engine == "embedded" else ["freeze"] * 2
    total = int(os.environ.get("SIGHTLINE_TEST_FAULTS", len(round_kinds)))
    rng = random.Random(seed)
    kinds = [
        k
        for _ in range(0, total, len(round_kinds))
        for k in rng.sample(round_kinds, len(round_kinds))
    ][:total]
    counts = run_with_faults(
        tmp_path, kinds, seed, engine=engine, engine_toml=build_engine_toml(servers, engine)
    )
    print(dict(Counter(kinds)), dict(counts))
    assert counts["results"] > counts["searches"] > total
    assert min(counts[kind] for kind in ("key", "author", "channel", "restore")) > 0


def test_workload_detects_a_recheck_that_ignores_allow(tmp_path, monkeypatch):
    monkeypatch.setattr(search_queries, "_build_predicate", lambda sql: "true")
    with pytest.raises(AssertionError, match="forbidden"):
        run_with_faults(tmp_path, ["stall"] * 60, 1)


def test_workload_detects_a_recheck_that_ignores_erasure_rules(tmp_path, monkeypatch):
    monkeypatch.setattr(InstalledRules, "filter_keys", lambda self, tx, user, keys, _: keys)
    monkeypatch.setattr(InstalledRules, "coverage", None)  # the rules in the recheck's own SQL
    with pytest.raises(AssertionError, match="erased by"):
        run_with_faults(tmp_path, ["stall"] * 60, 1)


def test_workload_detects_a_projector_that_drops_deletes(tmp_path, monkeypatch):
    faulty_worker.drop_deletes(monkeypatch.setattr)
    with pytest.raises(AssertionError, match="the index differs"):
        run_with_faults(tmp_path, ["stall"] * 4, 1, "--lose-deletes")
