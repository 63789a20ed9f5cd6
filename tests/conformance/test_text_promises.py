"""The promises that every text engine keeps, on real servers.

The queries use only whole, distinct words, which all engines match alike.
"""

import json
import random
from datetime import UTC, datetime, timedelta

import pytest

from sightline.content.source_text import PlainText
from sightline.engines.protocols import (
    FilterCondition,
    Filters,
    Scope,
    TextDocument,
    TextQuery,
    build_index_schema,
)
from sightline.errors import IndexUnavailable, SyncFailed
from tests.support.chat import ANA, CHAT_SCHEMA, declare_message, declare_table
from tests.support.indexes import (
    count_indexed_documents,
    fetch_candidate_keys,
    list_indexed_keys,
    open_text_index,
)
from tests.support.polling import wait_until
from tests.support.search import get_ids, search_all_ids, search_ids
from tests.support.tcp_proxy import TcpProxy
from tests.support.text_documents import build_boolean_query

# Each value equals another after some engine's normalization, or is special in its query syntax.
EDGE_CASE_VALUES = [
    *("", "a", "A", " a", "a ", "a b", "a  b", "a\tb", "a\nb", "\u00e9", "e\u0301", "e", "ａ"),
    *("ß", "ss", "1", "01", "1.0", "1e0", "9007199254740992", "9007199254740993", "true", "null"),
    *(
        "NULL",
        '"',
        "'",
        "\\",
        'a" OR b',
        "a,b",
        "[a]",
        "{a}",
        "*",
        "%",
        "_",
        "-",
        "a/b",
        "..",
        "🚀",
    ),
    *("x" * 600 + "1", "x" * 600 + "2"),
]
TIMESTAMPS = [
    *("9999-01-01 00:00:00.000001Z", "9999-01-01Z", "2026-07-16 00:00:00.000001Z", "2026-07-16Z"),
    *("1970-01-01Z", "1969-12-31 23:59:59.999999Z", "0001-01-02Z"),
]
_rng = random.Random(1)
RANDOM_ROWS = [
    {
        "body": " ".join(_rng.choices(["oak", "elm", "ash", "yew", "fir"], k=_rng.randint(1, 6))),
        "owner": _rng.choice(["random 1", "random 2", "random 3"]),
        "at": _rng.choice([None, "2001-01-01Z", "2002-01-01Z", "2003-01-01Z"]),
    }
    for _ in range(300)
]
# The rows of the read-only tests. Each list has its own scopes, and ids that end in the position.
DATASETS = {
    "scopes": [{"owner": owner} for owner in ("ana", "ben", "cy", None)],
    "paths": [
        {"teams": [-1, -2], "owner": "-9"},
        {"teams": [-2, -3], "owner": "-1"},
        {"teams": [], "owner": "-2"},
        {},
        {"teams": [-9, None], "owner": "-3"},
    ],
    "values": [{"owner": value, "kind": value} for value in EDGE_CASE_VALUES],
    "many_scopes": [{"teams": [n * 1000]} for n in range(1, 121)],
    "filters": [
        {"owner": "filters", "kind": kind, "size": size}
        for kind, size in [("a", 1), ("b", 1), ("a", 2), (None, 2)]
    ],
    "times": [{"owner": "times", "at": at} for at in [*TIMESTAMPS, None]],
    "random": RANDOM_ROWS,
    "hidden": [
        {"owner": "visible", "body": "plazzzz mount"},
        {"owner": "visible", "body": "zebra planet"},
        *(
            {"owner": "hidden", "body": f"pla{a}{b} pl{a}{b}et plant{a}"}
            for a in "abcdefghijklmnopqrstuvwxy"
            for b in "abcdefghijklmnopqrstuvwxy"
        ),
    ],
    "ties": [
        {"owner": "ties", "kind": "blocked" if n else None, "at": "2026-01-01Z"}
        for n in range(10_200)
    ],
}
DATASET_IDS = 100_000


def load_corpus(environment):
    rows = [
        {"id": key, "body": "hello", **row}
        for index, dataset in enumerate(DATASETS.values())
        for key, row in enumerate(dataset, index * DATASET_IDS + 1)
    ]
    environment.execute(
        "CREATE TABLE t (id int PRIMARY KEY, body text, owner text, teams int[], kind text, "
        "size int, at timestamptz);"
        "CREATE TABLE grants (actor text, first int, last int);"
        "INSERT INTO grants VALUES ('-1', -1, -1), ('-2', -3, -2), ('many', 1, 100000)"
    )
    environment.execute(
        "INSERT INTO t SELECT * FROM json_populate_recordset(NULL::t, %s::json)", json.dumps(rows)
    )
    team_query = "SELECT generate_series(first, last) FROM grants WHERE actor = :actor"
    access = {
        "any": [{"owner": "owner"}, {"scope": "teams", "scopes": team_query}],
        "allow": "doc.kind IS DISTINCT FROM 'blocked'",
    }
    filters, operators = {"kind": "kind", "size": "size"}, {"kind": {"filter": "kind"}}
    return [declare_table("t", access=access, time="at", filters=filters, operators=operators)]


def fetch_positions(app, q, owners=(), teams=(), **options):
    """Return the position in its dataset, from 1, of each of the engine's candidates."""
    return [
        int(key) % DATASET_IDS for key in fetch_candidate_keys(app, q, owners, teams, **options)
    ]


def search_positions(app, q, actor, **options):
    return [int(key) % DATASET_IDS for key in search_all_ids(app, q, actor, **options)]


def test_candidates_are_limited_to_scope(corpus):
    assert search_positions(corpus, "hello", "ben") == [2]
    assert sorted(fetch_positions(corpus, "hello", ["ana", "cy", "nobody"])) == [1, 3]
    for q in ("", "-absent"):
        assert fetch_positions(corpus, q, ["ben"], sort="newest") == [2]


def test_array_scopes_and_access_paths_match_independently(corpus):
    assert sorted(search_positions(corpus, "hello", "-1")) == [1, 2]
    assert sorted(search_positions(corpus, "hello", "-2")) == [1, 2, 3]
    assert fetch_positions(corpus, "hello", [], ["-1"]) == [1]
    assert fetch_positions(corpus, "hello", ["-1"], []) == [2]
    assert sorted(fetch_positions(corpus, "hello", ["-3", "-9"], ["-2", "-3"])) == [1, 2, 5]


def test_similar_scope_and_filter_values_are_distinct(corpus):
    for position, value in enumerate(EDGE_CASE_VALUES, 1):
        assert fetch_positions(corpus, "hello", [value]) == [position]
        filters = Filters([FilterCondition("kind", [value])])
        assert fetch_positions(corpus, "hello", EDGE_CASE_VALUES, filters=filters) == [position]


def test_100000_scopes_match_exactly(corpus):
    teams, expected = [str(n) for n in range(1, 100_001)], list(range(100, 0, -1))
    assert fetch_positions(corpus, "hello", [], teams, sort="newest") == expected
    assert search_positions(corpus, "hello", "many", limit=50) == expected


def test_filters_and_negated_filters_restrict_candidates(corpus):
    def fetch_filtered(*conditions):
        filters = Filters([FilterCondition(*condition) for condition in conditions])
        return sorted(fetch_positions(corpus, "hello", ["filters"], filters=filters))

    assert fetch_filtered(("kind", ["a"])) == [1, 3]
    assert fetch_filtered(("kind", ["a", "b"]), ("size", ["1"])) == [1, 2]
    assert fetch_filtered(("kind", [*map(str, range(200)), "a"], True)) == [2, 4]
    assert fetch_filtered(("size", ["3"])) == []
    assert sorted(search_positions(corpus, "hello -kind:b", "filters")) == [1, 3, 4]
    assert search_positions(corpus, "", "filters", filters={"kind": ["a"]}) == [3, 1]


def test_time_range_has_microsecond_precision(corpus):
    assert search_positions(corpus, "hello", "times", sort="newest", limit=1) == list(range(1, 9))
    assert sorted(search_positions(corpus, "hello after:1970 before:2027", "times")) == [3, 4]
    for position, timestamp in enumerate(TIMESTAMPS, 1):
        instant = datetime.fromisoformat(timestamp.replace("Z", "")).replace(tzinfo=UTC)
        time = (instant - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1)
        before, after = (
            sorted(fetch_positions(corpus, "hello", ["times"], filters=filters))
            for filters in (Filters(before=time), Filters(after=time))
        )
        assert (after, before) == (list(range(1, position)), list(range(position + 1, 8)))


@pytest.mark.parametrize("sort", ["relevance", "newest"])
def test_pagination_crosses_large_ties_and_10000_candidates(corpus, sort):
    actual = fetch_positions(corpus, "hello", ["ties"], sort=sort, page_size=5050)
    assert actual == list(range(10_200, 0, -1))


def test_search_passes_10000_rejected_candidates(corpus):
    assert search_positions(corpus, "hello", "ties") == [1]


@pytest.mark.parametrize("sort", ["relevance", "newest"])
def test_page_size_changes_neither_order_nor_matches(corpus, sort):
    rng, owners = random.Random(1), ["random 1", "random 2"]
    for (q, match), is_match in {
        ("oak", "all"): lambda text: "oak" in text,
        ("oak elm", "all"): lambda text: "oak" in text and "elm" in text,
        ("oak -elm", "all"): lambda text: "oak" in text and "elm" not in text,
        ('"oak elm"', "all"): lambda text: "oak elm" in text,
        ('ash -"oak elm"', "all"): lambda text: "ash" in text and "oak elm" not in text,
        ('yew OR "oak ash" fi', "all"): lambda text: (
            ("yew" in text or "oak ash" in text) and "fir" in text
        ),
        ("oak elm fir", "any"): lambda text: "oak" in text or "elm" in text or "fir" in text,
        ('oak "ash yew" elm', "any"): lambda text: "ash yew" in text,
    }.items():
        options = {"sort": sort, "match": match}
        single_page = fetch_positions(corpus, q, owners, **options)
        assert sorted(single_page) == [
            position
            for position, row in enumerate(RANDOM_ROWS, 1)
            if row["owner"] in owners and is_match(row["body"])
        ], q
        page_size = rng.randint(10, 40)
        assert fetch_positions(corpus, q, owners, page_size=page_size, **options) == single_page, q


def test_hidden_documents_do_not_change_what_is_found(corpus, text_engine):
    for q, expected in {"pla": [1, 2], "p": [1, 2], "mount pla": [1]}.items():
        assert sorted(search_positions(corpus, q, "visible")) == expected
    if text_engine != "postgres_fts":  # It has no typos.
        assert search_positions(corpus, "plantt zebra", "visible") == [2]


@pytest.mark.parametrize(
    ("key_type", "keys"),
    [("text", EDGE_CASE_VALUES), ("bigint", [-(2**63), -1, 0, 2**53, 2**53 + 1, 2**63 - 1])],
    ids=["text", "bigint"],
)
def test_edge_case_keys_are_stored_listed_and_deleted(environment, create_app, key_type, keys):
    keys = list(map(str, keys))
    environment.execute(f"CREATE TABLE t (id {key_type} PRIMARY KEY, body text DEFAULT 'hello')")
    environment.execute(f"INSERT INTO t SELECT unnest(%s::{key_type}[])", keys)
    app = create_app(declare_table("t"))
    for sort in ("relevance", "newest"):
        assert sorted(search_all_ids(app, "hello", sort=sort, limit=4)) == sorted(keys)
    environment.execute("DELETE FROM t WHERE id::text = ANY(%s)", keys[::2])
    app.sync()
    with open_text_index(environment) as (engine, index):
        reader = engine.open_reader(index.name, build_index_schema(index.definition))
        reader.refresh(index.commit_sequence)
        assert sorted(list_indexed_keys(reader, 2)) == sorted(keys[1::2])
        receipts = environment.execute("SELECT key, content_hash FROM sightline.receipt")
        assert reader.get_content_hashes(keys) == {
            key: content_hash for key, content_hash in receipts if key in keys[1::2]
        }
        assert reader.get_content_hashes([]) == {}


def test_composite_keys_are_indexed_and_deleted(environment, create_app):
    environment.execute(
        "CREATE TABLE t (a int, b text, body text DEFAULT 'hello', PRIMARY KEY (a, b));"
        "INSERT INTO t VALUES (1, 'x'), (1, 'X'), (2, 'x \"y\"')"
    )
    app = create_app(declare_table("t"))
    environment.execute("DELETE FROM t WHERE b = 'X'")
    app.sync()
    assert sorted(map(json.loads, search_ids(app, "hello"))) == [[1, "x"], [2, 'x "y"']]
    assert count_indexed_documents(environment) == 2


def test_write_between_pages_repeats_and_skips_nothing(environment, create_app):
    inserted_keys = environment.insert_messages("hello", count=30)
    app = create_app()
    for sort in ("relevance", "newest"):
        page = app.search("hello", actor=ANA, sort=sort, limit=20)
        inserted_keys -= set(get_ids(page)[:3])
        environment.execute("DELETE FROM messages WHERE id::text = ANY(%s)", get_ids(page)[:3])
        environment.insert_messages("something else", count=40)
        app.sync()
        second_page = app.search("hello", actor=ANA, sort=sort, limit=20, cursor=page.next_cursor)
        assert sorted(get_ids(page)[3:] + get_ids(second_page)) == sorted(inserted_keys)


def test_group_has_one_result_and_within_returns_the_others(environment, create_app):
    groups = [
        environment.insert_messages("hello", count=12, author=author) for author in range(1, 8)
    ]
    ungrouped_keys = environment.insert_messages("hello", count=2, author=None)
    app = create_app(declare_message(group="author_id"))
    for sort in ("relevance", "newest"):
        keys = search_all_ids(app, "hello", sort=sort, limit=2)
        assert [len(group.intersection(keys)) for group in (*groups, ungrouped_keys)] == [1] * 7 + [
            2
        ]
        assert len(keys) == 9
    anchor_key = min(groups[0])
    assert set(search_all_ids(app, "hello", within=anchor_key)) == groups[0] - {anchor_key}


def test_bm25_pagination_skips_nothing_after_the_anchor_is_edited(environment, create_app):
    for padding in range(6):
        environment.insert_messages("x " * 4 * padding + "oak")
    app = create_app()
    boolean_query = build_boolean_query("oak", natural_language=True)
    query = TextQuery(Scope((["1"],)), boolean_query, Filters())
    with open_text_index(environment) as (engine, index):
        reader = engine.open_reader(index.name, build_index_schema(index.definition))
        reader.refresh(index.commit_sequence)
        first_page = reader.search(query, None, 2)
        assert [candidate.key for candidate in first_page] == ["1", "2"]
        # The edit moves the anchor behind all other matches.
        environment.execute("UPDATE messages SET body = repeat('x ', 99) || 'oak' WHERE id = 2")
        app.sync()
        reader.refresh(0)
        second_page = reader.search(query, first_page[-1].sort_key, 10)
    assert {"5", "6"} <= {candidate.key for candidate in second_page}


def test_update_replaces_terms_and_scope(environment, create_app):
    environment.insert_messages("old words")
    app = create_app()
    environment.execute("UPDATE messages SET body = 'new', channel_id = 2")
    app.sync()
    assert fetch_candidate_keys(app, "new", ["2"]) == ["1"]
    assert (
        fetch_candidate_keys(app, "old", ["1", "2"])
        == fetch_candidate_keys(app, "new", ["1"])
        == []
    )


def test_writes_apply_in_order_and_commit_sequence_is_monotonic(environment, create_app):
    create_app()
    with open_text_index(environment) as (engine, index):
        name, index_schema = index.name, build_index_schema(index.definition)
        writer, reader = (
            engine.open_writer(name, index_schema),
            engine.open_reader(name, index_schema),
        )
        first = writer.commit_sequence
        writer.upsert(build_document("1", "a", 10))
        writer.upsert(build_document("2", "a", 20))
        assert writer.has_uncommitted
        writer.delete(["1", "2", "3"])
        writer.delete([])
        writer.upsert(build_document("2", "b", 21))
        writer.upsert(build_document("3", "b", 30))
        writer.upsert(build_document("3", "b", 2**63 - 1))
        commit_sequence = writer.commit()
        assert (writer.commit_sequence, writer.has_uncommitted) == (commit_sequence, False)
        reader.refresh(commit_sequence)
        assert reader.get_content_hashes(["1", "2", "3"]) == {"2": 21, "3": 2**63 - 1}
        assert first <= commit_sequence <= (last := writer.commit())
        writer.close(optimize=True)
        reopened = engine.open_writer(name, index_schema)
        assert (reopened.commit_sequence, engine.is_index_current(name, last)) == (last, True)
        reopened.close(optimize=False)


def test_two_writers_commit_alternately(environment, create_app, servers, text_engine):
    if not servers.get_settings(text_engine):
        pytest.skip("the engine has no separate server")
    create_app()
    with open_text_index(environment) as (engine, index):
        arguments = index.name, build_index_schema(index.definition)
        writers, sequences = [engine.open_writer(*arguments) for _ in range(2)], []
        for key, writer in enumerate(writers * 2):
            writer.upsert(build_document(str(key), "a", key))
            sequences.append(writer.commit())
        assert sequences == sorted(set(sequences))
        reader = engine.open_reader(*arguments)
        reader.refresh(sequences[-1])
        assert reader.get_content_hashes(list("0123")) == {"0": 0, "1": 1, "2": 2, "3": 3}


def build_document(key, body, content_hash=0):
    return TextDocument(
        key, PlainText([body], "english", None), 2**64 - 1, content_hash, 0, ["1"] * 3
    )


def test_index_older_than_last_commit_is_detected_and_rebuilt(environment, create_app):
    environment.insert_messages("hello")
    app = create_app()
    environment.execute("UPDATE sightline.index SET position = position + 1000000")
    with pytest.raises(IndexUnavailable):
        app.search("hello", actor=ANA)
    app.sync()
    assert search_ids(app, "hello") == {"1"}


def test_erasure_is_verified_against_the_index(environment, create_app):
    environment.insert_messages("secret", count=2)
    app = create_app()
    app.erase("message", "1", reason="gdpr")
    assert (search_ids(app, "secret"), count_indexed_documents(environment)) == ({"2"}, 2)
    app.finish_erasures()
    assert (
        fetch_candidate_keys(app, "secret", ["1"]),
        count_indexed_documents(environment),
    ) == (
        ["2"],
        1,
    )
    assert (len(app.erasures()), app.erasures(only_open=True)) == (1, [])


def test_reconcile_repairs_missing_stale_and_orphaned_documents(
    environment, create_app, monkeypatch
):
    monkeypatch.setattr("sightline.postgres.job_queue.BATCH_SIZE", 7)
    environment.insert_messages("hello", count=20)
    app = create_app()
    assert app.reconcile(full=True) == [("message", 20, 0, 0, 0)]
    with open_text_index(environment) as (engine, index):
        writer = engine.open_writer(index.name, build_index_schema(index.definition))
        writer.delete(["1"])
        for key in ("2", "-7", "900"):
            writer.upsert(build_document(key, "orphan"))
        environment.execute("UPDATE sightline.index SET position = %s", writer.commit())
        writer.close(optimize=True)
    assert app.reconcile(full=True) == [("message", 22, 1, 1, 2)]
    assert (len(search_ids(app, "hello")), count_indexed_documents(environment)) == (20, 20)


def test_missing_index_is_an_error_until_rebuilt(environment, create_app):
    inserted_keys = environment.insert_messages("hello", count=3)
    app = create_app()
    with open_text_index(environment) as (engine, index):
        assert engine.detect_drift(index.name, build_index_schema(index.definition)) == []
        assert engine.get_size_bytes(index.name) > 0
        engine.drop_index(index.name)
        engine.drop_index(index.name)
        assert (engine.is_index_current(index.name, 0), index.name in engine.list_indexes()) == (
            False,
            False,
        )
    with pytest.raises(IndexUnavailable):
        app.search("hello", actor=ANA)
    app.sync()
    assert (search_ids(app, "hello"), count_indexed_documents(environment)) == (inserted_keys, 3)


def test_rollback_serves_the_previous_version_with_later_changes(environment, create_app):
    environment.insert_messages("hello", count=2)
    app = create_app()
    app.rebuild()
    assert (
        count_indexed_documents(environment),
        count_indexed_documents(environment, "retired"),
    ) == (2, 2)
    environment.execute("DELETE FROM messages WHERE id = 1")
    environment.insert_messages("hello")
    app.sync()
    app.rollback("message")
    assert (
        environment.fetch_value("SELECT version FROM sightline.index WHERE role = 'serving'") == 1
    )
    assert sorted(fetch_candidate_keys(app, "hello", ["1"])) == ["2", "3"]


def test_uninstall_drops_every_index(environment, create_app):
    environment.insert_messages("hello")
    app = create_app()
    app.rebuild()
    with (
        open_text_index(environment) as (engine, serving),
        open_text_index(environment, "retired") as (_, retired),
    ):
        index_names = {serving.name, retired.name}
        assert index_names <= set(engine.list_indexes())
        app.uninstall()
        assert not index_names & set(engine.list_indexes())
    assert environment.execute("SELECT relname FROM pg_class WHERE relname LIKE 'sightline%'") == []


def test_two_databases_share_a_server(environment, create_environment, create_app, tmp_path):
    other = create_environment()
    other.index_directory = tmp_path / "other"
    other.execute(CHAT_SCHEMA)
    environment.insert_messages("ours")
    other.insert_messages("theirs", count=2)
    app, other_app = create_app(), create_app(environment=other)
    app.sync()
    assert (search_ids(app, "ours"), fetch_candidate_keys(app, "theirs", ["1"])) == (
        {"1"},
        [],
    )
    app.uninstall()
    assert (search_ids(other_app, "theirs"), count_indexed_documents(other)) == ({"1", "2"}, 2)


def test_engine_outage_does_not_block_other_engines(environment, create_app, servers, text_engine):
    if not (settings := servers.get_settings(text_engine)):
        pytest.skip("the engine has no separate server")
    environment.execute(
        "CREATE TABLE t (id text PRIMARY KEY, body text); INSERT INTO t VALUES ('a', 'hello')"
    )
    environment.insert_messages("hello")
    versions_sql = "SELECT token, state FROM sightline.index ORDER BY id"
    with TcpProxy(settings[text_engine]["url"]) as proxy:
        proxied_settings = {text_engine: settings[text_engine] | {"url": proxy.url}}
        app = create_app(
            declare_message(),
            declare_table("t", engine={"text": "embedded"}),
            settings=proxied_settings,
        )
        before = environment.execute(versions_sql)
        with proxy.simulate_outage():
            page = app.search("hello", actor=ANA)
            assert (get_ids(page), page.degraded) == (["a"], ["message"])
            with pytest.raises(IndexUnavailable):
                app.search("hello", actor=ANA, types="message")
            assert app.check().ok
            environment.insert_messages("hello")
            environment.execute("INSERT INTO t VALUES ('b', 'hello')")
            with app.worker():
                wait_until(lambda: search_ids(app, "hello") == {"a", "b"})
            with pytest.raises(SyncFailed, match=r"surface\.message"):
                app.sync()
            assert len(app.status().surfaces) == 2
        app.sync()
        assert search_ids(app, "hello") == {"1", "2", "a", "b"}
        assert (app.quarantine(), environment.execute(versions_sql)) == ([], before)
        app.uninstall()
