"""Changes that fire no statement trigger, and tables that Sightline's role does not own."""

import pytest

from sightline import Engine, Watch
from sightline.demo.postgres import run_private_postgres
from tests.support.chat import declare_table
from tests.support.dumps import OBJECT_COUNTS, list_outbox_changes, list_triggered_tables
from tests.support.environment import TestEnvironment
from tests.support.indexes import count_indexed_documents
from tests.support.polling import wait_until
from tests.support.search import search_ids

pytestmark = pytest.mark.unmigrated

NOTES = "CREATE TABLE notes (id int PRIMARY KEY, body text, extra text);"
PARTITIONED_NOTES = """
CREATE TABLE notes (id int PRIMARY KEY, body text, extra text) PARTITION BY RANGE (id);
CREATE TABLE notes_1 PARTITION OF notes FOR VALUES FROM (0) TO (10);
"""
INSERT_NOTE = "INSERT INTO notes VALUES (1, 'before', 'after');"
SWAP = """
ALTER TABLE notes RENAME TO swapped; ALTER TABLE spare RENAME TO notes;
ALTER TABLE swapped RENAME TO spare
"""
MATERIALIZED_VIEW = """
CREATE MATERIALIZED VIEW summary AS TABLE notes; CREATE UNIQUE INDEX ON summary (id);
CREATE VIEW wrapper AS TABLE summary;
"""


@pytest.fixture(autouse=True)
def _frequent_maintenance(monkeypatch):
    monkeypatch.setattr("sightline.indexing.worker._MAINTENANCE_INTERVAL", 0.1)


def test_tables_swapped_twice_are_resynced(environment):
    environment.execute(f"{NOTES} {INSERT_NOTE} CREATE TABLE spare (LIKE notes INCLUDING ALL)")
    app = environment.create_synced_app(declare_table("notes"))
    for expected_ids in (set(), {"1"}):
        environment.execute(SWAP)
        app.sync()
        assert search_ids(app, "before") == expected_ids
    assert list_triggered_tables(environment) == {"notes"}


def test_row_written_to_detached_partition_is_found_after_attach(environment):
    environment.execute(PARTITIONED_NOTES)
    app = environment.create_synced_app(declare_table("notes"))
    environment.execute(
        "ALTER TABLE notes DETACH PARTITION notes_1; INSERT INTO notes_1 VALUES (1, 'hello')"
    )
    environment.execute("DELETE FROM sightline.outbox")  # The worker found no such row in `notes`.
    environment.execute("ALTER TABLE notes ATTACH PARTITION notes_1 DEFAULT")
    app.sync()
    assert search_ids(app, "hello") == {"1"}


def test_worker_removes_triggers_from_detached_partition(environment):
    environment.execute(PARTITIONED_NOTES)
    with environment.create_synced_app(declare_table("notes")).worker():
        environment.execute("ALTER TABLE notes DETACH PARTITION notes_1")
        wait_until(lambda: list_triggered_tables(environment) == {"notes"}, 10)


@pytest.mark.parametrize(
    ("relation", "migration"),
    [
        ("notes", "ALTER TABLE notes ALTER body TYPE text USING extra"),
        ("notes", "ALTER TABLE notes DROP body; ALTER TABLE notes RENAME extra TO body"),
        ("wrapper", "CREATE OR REPLACE VIEW wrapper AS SELECT id, extra AS body FROM notes"),
    ],
)
def test_rewritten_column_or_redefined_view_is_resynced(environment, relation, migration):
    environment.execute(NOTES + INSERT_NOTE)
    if relation == "wrapper":
        environment.execute("CREATE VIEW wrapper AS SELECT id, body FROM notes")
    app = environment.create_synced_app(declare_table(relation, key="id"))
    with app.worker():
        environment.execute(migration)
        wait_until(lambda: search_ids(app, "after") == {"1"}, 10)


def test_maintenance_commands_cause_no_resync(environment):
    environment.execute(
        NOTES + INSERT_NOTE + "CREATE MATERIALIZED VIEW summary AS SELECT 1 AS id, 'x' body"
    )
    app = environment.create_synced_app(declare_table("notes"), declare_table("summary", key="id"))
    for statement in (
        "VACUUM (FREEZE, ANALYZE)",
        "VACUUM FULL notes, pg_class, pg_trigger",
        "ALTER TABLE notes ALTER body SET NOT NULL",
        "ALTER TABLE notes ADD random float DEFAULT random(), ALTER extra TYPE int USING 1",
        "CREATE INDEX ON notes (body)",
    ):
        environment.execute(statement)
        assert (app.install().changes, list_outbox_changes(environment)) == ([], []), statement


@pytest.mark.parametrize("mode", ["", "CONCURRENTLY"])
@pytest.mark.parametrize("fields", [{}, {"table": None, "source": "SELECT id, body FROM wrapper"}])
def test_refreshed_materialized_view_is_resynced(environment, fields, mode):
    environment.execute(NOTES + MATERIALIZED_VIEW)
    app = environment.create_synced_app(declare_table("summary", key="id", **fields))
    environment.execute(f"{INSERT_NOTE} REFRESH MATERIALIZED VIEW {mode} summary")
    app.sync()
    assert search_ids(app, "before") == {"1"}
    with app.worker():
        environment.execute(
            f"UPDATE notes SET body = 'after'; REFRESH MATERIALIZED VIEW {mode} summary"
        )
        wait_until(lambda: search_ids(app, "after") == {"1"})


def test_check_requires_no_watch_on_materialized_view(environment):
    environment.execute(NOTES + MATERIALIZED_VIEW)
    findings = environment.create_app(declare_table("summary", key="id")).check().findings
    assert not [finding for finding in findings if "add it to 'watch'" in str(finding)]
    watch = Watch(table="summary", column="id")
    [error] = (
        environment.create_app(declare_table("summary", key="id", watch=[watch])).check().findings
    )
    assert "needs no watch" in error.hint


@pytest.fixture(scope="module")
def publisher_server():
    with run_private_postgres(fsync="off", wal_level="logical") as server:
        yield server


@pytest.mark.parametrize(
    ("definition", "engine"),
    [(NOTES, "embedded"), (PARTITIONED_NOTES, "embedded"), (NOTES, "postgres_fts")],
    ids=["plain", "partitioned", "postgres_fts"],
)
def test_logically_replicated_rows_are_indexed(environment, publisher_server, definition, engine):
    publisher = TestEnvironment(publisher_server.get_url(), environment.directory)
    publisher.execute(
        f"DROP TABLE IF EXISTS notes; DROP PUBLICATION IF EXISTS notes; {NOTES} {INSERT_NOTE}"
        "CREATE PUBLICATION notes FOR TABLE notes"
    )
    environment.execute(definition)
    declaration = declare_table("notes", freshness="sync_on_write")
    app = environment.create_synced_app(declaration, engine=Engine(text=engine))

    def replicate(statement):
        publisher.execute(statement)
        query = "TABLE notes ORDER BY id"
        wait_until(lambda: environment.execute(query) == publisher.execute(query))

    environment.execute(f"CREATE SUBSCRIPTION notes CONNECTION '{publisher.url}' PUBLICATION notes")
    try:
        wait_until(
            lambda: environment.fetch_value("SELECT srsubstate FROM pg_subscription_rel") in "sr"
        )
        assert search_ids(app, "before") == {"1"}
        replicate("INSERT INTO notes VALUES (2, 'before'), (3, 'before')")
        assert search_ids(app, "before") == {"1", "2", "3"}
        replicate("UPDATE notes SET body = 'after', id = id + 4 WHERE id < 3")
        assert search_ids(app, "after") == {"5", "6"}
        app.sync()
        replicate("UPDATE notes SET extra = 'not indexed'")
        assert list_outbox_changes(environment) == []
        for statement, document_count in (
            ("DELETE FROM notes WHERE id = 3", 2),
            ("TRUNCATE notes", 0),
        ):
            replicate(statement)
            assert (app.sync().alerts, count_indexed_documents(environment)) == ([], document_count)
    finally:
        environment.execute("DROP SUBSCRIPTION notes")


@pytest.fixture
def unowned_app(environment, create_role):
    """Its role has only SELECT and TRIGGER on a table in a schema where it may create nothing."""
    environment.execute(f"CREATE SCHEMA auth; SET search_path = auth; {PARTITIONED_NOTES}")
    _, url = create_role(
        f"GRANT CREATE ON DATABASE {environment.url.rsplit('/')[-1]} TO {{role}};"
        "GRANT USAGE ON SCHEMA auth TO {role};"
        "GRANT SELECT, TRIGGER ON ALL TABLES IN SCHEMA auth TO {role}"
    )
    return environment.create_synced_app(declare_table("notes", table="auth.notes"), url=url)


def test_trigger_privilege_suffices_to_install_and_uninstall(environment, unowned_app):
    assert (unowned_app.install().changes, list_outbox_changes(environment)) == ([], [])
    environment.execute("INSERT INTO auth.notes VALUES (1, 'hello')")
    assert list_outbox_changes(environment) == ["write"]
    assert (unowned_app.sync().alerts, search_ids(unowned_app, "hello")) == ([], {"1"})
    unowned_app.uninstall()
    assert environment.execute(OBJECT_COUNTS) == [(0, 0, 0)]


@pytest.mark.parametrize("followup_sql", ["", "ALTER TABLE auth.notes ENABLE TRIGGER USER"])
def test_trigger_privilege_suffices_to_repair(environment, unowned_app, followup_sql):
    environment.execute(
        "ALTER TABLE auth.notes DISABLE TRIGGER USER;"
        f"INSERT INTO auth.notes VALUES (1, 'hello'); {followup_sql}"
    )
    assert (unowned_app.sync().alerts, search_ids(unowned_app, "hello")) == ([], {"1"})
    assert (unowned_app.install().changes, list_outbox_changes(environment)) == ([], [])


def test_trigger_privilege_suffices_to_remove_stale_triggers(environment, unowned_app):
    environment.execute("ALTER TABLE auth.notes DETACH PARTITION auth.notes_1")
    assert unowned_app.sync().alerts == []
    assert list_triggered_tables(environment) == {"auth.notes"}
    assert (unowned_app.install().changes, list_outbox_changes(environment)) == ([], [])


def test_replica_trigger_handles_whole_rows_and_composite_keys(environment):
    environment.execute("CREATE TABLE steps (day date, n int, body text, PRIMARY KEY (day, n))")
    source = "SELECT day, n, to_jsonb(s) ->> 'body' AS body FROM steps s"
    key = ["day", "n"]
    watch = Watch(table="steps", column=key)
    environment.create_synced_app(
        declare_table("steps", table=None, source=source, key=key, watch=[watch])
    )
    function = environment.fetch_value(
        "SELECT tgfoid::regprocedure FROM pg_trigger WHERE tgname ~ '_insert$'"
    )
    environment.execute(
        "ALTER TABLE steps DISABLE TRIGGER USER; CREATE TRIGGER each_row "
        f"AFTER INSERT OR UPDATE OR DELETE ON steps FOR EACH ROW EXECUTE FUNCTION {function};"
        "INSERT INTO steps VALUES ('2026-01-01', 1, 'a'); UPDATE steps SET body = 'a';"
        "UPDATE steps SET body = 'b'; DELETE FROM steps"
    )
    assert list_outbox_changes(environment) == ["write", "write", "delete"]
    assert environment.execute("SELECT DISTINCT unnest(keys) FROM sightline.outbox") == [
        ('["2026-01-01", 1]',)
    ]
