"""Reads the lines of a PDF page, and detects those whose font has no Unicode map."""

import math
import unicodedata
from collections.abc import Iterator
from itertools import pairwise

import regex

from sightline.extraction.pdf import glyphs, vertical
from sightline.extraction.pdf.text_page import Line, TextPage

# PDFium substitutes U+0002 or U+FFFE for a hyphen and the line break after it.
_LINE = regex.compile(r"[^\s\x02\ufffe](?:[^\n\x02\ufffe]*[^\s\x02\ufffe])?(?:[ \t]*[\x02\ufffe])?")
_INSIDE_WORD = regex.compile(r"(?<=\S)\S")
_WRAP_HYPHEN = regex.compile(r"[\x02\ufffe]")
# The end of the private use area has the parts of tall brackets.
_UNKNOWN = r"[\ue000-\uf8e4\ufffd\x00\x01\x03-\x08\x0e-\x1f]"
_UNKNOWN_CHARACTER = regex.compile(_UNKNOWN)
_UNKNOWN_WORD = regex.compile(_UNKNOWN * 3)
_DAMAGED_WORD = regex.compile(
    rf"\p{{Ll}}{_UNKNOWN}+\p{{Ll}}{{2}}|\p{{Ll}}{{2}}{_UNKNOWN}+\p{{Ll}}|{_UNKNOWN}{{5}}"
)
# A font of digits or symbols whose map wrongly gives Windows-1252's codes 128 to 159: ™œ for 20.
_HIGH_CODE = "[€‚ƒ„…†‡ˆ‰Š‹ŒŽ•–—˜™š›œžŸ]"
_MISMAPPED_WORD = regex.compile(rf"(?<!\S)(?={_HIGH_CODE}*?[ƒŒœŸ]){_HIGH_CODE}{{2,}}+(?!\S)")
# A subset font numbers its glyphs from "!" in their order of first use.
_FIRST_CODES = regex.compile(r"""[!"#$%&'()*+]""")
_SUBSET_CODES = regex.compile(r"""(?<![!-$])!++"[!"]*+#[!-#]*+\$[!-$]*+%""")
_PRESENTATION_FORMS = regex.compile(r"[\u2f00-\u2fdf\ufb00-\ufdff\ufe10-\ufe4f\ufe70-\ufefc]+")
_COMMON_LETTER = regex.compile(r"[a-z\u3041-\u30ff\u4e00-\u9fff]")
_LETTER_OR_CONTROL = regex.compile(r"[\p{L}\p{Cc}]")
_TYPOGRAPHIC_PUNCTUATION = "‘’“”–—…•"
_MIN_UNKNOWN_CHARACTERS = 4
_SAMPLE_STEP = 3


class PageLines:
    """The `lines` of a page.

    `has_unreadable_text` is set if the page shows words that its fonts do not map to Unicode.
    `readable_ranges` are the indexes of the lines that have none.
    """

    def __init__(self, page: TextPage) -> None:
        self.lines: list[Line] = []
        self.readable_ranges: list[range] = []
        self.has_unreadable_text = False
        self._page = page
        self._text = _replace_unmapped_characters(page)
        offset, groups = 0, vertical.find_column_groups(page, self._text)
        for drawn_group, group in zip(groups, vertical.sort_groups(groups), strict=True):
            self._add_horizontal_lines(offset, drawn_group[0].start)
            for column in sorted(group, key=lambda column: -column.line.baseline):
                self._add_line(column.line, range(column.start, column.end))
            offset = drawn_group[-1].end
        self._add_horizontal_lines(offset, len(self._text))
        # The baselines are far enough apart to make each value a paragraph.
        self.lines += (Line(value, 0, -9.0 * row, 1) for row, value in enumerate(page.comb_values))

    def _add_horizontal_lines(self, start: int, end: int) -> None:
        for indexes in self._find_lines(start, end):
            text = _WRAP_HYPHEN.sub("-", self._text[indexes.start : indexes.stop])
            if glyphs.needs_rebuilding(text):
                text = glyphs.rebuild_line(self._page, indexes.start, text)
            self._add_line(_measure_line(self._page, text, indexes), indexes)

    def _find_lines(self, start: int, end: int) -> list[range]:
        """Return the indexes of each line.

        PDFium breaks a right-to-left line at its vowel marks, and a rotated one between glyphs.
        """
        lines: list[range] = []
        page, previous_length, follows_right_to_left = self._page, 0, False
        for match in self._match_lines(start, end):
            is_right_to_left = glyphs.has_right_to_left_text(match[0])
            if not lines:
                is_continuation = False
            elif is_right_to_left or follows_right_to_left:
                is_continuation = _compute_rise(page, lines[-1].start, match.start()) < 0.6
            else:
                is_fragment = min(previous_length, len(match[0])) <= glyphs.MAX_FRAGMENT_LENGTH
                is_continuation = is_fragment and _are_adjacent(page, lines[-1][-1], match.start())
            lines.append(
                range(lines.pop().start if is_continuation else match.start(), match.end())
            )
            follows_right_to_left = is_right_to_left or (is_continuation and follows_right_to_left)
            previous_length = len(match[0])
        return lines

    def _match_lines(self, start: int, end: int) -> Iterator[regex.Match[str]]:
        """Yield PDFium's lines. It may join two form values with no space, so split those."""
        page, breaks = self._page, []
        if page.has_annotations:
            indexes = (match.start() for match in _INSIDE_WORD.finditer(self._text, start, end))
            breaks = [index for index in indexes if _are_in_separate_fields(page, index - 1, index)]
        for part_start, part_end in pairwise([start, *breaks, end]):
            yield from _LINE.finditer(self._text, part_start, part_end)

    def _add_line(self, line: Line, indexes: range) -> None:
        text, is_readable = line.text, True
        if unknown_count := len(_UNKNOWN_CHARACTER.findall(text)):
            min_count = max(_MIN_UNKNOWN_CHARACTERS, len("".join(text.split())) / 2)
            if unknown_count >= min_count and _UNKNOWN_WORD.search(text):
                self.has_unreadable_text = True
                return
            is_readable = not _DAMAGED_WORD.search(text)
        if is_readable and (text.isascii() or not _MISMAPPED_WORD.search(text)):
            self.readable_ranges.append(indexes)
        else:
            self.has_unreadable_text = True
        if unknown_count and not text.strip("\ufffd "):
            return
        self.lines.append(line if text.isascii() else line._replace(text=_normalize_text(text)))


def _replace_unmapped_characters(page: TextPage) -> str:
    """Return the text of `page`, with U+FFFD for each code that is not known to be Unicode."""
    text = page.text
    if _SUBSET_CODES.search(text) and len(_FIRST_CODES.findall(text)) > len(text) / 4:
        return regex.sub(r"\S", "\ufffd", text)
    if not page.list_unmapped(_SAMPLE_STEP):
        return text
    characters, indexes = list(text), page.list_unmapped()
    # Some fonts have no map because their codes are already Unicode, or ASCII as in TeX's bitmap
    # fonts. Glyph numbers are mostly control characters, capitals and rare letters.
    codes = "".join(text[index] for index in indexes)
    if 2 * len(_COMMON_LETTER.findall(codes)) > len(_LETTER_OR_CONTROL.findall(codes)):
        indexes = [index for index in indexes if text[index] < " "]
    else:
        indexes = [index for index in indexes if text[index] not in _TYPOGRAPHIC_PUNCTUATION]
    for index in indexes:
        characters[index] = "\ufffd"
    return "".join(characters)


def _normalize_text(text: str) -> str:
    # A character outside the Basic Multilingual Plane arrives as two surrogates.
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "ignore")
    return _PRESENTATION_FORMS.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)


def _compute_rise(page: TextPage, *indexes: int) -> float:
    """Return the distance between the baselines of the glyphs at `indexes`, in font sizes."""
    axis, size = page.get_axis_and_size(indexes[0])
    baselines = [axis.project(*page.get_origin(index))[1] for index in indexes]
    return (max(baselines) - min(baselines)) / size


def _are_in_separate_fields(page: TextPage, first: int, second: int) -> bool:
    if bytes(page.get_object(first)) == bytes(page.get_object(second)):  # compares the pointers
        return False
    _, size = page.get_axis_and_size(first)
    return math.dist(page.get_origin(first), page.get_origin(second)) > 1.5 * size


def _are_adjacent(page: TextPage, first: int, second: int) -> bool:
    """Return whether the glyph `second` follows `first` on its baseline, at most a space away."""
    axis, size = page.get_axis_and_size(first)
    gap = axis.project_box(page.get_box(second))[0] - axis.project_box(page.get_box(first))[1]
    # A superscript is not part of its word.
    return -0.2 * size < gap < 0.5 * size and _compute_rise(page, first, second) < 0.1


def _measure_line(page: TextPage, text: str, indexes: range) -> Line:
    def measure_ends() -> Iterator[tuple[float, float, float]]:
        for index in indexes[0], indexes[-1]:
            axis, size = page.get_axis_and_size(index)
            yield size, *axis.project(*page.get_origin(index))

    # Use the end with the larger font, since the other may be a superscript footnote mark.
    first, last = measure_ends()
    size, _, baseline = max(first, last)
    return Line(text, abs(last[1] - first[1]), baseline, size)
