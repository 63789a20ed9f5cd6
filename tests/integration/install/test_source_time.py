"""A source that depends on the current time, or converts an epoch number in the wrong unit."""

import re
from datetime import UTC, datetime

import pytest

from sightline import Sightline
from tests.support.chat import ANA, declare_table
from tests.support.search import search_ids

pytestmark = pytest.mark.unmigrated

CREATED_AT = datetime(2024, 3, 5, 6, 7, 8, tzinfo=UTC)
SCHEMA = """
ALTER TABLE messages ADD now timestamptz, ADD "current_date" date, ADD createat bigint;
CREATE TYPE urgency AS ENUM ('now', 'later');
CREATE VIEW published AS SELECT * FROM messages WHERE created_at <= now();
CREATE VIEW nested AS SELECT * FROM published;
CREATE VIEW with_age AS SELECT *, age(created_at) AS extra FROM messages;
CREATE FUNCTION is_past(t timestamptz) RETURNS bool LANGUAGE plpgsql STABLE
AS $$BEGIN RETURN t < CURRENT_TIMESTAMP; END$$;
CREATE FUNCTION is_set(t timestamptz) RETURNS bool LANGUAGE plpgsql STABLE
AS $$BEGIN /* not now() */ RETURN t IS NOT NULL; END$$;
"""


@pytest.fixture(autouse=True)
def _create_schema(environment):
    environment.execute(SCHEMA)


def declare_surface(source, **fields):
    watch = [{"table": "messages", "column": "id"}]
    return declare_table("messages", table=None, source=source, key="id", watch=watch, **fields)


def get_findings(environment, declaration, level="error"):
    with environment.create_app(declaration) as app:
        return " ".join(str(f) for f in app.check().findings if f.level == level)


def test_check_rejects_time_dependent_rows_and_indexed_columns(environment):
    conditions = [
        *("created_at <= now()", "created_at <= pg_catalog.NOW ( )", "created_at < CURRENT_DATE"),
        *("created_at < clock_timestamp()", "created_at < LOCALTIMESTAMP(0)"),
        *("created_at < statement_timestamp()", "created_at < timeofday()::timestamptz"),
        *("created_at < 'now'", "created_at > timestamp 'today' - interval '1 day'"),
        *("created_at < 'now'::text::timestamptz", "created_at::time < 'now'"),
        *("created_at <@ '[,tomorrow)'::tstzrange", "age(created_at) > '1 day'"),
        *("is_past(created_at)", "id NOT IN (SELECT id FROM published)"),
    ]
    sources = [f"SELECT * FROM messages WHERE {condition}" for condition in conditions] + [
        "SELECT * FROM nested",
        "SELECT id, body || now() AS body FROM messages",
        "SELECT m.* FROM messages m JOIN channels c ON c.id = channel_id AND c.deleted_at > now()",
        "SELECT m.id, p.body FROM messages m LEFT JOIN published p ON p.id = m.id + 1",
        "SELECT m.* FROM messages m LEFT JOIN published p ON p.id = m.likes WHERE p.id IS NULL",
        "SELECT m.* FROM messages m LEFT JOIN published p ON p.id = m.likes WHERE p.body IS NULL",
    ]
    for source in sources:
        errors = get_findings(environment, declare_surface(source))
        assert "current time" in errors and "access.allow" in errors, source
    view_surface = declare_table("published", key="id")
    filtered_surface = declare_surface("SELECT * FROM with_age", filters={"age": "extra"})
    for declaration in (view_surface, filtered_surface):
        assert "current time" in get_findings(environment, declaration)


def test_check_accepts_shown_columns_and_similar_text(environment):
    expressions = ["now()", "clock_timestamp()", "'now'::timestamptz", "is_past(created_at)"]
    sources = [f"SELECT *, {expression} AS extra FROM messages" for expression in expressions]
    sources += [
        "SELECT * FROM with_age",
        "SELECT m.*, x.extra FROM messages m LEFT JOIN LATERAL "
        "(SELECT count(*) AS extra FROM published p WHERE p.likes = m.id) x ON true",
    ]
    conditions = [
        *("body <> 'now()' AND body <> 'now'", "true -- now()", "true /* CURRENT_DATE */"),
        *('now IS NULL AND "current_date" IS NULL', "age(now, created_at) > '1 day'"),
        *("body::urgency = 'now'", "is_set(created_at)", "created_at > '2020-01-01'"),
    ]
    sources += [f"SELECT *, 1 AS extra FROM messages WHERE {c}" for c in conditions]
    for source in sources:
        assert get_findings(environment, declare_surface(source, show=["extra"])) == "", source


def test_access_allow_shows_a_row_once_its_time_has_passed(environment):
    [key] = environment.insert_messages("hello")
    environment.execute("UPDATE messages SET created_at = now() + '1 day'")
    access = {"signed_in": True, "allow": "doc.created_at <= now()"}
    app = environment.create_synced_app(declare_table("messages", access=access))
    assert search_ids(app, "hello") == set()
    environment.execute("UPDATE messages SET created_at = now()")
    assert search_ids(app, "hello") == {key}


def test_init_generates_no_time_dependent_source(create_environment, monkeypatch):
    environment = create_environment()
    monkeypatch.setenv("SIGHTLINE_DATABASE_URL", environment.url)
    times = "published_at timestamptz, expires_at timestamptz, deleted_at timestamptz"
    environment.execute(
        f"CREATE TABLE users (id int PRIMARY KEY, {times});"
        f"CREATE TABLE teams (id int PRIMARY KEY, {times});"
        "CREATE TABLE team_members (user_id int REFERENCES users, team_id int REFERENCES teams,"
        f" {times}, PRIMARY KEY (user_id, team_id));"
        f"CREATE TABLE posts (id int PRIMARY KEY, team_id int REFERENCES teams, body text, {times})"
    )
    path = Sightline.init(environment.url, environment.directory / "draft.toml").path
    path.write_text(path.read_text().replace("enabled = false", "enabled = true"))
    with Sightline.from_config(path) as app:
        assert app.registry.enabled["post"].source and app.check().ok


def declare_epoch_surface(expression):
    return declare_surface(f"SELECT id, body, {expression} AS at FROM messages", time="at")


def insert_epoch_rows(environment, divisor):
    environment.insert_messages("hello", count=3)
    environment.execute("UPDATE messages SET createat = %s", int(CREATED_AT.timestamp()) * divisor)
    environment.execute(
        "INSERT INTO messages (body, createat) VALUES ('unset', 0), ('unset', NULL)"
    )


def assert_hint_yields_correct_dates(environment, hint):
    expression = re.search(r"select (to_timestamp\(.*?\))(?: in 'source'|, which)", hint)[1]
    app = environment.create_synced_app(declare_epoch_surface(expression))
    results = app.search("hello", actor=ANA, after="2024-03-05", before="2024-03-06").results
    assert [result.created_at for result in results] == [CREATED_AT] * 3


@pytest.mark.parametrize("is_empty", [False, True])
@pytest.mark.parametrize("divisor", [1, 10**3, 10**6, 10**9])
def test_epoch_hint_yields_correct_dates(environment, divisor, is_empty):
    if not is_empty:
        insert_epoch_rows(environment, divisor)
    hint = get_findings(environment, declare_table("messages", time="createat"))
    if is_empty:
        insert_epoch_rows(environment, divisor)
    assert_hint_yields_correct_dates(environment, hint)


@pytest.mark.parametrize(
    ("divisor", "expression"),
    [
        *((divisor, "to_timestamp(createat)") for divisor in (10**3, 10**6, 10**9)),
        (10**6, "to_timestamp(createat / 1000)"),
        (10**3, "to_timestamp(createat) AT TIME ZONE 'UTC'"),
    ],
)
def test_check_rejects_a_conversion_in_the_wrong_unit(environment, divisor, expression):
    insert_epoch_rows(environment, divisor)
    errors = get_findings(environment, declare_epoch_surface(expression))
    assert "after the year 9999" in errors
    assert_hint_yields_correct_dates(environment, errors)


def test_unconfirmed_unit_is_a_warning_and_outliers_are_tolerated(environment):
    declaration = declare_epoch_surface("to_timestamp(createat)")
    assert "assumes seconds" in get_findings(environment, declaration, "warning")
    insert_epoch_rows(environment, 1)
    environment.execute("INSERT INTO messages (createat) VALUES (1e18)")
    assert (
        get_findings(environment, declaration)
        == get_findings(environment, declaration, "warning")
        == ""
    )
