"""Compare searches with plain SQL under random writes and permission changes.

SIGHTLINE_TEST_SEEDS=100 runs more seeds than the default: three, or one on other engines than the
embedded one. test_count_property.py does the same for counts, filters, sorts and suggestions.
"""

import html
import os
import random
import re

import psycopg
import pytest

from sightline.content import source_text
from sightline.demo.community import load_example, read_example_file
from sightline.postgres import search_queries
from tests.support.environment import run_pending_jobs
from tests.support.search import get_ids, search_pages
from tests.support.servers import TEXT_ENGINES
from tests.support.text_engines import build_engine_toml

WORDS = ["oak", "elm", "ash", "box", "yew"]
USERS = range(1, 7)
ROUNDS = 12

# The access rule, written independently of the example's views and declaration.
ORACLE_QUERY = """
WITH held AS (
    SELECT r.* FROM roles r JOIN member_roles m ON m.role_id = r.id WHERE m.user_id = %(user)s
), rule AS (
    SELECT channel_id, effect, user_id IS NOT NULL AS personal FROM channel_rules
    WHERE user_id = %(user)s OR role_id IN (SELECT id FROM held)
), message AS (
    SELECT *, concat_ws(E'\\n', body, (
        SELECT string_agg(file_name, E'\\n' ORDER BY id) FROM attachments WHERE message_id = m.id
    )) AS text
    FROM (TABLE messages UNION ALL TABLE archived_messages) m
)
SELECT m.id::text, m.text
FROM message m
JOIN channels c ON c.id = m.channel_id
JOIN channels top ON top.id = coalesce(c.parent_id, c.id),
LATERAL (SELECT EXISTS (SELECT FROM held WHERE admin AND server_id = c.server_id) AS admin) me
WHERE (SELECT active FROM users WHERE id = %(user)s)
  AND num_nonnulls(m.deleted_at, c.deleted_at, top.deleted_at) = 0
  AND (m.moderation = 'visible' OR m.moderation = 'held' AND (me.admin OR m.author_id = %(user)s))
  AND CASE
    WHEN c.server_id IS NULL THEN (c.id, %(user)s) IN (SELECT channel_id, user_id FROM participants)
    WHEN (c.server_id, %(user)s) NOT IN (SELECT server_id, user_id FROM memberships) THEN false
    WHEN me.admin THEN true
    WHEN (top.id, 'deny', true) IN (TABLE rule) THEN false
    WHEN (top.id, 'allow', true) IN (TABLE rule) THEN true
    WHEN (top.id, 'deny', false) IN (TABLE rule) THEN false
    WHEN (top.id, 'allow', false) IN (TABLE rule) THEN true
    ELSE NOT top.private
  END
  AND regexp_split_to_array(m.text, '\\W+') @> %(required_words)s::text[]
  AND regexp_split_to_array(m.text, '\\W+') && %(words)s::text[]
  AND coalesce(m.author_id = %(author)s, %(author)s::int IS NULL)
  AND m.created_at > coalesce(%(after)s::timestamptz, '-infinity')
ORDER BY m.created_at DESC, m.id DESC
"""

INSERT_MESSAGE = """INSERT INTO messages (channel_id, author_id, body, created_at)
          VALUES ({channel}, {user}, '{text}', '{day}')"""
CHANGES = [
    *[INSERT_MESSAGE] * 6,
    "UPDATE {tier} SET body = '{text}' WHERE {some}",
    "UPDATE {tier} SET channel_id = {channel} WHERE {some}",
    "UPDATE {tier} SET created_at = '{day}', author_id = {user} WHERE {some}",
    "UPDATE {tier} SET moderation = '{moderation}' WHERE {some}",
    "UPDATE {tier} SET deleted_at = {maybe_now} WHERE {some}",
    "UPDATE {tier} SET id = nextval('message_ids') WHERE {some}",
    "DELETE FROM {tier} WHERE {some}",
    "SELECT archive_messages('{day}')",
    """WITH back AS (DELETE FROM archived_messages WHERE {some} RETURNING *)
       INSERT INTO messages TABLE back""",
    "INSERT INTO attachments (message_id, file_name) SELECT id, '{text}' FROM {tier} WHERE {some}",
    "DELETE FROM attachments WHERE id % 3 = {user} % 3",
    "UPDATE channels SET private = NOT private WHERE id = {channel}",
    "UPDATE channels SET deleted_at = {maybe_now} WHERE id = {channel}",
    "UPDATE channels SET parent_id = {user} WHERE id = 6 AND {user} < 6",
    "INSERT INTO memberships VALUES ({server}, {user})",
    "DELETE FROM memberships WHERE (server_id, user_id) = ({server}, {user})",
    "INSERT INTO member_roles VALUES ({user}, 1, {role})",
    "DELETE FROM member_roles WHERE user_id = {user}",
    "UPDATE roles SET admin = NOT admin WHERE id = {role}",
    "INSERT INTO channel_rules (channel_id, user_id, effect) "
    "VALUES ({channel}, {user}, '{effect}')",
    "INSERT INTO channel_rules (channel_id, role_id, effect) SELECT id, {role}, '{effect}' "
    "FROM channels WHERE id = {channel} AND server_id = 1",
    "DELETE FROM channel_rules WHERE channel_id = {channel}",
    "TRUNCATE channel_rules",
    "INSERT INTO participants VALUES ({channel}, {user})",
    "DELETE FROM participants WHERE user_id = {user}",
    "UPDATE users SET active = {maybe_now} IS NULL WHERE id = {user}",
]


def generate_timestamp(rng):
    return f"2026-07-{rng.randint(1, 12):02}T00:00Z"


def apply_change(connection, rng, template):
    """Execute `template` with random values, and occasionally roll it back."""
    statement = template.format(
        tier=rng.choice(["messages", "archived_messages"]),
        some=f"id % 11 = {rng.randrange(11)}",
        text=" ".join(rng.choices(WORDS, k=rng.randint(1, 4))),
        day=generate_timestamp(rng),
        channel=rng.randint(1, 11),
        user=rng.choice(USERS),
        server=rng.randint(1, 2),
        role=rng.randint(1, 4),
        effect=rng.choice(["allow", "deny"]),
        moderation=rng.choice(["visible", "visible", "held", "removed"]),
        maybe_now=rng.choice(["now()", "NULL", "NULL", "NULL"]),
    )
    try:
        with connection.transaction(force_rollback=rng.random() < 0.05):
            connection.execute(statement)
    except psycopg.IntegrityError:
        pass  # The application's own statement would have failed too.


def select_best_matches(texts_by_key, words):
    """Return the items of `texts_by_key` that have the most of `words`."""
    counts = {key: len({*words} & {*re.split(r"\W+", text)}) for key, text in texts_by_key.items()}
    max_count = max(counts.values(), default=0)
    return {key: text for key, text in texts_by_key.items() if counts[key] == max_count}


def compare_with_oracle(app, connection, rng, user, is_synced):
    """Check one random search against ORACLE_QUERY, and return its result count."""
    words = rng.sample(WORDS, rng.randint(1, 3))
    match = rng.choice(["auto", "auto", "all", "any"])
    author = rng.choice([None, None, rng.choice(USERS)])
    after = rng.choice([None, None, generate_timestamp(rng)])
    sort, limit = rng.choice(["relevance", "newest"]), rng.randint(2, 12)
    allows_partial = match == "any" or (match, len(words)) == ("auto", 3)
    parameters = {"user": user, "words": words, "author": author, "after": after}
    parameters["required_words"] = [] if allows_partial else words
    stop_words = [] if match == "all" else rng.choice([[], ["the"]])
    expected = dict(connection.execute(ORACLE_QUERY, parameters).fetchall())
    # With the worker stopped, a better match may not be indexed yet.
    if is_synced and (match, sort) == ("auto", "newest"):
        expected = select_best_matches(expected, words)
    pages = search_pages(
        app,
        " ".join(stop_words + words),
        user,
        types="message",
        filters={"fromUserIds": author},
        after=after,
        sort=sort,
        match=match,
        limit=limit,
    )
    keys = [key for page in pages for key in get_ids(page)]
    assert len(keys) == len(set(keys))
    assert all(len(page.results) == limit for page in pages[:-1])
    assert pages[-1].results or len(pages) == 1
    for result in (result for page in pages for result in page.results):
        assert result.id in expected, "a forbidden row"
        assert html.unescape(re.sub("</?mark>", "", result.safe_snippet)) == expected[result.id]
        assert result.partial == bool(set(words) - set(re.split(r"\W+", expected[result.id])))
    if is_synced:
        assert keys == list(expected) if sort == "newest" else set(keys) == set(expected)
    return len(keys)


def run_random_rounds(environment, app, seed):
    rng = random.Random(seed)
    connection = environment.connect(autocommit=True)
    for _ in range(250):
        apply_change(connection, rng, INSERT_MESSAGE)
    compared_count = 0
    for _ in range(ROUNDS):
        run_pending_jobs(app)
        compared_count += sum(
            compare_with_oracle(app, connection, rng, user, is_synced=True) for user in USERS
        )
        for template in rng.choices(CHANGES, k=12):
            apply_change(connection, rng, template)
            compared_count += compare_with_oracle(
                app, connection, rng, rng.choice(USERS), is_synced=False
            )
    assert compared_count > 200


def list_seeds(engine):
    return range(int(os.environ.get("SIGHTLINE_TEST_SEEDS", 3 if engine == "embedded" else 1)))


@pytest.mark.parametrize(
    ("engine", "seed"), [(e, seed) for e in TEXT_ENGINES for seed in list_seeds(e)]
)
def test_every_page_agrees_with_plain_sql(create_environment, servers, engine, seed):
    environment = create_environment()
    load_example(environment.url)
    app = environment.configure_app(
        build_engine_toml(servers, engine) + read_example_file("sightline.toml")
    )
    app.install()
    run_random_rounds(environment, app, seed)
    app.uninstall()


def test_oracle_detects_a_recheck_that_ignores_allow(community, monkeypatch):
    monkeypatch.setattr(search_queries, "_build_predicate", lambda sql: "true")
    with pytest.raises(AssertionError, match="a forbidden row"):
        run_random_rounds(*community, seed=0)


def test_oracle_detects_matches_on_stale_text(community, monkeypatch):
    class EqualToAnything:
        def __eq__(self, other):
            return True

    monkeypatch.setattr(
        source_text, "compute_text_hashes", lambda columns: [EqualToAnything()] * len(columns[0])
    )
    with pytest.raises(AssertionError, match="a forbidden row"):
        run_random_rounds(*community, seed=0)
