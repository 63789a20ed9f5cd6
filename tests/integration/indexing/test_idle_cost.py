"""An idle surface costs the worker no thread, and a long queue does not slow its polls."""

from collections import Counter
from contextlib import closing
from pathlib import Path
from uuid import uuid4

import pytest

from sightline import Upkeep
from sightline.engines.tantivy.writer import TantivyWriter
from sightline.postgres import backlog, erasure_queue
from sightline.postgres.database import Database
from tests.support.chat import declare_table
from tests.support.polling import wait_until
from tests.support.search import search_ids

SURFACE_COUNT = 200
SURFACE_TOML = """
[surface.note{n}]
enabled = true
notes = "Test."
table = "note{n}"
text = ["body"]
access.signed_in = true
"""


def create_note_tables(environment, count):
    environment.execute(
        "".join(
            f"CREATE TABLE note{n} (id int PRIMARY KEY, body text);"
            f"INSERT INTO note{n} VALUES (1, 'hello');"
            for n in range(count)
        )
    )


def read_process_status(pid, field):
    """Return the number in `field` of /proc/`pid`/status."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition(f"\n{field}:")[2].split()[0])


def test_many_small_surfaces_need_few_threads_and_little_memory(environment):
    create_note_tables(environment, SURFACE_COUNT)
    app = environment.configure_app("".join(SURFACE_TOML.format(n=n) for n in range(SURFACE_COUNT)))
    worker = environment.start_process("worker")
    assert "running" in worker.stdout.readline()
    ready_count = "SELECT count(*) FROM sightline.index WHERE state = 'ready'"
    wait_until(lambda: environment.fetch_value(ready_count) == SURFACE_COUNT, timeout=300)
    wait_until(lambda: read_process_status(worker.pid, "Threads") < 50, timeout=10)
    assert read_process_status(worker.pid, "VmRSS") < 250 * 1024
    environment.execute("INSERT INTO note0 VALUES (2, 'hello')")
    wait_until(lambda: search_ids(app, "hello", types="note0") == {"1", "2"})


def test_idle_writer_is_closed_and_reopened(environment, app, monkeypatch):
    monkeypatch.setattr("sightline.indexing.surface_scheduler._WRITER_IDLE_TIMEOUT", 0.1)
    closed_writers, close = [], TantivyWriter.close
    monkeypatch.setattr(
        TantivyWriter, "close", lambda *arguments: closed_writers.append(close(*arguments))
    )
    with app.worker():
        inserted = environment.insert_messages("hello")
        wait_until(lambda: closed_writers)
        inserted |= environment.insert_messages("hello")
        wait_until(lambda: search_ids(app, "hello") == inserted)


def test_catalog_is_polled_less_often_with_more_surfaces(environment, monkeypatch):
    monkeypatch.setattr("sightline.indexing.coordinator._SURFACES_PER_INTERVAL", 1)
    create_note_tables(environment, 10)
    app = environment.create_synced_app(*(declare_table(f"note{n}") for n in range(10)))
    call_counts = Counter()

    def count_calls(name):
        function = getattr(backlog, name)
        monkeypatch.setattr(
            backlog, name, lambda *arguments: call_counts.update([name]) or function(*arguments)
        )

    count_calls("poll_queues")
    count_calls("poll_catalog")
    with app.worker():
        wait_until(lambda: call_counts["poll_queues"] >= 40)
    assert 0 < call_counts["poll_catalog"] <= call_counts["poll_queues"] // 10 + 1


def test_worker_step_reads_one_batch_of_a_long_ledger(environment, app, monkeypatch):
    monkeypatch.setattr("sightline.postgres.job_queue.BATCH_SIZE", 100)
    environment.execute(
        "INSERT INTO sightline.erasure (surface, key, reason, requested_at, due_at) "
        "SELECT 'message', n, 'deleted', now(), now() FROM generate_series(1, 20000) n;"
        "ANALYZE sightline.erasure"
    )
    with closing(Database(environment.url, timeout=60)) as database, database.begin_write() as tx:
        assert backlog.poll_queues(tx, str(uuid4()), True).erasure_surfaces == ["message"]
        assert len(erasure_queue.fetch_due_entries(tx, "message")) == 100
        assert not erasure_queue.complete_rules(tx)
        [(row_count,)] = tx.execute_script(
            "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables "
            "WHERE relid = 'sightline.erasure'::regclass"
        )
    assert row_count < 200


@pytest.mark.parametrize("poll_seconds", [1, 3600])
def test_idle_worker_disconnects_until_its_next_poll_or_a_search(
    environment, monkeypatch, poll_seconds
):
    monkeypatch.setattr("sightline.indexing.idle_sleep._MIN_IDLE_SECONDS", 0.3)
    app = environment.create_synced_app(upkeep=Upkeep(idle_poll_seconds=poll_seconds))
    count_sessions = (
        "SELECT count(*) FROM pg_stat_activity "
        "WHERE datname = current_database() AND application_name = 'sightline'"
    )
    with app.worker(), environment.reuse_connection():
        wait_until(lambda: environment.fetch_value(count_sessions) == 0)
        assert environment.fetch_value("SELECT lease_owner FROM sightline.installation") is None
        environment.insert_messages("hello")
        if poll_seconds > 1:
            app.search("hello", actor=1)
        wait_until(lambda: environment.fetch_value("SELECT count(*) FROM sightline.receipt"))
