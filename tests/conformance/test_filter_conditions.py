"""Ranges, all-of, none-of, dates, predicates and in:title find what SQL does, on every engine."""

import json
import random

import pytest

from sightline.errors import BadRequest
from tests.support.chat import declare_table
from tests.support.search import search_all_ids

SCHEMA = """
CREATE TABLE parts (
    id int PRIMARY KEY, title text, body text, owner int, kind text, tags text[], sizes int[],
    stock int, price numeric, weight real, due date, opens time, seen timestamp, at timestamptz
);
CREATE TABLE stars (who int, part int, PRIMARY KEY (who, part));
"""
STARRED = "id IN (SELECT part FROM stars WHERE who = 1)"
BERLIN_DATE = "(at AT TIME ZONE 'Europe/Berlin')::date"
BERLIN = {"time_zone": "Europe/Berlin"}
# Each case is the typed text, the arguments and the SQL. Berlin's 2026-03-29 has 23 hours.
CASES = [
    ("", {}, "true"),
    ("", {"filters": {"stock.gt": 2, "stock.lte": "5"}}, "stock > 2 AND stock <= 5"),
    ("", {"filters": {"stock.gte": 2.5, "stock.lt": "1e30"}}, "stock >= 3"),
    ("", {"filters": {"price.gte": "1.250", "price.lt": 4}}, "price >= 1.25 AND price < 4"),
    ("", {"filters": {"weight.gt": 0.1, "weight.lte": 0.3}}, "weight IN (0.2::real, 0.3::real)"),
    ("", {"filters": {"sizes.gt": 2, "sizes.lt": 4}}, "3 = ANY(sizes)"),
    ("", {"filters": {"due.gt": "2026-03-28"}, **BERLIN}, "due > '2026-03-28'"),
    ("", {"filters": {"opens.lt": "09:30"}}, "opens < '09:30'"),
    ("", {"filters": {"seen.lte": "2026-03-29"}}, "seen < '2026-03-30'"),
    ("", {"filters": {"at.gt": "2026-03-29T12:00"}, **BERLIN}, "at > '2026-03-29 10:00Z'"),
    ("", {"filters": {"tags.all": ["a", "b"]}}, "tags @> '{a,b}'"),
    ("", {"filters": {"tags.not": ["a", "c++"]}}, "(tags && '{a,c++}') IS NOT TRUE"),
    ("", {"filters": {"kind": "x..y", "kind.not": []}}, "kind = 'x..y'"),
    ("", {"predicates": ["starred", "mine"]}, f"{STARRED} AND stock = 1"),
    ("", {"before": "2026-03-30", **BERLIN}, f"{BERLIN_DATE} < '2026-03-30'"),
    ("price:>2.5", {}, "price > 2.5"),
    ("price:1.25..3.75", {}, "price BETWEEN 1.25 AND 3.75"),
    ("-price:..2.5", {}, "(price <= 2.5) IS NOT TRUE"),
    ("stock:>=-1 stock:<3", {}, "stock BETWEEN -1 AND 2"),
    ("stock:<0 OR stock:>4 OR stock:2", {}, "stock < 0 OR stock > 4 OR stock = 2"),
    ("stock:1 stock:3..3", {}, "false"),
    ("stock:>many", {}, "false"),
    ("-stock:>many", {}, "true"),
    ("min_stock:4", {}, "stock >= 4"),
    ("-min_stock:4", {}, "(stock >= 4) IS NOT TRUE"),
    ("due:2026-03-29 due:2026-04", {}, "due = '2026-03-29' OR due >= '2026-04-01'"),
    ("at:2026-03-29", BERLIN, f"{BERLIN_DATE} = '2026-03-29'"),
    ("kind:x..y", {}, "kind = 'x..y'"),
    ("tags:a+b", {}, "tags @> '{a,b}'"),
    ("-tags:a+b", {}, "(tags @> '{a,b}') IS NOT TRUE"),
    ('tags:"a+b"', {}, "'a+b' = ANY(tags)"),
    ("tags:c++ tags:b", {}, "tags && '{c++,b}'"),
    ("tags:a+b OR tags:c++", {}, "tags @> '{a,b}' OR 'c++' = ANY(tags)"),
    ("on:2026-03-29", {}, "(at AT TIME ZONE 'UTC')::date = '2026-03-29'"),
    ("on:2026-03-29", BERLIN, f"{BERLIN_DATE} = '2026-03-29'"),
    ("on:2026-03-28 on:2026-03-30", BERLIN, f"{BERLIN_DATE} IN ('2026-03-28', '2026-03-30')"),
    ("-on:2026-03-29", BERLIN, f"{BERLIN_DATE} IS DISTINCT FROM '2026-03-29'"),
    ("-before:2026-03-29", {}, "(at < '2026-03-29Z') IS NOT TRUE"),
    ("-after:2026-03-29", BERLIN, "(at > '2026-03-28 23:00Z') IS NOT TRUE"),
    ("is:starred", {}, STARRED),
    ("-is:starred", {}, f"NOT {STARRED}"),
    ("IS:Mine OR is:starred", {}, f"stock = 1 OR {STARRED}"),
    ("-is:mine", {}, "stock IS DISTINCT FROM 1"),
]
TITLE_CASES = [
    ("gear in:title", "title ~ 'gear'"),
    ("gear OR valve in:title", "title ~ 'gear|valve'"),
    ("gear -valve in:title", "title ~ 'gear' AND title || body !~ 'valve'"),
    ("brass in:title is:starred", f"title ~ 'brass' AND {STARRED}"),
]


def generate_part(rng, key):
    def choose(*values):
        return rng.choice([None, *values, *values])

    day, hour = rng.randint(28, 30), rng.choice([0, 10, 21, 22, 23])
    return {
        "id": key,
        "title": " ".join(rng.sample(["brass", "gear", "valve", "spring"], 2)),
        "body": f"hello {rng.choice(['brass gear', 'valve', 'washer'])}",
        "owner": rng.choice([1, 1, 1, 2]),
        "kind": choose("x", "x..y"),
        "tags": choose(rng.sample(["a", "b", "a+b", "c++"], rng.randint(0, 3))),
        "sizes": choose(rng.sample(range(1, 6), 2)),
        "stock": choose(*range(-2, 7)),
        "price": choose(0, 1.25, 2.5, 3.75, 4),
        "weight": choose(0.1, 0.2, 0.3, 0.4),
        "due": choose("2026-03-28", "2026-03-29", "2026-04-30"),
        "opens": choose("09:00", "09:30", "17:00"),
        "seen": choose(f"2026-03-{day} {hour}:00"),
        "at": choose(f"2026-03-{day} {hour}:00Z"),
    }


def load_corpus(environment):
    rng = random.Random(1)
    environment.execute(SCHEMA)
    environment.execute(
        "INSERT INTO parts SELECT * FROM json_populate_recordset(NULL::parts, %s::json)",
        json.dumps([generate_part(rng, key) for key in range(150)]),
    )
    environment.execute("INSERT INTO stars SELECT 1 + id % 2, id FROM parts WHERE id % 3 > 0")
    names = ["kind", "tags", "sizes", "stock", "price", "weight", "due", "opens", "seen", "at"]
    operators = {name: {"filter": name} for name in names}
    return [
        declare_table(
            "parts",
            title="title",
            time="at",
            access={"owner": "owner"},
            filters={name: name for name in names},
            operators=operators | {"min_stock": {"filter": "stock", "bound": "gte"}},
            predicates={
                "starred": {"keys": "SELECT part FROM stars WHERE who = :actor"},
                "mine": "doc.stock = :actor",
            },
        )
    ]


def select_ids(app, condition):
    with app._database.begin_read() as tx:
        rows = tx.execute_script(f"SELECT id::text FROM parts WHERE owner = 1 AND ({condition})")
    return sorted(key for (key,) in rows)


def test_each_filter_finds_the_same_rows_as_sql(corpus):
    for index, (typed, options, condition) in enumerate(CASES):
        expected = select_ids(corpus, condition)
        assert expected or condition == "false", condition
        q = f"hello {typed}" if index % 2 else typed
        assert sorted(search_all_ids(corpus, q, limit=50, **options)) == expected, (q, options)


def test_filters_combine_by_and(corpus):
    rng = random.Random(2)
    for _ in range(15):
        typed, _, typed_condition = rng.choice([case for case in CASES if not case[1]])
        options, condition = rng.choice(
            [case[1:] for case in CASES if not case[0] and "time_zone" not in case[1]]
        )
        expected = select_ids(corpus, f"({typed_condition}) AND ({condition})")
        assert sorted(search_all_ids(corpus, typed, limit=50, **options)) == expected, typed


@pytest.mark.parametrize("sort", ["relevance", "newest"])
def test_in_title_matches_only_the_title(corpus, text_engine, sort):
    for q, condition in TITLE_CASES:
        actual = search_all_ids(corpus, q, sort=sort, limit=50)
        assert sorted(actual) == select_ids(corpus, condition) != [], q
    phrase_ids = set(search_all_ids(corpus, 'in:title "brass gear"', sort=sort, limit=50))
    if text_engine == "meilisearch":  # It also accepts the phrase in the text.
        phrase_ids -= set(select_ids(corpus, "title <> 'brass gear' AND body ~ 'brass gear'"))
    assert sorted(phrase_ids) == select_ids(corpus, "title = 'brass gear'")
    any_word = search_all_ids(corpus, "gear washer in:title", sort=sort, limit=50, match="any")
    assert sorted(any_word) == select_ids(corpus, "title ~ 'gear'")
    assert search_all_ids(corpus, "washer in:title", sort=sort) == []


def test_bad_filter_value_names_its_cause(corpus):
    for filters, cause in [
        ({"sizes": "1,2"}, r"sizes must be an integer, not '1,2'.*sizes=1&sizes=2"),
        ({"stock.not": ["1", "x"]}, "stock.not must be an integer, not 'x'"),
        ({"stock": 2**63}, "stock must be an integer"),
        ({"kind": "\0"}, "kind must be valid text"),
        ({"kind.gt": "a"}, "a range needs a number, date or time, but kind has type text"),
        ({"price.gt": "NaN"}, "price.gt must be a number"),
        ({"weight.lt": "1e99"}, "weight.lt must be a number"),
        ({"due.gte": "soon"}, "due.gte must be a date"),
        ({"opens.gte": "25:00"}, "opens.gte must be a time of day"),
        ({"price.gt": [1, 2]}, "price.gt takes one value, not 2"),
        ({"price.gt": 1, "price.gte": 1}, "either price.gt or price.gte"),
        ({"sizes.all": range(101)}, "takes at most 100"),
        ({"price.ge": 1}, "Did you mean 'price.gte'"),
    ]:
        with pytest.raises(BadRequest, match=cause):
            corpus.search(actor=1, filters=filters)
