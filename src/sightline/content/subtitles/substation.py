"""Parses SubStation Alpha subtitles, SSA and ASS, with pysubs2."""

import re

from sightline.content.passages import UnreadableContent
from sightline.content.subtitles.cue import Cue

_EVENT_FIELD_COUNT = 10
_EVENT_FORMAT = re.compile(r"^[ \t]*+Format:(?=.*\bStart\b).*", re.MULTILINE)
_DIALOGUE = re.compile(r"^[ \t]*+Dialogue:.*", re.MULTILINE)
# From {\p1} to {\p0}, the text is the commands of a vector drawing.
_DRAWING = re.compile(r"\{(?=[^{}]*?\\p[1-9])[^{}]*+\}(?:[^{]|\{(?![^{}]*?\\p0))*+")


def parse_substation(content: str) -> list[Cue]:
    """Return a cue for each dialogue line. One with a malformed time follows the previous cue."""
    from pysubs2 import SSAEvent, SSAFile

    event_format = _EVENT_FORMAT.search(content)
    if event_format and event_format[0].count(",") + 1 != _EVENT_FIELD_COUNT:
        raise UnreadableContent(
            f"The Format line of [Events] must have the {_EVENT_FIELD_COUNT} standard fields."
        )
    # Typesetting repeats a line on several layers, so equal events are read once.
    cues: dict[tuple[int, str], Cue] = {}
    event = SSAEvent(end=0)
    # Each line is parsed alone, because pysubs2 stops at a file's first malformed time or style.
    for line in _DIALOGUE.findall(content):
        try:
            [event] = SSAFile.from_string(line, "ssa")
        except ValueError:
            text = line.split(",", _EVENT_FIELD_COUNT - 1)[-1]
            event = SSAEvent(event.end, event.end, text)
        # pysubs2 takes quadratic time on unclosed braces.
        closed_text, brace, remainder = _DRAWING.sub("", event.text).rpartition("}")
        event.text = closed_text + brace + remainder.replace("{", " ")
        start, end = (max(0, milliseconds) / 1000 for milliseconds in (event.start, event.end))
        cues.setdefault((event.start, event.plaintext), Cue(start, end, [event.plaintext]))
    return list(cues.values())
