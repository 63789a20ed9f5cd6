"""Rich text and identifier columns, searched on every text engine."""

import json
from dataclasses import replace

from tests.support.chat import ANA, declare_table
from tests.support.environment import run_pending_jobs
from tests.support.search import get_snippets, search_ids
from tests.support.stored_formats import build_rich_text

FORMATS = {"tiptap": "prosemirror", "lexical": "lexical", "delta": "quill", "message": "slack"}
SCHEMA = """
CREATE TABLE pages (
    id int PRIMARY KEY, tiptap jsonb, lexical json, delta text, message jsonb, mrkdwn text
);
CREATE TABLE orders (id uuid PRIMARY KEY, number bigint, parts int[]);
"""
PAGE = declare_table(
    "pages", text=[*FORMATS, "mrkdwn"], formats=FORMATS | {"mrkdwn": "slack"}, match="all"
)
ORDER = declare_table("orders", text=["id", "number", "parts"])
ORDER_ID = "7c9e6679-7425-40de-944b-e07fc1f90ae7"


def test_stored_formats_are_searched_as_displayed(environment, create_app):
    environment.execute(SCHEMA)
    with environment.reuse_connection():
        for key, (column, format) in enumerate(FORMATS.items(), 1):
            document = build_rich_text(format, "Costs", "quarterly ", "budget")
            environment.execute(f"INSERT INTO pages (id, {column}) VALUES (%s, %s)", key, document)
        mrkdwn = "read <https://wiki.example.org/p/9|the plan>"
        environment.execute("INSERT INTO pages (id, mrkdwn) VALUES (5, %s)", mrkdwn)
        environment.execute("INSERT INTO pages (id, message) VALUES (6, %s)", json.dumps(mrkdwn))
    app = create_app(*(replace(surface, freshness="sync_on_write") for surface in (PAGE, ORDER)))

    snippets = get_snippets(app.search('"quarterly budget"', actor=ANA))
    assert snippets == ["Costs\n<mark>quarterly budget</mark>"] * 4
    for markup in ("paragraph", "insert", "bold", "children", "section"):
        assert search_ids(app, markup) == set()
    assert get_snippets(app.search("plan", actor=ANA)) == ["read the <mark>plan</mark>"] * 2

    # On postgres_fts, the table's trigger indexes this row.
    environment.execute("INSERT INTO orders VALUES (%s, 9007199254740993, '{4410,77}')", ORDER_ID)
    for query in (ORDER_ID, ORDER_ID.upper(), "9007199254740993", "4410"):
        assert search_ids(app, query) == {ORDER_ID}, query

    environment.execute(
        """
        UPDATE pages SET tiptap = '{"type": "doc", "content": "budget"}' WHERE id = 1;
        UPDATE pages SET lexical = (repeat('[', 2000) || repeat(']', 2000))::json WHERE id = 2;
        UPDATE pages SET delta = 'quarterly budget' WHERE id = 3;
        """
    )
    assert app.open("pages", "1", actor=ANA).full_text == ""
    assert search_ids(app, "budget") == {"4"}
    run_pending_jobs(app)
    assert {key: cause for _, key, cause in app.quarantine()} == {
        "1": "its column 'tiptap' is malformed. "
        'The document has a "content" that is not a list of objects.',
        "2": "its column 'lexical' is malformed. The document is nested more than 100 levels deep.",
        "3": "its column 'delta' is malformed. "
        "The document is not valid JSON: Expecting value: line 1 column 1 (char 0).",
    }

    environment.execute("""UPDATE pages SET delta = '[{"insert": "budget"}]' WHERE id = 3""")
    assert search_ids(app, "budget") == {"3", "4"}
    assert {key for _, key, _ in app.quarantine()} == {"1", "2"}
