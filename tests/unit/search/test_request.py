"""The validation of a search's arguments, and the dates and bounds in them."""

import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import product
from operator import ge, gt, le, lt
from zoneinfo import ZoneInfo

import pytest

from sightline import Limits
from sightline.config.registry import Registry
from sightline.errors import BadRequest
from sightline.postgres.columns import DATE, INTEGER, TIMESTAMPTZ
from sightline.search.ranges import parse_bound
from sightline.search.request import User, build_request
from sightline.search.timestamps import parse_period, to_datetime
from tests.support.chat import declare_message, declare_table

MESSAGE = declare_message(
    facets=["channelIds"],
    sorts={"liked": "-likes"},
    predicates={"mine": "doc.author_id = :actor"},
    operators={"order": {"sorts": ["liked", "oldest"]}},
)
REGISTRY = Registry([MESSAGE, declare_table("users")])


def create_request(q="plan", **options):
    options = {"types": None, "limit": None} | options
    return build_request(REGISTRY, Limits(), User("1", "{}"), q, **options)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"facets": "fromUserIds"}, "unknown facet 'fromUserIds'"),
        ({"sort": "likes"}, "Did you mean 'liked'"),
        ({"predicates": ["mien"]}, "unknown predicate 'mien'"),
        ({"page": 2, "cursor": "a"}, "either page or cursor"),
        ({"page": 0}, "page must be a whole number"),
        ({"page": 501}, "limits.max_counted_matches"),
        ({"facets": "channelIds", "facet_limit": 0}, "facetLimit must be a whole number"),
        ({"facets": "channelIds", "facet_prefix": "\0"}, "facetPrefix must be valid text"),
        ({"facet_limit": 5}, "require facets"),
        ({"total": "yes"}, "total must be true or false"),
        ({"filters": ["channelIds"]}, "filters must map names to values"),
        *(
            ({"time_zone": zone}, "unknown timeZone")
            for zone in ("Mars", "", "Europe", "/a", "\0", "__init__/a", "a/" * 900 + "a")
        ),
    ],
)
def test_bad_argument_names_its_cause(options, cause):
    with pytest.raises(BadRequest, match=cause):
        create_request(**options)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"q": ""}, ["message", "users"]),
        ({"q": "-is:mine -on:2026", "filters": {"channelIds.not": 1}}, ["message", "users"]),
        ({"facets": "channelIds", "sort": "oldest", "page": 500}, ["message", "users"]),
        ({"sort": "liked"}, ["message"]),
        ({"predicates": "mine"}, ["message"]),
        ({"filters": {"channelIds.gt": 1}}, ["message"]),
        ({"q": "on:2026"}, ["message"]),
        ({"q": "plan in:title"}, []),
        ({"q": "order:unknown"}, []),
    ],
)
def test_surface_without_a_requested_condition_is_omitted(options, expected):
    assert [surface.name for surface in create_request(**options).surfaces] == expected


def test_every_sequence_of_connectives_parses():
    tokens = ["AND", "OR", "plan", "-draft", "is:mine", "before:2026"]
    for sequence in product(tokens, repeat=4):
        request = create_request(" ".join(sequence))
        assert request.plain_text.count("plan") == sequence.count("plan"), sequence


def test_last_typed_sort_overrides_the_argument():
    assert create_request("plan order:oldest Order:Liked", sort="newest").sort == "liked"
    assert create_request("plan -order:liked").is_ranked


def test_cursor_is_bound_to_the_conditions_but_not_to_counts():
    conditions = [{}, {"typos": False}, {"predicates": "mine"}, {"time_zone": "Asia/Tokyo"}]
    bindings = [create_request(types="message", **item).cursor_binding for item in conditions]
    assert len(set(bindings)) == len(conditions)
    counted = create_request(types="message", total=True, facets="channelIds", page=2)
    assert counted.cursor_binding == bindings[0]


@pytest.mark.parametrize(
    ("day", "zone", "hours"),
    [
        ("2026-03-29", "Europe/Berlin", 23),
        ("2026-10-25", "Europe/Berlin", 25),
        ("2018-11-04", "America/Sao_Paulo", 23),  # It has no midnight.
        ("2025-11-02", "America/Havana", 25),  # It has two.
    ],
)
def test_day_spans_its_local_date(day, zone, hours):
    time_zone = ZoneInfo(zone)
    start, end = parse_period(day, time_zone)
    assert to_datetime(end) - to_datetime(start) == timedelta(hours=hours)
    dates = [to_datetime(t).astimezone(time_zone).date() for t in (start - 1, start, end - 1, end)]
    assert [(item - date.fromisoformat(day)).days for item in dates] == [-1, 0, 0, 1]
    assert {parse_bound(DATE, item, day, time_zone).value for item in ("gte", "lte")} == {day}


def test_bounds_reach_the_first_and_last_dates():
    assert parse_bound(DATE, "lte", "9999", ZoneInfo("Asia/Tokyo")) == ("9999-12-31", True)
    assert parse_bound(TIMESTAMPTZ, "gte", "0001", UTC) == ("0001-01-01 00:00:00+00", True)
    assert to_datetime(parse_period("2024/2").end) == datetime(2024, 3, 1, tzinfo=UTC)


def test_integer_bound_admits_the_same_integers_as_the_number():
    rng = random.Random(1)
    comparisons = {"gt": gt, "gte": ge, "lt": lt, "lte": le}
    for _ in range(500):
        name = rng.choice(list(comparisons))
        text = rng.choice([str(rng.randint(-12, 12) / 4), "1e19", "-1e19"])
        value, is_inclusive = parse_bound(INTEGER, name, text, UTC)
        compare = comparisons[name[:2] + "e" * is_inclusive]
        for integer in (-(2**63), *range(-4, 5), 2**63 - 1):
            assert compare(integer, int(value)) == comparisons[name](integer, Decimal(text))
