"""An access case must name a row and a user that exist."""

import json

import pytest

from sightline import Upkeep
from sightline.errors import RebuildFailed
from tests.support.chat import ANA, BEN, NOBODY, declare_message, declare_table

UUID = "11111111-1111-1111-1111-111111111111"


def build_case(user, key, visible=False, surface="message", **fields):
    return {"surface": surface, "user": user, "key": key, "visible": visible, **fields}


def write_cases(environment, *cases):
    path = environment.directory / "cases.json"
    path.write_text(json.dumps(cases))
    return path


def get_errors(environment, app, *cases):
    return [
        f.message
        for f in app.check(write_cases(environment, *cases)).findings
        if f.level == "error"
    ]


@pytest.mark.parametrize("visible", [False, True])
def test_unknown_key_or_user_is_an_error_with_the_case_number(environment, visible):
    [key] = environment.insert_messages("hello")
    references = [(ANA, 99), (ANA, "abc"), (ANA, "\0"), (99, key), ("ana", key), ("\0", key)]
    cases = [build_case(ANA, key, True), *(build_case(*pair, visible) for pair in references)]
    errors = get_errors(environment, environment.create_synced_app(), *cases)
    assert [error.split(":")[0] for error in errors] == [f"access case {n}" for n in range(2, 8)]
    assert "key '99'" in errors[0] and "not in public.users.id" in errors[3]
    assert "not a valid value" in errors[4]


def test_hidden_or_erased_row_and_user_without_memberships_are_valid(environment):
    [hidden], [erased], [erased_and_deleted], [live] = (
        environment.insert_messages("hello", channel=channel) for channel in (2, 1, 1, 1)
    )
    app = environment.create_synced_app()
    for key in (erased, erased_and_deleted):
        app.erase("message", key, reason="gdpr")
    environment.execute("DELETE FROM messages WHERE id = %s", erased_and_deleted)
    environment.execute("UPDATE channels SET deleted_at = now() WHERE id = 2")
    cases = [build_case(ANA, key) for key in (hidden, erased, erased_and_deleted)]
    assert get_errors(environment, app, *cases, build_case(NOBODY, live)) == []


@pytest.mark.parametrize(
    "access",
    [
        {"owner": "author_id"},
        {"scope": "channel_id", "scopes": "SELECT channel_id FROM members WHERE :actor = user_id"},
        {"signed_in": True, "allow": "doc.author_id = :actor OR doc.likes > 5"},
    ],
)
def test_foreign_key_identifies_the_user_table(environment, access):
    [key] = environment.insert_messages("hello")
    environment.execute(
        'ALTER TABLE users RENAME TO "People";'
        'ALTER TABLE members ADD FOREIGN KEY (user_id) REFERENCES "People";'
        'ALTER TABLE messages ADD FOREIGN KEY (author_id) REFERENCES "People"'
    )
    app = environment.create_synced_app(
        declare_message(table="messages", source=None, show=(), access=access)
    )
    errors = get_errors(environment, app, build_case(NOBODY, key), build_case(99, key, claims={}))
    assert errors == ["access case 2: user '99' is not in public.\"People\".id."]


def test_without_a_user_table_other_evidence_is_required(environment):
    [key] = environment.insert_messages("hello")
    environment.execute("DROP TABLE users")
    app = environment.create_synced_app(declare_table("messages", access=declare_message().access))
    cases = [
        build_case(user, key, surface="messages", claims=claims)
        for user, claims in ((BEN, None), (99, {}), (99, None), ("ana", {}))
    ]
    errors = get_errors(environment, app, *cases)
    assert [error.split(":")[0] for error in errors] == ["access case 3", "access case 4"]


def test_uuid_owner_is_found_in_its_referenced_table(environment):
    environment.execute(
        f"CREATE TABLE people AS SELECT '{UUID}'::uuid AS id; ALTER TABLE people ADD UNIQUE (id);"
        "ALTER TABLE messages ADD owner uuid REFERENCES people (id)"
    )
    [key] = environment.insert_messages("hello")
    app = environment.create_synced_app(declare_table("messages", access={"owner": "owner"}))
    cases = [build_case(user, key, surface="messages") for user in (UUID, UUID.replace("1", "2"))]
    [error] = get_errors(environment, app, *cases)
    assert error.startswith("access case 2") and "people.id" in error


def test_cases_are_validated_under_row_level_security(environment, rls):
    [key] = environment.insert_messages("hello")
    app = environment.create_synced_app(rls.declare_surface())
    errors = get_errors(environment, app, *(build_case(user, key) for user in (NOBODY, 99, "ana")))
    assert [error.split(":")[0] for error in errors] == ["access case 2", "access case 3"]


def test_rebuild_skips_a_deleted_row_and_fails_on_an_unknown_key(environment, caplog):
    [key] = environment.insert_messages("hello")
    cases = [build_case(ANA, key, True), build_case(BEN, key), build_case(ANA, 1, surface="off")]
    disabled = declare_message(name="off", enabled=False)
    upkeep = Upkeep(access_cases=write_cases(environment, *cases))
    app = environment.create_synced_app(declare_message(), disabled, upkeep=upkeep)
    environment.execute("DELETE FROM messages")
    app.rebuild()
    write_cases(environment, *cases, build_case(BEN, 99))
    with pytest.raises(RebuildFailed, match="validation: access case 4: no row"):
        app.rebuild()
    assert "access case 2 is skipped" in caplog.text
