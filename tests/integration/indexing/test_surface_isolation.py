"""A slow or failing surface, source, engine, embedder or batch delays no other."""

from dataclasses import replace

import pytest

from sightline import Limits, Watch
from sightline.engines.postgres_fts.engine import PostgresFtsEngine
from sightline.engines.tantivy.writer import TantivyWriter
from sightline.indexing.deriver import Deriver
from sightline.indexing.projector import Projector
from tests.support.chat import MESSAGE, declare_table
from tests.support.indexes import count_indexed_documents
from tests.support.lessons import GARDEN, LESSON_SCHEMA, declare_lesson, insert_lesson, search_keys
from tests.support.polling import wait_until
from tests.support.search import search_ids
from tests.support.stalls import stall_method

NOTES_SCHEMA = """
CREATE TABLE notes (id serial PRIMARY KEY, body text, delay float DEFAULT 0);
CREATE FUNCTION sleep_for(seconds float) RETURNS text STABLE RETURN pg_sleep(seconds)::text
"""
NOTE = declare_table(
    "note",
    table=None,
    source="SELECT id, body || sleep_for(delay) AS body FROM notes",
    key="id",
    watch=[Watch(table="notes", column="id")],
)


@pytest.fixture(autouse=True)
def _notes(environment):
    environment.execute(NOTES_SCHEMA)


def assert_messages_are_indexed_and_erased(environment, app):
    """Assert that the running worker indexes a new message, and completes its erasure."""
    [key] = environment.insert_messages("quokka")
    wait_until(lambda: search_ids(app, "quokka", types="message") == {key})
    app.erase("message", key, reason="gdpr")
    wait_until(lambda: app.erasures(surface="message")[0].completed_at)


@pytest.fixture
def document_counts(monkeypatch):
    """The number of documents in each batch that a projector has committed."""
    document_counts, save_projection = [], Projector.save_projection

    def save_and_record(projector, tx, projection):
        document_counts.append(len(projection.content_hashes))
        return save_projection(projector, tx, projection)

    monkeypatch.setattr(Projector, "save_projection", save_and_record)
    return document_counts


def test_slow_text_analysis_delays_no_other_surface(environment):
    app = environment.create_synced_app(MESSAGE, NOTE)

    def is_note(writer, columns):
        return "long note" in repr(columns)

    with app.worker(), stall_method(TantivyWriter, "upsert_columns", is_note) as stalled_calls:
        environment.execute("INSERT INTO notes (body) VALUES ('a long note')")
        wait_until(lambda: stalled_calls)
        assert_messages_are_indexed_and_erased(environment, app)


def test_slow_source_delays_no_other_surface(environment):
    app = environment.create_synced_app(MESSAGE, NOTE)
    with app.worker():
        environment.execute("INSERT INTO notes (body, delay) VALUES ('slow', 3600)")
        sleeping = (
            "SELECT count(*) FROM pg_stat_activity "
            "WHERE datname = current_database() AND wait_event = 'PgSleep'"
        )
        wait_until(lambda: environment.fetch_value(sleeping))
        assert_messages_are_indexed_and_erased(environment, app)
        app.rebuild("message", wait=False)
        serving_version = "SELECT version FROM sightline.index WHERE role = 'serving' ORDER BY 1"
        wait_until(lambda: environment.execute(serving_version) == [(1,), (2,)])


def test_hung_engine_with_many_surfaces_delays_no_other_engine(environment):
    notes = [
        declare_table(f"note{n}", table="notes", engine={"text": "postgres_fts"}) for n in range(12)
    ]
    app = environment.create_synced_app(MESSAGE, *notes)
    environment.execute("INSERT INTO notes (body) VALUES ('hello')")
    with (
        stall_method(PostgresFtsEngine, "list_indexes"),
        stall_method(PostgresFtsEngine, "is_index_current") as stalled_calls,
        app.worker(),
    ):
        wait_until(lambda: len(stalled_calls) == 8)
        assert_messages_are_indexed_and_erased(environment, app)
        assert len(stalled_calls) == 8


def test_slow_embedding_delays_no_other_surface(environment):
    environment.execute(LESSON_SCHEMA)
    lesson = declare_lesson()
    app = environment.create_synced_app(MESSAGE, lesson, replace(lesson, name="copy"))

    def is_copy(deriver, index, job):
        return index.surface == "copy"

    with app.worker(), stall_method(Deriver, "derive", is_copy) as stalled_calls:
        key = insert_lesson(environment, GARDEN)
        wait_until(lambda: stalled_calls)
        wait_until(lambda: search_keys(app, "watering vegetable plants", types="lessons") == [key])
        assert_messages_are_indexed_and_erased(environment, app)


def test_document_that_always_fails_starves_no_other(environment, app, monkeypatch):
    upsert_columns = TantivyWriter.upsert_columns

    def fail_on_one_key(writer, columns):
        if "3" in columns.keys:
            raise ValueError("a fault was injected")
        upsert_columns(writer, columns)

    monkeypatch.setattr(TantivyWriter, "upsert_columns", fail_on_one_key)
    inserted = environment.insert_messages("hello", count=8)
    with app.worker():
        wait_until(lambda: search_ids(app, "hello") == inserted - {"3"})
        wait_until(lambda: "failed with ValueError" in "".join(app.status().alerts))
        assert_messages_are_indexed_and_erased(environment, app)
    monkeypatch.undo()
    app.sync()
    assert search_ids(app, "hello") == inserted


def test_row_that_ends_the_session_starves_no_other(environment):
    app = environment.create_synced_app(NOTE)
    environment.execute(
        "CREATE OR REPLACE FUNCTION sleep_for(seconds float) RETURNS text STABLE RETURN "
        "CASE WHEN seconds > 0 THEN pg_terminate_backend(pg_backend_pid())::text ELSE '' END;"
        "INSERT INTO notes (body, delay) VALUES ('hello', 0), ('hello', 1), ('hello', 0)"
    )
    with app.worker():
        wait_until(lambda: search_ids(app, "hello") == {"1", "3"})
        wait_until(lambda: "keep failing" in "".join(app.status().alerts))


def test_batch_is_bounded_by_size(environment, app, document_counts, monkeypatch):
    monkeypatch.setattr("sightline.indexing.source_pages._TARGET_PAGE_SIZE", 2000)
    monkeypatch.setattr("sightline.indexing.source_pages._MAX_BATCH_SIZE", 6000)
    environment.insert_messages("word " * 200, count=30)
    app.sync()
    assert max(document_counts) <= 8
    assert sum(document_counts) == count_indexed_documents(environment) == 30


def test_batch_is_bounded_by_time(environment, document_counts, monkeypatch):
    monkeypatch.setattr("sightline.indexing.source_pages._MAX_BATCH_SECONDS", 0.2)
    app = environment.create_synced_app(NOTE)
    environment.execute(
        "INSERT INTO notes (body, delay) SELECT 'hello', 0.01 FROM generate_series(1, 100)"
    )
    app.sync()
    assert len(document_counts) > 1
    assert sum(document_counts) == count_indexed_documents(environment) == 100


def test_scan_that_times_out_continues_with_smaller_pages(environment, monkeypatch):
    monkeypatch.setattr("sightline.postgres.job_queue.BACKFILL_BATCH_SIZE", 400)
    environment.execute(
        "INSERT INTO notes (body, delay) SELECT 'hello', 0.01 FROM generate_series(1, 120)"
    )
    slow_condition = replace(NOTE, source="SELECT id, body FROM notes WHERE sleep_for(delay) = ''")
    # A sort would evaluate the condition on every row, whatever the page size.
    url = f"{environment.url}?options=-cenable_sort%3Doff"
    environment.create_synced_app(slow_condition, url=url, limits=Limits(worker_seconds=1))
    assert count_indexed_documents(environment) == 120
