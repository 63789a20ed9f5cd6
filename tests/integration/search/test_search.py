"""The search API: result shape, filters, sorting, pagination and validation."""

import asyncio
import random
from datetime import UTC, date, datetime

import pytest

from sightline import Limits
from sightline.errors import BadRequest
from tests.support.chat import ANA, BEN, MESSAGE, declare_message, declare_table
from tests.support.search import get_ids, search_all_ids, search_ids, search_pages


@pytest.fixture
def dated_app(environment):
    environment.execute(
        "INSERT INTO messages (id, body, channel_id, author_id, created_at) VALUES "
        "(1, 'plan', 1, 1, '2026-01-01Z'), (2, 'a longer plan', 2, 2, '2026-02-01Z'), "
        "(3, 'the longest plan here', 2, 1, '2026-03-01Z'), (4, 'plan of no date', 1, 2, NULL)"
    )
    return environment.create_synced_app()


def test_result_has_the_documented_shape(environment, app):
    environment.execute(
        "INSERT INTO messages VALUES (42, 2, 1, 'how do I mount a <disk>', 0, '2026-07-16 09:30Z')"
    )
    app.sync()
    assert app.search("mount", actor=ANA).to_json()["results"] == [
        {
            "resourceType": "message",
            "id": "42",
            "title": None,
            "safeSnippet": "how do I <mark>mount</mark> a &lt;disk&gt;",
            "createdAt": "2026-07-16T09:30:00Z",
            "url": "/channels/2/42",
            "authorName": "Ana",
        }
    ]


def test_all_terms_must_match_after_analysis(environment, app):
    both, _ = (
        environment.insert_messages("Mounting the NTFS café"),
        environment.insert_messages("mount it"),
    )
    app.sync()
    assert search_ids(app, "cafe ntfs MOUNTED", match="all") == both


def test_title_outweighs_body(environment):
    environment.execute(
        "CREATE TABLE pages (id int PRIMARY KEY, name text, body text, tags text[]);"
        "INSERT INTO pages "
        "VALUES (1, 'knots', 'ropes', '{sailing,NULL}'), (2, 'ropes', 'knots', '{}')"
    )
    app = environment.create_synced_app(declare_table("pages", title="name", text=["body", "tags"]))
    assert [get_ids(app.search(q, actor=ANA)) for q in ("knots", "ropes")] == [
        ["1", "2"],
        ["2", "1"],
    ]
    assert search_ids(app, "knots ropes sailing", match="all") == {"1"}


def test_relevance_and_newest_sort_orders(dated_app):
    assert get_ids(dated_app.search("plan", actor=ANA))[:2] == ["1", "2"]
    assert search_all_ids(dated_app, "plan", sort="newest", limit=1) == ["3", "2", "1", "4"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"filters": {"channelIds": ["2"]}}, "23"),
        ({"filters": {"channelIds": [1, 2], "fromUserIds": 2}}, "24"),
        ({"filters": {"channelIds": ["002", " 9"]}}, "23"),
        ({"filters": {"channelIds": []}}, ""),
        ({"filters": {"channelIds": None}}, "1234"),
        ({"before": "2026-02-01"}, "1"),
        ({"after": date(2026, 2, 1)}, "3"),
        ({"after": "2026-02-01T00:30:00+01:00"}, "23"),
        ({"after": "2026-01-15", "before": datetime(2026, 2, 15, tzinfo=UTC)}, "2"),
        ({"after": "2027-01-01", "before": "2020-01-01"}, ""),
        ({"after": "0001-01-01T00:00+14:00", "before": "9999-12-31T23:59-12:00"}, "123"),
    ],
)
def test_filters_and_dates_restrict_results(dated_app, options, expected):
    assert search_ids(dated_app, "plan", **options) == set(expected)


def test_filter_with_empty_query_lists_newest_first(dated_app):
    assert get_ids(dated_app.search("", actor=ANA, filters={"fromUserIds": 1})) == ["3", "1"]
    assert search_ids(dated_app, "?!", filters={"fromUserIds": 1}) == set()


def test_naive_timestamp_is_utc_and_infinity_is_null(environment):
    environment.execute(
        "CREATE TABLE notes (id int PRIMARY KEY, body text, at timestamp);"
        "INSERT INTO notes VALUES (1, 'a', '2026-01-01 12:00'), (2, 'a', 'infinity')"
    )
    app = environment.create_synced_app(
        declare_table("notes", time="at"), url=f"{environment.url}?options=-cTimeZone%3DAsia/Tokyo"
    )
    times = [result.created_at for result in app.search("a", actor=ANA).results]
    assert times == [datetime(2026, 1, 1, 12, tzinfo=UTC), None]


def test_url_values_are_percent_encoded(environment):
    environment.insert_messages("a/b?c=<d> e")
    app = environment.create_synced_app(declare_table("messages", url="/{{x}}/{body}"))
    assert app.search("b", actor=ANA).results[0].url == "/{x}/a%2Fb%3Fc%3D%3Cd%3E%20e"


@pytest.mark.parametrize("sort", ["relevance", "newest"])
def test_pagination_has_no_duplicates_or_gaps(environment, sort):
    inserted = environment.insert_messages("plan", count=250)
    pages = search_pages(
        environment.create_synced_app(limits=Limits(page_size=100)), "plan", limit=100, sort=sort
    )
    assert [len(page.results) for page in pages] == [100, 100, 50]
    assert {key for page in pages for key in get_ids(page)} == inserted


@pytest.mark.parametrize("sort", ["relevance", "newest"])
def test_inserts_between_pages_cause_no_duplicates(environment, app, sort):
    inserted = environment.insert_messages("the plan", count=30)
    app.sync()
    first = app.search("plan", actor=ANA, sort=sort)
    environment.insert_messages("plan", count=50)
    environment.insert_messages("unrelated words that change the statistics", count=500)
    app.sync()
    second = app.search("plan", actor=ANA, sort=sort, cursor=first.next_cursor)
    assert sorted(get_ids(first) + get_ids(second)) == sorted(inserted)


def test_cursor_is_bound_to_actor_and_query_across_processes(environment, app):
    environment.insert_messages("plan idea", count=3, channel=2)
    app.sync()
    cursor = app.search("plan", actor=ANA, limit=1).next_cursor
    assert len(environment.create_app().search("plan", actor=ANA, cursor=cursor).results) == 2
    for overrides in (
        {"actor": BEN},
        {"q": "idea"},
        {"sort": "newest"},
        {"filters": {"channelIds": 2}},
        {"cursor": cursor[:-9]},
        {"cursor": "é"},
    ):
        with pytest.raises(BadRequest, match="cursor"):
            app.search(**{"q": "plan", "actor": ANA, "cursor": cursor} | overrides)


@pytest.mark.parametrize(("weight", "first"), [(1.2, "users"), (0.8, "message")])
def test_surfaces_are_merged_by_weight(environment, weight, first):
    environment.insert_messages("ana", count=3)
    environment.insert_messages("other", count=100)
    app = environment.create_synced_app(
        MESSAGE, declare_table("users", text=["name"], weight=weight)
    )
    results = [result for page in search_pages(app, "ana", limit=1) for result in page.results]
    assert results[0].resource_type == first
    assert len({(result.resource_type, result.id) for result in results}) == len(results) == 4


def test_types_and_filters_select_surfaces(environment):
    environment.insert_messages("ana")
    names = declare_table("users", text=["name"])
    app = environment.create_synced_app(
        MESSAGE, names, declare_message(name="hidden", universal=False)
    )

    def search_types(**options):
        return sorted(r.resource_type for r in app.search("ana", actor=ANA, **options).results)

    assert search_types() == ["message", "users"]
    assert search_types(types=["hidden", "users"]) == ["hidden", "users"]
    assert (
        search_types(filters={"channelIds": 1}) == search_types(after="2020-01-01") == ["message"]
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"q": "x" * 1001}, "limits.query_characters is 1000"),
        ({"limit": 0}, "from 1 to 50"),
        ({"limit": 51}, "from 1 to 50"),
        ({"sort": "newst"}, "Did you mean 'newest'"),
        ({"types": "mesage"}, "Did you mean 'message'"),
        ({"before": "01/02/2026"}, "before is not a date"),
        ({"after": 5}, "after is not a date"),
        ({"filters": {"channelId": 1}}, "Did you mean 'channelIds'"),
        ({"filters": {"channelIds": range(1001)}}, "1001 values"),
        ({"filters": {"channelIds": "1" * 2001}}, "longer than 2000"),
        ({"claims": {"a": object()}}, "JSON object"),
    ],
)
def test_bad_request_names_its_cause(environment, options, cause):
    with pytest.raises(BadRequest, match=cause):
        environment.create_app().search(**{"q": "plan", "actor": ANA} | options)


def test_special_characters_in_query_are_text(environment, app):
    visible, _ = (
        environment.insert_messages("body plan AND or"),
        environment.insert_messages("body plan AND or", channel=3),
    )
    app.sync()
    assert search_ids(app, "body:plan") == search_ids(app, "'plan'); -- AND") == visible
    fragments = [*"\"'\\()[]{}*?~^:+-%$\0\ud800\u202e é北🚀", "plan", "OR", "held_0:3", "x" * 300]
    rng = random.Random(1)
    for _ in range(300):
        assert search_ids(app, "".join(rng.choices(fragments, k=3)) + "!") <= visible


def test_asearch_returns_the_same_page_as_search(dated_app):
    assert asyncio.run(dated_app.asearch("plan", actor=ANA)) == dated_app.search("plan", actor=ANA)


def test_highlight_timeout_returns_an_incomplete_page_with_a_cursor(environment, app, monkeypatch):
    inserted = environment.insert_messages("hello", count=5)
    app.sync()
    monkeypatch.setattr("sightline.search.merge.monotonic", iter(range(0, 999, 2)).__next__)
    pages = search_pages(app, "hello")
    assert [(len(page.results), page.degraded) for page in pages] == [(3, ["incomplete"]), (2, [])]
    assert {key for page in pages for key in get_ids(page)} == inserted
