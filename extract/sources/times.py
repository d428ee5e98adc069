"""The start and end cells of a table, as seconds."""

import re

from mintood.extract.sources.columns import Columns
from mintood.runtime.errors import MintoodError
from mintood.runtime.tables import Table

Span = tuple[float | None, float | None]

_NUMBER = r"(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d\d?)?"
_TIME = re.compile(rf"(?:(?:(\d+):)?(\d+):)?({_NUMBER})\s*(ms|s|sec|seconds)?")
_MILLISECONDS = re.compile(r"(^|[\W_]|start|end|time)ms\W*$", re.IGNORECASE)
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")


def read_spans(table: Table, columns: Columns) -> list[Span]:
    starts, ends, durations = (
        _read_seconds(table, columns.roles.get(role)) for role in ("start", "end", "duration")
    )
    spans = []
    for (line, _), start, end, duration in zip(table.rows, starts, ends, durations, strict=True):
        if duration is not None:
            end = round((start or 0) + duration, 6)
        if end is not None and end <= (start or 0):
            raise MintoodError(
                f"{table.path}, line {line}: the clip ends at {end:g} s, which is not after its"
                f" start at {start or 0:g} s. Correct the times, or empty both for the whole file."
            )
        spans.append((start, end))
    return spans


def _read_seconds(table: Table, index: int | None) -> list[float | None]:
    if index is None:
        return [None] * len(table.rows)
    heading = table.header[index]
    default_unit = "ms" if _MILLISECONDS.search(heading) else "s"
    marks = {mark for mark in ".," if any(mark in cells[index] for _, cells in table.rows)}
    times: list[float | None] = []
    for line, cells in table.rows:
        cell = cells[index]
        if not cell:
            times.append(None)
            continue
        match = _TIME.fullmatch(cell)
        if not match:
            raise MintoodError(
                f"{table.path}, line {line}: {heading} is {cell!r}, which is not a time. Write"
                " seconds (62.5) or hours:minutes:seconds (00:01:02.5)."
            )
        hours, minutes, number, unit = match.groups()
        in_milliseconds = minutes is None and (unit or default_unit) == "ms"
        if (len(marks) > 1 or in_milliseconds) and (mark := _MAYBE_THOUSANDS.fullmatch(cell)):
            raise MintoodError(
                f"{table.path}, line {line}: in {heading} {cell!r}, the {mark[1]!r} could mark"
                " decimals or thousands. Use one decimal mark, and no thousands separator."
            )
        seconds = float(number.replace(",", ".")) / (1000 if in_milliseconds else 1)
        times.append(round(int(hours or 0) * 3600 + int(minutes or 0) * 60 + seconds, 6))
    return times
