"""Timed passages, and JSON transcripts: `{"start", "end", "text"}` objects in a list."""

from typing import Annotated

import regex
from pydantic import BaseModel, FailFast, Field, TypeAdapter, ValidationError
from pydantic_core import from_json

from sightline.content.passages import Passage, UnreadableContent

_MAX_HOURS = 1000

# Includes their punctuation and full-width forms. Korean is written with spaces.
_CHINESE_OR_JAPANESE = r"[\p{Han}\p{Hiragana}\p{Katakana}\u3001-\u30ff\uff01-\uff9f]"
_CJK_LINE_BREAK = regex.compile(rf"\n(?<={_CHINESE_OR_JAPANESE}\n)(?={_CHINESE_OR_JAPANESE})")


def build_timed_passage(text: str, start: float, end: float) -> Passage:
    """Return the non-blank `text` as a one-line passage. `end` is raised to at least `start`."""
    lines = [" ".join(words) for line in text.splitlines() if (words := line.split())]
    text = "\n".join(lines)
    if len(lines) > 1 and not text.isascii():
        text = _CJK_LINE_BREAK.sub("", text)
    return Passage(text.replace("\n", " "), start=start, end=max(start, end))


_Seconds = Annotated[float, Field(ge=0, lt=_MAX_HOURS * 3600, allow_inf_nan=False, strict=True)]


class _Segment(BaseModel):
    start: _Seconds
    end: _Seconds
    text: str


_SEGMENTS: TypeAdapter[list[_Segment]] = TypeAdapter(Annotated[list[_Segment], FailFast()])
_REQUIRED_KEYS = 'with "start", "end" and "text"'


def parse_segments(content: str) -> list[Passage]:
    """Return the passages of a JSON list of segments, at the top level or under "segments"."""
    try:
        parsed = from_json(content)
    except ValueError as error:  # It has the cause and position, but no content.
        raise UnreadableContent(f"The segments cannot be read as JSON: {error}.") from None
    if isinstance(parsed, dict):
        parsed = parsed.get("segments")
    try:
        segments = _SEGMENTS.validate_python(parsed)
    except ValidationError as error:
        raise UnreadableContent(_describe_validation_error(error)) from None
    return [
        build_timed_passage(segment.text.replace("\0", "\ufffd"), segment.start, segment.end)
        for segment in sorted(segments, key=lambda segment: segment.start)
        if segment.text.strip()
    ]


def _describe_validation_error(error: ValidationError) -> str:
    """Return a message that names the first invalid segment and key, without quoting values."""
    first_error = error.errors()[0]
    if not first_error["loc"]:
        return (
            f'The segments must be a list of objects {_REQUIRED_KEYS}, alone or under "segments".'
        )
    index, *key = first_error["loc"]
    label = f"Segment {int(index) + 1}"
    if not key:
        return f"{label} must be an object {_REQUIRED_KEYS}."
    if first_error["type"] == "missing":
        return f'{label} has no "{key[0]}".'
    if key == ["text"]:
        return f'{label}: "text" must be a string.'
    return f'{label}: "{key[0]}" must be a number of seconds, from 0 to under {_MAX_HOURS} hours.'
