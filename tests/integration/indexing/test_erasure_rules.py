"""An erasure is a persistent rule that applies to every matching row, under any declaration."""

import random
from dataclasses import replace

import psycopg
import pytest

from sightline import Access, IndexDeclaration, Watch
from sightline.errors import BadConfig, BadRequest, NotFound, SyncFailed
from tests.support.chat import ANA, MESSAGE, declare_message, declare_table
from tests.support.environment import run_pending_jobs
from tests.support.indexes import count_indexed_documents
from tests.support.search import search_ids

CHANNEL = declare_table("channels", filters={"ids": "id"})
CHILD = declare_message(erase_with={"channels": "channel_id"})
REPLY = declare_table("replies", erase_with={"message": "message_id"})
RENAMED_COLUMN = declare_message(
    source=MESSAGE.source.replace("m.author_id,", "m.author_id AS author,"),
    filters={"fromUserIds": "author"},
    access=replace(MESSAGE.access, allow=None),
)


@pytest.fixture
def environment(environment):
    environment.execute(
        "ALTER TABLE channels ADD body text DEFAULT 'hello';"
        "CREATE TABLE replies (id int PRIMARY KEY, body text DEFAULT 'hello', message_id int)"
    )
    return environment


def find_keys(app, surface="message"):
    return search_ids(app, "hello", types=surface, limit=50)


def assert_found_before_and_after_sync(app, expected, surface="message"):
    # The second search applies the rules inside the recheck's own statement.
    assert find_keys(app, surface) == find_keys(app, surface) == expected
    assert app.sync().erasures.open == 0
    assert find_keys(app, surface) == expected


@pytest.mark.parametrize("command", ["sync", "install"])
@pytest.mark.parametrize("keeps_old_name", [False, True])
def test_renamed_surface_keeps_its_erasures(environment, command, keeps_old_name):
    environment.insert_messages("hello"), environment.insert_messages("hello", author=2)
    visible = environment.insert_messages("hello", count=2)
    old = environment.create_synced_app()
    old.erase("message", 1, reason="gdpr")
    old.erase_where("message", "fromUserIds", 2, reason="gdpr")
    disabled = [IndexDeclaration("message", notes="Renamed.")] * keeps_old_name
    new = environment.create_app(declare_message(name="chat"), *disabled)
    getattr(new, command)()
    new.sync()
    assert find_keys(new, "chat") == visible
    environment.execute("SELECT sightline.erase('message', '3', 'gdpr')")
    assert_found_before_and_after_sync(new, {"4"}, "chat")
    new.restore("chat", 1)
    new.sync()
    assert find_keys(new, "chat") == {"1", "4"}


def test_process_with_the_old_name_obeys_erasures_under_the_new_name(environment):
    environment.insert_messages("hello", count=2)
    old = environment.create_synced_app()
    assert find_keys(old) == {"1", "2"}
    environment.create_app(declare_message(name="chat")).sync()
    environment.execute("SELECT sightline.erase('chat', '1', 'gdpr')")
    assert find_keys(old) == {"2"}


def test_rename_in_two_steps_keeps_erasures(environment):
    environment.insert_messages("hello", count=2)
    app = environment.create_synced_app(MESSAGE, declare_message(name="chat"))
    app.erase("message", 1, reason="gdpr")
    assert find_keys(app, "chat") == {"1", "2"}
    app = environment.create_app(declare_message(name="chat"))
    assert "surface.chat: shares its erasures with message" in app.install().changes
    assert find_keys(app, "chat") == {"2"}
    app.sync()
    assert count_indexed_documents(environment) == 1


def test_rename_of_surface_and_table_requires_renamed_from(environment):
    environment.insert_messages("hello", count=2)
    environment.create_synced_app(declare_table("messages")).erase("messages", 1, reason="gdpr")
    environment.execute("ALTER TABLE messages RENAME TO posts")
    with pytest.raises(BadConfig, match='renamed_from = "messages"'):
        environment.create_app(declare_table("posts")).sync()
    assert find_keys(
        environment.create_synced_app(declare_table("posts", renamed_from="messages")), "posts"
    ) == {"2"}


def test_surfaces_cannot_exchange_tables(environment):
    environment.insert_messages("hello")
    environment.create_synced_app(declare_table("messages"), declare_table("channels")).erase(
        "messages", 1, reason="gdpr"
    )
    with pytest.raises(BadConfig, match=r"may replace surface\.messages"):
        environment.create_app(
            declare_table("messages", table="channels"), declare_table("channels", table="messages")
        ).sync()


def test_renamed_parent_keeps_its_dependents_erased(environment):
    app = environment.create_synced_app(CHANNEL, CHILD)
    app.erase("channels", 1, reason="gdpr")
    app = environment.create_synced_app(
        replace(CHANNEL, name="room"), declare_message(erase_with={"room": "channel_id"})
    )
    environment.insert_messages("hello")
    visible = environment.insert_messages("hello", channel=2)
    app.sync()
    assert find_keys(app) == visible


def test_filter_rule_follows_a_renamed_column_and_refuses_a_removed_one(environment):
    app = environment.create_synced_app()
    app.erase_where("message", "fromUserIds", 2, reason="gdpr")
    environment.execute(
        "INSERT INTO messages (body, author_id, created_at) VALUES ('hello', 2, '2001-01-01')"
    )
    assert find_keys(environment.create_synced_app(RENAMED_COLUMN)) == set()
    source = MESSAGE.source.replace("m.author_id, ", "")
    without_column = replace(RENAMED_COLUMN, source=source, filters={})
    with pytest.raises(BadConfig, match="test the column 'author'"):
        environment.create_app(without_column).install()
    app = environment.create_synced_app(replace(RENAMED_COLUMN, filters={}))
    environment.execute(
        "INSERT INTO messages (body, author_id, created_at) VALUES ('hello', 2, '2001-01-01')"
    )
    app.sync()
    assert find_keys(app) == set()


def test_insert_that_commits_after_its_parents_erasure_is_hidden(environment):
    app = environment.create_synced_app(CHANNEL, CHILD)
    with environment.connect() as connection:
        connection.execute("INSERT INTO messages (body) VALUES ('hello')")
        app.erase("channels", 1, reason="gdpr")
        app.sync()
    with pytest.raises(NotFound):
        app.open("message", 1, actor=ANA)
    assert {s.surface: s.documents for s in app.sync().surfaces} == {"channels": 8, "message": 0}
    assert find_keys(app) == set()
    app.restore("channels", 1)
    app.sync()
    assert find_keys(app) == {"1"}


@pytest.mark.parametrize("initial", [[], [replace(CHILD, enabled=False)], [MESSAGE]])
def test_dependent_surface_declared_later_obeys_the_erasure(environment, initial):
    environment.insert_messages("hello")
    visible = environment.insert_messages("hello", channel=2)
    environment.create_synced_app(CHANNEL, *initial).erase("channels", 1, reason="gdpr")
    app = environment.create_app(CHANNEL, CHILD)
    assert {s.surface: s.documents for s in app.sync().surfaces} == {"channels": 8, "message": 1}
    assert find_keys(app) == visible


@pytest.mark.parametrize("was_enabled", [False, True])
def test_disabled_surface_accepts_erasures(environment, was_enabled):
    environment.insert_messages("hello"), environment.insert_messages("hello", author=2)
    visible = environment.insert_messages("hello")
    if was_enabled:
        environment.create_synced_app()
    app = environment.create_synced_app(declare_message(enabled=False))
    assert app.erase("message", "01", reason="gdpr") == 1
    app.erase_where("message", "fromUserIds", "+2", reason="gdpr")
    app.finish_erasures()
    assert find_keys(environment.create_synced_app()) == visible


def test_disabled_parent_carries_erasures_to_enabled_dependents(environment):
    environment.insert_messages("hello"), environment.insert_messages("hello", channel=2)
    environment.execute("INSERT INTO replies (id, message_id) VALUES (1, 1), (2, 2)")
    app = environment.create_synced_app(
        replace(CHANNEL, enabled=False), replace(CHILD, enabled=False), REPLY
    )
    environment.execute("SELECT sightline.erase('channels', '01', 'gdpr')")
    assert_found_before_and_after_sync(app, {"2"}, "replies")


@pytest.mark.parametrize("author", ["m.author_id", "m.author_id + 0"])
def test_filter_rule_covers_hidden_rows_but_not_later_ones(environment, author):
    source = RENAMED_COLUMN.source.replace("m.author_id AS", f"{author} AS")
    environment.insert_messages("hello", channel=2, author=2)
    app = environment.create_synced_app(replace(RENAMED_COLUMN, source=source))
    environment.execute("UPDATE channels SET deleted_at = now() WHERE id = 2")
    environment.execute("SELECT sightline.erase_where('message', 'fromUserIds', '2', 'gdpr')")
    later = environment.insert_messages("hello", author=2)
    app.sync()
    environment.execute("UPDATE channels SET deleted_at = NULL")
    app.sync()
    assert (find_keys(app), count_indexed_documents(environment)) == (later, 1)


@pytest.mark.parametrize("created_at", [None, "2999-01-01"])
def test_row_of_unknown_age_is_hidden(environment, app, created_at):
    app.erase_where("message", "fromUserIds", 1, reason="gdpr")
    environment.execute("INSERT INTO messages (body, created_at) VALUES ('hello', %s)", created_at)
    app.sync()
    assert find_keys(app) == set()


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE messages SET author_id = NULL WHERE author_id = 2",
        "UPDATE messages SET created_at = clock_timestamp()",
    ],
)
def test_rows_changed_in_the_erasing_transaction_stay_erased(environment, change):
    environment.insert_messages("hello", author=2)
    visible = environment.insert_messages("hello")
    app = environment.create_synced_app(RENAMED_COLUMN)
    environment.execute(
        f"SELECT sightline.erase_where('message', 'fromUserIds', '2', 'gdpr'); {change}"
    )
    assert_found_before_and_after_sync(app, visible)
    assert count_indexed_documents(environment) == 1


@pytest.mark.parametrize(
    "change", ["", "DELETE FROM channels WHERE id = 1", "UPDATE channels SET deleted_at = now()"]
)
def test_rule_reaches_grandchildren_at_its_commit(environment, change):
    environment.insert_messages("hello"), environment.insert_messages("hello", channel=2)
    environment.execute("INSERT INTO replies (id, message_id) VALUES (1, 1), (2, 2)")
    app = environment.create_synced_app(CHANNEL, CHILD, REPLY)
    environment.execute(f"SELECT sightline.erase_where('channels', 'ids', '1', 'gdpr'); {change}")
    assert_found_before_and_after_sync(app, {"2"}, "replies")


def test_rules_apply_under_row_level_security(environment, create_role):
    name, _ = create_role("GRANT SELECT ON messages TO {role}")
    environment.execute(
        "ALTER TABLE messages ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON messages USING (true)"
    )
    environment.insert_messages("hello", author=2), environment.insert_messages("hello", channel=2)
    visible = environment.insert_messages("hello")
    surface = declare_table(
        "messages",
        access=Access(signed_in=True, role=name),
        filters={"author": "author_id"},
        erase_with={"channels": "channel_id"},
    )
    app = environment.create_synced_app(CHANNEL, surface)
    environment.execute("SELECT sightline.erase_where('messages', 'author', '2', 'gdpr')")
    environment.execute("SELECT sightline.erase('channels', '2', 'gdpr')")
    assert_found_before_and_after_sync(app, visible, "messages")


def test_restore_revokes_one_erasure_and_is_recorded(environment):
    environment.insert_messages("hello", count=2)
    app = environment.create_synced_app(CHANNEL, CHILD)
    app.erase("message", 1, reason="moderated")
    app.erase("channels", 1, reason="gdpr")
    assert [app.restore("message", 1), app.restore("message", 1)] == [1, 0]
    assert_found_before_and_after_sync(app, set())
    assert app.restore("message", 1, reason="gdpr", actor="dpo") == 1
    app.sync()
    assert find_keys(app) == {"1"}
    entries = app.erasures(surface="message", key=1)
    assert [(e.reason, e.lifted_reason, e.actor) for e in entries] == [
        ("restored", "gdpr", "dpo"),
        ("restored", "moderated", None),
        ("gdpr", None, None),
        ("moderated", None, None),
    ]
    assert entries[0].erasure_id == entries[2].erasure_id != entries[1].erasure_id


def test_restore_among_own_erasures_requires_the_reason(environment, app):
    environment.insert_messages("hello")
    for reason in ("moderated", "gdpr"):
        app.erase("message", 1, reason=reason)
    with pytest.raises(BadRequest, match="as gdpr and as moderated"):
        app.restore("message", 1)
    app.restore("message", 1, reason="moderated")
    assert_found_before_and_after_sync(app, set())
    app.restore("message", 1)
    app.sync()
    assert find_keys(app) == {"1"}


def test_erasure_commits_while_a_dependent_source_is_broken(environment):
    environment.insert_messages("hello")
    app = environment.create_synced_app(CHANNEL, CHILD)
    environment.execute("ALTER TABLE messages RENAME body TO content")
    environment.execute("SELECT sightline.erase('channels', '1', 'gdpr'); UPDATE users SET acl = 2")
    assert "1" not in find_keys(app, "channels")
    with pytest.raises(SyncFailed, match="message: its erasures keep failing: column"):
        app.finish_erasures()
    assert [entry.surface for entry in app.erasures(only_open=True)] == ["message"]
    environment.execute("ALTER TABLE messages RENAME content TO body")
    assert_found_before_and_after_sync(app, set())


def test_erasure_reads_none_of_the_applications_tables(environment):
    environment.create_synced_app(CHANNEL, CHILD)
    environment.connect().execute("LOCK messages, channels, users")
    environment.execute(
        "SET lock_timeout = '1s'; SELECT sightline.erase('channels', '1', 'gdpr'), "
        "sightline.erase_where('message', 'fromUserIds', '1', 'gdpr')"
    )
    assert environment.fetch_value("SELECT count(*) FROM sightline.tombstone") == 1


def test_role_that_cannot_write_tombstones_gets_the_document_count(environment, create_role):
    environment.insert_messages("hello", count=3)
    owner = environment.create_synced_app(CHANNEL, CHILD)
    name, url = create_role("GRANT SELECT ON ALL TABLES IN SCHEMA public, sightline TO {role}")
    owner.install(grant=name)
    assert environment.create_app(CHANNEL, CHILD, url=url).erase("channels", 1, reason="gdpr") == 4


def test_serializable_writers_do_not_conflict_through_the_trigger(environment):
    environment.insert_messages("hello", count=2)
    environment.create_synced_app(CHANNEL, CHILD)
    connections = [environment.connect() for _ in range(2)]
    for key, connection in enumerate(connections, 1):
        connection.isolation_level = psycopg.IsolationLevel.SERIALIZABLE
        connection.execute("SET enable_seqscan = off")
        connection.execute("UPDATE messages SET author_id = 3 WHERE id = %s", [key])
    for connection in connections:
        connection.commit()
    assert environment.fetch_value("SELECT sum(author_id) FROM messages") == 6


@pytest.mark.parametrize(
    ("author", "change"),
    [
        ("u.name", "DELETE FROM users WHERE id = 2"),
        ("ARRAY(SELECT name FROM users WHERE id = m.author_id)", "UPDATE users SET name = 'x'"),
    ],
)
def test_joined_value_changed_in_the_erasing_transaction_stays_erased(environment, author, change):
    environment.insert_messages("hello", author=2)
    visible = environment.insert_messages("hello")
    source = RENAMED_COLUMN.source.replace("m.author_id AS", f"{author} AS")
    app = environment.create_synced_app(replace(RENAMED_COLUMN, source=source))
    environment.execute(
        f"SELECT sightline.erase_where('message', 'fromUserIds', 'Ben', 'gdpr'); {change}"
    )
    assert_found_before_and_after_sync(app, visible)
    environment.execute("ALTER TABLE users RENAME name TO title")
    assert (
        environment.fetch_value(
            "SELECT sightline.erase_where('message', 'fromUserIds', 'Ana', 'gdpr')"
        )
        == 1
    )
    app.uninstall()
    assert environment.fetch_value("SELECT to_regnamespace('sightline')") is None


def test_computed_time_hides_edited_older_rows_but_not_moved_newer_ones(environment):
    environment.execute("ALTER TABLE messages ADD edited_at timestamptz")
    environment.insert_messages("hello", author=2)
    time = "coalesce(m.edited_at, m.created_at) AS created_at"
    app = environment.create_synced_app(
        declare_message(source=MESSAGE.source.replace("m.created_at", time))
    )
    environment.execute("SELECT sightline.erase_where('message', 'fromUserIds', '2', 'gdpr')")
    environment.execute("UPDATE messages SET edited_at = now()")
    assert_found_before_and_after_sync(app, set())
    later = environment.insert_messages("hello", author=2)
    app.sync()
    environment.execute("UPDATE messages SET channel_id = 2")
    app.sync()
    assert find_keys(app) == later


def test_uncommitted_restore_blocks_no_write_and_leaves_no_tombstone(environment, app):
    posted = environment.insert_messages("hello", count=2)
    app.sync()
    environment.execute("SELECT sightline.erase_where('message', 'fromUserIds', '1', 'gdpr')")
    with environment.connect() as connection:
        connection.execute("SELECT sightline.restore_where('message', 'fromUserIds', '1')")
        environment.execute("SET lock_timeout = '1s'; UPDATE messages SET channel_id = 2")
    app.sync()
    assert find_keys(app) == posted


def test_filter_erasure_completes_after_the_deletes_of_its_transaction(
    environment, app, monkeypatch
):
    monkeypatch.setattr("sightline.postgres.job_queue.BATCH_SIZE", 10)
    environment.insert_messages("hello", count=100)
    app.sync()
    environment.execute(
        "SELECT sightline.erase_where('message', 'fromUserIds', '1', 'gdpr'); DELETE FROM messages"
    )
    app.finish_erasures()
    entries = app.erasures(limit=200)
    assert (len(entries), max(entries, key=lambda e: e.completed_at).filter) == (101, "fromUserIds")


def test_dependent_with_another_representation_of_its_parent_key_is_deleted(environment):
    key = "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"
    environment.execute(
        "CREATE TABLE rooms (id uuid PRIMARY KEY, body text); ALTER TABLE replies ADD room text"
    )
    environment.execute("INSERT INTO replies (id, room) VALUES (1, %s)", key)
    app = environment.create_synced_app(
        declare_table("rooms"), declare_table("replies", erase_with={"rooms": "room"})
    )
    app.erase("rooms", key, reason="gdpr")
    assert [surface.documents for surface in app.sync().surfaces] == [0, 0]


@pytest.mark.parametrize("seed", range(3))
def test_random_erasures_and_restores_match_a_model(environment, seed):
    """Replies form threads of any depth, and have an array filter."""
    rng = random.Random(seed)
    environment.execute("ALTER TABLE replies ADD parent_id int, ADD tags text[]")
    rows = {}  # the parent id and the tags, by id

    def insert_reply():
        key = len(rows) + 1
        rows[key] = rng.choice([None, *rows]), rng.sample("abcdefgh", rng.randint(0, 2))
        environment.execute(
            "INSERT INTO replies VALUES (%s, 'hello', NULL, %s, %s)", key, *rows[key]
        )

    def is_covered(key):
        parent, tags = rows[key]
        return not rules.isdisjoint([key, *tags]) or (parent is not None and is_covered(parent))

    with environment.reuse_connection():
        for _ in range(20):
            insert_reply()
    watch = [Watch(table="replies", column="id")]
    app = environment.create_synced_app(
        declare_table(
            "replies", erase_with={"replies": "parent_id"}, filters={"tag": "tags"}, watch=watch
        )
    )
    rules = set()
    for _ in range(25):
        target = rng.choice([rng.choice(list(rows)), rng.choice("abcdefgh"), *rules][:5])
        function, arguments = ("", "%s") if type(target) is int else ("_where", "'tag', %s")
        verb = "restore" if target in rules else "erase"
        environment.execute(
            f"SELECT sightline.{verb}{function}('replies', {arguments}, 'gdpr')", str(target)
        )
        rules ^= {target}
        insert_reply()
        expected = {str(key) for key in rows if not is_covered(key)}
        assert find_keys(app, "replies") <= expected
        if rng.random() < 0.3:
            run_pending_jobs(app)
            assert (find_keys(app, "replies"), count_indexed_documents(environment)) == (
                expected,
                len(expected),
            )
