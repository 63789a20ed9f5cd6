"""A failing row is quarantined individually, and a failing engine or query loses no change."""

import pytest

from sightline import Limits, Watch
from sightline.engines.tantivy.writer import TantivyWriter
from sightline.errors import IndexUnavailable, QueryFailed, SyncFailed
from tests.support.chat import ANA, MESSAGE, declare_message, declare_message_access, declare_table
from tests.support.search import search_ids

# Fails for a message with no likes.
IN_SELECT = MESSAGE.source.replace("m.body", "m.body || ' ' || 1 / m.likes AS body")
IN_WHERE = MESSAGE.source + " WHERE 1 / m.likes >= 0"


def test_oversized_row_is_quarantined_until_it_shrinks(environment):
    app = environment.create_synced_app(limits=Limits(document_characters=100))
    small, large = environment.insert_messages("hello"), environment.insert_messages("hello")
    app.sync()
    environment.execute("UPDATE messages SET body = repeat('hello ', 20) WHERE id = 2")
    status = app.sync()
    assert status.quarantined == [("message", "2", "its text is longer than 100 characters")]
    assert (search_ids(app, "hello"), status.alerts) == (small, ["documents in quarantine: 1"])
    environment.execute("UPDATE messages SET body = 'hello again' WHERE id = 2")
    assert app.sync().quarantined == []
    assert search_ids(app, "hello") == small | large


def test_sync_retries_quarantined_rows(environment):
    inserted = environment.insert_messages("hello " * 20)
    assert (
        environment.create_synced_app(limits=Limits(document_characters=100)).status().quarantined
    )
    assert search_ids(environment.create_synced_app(), "hello") == inserted


@pytest.mark.parametrize("source", [IN_SELECT, IN_WHERE])
@pytest.mark.parametrize("backfill", [True, False])
def test_failing_row_is_quarantined_and_others_are_indexed(environment, source, backfill):
    app = environment.create_app(declare_message(source=source))
    if not backfill:
        app.install()
        app.sync()
    environment.execute(
        "INSERT INTO messages (body, likes) SELECT 'hello', n - 17 FROM generate_series(1, 40) n"
    )
    environment.execute("UPDATE messages SET likes = abs(likes)")
    app.install()
    status = app.sync()
    assert [(key, cause) for _, key, cause in status.quarantined] == [
        ("17", "its row fails in source: DivisionByZero (SQLSTATE 22012)")
    ]
    assert status.surfaces[0][1:4] == ("ready", 39, 0)


def test_quarantine_cause_contains_no_row_data(environment, caplog):
    app = environment.create_synced_app(
        declare_message(source=MESSAGE.source + " WHERE body::int > 0")
    )
    environment.insert_messages("confidential")
    status = app.sync()
    assert len(status.quarantined) == 1
    assert "confidential" not in f"{status}{caplog.text}"


def test_failing_row_does_not_fail_searches(environment):
    environment.execute(
        "INSERT INTO messages (body, likes) SELECT 'hello', 1 FROM generate_series(1, 5)"
    )
    app = environment.create_synced_app(declare_message(source=IN_SELECT))
    environment.execute("UPDATE messages SET likes = 0 WHERE id = 3")
    assert search_ids(app, "hello") == {"1", "2", "4", "5"}


@pytest.mark.parametrize("field", ["allow", "scopes"])
def test_failing_access_rule_raises(environment, field):
    rules = {
        "allow": "doc.body::int > 0",
        "scopes": "SELECT name::int FROM users WHERE id = :actor",
    }
    environment.insert_messages("hello")
    with pytest.raises(QueryFailed):
        environment.create_synced_app(declare_message_access(**{field: rules[field]})).search(
            "hello", actor=ANA
        )


def test_slow_access_rule_times_out(environment):
    environment.insert_messages("hello")
    slow = declare_message_access(allow="doc.id > 0 AND pg_sleep(30) IS NOT NULL")
    with pytest.raises(QueryFailed, match="statement timeout"):
        environment.create_synced_app(slow, limits=Limits(search_seconds=0.2)).search(
            "hello", actor=ANA
        )


def test_duplicate_key_is_quarantined(environment):
    app = environment.create_synced_app(
        declare_message(source=MESSAGE.source + " JOIN members USING (channel_id)")
    )
    unique, _ = (
        environment.insert_messages("hello", channel=1),
        environment.insert_messages("hello", channel=2),
    )
    assert "more than one row" in app.sync().quarantined[0].cause
    assert search_ids(app, "hello") == unique


def test_oversized_key_is_quarantined(environment):
    source = "SELECT body AS k, body FROM messages"
    watch = [Watch(table="messages", column="body")]
    app = environment.create_synced_app(
        declare_table("m", table=None, source=source, key="k", watch=watch)
    )
    environment.insert_messages("hello")
    environment.execute(
        "INSERT INTO messages (body) "
        "SELECT string_agg(md5(n::text), ' ') FROM generate_series(1, 300) n"
    )
    assert len(app.sync().quarantined) == 1
    assert search_ids(app, "hello") == {"hello"}


def test_unparsable_watch_key_is_ignored(environment):
    environment.execute("CREATE TABLE tags (subject text)")
    app = environment.create_synced_app(
        declare_message(watch=[*MESSAGE.watch, Watch(table="tags", column="subject")])
    )
    environment.execute("INSERT INTO tags VALUES ('photo-7'), (NULL)")
    inserted = environment.insert_messages("hello")
    assert (app.sync().alerts, search_ids(app, "hello")) == ([], inserted)


def test_engine_failure_quarantines_nothing(environment, app, monkeypatch):
    def raise_disk_full(self):
        raise IndexUnavailable("no space left on device")

    inserted = environment.insert_messages("hello", count=3)
    with monkeypatch.context() as patch:
        patch.setattr(TantivyWriter, "commit", raise_disk_full)
        with pytest.raises(SyncFailed, match="no space left"):
            app.sync()
    status = app.status()
    assert (status.quarantined, status.surfaces[0][2:4]) == ([], (0, 3))
    assert "keep failing" in status.alerts[0]
    assert (app.sync().alerts, search_ids(app, "hello")) == ([], inserted)


def test_row_security_on_the_worker_role_deletes_nothing(environment, app, create_role):
    from tests.support.polling import wait_until

    _, url = create_role(
        "GRANT USAGE ON SCHEMA sightline TO {role};"
        "GRANT ALL ON ALL TABLES IN SCHEMA public, sightline TO {role};"
        "GRANT ALL ON ALL SEQUENCES IN SCHEMA sightline TO {role}"
    )
    inserted = environment.insert_messages("hello")
    with environment.create_app(url=url).worker():
        wait_until(lambda: search_ids(app, "hello") == inserted)
        environment.execute(
            "ALTER TABLE messages ENABLE ROW LEVEL SECURITY; UPDATE messages SET author_id = 2"
        )
        wait_until(lambda: "row-level security" in "".join(app.status().alerts))
    assert search_ids(app, "hello") == inserted


@pytest.mark.parametrize(("key", "body"), [("k" * 700, "x" * 200), ("é" * 1500, "x")])
def test_long_key_stays_quarantined_until_its_row_is_deleted(environment, key, body):
    environment.execute("CREATE TABLE pages (id text PRIMARY KEY, body text)")
    environment.execute("INSERT INTO pages VALUES (%s, %s)", key, body)
    app = environment.create_synced_app(
        declare_table("pages"), limits=Limits(document_characters=100)
    )
    assert len(app.sync().quarantined) == 1
    environment.execute("DELETE FROM pages")
    assert app.sync().quarantined == []
