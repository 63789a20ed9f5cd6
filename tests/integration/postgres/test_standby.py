"""Searches and workers against a real streaming standby."""

from contextlib import closing
from types import SimpleNamespace

import pytest

from sightline.config.engines import Engine
from sightline.demo.binaries import install_postgres_with_pgvector
from sightline.demo.postgres import run_private_postgres
from sightline.errors import DatabaseUnavailable, SightlineError
from tests.support.chat import ANA, CHAT_SCHEMA, MESSAGE_TOML, declare_message
from tests.support.environment import TestEnvironment
from tests.support.lessons import GARDEN, LESSON_SCHEMA, declare_lesson, insert_lesson
from tests.support.polling import wait_until
from tests.support.replication import (
    copy_postgres,
    pause_replay,
    promote_standby,
    restart_as_standby,
    wait_for_replay,
)
from tests.support.search import search_ids
from tests.support.servers.pgbouncer import requires_pgbouncer, run_pgbouncer


@pytest.fixture
def cluster(tmp_path):
    with (
        run_private_postgres(fsync="off") as primary,
        closing(TestEnvironment(primary.get_url(), tmp_path)) as environment,
    ):
        environment.execute(CHAT_SCHEMA)
        environment.insert_messages("hello", count=2)
        app = environment.create_synced_app()
        with copy_postgres(primary, standby=True) as standby:
            wait_for_replay(primary, standby)
            yield SimpleNamespace(
                primary=primary, standby=standby, environment=environment, app=app
            )


def build_url(*servers):
    hosts = ",".join(f"127.0.0.1:{server.port}" for server in servers)
    return f"postgresql://postgres:{servers[0].password}@{hosts}/postgres"


def assert_standby_rejected(app):
    with pytest.raises(DatabaseUnavailable, match=r"database\.allow_standby"):
        app.search("hello", actor=ANA)
    with pytest.raises(DatabaseUnavailable, match=r"database\.allow_standby"):
        app.open("message", 1, actor=ANA)


def try_search(app, query):
    """Return the page, or the error."""
    try:
        return app.search(query, actor=ANA)
    except SightlineError as error:
        return error


def count_results(app, query):
    return len(getattr(try_search(app, query), "results", ()))


def test_lagging_standby_is_rejected_for_any_target_session_attrs(cluster):
    pause_replay(cluster.standby)
    cluster.environment.execute("DELETE FROM members")
    assert search_ids(cluster.app, "hello") == set()
    assert_standby_rejected(cluster.environment.create_app(url=cluster.standby.get_url()))
    for value in ("any", "standby", "prefer-standby", "read-only", "primary", "read-write"):
        url = f"{cluster.standby.get_url()}?target_session_attrs={value}"
        assert_standby_rejected(cluster.environment.create_app(url=url))
    multi_host_url = build_url(cluster.primary, cluster.standby)
    assert_standby_rejected(
        cluster.environment.create_app(url=f"{multi_host_url}?target_session_attrs=prefer-standby")
    )
    for command in ("check", "worker"):
        cluster.environment.configure_app()
        result = cluster.environment.run_cli(
            command, SIGHTLINE_DATABASE_URL=cluster.standby.get_url()
        )
        assert (result.returncode, "database.allow_standby" in result.stderr) == (1, True)


def test_searches_fail_after_demotion_and_recover_after_promotion(cluster):
    assert count_results(cluster.app, "hello") == 2
    restart_as_standby(cluster.primary)
    assert_standby_rejected(cluster.app)
    promote_standby(cluster.primary)
    assert cluster.app.search("hello", actor=ANA).degraded == []


@requires_pgbouncer
def test_pooler_switch_to_a_standby_is_detected(cluster):
    with run_pgbouncer(cluster.primary) as (port, set_target):
        url = cluster.primary.get_url().replace(f":{cluster.primary.port}/", f":{port}/")
        app = cluster.environment.create_app(url=url)
        assert count_results(app, "hello") == 2
        set_target(cluster.standby)
        wait_until(lambda: "database.allow_standby" in str(try_search(app, "hello")), 10)
        assert_standby_rejected(app)
        assert_standby_rejected(cluster.environment.create_app(url=url))
        standby_app = cluster.environment.create_app(url=url, allow_standby=True)
        assert standby_app.search("hello", actor=ANA).degraded == ["standby"]
        promote_standby(cluster.standby)
        for client in (app, standby_app):
            assert client.search("hello", actor=ANA).degraded == []


def test_allow_standby_marks_every_page_and_rejects_writes(cluster):
    app = cluster.environment.create_app(url=cluster.standby.get_url(), allow_standby=True)
    first = app.search("hello", actor=ANA, limit=1)
    last = app.search("hello", actor=ANA, limit=1, cursor=first.next_cursor)
    empty, unauthorized = app.search("absent", actor=ANA), app.search("hello", actor="x")
    assert [page.degraded for page in (first, last, empty, unauthorized)] == [["standby"]] * 4
    assert app.open("message", 1, actor=ANA).id == "1"
    assert app.status().alerts == []
    for write in (app.sync, app.install, lambda: app.erase("message", 1, reason="gdpr")):
        with pytest.raises(DatabaseUnavailable, match="permits only reads"):
            write()
    promote_standby(cluster.standby)
    wait_until(lambda: app.search("hello", actor=ANA).degraded == [])


def test_allow_standby_is_read_from_toml(cluster):
    environment = cluster.environment
    app = environment.configure_app(f"database.allow_standby = true\n{MESSAGE_TOML}")
    app.sync()
    assert app.search("hello", actor=ANA).degraded == []
    wait_for_replay(cluster.primary, cluster.standby)
    url = cluster.standby.get_url()
    result = environment.run_cli("search", "--as", ANA, "hello", SIGHTLINE_DATABASE_URL=url)
    assert ("message 1" in result.stdout, "from a standby" in result.stderr) == (True, True)


@pytest.mark.parametrize("options", [{}, {"allow_standby": True}])
def test_worker_returns_to_the_primary_after_restart_and_failover(cluster, options):
    environment, primary, standby = cluster.environment, cluster.primary, cluster.standby
    app = environment.create_app(url=build_url(primary, standby), **options)
    app.sync()  # A writer must have used this address before the restart.
    with app.worker():
        primary.stop()
        wait_until(lambda: "unavailable" not in str(try_search(app, "hello")) or not options)
        try_search(app, "hello")  # opens a connection to the standby
        primary.start()
        environment.insert_messages("restarted")
        wait_until(lambda: count_results(cluster.app, "restarted") == 1)
        wait_until(lambda: getattr(try_search(app, "hello"), "degraded", None) == [])

        wait_for_replay(primary, standby)
        restart_as_standby(primary)
        promote_standby(standby)
        environment.url = standby.get_url()
        environment.insert_messages("promoted")
        wait_until(lambda: count_results(app, "promoted") == 1)


def test_engines_inside_postgres_are_searchable_on_a_standby(tmp_path):
    engine = Engine(text="postgres_fts", vector="pgvector")
    with run_private_postgres(install_postgres_with_pgvector(), fsync="off") as primary:
        environment = TestEnvironment(primary.get_url(), tmp_path)
        environment.execute(f"{CHAT_SCHEMA}; {LESSON_SCHEMA}; CREATE EXTENSION vector")
        insert_lesson(environment, GARDEN)
        environment.create_synced_app(declare_lesson(), engine=engine)
        with copy_postgres(primary, standby=True) as standby, closing(environment):
            app = environment.create_app(
                declare_lesson(), engine=engine, url=standby.get_url(), allow_standby=True
            )
            page = app.search("tomatoes", actor=ANA)
            assert (len(page.results), page.degraded, app.status().alerts) == (1, ["standby"], [])


def test_read_only_role_on_a_primary_can_search(environment, create_role):
    expected = environment.insert_messages("hello")
    environment.create_synced_app(declare_message())
    _, url = create_role(
        "GRANT pg_read_all_data TO {role}; ALTER ROLE {role} SET default_transaction_read_only = on"
    )
    app = environment.create_app(url=url)
    assert (search_ids(app, "hello"), app.status().alerts) == (expected, [])
