"""A time in a recording, as it is written."""

import re

_NUMBER = r"(?:\d{1,15}(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d\d?)?"
_TIME = re.compile(
    r"(?:0 days )?(?:PT)?(?:(?:(?P<hours>\d{1,6})(?::|h ?))?(?P<minutes>\d{1,6})(?::|m(?:in)? ?))?"
    rf"(?P<number>{_NUMBER})\s*(?P<unit>ms|s|secs?|seconds)?",
    re.IGNORECASE,
)
_COLON_BEFORE_MILLISECONDS = re.compile(r"(\d+:\d+:\d+):(\d{3})")


def to_seconds(time: str, in_milliseconds: bool = False) -> float | None:
    """None for what is no time. `in_milliseconds` is for a number with no unit of its own."""
    if not in_milliseconds and time.replace(".", "", 1).isdecimal() and len(time) < 16:
        return round(float(time), 6)  # the commonest form, at a third of the cost
    if not (match := _TIME.fullmatch(time)):
        odd = _COLON_BEFORE_MILLISECONDS.fullmatch(time[:30])
        return to_seconds(f"{odd[1]}.{odd[2]}") if odd else None
    hours, minutes, number, unit = match.groups()
    is_ms = unit.lower() == "ms" if unit else in_milliseconds and minutes is None
    seconds = float(number.replace(",", ".")) / (1000 if is_ms else 1)
    return round(int(hours or 0) * 3600 + int(minutes or 0) * 60 + seconds, 6)


def is_time(cell: str) -> bool:
    return to_seconds(cell) is not None
