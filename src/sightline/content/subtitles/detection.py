"""Selects a subtitle parser by the content, since a column has no file name."""

import re

from sightline.content.subtitles.cue import Cue
from sightline.content.subtitles.srt_and_webvtt import has_timed_start, parse_srt_or_webvtt
from sightline.content.subtitles.substation import parse_substation
from sightline.content.subtitles.ttml import parse_ttml

_HEADER_CHARACTERS = 4096
_TTML_ROOT = re.compile(r"\s*+(?:<[?!][^>]*+>[^<]*+)*+<(?:\w++:)?tt[\s>]")
_SUBSTATION_SECTION = re.compile(r"^[ \t]*+\[(?:Script Info|Events)]", re.IGNORECASE | re.MULTILINE)


def parse_cues(content: str) -> list[Cue]:
    """Return the cues of `content` by start time. Its line endings must be line feeds."""
    if _TTML_ROOT.match(content):
        cues = parse_ttml(content)
    elif _is_substation(content):
        cues = parse_substation(content)
    else:
        cues = parse_srt_or_webvtt(content)
    return sorted(cues, key=lambda cue: cue.start)


def is_subtitles(text: str) -> bool:
    """Return whether `text` starts as a subtitle file does."""
    header = "\n".join(text[:_HEADER_CHARACTERS].splitlines())
    return bool(_TTML_ROOT.match(header)) or _is_substation(header) or has_timed_start(header)


def _is_substation(content: str) -> bool:
    section = _SUBSTATION_SECTION.search(content, 0, _HEADER_CHARACTERS)
    return bool(section and not has_timed_start(content[: section.start()]))
