"""Tables as people save them, read as a header and rows of strings."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from itertools import islice
from pathlib import Path
from typing import Any

from mintood.runtime import limits
from mintood.runtime.errors import MintoodError, format_list
from mintood.runtime.limits import check_limit
from mintood.runtime.text import DIVIDE, long_cell, read_text

_DELIMITERS = "\t,;|"
_HEADER_WITHIN_ROWS = 30
_LONGEST_HEADING = 1000
_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*"')

NumberedRow = tuple[int, list[str]]
"""The line on which a row begins, and its cells."""
IsHeading = Callable[[str], bool]
SAMPLE_ROWS = 200


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]
    rows: list[NumberedRow]
    """Each as wide as the header, with no space around a cell. Blank rows are left out."""
    notes: list[str] = field(default_factory=list)
    """What was assumed in reading it."""
    embeds_media: bool = False

    def where(self, line: int) -> str:
        return where(self.path, line)

    def sample(self, index: int) -> list[str]:
        """Some cells of a column, from all over it, and none empty."""
        filled = self.rows[:: len(self.rows) // SAMPLE_ROWS + 1]
        return [cells[index] for _, cells in filled if cells[index]]

    def mostly(self, index: int, test: Callable[[str], object]) -> bool:
        sample = self.sample(index)
        return 2 * sum(map(bool, map(test, sample))) > len(sample)

    def with_columns(self, columns: Mapping[str, Sequence[str]]) -> "Table":
        added = zip(self.rows, *columns.values(), strict=True)
        rows = [(line, [*cells, *more]) for (line, cells), *more in added]
        return replace(self, header=[*self.header, *columns], rows=rows)


def where(path: Path, line: int) -> str:
    """A row's place, for a message."""
    has_lines = path.suffix.lower() not in (".eaf", ".json", ".parquet")
    return f"{path}, {'line' if has_lines else 'entry'} {line}"


def read_delimited(path: Path, is_heading: IsHeading = lambda cell: False) -> Table:
    """The header is the row near the top with the most cells that `is_heading` knows, or else the
    first. It also settles the delimiter, which the data alone often cannot.
    """
    text, notes = read_text(path, limits.MAX_FILE_BYTES)
    return tidy(path, split_rows(path, text, is_heading), notes)


def check_size(path: Path, rows: int, columns: int) -> None:
    """Before rows are padded to the widest."""
    check_limit(path, columns, limits.MAX_COLUMNS, "columns", "Keep those that are needed.")
    check_limit(path, rows, limits.MAX_LINES, "lines", DIVIDE)
    check_limit(path, rows * columns, limits.MAX_CELLS, "cells", DIVIDE)


def find_header(rows: Iterable[NumberedRow], is_heading: IsHeading) -> tuple[tuple[int, int], int]:
    """How much the likeliest row looks like a header, and its line."""
    best, best_line = (0, 0), 0
    for line, cells in islice((r for r in rows if any(r[1])), _HEADER_WITHIN_ROWS):
        known = len({cell for cell in cells if len(cell) < _LONGEST_HEADING and is_heading(cell)})
        likeness = (known, sum(map(bool, cells)))
        if not best_line or known > best[0] or (known and best[1] == 1 and likeness > best):
            best, best_line = likeness, line
    return best, best_line


def split_rows(path: Path, text: str, is_heading: IsHeading) -> list[NumberedRow]:
    """Delimited text from its header on."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_CELL_CHARACTERS))
    declared = re.match(r'"?sep=(.)"?[,;\t]*\n', text, re.IGNORECASE)
    if declared:
        text = text[declared.end() - 1 :]
    if text.startswith("```"):  # pasted from a chat, with its fences
        text = re.sub(r"\A```\w*|```\s*\Z", "", text)
    lines = io.StringIO(text).readlines()
    headers = {
        delimiter: find_header(_readable(_split(lines, delimiter, strict=False)), is_heading)
        for delimiter in (declared[1] if declared else _DELIMITERS)
    }
    delimiter = max(headers, key=lambda delimiter: headers[delimiter][0])
    skipped = max(headers[delimiter][1] - 1, 0)
    lines[:skipped] = [""] * skipped
    check_limit(path, text.count(delimiter), limits.MAX_CELLS, "cells", DIVIDE)

    is_tsv = path.suffix.lower() == ".tsv"
    try:
        quoted = [row for row in _split(lines, delimiter, strict=True) if any(row[1])]
    except csv.Error as error:
        is_long = "field limit" in str(error.__cause__)
        bare = _unquoted(lines, delimiter) if is_tsv or not is_long else []
        if bare and not bare[0][1][0].startswith('"'):
            return bare
        if is_long:
            raise long_cell(f"{path}, {error}") from error
        raise MintoodError(
            f"{path}, {error}: a quotation mark is not closed, or text follows it. Put the whole"
            ' cell in quotation marks and double those inside it ("").'
        ) from error
    bare = _unquoted(lines, delimiter) if '"' in text else []
    return bare if bare and _quotes_are_text(bare, quoted, is_tsv) else quoted


def _unquoted(lines: Sequence[str], delimiter: str) -> list[NumberedRow]:
    """The rows with quotation marks taken as text, or none if they then differ in width."""
    rows: list[NumberedRow] = []
    with suppress(csv.Error):  # a cell past the limit
        for row in _split(lines, delimiter, quoting=csv.QUOTE_NONE):
            if any(row[1]):
                if rows and len(row[1]) != len(rows[0][1]):
                    return []
                rows.append(row)
        return rows
    return []


def _readable(rows: Iterable[NumberedRow]) -> Iterator[NumberedRow]:
    """The rows before any cell past the limit, which a wrong delimiter can make."""
    with suppress(csv.Error):
        yield from rows


def _split(lines: Sequence[str], delimiter: str, **dialect: Any) -> Iterator[NumberedRow]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, **dialect)
    line = 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"line {line}") from error


def _quotes_are_text(bare: list[NumberedRow], quoted: list[NumberedRow], is_tsv: bool) -> bool:
    """Choose between two readings that both parse. TSV is written with and without quoting."""
    header = bare[0][1]
    if any(cell.startswith('"') for cell in header):
        return False
    if len(bare) != len(quoted):
        # A mark that opens one transcript and a mark that closes another would swallow whole rows.
        return is_tsv or len(header) > 1
    marked = [cell for _, cells in bare for cell in cells if '"' in cell]
    if not is_tsv or not all(map(_QUOTED_CELL.fullmatch, marked)):
        return is_tsv
    return not any(mark in cell[1:-1] for cell in marked for mark in '",;')


def spell(value: object) -> str:
    """A value of a workbook, JSON or Parquet, as a cell."""
    match value:
        case None:
            return ""
        case float() if value != value:
            return ""
        case float() if value.is_integer():
            return str(int(value))
        case timedelta():
            return spell(value.total_seconds())
        case [str() | int() | float() as only]:
            return spell(only)
        case list() | dict():
            return json.dumps(value, ensure_ascii=False, default=str) if value else ""
    return str(value).strip()


def tidy(path: Path, rows: list[NumberedRow], notes: list[str]) -> Table:
    """Take the header off, and make every row as wide as it."""
    if not rows or not rows[0][1]:
        raise MintoodError(f"{path} is empty. A table needs a header and a row for each clip.")
    first_line, header = rows[0]
    if first_line > 1:
        notes.append(f"the header is on line {first_line}")
    width = len(header)
    check_size(path, len(rows), width)
    body, short = [], []
    for row in islice(rows, 1, None):
        line, cells = row
        if max(map(len, cells), default=0) > limits.MAX_CELL_CHARACTERS:
            raise long_cell(f"{path}, line {line}")
        if any(cells[width:]):
            raise MintoodError(
                f"{path}, line {line} has {len(cells)} cells and the header has {width}. Put"
                " quotation marks around a cell that holds the separator."
            )
        if len(cells) < width:
            short.append(line)
        if len(cells) != width:
            cells[:] = (cells + [""] * width)[:width]
        # Tables joined end to end repeat their header.
        if any(cells) and (cells != header or width == 1):
            body.append(row)
    if short:
        notes.append(f"cells missing at the end of line {format_list(short)} are taken as empty")
    return Table(path, header, body, [f"{path.name}: {note}" for note in notes])
