"""`check` validates declarations against the database and reports findings."""

import pytest

from sightline import Auth, SightlineError, Watch
from tests.support.chat import MESSAGE, declare_message, declare_message_access, declare_table

pytestmark = pytest.mark.unmigrated


def get_findings(environment, level, *declarations, **options):
    """Run `check` and return the findings of `level`, one per line."""
    findings = environment.create_app(*declarations, **options).check().findings
    return "\n".join(str(finding) for finding in findings if finding.level == level)


def test_valid_declaration_passes_and_creates_no_schema(environment):
    report = environment.create_app().check()
    assert report.ok
    assert [str(finding) for finding in report.findings] == [
        "surface.message: source reads public.users, and nothing watches it. "
        "That is fine: nothing from it is indexed."
    ]
    assert environment.fetch_value("SELECT to_regnamespace('sightline')") is None


@pytest.mark.parametrize(
    ("declaration", "expected_message"),
    [
        (declare_message(text=["bdy"]), "text: source has no column 'bdy'. Did you mean 'body'?"),
        (declare_message(show=["authorname"]), "Did you mean 'authorName'?"),
        (declare_message(url="/{chanel_id}"), "url: source has no column 'chanel_id'"),
        (declare_message(filters={"by": "author"}), "filters.by: source has no column 'author'"),
        (declare_message_access(scope="channel"), "Did you mean 'channel_id'?"),
        (declare_table("mesages"), "no table 'mesages'. Did you mean 'messages'?"),
        (declare_message(source="SELECT * FROM mesages"), "Did you mean 'messages'?"),
        (declare_message(source="SELECT id, bodi FROM messages"), '"messages.body"'),
        (
            declare_message(source="SELECT m.*, c.id FROM messages m, channels c"),
            "two columns called",
        ),
        (declare_message(watch=[Watch(table="messages", column="idd")]), "Did you mean 'id'?"),
        (declare_message(watch=[Watch(table="messages", column=["id", "likes"])]), "has 2 columns"),
        (
            declare_message(watch=[Watch(table="users", column="id", documents="SELECT x")]),
            "documents",
        ),
        (declare_table("messages", time="likes"), "to_timestamp(likes)"),
        (declare_table("messages", text=["created_at"]), "'created_at' is not text"),
        (declare_table("messages", key="author_id"), "(author_id) is not unique"),
        (
            declare_message_access(allow="doc.nope = 1"),
            "access.allow: column doc.nope does not exist",
        ),
        (
            declare_message_access(scopes="SELECT * FROM members"),
            "access.scopes: subquery must return",
        ),
        (declare_message_access(scopes="SELECT name FROM users"), "operator does not exist"),
        (declare_message_access(version="SELECT nope FROM users"), "access.version"),
        (declare_message_access(allow=":actor IS NULL"), ":actor::text"),
        # Inside the recheck, Postgres would resolve this column against the document row.
        (
            declare_message_access(scopes="SELECT channel_id FROM users WHERE id = :actor"),
            "does not exist",
        ),
    ],
)
def test_declaration_that_mismatches_the_database_is_an_error(
    environment, declaration, expected_message
):
    assert expected_message in get_findings(environment, "error", declaration)
    with pytest.raises(SightlineError):
        environment.create_app(declaration).install()
    assert environment.fetch_value("SELECT to_regnamespace('sightline')") is None


def test_all_surfaces_are_checked_after_one_fails(environment):
    errors = get_findings(environment, "error", declare_table("first"), declare_table("second"))
    assert "surface.first" in errors and "surface.second" in errors


def test_invalid_active_predicate_error_names_the_setting(environment):
    assert "auth.active" in get_findings(environment, "error", auth=Auth(active="nope = :actor"))


def test_join_that_duplicates_a_key_is_an_error(environment):
    environment.insert_messages("shared", channel=2)
    declaration = declare_message(source=MESSAGE.source + " JOIN members USING (channel_id)")
    assert "several rows have '1'" in get_findings(environment, "error", declaration)


def test_key_without_unique_index_is_a_warning(environment):
    declaration = declare_message(source="SELECT * FROM messages", key="channel_id", show=())
    assert "no unique index on public.messages" in get_findings(environment, "warning", declaration)


@pytest.mark.parametrize(
    ("declaration", "expected_message"),
    [
        (
            declare_message_access(allow="EXISTS (SELECT FROM users WHERE id = :actor)"),
            "never mentions doc",
        ),
        (declare_message_access(allow="'doc' <> '' -- doc"), "never mentions doc"),
        (declare_message_access(scopes="SELECT id FROM channels"), "ignores the user"),
        (declare_message(watch=MESSAGE.watch[:1]), "reads public.channels, and nothing watches it"),
        (declare_message(text=["authorName"]), "reads public.users, and nothing watches it"),
    ],
)
def test_suspicious_declaration_is_a_warning(environment, declaration, expected_message):
    assert expected_message in get_findings(environment, "warning", declaration)


def test_table_dependencies_are_resolved_through_views(environment):
    environment.execute("CREATE VIEW posts AS SELECT id, body FROM messages")
    assert "reads public.messages" in get_findings(
        environment, "warning", declare_table("posts", key="id")
    )


@pytest.mark.parametrize(
    ("migration", "expected_index"),
    [
        ("ALTER TABLE messages DROP CONSTRAINT messages_pkey", 'public.messages ("id")'),
        ("ALTER TABLE users DROP CONSTRAINT users_pkey", 'public.users ("id")'),
        ("ALTER TABLE blocks DROP CONSTRAINT blocks_pkey", 'public.blocks ("'),
        ("DROP INDEX messages_channel_id_idx", 'public.messages ("channel_id")'),
        (
            "ALTER TABLE members DROP CONSTRAINT members_pkey, ADD UNIQUE (channel_id, user_id)",
            'public.members ("user_id")',
        ),
    ],
)
def test_missing_index_warning_includes_create_index_statement(
    environment, migration, expected_index
):
    environment.execute(migration)
    assert f"CREATE INDEX ON {expected_index}" in get_findings(environment, "warning")


def test_computed_key_without_index_is_a_warning(environment):
    declaration = declare_table(
        "messages", table=None, source="SELECT 'm' || id AS k, body FROM messages", key="k"
    )
    assert "Index the key's expression" in get_findings(environment, "warning", declaration)


def test_connection_role_subject_to_row_security_is_an_error(environment, create_role):
    environment.create_synced_app()
    _, url = create_role(
        "GRANT USAGE ON SCHEMA sightline TO {role};"
        "GRANT SELECT ON ALL TABLES IN SCHEMA public, sightline TO {role}"
    )
    assert get_findings(environment, "error", url=url) == ""
    environment.execute("ALTER TABLE blocks ENABLE ROW LEVEL SECURITY")
    assert "row-level security" in get_findings(environment, "error", url=url)


@pytest.mark.parametrize(
    ("declaration", "expected_message"),
    [
        (
            declare_message_access(version="SELECT acl FROM users"),
            "access.version: more than one row",
        ),
        (declare_message(source="SELECT * FROM messages FOR UPDATE", show=[]), "source locks rows"),
        (declare_message(source="SELECT * FROM messages LIMIT 9", show=[]), "source has a LIMIT"),
        (declare_message(group="thred"), "group: source has no column 'thred'"),
        (
            declare_message(
                watch=[
                    Watch(
                        table="channels",
                        column="id",
                        documents="SELECT id FROM messages WHERE channel_id IN (:keys)",
                    )
                ]
            ),
            "Write = ANY(:keys)",
        ),
    ],
)
def test_sql_that_would_fail_at_run_time_is_reported(environment, declaration, expected_message):
    assert any(
        expected_message in str(finding)
        for finding in environment.create_app(declaration).check().findings
    )
