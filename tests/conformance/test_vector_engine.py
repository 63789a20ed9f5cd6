"""The contract of every vector engine, tested against its real server."""

import secrets
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from sightline.config.engines import Engine
from sightline.demo.postgres import find_free_port
from sightline.engines import vector_base
from sightline.engines.protocols import ExcludedPeriod, FilterCondition, KeyCondition
from sightline.errors import IndexUnavailable
from tests.support.chat import CHAT_SCHEMA, declare_message
from tests.support.search import get_ids
from tests.support.servers import VECTOR_ENGINES
from tests.support.vectors import (
    INDEX_NAME,
    INDEX_SCHEMA,
    VectorIndex,
    apply_random_changes,
    assert_exact,
    build_vector_document,
    build_vector_query,
    build_vectors,
    generate_document,
    generate_query,
    generate_vectors,
    list_all_keys,
    open_vector_engine,
    search_brute_force,
)

LONG_VALUE = secrets.token_hex(1000)
EDGE_CASE_VALUES = [
    *("a", "A", " a", "a ", "a b", "", " ", "1", "01", "1.0", "NULL", "true"),
    *("it's", '"', "\\", '\\"', "{a,b}", '["a", 1]', "%", "_", "*", "$in", ":scopes0", "a\nb"),
    *(
        "é",
        "e\u0301",
        "e",
        "日本語",
        "🙂",
        "ß",
        "ss",
        LONG_VALUE,
        f"{LONG_VALUE[:-1]}x",
        "é" * 1000,
    ),
]


@pytest.fixture(params=VECTOR_ENGINES)
def engine(request, servers, tmp_path):
    url = None
    if request.param == "pgvector":
        environment = request.getfixturevalue("pgvector_environment")
        environment.execute("CREATE SCHEMA sightline")
        url = environment.url
    settings = servers.get_settings(request.param)
    with open_vector_engine(request.param, tmp_path, url, settings, search_seconds=60) as engine:
        yield engine
        engine.drop_index(INDEX_NAME)


@pytest.fixture
def index(engine):
    return VectorIndex(engine)


def test_each_document_is_ranked_once_by_its_nearest_window(index):
    index.put(
        build_vector_document("far", 3.0, text_hash=0),
        build_vector_document("near", 2, 0.1, 0.2, text_hash=2**64 - 1),
        build_vector_document("between", 0.5, 1, text_hash=2**63),
    )
    assert index.reader.find_nearest(build_vector_query(), 5) == [
        ("near", 2**64 - 1, pytest.approx(np.cos(0.1), abs=1e-5)),
        ("between", 2**63, pytest.approx(np.cos(0.5), abs=1e-5)),
        ("far", 0, pytest.approx(np.cos(3), abs=1e-5)),
    ]
    assert index.search_keys(count=2) == ["near", "between"]
    assert index.search_keys(count=0) == []


def test_empty_index_has_no_hits_keys_or_hashes(index):
    index.writer.delete(["absent"])
    index.commit()
    assert (index.search_keys(), index.reader.list_keys(None, 5)) == ([], [])
    assert index.reader.get_content_hashes(["absent"]) == index.reader.get_content_hashes([]) == {}


def test_each_access_path_has_its_own_scopes(index):
    index.put(
        build_vector_document("a", 0.1, scope="a"),
        build_vector_document("b", 0.2, scope="b", teams=["a", "c", "c"]),
        build_vector_document("nobody", scope=None, teams=[], kind="a", tags=["a"]),
        build_vector_document("many", 0.3, scope=None, teams=[str(n) for n in range(12)]),
    )
    assert index.search_keys(["a"]) == ["a"]
    assert index.search_keys([], ["a"]) == index.search_keys(["b"], ["a", "c"]) == ["b"]
    assert index.search_keys(["a", "a"], ["c"]) == ["a", "b"]
    assert index.search_keys(["c"], ["b"]) == index.search_keys([""], [""]) == []
    assert [index.search_keys([], [str(n)]) for n in range(12)] == [["many"]] * 12


def test_edge_case_keys_and_values_match_only_themselves(index):
    index.put(
        *(
            build_vector_document(
                value, scope=value, teams=[value, "all"], kind=value, tags=[value]
            )
            for value in EDGE_CASE_VALUES
        )
    )
    for value in EDGE_CASE_VALUES:
        assert index.search_keys([value]) == index.search_keys([], [value]) == [value]
        assert index.search_keys([], ["all"], FilterCondition("kind", [value])) == [value]
        others = index.search_keys([], ["all"], FilterCondition("tags", [value], negated=True))
        assert sorted(others) == sorted(set(EDGE_CASE_VALUES) - {value})
        assert index.reader.get_content_hashes([value]) == {value: 2}
    assert sorted(list_all_keys(index.reader, 1)) == sorted(EDGE_CASE_VALUES)
    index.writer.delete(EDGE_CASE_VALUES[::2])
    index.commit()
    assert sorted(index.reader.get_content_hashes(EDGE_CASE_VALUES)) == sorted(
        EDGE_CASE_VALUES[1::2]
    )


def test_value_filters_and_their_negation(index):
    index.put(
        build_vector_document("x", 0.1, kind="x", tags=["red", "blue"]),
        build_vector_document("y", 0.2, kind="y", tags=["blue"]),
        build_vector_document("bare", 0.3),
        build_vector_document("hidden", scope="b", kind="x"),
    )

    def search_with_conditions(*conditions):
        return index.search_keys(
            ["a"], [], *(FilterCondition(*condition) for condition in conditions)
        )

    assert search_with_conditions(("kind", ["x", "y"])) == ["x", "y"]
    assert search_with_conditions(("tags", ["red"]), ("tags", ["blue"])) == ["x"]
    assert search_with_conditions(("tags", ["red"], True)) == ["y", "bare"]
    assert search_with_conditions(("tags", ["blue"]), ("kind", ["x", "z"], True)) == ["y"]
    assert search_with_conditions(("kind", ["red"])) == search_with_conditions(("kind", [])) == []
    assert search_with_conditions(("kind", [], True)) == ["x", "y", "bare"]
    unused_values = [str(n) for n in range(999)]
    assert search_with_conditions(
        ("tags", [*unused_values, "blue"]), ("kind", [*unused_values, "y"], True)
    ) == ["x"]


def test_key_conditions_and_excluded_periods(index):
    index.put(
        build_vector_document("x", 0.5, 0.1, time=1),
        build_vector_document("y", 0.2, time=5),
        build_vector_document("never", 0.3),
    )
    for keys, negated, expected in [
        (["x", "never", "absent"], False, ["x", "never"]),
        (["x"], True, ["y", "never"]),
        ([], False, []),
        ([], True, ["x", "y", "never"]),
    ]:
        assert index.search_keys(key_conditions=[KeyCondition(keys, negated)]) == expected
    assert {"y", "never"} <= set(index.search_keys(excluded_periods=[ExcludedPeriod(0, 4)]))


@pytest.mark.parametrize("time", [0, -(2**60), 2**60])
def test_time_bounds_are_exclusive_and_omit_documents_with_no_time(index, time):
    index.put(
        *(build_vector_document(str(n), n / 9, time=time + n) for n in range(3)),
        build_vector_document("never", 1),
    )
    assert index.search_keys(before=time + 2) == ["0", "1"]
    assert index.search_keys(after=time) == ["1", "2"]
    assert index.search_keys(after=time, before=time + 2) == ["1"]
    assert (
        index.search_keys(after=time + 1, before=time + 1) == index.search_keys(before=time) == []
    )
    assert index.search_keys() == ["0", "1", "2", "never"]


@pytest.mark.parametrize("content_hash", [2, 2**63 - 1])
def test_upsert_with_fewer_vectors_replaces_all_windows(index, content_hash):
    index.put(build_vector_document("k", 1, 0.5, 0))
    index.put(build_vector_document("k", 2, content_hash=content_hash))
    assert index.reader.find_nearest(build_vector_query(), 5) == [
        ("k", 1, pytest.approx(np.cos(2), abs=1e-5))
    ]
    assert index.reader.get_content_hashes(["k"]) == {"k": content_hash}


def test_upsert_removes_previous_filter_values(index):
    teams = [str(n) for n in range(9)]
    index.put(build_vector_document("k", scope="a", teams=teams, kind="x", tags=["red"], time=5))
    index.put(build_vector_document("k", scope=None, teams=["new"], tags=["blue"]))
    assert index.search_keys(["a"], teams) == index.search_keys([], ["new"], after=0) == []
    negated_conditions = (
        FilterCondition("kind", ["x"], negated=True),
        FilterCondition("tags", ["red"], negated=True),
    )
    assert index.search_keys([], ["new"], *negated_conditions) == ["k"]


@pytest.mark.parametrize("max_buffered_bytes", [0, 2**20])
def test_writes_are_applied_in_order(index, monkeypatch, max_buffered_bytes):
    monkeypatch.setattr(vector_base, "_MAX_BUFFERED_BYTES", max_buffered_bytes)
    index.put(build_vector_document("back"), build_vector_document("gone"))
    index.writer.delete(["back"])
    for key in ("back", "gone", "brief", "twice"):
        index.writer.upsert(build_vector_document(key, 0.1, 0.2, content_hash=3))
    index.writer.delete(["gone", "brief"])
    index.put(build_vector_document("twice", 1, content_hash=4))
    assert index.reader.get_content_hashes(["back", "gone", "brief", "twice"]) == {
        "back": 3,
        "twice": 4,
    }
    assert index.search_keys() == ["back", "twice"]


def test_delete_is_visible_to_every_reader(engine, index):
    index.put(
        build_vector_document("secret", *np.linspace(0, 1, 50)), build_vector_document("other", 2)
    )
    index.writer.delete(["secret", "absent"])
    index.commit()
    for reader in (index.reader, engine.open_reader(INDEX_NAME, INDEX_SCHEMA)):
        assert reader.get_content_hashes(["secret", "other", "other"]) == {"other": 2}
        assert (
            list_all_keys(reader)
            == [neighbor.key for neighbor in reader.find_nearest(build_vector_query(), 9)]
            == ["other"]
        )


def test_close_discards_uncommitted_writes(engine, index):
    index.put(build_vector_document("kept"))
    index.writer.upsert(build_vector_document("lost"))
    index.writer.delete(["kept"])
    index.writer.close(optimize=True)
    engine.open_writer(INDEX_NAME, INDEX_SCHEMA).commit()
    index.reader.refresh()
    assert index.search_keys() == ["kept"]


def test_key_listing_resumes_after_a_deleted_key(index):
    keys = [str(n) for n in range(230)]
    index.put(*(build_vector_document(key, n, n + 0.5) for n, key in enumerate(keys)))
    listed_keys = list_all_keys(index.reader, 50)
    assert sorted(listed_keys) == sorted(keys)
    assert index.reader.list_keys(None, 1000) == listed_keys
    index.writer.delete(listed_keys[:40] + listed_keys[45:200])
    index.commit()
    assert index.reader.list_keys(listed_keys[39], 10) == listed_keys[40:45] + listed_keys[200:205]


def test_indexes_are_created_listed_and_dropped(engine):
    other = INDEX_NAME.replace("test", "other")
    engine.check_server()
    assert (engine.has_index(INDEX_NAME), engine.get_size_bytes(INDEX_NAME)) == (False, 0)
    assert engine.detect_drift(INDEX_NAME, INDEX_SCHEMA) == []
    VectorIndex(engine).put(build_vector_document("k"))
    other_index = VectorIndex(engine, name=other)
    other_index.put(build_vector_document("kept"))
    assert engine.has_index(INDEX_NAME) and engine.get_size_bytes(INDEX_NAME) > 0
    assert {INDEX_NAME, other} <= set(engine.list_indexes())
    assert engine.detect_drift(INDEX_NAME, INDEX_SCHEMA) == []
    recreated_index = VectorIndex(engine)
    assert recreated_index.search_keys() == []
    engine.drop_index(INDEX_NAME)
    engine.drop_index(INDEX_NAME)
    assert not engine.has_index(INDEX_NAME) and INDEX_NAME not in engine.list_indexes()
    with pytest.raises(IndexUnavailable):
        recreated_index.reader.refresh()
        recreated_index.search_keys()
    with pytest.raises(IndexUnavailable):
        recreated_index.put(build_vector_document("k"))
    assert other_index.search_keys() == ["kept"]
    engine.drop_index(other)


def test_wrong_dimensions_are_rejected(index):
    with pytest.raises(IndexUnavailable, match="vectors of 8 dimensions"):
        index.put(build_vector_document("k", vectors=build_vectors(0, dimensions=9)))


@pytest.mark.parametrize("dimensions", [1024, 3072, 4096])
def test_high_dimensional_vectors_with_no_filters(engine, dimensions):
    index_schema = replace(
        INDEX_SCHEMA, scope_is_array=(False,), filter_names=(), dimensions=dimensions
    )
    index, rng = VectorIndex(engine, index_schema), np.random.default_rng(0)
    vectors = generate_vectors(rng, 20, dimensions)
    index.put(
        *(
            build_vector_document(str(n), vectors=vectors[n : n + 2], filter_values=["a"])
            for n in range(0, 20, 2)
        )
    )
    query = build_vector_query(vector=vectors[7])
    query = replace(query, scope=replace(query.scope, access_paths=(["a"],)))
    assert index.reader.find_nearest(query, 2)[0] == ("6", 1, pytest.approx(1, abs=1e-5))
    assert engine.detect_drift(INDEX_NAME, index_schema) == []


@pytest.mark.parametrize("seed", range(2))
def test_small_index_matches_brute_force(index, seed):
    """The index is too small for an approximate search to miss a vector."""
    rng, model = np.random.default_rng(seed), {}
    for _ in range(8):
        apply_random_changes(rng, index.writer, model, keys=30, changes=20)
        index.reader.refresh()
        assert sorted(list_all_keys(index.reader)) == sorted(model)
        assert index.reader.get_content_hashes(model) == {
            k: document.content_hash for k, document in model.items()
        }
        for _ in range(12):
            assert_exact(
                index.reader, model.values(), generate_query(rng), int(rng.integers(1, 20))
            )


def test_larger_index_returns_full_pages_with_high_recall(index):
    rng = np.random.default_rng(2)
    documents = [generate_document(rng, str(n)) for n in range(300)]
    index.put(*documents)
    index.writer.close(optimize=True)
    hit_count = expected_count = 0
    for query in (generate_query(rng) for _ in range(40)):
        exact_keys = [key for key, _, _ in search_brute_force(documents, query, None)]
        found = {neighbor.key for neighbor in index.reader.find_nearest(query, 30)}
        assert len(found) == len(exact_keys[:30]) and found <= set(exact_keys)
        hit_count, expected_count = (
            hit_count + len(found & set(exact_keys[:30])),
            expected_count + len(found),
        )
    assert hit_count >= 0.98 * expected_count > 0


def test_narrow_scope_gets_full_pages_when_nearer_vectors_are_out_of_scope(index):
    out_of_scope = (
        build_vector_document(f"c{n}", *np.linspace(0, 1, 40) + n / 99, scope="b")
        for n in range(50)
    )
    index.put(*out_of_scope, *(build_vector_document(str(n), 2 + n / 50) for n in range(40)))
    assert index.search_keys(count=30) == [str(n) for n in range(30)]
    assert len(index.search_keys(count=41)) == 40


def test_document_with_many_windows_does_not_displace_others(index):
    windows = generate_vectors(np.random.default_rng(0), 1200)
    windows[:, 0] = abs(windows[:, 0])
    index.put(
        build_vector_document("long", vectors=windows),
        *(build_vector_document(str(n), 2 + n / 9) for n in range(5)),
    )
    assert index.search_keys(count=4) == ["long", "0", "1", "2"]
    assert index.reader.get_content_hashes(["long"]) == {"long": 2}
    index.writer.delete(["long"])
    index.commit()
    assert index.search_keys(count=4) == ["0", "1", "2", "3"]


def test_duplicate_vectors_are_all_found(index):
    index.put(*(build_vector_document(str(n), 1) for n in range(600)))
    assert len(index.search_keys(count=30)) == 30
    assert len(set(index.search_keys(count=700))) == 600


@pytest.mark.parametrize("access_path", ["scope", "teams"])
def test_user_with_100_000_scopes(index, access_path):
    def build_scope_fields(scope):
        return {"scope": scope} if access_path == "scope" else {"scope": None, "teams": [scope]}

    scopes = [str(n) for n in range(100_000)]
    indexed_scopes = scopes[::2499]
    index.put(
        *(
            build_vector_document(scope, 0.5 + n / 50, tags=["t"], **build_scope_fields(scope))
            for n, scope in enumerate(indexed_scopes)
        ),
        build_vector_document("hidden", tags=["t"], **build_scope_fields("100000")),
        build_vector_document("untagged", **build_scope_fields("0")),
    )
    access_paths = (scopes, []) if access_path == "scope" else ([], scopes)
    assert (
        index.search_keys(*access_paths, FilterCondition("tags", ["t"]), count=30)
        == indexed_scopes[:30]
    )


def test_concurrent_search_returns_matching_similarity_and_hash(index):
    def build_version(n):
        return [
            build_vector_document(str(k), n / 20, n / 20 + 1, text_hash=n, content_hash=n)
            for k in range(9)
        ]

    def search():
        while not done.is_set():
            index.reader.refresh()
            found = index.reader.find_nearest(build_vector_query(), 20)
            assert len(found) == 9
            for _, n, similarity in found:
                # An engine with no transactions may show either window of a version.
                assert min(abs(np.cos([n / 20, n / 20 + 1]) - similarity)) < 1e-5

    index.put(*build_version(0))
    done = threading.Event()
    with ThreadPoolExecutor(2) as threads:
        searches = [threads.submit(search) for _ in range(2)]
        try:
            for n in range(1, 20):
                index.put(*build_version(n))
        finally:
            done.set()
    for future in searches:
        future.result()


@pytest.mark.parametrize("name", [name for name in VECTOR_ENGINES if name != "embedded"])
def test_unreachable_server_does_not_mean_a_lost_index(name):
    address = f"127.0.0.1:{find_free_port()}"
    settings = {} if name == "pgvector" else {name: {"url": f"http://{address}"}}
    with open_vector_engine(
        name, None, f"postgresql://app:hunter2@{address}/app", settings
    ) as engine:

        def write():
            writer = engine.open_writer(INDEX_NAME, INDEX_SCHEMA)
            writer.delete(["k"])
            writer.commit()

        for call in (
            engine.check_server,
            engine.list_indexes,
            write,
            lambda: engine.has_index(INDEX_NAME),
            lambda: engine.detect_drift(INDEX_NAME, INDEX_SCHEMA),
            lambda: engine.create_index(INDEX_NAME, INDEX_SCHEMA),
            lambda: engine.drop_index(INDEX_NAME),
            lambda: engine.get_size_bytes(INDEX_NAME),
            lambda: engine.open_reader(INDEX_NAME, INDEX_SCHEMA).find_nearest(
                build_vector_query(), 1
            ),
            lambda: engine.open_reader(INDEX_NAME, INDEX_SCHEMA).get_content_hashes(["k"]),
            lambda: engine.open_reader(INDEX_NAME, INDEX_SCHEMA).list_keys(None, 1),
        ):
            with pytest.raises(IndexUnavailable) as raised:
                call()
            assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("name", VECTOR_ENGINES)
def test_search_erasure_scrub_and_uninstall_end_to_end(name, servers, pgvector_environment):
    environment, settings = pgvector_environment, servers.get_settings(name)
    environment.execute(CHAT_SCHEMA)
    [dog], [tax] = (
        environment.insert_messages("my puppy barks all night"),
        environment.insert_messages("file the tax return"),
    )
    environment.insert_messages("a noisy dog", channel=3)
    with open_vector_engine(name, environment.index_directory, environment.url, settings) as engine:
        others = set(engine.list_indexes())
        app = environment.create_synced_app(
            declare_message(index_type="vector"), engine=Engine(vector=name, **settings)
        )
        [first] = set(engine.list_indexes()) - others
        assert get_ids(app.search("a noisy dog", actor="1"))[0] == dog
        app.erase("message", dog, reason="gdpr")
        app.finish_erasures()
        assert engine.open_reader(first, INDEX_SCHEMA).list_keys(None, 9).count(dog) == 0
        app.scrub()
        assert get_ids(app.search("paying the government", actor="1")) == [tax]
        assert (
            len(current_names := set(engine.list_indexes()) - others) == 1
            and first not in current_names
        )
        app.uninstall()
        assert set(engine.list_indexes()) == others
    assert environment.fetch_value("SELECT to_regnamespace('sightline')") is None
