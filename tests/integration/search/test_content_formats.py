"""Rich text and subtitles as long content, with their citations."""

import pytest

from sightline.errors import BadConfig
from tests.support.chat import ANA, declare_table
from tests.support.environment import run_pending_jobs
from tests.support.lessons import LESSON_SCHEMA, declare_lesson, insert_lesson, search_results
from tests.support.search import search_ids
from tests.support.stored_formats import (
    build_dialogue,
    build_rich_text,
    build_substation,
    build_ttml,
)

SPEECH = "Le café est déjà fermé."
LAX_SRT = f"1\n00:00:05,5 --> 00:00:07\n{SPEECH}\n\n2\n00:01:39 --> 00:01:41,04\n(deep rumbling)\n"
SUBTITLE_FILES = [
    LAX_SRT.encode("cp1252"),
    LAX_SRT.replace("\n", "\r\n").encode("utf-16"),
    build_substation(
        build_dialogue("0:00:05.50", "0:00:07.00", SPEECH),
        build_dialogue("0:01:39.00", "0:01:41.04", r"{\pos(400,570)}(deep rumbling)"),
    ).encode("utf-8-sig"),
    build_ttml(
        f'<p begin="5.5s" end="7s">{SPEECH}</p><p begin="99s" dur="2.04s">(deep rumbling)</p>'
    ).encode(),
]


def test_subtitles_are_cited_by_time_inline_and_as_files(environment):
    environment.execute(LESSON_SCHEMA)
    keys = {
        insert_lesson(environment, content, format=format, revision="1")
        for content in SUBTITLE_FILES
        for format in ("captions", "file")
    }
    app = environment.create_synced_app(declare_lesson(index_type="text"))
    for query, expected_start in (("rumbling", 99), ('"déjà fermé"', 5.5)):
        starts = {result.id: result.citation.start_seconds for result in search_results(app, query)}
        assert starts == dict.fromkeys(keys, expected_start)


def test_rich_text_is_cited_by_heading_and_refused_when_malformed(environment):
    environment.execute(
        "CREATE TABLE pages (id text PRIMARY KEY, title text, body jsonb, summary jsonb)"
    )
    formats = ["prosemirror", "lexical", "quill", "slack"]
    for format in formats:
        document = build_rich_text(format, "Costs", "quarterly ", "budget")
        environment.execute("INSERT INTO pages VALUES (%s, 'Plan', %s)", format, document)
    app = environment.create_synced_app(
        declare_table(
            "pages",
            title="title",
            text=["summary"],
            formats={"summary": "quill"},
            chunks={"column": "body", "format_column": "id"},
        )
    )
    results = search_results(app, '"quarterly budget"')
    assert {r.id: r.citation.heading for r in results} == dict.fromkeys(formats, "Costs")
    assert search_ids(app, "paragraph") == set()

    environment.execute("UPDATE pages SET body = '[1]' WHERE id = 'lexical'")
    environment.execute("UPDATE pages SET summary = '[1]' WHERE id = 'quill'")
    for _ in ("before the worker runs", "after"):
        assert search_ids(app, "budget") == {"prosemirror", "slack"}
        assert app.open("pages", "quill", actor=ANA).full_text == "Costs\nquarterly budget"
        run_pending_jobs(app)
    assert (
        app.refusal("pages", "lexical") == 'A Lexical document must be a JSON object with "root".'
    )
    assert search_ids(app, "plan") == {"prosemirror", "lexical", "slack"}
    assert [key for _, key, _ in app.quarantine()] == ["quill"]


def test_column_type_must_suit_its_format(environment):
    environment.execute("CREATE TABLE pages (id int PRIMARY KEY, body jsonb, lines text[])")
    for fields, message in (
        ({}, "'body' is JSON, but its format is text"),
        ({"text": ["lines"], "formats": {"lines": "quill"}}, "an array cannot be a quill document"),
    ):
        with pytest.raises(BadConfig, match=message):
            environment.create_app(declare_table("pages", **fields)).install()
