"""Behavior specific to postgres_fts. tests/conformance covers what all engines share."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from sightline import Limits, Watch
from sightline.analysis.fields import analyze_field, list_accent_terms
from sightline.analysis.markers import list_title_markers
from sightline.analysis.word_parts import list_text_parts
from sightline.config.engines import Engine
from sightline.content.source_text import PlainText
from sightline.engines.postgres_fts.reader import PostgresFtsReader
from sightline.engines.postgres_fts.writer import PostgresFtsWriter
from sightline.engines.protocols import Filters, Scope, TextDocument, TextQuery, build_index_schema
from sightline.engines.scoring import BM25_K1
from sightline.errors import BadConfig, IndexUnavailable
from tests.support.chat import ANA, MESSAGE, declare_message, declare_table
from tests.support.indexes import count_indexed_documents, open_text_index
from tests.support.polling import wait_until
from tests.support.search import search_all_ids, search_ids
from tests.support.servers.pgbouncer import PGBOUNCER
from tests.support.text_documents import build_boolean_query

FTS_SETTINGS = {"engine": Engine(text="postgres_fts"), "limits": Limits(search_seconds=60)}
COUNT_TRIGGER_ENTRIES = "SELECT count(*) FROM sightline.fts_fresh"
SAMPLE_WORDS = """
    Inés ＩＮＥＳ Łódź الدَّرْس أسئلة git.example.org/acme max_pool_size BUG-412 getUserId
    python3 wi-fi don’t don't C++ C# 1++ 👍🏽 🚀 🇫🇷 北京的会议 カタカナ 회의를 สวัสดี हिन्दी
    Straße ΟΔΟΣ Ёлка İstanbul HTTPServer URLs a1b2c3 a-b-2 \\ ' <-> :* !x “quoted” — 3.14
    e\u0301 œuvre
"""


def declare_trigger_table(name="messages", **fields):
    if name == "messages":
        fields = {"access": MESSAGE.access, "time": "created_at"} | fields
    return declare_table(name, freshness="sync_on_write", **fields)


def declare_trigger_source(source, **fields):
    return declare_trigger_table(
        table=None, source=source, key="id", watch=[Watch(table="messages", column="id")], **fields
    )


@pytest.fixture
def app(environment):
    return environment.create_synced_app(declare_trigger_table(), **FTS_SETTINGS)


def test_write_is_searchable_at_commit_without_a_worker(environment, app):
    with environment.connect() as connection:
        connection.execute("INSERT INTO messages (body) VALUES ('mounted disks'), ('old words')")
        assert connection.execute("SELECT lastval()").fetchone() == (2,)
        assert search_ids(app, "mounting") == set()
    assert search_ids(app, "mounting") == {"1"}
    for maybe_sync in (app.sync, lambda: None):
        maybe_sync()
        environment.execute("UPDATE messages SET body = 'older words' WHERE id = 2")
        environment.execute("UPDATE messages SET body = 'new words' WHERE id = 2")
        assert (search_all_ids(app, "words"), search_ids(app, "old"), search_ids(app, "new")) == (
            ["2"],
            set(),
            {"2"},
        )
    environment.execute("UPDATE messages SET channel_id = 3, id = 7 WHERE id = 1")
    assert (search_ids(app, "disk"), search_ids(app, "disk", actor="2")) == (set(), {"7"})
    entry_count = environment.fetch_value(COUNT_TRIGGER_ENTRIES)
    environment.execute("UPDATE messages SET likes = 1")
    assert environment.fetch_value(COUNT_TRIGGER_ENTRIES) == entry_count
    environment.execute("TRUNCATE messages")
    assert search_ids(app, "words") == set()
    app.sync()
    assert (
        environment.fetch_value(COUNT_TRIGGER_ENTRIES),
        count_indexed_documents(environment),
    ) == (0, 0)


def test_trigger_and_worker_write_the_same_ranges_positions_and_boost(environment):
    environment.execute(
        "CREATE TABLE t (id int PRIMARY KEY, body text, sizes int[], ratio real, day date)"
    )
    fields = {"filters": {"sizes": "sizes", "day": "day"}, "boost": "ratio"}
    sorts = {"first": ["day", "-ratio"], "text": "body"}
    app = environment.create_synced_app(
        declare_trigger_table("t", sorts=sorts, **fields), **FTS_SETTINGS
    )
    environment.execute(
        "INSERT INTO t VALUES (1, 'é', '{2,NULL,-3}', 0.1, '0044-03-15 BC'), "
        "(2, NULL, NULL, NULL, NULL), (3, '', '{}', -1, 'infinity')"
    )
    sql = "SELECT range_values, positions, boost FROM sightline.{} ORDER BY key"
    trigger_entries = environment.execute(sql.format("fts_fresh"))
    app.sync()
    name = environment.fetch_value("SELECT name FROM sightline.fts_index")
    assert environment.execute(sql.format(f"{name}_fts")) == trigger_entries
    assert [entry[0] for entry in trigger_entries] == ["0044-03-15 BC;2,-3", ";", "infinity;"]


def test_worker_stems_a_trigger_entry_in_a_language_unsupported_by_postgres(environment):
    app = environment.create_synced_app(declare_trigger_table(language="pl"), **FTS_SETTINGS)
    environment.execute("INSERT INTO messages (body) VALUES ('Nie mam kota'), ('Łódź')")
    assert [search_ids(app, q) for q in ("kota", "łódź", "koty")] == [{"1"}, {"2"}, set()]
    app.sync()
    assert [search_ids(app, q) for q in ("kota", "łódź", "koty")] == [{"1"}, {"2"}, {"1"}]


def test_trigger_and_worker_write_the_same_entry(environment):
    environment.execute(
        "CREATE TABLE t (a int, kind text, title text, body text, tags text[], teams int[], "
        "changed text, at date, PRIMARY KEY (a, kind))"
    )
    access = {"scope": "teams", "scopes": "SELECT 1"}
    fields = {"title": "title", "text": ["body", "tags"], "exact": ["tags"], "time": "at"}
    fields |= {"language_column": "changed", "group": "a", "filters": {"tags": "tags"}}
    app = environment.create_synced_app(
        declare_trigger_table("t", access=access, **fields), **FTS_SETTINGS
    )
    environment.execute(
        "INSERT INTO t VALUES (1, 'x', 'Les élèves', 'mangées don''t', '{a.pdf,Runs}', '{1,NULL}',"
        "'fr-CA', '2026-01-01'), (2, '\"', NULL, 'running', NULL, NULL, 'klingon', NULL),"
        "(3, '', '', 'running getUserId', '{}', '{1,2}', NULL, NULL)"
    )
    # Only the worker writes a title's markers, and accent terms, which add a field to `body`.
    columns = """key, time, tiebreak, text_hash, held,
        length - length(title) + length(translate(title, 'ǂ', '')),
        ARRAY(SELECT lexeme FROM unnest(terms) WHERE lexeme !~ '^(ǂ|NON=)'),
        regexp_replace(title, 'ǂ[^ ]* ', '', 'g'), rtrim(body, chr(10) || ' ')"""
    trigger_entries = environment.execute(f"SELECT {columns} FROM sightline.fts_fresh ORDER BY key")
    app.sync()
    name = environment.fetch_value("SELECT name FROM sightline.fts_index")
    assert (
        environment.execute(f"SELECT {columns} FROM sightline.{name}_fts ORDER BY key")
        == trigger_entries
    )
    assert len(trigger_entries) == 3


def test_worker_and_sql_function_build_equivalent_vectors(environment):
    """A stem's positions only count it, so they may differ."""
    rng = random.Random(2)
    words = [*SAMPLE_WORDS.split(), "run", "runs", "running", "x" * 250, "x" * 260, ""]
    texts = [[" ".join(rng.choices(words, k=rng.randrange(9))) for _ in "tb"] for _ in range(100)]
    environment.execute("CREATE TABLE t (id int PRIMARY KEY, title text, body text)")
    with environment.reuse_connection():
        for key, (title, body) in enumerate(texts):
            environment.execute("INSERT INTO t VALUES (%s, %s, %s)", key, title, body)
    declaration = declare_table("t", title="title", text=["body"])
    environment.create_synced_app(declaration, **FTS_SETTINGS)
    name = environment.fetch_value("SELECT name FROM sightline.fts_index")
    summary_sql = """
        SELECT length, title, body, overflow::text, ARRAY(
            SELECT (lexeme, cardinality(positions), 'A' = ANY(weights),
                    CASE WHEN lexeme !~ '^(ENG|NON)' THEN (positions, weights) END)::text
            FROM unnest(terms))
        FROM {}
    """
    stored_sql = summary_sql.format(f"sightline.{name}_fts WHERE key = %s")
    languages = "'{english,english,none}'"
    expected_sql = summary_sql.format(f"sightline.fts_analyse(%s, %s, {languages}, true)")
    with environment.reuse_connection():
        for key, document in enumerate(texts):
            title, body = document
            indexed_texts = [" ".join([title, *list_title_markers(title)]), body]
            fields = [analyze_field(text, "english") for text in indexed_texts]
            tokens, stem_words = zip(*fields, strict=True)
            tokens = [" ".join(field.split()) for field in tokens]
            if accent_terms := [term for words in stem_words for term in list_accent_terms(words)]:
                tokens, stem_words = [*tokens, ""], [*stem_words, " ".join(accent_terms)]
            expected = environment.execute(expected_sql, tokens, list(stem_words))
            assert environment.execute(stored_sql, str(key)) == expected, document


def test_concurrent_writes_keep_their_order_and_the_statistics(environment, monkeypatch):
    monkeypatch.setattr("sightline.engines.postgres_fts.writer._MAX_QUEUED_CHARACTERS", 2000)
    environment.create_synced_app(declare_table("messages"), **FTS_SETTINGS)
    rng, expected_hashes = random.Random(3), {}
    with open_text_index(environment) as (engine, index):
        index_schema = build_index_schema(index.definition)
        writers = [engine.open_writer(index.name, index_schema) for _ in range(2)]
        for content_hash in range(300):
            key = rng.randrange(20)
            writer = writers[key % 2]
            if rng.random() < 0.2:
                writer.delete([str(key)])
                expected_hashes.pop(str(key), None)
            else:
                text = PlainText(["two words"], "english", None)
                filter_values = ["1"] * index_schema.field_count
                writer.upsert(TextDocument(str(key), text, 0, content_hash, 0, filter_values))
                expected_hashes[str(key)] = content_hash
        assert writers[0].commit() < writers[1].commit()
        reader = engine.open_reader(index.name, index_schema)
        assert reader.get_content_hashes(list(map(str, range(20)))) == expected_hashes
        statistics = environment.execute("SELECT documents, words FROM sightline.fts_index")
        assert statistics == [(len(expected_hashes), 2 * len(expected_hashes))]
        writers[1].commit_sequence += 1
        writers[1].delete(["1"])
        with pytest.raises(IndexUnavailable, match="out of date"):
            writers[1].commit()


def test_query_with_no_result_is_searched_again_only_for_prefixes(app, monkeypatch):
    search_ids(app, "oak")
    queries = []
    monkeypatch.setattr(
        PostgresFtsReader, "search", lambda _, query, *page: queries.append(query) or []
    )
    assert (search_ids(app, "dsik"), len(queries)) == (set(), 1)
    assert (search_ids(app, "muont dsik"), len(queries)) == (set(), 3)


def test_score_follows_bm25_for_each_term_frequency(environment):
    counts = [*range(1, 12), 50, 51, 150, 151]
    keys = list(environment.insert_texts([f"{'oak ' * n}{'x ' * (151 - n)}" for n in counts]))
    environment.create_synced_app(declare_message(), **FTS_SETTINGS)
    query = TextQuery(Scope((["1"],)), build_boolean_query("oak", natural_language=True), Filters())
    with open_text_index(environment) as (engine, index):
        reader = engine.open_reader(index.name, build_index_schema(index.definition))
        scores = {key: sort_key.score for key, sort_key, _ in reader.search(query, None, 99)}
    ratios = [
        scores[key] / (n / (n + BM25_K1) * (BM25_K1 + 1))
        for key, n in zip(keys, counts, strict=True)
    ]
    assert ratios == pytest.approx([1] * len(counts), abs=1e-5)


def test_trigger_and_worker_tokenize_identically(environment, app):
    tokens = SAMPLE_WORDS.split()
    if not environment.fetch_value("SELECT to_regcollation('\"und-x-icu\"')"):
        # Without ICU, the C locale lowercases only ASCII.
        tokens = [t for t in tokens if not any(c.isupper() and not c.isascii() for c in t)]
    rng = random.Random(1)
    texts = tokens + [
        "".join(t + rng.choice([" ", ", ", "\n", " ("]) for t in rng.sample(tokens, 4))
        for _ in range(200)
    ]
    split_sql = "SELECT t, s.* FROM unnest(%s::text[]) t, sightline.fts_split(t) s"
    for text, sql_tokens, sql_stem_words in environment.execute(split_sql, texts):
        expected_tokens, expected_stem_words = analyze_field(text, "english")
        assert sql_tokens.split() == expected_tokens.split(), text
        # Only the worker removes proclitics, and joins a compound that has a digit.
        worker_only_words = {*list_text_parts(text, "english"), "bug412", "ab2"}
        sql_words = set(sql_stem_words.split())
        assert sql_words <= set(expected_stem_words.split()) <= sql_words | worker_only_words, text


def test_trigger_and_worker_index_arbitrary_characters(environment, app):
    rng = random.Random(2)
    code_point_ranges = [
        range(1, 128),
        range(0x80, 0x700),
        range(0x700, 0xD800),
        range(0xE000, 0x20000),
    ]
    texts = [
        "".join(
            chr(rng.choice(rng.choice(code_point_ranges))) + rng.choice(["", " "])
            for _ in range(30)
        )
        for _ in range(300)
    ]
    environment.execute("INSERT INTO messages (body) SELECT 'hello ' || unnest(%s::text[])", texts)
    assert (
        len(search_all_ids(app, "hello", limit=50))
        == environment.fetch_value(COUNT_TRIGGER_ENTRIES)
        == 300
    )
    app.sync()
    for key, text in enumerate(texts[:40], 1):
        assert str(key) in search_ids(app, " ".join(text.replace("-", " ").split()[:4])), ascii(
            text
        )


def test_text_beyond_tsvector_limits_is_written_and_matched(environment, app):
    # More distinct words than one tsvector holds, and more positions than one lexeme holds.
    filler = " ".join(f"{n:x}q the" for n in range(95_000))
    [long_key] = environment.insert_messages(f"aardvark {filler} the final zeppelin")
    environment.insert_messages("zeppelin " * 200_000)
    environment.insert_messages(f"{'x' * 50_000} a{chr(0x301) * 50_000} {'я' * 3000}")
    for maybe_sync in (lambda: None, app.sync):
        maybe_sync()
        for q in ("aardvark zeppelins", '"the final zeppelin"', "17317q zepp", "zeppelin -absent"):
            assert search_ids(app, q) == {long_key}, q
        assert search_ids(app, '"the zeppelin"') == search_ids(app, "aardvark -17317q") == set()
    name = environment.fetch_value("SELECT name FROM sightline.fts_index")
    assert environment.fetch_value(
        f"SELECT overflow <> '{{}}' FROM sightline.{name}_fts WHERE key = '1'"
    )


def test_row_too_long_for_statement_timeout_is_deferred_to_worker(environment, app):
    with environment.connect(autocommit=True) as connection:
        connection.execute("SET statement_timeout = '10s'")
        connection.execute(
            "INSERT INTO messages (body) VALUES (repeat('hello ', 99999)), ('hello')"
        )
    assert environment.execute("SELECT key FROM sightline.fts_fresh") == [("2",)]
    app.sync()
    assert search_ids(app, "hello") == {"1", "2"}


@pytest.mark.parametrize(
    "earlier_statement", ["UPDATE messages SET body = 'second'", "DELETE FROM messages"]
)
def test_stale_worker_read_does_not_replace_later_write(
    environment, app, monkeypatch, earlier_statement
):
    environment.insert_messages("first")
    environment.execute(earlier_statement)
    commit = PostgresFtsWriter.commit
    observations = []

    def commit_after_later_write(writer):
        if observations:
            return commit(writer)
        environment.execute(
            "SET lock_timeout = '1s'; INSERT INTO messages (id, body) VALUES (1, 'third') "
            "ON CONFLICT (id) DO UPDATE SET body = 'third'"
        )
        commit_sequence = commit(writer)
        observations.append(
            (search_ids(app, "third"), environment.fetch_value(COUNT_TRIGGER_ENTRIES))
        )
        return commit_sequence

    monkeypatch.setattr(PostgresFtsWriter, "commit", commit_after_later_write)
    app.sync()
    assert observations == [({"1"}, 1)]


def test_update_by_application_trigger_supersedes_outer_statement(environment, app):
    environment.execute(
        "CREATE FUNCTION sign() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN "
        "UPDATE messages SET body = body || ' signed' WHERE id = NEW.id; RETURN NULL; END $$;"
        "CREATE TRIGGER sign AFTER INSERT ON messages FOR EACH ROW EXECUTE FUNCTION sign()"
    )
    assert environment.insert_messages("hello", count=2) == search_ids(app, "hello signed")


@pytest.mark.parametrize("isolation", ["READ COMMITTED", "SERIALIZABLE"])
def test_trigger_does_not_restore_erased_key(environment, app, isolation):
    environment.insert_messages("secret")
    app.erase("messages", "1", reason="gdpr")
    app.finish_erasures()
    assert (environment.fetch_value(COUNT_TRIGGER_ENTRIES), app.erasures(only_open=True)) == (0, [])
    environment.execute(
        f"BEGIN ISOLATION LEVEL {isolation}; UPDATE messages SET body = 'secrets'; COMMIT"
    )
    assert (environment.fetch_value(COUNT_TRIGGER_ENTRIES), search_ids(app, "secret")) == (
        isolation == "SERIALIZABLE",
        set(),
    )
    app.sync()
    assert (
        environment.fetch_value(COUNT_TRIGGER_ENTRIES),
        count_indexed_documents(environment),
    ) == (0, 0)


@pytest.mark.parametrize("isolation", ["REPEATABLE READ", "SERIALIZABLE"])
def test_transaction_with_old_snapshot_commits_after_rebuild(environment, app, isolation):
    environment.insert_messages("old", count=2)
    writers = [environment.connect(autocommit=True) for _ in range(2)]
    for connection in writers:
        connection.execute(f"BEGIN ISOLATION LEVEL {isolation}; SELECT 1")
    for connection in writers:
        connection.execute("INSERT INTO messages (body) VALUES ('new')")
    app.sync()
    app.scrub()
    assert environment.fetch_value("SELECT version FROM sightline.index") == 2
    predicate_locks_sql = "SELECT relation::regclass::text FROM pg_locks WHERE mode = 'SIReadLock'"
    assert {name for (name,) in environment.execute(predicate_locks_sql)} <= {
        *("channels", "channels_pkey", "sightline.index", "sightline.index_surface_role_key")
    }
    for key, connection in enumerate(writers, 1):
        connection.execute(f"UPDATE messages SET body = 'new' WHERE id = {key}; COMMIT")
    assert search_ids(app, "new") == {"1", "2", "3", "4"}


@pytest.mark.parametrize("seed", [1])
def test_concurrent_writers_read_their_writes_during_rebuild(environment, app, seed):
    """The writers share rows, so each row has trigger entries from several transactions."""
    row_locks = {key: threading.Lock() for key in range(1, 7)}
    done = threading.Event()

    def write_and_search(number):
        rng, connection, step = random.Random(seed * 10 + number), environment.connect(), 0
        connection.isolation_level = list(psycopg.IsolationLevel)[1 + number % 3]
        while (step := step + 1) < 25 or not done.is_set():
            key, word = rng.choice(list(row_locks)), f"w{number}x{step}y"
            with row_locks[key]:
                if is_delete := rng.random() < 0.2:
                    connection.execute("DELETE FROM messages WHERE id = %s", [key])
                else:
                    connection.execute(
                        "INSERT INTO messages (id, body) VALUES (%s, %s) "
                        "ON CONFLICT (id) DO UPDATE SET body = excluded.body",
                        [key, f"k{key} {word}"],
                    )
                connection.commit()
                assert search_all_ids(app, f'"k{key}"') == [str(key)] * (not is_delete)
                assert is_delete or search_ids(app, f'"{word}"') == {str(key)}

    serving_version_sql = "SELECT version FROM sightline.index WHERE role = 'serving'"
    with app.worker(), ThreadPoolExecutor(3) as threads:
        writers = [threads.submit(write_and_search, number) for number in range(3)]
        try:
            for version in (2, 3):
                app.rebuild(wait=False)
                wait_until(
                    lambda version=version: environment.fetch_value(serving_version_sql) == version
                )
        finally:
            done.set()
        for writer in writers:
            writer.result()
    app.sync()
    assert environment.fetch_value(COUNT_TRIGGER_ENTRIES) == 0
    assert app.reconcile(full=True)[0][2:] == (0, 0, 0)


def test_trigger_applies_source_filter_and_skips_failing_row(environment):
    source = "SELECT m.*, body || ' ' || 10 / likes AS said FROM public.messages m WHERE likes < 5"
    app = environment.create_synced_app(
        declare_trigger_source(
            source.replace("m.*", "id, channel_id, author_id, created_at"), text=["said"]
        ),
        **FTS_SETTINGS,
    )
    for likes in (0, 2, 9):
        environment.execute("INSERT INTO messages (body, likes) VALUES ('hello', %s)", likes)
    assert (environment.fetch_value(COUNT_TRIGGER_ENTRIES), search_ids(app, "hello 5")) == (
        1,
        {"2"},
    )
    environment.execute("UPDATE messages SET likes = 11 - likes WHERE likes > 0")
    assert search_ids(app, "hello") == {"3"}


def test_joined_source_is_indexed_through_the_outbox(environment):
    app = environment.create_synced_app(declare_message(freshness="sync_on_write"), **FTS_SETTINGS)
    inserted_keys = environment.insert_messages("hello")
    assert environment.execute("SELECT layout ->> 'kept_on' FROM sightline.index") == [(None,)]
    assert environment.fetch_value(COUNT_TRIGGER_ENTRIES) == 0
    app.sync()
    assert search_ids(app, "hello") == inserted_keys


def test_trigger_indexes_writes_to_partitions(environment):
    environment.execute(
        "CREATE TABLE t (id int, body text, PRIMARY KEY (id)) PARTITION BY RANGE (id);"
        "CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10)"
    )
    app = environment.create_synced_app(declare_trigger_table("t"), **FTS_SETTINGS)
    environment.execute(
        "CREATE TABLE high (body text, id int NOT NULL);"
        "ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (10) TO (20)"
    )
    app.sync()
    environment.execute(
        "INSERT INTO low VALUES (1, 'hello'); INSERT INTO high VALUES ('hello', 11)"
    )
    environment.execute("UPDATE t SET id = 12 WHERE id = 1")
    assert search_ids(app, "hello") == {"11", "12"}


def test_migration_that_breaks_trigger_fails_no_write(environment, app):
    environment.insert_messages("hello")
    environment.execute("ALTER TABLE messages RENAME body TO said")
    environment.execute(
        "INSERT INTO messages (said) VALUES ('hello'); UPDATE messages SET said = 'hi'"
    )
    assert (
        environment.fetch_value("SELECT count(*) FROM sightline.outbox WHERE change = 'broken'")
        == 2
    )
    fixed_app = environment.create_synced_app(declare_trigger_table(text=["said"]), **FTS_SETTINGS)
    environment.execute("INSERT INTO messages (said) VALUES ('hi')")
    assert search_ids(fixed_app, "hi") == {"1", "2", "3"}


def test_trigger_indexes_every_definition_with_an_active_version(environment, app):
    changed_app = environment.create_app(declare_trigger_table(language="none"), **FTS_SETTINGS)
    changed_app.install()
    assert environment.insert_messages("mounted") == search_ids(app, "mounting")
    assert environment.fetch_value(COUNT_TRIGGER_ENTRIES) == 2
    changed_app.sync()
    environment.insert_messages("mounted")
    assert (
        environment.fetch_value(COUNT_TRIGGER_ENTRIES),
        len(search_ids(changed_app, "mounted")),
    ) == (1, 2)
    changed_app.rollback("messages")
    environment.insert_messages("mounted")
    assert (environment.fetch_value(COUNT_TRIGGER_ENTRIES), len(search_ids(app, "mounting"))) == (
        1,
        3,
    )


@pytest.mark.unmigrated
def test_roles_need_no_additional_privileges(environment, create_role):
    database = environment.fetch_value("SELECT current_database()")
    _, owner = create_role(
        f"GRANT CREATE ON DATABASE {database} TO {{role}}; ALTER TABLE messages OWNER TO {{role}};"
        "GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role}"
    )
    installer = environment.create_app(declare_trigger_table(), url=owner, **FTS_SETTINGS)
    installer.install()
    read_grants = "GRANT USAGE ON SCHEMA sightline TO {role};"
    read_grants += "GRANT SELECT ON ALL TABLES IN SCHEMA public, sightline TO {role};"
    write_grants = "GRANT ALL ON ALL TABLES IN SCHEMA sightline TO {role};"
    write_grants += "GRANT ALL ON ALL SEQUENCES IN SCHEMA sightline TO {role}"
    worker, searcher = (
        environment.create_app(declare_trigger_table(), url=create_role(g)[1], **FTS_SETTINGS)
        for g in (read_grants + write_grants, read_grants)
    )
    worker.sync()
    with psycopg.connect(create_role("GRANT INSERT ON messages TO {role}")[1]) as application:
        application.execute("INSERT INTO messages (body) VALUES ('hello')")
    assert search_ids(searcher, "hello") == {"1"}
    worker.rebuild()
    assert (search_ids(searcher, "hello"), environment.fetch_value(COUNT_TRIGGER_ENTRIES)) == (
        {"1"},
        0,
    )
    installer.uninstall()
    assert environment.fetch_value("SELECT to_regnamespace('sightline')") is None


@pytest.mark.skipif(not PGBOUNCER, reason="PgBouncer is not installed")
def test_search_and_rebuild_work_through_pgbouncer(environment, pgbouncer_url):
    app = environment.create_synced_app(declare_trigger_table(), url=pgbouncer_url, **FTS_SETTINGS)
    inserted_keys = environment.insert_messages("hello", count=3)
    assert search_ids(app, "hello") == inserted_keys
    app.rebuild()
    assert (
        set(search_all_ids(app, "hello", ANA, limit=1)),
        environment.fetch_value(COUNT_TRIGGER_ENTRIES),
    ) == (
        inserted_keys,
        0,
    )


def test_dropped_gin_index_fails_check(environment, app):
    gin_index_sql = (
        "SELECT indexname FROM pg_indexes WHERE tablename ~ '_fts$' AND indexdef ~ 'USING gin'"
    )
    assert app.check().ok
    environment.execute(f"DROP INDEX sightline.{environment.fetch_value(gin_index_sql)}")
    with pytest.raises(BadConfig, match="the GIN index"):
        app.check().raise_errors()


def test_non_utf8_database_is_rejected(create_environment):
    environment = create_environment("template0 ENCODING 'LATIN1'")
    environment.execute(
        "CREATE TABLE t (id int PRIMARY KEY, body text); INSERT INTO t VALUES (1, 'hello')"
    )
    with pytest.raises(BadConfig, match="UTF8"):
        environment.create_synced_app(declare_table("t"), **FTS_SETTINGS)
    assert search_ids(environment.create_synced_app(declare_table("t")), "hello") == {"1"}
