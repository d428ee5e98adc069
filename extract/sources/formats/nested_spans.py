"""Spans inside a cell: a recording's list of regions, or `0:01 - 0:03`."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from mintood.extract.sources.clock import is_time
from mintood.extract.sources.formats.records import Record, from_records
from mintood.extract.sources.headings import heading_key, is_media_name, role_of, roles_of
from mintood.runtime.errors import MintoodError
from mintood.runtime.limits import parse_json
from mintood.runtime.tables import Table

_RANGE = re.compile(
    r"[\[(]?([\w:.,]{1,20}?)\s*(?:-+>?|\u2013|\u2192|, | to )\s*([\w:.,]{1,20})[\])]?"
)
_RANGE_HEADING = re.compile(r"(time(stamp|code)?s?|(time)?(span|range|interval)|segment)(s|sec)?")
_PARTS_OF_A_SENTENCE = re.compile(r"word|token|phone|entit|slot|align")


def with_spans(table: Table) -> Table:
    """With columns `start` and `end`, if it has its spans in another form."""
    if "start" in roles_of(table.header):
        return table
    for index, heading in enumerate(table.header):
        if _RANGE_HEADING.fullmatch(heading_key(heading)) and table.mostly(index, _range):
            spans = [_range(cells[index]) or (cells[index], "") for _, cells in table.rows]
            header = [name if name != heading else "start" for name in table.header]
            rows = [
                (line, [*cells[:index], start, *cells[index + 1 :], end])
                for (line, cells), (start, end) in zip(table.rows, spans, strict=True)
            ]
            return replace(table, header=[*header, "end"], rows=rows)
        if _holds_regions(table, index):
            note = f"a clip for each span in {heading}; --column start= keeps whole recordings"
            cut = from_records(table.path, _regions_as_rows(table, index), [note])
            return replace(cut, notes=table.notes + cut.notes)
    return table


def _range(cell: str) -> tuple[str, str] | None:
    found = _RANGE.fullmatch(cell)
    return (found[1], found[2]) if found and all(map(is_time, found.groups())) else None


def _as_list(cell: str) -> list[Any]:
    """A list of one has become its only value."""
    try:
        values = parse_json(cell, "A cell") if cell.startswith("[") else [cell]
    except ValueError:
        return [cell]
    return values if cell else []


def _is_region(value: Any) -> bool:
    return isinstance(value, dict) and "start" in roles_of(value)


def _holds_regions(table: Table, index: int) -> bool:
    """Not a sentence's words or entities, nor unlabelled parts of a labelled clip."""
    first = next((cells[index] for _, cells in table.rows if cells[index] not in ("", "[]")), "")
    if not first.startswith("[{") or _PARTS_OF_A_SENTENCE.search(heading_key(table.header[index])):
        return False
    region = _as_list(first)[0]
    others = [i for i in range(len(table.header)) if i != index]
    if isinstance(region, dict) and "ranges" in region:
        raise MintoodError(
            f"{table.path}: {table.header[index]} marks frames, and gives no frame rate. Write a "
            "table with start and end in seconds, or give --column start= for whole files."
        )
    if not _is_region(region) or not any(table.mostly(i, is_media_name) for i in others):
        return False
    if isinstance(region.get("text"), str) and type(region.get("end")) is int:
        return region.get("start") != region["end"] - len(region["text"])
    is_labelled = "label" in roles_of(table.header[i] for i in others)
    return "label" in roles_of(region) or "annotation_id" in table.header or not is_labelled


def _regions_as_rows(table: Table, index: int) -> Iterator[tuple[int, Record]]:
    """A list of labels or words in another column has one for each region."""
    regions = [_as_list(cells[index]) for _, cells in table.rows]
    names = {i: heading for i, heading in enumerate(table.header) if i != index}
    parallel = []
    for i, heading in names.items():
        role = role_of(heading)
        if role in ("text", "label"):
            sizes = [
                (len(_as_list(cells[i])), len(own) or 1)
                for (_, cells), own in zip(table.rows, regions, strict=True)
            ]
            if all(size in (0, wanted) for size, wanted in sizes):
                parallel.append(i)
            elif any(size > 1 for size, _ in sizes):
                raise MintoodError(
                    f"{table.path}: {heading} has no value for some of the spans, so it is not "
                    "known which is whose. Fill them in, or export the full JSON."
                )
            elif role == "text":
                names[i] = ""  # the whole recording's words are no span's
        elif role == "id":
            names[i] = "task"
    for (line, cells), own in zip(table.rows, regions, strict=True):
        lists = {names[i]: _as_list(cells[i]) for i in parallel}
        for number, region in enumerate(own or [{}]):
            if own and not _is_region(region):
                raise MintoodError(f"{table.where(line)}: a span has no start. Give it one.")
            record = {name: cells[i] for i, name in names.items() if name}
            record |= {name: values[number] for name, values in lists.items() if values}
            # Label Studio gives every region the channel 0, whichever was marked.
            ignored = ("id", "channel") if "labels" in region else ("id",)
            yield line, record | {key: region[key] for key in region if key not in ignored}
