"""Predicates, and how filters and built-in operators apply to surfaces that differ."""

import pytest

from sightline import Limits, SightlineError
from sightline.errors import BadConfig, BadRequest, QueryFailed
from sightline.postgres import search_reader
from tests.support.chat import ANA, BEN, declare_message, declare_table
from tests.support.search import get_ids, search_all_ids, search_ids, search_pages

STARS = "CREATE TABLE stars (who int, message int, PRIMARY KEY (who, message));"
PREDICATES = {
    "starred": "EXISTS (SELECT FROM stars s WHERE s.who = :actor AND s.message = doc.id)",
    "saved": {"keys": "SELECT message FROM stars WHERE who = :actor"},
}


def test_predicates_are_live_and_never_widen_access(environment):
    environment.execute(f"{STARS} INSERT INTO stars VALUES (1, 1), (1, 3), (2, 2)")
    environment.insert_messages("plan", count=2, channel=2)
    environment.insert_messages("plan", channel=3)
    app = environment.create_synced_app(declare_message(predicates=PREDICATES))
    for name in PREDICATES:
        assert search_ids(app, "plan", predicates=name) == {"1"}
        assert search_ids(app, f"-is:{name}", BEN) == {"1", "3"}
    environment.execute("DELETE FROM stars")
    for name in PREDICATES:
        assert search_ids(app, f"is:{name}") == set()
        assert search_ids(app, f"plan -is:{name}") == {"1", "2"}


def test_predicate_fails_only_on_a_visible_match(environment):
    environment.execute(
        "CREATE TABLE notes (id int PRIMARY KEY, body text, owner int, level text);"
        "INSERT INTO notes SELECT n, 'plan', 1, '1' FROM generate_series(1, 6) n"
    )
    surface = declare_table(
        "notes",
        access={"owner": "owner"},
        predicates={"urgent": "doc.level::int > 0"},
        access_control=lambda user, results: [item for item in results if item.id != "5"],
    )
    app = environment.create_synced_app(surface)
    app.erase("notes", 4, reason="moderated")
    environment.execute(
        "UPDATE notes SET level = 'high' WHERE id BETWEEN 2 AND 5;"
        "UPDATE notes SET owner = 2 WHERE id = 2; UPDATE notes SET body = 'other' WHERE id = 3"
    )
    for _ in range(2):  # The second search is prefetched.
        page = app.search("plan is:urgent", actor=ANA, sort="oldest", total=True)
        assert (get_ids(page), page.total.value, page.degraded) == (["1", "6"], 2, [])
    environment.execute("UPDATE notes SET level = 'high' WHERE id = 6")
    with pytest.raises(QueryFailed, match="22P02"):
        app.search("plan is:urgent", actor=ANA)


def test_selective_predicate_fills_its_page_or_is_incomplete(environment, monkeypatch):
    environment.execute(f"{STARS} INSERT INTO stars SELECT 1, generate_series(1, 3)")
    environment.insert_messages("plan", count=500)
    surface = declare_message(predicates=PREDICATES)
    page = environment.create_synced_app(surface).search("is:starred", actor=ANA)
    assert (get_ids(page), page.degraded) == (["3", "2", "1"], [])

    limited_app = environment.create_app(surface, limits=Limits(rejected_candidates=50))
    first_page, *later_pages = search_pages(limited_app, "is:starred")
    assert (get_ids(first_page), first_page.degraded) == ([], ["incomplete"])
    assert [key for page in later_pages for key in get_ids(page)] == ["3", "2", "1"]
    page = limited_app.search("is:saved", actor=ANA)
    assert (get_ids(page), page.degraded) == (["3", "2", "1"], [])

    monkeypatch.setattr(search_reader, "_MAX_PREDICATE_KEYS", 1)
    assert search_all_ids(environment.create_app(surface), "is:saved") == ["3", "2", "1"]


def test_predicates_run_under_the_role_and_for_anonymous_users(environment, rls):
    environment.execute(
        f"{STARS} INSERT INTO stars VALUES (1, 1), (2, 2), (0, 3);"
        "ALTER TABLE stars ENABLE ROW LEVEL SECURITY;"
        "CREATE POLICY own ON stars USING (who = coalesce(me(), 0));"
        f"GRANT SELECT ON stars TO {rls.member}, {rls.anonymous_role};"
        "UPDATE channels SET private = false"
    )
    environment.insert_messages("plan", count=3)
    by_policy = {
        "listed": {"keys": "SELECT message FROM stars"},
        "tested": "doc.id IN (SELECT message FROM stars)",
    }
    app = environment.create_synced_app(rls.declare_surface(predicates=PREDICATES | by_policy))
    for name in PREDICATES | by_policy:
        assert search_ids(app, f"is:{name}") == {"1"}
        expected = {"3"} if name in by_policy else set()
        assert search_ids(app, f"is:{name}", None) == expected
        assert search_ids(app, f"-is:{name}", None) == {"1", "2", "3"} - expected


def test_key_predicate_supports_composite_and_ambiguous_keys(environment):
    environment.execute(
        "CREATE TABLE pairs (a int, b text, body text, PRIMARY KEY (a, b));"
        "INSERT INTO pairs VALUES (1, 'x', 'plan'), (1, 'y', 'plan');"
        "CREATE TABLE prices (id numeric PRIMARY KEY, body text);"
        "INSERT INTO prices VALUES (1.50, 'plan'), (2, 'plan')"
    )
    app = environment.create_synced_app(
        declare_table("pairs", predicates={"p": {"keys": "VALUES (1, 'y'), (NULL, 'x')"}}),
        declare_table("prices", predicates={"p": {"keys": "SELECT 1.5"}}),
    )
    assert search_ids(app, "is:p") == {'[1, "y"]', "1.50"}
    assert search_ids(app, "-is:p") == {'[1, "x"]', "2"}


def test_check_names_the_invalid_setting(environment):
    by_author = {"filter": "fromUserIds"}
    for fields, cause in [
        ({"predicates": {"p": "doc.nothing"}}, "predicates.p: column doc.nothing"),
        ({"predicates": {"p": "doc.id"}}, "predicates.p: argument of IS TRUE"),
        ({"predicates": {"p": {"keys": "SELECT body FROM users"}}}, 'predicates.p: column "body"'),
        ({"predicates": {"p": {"keys": "SELECT 1, 2"}}}, "predicates.p: .*too many columns"),
        ({"operators": {"o": by_author | {"suggest": "SELECT x || :prefix"}}}, "o.suggest: column"),
        ({"facets": "channelIds", "facet_labels": {"channelIds": "x"}}, "facet_labels.channelIds"),
        (
            {"filters": {"f": "body"}, "operators": {"o": {"filter": "f", "bound": "gt"}}},
            "operators.o.bound: the filter 'f' is not a number",
        ),
    ]:
        with pytest.raises(BadConfig, match=cause):
            environment.create_app(declare_message(**fields)).install()


def test_readiness_runs_each_predicate(environment):
    environment.execute(STARS)
    environment.create_synced_app(declare_message(predicates=PREDICATES)).check_readiness()
    environment.execute("DROP TABLE stars")
    for name, predicate in PREDICATES.items():
        with pytest.raises(SightlineError, match="stars"):
            environment.create_app(declare_message(predicates={name: predicate})).check_readiness()


def test_declared_names_win_over_built_in_ones(environment):
    environment.execute(
        "CREATE TABLE notes (id text PRIMARY KEY, title text, body text, day date);"
        "INSERT INTO notes VALUES ('a', 'plan', 'is:new', '2026-03-05'), ('b', 'x', 'plan', NULL)"
    )
    environment.insert_messages("plan")
    environment.insert_messages("plan", channel=2)
    lookup = "SELECT 2 WHERE :value IN ('title', '2026-03-05', 'done')"
    operators = {name: {"filter": "page", "lookup": lookup} for name in ("in", "on", "is")}
    notes = declare_table(
        "notes", title="title", time="day", filters={"page": "id"}, predicates={"done": "true"}
    )
    app = environment.create_synced_app(
        declare_message(filters={"page": "channel_id"}, operators=operators), notes
    )
    assert search_ids(app, "plan in:title") == {"2", "a"}
    assert search_ids(app, "plan is:done") == {"2", "a", "b"}
    for time_zone in ("UTC", "America/Los_Angeles", "Pacific/Kiritimati"):
        options = {"time_zone": time_zone}
        assert search_ids(app, "on:2026-03-05", **options) == {"2", "a"}
        assert search_ids(app, "before:2026-03-05", types="notes", **options) == set()
        assert search_ids(app, "after:2026-03-04", types="notes", **options) == {"a"}

    # A value is an error only if it suits no searched surface.
    assert search_ids(app, "", filters={"page": ["a", "1"]}) == {"a", "1"}
    assert search_ids(app, "", filters={"page.gt": 1}) == {"2"}
    with pytest.raises(BadRequest, match="page must be an integer"):
        app.search(actor=ANA, types="message", filters={"page": "a"})


def test_built_in_operator_with_another_value_is_text(index_texts):
    texts = "is:new", "in:time", "on:call", "in:title"
    search = index_texts(*texts, predicates={"mine": "true"})
    assert [search(text) for text in texts[:3]] == [[text] for text in texts[:3]]
    assert set(search("-in:title")) == set(texts[:3])
