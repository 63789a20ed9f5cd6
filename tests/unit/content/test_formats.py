"""Parsing of text, Markdown, MDX and HTML into passages."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from sightline.content.formats import parse_content
from sightline.content.markup import strip_markup
from sightline.content.passages import Passage, UnreadableContent

FORMATS = ["text", "markdown", "html", "captions", "segments", "slack"]
TIMING_LINE = "00:01.000 --> 00:02.000\n"
FRAGMENTS = [
    *"<>/&#;![]()*`|-=:\"' \n\r\t\0\x0c\x85\ud800\u2028\ufeff\\{}1a中",
    *(
        TIMING_LINE,
        "\n\n",
        "WEBVTT\n",
        "NOTE ",
        "-->",
        "<v a>",
        "<v ",
        "&#99999999999;",
        "<A {",
        "<A>\n",
    ),
    *("</A>\n", "<A/>", "{/*", "[[", "# ", "```\n", "---\n", "<h1>", "<pre>", "<p hidden>", "<br>"),
]


def parse_texts(content, format="markdown"):
    return [passage.text for passage in parse_content(content, format)]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("blank", ["", " \r\n\t", "\ufeff\n"])
def test_blank_content_has_no_passages(blank, format):
    assert parse_content(blank, format) == []


def test_unknown_format_is_rejected():
    with pytest.raises(UnreadableContent, match="not one of text, markdown"):
        parse_content("a", "rtf")


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("One.\r\nTwo.\r\n \r\n\r\n# <b>three</b>\n", ["One.\nTwo.", "# <b>three</b>"]),
        (
            'A wrapped\nline.\n"Next!" \n第三。\nlast\n\n',
            ["A wrapped\nline.", '"Next!"', "第三。", "last"],
        ),
    ],
)
def test_plain_text_is_split_into_paragraphs(source, expected):
    assert parse_texts(source, "text") == expected


@pytest.mark.parametrize(
    ("format", "source"),
    [
        ("markdown", "intro\n# A\n### *B*\none\n\nC\n--\n- two\n#\n# D"),
        (
            "html",
            "intro<h1>A<a>¶</a></h1><h3><i>B</i></h3><p>one<h2 hidden>x</h2>"
            "<h2><div>C</div></h2><ul><li>two</ul><h1></h1><h1>D",
        ),
    ],
)
def test_every_passage_has_its_headings(format, source):
    assert parse_content(source, format) == [
        Passage("intro"),
        Passage("A", ("A",), is_heading=True),
        Passage("B", ("A", "B"), is_heading=True),
        Passage("one", ("A", "B")),
        Passage("C", ("A", "C"), is_heading=True),
        Passage("two", ("A", "C")),
        Passage("D", ("D",), is_heading=True),
    ]


def test_line_break_or_code_line_does_not_end_a_passage():
    html = "<h1>a<br>b</h1><p>c<br>d</p><pre><div>e  f</div><div>g</div></pre>h"
    assert parse_texts(html, "html") == ["a b", "c\nd", "e  f\ng", "h"]


def test_passages_contain_exactly_the_visible_text():
    fragments = ["<p>", "</p>", "<h2>", "</h2>", "<pre>", "</pre>", "<br>", "<li>", "<div hidden>"]
    fragments += ["</div>", "<b>", "a", "b ", "\n", "<script>", "</script>", "<td>", "</html>"]
    rng = random.Random(0)
    for _ in range(1000):
        html = "".join(rng.choices(fragments, k=20))
        assert " ".join(parse_texts(html, "html")).split() == strip_markup(html, "html").split()


@pytest.mark.parametrize(
    "heading",
    ["# Set up[[set-up]]", "## Set up [[ 设置 `a`]] ", "# Set up {#a} #", "Set up {#a}\n==="],
)
def test_anchor_is_removed_from_its_heading(heading):
    assert parse_content(heading, "markdown") == [Passage("Set up", ("Set up",), is_heading=True)]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("\ufeff---\r\ntitle: A\r\n\r\ntags: [b]\r\n---\r\ntext", ["text"]),
        ('+++\ntitle = "A"\n+++\ntext', ["text"]),
        ("---\nnot front matter\n\n---\ntext", ["not front matter", "text"]),
        ("import A from './a'\nimport {\n  B,\n} from \"b\";\n\ntext", ["text"]),
        ("export const a = {\n  b: 1,\n\n  c: 2\n}\n\ntext", ["text"]),
        ("{#if fw === 'pt'}\none\n{:else}\ntwo\n{/if}", ["one", "two"]),
        ("> {#if a}\n>\n> one\n>\n> {/if}", ["one"]),
        (":::tip Careful\n\none {/* unseen */}two\n:::", ["Careful", "one two"]),
        (
            '<Video id="a" />\n<Switch {fw} />\n<Banner\n  n={[\n\n\t{label: "a > }"}]}\n/>\nb',
            ["b"],
        ),
        ('<Tip title="Careful">Save *first*.</Tip>\nnext', ["Careful", "Save first.", "next"]),
        ("Press <Key>Enter</Key> <Icon />now", ["Press Enter now"]),
        ('a <span style={{color: "red"}} title="{">b</span>', ["a b"]),
        (
            '<tabs>\n  <tab label="Mac">\n    [one](x)\n\n'
            "    ```\n    <A/>\n    ```\n  </tab>\n</tabs>",
            ["Mac", "one", "<A/>"],
        ),
        (
            '<Quiz choices={[\n\t{text: "A \\"b\\"", '
            "explain: \"Right, text: 'c'\", correct: true}]}/>",
            ['A "b"'],
        ),
    ],
)
def test_site_generator_syntax_is_removed(source, expected):
    assert parse_texts(source) == expected


@pytest.mark.parametrize(
    "source",
    [
        "Vec<String> and <your name>, if a <B and {c",
        "import the data from 'sales'\nexport it later",
        "see [[Other page]]",
        "# [[Other page]]",
        "# Use `a[[1]]`",
        "`<A />` and ``{/* ` */}`` and \\<B />",
        "<https://a.example/> {/* left open",
        "text\n\n    <A />",
        "```jsx\nimport A from 'a'\n\n# b [[c]]\n<A />\n```",
        "````\n```\n<A />\n```\n````",
        "```\n    ```\n<A />\n```",
        "1. ~~~\n   <A />\n   ~~~",
        "```\n<A />",
    ],
)
def test_code_and_text_resembling_mdx_are_preserved(source):
    assert "\n".join(parse_texts(source)) == strip_markup(source, "markdown")


def test_code_block_is_one_passage():
    assert parse_texts("```py\n# a\n\nif b:\n    c\n```\nd") == ["# a\n\nif b:\n    c", "d"]


def parse_or_get_error(content, format):
    try:
        return parse_content(content, format)
    except UnreadableContent as error:
        return str(error)


@pytest.mark.parametrize("format", FORMATS)
def test_any_string_is_parsed_or_rejected_identically_across_threads(format):
    rng = random.Random(0)
    starts = ["", TIMING_LINE, "WEBVTT\n\n"]
    contents = [rng.choice(starts) + "".join(rng.choices(FRAGMENTS, k=n % 14)) for n in range(1500)]
    outcomes = [parse_or_get_error(content, format) for content in contents]
    for passage in (
        passage for result in outcomes if isinstance(result, list) for passage in result
    ):
        assert passage.text.strip() == passage.text != ""
        assert b"\0" not in passage.text.encode()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(parse_or_get_error, contents, [format] * len(contents))) == outcomes


@pytest.mark.parametrize(
    ("format", "unit"),
    [
        *(("markdown", unit) for unit in ("<A {", '<A b="', "{/*", "[[", "<A>\n", "`` `", "\n ")),
        *(("captions", unit) for unit in ("1:", "<v ", "-->", "{\\a", "a\n", "\n", "a\n\n", " ")),
        *(("slack", unit) for unit in ("<a:", "<@", "*a ", "_", "`", "```a", "&gt;", "\n ")),
        ("html", "<h1><pre>"),
        ("text", ". "),
    ],
)
def test_text_around_heavily_repeated_syntax_is_preserved(format, unit):
    repeat_count = 100_000  # Large enough that a quadratic parser would not finish.
    passages = parse_content(f"{TIMING_LINE}a {unit * repeat_count}a", format)
    text = " ".join(passage.text for passage in passages)
    assert text.endswith("a")
    assert text.count("a") == 2 + unit.count("a") * repeat_count
