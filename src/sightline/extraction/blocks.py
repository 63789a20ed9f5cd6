"""The result type of extraction tasks, and its conversion to passages.

Heading paths are built in the parent process, where passages can share them in memory.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import regex

from sightline.content.passages import Passage, UnreadableContent

MAX_HEADING_LEVEL = 9
# In square points: about 5 by 5 cm. A smaller picture is taken for a logo, and is not reported.
MIN_PICTURE_AREA = 20_000

_MAX_LISTED_RANGES = 10
_UNPRINTABLE = regex.compile(r"[[\p{Cc}\p{Cs}\xad\ufffe\uffff]--\s]", regex.V1)


class Block(NamedTuple):
    """A paragraph, a heading or a segment of speech. See `Passage` for the page and times."""

    text: str
    level: int | None = None  # of a heading, from 1
    is_visible: bool = True  # False for a heading that only starts or ends a section
    page: int | None = None
    start: float | None = None
    end: float | None = None


class DocumentText(NamedTuple):
    """The result of parsing a document."""

    blocks: Iterable[Block]
    ocr_pages: Sequence[int] = ()  # the numbers of the pages that may show more text
    warning: str | None = None  # names any other content that was not read


class RecognizedText(NamedTuple):
    """The result of OCR, and the numbers of the pages for which it is incomplete."""

    blocks: list[Block]
    failed_pages: list[int]
    timed_out_pages: list[int]


def normalize_blocks(blocks: Iterable[Block], max_characters: int) -> list[Block]:
    """Collapse whitespace, drop control characters and empty visible blocks, and enforce
    `max_characters`.
    """
    normalized, character_count = [], 0
    for block in blocks:
        text = " ".join(_UNPRINTABLE.sub("", block.text).split())
        if text or not block.is_visible:
            character_count += len(text)
            if character_count > max_characters:
                raise build_text_limit_error(max_characters)
            normalized.append(block._replace(text=text))
    return normalized


def build_text_limit_error(max_characters: int) -> UnreadableContent:
    return UnreadableContent(f"The text is too long: the limit is {max_characters:,} characters.")


def describe_pages(page_numbers: list[int], singular_verb: str, plural_verb: str) -> str:
    """Return the start of a warning about `page_numbers`, such as "Pages 2-3, 5 need"."""
    ranges = []
    for _, items in groupby(enumerate(page_numbers), lambda item: item[1] - item[0]):
        first, *rest = (page_number for _, page_number in items)
        ranges.append(f"{first}-{rest[-1]}" if rest else str(first))
    listed = ", ".join(ranges[:_MAX_LISTED_RANGES])
    if len(ranges) > _MAX_LISTED_RANGES:
        listed += " and others"
    if len(page_numbers) == 1:
        return f"Page {listed} {singular_verb}"
    return f"Pages {listed} {plural_verb}"


def to_passages(blocks: Iterable[Block]) -> Iterator[Passage]:
    """Yield a passage for each visible block, with the path of the headings above it.

    An empty heading ends the sections of its level.
    """
    levels: list[int] = []
    headings: tuple[str, ...] = ()
    for text, level, is_visible, page, start, end in blocks:
        if level is not None:
            levels = [outer_level for outer_level in levels if outer_level < level]
            headings = headings[: len(levels)]
            if text:
                levels, headings = [*levels, level], (*headings, text)
        if is_visible:
            yield Passage(text, headings, level is not None, page, start, end)
