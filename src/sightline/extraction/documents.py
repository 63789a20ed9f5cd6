"""Detects a document's type from its magic bytes, since a column has no file name."""

from typing import IO

from sightline.content.passages import UnreadableContent
from sightline.errors import require_extra
from sightline.extraction.blocks import DocumentText, normalize_blocks

_COMPOUND_FILE = bytes.fromhex("d0cf11e0a1b11ae1")
_ENCRYPTED_STREAM = "EncryptedPackage".encode("utf-16-le")


def read_document(file: IO[bytes], max_characters: int, memory_megabytes: int) -> DocumentText:
    """Return the text of `file`, without OCR. A sandbox task."""
    text = _parse_file(file, max_characters, memory_megabytes)
    if text is None:
        raise UnreadableContent(
            "The file is not in a supported format: PDF, Word, PowerPoint, Excel, OpenDocument, "
            "EPUB or subtitles."
        )
    return text._replace(blocks=normalize_blocks(text.blocks, max_characters))


def _parse_file(file: IO[bytes], max_characters: int, memory_megabytes: int) -> DocumentText | None:
    """Return the text of `file`, or None if its format is not supported."""
    header = file.read(1024)
    file.seek(0)
    if header.startswith(b"PK\3\4"):
        with require_extra("files"):
            from sightline.extraction.office.reader import read_office_file
        return read_office_file(file, memory_megabytes)
    if header.startswith(_COMPOUND_FILE):
        if _ENCRYPTED_STREAM in file.read():
            raise UnreadableContent("The file is encrypted. Save it without a password.")
        raise UnreadableContent(
            "The file is in an old Office format such as .doc. Save it as .docx, .pptx or .xlsx."
        )
    if b"%PDF-" in header:
        with require_extra("files"):
            from sightline.extraction.pdf.reader import read_pdf
        return read_pdf(file, max_characters)
    from sightline.extraction.subtitles import read_subtitles

    return read_subtitles(file)
