"""Renders PDF pages, and recognizes their text with the Tesseract program."""

import math
import subprocess
from collections import defaultdict
from statistics import fmean
from typing import IO, Any, NamedTuple

import pypdfium2.raw as raw
import regex

from sightline.deadline import Deadline
from sightline.errors import BadConfig
from sightline.extraction.blocks import Block, RecognizedText
from sightline.extraction.pdf.lines import PageLines
from sightline.extraction.pdf.pages import open_page, open_pdf
from sightline.extraction.pdf.paragraphs import Dehyphenator
from sightline.extraction.pdf.text_page import UNSPACED_CHARACTER, TextPage

_DOTS_PER_INCH, _POINTS_PER_INCH = 300, 72
_MAX_PIXELS = 20_000_000
# Tesseract's confidence in a word is from 0 to 100. A line with a lower mean is noise.
_MIN_LINE_CONFIDENCE = 40
# With this share of less confident words, a page is in another language, or is handwritten.
_MIN_WORD_CONFIDENCE, _DOUBTFUL_SHARE = 60, 0.25
_MIN_DOUBTFUL_WORDS = 5
_SPACE_IN_UNSPACED_TEXT = regex.compile(f"(?<={UNSPACED_CHARACTER}) (?={UNSPACED_CHARACTER})")


class _Word(NamedTuple):
    paragraph_id: tuple[str, str]
    line_id: str
    confidence: float
    text: str


def recognize_pages(
    file: IO[bytes],
    tesseract: str,
    page_numbers: list[int],
    languages: list[str],
    timeout: float,
    max_characters: int,
) -> RecognizedText:
    """Return what `page_numbers` show besides their readable text. A sandbox task.

    It stops after `timeout` seconds, or once the text exceeds `max_characters`.
    """
    _require_languages(tesseract, languages)
    # Page segmentation mode 1 also detects a rotated scan.
    command = [tesseract, "stdin", "stdout", "-l", "+".join(languages), "--psm", "1"]
    command += ["--dpi", str(_DOTS_PER_INCH), "-c", "tessedit_create_tsv=1"]
    result, deadline, character_count = RecognizedText([], [], []), Deadline(timeout), 0
    with open_pdf(file) as document:
        for position, page_number in enumerate(page_numbers):
            with open_page(document, page_number) as (page, text_page):
                image, has_unreadable_text = _render_unread_content(page, text_page)
            try:
                process = subprocess.run(
                    command, input=image, capture_output=True, timeout=deadline.remaining
                )
            except subprocess.TimeoutExpired:
                return result._replace(timed_out_pages=page_numbers[position:])
            words = _parse_words(process.stdout.decode(errors="replace"))
            if process.returncode or _is_doubtful(words, has_unreadable_text):
                result.failed_pages.append(page_number)
            paragraphs = _join_paragraphs(words)
            result.blocks.extend(Block(text, page=page_number) for text in paragraphs)
            if (character_count := character_count + sum(map(len, paragraphs))) > max_characters:
                break
    return result


def _require_languages(tesseract: str, languages: list[str]) -> None:
    listing = subprocess.run([tesseract, "--list-langs"], capture_output=True, text=True).stdout
    if missing := [language for language in languages if language not in listing.splitlines()]:
        raise BadConfig(
            f"files.ocr_languages has {missing[0]!r}, for which Tesseract has no data.",
            "Install it. `tesseract --list-langs` prints the installed languages.",
        )


def _render_unread_content(page: Any, text_page: TextPage) -> tuple[bytes, bool]:
    """Return `page` without its readable lines as a PGM image, and whether other text remains."""
    page_lines = PageLines(text_page)
    readable_indexes = {index for indexes in page_lines.readable_ranges for index in indexes}
    # One text object may draw both kinds of line, and must then stay visible.
    other_indexes = [
        index
        for index, character in enumerate(text_page.text)
        if index not in readable_indexes and not character.isspace()
    ]
    for indexes, mode in (
        (readable_indexes, raw.FPDF_TEXTRENDERMODE_INVISIBLE),
        (other_indexes, raw.FPDF_TEXTRENDERMODE_FILL),
    ):
        for index in indexes:
            raw.FPDFTextObj_SetTextRenderMode(text_page.get_object(index), mode)
    max_scale = math.sqrt(_MAX_PIXELS / (page.get_width() * page.get_height()))
    bitmap = page.render(
        min(_DOTS_PER_INCH / _POINTS_PER_INCH, max_scale),
        grayscale=True,
        force_bitmap_format=raw.FPDFBitmap_Gray,
    )
    header = b"P5 %d %d 255\n" % (bitmap.stride, bitmap.height)
    return header + bytes(bitmap.buffer), page_lines.has_unreadable_text


def _parse_words(table: str) -> list[_Word]:
    """Return the words in Tesseract's tab-separated output `table`."""
    rows = [row.split("\t") for row in table.split("\n")[1:]]
    return [
        _Word((row[2], row[3]), row[4], float(row[10]), row[11])
        for row in rows
        if len(row) == 12 and row[11].strip()
    ]


def _is_doubtful(words: list[_Word], has_text: bool) -> bool:
    """Return whether `words` misrepresent a page. Unless it `has_text`, it may be a picture."""
    if len(words) < _MIN_DOUBTFUL_WORDS and not has_text:
        return False
    doubtful_count = sum(word.confidence < _MIN_WORD_CONFIDENCE for word in words)
    return doubtful_count >= _DOUBTFUL_SHARE * len(words)


def _join_paragraphs(words: list[_Word]) -> list[str]:
    words_by_line = defaultdict(list)
    for word in words:
        words_by_line[word.paragraph_id, word.line_id].append(word)
    paragraphs = defaultdict(list)
    for (paragraph_id, _), line_words in words_by_line.items():
        if fmean(word.confidence for word in line_words) >= _MIN_LINE_CONFIDENCE:
            line = " ".join(word.text for word in line_words)
            paragraphs[paragraph_id].append(_SPACE_IN_UNSPACED_TEXT.sub("", line))
    dehyphenator = Dehyphenator(line for lines in paragraphs.values() for line in lines)
    return [dehyphenator.join_lines(lines) for lines in paragraphs.values()]
