"""`Database`: its timeout, its pools and its limits on concurrent connections."""

import threading
from contextlib import ExitStack, closing

import pytest

from sightline.errors import DatabaseUnavailable, QueryFailed, RateLimited
from sightline.postgres import pool
from sightline.postgres.database import MAX_CONNECTIONS_BY_KIND, Database
from sightline.postgres.errors import SurfaceBusy, TableLocked
from sightline.postgres.statement import Statement
from tests.support.polling import wait_until

BEGIN_METHODS = ("begin_read", "begin_read_only", "begin_write")
COUNT_MESSAGES = Statement("SELECT count(*) FROM messages")


@pytest.fixture
def database(environment):
    with closing(Database(environment.url, timeout=30)) as database:
        yield database


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def count_connections(environment):
    return environment.fetch_value(
        "SELECT count(*) FROM pg_stat_activity "
        "WHERE datname = current_database() AND application_name = 'sightline'"
    )


def query_value(transaction, sql):
    with transaction as tx:
        return tx.fetch_value(Statement(sql))


@pytest.mark.parametrize("method", BEGIN_METHODS)
def test_view_changes_the_timeout_on_the_same_connection(database, method):
    sql = "SELECT ARRAY[current_setting('statement_timeout'), pg_backend_pid()::text]"
    views = [database, database.with_timeout(7), database]
    timeouts, pids = zip(*(query_value(getattr(v, method)(), sql) for v in views), strict=True)
    assert timeouts == ("30s", "7s", "30s")
    assert len(set(pids)) == 1


def test_statement_timeout_raises_query_failed(database):
    with pytest.raises(QueryFailed, match="statement timeout"):
        query_value(database.with_timeout(0.05).begin_read(), "SELECT pg_sleep(30)")


def test_exhausted_pool_does_not_block_a_separate_pool(database, stack):
    separate = database.create_pool(timeout=30)
    for _ in range(pool.POOL_SIZE):
        stack.enter_context(database.begin_read())
    assert query_value(separate.begin_read(), "SELECT 1") == 1
    with pytest.raises(DatabaseUnavailable, match="couldn't get a connection"):
        query_value(database.begin_read(), "SELECT 1")


def test_pool_opens_on_first_use_and_closes_with_its_parent(database, environment):
    other_threads = set(threading.enumerate())
    separate = database.create_pool(timeout=30)
    assert (count_connections(environment), set(threading.enumerate()) - other_threads) == (
        0,
        set(),
    )
    query_value(separate.begin_read(), "SELECT 1")
    assert len(set(threading.enumerate()) - other_threads) == 2
    wait_until(lambda: count_connections(environment) == 1)
    database.close()
    assert set(threading.enumerate()) <= other_threads
    wait_until(lambda: count_connections(environment) == 0)


def test_idle_pool_shrinks_to_one_connection(database, environment, monkeypatch):
    monkeypatch.setattr(pool, "_SHRINK_INTERVAL_SECONDS", 0.05)
    with database.begin_read(), database.begin_read(), database.begin_read():
        assert count_connections(environment) >= 3
    wait_until(lambda: count_connections(environment) == 1)


@pytest.mark.parametrize(
    ("kind", "build_keys", "error_type", "unaffected_keys"),
    [
        ("actor_and_surface", lambda _: ("ana", "a"), RateLimited, [("ana", "b"), ("ben", "a")]),
        ("actor", lambda index: ("ana", f"s{index}"), RateLimited, [("ben", "s0")]),
        ("surface", lambda index: (f"u{index}", "a"), SurfaceBusy, [("u0", "b")]),
        ("anonymous_and_surface", lambda _: (None, "a"), SurfaceBusy, [(None, "b"), ("ana", "a")]),
        ("anonymous", lambda index: (None, f"s{index}"), SurfaceBusy, [("ana", "s0")]),
    ],
)
def test_key_at_its_limit_fails_without_a_connection(
    database, environment, stack, kind, build_keys, error_type, unaffected_keys
):
    def begin_read(actor, surface):
        return database.with_timeout(0.2).begin_read(actor=actor, surface=surface)

    limit = MAX_CONNECTIONS_BY_KIND[kind]
    for index in range(limit):
        stack.enter_context(begin_read(*build_keys(index)))
    with pytest.raises(error_type, match=f"limit of {limit} concurrent queries"):
        query_value(begin_read(*build_keys(limit)), "SELECT 1")
    wait_until(lambda: count_connections(environment) == limit)
    for keys in unaffected_keys:
        assert query_value(begin_read(*keys), "SELECT 1") == 1
    stack.close()
    assert query_value(begin_read(*build_keys(limit)), "SELECT 1") == 1


def test_lock_timeout_is_retried_unless_disabled(database, environment):
    migration = environment.connect()
    migration.execute("LOCK messages")
    with pytest.raises(TableLocked), database.begin_read(retry_locks=False) as tx:
        tx.fetch_value(COUNT_MESSAGES)
    # Longer than the lock timeout, so at least one attempt fails.
    commit = threading.Timer(0.8, migration.commit)
    commit.start()
    with database.begin_read() as tx:
        assert tx.fetch_value(COUNT_MESSAGES) == 0
    commit.join()
