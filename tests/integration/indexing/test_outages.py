"""Several engines, one of which is unavailable or has a new endpoint."""

import logging
import re
import time

import pytest

from sightline import Engine, Limits
from sightline.engines.postgres_fts.engine import PostgresFtsEngine
from sightline.engines.tantivy.engine import TantivyEngine
from sightline.errors import IndexUnavailable, SyncFailed
from sightline.postgres.database import Database
from sightline.postgres.installation import get_installation_id
from tests.support.chat import ANA, MESSAGE, declare_message, declare_table
from tests.support.polling import wait_until
from tests.support.search import get_ids, search_ids

FTS = Engine(text="postgres_fts")


class Outage:
    """The state of an injected postgres_fts outage."""

    is_down = False
    attempt_count = 0


@pytest.fixture
def outage(monkeypatch):
    outage = Outage()

    def inject_outage(method):
        def call(*arguments):
            if not outage.is_down:
                return method(*arguments)
            outage.attempt_count += 1
            raise IndexUnavailable("the engine is down.")

        return call

    for name in ("is_index_current", "list_indexes"):
        monkeypatch.setattr(
            PostgresFtsEngine, name, inject_outage(getattr(PostgresFtsEngine, name))
        )
    return outage


def extract_remedy_sql(text):
    return re.search("DELETE FROM sightline.home.*?;", text)[0]


def test_new_endpoint_for_the_same_server_loses_no_index(environment, servers, caplog):
    url = servers.get_settings("meilisearch")["meilisearch"]["url"]
    old, new = (
        Engine(text="meilisearch", meilisearch={"url": address})
        for address in (url, url.replace("127.0.0.1", "localhost"))
    )
    inserted = environment.insert_messages("quokka")
    running = environment.create_synced_app(engine=old)
    moved = environment.create_app(engine=new)
    moved.install()

    def assert_searchable(progress):
        assert search_ids(running, "quokka") == inserted
        assert "missing" not in caplog.text

    moved.sync(assert_searchable)
    assert (
        environment.fetch_value("SELECT count(DISTINCT layout -> 'home') FROM sightline.index") == 2
    )
    moved.uninstall()


def test_erasure_waits_for_the_old_engine_until_its_endpoint_is_deleted(
    environment, outage, caplog
):
    [key] = environment.insert_messages("quokka")
    environment.create_synced_app(engine=FTS)
    outage.is_down = True
    moved = environment.create_synced_app()
    assert search_ids(moved, "quokka") == {key}
    moved.erase("message", key, reason="gdpr")
    with pytest.raises(SyncFailed):
        moved.finish_erasures()
    environment.execute(extract_remedy_sql(caplog.text))
    moved.finish_erasures()
    assert moved.erasures()[0].completed_at
    assert environment.execute("SELECT home ->> 'engine' FROM sightline.home") == [("embedded",)]


def test_engine_outage_logs_once_and_retries_with_backoff(environment, outage, caplog):
    app = environment.create_synced_app(engine=FTS)
    with app.worker(), caplog.at_level(logging.WARNING, "sightline"):
        outage.is_down, started, inserted = True, time.monotonic(), set()
        wait_until(lambda: caplog.text.count("surface.message: the engine is down"))
        for _ in range(15):
            inserted |= environment.insert_messages("quokka")
            time.sleep(0.15)
        assert caplog.text.count("surface.message: the engine is down") == 1
        assert outage.attempt_count <= 12 + time.monotonic() - started
        outage.is_down = False
        wait_until(lambda: search_ids(app, "quokka") == inserted)


def test_sync_fails_when_the_engine_fails_before_the_version_swap(environment, outage):
    inserted = environment.insert_messages("quokka")
    environment.create_synced_app(engine=FTS)
    app = environment.create_synced_app()
    environment.execute("UPDATE sightline.index SET role = 'building' WHERE role = 'retired'")
    reverted, deadline = environment.create_app(engine=FTS), time.monotonic() + 30

    def assert_before_deadline(progress):
        assert time.monotonic() < deadline

    outage.is_down = True
    with pytest.raises(SyncFailed, match="the engine is down"):
        reverted.sync(assert_before_deadline)
    outage.is_down = False
    reverted.sync()
    assert search_ids(app, "quokka") == inserted


def test_uninstall_clears_the_reachable_engines(environment, monkeypatch):
    app = environment.create_synced_app(
        MESSAGE, declare_table("users", text=["name"], engine={"text": "postgres_fts"})
    )

    def raise_unavailable(engine):
        raise IndexUnavailable("the engine is down.")

    with monkeypatch.context() as patch:
        patch.setattr(TantivyEngine, "list_indexes", raise_unavailable)
        with pytest.raises(IndexUnavailable, match="the triggers are removed"):
            app.uninstall()
    assert environment.fetch_value("SELECT count(*) FROM sightline.fts_index") == 0
    app.uninstall()
    assert environment.fetch_value("SELECT to_regnamespace('sightline')") is None


def test_restored_dump_with_the_same_database_oid_gets_a_new_installation_id(environment, app):
    def fetch_installation_id():
        database = Database(environment.url, timeout=30)
        with database.begin_write() as tx:
            name = get_installation_id(tx)
        database.close()
        return name

    before = fetch_installation_id()
    environment.execute("VACUUM FULL sightline.installation")
    assert fetch_installation_id() == before
    environment.execute("""
        ALTER TABLE sightline.installation RENAME TO dumped;
        CREATE TABLE sightline.installation AS TABLE sightline.dumped
    """)
    assert fetch_installation_id() != before


@pytest.mark.parametrize("case", ["too long", "too late", "a failing row", "restored"])
def test_search_waits_for_rows_that_the_trigger_deferred(environment, case):
    declaration = declare_message(
        source="SELECT id, body, channel_id, author_id, created_at, (1 / (likes + 1))::text AS n "
        "FROM messages WHERE 1 / (likes + 1) > 0",
        show=[],
        watch=MESSAGE.watch[:1],
        freshness="sync_on_write",
    )
    app = environment.create_synced_app(
        declaration, engine=FTS, limits=Limits(freshness_seconds=60)
    )
    assert environment.fetch_value("SELECT layout ->> 'kept_on' FROM sightline.index")
    insert = "INSERT INTO messages (id, body, likes)"
    with environment.connect(autocommit=True) as connection:
        connection.execute("SET statement_timeout = '4s'")
        if case == "too long":
            connection.execute(f"{insert} VALUES (1, repeat('hello ', 20000), 0)")
        elif case == "too late":
            connection.execute(f"{insert} SELECT 1, 'hello', 0 FROM pg_sleep(2.05)")
        elif case == "a failing row":
            connection.execute(f"{insert} VALUES (2, 'bad', -1), (1, 'hello', 0)")
        else:
            environment.insert_messages("hello")
            app.erase("message", 1, reason="moderated")
            app.sync()
            app.restore("message", 1)
    page = app.search("hello", actor=ANA)
    assert (get_ids(page), page.degraded) == (["1"], [])
