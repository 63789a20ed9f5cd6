"""Runs OCR on the pages of a PDF that need it, and describes those that remain unread."""

import os
import shutil
import threading
from pathlib import Path
from typing import IO

from sightline.config.files import Files
from sightline.content.passages import UnreadableContent
from sightline.extraction.blocks import Block, RecognizedText, describe_pages
from sightline.extraction.sandbox import TaskDeadline, run_task


def read_scanned_pages(
    file: IO[bytes],
    page_numbers: list[int],
    settings: Files,
    stop: threading.Event,
    max_characters: int,
) -> tuple[list[Block], list[str]]:
    """Return the blocks recognized on `page_numbers`, and a warning for each cause of a gap."""
    if not settings.ocr_languages:
        return [], _describe_gap(page_numbers, "OCR is turned off in files.ocr_languages")
    if not (tesseract := shutil.which("tesseract")):
        return [], _describe_gap(page_numbers, "Tesseract is not installed")
    failure = UnreadableContent("rendering exceeded the limit on time or memory")
    # Tesseract's threads wait by spinning, which is slower on a busy machine.
    variables = {"OMP_THREAD_LIMIT": "1"}
    if data_directory := os.environ.get("TESSDATA_PREFIX"):
        variables["TESSDATA_PREFIX"] = data_directory
    try:
        value = run_task(
            "pdf.ocr:recognize_pages",
            {
                "tesseract": str(Path(tesseract).absolute()),
                "page_numbers": page_numbers,
                "languages": settings.ocr_languages,
                "timeout": settings.ocr_seconds,
                "max_characters": max_characters,
            },
            files=[file],
            variables=variables,
            # The task enforces ocr_seconds itself, except while it renders a page.
            deadline=TaskDeadline(stop, settings.ocr_seconds + settings.file_seconds, failure),
            memory_megabytes=settings.file_memory_megabytes,
            crash_error=failure,
        )
    except UnreadableContent as error:
        return [], _describe_gap(page_numbers, str(error).rstrip("."))
    result = RecognizedText(*value)
    languages = ", ".join(settings.ocr_languages)
    return [Block(*block) for block in result.blocks], [
        *_describe_gap(result.failed_pages, f"not all of it was recognized as {languages}"),
        *_describe_gap(result.timed_out_pages, f"the limit is {settings.ocr_seconds:g} seconds"),
    ]


def _describe_gap(page_numbers: list[int], cause: str) -> list[str]:
    """Return a warning that names `page_numbers` and `cause`, or none if there are no pages."""
    subject = describe_pages(page_numbers, "needs", "need")
    return [f"{subject} text recognition (OCR), but {cause}."] if page_numbers else []
