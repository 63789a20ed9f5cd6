"""`explain` reports why a user does or does not find a document."""

import json
import random
import shutil
from dataclasses import replace

import pytest

from sightline import Auth, Limits, SightlineError
from sightline.admin.explain import report
from tests.support.chat import (
    ANA,
    BEN,
    FACETED_MESSAGE,
    MESSAGE,
    declare_message,
    declare_message_access,
    declare_table,
    insert_faceted_messages,
)
from tests.support.search import search_all_ids, search_ids


def get_reason_codes(app, q="", key=1, actor=ANA, surface="message", **options):
    return [r.code for r in app.explain(surface, key, q, actor=actor, **options).reasons]


def get_explanation_text(app, q="", key=1, actor=ANA, **options):
    return str(app.explain("message", key, q, actor=actor, **options))


@pytest.fixture
def app(environment):
    environment.insert_messages("mount the ntfs disk")
    operators = {
        "from": {"filter": "fromUserIds", "lookup": "SELECT id FROM users WHERE name = :value"}
    }
    return environment.create_synced_app(
        declare_message(operators=operators),
        auth=Auth(active="(SELECT active FROM users WHERE id = :actor)"),
    )


def test_found_document_reports_its_position(environment, app):
    assert get_explanation_text(app) == "It is indexed, and this user may see it."
    environment.insert_messages("mount", count=70)
    app.sync()
    assert get_explanation_text(app, "mount", key="01") == "Found, as result 71."
    assert search_all_ids(app, "mount").index("1") == 70


@pytest.mark.parametrize(
    ("change", "expected_codes", "expected_text"),
    [
        ("DELETE FROM messages", ["not_in_source"], "No row has this key"),
        ("UPDATE channels SET deleted_at = now()", ["not_in_source"], "`source` excludes it"),
        ("SELECT sightline.erase('message', '1', 'gdpr')", ["erased"], "as gdpr"),
        (
            "SELECT sightline.erase('message', '1', 'gdpr'); DELETE FROM messages",
            ["erased", "not_in_source"],
            "",
        ),
        ("UPDATE messages SET body = 'mount it'", ["pending"], "an earlier state"),
        ("DELETE FROM members", ["out_of_scope"], "Its channel_id is '1'"),
        ("INSERT INTO blocks VALUES (1, 1)", ["not_allowed"], "access.allow"),
        (
            "INSERT INTO blocks VALUES (1, 1); DELETE FROM members",
            ["out_of_scope", "not_allowed"],
            "",
        ),
        ("UPDATE users SET active = false", ["inactive"], "auth.active"),
        (
            "UPDATE messages SET body = 'mount it'; DELETE FROM sightline.outbox",
            ["out_of_step"],
            "reconcile",
        ),
    ],
)
def test_each_cause_has_its_reason_code(environment, app, change, expected_codes, expected_text):
    environment.execute(change)
    assert search_ids(app, "mount") == set()
    assert get_reason_codes(app, "mount") == get_reason_codes(app) == expected_codes
    assert expected_text in get_explanation_text(app, "mount")


def test_failing_query_clause_or_filter_is_identified(environment, app):
    environment.insert_messages("zebra", count=1100)
    app.sync()
    app.publish_synonyms([["drive", "disk"]])
    for q, options, expected_text in [
        (
            "mounting drive zebra lion",
            {"match": "all"},
            "[no_match] It does not match 'zebra', 'lion'.",
        ),
        ('"disk ntfs"', {}, "does not match 'disk ntfs'"),
        ("mount ext4 OR zfs", {}, "does not match 'ext4' or 'zfs'"),
        ("mount -ntfs -lion", {}, "It has 'ntfs', which the query excludes"),
        ("...", {}, "no words"),
        ("mount from:Ben", {}, "[filtered] It does not pass the operator from:"),
        ("mount -from:Ana", {}, "does not pass the operator -from:"),
        ("mount from:Zed", {}, "Nothing matches the operator from:Zed"),
        ("mount before:2001-01-01", {}, "does not pass `before`"),
        ("", {"filters": {"channelIds": [2]}}, "does not pass the filter channelIds"),
    ]:
        assert len(get_reason_codes(app, q, **options)) == 1
        assert expected_text in get_explanation_text(app, q, **options)
    assert get_reason_codes(app, "mount from:Ben from:Ana") == []


def test_range_predicate_title_sort_and_match_level_are_named(environment):
    insert_faceted_messages(environment)
    environment.execute("CREATE TABLE note AS SELECT 1 AS id, 'plan' AS body")
    environment.execute("ALTER TABLE note ADD PRIMARY KEY (id)")
    environment.insert_texts(["clock tower bell", "click", "tower"])
    message = replace(FACETED_MESSAGE, title="authorName", show=[])
    app = environment.create_synced_app(message, declare_table("note"))
    pacific_date = {"after": "2026-05-02", "time_zone": "America/Los_Angeles"}
    for key, q, options, expected_code, expected_text in [
        (2, "", {"filters": {"likes.gt": 3, "likes.lt": 9}}, "filtered", "the filter likes.lt."),
        (2, "", {"filters": {"fromUserIds.not": 2}}, "filtered", "the filter fromUserIds.not"),
        (2, "likes:>3 likes:1..8", {}, "filtered", "the operator likes:1..8"),
        (2, "plan", {"predicates": ["mine"], "page": 2}, "filtered", "the predicate mine"),
        (1, "plan -is:mine", {}, "filtered", "the operator -is:mine"),
        (2, "plan on:2026-05-01", {}, "filtered", "the operator on:2026-05-01"),
        (2, "plan", pacific_date, "filtered", "`after`"),
        (2, "plan in:title", {}, "not_in_title", "in:title"),
        (6, "clock", {"sort": "mostLiked"}, "inexact_match", "only with a typo"),
        (7, "clock tower bell", {"sort": "oldest"}, "inexact_match", "lacks some words"),
        (6, "clock", {"typos": False}, "no_match", "'clock'"),
    ]:
        [reason] = app.explain("message", key, q, actor=ANA, **options).reasons
        assert (q, reason.code, expected_text in reason.message) == (q, expected_code, True)
    for key, q in [(2, "ben in:title"), (6, "clock"), (2, "likes:1 likes:9")]:
        assert get_reason_codes(app, q, key) == []
    [reason] = app.explain("note", 1, "plan", actor=ANA, sort="mostLiked").reasons
    assert "lacks the sort mostLiked" in reason.message


def test_explanation_agrees_with_search(environment, app):
    rng, words = random.Random(3), ["alpha", "bravo", "charlie", "delta"]
    for _ in range(20):
        environment.insert_messages(
            " ".join(rng.sample(words, 2)),
            channel=rng.randint(1, 3),
            author=rng.randint(1, 2),
        )
    app.sync()
    environment.execute(
        "INSERT INTO blocks VALUES (1, 2); UPDATE messages SET body = 'alpha' WHERE id % 5 = 0"
    )
    for _ in range(100):
        q = f"{rng.choice(words)} {rng.choice(['', '-delta', 'from:Ana', 'OR bravo'])}"
        key, actor = str(rng.randint(1, 22)), rng.choice([ANA, BEN])
        results, explanation = (
            search_all_ids(app, q, actor),
            app.explain("message", key, q, actor=actor),
        )
        assert explanation.position == (results.index(key) + 1 if key in results else None)
        assert explanation.found == (key in results)
        assert "passage" not in str(explanation)


def test_unparsable_key_or_user_id_is_explained(environment):
    environment.insert_messages("mount")
    app = environment.create_synced_app(declare_message_access(allow=None))
    for key in ("x", "", "\0", "9" * 30):
        assert get_reason_codes(app, key=key) == ["not_in_source"]
    for actor in ("x", "\0"):
        assert get_reason_codes(app, "mount", actor=actor) == ["out_of_scope"]
    with pytest.raises(SightlineError, match="Did you mean 'message'"):
        get_reason_codes(app, surface="mesage")


def test_quarantined_document_is_explained(environment):
    environment.insert_messages("mount " * 9)
    environment.insert_messages("mount", author=0)
    source = "SELECT *, 1 / author_id AS n FROM messages"
    declaration = declare_message(
        source=source, filters={"n": "n"}, show=[], watch=MESSAGE.watch[:1]
    )
    app = environment.create_synced_app(declaration, limits=Limits(document_characters=20))
    assert (
        get_reason_codes(app, "mount") == get_reason_codes(app, "mount", key=2) == ["quarantined"]
    )
    assert "longer than 20" in get_explanation_text(app)


def test_surface_excluded_from_the_request_is_explained(environment):
    environment.insert_messages("mount")
    other_surface = declare_table("messages", filters={"likes": "likes"})
    app = environment.create_synced_app(
        declare_message(universal=False), other_surface, declare_message(name="off", enabled=False)
    )
    assert get_reason_codes(app, surface="off") == ["disabled"]
    assert get_reason_codes(app, "mount") == ["not_universal"]
    assert "in `types`, it is result 1" in get_explanation_text(app, "mount")
    assert get_reason_codes(app, "mount", types="messages") == ["not_in_types"]
    assert get_reason_codes(app, "mount", types="message") == get_reason_codes(app) == []
    assert "lacks the filter likes" in get_explanation_text(
        app, "mount", types="message", filters={"likes": 0}
    )


def test_access_control_rejection_is_explained(environment):
    environment.insert_messages("mount")
    assert get_reason_codes(
        environment.create_synced_app(declare_message(access_control=lambda *_: [])), "mount"
    ) == ["access_control"]


def test_stale_scope_cache_is_reported_by_the_caching_process(environment):
    environment.insert_messages("mount", channel=3)
    declaration = declare_message_access(version="SELECT acl FROM users WHERE id = :actor")
    server = environment.create_synced_app(declaration)
    assert search_ids(server, "mount") == set()
    environment.execute("INSERT INTO members VALUES (1, 3)")
    assert get_reason_codes(server, "mount") == get_reason_codes(server) == ["stale_version"]
    assert "note: [stale_version] Another process" in get_explanation_text(
        environment.create_app(declaration), "mount"
    )
    environment.execute("UPDATE users SET acl = 2")
    assert get_reason_codes(server, "mount") == []


def test_grouped_or_outranked_document_is_explained(environment, monkeypatch):
    environment.insert_messages("mount", count=60)
    assert get_reason_codes(
        environment.create_synced_app(declare_message(group="channel_id")), "mount"
    ) == ["grouped"]
    monkeypatch.setattr(report, "_MAX_RESULTS_SCANNED", 50)
    assert get_reason_codes(environment.create_synced_app(), "mount") == ["outranked"]


def test_unbuilt_or_missing_index_is_explained(environment):
    environment.insert_messages("mount")
    (app := environment.create_app()).install()
    assert get_reason_codes(app, "mount") == ["pending"]
    app.sync()
    assert get_reason_codes(environment.create_app(declare_message(language="none")), "mount") == [
        "index_unavailable"
    ]
    shutil.rmtree(environment.index_directory)
    assert (
        get_reason_codes(environment.create_app(), "mount")
        == get_reason_codes(environment.create_app())
        == ["index_unavailable"]
    )


def test_rejected_or_unextracted_content_is_explained(environment):
    environment.execute(
        "CREATE TABLE files (id int PRIMARY KEY, body text, data bytea, revision int);"
        "INSERT INTO files VALUES (1, 'manual', 'no document', 1)"
    )
    app = environment.create_synced_app(
        declare_table("files", chunks={"column": "data", "format": "file", "revision": "revision"})
    )
    explanation = app.explain("files", 1, "mount", actor=ANA)
    assert [reason.code for reason in explanation.reasons] == ["content_refused", "no_match"]
    assert app.refusal("files", 1) in str(explanation)
    assert app.explain("files", 1, "manual", actor=ANA).position == 1
    environment.execute("UPDATE files SET revision = 2")
    assert "[awaiting_extraction]" in str(app.explain("files", 1, "mount", actor=ANA))


def test_explain_enqueues_and_processes_no_jobs(environment):
    environment.insert_messages("mount the disk")
    app = environment.create_synced_app(declare_message(index_type="both", freshness="async_lazy"))
    assert get_reason_codes(app, "attach a drive") == ["awaiting_vectors", "no_match"]
    assert environment.fetch_value("SELECT count(*) FROM sightline.job") == 0
    app.search("attach a drive", actor=ANA)
    app.sync()
    assert get_explanation_text(app, "attach a drive") == "Found, as result 1."

    app = environment.create_synced_app(declare_message(freshness="sync_on_write"))
    environment.insert_messages("mount")
    assert get_reason_codes(app, "mount", key=2) == ["pending"]
    assert environment.fetch_value("SELECT count(*) FROM sightline.outbox") == 1


def test_row_security_denial_is_explained(environment, create_role):
    environment.insert_messages("mount")
    name, _ = create_role(
        "GRANT SELECT ON messages TO {role}; ALTER TABLE messages ENABLE ROW LEVEL SECURITY;"
        "CREATE POLICY staff ON messages "
        "USING (current_setting('request.jwt.claims')::jsonb ? 'staff')"
    )
    app = environment.create_synced_app(
        declare_table("messages", access={"role": name, "owner": "author_id"})
    )
    arguments = {"q": "mount", "surface": "messages"}
    assert get_reason_codes(app, **arguments) == ["row_security"]
    assert get_reason_codes(app, **arguments, claims={"staff": True}) == []
    assert get_reason_codes(app, **arguments, claims={"staff": True}, actor=BEN) == ["out_of_scope"]


def test_cli_prints_text_and_json(environment):
    environment.insert_messages("mount ntfs")
    (app := environment.configure_app()).install()
    app.sync()
    result = environment.run_cli(
        "explain", "--as", ANA, "message", "1", "mount", "-ntfs", "--claims", "{}"
    )
    assert result.stdout == "Not found:\n  [no_match] It has 'ntfs', which the query excludes.\n"
    result = environment.run_cli("explain", "--as", ANA, "message", "1", "mount", "--json")
    assert json.loads(result.stdout) == {"found": True, "position": 1, "reasons": [], "notes": []}
