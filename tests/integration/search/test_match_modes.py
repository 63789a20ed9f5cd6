"""`match` and `partial`: which words a result needs, and how one that lacks some is marked."""

import asyncio

import pytest
from starlette.testclient import TestClient

from sightline import create_api
from sightline.errors import BadConfig, BadRequest
from sightline.web.auth import Authenticator, Caller
from sightline.web.mcp.tools import Tools
from tests.support.chat import ANA, MESSAGE, MESSAGE_TOML, declare_message, declare_table
from tests.support.lessons import LESSON_SCHEMA, declare_lesson, insert_lesson
from tests.support.search import search_pages
from tests.support.web import TOKENS, build_auth_headers

TEXTS = ["mount the usb disk", "mounted a disk", "usb", "how do I do the thing", "usb disk tray"]


def search_partial_flags(app, q, **options):
    """Return `partial` by integer key, for the results of every page."""
    pages = search_pages(app, q, limit=2, **options)
    return {int(result.id): result.partial for page in pages for result in page.results}


def test_match_mode_decides_which_words_are_needed(index_texts):
    app = index_texts(*TEXTS).app
    for q, options, expected in [
        ("mount the disk", {}, {1: False, 2: False}),
        ("how do I mount the usb disk?", {}, {1: False, 2: True, 3: True, 5: True}),
        ("muont usb dis", {}, {1: False, 2: True, 3: True, 5: True}),
        ("mount usb disk -tray", {}, {1: False, 2: True, 3: True}),
        ('mount "usb disk" zebra', {}, {1: True, 5: True}),
        ('mount "the" disk', {}, {1: False, 4: True}),
        ("usb usb usb usb usb disk tray", {}, {1: True, 2: True, 3: True, 5: False}),
        ("how do", {}, {4: False}),
        ("mount a usb disk", {"sort": "newest"}, {1: False}),
        ("mount the disk", {"match": "all"}, {1: False}),
        ("mount usb disk", {"match": "all"}, {1: False}),
        ("mount the tray", {"match": "any"}, {1: True, 2: True, 5: True}),
        ("mount the tray", {"match": "any", "sort": "newest"}, {1: True, 2: True, 5: True}),
    ]:
        assert search_partial_flags(app, q, **options) == expected, (q, options)


def test_complete_match_that_is_hidden_changes_nothing(environment, index_texts):
    app = index_texts("mount usb", "usb").app
    searches = [{}, {"sort": "newest"}]
    expected = [search_partial_flags(app, "mount usb disk", **options) for options in searches]
    assert expected == [{1: True, 2: True}, {1: True}]
    environment.insert_messages("mount usb disk", channel=3)
    app.sync()
    assert [search_partial_flags(app, "mount usb disk", **o) for o in searches] == expected


def test_last_stop_word_ranks_its_completions_first(index_texts):
    search = index_texts("mount theme", "mount drive")
    assert search("mount the") == ["mount theme", "mount drive"]


def test_unspaced_particles_are_stop_words(index_texts):
    search = index_texts("北京会议", "上海的天气", "東京会議", "大阪の天気")
    assert search("北京的会议") == ["北京会议"]
    assert search("東京の会議") == ["東京会議"]


def test_snippet_shows_content_words_and_only_adjacent_stop_words(index_texts):
    app = index_texts(f"How do I know. {'Filler text. ' * 30}The fix: mount the disk.").app
    [result] = app.search("how do I mount the disk", actor=ANA).results
    assert result.safe_snippet.endswith(
        "The fix: <mark>mount</mark> <mark>the</mark> <mark>disk</mark>."
    )


def test_declared_match_needs_no_reindex_and_a_request_overrides_it(environment, index_texts):
    index_texts(*TEXTS)
    app = environment.create_app(declare_message(match="all"))
    page = app.search("mount usb disk", actor=ANA)
    assert ([result.id for result in page.results], page.degraded) == (["1"], [])
    assert len(search_partial_flags(app, "mount usb disk", match="auto")) == 4
    app.install()
    app.sync()
    assert [surface.version for surface in app.status().surfaces] == [1]


def test_invalid_match_and_a_cursor_of_another_mode_are_refused(index_texts):
    app = index_texts(*TEXTS).app
    cursor = app.search("usb disk", actor=ANA, limit=1).next_cursor
    with pytest.raises(BadRequest, match="cursor"):
        app.search("usb disk", actor=ANA, cursor=cursor, match="any")
    for value in ("most", "", ["all"], True):
        with pytest.raises(BadRequest, match="match must be one of auto, all, any, not"):
            app.search("usb", actor=ANA, match=value)
    with pytest.raises(BadConfig, match="match"):
        declare_message(match="most")


def test_title_counts_and_complete_matches_lead_the_merge(environment):
    environment.execute(
        "CREATE TABLE notes (id int PRIMARY KEY, title text, body text, partial text);"
        "INSERT INTO notes VALUES (7, 'Mounting', 'an old usb disk', 'no')"
    )
    environment.insert_messages("how do I mount a disk")
    notes = declare_table("notes", title="title", show=["partial"], weight=0.1)
    app = environment.create_synced_app(MESSAGE, notes)
    note, message = app.search("how do I mount a usb disk", actor=ANA).results
    assert (note.id, note.partial, message.partial) == ("7", False, True)
    assert (note.to_json()["partial"], message.to_json()["partial"]) == ("no", True)


def test_synonym_counts_as_its_words(index_texts):
    app = index_texts("my ssd failed", "solid oak").app
    app.publish_synonyms([["ssd", "solid state drive"]])
    assert search_partial_flags(app, "solid state drive failed") == {1: False, 2: True}


def test_long_content_is_partial_only_if_its_whole_document_misses_a_word(environment):
    environment.execute(LESSON_SCHEMA)
    filler = "Nothing of note happens here. " * 40
    insert_lesson(environment, f"# One\n\nAn anvil and a zeppelin.\n\n{filler}\n\n# Two\n\nA tuba.")
    insert_lesson(environment, "An anvil and a zeppelin.")
    insert_lesson(environment, "A tuba.")
    app = environment.create_synced_app(declare_lesson(index_type="text"))
    q = "the anvil zeppelin tuba"
    assert search_partial_flags(app, q) == {1: False, 2: True}
    assert search_partial_flags(app, q, match="all") == {1: False}
    assert search_partial_flags(app, q, sort="newest") == {1: False}
    for sort in ("relevance", "newest"):
        assert search_partial_flags(app, q, match="any", sort=sort) == {1: False, 2: True, 3: True}


def test_explain_names_the_needed_words_that_are_missing(index_texts):
    app = index_texts(*TEXTS).app
    assert app.explain("message", 3, "mount the usb disk", actor=ANA).position == 4
    [reason] = app.explain("message", 3, "mount the usb", actor=ANA).reasons
    assert reason.message == "It does not match 'mount'."
    [reason] = app.explain("message", 2, "mount the disk", actor=ANA, match="all").reasons
    assert reason.message == "It does not match 'the'."


def call_search_tool(app, **arguments):
    tools = Tools(app, Authenticator(app, TOKENS))
    return asyncio.run(tools.call_tool(Caller(ANA, {}), "search", arguments))["results"]


def test_http_mcp_and_cli_take_match_and_show_partial(environment):
    environment.insert_messages("mount the usb disk")
    environment.insert_messages("usb")
    app = environment.configure_synced_app(MESSAGE_TOML)
    client = TestClient(create_api(app, TOKENS), headers=build_auth_headers(ANA))
    for results in (
        client.get("/api/v1/search?q=usb+disk&match=any").json()["results"],
        call_search_tool(app, query="usb disk", match="any"),
        call_search_tool(app, query="How can I mount my USB disk?"),
    ):
        assert [result.get("partial", "absent") for result in results] == ["absent", True]
    response = client.get("/api/v1/search?q=usb&match=most")
    assert response.status_code == 422
    assert response.json()["detail"] == "match must be one of auto, all, any, not 'most'."
    lines = environment.run_cli("search", "--as", ANA, "--match", "any", "usb disk").stdout
    assert [line.endswith("(partial match)") for line in lines.splitlines()[::2]] == [False, True]


def test_declared_filter_named_match_wins(environment):
    environment.insert_messages("usb disk", channel=1)
    environment.insert_messages("usb", channel=2)
    app = environment.create_synced_app(declare_message(filters={"match": "channel_id"}))
    client = TestClient(create_api(app, TOKENS), headers=build_auth_headers(ANA))
    assert [r["id"] for r in client.get("/api/v1/search?q=usb&match=2").json()["results"]] == ["2"]
    parameters = client.get("/openapi.json").json()["paths"]["/api/v1/search"]["get"]["parameters"]
    assert [p["schema"]["type"] for p in parameters if p["name"] == "match"] == ["array"]
    [result] = call_search_tool(app, query="usb disk", match="any", filters={"match": ["2"]})
    assert result["id"] == "message:2"
