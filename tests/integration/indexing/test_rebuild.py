"""A new version is built alongside the serving version, validated, and swapped in."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import sightline.indexing.versions
from sightline import Upkeep
from sightline.errors import BadConfig, BadRequest, IndexUnavailable, RebuildFailed
from sightline.indexing.projector import Projector
from sightline.postgres import job_queue
from tests.support.chat import ANA, BEN, MESSAGE, MESSAGE_TOML, declare_message
from tests.support.indexes import count_indexed_documents
from tests.support.polling import wait_until
from tests.support.search import search_ids


@pytest.fixture(autouse=True)
def _small_batches(monkeypatch):
    monkeypatch.setattr(
        "sightline.postgres.job_queue.compute_backfill_batch_size", lambda documents: 10
    )
    monkeypatch.setattr("sightline.indexing.worker._MAINTENANCE_INTERVAL", 0.05)


def get_version_numbers(app):
    """Return the serving, building and rollback version numbers."""
    [status] = app.status().surfaces
    return status.version, status.building_version, status.rollback_version


def run_on_third_batch(monkeypatch, action):
    """Call `action` before the rebuild's third batch. Return a live list of each batch's first
    key.
    """
    write_page, first_keys = Projector.write_page, []

    def write_with_hook(self, page, projection):
        if self.index.role == "building" and len(page.keys) > 1:
            first_keys.append(page.keys[0])
            if len(first_keys) == 3:
                action()
        write_page(self, page, projection)

    monkeypatch.setattr("sightline.indexing.backfill_pipeline._JOBS_PER_COMMIT", 1)
    monkeypatch.setattr(Projector, "write_page", write_with_hook)
    return first_keys


def test_update_of_a_backfilled_row_reaches_the_new_version(environment, app, monkeypatch):
    environment.insert_messages("draft", count=45)
    app.sync()
    run_on_third_batch(
        monkeypatch, lambda: environment.execute("UPDATE messages SET body = 'final' WHERE id = 1")
    )
    app.rebuild("message")
    assert (search_ids(app, "final"), get_version_numbers(app)) == ({"1"}, (2, None, 1))
    assert len(search_ids(app, "draft", limit=50)) == 44


def test_rebuild_resumes_after_a_crash(environment, app, monkeypatch):
    environment.insert_messages("hello", count=45)
    app.sync()

    def raise_interrupt():
        raise KeyboardInterrupt

    first_keys = run_on_third_batch(monkeypatch, raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        app.rebuild()
    assert (get_version_numbers(app), app.search("hello", actor=ANA).degraded) == ((1, 2, None), [])
    app.rebuild()
    assert (first_keys, get_version_numbers(app)) == (
        ["1", "11", "21", "21", "31", "41"],
        (2, None, 1),
    )


def test_rebuild_is_throttled(environment):
    environment.insert_messages("hello", count=15)
    app = environment.create_synced_app(upkeep=Upkeep(rebuild_rows_per_second=1))
    app.rebuild(wait=False)
    with app.worker():
        wait_until(lambda: count_indexed_documents(environment, "building") == 10)
    assert environment.fetch_value("SELECT run_after - created_at >= '10 s' FROM sightline.job")


def test_searches_return_complete_results_during_swaps(environment, app):
    keys = environment.insert_messages("hello", count=15)
    app.sync()
    stop_event = threading.Event()

    def search():
        searcher, outcomes = environment.create_app(), set()
        while not stop_event.is_set():
            page = searcher.search("hello", actor=ANA)
            outcomes.add((frozenset(r.id for r in page.results), *page.degraded))
            time.sleep(0.001)
        return outcomes

    with ThreadPoolExecutor() as pool, app.worker():
        futures = [pool.submit(search) for _ in range(2)]
        try:
            for _ in range(3):
                app.rebuild()
                app.rollback("message")
                app.scrub()
        finally:
            stop_event.set()
    assert [job.result() for job in futures] == [{(frozenset(keys),)}] * 2
    assert len(list(environment.index_directory.glob("*.index"))) == 1


def test_rollback_applies_later_changes_and_erasures(environment, app):
    environment.insert_messages("old", count=3)
    app.rebuild()
    environment.execute(
        "UPDATE messages SET body = 'new' WHERE id = 1; DELETE FROM messages WHERE id = 2"
    )
    environment.insert_messages("new")
    app.erase("message", 3, reason="gdpr")
    app.sync()
    assert count_indexed_documents(environment, "retired") == 1
    app.rollback("message")
    assert (search_ids(app, "new"), search_ids(app, "old"), get_version_numbers(app)) == (
        {"1", "4"},
        set(),
        (1, None, 2),
    )
    app.scrub()
    with pytest.raises(BadRequest, match="no earlier version"):
        app.rollback("message")


def test_changed_source_applies_immediately_while_the_old_version_serves(environment, app):
    environment.insert_messages("hello", author=2)
    remaining_keys = environment.insert_messages("hello")
    app.sync()
    changed_app = environment.create_app(
        declare_message(source=f"{MESSAGE.source} WHERE m.author_id = 1")
    )
    changed_app.install()
    assert (search_ids(changed_app, "hello"), changed_app.search("hello", actor=ANA).degraded) == (
        remaining_keys,
        ["backfill"],
    )
    assert app.search("hello", actor=ANA).degraded == []
    changed_app.sync()
    assert changed_app.search("hello", actor=ANA).degraded == []
    assert app.search("hello", actor=ANA).degraded == ["outdated"]
    stored = environment.execute(
        "SELECT blueprint #>> '{declaration,source}' FROM sightline.index ORDER BY id"
    )
    assert ["author_id = 1" in source for (source,) in stored] == [False, True]


@pytest.mark.parametrize(
    ("upkeep", "expected_message"),
    [
        ({"probes": [{"surface": "message", "user": 1, "q": "hello", "finds": [1, 9]}]}, "probe 1"),
        ({"probes": [{"surface": "message", "user": BEN, "q": "hello"}]}, "probe 1"),
        ({"access_cases": "cases.json"}, "user '1' can see message '1'"),
    ],
)
def test_failed_validation_leaves_the_old_version_serving(
    environment, monkeypatch, upkeep, expected_message
):
    monkeypatch.chdir(environment.directory)
    case = {"user": 1, "surface": "message", "key": 1, "visible": False}
    (environment.directory / "cases.json").write_text(json.dumps([case]))
    keys = environment.insert_messages("hello")
    app = environment.create_synced_app(upkeep=Upkeep(**upkeep))
    with pytest.raises(RebuildFailed, match=expected_message):
        app.rebuild()
    assert (search_ids(app, "hello"), get_version_numbers(app)) == (keys, (1, None, None))
    assert expected_message in app.status().alerts[0]
    valid_app = environment.create_app(
        upkeep=Upkeep(probes=[{"surface": "message", "user": 1, "q": "hello", "finds": [1]}])
    )
    valid_app.rebuild()
    assert (get_version_numbers(app), app.status().alerts) == ((2, None, 1), [])


def test_version_that_differs_from_postgres_fails_validation(environment, app, monkeypatch):
    environment.insert_messages("hello", count=45)
    app.sync()
    uncaptured_update = (
        "UPDATE messages SET body = 'other' WHERE id = 1; DELETE FROM sightline.outbox"
    )
    run_on_third_batch(monkeypatch, lambda: environment.execute(uncaptured_update))
    with pytest.raises(RebuildFailed, match="1 of its documents differ"):
        app.rebuild()


def test_retired_version_is_deleted_after_retention_period_and_audit(environment, app):
    app.rebuild()
    with app.worker():
        environment.execute(
            "UPDATE sightline.index SET retired_at = retired_at - interval '49 hours'"
        )
        time.sleep(0.3)
        assert get_version_numbers(app) == (2, None, 1)
        app.reconcile(full=True)
        wait_until(lambda: len(list(environment.index_directory.glob("*.index"))) == 1)
    assert get_version_numbers(app) == (2, None, None)


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("[{", "EOF"),
        ('{"user": 1}', "array"),
        ('[{"user": 1, "surface": "message", "key": 1}]', "visible' is required"),
        (
            '[{"user": 1, "surface": "mesage", "key": 1, "visible": false}]',
            "Did you mean 'message'",
        ),
    ],
)
def test_invalid_access_case_file_error_names_the_cause(
    environment, app, content, expected_message
):
    (environment.directory / "cases.json").write_text(content)
    with pytest.raises(BadConfig, match=expected_message):
        app.check(environment.directory / "cases.json")


def test_cli_rebuild_rollback_and_check_access(environment):
    environment.insert_messages("hello")
    environment.configure_app(MESSAGE_TOML).install()
    environment.run_cli("sync")
    assert "version 2, version 1 kept for a rollback" in environment.run_cli("rebuild").stdout
    assert "version 2 kept" in environment.run_cli("rollback", "message").stdout
    assert "Did you mean 'message'" in environment.run_cli("rebuild", "mesage").stderr
    cases = [
        {"user": user, "surface": "message", "key": "1", "visible": True} for user in (ANA, BEN)
    ]
    (environment.directory / "cases.json").write_text(json.dumps(cases), encoding="utf-8-sig")
    result = environment.run_cli("check", "--access", "cases.json")
    assert (result.returncode, result.stderr) == (1, "error: user '2' cannot see message '1'.\n")


def test_delete_during_a_swap_reaches_the_ledger_and_the_retired_version(
    environment, app, monkeypatch
):
    environment.insert_messages("hello")
    app.sync()
    swap = sightline.indexing.versions._swap_versions

    def swap_with_pending_delete(tx, index, build_spec):
        environment.execute("DELETE FROM messages")
        job_queue.dispatch_outbox(tx)
        tx.execute_script(f"DELETE FROM sightline.receipt WHERE index_id = {index.id}")
        swap(tx, index, build_spec)

    monkeypatch.setattr("sightline.indexing.versions._swap_versions", swap_with_pending_delete)
    app.rebuild()
    app.sync()
    assert (
        [entry.key for entry in app.erasures()],
        count_indexed_documents(environment, "retired"),
    ) == (
        ["1"],
        0,
    )


def test_swap_that_discards_a_pending_delete_records_it(environment, app, monkeypatch):
    environment.insert_messages("hello", count=2)
    app.sync()
    swap = sightline.indexing.versions._swap_versions

    def swap_with_pending_changes(tx, index, build_spec):
        environment.execute("DELETE FROM messages WHERE id = 1; UPDATE messages SET body = 'new'")
        job_queue.dispatch_outbox(tx)
        tx.execute_script(
            f"DELETE FROM sightline.job WHERE index_id = {index.id}; "
            f"DELETE FROM sightline.receipt WHERE index_id = {index.id} AND key = '1'"
        )
        swap(tx, index, build_spec)

    monkeypatch.setattr("sightline.indexing.versions._swap_versions", swap_with_pending_changes)
    app.scrub()
    assert [entry.key for entry in app.erasures()] == ["1"]


def test_nondeterministic_array_order_passes_validation(environment):
    environment.insert_messages("hello", count=15)
    shuffled_source = (
        "SELECT m.*, '' AS \"authorName\", "
        "ARRAY(SELECT id FROM channels WHERE m.id > 0 ORDER BY random()) AS seen_in FROM messages m"
    )
    app = environment.create_synced_app(
        declare_message(source=shuffled_source, filters={"channelIds": "seen_in"})
    )
    app.rebuild()
    assert (get_version_numbers(app), app.reconcile(full=True)[0].stale) == ((2, None, 1), 0)


def test_incomplete_version_is_not_retained_for_rollback(environment, app):
    environment.insert_messages("hello")
    app.sync()
    changed_app = environment.create_app(
        declare_message(source=f"{MESSAGE.source} WHERE m.author_id = 1")
    )
    changed_app.install()
    # Simulate a lost index directory, which only the new declaration can backfill.
    environment.execute("UPDATE sightline.index SET state = 'backfilling' WHERE role = 'serving'")
    changed_app.sync()
    assert get_version_numbers(changed_app) == (2, None, None)


@pytest.mark.parametrize("error", [ValueError("secret"), IndexUnavailable("it is damaged.")])
def test_exception_during_validation_fails_the_rebuild(environment, app, monkeypatch, error):
    def raise_error(*arguments):
        raise error

    monkeypatch.setattr("sightline.admin.workers.validate_version", raise_error)
    with pytest.raises(RebuildFailed, match=r"could not be run: (ValueError|it is damaged)\. "):
        app.rebuild()
    assert get_version_numbers(app) == (1, None, None)


def test_failed_index_creation_does_not_block_erasures(environment, app, monkeypatch):
    def raise_disk_full(*arguments):
        raise IndexUnavailable("the disk is full.")

    environment.insert_messages("hello")
    app.sync()
    monkeypatch.setattr(
        "sightline.engines.tantivy.engine.TantivyEngine.create_index", raise_disk_full
    )
    app.rebuild(wait=False)
    app.erase("message", 1, reason="gdpr")
    with app.worker():
        wait_until(lambda: app.erasures()[0].completed_at, timeout=10)
        with pytest.raises(RebuildFailed, match="version 2 could not be created: the disk is full"):
            app.rebuild()
    assert (get_version_numbers(app), count_indexed_documents(environment)) == ((1, None, None), 0)
