"""Extraction of the visible text from Markdown and HTML."""

import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from sightline.content.markup import strip_markup

for_each_markup_format = pytest.mark.parametrize("format", ["markdown", "html"])


def test_plain_text_is_unchanged():
    assert strip_markup(" <b>*a*</b> &amp;\n", "text") == " <b>*a*</b> &amp;\n"


@for_each_markup_format
@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("<span>app</span><span>.</span><span>start</span>", "app.start"),
        ("un<b>believ</b><wbr>able", "unbelievable"),
        ("<p>one</p><div>two<br>three</div>four<BR/>five", "one\ntwo\nthree\nfour\nfive"),
        ("<ul><li>one<li>two</ul><table><tr><td>a<td>b</table>", "one\ntwo\na\nb"),
        ("R&amp;D caf&eacute; &#x1F600; &amp;lt; a < b", "R&D café 😀 &lt; a < b"),
        ("a<script>if (b<c) d</script><style>p {}</style><!-- <p>e -->z", "az"),
        ("<template><p>a</p></template><div hidden><div>b</div>c</div>d", "d"),
        ("<ul><li hidden>a<li>b</ul><input hidden>c", "b\nc"),
        ("<html><head><title>a</title></head><body>b</body></html> c", "b c"),
        ('<a href="/x" title="a > b">label</a> <img src="y.png" alt="🎉">', "label 🎉"),
        ('so<img alt="party"><img alt="smile">glad</br>now', "so party smile glad\nnow"),
        ("<pre>a  b\n  c</pre>", "a  b\n  c"),
        ('<meta charset="koi8-r">café 東京', "café 東京"),
        ("", ""),
        (" \n", ""),
    ],
)
def test_html_yields_the_text_a_browser_displays(source, expected, format):
    assert strip_markup(source, format) == expected


def test_html_whitespace_is_collapsed():
    assert strip_markup("<p>\n  one\n  <b> two</b>\n</p>", "html") == "one two"


def test_xml_declaration_is_not_text():
    assert strip_markup('<?xml version="1.0" encoding="latin-1"?><p>café</p>', "html") == "café"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("# Title\n\nun**believ**able\nnext", "Title\nunbelievable\nnext"),
        ('[label](https://a.example "tip") ![party *time*](p.png)', "label party time"),
        ("[label][1]\n\n[1]: https://a.example", "label"),
        (
            "<https://a.example/x> https://b.example/a_b_c",
            "https://a.example/x https://b.example/a_b_c",
        ),
        ("`a_b_c` `<div>` `*x*` `&amp;`", "a_b_c <div> *x* &amp;"),
        ("```html\n<script>\n  *x*\n</script>\n```", "<script>\n  *x*\n</script>"),
        ("| a | b |\n|---|---|\n| c | d |", "a\nb\nc\nd"),
        ("- [x] ~~done~~\n- [ ] open\n\n> quoted", "done\nopen\nquoted"),
        ("<details>\n<summary>a</summary>\n\n*b*\n\n</details>", "a\nb"),
    ],
)
def test_markdown_yields_its_rendered_text(source, expected):
    assert strip_markup(source, "markdown") == expected


@pytest.mark.parametrize(
    "source",
    [
        "Vec<String> or Box<Option<B>> or List<Object>",
        "<your name>",
        "<script> goes last",
        "put it in <style> or <title> or <textarea> then `reload`",
        "<!-- starts a comment",
        "<div is not closed",
        "<?php echo 1; ?>",
        "x <3 y && a<b",
    ],
)
def test_text_resembling_html_is_preserved_in_markdown(source):
    assert strip_markup(source, "markdown") == source.replace("`", "")


@for_each_markup_format
@pytest.mark.parametrize("tag", ["div", "b"])
def test_deep_nesting_keeps_visible_text_and_omits_hidden_text(tag, format):
    hidden_html = "<i hidden><u>x</u>x</i><script>x</script>"
    source = f"<{tag}>a " * 5000 + hidden_html + f"</{tag}>a " * 5000
    assert strip_markup(source, format).split() == ["a"] * 10_000


@for_each_markup_format
def test_huge_text_node_is_not_truncated(format):
    assert len(strip_markup(f"<p>{'a' * 11_000_000}</p>", format)) == 11_000_000


def test_table_with_excessive_padding_is_not_rendered():
    source = "|a" * 500 + "\n" + "|-" * 500 + "\nx" * 500
    assert strip_markup(source, "markdown") == source


@for_each_markup_format
def test_malformed_input_neither_raises_nor_affects_the_next_parse(format):
    fragments = [
        *"<>/&#;![]()*`|-=\"' \n\r\t\x01\x0b\x7f\x85\ufeff\uffff\U0010ffffa",
        *("<p hidden>", "<pre>", "</pre>", "<script>", "</html>", "<body>", "</body>", "<head>"),
        *("<!--", "<![CDATA[", "<?xml ", "&#0;", "&#xD800;", "<a ", "<frameset>", "<b>" * 300),
    ]
    rng = random.Random(0)
    for _ in range(2000):
        assert "\0" not in strip_markup(
            "".join(rng.choices(fragments, k=rng.randrange(12))), format
        )
        assert strip_markup("<i>é</i>", format) == "é"


def test_threads_do_not_share_a_parser():
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: strip_markup(f"<b>{n}</b>" * 500, "html"), range(100))
    assert list(results) == [str(n) * 500 for n in range(100)]


def test_plain_text_loads_no_parser():
    program = (
        "import sys; from sightline.content.markup import strip_markup; strip_markup('a', 'text');"
        "assert not {'lxml', 'pyromark'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
