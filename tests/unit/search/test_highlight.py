"""Highlighting and snippet selection."""

import html
import random
import re
from itertools import product

import pytest

from sightline.analysis.token_filters import get_stemmer
from sightline.config.languages import LANGUAGES
from sightline.search.highlight import Highlighter
from sightline.search.parser import parse_query
from sightline.search.snippet import build_snippet


def highlight_text(text, q, language="english", exact=False):
    highlighter = Highlighter(parse_query(q, set()).query.clauses)
    return build_snippet(text, highlighter.find_spans(text, language, exact, None))


@pytest.mark.parametrize(
    ("text", "q", "expected"),
    [
        ("Mounted, remount", "mount", "[Mounted], remount"),
        ("<b>&amp;</b>", "amp b", "&lt;[b]&gt;&amp;[amp];&lt;/[b]&gt;"),
        ("🚀 Inés", "ines", "🚀 [Inés]"),
        ("Ine\u0301s", "inés", "[Ine\u0301s]"),
        ("it is dying", "died", "it is [dying]"),
        ("a mountain", "moun", "a [mountain]"),
        ("to receive it", "recieve it", "to [receive] [it]"),
        ("mount, and count", "mount", "[mount], and count"),
        ("turn it off, turn", '"turn it"', "[turn it] off, turn"),
        ("a.b_c and b", "b_c", "a.[b_c] and b"),
        ("getUserId", "user", "get[User]Id"),
        ("an e-mail", "email", "an [e-mail]"),
        ("明天在北京开会", "北京 开会", "明天在[北京开会]"),
        ("cat dog", "cat -dog", "[cat] dog"),
        ("no match", "other", "no match"),
    ],
)
def test_matches_are_highlighted_and_text_is_escaped(text, q, expected):
    assert highlight_text(text, q) == expected.replace("[", "<mark>").replace("]", "</mark>")


def test_exact_column_highlights_no_stem_or_typo():
    assert highlight_text("mounted count", "mounts", exact=True) == "mounted count"


def test_snippet_covers_the_most_distinct_terms():
    filler = "lorem ipsum " * 40
    text = (
        f"mount mount mount {filler} a disk {filler} mounted disks {filler} mount the disk {filler}"
    )
    assert "<mark>mount</mark> the <mark>disk</mark>" in highlight_text(text, "mount disk")


@pytest.mark.parametrize("word", ["abc ", "don't ", "abc,", "北", "ง่", "👨‍👩‍👧"])
def test_long_text_is_truncated_at_word_boundaries(word):
    snippet = html.unescape(highlight_text(word * 300 + "zq " + word * 300, "zq"))
    assert re.fullmatch(rf"…({word})+<mark>zq</mark> ({word})+({word.strip(' ,')})?…", snippet)


@pytest.mark.parametrize("language", LANGUAGES)
def test_every_token_with_the_query_stem_is_highlighted(language):
    stem = get_stemmer(language)
    roots = ["d", "l", "sk", "hop", "maa", "happ", "possib", "relat", "organ", "gent", "ug", "ch"]
    endings = [
        "y",
        "ying",
        "ies",
        "ility",
        "ization",
        "ational",
        "aux",
        "en",
        "encia",
        "ucion",
        "n",
    ]
    by_stem = {}
    for word in map("".join, product(roots, endings, ["", "s", "ly"])):
        other = by_stem.setdefault(stem(word), word)
        assert highlight_text(f"- {word}", f"{other} 0", language) == f"- <mark>{word}</mark>"


def test_snippet_is_a_bounded_substring_with_only_mark_tags():
    rng = random.Random(2)
    fragments = ["plan", " ", " ", "<mark>", "</script>", "&", '"', "é", "İ", "\n", "x" * 150, "北"]
    for _ in range(1000):
        text = "".join(rng.choices(fragments, k=rng.randint(1, 60)))
        snippet = highlight_text(text, rng.choice(["plan mark", '"plan plan" plan', "x", "none"]))
        assert re.fullmatch("[^<>]*(<mark>[^<>]+</mark>[^<>]*)*", snippet)
        plain = html.unescape(re.sub("</?mark>", "", snippet)).strip("…")
        assert plain in text
        assert 0 < len(plain) <= 240


def test_long_query_selects_the_densest_window_of_a_long_text():
    terms = [f"w{n}" for n in range(200)]
    text = (" " * 30).join(terms * 300) + " " * 240 + " ".join(terms[:20])
    spans = Highlighter(parse_query(" ".join(terms), set()).query.clauses).find_spans(
        text, "english", False, None
    )
    assert re.findall("<mark>(.*?)</mark>", build_snippet(text, spans)) == terms[:20]


@pytest.mark.parametrize("q", ["ha " * 300, " ".join("ha-" * n + "ha" for n in range(1, 25))])
def test_repeated_query_terms_do_not_multiply_spans(q):
    text = "ha " * 1000
    spans = Highlighter(parse_query(q, set()).query.clauses).find_spans(
        text, "english", False, None
    )
    assert len(spans) <= 4000
    assert re.sub("<mark>.*?</mark>", "", build_snippet(text, spans)).strip(" …") == ""


def test_substring_prefilter_of_ascii_text_loses_no_match():
    rng = random.Random(3)
    words = ["mount", "partition", "getUserId", "wi-fi", "c++", "e_mails", "configurations"]

    def add_typo(word):
        index = rng.randrange(len(word))
        start, letter, end = word[:index], word[index], word[index + 1 :]
        edits = [end, f"x{end}", f"x{letter}{end}", end[:1] + letter + end[1:], letter + end]
        return start + rng.choice(edits)

    span_count = 0
    for _ in range(500):
        text = " ".join(add_typo(add_typo(word)) for word in words)
        q = " ".join(rng.sample([*words, "user", "wifi", "email"], 3))
        highlighter = Highlighter(parse_query(q, set()).query.clauses)
        spans = highlighter.find_spans(text, "english", False, None)
        # The prefilter does not apply to text that is not ASCII.
        assert spans == highlighter.find_spans(f"{text} —", "english", False, None), (q, text)
        span_count += len(spans)
    assert span_count > 500
