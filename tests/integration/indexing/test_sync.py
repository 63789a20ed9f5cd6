"""Change capture: every committed change reaches the index."""

import json

import pytest

from sightline import Watch
from sightline.indexing.runner import JobRunner
from tests.support.chat import ANA, MESSAGE, declare_message, declare_table
from tests.support.indexes import count_indexed_documents
from tests.support.polling import wait_until
from tests.support.search import search_ids

PARTITIONED = """
CREATE TABLE posts (id int, body text, at date, PRIMARY KEY (id, at)) PARTITION BY RANGE (at);
CREATE TABLE posts_03 PARTITION OF posts FOR VALUES FROM ('2026-03-01') TO ('2026-04-01');
"""
APRIL = "CREATE TABLE posts_04 PARTITION OF posts FOR VALUES FROM ('2026-04-01') TO ('2026-05-01')"


def fetch_outbox(environment):
    return environment.execute("SELECT change, keys FROM sightline.outbox ORDER BY created_at")


def test_truncate_empties_the_index_and_capture_continues(environment, app):
    environment.insert_messages("hello", count=3)
    app.sync()
    environment.execute("TRUNCATE messages")
    fourth = environment.insert_messages("hello")
    app.sync()
    assert (search_ids(app, "hello"), count_indexed_documents(environment)) == (fourth, 1)


@pytest.mark.parametrize("insert_target", ["posts", "posts_03"])
@pytest.mark.parametrize("declared", ["posts", "posts_03"])
def test_row_in_a_partition_is_indexed(environment, declared, insert_target):
    environment.execute(PARTITIONED)
    app = environment.create_synced_app(declare_table(declared, key="id"))
    with app.worker():
        environment.execute(f"INSERT INTO {insert_target} VALUES (1, 'hello', '2026-03-05')")
        wait_until(lambda: search_ids(app, "hello") == {"1"})


def test_running_worker_detects_a_new_partition(environment, monkeypatch):
    monkeypatch.setattr("sightline.indexing.worker._MAINTENANCE_INTERVAL", 0.1)
    environment.execute(PARTITIONED)
    app = environment.create_synced_app(declare_table("posts", key="id"))
    with app.worker():
        environment.execute(f"{APRIL}; INSERT INTO posts_04 VALUES (1, 'hello', '2026-04-05')")
        wait_until(lambda: search_ids(app, "hello") == {"1"})
        environment.execute("DROP TABLE posts_04")
        wait_until(lambda: count_indexed_documents(environment) == 0)


def test_new_empty_partition_causes_no_resync(environment):
    environment.execute(PARTITIONED)
    app = environment.create_synced_app(declare_table("posts", key="id"))
    environment.execute(APRIL)
    app.install()
    environment.execute("INSERT INTO posts_04 VALUES (1, 'hello', '2026-04-05')")
    assert fetch_outbox(environment) == [("write", ["1"])]


def test_cascading_delete_removes_documents(environment, app):
    environment.insert_messages("hello", count=2, channel=2)
    app.sync()
    environment.execute("DELETE FROM channels WHERE id = 2")
    app.sync()
    assert (search_ids(app, "hello"), count_indexed_documents(environment)) == (set(), 0)


def test_key_update_moves_the_document(environment, app):
    environment.insert_messages("hello")
    app.sync()
    environment.execute("UPDATE messages SET id = 900")
    app.sync()
    assert (search_ids(app, "hello"), count_indexed_documents(environment)) == ({"900"}, 1)


def test_composite_keys_do_not_collide(environment):
    environment.execute(
        "CREATE TABLE steps (course_id int, n int, body text, PRIMARY KEY (course_id, n))"
    )
    app = environment.create_synced_app(declare_table("steps"))
    environment.execute("INSERT INTO steps VALUES (1, 23, 'knot'), (12, 3, 'knot')")
    app.sync()
    assert sorted(map(json.loads, search_ids(app, "knot"))) == [[1, 23], [12, 3]]
    environment.execute("DELETE FROM steps WHERE course_id = 1")
    app.sync()
    assert (search_ids(app, "knot"), count_indexed_documents(environment)) == ({"[12, 3]"}, 1)
    assert app.open("steps", '["12",3]', actor=ANA).id == "[12, 3]"


def test_bulk_update_drains_without_further_writes(environment, app):
    environment.insert_messages("before", count=100_000)
    with app.worker():
        wait_until(lambda: app.status().surfaces[0].pending == 0, 120)
        environment.execute("UPDATE messages SET body = 'after'")
        wait_until(lambda: app.status().surfaces[0].pending == 0, 120)
    assert count_indexed_documents(environment) == 100_000
    assert (len(search_ids(app, "after")), app.search("before", actor=ANA).degraded) == (20, [])


def test_out_of_order_commit_is_not_skipped(environment, app):
    slow = environment.connect()
    slow.execute("INSERT INTO messages (id, body) VALUES (50, 'hello')")
    environment.execute("INSERT INTO messages (id, body) VALUES (51, 'hello')")
    app.sync()
    assert search_ids(app, "hello") == {"51"}
    slow.commit()
    app.sync()
    assert search_ids(app, "hello") == {"50", "51"}


def test_quoted_identifiers_are_supported(environment):
    environment.execute(
        'CREATE SCHEMA "School"; CREATE TABLE "School"."Lessons" '
        '("Id" int PRIMARY KEY, "Title" text, "a :b ""$c"" %" text);'
        """INSERT INTO "School"."Lessons" VALUES (2, 'Untitled', 'odd')"""
    )
    app = environment.create_synced_app(
        declare_table("lesson", table='"School"."Lessons"', text=["Title", 'a :b "$c" %'])
    )
    environment.execute("""UPDATE "School"."Lessons" SET "Title" = 'Knots' WHERE "Id" = 2""")
    assert fetch_outbox(environment) == [("write", ["2", "2"])]
    app.sync()
    assert search_ids(app, "knots odd") == {"2"}


def test_large_body_is_found_by_its_last_token(environment, app):
    environment.insert_messages("filler " * 30_000 + "zeppelin")
    app.sync()
    [result] = app.search("zeppelin", actor=ANA).results
    assert result.safe_snippet.endswith("filler <mark>zeppelin</mark>")
    assert len(result.safe_snippet) < 300


def test_outbox_records_only_keys_for_columns_that_source_reads(environment, app):
    environment.insert_messages("secret")
    environment.execute("UPDATE messages SET likes = 5; UPDATE messages SET body = body")
    environment.execute("UPDATE channels SET posts = posts + 1; DELETE FROM messages WHERE false")
    assert fetch_outbox(environment) == [("write", ["1"])]


def test_watch_columns_limit_captured_updates(environment):
    environment.insert_messages("hello")
    environment.create_synced_app(
        declare_message(watch=[Watch(table="messages", column="id", columns=["likes"])])
    )
    environment.execute("UPDATE messages SET body = 'ignored'")
    assert fetch_outbox(environment) == []
    environment.execute("UPDATE messages SET likes = 1")
    assert len(fetch_outbox(environment)) == 1


def test_whole_row_reference_watches_every_column(environment):
    inserted = environment.insert_messages("before")
    source = "SELECT m.id, to_jsonb(m) ->> 'body' AS body FROM messages m"
    app = environment.create_synced_app(
        declare_table("m", table=None, source=source, key="id", watch=MESSAGE.watch[:1])
    )
    environment.execute("UPDATE messages SET body = 'after'")
    app.sync()
    assert search_ids(app, "after") == inserted


def test_parent_change_reindexes_all_its_documents(environment, app, monkeypatch):
    monkeypatch.setattr("sightline.postgres.job_queue.BATCH_SIZE", 7)
    environment.insert_messages("hello", count=30)
    for deleted_at, documents in (("now()", 0), ("NULL", 30)):
        environment.execute(f"UPDATE channels SET deleted_at = {deleted_at}")
        app.sync()
        assert count_indexed_documents(environment) == documents


def test_replica_mode_writes_are_captured(environment, app):
    environment.execute(
        "SET session_replication_role = replica; INSERT INTO messages (body) VALUES ('a')"
    )
    assert fetch_outbox(environment) == [("write", ["1"])]


def test_statement_over_the_key_limit_requests_a_resync(environment, monkeypatch):
    monkeypatch.setattr("sightline.postgres.triggers.MAX_KEYS_PER_STATEMENT", 3)
    app = environment.create_synced_app()
    inserted = environment.insert_messages("hello", count=4)
    assert fetch_outbox(environment) == [("resync", None)]
    app.sync()
    assert search_ids(app, "hello") == inserted


def test_lane_priority_is_erase_then_project_then_backfill(environment, app, monkeypatch):
    environment.insert_messages("hello", count=2)
    app.sync()
    environment.execute("INSERT INTO sightline.outbox (watch_id, change) VALUES (1, 'resync')")
    environment.execute(
        "UPDATE messages SET body = 'edited' WHERE id = 1; DELETE FROM messages WHERE id = 2"
    )
    lanes, run = [], JobRunner.run_job
    monkeypatch.setattr(JobRunner, "run_job", lambda *a: lanes.append(a[-1].lane) or run(*a))
    app.sync()
    assert lanes[:3] == ["erase", "project", "backfill"]


@pytest.mark.parametrize(
    ("column_type", "value", "key"),
    [
        ("timestamptz", "2026-03-04 10:00+02", "2026-03-04 08:00:00+00"),
        ("date", "2026-03-04", "2026-03-04"),
        ("interval", "1 day 2 hours", "P1DT2H"),
        ("float8", "0.30000000000000004", "0.30000000000000004"),
        ("bytea", "\\x00ff", "\\x00ff"),
        ("uuid", "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
        ("bigint", "-9223372036854775808", "-9223372036854775808"),
        ("bigint", "9223372036854775807", "9223372036854775807"),
        ("numeric", "1.50", "1.50"),
        ("char(5)", "ab", "ab"),
        ("text", 'a,"b"\\ {é}/\n', 'a,"b"\\ {é}/\n'),
        ("text", "NULL", "NULL"),
        ("text", "", ""),
    ],
)
def test_key_text_is_independent_of_session_settings(environment, column_type, value, key):
    environment.execute(f"CREATE TABLE things (id {column_type} PRIMARY KEY, body text)")
    session_options = "-cTimeZone=Asia/Tokyo -cDateStyle=SQL,DMY -cIntervalStyle=sql_standard"
    writer = environment.connect(
        options=f"{session_options} -cextra_float_digits=-3 -cbytea_output=escape"
    )
    app = environment.create_synced_app(
        declare_table("things"), url=f"{environment.url}?options=-cTimeZone%3DAmerica/Lima"
    )
    writer.execute("INSERT INTO things VALUES (%s, 'hello')", [value])
    writer.commit()
    app.sync()
    assert search_ids(app, "hello") == search_ids(app, "hello", sort="newest") == {key}
    assert app.open("things", key, actor=ANA).id == key
    writer.execute("DELETE FROM things")
    writer.commit()
    app.sync()
    assert count_indexed_documents(environment) == 0


def test_column_read_inside_a_function_is_watched(environment):
    environment.execute(
        "CREATE FUNCTION rendered(bigint) RETURNS text STABLE LANGUAGE sql "
        "AS 'SELECT body FROM messages WHERE id = $1'"
    )
    inserted = environment.insert_messages("before")
    source = "SELECT id, rendered(id) AS body FROM messages"
    app = environment.create_synced_app(
        declare_table("m", table=None, source=source, key="id", watch=MESSAGE.watch[:1])
    )
    environment.execute("UPDATE messages SET body = 'after'")
    app.sync()
    assert search_ids(app, "after") == inserted
