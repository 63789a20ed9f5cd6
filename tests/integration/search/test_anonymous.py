"""Searches by an anonymous user."""

import pytest

from sightline import Auth
from sightline.errors import BadRequest, NotFound
from tests.support.chat import ANA, BEN, declare_message, declare_table
from tests.support.search import search_all_ids, search_ids

PUBLIC_OR_JOINED_CHANNELS = """
    SELECT id FROM channels WHERE NOT private
    UNION SELECT channel_id FROM members WHERE user_id = :actor
"""
STAFF = declare_table("staff", table="messages", filters={"salaryBands": "likes"})


def declare_public_message(access=(), **fields):
    rule = {"scope": "channel_id", "scopes": PUBLIC_OR_JOINED_CHANNELS, "anonymous": True}
    return declare_message(access=rule | dict(access), **fields)


@pytest.fixture
def message_keys(environment):
    """The keys of a message in a public channel, and of one in Ana's private channel."""
    environment.execute("UPDATE channels SET private = false WHERE id = 9")
    return environment.insert_messages("hello", channel=9), environment.insert_messages(
        "hello", channel=1
    )


def test_anonymous_user_finds_and_opens_only_public_documents(environment, message_keys):
    (public_key,), (private_key,) = message_keys
    app = environment.create_synced_app(declare_public_message(), STAFF)
    page = app.search("hello", actor=None)
    assert [(result.resource_type, result.id) for result in page.results] == [
        ("message", public_key)
    ]
    assert search_ids(app, "hello", ANA, types="message") == {public_key, private_key}
    assert search_ids(app, "hello", None, types=["staff", "message"]) == {public_key}
    assert search_ids(app, "hello", None, types="staff") == set()
    assert search_ids(app, "hello", None, filters={"salaryBands": 0}) == set()
    assert app.open("message", public_key, actor=None).full_text == "hello"
    for surface, key in [("message", private_key), ("staff", public_key), ("absent", public_key)]:
        with pytest.raises(NotFound):
            app.open(surface, key, actor=None)
    environment.execute("UPDATE channels SET private = true")
    assert search_ids(app, "hello", None) == set()


def test_user_is_required_if_no_surface_is_public(app):
    with pytest.raises(BadRequest, match="user id is required"):
        app.search("hello", actor=None)
    with pytest.raises(BadRequest, match="user id is required"):
        app.open("message", 1, actor=None)


@pytest.mark.parametrize("user_arguments", [{"actor": ""}, {"actor": None, "claims": {"sub": ANA}}])
def test_missing_user_id_is_not_treated_as_anonymous(environment, user_arguments):
    app = environment.create_app(declare_public_message())
    with pytest.raises(BadRequest, match="user id is required"):
        app.search("hello", **user_arguments)
    with pytest.raises(BadRequest, match="user id is required"):
        app.open("message", 1, **user_arguments)


@pytest.mark.parametrize(
    ("options", "private_name"),
    [({"types": "staf"}, "'staff'"), ({"filters": {"salaryBand": 1}}, "'salaryBands'")],
)
def test_hints_name_only_public_surfaces_and_filters(environment, options, private_name):
    app = environment.create_app(declare_public_message(), STAFF)
    for actor in (ANA, None):
        with pytest.raises(BadRequest) as raised:
            app.search("hello", actor=actor, **options)
        assert (private_name.strip("'") in raised.value.hint) == (actor is not None)


def test_cursor_is_not_shared_between_anonymous_and_signed_in_users(environment):
    keys = environment.insert_messages("hello", count=3)
    app = environment.create_synced_app(
        declare_message(access={"signed_in": True, "anonymous": True})
    )
    assert set(search_all_ids(app, "hello", None, limit=1)) == keys
    for first_actor, second_actor in [(None, ANA), (ANA, None), (None, "None"), (None, "null")]:
        cursor = app.search("hello", actor=first_actor, limit=1).next_cursor
        with pytest.raises(BadRequest, match="cursor"):
            app.search("hello", actor=second_actor, limit=1, cursor=cursor)


def test_anonymous_user_does_not_match_a_null_owner(environment):
    environment.insert_messages("hello", author=None)
    app = environment.create_synced_app(
        declare_message(access={"owner": "author_id", "anonymous": True})
    )
    assert search_ids(app, "hello", None) == set()
    with pytest.raises(NotFound):
        app.open("message", 1, actor=None)


def test_auth_active_does_not_apply_to_anonymous_users(environment, message_keys):
    environment.execute("UPDATE users SET active = false WHERE id = 2")
    active = Auth(active="SELECT active FROM users WHERE id = :actor")
    app = environment.create_synced_app(declare_public_message(), auth=active)
    assert (search_ids(app, "hello", None), search_ids(app, "hello", BEN)) == (
        message_keys[0],
        set(),
    )


def test_anonymous_scopes_are_not_cached(environment, message_keys):
    app = environment.create_synced_app(
        declare_public_message({"version": "SELECT count(*) FROM members WHERE user_id = :actor"})
    )
    assert search_ids(app, "hello", None) == message_keys[0]
    environment.execute("UPDATE channels SET private = false")
    assert search_ids(app, "hello", None) == message_keys[0] | message_keys[1]


def test_access_control_and_lookups_receive_a_null_actor(environment, message_keys):
    actors = []

    def record_actor(user, results):
        actors.append(user)
        return results

    lookup = "SELECT id FROM users WHERE name = :value AND :claims = '{}' AND :actor::int IS NULL"
    operators = {"from": {"filter": "fromUserIds", "lookup": lookup}}
    app = environment.create_synced_app(
        declare_public_message(access_control=record_actor, operators=operators)
    )
    assert (search_ids(app, "from:Ana", None), actors) == (message_keys[0], [None])


@pytest.mark.parametrize(
    ("access", "level", "expected_message"),
    [
        ({"owner": "author_id"}, "warning", "an anonymous user owns no document"),
        ({"signed_in": True}, "note", "every document is public"),
        (
            {"signed_in": True, "allow": declare_message().access.allow},
            "warning",
            "true for every document",
        ),
    ],
)
def test_check_reports_questionable_anonymous_rules(environment, access, level, expected_message):
    for anonymous in (True, False):
        report = environment.create_app(
            declare_message(access=access | {"anonymous": anonymous})
        ).check()
        assert (
            any(
                finding.level == level and expected_message in str(finding)
                for finding in report.findings
            )
            == anonymous
        )
