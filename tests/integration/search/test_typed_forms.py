"""Highlights, long content and hidden documents for other spacings, substrings, links and titles.

What each engine matches is in tests/conformance/test_text_matching.py.
"""

import pytest

from sightline.errors import BadConfig
from tests.support.chat import ANA, declare_table
from tests.support.lessons import LESSON_SCHEMA, declare_lesson, insert_lesson, search_results
from tests.support.search import get_ids, get_snippets


def add_marks(text):
    return text.replace("[", "<mark>").replace("]", "</mark>")


def test_every_looser_match_is_highlighted_and_complete(environment):
    environment.execute(
        "CREATE TABLE cards (id int PRIMARY KEY, body text, phones text[]);"
        "INSERT INTO cards VALUES (1, 'buy more ice cream, Inés', NULL), "
        "(2, 'a red barstool', NULL), (3, 'call (202) 555-0143', NULL), "
        "(4, 'valve ZX4410', NULL), (5, NULL, '{884-1207733,Straße}'), "
        "(6, 'read [the guide](https://example.net/faq) or [that](https://x.example)', NULL), "
        "(7, 'see http://example.org/help', NULL), (8, 'Jonathan Whitaker', NULL), "
        "(9, 'Health & Safety', NULL)"
    )
    cards = declare_table(
        "cards", text=["body", "phones"], substring="phones", formats={"body": "markdown"}
    )
    app = environment.create_synced_app(cards)
    for q, expected in {
        "buy more icecream": "[buy] [more] [ice cream], Inés",
        "red bar stool": "a [red] [barstool]",
        "2025550143": "call ([202) 555-0143]",
        "zx 4410 valve": "[valve] [ZX4410]",
        "41207": "88[4-1207]733\nStraße",
        "rass": "884-1207733\n[Straße]",
        "https://example.net/faq": "read [the guide] or that",
        "https://www.example.org/help/": "see http://[example.org/help]",
        "jon whit": "[Jonathan] [Whitaker]",
        "heal* AND safety": "[Health] &amp; [Safety]",
    }.items():
        page = app.search(q, actor=ANA)
        assert get_snippets(page) == [add_marks(expected)], q
        assert not page.results[0].partial, q


def test_hidden_documents_change_no_looser_match(environment, index_texts):
    search = index_texts("ice cream", "myIcecream", "202 555 0143", "Jonathan Whitaker", "#tag x")
    queries = ("icecream", "ice cream", "2025550143", "jon whit", "#tag")
    before = [set(search(q)) for q in queries]
    # This many make each word too frequent for its other spellings to be scored.
    environment.insert_messages(" ".join(queries), count=30, channel=3)
    search.app.sync()
    assert [set(search(q)) for q in queries] == before
    assert list(map(len, before)) == [2, 2, 1, 1, 1]


def test_pages_cross_from_exact_titles_to_other_matches(environment):
    environment.execute(
        "CREATE TABLE pages (id int PRIMARY KEY, name text, body text);"
        "INSERT INTO pages SELECT n, CASE WHEN n <= 3 THEN 'Oak' WHEN n <= 6 THEN 'Oak oak' "
        "ELSE 'Oaks' END, '' FROM generate_series(1, 9) n"
    )
    app = environment.create_synced_app(declare_table("pages", title="name"))
    for limit in (1, 3, 4):
        keys, page = [], None
        while page is None or page.has_more:
            page = app.search("oak", actor=ANA, limit=limit, cursor=page and page.next_cursor)
            keys += get_ids(page)
        assert "".join(keys) == "321654987"


def test_long_content_matches_other_spacings_and_ranks_an_exact_title_first(environment):
    environment.execute(LESSON_SCHEMA)
    insert_lesson(
        environment, "Buy ice cream. Call 202 555 0143. A barstool.", title="Sync settings"
    )
    insert_lesson(environment, "Sync settings fail. " * 5, title="Sync settings troubleshooting")
    app = environment.create_synced_app(declare_lesson())
    for q, expected in {
        "icecream": "[ice cream]",
        "2025550143": "[202 555 0143]",
        "bar stool": "[barstool]",
    }.items():
        [result] = search_results(app, q)
        assert add_marks(expected) in result.safe_snippet, q
    assert [result.title for result in search_results(app, "sync settings")] == [
        "Sync settings",
        "Sync settings troubleshooting",
    ]


def test_substring_must_name_a_searched_column(environment):
    with pytest.raises(BadConfig, match="substring: 'bdy' is neither the title nor in 'text'"):
        environment.create_synced_app(declare_table("messages", substring=["bdy"]))
