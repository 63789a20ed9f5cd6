"""Blocked searches leave threads and connections for other users and for the health routes."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Annotated

import httpx
from fastapi import Body, FastAPI

from sightline import Embedding, Limits, create_api
from tests.support.chat import ANA, BEN, declare_message, declare_message_access, declare_table
from tests.support.lessons import GARDEN, LESSON_SCHEMA, declare_lesson, insert_lesson
from tests.support.model_api import serve_model_api
from tests.support.model_stub import compute_vector
from tests.support.polling import wait_until
from tests.support.web import TOKENS, build_auth_headers, serve_asgi

# More than the 40 threads of Starlette's default pool, and the 10 connections of a Postgres pool.
BLOCKED_SEARCH_COUNT = 60
MANY_USERS = [str(1000 + number) for number in range(BLOCKED_SEARCH_COUNT)]
LIMITS = Limits(search_seconds=120)
BLOCKING_FUNCTION = """
CREATE FUNCTION wait_until_active(user_id int) RETURNS bool LANGUAGE plpgsql AS $$
BEGIN
    WHILE (SELECT NOT active FROM users WHERE id = user_id) LOOP
        PERFORM pg_sleep(0.1);
    END LOOP;
    RETURN true;
END $$
"""
COUNT_WAITING = """
SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = %s
"""


class Server:
    """The API of `app`, with a count of the requests that have arrived."""

    def __init__(self, app):
        self.request_count = 0
        self.client = None
        self._api = create_api(app, TOKENS)

    async def __call__(self, scope, receive, send):
        self.request_count += 1
        await self._api(scope, receive, send)

    def search(self, user, **parameters):
        headers = build_auth_headers(user)
        return self.client.get("/api/v1/search", params=parameters, headers=headers)

    @contextmanager
    def block_searches(self, users, unblock, **parameters):
        """Send one search per item of `users`, and yield the futures once all have arrived.

        The end of the block calls `unblock` and waits for the responses.
        """
        expected_count = self.request_count + len(users)
        with ThreadPoolExecutor(len(users)) as executor:
            try:
                futures = [executor.submit(self.search, user, **parameters) for user in users]
                wait_until(lambda: self.request_count == expected_count)
                yield futures
            finally:
                unblock()

    def assert_responsive(self, blocked_futures, user, **parameters):
        """Check that /healthz and a search succeed before `blocked_futures` have drained."""
        assert self.client.get("/healthz").status_code == 200
        response = self.search(user, **parameters)
        assert response.status_code == 200
        assert (len(response.json()["results"]), response.json()["degraded"]) == (1, [])
        # Had they queued for Starlette's 40 threads, at least 20 would have finished first.
        assert sum(future.done() for future in blocked_futures) < 20


@contextmanager
def serve_app(app):
    server = Server(app)
    limits = httpx.Limits(max_connections=None)
    with (
        serve_asgi(server) as url,
        httpx.Client(base_url=url, timeout=60, limits=limits) as server.client,
    ):
        yield server


def collect_statuses(futures):
    return {future.result().status_code for future in futures}


def test_slow_searches_of_one_user_do_not_block_another_user(environment):
    environment.execute(BLOCKING_FUNCTION)
    environment.insert_messages("plan", channel=2)
    scopes = "SELECT channel_id FROM members WHERE user_id = :actor AND wait_until_active(user_id)"
    app = environment.create_synced_app(declare_message_access(scopes=scopes), limits=LIMITS)
    environment.execute("UPDATE users SET active = false WHERE id = %s", ANA)

    def unblock():
        environment.execute("UPDATE users SET active = true")

    with serve_app(app) as server:
        with server.block_searches([ANA] * BLOCKED_SEARCH_COUNT, unblock, q="plan") as futures:
            wait_until(lambda: environment.fetch_value(COUNT_WAITING, "PgSleep"))
            server.assert_responsive(futures, BEN, q="plan")
            assert server.client.get("/readyz").status_code == 200
            assert server.client.get(
                "/api/v1/resources/message/1", headers=build_auth_headers(BEN)
            ).is_success
        assert collect_statuses(futures) <= {200, 429}
        assert server.search(ANA, q="plan").status_code == 200


def test_searches_of_a_locked_table_do_not_block_another_surface(environment):
    environment.insert_messages("plan")
    environment.execute("CREATE TABLE note (id serial PRIMARY KEY, body text)")
    environment.execute("INSERT INTO note (body) VALUES ('plan')")
    app = environment.create_synced_app(declare_message(), declare_table("note"), limits=LIMITS)
    migration = environment.connect()
    migration.execute("LOCK note")
    with serve_app(app) as server:
        with server.block_searches(
            MANY_USERS, migration.rollback, q="plan", types="note"
        ) as futures:
            wait_until(lambda: environment.fetch_value(COUNT_WAITING, "relation"))
            server.assert_responsive(futures, ANA, q="plan", types="message")
        assert collect_statuses(futures) <= {200, 503}
        assert server.search(ANA, q="plan", types="note").json()["results"]


def test_searches_that_wait_for_the_embedder_do_not_block_another_surface(environment):
    is_embedding, is_unblocked = threading.Event(), threading.Event()
    model_api = FastAPI()

    @model_api.post("/v1/embeddings")
    def embed_texts(texts: Annotated[list[str], Body(alias="input", embed=True)]):
        if any("gardening" in text for text in texts):
            is_embedding.set()
            is_unblocked.wait()
        vectors = enumerate(map(compute_vector, texts))
        return {"data": [{"index": index, "embedding": vector} for index, vector in vectors]}

    environment.insert_messages("plan")
    environment.execute(LESSON_SCHEMA)
    insert_lesson(environment, GARDEN)
    lesson = declare_lesson(access={"signed_in": True})
    with serve_model_api(model_api) as url:
        embedding = Embedding(provider="openai", model="stub", url=url)
        app = environment.create_synced_app(
            declare_message(), lesson, embedding=embedding, limits=LIMITS
        )
        with serve_app(app) as server:
            with server.block_searches(
                MANY_USERS, is_unblocked.set, q="gardening", types="lessons"
            ) as futures:
                assert is_embedding.wait(30)
                server.assert_responsive(futures, ANA, q="plan", types="message")
            assert collect_statuses(futures) == {200}
