"""Tombstones, the ledger, and what is left of erased text."""

import json
import random
from dataclasses import replace

import psycopg
import pytest
import tantivy

from sightline import Upkeep
from sightline.engines.tantivy.writer import TantivyWriter
from sightline.errors import BadConfig, BadRequest, NotFound, SyncFailed
from tests.support.chat import ANA, MESSAGE, declare_message, declare_table
from tests.support.indexes import count_indexed_documents
from tests.support.polling import wait_until
from tests.support.search import search_ids


def list_ledger_entries(app, **options):
    return sorted(
        (e.surface, e.key, e.reason, bool(e.completed_at)) for e in app.erasures(**options)
    )


def find_word_occurrences(environment, word):
    """Return the index files and sightline tables that contain `word`.

    A term dictionary stores the suffix of a Cyrillic word reversed, with 0xC0 between its bytes.
    """
    encodings = word.encode(), word.encode()[-2:5:-1]
    files = [
        path.name
        for path in environment.index_directory.rglob("*")
        if path.is_file() and any(s in path.read_bytes().replace(b"\xc0", b"") for s in encodings)
    ]
    tables = environment.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'sightline'")
    count_query = "SELECT count(*) FROM sightline.{} t WHERE t::text LIKE %s"
    return files + [
        name for (name,) in tables if environment.fetch_value(count_query.format(name), f"%{word}%")
    ]


def test_tombstone_commits_with_the_application_transaction(environment, app):
    [key] = environment.insert_messages("hello")
    app.sync()
    with environment.connect() as connection:
        connection.execute("SELECT sightline.erase('message', ' +01', 'gdpr')")
        assert search_ids(app, "hello") == {key}
        connection.rollback()
        connection.execute(
            "SET LOCAL sightline.actor = 'mod'; SET LOCAL sightline.correlation_id = 'r7'"
        )
        connection.execute("SELECT sightline.erase('message', '1', 'gdpr')")
    assert (search_ids(app, "hello"), count_indexed_documents(environment)) == (set(), 1)
    with pytest.raises(NotFound):
        app.open("message", key, actor=ANA)
    app.sync()
    [entry] = app.erasures()
    assert (count_indexed_documents(environment), entry[:5]) == (
        0,
        ("message", key, "gdpr", "mod", "r7"),
    )
    assert (entry.due_at - entry.requested_at).total_seconds() == pytest.approx(60, abs=1)
    assert entry.requested_at < entry.completed_at < entry.due_at


def test_erased_row_stays_hidden_through_update_and_rebuild_until_restored(environment, app):
    inserted_keys = environment.insert_messages("hello")
    app.erase("message", 1, reason="moderated")
    environment.execute("UPDATE messages SET body = 'hello again'")
    app.rebuild()
    assert (search_ids(app, "hello"), count_indexed_documents(environment)) == (set(), 0)
    assert (app.restore("message", "01"), app.restore("message", 1)) == (1, 0)
    app.sync()
    assert search_ids(app, "again") == inserted_keys


def test_plain_delete_is_recorded_without_a_tombstone(environment, app):
    environment.insert_messages("hello", count=2)
    environment.insert_messages("hello", channel=2)
    app.sync()
    environment.execute("SET sightline.actor = 'ana'; DELETE FROM messages WHERE id = 1")
    environment.execute("UPDATE channels SET deleted_at = now() WHERE id = 2")
    app.sync()
    app.sync()
    assert list_ledger_entries(app) == [("message", key, "deleted", True) for key in "13"]
    assert app.erasures(key=1)[0].actor == "ana"
    environment.execute("UPDATE channels SET deleted_at = NULL")
    app.sync()
    assert search_ids(app, "hello") == {"2", "3"}


def test_erase_where_erases_every_row_of_an_author(environment, app):
    remaining_keys = environment.insert_messages("hello")
    environment.insert_messages("hello", author=2, count=3)
    app.sync()
    assert app.erase_where("message", "fromUserIds", 2, reason="gdpr", actor="dpo") == 3
    assert search_ids(app, "hello") == remaining_keys
    app.finish_erasures()
    assert (count_indexed_documents(environment), {e.actor for e in app.erasures()}) == (1, {"dpo"})


def test_erasure_that_matches_no_row_still_requests_a_scrub(environment, app):
    assert app.erase_where("message", "fromUserIds", 2, reason="gdpr") == 0
    assert app.sync().erasures.unscrubbed == 1


def test_erase_and_restore_cascade_to_dependent_surfaces(environment):
    environment.execute(
        "ALTER TABLE channels ADD body text DEFAULT 'hello';"
        "CREATE TABLE replies (id int PRIMARY KEY, body text DEFAULT 'hello', message_id int);"
        "INSERT INTO replies (id, message_id) VALUES (1, 1), (2, 3)"
    )
    environment.insert_messages("hello", count=2)
    environment.insert_messages("hello", channel=2)
    app = environment.create_synced_app(
        declare_table("channels", erase_with={"replies": "posts"}),
        declare_message(erase_with={"channels": "channel_id"}),
        declare_table("replies", erase_with={"message": "message_id"}),
    )
    environment.execute("UPDATE channels SET posts = 1 WHERE id = 1")  # which closes a cycle

    def search_both_surfaces():
        return search_ids(app, "hello", types="message"), search_ids(app, "hello", types="replies")

    app.erase("message", 2, reason="moderated")
    assert app.erase("channels", 1, reason="deleted") == 4
    assert search_both_surfaces() == ({"3"}, {"2"})
    app.sync()
    assert app.restore("channels", 1) == 4
    app.sync()
    assert search_both_surfaces() == ({"1", "3"}, {"1", "2"})


@pytest.mark.parametrize(
    ("column_type", "stored", "typed"),
    [
        ("uuid", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "{A0EEBC99-9C0B4EF8-BB6D6BB9-BD380A11}"),
        ("numeric", "1.50", "1.5000"),
        ("timestamptz", "2026-03-04 08:00Z", "2026-03-04 10:00+02"),
        ("text", "a'b\\ $$ :c", "a'b\\ $$ :c"),
    ],
)
@pytest.mark.parametrize("composite", [False, True])
def test_erase_accepts_any_text_representation_of_a_key(
    environment, column_type, stored, typed, composite
):
    key = "(id, n)" if composite else "(id)"
    environment.execute(
        f"CREATE TABLE t (id {column_type}, body text, n int DEFAULT 4, PRIMARY KEY {key})"
    )
    environment.execute("INSERT INTO t VALUES (%s, 'hello')", stored)
    app = environment.create_synced_app(declare_table("t"))
    before, typed = search_ids(app, "hello"), json.dumps([typed, "04"]) if composite else typed
    app.erase("t", typed, reason="gdpr")
    assert search_ids(app, "hello") == set()
    app.sync()
    assert count_indexed_documents(environment) == 0
    app.restore("t", typed)
    app.sync()
    assert search_ids(app, "hello") == before != set()
    assert count_indexed_documents(environment) == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("mesage", 1, "gdpr"), "no surface 'mesage'"),
        (("message", "x", "gdpr"), "'x' is not of its column's type"),
        (("message", None, "gdpr"), "key must be text"),
        (("message", "\0", "gdpr"), "no NUL"),
        (("message", 1, "spite"), "must be deleted, redacted, gdpr or moderated"),
    ],
)
def test_invalid_erasure_reports_its_cause_and_changes_nothing(app, arguments, cause):
    with pytest.raises(BadRequest, match=cause):
        app.erase(*arguments[:2], reason=arguments[2])
    with pytest.raises(BadRequest, match="has no filter 'nope'"):
        app.erase_where("message", "nope", 1, reason="gdpr")
    assert app.erasures() == []


def test_erase_requires_a_grant_and_preserves_lastval(environment, app, create_role):
    name, url = create_role(
        "GRANT INSERT ON messages TO {role}; GRANT ALL ON messages_id_seq TO {role}"
    )
    erase = "SELECT sightline.erase('message', '9', 'gdpr'), sightline.restore('message', '9')"
    with psycopg.connect(url, autocommit=True) as connection:
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            connection.execute(erase)
        app.install(grant=name)
        connection.execute(
            "SELECT setval('messages_id_seq', 500); INSERT INTO messages DEFAULT VALUES"
        )
        assert connection.execute(erase).fetchall() == [(1, 1)]
        assert connection.execute("SELECT lastval()").fetchall() == [(501,)]
        for forbidden in (
            "TABLE sightline.erasure",
            "SELECT sightline.lift_rules('{}', false, 'message', NULL, '1')",
        ):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                connection.execute(forbidden)
    with pytest.raises(BadConfig, match="no role 'nobody'"):
        app.install(grant="nobody")


def test_erasure_applies_to_retired_and_building_versions(environment, app):
    environment.insert_messages("hello", count=3)
    app.rebuild()
    app.rebuild(wait=False)
    environment.execute("UPDATE sightline.job SET run_after = 'infinity'")
    environment.execute("UPDATE messages SET body = 'hello there'")
    with app.worker():
        wait_until(
            lambda: (
                [count_indexed_documents(environment, role) for role in ("serving", "building")]
                == [3, 3]
            )
        )
        environment.execute(
            "DELETE FROM messages WHERE id = 1; SELECT sightline.erase('message', '2', 'gdpr')"
        )
        wait_until(lambda: [e.completed_at is not None for e in app.erasures()] == [True, True])
        assert [
            count_indexed_documents(environment, role)
            for role in ("serving", "building", "retired")
        ] == [1, 1, 1]


def test_erasure_is_incomplete_while_the_engine_has_the_document(environment, monkeypatch):
    environment.insert_messages("hello")
    app = environment.create_synced_app(upkeep=Upkeep(erasure_seconds=0.001))
    app.erase("message", 1, reason="gdpr")
    with monkeypatch.context() as patch, pytest.raises(SyncFailed, match="erasures keep failing"):
        patch.setattr(TantivyWriter, "delete", lambda self, keys: None)
        app.finish_erasures()
    assert app.status().alerts == ["erasures past their deadline: 1"]
    status = app.sync()
    assert (status.alerts, status.erasures.late, count_indexed_documents(environment)) == ([], 1, 0)


def test_broken_source_does_not_block_an_erasure(environment, app):
    environment.insert_messages("hello")
    app.sync()
    environment.execute("ALTER TABLE messages RENAME body TO text")
    app.erase("message", 1, reason="gdpr")
    app.finish_erasures()
    assert count_indexed_documents(environment) == 0


@pytest.mark.parametrize(
    "removal",
    [
        "SELECT sightline.erase('message', '1', 'gdpr')",
        "DELETE FROM messages WHERE id = 1",
        "UPDATE messages SET body = 'hello' WHERE id = 1",
    ],
)
def test_scrub_removes_every_occurrence_of_a_word(environment, app, removal):
    word = "квоккащъюфжэ"
    environment.insert_messages(f"hello {word}")
    remaining_keys = environment.insert_messages("hello")
    app.rebuild()
    assert find_word_occurrences(environment, word)
    assert word in read_indexed_terms(environment)
    environment.execute(removal)
    app.scrub()
    assert find_word_occurrences(environment, word) == []
    assert word[:6] not in read_indexed_terms(environment)
    assert remaining_keys <= search_ids(app, "hello")
    assert all(entry.scrubbed_at for entry in app.erasures())


def read_indexed_terms(environment):
    """Return every term of the text fields, including those of deleted documents."""
    return " ".join(
        term
        for path in environment.index_directory.glob("*.index")
        for field in ("body", "dictionary")
        for term, _ in tantivy.Index.open(str(path)).searcher().terms_with_prefix(field, "")
    )


def test_worker_scrubs_automatically_only_after_gdpr_or_redacted_erasure(environment, monkeypatch):
    monkeypatch.setattr("sightline.indexing.worker._MAINTENANCE_INTERVAL", 0.05)
    environment.insert_messages("quokka")
    environment.insert_messages("wombat")
    app = environment.create_synced_app()
    app.erase("message", 2, reason="moderated")
    environment.execute("UPDATE sightline.erasure SET requested_at = now() - interval '30 hours'")
    app.erase("message", 1, reason="redacted")
    with app.worker():
        wait_until(lambda: app.erasures(only_open=True) == [])
        assert app.status().surfaces[0].version == 1
        environment.execute(
            "UPDATE sightline.erasure SET requested_at = now() - interval '13h' WHERE key = '1'"
        )
        wait_until(lambda: all(entry.scrubbed_at for entry in app.erasures()))
    assert "quokka" not in read_indexed_terms(environment)
    assert app.status().surfaces[0].version == 2


def test_pruning_the_ledger_restores_no_document(environment, monkeypatch):
    monkeypatch.setattr("sightline.indexing.worker._MAINTENANCE_INTERVAL", 0.05)
    environment.insert_messages("hello", count=2)
    environment.insert_messages("hello", channel=2)
    app = environment.create_synced_app(upkeep=Upkeep(ledger_days=0))
    for key, reason in enumerate(["moderated", "gdpr", "moderated"], 1):
        app.erase("message", key, reason=reason)
    environment.execute(
        "DELETE FROM messages WHERE id = 1; UPDATE channels SET deleted_at = now() WHERE id = 2"
    )
    with app.worker():
        wait_until(lambda: list_ledger_entries(app) == [("message", "2", "gdpr", True)])
    environment.execute("INSERT INTO messages (id, body) VALUES (1, 'hello')")
    environment.execute("UPDATE channels SET deleted_at = NULL")
    app.sync()
    assert search_ids(app, "hello") == set()


def test_erase_with_is_validated(environment):
    for erase_with, cause in [
        ({"chanel": "channel_id"}, "no surface 'chanel'"),
        ({"message": "x"}, "no column 'x'"),
    ]:
        with pytest.raises(BadConfig, match=cause):
            environment.create_app(replace(MESSAGE, erase_with=erase_with)).install()


def test_erase_restore_and_erasures_commands(environment):
    environment.insert_messages("hello", count=2)
    environment.insert_messages("hello", channel=2)
    environment.configure_app().install()
    assert (
        environment.run_cli("erase", "message", "1", "--reason", "gdpr").stdout
        == "Documents erased: 1.\n"
    )
    assert (
        "erased: 1"
        in environment.run_cli(
            "erase", "message", "--filter=channelIds=2", "--reason=deleted"
        ).stdout
    )
    assert (
        "either a key or --filter"
        in environment.run_cli("erase", "message", "--reason", "gdpr").stderr
    )
    entries = json.loads(environment.run_cli("erasures", "--scrub", "--json").stdout)["erasures"]
    assert [(e["key"], e["filter"], e["value"], bool(e["scrubbedAt"])) for e in entries] == [
        ("3", None, None, True),
        (None, "channelIds", "2", True),
        ("1", None, None, True),
    ]
    assert environment.run_cli("restore", "message", "3").stdout == "Documents restored: 1.\n"
    assert count_indexed_documents(environment) == 2
    assert (
        "restored: 0" in environment.run_cli("restore", "message", "1", "--reason=moderated").stdout
    )
    environment.insert_messages("hello", channel=2)
    environment.execute("UPDATE messages SET created_at = '2001-01-01'")
    assert "restored: " in environment.run_cli("restore", "message", "--filter=channelIds=2").stdout
    assert count_indexed_documents(environment) == 3
    assert "channelIds='2'  restored  from deleted" in environment.run_cli("erasures").stdout


@pytest.fixture
def cascading_app(environment):
    """An app in which erasures cascade from channels to messages, and from those to replies."""
    environment.execute(
        "ALTER TABLE channels ADD body text DEFAULT 'hello';"
        "CREATE TABLE replies (id int PRIMARY KEY, body text DEFAULT 'hello', message_id int)"
    )
    return environment.create_synced_app(
        declare_table("channels", filters={"ids": "id"}),
        declare_message(erase_with={"channels": "channel_id"}),
        declare_table("replies", erase_with={"message": "message_id"}),
    )


def test_second_erasure_cascades_with_its_own_reason(environment, cascading_app):
    environment.insert_messages("hello")
    cascading_app.erase("channels", 1, reason="moderated")
    environment.execute("INSERT INTO replies (id, message_id) VALUES (7, 1)")
    assert cascading_app.erase("channels", 1, reason="gdpr") == 3
    cascading_app.sync()
    assert search_ids(cascading_app, "hello", types="replies") == set()
    assert [
        entry[:2] for entry in sorted(e[:3] for e in cascading_app.erasures() if e.reason == "gdpr")
    ] == [
        ("channels", "1"),
        ("message", "1"),
        ("replies", "7"),
    ]


@pytest.mark.parametrize("channel", [1, 2, 99])
def test_dependent_surface_with_no_matching_row_requests_one_scrub(
    environment, cascading_app, channel
):
    environment.insert_messages("hello", count=3)
    cascading_app.erase_where("channels", "ids", channel, reason="gdpr")
    assert [entry.key for entry in cascading_app.erasures(surface="replies")] == [None]


def test_longest_indexable_key_can_be_erased(environment):
    key = random.Random(1).randbytes(1000).hex()
    environment.execute("CREATE TABLE t (id text PRIMARY KEY, body text)")
    environment.execute("INSERT INTO t VALUES (%s, 'hello')", key)
    app = environment.create_synced_app(declare_table("t"))
    assert (search_ids(app, "hello"), app.erase("t", key, reason="gdpr")) == ({key}, 1)
    assert (search_ids(app, "hello"), app.restore("t", key)) == (set(), 1)


def test_changing_the_key_column_cannot_restore_an_erased_document(environment):
    environment.execute("CREATE TABLE t (id int PRIMARY KEY, n int UNIQUE, body text)")
    environment.execute("INSERT INTO t VALUES (1, 2, 'hello')")
    environment.create_synced_app(declare_table("t")).erase("t", 1, reason="gdpr")
    with pytest.raises(BadConfig, match="erased documents would be found again"):
        environment.create_app(declare_table("t", key="n")).sync()
    environment.execute("ALTER TABLE t RENAME id TO renamed")
    assert search_ids(environment.create_synced_app(declare_table("t")), "hello") == set()


def test_erase_where_covers_rows_that_the_source_filters_out(environment, app):
    (
        environment.insert_messages("hello", author=2),
        environment.insert_messages("hello", channel=2, author=2),
    )
    remaining_keys = environment.insert_messages("hello", channel=2)
    environment.execute("UPDATE channels SET deleted_at = now() WHERE id = 2")
    assert app.erase_where("message", "fromUserIds", 2, reason="gdpr") == 2
    environment.execute("UPDATE channels SET deleted_at = NULL")
    app.sync()
    assert search_ids(app, "hello") == remaining_keys
