"""Several workers write one index on a server engine, under per-document locks."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager

import pytest

from sightline import Engine
from sightline.engines.postgres_fts.writer import PostgresFtsWriter
from sightline.errors import IndexUnavailable, QueryFailed
from sightline.indexing.document_locks import DocumentLocks
from sightline.indexing.lane_scheduler import LaneScheduler
from sightline.indexing.lease import WriterLease
from sightline.indexing.projector import Projector
from sightline.indexing.runner import JobRunner
from sightline.indexing.source_pages import SourcePager
from sightline.postgres import audits, document_locks, index_versions, scans, version_lifecycle
from tests.support.environment import run_pending_jobs
from tests.support.indexes import count_indexed_documents
from tests.support.polling import wait_until
from tests.support.search import search_ids
from tests.support.stalls import stall_method

ENGINE = Engine(text="postgres_fts")
COUNT_JOBS = "SELECT (SELECT count(*) FROM sightline.job) + (SELECT count(*) FROM sightline.outbox)"
COUNT_ABANDONED_LOCKS = "SELECT count(*) FROM sightline.document_lock WHERE worker_id IS NULL"
# Only a job that waits for a lock or for earlier pages is delayed with no failure.
HAS_BLOCKED_JOB = "SELECT count(*) FROM sightline.job WHERE run_after > now() AND kind = %s"
GET_COMPLETION_TIME = "SELECT completed_at FROM sightline.erasure"
# The lease is unexpired, but too old for `uninstall` to wait for its owner.
GIVE_LEASE_TO_OTHER = (
    "UPDATE sightline.installation "
    "SET lease_owner = gen_random_uuid(), lease_renewed_at = now() - interval '30 s'"
)


@pytest.fixture
def app(environment, monkeypatch):
    monkeypatch.setattr("sightline.indexing.worker._MAINTENANCE_INTERVAL", 0.5)
    with environment.reuse_connection():
        yield environment.create_synced_app(engine=ENGINE)


@pytest.fixture
def start_worker(app):
    with ExitStack() as stack:
        yield lambda: stack.enter_context(app._workers.run_in_background())


@contextmanager
def stall_first_call(owner=PostgresFtsWriter, name="commit"):
    """Block only the first call of `owner.name`, and yield a function that waits for that call."""
    first_call = threading.Lock()
    with stall_method(owner, name, lambda *_: first_call.acquire(blocking=False)) as stalled_calls:
        yield lambda: wait_until(lambda: stalled_calls)


@contextmanager
def stall_heartbeat(environment):
    """Block the renewals of the only worker, and make its last heartbeat a minute old."""
    worker_id = environment.fetch_value("SELECT id::text FROM sightline.worker")
    with stall_method(WriterLease, "renew", lambda lease, _: lease.owner == worker_id) as calls:
        wait_until(lambda: calls)
        environment.execute("UPDATE sightline.worker SET renewed_at = now() - interval '1 minute'")
        yield


def wait_for_empty_queue(environment):
    wait_until(lambda: environment.fetch_value(COUNT_JOBS) == 0)


def test_second_worker_indexes_the_surface_while_the_first_waits(environment, app, start_worker):
    with stall_first_call() as wait_for_stall:
        start_worker()
        first_keys = environment.insert_messages("hello", count=2)
        wait_for_stall()
        start_worker()
        second_keys = environment.insert_messages("hello")
        wait_until(lambda: search_ids(app, "hello") == second_keys)
        wait_until(lambda: environment.fetch_value(COUNT_JOBS) == 1)
        workers = app.status().to_json()["workers"]
        assert [(w["isLeader"], w["lockedDocuments"]) for w in workers] == [(True, 2), (False, 0)]
    wait_for_empty_queue(environment)
    assert search_ids(app, "hello") == first_keys | second_keys
    assert environment.fetch_value("SELECT count(*) FROM sightline.document_lock") == 0


def test_commit_that_another_worker_has_yet_to_record_starts_no_audit(
    environment, app, start_worker
):
    with stall_first_call(DocumentLocks, "release_finished") as wait_for_stall:
        start_worker()
        environment.insert_messages("hello")
        wait_for_stall()
        start_worker()
        environment.insert_messages("hello")
        wait_until(lambda: environment.fetch_value("SELECT count(*) FROM sightline.receipt"))
        position = environment.fetch_value("SELECT position FROM sightline.index")
    wait_for_empty_queue(environment)
    assert environment.fetch_value("SELECT position FROM sightline.index") == position
    assert environment.fetch_value("SELECT count(*) FROM sightline.audit") == 0


def test_edit_of_a_locked_document_waits_and_the_rest_of_its_job_does_not(
    environment, app, start_worker
):
    with stall_first_call() as wait_for_stall:
        start_worker()
        locked_keys = environment.insert_messages("first")
        wait_for_stall()
        start_worker()
        environment.execute(
            "UPDATE messages SET body = 'second'; INSERT INTO messages (body) VALUES ('second')"
        )
        wait_until(lambda: search_ids(app, "second"))
        assert search_ids(app, "second").isdisjoint(locked_keys)
    wait_for_empty_queue(environment)
    assert len(search_ids(app, "second")) == 2


def test_erasure_of_a_locked_document_waits_and_others_do_not(environment, app, start_worker):
    [free_key] = environment.insert_messages("hello")
    run_pending_jobs(app)
    with stall_first_call() as wait_for_stall:
        start_worker()
        [locked_key] = environment.insert_messages("hello")
        wait_for_stall()
        for key in (locked_key, free_key):
            app.erase("message", key, reason="gdpr")
        start_worker()
        wait_until(lambda: [entry.key for entry in app.erasures(only_open=True)] == [locked_key])
    wait_until(lambda: not app.erasures(only_open=True))
    assert count_indexed_documents(environment) == 0


@pytest.mark.parametrize("dies_after_write", [False, True])
def test_late_write_after_an_erasure_is_deleted_and_verified_again(
    environment, app, start_worker, monkeypatch, dies_after_write
):
    with stall_first_call() as wait_for_stall:
        start_worker()
        [key] = environment.insert_messages("hello")
        wait_for_stall()
        with stall_heartbeat(environment):
            start_worker()
            app.erase("message", key, reason="gdpr")
            wait_until(lambda: environment.fetch_value(GET_COMPLETION_TIME))
            wait_for_empty_queue(environment)
            # The follower has replaced the leader.
            wait_until(lambda: [worker.is_leader for worker in app.status().workers] == [True])
        completed_at = environment.fetch_value(GET_COMPLETION_TIME)
        if dies_after_write:
            monkeypatch.setattr(document_locks, "abandon_locks", lambda *_: None)
        else:
            environment.execute("UPDATE sightline.document_lock SET check_at = now() + '1 day'")
    wait_until(
        lambda: (
            environment.fetch_value(f"{GET_COMPLETION_TIME} LIMIT 1") not in (None, completed_at)
        )
    )
    assert count_indexed_documents(environment) == 0


@pytest.fixture
def send_late_write(app, monkeypatch):
    """Make the next commit time out, and return a function that applies it."""
    commit, delayed_writers = PostgresFtsWriter.commit, []

    def delay_first_commit(writer):
        if delayed_writers:
            return commit(writer)
        delayed_writers.append(writer)
        raise IndexUnavailable("a write timed out.")

    monkeypatch.setattr(PostgresFtsWriter, "commit", delay_first_commit)
    monkeypatch.setattr(PostgresFtsWriter, "close", lambda *_: None)
    return lambda: commit(delayed_writers[0])


def test_audit_that_finds_a_late_write_verifies_its_erasure_again(
    environment, app, send_late_write, monkeypatch
):
    [key] = environment.insert_messages("hello")
    run_pending_jobs(app)
    app.erase("message", key, reason="gdpr")
    run_pending_jobs(app)
    completed_at = environment.fetch_value(GET_COMPLETION_TIME)
    monkeypatch.setattr(document_locks, "request_checks", lambda _: None)
    environment.execute("UPDATE sightline.document_lock SET check_at = now() + '1 day'")
    send_late_write()
    app.reconcile(full=True)
    assert environment.fetch_value(GET_COMPLETION_TIME) > completed_at
    assert count_indexed_documents(environment) == 0


def test_timed_out_write_that_arrives_after_an_edit_is_replaced(
    environment, app, send_late_write, monkeypatch
):
    # Only the check may repair the index, although an audit would also do so.
    monkeypatch.setattr(audits, "start_full_audit", lambda *_: None)
    keys = environment.insert_messages("first")
    run_pending_jobs(app)
    environment.execute("UPDATE messages SET body = 'second'")
    run_pending_jobs(app)
    send_late_write()
    assert search_ids(app, "second") == set()
    run_pending_jobs(app)
    assert search_ids(app, "second") == keys
    assert environment.fetch_value(COUNT_ABANDONED_LOCKS) == 1
    environment.execute("UPDATE sightline.document_lock SET expires_at = now()")
    run_pending_jobs(app)
    assert environment.fetch_value(COUNT_ABANDONED_LOCKS) == 0


def test_job_that_fails_before_any_write_abandons_no_lock(environment, app, monkeypatch):
    iter_pages, errors = SourcePager.iter_pages, [QueryFailed("the source is broken.")]

    def fail_first_read(*arguments, **options):
        if errors:
            raise errors.pop()
        return iter_pages(*arguments, **options)

    monkeypatch.setattr(SourcePager, "iter_pages", fail_first_read)
    keys = environment.insert_messages("hello")
    run_pending_jobs(app)
    assert (errors, search_ids(app, "hello")) == ([], keys)
    assert environment.fetch_value(COUNT_ABANDONED_LOCKS) == 0


def test_locks_of_an_exited_process_are_released_at_once(environment, app, start_worker):
    start_worker()
    wait_until(lambda: app.status().workers)
    with subprocess.Popen([sys.executable, "-S", "-c", ""]) as process:
        pass
    environment.execute(
        "WITH w AS (INSERT INTO sightline.worker (id, location, pid_namespace, pid, renewed_at) "
        "SELECT gen_random_uuid(), location, pid_namespace, %s, now() + '1 day' "
        "FROM sightline.worker RETURNING id) "
        "INSERT INTO sightline.document_lock (worker_id, index_id, job_ids, keys) "
        "SELECT w.id, i.id, '{}', '{1}' FROM w, sightline.index i",
        process.pid,
    )
    environment.insert_messages("hello")
    wait_until(lambda: search_ids(app, "hello") == {"1"})


def test_worker_that_stalls_in_a_transaction_loses_its_locks(environment, monkeypatch):
    monkeypatch.setattr("sightline.app.IDLE_TRANSACTION_TIMEOUT", 0.5)
    app = environment.create_synced_app(engine=ENGINE)
    with app.worker(), stall_first_call(Projector, "save_projection") as wait_for_stall:
        environment.insert_messages("hello")
        wait_for_stall()
        environment.execute("SET lock_timeout = '10s'; DELETE FROM sightline.worker")
        assert environment.fetch_value(COUNT_ABANDONED_LOCKS) == 1


def test_index_is_not_ready_while_another_worker_writes_a_page(environment, app, start_worker):
    environment.insert_messages("hello")
    run_pending_jobs(app)
    get_state = "SELECT state FROM sightline.index WHERE role = 'building'"
    with stall_first_call() as wait_for_stall:
        app.rebuild(wait=False)
        start_worker()
        wait_for_stall()
        start_worker()
        wait_until(lambda: environment.fetch_value(HAS_BLOCKED_JOB, "sweep"))
        assert environment.fetch_value(get_state) == "backfilling"
    wait_until(lambda: app.status().surfaces[0].version == 2)


def test_delete_in_flight_during_a_swap_reaches_the_ledger(
    environment, app, start_worker, monkeypatch
):
    [key] = environment.insert_messages("hello")
    run_pending_jobs(app)
    monkeypatch.setattr("sightline.indexing.versions.advance_build", lambda *_: False)
    app.rebuild(wait=False)
    start_worker()
    wait_for_empty_queue(environment)
    with stall_first_call() as wait_for_stall:
        # The serving version gets no job, as if the swap had discarded it.
        environment.execute(
            "DELETE FROM messages; DELETE FROM sightline.outbox; "
            "INSERT INTO sightline.job (index_id, lane, kind, keys) "
            f"SELECT id, 'erase', 'project', '{{{key}}}' FROM sightline.index "
            "WHERE role = 'building'"
        )
        wait_for_stall()
        with app._database.begin_write() as tx:
            building = index_versions.get_versions_by_role(tx, "building")["message"]
            version_lifecycle.promote_version(tx, building)
    wait_until(lambda: environment.execute(f"{GET_COMPLETION_TIME} WHERE completed_at IS NOT NULL"))
    assert count_indexed_documents(environment, "retired") == 0


def test_resync_deletes_a_row_that_another_worker_read_before_it(environment, app, start_worker):
    with stall_first_call() as wait_for_stall:
        start_worker()
        environment.insert_messages("hello")
        wait_for_stall()
        start_worker()
        environment.execute("TRUNCATE messages")
        wait_until(lambda: environment.fetch_value(HAS_BLOCKED_JOB, "project"))
    wait_for_empty_queue(environment)
    assert count_indexed_documents(environment) == 0


def test_audit_counts_no_fault_for_a_change_during_its_comparison(environment, app, start_worker):
    environment.insert_messages("first")
    run_pending_jobs(app)
    with stall_first_call(Projector, "read_indexed_hashes") as wait_for_stall:
        with app._database.begin_write() as tx:
            audits.start_full_audit(tx, environment.fetch_value("SELECT id FROM sightline.index"))
        start_worker()
        wait_for_stall()
        start_worker()
        environment.execute("UPDATE messages SET body = 'second'")
        wait_until(lambda: environment.fetch_value(HAS_BLOCKED_JOB, "project"))
    wait_for_empty_queue(environment)
    assert app.status().surfaces[0].mismatched == 0
    assert search_ids(app, "second")


def test_audit_that_restarts_during_its_last_job_is_not_finished_by_it(
    environment, app, start_worker
):
    index_id = environment.fetch_value("SELECT id FROM sightline.index")
    with app._database.begin_write() as tx:
        audits.start_full_audit(tx, index_id)
    environment.execute("UPDATE sightline.audit SET listing = 4")
    with stall_first_call(Projector, "read_indexed_hashes") as wait_for_comparison:
        with stall_first_call(scans, "is_scanning") as wait_for_last_job:
            start_worker()
            wait_for_last_job()
            environment.execute(
                "INSERT INTO messages (body) VALUES ('hello'); DELETE FROM sightline.outbox"
            )
            with app._database.begin_write() as tx:
                audits.start_full_audit(tx, index_id)
        wait_for_comparison()
        is_finished = "SELECT finished_at IS NOT NULL FROM sightline.audit WHERE kind = 'full'"
        assert not environment.fetch_value(is_finished)


def test_uninstall_waits_for_the_write_of_a_follower(environment, app, start_worker):
    environment.execute(GIVE_LEASE_TO_OTHER)
    with ThreadPoolExecutor() as executor:
        with stall_first_call() as wait_for_stall:
            start_worker()
            environment.insert_messages("hello")
            wait_for_stall()
            uninstall = executor.submit(app.uninstall)
            wait_until(lambda: not environment.execute("SELECT 1 FROM sightline.index"))
            assert not wait([uninstall], timeout=0.5).done
        uninstall.result(timeout=20)


def test_follower_leaves_an_embedded_index_to_the_leader(environment, monkeypatch):
    monkeypatch.setattr("sightline.indexing.worker._MAINTENANCE_INTERVAL", 0.5)
    environment.create_synced_app()
    environment.execute(GIVE_LEASE_TO_OTHER)
    other_app = environment.create_app(engine=ENGINE)
    other_app.install()  # The embedded version serves while the other is built.
    environment.insert_messages("hello")
    with other_app._workers.run_in_background():
        wait_until(lambda: not environment.execute("SELECT 1 FROM sightline.outbox"))
        heartbeat = "SELECT renewed_at > started_at + interval '0.5 s' FROM sightline.worker"
        wait_until(lambda: environment.fetch_value(heartbeat))
    assert environment.fetch_value("SELECT count(*) FROM sightline.receipt") == 0


def test_blocked_job_passes_the_turn_of_its_lane_to_the_next_job(environment, app, monkeypatch):
    lanes, run_job, run_lanes = iter(["backfill"]), JobRunner.run_job, []
    monkeypatch.setattr(LaneScheduler, "select_lane", lambda _: next(lanes, "erase"))
    monkeypatch.setattr(
        JobRunner, "run_job", lambda *a: run_lanes.append(a[-1].lane) or run_job(*a)
    )
    environment.execute(
        "INSERT INTO sightline.job (index_id, lane, kind) "
        "SELECT id, lane::sightline.lane, kind FROM sightline.index, (VALUES "
        "('backfill', 'sweep'), ('backfill', 'project'), ('project', 'project')) job(lane, kind)"
    )
    run_pending_jobs(app)
    assert run_lanes[:2] == ["backfill", "project"]


def test_workers_behind_pgbouncer_hold_no_connection_during_their_writes(
    environment, app, pgbouncer_url
):
    """More workers wait for the engine than the pooler has server connections."""
    workers = environment.create_app(url=pgbouncer_url, engine=ENGINE)._workers
    with ExitStack() as stack:
        with stall_method(PostgresFtsWriter, "commit") as stalled_calls:
            for worker_count in (1, 2, 3):
                stack.enter_context(workers.run_in_background())
                environment.insert_messages("hello")
                wait_until(lambda n=worker_count: len(stalled_calls) == n)
            environment.execute("SET lock_timeout = '5s'; ALTER TABLE messages ADD edited bool")
        wait_until(lambda: len(search_ids(app, "hello")) == 3)
