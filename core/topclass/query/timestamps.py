"""Parses dates and timestamps, in ISO 8601 and as tables spell them, into instants.

An instant is a count of microseconds since the Unix epoch. Text without a UTC offset is in UTC, and a date
without a time is its midnight. Text such as 01/02/2024 has several readings, all of which are returned.
"""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

_NAIVE_EPOCH = datetime(1970, 1, 1)
_UTC_EPOCH = _NAIVE_EPOCH.replace(tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_MAX_LENGTH = 64
_CENTURY_PIVOT = 69  # as in POSIX, two-digit years run from 1969 to 2068
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    name[:length]: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for length in (3, 4, len(name))
}
_TIME_SUFFIX = r"""
    (?:(?:T|,?\s+)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?
    \s*(?P<meridiem>[AP]M)?\s*(?:Z|UTC|GMT)?\s*(?P<offset>[+-]\d\d(?::?\d\d)?)?)?
"""
_WEEKDAY_PREFIX = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_MONTH_NAME = rf"(?P<month>{'|'.join(_MONTHS)})\.?"
_SPELLINGS = [
    re.compile(_WEEKDAY_PREFIX + spelling + _TIME_SUFFIX, re.IGNORECASE | re.VERBOSE)
    for spelling in (
        r"(?P<year>\d{4})([-/.:])(?P<month>\d\d?)\2(?P<day>\d\d?)",
        r"(?P<day>\d\d?)\.\ ?(?P<month>\d\d?)\.\ ?(?P<year>\d{4})",
        r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",
        rf"(?P<day>\d\d?)([-/])(?P<month>\d\d?)\2{_YEAR}",
        rf"(?P<month>\d\d?)([-/])(?P<day>\d\d?)\2{_YEAR}",
        rf"{_DAY}\.?[-/\ ]{_MONTH_NAME},?[-/\ ]{_YEAR}",
        rf"{_MONTH_NAME}\ {_DAY},?\ {_YEAR}",
    )
]
_ISO_PREFIX = re.compile(r"(\d{4})(?:$|-(\d\d)(?!\d)(?:-(\d\d))?)")


def parse_timestamp(text: str) -> tuple[int, ...]:
    """Return the distinct instants that `text` can denote, which are none if it is not a valid date."""
    if len(text) > _MAX_LENGTH:
        return ()
    if text[4:5] == "-" == text[7:8]:
        try:
            return (_to_instant(datetime.fromisoformat(text)),)
        except ValueError:
            pass
    instants = set()
    for match in _match_spellings(text):
        with suppress(ValueError):
            instants.add(_to_instant(_build_datetime(match)))
    return tuple(sorted(instants))


def parse_iso_prefix(text: str) -> tuple[int, ...]:
    """Return the start of the ISO year, month or day that `text` begins with, as in 2024-05, or nothing."""
    if match := _ISO_PREFIX.match(text):
        with suppress(ValueError):
            year, month, day = map(int, match.groups("1"))
            return (_to_instant(datetime(year, month, day)),)
    return ()


def resembles_timestamp(text: str) -> bool:
    """Return whether `text` is spelled like a date, even an invalid one such as 2024-02-31."""
    return len(text) <= _MAX_LENGTH and bool(_match_spellings(text))


def _match_spellings(text: str) -> list[re.Match[str]]:
    text = text.strip()
    return [match for spelling in _SPELLINGS if (match := spelling.fullmatch(text))]


def _build_datetime(match: re.Match[str]) -> datetime:
    year = int(match["year"])
    if len(match["year"]) == 2:
        year += 1900 if year >= _CENTURY_PIVOT else 2000
    day = date(year, _MONTHS.get(match["month"].lower()) or int(match["month"]), int(match["day"]))
    hour = int(match["hour"] or 0)
    if match["meridiem"]:
        hour = hour % 12 + 12 * (match["meridiem"].upper() == "PM")
    return datetime.fromisoformat(
        f"{day}T{hour:02}:{match['minute'] or '00'}:{match['second'] or '00'}{match['offset'] or ''}"
    )


def _to_instant(moment: datetime) -> int:
    return (moment - (_UTC_EPOCH if moment.tzinfo else _NAIVE_EPOCH)) // _MICROSECOND
