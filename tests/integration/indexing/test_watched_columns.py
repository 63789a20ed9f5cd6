"""An update is captured only if it can change a source's rows, indexed columns or erasures."""

from dataclasses import replace

from sightline.postgres.column_liveness import find_live_columns
from sightline.postgres.columns import TEXT, Column
from tests.support.chat import ANA, MESSAGE, declare_message, declare_table
from tests.support.indexes import count_indexed_documents
from tests.support.search import search_ids

VIEWS = """
CREATE TABLE archive (LIKE messages);
CREATE VIEW every_message AS SELECT * FROM messages UNION ALL SELECT * FROM archive WHERE likes > 0;
CREATE VIEW recent AS SELECT body AS "a (b}", likes AS ":n", id FROM every_message WHERE id > 0;
"""
# Each source, with the columns that its rows and its `body` depend on.
LIVE_COLUMNS = {
    "SELECT * FROM messages": "messages.body",
    "SELECT body, likes FROM messages WHERE likes > 0": "messages.body messages.likes",
    "SELECT body || likes AS body, id FROM messages": "messages.body messages.likes",
    "SELECT b AS body, a FROM messages m(i, c, a, b)": "messages.body",
    "SELECT body, c.posts FROM messages m JOIN channels c ON c.id = m.channel_id": (
        "messages.body messages.channel_id channels.id"
    ),
    "SELECT j.* FROM (messages FULL JOIN channels USING (id)) j WHERE private": (
        "messages.body messages.id channels.id channels.private"
    ),
    "SELECT body, (SELECT name FROM users WHERE id = author_id) FROM messages": "messages.body",
    "SELECT (SELECT name FROM users WHERE id = author_id) AS body, likes FROM messages": (
        "users.name users.id messages.author_id"
    ),
    "SELECT x.* FROM messages m, LATERAL (SELECT m.body, m.likes WHERE m.id > 0) x": (
        "messages.body messages.id"
    ),
    "SELECT body, likes FROM messages, generate_series(1, author_id)": (
        "messages.body messages.author_id"
    ),
    "SELECT body, generate_series(1, likes) FROM messages": "messages.body messages.likes",
    "SELECT DISTINCT body, likes FROM messages": "messages.body messages.likes",
    "SELECT DISTINCT ON (id) body, author_id FROM messages ORDER BY id, likes": (
        "messages.body messages.id messages.likes"
    ),
    "SELECT max(body) AS body, sum(likes) FROM messages GROUP BY id HAVING min(author_id) > 0": (
        "messages.body messages.id messages.author_id"
    ),
    "SELECT lag(body) OVER (ORDER BY id) AS body, likes FROM messages": "messages.body messages.id",
    "SELECT body, likes FROM messages EXCEPT ALL SELECT name, acl FROM users": (
        "messages.body messages.likes users.name users.acl"
    ),
    "SELECT body, id FROM messages UNION ALL (SELECT name, acl FROM users UNION SELECT '', 1)": (
        "messages.body messages.id users.name users.acl"
    ),
    'SELECT "a (b}" AS body, ":n" FROM recent': (
        "messages.body messages.id archive.body archive.id archive.likes"
    ),
    "WITH a AS (SELECT * FROM messages), b AS (SELECT * FROM a WHERE id > 0) SELECT * FROM b": (
        "messages.body messages.id"
    ),
    "WITH RECURSIVE r AS (SELECT body, id FROM messages UNION ALL "
    "SELECT name, acl FROM users u JOIN r USING (id)) SELECT * FROM r": (
        "messages.body messages.id users.name users.acl users.id"
    ),
}
COUNTED = declare_message(
    source="SELECT m.*, c.posts FROM messages m JOIN channels c ON c.id = m.channel_id",
    show=["likes"],
    url="/{posts}",
    filters={"channelIds": "channel_id"},
    facets=["channelIds"],
    facet_labels={"channelIds": "posts"},
    predicates={"mine": "doc.author_id = :actor"},
)


def count_captured_updates(environment, statement):
    """Execute `statement`, and return the number of outbox rows that it wrote."""
    count_query = "SELECT count(*) FROM sightline.outbox"
    count = environment.fetch_value(count_query)
    environment.execute(statement)
    return environment.fetch_value(count_query) - count


def test_live_columns_of_each_query_shape(environment):
    environment.execute(VIEWS)
    with environment.create_app()._database.begin_write() as tx:
        for source, expected in LIVE_COLUMNS.items():
            columns = find_live_columns(tx, f"({source}) doc", [Column("body", TEXT)])
            names = {f"{table.removeprefix('public.')}.{name}" for table, name in columns}
            assert names == set(expected.split()), source


def test_column_that_is_read_only_at_query_time_queues_nothing(environment):
    environment.execute("CREATE VIEW posts AS SELECT * FROM messages")
    environment.insert_messages("hello", channel=2)
    on_view = declare_table("posts", key="id", show=["likes"], watch=MESSAGE.watch[:1])
    app = environment.create_synced_app(COUNTED, on_view, declare_table("messages", show=["likes"]))
    update = "UPDATE messages SET likes = 7, author_id = 2; UPDATE channels SET posts = 3"
    assert count_captured_updates(environment, update) == 0
    assert [result.fields for result in app.search("hello", actor=ANA).results] == [
        {"likes": 7}
    ] * 3
    assert search_ids(app, "is:mine") == set()
    assert count_captured_updates(environment, "UPDATE messages SET channel_id = 1") == 1
    assert count_captured_updates(environment, "UPDATE messages SET body = 'bye'") == 3


def test_column_of_a_former_filter_stays_watched_for_its_erasure_rule(environment):
    environment.insert_messages("hello")
    filtered = replace(COUNTED, filters=COUNTED.filters | {"author": "author_id"})
    environment.create_synced_app(filtered).erase_where("message", "author", 2, reason="gdpr")
    app = environment.create_synced_app(COUNTED)
    assert count_captured_updates(environment, "UPDATE messages SET author_id = 2") == 1
    app.sync()
    assert count_indexed_documents(environment) == 0


def test_narrowed_watch_keeps_pending_changes_and_causes_no_resync(environment):
    columns = ["author_id", "body", "channel_id", "created_at", "id", "likes"]
    wide_watch = replace(MESSAGE.watch[0], columns=columns)
    environment.create_synced_app(replace(COUNTED, watch=[wide_watch, MESSAGE.watch[1]]))
    inserted = environment.insert_messages("hello")
    app = environment.create_app(COUNTED)
    assert app.install().changes == ["surface.message: triggers updated"]
    assert app.install().changes == []
    assert environment.execute("SELECT change FROM sightline.outbox") == [("write",)]
    assert environment.fetch_value("SELECT count(*) FROM sightline.job") == 0
    assert count_captured_updates(environment, "UPDATE messages SET likes = 1") == 0
    app.sync()
    assert search_ids(app, "hello") == inserted
