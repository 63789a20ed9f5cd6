"""Tokens for another audience or role, and PostgREST's pre-request function."""

import pytest

from sightline import Auth
from sightline.errors import BadConfig, QueryFailed
from tests.support.chat import ANA, BEN, MESSAGE_TOML, declare_message
from tests.support.row_security import collect_findings, try_open
from tests.support.search import search_ids

SCOPE_RULE = {"scope": "channel_id", "scopes": "SELECT id FROM channels"}
REJECT_INACTIVE = "IF NOT (SELECT active FROM users WHERE id = me()) THEN {}; END IF"


def create_function(environment, body, name="check_user"):
    environment.execute(
        f"CREATE FUNCTION {name}() RETURNS void LANGUAGE plpgsql AS $$BEGIN {body}; END$$"
    )


def configure_postgrest(environment, login_role, function_name, database=None):
    database = database or environment.fetch_value("SELECT current_database()")
    setting = f"pgrst.db_pre_request = '{function_name}'"
    environment.execute(f"ALTER ROLE {login_role} IN DATABASE {database} SET {setting}")


@pytest.fixture
def authenticator(environment, create_role, rls):
    name, _ = create_role(f"GRANT {rls.member}, {rls.anonymous_role} TO {{role}}")
    yield name
    environment.execute(f"DROP ROLE {name}")


@pytest.mark.parametrize("audience", [None, "", " "])
def test_jwks_url_requires_an_audience(audience):
    with pytest.raises(BadConfig, match=r"requires auth\.audience"):
        Auth(jwks_url="https://127.0.0.1/keys", audience=audience)


def test_check_fails_on_jwks_url_without_an_audience(environment):
    auth = 'auth.jwks_url = "https://127.0.0.1/keys"'
    config = f'database.url = "{environment.url}"\n{auth}\n{MESSAGE_TOML}'
    (environment.directory / "sightline.toml").write_text(config)
    result = environment.run_cli("check")
    assert result.returncode and "Set auth.audience" in result.stderr


def test_role_claim_must_be_absent_or_match(environment, rls):
    [key] = environment.insert_messages("hello")
    app = environment.create_synced_app(rls.declare_surface(), declare_message(name="plain"))
    for claims in (None, {"role": rls.member}):
        assert search_ids(app, "hello", claims=claims, types="message") == {key}
    for other_role in (
        "blocked",
        "service_role",
        rls.anonymous_role,
        rls.member.upper(),
        "",
        None,
        [1],
    ):
        claims = {"role": other_role}
        results = app.search("hello", actor=ANA, claims=claims).results
        assert [result.resource_type for result in results] == ["plain"]
        assert not try_open(app, key, claims=claims)
    assert "`role` claim" in str(app.explain("message", key, actor=ANA, claims={"role": "x"}))


@pytest.mark.parametrize(
    "rejection",
    ["RAISE 'blocked'", "RAISE insufficient_privilege", "RAISE SQLSTATE 'PGRST'", "ASSERT false"],
)
def test_configured_function_rejects_a_user(
    environment, rls, authenticator, connection_url, rejection
):
    [key] = environment.insert_messages("hello", channel=2)
    create_function(environment, REJECT_INACTIVE.format(rejection))
    configure_postgrest(environment, authenticator, "public.check_user")
    app = environment.create_synced_app(rls.declare_surface(), url=connection_url)
    assert search_ids(app, "hello") == {key}
    environment.execute("UPDATE users SET active = false WHERE id = 1")
    assert (search_ids(app, "hello"), search_ids(app, "hello", BEN)) == (set(), {key})
    assert not try_open(app, key) and try_open(app, key, BEN)
    assert "pre-request function rejects" in str(app.explain("message", key, "hello", actor=ANA))


def test_running_process_follows_configuration_changes(environment, rls, authenticator):
    [key] = environment.insert_messages("hello")
    app = environment.create_synced_app(rls.declare_surface())
    assert try_open(app, key)
    create_function(environment, "RAISE 'blocked'")
    configure_postgrest(environment, authenticator, "check_user")
    assert not try_open(app, key)
    configure_postgrest(environment, authenticator, "")
    environment.execute("DROP FUNCTION check_user")
    assert try_open(app, key)


def test_configuration_applies_by_role_and_database(environment, create_role, rls, authenticator):
    [key] = environment.insert_messages("hello")
    create_function(environment, "RAISE 'blocked'")
    configure_postgrest(environment, create_role("")[0], "check_user")
    configure_postgrest(environment, authenticator, "check_user", database="postgres")
    app = environment.create_synced_app(rls.declare_surface())
    assert try_open(app, key)
    environment.execute(f"ALTER ROLE {authenticator} SET pgrst.db_pre_request = 'check_user'")
    assert not try_open(app, key)
    configure_postgrest(environment, authenticator, "")
    assert try_open(app, key)


def test_declared_function_runs_as_the_role_with_request_settings(environment, rls):
    environment.execute("UPDATE channels SET private = false")
    [key] = environment.insert_messages("hello")
    create_function(
        environment,
        "ASSERT current_setting('request.headers')::json ->> 'x' IS NULL;"
        "ASSERT current_setting('request.method') = 'GET';"
        f"ASSERT current_user = '{rls.member}' AND me() = 1",
    )
    app = environment.create_synced_app(
        rls.declare_surface(rule=SCOPE_RULE | {"pre_request": "public.check_user"})
    )
    assert [search_ids(app, "hello", actor) for actor in (ANA, BEN, None)] == [{key}, set(), set()]


def test_policy_error_and_missing_function_fail_the_search(environment, rls):
    environment.insert_messages("hello")
    create_function(environment, "NULL")
    app = environment.create_synced_app(
        rls.declare_surface(rule=SCOPE_RULE | {"pre_request": "check_user"})
    )
    environment.execute(
        "CREATE FUNCTION fail() RETURNS bool LANGUAGE plpgsql AS $$BEGIN RAISE 'bug'; END$$;"
        "CREATE POLICY broken ON channels AS RESTRICTIVE USING (fail())"
    )
    with pytest.raises(QueryFailed):
        search_ids(app, "hello")
    environment.execute("DROP POLICY broken ON channels; DROP FUNCTION check_user")
    with pytest.raises(QueryFailed, match="check_user"):
        search_ids(app, "hello")


@pytest.mark.parametrize(
    ("body", "change", "expected"),
    [
        ("NULL", "DROP FUNCTION check_user", "does not exist"),
        ("NULL", "REVOKE EXECUTE ON FUNCTION check_user FROM PUBLIC", "permission denied"),
        ("DELETE FROM blocks", "GRANT ALL ON blocks TO PUBLIC", "read-only"),
    ],
)
def test_check_rejects_an_unusable_function(
    environment, rls, authenticator, body, change, expected
):
    create_function(environment, body)
    environment.execute(change)
    declaration = rls.declare_surface(rule=SCOPE_RULE | {"pre_request": "check_user"})
    errors = collect_findings(environment, "error", declaration)
    assert "access.pre_request" in errors and expected in errors
    configure_postgrest(environment, authenticator, "check_user")
    assert "pgrst.db_pre_request" in collect_findings(environment, "error", rls.declare_surface())


def test_pre_request_requires_a_role(environment):
    with pytest.raises(BadConfig, match=r"requires access\.role"):
        environment.create_app(
            declare_message(access={"signed_in": True, "pre_request": "check_user"})
        )
