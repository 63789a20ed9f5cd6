"""Extracts the visible text of markup, as a string or as passages with headings.

`<b>app</b>.start<br>R&amp;D` becomes `app.start` and `R&D`, on two lines. Every format is converted
to HTML first, Markdown by pulldown-cmark. libxml2 parses the HTML as a stream of events, since its
trees have a depth limit.
"""

import re
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from sightline.config.surface import StoredFormat
from sightline.content import rich_text, slack
from sightline.content.passages import Passage, UnreadableContent, replace_invalid_characters

if TYPE_CHECKING:
    from pyromark import Markdown

RICH_TEXT_CONVERTERS: dict[str, Callable[[str], str]] = {
    "prosemirror": rich_text.convert_prosemirror_to_html,
    "lexical": rich_text.convert_lexical_to_html,
    "quill": rich_text.convert_quill_to_html,
    "slack": slack.convert_mrkdwn_to_html,
    "slack_json": slack.convert_slack_json_to_html,
}


def _split_tags(names: str) -> frozenset[str]:
    return frozenset(names.split())


_BLOCK_TAGS = _split_tags(
    "address article aside blockquote br button caption center dd details dialog div dl dt "
    "fieldset figcaption figure footer form h1 h2 h3 h4 h5 h6 header hgroup hr legend li main menu "
    "nav ol optgroup option p pre rt section select summary table tbody td textarea tfoot th thead "
    "tr ul"
)
# Excludes `head`, whose end tag is optional: any text in it is inside one of these.
_HIDDEN_TAGS = _split_tags("iframe noembed noframes rp script style template title")
_INLINE_TAGS = _split_tags(
    "a abbr area audio b base bdi bdo big body canvas circle cite code col colgroup data del dfn "
    "em embed font g head html i img input ins kbd label link map mark meta meter noscript object "
    "output path picture progress q rect ruby s samp small source span strike strong sub sup svg "
    "time track tt u var video wbr"
)
_ALL_TAGS = _BLOCK_TAGS | _HIDDEN_TAGS | _INLINE_TAGS
# Case matters in Markdown: <BR> is a tag, but <B> and <Option> are type parameters.
HTML_TAGS = _ALL_TAGS | {name.upper() for name in _ALL_TAGS if len(name) > 1}
# If unclosed, these consume the rest of the document.
_GREEDY_TAGS = _HIDDEN_TAGS | {"textarea"}
_RAW_TEXT_TAGS = _GREEDY_TAGS - {"rp", "template"}

_TAG_START = re.compile(r"""<(?:(/?)(\w++)(?:/?>|\s(?:[^<>"']++|"[^"]*+"|'[^']*+')*+>)|!--)?""")
_GREEDY_END_TAG = re.compile(f"</({'|'.join(_GREEDY_TAGS)})>", re.IGNORECASE | re.ASCII)
_LINK_TARGET = re.compile(r"\s*+(?:(https?://\S+)|mailto:([^\s?]+))", re.IGNORECASE)
_SPACES = re.compile(r"[ \t\r\n\f]+")
_IMAGE_BOUNDARY = "\0"  # never occurs in the parser's output
_IMAGE_BOUNDARY_BETWEEN_WORDS = re.compile(r"(?<=\w)\0+(?=\w)")
_UP_TO_TAG_END = re.compile(r"[^>]*>|[^>]+")
_MAX_DEPTH = 256
_MAX_CELLS_PER_CHARACTER = 2
_HEADING_LEVELS = {f"h{level}": level for level in range(1, 7)}
# A line break or a ruby annotation ends a line, but not its paragraph.
_PASSAGE_BOUNDARY_TAGS = _BLOCK_TAGS - {"br", "rt"}
# The permalink markers that site generators add to headings.
_PERMALINK_CHARACTERS = "¶\u200b "

_thread_state = threading.local()


class Link(NamedTuple):
    label: str  # its visible text, which is empty for an embed
    target: str  # a URL or an email address


class ExtractedText(NamedTuple):
    text: str  # what a reader sees, with a newline between blocks
    links: Sequence[Link] = ()  # those whose target `text` does not show


def strip_markup(text: str, format: StoredFormat) -> str:
    """Return the visible text of `text`. See `extract_text`."""
    return text if format == "text" else extract_text(text, format).text


def extract_text(text: str, format: StoredFormat) -> ExtractedText:
    """Return the visible text and the links of `text`. Malformed JSON has neither."""
    if format == "text":
        return ExtractedText(text)
    if format == "markdown":
        text = _render_markdown(text)
        if text.startswith("<p>") and text.endswith("</p>\n"):
            paragraph = text[3:-5]
            if "<" not in paragraph and "&" not in paragraph:
                return ExtractedText(paragraph.strip())
        text = _escape_non_html_tags(text)
    elif format != "html":
        try:
            text = convert_rich_text_to_html(text, format)
        except UnreadableContent:
            return ExtractedText("")
    # Removed from the thread's state while in use, so that an interrupted parser is not reused.
    parser: HtmlTextParser = vars(_thread_state).pop("parser", None) or HtmlTextParser()
    visible_text = parser.parse(text, keep_lines=format != "html")
    links = _select_links(parser.links, visible_text) if parser.links else ()
    _thread_state.parser = parser
    return ExtractedText(visible_text, links)


def _select_links(links: list[Link], visible_text: str) -> list[Link]:
    """Return the distinct `links` to a URL or an email address that `visible_text` lacks."""
    visible_words = set(visible_text.split())
    return [
        Link(label, target)
        for label, href in dict.fromkeys(links)
        if (match := _LINK_TARGET.match(href))
        and (target := match[1] or match[2]) not in visible_words
    ]


def convert_rich_text_to_html(source: str, format: str) -> str:
    """Return `source`, in one of `RICH_TEXT_CONVERTERS`, as HTML. Raises `UnreadableContent`."""
    # A JSON escape can produce any character.
    return replace_invalid_characters(RICH_TEXT_CONVERTERS[format](source))


def convert_markdown_to_html(markdown: str) -> str:
    """Render `markdown`, escaping text that only looks like a tag."""
    return _escape_non_html_tags(_render_markdown(markdown))


def _render_markdown(markdown: str) -> str:
    return _get_renderer(tables=_should_render_tables(markdown)).html(markdown)


@cache
def _get_renderer(tables: bool) -> "Markdown":
    from pyromark import Markdown, Options

    options = Options.ENABLE_STRIKETHROUGH | Options.ENABLE_TASKLISTS | Options.ENABLE_GFM
    return Markdown(options=options | Options.ENABLE_TABLES if tables else options)


def _should_render_tables(markdown: str) -> bool:
    """Return False if padding short rows to the header's width could make tables too large."""
    if "|" not in markdown:
        return False
    lines = markdown.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    cell_count = column_count = 0
    for line in lines:
        column_count = max(column_count, line.count("|")) if line else 0
        cell_count += column_count
    return cell_count <= _MAX_CELLS_PER_CHARACTER * len(markdown)


def _escape_non_html_tags(html: str) -> str:
    """Escape `Vec<String>` and an unclosed `<script>`, which the renderer passes on as tags."""
    last_end = {end[1].lower(): end.start() for end in _GREEDY_END_TAG.finditer(html)}
    last_comment_end = html.rfind("-->")

    def escape_unless_tag(match: re.Match[str]) -> str:
        source, slash, name = match.group(0, 1, 2)
        if not name:
            is_tag = source == "<!--" and match.start() < last_comment_end
        else:
            is_tag = name in HTML_TAGS
            if is_tag and not slash and (name := name.lower()) in _GREEDY_TAGS:
                is_tag = match.start() < last_end.get(name, 0)
        return source if is_tag else source.replace("<", "&lt;")

    return _TAG_START.sub(escape_unless_tag, html)


class HtmlTextParser:
    """An lxml parser and its event target. Reuse it: creating one costs more than a parse.

    lxml calls `start`, `end`, `data` and `close`.
    """

    def __init__(self) -> None:
        from lxml import etree

        self._parser = etree.HTMLParser(target=self, encoding="utf-8", huge_tree=True)

    def parse(self, html: str, keep_lines: bool) -> str:
        """Return the visible text of `html`. Whitespace is collapsed unless `keep_lines`."""
        self.links: list[Link] = []  # the visible ones, with each `href` as it is
        self._href: str | None = None  # of the open link
        self._label_start = 0  # its first index in `_fragments`
        self._blocks: list[str] = []
        self._fragments: list[str] = []
        self._open_tags: list[str] = []
        self._hidden_depth = 0  # the depth of the outermost hidden element, or 0
        self._preformatted_depth = int(keep_lines)
        self._is_too_deep = False
        html = html.replace("</br>", "<br>")  # as browsers do
        self._parser.feed(b"<body>")
        for part in _UP_TO_TAG_END.findall(html) if html.count("<") > _MAX_DEPTH else [html]:
            self._parser.feed(part.encode())
            # libxml2 scans all open elements for each stray end tag, so limit their number.
            if self._is_too_deep:
                self._parser.feed(f"</{self._open_tags[-1]}>".encode())
        self._parser.close()
        return "\n".join(self._blocks)

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        self._open_tags.append(tag)
        self._is_too_deep = len(self._open_tags) > _MAX_DEPTH and tag not in _RAW_TEXT_TAGS
        if self._hidden_depth:
            return
        if tag in _HIDDEN_TAGS or "hidden" in attributes:
            self._hidden_depth = len(self._open_tags)
            self._is_too_deep = False
        elif tag in _BLOCK_TAGS:
            self._flush_block()
            self._preformatted_depth += tag == "pre"
        elif tag == "img" and (alt := attributes.get("alt")) is not None:
            self._fragments += (_IMAGE_BOUNDARY, alt, _IMAGE_BOUNDARY)
        elif tag == "a":
            self._flush_link()
            self._href, self._label_start = attributes.get("href"), len(self._fragments)

    def end(self, tag: str) -> None:
        self._is_too_deep = False
        if self._hidden_depth == len(self._open_tags):
            self._hidden_depth = 0
        elif tag in _BLOCK_TAGS and not self._hidden_depth:
            self._flush_block()
            self._preformatted_depth -= tag == "pre"
        elif tag == "a":
            self._flush_link()
        self._open_tags.pop()

    def data(self, text: str) -> None:
        if not self._hidden_depth:
            self._fragments.append(text)

    def close(self) -> None:
        self._flush_block()

    def _flush_block(self) -> None:
        if block := self._join_fragments(self._fragments):
            self._blocks.append(block)
            self._flush_link()  # The label of a link around several blocks is the first.
        self._fragments.clear()
        self._label_start = 0

    def _flush_link(self) -> None:
        if self._href:
            label = self._join_fragments(self._fragments[self._label_start :])
            self.links.append(Link(label, self._href))
            self._href = None

    def _join_fragments(self, fragments: list[str]) -> str:
        text = "".join(fragments)
        if _IMAGE_BOUNDARY in text:
            text = _IMAGE_BOUNDARY_BETWEEN_WORDS.sub(" ", text).replace(_IMAGE_BOUNDARY, "")
        text = text.strip()
        return text if self._preformatted_depth or not text else _SPACES.sub(" ", text)


def parse_html_passages(html: str, keep_lines: bool) -> list[Passage]:
    """Return a passage for each block of `html`, with the headings above it."""
    parser = _HtmlPassageParser()
    parser.parse(html, keep_lines)
    return parser.passages


class _HtmlPassageParser(HtmlTextParser):
    """Converts the collected text into a passage at each block boundary."""

    def __init__(self) -> None:
        super().__init__()
        self.passages: list[Passage] = []
        self._headings: dict[int, str] = {}  # by level, outermost first
        self._heading_level = 0  # of the open heading, or 0
        self._code_depth = 0

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        super().start(tag, attributes)
        if tag in _PASSAGE_BOUNDARY_TAGS and not self._hidden_depth:
            self._flush_passage()
            self._code_depth += tag == "pre"
            self._heading_level = _HEADING_LEVELS.get(tag, self._heading_level)

    def end(self, tag: str) -> None:
        is_visible = not self._hidden_depth
        super().end(tag)
        if tag in _PASSAGE_BOUNDARY_TAGS and is_visible:
            self._code_depth -= tag == "pre"
            self._flush_passage()
            if tag in _HEADING_LEVELS:
                self._heading_level = 0

    def close(self) -> None:
        super().close()
        self._code_depth = 0
        self._flush_passage()

    def _flush_passage(self) -> None:
        if self._code_depth or not self._blocks:
            return
        text = "\n".join(self._blocks)
        self._blocks.clear()
        if not self._heading_level:
            self.passages.append(Passage(text, tuple(self._headings.values())))
        elif text := " ".join(text.split()).strip(_PERMALINK_CHARACTERS):
            outer_headings = {
                level: name for level, name in self._headings.items() if level < self._heading_level
            }
            self._headings = outer_headings | {self._heading_level: text}
            self.passages.append(Passage(text, tuple(self._headings.values()), is_heading=True))
            self._heading_level = 0  # An unclosed heading ends here.
