"""Backfill: batching, progress, resumption and concurrent writes."""

import pytest

from sightline import Limits
from sightline.indexing.projector import Projector
from sightline.postgres import job_queue
from tests.support.chat import ANA, MESSAGE, declare_message, declare_table
from tests.support.polling import wait_until
from tests.support.search import search_all_ids, search_ids


@pytest.fixture(autouse=True)
def _use_small_batches(monkeypatch):
    monkeypatch.setattr("sightline.postgres.job_queue.BACKFILL_BATCH_SIZE", 10)
    monkeypatch.setattr(
        "sightline.postgres.job_queue.compute_backfill_batch_size", lambda documents: 10
    )


@pytest.mark.parametrize("documents", [11, 80, 81, 700, 10**6])
def test_backfill_batch_count_is_just_over_a_power_of_eight(documents, monkeypatch):
    monkeypatch.undo()
    size = job_queue.compute_backfill_batch_size(documents * 4000)
    assert size <= job_queue.BACKFILL_BATCH_SIZE
    assert any(8**n <= documents * 4000 / size < 1.1 * 8**n for n in range(9))


def test_search_is_degraded_until_backfill_completes(environment):
    environment.insert_messages("hello")
    app = environment.create_app()
    app.install()
    assert app.search("hello", actor=ANA).degraded == ["backfill"]
    app.sync()
    assert app.search("hello", actor=ANA).degraded == []


def test_backfill_resumes_after_interruption(environment, monkeypatch):
    inserted = environment.insert_messages("hello", count=45)
    app = environment.create_app()
    app.install()
    projected, commit = [], Projector.commit_projection

    def crash_after_the_third_commit(self, projection):
        projected.append(min(projection.content_hashes, key=int))
        commit(self, projection)
        if len(projected) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr("sightline.indexing.backfill_pipeline._JOBS_PER_COMMIT", 1)
    monkeypatch.setattr(Projector, "commit_projection", crash_after_the_third_commit)
    with pytest.raises(KeyboardInterrupt):
        app.sync()
    assert app.search("hello", actor=ANA).degraded == ["backfill"]
    app.sync()
    assert projected == ["1", "11", "21", "21", "31", "41"]
    assert sorted(search_all_ids(app, "hello")) == sorted(inserted)


def test_progress_is_reported(environment, monkeypatch):
    monkeypatch.setattr("sightline.indexing.coordinator._MAX_BACKFILL_PIPELINES", 0)
    environment.insert_messages("hello", count=35)
    environment.execute("ANALYZE")
    app = environment.create_app()
    app.install()
    reports = []
    app.sync(reports.extend)
    assert list(dict.fromkeys(reports)) == [("message", done, 35) for done in (10, 20, 30)]


def test_composite_and_text_keys_are_paged_without_gaps(environment):
    environment.execute(
        "CREATE TABLE steps (a text, b date, body text DEFAULT 'hello', PRIMARY KEY (a, b));"
        "INSERT INTO steps SELECT a, date '2026-01-01' + n "
        """FROM unnest(ARRAY['', 'x"y', 'Z', 'é']) a, generate_series(1, 10) n"""
    )
    assert (
        len(set(search_all_ids(environment.create_synced_app(declare_table("steps")), "hello")))
        == 40
    )


def test_slow_row_is_quarantined_and_others_are_indexed(environment):
    environment.insert_messages("hello", count=30)
    environment.execute("UPDATE messages SET likes = 60 WHERE id = 3")
    environment.execute("CREATE FUNCTION slow(int) RETURNS text STABLE RETURN pg_sleep($1)::text")
    source = MESSAGE.source.replace("m.body", "m.body || slow(m.likes) AS body")
    status = environment.create_synced_app(
        declare_message(source=source), limits=Limits(worker_seconds=1)
    ).status()
    assert [document.key for document in status.quarantined] == ["3"]
    assert status.surfaces[0][1:4] == ("ready", 29, 0)


def test_continuous_changes_starve_no_lane(environment, app, monkeypatch):
    monkeypatch.undo()
    # Each new key also sorts last as text, so key enumeration always finds another.
    environment.execute("SELECT setval('messages_id_seq', 100000)")
    environment.insert_messages("hello", count=5000)
    app.sync()
    app.rebuild(wait=False)
    inserted, dispatch = environment.insert_messages("fresh"), job_queue.dispatch_outbox

    def dispatch_and_delete(tx):
        dispatch(tx)
        environment.execute(
            "DELETE FROM messages WHERE id = (SELECT min(id) FROM messages);"
            "INSERT INTO messages (body) VALUES ('x')"
        )

    monkeypatch.setattr(job_queue, "dispatch_outbox", dispatch_and_delete)
    with app.worker():
        wait_until(
            lambda: search_ids(app, "fresh") == inserted and app.status().surfaces[0].version == 2
        )
