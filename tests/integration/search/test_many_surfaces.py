"""Pagination over so many surfaces that their sort keys do not fit in a cursor."""

import pytest

from sightline import Limits
from sightline.postgres import surface_state
from tests.support.chat import ANA, declare_table
from tests.support.search import search_pages

SURFACE_COUNT = 6
LIMITS = Limits(slow_surface_seconds=60)


@pytest.fixture
def declarations(environment):
    environment.execute(
        "CREATE TABLE notes (id int PRIMARY KEY, body text, topic int, is_visible bool)"
    )
    access = {"signed_in": True, "allow": "doc.is_visible"}
    return [
        declare_table(f"notes{n}", table="notes", access=access, group="topic" if n % 2 else None)
        for n in range(SURFACE_COUNT)
    ]


@pytest.fixture
def small_cursor(monkeypatch):
    """A function that limits a cursor to one digest per surface, and no sort key."""
    return lambda: monkeypatch.setattr(
        "sightline.search.cursor._MAX_PAYLOAD_BYTES", 7 * SURFACE_COUNT
    )


def insert_notes(environment, first_id, last_id, is_visible=True):
    environment.execute(
        "INSERT INTO notes SELECT n, 'hello' || repeat(' filler', n %% 3), n / 2, %s "
        "FROM generate_series(%s::int, %s) n",
        *(is_visible, first_id, last_id),
    )


def list_results(pages):
    return [(result.resource_type, result.id) for page in pages for result in page.results]


@pytest.mark.parametrize("sort", ["relevance", "newest"])
def test_cursor_without_sort_keys_returns_the_same_pages(
    environment, declarations, small_cursor, sort
):
    insert_notes(environment, 1, 12)
    insert_notes(environment, 13, 20, is_visible=False)
    app = environment.create_synced_app(*declarations, limits=LIMITS)
    expected = list_results(search_pages(app, "hello", sort=sort, limit=50))
    small_cursor()
    assert list_results(search_pages(app, "hello", sort=sort, limit=7)) == expected
    assert len(expected) == 3 * 12 + 3 * 7


def test_cursor_without_sort_keys_survives_writes(environment, declarations, small_cursor):
    insert_notes(environment, 1, 10)
    app = environment.create_synced_app(*declarations[::2], limits=LIMITS)
    small_cursor()
    options = {"actor": ANA, "sort": "newest", "limit": 6}
    first = app.search("hello", **options)
    assert {key for _, key in list_results([first])} == {"10", "9", "8", "7", "6", "5"}
    insert_notes(environment, 11, 15)
    app.sync()
    second = app.search("hello", cursor=first.next_cursor, **options)
    assert list_results([second])[:4] == [("notes0", key) for key in "4321"]


def test_cursor_without_sort_keys_resumes_after_a_deleted_result(
    environment, declarations, small_cursor
):
    insert_notes(environment, 1, 10)
    app = environment.create_synced_app(*declarations[::2], limits=LIMITS)
    small_cursor()
    first = app.search("hello", actor=ANA, sort="newest", limit=3)
    environment.execute("DELETE FROM notes WHERE id = 8")
    second = app.search("hello", actor=ANA, sort="newest", limit=2, cursor=first.next_cursor)
    assert [key for _, key in list_results([first, second])] == ["10", "9", "8", "7", "6"]


def test_incomplete_pages_make_progress_without_sort_keys(environment, declarations, small_cursor):
    insert_notes(environment, 1, 2)
    insert_notes(environment, 3, 120, is_visible=False)
    limits = Limits(slow_surface_seconds=60, rejected_candidates=20)
    app = environment.create_synced_app(*declarations, limits=limits)
    small_cursor()
    options = {"actor": ANA, "sort": "newest", "limit": 5}
    pages = [app.search("hello", **options)]
    while pages[-1].has_more and len(pages) < 100:
        pages.append(app.search("hello", cursor=pages[-1].next_cursor, **options))
    assert pages[0].degraded == ["incomplete"]
    assert sorted(list_results(pages)) == [(d.name, key) for d in declarations for key in "12"]


def test_records_are_loaded_once_for_all_surfaces(environment, declarations, monkeypatch):
    insert_notes(environment, 1, 1)
    environment.create_synced_app(*declarations)
    load_records, calls = surface_state.load_records, []
    monkeypatch.setattr(
        surface_state, "load_records", lambda tx: calls.append(tx) or load_records(tx)
    )
    page = environment.create_app(*declarations, limits=LIMITS).search("hello", actor=ANA)
    assert (len(page.results), len(calls)) == (SURFACE_COUNT, 1)
