"""`install` and `uninstall`, and their effect on the application's writes and migrations."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from sightline import SightlineError
from sightline.demo.postgres import run_private_postgres
from sightline.errors import IndexUnavailable, NotInstalled
from sightline.install import locking
from sightline.postgres import schema
from tests.support.chat import ANA, CHAT_SCHEMA, MESSAGE, declare_message, declare_table
from tests.support.environment import TestEnvironment
from tests.support.polling import wait_until
from tests.support.search import search_ids

pytestmark = pytest.mark.unmigrated

OBJECT_COUNTS_SQL = """
SELECT (SELECT count(*) FROM pg_class), (SELECT count(*) FROM pg_proc),
       (SELECT count(*) FROM pg_trigger), (SELECT count(*) FROM pg_type),
       to_regnamespace('sightline')
"""


def test_install_is_idempotent(environment, app):
    assert app.install().changes == []
    assert environment.fetch_value("SELECT count(*) FROM sightline.outbox") == 0


def test_uninstall_removes_all_objects_and_files(environment):
    before = environment.execute(OBJECT_COUNTS_SQL)
    app = environment.create_synced_app()
    app.uninstall()
    assert environment.execute(OBJECT_COUNTS_SQL) == before
    assert list(environment.directory.iterdir()) == []
    environment.insert_messages("the application carries on")
    app.uninstall()
    with pytest.raises(NotInstalled, match="sightline install"):
        app.search("carries", actor=ANA)


def test_uninstall_preserves_application_tables_and_files(environment, app):
    environment.execute("CREATE TABLE sightline.app_owned AS SELECT 1")
    (environment.index_directory / "app_owned.index").mkdir()
    app.uninstall()
    assert environment.fetch_value("SELECT count(*) FROM sightline.app_owned") == 1
    assert [path.name for path in environment.index_directory.iterdir()] == ["app_owned.index"]


def test_uninstall_fails_on_a_dependent_application_view(environment, app):
    environment.execute("CREATE VIEW lag AS SELECT count(*) FROM sightline.outbox")
    with pytest.raises(SightlineError, match="view lag depends"):
        app.uninstall()
    keys = environment.insert_messages("still watched")
    app.sync()
    assert search_ids(app, "watched") == keys


def test_running_process_detects_a_reinstall(environment, app):
    keys = environment.insert_messages("hello")
    assert search_ids(app, "hello") == set()
    environment.create_app().uninstall()
    environment.create_synced_app()
    assert search_ids(app, "hello") == keys


def test_schema_from_a_later_release_is_rejected(environment, app):
    environment.execute("INSERT INTO sightline.migration VALUES (99)")
    for action in (app.install, app.sync, app.uninstall):
        with pytest.raises(SightlineError, match="newer than this program"):
            action()


def test_changed_declaration_is_not_served_from_the_old_index(environment):
    environment.execute("ALTER TABLE messages ADD subject text DEFAULT 'zeppelin'")
    keys = environment.insert_messages("hello")
    old_app = environment.create_synced_app(declare_table("messages"))
    assert search_ids(old_app, "hello") == keys
    new_app = environment.create_app(declare_table("messages", text=["subject"]))
    with pytest.raises(IndexUnavailable, match="sightline sync"):
        new_app.search("hello", actor=ANA)
    new_app.sync()
    assert (search_ids(new_app, "zeppelin"), search_ids(new_app, "hello")) == (keys, set())
    assert old_app.search("hello", actor=ANA).degraded == ["outdated"]
    new_app.scrub()
    with pytest.raises(IndexUnavailable, match="older declaration"):
        old_app.search("hello", actor=ANA)
    assert len(list(environment.index_directory.glob("*.index"))) == 1
    assert environment.fetch_value("SELECT count(*) FROM sightline.receipt") == 1


def test_whitespace_change_in_a_source_literal_triggers_a_reindex(environment):
    keys = environment.insert_messages("a  b")
    environment.create_synced_app(declare_message(source=MESSAGE.source + " WHERE body <> 'a  b'"))
    assert (
        search_ids(
            environment.create_synced_app(
                declare_message(source=MESSAGE.source + " WHERE body <> 'a b'")
            ),
            "b",
        )
        == keys
    )


def test_query_time_settings_change_without_a_reindex(environment, app):
    assert (
        environment.create_app(declare_message(weight=2, show=(), url=None)).install().changes == []
    )


def test_only_install_removes_a_surface(environment, app):
    other_app = environment.create_app(declare_table("users", text=["name"]))
    assert [s.surface for s in other_app.sync().surfaces] == ["message", "users"]
    assert other_app.install().changes == ["surface.message: removed"]
    environment.insert_messages("unwatched")
    assert environment.fetch_value("SELECT count(*) FROM sightline.outbox") == 0


def test_added_watch_resyncs_missed_changes(environment):
    keys = environment.insert_messages("hello")
    environment.execute("UPDATE channels SET deleted_at = now()")
    environment.create_synced_app(declare_message(watch=MESSAGE.watch[:1]))
    environment.execute("UPDATE channels SET deleted_at = NULL")
    assert search_ids(environment.create_synced_app(), "hello") == keys


def test_install_rolls_back_after_lock_timeout(environment, monkeypatch):
    monkeypatch.setattr(locking, "_MAX_LOCK_ATTEMPTS", 1)
    environment.connect().execute("INSERT INTO messages (body) VALUES ('uncommitted')")
    with pytest.raises(SightlineError, match="holds a lock"):
        environment.create_app().install()
    assert environment.fetch_value("SELECT to_regnamespace('sightline')") is None


def test_table_owner_can_install_without_superuser(environment, create_role):
    name, url = create_role(
        f"GRANT CREATE ON DATABASE {environment.url.rsplit('/')[-1]} TO {{role}}"
    )
    for table_name in ("users", "channels", "members", "blocks", "messages"):
        environment.execute(f"ALTER TABLE {table_name} OWNER TO {name}")
    keys = environment.insert_messages("hello")
    assert search_ids(environment.create_synced_app(url=url), "hello") == keys


def test_application_role_writes_without_additional_grants(environment, app, create_role):
    name, _ = create_role("GRANT INSERT ON messages TO {role}")
    environment.execute(f"SET ROLE {name}; INSERT INTO messages (id, body) VALUES (7, 'hello')")
    app.sync()
    assert search_ids(app, "hello") == {"7"}


def test_application_migrations_succeed_after_install(environment, app):
    environment.execute(
        "ALTER TABLE messages ALTER body TYPE varchar(500), DROP likes, ADD tags json"
    )
    keys = environment.insert_messages("hello")
    app.sync()
    assert search_ids(app, "hello") == keys


def test_renamed_column_raises_an_alert_without_failing_writes(environment):
    keys = environment.insert_messages("before")
    app = environment.create_synced_app(declare_table("messages"))
    environment.execute(
        "ALTER TABLE messages RENAME body TO content; UPDATE messages SET content = 'after'"
    )
    assert "broken the trigger on public.messages" in app.status().alerts[0]
    updated_app = environment.create_synced_app(declare_table("messages", text=["content"]))
    assert (search_ids(updated_app, "after"), updated_app.status().alerts) == (keys, [])


def test_sync_attaches_triggers_to_a_recreated_table(environment):
    create_sql = "DROP TABLE IF EXISTS notes; CREATE TABLE notes (id int PRIMARY KEY, body text);"
    environment.execute(create_sql + "INSERT INTO notes VALUES (1, 'old note')")
    app = environment.create_synced_app(declare_table("notes"))
    environment.execute(create_sql + "INSERT INTO notes VALUES (2, 'new note')")
    assert app.sync().surfaces[0].documents == 1
    assert search_ids(app, "note") == {"2"}


def test_triggers_preserve_lastval(environment, app):
    writer = environment.connect()
    writer.execute("SELECT setval('messages_id_seq', 500); INSERT INTO messages DEFAULT VALUES")
    assert writer.execute("SELECT lastval()").fetchone() == (501,)


def test_publication_of_all_tables_does_not_stop_the_worker(environment, app):
    environment.execute("CREATE PUBLICATION everything FOR ALL TABLES")
    keys = environment.insert_messages("hello")
    app.sync()
    assert search_ids(app, "hello") == keys


@pytest.mark.parametrize("blocked_operation", ["job", "search"])
def test_migration_of_two_tables_is_not_aborted_by_deadlock(environment, app, blocked_operation):
    keys = environment.insert_messages("hello")
    app.sync()
    with app.worker(), ThreadPoolExecutor() as executor, environment.connect() as migration:
        migration.execute("ALTER TABLE users ADD bio text")
        if blocked_operation == "job":
            keys |= environment.insert_messages("hello")
        else:
            search = executor.submit(search_ids, app, "hello")
        time.sleep(1.5)  # Exceeds deadlock_timeout, so the waiter's one check has passed.
        migration.execute("ALTER TABLE messages ADD tags json")
        migration.commit()
        if blocked_operation == "search":
            assert search.result() == keys
        wait_until(lambda: search_ids(app, "hello") == keys)


def test_locked_table_does_not_block_other_surfaces(environment, monkeypatch):
    monkeypatch.setattr("sightline.indexing.worker._MAINTENANCE_INTERVAL", 0)
    app = environment.create_synced_app(
        declare_table("messages"), declare_table("users", text=["name"])
    )
    with app.worker(), environment.connect() as migration:
        migration.execute("LOCK users")
        time.sleep(0.2)
        keys = environment.insert_messages("hello")
        wait_until(lambda: search_ids(app, "hello", types="messages") == keys, 10)


@pytest.mark.parametrize("final_statement", ["", "ALTER TABLE messages ENABLE TRIGGER USER"])
def test_rows_loaded_with_triggers_disabled_are_indexed(environment, app, final_statement):
    environment.execute(
        "ALTER TABLE messages DISABLE TRIGGER USER;"
        f"INSERT INTO messages (id, body) VALUES (7, 'hello'); {final_statement}"
    )
    app.sync()
    keys = environment.insert_messages("hello")
    app.sync()
    assert search_ids(app, "hello") == {"7"} | keys


def test_install_and_uninstall_cancel_autovacuum(tmp_path):
    slow_vacuum_settings = {
        "autovacuum_vacuum_cost_delay": "100",
        "autovacuum_vacuum_cost_limit": "1",
    }
    vacuum_lock_query = "SELECT FROM pg_locks WHERE relation = 'messages'::regclass"
    with run_private_postgres(fsync="off", autovacuum_naptime="1") as postgres:
        environment = TestEnvironment(postgres.get_url(), tmp_path)
        try:
            environment.execute(CHAT_SCHEMA)
            for name, value in slow_vacuum_settings.items():
                environment.execute(f"ALTER TABLE messages SET ({name} = {value})")
            environment.insert_messages("hello " * 50, count=20_000)
            app = environment.create_app()
            for action, installed in ((app.install, True), (app.uninstall, False)):
                wait_until(lambda: environment.fetch_value(f"SELECT EXISTS ({vacuum_lock_query})"))
                action()
                assert (
                    environment.fetch_value("SELECT to_regnamespace('sightline') IS NOT NULL")
                    == installed
                )
        finally:
            environment.close()


def test_partition_with_a_foreign_sibling_is_rejected(environment):
    environment.execute(
        "CREATE FOREIGN DATA WRAPPER dummy; CREATE SERVER cold FOREIGN DATA WRAPPER dummy;"
        "CREATE TABLE posts (id int, body text) PARTITION BY RANGE (id);"
        "CREATE TABLE hot PARTITION OF posts DEFAULT; CREATE UNIQUE INDEX ON hot (id);"
        "CREATE FOREIGN TABLE ancient PARTITION OF posts FOR VALUES FROM (0) TO (9) SERVER cold"
    )
    with pytest.raises(SightlineError, match="ancient is a foreign table"):
        environment.create_app(declare_table("hot", key="id")).install()
    assert environment.fetch_value("SELECT to_regnamespace('sightline')") is None


def test_install_applies_missing_migrations(environment, app, monkeypatch):
    keys = environment.insert_messages("hello")
    app.sync()
    migrations = [*schema._load_migrations(), "ALTER TABLE sightline.job ADD later int"]
    monkeypatch.setattr(schema, "_load_migrations", lambda: migrations)
    with pytest.raises(NotInstalled, match="out of date"):
        app.sync()
    assert app.install().changes == ["the sightline schema is up to date"]
    assert environment.execute("SELECT later FROM sightline.job") == []
    assert search_ids(app, "hello") == keys
