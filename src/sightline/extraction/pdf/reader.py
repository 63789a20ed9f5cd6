"""Reads the pages and the outline of a PDF, and selects the pages that need OCR."""

from collections import defaultdict
from typing import IO, Any

import pypdfium2.raw as raw

from sightline.extraction.blocks import (
    MAX_HEADING_LEVEL,
    MIN_PICTURE_AREA,
    Block,
    DocumentText,
    build_text_limit_error,
    describe_pages,
)
from sightline.extraction.pdf.lines import PageLines
from sightline.extraction.pdf.pages import iter_page_objects, open_page, open_pdf
from sightline.extraction.pdf.paragraphs import build_blocks

_XFA_WARNING = "The PDF has a dynamic XFA form, which was not read. Print it to a plain PDF."
# A scan may have a stamp or a running head as text. Coverage is a fraction of the page's area.
_MAX_STAMP_CHARACTERS, _MIN_SCAN_COVERAGE = 300, 0.4
# On a page with no more than its number, a small image or a complex drawing may be its text.
_MAX_PAGE_NUMBER_CHARACTERS, _MIN_IMAGE_COVERAGE, _MIN_OUTLINE_SEGMENTS = 20, 0.02, 200


def read_pdf(file: IO[bytes], max_characters: int) -> DocumentText:
    """Return the paragraphs of `file`, and the numbers of the pages that need OCR."""
    pages, ocr_pages, picture_pages, character_count = [], [], [], 0
    with open_pdf(file) as document:
        warnings = [_XFA_WARNING] if document.get_formtype() == raw.FORMTYPE_XFA_FULL else []
        for page_number in range(1, len(document) + 1):
            with open_page(document, page_number) as (page, text_page):
                page_lines = PageLines(text_page)
                # A lower bound of the final count, which includes spaces.
                page_length = sum(
                    len("".join(line.text.split())) - line.text.endswith("-")
                    for line in page_lines.lines
                )
                is_scanned = _may_be_scanned(page, page_length, sum(text_page.image_areas))
                has_picture = max(text_page.image_areas, default=0) >= MIN_PICTURE_AREA
                if (is_scanned or has_picture) and page_length and _has_recognized_text(page):
                    is_scanned = has_picture = False
                if page_lines.has_unreadable_text or is_scanned:
                    ocr_pages.append(page_number)
                elif has_picture:
                    picture_pages.append(page_number)
            pages.append(page_lines.lines)
            if (character_count := character_count + page_length) > max_characters:
                raise build_text_limit_error(max_characters)
        outline = _read_outline(document)
    if picture_pages:
        subject = describe_pages(picture_pages, "has a picture", "have pictures")
        warnings.append(f"{subject}, whose text was not read.")
    return DocumentText(build_blocks(pages, outline), ocr_pages, " ".join(warnings) or None)


def _may_be_scanned(page: Any, character_count: int, image_area: float) -> bool:
    """Return whether `page`, whose text has `character_count`, may show more as a picture."""
    if not (page_area := page.get_width() * page.get_height()):
        return False  # Its crop box is outside its media box.
    coverage = image_area / page_area
    if character_count > _MAX_PAGE_NUMBER_CHARACTERS:
        return bool(character_count <= _MAX_STAMP_CHARACTERS and coverage >= _MIN_SCAN_COVERAGE)
    segment_count = sum(
        raw.FPDFPath_CountSegments(page_object)
        for page_object, object_type, _ in iter_page_objects(page)
        if object_type == raw.FPDF_PAGEOBJ_PATH
    )
    return bool(coverage >= _MIN_IMAGE_COVERAGE or segment_count >= _MIN_OUTLINE_SEGMENTS)


def _has_recognized_text(page: Any) -> bool:
    """Return whether `page` has invisible text, which a scanner adds to a recognized image."""
    return any(
        raw.FPDFTextObj_GetTextRenderMode(page_object) == raw.FPDF_TEXTRENDERMODE_INVISIBLE
        for page_object, _, _ in iter_page_objects(page)
    )


def _read_outline(document: Any) -> dict[int, list[Block]]:
    """Return the outline's titles as invisible heading blocks, by page number."""
    titles = defaultdict(list)
    for bookmark in document.get_toc(max_depth=MAX_HEADING_LEVEL):
        target = bookmark.get_dest()
        if target and (index := target.get_index()) is not None:
            title = Block(bookmark.get_title(), bookmark.level + 1, False, index + 1)
            titles[index + 1].append(title)
    return titles
