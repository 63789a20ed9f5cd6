"""Paging through long content while it is being edited."""

import random

import pytest

from tests.support.chat import ANA
from tests.support.environment import run_pending_jobs
from tests.support.lessons import LESSON_SCHEMA, declare_lesson, insert_lesson, update_lesson
from tests.support.search import get_ids, search_all_ids, search_pages


@pytest.fixture(autouse=True)
def _create_schema(environment):
    with environment.reuse_connection():
        environment.execute(LESSON_SCHEMA)
        yield


def insert_lessons(environment, contents):
    statement = "INSERT INTO lessons (content) SELECT unnest(%s::bytea[]) RETURNING id::text"
    return [key for (key,) in environment.execute(statement, [text.encode() for text in contents])]


def test_edit_that_ranks_the_last_result_lower_skips_nothing(environment):
    insert_lessons(environment, ["walrus " * n + "ice " * (20 - n) for n in range(2, 12)])
    app = environment.create_synced_app(declare_lesson(index_type="text"))
    order = search_all_ids(app, "walrus")
    cursor = app.search("walrus", actor=ANA, limit=3).next_cursor
    update_lesson(environment, order[2], "walrus " + "ice " * 30)
    app.sync()
    assert search_all_ids(app, "walrus")[-1] == order[2]
    assert get_ids(app.search("walrus", actor=ANA, cursor=cursor)) == order[3:]


@pytest.mark.parametrize("sort", ["relevance", "newest"])
@pytest.mark.parametrize("seed", range(4))
def test_every_unedited_match_is_returned_exactly_once(environment, seed, sort):
    rng = random.Random(seed)

    def generate_content():
        filler = rng.choices(["walrus", "ice", "fish", "sea", "sky"], k=rng.randint(1, 40))
        return " ".join(["walrus", "ice", "fish", *filler])

    unedited = set(insert_lessons(environment, [generate_content() for _ in range(110)]))
    app = environment.create_synced_app(declare_lesson(index_type="text"))
    query, returned, cursor = rng.choice(["walrus", "walrus ice", "walrus ice fish"]), [], None
    while True:
        page = app.search(query, actor=ANA, sort=sort, limit=rng.randint(3, 15), cursor=cursor)
        returned += get_ids(page)
        if not (cursor := page.next_cursor):
            break
        for _ in range(rng.randint(1, 4)):
            key = rng.choice([returned[-1], rng.choice(returned), str(rng.randint(1, 110))])
            unedited.discard(key)
            if rng.random() < 0.3:
                environment.execute("DELETE FROM lessons WHERE id = %s", key)
            else:
                update_lesson(environment, key, generate_content())
        insert_lesson(environment, generate_content())
        if rng.random() < 0.7:
            run_pending_jobs(app)
    assert unedited - set(returned) == set()
    assert len(returned) == len(set(returned))


def test_cursor_length_is_bounded_and_deep_pages_are_complete(environment):
    expected = insert_lessons(environment, ["walrus " * (1 + n % 7) for n in range(660)])
    all_pages = search_pages(
        environment.create_synced_app(declare_lesson(index_type="text")), "walrus", limit=50
    )
    assert sorted(key for page in all_pages for key in get_ids(page)) == sorted(expected)
    assert max(len(page.next_cursor or "") for page in all_pages) < 2000
