"""Outside relevance order, and in counts, inexact matches appear only in place of better ones."""

import pytest

from sightline import Engine
from sightline.search import candidates, stream
from tests.support.chat import ANA, BEN, declare_message, declare_table
from tests.support.search import get_ids, search_all_ids
from tests.support.servers import TEXT_ENGINES, meilisearch

NOTE_SCHEMA = "CREATE TABLE notes (id int PRIMARY KEY, body text);"
TEXTS = ["clock tower", "clocks", "clack here", "block party", "old clock tower"]


@pytest.mark.parametrize("engine", TEXT_ENGINES)
def test_inexact_matches_only_replace_missing_exact_ones(environment, servers, engine):
    texts_by_key = environment.insert_texts(TEXTS)
    environment.insert_messages("clack tower zebra", channel=3)
    app = environment.create_synced_app(engine=Engine(text=engine, **servers.get_settings(engine)))
    clocks = ["old clock tower", "clocks", "clock tower"]
    cases = [
        ("clock", {}, clocks),
        ("old clock tower", {}, ["old clock tower"]),
        ("zebra tower party", {}, ["old clock tower", "block party", "clock tower"]),
        ("old tower party", {}, ["old clock tower"]),
        ("zebra old tower party", {}, ["old clock tower"]),
        ('zebra "tower" old', {}, ["old clock tower"]),
        ("clack tower", {"typos": False}, []),
    ]
    if engine != "postgres_fts":
        cases.append(("clack tower", {}, ["old clock tower", "clock tower"]))
    for q, options, expected in cases:
        keys = search_all_ids(app, q, sort="newest", limit=1, **options)
        assert [texts_by_key[key] for key in keys] == expected, q
        for sort in ("newest", "relevance"):
            page = app.search(q, actor=ANA, sort=sort, total=True, **options)
            assert page.total.value == len(expected), (q, sort)
    assert app.search("clack tower", actor=BEN, total=True).total.value == 1


def test_old_meilisearch_sorts_without_score_details(environment, servers):
    settings = servers.get_settings("meilisearch")
    if meilisearch.fetch_version(url := settings["meilisearch"]["url"]) >= (1, 7):
        pytest.skip("score details are always enabled")
    environment.insert_texts(["clock", "clack"])
    app = environment.create_synced_app(engine=Engine(text="meilisearch", **settings))
    meilisearch.set_score_details(url, False)
    try:
        assert search_all_ids(app, "clock", sort="newest") == ["2", "1"]
    finally:
        meilisearch.set_score_details(url, True)


def test_typos_can_be_disabled_without_stemming(index_texts):
    search = index_texts("clocked in", "clack", "the team", typos=False)
    assert (search("clocks"), search("clock"), search("taem")) == (["clocked in"],) * 2 + ([],)
    assert search("clock", typos=True) == ["clocked in", "clack"]


def test_exact_match_on_one_surface_hides_typos_on_another(environment):
    environment.execute(NOTE_SCHEMA + "INSERT INTO notes VALUES (7, 'clack')")
    environment.insert_messages("clock")
    app = environment.create_synced_app(declare_message(), declare_table("notes"))
    page = app.search("clock", actor=ANA, sort="newest", total=True)
    assert (get_ids(page), page.total.by_type) == (["1"], {"message": 1, "notes": 0})


@pytest.mark.parametrize("sort", ["relevance", "newest"])
def test_page_numbers_follow_the_cursor_order(environment, sort):
    environment.execute(NOTE_SCHEMA + "INSERT INTO notes SELECT generate_series(50, 53), 'clock'")
    environment.insert_messages("clock", 4)
    environment.insert_messages("clock", 3, channel=3)
    environment.insert_messages("clack", 20)
    app = environment.create_synced_app(declare_message(), declare_table("notes"))
    expected = search_all_ids(app, "clock", sort=sort, limit=3)
    assert len(expected) == (8 if sort == "newest" else 28)
    pages = [app.search("clock", actor=ANA, sort=sort, limit=3, page=n) for n in range(1, 12)]
    assert [get_ids(page) for page in pages] == [expected[n : n + 3] for n in range(0, 33, 3)]
    assert [page.has_more for page in pages] == [n < len(expected) for n in range(3, 36, 3)]
    page = app.search("clock", actor=ANA, sort=sort, limit=3, cursor=pages[1].next_cursor)
    assert get_ids(page) == expected[6:9]


def test_late_page_is_rechecked_in_bounded_batches(environment, monkeypatch):
    for module in (candidates, stream):
        monkeypatch.setattr(module, "MAX_BATCH_SIZE", 7)
    batch_sizes = []

    def record_batch(user, results):
        batch_sizes.append(len(results))
        return results

    environment.insert_messages("clock", 30)
    app = environment.create_synced_app(declare_message(access_control=record_batch))
    assert get_ids(app.search("clock", actor=ANA, sort="oldest", limit=2, page=11)) == ["21", "22"]
    assert max(batch_sizes) == 7
