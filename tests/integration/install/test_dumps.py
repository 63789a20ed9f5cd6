"""Dumps of the application's schema, in-place restores, and structure-only loads."""

from importlib.resources import files

import psycopg
import pytest

from sightline import Engine
from sightline.engines.trigger_indexing import install_trigger_blocks
from sightline.postgres import schema, triggers
from sightline.postgres.database import Database
from tests.support.chat import CHAT_SCHEMA, MESSAGE, declare_table
from tests.support.dumps import (
    OBJECT_COUNTS,
    count_functions,
    dump_database,
    dump_public_schema,
    list_outbox_changes,
    list_triggered_tables,
    load_dump,
    move_tables,
    run_client,
)
from tests.support.polling import wait_until
from tests.support.search import search_ids

pytestmark = pytest.mark.unmigrated

NOTES = """
CREATE TABLE notes (day date PRIMARY KEY, body text);
INSERT INTO notes VALUES ('2026-01-01', 'hello');
"""
# Its trigger writes full-text entries, and its key calls sightline.text_form.
FTS_NOTES = declare_table("notes", freshness="sync_on_write")
FTS = {"engine": Engine(text="postgres_fts")}
INSERT_NOTE = "INSERT INTO notes VALUES ('2026-01-02', 'hello')"
BOTH_NOTES = {"2026-01-01", "2026-01-02"}
WORKER_GRANTS = """
GRANT pg_read_all_data TO {role};
GRANT INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA sightline TO {role};
GRANT USAGE ON SEQUENCE sightline.document_version TO {role}
"""
TRUNCATE_ALL = """
SELECT 'TRUNCATE ' || string_agg(schemaname || '.' || tablename, ', ') || ' RESTART IDENTITY'
FROM pg_tables WHERE schemaname IN ('public', 'sightline')
"""


@pytest.fixture
def restore_copy(create_environment):
    def restore_dump(dump):
        copy = create_environment()
        copy.index_directory = copy.directory / copy.url.rsplit("/")[-1]
        load_dump(copy.url, dump)
        return copy

    return restore_dump


@pytest.fixture
def fts_app(environment):
    environment.execute(NOTES)
    return environment.create_synced_app(FTS_NOTES, **FTS)


def test_public_schema_dump_restores_and_accepts_writes_and_install(
    environment, fts_app, restore_copy
):
    copy = restore_copy(dump_public_schema(environment))
    copy.execute(f"{INSERT_NOTE}; UPDATE notes SET body = 'edited'")
    copy.execute("BEGIN; DELETE FROM notes; TRUNCATE notes; ROLLBACK")
    assert search_ids(copy.create_synced_app(FTS_NOTES, **FTS), "edited") == BOTH_NOTES
    assert dump_database(copy, "--schema=public", "--schema-only") == dump_database(
        environment, "--schema=public", "--schema-only"
    )


def test_uninstall_removes_restored_functions_without_sightline_schema(
    environment, app, restore_copy
):
    copy = restore_copy(dump_public_schema(environment))
    copy.create_app().uninstall()
    assert copy.execute(OBJECT_COUNTS) == [(0, 0, 0)]


@pytest.mark.parametrize("grant", ["", "GRANT USAGE ON SCHEMA sightline TO {role}"])
def test_function_owner_without_privileges_fails_no_write(environment, fts_app, create_role, grant):
    name, _ = create_role(grant)
    function = environment.fetch_value(
        "SELECT tgfoid::regprocedure FROM pg_trigger WHERE tgname ~ '_insert$'"
    )
    environment.execute(f"ALTER FUNCTION {function} OWNER TO {name}; {INSERT_NOTE}")
    assert "lacks triggers" in fts_app.status().alerts[0]
    assert fts_app.sync().alerts == []
    assert search_ids(fts_app, "hello") == BOTH_NOTES


def test_transaction_older_than_install_is_captured(environment):
    with environment.connect() as writer:
        writer.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        app = environment.create_synced_app()
        writer.execute("INSERT INTO messages (id, body) VALUES (7, 'hello')")
    app.sync()
    assert search_ids(app, "hello") == {"7"}


@pytest.mark.parametrize("command", ["install", "sync"])
def test_restored_trigger_whose_id_means_another_watch_is_inert(
    environment, app, restore_copy, command
):
    copy = restore_copy("CREATE SCHEMA other; CREATE TABLE other.t (id int PRIMARY KEY, body text)")
    other_app = copy.create_synced_app(declare_table("t", table="other.t"))
    load_dump(copy.url, dump_public_schema(environment))
    copy.insert_messages("hello")
    assert list_outbox_changes(copy) == []
    getattr(other_app, command)()
    assert (list_triggered_tables(copy), count_functions(copy, "public")) == ({"other.t"}, 0)


@pytest.mark.parametrize("is_owner", [True, False])
def test_in_place_restore_and_rollback_with_running_worker(
    environment, create_role, monkeypatch, is_owner
):
    monkeypatch.setattr("sightline.indexing.worker._MAINTENANCE_INTERVAL", 0.2)
    restored_ids = environment.insert_messages("restored")
    app = environment.create_synced_app()
    dump = dump_public_schema(environment)
    environment.execute("UPDATE messages SET body = 'edited'")
    app.sync()
    with (app if is_owner else environment.create_app(url=create_role(WORKER_GRANTS)[1])).worker():
        for _ in range(2):
            move_tables(environment, "public", "backup")
            wait_until(lambda: count_functions(environment, "public") == 0)
            load_dump(environment.url, dump)
            wait_until(lambda: search_ids(app, "restored") == restored_ids)
            move_tables(environment, "public", "backup")
            wait_until(lambda: count_functions(environment, "public") == 0)
            move_tables(environment, "backup", "public")
            wait_until(lambda: count_functions(environment, "public") == 2)
        new_ids = environment.insert_messages("later")
        wait_until(lambda: search_ids(app, "later") == new_ids and not app.status().alerts)
    app.install()
    assert list_triggered_tables(environment) == {"messages", "channels"}


def test_poll_moves_functions_between_maintenance_runs(environment, app, monkeypatch):
    monkeypatch.setattr("sightline.indexing.worker._MAINTENANCE_INTERVAL", 3600)
    dump = dump_public_schema(environment)
    with app.worker():
        new_ids = environment.insert_messages("hello")
        wait_until(lambda: search_ids(app, "hello") == new_ids)
        move_tables(environment, "public", "backup")
        wait_until(lambda: count_functions(environment, "public") == 0)
        load_dump(environment.url, dump)


@pytest.mark.parametrize("rolled_back", [False, True])
def test_in_place_restore_after_prepare_restore(environment, app, restore_copy, rolled_back):
    message_ids = environment.insert_messages("restored")
    dump = dump_public_schema(environment)
    environment.execute("SELECT sightline.prepare_restore(); UPDATE messages SET body = 'edited'")
    app.sync()
    environment.execute("SELECT sightline.prepare_restore()")
    move_tables(environment, "public", "backup")
    load_dump(environment.url, dump)
    if rolled_back:
        move_tables(environment, "backup", "public")
    assert app.sync().alerts == []
    assert search_ids(app, "edited" if rolled_back else "restored") == message_ids
    assert list_triggered_tables(environment) == {"messages", "channels"}
    restore_copy(dump_public_schema(environment))


@pytest.mark.parametrize("options", [["--schema=public"], []])
def test_pg_restore_clean_leads_to_resync(environment, app, tmp_path, options):
    message_ids = environment.insert_messages("restored")
    app.sync()
    dump_database(environment, "--format=custom", f"--file={tmp_path / 'dump'}", *options)
    environment.execute("UPDATE messages SET body = 'edited'")
    app.sync()
    run_client("pg_restore", "--clean", "--exit-on-error", "-d", environment.url, tmp_path / "dump")
    assert app.sync().alerts == []
    assert search_ids(app, "restored") == message_ids


def test_worker_creates_no_trigger_while_pg_restore_is_connected(environment, app):
    environment.execute("DROP TRIGGER sightline_1_insert ON messages")
    with environment.connect(application_name="pg_restore"):
        app.finish_erasures()
        environment.execute(
            "CREATE TRIGGER sightline_1_insert BEFORE UPDATE ON messages "
            "FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()"
        )


def test_worker_recreates_dropped_function_with_its_blocks(environment, fts_app):
    function = environment.fetch_value(
        "SELECT tgfoid::regprocedure FROM pg_trigger WHERE tgname ~ '_insert$'"
    )
    environment.execute(f"DROP FUNCTION {function} CASCADE")
    fts_app.finish_erasures()  # Runs the worker's maintenance, and no install.
    environment.execute(INSERT_NOTE)
    assert environment.execute("SELECT key FROM sightline.fts_fresh") == [("2026-01-02",)]


def test_extra_block_runs_only_after_the_guard(environment, app, restore_copy):
    block = (
        "IF TG_OP = 'DELETE' THEN INSERT INTO sightline.deleted SELECT id FROM old_rows r; END IF;"
    )
    environment.execute("CREATE TABLE sightline.deleted (id bigint)")
    environment.insert_messages("hello")
    database = Database(environment.url, timeout=30)
    with database.begin_write() as tx:
        assert install_trigger_blocks(
            tx, "message", 100, True, {triggers.list_watches(tx)[1]: block}
        )
    database.close()
    restore_copy(dump_public_schema(environment)).execute("DELETE FROM messages")
    environment.execute("DELETE FROM messages")
    assert environment.execute("TABLE sightline.deleted") == [(1,)]


@pytest.fixture(params=["schema_only", "truncated"])
def structure_only(request, environment, fts_app, restore_copy):
    if request.param == "schema_only":
        return restore_copy(
            dump_database(environment, "--schema-only", "--no-owner", "--no-comments")
        )
    environment.execute(environment.fetch_value(TRUNCATE_ALL))
    return environment


@pytest.mark.parametrize("installs_first", [False, True])
def test_structure_only_database_is_checked_and_synced(structure_only, installs_first):
    structure_only.execute(INSERT_NOTE)
    app = structure_only.create_app(FTS_NOTES, **FTS)
    assert app.check().ok
    if installs_first:
        app.install()
    assert app.sync().alerts == []
    assert search_ids(app, "hello") == {"2026-01-02"}
    assert (
        structure_only.fetch_value("SELECT count(*) FROM pg_tables WHERE tablename ~ '_fts$'") == 1
    )


def test_uninstall_empties_structure_only_database(structure_only):
    structure_only.execute(f"CREATE TABLE sightline.sightline_notes_{'a' * 24}_vectors ()")
    structure_only.create_app(FTS_NOTES, **FTS).uninstall()
    assert structure_only.execute(OBJECT_COUNTS) == [(0, 0, 0)]


@pytest.mark.parametrize("syncs_first", [False, True])
def test_next_install_script_runs_on_loaded_structure(environment, restore_copy, syncs_first):
    environment.execute(NOTES)
    for declarations in ([declare_table("notes")], [MESSAGE]):  # The second's watch ids start at 2.
        environment.execute(environment.create_app(*declarations).install_sql().sql)
    copy = restore_copy(dump_database(environment, "--schema-only"))
    copy.execute(INSERT_NOTE)
    if syncs_first:
        copy.create_app().sync()
    script = environment.create_app(MESSAGE, declare_table("notes")).install_sql().sql
    for target in (environment, copy):
        target.execute(script)
    options = ("--schema-only", "--schema=public")
    assert dump_database(copy, *options) == dump_database(environment, *options)
    app = copy.create_app(MESSAGE, declare_table("notes"))
    assert (app.sync().alerts, search_ids(app, "hello")) == ([], {"2026-01-02"})
    with pytest.raises(psycopg.errors.RaiseException, match="not in the state"):
        restore_copy(dump_database(environment, "--schema-only")).execute(script)


def test_script_printed_from_structure_only_database_installs(structure_only):
    app = structure_only.create_app(FTS_NOTES, **FTS)
    structure_only.execute(app.install_sql().sql)
    assert app.install_sql().sql.count("\n") == 1


def test_uninstall_drops_the_objects_of_a_new_migration(environment, app, monkeypatch):
    migration = """
    CREATE DOMAIN sightline.label AS text;
    CREATE TABLE sightline.later (label sightline.label, lane sightline.lane);
    CREATE VIEW sightline.later_view AS TABLE sightline.later;
    CREATE FUNCTION sightline.erase(sightline.later) RETURNS int LANGUAGE sql RETURN 1;
    DROP FUNCTION sightline.refusal
    """
    migrations = [*schema._load_migrations(), migration]
    monkeypatch.setattr(schema, "_load_migrations", lambda: migrations)
    app.uninstall()
    assert environment.execute(OBJECT_COUNTS) == [(0, 0, 0)]


@pytest.fixture
def version_5(environment, app, restore_copy):
    """A database with schema version 5, whose trigger function is sightline.capture_1."""
    scripts = sorted((files("sightline.postgres") / "migrations").iterdir(), key=str)[:5]
    copy = restore_copy(CHAT_SCHEMA)
    copy.execute("CREATE SCHEMA sightline;" + "".join(script.read_text() for script in scripts))
    copy.execute(
        "INSERT INTO sightline.watch (surface, capture, members) VALUES ('message', %s, %s)",
        environment.fetch_value("SELECT capture::text FROM sightline.watch WHERE id = 1"),
        ["public.messages"],
    )
    copy.execute("""
        CREATE TABLE sightline.migration (
            version int PRIMARY KEY, applied_at timestamptz DEFAULT now()
        );
        INSERT INTO sightline.migration SELECT generate_series(1, 5);
        CREATE FUNCTION sightline.key_1(text) RETURNS text LANGUAGE sql RETURN $1;
        CREATE FUNCTION sightline.capture_1() RETURNS trigger
        LANGUAGE plpgsql SECURITY DEFINER AS $$ BEGIN
            INSERT INTO sightline.outbox (watch_id, change) VALUES (1, 'write'); RETURN NULL;
        END $$
    """)
    for event, transition in triggers._TRANSITION_TABLES.items():
        copy.execute(
            f"CREATE TRIGGER sightline_1_{event} AFTER {event} ON messages {transition} "
            "EXECUTE FUNCTION sightline.capture_1();"
            f"ALTER TABLE messages ENABLE ALWAYS TRIGGER sightline_1_{event}"
        )
    return copy


def test_upgrade_moves_function_without_resync_and_earlier_dump_loads(version_5, restore_copy):
    earlier_dump = dump_public_schema(version_5)
    app = version_5.create_app()
    app.install()
    assert version_5.execute("SELECT change FROM sightline.outbox WHERE watch_id = 1") == []
    restore_copy(dump_public_schema(version_5))
    move_tables(version_5, "public", "backup")
    load_dump(version_5.url, earlier_dump)
    message_ids = version_5.insert_messages("hello")
    assert (app.sync().alerts, search_ids(app, "hello")) == ([], message_ids)
    app.uninstall()
    assert version_5.execute(OBJECT_COUNTS) == [(0, 0, 0)]


@pytest.mark.parametrize("command", ["sync", "script", "uninstall"])
def test_version_5_structure_is_recognized(version_5, restore_copy, command):
    copy = restore_copy(dump_database(version_5, "--schema-only"))
    copy.execute("INSERT INTO channels VALUES (1); INSERT INTO members VALUES (1, 1)")
    message_ids, app = copy.insert_messages("hello"), copy.create_app()
    if command == "script":
        copy.execute(version_5.create_app().install_sql().sql)
    if command != "uninstall":
        assert (app.sync().alerts, search_ids(app, "hello")) == ([], message_ids)
    app.uninstall()
    assert copy.execute(OBJECT_COUNTS) == [(0, 0, 0)]
