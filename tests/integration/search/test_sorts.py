"""Sorts, the boost and ranges outside the text engines, which the conformance suite covers."""

import random
from decimal import Decimal
from itertools import pairwise

import pytest

from sightline import Limits
from sightline.errors import BadConfig
from tests.support.chat import ANA, declare_table
from tests.support.lessons import GARDEN, LESSON_SCHEMA, declare_lesson
from tests.support.search import get_ids, search_all_ids

PARTS_SQL = """
CREATE TYPE grade AS ENUM ('low', 'high');
CREATE TABLE parts (
    id int PRIMARY KEY, body text, price numeric, count int, grade grade, tags int[], details jsonb
);
INSERT INTO parts (id, body, price, count) VALUES (1, 'bolt', 2.5, 3), (2, 'bolt', 10, 1)
"""


def test_check_names_an_unsuitable_column(environment):
    environment.execute(PARTS_SQL)
    for fields, message in [
        ({"sorts": {"best": "-prize"}}, "sorts.best: .* has no column 'prize'"),
        ({"sorts": {"best": ["price", "tags"]}}, "sorts.best: 'tags' is an array"),
        ({"sorts": {"best": "grade"}}, "'grade' has type public.grade, which cannot be sorted by"),
        ({"sorts": {"best": "details"}}, "'details' has type jsonb"),
        ({"boost": "body"}, "boost: 'body' has type text, but must be a number"),
        ({"boost": "tags"}, "boost: 'tags' is an array"),
    ]:
        with pytest.raises(BadConfig, match=message):
            environment.create_app(declare_table("parts", **fields)).install()


def test_definition_stores_sorts_and_boost_only_if_declared(environment):
    environment.execute(PARTS_SQL)
    stored_keys = "SELECT layout ? 'sorts' OR layout ? 'boost' FROM sightline.index ORDER BY id"
    environment.create_synced_app(declare_table("parts")).close()
    boosted = environment.create_app(declare_table("parts", boost="count"))
    boosted.install()
    assert environment.execute(stored_keys) == [(False,), (True,)]
    # The version without a boost serves until the new one is built.
    assert search_all_ids(boosted, "bolt") == ["2", "1"]
    boosted.sync()
    assert search_all_ids(boosted, "bolt") == ["1", "2"]


def test_surfaces_merge_by_numbers_of_different_types(environment):
    environment.execute(PARTS_SQL)
    app = environment.create_synced_app(
        declare_table("parts", sorts={"least": "price"}),
        declare_table("stock", table="parts", sorts={"least": "count"}),
        declare_table("unsorted", table="parts"),
    )
    results = app.search("bolt", actor=ANA, sort="least").results
    actual = [(result.resource_type, result.id) for result in results]
    assert actual == [("stock", "2"), ("parts", "1"), ("stock", "1"), ("parts", "2")]


def test_encoded_numbers_ascend_and_none_is_a_prefix(environment):
    rng = random.Random(1)
    exponents = [*range(-4, 4), *range(-106, -98), *range(96, 102), -16_000, 130_000]
    numbers = {
        Decimal(f"{rng.randint(-1, 1) * rng.randrange(10 ** rng.randint(1, 4))}e{exponent}")
        for exponent in rng.choices(exponents, k=2000)
    }
    expected = ["-Infinity", *map(str, sorted(numbers)), "Infinity", "NaN"]
    codes = environment.fetch_value(
        "SELECT ARRAY(SELECT sightline.encode_sort_number(unnest(%s::numeric[])))", expected
    )
    assert all(a < b and not b.startswith(a) for a, b in pairwise(codes))


def test_semantic_search_applies_the_boost_and_a_narrow_range(environment):
    environment.execute(LESSON_SCHEMA)
    environment.execute(
        "INSERT INTO lessons (content, unit) SELECT %s, n FROM generate_series(1, 70) n",
        GARDEN.encode(),
    )
    lesson = declare_lesson(filters={"unit": "unit"}, boost="unit", index_type="vector")
    app = environment.create_synced_app(lesson, limits=Limits(rejected_candidates=1))
    page = app.search("watering vegetable plants", actor=ANA, filters={"unit.gt": 67})
    assert (get_ids(page), page.degraded) == (["70", "69", "68"], [])
    environment.execute("UPDATE lessons SET unit = 1000 WHERE id = 68")
    page = app.search("watering vegetable plants", actor=ANA, filters={"unit.gt": 67})
    assert get_ids(page) == ["68", "70", "69"]
