"""Parses SRT, WebVTT and SBV subtitles.

webvtt-py parses all three, since they differ only in what `_convert_to_webvtt` rewrites. A player
skips a cue whose time is malformed; here its text is kept, at the end of the previous cue.

pysubs2 is not used: it omits a cue whose time has no fraction, and reads WebVTT's ids and notes as
speech.
"""

import re
from bisect import bisect
from itertools import pairwise
from typing import NamedTuple

from sightline.content.passages import UnreadableContent
from sightline.content.subtitles.cue import CLOCK_TIME, Cue, parse_clock_time

# A timing line has two times, of which one may be malformed or missing. A cue number may precede.
_TIME = rf"{CLOCK_TIME}(?![\w:.,])|(?=[-\d?]|\S{{1,3}}:\d)[^\s>]{{1,16}}?(?=$|\s|-->)|"
_ARROW_TIMING = re.compile(rf"(?:\d++\s++)??({_TIME})\s*+([-–—=]++ ?>|→)\s*+({_TIME})(.*)")
# YouTube's SBV format, which is also saved as .srt, has a comma instead of the arrow.
_ARROWLESS_TIMING = re.compile(rf"({CLOCK_TIME})(?:,|\s++(?:[-–—]++\s++)?)({CLOCK_TIME})")
_PRECISE_TIME = re.compile(r"(?:\d++\D++){2}\d")  # with hours or a fraction
_CUE_SETTINGS = re.compile(r"\s++(?![^:]*+:\s|.*-->)[A-Za-z]\w*+:")  # such as align:start
# A cue's sequence number, or its id in a Teams transcript.
_CUE_ID = re.compile(r"\d++|[0-9a-f-]{36}(?:/\d++)?(?:-\d++)?")
_METADATA_BLOCK = re.compile(r"(?:STYLE|REGION)$|WEBVTT\b")
_NOTE = re.compile(r"NOTE(?:\s|$)")
_HEADER = ["WEBVTT", ""]
# The times are parsed here, so the library gets the same for each cue.
_PLACEHOLDER_TIMING = "00:00.000 --> 00:00.000"
_MAX_PREAMBLE_LINES = 10


class _Timing(NamedTuple):
    start: float | None
    end: float | None
    text: str = ""  # of the cue, if it starts on the same line


def parse_srt_or_webvtt(content: str) -> list[Cue]:
    """Return the cues of `content`. Text before the first timing line is a cue at time 0."""
    import webvtt

    source_lines = content.split("\n")
    is_webvtt = _has_webvtt_signature(content)
    timings = _find_timings(source_lines, is_webvtt)
    timing_indexes = list(timings)
    lines = _convert_to_webvtt(source_lines, timing_indexes, is_webvtt)
    parsed = webvtt.from_string("\n".join(_HEADER + lines))
    cues = [Cue(0, 0, [])]
    for timing, caption in zip(timings.values(), parsed.captions, strict=True):
        start = cues[-1].end if timing.start is None else timing.start
        cues.append(Cue(start, timing.end or start, [timing.text, *caption.lines]))
    for (caption, next_caption), cue in zip(pairwise(parsed.captions), cues[1:], strict=False):
        if next_caption.identifier and not (caption.identifier or caption.lines):
            cue.lines.append(next_caption.identifier)  # The cue's text was parsed as the next id.
    for skipped in parsed.parse_issues:
        if not _METADATA_BLOCK.match(skipped.lines[0]):  # A blank line separated it from its cue.
            line_index = skipped.line - len(_HEADER) - 1
            cues[bisect(timing_indexes, line_index)].lines.extend(skipped.lines)
    if not timings and (cues[0].lines or not is_webvtt):
        raise UnreadableContent(
            "The captions are not SRT, WebVTT, SBV, SSA or TTML: no line has a cue's start and "
            "end, such as 00:01:02.500 --> 00:01:04.000."
        )
    return cues


def has_timed_start(text: str) -> bool:
    """Return whether `text` starts with the WebVTT signature, or soon has a timing line."""
    lines = [*filter(None, map(str.strip, text.split("\n")))][:_MAX_PREAMBLE_LINES]
    return _has_webvtt_signature(text) or any(map(_parse_timing, lines))


def _has_webvtt_signature(text: str) -> bool:
    return text.lstrip()[:6].upper() == "WEBVTT"


def _find_timings(lines: list[str], is_webvtt: bool) -> dict[int, _Timing]:
    """Return the timing lines by index. A WebVTT note may contain anything but an arrow."""
    timings = {}
    is_in_note, previous_line = False, ""
    for index, line in enumerate(map(str.strip, lines)):
        if not previous_line:
            is_in_note = is_webvtt and bool(_NOTE.match(line))
        if not (is_in_note and "-->" not in line) and (timing := _parse_timing(line)):
            timings[index], is_in_note = timing, False
        previous_line = line
    return timings


def _parse_timing(line: str) -> _Timing | None:
    """Return the times of `line`, or None if it is text, such as `10:30 -> lunch`."""
    if match := _ARROW_TIMING.fullmatch(line):
        start, arrow, end, remainder = match.groups()
    elif match := _ARROWLESS_TIMING.fullmatch(line):
        start, arrow, end, remainder = match[1], "", match[2], ""
    else:
        return None
    text = "" if _CUE_SETTINGS.match(remainder) else remainder
    timing = _Timing(parse_clock_time(start), parse_clock_time(end), text)
    precise_count = sum(bool(_PRECISE_TIME.search(time)) for time in (start, end))
    if arrow == "-->":
        is_timing = precise_count > 0 or not (text or None in timing)
    else:
        is_timing = precise_count == 2
    return timing if is_timing else None


def _convert_to_webvtt(
    source_lines: list[str], timing_indexes: list[int], is_webvtt: bool
) -> list[str]:
    """Rewrite `source_lines` as valid WebVTT, keeping every line at its index."""
    lines = _remove_cue_ids([line.strip() for line in source_lines], timing_indexes)
    if is_webvtt:
        lines[next(index for index, line in enumerate(lines) if line)] = "WEBVTT"
        # A whitespace-only line is usually a separator, but YouTube starts a cue's text with one.
        cue_text_indexes = [
            index + 1 for index in timing_indexes if "".join(source_lines[index + 1 : index + 2])
        ]
    else:
        # SRT has no ids or notes, so everything after a timing line is cue text.
        cue_text_indexes = list(range(min(timing_indexes, default=len(lines)), len(lines)))
    for index in cue_text_indexes:
        lines[index] = lines[index] or " "
    lines = [line.replace("-->", "--&gt;") for line in lines]
    for index in timing_indexes:
        lines[index] = _PLACEHOLDER_TIMING
    return lines


def _remove_cue_ids(lines: list[str], timing_indexes: list[int]) -> list[str]:
    """Blank out cue ids. After a missing blank line, one would become text of the previous cue."""
    cleaned_lines = lines.copy()
    has_cue_ids = False
    for timing_index in timing_indexes:
        id_index = timing_index - 1
        while id_index > 0 and not lines[id_index]:
            id_index -= 1
        if id_index >= 0 and _CUE_ID.fullmatch(lines[id_index]):
            has_cue_ids = has_cue_ids or timing_index == timing_indexes[0]
            blank_before, blank_after = (
                not id_index or not lines[id_index - 1],
                id_index < timing_index - 1,
            )
            if has_cue_ids if blank_before == blank_after else blank_before:
                cleaned_lines[id_index] = ""
    return cleaned_lines
