"""A search with cached scopes makes one round trip, and answers as a search with no cache does."""

import random
from contextlib import contextmanager

import pytest

from sightline import Auth, Limits
from sightline.postgres import transaction
from sightline.postgres.pipeline import Step
from sightline.postgres.statement import Statement
from sightline.search import prefetch
from tests.support.chat import ANA, BEN, NOBODY, declare_message_access, declare_table
from tests.support.search import get_ids

AUTH = Auth(active="(SELECT active FROM users WHERE id = :actor)")
LIMITS = Limits(search_seconds=60, slow_surface_seconds=60)
SURFACES = [
    declare_message_access(version="SELECT acl FROM users WHERE id = :actor"),
    declare_table(
        "unversioned",
        table="messages",
        access={
            "scope": "channel_id",
            "scopes": "SELECT channel_id FROM members WHERE user_id = :actor",
        },
    ),
    declare_table("owned", table="messages", access={"owner": "author_id"}),
]


@pytest.fixture(autouse=True)
def long_shared_timeout(monkeypatch):
    """Keep a busy machine from excluding a surface from the shared round trip."""
    monkeypatch.setattr(prefetch, "SHARED_STATEMENT_TIMEOUT", 60)


@pytest.fixture
def count_round_trips(tmp_path):
    """A function that returns the number of round trips and of results of a repeated search."""

    @contextmanager
    def trace_connections(connections):
        with (tmp_path / "trace").open("w") as trace:
            for connection in connections:
                connection.pgconn.trace(trace.fileno())
            yield
            for connection in connections:
                connection.pgconn.untrace()

    def count(app, q, actor=ANA, **options):
        app.search(q, actor=actor, **options)
        connections = list(app._search_database._pool._connections._pool)
        for _ in connections:  # The first use of a connection applies its settings.
            app.search(q, actor=actor, **options)
        with trace_connections(connections):
            page = app.search(q, actor=actor, **options)
        return (tmp_path / "trace").read_text().count("ReadyForQuery"), len(page.results)

    return count


def test_cached_search_makes_one_round_trip(environment, rls, connection_url, count_round_trips):
    environment.insert_messages("hello exam", count=2)
    surfaces = [*SURFACES, rls.declare_surface("policy"), rls.declare_surface("other_policy")]
    app = environment.create_synced_app(*surfaces, url=connection_url, auth=AUTH, limits=LIMITS)
    app.publish_synonyms([["quiz", "exam"]])
    for surface in surfaces:
        assert count_round_trips(app, "hello", types=surface.name) == (1, 2), surface.name
    assert count_round_trips(app, "hello") == (1, 10)
    assert count_round_trips(app, "quiz") == (1, 10)
    assert count_round_trips(app, "absent") == (1, 0)
    assert count_round_trips(app, "hello", actor=NOBODY) == (1, 0)
    assert count_round_trips(app, "hello", filters={"channelIds": [1, 2]}) == (1, 2)
    cursor = app.search("hello", actor=ANA, limit=3).next_cursor
    assert count_round_trips(app, "hello", cursor=cursor) == (1, 7)


def test_scopes_that_are_evicted_during_the_round_trip_are_read_again(environment, monkeypatch):
    keys = environment.insert_messages("hello")
    app = environment.create_synced_app()
    app.search("hello", actor=ANA)
    execute_reads = prefetch.execute_reads

    def execute_and_evict(*arguments):
        execute_reads(*arguments)
        app._searcher._scope_cache._entries.clear()

    monkeypatch.setattr(prefetch, "execute_reads", execute_and_evict)
    assert set(get_ids(app.search("hello", actor=ANA))) == keys


def test_backfill_that_ends_before_the_round_trip_is_searched_whole(environment, monkeypatch):
    keys = environment.insert_messages("hello")
    app = environment.create_synced_app(limits=LIMITS)
    environment.execute("UPDATE sightline.index SET state = 'backfilling'")
    assert app.search("hello", actor=ANA).degraded == ["backfill"]
    keys |= environment.insert_messages("hello again")
    execute_reads = prefetch.execute_reads

    def finish_backfill_and_execute(*arguments):
        environment.execute("UPDATE sightline.index SET state = 'ready'")
        app.sync()
        execute_reads(*arguments)

    monkeypatch.setattr(prefetch, "execute_reads", finish_backfill_and_execute)
    page = app.search("hello", actor=ANA)
    assert (set(get_ids(page)), page.degraded) == (keys, [])


def test_failed_statement_of_one_surface_leaves_the_others_searchable(environment, connection_url):
    environment.execute("CREATE TABLE notes (id int PRIMARY KEY, body text, owner text)")
    environment.execute("INSERT INTO notes VALUES (101, 'hello', 'sam')")
    notes = declare_table("notes", access={"owner": "owner"})
    app = environment.create_synced_app(*SURFACES, notes, url=connection_url, limits=LIMITS)
    # Only `notes` can parse this id.
    assert [get_ids(app.search("hello", actor="sam")) for _ in range(2)] == [["101"]] * 2


def test_discarded_standby_reads_do_not_degrade_the_page(environment, monkeypatch):
    environment.insert_messages("hello")
    app = environment.create_synced_app(*SURFACES, limits=LIMITS)
    # As if a pooler had routed only the shared round trip to a standby.
    standby_step = Step(Statement("SELECT true"), {})
    monkeypatch.setattr(transaction, "_build_setup_step", lambda timeout: standby_step)
    page = app.search("hello", actor=ANA)
    assert (len(page.results), page.degraded) == (3, [])


def test_locked_surface_leaves_the_shared_round_trip(environment, monkeypatch, count_round_trips):
    environment.execute("CREATE TABLE notes (id int PRIMARY KEY, body text)")
    environment.execute("INSERT INTO notes VALUES (101, 'hello')")
    environment.insert_messages("hello")
    app = environment.create_synced_app(*SURFACES, declare_table("notes"))
    assert count_round_trips(app, "hello") == (1, 4)
    with monkeypatch.context() as patch, environment.connect() as migration:
        patch.setattr(prefetch, "SHARED_STATEMENT_TIMEOUT", 0.5)
        migration.execute("LOCK TABLE notes")
        page = app.search("hello", actor=ANA)
    assert (len(page.results), page.degraded) == (3, ["notes"])
    assert not app._searcher._surfaces["notes"].shared_read_exclusion.is_expired


def test_cached_search_equals_uncached_search_after_each_change(environment, rls):
    rng = random.Random(15)
    for channel in (1, 2, 3):
        for author, body in (1, "hello quiz"), (2, "hello exam"):
            environment.insert_messages(body, channel=channel, author=author)
    surfaces = [*SURFACES, rls.declare_surface("policy")]
    app = environment.create_synced_app(*surfaces, auth=AUTH, limits=LIMITS)
    changes = [
        "INSERT INTO members VALUES ({user}, {channel}) ON CONFLICT DO NOTHING;"
        "UPDATE users SET acl = acl + 1",
        "DELETE FROM members WHERE user_id = {user} AND channel_id = {channel}",
        "UPDATE users SET active = NOT active WHERE id = {user}",
        "UPDATE users SET active = true",
        "UPDATE messages SET author_id = {user} WHERE channel_id = {channel}",
        lambda: app.publish_synonyms([["quiz", "exam"]]),
        lambda: app.publish_synonyms([]),
    ] * 3
    changes += [app.sync, lambda: app.rebuild("message")]
    rng.shuffle(changes)
    result_counts = set()
    for change in changes:
        if callable(change):
            change()
        else:
            environment.execute(change.format(user=rng.randint(1, 2), channel=rng.randint(1, 3)))
        types = rng.choice([None, rng.choice(surfaces).name])
        with environment.create_app(*surfaces, auth=AUTH, limits=LIMITS) as uncached_app:
            for actor in ANA, BEN:
                expected = uncached_app.search("quiz", actor=actor, types=types)
                assert app.search("quiz", actor=actor, types=types) == expected
                result_counts.add(len(expected.results))
    assert len(result_counts) > 4
