"""Access control: no hidden document is shown or can be inferred. No worker runs here."""

from dataclasses import replace

import pytest

from sightline import Auth, Limits
from sightline.errors import BadRequest, NotFound
from tests.support.chat import (
    ANA,
    BEN,
    NOBODY,
    declare_message,
    declare_message_access,
    declare_table,
)
from tests.support.search import get_ids, search_ids, search_pages

VERSIONED = declare_message_access(version="SELECT acl FROM users WHERE id = :actor")


def hide_by_scope(environment, body, count):
    environment.insert_messages(body, count, channel=3)


def hide_by_allow(environment, body, count):
    environment.execute("INSERT INTO blocks VALUES (1, 2) ON CONFLICT DO NOTHING")
    environment.insert_messages(body, count, author=2)


parametrize_hiding = pytest.mark.parametrize("hide", [hide_by_scope, hide_by_allow])


def test_each_actor_finds_only_their_scopes(environment, app):
    one, two, three = (
        environment.insert_messages("plan", channel=channel) for channel in (1, 2, 3)
    )
    app.sync()
    visible_ids = [search_ids(app, "plan", actor) for actor in (ANA, BEN, NOBODY)]
    assert visible_ids == [one | two, two | three, set()]


@parametrize_hiding
def test_hidden_top_matches_do_not_shorten_a_page(environment, app, hide):
    hide(environment, "plan plan", 500)
    lower_ranked = environment.insert_messages("a plan among a good many other words", count=12)
    app.sync()
    first, second = search_pages(app, "plan", limit=10)
    assert (len(first.results), set(get_ids(first) + get_ids(second))) == (10, lower_ranked)


@parametrize_hiding
@pytest.mark.parametrize("limit", [3, 20])
def test_has_more_ignores_hidden_matches(environment, app, hide, limit):
    environment.insert_messages("plan", count=3)
    hide(environment, "plan and more", 37)
    app.sync()
    body = app.search("plan", actor=ANA, limit=limit).to_json()
    assert len(body.pop("results")) == 3
    assert body == {"nextCursor": None, "hasMore": False, "degraded": []}


@pytest.mark.parametrize("declaration", [declare_message(), VERSIONED])
def test_removed_member_finds_nothing(environment, declaration):
    inserted = environment.insert_messages("plan")
    app = environment.create_synced_app(declaration)
    assert search_ids(app, "plan") == inserted
    # The version is unchanged, so the cached scope is stale and only the recheck denies access.
    environment.execute("DELETE FROM members WHERE channel_id = 1")
    assert search_ids(app, "plan") == set()


def test_visibility_follows_a_channels_private_flag(environment):
    scopes = f"SELECT id FROM channels WHERE NOT private UNION {VERSIONED.access.scopes};"
    inserted = environment.insert_messages("plan", channel=4)
    app = environment.create_synced_app(declare_message_access(scopes=scopes))
    for private, visible in ((False, inserted), (True, set()), (False, inserted)):
        environment.execute("UPDATE channels SET private = %s WHERE id = 4", private)
        assert search_ids(app, "plan") == visible


def test_scopes_are_cached_only_with_access_version(environment):
    inserted = environment.insert_messages("plan", channel=3)
    plain, versioned = environment.create_synced_app(), environment.create_app(VERSIONED)
    assert search_ids(plain, "plan") == search_ids(versioned, "plan") == set()
    environment.execute("INSERT INTO members VALUES (1, 3)")
    assert (search_ids(plain, "plan"), search_ids(versioned, "plan")) == (inserted, set())
    environment.execute("UPDATE users SET acl = acl + 1")
    assert search_ids(versioned, "plan") == inserted


def test_null_access_version_disables_the_scope_cache(environment):
    environment.execute("UPDATE users SET acl = NULL")
    inserted = environment.insert_messages("plan", channel=3)
    app = environment.create_synced_app(VERSIONED)
    assert search_ids(app, "plan") == set()
    environment.execute("INSERT INTO members VALUES (1, 3)")
    assert search_ids(app, "plan") == inserted


def test_scope_cache_is_keyed_by_claims(environment):
    scopes = "SELECT (:claims ->> 'channel')::int"
    one, two = (
        environment.insert_messages("plan", channel=1),
        environment.insert_messages("plan", channel=2),
    )
    app = environment.create_synced_app(declare_message_access(scopes=scopes, version="SELECT 1"))
    assert [search_ids(app, "plan", claims={"channel": n}) for n in (1, 2, None)] == [
        one,
        two,
        set(),
    ]


@pytest.mark.parametrize(
    "change",
    [
        "DELETE FROM messages",
        "UPDATE messages SET body = 'the plan'",
        "UPDATE messages SET channel_id = 3",
        "UPDATE messages SET channel_id = NULL",
        "UPDATE channels SET deleted_at = now()",
        "INSERT INTO blocks VALUES (1, 1)",
    ],
)
def test_committed_change_applies_before_reindexing(environment, app, change):
    environment.insert_messages("the secret plan")
    app.sync()
    environment.execute(change)
    assert search_ids(app, "secret") == search_ids(app, "plan") == set()


def test_result_fields_come_from_the_live_row(environment, app):
    environment.insert_messages("plan")
    app.sync()
    environment.execute("UPDATE users SET name = 'Renamed'; UPDATE messages SET channel_id = 2")
    [result] = app.search("plan", actor=ANA).results
    assert (result.fields, result.url) == ({"authorName": "Renamed"}, "/channels/2/1")


def test_filters_and_dates_are_rechecked_on_the_live_row(environment, app):
    environment.insert_messages("plan")
    app.sync()
    environment.execute("UPDATE messages SET author_id = 2, created_at = '2001-01-01'")
    assert search_ids(app, "plan", filters={"fromUserIds": 1}) == set()
    assert search_ids(app, "plan", after="2020-01-01") == set()


def test_filter_cannot_widen_the_scope(environment, app):
    environment.insert_messages("plan", channel=3)
    app.sync()
    assert search_ids(app, "", filters={"channelIds": [3]}) == set()


@pytest.mark.parametrize("actor", ["ana", "1 OR true", "9" * 30, "1\0", "\ud800", "1\n2"])
def test_unparsable_actor_finds_nothing(environment, app, actor):
    environment.insert_messages("plan")
    app.sync()
    assert search_ids(app, "plan", actor) == set()
    with pytest.raises(NotFound):
        app.open("message", "1", actor=actor)


@pytest.mark.parametrize("actor", [None, ""])
def test_search_requires_an_actor(app, actor):
    with pytest.raises(BadRequest, match="user id is required"):
        app.search("plan", actor=actor)


def test_owner_rule_matches_only_the_actors_rows(environment):
    own_ids, _ = (
        environment.insert_messages("plan", author=1),
        environment.insert_messages("plan", author=2),
    )
    app = environment.create_synced_app(declare_table("messages", access={"owner": "author_id"}))
    assert search_ids(app, "plan") == search_ids(app, "plan", "01") == own_ids


def test_array_scope_matches_any_element_and_never_null(environment):
    environment.execute(
        "CREATE TABLE files (id int PRIMARY KEY, body text DEFAULT 'plan', readers int[]);"
        "INSERT INTO files (id, readers) VALUES (1, '{5,1}'), (2, '{3}'), (3, NULL), (4, '{NULL}')"
    )
    scopes = "SELECT channel_id FROM members WHERE user_id = :actor UNION SELECT NULL"
    for access in ({"scope": "readers", "scopes": scopes}, {"owner": "readers"}):
        assert search_ids(
            environment.create_synced_app(declare_table("files", access=access)), "plan"
        ) == {"1"}


def test_access_paths_have_separate_scope_namespaces(environment):
    access_paths = [
        {"scope": "channel_id", "scopes": VERSIONED.access.scopes},
        {"owner": "author_id"},
    ]
    by_scope, by_owner = (
        environment.insert_messages("plan", channel=2, author=9),
        environment.insert_messages("plan", channel=9),
    )
    environment.insert_messages(
        "plan", channel=9, author=2
    )  # 2 is one of Ana's channels, but is not Ana
    app = environment.create_synced_app(declare_table("messages", access={"any": access_paths}))
    assert search_ids(app, "plan") == by_scope | by_owner


@pytest.mark.parametrize(
    ("column_type", "stored_value", "actor"),
    [("numeric", "1.50", "1.5"), ("citext", "Ana", "aNA"), ("char(5)", "ana", "ana ")],
)
def test_equal_scope_values_match_in_any_text_representation(
    environment, column_type, stored_value, actor
):
    environment.execute(
        "CREATE EXTENSION citext;"
        f"CREATE TABLE notes (id int PRIMARY KEY, body text, who {column_type})"
    )
    environment.execute("INSERT INTO notes VALUES (1, 'plan', %s)", stored_value)
    assert search_ids(
        environment.create_synced_app(declare_table("notes", access={"owner": "who"})),
        "plan",
        actor,
    ) == {"1"}


def test_or_in_allow_cannot_widen_the_scope(environment):
    environment.insert_messages("plan")
    app = environment.create_synced_app(
        declare_message_access(allow="doc.id < 0 OR true -- anyone", version="SELECT 1")
    )
    assert search_ids(app, "plan") == {"1"}
    environment.execute("DELETE FROM members")
    assert search_ids(app, "plan") == set()


def test_auth_active_denies_a_deactivated_actor(environment):
    environment.insert_messages("plan")
    app = environment.create_synced_app(
        auth=Auth(active="(SELECT active FROM users WHERE id = :actor)")
    )
    assert search_ids(app, "plan") == {"1"}
    environment.execute("UPDATE users SET active = false")
    assert search_ids(app, "plan") == set()
    with pytest.raises(NotFound):
        app.open("message", 1, actor=ANA)


def test_access_control_can_only_remove_results(environment):
    def select_odd_ids(user_id, results):
        selected = [replace(r, safe_snippet="forged") for r in results if int(r.id) % 2]
        return selected + [replace(r, id="99") for r in results]

    environment.insert_messages("plan", count=8)
    app = environment.create_synced_app(declare_message(access_control=select_odd_ids))
    first, second = search_pages(app, "plan", limit=3)
    assert get_ids(first) + get_ids(second) == ["7", "5", "3", "1"]
    assert first.results[0].safe_snippet == "<mark>plan</mark>"
    with pytest.raises(NotFound):
        app.open("message", 2, actor=ANA)


def test_open_reauthorizes_and_reports_forbidden_as_not_found(environment, app):
    environment.insert_messages("the <plan>")
    assert app.open("message", "1", actor=ANA).full_text == "the <plan>"
    messages = set()
    for resource_type, key in [("message", "1"), ("message", "2"), ("message", "x"), ("nope", "1")]:
        with pytest.raises(NotFound) as raised:
            app.open(resource_type, key, actor=BEN)
        messages.add(str(raised.value))
    assert len(messages) == 1


@pytest.mark.parametrize("sort", ["relevance", "newest"])
def test_rejection_limit_reports_incomplete_and_pagination_continues(environment, sort):
    visible = environment.insert_messages("a plan among other words", count=2)
    hide_by_allow(environment, "plan", 700)
    app = environment.create_synced_app(limits=Limits(rejected_candidates=100))
    *incomplete_pages, last = search_pages(app, "plan", sort=sort)
    assert len(incomplete_pages) > 1
    assert all(page.degraded == ["incomplete"] for page in incomplete_pages)
    assert (set(get_ids(last)), last.degraded) == (visible, [])


def test_cursor_length_is_independent_of_hidden_matches(environment, app):
    environment.insert_messages("plan and idea", count=3)
    hide_by_allow(environment, "plan", 300)
    app.sync()
    assert len({len(app.search(q, actor=ANA, limit=1).next_cursor) for q in ("plan", "idea")}) == 1
