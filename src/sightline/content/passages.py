"""The format-independent representation of long content: a list of paragraphs or cues."""

import re
from typing import NamedTuple

# Postgres stores neither NUL nor a lone surrogate, and the parsers reject the latter.
_INVALID_CHARACTER = re.compile("[\0\ud800-\udfff]")


class Passage(NamedTuple):
    """A block of written text or a segment of speech, as non-empty plain text."""

    text: str
    headings: tuple[str, ...] = ()  # the enclosing headings, outermost first
    is_heading: bool = False  # if so, `text` is the last of `headings`
    page: int | None = None  # starting at 1
    start: float | None = None  # in seconds
    end: float | None = None


class UnreadableContent(Exception):
    """A permanent rejection of content. The message is for its author, and never quotes it."""


def replace_invalid_characters(text: str) -> str:
    return _INVALID_CHARACTER.sub("\ufffd", text)
