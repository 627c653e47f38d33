"""The camera and the start time that a file's path gives."""

import os
import re
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

_DATE = r"(?<!\d)(?P<year>(?:19|20)\d\d)(?P<date_separator>[-_./]?)(?P<month>\d\d)(?P=date_separator)(?P<day>\d\d)"
_HOUR_MINUTE = r"(?P<hour>\d\d)(?:(?P<separator>[-_.:]?)|h)(?P<minute>\d\d)"
_SECOND = r"(?(separator)(?P=separator)|m)(?P<second>\d\d)(?P<fraction>\.\d{1,6}|\d{3})?"
# A negative offset must be one that a time zone has, since a counter can follow a hyphen too.
_ZONE = r"(?P<zone>Z(?![A-Za-z])|[-_ ]?UTC(?![-+]\d)|(?:\+(?:0\d|1[0-4])|-(?:0[2-9]|1[0-2])):?(?:00|30|45))?"
_END_TIME = r"(?P<end>[-_~ ]+(?P=year)(?:[-_.:T ]?\d\d){5})?"
_REST_OF_NAME = r"(?!\d)[^/]*$"

FRIGATE_PATTERN = re.compile(  # in UTC
    r"/(?P<year>20\d\d)-(?P<month>\d\d)-(?P<day>\d\d)/(?P<hour>\d\d)/(?:[^/]+/){1,2}"
    r"(?P<minute>\d\d)\.(?P<second>\d\d)\.mp4$"
)
PATTERNS = (
    FRIGATE_PATTERN,
    # door_2026-10-09_14-03-20.mp4
    re.compile(rf"{_DATE}(?:[-_.T ]{{0,3}}|[-_ ]at[-_ ]){_HOUR_MINUTE}(?:{_SECOND})?{_ZONE}{_END_TIME}{_REST_OF_NAME}"),
    # 2026/10/09/14/03-20.mp4
    re.compile(rf"{_DATE}[-_T/]?(?P<hour>\d\d)/(?P<minute>\d\d)[-_.:]?(?P<second>\d\d)\.\w+$"),
    # 2026-10-09/140320.mp4 and 2026-10-09/door/14-03-20.mp4. A bare number after other text may be a counter.
    re.compile(rf"{_DATE}/(?:.*\D(?=\d\d\D))?{_HOUR_MINUTE}{_SECOND}{_ZONE}{_REST_OF_NAME}"),
)
UNIX_TIME_PATTERN = re.compile(rf"(?<!\d)(?P<seconds>1\d{{9}})(?P<fraction>\.\d{{1,6}}|\d{{3}})?{_REST_OF_NAME}")
DATE_SEPARATORS = ("-", "_", ".", "/", "")


class NameClock(NamedTuple):
    camera: str  # the path without its clock
    start: datetime  # naive if the path gives no time zone
    has_seconds: bool = True
    is_unix_time: bool = False  # any number of 10 digits parses as one, so it is trusted only if another file follows

    def list_unix_times(self) -> list[float]:
        """Return the start in the local time zone: two times, if a daylight-saving change makes it ambiguous."""
        return sorted({self.start.replace(fold=fold).timestamp() for fold in (0, 1)})


@lru_cache(maxsize=1 << 17)
def parse_name_clock(path: str) -> NameClock | None:
    """Return the clock in the absolute `path`, or None if it has none."""
    path = path.replace(os.sep, "/")
    for pattern in PATTERNS:
        if (match := pattern.search(path)) and (start := _parse_start(match)):
            return NameClock(_remove_date_directories(_remove_clock(match), start), start, bool(match["second"]))
    if match := UNIX_TIME_PATTERN.search(path):
        start = datetime.fromtimestamp(float(f"{match['seconds']}.{(match['fraction'] or '0').lstrip('.')}"), UTC)
        return NameClock(_remove_clock(match), start, is_unix_time=True)
    return None


def _parse_start(match: re.Match[str]) -> datetime | None:
    """Return the time of a match of PATTERNS, or None if its numbers are not a date and a time."""
    fields = match.groupdict("")
    zone = fields.get("zone", "")
    if match.re is FRIGATE_PATTERN or zone.endswith("UTC"):
        zone = "Z"
    seconds = f"{fields['second'] or '00'}.{fields.get('fraction', '').lstrip('.') or 0}"
    try:
        start = datetime.fromisoformat("{year}-{month}-{day}T{hour}:{minute}:".format_map(fields) + seconds + zone)
    except ValueError:
        return None
    return start if start.year > 1970 else None  # Windows has no earlier timestamps


def _remove_clock(match: re.Match[str]) -> str:
    """Return the searched path without the text of the match's named groups."""
    path = match.string
    for start, end in sorted(map(match.span, match.re.groupindex), reverse=True):
        if end > start:
            path = path[:start] + path[end:]
    return path


def _remove_date_directories(path: str, start: datetime) -> str:
    """Return `path` without the directories that repeat the day, the month or the year of `start`."""
    year = str(start.year)
    if year not in path:
        return path
    for fields in ((year, f"{start.month:02}", f"{start.day:02}"), (year, f"{start.month:02}"), (year,)):
        for separator in DATE_SEPARATORS:
            path = path.replace(f"/{separator.join(fields)}/", "/")
    return path


def format_clock(unix_time: float) -> str:
    """Return a time in ISO 8601, in the local time zone and with its offset from UTC."""
    return datetime.fromtimestamp(round(unix_time, 3), UTC).astimezone().isoformat(timespec="milliseconds")
