"""Finds the columns of vertical Chinese, Japanese and Korean text.

PDFium returns them from left to right, or with each character on a line of its own.
"""

import math
from collections.abc import Iterable, Iterator
from statistics import median
from typing import NamedTuple

import regex

from sightline.extraction.pdf.text_page import Box, Line, TextPage

_CJK = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]")
_CJK_PAIR = regex.compile(rf"{_CJK.pattern}\s*+({_CJK.pattern})")
_LATIN_PAIR = regex.compile(r"\p{Latin}{2}")
_GLYPH = regex.compile(r"\S")
# A line break, or a space that separates no two words.
_LAYOUT_SPACE = regex.compile(r"[\r\n]+|(?<![\p{Latin}\p{Hangul},.]) | (?![\p{Latin}\p{Hangul}])")
_MIN_COLUMN_HEIGHT = 1.4  # in font sizes
_SAMPLE_STEP = 3


class Column(NamedTuple):
    start: int  # a range of the page's text
    end: int
    top: float
    bottom: float
    line: Line


def find_column_groups(page: TextPage, text: str) -> list[list[Column]]:
    """Return the runs of adjacent columns in `text`, which is that of `page`."""
    sample = list(_CJK_PAIR.finditer(text))[::_SAMPLE_STEP]
    if not any(
        _is_below(page.get_box(pair.start()), page.get_box(pair.start(1))) for pair in sample
    ):
        return []
    groups: list[list[Column]] = []
    for column in _find_columns(page, text):
        previous = groups[-1][-1] if groups else None
        if (
            previous
            and not text[previous.end : column.start].strip()
            and column.bottom < previous.top
            and previous.bottom < column.top
        ):
            groups[-1].append(column)
        else:
            groups.append([column])
    return groups


def sort_groups(groups: list[list[Column]]) -> list[list[Column]]:
    """Return `groups` by tier from the top, and in a tier from the right.

    Those that no gap separates in either direction stay in the order in which they are drawn.
    """
    heights = [(max(c.top for c in group), min(c.bottom for c in group)) for group in groups]
    # Each left edge is the center of a column, so that adjacent columns do not overlap.
    widths = [
        (max(line.baseline + line.font_size / 2 for line in lines), min(x.baseline for x in lines))
        for lines in ([column.line for column in group] for group in groups)
    ]
    return [
        groups[index]
        for tier in _split_at_gaps(range(len(groups)), heights)
        for band in _split_at_gaps(tier, widths)
        for index in sorted(band)
    ]


def _split_at_gaps(indexes: Iterable[int], extents: list[tuple[float, float]]) -> list[list[int]]:
    """Return the runs of `indexes` whose (high, low) `extents` overlap, the highest first."""
    runs: list[list[int]] = []
    run_low = math.inf
    for index in sorted(indexes, key=extents.__getitem__, reverse=True):
        high, low = extents[index]
        if not runs or high <= run_low:
            runs.append([])
        runs[-1].append(index)
        run_low = min(run_low, low)
    return runs


def _find_columns(page: TextPage, text: str) -> Iterator[Column]:
    runs: list[list[tuple[int, Box]]] = []
    follows_punctuation = False
    for match in _GLYPH.finditer(text):
        box = page.get_box(match.start())
        # The long vowel mark is rotated and moved as a dash is.
        is_punctuation = match[0] == "ー" or not match[0].isalnum()
        if not (runs and _is_below(runs[-1][-1][1], box, is_punctuation or follows_punctuation)):
            runs.append([])
        runs[-1].append((match.start(), box))
        follows_punctuation = is_punctuation
    for run in runs:
        # The end of a horizontal word may be just above a column, or its start just below.
        if _LATIN_PAIR.match(text, max(0, run[0][0] - 1)):
            del run[0]
        if run and _LATIN_PAIR.match(text, run[-1][0]):
            del run[-1]
        if len(run) < 2 or not _CJK.search(column_text := text[run[0][0] : run[-1][0] + 1]):
            continue
        _, size = page.get_axis_and_size(run[0][0])
        top, bottom = run[0][1].y + size / 2, run[-1][1].y - size / 2
        if top - bottom > _MIN_COLUMN_HEIGHT * size:
            center = median(box.x for _, box in run)
            line = Line(_LAYOUT_SPACE.sub("", column_text), top - bottom, center, size)
            yield Column(run[0][0], run[-1][0] + 1, top, bottom, line)


def _is_below(above: Box, box: Box, has_punctuation: bool = False) -> bool:
    """Return whether `box` continues the column that ends with `above`.

    Punctuation may be a horizontal glyph that is moved to a corner of its cell.
    """
    size = max(above.width, above.height, box.width, box.height)
    max_shift, min_drop = (0.95, -0.6) if has_punctuation else (0.4, 0.1)
    return (
        abs(above.x - box.x) < max_shift * size and min_drop * size < above.y - box.y < 2.2 * size
    )
