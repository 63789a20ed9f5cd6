"""Run the extractor without a database."""

import io
import threading

import pytest

from sightline.config.files import Files
from sightline.content.passages import UnreadableContent
from sightline.extraction.blocks import to_passages
from sightline.extraction.documents import read_document
from sightline.extraction.extractor import Extractor
from tests.support.audio import WHISPER_TINY


def read_passages(content):
    """Parse `content` in this process, which is faster than the sandbox and has no OCR."""
    return list(to_passages(read_document(io.BytesIO(content), 10**6, 100).blocks))


def read_texts(content):
    return [passage.text for passage in read_passages(content)]


def extract_content(*args, **options):
    """Return the passages of `run_extractor`, which must have read everything."""
    passages, warning = run_extractor(*args, **options)
    assert warning is None
    return passages


def run_extractor(content, kind="file", stop=None, max_characters=1_000_000, **settings):
    """Return the `Extraction` of `content`. `settings` are the fields of `Files`."""
    settings.setdefault("transcription", {"model": WHISPER_TINY, "language": "en"})
    extractor = Extractor(Files(**settings))
    return extractor.extract(content, kind, stop or threading.Event(), max_characters)


def get_extraction_error(content, kind="file", **options):
    """Return the message of the `UnreadableContent` error that extracting `content` must raise."""
    with pytest.raises(UnreadableContent) as raised:
        extract_content(content, kind, **options)
    return str(raised.value)
