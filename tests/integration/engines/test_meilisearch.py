"""Behavior specific to Meilisearch. tests/conformance covers what all engines share."""

import os
import random
import socket
from contextlib import closing, suppress
from dataclasses import replace
from itertools import count, product
from string import ascii_lowercase

import pytest

from sightline import Engine, Limits
from sightline.config.engines import EngineEndpoint
from sightline.deadline import Deadline
from sightline.embedding.embedder import Embedder
from sightline.engines.meilisearch import batch_writer, client, documents, filtering, text_engine
from sightline.engines.meilisearch.store import PRIMARY_KEY
from sightline.engines.meilisearch.text_engine import MeilisearchTextEngine
from sightline.engines.meilisearch.vector_engine import MeilisearchVectorEngine
from sightline.engines.plan import FilterPlan, Not, ValueFilter
from sightline.engines.protocols import INCONSISTENT_HASH, Scope
from sightline.engines.registry import EngineContext
from sightline.errors import BadConfig, IndexUnavailable, SightlineError
from sightline.postgres import index_versions
from sightline.postgres.database import Database
from tests.support import vectors
from tests.support.chat import ANA, MESSAGE, declare_message, declare_table
from tests.support.indexes import create_embedded_engine, list_indexed_keys
from tests.support.polling import wait_until
from tests.support.search import get_ids, search_all_ids, search_ids
from tests.support.servers import VECTOR_ENGINES
from tests.support.servers.meilisearch import fetch_version, run_server
from tests.support.text_documents import (
    build_chat_schema,
    build_document,
    build_text_query,
    fetch_all_candidates,
)

SCHEMA = build_chat_schema()
_index_numbers = count()


def open_engine(url, database=None, timeout=60, engine_class=MeilisearchTextEngine):
    context = EngineContext(None, database, Limits(search_seconds=timeout, worker_seconds=timeout))
    return closing(engine_class(EngineEndpoint("meilisearch", (url,)), context))


@pytest.fixture
def url(servers):
    return servers.get_settings("meilisearch")["meilisearch"]["url"]


@pytest.fixture
def session(url):
    """A client that changes the server directly, bypassing the adapter."""
    with closing(client.MeilisearchServer(url)) as server:
        yield client.Session(server, Deadline(300))


@pytest.fixture
def engine(url, environment):
    with closing(Database(environment.url, 60)) as database, open_engine(url, database) as engine:
        yield engine


@pytest.fixture
def name(engine):
    """The name of a new, empty text index."""
    engine.create_index(name := f"test_{os.getpid()}n{next(_index_numbers)}", SCHEMA)
    yield name
    engine.drop_index(name)


@pytest.fixture
def create_app(environment, url):
    """A function that installs and syncs surfaces, with the given [engine.meilisearch] settings."""
    apps = []

    def create(*declarations, vector="embedded", **settings):
        engine = Engine(text="meilisearch", vector=vector, meilisearch={"url": url, **settings})
        apps.append(environment.create_synced_app(*declarations, engine=engine))
        return apps[-1]

    yield create
    with suppress(SightlineError):
        apps[-1].uninstall()


@pytest.fixture
def requests(monkeypatch):
    """The path and the body of each request to Meilisearch."""
    requests, send_request = [], client.MeilisearchServer.send_request

    def record_request(server, method, path, deadline, parse, body=None, **options):
        requests.append((path, body))
        return send_request(server, method, path, deadline, parse, body, **options)

    monkeypatch.setattr(client.MeilisearchServer, "send_request", record_request)
    return requests


def list_uids(app, suffix="text"):
    """Return the uid of each index of `app`, oldest first."""
    with app._database.begin_read() as tx:
        return [f"{index.name}_{suffix}" for index in index_versions.list_versions(tx)]


def fill_index(engine, name, texts, scope="1", first_key=0):
    """Index `texts` under consecutive keys, and return a reader."""
    writer = engine.open_writer(name, SCHEMA)
    for key, text in enumerate(texts, first_key):
        writer.upsert(build_document(str(key), text, key % 5, scope))
    commit_sequence = writer.commit()
    writer.close(optimize=True)
    reader = engine.open_reader(name, SCHEMA)
    reader.refresh(commit_sequence)
    return reader


def fetch_keys(reader, query, page_size=1000):
    return [candidate.key for candidate in fetch_all_candidates(reader, query, page_size)]


def list_errors(app):
    return [finding.message for finding in app.check().findings if finding.level == "error"]


def test_random_queries_match_the_embedded_engine(engine, name, tmp_path):
    """The words are too short for typos, and none is a prefix, a stem or a compound of others."""
    rng = random.Random(int(os.environ.get("SIGHTLINE_TEST_SEED", 1)))
    words = "oak elm ash yew fir box gum bay fig nut tea rye the".split()  # noqa: SIM905
    texts = [" ".join(rng.choices(words, k=rng.choice([1, 3, 8, 40]))) for _ in range(120)]
    (embedded := create_embedded_engine(tmp_path)).create_index(name, SCHEMA)
    reader, reference = fill_index(engine, name, texts), fill_index(embedded, name, texts)

    def generate_clause():
        word, other = rng.sample(words, 2)
        forms = [f'"{word} {other}"', f'"{word}"', f'-"{word} {other}"', f"{word}.{other}"]
        return rng.choice([word] * 9 + [f"{word} OR {other}"] * 3 + [f"-{word}", *forms])

    match_count = 0
    for _ in range(60):
        q = " ".join(generate_clause() for _ in range(rng.choice([1, 2, 3, 3, 4, 8, 14])))
        options = rng.choice([{}, {"match": "auto"}, {"match": "any"}, {"natural_language": True}])
        query = build_text_query(q, sort="newest" if rng.random() < 0.3 else "relevance", **options)
        actual = fetch_keys(reader, query, rng.choice([30, 1000]))
        normalize_order = sorted if query.is_ranked else list
        assert normalize_order(actual) == normalize_order(fetch_keys(reference, query)), q
        match_count += len(actual)
    assert match_count > 1000


def test_word_that_meilisearch_ignores_matches_nothing(engine, name):
    reader = fill_index(engine, name, ["hello"])
    for word in ("‼", "⁉", "〰", "*️⃣", "©", "\u0640"):
        assert fetch_keys(reader, build_text_query(word)) == [], word
        assert fetch_keys(reader, build_text_query(f"hello -{word}")) == ["0"], word


@pytest.mark.xfail(strict=True, reason="Meilisearch expands a typo to 150 words, of any scope")
def test_hidden_words_do_not_exhaust_typo_expansions(engine, name):
    word = "z" * 8
    neighbors = {word[:n] + c + word[n + 1 :] for n, c in product(range(1, 8), ascii_lowercase)}
    fill_index(engine, name, [" ".join(neighbors - {word})], scope="2", first_key=1)
    reader = fill_index(engine, name, [f"{word}z hello"])
    assert fetch_keys(reader, build_text_query(f"{word} hello")) == ["0"]


def test_match_that_the_highlighter_lacks_is_returned_and_complete(environment, create_app):
    """Only Meilisearch matches a word that is both a prefix and misspelt."""
    [complete], [partial] = map(environment.insert_messages, ["sunflower oil jar", "oil paint"])
    app = create_app(MESSAGE, declare_table("messages", text=[], chunks={"column": "body"}))
    page = app.search("jar oil sunlfo", actor=ANA, types="message")
    assert {(r.id, r.partial) for r in page.results} == {(complete, False), (partial, True)}
    for surface in ("message", "messages"):
        [result] = app.search("oil sunlfo", actor=ANA, types=surface).results
        assert (result.id, result.partial) == (complete, False)
        assert "</mark> jar" in result.safe_snippet


def test_surfaces_share_one_request_and_fail_separately(environment, create_app, requests, session):
    environment.insert_messages("hello")
    app = create_app(MESSAGE, declare_table("messages"), declare_table("users", text=["name"]))
    app.search("hello", actor=ANA)  # caches the scopes
    requests.clear()
    assert get_ids(app.search("hello", actor=ANA)) == ["1", "1"]
    [(path, body)] = requests
    assert (path, {query["indexUid"] for query in body["queries"]}) == (
        "/multi-search",
        set(list_uids(app)),
    )
    [uid] = [uid for uid in list_uids(app) if "_message_" in uid]
    session.wait_for_tasks(session.delete_index(uid).task_uid)
    page = app.search("hello", actor=ANA)
    assert ([result.resource_type for result in page.results], page.degraded) == (
        ["messages"],
        ["message"],
    )


def test_platform_dictionary_is_published_to_every_index(
    environment, create_app, session, requests
):
    keys = {text: key for key, text in environment.insert_texts(["exam", "pto", "w60"]).items()}
    app = create_app()
    many = [{"from": "many", "to": [f"w{n}" for n in range(k, k + 40)]} for k in (0, 40)]
    app.publish_synonyms([["quiz", "Exam"], ["pto", "paid leave"], *many])
    app.publish_synonyms([["secret", "exam"]], tenant=7)
    app.rebuild()
    native = {"quiz": ["Exam"], "exam": ["quiz"], "pto": ["paid leave"]}
    assert [session.index(uid).get_synonyms() for uid in list_uids(app)] == [native] * 2
    for q, text in {"quiz": "exam", "paid leave": "pto", "many": "w60"}.items():
        assert search_ids(app, q) == {keys[text]}
    requests.clear()
    app.search("quiz", actor=ANA)
    assert {query.get("q") for _, body in requests for query in body["queries"]} - {None} == {
        "quiz"
    }
    app.publish_synonyms([])
    assert (search_ids(app, "quiz"), list_errors(app)) == (set(), [])
    app.rollback_synonyms()
    assert (search_ids(app, "quiz"), list_errors(app)) == ({keys["exam"]}, [])


def test_tenant_dictionary_does_not_change_matches_of_other_tenants(environment, create_app):
    environment.execute(
        "CREATE TABLE t (id int PRIMARY KEY, body text, owner text, tenant int);"
        "INSERT INTO t VALUES (1, 'sunflower', 'a', 2), (2, 'poll then pop', 'b', 2),"
        "(3, 'pop poll', 'b', 2), (4, 'Pop. Poll', 'b', 1)"
    )
    app = create_app(declare_table("t", access={"owner": "owner"}, synonym_tenant="tenant"))
    many = [{"from": word, "to": ["w1", "w2", "w3", "w4"]} for word in ("sun", "flower")]
    app.publish_synonyms([*many, ["quiz", "Pop. Poll"]], tenant=1)
    app.publish_synonyms([["quiz", "pop poll"]], tenant=2)
    for _ in range(2):  # The second searches have cached scopes and synonyms.
        assert search_ids(app, "sun flower", "a") == {"1"}
        assert search_ids(app, "quiz", "b") == {"3", "4"}


def test_publish_that_meilisearch_normalizes_away_is_not_drift(create_app, session):
    app = create_app()
    # To Meilisearch, `#` is a separator, and neither order nor case is a change.
    for alternatives in (["c", "java"], ["c", "c#", "java"], ["Java", "c#"]):
        app.publish_synonyms([{"from": "code", "to": alternatives}])
        assert list_errors(app) == []
        assert session.index(*list_uids(app)).get_synonyms() == {"code": alternatives}


def test_physical_copy_does_not_publish_to_the_original_indexes(environment, create_app, session):
    app = create_app()
    index = session.index(*list_uids(app))
    simulate_restart = "UPDATE sightline.installation SET server_started_at = '2000-01-01Z'"
    environment.execute(simulate_restart)
    app.publish_synonyms([{"from": "quiz", "to": "exam"}])
    environment.execute(f"{simulate_restart}, server_fingerprints = '{{}}'")  # at another address
    with pytest.raises(IndexUnavailable, match="may be a copy"):
        app.publish_synonyms([])
    assert (index.get_synonyms(), app.synonyms().version) == ({"quiz": ["exam"]}, 1)
    app.promote()
    app.publish_synonyms([])
    assert index.get_synonyms() == {}


def test_failed_publish_keeps_the_previous_version(create_app, session, monkeypatch):
    app = create_app(MESSAGE, declare_table("messages"))
    app.publish_synonyms([{"from": "quiz", "to": "exam"}])
    set_synonyms, calls = MeilisearchTextEngine.set_synonyms, count(1)

    def fail_after_second_call(engine, name, dictionary):
        set_synonyms(engine, name, dictionary)
        if next(calls) == 2:
            raise IndexUnavailable("the wait for the task timed out.")

    monkeypatch.setattr(MeilisearchTextEngine, "set_synonyms", fail_after_second_call)
    with pytest.raises(IndexUnavailable):
        app.publish_synonyms([["quiz", "test"]])
    assert (app.synonyms().version, app.synonyms().failure) == (
        1,
        "the wait for the task timed out.",
    )
    assert [session.index(uid).get_synonyms() for uid in list_uids(app)] == [{"quiz": ["exam"]}] * 2


@pytest.mark.parametrize("text", ["Well, well: stop it", "Łódź 明天在北京开会"])
def test_rebuild_validates_text_that_is_tokenized_differently(environment, create_app, text):
    environment.insert_messages(text)
    create_app().rebuild()
    assert environment.execute("SELECT version FROM sightline.index WHERE role = 'serving'") == [
        (2,)
    ]


def test_settings_drift_fails_check_and_startup(environment, create_app, session):
    inserted_keys = environment.insert_messages("hello")
    app = create_app()
    index = session.index(*list_uids(app))
    changes = {
        "synonyms": {"a": ["b"]},
        "pagination": {"maxTotalHits": 1000},
        "rankingRules": index.get_settings()["rankingRules"][::-1],
        "typoTolerance": {"disableOnWords": ["hello"]},
    }
    if "localizedAttributes" in index.get_settings():  # since v1.10
        changes["localizedAttributes"] = [{"attributePatterns": ["*"], "locales": ["deu"]}]
    session.wait_for_tasks(index.update_settings(changes).task_uid)
    assert sorted(message.split()[0] for message in list_errors(app)) == sorted(changes)
    with pytest.raises(BadConfig, match="has been changed"), app.worker():
        pass
    app.publish_synonyms([])
    assert len(list_errors(app)) == len(changes) - 1
    session.wait_for_tasks(session.delete_index(index.uid).task_uid)
    app.sync()
    assert search_ids(app, "hello") == inserted_keys


def test_ranking_and_typo_overrides_apply_after_a_rebuild(environment, create_app):
    environment.insert_texts(["x x x x team mount", "taem x x x x mount"])
    assert search_all_ids(create_app(), "team mount") == ["1"]
    typos = {"one_typo": 4, "two_typos": 7, "disable_on_words": ["muont"]}
    app = create_app(typo_tolerance=typos, ranking_rules=["words", "sort"])
    assert (search_all_ids(app, "team mount"), list_errors(app)) == (["2", "1"], [])
    assert search_all_ids(app, "muont team") == []


def test_result_that_lacks_a_word_is_partial_with_no_ranking_rules(environment, create_app):
    environment.insert_texts(["oak elm yew", "oak"])
    page = create_app(ranking_rules=[]).search("oak elm yew", actor=ANA)
    assert [(result.id, result.partial) for result in page.results] == [("1", False), ("2", True)]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ranking_rules": ["word"]}, r"engine\.meilisearch\.ranking_rules cannot be 'word'"),
        ({"typo_tolerance": {"one_typo": 10}}, "one_typo is 10, but must not exceed two_typos"),
        ({"typo_tolerance": {"disable_on_words": ["É"]}}, "disable_on_words"),
    ],
)
def test_invalid_override_is_rejected(settings, message):
    with pytest.raises(BadConfig, match=message):
        Engine(meilisearch={"url": "http://unused", **settings})


def test_index_of_the_release_is_rebuilt_without_embedding_again(
    environment, create_app, session, url, monkeypatch
):
    [dog], _ = map(environment.insert_messages, ["my puppy barks", "file the tax return"])
    has_vectors = fetch_version(url) >= (1, 13)
    app = create_app(
        declare_message(index_type="both"), vector="meilisearch" if has_vectors else "embedded"
    )
    old_uids = list_uids(app) + list_uids(app, "vectors") * has_vectors
    environment.execute("UPDATE sightline.index SET layout = layout - 'match_settings'")
    for uid in old_uids:
        session.delete_index(uid)
        index = session.index(uid)
        index.add_documents([{"id": "position", "position": 10**6}], primary_key="id")
        settings = {"filterableAttributes": ["held", "posting"], "rankingRules": ["sort"]}
        session.wait_for_tasks(index.update_settings(settings).task_uid)
    with monkeypatch.context() as patch:
        patch.setattr(
            Embedder, "embed_documents", lambda *_, **__: pytest.fail("it embedded again")
        )
        assert list_errors(app) == []
        app.install()
        assert len(list_uids(app)) == 1  # A second version would be backfilled too.
        app.sync()
    for q in ("puppy", "a noisy dog"):
        page = app.search(q, actor=ANA)
        assert (get_ids(page)[0], page.degraded) == (dog, [])
    assert not {index["uid"] for index in session.get_raw_indexes({"limit": 999})["results"]} & set(
        old_uids
    )


def test_no_filter_expression_has_many_values():
    """From v1.47.0 to v1.48.2, the server's memory grows with the square of their number."""
    values = list(map(str, range(30_000)))
    nodes = [ValueFilter(1, values[:1000]), Not(ValueFilter(1, values[:1000]))]
    filters = filtering.translate_plan(FilterPlan(Scope((values,)), nodes))
    items = [item for conditions in filters for item in conditions]
    expressions = [e for item in items for e in ([item] if isinstance(item, str) else item)]
    assert (len(filters), max(e.count(",") + 1 for e in expressions)) == (2, 50)


def test_key_limited_to_sightline_indexes_is_sufficient(environment, session, url, monkeypatch):
    actions = ["search", "documents.*", "indexes.*", "settings.*", "tasks.get", "stats.get"]
    key = session.create_key({"actions": actions, "indexes": ["sightline_*"], "expiresAt": None})
    monkeypatch.setenv(client.KEY_VARIABLE, key.key)
    inserted_keys = environment.insert_messages("hello")
    app = environment.create_synced_app(engine=Engine(text="meilisearch", meilisearch={"url": url}))
    app.publish_synonyms([["hi", "hello"]])
    assert (search_ids(app, "hi"), list_errors(app), app.status().alerts) == (inserted_keys, [], [])
    app.uninstall()


def test_large_commit_is_sent_in_parts_and_recorded_last(engine, name, monkeypatch, requests):
    monkeypatch.setattr(batch_writer, "_MAX_BUFFERED_BYTES", 600)
    reader = fill_index(engine, name, ["hello"] * 7)
    bodies = [body for path, body in requests if path.endswith("/documents")]
    assert [b"checkpoint" in body for body in bodies] == [False, False, True]
    assert len(list_indexed_keys(reader)) == 7


def test_wait_for_a_task_that_never_ends_grows_with_its_size(engine, name, monkeypatch):
    writer = engine.open_writer(name, SCHEMA)

    def get_task(session, task_uid):
        """Report the task as running, and advance the clock by ten seconds."""
        clock[0] += 10
        return fetch_task(session, task_uid).model_copy(update={"status": "processing"})

    clock, fetch_task = [0], client.Session.get_task
    with monkeypatch.context() as patch:
        patch.setattr("sightline.deadline.monotonic", lambda: clock[0])
        patch.setattr(client.Session, "get_task", get_task)
        patch.setattr(batch_writer, "_BYTES_PER_TIMEOUT", 1000)
        writer.upsert(build_document("1", "x" * 1000))
        with pytest.raises(IndexUnavailable, match="timed out"):
            writer.commit()
    assert 120 < clock[0] < 180  # two to three times `worker_seconds`


def test_late_commit_does_not_lower_the_sequence(engine, name, session, monkeypatch):
    monkeypatch.setattr(text_engine, "_COMMITS_PER_CLEANUP", 3)
    for _ in range(3):
        fill_index(engine, name, ["hello"])
    index = session.index(engine.get_uid(name))
    assert index.get_stats().number_of_documents == 3  # with the checkpoints 2 and 3
    session.wait_for_tasks(index.add_documents([documents.build_checkpoint(1)]).task_uid)
    assert engine.open_writer(name, SCHEMA).commit_sequence == 3


def test_failed_task_raises_without_quoting_the_document(engine, name, monkeypatch):
    monkeypatch.setattr(documents, "build_entry", lambda *_: {PRIMARY_KEY: "a secret!"})
    with pytest.raises(IndexUnavailable, match=r"returned invalid_document_id\.$"):
        fill_index(engine, name, ["hello"])
    assert not engine.is_index_current(name, 1)


@pytest.mark.parametrize("loss", ["restored", "emptied", "deleted"])
def test_open_reader_and_writer_detect_data_loss(engine, name, session, loss):
    reader = fill_index(engine, name, ["hello"])
    writer, index = engine.open_writer(name, SCHEMA), session.index(engine.get_uid(name))
    if loss == "deleted":
        session.delete_index(index.uid)
        task = index.add_documents([documents.build_checkpoint(9)])  # a delayed write
    elif loss == "emptied":
        task = index.delete_all_documents()
    else:
        task = index.delete_document("checkpoint_1")
    session.wait_for_task(task.task_uid, 60_000)
    with pytest.raises(IndexUnavailable):
        fetch_keys(reader, build_text_query("hello"))
    writer.upsert(build_document("2", "hello"))
    with pytest.raises(IndexUnavailable):
        writer.commit()
    assert not engine.is_index_current(name, 1)


@pytest.mark.parametrize("key", ["", "not the key", "ключ"])
def test_invalid_key_error_names_the_variable_but_not_the_key(url, monkeypatch, key):
    monkeypatch.setenv(client.KEY_VARIABLE, key)
    with pytest.raises(BadConfig) as raised, open_engine(url) as engine:
        engine.check_server()
    assert client.KEY_VARIABLE in str(raised.value) and (not key or key not in str(raised.value))


def test_wrong_url_path_is_not_reported_as_missing_index(url):
    with open_engine(f"{url}/wrong") as engine, pytest.raises(IndexUnavailable, match="404"):
        engine.is_index_current("absent", 0)


def test_unresponsive_server_times_out():
    with socket.create_server(("127.0.0.1", 0)) as unresponsive:
        url = f"http://127.0.0.1:{unresponsive.getsockname()[1]}"
        with open_engine(url, timeout=0.2) as engine, pytest.raises(IndexUnavailable):
            engine.is_index_current("any", 0)


def test_response_of_another_service_is_malformed(url, monkeypatch):
    monkeypatch.setattr(client.MeilisearchServer, "send_request", lambda *_, **__: {"ok": True})
    with open_engine(url) as engine:
        reader = engine.open_reader("any", SCHEMA)
        for call in (
            engine.check_server,
            lambda: engine.drop_index("any"),
            lambda: engine.is_index_current("any", 0),
            lambda: fetch_keys(reader, build_text_query("hello")),
        ):
            with pytest.raises(IndexUnavailable, match="malformed"):
                call()


def test_scrub_removes_erased_word_from_server_disk(environment, tmp_path):
    def is_word_on_disk():
        files = (path for path in tmp_path.glob("*/data.ms/**/*") if path.is_file())
        return any(b"zanzibar" in path.read_bytes().lower() for path in files)

    with run_server(tmp_path) as settings:
        environment.insert_texts(["Zanzibar", "hello"])
        app = environment.create_synced_app(engine=Engine(text="meilisearch", **settings))
        assert is_word_on_disk()
        app.erase("message", "1", reason="gdpr")
        app.scrub()
        wait_until(lambda: not is_word_on_disk())


def test_vector_engine_rejects_old_server(url, monkeypatch):
    monkeypatch.setattr(client.Session, "get_version", lambda _: {"pkgVersion": "1.12.8"})
    with (
        open_engine(url, engine_class=MeilisearchVectorEngine) as engine,
        pytest.raises(BadConfig, match=r"is v1\.12\.8, but indexing vectors needs v1\.13 or later"),
    ):
        engine.check_server()


if "meilisearch" in VECTOR_ENGINES:

    def test_partial_write_is_inconsistent_and_other_dimensions_are_drift(url, session):
        name = f"test_{os.getpid()}n{next(_index_numbers)}"
        with open_engine(url, engine_class=MeilisearchVectorEngine) as engine:
            index = vectors.VectorIndex(engine, name=name)
            index.put(vectors.build_vector_document("a", 1, 2, 3))
            entry_id = f"{filtering.compute_key_digest('a')}_2"
            session.wait_for_tasks(
                session.index(engine.get_uid(name)).delete_document(entry_id).task_uid
            )
            assert index.reader.get_content_hashes(["a", "b"]) == {"a": INCONSISTENT_HASH}
            other_schema = replace(vectors.INDEX_SCHEMA, dimensions=9)
            assert engine.detect_drift(name, other_schema) == ["embedders"]
            engine.drop_index(name)
