"""Sorts, range and key conditions, and the boost on every text engine, compared with plain SQL."""

import json
import random
from itertools import product

import pytest

from sightline.config.surface import Chunks
from sightline.engines.protocols import (
    Bound,
    ExcludedPeriod,
    FilterCondition,
    Filters,
    KeyCondition,
    RangeCondition,
    build_index_schema,
)
from sightline.postgres import index_versions
from tests.support.chat import ANA, declare_table
from tests.support.indexes import fetch_candidate_keys
from tests.support.search import get_ids, search_all_ids, search_pages

LONG_PREFIX = "https://example.com/" + "a/" * 40
DATES = ["0044-03-15 BC", "0001-01-01", "1969-12-31", "1970-01-01", "2026-03-05", "12026-01-01"]
# By column: its type, the values that a bound can separate exactly, and others.
COLUMNS = {
    "likes": ("int8", [0, 0, 0, 0, 1, 9, 10, 11, 100, -1, -10, 2**53 - 2], [2**63 - 1, -(2**63)]),
    "price": (
        "numeric",
        ["0", "0.001", "9.99", "10", "10.01", "-0.5", "-10", "1e120", "-1e-120", "Infinity", "NaN"],
        ["10.0000000000000000001", "10.0000000000000000002", "1e400", "-1e-400"],
    ),
    "ratio": ("float8", ["0.3", "-1e+300", "5e-324", "0", "-Infinity"], ["0.30000000000000004"]),
    "day": ("date", DATES[2:5], [*DATES[:2], DATES[5], "infinity", "-infinity"]),
    "opens": ("time", ["00:00:00", "09:30:00", "09:30:00.000001"], ["24:00:00"]),
    "seen": ("timestamptz", ["2026-03-05 10:00:00+00", "2026-03-05 10:00:00.5+00"], ["infinity"]),
    "name": ("text", ["", "a", "A", "a b", "ab", "é", "🚀"], [LONG_PREFIX + c for c in "ab"]),
    "pinned": ("boolean", [True, False], []),
}
RANGE_COLUMNS = ("likes", "price", "ratio", "day", "opens", "seen")
SORTS = {
    **{f"{name}_up": name for name in COLUMNS},
    **{f"{name}_down": f"-{name}" for name in ("likes", "price", "name")},
    "mixed": ["-pinned", "name", "-price"],
}
TIMES = [None, "1960-01-01Z", "2026-01-01Z", "2026-01-02Z"]
BOOSTS = [1e6, 3000, 70, 8, 2, 1, 0.5, 0.02, 1e-4]
ROW_COUNT = 420


def generate_rows(rng):
    for key in range(-20, ROW_COUNT - 20):
        row = {
            name: rng.choice([None, *exact_values, *other_values])
            for name, (_, exact_values, other_values) in COLUMNS.items()
        }
        if key > 150:  # a tie that is larger than an engine's first result
            row |= {"likes": 0, "name": LONG_PREFIX + "a"}
        yield row | {
            "id": key,
            "body": rng.choice(["oak", "oak elm", "elm"]),
            "at": "2026-01-01Z" if key > 200 else rng.choice(TIMES),
            "sizes": rng.choice([None, [], [1, 9], [5], [None, 20]]),
            "owner": rng.choice([ANA] * 9 + ["hidden"]),
            "topic": rng.randrange(40),
        }


def load_corpus(environment):
    columns = ", ".join(f"{name} {column_type}" for name, (column_type, _, _) in COLUMNS.items())
    environment.execute(
        f"CREATE TABLE t (id int PRIMARY KEY, body text, at timestamptz, owner text, topic int, "
        f"sizes int[], {columns});"
        "CREATE TABLE boosted (id int PRIMARY KEY, body text, demand float8)"
    )
    rows = json.dumps(list(generate_rows(random.Random(1))))
    environment.execute("INSERT INTO t SELECT * FROM json_populate_recordset(NULL::t, %s)", rows)
    boosted_rows = [
        *((key, "maple", boost) for key, boost in enumerate(BOOSTS)),
        *((key, "birch", boost) for key, boost in enumerate([2, None, "NaN", 0.5, 0, -3], 20)),
        *((30, "willow", 1e-6), (31, "willows", 1e6)),
        *((40, "rowan hazel", 1), (41, "rowan " + "and more " * 5 + "hazel", 64)),
        *((50, "#alder", 1), (51, "#alder", 4), (52, "alder", 1000)),
    ]
    for key, body, boost in boosted_rows:
        environment.execute("INSERT INTO boosted VALUES (%s, %s, %s)", key, body, boost)
    common = {"table": "t", "time": "at", "access": {"owner": "owner"}}
    filters = {name: name for name in (*RANGE_COLUMNS, "sizes")}
    chunks = {"text": [], "chunks": Chunks(column="body")}
    shared_sort = {"sorts": {"mixed": SORTS["mixed"]}}
    return [
        declare_table("item", filters=filters, sorts=SORTS, **common),
        declare_table("topic", group="topic", **shared_sort, **common),
        declare_table("lesson", **chunks, **shared_sort, **common),
        declare_table("boosted", boost="demand"),
        declare_table("boosted_lesson", table="boosted", boost="demand", **chunks),
    ]


def select_rows(app, sql, *values):
    with app._database.begin_read() as tx:
        return tx.connection.execute(sql, values).fetchall()


def select_ids(app, condition, order_by="id", *values):
    sql = f"SELECT id::text FROM t WHERE owner = '{ANA}' AND {condition} ORDER BY {order_by}"
    return [key for (key,) in select_rows(app, sql.replace("BY id", "BY t.id"), *values)]


def build_order_by(sort):
    if sort == "oldest":
        return "at NULLS LAST, t.id"
    items = [SORTS[sort]] if isinstance(SORTS[sort], str) else SORTS[sort]
    terms = [
        item.lstrip("-") + ' COLLATE "C"' * ("name" in item) + " DESC" * item.startswith("-")
        for item in items
    ]
    return ", ".join(f"{term} NULLS LAST" for term in [*terms, "at DESC", "t.id DESC"])


def fetch_item_keys(app, **filters):
    options = {"surface": "item", "sort": "newest", "filters": Filters(**filters)}
    return set(fetch_candidate_keys(app, "", [ANA], **options))


def test_server_reports_the_settings_as_they_were_sent(corpus):
    with corpus._database.begin_read() as tx:
        versions = index_versions.list_versions(tx)
    for index in versions:
        engine = corpus._engines.get_text_engine(index.definition.endpoint)
        assert engine.detect_drift(index.name, build_index_schema(index.definition)) == []


def test_sorted_pages_equal_order_by(corpus):
    rng = random.Random(2)
    for sort in ["oldest", *SORTS]:
        q = "" if sort in ("oldest", "likes_down", "name_up") else rng.choice(["oak", "elm"])
        expected = select_ids(corpus, f"body ~ '{q}'", build_order_by(sort))
        limit = rng.randint(35, 50)
        assert search_all_ids(corpus, q, types=["item"], sort=sort, limit=limit) == expected, sort


@pytest.mark.parametrize("sort", ["oldest", "mixed"])
def test_sort_merges_groups_chunks_and_surfaces(corpus, sort):
    order_by = build_order_by(sort)
    ordered = select_ids(corpus, "body = 'oak elm'", order_by)
    topics = dict(select_rows(corpus, "SELECT id::text, topic FROM t"))
    first_of_topics = {topics[key]: key for key in reversed(ordered)}.values()
    pages = search_pages(corpus, "oak elm", types=["item", "topic", "lesson"], sort=sort, limit=50)
    results = [result for page in pages for result in page.results]
    ids_by_surface = {
        name: [result.id for result in results if result.resource_type == name]
        for name in ("item", "topic", "lesson")
    }
    grouped = [key for key in ordered if key in first_of_topics]
    assert ids_by_surface == {"item": ordered, "topic": grouped, "lesson": ordered}
    # Between surfaces, the key does not break a tie.
    rank_sql = f"SELECT id::text, rank() OVER (ORDER BY {order_by.rpartition(',')[0]}) FROM t"
    ranks = list(map(dict(select_rows(corpus, rank_sql)).get, (result.id for result in results)))
    assert ranks == sorted(ranks)
    assert all(len(page.next_cursor or "") < 2000 for page in pages)


def test_range_loses_no_match_and_is_exact_for_usual_values(corpus):
    rng = random.Random(3)
    for name, _ in product(RANGE_COLUMNS, range(12)):
        column_type, exact_values, other_values = COLUMNS[name]
        values = [rng.choice([None, *exact_values, *other_values]) for _ in range(2)]
        bounds = [
            None if value is None else Bound(str(value), rng.random() < 0.5) for value in values
        ]
        comparisons = [
            f"{name} {operator}{'=' * bound.is_inclusive} '{bound.value}'::{column_type}"
            for operator, bound in zip("><", bounds, strict=True)
            if bound
        ]
        negated = rng.random() < 0.4
        condition = f"({' AND '.join([f'{name} IS NOT NULL', *comparisons])}) = {not negated}"
        expected = set(select_ids(corpus, condition))
        actual = fetch_item_keys(corpus, ranges=[RangeCondition(name, *bounds, negated)])
        assert actual >= expected, condition
        if not any(value in other_values for value in values):
            is_usual = f"({name} <> ALL(%s::{column_type}[])) IS NOT FALSE"
            usual = set(select_ids(corpus, is_usual, "id", list(map(str, other_values))))
            assert actual & usual == expected & usual, condition


@pytest.mark.parametrize("negated", [False, True])
def test_conditions_on_arrays_integers_times_and_keys_are_exact(corpus, negated):
    between = RangeCondition("sizes", Bound("1", False), Bound("9", False), negated)
    largest = 2**63 - 1
    cases = {
        "5 = ANY(sizes)": {"ranges": [between]},
        "sizes && '{9,20}'": {"conditions": [FilterCondition("sizes", ["9", "20"], negated)]},
        f"likes IN (-1, {largest})": {
            "conditions": [FilterCondition("likes", ["-1", str(largest)], negated)]
        },
        f"likes = {largest - 1}": {
            "conditions": [FilterCondition("likes", [str(largest - 1)], negated)]
        },
        "id IN (-5, 7, 8, 9999)": {
            "key_conditions": [KeyCondition(["-5", "7", "8", "9999"], negated)]
        },
        "false": {"key_conditions": [KeyCondition([], negated)]},
    }
    if negated:
        period = ExcludedPeriod(1_767_225_600_000_000, 1_767_311_999_999_999)
        cases["at = '2026-01-01Z'"] = {"excluded_periods": [period]}
    for condition, filters in cases.items():
        expected = select_ids(corpus, f"(({condition}) IS TRUE) = {not negated}")
        assert fetch_item_keys(corpus, **filters) == set(expected), condition


@pytest.mark.parametrize("surface", ["boosted", "boosted_lesson"])
def test_boost_multiplies_relevance(corpus, surface):
    def search(q):
        return list(map(int, search_all_ids(corpus, q, types=[surface], limit=2)))

    assert search("maple") == list(range(len(BOOSTS)))
    # NULL and NaN are 1. Zero and negative values are the lowest boost. Ties descend by key.
    assert search("birch") == [20, 22, 21, 23, 25, 24]
    assert search("rowan hazel") == [41, 40]


def test_boost_is_comparable_across_surfaces(corpus):
    page = corpus.search("maple", actor=ANA, types=["boosted", "boosted_lesson"])
    assert get_ids(page) == [str(key) for key in range(len(BOOSTS)) for _ in range(2)]


def test_boost_does_not_outrank_the_word_as_typed(corpus, text_engine):
    expected = ["31", "30"] if text_engine == "meilisearch" else ["30", "31"]
    assert search_all_ids(corpus, "willow", types=["boosted"], limit=1) == expected


def test_boost_does_not_outrank_a_hashtag(corpus):
    assert search_all_ids(corpus, "#alder", types=["boosted"], limit=1) == ["51", "50", "52"]


def test_changed_sort_value_or_boost_reindexes_and_moves_no_cursor(
    environment, create_app, text_engine
):
    environment.execute(
        "CREATE TABLE t (id int PRIMARY KEY, body text, likes int, demand numeric, size numeric);"
        "INSERT INTO t SELECT n, 'oak', n, 2 ^ n, n FROM generate_series(1, 5) n"
    )
    has_trigger = text_engine == "postgres_fts"
    app = create_app(
        declare_table(
            "t",
            sorts={"liked": "-likes"},
            boost="demand",
            filters={"size": "size"},
            **({"freshness": "sync_on_write"} if has_trigger else {}),
        )
    )
    first_pages = {
        sort: app.search("oak", actor=ANA, sort=sort, limit=2) for sort in ("liked", "relevance")
    }
    environment.execute("UPDATE t SET likes = 100 WHERE id = 4")
    environment.execute("UPDATE t SET demand = 1000 WHERE id = 4")
    environment.execute("UPDATE t SET size = 0.5 WHERE id = 4")
    if not has_trigger:
        app.sync()
    for sort, page in first_pages.items():
        assert get_ids(page) == ["5", "4"]
        assert search_all_ids(app, "oak", sort=sort) == ["4", "5", "3", "2", "1"]
        next_page = app.search("oak", actor=ANA, sort=sort, cursor=page.next_cursor)
        assert get_ids(next_page) == ["3", "2", "1"]
    filters = Filters(ranges=[RangeCondition("size", None, Bound("1", False))])
    assert fetch_candidate_keys(app, "oak", ["*"], filters=filters) == ["4"]
