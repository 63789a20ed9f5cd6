"""A slow or failing user, surface, engine or embedder does not affect the others."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from sightline import Limits
from sightline.config.embedding import Embedding
from sightline.embedding.embedder import Embedder
from sightline.engines.tantivy.reader import TantivyReader
from sightline.errors import QueryFailed, RateLimited
from sightline.postgres.errors import SurfaceBusy
from sightline.postgres.pool import POOL_SIZE
from tests.support.chat import ANA, BEN, MESSAGE, declare_message, declare_table
from tests.support.model_api import serve_model_api
from tests.support.model_stub import ModelStub
from tests.support.polling import wait_until
from tests.support.search import get_ids, search_ids

# A blocked search stays blocked until its test releases it, so no assertion depends on speed.
LIMITS = Limits(search_seconds=120)
SEARCH_COUNT = POOL_SIZE + 5

# `pass_gate` blocks, without a lock, while the user's id is in the table `gate`.
SCHEMA = """
CREATE TABLE notes (id int PRIMARY KEY, body text);
INSERT INTO notes VALUES (101, 'hello tomatoes');
CREATE TABLE gate (user_id int);
CREATE FUNCTION pass_gate(actor int) RETURNS bool LANGUAGE plpgsql AS $$ BEGIN
    WHILE EXISTS (SELECT FROM gate WHERE user_id = actor) LOOP PERFORM pg_sleep(0.02); END LOOP;
    RETURN true;
END $$
"""
NOTES = declare_table("notes")
GATED_MESSAGE = declare_message(
    access=replace(MESSAGE.access, scopes=f"{MESSAGE.access.scopes} AND pass_gate(:actor)")
)


class BlockedMethod:
    """Blocks the calls of a method for which `condition` is true, until `release` is called."""

    def __init__(self, monkeypatch, owner, name, condition=lambda *arguments: True):
        self.blocked_calls = []
        self._released = threading.Event()
        method = getattr(owner, name)

        def block_call(*arguments):
            if condition(*arguments):
                self.blocked_calls.append(arguments)
                self._released.wait(120)
            return method(*arguments)

        monkeypatch.setattr(owner, name, block_call)

    def release(self):
        self._released.set()


@pytest.fixture(autouse=True)
def message_keys(environment):
    environment.execute(SCHEMA)
    return environment.insert_messages("hello tomatoes", channel=2)


@pytest.fixture
def executor():
    pool = ThreadPoolExecutor(SEARCH_COUNT)
    yield pool
    pool.shutdown(wait=False)


@pytest.fixture
def model_stub():
    stub = ModelStub()
    with serve_model_api(stub.application) as url:
        stub.settings = Embedding(provider="openai", url=url, model="stub", max_tokens=500)
        yield stub


def declare_notes(name, **fields):
    return declare_table(name, table="notes", **fields)


def count_waiting_backends(environment, column, value):
    return environment.fetch_value(
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() "
        f"AND application_name = 'sightline' AND {column} = %s",
        value,
    )


def is_message_query(reader, query, *arguments):
    return query.scope.access_paths != (["*"],)


def assert_succeeded_or_timed_out(futures, expected_ids):
    """Each search must succeed, or have timed out waiting for its share of the connections."""
    pages = [
        f.result() for f in futures if not isinstance(f.exception(), RateLimited | SurfaceBusy)
    ]
    assert pages and all(set(get_ids(page)) == expected_ids for page in pages)


def test_slow_access_query_of_one_user_leaves_connections_for_others(
    environment, executor, message_keys
):
    app = environment.create_synced_app(GATED_MESSAGE, NOTES, limits=LIMITS)
    environment.execute("INSERT INTO gate VALUES (%s)", ANA)
    futures = [
        executor.submit(app.search, "hello", actor=ANA, types="message")
        for _ in range(SEARCH_COUNT)
    ]
    try:
        wait_until(lambda: count_waiting_backends(environment, "wait_event", "PgSleep") >= 2)
        wait_until(lambda: sum(future.done() for future in futures) == SEARCH_COUNT - 2)
        assert search_ids(app, "hello", actor=BEN, types="message") == message_keys
        assert search_ids(app, "hello", actor=ANA, types="notes") == {"101"}
        app.ping()
    finally:
        environment.execute("DELETE FROM gate")
    assert_succeeded_or_timed_out(futures, message_keys)


def test_searches_that_wait_for_a_locked_table_leave_connections_for_other_surfaces(
    environment, executor, message_keys
):
    locked_surfaces = [declare_notes("first"), declare_notes("second")]
    app = environment.create_synced_app(MESSAGE, *locked_surfaces, limits=LIMITS)
    app.search("hello", actor=ANA)
    migration = environment.connect()
    migration.execute("LOCK TABLE notes")
    futures = [
        executor.submit(app.search, "hello", actor=100 + n, types=locked_surfaces[n % 2].name)
        for n in range(SEARCH_COUNT)
    ]
    try:
        wait_until(lambda: count_waiting_backends(environment, "wait_event_type", "Lock") >= 6)
        assert search_ids(app, "hello", types="message") == message_keys
        app.ping()
    finally:
        migration.rollback()
    assert_succeeded_or_timed_out(futures, {"101"})


def test_searches_that_wait_for_an_engine_hold_no_connection(
    environment, executor, monkeypatch, message_keys
):
    app = environment.create_synced_app(MESSAGE, NOTES, limits=LIMITS)
    engine = BlockedMethod(monkeypatch, TantivyReader, "search", is_message_query)
    futures = [
        executor.submit(app.search, "hello", actor=ANA, types="message")
        for _ in range(SEARCH_COUNT)
    ]
    try:
        wait_until(lambda: len(engine.blocked_calls) == SEARCH_COUNT)
        assert search_ids(app, "hello", types="notes") == {"101"}
    finally:
        engine.release()
    assert all(set(get_ids(future.result())) == message_keys for future in futures)


def test_searches_that_wait_for_the_embedder_hold_no_connection(
    environment, executor, monkeypatch, model_stub, message_keys
):
    notes = declare_table("notes", index_type="vector")
    app = environment.create_synced_app(
        MESSAGE, notes, limits=LIMITS, embedding=model_stub.settings
    )
    embedder = BlockedMethod(monkeypatch, Embedder, "embed_query")
    futures = [
        executor.submit(app.search, "gardening", actor=ANA, types="notes")
        for _ in range(SEARCH_COUNT)
    ]
    try:
        wait_until(lambda: len(embedder.blocked_calls) == SEARCH_COUNT)
        assert search_ids(app, "hello", types="message") == message_keys
    finally:
        embedder.release()
    assert all(get_ids(future.result()) == ["101"] for future in futures)


def test_query_is_embedded_once_for_all_surfaces(environment, model_stub):
    surfaces = [declare_notes(name, index_type="vector") for name in ("a", "b", "c")]
    app = environment.create_synced_app(*surfaces, limits=LIMITS, embedding=model_stub.settings)
    page = app.search("gardening", actor=ANA)
    assert sorted(result.resource_type for result in page.results) == ["a", "b", "c"]
    assert model_stub.embedded_texts.count("gardening") == 1


def test_slow_embedder_degrades_to_keyword_search_when_another_surface_waits(
    environment, monkeypatch, model_stub, message_keys
):
    notes = declare_table("notes", index_type="both")
    app = environment.create_synced_app(
        MESSAGE, notes, limits=LIMITS, embedding=model_stub.settings
    )
    embedder = BlockedMethod(monkeypatch, Embedder, "embed_query")
    page = app.search("tomatoes", actor=ANA)
    embedder.release()
    assert (set(get_ids(page)), page.degraded) == (message_keys | {"101"}, ["semantic"])


def test_surface_with_a_hung_engine_is_omitted(environment, monkeypatch, message_keys):
    app = environment.create_synced_app(MESSAGE, NOTES, limits=LIMITS)
    engine = BlockedMethod(monkeypatch, TantivyReader, "search", is_message_query)
    page = app.search("hello", actor=ANA)
    engine.release()
    assert (get_ids(page), page.degraded) == (["101"], ["message"])
    assert search_ids(app, "hello") == message_keys | {"101"}
    wait_until(lambda: all(t.name != "sightline-surface" for t in threading.enumerate()))


def test_surface_with_a_slow_access_query_is_omitted_only_for_that_user(environment, message_keys):
    app = environment.create_synced_app(GATED_MESSAGE, NOTES, limits=LIMITS)
    environment.execute("INSERT INTO gate VALUES (%s)", ANA)
    slow_page, other_page = (app.search("hello", actor=actor) for actor in (ANA, BEN))
    environment.execute("DELETE FROM gate")
    assert (get_ids(slow_page), slow_page.degraded) == (["101"], ["message"])
    assert (set(get_ids(other_page)), other_page.degraded) == (message_keys | {"101"}, [])


def test_surface_with_a_locked_table_is_omitted_and_stops_waiting(environment, message_keys):
    app = environment.create_synced_app(MESSAGE, NOTES, limits=LIMITS)
    environment.connect().execute("LOCK TABLE notes")
    page = app.search("hello", actor=ANA)
    assert (set(get_ids(page)), page.degraded) == (message_keys, ["notes"])
    wait_until(lambda: all(t.name != "sightline-surface" for t in threading.enumerate()))


def test_surface_that_hangs_during_the_merge_resumes_on_the_next_page(environment, monkeypatch):
    environment.execute("INSERT INTO notes SELECT n, 'hello' FROM generate_series(102, 110) n")
    visible_keys = environment.insert_messages("hello", count=2)
    environment.insert_messages("hello", count=20, author=2)
    newest_keys = environment.insert_messages("hello")
    environment.execute("INSERT INTO blocks VALUES (1, 2)")
    app = environment.create_synced_app(MESSAGE, NOTES, limits=LIMITS)
    options = {"actor": ANA, "sort": "newest"}

    def is_refill(reader, query, after, limit):
        return is_message_query(reader, query) and after is not None

    engine = BlockedMethod(monkeypatch, TantivyReader, "search", is_refill)
    first = app.search("hello", limit=3, **options)
    engine.release()
    assert (first.degraded, get_ids(first)) == (["message"], [*newest_keys, "110", "109"])
    second = app.search("hello", cursor=first.next_cursor, **options)
    assert visible_keys <= set(get_ids(second))
    assert set(get_ids(first)).isdisjoint(get_ids(second))


def test_failed_access_query_fails_a_search_of_several_surfaces(environment):
    app = environment.create_synced_app(MESSAGE, NOTES)
    environment.execute("ALTER TABLE members RENAME COLUMN user_id TO member_id")
    with pytest.raises(QueryFailed):
        app.search("hello", actor=ANA)


def test_access_control_runs_on_the_calling_thread_without_a_connection(environment):
    calls = []

    def control_access(user_id, results):
        calls.append(threading.current_thread())
        if len(calls) <= POOL_SIZE:  # Nested searches would exhaust the user's connections.
            app.search("hello", actor=user_id)
        return results

    notes = declare_table("notes", access_control=control_access)
    app = environment.create_synced_app(MESSAGE, notes, limits=LIMITS)
    assert "101" in search_ids(app, "hello")
    assert calls == [threading.current_thread()] * (POOL_SIZE + 1)
