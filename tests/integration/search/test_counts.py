"""Totals and facets."""

from datetime import date

import pytest

from sightline import Auth, Facet, Limits, Total
from tests.support.chat import (
    ANA,
    BEN,
    MESSAGE,
    NOBODY,
    declare_message,
    declare_message_access,
    declare_table,
)
from tests.support.lessons import (
    GARDEN,
    LESSON_SCHEMA,
    MUSIC,
    QUEUES,
    declare_lesson,
    insert_lesson,
)
from tests.support.search import search_all_ids

FACETS = ["channelIds", "fromUserIds"]
PART_SCHEMA = """
CREATE TABLE parts (
    maker text, id int, body text DEFAULT 'bolt', kind text, tags int[], tag_names text[],
    price numeric, sold date, in_stock bool, serial int8, owners int[] DEFAULT '{1}',
    PRIMARY KEY (maker, id)
);
INSERT INTO parts (maker, id, kind, tags, tag_names, price, sold, in_stock, serial) VALUES
    ('a', 1, 'brass', '{1,2,1}', '{Métal,Dark Red,Métal}', 1.25, '2026-01-02', true, 2 ^ 60),
    ('a', 2, 'brass', '{2,NULL}', '{Dark Red}', 980, '2026-03-04', false, NULL),
    ('b', 1, 'steel', '{}', '{}', 'NaN', 'infinity', true, NULL),
    ('b', 2, NULL, NULL, NULL, 1e400, NULL, NULL, NULL);
INSERT INTO parts (maker, id, kind, price, owners) VALUES ('c', 1, 'gold', 9999, '{2,3}');
"""
PART_FILTERS = ["kind", "tags", "price", "sold", "in_stock", "serial"]
PART = declare_table(
    "parts",
    filters={name: name for name in PART_FILTERS},
    facets=PART_FILTERS,
    facet_labels={"tags": "tag_names"},
    access={"owner": "owners"},
)


def count_values(app, q, name, actor=ANA, **options):
    """Return the count of each value of the facet `name`."""
    facet = app.search(q, actor=actor, facets=[name], **options).facets[name]
    return {item.value: item.count for item in facet.values}


def get_total(app, q, actor=ANA, **options):
    """Return the total, which must be exact."""
    page = app.search(q, actor=actor, total=True, **options)
    assert (page.total.relation, page.degraded) == ("eq", [])
    return page.total.value


def test_page_has_counts_only_on_request(environment):
    environment.insert_messages("hello", 3, channel=1)
    environment.insert_messages("hello", 2, channel=2, author=2)
    environment.insert_messages("hello", 4, channel=3)
    surface = declare_message(facets=FACETS, facet_labels={"fromUserIds": "authorName"})
    app = environment.create_synced_app(surface)
    assert app.search("hello", actor=ANA).to_json().keys().isdisjoint(["total", "facets"])
    body = app.search("hello", actor=ANA, total=True, facets="fromUserIds", limit=1).to_json()
    assert body["total"] == {"value": 5, "relation": "eq"}
    values = [{"value": 1, "count": 3, "label": "Ana"}, {"value": 2, "count": 2, "label": "Ben"}]
    assert body["facets"] == {
        "fromUserIds": {"values": values, "min": 1, "max": 2, "exhaustive": True}
    }
    assert count_values(app, "", "channelIds", BEN) == {3: 4, 2: 2}
    assert count_values(app, "hello", "channelIds", filters={"fromUserIds": 2}) == {2: 2}
    for q, actor in [("absent", ANA), ("hello", NOBODY)]:
        page = app.search(q, actor=actor, total=True, facets="channelIds")
        assert (page.total, page.facets) == (Total(0), {"channelIds": Facet()})


def test_facets_of_each_type(environment):
    environment.execute(PART_SCHEMA)
    app = environment.create_synced_app(PART)
    facets = app.search("bolt", actor=ANA, facets=PART_FILTERS).to_json()["facets"]
    assert facets["price"] == {"values": [], "min": 1.25, "max": 980, "exhaustive": True}
    assert (facets["sold"]["min"], facets["sold"]["max"]) == ("2026-01-02", str(date(2026, 3, 4)))
    assert facets["serial"]["values"] == [{"value": str(2**60), "count": 1}]
    assert (facets["serial"]["min"], facets["serial"]["max"]) == (str(2**60), str(2**60))
    assert facets["tags"]["values"] == [
        {"value": 2, "count": 2, "label": "Dark Red"},
        {"value": 1, "count": 1, "label": "Métal"},
    ]
    assert count_values(app, "bolt", "kind") == {"brass": 2, "steel": 1}
    assert count_values(app, "bolt", "in_stock") == {True: 2, False: 1}
    assert count_values(app, "bolt", "kind", facet_limit=1) == {"brass": 2}
    for name, prefix, expected in [
        ("kind", "ST", {"steel": 1}),
        ("kind", "teel", {}),
        ("kind", "go", {}),
        ("kind", "%", {}),
        ("tags", "met", {1: 1}),
        ("tags", "re", {2: 2}),
    ]:
        assert count_values(app, "bolt", name, facet_prefix=prefix, facet_limit=1) == expected


def test_timestamp_bounds_are_utc_and_select_their_rows(environment):
    database = environment.fetch_value("SELECT current_database()")
    environment.execute(
        f"ALTER DATABASE {database} SET timezone = 'America/New_York';"
        "CREATE TABLE zoned (id int PRIMARY KEY, body text, due timestamptz);"
        "CREATE TABLE naive (id int PRIMARY KEY, body text, due timestamp);"
        "INSERT INTO zoned VALUES (1, '', '2026-03-05T10:00:00.5Z');"
        "INSERT INTO naive VALUES (2, '', '2026-03-05T10:00')"
    )
    app = environment.create_synced_app(
        *(
            declare_table(name, filters={"due": "due"}, facets=["due"])
            for name in ("zoned", "naive")
        )
    )
    due = app.search(actor=ANA, facets="due").facets["due"]
    assert (due.min, due.max) == ("2026-03-05T10:00:00+00:00", "2026-03-05T10:00:00.500000+00:00")
    for time_zone in (None, "Asia/Tokyo"):
        for filters, expected in [
            ({"due.lte": due.min}, ["2"]),
            ({"due.gte": due.max}, ["1"]),
            ({"due": "2026-03-05T12:00+02:00"}, ["2"]),
        ]:
            assert search_all_ids(app, "", filters=filters, time_zone=time_zone) == expected


def test_changes_are_not_counted_while_the_worker_is_stopped(environment):
    environment.insert_messages("hello", 8)
    environment.insert_messages("hello", channel=2)
    environment.insert_messages("hello", author=2)
    auth = Auth(active="SELECT active FROM users WHERE id = :actor")
    app = environment.create_synced_app(declare_message(facets=FACETS), auth=auth)
    changes = [
        lambda: environment.execute("UPDATE messages SET body = 'bye' WHERE id = 1"),
        lambda: environment.execute("DELETE FROM messages WHERE id = 2"),
        lambda: environment.execute("UPDATE messages SET channel_id = 3 WHERE id = 3"),
        lambda: app.erase("message", 4, reason="gdpr"),
        lambda: app.erase_where("message", "channelIds", 2, reason="gdpr"),
        lambda: environment.execute("INSERT INTO blocks VALUES (1, 2)"),
    ]
    for change_count, apply_change in enumerate(changes, 1):
        apply_change()
        assert get_total(app, "hello") == len(search_all_ids(app, "hello")) == 10 - change_count
    assert count_values(app, "hello", "channelIds") == {1: 4}
    environment.execute("UPDATE users SET active = false")
    assert get_total(app, "hello") == 0


def test_count_stops_at_its_limit_whatever_is_hidden(environment):
    environment.insert_messages("hello", 5)
    surface = declare_message(facets=FACETS)
    app = environment.create_synced_app(surface, limits=Limits(max_counted_matches=5))
    environment.execute("INSERT INTO blocks VALUES (1, 2)")
    environment.insert_messages("hello", 60, channel=2, author=2)
    app.sync()
    assert get_total(app, "hello") == 5
    environment.insert_messages("hello", channel=2)
    app.sync()
    page = app.search("hello", actor=ANA, total=True, facets="channelIds")
    assert (page.total, page.degraded) == (Total(5, "gte"), [])
    facet = page.facets["channelIds"]
    assert (sum(item.count for item in facet.values), facet.exhaustive) == (5, False)


def test_count_that_rejects_too_much_is_degraded(environment):
    environment.execute("INSERT INTO blocks VALUES (1, 2)")
    environment.insert_messages("hello", 40, author=2)
    environment.insert_messages("hello")
    limits = Limits(max_counted_matches=2, rejected_candidates=35)
    app = environment.create_synced_app(limits=limits)
    page = app.search("hello", actor=ANA, total=True)
    assert page.total == Total(1, "gte") and "counts" in page.degraded


def test_count_that_times_out_keeps_the_page(environment):
    environment.insert_messages("hello", 400)
    surface = declare_message_access(allow="pg_sleep(0.01 + doc.id * 0) IS NOT NULL")
    app = environment.create_synced_app(surface, limits=Limits(search_seconds=1))
    page = app.search("hello", actor=ANA, total=True, limit=1)
    assert (len(page.results), page.total, page.degraded) == (1, Total(0, "gte"), ["counts"])


def test_group_counts_once(environment):
    environment.insert_messages("hello", 3, channel=1)
    environment.insert_messages("hello", 2, channel=2)
    environment.insert_messages("hello", 2, channel=2, author=2)
    environment.insert_messages("hello", 2, channel=2, author=None)
    app = environment.create_synced_app(declare_message(facets=FACETS, group="author_id"))
    assert get_total(app, "hello") == len(search_all_ids(app, "hello")) == 4
    assert count_values(app, "hello", "channelIds") == {2: 4, 1: 1}
    assert get_total(app, "hello", within=1) == len(search_all_ids(app, "hello", within=1)) == 4


def test_surfaces_are_added(environment):
    environment.execute(
        "CREATE TABLE notes (id serial PRIMARY KEY, body text DEFAULT 'hello', channel int);"
        "INSERT INTO notes (channel) VALUES (7), (7), (7), (2), (2)"
    )
    environment.insert_messages("hello", 3, channel=1)
    environment.insert_messages("hello", 2, channel=2)
    note = declare_table("notes", filters={"channelIds": "channel"}, facets=["channelIds"])
    app = environment.create_synced_app(declare_message(facets=FACETS), note)
    page = app.search("hello", actor=ANA, total=True)
    assert page.total == Total(10, "eq", {"message": 5, "notes": 5})
    assert count_values(app, "hello", "channelIds", facet_limit=1) == {2: 4}
    assert count_values(app, "hello", "fromUserIds") == {1: 5}


def test_access_control_applies(environment):
    environment.insert_messages("hello", 30)
    surface = declare_message(
        facets=FACETS, access_control=lambda _, results: [r for r in results if int(r.id) % 3 == 0]
    )
    app = environment.create_synced_app(surface)
    assert (get_total(app, "hello"), count_values(app, "hello", "channelIds")) == (10, {1: 10})


def test_policies_and_tombstones_apply_under_a_role(environment, rls):
    environment.insert_messages("hello", 4)
    environment.insert_messages("hello", 2, channel=3)
    app = environment.create_synced_app(
        rls.declare_surface(
            rule={"signed_in": True}, filters={"channelIds": "channel_id"}, facets=["channelIds"]
        )
    )
    assert count_values(app, "hello", "channelIds") == {1: 4}
    app.erase("message", 1, reason="gdpr")
    environment.execute("UPDATE messages SET body = 'bye' WHERE id = 2")
    assert (get_total(app, "hello"), get_total(app, "hello", BEN)) == (2, 2)


def test_narrower_installed_rule_applies(environment):
    environment.insert_messages("hello", 6)
    app = environment.create_synced_app()
    assert get_total(app, "hello") == 6
    environment.create_app(declare_message_access(allow="doc.id < 3")).install()
    assert get_total(app, "hello") == 2


def test_row_that_cannot_be_evaluated_is_not_counted(environment):
    environment.insert_messages("hello", 40)
    source = MESSAGE.source.replace("m.body", "m.body || left('', 1 / (m.likes - 1)) AS body")
    app = environment.create_synced_app(declare_message(source=source))
    environment.execute("UPDATE messages SET likes = 1 WHERE id = 1")
    assert get_total(app, "hello") == 39


@pytest.mark.parametrize("index_type", ["text", "both"])
def test_long_content_is_counted_as_it_is_returned(environment, index_type):
    environment.execute(LESSON_SCHEMA)
    keys = [insert_lesson(environment, text) for text in (QUEUES, GARDEN, MUSIC)]
    insert_lesson(environment, QUEUES, course=3)
    app = environment.create_synced_app(declare_lesson(index_type=index_type))
    for q, options in [
        ("broker", {}),
        ("how often should tomatoes get a drink of water", {}),
        ("growing vegetables", {}),
        ("stream", {"within": keys[0]}),
    ]:
        assert get_total(app, q, **options) == len(search_all_ids(app, q, **options)), q
    assert get_total(app, "how often should tomatoes get a drink of water") == 1
