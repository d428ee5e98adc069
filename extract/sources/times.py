"""A table's columns of times: which they are, and their cells as seconds."""

import re
from collections.abc import Mapping, Sequence
from statistics import median

from mintood.extract.sources.clock import is_time, to_seconds
from mintood.extract.sources.headings import TIME_ROLES, heading_key, role_of
from mintood.runtime.errors import MintoodError
from mintood.runtime.tables import Table

Span = tuple[float | None, float | None]

_MILLISECONDS = re.compile(r"(?<!ss)(?:ms|msecs?|millis(?:econds)?)$")
_UNKNOWN_RATE = re.compile(r"(?:frame|sample)s?(?:idx|index|no|number)?$|^(?:frame|sample)(?:st|e)")
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
_ABOUT_TIME = re.compile(r"time|start|begin|onset|offset|^end|end$|stop|duration|sec(ond)?s?$")
_LIKE_A_TIME = re.compile(r'[\[(]?\d{1,3}:\d\d\b|\[\{.{0,200}"start')
_DATE = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}\b|\d{10}\b")
_ONLY_IN_PAIRS = {"from", "to", "until", "in", "out", "st", "et", "t0", "t1"}
_ENDS = ("start", "end")
MAX_SECONDS = 86_400
MIN_MILLISECONDS = 100


def holds_dates(table: Table, index: int) -> bool:
    """As a call log's `start_time` does."""
    return table.mostly(index, _DATE.match)


def find_loose_times(
    table: Table, free: Sequence[int], roles: Mapping[str, int], chosen: Mapping[str, str]
) -> dict[str, int]:
    """The time roles that `roles` lacks, from headings such as `offset` or `segFrom`, provided that
    their cells make spans.
    """
    if chosen.get("start") == "":
        return {}
    named = [i for i in free if role_of(table.header[i]) in TIME_ROLES and table.mostly(i, is_time)]
    keys = {i: heading_key(table.header[i]) for i in named}
    has_onset = any("onset" in key for key in keys.values())
    found: dict[str, int] = {}
    for i in named:
        is_end = has_onset and "offset" in keys[i] and role_of(table.header[i]) == "start"
        role = "end" if is_end else role_of(table.header[i]) or ""
        if role not in roles and role not in chosen:
            found.setdefault(role, i)
    every = {**roles, **found}
    if "end" in every or "end" in chosen or "start" not in every:
        found.pop("duration", None)
    if not every.keys() >= {"start", "end"}:
        found = {role: i for role, i in found.items() if keys[i] not in _ONLY_IN_PAIRS}
    if "start" not in {**roles, **found}:
        return {}
    if found.keys() & {"start", "end"}:
        starts, ends = (_sample_seconds(table, every.get(role)) for role in ("start", "end"))
        pairs = [(a, b) for a, b in zip(starts, ends, strict=True) if None not in (a, b)]
        is_long = any((time or 0) > MAX_SECONDS for time in starts + ends)
        # Telephone extensions are whole numbers too.
        are_numbers = any(keys[i] in _ONLY_IN_PAIRS for i in found.values()) and all(
            cell.isdecimal() and len(cell) > 2 for cell in table.sample(every["start"])
        )
        if is_long or are_numbers or 4 * sum((a or 0) >= (b or 0) for a, b in pairs) > len(pairs):
            return {}
    return found


def unused_times(table: Table, roles: Mapping[str, int]) -> list[str]:
    """The headings of the columns that look like times and have no role. Beside a start, its other
    spellings do not count.
    """

    def is_unused_time(index: int, heading: str) -> bool:
        is_named = role_of(heading) in TIME_ROLES
        if index in roles.values() or (is_named and "start" in roles):
            return False
        if is_named or _ABOUT_TIME.search(heading_key(heading)):
            return table.mostly(
                index, lambda cell: cell[0] in "0123456789[(" and not _DATE.match(cell)
            )
        return table.mostly(index, _LIKE_A_TIME.match)

    return [heading for index, heading in enumerate(table.header) if is_unused_time(index, heading)]


def read_spans(table: Table, roles: Mapping[str, int], allow_empty: bool = False) -> list[Span]:
    """Each row's start and end. Only with `allow_empty` may the two be the same."""
    if not roles.keys() & set(TIME_ROLES):
        return [(None, None)] * len(table.rows)
    in_ms = _is_transcribers_table(table, roles)
    starts, ends, durations = (_read_seconds(table, roles.get(role), in_ms) for role in TIME_ROLES)
    spans = []
    for (line, _), start, end, duration in zip(table.rows, starts, ends, durations, strict=True):
        if duration is not None:
            end = round((start or 0) + duration, 6)
        if end is not None and end <= (start or 0) and not (allow_empty and end == start):
            raise MintoodError(
                f"{table.where(line)}: the clip ends at {end:g} s, which is not after its"
                f" start at {start or 0:g} s. Correct the times, or empty both for the whole file."
            )
        spans.append((start, end))
    return spans


def _is_transcribers_table(table: Table, roles: Mapping[str, int]) -> bool:
    """Whisper's TSV, and others after it, have whole milliseconds under `start` and `end`."""
    if "file" in roles or not roles.keys() >= {"start", "end"} or not table.rows:
        return False
    if "text" not in roles or [heading_key(table.header[roles[x]]) for x in _ENDS] != [*_ENDS]:
        return False
    cells = [[row[roles[x]] for x in _ENDS] for _, row in table.rows]
    times = [
        [to_seconds(cell) or 0.0 for cell in pair] for pair in cells if ":" not in "".join(pair)
    ]
    is_whole = len(times) == len(cells) and all(x.is_integer() for pair in times for x in pair)
    return is_whole and median(end - start for start, end in times) >= MIN_MILLISECONDS


def _is_in_milliseconds(heading: str) -> bool:
    """Not ELAN's `ss.msec`, which is seconds."""
    return bool(_MILLISECONDS.search(heading_key(heading)))


def _sample_seconds(table: Table, index: int | None) -> list[float | None]:
    rows = table.rows[:200]
    if index is None:
        return [None] * len(rows)
    return [to_seconds(cells[index], _is_in_milliseconds(table.header[index])) for _, cells in rows]


def _read_seconds(table: Table, index: int | None, in_ms: bool) -> list[float | None]:
    if index is None:
        return [None] * len(table.rows)
    heading = table.header[index]
    if _UNKNOWN_RATE.search(heading_key(heading)):
        raise MintoodError(
            f"{table.path}: {heading} counts frames or samples. Divide it by their rate, for a "
            "column of seconds."
        )
    in_ms = in_ms or _is_in_milliseconds(heading)
    marks = {mark for mark in ".," if any(mark in cells[index] for _, cells in table.rows)}
    times: list[float | None] = []
    for line, cells in table.rows:
        time = to_seconds(cell, in_ms) if (cell := cells[index]) else None
        if cell and time is None:
            raise MintoodError(
                f"{table.where(line)}: {heading} is {cell!r}, which is not a time. Write seconds "
                "(62.5) or hours:minutes:seconds (00:01:02.5), or give --column start= --column "
                "end= for whole files."
            )
        if (len(marks) > 1 or in_ms) and (mark := _MAYBE_THOUSANDS.fullmatch(cell)):
            raise MintoodError(
                f"{table.where(line)}: in {heading} {cell!r}, the {mark[1]!r} could mark"
                " decimals or thousands. Use one decimal mark, and no thousands separator."
            )
        times.append(time)
    return times
