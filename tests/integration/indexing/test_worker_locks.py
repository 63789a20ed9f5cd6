"""The worker keeps no transaction open while Python works, and yields to migrations."""

import signal
import sys
import time

import pytest

from sightline import Engine, Watch
from sightline.engines.postgres_fts.writer import PostgresFtsWriter
from sightline.engines.tantivy.writer import TantivyWriter
from sightline.errors import SyncFailed
from tests.support.chat import MESSAGE, declare_message
from tests.support.indexes import count_indexed_documents
from tests.support.polling import wait_until
from tests.support.search import search_ids
from tests.support.stalls import stall_method

MIGRATION = "SET lock_timeout = '10s'; ALTER TABLE messages ADD COLUMN edited_at timestamptz"
OTHER_SESSIONS = "pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
# sleep_first() sleeps for the duration stored in the table `delay`.
DELAY_SCHEMA = """
CREATE TABLE delay AS SELECT 0 AS seconds;
CREATE FUNCTION sleep_first(id bigint) RETURNS bigint STABLE LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_sleep(seconds) FROM public.delay;
    RETURN id;
END $$
"""
SLOW_COLUMN = declare_message(
    source=MESSAGE.source.replace("m.body", "m.body || ' ' || sleep_first(m.id) AS body")
)
SLOW_CONDITION = declare_message(source=f"{MESSAGE.source} WHERE sleep_first(m.id) > 0")
SLOW_WATCH = declare_message(
    watch=[
        MESSAGE.watch[0],
        Watch(
            table="channels",
            column="id",
            documents="SELECT sleep_first(id) FROM messages WHERE channel_id = ANY(:keys)",
        ),
    ]
)
WORKER_WITH_HUNG_ENGINE = """
import time
from sightline.cli.main import main
from sightline.engines.tantivy.writer import TantivyWriter
TantivyWriter.commit = lambda writer: print("hung", flush=True) or time.sleep(3600)
main()
"""


@pytest.mark.parametrize("method", ["upsert_columns", "commit"])
def test_migration_runs_during_text_analysis_and_engine_calls(environment, app, method):
    with app.worker():
        with stall_method(TantivyWriter, method) as stalled_calls:
            inserted = environment.insert_messages("hello", count=3)
            wait_until(lambda: stalled_calls)
            environment.execute(MIGRATION)
            open_transactions = f"SELECT count(xact_start) FROM {OTHER_SESSIONS}"
            wait_until(lambda: environment.fetch_value(open_transactions) == 0)
        wait_until(lambda: search_ids(app, "hello") == inserted)


@pytest.mark.parametrize(
    ("declaration", "change"),
    [
        pytest.param(SLOW_COLUMN, "UPDATE messages SET body = 'hello again'", id="project"),
        pytest.param(SLOW_WATCH, "UPDATE channels SET deleted_at = now()", id="expand"),
        pytest.param(
            SLOW_CONDITION,
            "INSERT INTO sightline.outbox (surface, change) VALUES ('message', 'resync')",
            id="scan",
        ),
        pytest.param(
            SLOW_CONDITION,
            "SELECT sightline.erase_where('message', 'fromUserIds', '1', 'gdpr')",
            id="erasure",
        ),
    ],
)
def test_migration_does_not_wait_for_a_slow_source(environment, declaration, change):
    environment.execute(DELAY_SCHEMA)
    environment.insert_messages("hello")
    app = environment.create_synced_app(declaration)
    with app.worker():
        environment.execute(f"{change}; UPDATE delay SET seconds = 3600")
        sleeping = f"SELECT count(*) FROM {OTHER_SESSIONS} AND wait_event = 'PgSleep'"
        wait_until(lambda: environment.fetch_value(sleeping))
        environment.execute(MIGRATION)
    environment.execute("UPDATE delay SET seconds = 0")
    status = app.sync()
    assert (status.quarantined, status.surfaces[0].pending, status.erasures.open) == ([], 0, 0)
    assert app.reconcile(full=True)[0][2:] == (0, 0, 0)


def test_batch_outlasts_the_idle_in_transaction_timeout(environment):
    url = f"{environment.url}?options=-cidle_in_transaction_session_timeout%3D2s"
    environment.create_synced_app()
    app = environment.create_app(url=url)
    with app.worker():
        with stall_method(TantivyWriter, "commit") as stalled_calls:
            inserted = environment.insert_messages("hello")
            wait_until(lambda: stalled_calls)
            time.sleep(3)
        wait_until(lambda: environment.fetch_value("SELECT count(*) FROM sightline.receipt"))
    assert environment.fetch_value("SELECT failures FROM sightline.index") == 0
    assert environment.fetch_value("SELECT count(*) FROM sightline.audit") == 0
    assert search_ids(app, "hello") == inserted


def test_sigterm_does_not_wait_for_a_hung_engine(environment):
    app = environment.configure_synced_app()
    inserted = environment.insert_messages("hello")
    worker = environment.start_process(
        "-c", WORKER_WITH_HUNG_ENGINE, "worker", program=sys.executable
    )
    assert any("hung" in line for line in worker.stdout)
    worker.send_signal(signal.SIGTERM)
    assert worker.wait(timeout=15) == 0
    assert environment.fetch_value("SELECT lease_owner FROM sightline.installation") is None
    app.sync()
    assert search_ids(app, "hello") == inserted


def test_stopped_worker_keeps_the_directory_lock_until_its_write_ends(
    environment, app, monkeypatch
):
    monkeypatch.setattr("sightline.indexing.worker._LOCK_TIMEOUT", 0.5)
    with stall_method(TantivyWriter, "commit") as stalled_calls:
        with app.worker():
            [key] = environment.insert_messages("hello")
            wait_until(lambda: stalled_calls)
        app.erase("message", key, reason="gdpr")
        with pytest.raises(SyncFailed, match="holds the lock"):
            app.finish_erasures()
    monkeypatch.undo()
    app.sync()
    assert (count_indexed_documents(environment), app.status().erasures.open) == (0, 0)


def test_stopped_worker_keeps_the_lease_until_its_write_to_a_shared_engine_ends(environment):
    app = environment.create_synced_app(engine=Engine(text="postgres_fts"))
    lease_owner = "SELECT lease_owner FROM sightline.installation"
    with stall_method(PostgresFtsWriter, "commit") as stalled_calls:
        with app.worker():
            environment.insert_messages("hello")
            wait_until(lambda: stalled_calls)
        assert environment.fetch_value(lease_owner) is not None
    wait_until(lambda: environment.fetch_value(lease_owner) is None)


def test_worker_that_lost_the_lease_mid_batch_queues_its_keys_again(environment, app):
    with app.worker():
        with stall_method(TantivyWriter, "commit") as stalled_calls:
            [key] = environment.insert_messages("hello")
            wait_until(lambda: stalled_calls)
            # A successor has taken the lease, and has finished the job.
            environment.execute(
                "UPDATE sightline.installation "
                "SET lease_owner = gen_random_uuid(), lease_directory_id = 'other';"
                "DELETE FROM sightline.job"
            )
        wait_until(lambda: environment.execute("SELECT keys FROM sightline.job") == [([key],)])
    assert environment.fetch_value("SELECT count(*) FROM sightline.receipt") == 0
