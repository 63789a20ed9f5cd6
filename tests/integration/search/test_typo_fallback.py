"""The second search, with looser typo limits, for a query that found nothing."""

import pytest

from sightline.errors import BadRequest
from tests.support.chat import ANA
from tests.support.search import get_snippets


def test_loose_limits_apply_only_if_nothing_else_matches(index_texts):
    search = index_texts("the team call", "teal", "a chat", "printer")
    for q, expected in [
        ("taem call", ["the team call"]),
        ("rpintre", ["printer"]),
        ("teal", ["teal"]),
        ('"taem" call', []),
        ("taem call -team", []),
        ("that", []),
        ("tae call", []),
    ]:
        assert search(q) == expected, q
    page = search.app.search("taem call", actor=ANA)
    assert get_snippets(page) == ["the <mark>team</mark> <mark>call</mark>"]
    assert not page.results[0].partial
    assert search.app.explain("message", 1, "taem call", actor=ANA).position == 1


def test_hidden_match_does_not_prevent_the_second_search(environment, index_texts):
    search = index_texts("team")
    environment.insert_messages("taem", channel=3)
    environment.insert_messages("taem", author=2)
    environment.execute("INSERT INTO blocks VALUES (1, 2)")
    search.app.sync()
    assert search("taem") == ["team"]


def test_cursor_continues_the_second_search(environment, index_texts):
    search = index_texts("team 1", "team 2", "team 3")
    app = search.app
    assert search("taem", limit=1) == ["team 3", "team 2", "team 1"]
    cursor = app.search("taem", actor=ANA, limit=2, sort="newest").next_cursor
    environment.insert_messages("taem")
    app.sync()
    page = app.search("taem", actor=ANA, cursor=cursor, sort="newest")
    assert get_snippets(page) == ["<mark>team</mark> 1"]
    with pytest.raises(BadRequest, match="cursor"):
        app.search("taem", actor=ANA, cursor="d" + cursor[1:], sort="newest")
