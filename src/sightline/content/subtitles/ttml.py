"""Parses TTML subtitles, with its profiles DFXP, IMSC, EBU-TT and iTT, from lxml's tree.

pysubs2 is not used: it rejects frames, ticks and `dur`, and omits the cues of a nested `div`.
"""

import re
from collections.abc import Iterator
from html import escape
from html.entities import html5
from typing import Any

from sightline.content.passages import UnreadableContent
from sightline.content.subtitles.cue import Cue, parse_clock_time

_NUMBER = r"\d{1,18}(?:\.\d{1,18})?"
_OFFSET_TIME = re.compile(rf"({_NUMBER})(h|m|s|ms|f|t)?")
_FRAME_TIME = re.compile(rf"(\d++:\d++:\d++)[:;]({_NUMBER})")
_AMPERSAND = re.compile(r"<!\[CDATA\[.*?(?:]]>|\Z)|&(#?\w{1,32};)?", re.DOTALL)
_UNIT_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}
_NON_TEXT_ELEMENTS = ("metadata", "image", "audio", "data", "desc", "title")


def parse_ttml(content: str) -> list[Cue]:
    """Return a cue for each `p`. One with a malformed time follows the previous cue."""
    from lxml import etree

    # Neither a DTD nor an entity is loaded.
    parser = etree.XMLParser(
        encoding="utf-8", resolve_entities=False, remove_comments=True, remove_pis=True
    )
    try:
        root = etree.fromstring(_AMPERSAND.sub(_fix_ampersand, content.lstrip()).encode(), parser)
    except etree.XMLSyntaxError as error:  # Its message can quote the content.
        line_number = error.lineno + content[: -len(content.lstrip())].count("\n")
        raise UnreadableContent(f"The TTML is not well-formed XML at line {line_number}.") from None
    timeline = _Timeline(root)
    for body in root.iterchildren("{*}body"):
        timeline.add_element(body, 0, None)
    return timeline.cues


def _fix_ampersand(match: re.Match[str]) -> str:
    """Escape a bare ampersand, and replace an HTML entity, which XML does not define."""
    if match[0].startswith("<") or (name := match[1] or "").startswith("#"):
        return match[0]
    return escape(html5.get(name) or match[0])


class _Timeline:
    """Collects the cues of the document `root`, with their absolute times."""

    def __init__(self, root: Any) -> None:
        frame_rate = _parse_rate(_get_attribute(root, "frameRate"))
        numerator, _, denominator = _get_attribute(root, "frameRateMultiplier").partition(" ")
        multiplier = (_parse_rate(numerator) or 1) / (_parse_rate(denominator) or 1)
        frame_seconds = 1 / ((frame_rate or 30) * multiplier)
        tick_rate = _parse_rate(_get_attribute(root, "tickRate"))
        tick_seconds = 1 / tick_rate if tick_rate else frame_seconds if frame_rate else 1
        self._unit_seconds = _UNIT_SECONDS | {"f": frame_seconds, "t": tick_seconds}
        self.cues: list[Cue] = []

    def add_element(self, element: Any, origin: float, parent_end: float | None) -> float:
        """Add the cues of `element`, whose times count from `origin`, and return its end."""
        start, end = self._resolve_interval(element, origin)
        end = parent_end if end is None else end
        if _get_local_name(element.tag) == "p":
            if "begin" not in element.attrib:  # Word-timed subtitles time only the spans.
                spans = [s for s in element.iterchildren("{*}span") if "begin" in s.attrib]
                intervals = [self._resolve_interval(span, start) for span in spans]
                start, end = (intervals[0][0], intervals[-1][1]) if spans else (start, end)
            self.cues.append(Cue(start, end or start, ["".join(_iter_text(element))]))
            return end or start
        is_sequence, child_end = element.get("timeContainer") == "seq", start
        for child in element.iterchildren("{*}div", "{*}p"):
            child_end = self.add_element(child, child_end if is_sequence else start, end)
        return end or child_end

    def _resolve_interval(self, element: Any, origin: float) -> tuple[float, float | None]:
        begin = self._parse_time(element.get("begin", "0s"))
        if begin is not None:
            start = round(origin + begin, 3)
        else:
            start = self.cues[-1].end if self.cues else origin
        for name, base in (("end", origin), ("dur", start)):
            if (seconds := self._parse_time(element.get(name, ""))) is not None:
                return start, round(base + seconds, 3)
        return start, None

    def _parse_time(self, expression: str) -> float | None:
        expression = expression.strip()
        if offset := _OFFSET_TIME.fullmatch(expression):
            return float(offset[1]) * self._unit_seconds[offset[2] or "s"]
        if not (timecode := _FRAME_TIME.fullmatch(expression)):
            return parse_clock_time(expression)
        seconds = parse_clock_time(timecode[1])
        return None if seconds is None else seconds + float(timecode[2]) * self._unit_seconds["f"]


def _iter_text(element: Any) -> Iterator[str]:
    """Yield the escaped text of `element`, with a line feed only for a `br`."""
    yield escape(element.text or "").replace("\n", " ")
    for child in element:
        name = _get_local_name(child.tag)
        is_annotation = _get_attribute(child, "ruby") in ("text", "textContainer", "delimiter")
        if name == "br":
            yield "\n"
        elif name not in _NON_TEXT_ELEMENTS and not is_annotation:
            yield from _iter_text(child)
        yield escape(child.tail or "").replace("\n", " ")


def _get_attribute(element: Any, local_name: str) -> str:
    """Return an attribute of `element` in any namespace, since drafts of TTML had others, or ""."""
    # `element.items()` takes quadratic time in the number of attributes.
    names = (name for name in element.attrib if _get_local_name(name) == local_name)
    return next(map(element.get, names), "")


def _get_local_name(name: str) -> str:
    return name.rpartition("}")[2]


def _parse_rate(text: str) -> float:
    """Return the number in `text`, or 0 if it has none."""
    return float(text) if re.fullmatch(_NUMBER, text.strip()) else 0
