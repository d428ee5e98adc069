"""A time in a recording, as it is written."""

import re
import unicodedata

_NUMBER = r"(?:\d{1,15}(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d\d?)?"
_TIME = re.compile(
    r"(?:0 days )?(?:PT)?(?:(?:(?P<hours>\d{1,6})(?::|h ?))?(?P<minutes>\d{1,6})(?::|m(?:in)? ?))?"
    rf"(?P<number>{_NUMBER})\s*(?P<unit>ms|s|secs?|seconds)?",
    re.IGNORECASE,
)
_COLON_BEFORE_MILLISECONDS = re.compile(r"(\d+:\d+:\d+):(\d{3})")
_GROUPED = re.compile(r"(\d{1,3}(?:([ ',.])\d{3})+)((?!\2)[.,]\d+)?")


def to_seconds(time: str, in_milliseconds: bool = False) -> float | None:
    """None for what is no time. `in_milliseconds` is for a number with no unit of its own."""
    if not in_milliseconds and time.replace(".", "", 1).isdecimal() and len(time) < 16:
        return round(float(time), 6)  # the commonest form, at a third of the cost
    if not (match := _TIME.fullmatch(time)):
        plain = _plainer(time[:40])
        return None if plain == time[:40] else to_seconds(plain, in_milliseconds)
    hours, minutes, number, unit = match.groups()
    is_ms = unit.lower() == "ms" if unit else in_milliseconds and minutes is None
    seconds = float(number.replace(",", ".")) / (1000 if is_ms else 1)
    return round(int(hours or 0) * 3600 + int(minutes or 0) * 60 + seconds, 6)


def _plainer(time: str) -> str:
    """`1,206.5`, `1 206`, `00:00:01:500` and full-width digits, in their usual forms."""
    time = unicodedata.normalize("NFKC", time)
    if grouped := _GROUPED.fullmatch(time):
        return re.sub(r"\D", "", grouped[1]) + (grouped[3] or "")
    return _COLON_BEFORE_MILLISECONDS.sub(r"\1.\2", time)


def is_time(cell: str) -> bool:
    return to_seconds(cell) is not None
