"""Parses long content that is stored as text into passages, by format name."""

import re
from collections.abc import Callable
from functools import partial
from typing import get_args

from sightline.config.surface import ContentFormat
from sightline.content.captions import parse_captions
from sightline.content.markup import (
    RICH_TEXT_CONVERTERS,
    convert_markdown_to_html,
    convert_rich_text_to_html,
    parse_html_passages,
)
from sightline.content.mdx import strip_mdx
from sightline.content.passages import Passage, UnreadableContent, replace_invalid_characters
from sightline.content.transcripts import parse_segments

_LINE_END = re.compile(r"\r(?:\r?\n)?")  # A CRLF written in Windows text mode is CR CR LF.
_BLANK_LINE = re.compile(r"\n[^\S\n]*+\n|[\f\u2029]")
_SENTENCE_AND_LINE_END = re.compile(r"""(?<=[.!?…。！？؟।])(["'”’»)）」]?)[^\S\n]*+\n""")


def parse_content(content: str, format: str) -> list[Passage]:
    """Return the passages of `content`: none if it is blank. Raises only `UnreadableContent`."""
    if format not in _PARSERS:
        raise UnreadableContent(f"The format is not one of {', '.join(get_args(ContentFormat))}.")
    content = _LINE_END.sub("\n", content.replace("\ufeff", ""))
    return _PARSERS[format](replace_invalid_characters(content)) if content.strip() else []


def _parse_plain_text(text: str) -> list[Passage]:
    text = text.strip()
    if not _BLANK_LINE.search(text):
        # A line may be a paragraph or a wrapped part of one, so split only at the end of a
        # sentence.
        text = _SENTENCE_AND_LINE_END.sub("\\1\n\n", text)
    return [Passage(block) for block in map(str.strip, _BLANK_LINE.split(text)) if block]


def _parse_markdown(markdown: str) -> list[Passage]:
    return parse_html_passages(convert_markdown_to_html(strip_mdx(markdown)), keep_lines=True)


def _parse_html(html: str) -> list[Passage]:
    return parse_html_passages(html, keep_lines=False)


def _parse_rich_text(source: str, format: str) -> list[Passage]:
    return parse_html_passages(convert_rich_text_to_html(source, format), keep_lines=True)


_PARSERS: dict[str, Callable[[str], list[Passage]]] = {
    "text": _parse_plain_text,
    "markdown": _parse_markdown,
    "html": _parse_html,
    "captions": parse_captions,
    "segments": parse_segments,
    **{name: partial(_parse_rich_text, format=name) for name in RICH_TEXT_CONVERTERS},
}
