"""The README of examples/forum is true, and the example's searches find what plain SQL does."""

import random
import re

import pytest

from tests.support.environment import run_pending_jobs
from tests.support.paths import REPOSITORY_ROOT
from tests.support.search import search_pages

EXAMPLE = REPOSITORY_ROOT / "examples/forum"
# Likes, views and times are distinct, so that no order has a tie between topics.
RANDOM_ROWS = """
SELECT setseed(0.5);
INSERT INTO topics
SELECT i, nullif(i % 6, 0), 'Topic', 1000 + i * 37 % 101, 0, random() < 0.3
FROM generate_series(10, 69) i;
INSERT INTO participants SELECT u.id, t.id FROM users u, topics t
WHERE t.id >= 10 AND category_id IS NULL AND random() < 0.6;
INSERT INTO topic_tags SELECT id, tag FROM topics, unnest('{a,b,c}'::text[]) tag
WHERE random() < 0.6 + 0 * id * length(tag);
INSERT INTO posts
SELECT i, 10 + i % 60, 1 + (random() * 2)::int,
       CASE WHEN random() < 0.7 THEN 'backup' ELSE 'hi' END,
       100 + i * 53 % 211, '2026-04-01Z'::timestamptz + i * 67 % 211 * interval '1 hour'
FROM generate_series(10, 209) i;
INSERT INTO bookmarks SELECT u.id, p.id FROM users u, posts p
WHERE p.id >= 10 AND random() < 0.4 + 0 * u.id * p.id;
INSERT INTO read_markers SELECT u.id, t.id, '2026-04-05Z' FROM users u, topics t WHERE t.id >= 10;
"""
MATCHES = """
SELECT DISTINCT ON (t.id) t.id, {order} AS position
FROM posts p JOIN topics t ON t.id = p.topic_id LEFT JOIN categories c ON c.id = t.category_id
WHERE p.deleted_at IS NULL AND (t.title || p.body) ~ 'backup' AND {condition} AND CASE
    WHEN c.id IS NULL THEN ({actor}, t.id) IN (SELECT user_id, topic_id FROM participants)
    ELSE c.priority <> 'ignore'
        AND (reader_group IS NULL OR ({actor}, reader_group) IN (SELECT * FROM group_members))
END ORDER BY t.id, position
"""
TAGS = "ARRAY(SELECT tag FROM topic_tags WHERE topic_id = t.id)"
CONDITIONS = {
    "tags:a+b": f"{TAGS} @> '{{a,b}}'",
    "-tags:c": f"NOT {TAGS} @> '{{c}}'",
    "min_views:1030": "views >= 1030",
    "likes:120..280": "likes BETWEEN 120 AND 280",
    "category:staff category:support": "slug IN ('staff', 'support')",
    "-user:bo": "author_id <> 2",
    "in:bookmarks": "(:actor, p.id) IN (SELECT * FROM bookmarks)",
    "in:messages": "c.id IS NULL",
    "in:unread": "p.created_at > ALL(SELECT read_at FROM read_markers "
    "WHERE (user_id, topic_id) = (:actor, t.id))",
    "status:open": "NOT is_closed",
}
ORDERS = {"likes": "-likes", "views": "-views", "oldest": "created_at"}


@pytest.fixture
def forum(create_environment):
    """The environment and the synced app of the example."""
    environment = create_environment()
    environment.execute("".join((EXAMPLE / n).read_text() for n in ("schema.sql", "seed.sql")))
    return environment, environment.configure_synced_app((EXAMPLE / "sightline.toml").read_text())


def search_titles(app, q, actor):
    return [result.title for result in app.search(q, actor=actor).results]


def test_readme_is_true(forum):
    environment, app = forum
    assert app.check().findings == []
    readme = (EXAMPLE / "README.md").read_text()
    rows = re.findall(r"^\| (\d) \| `(.*?)` \| (.*?) \|", readme, re.MULTILINE)
    assert len(rows) == 9
    for actor, q, titles in rows:
        assert search_titles(app, q, actor) == titles.split(", "), q

    environment.execute(
        "UPDATE topics SET reply_count = 9, is_closed = false; UPDATE categories SET name = slug"
    )
    assert environment.fetch_value("SELECT count(*) FROM sightline.outbox") == 0
    environment.execute(
        "UPDATE categories SET priority = CASE slug WHEN 'lounge' THEN 'high' ELSE 'low' END "
        "WHERE slug IN ('lounge', 'guides')"
    )
    run_pending_jobs(app)
    expected = ["Oldest backup", "Failed backup", "Nightly backup"]
    assert search_titles(app, "backup", None) == expected


def test_searches_return_the_same_topics_as_sql(forum):
    environment, app = forum
    environment.execute(RANDOM_ROWS)
    run_pending_jobs(app)
    rng, result_count = random.Random(1), 0
    with environment.reuse_connection():
        for _ in range(60):
            actor, order = rng.choice([1, 2, 3, None]), rng.choice(list(ORDERS))
            operators = rng.sample(list(CONDITIONS), rng.randint(1, 2))
            condition = " AND ".join(map(CONDITIONS.get, operators))
            matches = MATCHES.format(order=ORDERS[order], condition=condition, actor=":actor")
            query = f"SELECT id FROM ({matches}) matches ORDER BY position"
            expected = [
                key for (key,) in environment.execute(query.replace(":actor", str(actor or 0)))
            ]

            q = f"backup {' '.join(operators)} order:{order}"
            pages = search_pages(app, q, actor, limit=12, total=True)
            urls = [result.url for page in pages for result in page.results]
            assert [int(re.search(r"\d+", url)[0]) for url in urls] == expected, (q, actor)
            assert pages[0].total.value == len(expected), (q, actor)
            result_count += len(expected)
    assert result_count > 500
