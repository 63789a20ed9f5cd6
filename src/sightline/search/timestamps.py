"""Converts dates and times to and from microseconds since 1970."""

import re
from calendar import monthrange
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import cache
from typing import NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from sightline.errors import BadRequest, quote_value

MICROSECONDS_PER_DAY = 86_400_000_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NAIVE_EPOCH = _EPOCH.replace(tzinfo=None)
_MICROSECOND = timedelta(microseconds=1)
_MIN_TIMESTAMP = (datetime.min.replace(tzinfo=UTC) - _EPOCH) // _MICROSECOND
_MAX_TIMESTAMP = (datetime.max.replace(tzinfo=UTC) - _EPOCH) // _MICROSECOND
_PARTIAL_DATE = re.compile(r"(\d{4})(?:[-/](\d\d?)(?:[-/](\d\d?))?)?")
_list_time_zones = cache(available_timezones)

DateArgument = datetime | date | str


class Period(NamedTuple):
    """The timestamps from `start`, inclusive, to `end`, exclusive."""

    start: int
    end: int


def parse_time_zone(name: object) -> tzinfo:
    """Return the time zone with the IANA `name`, or UTC for None. Raise `BadRequest` if unknown."""
    if name is None:
        return UTC
    # `ZoneInfo` would look any other name up as a path, and then import its parts as modules.
    if str(name) not in _list_time_zones():
        hint = "Write an IANA name, such as Europe/Berlin."
        raise BadRequest(f"unknown timeZone {quote_value(name)}.", hint)
    return ZoneInfo(str(name))


def parse_date_argument(name: str, value: DateArgument, time_zone: tzinfo = UTC) -> int:
    """Return `value` as a timestamp, or raise a `BadRequest` that names the parameter `name`.

    A value with no zone is in `time_zone`.
    """
    if isinstance(value, date) and not isinstance(value, datetime):
        value = datetime.combine(value, time())
    try:
        parsed = value if isinstance(value, datetime) else datetime.fromisoformat(value.strip())
    except (ValueError, AttributeError):
        hint = "Write 2026-07-16 or 2026-07-16T09:30:00Z. In a URL, '+' is written %2B."
        raise BadRequest(f"{name} is not a date: {quote_value(value)}.", hint) from None
    return _to_timestamp(parsed, time_zone)


def parse_period(text: str, time_zone: tzinfo = UTC) -> Period | None:
    """Return the year, month, day or microsecond that `text` names in `time_zone`, or None."""
    with suppress(ValueError):
        first_date, last_date = _parse_date_range(text)
        first_day, last_day = ((day - _EPOCH.date()).days for day in (first_date, last_date))
        return Period(_get_day_start(first_day, time_zone), _get_day_start(last_day + 1, time_zone))
    with suppress(ValueError):
        timestamp = _to_timestamp(datetime.fromisoformat(text), time_zone)
        return Period(timestamp, timestamp + 1)
    return None


def round_up_to_date(timestamp: int, time_zone: tzinfo) -> int:
    """Return midnight UTC of the first date that starts at or after `timestamp` in `time_zone`.

    A date column is indexed as midnight UTC, so this converts a bound for such a column.
    """
    day = timestamp // MICROSECONDS_PER_DAY - 1
    while _get_day_start(day, time_zone) < timestamp:
        day += 1
    return day * MICROSECONDS_PER_DAY


def to_datetime(microseconds: int | None) -> datetime | None:
    """Return the UTC datetime, or None if `microseconds` is None or out of range."""
    try:
        return None if microseconds is None else _EPOCH + _MICROSECOND * microseconds
    except OverflowError:
        return None


def to_naive_datetime(timestamp: int) -> datetime:
    """Return `timestamp` as a UTC datetime with no zone, clamped to the years 1 to 9999."""
    return _NAIVE_EPOCH + _MICROSECOND * min(max(timestamp, _MIN_TIMESTAMP), _MAX_TIMESTAMP)


def _to_timestamp(value: datetime, time_zone: tzinfo) -> int:
    aware = value if value.tzinfo else value.replace(tzinfo=time_zone)
    return (aware - _EPOCH) // _MICROSECOND


def _get_day_start(day: int, time_zone: tzinfo) -> int:
    """Return the timestamp at which `day`, counted from 1970, starts in `time_zone`."""
    midnight = day * MICROSECONDS_PER_DAY
    offset = time_zone.utcoffset(to_naive_datetime(midnight)) or timedelta()
    return midnight - offset // _MICROSECOND


def _parse_date_range(text: str) -> tuple[date, date]:
    """Return the first and last date of the year, month or day `text`, or raise `ValueError`."""
    if not (match := _PARTIAL_DATE.fullmatch(text)):
        return date.fromisoformat(text), date.fromisoformat(text)
    first = date(*map(int, match.groups(default="1")))
    if match[3]:
        return first, first
    last_month = first.month if match[2] else 12
    return first, date(first.year, last_month, monthrange(first.year, last_month)[1])
