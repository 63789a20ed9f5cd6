"""The isolation limits do not fail searches that are only numerous, cold or CPU-bound."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from sightline import Embedding, Limits
from sightline.embedding.embedder import Embedder
from sightline.engines.tantivy.reader import TantivyReader
from sightline.errors import DatabaseUnavailable
from sightline.postgres import database
from sightline.postgres.pool import POOL_SIZE
from sightline.search.passages import query_embedding
from tests.support.chat import ANA, MESSAGE, declare_table
from tests.support.model_api import serve_model_api
from tests.support.model_stub import ModelStub
from tests.support.polling import wait_until
from tests.support.search import get_ids


@pytest.fixture(autouse=True)
def notes_table(environment):
    environment.execute("CREATE TABLE notes (id int PRIMARY KEY, body text)")
    environment.execute("INSERT INTO notes VALUES (101, 'hello tomatoes')")


def declare_slow_notes(name):
    """Return a surface whose recheck takes 0.1 s."""
    access = {"signed_in": True, "allow": "EXISTS (SELECT FROM pg_sleep(0.1))"}
    return declare_table(name, table="notes", access=access)


def test_concurrent_searches_of_one_actor_outlast_the_connection_timeout(environment, monkeypatch):
    app = environment.create_synced_app(declare_slow_notes("notes"))
    app.search("hello", actor=ANA)
    monkeypatch.setattr(database, "CHECKOUT_TIMEOUT", 1)
    with ThreadPoolExecutor(30) as executor:
        pages = list(executor.map(lambda _: app.search("hello", actor=ANA), range(30)))
    assert all(get_ids(page) == ["101"] for page in pages)


def test_surface_that_queues_behind_the_same_actor_is_not_omitted(environment):
    surfaces = declare_table("notes"), declare_slow_notes("slow")
    app = environment.create_synced_app(*surfaces, limits=Limits(slow_surface_seconds=1))
    app.search("hello", actor=ANA)
    with ThreadPoolExecutor(30) as executor:
        pages = list(executor.map(lambda _: app.search("hello", actor=ANA), range(30)))
    assert [(len(page.results), page.degraded) for page in pages] == [(2, [])] * 30


@pytest.mark.parametrize("actor_count", [1, 400])
def test_batch_of_async_searches_outlasts_search_seconds(environment, monkeypatch, actor_count):
    app = environment.create_app(declare_table("notes"), limits=Limits(search_seconds=0.5))
    monkeypatch.setattr(app, "search", lambda q, **options: time.sleep(0.1))
    actors = range(actor_count) if actor_count > 1 else [ANA] * 80

    async def run_searches():
        return await asyncio.gather(*(app.asearch("hello", actor=actor) for actor in actors))

    assert len(asyncio.run(run_searches())) == len(actors)


def test_anonymous_searches_leave_connections_for_signed_in_users(environment):
    pool = environment.create_app(declare_table("notes"))._search_database.with_timeout(0.2)
    with ExitStack() as stack:
        for surface in ("first", "second"):
            with pytest.raises(DatabaseUnavailable):
                for _ in range(POOL_SIZE):
                    stack.enter_context(pool.begin_read(surface=surface))
        with pool.begin_read(actor="ana", surface="first"):
            pass


def test_query_that_is_queued_at_close_does_not_reopen_the_pool(environment):
    app = environment.create_app(declare_table("notes"))
    pool = app._search_database

    def run_query():
        with pool.begin_read(actor="ana", surface="notes"):
            pass

    with ThreadPoolExecutor(1) as executor, ExitStack() as stack:
        for _ in range(database.MAX_CONNECTIONS_BY_KIND["actor_and_surface"]):
            stack.enter_context(pool.begin_read(actor="ana", surface="notes"))
        future = executor.submit(run_query)
        wait_until(lambda: pool._limiter._waiters)
        app.close()
    assert isinstance(future.exception(), DatabaseUnavailable)
    assert pool._pool._connections is None
    run_query()


def test_cpu_bound_surface_gets_longer_than_slow_surface_seconds(environment, monkeypatch):
    limits = Limits(slow_surface_seconds=1)
    app = environment.create_synced_app(MESSAGE, declare_table("notes"), limits=limits)
    search = TantivyReader.search

    def search_after_computing(reader, query, *arguments):
        finish_at = time.monotonic() + 1.4
        while query.scope.access_paths == (["*"],) and time.monotonic() < finish_at:
            pass
        return search(reader, query, *arguments)

    monkeypatch.setattr(TantivyReader, "search", search_after_computing)
    page = app.search("hello", actor=ANA)
    assert (get_ids(page), page.degraded) == (["101"], [])


def test_first_search_with_a_distant_embedding_server_is_semantic(environment, monkeypatch):
    embed = Embedder._embed

    def embed_with_latency(*arguments):
        time.sleep(0.2)
        return embed(*arguments)

    with serve_model_api(ModelStub().application) as url:
        embedding = Embedding(provider="openai", url=url, model="stub", max_tokens=500)
        notes = declare_table("notes", index_type="both")
        app = environment.create_synced_app(MESSAGE, notes, embedding=embedding)
        query_embedding._embed_calibration_queries.cache_clear()
        monkeypatch.setattr(Embedder, "_embed", embed_with_latency)
        page = app.search("gardening", actor=ANA)
    assert (get_ids(page), page.degraded) == (["101"], [])
