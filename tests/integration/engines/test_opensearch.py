"""Behavior specific to OpenSearch. tests/conformance covers what all engines share."""

import random
import string
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from itertools import product

import httpx
import pytest

from sightline.analysis.query import Clause, Term
from sightline.engines.opensearch import fields
from sightline.engines.opensearch.client import send_bulk
from sightline.engines.protocols import (
    build_index_schema,
)
from sightline.errors import IndexUnavailable
from sightline.search.parser import parse_query
from tests.support.chat import ANA, MESSAGE_TOML
from tests.support.indexes import create_embedded_engine, list_indexed_keys, open_text_index
from tests.support.opensearch_index import (
    CHAT_SCHEMA,
    MULTI_FIELD_SCHEMA,
    OpenIndex,
    build_document,
    build_query,
    create_engine,
)
from tests.support.polling import wait_until
from tests.support.servers.opensearch import run_cluster


@pytest.fixture
def url(servers):
    return servers.get_settings("opensearch")["opensearch"]["url"]


@pytest.fixture
def admin(url):
    hooks = {"response": [httpx.Response.raise_for_status]}
    with httpx.Client(base_url=url, timeout=60, event_hooks=hooks) as client:
        yield client


@pytest.fixture
def create_index(url):
    with ExitStack() as stack:

        def create(index_schema=CHAT_SCHEMA, shards=1):
            engine = stack.enter_context(closing(create_engine(url, shards=shards)))
            index = OpenIndex(engine, index_schema)
            stack.callback(engine.drop_index, index.name)
            return index

        yield create


def test_random_queries_match_the_embedded_engine(create_index, tmp_path):
    rng = random.Random(1)
    words = """mount mounted mounting muont mountain m0unt plan plane planet plant planes dying die
        getUserId user wi-fi wifi c++ c Inés ines cantaban cantar telephone tlephonne 北京 北 🚀
        привет првиет 𐐨𐐩𐐪𐐫𐐬 don't cfg.retry cfg""".split()  # noqa: SIM905

    def generate_text():
        return " ".join(rng.choices(words, k=rng.randrange(8)))

    def generate_clause():
        a, b = rng.choices(words, k=2)
        operator_forms = [f"-{a}", f'"{a} {b}"', f'-"{a} {b}"', f"{a} OR {b}", f"{a}.{b}"]
        return rng.choice([a] * 5 + operator_forms)

    documents = [
        build_document(
            n,
            generate_text(),
            generate_text(),
            generate_text(),
            language=rng.choice(["english", "spanish", "none"]),
        )
        for n in range(300)
    ]
    index, reference = (
        create_index(MULTI_FIELD_SCHEMA, shards=3),
        OpenIndex(create_embedded_engine(tmp_path), MULTI_FIELD_SCHEMA),
    )
    index.add_documents(*documents)
    reference.add_documents(*documents)
    match_count = 0
    for _ in range(100):
        q = " ".join(generate_clause() for _ in range(rng.choice([1, 1, 2, 3, 7])))
        q = q[: len(q) - rng.randrange(4)]
        if parse_query(q, set()).query.clauses:
            options = rng.choice(
                [{}, {"match": "auto"}, {"match": "any"}, {"natural_language": True}]
            )
            keys = sorted(index.search_keys(q, **options))
            assert keys == sorted(reference.search_keys(q, **options)), q
            match_count += len(keys)
    assert match_count > 2000


@pytest.mark.parametrize(
    ("q", "texts"),
    [
        ("plane", ["plane" + " and so on" * 20, "planet" + " and so on" * 10, "plant"]),
        ("mounts x", ["mounts y y x", "mounted x", "mouths x mountz"]),
        ("elephantx", ["elephants and so on and so on", "elefhantz"]),
        ("oak", ["oak oak x", "oak x x", "oak x x x x x x"]),
        *(
            (q, [f"green {'x ' * gap}apple{' x' * (80 - gap)}" for gap in (0, 3, 20, 80)])
            for q in ("green apple", "greens apple", "green app")
        ),
    ],
)
def test_ranking_follows_the_documented_order(create_index, q, texts):
    index = create_index(shards=2)
    index.add_documents(*(build_document(n, body) for n, body in enumerate(texts)))
    assert index.search_keys(q) == [n for n, body in enumerate(texts) if len(body) > 1]


def test_hidden_words_do_not_exhaust_prefix_or_typo_expansions(create_index):
    index = create_index()
    pairs = list(map("".join, product(string.ascii_lowercase[:25], repeat=2)))
    hidden = " ".join(
        f"v.plan{p} v.plana{p} v.pl{p} {p}lephone te{p}phone tele{p}one" for p in pairs
    )
    index.add_documents(
        build_document(1, "v.planzz zzlephone"), build_document(2, hidden, scope="2")
    )
    for q in ("v.plan", "v.pl", "plan", "p", "telephone"):
        assert index.search_keys(q) == [1], q


@pytest.mark.parametrize("natural_language", [False, True])
def test_longest_queries_fit_the_clause_limit(create_index, natural_language):
    index = create_index(MULTI_FIELD_SCHEMA)
    cjk_words = " ".join(chr(0x4E00 + n) for n in range(500))
    latin_words = " ".join(f"{a}{b}{a}ings" for a, b in product("bcdfghjklmn", repeat=2))
    index.add_documents(
        build_document(1, "", cjk_words, ""), build_document(2, latin_words, "", "")
    )
    assert index.search_keys(cjk_words, natural_language=natural_language) == [1]
    assert index.search_keys(latin_words, natural_language=natural_language) == [2]
    assert index.search_keys(
        " OR ".join(latin_words.split()[:80]), natural_language=natural_language
    ) == [2]
    assert (
        index.search_keys(" -".join(cjk_words.split()[:333]), natural_language=natural_language)
        == []
    )


def test_synonyms_of_other_tenants_do_not_exceed_the_clause_limit(create_index):
    index = create_index()
    index.add_documents(
        *(build_document(n, f"pop poll{n}", scope=str(n)) for n in (1, 2)),
        build_document(3, "quiz"),
    )
    boolean_query = parse_query("quiz", set()).query
    synonyms = [Term(("pop", f"poll{n}"), is_synonym=True, tenants=(str(n),)) for n in range(2000)]
    clause = Clause((*boolean_query.clauses[0].terms, *synonyms))
    assert index.search_keys(boolean_query._replace(clauses=[clause])) == [3, 1]


@pytest.mark.parametrize(
    ("q", "natural_language"), [("oak elm", False), ("oak elm", True), ("oak elm a b c d", False)]
)
def test_pagination_is_stable_when_writes_shift_statistics(create_index, q, natural_language):
    index = create_index(shards=3)
    index.add_documents(*(build_document(n, "oak elm a b c d" + " x" * (n % 2)) for n in range(40)))
    expected, candidates = index.search_keys(q, natural_language=natural_language), []
    while page := index.reader.search(
        build_query(q, natural_language), candidates[-1].sort_key if candidates else None, 9
    ):
        candidates += page
        other_keys = range(100 * len(candidates), 102 * len(candidates))
        index.add_documents(
            *(build_document(n, "oak " * len(candidates), scope="2") for n in other_keys)
        )
    assert (
        [int(key) for key, *_ in candidates] == expected == [*range(38, -1, -2), *range(39, 0, -2)]
    )


def test_delayed_requests_undo_no_later_write_or_commit(create_index, monkeypatch):
    index = create_index()
    requests = []

    def record_bulk(*arguments, **options):
        requests.append(partial(send_bulk, *arguments, **options))
        return requests[-1]()

    with monkeypatch.context() as patch:
        for module in ("writer", "checkpoints"):
            patch.setattr(f"sightline.engines.opensearch.{module}.send_bulk", record_bulk)
        index.add_documents(*(build_document(key, "first") for key in (1, 2)))
    other_writer = index.engine.open_writer(index.name, CHAT_SCHEMA)
    other_writer.delete(["1"])
    other_writer.upsert(build_document(2, "edited"))
    commit_sequence = other_writer.commit()
    _, documents_request, checkpoint_request = requests
    for resend in (documents_request, checkpoint_request):
        with pytest.raises(IndexUnavailable, match="version_conflict"):
            resend()
    assert index.engine.is_index_current(index.name, commit_sequence)
    assert (list_indexed_keys(index.reader), index.search_keys("edited")) == (["2"], [2])


def test_concurrent_writers_all_commit(create_index):
    index = create_index(shards=2)

    def write_documents(first_key):
        writer = index.engine.open_writer(index.name, CHAT_SCHEMA)
        for key in range(first_key, first_key + 4):
            writer.upsert(build_document(key, "hello"))
            assert writer.commit_sequence < writer.commit()
            index.reader.refresh(writer.commit_sequence)
            assert str(key) in index.reader.get_content_hashes([str(key)])

    with ThreadPoolExecutor() as pool:
        list(pool.map(write_documents, (0, 4, 8)))
    index.add_documents(build_document(0, "edited"))
    assert sorted(index.search_keys("hello")) == list(range(1, 12))


@pytest.mark.parametrize("operation", ["upsert", "delete"])
def test_write_does_not_recreate_deleted_index(create_index, operation):
    index = create_index()
    index.engine.drop_index(index.name)
    getattr(index.writer, operation)(build_document(1, "hello") if operation == "upsert" else ["1"])
    for attempt in (index.writer.commit, lambda: index.engine.open_writer(index.name, CHAT_SCHEMA)):
        with pytest.raises(IndexUnavailable):
            attempt()
    assert not [name for name in index.engine.list_indexes() if name.startswith(index.name)]


def test_rejected_bulk_item_fails_commit_without_being_quoted(create_index):
    index = create_index()
    with pytest.raises(IndexUnavailable, match="400") as raised:
        index.add_documents(
            build_document(1, "fine"), build_document(2, "secret")._replace(time="secret")
        )
    assert "secret" not in str(raised.value)
    assert not index.engine.is_index_current(index.name, 1)


def test_restore_from_old_snapshot_is_detected(create_index, admin):
    index = create_index(shards=2)
    old, repository = index.add_documents(build_document(1, "hello")), f"_snapshot/{index.name}"
    admin.put(repository, json={"type": "fs", "settings": {"location": index.name}})
    admin.put(f"{repository}/old?wait_for_completion=true", json={"indices": index.name})
    new = index.add_documents(build_document(2, "hello"))
    admin.post(f"{index.name}/_close")
    with pytest.raises(IndexUnavailable, match="index_closed"):
        index.engine.is_index_current(index.name, new)
    admin.post(f"{repository}/old/_restore?wait_for_completion=true")
    admin.delete(repository)
    with pytest.raises(IndexUnavailable, match="older"):
        index.add_documents(build_document(3, "hello"))
    assert (
        index.engine.is_index_current(index.name, old),
        index.engine.is_index_current(index.name, new),
    ) == (
        True,
        False,
    )
    with pytest.raises(IndexUnavailable, match="older"):
        index.engine.open_reader(index.name, CHAT_SCHEMA).refresh(new)


def test_emptied_shard_is_detected(create_index, admin):
    index = create_index(shards=4)
    assert index.engine.is_index_current(
        index.name, index.add_documents(*(build_document(n, "hello") for n in range(20)))
    )
    for hit in admin.get(f"{index.name}/_search?preference=_shards:2&size=99").json()["hits"][
        "hits"
    ]:
        admin.delete(f"{index.name}/_doc/{hit['_id']}?refresh=true")
    assert not index.engine.is_index_current(index.name, 0)


def test_index_in_another_format_is_rebuilt_and_has_no_drift(create_index, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("sightline.engines.opensearch.engine._FORMAT", 2)
        patch.setitem(fields.SETTINGS, "index.max_terms_count", "77777")
        index = create_index()
        assert index.engine.is_index_current(index.name, 0)
    assert not index.engine.is_index_current(index.name, 0)
    assert index.engine.detect_drift(index.name, index.index_schema) == []


def test_drift_lists_changes_except_operator_settings(create_index, admin):
    index = create_index(MULTI_FIELD_SCHEMA)
    admin.put(f"{index.name}/_settings", json={"number_of_replicas": 2, "refresh_interval": "9s"})
    assert index.engine.detect_drift(index.name, MULTI_FIELD_SCHEMA) == []
    admin.put(f"{index.name}/_settings", json={"translog.durability": "async"})
    admin.put(f"{index.name}/_mapping", json={"dynamic": True})
    admin.put(f"{index.name}/_alias/{index.name}_LIVE", json={"filter": {"term": {"time": 1}}})
    assert index.engine.detect_drift(index.name, MULTI_FIELD_SCHEMA) == [
        "index.translog.durability",
        "the mapping of dynamic",
        f"the alias {index.name}_LIVE",
    ]


def test_source_text_is_not_stored(create_index, admin):
    index = create_index()
    index.add_documents(build_document(1, "secret"))
    response = admin.get(f"{index.name}/_search?q=forms:secret&stored_fields=*,_source")
    assert len(response.json()["hits"]["hits"]) == 1
    assert "secret" not in response.text


def test_two_workers_and_two_servers_survive_a_killed_node(environment):
    steady_keys = environment.insert_messages("steady", count=70)
    environment.insert_messages("steady", count=30, channel=3)
    environment.insert_messages("churn", count=50)
    with run_cluster(2) as nodes, ThreadPoolExecutor() as pool:
        manager, data_node = nodes
        app = environment.configure_synced_app(
            f'engine.text = "opensearch"\nengine.opensearch.url = {[data_node.url, manager.url]}\n'
            "engine.opensearch.shards = 4\nlimits.searches_per_minute = 0\n"
            f"limits.search_seconds = 30\n{MESSAGE_TOML}"
        )
        index_tokens = environment.execute("SELECT token FROM sightline.index")
        green_status_url = f"{manager.url}/_cluster/health?wait_for_status=green&timeout=120s"
        httpx.get(green_status_url, timeout=130).raise_for_status()
        workers = [environment.start_process("worker") for _ in range(2)]
        servers = [
            environment.start_process("serve", "--port", "0", "--no-worker") for _ in range(2)
        ]
        load = LoadGenerator(
            environment, [server.stdout.readline().split()[-1] for server in servers], steady_keys
        )
        futures = [
            pool.submit(task) for task in (load.run_writes, load.run_searches, load.run_searches)
        ]
        try:
            load.wait_for_progress(futures)
            shards = httpx.get(f"{manager.url}/_cat/shards?h=prirep,node", timeout=60).text
            assert "p node1" in shards
            data_node.kill()
            load.wait_for_progress(futures)
        finally:
            load.stop.set()
        for future in futures:
            future.result()
        app.sync()
        data_node.start()
        data_node.wait(2)
        httpx.get(green_status_url, timeout=130).raise_for_status()
        assert [process.poll() for process in workers + servers] == [None] * 4
        assert environment.execute("SELECT token FROM sightline.index") == index_tokens
        rows = {key for (key,) in environment.execute("SELECT id::text FROM messages")}
        receipts = dict(environment.execute("SELECT key, content_hash FROM sightline.receipt"))
        with open_text_index(environment) as (engine, index):
            reader = engine.open_reader(index.name, build_index_schema(index.definition))
            assert set(list_indexed_keys(reader)) == rows
            assert reader.get_content_hashes(rows) == receipts
        for name in ("node0", "node1"):
            copy_url = f"{manager.url}/{index.name}/_search?preference=_only_nodes:{name}"
            body = {"query": {"match": {"forms": "steady churn"}}, "size": 10_000}
            body["docvalue_fields"] = ["key", "content_hash"]
            hits = (hit["fields"] for hit in httpx.post(copy_url, json=body).json()["hits"]["hits"])
            assert {hit["key"][0]: hit["content_hash"][0] for hit in hits} == receipts
        assert app.reconcile(full=True) == [("message", len(rows), 0, 0, 0)]


class LoadGenerator:
    """Writes "churn" messages while it asserts that searches return every "steady" message."""

    def __init__(self, environment, addresses, steady_keys):
        self.environment, self.addresses, self.steady_keys = environment, addresses, steady_keys
        self.headers = {
            "Authorization": f"Bearer {environment.run_cli('token', ANA).stdout.strip()}"
        }
        self.stop = threading.Event()
        self.search_count = 0

    def run_writes(self):
        random_ids = "(SELECT id FROM messages WHERE body <> 'steady' ORDER BY random() LIMIT 3)"
        while not self.stop.wait(0.1):
            self.environment.insert_messages("churn", count=3)
            self.environment.execute(
                f"UPDATE messages SET body = 'churn ' || now() WHERE id IN {random_ids}"
            )
            self.environment.execute(f"UPDATE messages SET channel_id = 3 WHERE id IN {random_ids}")
            self.environment.execute(f"DELETE FROM messages WHERE id IN {random_ids}")

    def run_searches(self):
        with httpx.Client(headers=self.headers, timeout=90) as client:
            while not self.stop.wait(0.05):
                assert self._fetch_all_pages(client, "steady") == sorted(
                    self.steady_keys, key=int, reverse=True
                )
                # A message that was moved out of the user's channel is never returned.
                newest = self.environment.fetch_value("SELECT last_value FROM messages_id_seq")
                visible = self.environment.execute(
                    "SELECT id::text FROM messages WHERE channel_id = 1"
                )
                for key in self._fetch_all_pages(client, "churn"):
                    assert (key,) in visible or int(key) > newest - 6  # or not yet committed
                self.search_count += 1

    def wait_for_progress(self, futures):
        """Wait until four more searches succeed and a new message is indexed. Reraise errors."""
        [key], min_search_count = (
            self.environment.insert_messages("steady", channel=3),
            self.search_count + 4,
        )
        is_indexed_sql = "SELECT count(*) FROM sightline.receipt WHERE key = %s"
        wait_until(
            lambda: (
                [future.result() for future in futures if future.done()]
                or (
                    self.search_count >= min_search_count
                    and self.environment.fetch_value(is_indexed_sql, key)
                )
            ),
            180,
        )

    def _fetch_all_pages(self, client, q):
        """Return the keys of all pages, requesting them from the two servers alternately."""
        keys, cursor = [], {}
        for address in self.addresses * 50:
            response = client.get(f"{address}/api/v1/search", params={"q": q, "limit": 30} | cursor)
            page = response.raise_for_status().json()
            assert page["degraded"] == []
            keys += [result["id"] for result in page["results"]]
            if not page["hasMore"]:
                return keys
            cursor = {"cursor": page["nextCursor"]}
        raise AssertionError("hasMore is still true after 100 pages")
