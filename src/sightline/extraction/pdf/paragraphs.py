"""Rebuilds the paragraphs and headings of a PDF from its positioned lines."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from itertools import pairwise

import regex

from sightline.extraction.blocks import Block
from sightline.extraction.pdf.text_page import UNSPACED_CHARACTER, Line

_HYPHENS = ("-", "‐")
_WORD = regex.compile(r"\p{L}++(?:[-‐]\p{L}++)*+")
_HYPHENATED_LINE_END = regex.compile(r"(?r)(\p{L}+)[-‐]$")
_LOWERCASE = regex.compile(r"\p{Ll}\p{L}*")
_UNSPACED = regex.compile(UNSPACED_CHARACTER * 2)
_LIST_ITEM = regex.compile(r"[•◦▪●‣\uf0b7]|\d{1,2}[.)]\s")
_SENTENCE_END = regex.compile(r"(?r)[\p{Sentence_Terminal}:][\p{Pe}\p{Pf}\"']*$")
_NOT_LETTERS = regex.compile(r"\P{L}+")

# The distance between baselines, in font sizes: from single to double spacing.
_MIN_LINE_SPACING, _MAX_LINE_SPACING = 0.9, 2.4


def build_blocks(
    pages: Sequence[list[Line]], outline: Mapping[int, list[Block]]
) -> Iterator[Block]:
    """Yield the paragraphs of `pages`. `outline` has the titles that start on each page number."""
    dehyphenator = Dehyphenator(line.text for lines in pages for line in lines)
    for page_number, lines in enumerate(pages, 1):
        titles = outline.get(page_number, [])
        normalized_titles = {_normalize_title(title.text) for title in titles}
        blocks = [
            Block(dehyphenator.join_lines(paragraph), page=page_number)
            for paragraph in _group_paragraphs(lines, normalized_titles)
        ]
        yield from _assign_headings(blocks, titles)


def _normalize_title(text: str) -> str:
    """Keep only letters, to match a heading with its outline title when just one is numbered."""
    return _NOT_LETTERS.sub("", text).casefold()


def _group_paragraphs(lines: list[Line], titles: Set[str]) -> Iterator[list[str]]:
    """Yield the line texts of each paragraph. A line in `titles` is a paragraph of its own."""
    spacings = sorted(
        spacing
        for pair in pairwise(lines)
        if _MIN_LINE_SPACING <= (spacing := _compute_line_spacing(*pair)) <= _MAX_LINE_SPACING
    )
    typical_spacing = spacings[len(spacings) // 4] if spacings else _MIN_LINE_SPACING
    paragraph: list[str] = []
    max_width = 0.0
    for index, line in enumerate(lines):
        if paragraph:
            above = lines[index - 1]
            is_title_boundary = titles and not titles.isdisjoint(
                [_normalize_title(above.text), _normalize_title(line.text)]
            )
            if is_title_boundary or _is_paragraph_break(
                above, line, typical_spacing, max(max_width, line.width)
            ):
                yield paragraph
                paragraph, max_width = [], 0
        paragraph.append(line.text)
        max_width = max(max_width, line.width)
    if paragraph:
        yield paragraph


def _compute_line_spacing(above: Line, line: Line) -> float:
    return (above.baseline - line.baseline) / max(above.font_size, line.font_size)


def _is_paragraph_break(above: Line, line: Line, typical_spacing: float, max_width: float) -> bool:
    """Return whether `line` starts a paragraph, by font size, list marker, spacing and width."""
    if abs(above.font_size - line.font_size) > 0.1 * line.font_size or _LIST_ITEM.match(line.text):
        return True
    spacing = _compute_line_spacing(above, line)
    ends_sentence = _SENTENCE_END.search(above.text) is not None
    if spacing < -1:  # the top of the next column
        return ends_sentence or not _LOWERCASE.match(line.text)
    return spacing > 1.2 * typical_spacing or (ends_sentence and above.width < 0.8 * max_width)


class Dehyphenator:
    """Joins wrapped lines. The document's other words distinguish "exam-ple" from "well-known"."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._words: set[str] = set()
        is_hyphenated = False
        for line in lines:
            words = _WORD.findall(line.lower())
            is_continuation, is_hyphenated = (
                is_hyphenated,
                _HYPHENATED_LINE_END.search(line) is not None,
            )
            self._words.update(words[is_continuation : len(words) - is_hyphenated])

    def join_lines(self, lines: list[str]) -> str:
        return "".join([self._prepare_line_end(*pair) for pair in pairwise(lines)] + lines[-1:])

    def _prepare_line_end(self, line: str, following: str) -> str:
        """Return `line` ready to be joined to `following`: dehyphenated, as is, or with a space."""
        head, tail = _HYPHENATED_LINE_END.search(line), _LOWERCASE.match(following)
        if head and tail and not self._is_compound(head[1].lower(), tail[0].lower()):
            return line[:-1]
        is_attached = line.endswith((*_HYPHENS, "\xad")) and line[-2:-1].strip()
        return line if is_attached or _UNSPACED.fullmatch(line[-1:] + following[:1]) else f"{line} "

    def _is_compound(self, head: str, tail: str) -> bool:
        """Return whether the hyphen between `head` and `tail` is part of the word."""
        if f"{head}-{tail}" in self._words or len(head) == 1:
            return True
        return head + tail not in self._words and {head, tail} <= self._words


def _assign_headings(blocks: list[Block], titles: list[Block]) -> Iterator[Block]:
    """Mark the `blocks` of a page that match `titles` as headings.

    A title that is not on the page applies from its top, or from the previous title.
    """
    normalized_texts = [_normalize_title(block.text) for block in blocks]
    next_index = 0
    for title in titles:
        normalized_title = _normalize_title(title.text)
        if normalized_title and normalized_title in normalized_texts[next_index:]:
            heading_index = normalized_texts.index(normalized_title, next_index)
            yield from blocks[next_index:heading_index]
            yield blocks[heading_index]._replace(level=title.level)
            next_index = heading_index + 1
        else:
            yield title
    yield from blocks[next_index:]
