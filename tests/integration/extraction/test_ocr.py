"""Pages without usable text are recognized by Tesseract, or else reported."""

import matplotlib
import pytest
from PIL import Image, ImageDraw, ImageFont

from sightline.content.passages import Passage
from sightline.errors import BadConfig
from tests.support.extraction import extract_content, get_extraction_error, run_extractor
from tests.support.pdf_pages import build_scanned_pdf, build_unmapped_pdf
from tests.support.processes import require_program

INVOICE = ["TechCorp sends the invoice\nat the end of each month."]
MIXED_PDF = build_scanned_pdf("Typed cover.", INVOICE, INVOICE, "Typed end.", INVOICE)
TYPED_PASSAGES = [Passage("Typed cover.", page=1), Passage("Typed end.", page=4)]


@pytest.fixture
def tesseract():
    require_program("tesseract", "tesseract-ocr")


def test_scanned_page_is_read_in_order_and_its_stamp_once(tesseract):
    file = build_scanned_pdf(
        "Typed cover.", INVOICE, "Typed end.", stamp="Filed with the court in May"
    )
    assert extract_content(file) == [
        Passage("Typed cover.", page=1),
        Passage("Filed with the court in May", page=2),
        Passage("TechCorp sends the invoice at the end of each month.", page=2),
        Passage("Typed end.", page=3),
    ]


def test_upside_down_scan_is_read(tesseract):
    lines = ["Please return the signed agreement", "before the quarterly budget meeting"] * 3
    passages = extract_content(build_scanned_pdf(["\n".join(lines)], rotation=180))
    assert " ".join(passage.text for passage in passages) == " ".join(lines)


def test_font_without_a_unicode_map_is_recognized(tesseract):
    file = build_unmapped_pdf("Quarterly budget review")
    assert extract_content(file) == [Passage("Quarterly budget review", page=1)]


def test_unread_pages_are_named_with_the_cause(monkeypatch, tmp_path):
    passages, warning = run_extractor(MIXED_PDF, ocr_languages=[])
    assert passages == TYPED_PASSAGES
    assert "OCR is turned off" in warning
    monkeypatch.setenv("PATH", str(tmp_path))
    expected = "Pages 2-3, 5 need text recognition (OCR), but Tesseract is not installed."
    assert run_extractor(MIXED_PDF) == (TYPED_PASSAGES, expected)
    assert get_extraction_error(build_scanned_pdf(INVOICE)).startswith("Page 1 needs text")


def test_pages_past_the_timeout_are_reported(tesseract):
    expected = "Pages 2-3, 5 need text recognition (OCR), but the limit is 0.001 seconds."
    assert run_extractor(MIXED_PDF, ocr_seconds=0.001) == (TYPED_PASSAGES, expected)


def test_crash_of_tesseract_is_reported(monkeypatch, tmp_path):
    (program := tmp_path / "tesseract").write_text('#!/bin/sh\necho eng; [ "$1" = --list-langs ]')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    passages, warning = run_extractor(MIXED_PDF)
    assert passages == TYPED_PASSAGES
    assert warning.endswith("not all of it was recognized as eng.")


def test_page_in_another_script_is_reported(tesseract):
    font = ImageFont.truetype(f"{matplotlib.get_data_path()}/fonts/ttf/DejaVuSans.ttf", 30)
    image = Image.new("L", (900, 150), "white")
    ImageDraw.Draw(image).text((20, 20), "Жёлтый щенок любит южный пляж и дождь.\n" * 2, font=font)
    warning = run_extractor(build_scanned_pdf("Typed cover.", image)).warning
    assert (
        warning == "Page 2 needs text recognition (OCR), but not all of it was recognized as eng."
    )


def test_recognized_text_is_limited(tesseract):
    assert "limit is 30 characters" in get_extraction_error(MIXED_PDF, max_characters=30)


def test_missing_language_is_a_configuration_error(tesseract):
    with pytest.raises(BadConfig, match=r"files\.ocr_languages has 'klingon'"):
        extract_content(MIXED_PDF, ocr_languages=["eng", "klingon"])
