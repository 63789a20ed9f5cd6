"""`reconcile` and the periodic audits repair drift that no trigger captured."""

import json
import shutil

import pytest

from sightline import Limits
from sightline.content.source_text import PlainText
from sightline.engines.protocols import TextDocument, build_index_schema
from sightline.indexing import audit
from sightline.postgres import index_versions
from tests.support.chat import declare_table
from tests.support.indexes import count_indexed_documents, create_embedded_engine
from tests.support.polling import wait_until
from tests.support.search import search_all_ids, search_ids


def execute_uncaptured(environment, statement):
    """Execute `statement` and discard the outbox rows that it writes."""
    environment.execute(f"{statement}; DELETE FROM sightline.outbox")


def modify_index(environment, app, change):
    """Apply `change` to the engine's writer without updating receipts, and record the commit."""
    with app._database.begin_read() as tx:
        [index] = index_versions.list_versions(tx)
    writer = create_embedded_engine(environment.index_directory).open_writer(
        index.name, build_index_schema(index.definition)
    )
    change(writer)
    environment.execute("UPDATE sightline.index SET position = %s", writer.commit())
    writer.close(optimize=True)


@pytest.fixture(autouse=True)
def _small_batches(monkeypatch):
    monkeypatch.setattr("sightline.postgres.job_queue.BATCH_SIZE", 7)
    monkeypatch.setattr("sightline.indexing.worker._MAINTENANCE_INTERVAL", 0.05)


def test_consistent_index_needs_no_repair(environment):
    environment.insert_messages("hello", count=30)
    environment.insert_messages("x" * 200)
    app = environment.create_synced_app(limits=Limits(document_characters=100))
    assert app.reconcile(full=True) == [("message", 31, 0, 0, 0)]


def test_uncaptured_changes_are_repaired(environment, app):
    environment.insert_messages("hello", count=20)
    app.sync()
    execute_uncaptured(
        environment, "INSERT INTO messages (body) VALUES ('new'); DELETE FROM messages WHERE id < 3"
    )
    execute_uncaptured(environment, "UPDATE messages SET body = 'new' WHERE id = 5")
    execute_uncaptured(
        environment, "UPDATE messages SET channel_id = 2, author_id = 2 WHERE id = 6"
    )
    assert app.reconcile(full=True) == [("message", 21, 1, 2, 2)]
    assert (
        search_ids(app, "new"),
        search_ids(app, "hello", "2"),
        count_indexed_documents(environment),
    ) == (
        {"5", "21"},
        {"6"},
        19,
    )
    assert app.status().surfaces[0].mismatched == 5
    assert {entry.key for entry in app.erasures()} == {"1", "2"}


def test_reconcile_reads_the_engine_as_well_as_receipts(environment, app):
    environment.insert_messages("hello", count=20)
    app.sync()

    def corrupt_index(writer):
        writer.delete(["1"])
        for key in ("2", "-7", "900"):
            writer.upsert(
                TextDocument(key, PlainText(["ghost"], "english", None), 0, 0, 0, ["1", "1", "1"])
            )

    modify_index(environment, app, corrupt_index)
    assert app.reconcile(full=True) == [("message", 22, 1, 1, 2)]
    assert (len(search_ids(app, "hello")), count_indexed_documents(environment)) == (20, 20)


def test_sample_search_detects_wrong_tokens_with_a_correct_hash(environment, app):
    keys = environment.insert_messages("hello")
    app.sync()
    content_hash = environment.fetch_value("SELECT content_hash FROM sightline.receipt")
    corrupt_document = TextDocument(
        "1", PlainText(["other"], "english", None), 0, content_hash, 0, ["1", "1", "1"]
    )
    modify_index(environment, app, lambda writer: writer.upsert(corrupt_document))
    assert app.reconcile(full=True) == [("message", 1, 1, 0, 0)]
    assert search_ids(app, "hello") == keys


def test_dropped_partition_leaves_no_orphans(environment):
    environment.execute(
        "CREATE TABLE t (id text PRIMARY KEY, body text) PARTITION BY LIST (id);"
        "CREATE TABLE t_a PARTITION OF t FOR VALUES IN ('a');"
        "CREATE TABLE t_b PARTITION OF t DEFAULT;"
        "INSERT INTO t SELECT chr(n), 'hello' FROM generate_series(97, 120) n"
    )
    app = environment.create_synced_app(declare_table("t"))
    environment.execute("DROP TABLE t_a")
    assert app.reconcile(full=True) == [("t", 23, 0, 0, 0)]
    assert count_indexed_documents(environment) == 23


def test_database_restored_from_backup_is_reindexed(environment, app):
    environment.insert_messages("hello", count=3)
    app.sync()
    tables = ("messages", "sightline.receipt")
    environment.execute(
        ";".join(f"CREATE TABLE backup_{n} AS TABLE {t}" for n, t in enumerate(tables))
    )
    commit_sequence = environment.fetch_value("SELECT position FROM sightline.index")
    environment.execute(
        "DELETE FROM messages WHERE id = 1; UPDATE messages SET body = 'later' WHERE id = 2"
    )
    environment.insert_messages("later")
    app.sync()
    execute_uncaptured(
        environment,
        ";".join(
            f"DELETE FROM {t}; INSERT INTO {t} TABLE backup_{n}" for n, t in enumerate(tables)
        ),
    )
    environment.execute("UPDATE sightline.index SET position = %s", commit_sequence)
    app.sync()
    assert (search_ids(app, "hello"), count_indexed_documents(environment)) == ({"1", "2", "3"}, 3)


def test_index_restored_from_backup_does_not_restore_erased_documents(environment, app):
    environment.insert_messages("hello", count=2)
    app.sync()
    shutil.copytree(environment.index_directory, environment.directory / "backup")
    app.erase("message", 1, reason="gdpr")
    app.sync()
    shutil.rmtree(environment.index_directory)
    shutil.copytree(environment.directory / "backup", environment.index_directory)
    app.reconcile()
    assert (search_ids(app, "hello"), count_indexed_documents(environment)) == ({"2"}, 1)


@pytest.mark.parametrize(
    ("kind", "drift", "expected_count"),
    [
        ("recent", "DELETE FROM messages WHERE id = 1", 39),
        (
            "recent",
            "SELECT sightline.erase('message', '1', 'gdpr'); DELETE FROM sightline.erasure",
            39,
        ),
        (
            "overdue",
            "SELECT sightline.erase('message', '1', 'gdpr');"
            "UPDATE sightline.erasure SET completed_at = now()",
            39,
        ),
        ("weekly", "INSERT INTO messages (body) VALUES ('new')", 41),
    ],
)
def test_worker_runs_periodic_audits(environment, app, monkeypatch, kind, drift, expected_count):
    monkeypatch.setattr(audit, "AUDIT_INTERVALS", {kind: audit.AUDIT_INTERVALS[kind]})
    environment.insert_messages("hello", count=40)
    app.sync()
    execute_uncaptured(environment, drift)
    with app.worker():
        environment.execute(
            "UPDATE sightline.index SET created_at = now() - %s", audit.AUDIT_INTERVALS[kind]
        )
        wait_until(lambda: count_indexed_documents(environment) == expected_count)
    assert environment.execute("SELECT kind FROM sightline.audit") == [(kind,)]


def test_daily_buckets_cover_every_document_in_a_week(environment, app):
    environment.insert_messages("hello", count=70)
    app.sync()
    execute_uncaptured(environment, "UPDATE messages SET body = 'new'")
    repaired_counts = []
    for day in range(7):
        environment.execute(
            "WITH a AS (INSERT INTO sightline.audit (index_id, kind, started_at) "
            "SELECT id, 'bucket', now() + %s * interval '24 hours' "
            "FROM sightline.index RETURNING *) "
            "INSERT INTO sightline.job (index_id, lane, kind, audit_id) "
            "SELECT index_id, 'backfill', 'audit', id FROM a",
            day,
        )
        with app.worker():
            wait_until(lambda: not environment.fetch_value("SELECT count(*) FROM sightline.job"))
        repaired_counts.append(len(search_all_ids(app, "new")))
    assert repaired_counts == sorted(set(repaired_counts))
    assert repaired_counts[-1] == 70


def test_cli_prints_reconcile_counts(environment):
    environment.insert_messages("hello")
    environment.configure_synced_app()
    execute_uncaptured(environment, "DELETE FROM messages")
    assert json.loads(environment.run_cli("reconcile", "--full", "--json").stdout)["surfaces"] == [
        {"surface": "message", "compared": 1, "missing": 0, "stale": 0, "orphaned": 1}
    ]
