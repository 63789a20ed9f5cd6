"""Rebuilds a line's text from the positions of its glyphs, where PDFium's text is wrong.

PDFium leaves an accent apart from its letter, takes letter spacing for spaces, repeats overprinted
letters, and reverses right-to-left text by rules that differ between its versions.
"""

import unicodedata
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import regex

from sightline.extraction.pdf.text_page import Axis, TextPage

# Each spacing accent, and the combining mark that it is when it is drawn over a letter.
_COMBINING_ACCENTS = dict(
    zip(
        "`´ˆ^˜~¯˘˙¨˚˝ˇ¸˛",
        "\u0300\u0301\u0302\u0302\u0303\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327\u0328",
        strict=True,
    )
)
_DOTLESS_LETTERS = {"ı": "i", "ȷ": "j"}
_ACCENT = regex.compile(f"[{''.join(_COMBINING_ACCENTS)}\u0300-\u036f]")
_RIGHT_TO_LEFT = regex.compile(r"[\p{Bidi_Class=R}\p{Bidi_Class=AL}]")
_LEFT_TO_RIGHT = regex.compile(r"\p{Bidi_Class=L}")
_MARK = regex.compile(r"\p{Mn}")
_SINGLE_LETTERS = regex.compile(r"(?<!\S)\p{L} (?:\S{1,3} )?\p{L}(?!\S)")
_DOUBLED_LETTERS = regex.compile(r"(\p{L})\1(\p{L})\2(\p{L})\3")
_SYMBOL = regex.compile(r"[\p{Sm}\p{So}\\\ufffd]")
_SCRIPT_BOUNDARY = regex.compile(
    r"(?<=\p{Latin})(?=[\p{Arabic}\p{Hebrew}])|(?<=[\p{Arabic}\p{Hebrew}])(?=\p{Latin})"
)
_OPENING_POSITION = regex.compile(r"(?<!\S)[)\]}](?=\w)")
_CLOSING_POSITION = regex.compile(r"(?<=\w)[(\[{](?!\w)")
_MIRRORED_BRACKETS = str.maketrans("()[]{}", ")(][}{")

# Gaps between glyphs, in font sizes.
_MIN_SPACE = 0.17
_MIN_LETTER_SPACING, _MAX_LETTER_SPACING = 0.04, 0.7
# The most glyphs that PDFium leaves between two breaks in letter-spaced or rotated text.
MAX_FRAGMENT_LENGTH = 3
# The most characters between an accent and its letter. It bounds the time for a long line.
_MAX_ACCENT_DISTANCE = 200


@dataclass(slots=True)
class _Glyph:
    index: int
    text: str  # several characters for a ligature
    start: float  # along the baseline, in font sizes
    end: float
    origin: float
    follows_space: bool
    follows_drawn_space: bool
    marks: str = ""


def has_right_to_left_text(text: str) -> bool:
    return not text.isascii() and _RIGHT_TO_LEFT.search(text) is not None


def needs_rebuilding(text: str) -> bool:
    """Return whether the line `text` may have one of the faults that `rebuild_line` corrects."""
    if "\n" in text or has_right_to_left_text(text):
        return True
    return any(pattern.search(text) for pattern in (_ACCENT, _SINGLE_LETTERS, _DOUBLED_LETTERS))


def rebuild_line(page: TextPage, start: int, text: str) -> str:
    """Return the line `text`, which is at index `start` of `page`, as a reader sees it."""
    axis, size = page.get_axis_and_size(start)
    # Positions on this axis are in font sizes.
    axis = Axis(axis.cos / size, axis.sin / size)
    is_bidirectional = has_right_to_left_text(text)
    glyphs = _read_glyphs(page, axis, start, text, keeps_spaces=is_bidirectional)
    if is_bidirectional:
        return _convert_to_logical_order(glyphs)
    _remove_letter_spacing(glyphs)
    rebuilt = "".join(" " * glyph.follows_space + glyph.text + glyph.marks for glyph in glyphs)
    return unicodedata.normalize("NFC", rebuilt)


def _read_glyphs(
    page: TextPage, axis: Axis, start: int, text: str, keeps_spaces: bool
) -> list[_Glyph]:
    """Return the glyphs of `text`, with marks attached. `keeps_spaces` includes drawn spaces."""
    glyphs: list[_Glyph] = []
    has_space = has_drawn_space = False
    may_be_overprinted = _DOUBLED_LETTERS.search(text) is not None
    for index, character in enumerate(text, start):
        if character.isspace():
            has_space, has_drawn_space = True, has_drawn_space or not page.is_generated(index)
            if not keeps_spaces or page.is_generated(index):
                continue
        extent = axis.project_box(page.get_box(index))
        if glyphs and not has_drawn_space and page.text[index - 1] == "\n":
            has_space = extent[0] - glyphs[-1].end > _MIN_SPACE
        is_repeated = may_be_overprinted and glyphs and glyphs[-1].text == character
        if is_repeated and abs(extent[0] - glyphs[-1].start) < _MIN_SPACE:
            continue
        is_ligature = glyphs and not has_space and extent == (glyphs[-1].start, glyphs[-1].end)
        if is_ligature and character.isalpha() and glyphs[-1].text.isalpha():
            glyphs[-1].text += character
        else:
            origin, _ = axis.project(*page.get_origin(index))
            glyphs.append(_Glyph(index, character, *extent, origin, has_space, has_drawn_space))
        has_space = has_drawn_space = False
    return _attach_marks(page, axis, glyphs, _MARK if keeps_spaces else _ACCENT)


def _attach_marks(
    page: TextPage, axis: Axis, glyphs: list[_Glyph], mark_pattern: regex.Pattern[str]
) -> list[_Glyph]:
    """Return `glyphs` without the marks that are drawn on a letter, which gets them instead."""
    remaining: list[_Glyph] = []
    follows_mark = False
    for position, glyph in enumerate(glyphs):
        if mark_pattern.match(glyph.text):
            first = max(0, position - _MAX_ACCENT_DISTANCE)
            if base := _find_base(
                page, axis, glyph, glyphs[first : position + _MAX_ACCENT_DISTANCE]
            ):
                base.text = _DOTLESS_LETTERS.get(base.text, base.text)
                base.marks += _COMBINING_ACCENTS.get(glyph.text, glyph.text)
                follows_mark = True
                continue
        if follows_mark and remaining:
            glyph.follows_space = not -1 < glyph.start - remaining[-1].end < _MIN_SPACE
        remaining.append(glyph)
        follows_mark = False
    return remaining


def _find_base(page: TextPage, axis: Axis, mark: _Glyph, glyphs: list[_Glyph]) -> _Glyph | None:
    """Return the letter of `glyphs` that `mark` is drawn on."""
    center = sum(axis.project_box(page.get_outline_box(mark.index))) / 2
    letters = [glyph for glyph in glyphs if glyph.text.isalpha() and not _ACCENT.match(glyph.text)]
    if _ACCENT.match(mark.text):
        letters = [letter for letter in letters if letter.start < center < letter.end]
    else:
        # The characters of one /ActualText share an origin, and divide its box evenly.
        letters = [letter for letter in letters if letter.origin == mark.origin] or letters
    return min(
        letters, key=lambda letter: abs(letter.start + letter.end - 2 * center), default=None
    )


def _remove_letter_spacing(glyphs: list[_Glyph]) -> None:
    """Clear the inferred spaces in each run of short fragments whose letters are evenly spaced."""
    starts = [index for index, glyph in enumerate(glyphs) if glyph.follows_space or not index]
    runs: list[list[_Glyph]] = [[]]
    for start, end in pairwise([*starts, len(glyphs)]):
        fragment = glyphs[start:end]
        # The symbols of a formula are evenly spaced too.
        has_symbol = any(_SYMBOL.match(glyph.text) for glyph in fragment)
        if len(fragment) <= MAX_FRAGMENT_LENGTH and not has_symbol:
            runs[-1] += fragment
        else:
            runs.append([])
    for run in runs:
        gaps = [
            (glyph.start - previous.end, glyph)
            for previous, glyph in pairwise(run)
            if not glyph.follows_drawn_space
        ]
        if len(gaps) < 3 or sum(glyph.text.isalpha() for glyph in run) <= len(run) / 2:
            continue
        letter_spacing = sorted(gap for gap, _ in gaps)[len(gaps) // 4]
        if _MIN_LETTER_SPACING < letter_spacing < _MAX_LETTER_SPACING:
            for gap, glyph in gaps:
                glyph.follows_space &= not 0 < gap < letter_spacing + _MIN_SPACE


def _convert_to_logical_order(glyphs: list[_Glyph]) -> str:
    """Return the text of `glyphs` in reading order.

    The Unicode bidirectional algorithm reverses runs, so applying it to visual order undoes it.
    """
    from bidi import get_display

    # A letter with a vowel mark may have the mark's box, so only drawn spaces are reliable then.
    has_marks = any(glyph.marks for glyph in glyphs)
    min_space = 1 if has_marks and any(glyph.text.isspace() for glyph in glyphs) else _MIN_SPACE
    parts, previous_end = [], None
    for glyph in sorted(glyphs, key=lambda glyph: glyph.start + glyph.end):
        if previous_end is not None and min(glyph.start, glyph.origin) - previous_end > min_space:
            parts.append(" ")
        previous_end = glyph.end if previous_end is None else max(previous_end, glyph.end)
        text = _order_ligature(glyph.text)[::-1] if _RIGHT_TO_LEFT.match(glyph.text) else glyph.text
        # `get_display` keeps a mark after its letter.
        parts.append(text[0] + glyph.marks + text[1:])
    visual = "".join(parts)
    is_right_to_left = 2 * len(_RIGHT_TO_LEFT.findall(visual)) >= len(
        _LEFT_TO_RIGHT.findall(visual)
    )
    logical = str(get_display(visual, base_dir="R" if is_right_to_left else "L"))
    # Producers disagree on whether a mirrored bracket maps to its shape or to its meaning.
    for pattern in _OPENING_POSITION, _CLOSING_POSITION:
        logical = pattern.sub(lambda match: match[0].translate(_MIRRORED_BRACKETS), logical)
    # Word draws the space after a left-to-right word on its other side.
    return _SCRIPT_BOUNDARY.sub(" ", logical)


def _order_ligature(letters: str) -> str:
    """Return the `letters` of one right-to-left glyph in reading order.

    PDFium reverses them, unless it decomposed them from a presentation form.
    """
    ligatures = _get_arabic_ligatures()
    return letters if letters in ligatures and letters[::-1] not in ligatures else letters[::-1]


@cache
def _get_arabic_ligatures() -> frozenset[str]:
    """Return the letters of the lam-alef ligatures, and of the word ligatures."""
    code_points = (*range(0xFEF5, 0xFEFD), *range(0xFDF0, 0xFDFD))
    return frozenset(unicodedata.normalize("NFKC", chr(code_point)) for code_point in code_points)
