"""Text, headings and links from ProseMirror, Lexical, Quill and Slack."""

import json
import random

import pytest

from sightline.content.formats import parse_content
from sightline.content.markup import extract_text, strip_markup
from sightline.content.passages import Passage, UnreadableContent
from tests.support.stored_formats import build_lexical_node as lexical
from tests.support.stored_formats import build_prosemirror_node as prosemirror
from tests.support.stored_formats import build_prosemirror_text, build_rich_text

EDITOR_FORMATS = ["prosemirror", "lexical", "quill"]
URL = "https://example.net/faq?a=1&b=2"
VIDEO_URL = "https://video.example/v"

PROSEMIRROR = prosemirror(
    "doc",
    prosemirror(
        "paragraph",
        "ask ",
        prosemirror("mention", id="7", label="Ana Lee"),
        ", ",
        prosemirror("mention", id="ops", label=None, mentionSuggestionChar="#"),
        prosemirror("hardBreak"),
        build_prosemirror_text("the guide", marks=[{"type": "link", "attrs": {"href": URL}}]),
        prosemirror("hard_break"),
        prosemirror("inlineMath", latex="x^2"),
        " ",
        prosemirror("emoji", name="tada"),
    ),
    prosemirror("paragraph"),
    prosemirror(
        "bulletList",
        *(prosemirror("listItem", prosemirror("paragraph", t)) for t in ("one", "two")),
    ),
    prosemirror(
        "table",
        prosemirror(
            "tableRow", *(prosemirror("tableCell", prosemirror("paragraph", t)) for t in "ab")
        ),
    ),
    prosemirror("codeBlock", "if a < b:\n    <script>", language="python"),
    prosemirror("image", src="https://example.net/cat.png", alt="a cat"),
    prosemirror("youtube", src=VIDEO_URL),
    prosemirror("callout", prosemirror("paragraph", "up", prosemirror("image"), "down")),
)
CAPTION = {"editorState": {"root": lexical("root", lexical("paragraph", "asleep"))}}
LEXICAL = {
    "root": lexical(
        "root",
        lexical(
            "paragraph",
            lexical("mention", text="@Ana", mentionName="ana7"),
            lexical("tab"),
            lexical("beautifulMention", trigger="#", value="ops"),
            lexical("linebreak"),
            "the ",
            lexical("link", "guide", url=URL),
            lexical("mark", "book", ids=["comment1"]),
        ),
        lexical(
            "list",
            lexical("listitem", "one", lexical("list", lexical("listitem", "two"), tag="ul")),
            tag="ol",
        ),
        lexical(
            "table",
            lexical("tablerow", *(lexical("tablecell", lexical("paragraph", t)) for t in "ab")),
        ),
        lexical(
            "code", lexical("code-highlight", text="a <"), lexical("code-highlight", text=" b")
        ),
        lexical("image", altText="a cat", caption=CAPTION, showCaption=True, src="cat.png"),
        lexical("image", altText="a dog", caption=CAPTION, showCaption=False),
        lexical("poll", question="Lunch?", options=[{"text": "Soup", "uid": "x", "votes": []}]),
        lexical("equation", equation="x^2"),
        lexical("youtube", videoID="abc"),
        lexical("card", **{"$slots": {"title": lexical("paragraph", "slotted")}}),
    )
}
QUILL = [
    {"insert": "ask "},
    {"insert": {"mention": {"id": "7", "denotationChar": "@", "value": "Ana"}}},
    {"insert": "\nthe "},
    {"insert": "guide", "attributes": {"link": URL}},
    {"insert": "\n", "attributes": {"list": "bullet"}},
    {"insert": "a < b"},
    {"insert": "\n\n", "attributes": {"code-block": "plain"}},
    {"insert": "cell"},
    {"insert": "\n", "attributes": {"table": "row-1"}},
    {"insert": {"image": "data:image/png;base64,AAAA"}, "attributes": {"alt": "a cat"}},
    {"insert": {"formula": "x^2"}},
    {"insert": 1, "attributes": {"image": "dog.png", "alt": "a dog"}},
    {"insert": {"video": VIDEO_URL}},
    {"insert": "\n"},
    {
        "insert": {
            "table-embed": {
                "cells": {
                    "10:1": {"content": [{"insert": "last"}]},
                    "2:1": {"content": [{"insert": "first"}]},
                }
            }
        }
    },
]
SLACK_MESSAGE = {
    "text": "the fallback",
    "blocks": [
        {
            "type": "rich_text",
            "elements": [
                {
                    "type": "rich_text_section",
                    "elements": [
                        {"type": "broadcast", "range": "here"},
                        {"type": "text", "text": " ask "},
                        {"type": "user", "user_id": "U7"},
                        {"type": "text", "text": " for *the* "},
                        {"type": "link", "url": URL, "text": "guide"},
                        {"type": "emoji", "name": "tada"},
                    ],
                }
            ],
        },
        {"type": "section", "fields": [{"type": "mrkdwn", "text": t} for t in ("*a*", "b")]},
        {"type": "image", "image_url": "https://example.net/cat.png", "alt_text": "a cat"},
        {"type": "table", "rows": [[{"type": "raw_text", "text": "cell"}]]},
    ],
    "attachments": [{"title": "Build", "fields": [{"title": "State", "value": "_passed_"}]}],
}
DOCUMENTS = {
    "prosemirror": PROSEMIRROR,
    "lexical": LEXICAL,
    "quill": QUILL,
    "slack_json": SLACK_MESSAGE,
}


@pytest.mark.parametrize(
    ("format", "expected_lines", "expected_links"),
    [
        (
            "prosemirror",
            "ask @Ana Lee, #ops|the guide|x^2 :tada:|one|two|a|b|"
            "if a < b:|    <script>|a cat|up down",
            [("the guide", URL), ("", VIDEO_URL)],
        ),
        (
            "lexical",
            "@Ana\t#ops|the guidebook|one|two|a|b|a < b|a cat|asleep|a dog|Lunch?|Soup|x^2|slotted",
            [("guide", URL)],
        ),
        (
            "quill",
            "ask @Ana|the guide|a < b|cell|a cat x^2 a dog|first|last",
            [("guide", URL), ("", VIDEO_URL)],
        ),
        (
            "slack_json",
            "@here ask @U7 for *the* guide:tada:|a|b|a cat|cell|Build|State|passed",
            [("guide", URL)],
        ),
    ],
    ids=DOCUMENTS,
)
def test_every_node_type_is_read_as_displayed(format, expected_lines, expected_links):
    text, links = extract_text(json.dumps(DOCUMENTS[format]), format)
    assert text.split("\n") == expected_lines.split("|")
    assert links == expected_links


@pytest.mark.parametrize("format", DOCUMENTS)
def test_passages_have_their_headings(format):
    assert parse_content(build_rich_text(format, "Costs", "quarterly ", "budget"), format) == [
        Passage("Costs", ("Costs",), is_heading=True),
        Passage("quarterly budget", ("Costs",)),
    ]


def test_prosemirror_accepts_any_text_node_type_null_text_and_a_decimal_level():
    texts = [{"type": "Text", "text": "Costs"}, {"type": "text", "text": None}]
    source = json.dumps(prosemirror("heading", *texts, level=2.0))
    assert parse_content(source, "prosemirror") == [Passage("Costs", ("Costs",), is_heading=True)]


@pytest.mark.parametrize("format", EDITOR_FORMATS)
def test_document_may_be_a_json_string_or_have_a_byte_order_mark(format):
    source = build_rich_text(format, "Costs", "bud", "get")
    for variant in (source, json.dumps(source), f"\ufeff{source}\r\n"):
        assert strip_markup(variant, format) == "Costs\nbudget"


@pytest.mark.parametrize("format", DOCUMENTS)
def test_empty_values_have_no_text(format):
    for source in (" ", "null", "{}", "[]", '""'):
        assert parse_content(source, format) == []


@pytest.mark.parametrize("format", DOCUMENTS)
def test_escaped_nul_and_lone_surrogate_are_replaced(format):
    source = build_rich_text(format, "a\0", "b\ud83d ", "c")
    assert strip_markup(source, format) == "a\ufffd\nb\ufffd c"


@pytest.mark.parametrize(
    ("format", "source", "cause"),
    [
        *((format, '{"secret": ', "not valid JSON: .* line 1 column 12") for format in DOCUMENTS),
        *((format, '{"secret": 1}', "must (be|have)") for format in DOCUMENTS),
        *((format, "[" * 500_000, "nested more than 100 levels") for format in DOCUMENTS),
        ("prosemirror", '"secret"', "not valid JSON"),
        ("prosemirror", '{"type": "doc", "content": "secret"}', '"content" that is not a list'),
        ("prosemirror", '{"type": "text", "text": ["secret"]}', '"text" is not a string'),
        ("lexical", '{"root": {"children": []}}', '"type" is not a string'),
        ("quill", '[{"retain": 3}, {"insert": "secret"}]', "a change, not a document"),
    ],
    ids=range(17),
)
def test_malformed_document_is_rejected_with_its_cause(format, source, cause):
    with pytest.raises(UnreadableContent, match=cause) as raised:
        parse_content(source, format)
    assert "secret" not in str(raised.value)
    assert strip_markup(source, format) == ""


@pytest.mark.parametrize(
    ("format", "key"),
    [("prosemirror", "content"), ("lexical", "children"), ("slack_json", "elements")],
)
def test_nodes_may_be_nested_up_to_the_limit(format, key):
    def build_document(depth):
        node = {"type": "text", "text": "deep"}
        for _ in range(depth - 1):
            node = {"type": "quote", key: [node]}
        return json.dumps({"lexical": {"root": node}, "slack_json": [node]}.get(format, node))

    assert strip_markup(build_document(99), format) == "deep"
    with pytest.raises(UnreadableContent, match="nested more than 100 levels"):
        parse_content(build_document(101), format)


@pytest.mark.parametrize("format", DOCUMENTS)
def test_value_of_any_type_at_any_position_is_read_or_rejected(format):
    def iter_positions(value):
        if isinstance(value, dict | list):
            for key in list(value) if isinstance(value, dict) else range(len(value)):
                yield value, key
                yield from iter_positions(value[key])

    document = json.loads(json.dumps(DOCUMENTS[format]))
    outcomes = set()
    rng = random.Random(0)
    for container, key in list(iter_positions(document)):
        original = container[key]
        for container[key] in rng.sample([None, True, 7, "x", [], [1], [{}], {}, {"a": 1}], 5):
            try:
                outcomes.add(bool(parse_content(json.dumps(document), format)))
            except UnreadableContent:
                outcomes.add("rejected")
        container[key] = original
    assert outcomes >= {True, "rejected"}


@pytest.mark.parametrize(
    ("mrkdwn", "expected"),
    [
        ("read <https://wiki.example.org/p/9|the plan>", "read the plan"),
        ("<https://example.org/a_b_/*c*?d=1&amp;e=2>", "https://example.org/a_b_/*c*?d=1&e=2"),
        ("<mailto:ana@example.org> <tel:5550143|call>", "ana@example.org call"),
        ("<@U7> <@U7|ana> <#C1|general> <#C1|>", "@U7 @ana #general #C1"),
        ("<!here> <!channel|channel> <!subteam^S1|@ops> <!subteam^S1>", "@here @channel @ops @S1"),
        ("due <!date^1700000000^{date_short}^https://example.org|Nov 14>", "due Nov 14"),
        (
            "a &lt;b&gt; &amp;lt; &copy; <i> Vec<std::string>",
            "a <b> &lt; &copy; <i> Vec<std::string>",
        ),
        ("*bold*, _*both*_ ~gone~ *see <https://example.org|it>*", "bold, both gone see it"),
        ("max_pool_size __init__ 2 * 3 * 4 *a\nb*", "max_pool_size __init__ 2 * 3 * 4 *a\nb*"),
        ("run `a *b* &lt;c&gt;` or ```_x_\n\n&gt; y```", "run a *b* <c> or\n_x_\n\n> y"),
        ("&gt; quoted\n>>> more :tada:", "quoted\nmore :tada:"),
        ('{"text": "pasted"}', '{"text": "pasted"}'),
    ],
)
def test_mrkdwn_is_read_as_displayed(mrkdwn, expected):
    assert strip_markup(mrkdwn, "slack") == expected
    for value in (mrkdwn, {"text": mrkdwn}):
        assert strip_markup(json.dumps(value), "slack_json") == expected


def test_blank_line_ends_a_slack_passage():
    assert parse_content("a\nb\n\nc", "slack") == [Passage("a\nb"), Passage("c")]


@pytest.mark.parametrize(
    ("format", "source", "expected_links"),
    [
        ("markdown", f"[a]({URL}) [b]({URL}) <https://example.org>", [("a", URL), ("b", URL)]),
        ("markdown", "[a](/faq) [b](#top) ![c](https://example.org/c.png)", []),
        (
            "html",
            '<a href="mailto:ana@example.org?subject=x">Ana</a>',
            [("Ana", "ana@example.org")],
        ),
        ("html", f'<p hidden><a href="{URL}">a</a></p><a href="javascript:x">b</a>', []),
        ("html", f'x <a href="{URL}"> a\n <b>b</b><p>c</p></a>', [("a b", URL)]),
        ("slack", f"<{URL}|a> <https://example.org>", [("a", URL)]),
    ],
)
def test_links_are_those_whose_target_is_not_visible(format, source, expected_links):
    assert list(extract_text(source, format).links) == expected_links


@pytest.mark.parametrize(
    ("format", "document", "expected"),
    [
        ("prosemirror", prosemirror("paragraph", "a", prosemirror("footnote", "b"), "c"), "a b c"),
        ("lexical", {"root": lexical("listitem", "a", lexical("paragraph", "b"))}, "a\nb"),
        (
            "lexical",
            {"root": {"type": "block", "fields": {"body": {"root": lexical("root", "banner")}}}},
            "banner",
        ),
        ("slack_json", {"text": "fallback", "blocks": [{"type": "divider"}]}, "fallback"),
        (
            "slack_json",
            {"attachments": [{"fallback": "a"}, {"fallback": "b", "text": "c"}]},
            "a\nc",
        ),
    ],
)
def test_nested_and_fallback_text_is_read_as_separate_words(format, document, expected):
    assert strip_markup(json.dumps(document), format) == expected
