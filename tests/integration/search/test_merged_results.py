"""Merging several surfaces into one result list, and collapsing results by group."""

import random

import pytest

from sightline import Limits
from sightline.errors import BadRequest
from tests.support.chat import ANA, BEN, declare_message, declare_table
from tests.support.search import get_ids, search_all_ids, search_ids, search_pages


def get_types_and_titles(page):
    return [(result.resource_type, result.title) for result in page.results]


def test_entity_name_outranks_messages_that_mention_it(community):
    environment, app = community
    environment.execute(
        "INSERT INTO messages (channel_id, author_id, body) SELECT 1, 1, body "
        "FROM unnest('{general, starter-help, Inés, @theo, lena oven}'::text[]) body, "
        "generate_series(1, 30);"
        "UPDATE lessons SET title = 'General kneading', body = 'Ask Inés or Theo.' WHERE id = 1"
    )
    app.sync()
    expected = {
        "general": ("channel", "general"),
        "gener": ("channel", "general"),
        "genreal": ("channel", "general"),
        "#starter-help": ("channel", "starter-help"),
        "ines": ("member", "Inés"),
        "@theo": ("member", "Theo"),
        "lena oven": ("member", "Oven Lena"),
    }
    assert {q: get_types_and_titles(app.search(q, actor="2"))[0] for q in expected} == expected


def test_match_type_outranks_surface_weight(environment):
    environment.execute("CREATE TABLE pages (id int PRIMARY KEY, body text)")
    environment.execute("INSERT INTO pages VALUES (7, 'plant'), (8, 'planet'), (9, 'plane')")
    environment.insert_messages("plane")
    app = environment.create_synced_app(declare_message(), declare_table("pages", weight=5))
    assert get_ids(app.search("plane", actor=ANA)) == ["9", "1", "8", "7"]


def test_merged_pagination_has_no_duplicates_or_gaps(environment):
    rng = random.Random(5)
    environment.execute("CREATE TABLE pages (id serial PRIMARY KEY, name text, body text)")
    environment.execute("SELECT setval('pages_id_seq', 1000)")

    def generate_text():
        return " ".join(
            rng.choices(["plane", "planes", "plant", "fast", "faster", "x"], k=rng.randint(1, 6))
        )

    with environment.reuse_connection():
        for _ in range(80):
            environment.insert_messages(generate_text(), channel=rng.randint(1, 3))
            environment.execute(
                "INSERT INTO pages (name, body) VALUES (%s, %s)",
                generate_text()[:11],
                generate_text(),
            )
    app = environment.create_synced_app(
        declare_message(), declare_table("pages", title="name", weight=1.2)
    )
    for q in ("plane", "plane fast", "plane OR x fas"):
        separate = [search_all_ids(app, q, types=name) for name in ("message", "pages")]
        merged = search_all_ids(app, q, limit=50)
        assert sorted(merged) == sorted(separate[0] + separate[1])
        assert search_all_ids(app, q, limit=1) == search_all_ids(app, q, limit=7) == merged


@pytest.fixture
def threads(environment):
    environment.execute("ALTER TABLE messages ADD thread int")
    source = "SELECT * FROM messages"
    return declare_message(source=source, show=[], group="thread")


def insert_into_thread(environment, thread, body="plan", count=1, **columns):
    keys = environment.insert_messages(body, count, **columns)
    environment.execute(
        "UPDATE messages SET thread = %s WHERE id = ANY(%s::int[])", thread, list(keys)
    )
    return keys


def test_group_collapses_to_one_result_and_within_expands_it(environment, threads):
    other_groups = insert_into_thread(environment, 2, "plan of some length") | insert_into_thread(
        environment, None, "plan of some length", 2
    )
    large_group = insert_into_thread(environment, 1, count=300)
    insert_into_thread(environment, 1, "other")
    insert_into_thread(environment, 1, channel=3)
    app = environment.create_synced_app(threads, limits=Limits(rejected_candidates=10))
    page = app.search("plan", actor=ANA)
    best, *others = get_ids(page)
    assert (best in large_group, set(others), page.has_more, page.degraded) == (
        True,
        other_groups,
        False,
        [],
    )
    assert set(search_all_ids(app, "plan", within=best)) == large_group - {best}
    assert len(search_all_ids(app, "", within=best)) == 300


def test_group_is_represented_by_its_best_visible_document(environment, threads):
    visible = insert_into_thread(environment, 1, "plan of some length")
    insert_into_thread(environment, 1, author=2, count=40)
    environment.execute("INSERT INTO blocks VALUES (1, 2)")
    assert search_ids(environment.create_synced_app(threads), "plan") == visible


def test_within_treats_hidden_and_missing_documents_identically(environment, threads):
    [hidden] = insert_into_thread(environment, 1, channel=1)
    insert_into_thread(environment, 1, channel=2)
    app = environment.create_synced_app(threads)
    responses = [app.search("plan", actor=BEN, within=key).to_json() for key in (hidden, 99, "x\0")]
    assert responses == [{"results": [], "nextCursor": None, "hasMore": False, "degraded": []}] * 3


def test_within_requires_a_grouped_surface(app):
    with pytest.raises(BadRequest, match="grouped"):
        app.search("plan", actor=ANA, within="1")


@pytest.mark.parametrize("sort", ["relevance", "newest"])
def test_group_appears_on_only_one_page(environment, threads, sort):
    rng = random.Random(1)
    with environment.reuse_connection():
        for _ in range(250):
            body = rng.choice(["plane", "planes", "plant"]) + " x" * rng.randrange(4)
            thread = rng.choice([None, 1, 1, rng.randrange(40), rng.randrange(40)])
            insert_into_thread(
                environment, thread, body, channel=rng.randint(1, 3), author=rng.randint(1, 2)
            )
    environment.execute("INSERT INTO blocks VALUES (1, 2)")
    thread_of = dict(environment.execute("SELECT id::text, coalesce(thread, -id) FROM messages"))
    ungrouped = declare_message(source=threads.source, show=[])
    first_key_by_thread = {}
    for key in search_all_ids(environment.create_synced_app(ungrouped), "plane", sort=sort):
        first_key_by_thread.setdefault(thread_of[key], key)
    app = environment.create_synced_app(threads)
    for limit in (1, 4, 50):
        pages = search_pages(app, "plane", sort=sort, limit=limit)
        assert [key for page in pages for key in get_ids(page)] == list(
            first_key_by_thread.values()
        )
        assert all(len(page.results) == limit for page in pages[:-1])
