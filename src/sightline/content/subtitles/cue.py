"""The format-independent representation of a cue, and a lenient parser of clock times."""

import re
from typing import NamedTuple

# Machine translation adds spaces and full-width punctuation.
CLOCK_TIME = r"-?(?:\d{1,3}[:：] ?)?\d{1,3}[:：] ?\d{1,2}(?:(?:[.,，] ?|:)\d{1,9})?"

_CLOCK_TIME = re.compile(CLOCK_TIME)
_NUMBER = re.compile(r"\d+")
_DECIMAL_SEPARATOR = re.compile(r"[.,，]")


class Cue(NamedTuple):
    start: float
    end: float
    lines: list[str]  # with the tags and entities of WebVTT


def parse_clock_time(text: str) -> float | None:
    """Return the seconds of `text`, or None if it is not a `CLOCK_TIME`. A negative time is 0."""
    if not _CLOCK_TIME.fullmatch(text):
        return None
    if text.startswith("-"):
        return 0
    numbers = _NUMBER.findall(text)
    fraction = numbers.pop() if len(numbers) == 4 or _DECIMAL_SEPARATOR.search(text) else "0"
    seconds = sum(int(number) * 60**power for power, number in enumerate(reversed(numbers)))
    return round(float(f"{seconds}.{fraction}"), 3)
