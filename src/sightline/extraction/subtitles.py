"""Reads an uploaded subtitle file, as inline captions are read."""

from typing import IO

from sightline.content.decoding import detect_encoding, is_uncertain
from sightline.content.passages import UnreadableContent
from sightline.content.subtitles.detection import is_subtitles
from sightline.extraction.blocks import Block, DocumentText


def read_subtitles(file: IO[bytes]) -> DocumentText | None:
    """Return a timed block for each cue of `file`, or None if it is not a subtitle file."""
    try:
        encoding = detect_encoding(data := file.read())
    except UnreadableContent:
        return None
    text = data.decode(encoding, errors="replace")
    if not is_subtitles(text.lstrip("\ufeff")):
        return None
    from sightline.content.formats import parse_content

    passages = parse_content(text, "captions")
    blocks = [Block(passage.text, start=passage.start, end=passage.end) for passage in passages]
    warning = f"The encoding was guessed as {encoding}, from few letters. Save the file as UTF-8."
    return DocumentText(blocks, warning=warning if is_uncertain(text, encoding) else None)
