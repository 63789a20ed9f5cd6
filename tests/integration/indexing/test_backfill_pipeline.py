"""The overlapped stages of a backfill, and changes, failures and stops in the middle of them."""

import threading
from contextlib import contextmanager
from itertools import count

import pytest

from sightline.engines.tantivy.writer import TantivyWriter
from sightline.errors import IndexUnavailable
from sightline.indexing import erasures
from sightline.indexing.backfill_pipeline import BackfillPipeline
from sightline.indexing.projector import Projector
from sightline.indexing.runner import JobRunner
from sightline.indexing.source_reader import SourceReader
from sightline.indexing.surface_scheduler import SurfaceScheduler
from sightline.indexing.worker import Worker
from sightline.postgres import job_queue, receipts, scans
from tests.support.chat import declare_table
from tests.support.indexes import count_indexed_documents
from tests.support.polling import wait_until
from tests.support.search import search_all_ids, search_ids
from tests.support.stalls import stall_method

ROW_COUNT = 120
COUNT_RECEIPTS = "SELECT count(*) FROM sightline.receipt"
IS_READY = "SELECT state = 'ready' FROM sightline.index"
PIPELINE_THREADS = {"sightline-scan", "sightline-read", "sightline-save"}


@pytest.fixture(autouse=True)
def _use_small_batches(monkeypatch):
    """Use jobs of 10 keys, commits of two jobs, and immediate preemption."""
    monkeypatch.setattr(job_queue, "compute_backfill_batch_size", lambda document_count: 10)
    monkeypatch.setattr("sightline.indexing.backfill_pipeline._JOBS_PER_COMMIT", 2)
    monkeypatch.setattr("sightline.indexing.backfill_pipeline._MIN_RUN_SECONDS", 0)
    monkeypatch.setattr("sightline.indexing.receipt_writer._MIN_RECEIPTS_TO_INSERT", 1)


@pytest.fixture
def new_app(environment):
    """An installed app whose backfill has not started."""
    environment.insert_messages("draft", count=ROW_COUNT)
    app = environment.create_app()
    app.install()
    return app


def record_calls(monkeypatch, owner, name):
    """Return a live list of the arguments of each finished call of `owner.name`."""
    original, calls = getattr(owner, name), []

    def call_and_record(*arguments):
        result = original(*arguments)
        calls.append(arguments)
        return result

    monkeypatch.setattr(owner, name, call_and_record)
    return calls


@contextmanager
def stall_third_page(monkeypatch):
    """Stall the write of keys 21 to 30. Yield a function that polls until 31 to 40 are read."""
    reads = record_calls(monkeypatch, SourceReader, "decode_rows")
    with stall_method(Projector, "write_page", lambda _, page, __: "21" in page.keys) as calls:
        yield lambda: wait_until(lambda: calls and len(reads) >= 4)


def wait_for_preemption(monkeypatch):
    calls = record_calls(monkeypatch, SurfaceScheduler, "start_tasks")
    wait_until(lambda: any(urgent_surfaces for _, _, urgent_surfaces, _ in calls))


def assert_consistent(environment, app, document_count):
    assert count_indexed_documents(environment) == document_count
    assert environment.fetch_value(COUNT_RECEIPTS) == document_count
    assert app.reconcile(full=True)[0][2:] == (0, 0, 0)


def test_next_batch_is_written_but_not_committed_during_a_save(environment, new_app, monkeypatch):
    pages = record_calls(monkeypatch, Projector, "write_page")
    commits = record_calls(monkeypatch, TantivyWriter, "commit")
    deletes = record_calls(monkeypatch, TantivyWriter, "delete")
    with new_app.worker():
        with stall_method(Projector, "save_projection") as saves:
            wait_until(lambda: saves and len(pages) == 4)
            queued_keys = environment.execute("SELECT unnest(keys)::int FROM sightline.job")
            assert {(key,) for key in range(1, 41)} <= set(queued_keys)
            assert len(commits) == 1
        wait_until(lambda: environment.fetch_value(IS_READY))
    assert (len(commits), deletes) == (ROW_COUNT // 20, [])
    assert_consistent(environment, new_app, ROW_COUNT)


def test_reading_continues_during_a_commit_up_to_a_limit(environment, new_app, monkeypatch):
    reads = record_calls(monkeypatch, SourceReader, "decode_rows")
    polls = record_calls(monkeypatch, SurfaceScheduler, "start_tasks")
    with new_app.worker(), stall_method(TantivyWriter, "commit"):
        wait_until(lambda: len(reads) >= 8)  # two pages written, and six jobs with their pages
        poll_count = len(polls)
        wait_until(lambda: len(polls) > poll_count + 3)
        assert len(reads) == 8


@pytest.mark.parametrize("is_sql", [False, True])
def test_erasure_preempts_a_backfill_that_has_read_its_rows(
    environment, new_app, monkeypatch, is_sql
):
    apply_erasures, receipt_counts = erasures.apply_erasures, []

    def apply_and_record(*arguments):
        receipt_counts.append(environment.fetch_value(COUNT_RECEIPTS))
        return apply_erasures(*arguments)

    monkeypatch.setattr(erasures, "apply_erasures", apply_and_record)
    with new_app.worker():
        with stall_third_page(monkeypatch) as wait_for_read:
            wait_for_read()
            for key in ("5", "25", "35"):  # committed, being written, and prefetched
                if is_sql:  # The worker then derives the ledger entry.
                    environment.execute("SELECT sightline.erase('message', %s, 'gdpr')", key)
                else:
                    new_app.erase("message", key, reason="gdpr")
            wait_for_preemption(monkeypatch)
        wait_until(lambda: environment.fetch_value(IS_READY))
        wait_until(lambda: new_app.status().erasures.open == 0)
    assert receipt_counts[0] == 30
    assert_consistent(environment, new_app, ROW_COUNT - 3)


def test_backfill_advances_by_one_page_under_constant_preemption(environment, new_app, monkeypatch):
    """No page is read and then discarded."""
    monkeypatch.setattr("sightline.indexing.source_pages._MIN_PAGE_KEYS", 4)
    monkeypatch.setattr("sightline.indexing.source_pages._MAX_PAGE_KEYS", 4)
    run = BackfillPipeline.run

    def run_preempted(pipeline, first_job):
        pipeline._preemption.set()
        run(pipeline, first_job)

    monkeypatch.setattr(BackfillPipeline, "run", run_preempted)
    environment.execute("DELETE FROM messages WHERE id > 20; DELETE FROM sightline.outbox")
    reads = record_calls(monkeypatch, SourceReader, "decode_rows")
    commits = record_calls(monkeypatch, TantivyWriter, "commit")
    new_app.sync()
    assert len(reads) == len(commits) == 6
    assert_consistent(environment, new_app, 20)


def test_sync_applies_a_late_erasure_before_its_final_merges(environment, new_app, monkeypatch):
    prune_receipts = Worker._prune_receipts

    def erase_and_prune(worker):
        new_app.erase("message", "5", reason="gdpr")
        prune_receipts(worker)

    monkeypatch.setattr(Worker, "_prune_receipts", erase_and_prune)
    closes = record_calls(monkeypatch, TantivyWriter, "close")
    assert new_app.sync().erasures.open == 0
    assert [optimize for _, optimize in closes] == [True]
    assert count_indexed_documents(environment) == ROW_COUNT - 1


def test_changes_to_prefetched_rows_are_not_overwritten(environment, new_app, monkeypatch):
    with new_app.worker():
        with stall_third_page(monkeypatch) as wait_for_read:
            wait_for_read()
            environment.execute(
                "UPDATE messages SET body = 'final' WHERE id IN (5, 25, 35, 115);"
                "DELETE FROM messages WHERE id IN (6, 26, 36, 116)"
            )
            wait_for_preemption(monkeypatch)
        new_app.sync()
    assert search_ids(new_app, "final") == {"5", "25", "35", "115"}
    assert_consistent(environment, new_app, ROW_COUNT - 4)


@pytest.mark.parametrize(
    "change",
    [
        pytest.param("UPDATE messages SET body = 'final' WHERE id = 115", id="edit"),
        pytest.param(
            "INSERT INTO sightline.outbox (surface, change) VALUES ('message', 'resync');"
            "UPDATE messages SET body = 'final' WHERE id = 115",
            id="resync",
        ),
    ],
)
def test_change_ahead_of_the_scan_causes_no_unique_violation(
    environment, new_app, monkeypatch, change
):
    """Postgres would write the error, with the key, to the application's log."""
    try_insert_receipts, results = receipts.try_insert_receipts, []

    def insert_and_record(*arguments):
        results.append(try_insert_receipts(*arguments))
        return results[-1]

    monkeypatch.setattr(receipts, "try_insert_receipts", insert_and_record)
    with new_app.worker():
        with stall_third_page(monkeypatch) as wait_for_read:
            wait_for_read()
            environment.execute(change)
            wait_for_preemption(monkeypatch)
        new_app.sync()
    assert len(results) > 2 and all(results)
    assert_consistent(environment, new_app, ROW_COUNT)


def test_resync_removes_rows_that_were_read_but_not_saved(environment, new_app, monkeypatch):
    monkeypatch.setattr("sightline.indexing.backfill_pipeline._JOBS_PER_COMMIT", ROW_COUNT)
    with new_app.worker():
        with stall_third_page(monkeypatch) as wait_for_read:
            wait_for_read()
            environment.execute("TRUNCATE messages CASCADE")
            new_scans = "SELECT 1 FROM sightline.job WHERE kind = 'scan' AND since_version IS NULL"
            wait_until(lambda: environment.execute(new_scans))
        new_app.sync()
    assert_consistent(environment, new_app, 0)


@pytest.mark.parametrize(
    ("owner", "name", "call_number"),
    [
        (scans, "fetch_source_keys", 4),
        (SourceReader, "decode_rows", 6),
        (TantivyWriter, "upsert_columns", 6),
        (TantivyWriter, "commit", 2),
        (Projector, "save_projection", 2),
    ],
)
def test_failure_of_a_stage_loses_no_key(
    environment, new_app, monkeypatch, owner, name, call_number
):
    # Commits then fall in the middle of jobs.
    monkeypatch.setattr("sightline.indexing.source_pages._TARGET_PAGE_SIZE", 35)
    monkeypatch.setattr("sightline.indexing.source_pages._MAX_BATCH_SIZE", 60)
    original, call_numbers = getattr(owner, name), count(1)

    def fail_once(*arguments):
        if next(call_numbers) == call_number:
            raise IndexUnavailable("a fault was injected.")
        return original(*arguments)

    monkeypatch.setattr(owner, name, fail_once)
    # Only the queue may repair the index.
    with monkeypatch.context() as patch:
        patch.setattr("sightline.postgres.audits.start_full_audit", lambda *_: None)
        new_app.sync()
    assert next(call_numbers) > call_number + 1
    assert_consistent(environment, new_app, ROW_COUNT)


def test_stop_ends_every_thread_and_keeps_the_unsaved_jobs(environment, new_app, monkeypatch):
    write_page, is_waiting = Projector.write_page, threading.Event()

    def write_after_stop(projector, page, projection):
        if "21" in page.keys:
            is_waiting.set()
            projector._stop_event.wait()
        write_page(projector, page, projection)

    with monkeypatch.context() as patch:
        patch.setattr(Projector, "write_page", write_after_stop)
        with new_app.worker():
            wait_until(is_waiting.is_set)
    wait_until(lambda: PIPELINE_THREADS.isdisjoint(t.name for t in threading.enumerate()))
    assert environment.fetch_value(COUNT_RECEIPTS) == 20
    new_app.sync()
    assert_consistent(environment, new_app, ROW_COUNT)


def test_migration_runs_while_pages_wait_for_the_engine(environment, new_app, monkeypatch):
    with new_app.worker(), stall_third_page(monkeypatch) as wait_for_read:
        wait_for_read()
        environment.execute("SET lock_timeout = '5s'; ALTER TABLE messages ADD COLUMN extra int")
        open_transactions = (
            "SELECT count(xact_start) FROM pg_stat_activity "
            "WHERE datname = current_database() AND application_name = 'sightline'"
        )
        wait_until(lambda: environment.fetch_value(open_transactions) == 0)


def test_lost_lease_queues_the_keys_of_every_unsaved_batch(environment, new_app, monkeypatch):
    pages = record_calls(monkeypatch, Projector, "write_page")
    with new_app.worker():
        with stall_method(JobRunner, "_save_job"):
            wait_until(lambda: len(pages) == 4)
            # A successor has taken the lease, and has finished those jobs.
            environment.execute(
                "UPDATE sightline.installation "
                "SET lease_owner = gen_random_uuid(), lease_directory_id = 'other';"
                "DELETE FROM sightline.job WHERE keys[1]::int <= 40"
            )
        repair_keys = [str(key) for key in range(1, 41)]
        wait_until(lambda: (repair_keys,) in environment.execute("SELECT keys FROM sightline.job"))


def test_ledger_entry_is_dated_by_its_own_job(environment, new_app):
    new_app.sync()
    environment.execute(
        "DELETE FROM messages WHERE id = 2; DELETE FROM sightline.outbox;"
        "INSERT INTO sightline.job (index_id, lane, kind, keys, created_at) "
        "SELECT id, 'backfill', 'project', keys::text[], now() - age::interval "
        "FROM sightline.index, (VALUES ('{1}', '1 day'), ('{2}', '0')) jobs(keys, age)"
    )
    new_app.sync()
    entries = "SELECT key, now() - requested_at < '1 hour' FROM sightline.erasure"
    assert environment.execute(entries) == [("2", True)]


def test_receipts_keep_keys_with_control_characters(environment):
    keys = {"a\tb", "a\nb", "a\rb", "a\\tb", "\\N", "\\.", "\\", "é", ""}
    environment.execute("CREATE TABLE steps (id text PRIMARY KEY, body text DEFAULT 'hello')")
    for key in keys:
        environment.execute("INSERT INTO steps VALUES (%s)", key)
    app = environment.create_synced_app(declare_table("steps"))
    assert {key for (key,) in environment.execute("SELECT key FROM sightline.receipt")} == keys
    assert set(search_all_ids(app, "hello")) == keys
