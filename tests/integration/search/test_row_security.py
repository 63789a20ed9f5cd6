"""Row-level security policies as the access rule."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psycopg
import pytest

from sightline import Auth
from sightline.errors import QueryFailed
from sightline.postgres import role_queries
from sightline.postgres.columns import Column
from tests.support.chat import ANA, BEN, NOBODY, declare_message
from tests.support.documents import build_docx
from tests.support.row_security import collect_findings, try_open
from tests.support.search import search_all_ids, search_ids

SESSION_IDENTITY_SQL = """
concat_ws('|', current_user, claim('sub'), claim('role'), me(), current_setting('row_security'))
"""
SOURCE_WITH_IDENTITY = f'SELECT *, {SESSION_IDENTITY_SQL} AS "who" FROM messages'


@pytest.mark.parametrize("seed", range(2))
def test_search_returns_the_same_rows_as_sql_under_the_role(environment, rls, seed):
    rng, admin = random.Random(seed), environment.connect(autocommit=True)
    for _ in range(40):
        admin.execute(
            "INSERT INTO messages (body, channel_id, author_id, draft) VALUES ('hello',%s,%s,%s)",
            (rng.randint(1, 5), rng.randint(1, 3), rng.random() < 0.3),
        )
    app = environment.create_synced_app(
        rls.declare_surface(), rls.declare_surface("wide", {"signed_in": True})
    )
    changes = [
        "INSERT INTO members VALUES ({user}, {channel}) ON CONFLICT DO NOTHING",
        "DELETE FROM members WHERE user_id = {user} AND channel_id <= {channel}",
        "UPDATE channels SET private = NOT private WHERE id = {channel}",
        "UPDATE messages SET draft = NOT draft, author_id = {user} WHERE id % 5 + 1 = {channel}",
    ]
    distinct_results = set()
    for _ in range(25):
        change = rng.choice(changes)
        admin.execute(change.format(user=rng.randint(1, 3), channel=rng.randint(1, 5)))
        actor = rng.choice([ANA, BEN, NOBODY, None])
        claims = {"sub": actor, "pass": rng.randint(1, 9)} if actor else {}
        with admin.transaction():
            admin.execute(f"SET LOCAL ROLE {rls.member if actor else rls.anonymous_role}")
            admin.execute("SELECT set_config('request.jwt.claims', %s, true)", [json.dumps(claims)])
            admin.execute("SELECT set_config('request.jwt.claim.sub', %s, true)", [actor or ""])
            expected = sorted(key for (key,) in admin.execute("SELECT id::text FROM messages"))
        for surface in ("message", "wide"):
            assert (
                sorted(search_all_ids(app, "hello", actor, claims=claims, types=surface, limit=9))
                == expected
            )
            key = str(rng.randint(1, 40))
            assert bool(try_open(app, key, actor, surface, claims=claims)) == (key in expected)
        distinct_results.add(tuple(expected))
    assert len(distinct_results) > 8


def test_role_does_not_leak_to_other_surfaces_or_requests_after_errors(
    environment, rls, connection_url
):
    environment.execute("UPDATE channels SET private = false")
    environment.insert_messages("hello", count=2)
    # Row 2 raises an error in each recheck, and the lookup raises one on a non-numeric value.
    lookup = "SELECT (:value || '')::int + 0 * id FROM channels"
    fields = {
        "source": SOURCE_WITH_IDENTITY.replace("*,", "*, 1 / (likes + 1) AS share,"),
        "show": ["who", "share"],
        "filters": {"by": "author_id"},
        "operators": {"by": {"filter": "by", "lookup": lookup}},
    }
    role_surface = rls.declare_surface("b", **fields)
    plain_surfaces = [
        replace(role_surface, name=n, access={"signed_in": True, "anonymous": True}) for n in "ac"
    ]
    app = environment.create_synced_app(role_surface, *plain_surfaces, url=connection_url)
    environment.execute("UPDATE messages SET likes = -1 WHERE id = 2")

    def search(actor):
        claims = actor and {"role": rls.member}
        page = app.search("hello -by:x", actor=actor, claims=claims)
        assert not try_open(app, "no key", actor, "b")
        return sorted((r.resource_type, r.fields["who"]) for r in page.results)

    def build_expected_rows(actor):
        role = rls.member if actor else rls.anonymous_role
        identity = "|".join(filter(None, [role, actor, role, actor, "on"]))
        return [("a", "postgres|off"), ("b", identity), ("c", "postgres|off")]

    actors = [ANA, None, BEN] * 6
    with ThreadPoolExecutor(3) as executor:
        assert list(executor.map(search, actors)) == list(map(build_expected_rows, actors))
    with psycopg.connect(connection_url, autocommit=True) as next_client:
        for _ in range(4):
            assert next_client.execute(
                f"SELECT {SESSION_IDENTITY_SQL}", prepare=False
            ).fetchone() == ("postgres|on",)


def test_search_retains_the_role_after_a_lock_timeout_retry(environment, rls, connection_url):
    visible_keys, _ = (
        environment.insert_messages("hello"),
        environment.insert_messages("hello", channel=3),
    )
    app = environment.create_synced_app(rls.declare_surface(), url=connection_url)
    with ThreadPoolExecutor(1) as executor, environment.connect() as migration:
        migration.execute("LOCK messages")
        search = executor.submit(search_ids, app, "hello")
        migration.execute("SELECT pg_sleep(1.2)")
        migration.commit()
        assert search.result() == visible_keys


def test_scope_cache_is_keyed_by_claims(environment, rls):
    first, second = (
        environment.insert_messages("hello", channel=5),
        environment.insert_messages("hello", channel=6),
    )
    rule = {"scope": "channel_id", "scopes": "SELECT id FROM channels"}
    version = "SELECT acl FROM users WHERE id = me()"
    app = environment.create_synced_app(rls.declare_surface(rule=rule | {"version": version}))
    assert [search_ids(app, "hello", claims={"pass": n}) for n in (5, 6, 5)] == [
        first,
        second,
        first,
    ]
    environment.execute("INSERT INTO members VALUES (1, 6); UPDATE users SET acl = 2")
    assert search_ids(app, "hello", claims={"pass": 5}) == first | second


def test_lookups_and_within_run_under_the_role(environment, rls):
    environment.execute(
        "ALTER TABLE users ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON users USING (id = me())"
    )
    (shown,), (draft,) = (
        environment.insert_messages("hello", author=2),
        environment.insert_messages("hello", author=2),
    )
    environment.execute("UPDATE messages SET draft = true WHERE id = %s", draft)
    lookup = "SELECT id FROM users WHERE name = :value"
    operators = {"from": {"filter": "by", "lookup": lookup}}
    app = environment.create_synced_app(
        rls.declare_surface(filters={"by": "author_id"}, operators=operators, group="channel_id")
    )
    pass_claims = {"claims": {"pass": 1}}
    assert (search_ids(app, "from:Ben"), len(search_ids(app, "from:Ben", BEN, **pass_claims))) == (
        set(),
        1,
    )
    assert search_ids(app, "hello", within=draft) == set()
    assert search_ids(app, "hello", BEN, within=draft, **pass_claims) == {shown}


def test_tombstones_synonyms_and_deactivation_need_no_grant(environment, rls):
    environment.insert_messages("hello", count=2, channel=2)
    environment.execute(f"REVOKE ALL ON users FROM {rls.member}; UPDATE users SET active = id <> 2")
    app = environment.create_synced_app(
        rls.declare_surface(), auth=Auth(active="SELECT active FROM users WHERE id = :actor")
    )
    assert not environment.fetch_value(
        "SELECT has_schema_privilege(%s, 'sightline', 'USAGE')", rls.member
    )
    app.publish_synonyms([["hello", "howdy"]])
    app.erase("message", 1, reason="moderated")
    assert (search_ids(app, "howdy"), search_ids(app, "hello", BEN)) == ({"2"}, set())
    assert [bool(try_open(app, key)) for key in ("1", "01", "2", "02")] == [
        False,
        False,
        True,
        True,
    ]
    assert not try_open(app, 2, BEN)


def test_unparsable_user_id_finds_nothing_and_failing_policy_raises(environment, rls):
    environment.insert_messages("hello")
    app = environment.create_synced_app(
        rls.declare_surface(), rls.declare_surface("wide", {"signed_in": True})
    )
    for actor in ("x'; RESET ROLE; --", "9" * 30, "\0"):
        assert search_ids(app, "hello", actor) == set()
    for value in ("\0", float("nan")):
        assert search_ids(app, "hello", claims={"pass": value}) == set()
    environment.execute("ALTER POLICY readable ON messages USING (1 / likes = 1)")
    with pytest.raises(QueryFailed):
        app.search("hello", actor=ANA, types="wide")


TIMES = [
    "2026-03-01 12:00:00.25+05",
    "0044-03-15 01:00+00 BC",
    "infinity",
    "-infinity",
    "12345-01-01",
]


@pytest.mark.parametrize(
    ("column_type", "values"),
    [
        *((column_type, TIMES) for column_type in ("timestamptz", "timestamp", "date")),
        ("bytea", ["", "\\x00ff54"]),
        ("inet", ["10.0.0.1", "::1/64"]),
        ("time", ["01:02:03.5"]),
    ],
)
def test_text_representation_under_the_role_matches_the_worker(environment, column_type, values):
    environment.create_synced_app()
    column = Column("value", f"pg_catalog.{column_type}")
    expressions = [
        c.build_text_sql("v") for c in (column, role_queries._RoleColumn(column.name, column.type))
    ]
    connection = environment.connect(autocommit=True)
    connection.execute(
        "SET timezone = 'Asia/Kolkata'; SET datestyle = German; SET bytea_output = escape"
    )
    query = f"SELECT {', '.join(expressions)} FROM unnest(%s::text[]::{column_type}[]) v"
    worker_texts, role_texts = zip(*connection.execute(query, [[*values, None]]), strict=True)
    assert worker_texts == role_texts


def test_composite_key_with_a_timestamp_is_found_and_erased(environment, rls):
    environment.insert_messages("hello", count=2)
    environment.execute("CREATE UNIQUE INDEX ON messages (created_at, id)")
    app = environment.create_synced_app(
        rls.declare_surface(key=["created_at", "id"], group="created_at")
    )
    [key] = search_ids(app, "hello")
    app.erase("message", key, reason="gdpr")
    assert len(search_ids(app, "hello") - {key}) == 1
    assert not try_open(app, key)


@pytest.mark.parametrize("revision", [None, "created_at"])
@pytest.mark.parametrize("min_indexed_characters", [1, 1000])
def test_long_content_hidden_by_a_policy_is_neither_matched_nor_shown(
    environment, rls, monkeypatch, revision, min_indexed_characters
):
    monkeypatch.setattr(
        "sightline.content.document_content.MIN_INDEXED_CHARACTERS", min_indexed_characters
    )
    environment.insert_messages("a lesson", channel=2)
    environment.execute(
        "CREATE TABLE parts (message_id int, reader int, words text);"
        "INSERT INTO parts VALUES (1, NULL, 'The free preview.'), (1, 1, 'The secret recipe.');"
        f"GRANT SELECT ON parts TO {rls.member}, {rls.anonymous_role};"
        "ALTER TABLE parts ENABLE ROW LEVEL SECURITY;"
        "CREATE POLICY paid ON parts USING (reader IS NULL OR reader = me())"
    )
    source = """
        SELECT * FROM messages m, LATERAL (
            SELECT string_agg(words, ' ' ORDER BY words) FROM parts WHERE message_id = m.id
        ) joined(content)
    """
    app = environment.create_synced_app(
        rls.declare_surface(source=source, chunks={"column": "content", "revision": revision})
    )
    for _ in ("read", "cached"):
        assert (search_ids(app, "secret", BEN), search_ids(app, "secret", BEN, within=1)) == (
            set(),
            set(),
        )
        assert "secret" not in repr(try_open(app, 1, BEN))
        assert "<mark>secret</mark>" in app.search("secret", actor=ANA).results[0].safe_snippet
        assert "secret recipe" in try_open(app, 1).full_text
    environment.execute(
        f"REVOKE SELECT ON parts FROM {rls.member};"
        f"GRANT SELECT (message_id) ON parts TO {rls.member}"
    )
    with pytest.raises(QueryFailed, match="permission denied"):
        app.search("secret", actor=ANA)


def test_extracted_text_requires_read_access_to_its_file(environment, rls):
    environment.insert_messages("a lesson", channel=2)
    environment.execute(
        "CREATE TABLE files (reader int, data bytea); ALTER TABLE files ENABLE ROW LEVEL SECURITY;"
        "CREATE POLICY own ON files USING (reader = me()); GRANT SELECT ON files TO PUBLIC"
    )
    environment.execute(
        "INSERT INTO files VALUES (1, %s), (2, %s)",
        build_docx("The secret."),
        build_docx("A preview."),
    )
    source = "SELECT *, (SELECT data FROM files ORDER BY reader LIMIT 1) FROM messages"
    chunks = {"column": "data", "format": "file", "revision": "created_at"}
    app = environment.create_synced_app(rls.declare_surface(source=source, chunks=chunks))
    assert [search_ids(app, "secret", actor) for actor in (BEN, ANA, BEN)] == [set(), {"1"}, set()]
    assert "The secret." in try_open(app, 1).full_text
    assert not try_open(app, 1, BEN)


VIEWS = """
CREATE VIEW near WITH (security_invoker = on) AS SELECT * FROM messages;
CREATE VIEW far WITH (security_invoker) AS SELECT * FROM near;
GRANT SELECT ON near, far TO PUBLIC
"""


@pytest.mark.parametrize(
    ("change", "expected_message"),
    [
        ("ALTER ROLE {member} SUPERUSER", "is a superuser"),
        ("ALTER ROLE {member} BYPASSRLS", "has BYPASSRLS"),
        ("ALTER TABLE messages OWNER TO {member}", "FORCE ROW LEVEL SECURITY"),
        ("ALTER TABLE channels OWNER TO {visitor}; GRANT {visitor} TO {member}", "owner's rights"),
        ("ALTER TABLE messages DISABLE ROW LEVEL SECURITY", "messages has policies, but"),
        ("ALTER TABLE channels DISABLE ROW LEVEL SECURITY", "channels has policies, but"),
        ("ALTER VIEW near RESET (security_invoker)", "view public.near reads public.messages"),
        ("ALTER ROLE {member} RENAME TO {member}_old", "there is no role"),
        ("REVOKE SELECT ON channels FROM {member}", "permission denied for table channels"),
    ],
)
def test_policy_bypass_fails_check_and_running_searches(environment, rls, change, expected_message):
    environment.execute(VIEWS)
    visible_keys, (hidden,) = (
        environment.insert_messages("hello"),
        environment.insert_messages("hello", channel=3),
    )
    surface = rls.declare_surface(source="SELECT * FROM far")
    app = environment.create_synced_app(surface)
    assert search_ids(app, "hello") == visible_keys
    environment.execute(change.format(member=rls.member, visitor=rls.anonymous_role))
    assert expected_message in collect_findings(environment, "error", surface)
    for process in (app, environment.create_app(surface)):
        with pytest.raises(QueryFailed):
            process.search("hello", actor=ANA)
        with pytest.raises(QueryFailed):
            process.open("message", hidden, actor=ANA)


def test_check_reports_gaps_in_policy_coverage(environment, rls):
    environment.execute(
        "CREATE FUNCTION peek(int) RETURNS int LANGUAGE sql STABLE SECURITY DEFINER RETURN $1;"
        "CREATE MATERIALIZED VIEW copied AS SELECT * FROM messages; GRANT ALL ON copied TO PUBLIC"
    )
    signed_in_rule = {"signed_in": True}
    ban_condition = (
        "NOT EXISTS (SELECT FROM members WHERE user_id = :actor AND channel_id = doc.likes)"
    )
    for level, expected_message, surface in [
        (
            "error",
            "hides nothing",
            rls.declare_surface(rule=signed_in_rule, source="SELECT * FROM copied"),
        ),
        ("error", "peek", rls.declare_surface(source="SELECT *, peek(1) FROM messages")),
        (
            "error",
            "float8",
            rls.declare_surface(source="SELECT *, 1.0::float8 f FROM messages", group="f"),
        ),
        (
            "warning",
            "peek",
            rls.declare_surface(rule={"scope": "channel_id", "scopes": "SELECT peek(1)"}),
        ),
        ("warning", "users has no row-level", rls.declare_surface(source=declare_message().source)),
        (
            "warning",
            "has a NOT",
            rls.declare_surface(rule=signed_in_rule | {"allow": ban_condition}),
        ),
    ]:
        assert expected_message in collect_findings(environment, level, surface)
    assert environment.create_app(rls.declare_surface()).check().findings == []
    environment.execute(f"ALTER ROLE {rls.anonymous_role} BYPASSRLS")
    assert f"'{rls.anonymous_role}' has BYPASSRLS" in collect_findings(
        environment, "error", rls.declare_surface()
    )


def test_policies_apply_to_the_owner_under_force_row_level_security(environment, rls):
    visible_keys, _ = (
        environment.insert_messages("hello"),
        environment.insert_messages("hello", channel=3),
    )
    environment.execute(f"ALTER TABLE messages OWNER TO {rls.member}, FORCE ROW LEVEL SECURITY")
    assert (
        search_ids(
            environment.create_synced_app(rls.declare_surface(rule={"signed_in": True})), "hello"
        )
        == visible_keys
    )


def test_connection_role_must_bypass_policies_and_be_a_member_of_access_role(
    environment, rls, create_role
):
    visible_keys, _ = (
        environment.insert_messages("hello"),
        environment.insert_messages("hello", channel=3),
    )
    environment.create_synced_app(rls.declare_surface())
    connection_role, url = create_role(
        "ALTER ROLE {role} NOINHERIT; GRANT USAGE ON SCHEMA sightline TO {role};"
        "GRANT SELECT ON ALL TABLES IN SCHEMA public, sightline TO {role}"
    )
    assert "must see every row" in collect_findings(
        environment, "error", rls.declare_surface(), url=url
    )
    environment.execute(f"ALTER ROLE {connection_role} BYPASSRLS")
    assert f'GRANT "{rls.member}" TO "{connection_role}"' in collect_findings(
        environment, "error", rls.declare_surface(), url=url
    )
    environment.execute(f"GRANT {rls.member}, {rls.anonymous_role} TO {connection_role}")
    assert collect_findings(environment, "error", rls.declare_surface(), url=url) == ""
    assert (
        search_ids(environment.create_app(rls.declare_surface(), url=url), "hello") == visible_keys
    )
