"""Parses subtitles into passages: each line once, with a name at speaker changes.

`<v Ana>open the billing` and `<v Ana>settings page` become `Ana: open the billing` and `settings
page`, so that a phrase can span two cues.
"""

import html
import re
from itertools import pairwise
from typing import NamedTuple

from sightline.content.passages import Passage
from sightline.content.subtitles.cue import Cue
from sightline.content.subtitles.detection import parse_cues
from sightline.content.transcripts import build_timed_passage

# Only the tags of these formats: <pad> or <s> in a transcript is a spoken word.
_TAG = re.compile(
    r"""<rt>[^<]*+
      | </?(?:[biucv]|ruby|rt)(?:\.[^\s<>]*+)?\s*+> | </?(?:font|lang|span)(?:[\s.][^<>]*+)?>
      | <\d++:[\d:.,]++> | \{\\[a-z0-9][^{}\n]*+\} | \{/?[biu]\}""",
    re.VERBOSE | re.IGNORECASE,
)
_LINE_BREAK = re.compile(r"<br ?/?>", re.IGNORECASE)
_VOICE = re.compile(r"<v(?:\.[^\s<>]*+)?\s([^<>]*+)>")
_ENTITY = re.compile(r"&#?\w{1,32};")
_NAME_PREFIX = re.compile(r"([^:：]{1,80}+)(?:: |： ?)(?=.)")
_MAX_ROLLING_LINES = 4
# Too short for any speech. YouTube shows a completed line for 0.01 seconds.
_INSTANT_SECONDS = 0.05


class _Line(NamedTuple):
    voice: str
    text: str


class _Caption(NamedTuple):
    start: float
    end: float
    lines: list[_Line]


def parse_captions(content: str) -> list[Passage]:
    """Return a timed passage for each cue of `content` that has new text."""
    captions = _deduplicate_rolling_lines(
        [caption for caption in map(_to_caption, parse_cues(content)) if caption.lines]
    )
    speaker_names = _find_speaker_prefixes(captions)
    passages = []
    speaker = ""
    for start, end, lines in captions:
        line_texts = []
        for voice, text in lines:
            if voice:
                text = text if voice == speaker else f"{voice}: {text}"
                speaker = voice
            elif (
                speaker_names
                and (prefix := _NAME_PREFIX.match(text))
                and prefix[1] in speaker_names
            ):
                text = text[prefix.end() :] if prefix[1] == speaker else text
                speaker = prefix[1]
            line_texts.append(text)
        passages.append(build_timed_passage("\n".join(line_texts), start, end))
    return passages


def _find_speaker_prefixes(captions: list[_Caption]) -> set[str]:
    """Return the "Name:" prefixes if most cues have one, as Zoom's do. Otherwise they are text."""
    prefixes = (_NAME_PREFIX.match(caption.lines[0].text) for caption in captions)
    speaker_names = [prefix[1] for prefix in prefixes if prefix]
    return set(speaker_names) if 2 * len(speaker_names) > len(captions) else set()


def _to_caption(cue: Cue) -> _Caption:
    """Convert `cue` to plain-text lines, each with the speaker from its voice tag."""
    parts = ["", *_VOICE.split(_LINE_BREAK.sub("\n", "\n".join(cue.lines)))]
    lines = []
    for voice, speech in zip(parts[::2], parts[1::2], strict=True):
        name = " ".join(_strip_tags(voice).split())
        for words in map(str.split, _strip_tags(speech).split("\n")):
            if words:
                lines.append(_Line(name, " ".join(words)))
    return _Caption(cue.start, cue.end, lines)


def _strip_tags(text: str) -> str:
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), _TAG.sub("", text))


def _deduplicate_rolling_lines(captions: list[_Caption]) -> list[_Caption]:
    """Drop the lines that roll-up `captions` repeat. An isolated repeat is speech, and is kept."""
    repeat_counts = [
        _count_repeated_lines(previous, caption) for previous, caption in pairwise(captions)
    ]
    repeating_captions = [
        caption for caption, count in zip(captions[1:], repeat_counts, strict=True) if count
    ]
    if not any(map(_is_instant, repeating_captions)) and len(repeating_captions) < max(
        2, len(repeat_counts) / 2
    ):
        return captions
    return [
        _Caption(start, end, lines[count:])
        for (start, end, lines), count in zip(captions, [0, *repeat_counts], strict=True)
        if count < len(lines)
    ]


def _count_repeated_lines(previous: _Caption, caption: _Caption) -> int:
    """Return how many leading lines of `caption` are the trailing lines of `previous`."""
    has_scrolled = (
        len(caption.lines) < len(previous.lines)
        and caption.start - previous.end <= _INSTANT_SECONDS
    )
    may_add_nothing = has_scrolled or _is_instant(caption)
    max_count = len(caption.lines) if may_add_nothing else len(caption.lines) - 1
    for count in range(min(max_count, _MAX_ROLLING_LINES), 0, -1):
        if previous.lines[-count:] == caption.lines[:count]:
            return count
    return 0


def _is_instant(caption: _Caption) -> bool:
    return 0 < caption.end - caption.start <= _INSTANT_SECONDS
