"""Races between a task in flight and `sync`, `uninstall`, or another owner of the lease."""

import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from sightline.engines.tantivy.writer import TantivyWriter
from sightline.errors import DatabaseUnavailable, SyncFailed
from sightline.indexing.lease import WriterLease
from sightline.indexing.leased_database import LeasedDatabase
from sightline.postgres import backlog
from sightline.postgres.database import Database
from sightline.postgres.transaction import Transaction
from tests.support.indexes import count_indexed_documents
from tests.support.polling import wait_until
from tests.support.stalls import stall_method

TAKE_LEASE = (
    "UPDATE sightline.installation "
    "SET lease_owner = gen_random_uuid(), lease_directory_id = 'other', lease_renewed_at = now()"
)
RELEASE_LEASE = (
    "UPDATE sightline.installation "
    "SET (lease_owner, lease_directory_id, lease_renewed_at) = (NULL, NULL, NULL)"
)
# What a successor leaves once it has applied the delete of every message.
APPLY_DELETES = "DELETE FROM messages; DELETE FROM sightline.outbox; DELETE FROM sightline.job"
LIST_JOB_KEYS = "SELECT keys FROM sightline.job"


def test_backlog_includes_a_job_that_becomes_a_ledger_entry_during_the_read(
    environment, app, monkeypatch
):
    environment.execute(
        "INSERT INTO sightline.job (index_id, lane, kind, keys) "
        "SELECT id, 'erase', 'project', '{1}' FROM sightline.index"
    )
    cutoff, fetch_rows = environment.fetch_value("SELECT now()"), Transaction.fetch_rows

    def fetch_and_finish_job(tx, statement, **values):
        rows = fetch_rows(tx, statement, **values)
        if "attempts" in values:
            environment.execute(
                "WITH finished AS (DELETE FROM sightline.job RETURNING created_at) "
                "INSERT INTO sightline.erasure (surface, key, reason, requested_at, due_at) "
                "SELECT 'message', '1', 'deleted', created_at, created_at FROM finished"
            )
        return rows

    monkeypatch.setattr(Transaction, "fetch_rows", fetch_and_finish_job)
    database = Database(environment.url, 10)
    try:
        with database.begin_read() as tx:
            assert backlog.list_backlog(tx, cutoff, only_erasures=False) == [("message", None)]
    finally:
        database.close()


def test_stale_write_is_repaired_after_a_successor_has_released_the_lease(
    environment, app, monkeypatch
):
    renew, renewals = WriterLease.renew, []

    def renew_and_record(lease, may_follow):
        renewals.append(renew(lease, may_follow))
        return renewals[-1]

    monkeypatch.setattr(WriterLease, "renew", renew_and_record)
    count_batches = "SELECT batches FROM sightline.index"
    batch_count = environment.fetch_value(count_batches)
    with app.worker():
        with stall_method(TantivyWriter, "commit") as stalled_calls:
            environment.insert_messages("hello")
            wait_until(lambda: stalled_calls)
            renewals.clear()
            environment.execute(f"{APPLY_DELETES}; {RELEASE_LEASE}")
            wait_until(lambda: renewals)
            # Only the queue may repair the index, since an audit would also do so eventually.
            monkeypatch.setattr("sightline.postgres.audits.start_full_audit", lambda *_: None)
        wait_until(lambda: environment.fetch_value(count_batches) > batch_count, 10)
    assert count_indexed_documents(environment) == 0


def test_stale_write_is_queued_again_after_a_network_partition(environment, app, monkeypatch):
    is_partitioned, failed_calls = threading.Event(), []
    begin_write = LeasedDatabase.begin_write

    def begin_unless_partitioned(database, **options):
        if is_partitioned.is_set() and threading.current_thread().name == "sightline-surface":
            failed_calls.append(options)
            raise DatabaseUnavailable("Postgres is unavailable: a fault was injected.")
        return begin_write(database, **options)

    monkeypatch.setattr(LeasedDatabase, "begin_write", begin_unless_partitioned)
    with app.worker(), stall_method(WriterLease, "renew", lambda *_: is_partitioned.is_set()):
        with stall_method(TantivyWriter, "commit") as stalled_calls:
            [key] = environment.insert_messages("hello")
            wait_until(lambda: stalled_calls)
            is_partitioned.set()
            environment.execute(f"{APPLY_DELETES}; {TAKE_LEASE}")
        wait_until(lambda: len(failed_calls) >= 2)
        is_partitioned.clear()
        wait_until(lambda: environment.execute(LIST_JOB_KEYS) == [([key],)], 10)


def test_erasure_that_lost_the_lease_queues_its_keys_again(environment, app):
    [key] = environment.insert_messages("hello")
    app.sync()
    with app.worker():
        with stall_method(TantivyWriter, "commit") as stalled_calls:
            app.erase("message", key, reason="gdpr")
            wait_until(lambda: stalled_calls)
            # The successor may restore the document before this delete reaches the engine.
            environment.execute(TAKE_LEASE)
        wait_until(lambda: environment.execute(LIST_JOB_KEYS) == [([key],)], 10)


def test_uninstall_waits_for_an_engine_write_in_flight(environment, app):
    with app.worker(), ThreadPoolExecutor() as executor:
        with stall_method(TantivyWriter, "commit") as stalled_calls:
            environment.insert_messages("hello")
            wait_until(lambda: stalled_calls)
            uninstall = executor.submit(app.uninstall)
            wait_until(lambda: uninstall.done() or not has_triggers(environment))
            assert not wait([uninstall], timeout=2).done
        uninstall.result(timeout=20)
    assert environment.fetch_value("SELECT to_regnamespace('sightline')") is None


def test_uninstall_reports_a_worker_that_keeps_writing(environment, app, monkeypatch):
    monkeypatch.setattr("sightline.indexing.lease._compute_writer_timeout", lambda _: 0.2)
    with app.worker(), stall_method(TantivyWriter, "commit") as stalled_calls:
        environment.insert_messages("hello")
        wait_until(lambda: stalled_calls)
        with pytest.raises(SyncFailed, match="the triggers are removed, but a worker"):
            app.uninstall()
        assert not has_triggers(environment)
    app.uninstall()
    assert environment.fetch_value("SELECT to_regnamespace('sightline')") is None


def has_triggers(environment):
    return environment.fetch_value(
        "SELECT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = 'messages'::regclass "
        "AND NOT tgisinternal)"
    )
