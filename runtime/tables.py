"""Tables as people save them, read as a header and rows of strings."""

import csv
import io
import json
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile

from charset_normalizer import CharsetMatch, from_bytes

from mintood.runtime import limits
from mintood.runtime.errors import MintoodError, format_list
from mintood.runtime.limits import check_limit

TABLE_SUFFIXES = frozenset({".csv", ".jsonl", ".ndjson", ".tsv", ".xlsm", ".xlsx"})
UNREAD_TABLE_SUFFIXES = frozenset({".numbers", ".ods", ".parquet", ".xls"})

# In order of preference: the detector alone takes a few accents, in UTF-8 too, for other scripts.
_UNICODE = ["utf_8", "utf_16", "utf_32"]
_ENCODINGS = [*_UNICODE, "cp1252", "cp1250", "gb18030", "cp932", "cp949", "cp1251"]
_DELIMITERS = "\t,;|"
_HEADER_WITHIN_ROWS = 30
_LONGEST_HEADING = 1000
_DIVIDE = "Divide it into several files, and extract each into the same store."
_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*"')

NumberedRow = tuple[int, list[str]]
"""The line on which a row begins, and its cells."""


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]
    rows: list[NumberedRow]
    """Each as wide as the header, with no space around a cell. Blank rows are left out."""
    notes: list[str] = field(default_factory=list)
    """What was assumed in reading it."""


def read_text(path: Path, max_bytes: int = limits.MAX_DOCUMENT_BYTES) -> tuple[str, str]:
    """A file's text, with plain newlines, and the name of its encoding."""
    content = _read_bytes(path, max_bytes)
    _check_lines(path, content)
    matches = from_bytes(
        content, cp_isolation=_ENCODINGS, threshold=100, preemptive_behaviour=False
    )
    match = min(matches, key=_unlikeliness, default=None)
    if match is None or "\0" in str(match)[:16]:
        raise MintoodError(f"{path} is not text in a known encoding. Save it as UTF-8.")
    return str(match).replace("\r\n", "\n").replace("\r", "\n"), _encoding_of(match)


def read_table(path: Path, is_heading: Callable[[str], bool] = lambda cell: False) -> Table:
    """Read delimited text, JSON lines or an Excel workbook.

    The header is the row near the top with the most cells that `is_heading` knows, or else the
    first. It also settles the delimiter and the sheet, which the data alone often cannot.
    """
    suffix = path.suffix.lower()
    if suffix in UNREAD_TABLE_SUFFIXES:
        raise MintoodError(f"{path}: {suffix} tables are not read. Save it as .csv or .xlsx.")
    if suffix in {".xlsx", ".xlsm"}:
        return _tidy(path, *_read_workbook(path, is_heading))
    text, encoding = read_text(path, limits.MAX_FILE_BYTES)
    notes = []
    if encoding not in _UNICODE and (word := re.search(r"\w{0,9}[^\0-\x7f]\w{0,9}", text)):
        notes.append(f"read as {encoding}; if {word[0]!r} is misspelt, save the table as UTF-8")
    if suffix in {".jsonl", ".ndjson"}:
        return _read_json_lines(path, text, notes)
    return _tidy(path, _read_delimited(path, text, is_heading), notes)


def _unlikeliness(match: CharsetMatch) -> tuple[bool, float, int]:
    encoding = _encoding_of(match)
    return encoding not in _UNICODE, round(match.chaos, 2), _ENCODINGS.index(encoding)


def _encoding_of(match: CharsetMatch) -> str:
    return min(match.could_be_from_charset, key=_ENCODINGS.index)


def _check_lines(path: Path, content: bytes) -> None:
    """Before decoding, which takes many times the file's size."""
    check_limit(path, max(map(content.count, b"\n\r")), limits.MAX_LINES, "lines", _DIVIDE)
    step = limits.MAX_LINE_BYTES
    start = 0
    while start + step < len(content):
        end = max(content.rfind(mark, start, start + step + 1) for mark in b"\n\r")
        if end < 0:
            raise _long_cell(f"{path}, line {content.count(10, 0, start) + 1}")
        start = end + 1


def _long_cell(where: str) -> MintoodError:
    return MintoodError(
        f"{where} is past the limit of {limits.MAX_CELL_CHARACTERS:,} characters in a cell, or "
        f"{limits.MAX_LINE_BYTES:,} bytes in a line. Shorten it, or close its quotation marks."
    )


def _check_size(path: Path, rows: int, columns: int) -> None:
    """Before rows are padded to the widest."""
    check_limit(path, columns, limits.MAX_COLUMNS, "columns", "Keep those that are needed.")
    check_limit(path, rows, limits.MAX_LINES, "lines", _DIVIDE)
    check_limit(path, rows * columns, limits.MAX_CELLS, "cells", _DIVIDE)


def _read_bytes(path: Path, max_bytes: int) -> bytes:
    try:
        check_limit(path, path.stat().st_size, max_bytes, "bytes", _DIVIDE)
        return path.read_bytes()
    except OSError as error:
        raise MintoodError(f"{path} cannot be read: {error.strerror}.") from error


def _find_header(
    rows: Iterable[NumberedRow], is_heading: Callable[[str], bool]
) -> tuple[tuple[int, int], int]:
    """How much the likeliest row looks like a header, and its line."""
    best, best_line = (0, 0), 0
    for line, cells in islice((r for r in rows if any(r[1])), _HEADER_WITHIN_ROWS):
        known = len({cell for cell in cells if len(cell) < _LONGEST_HEADING and is_heading(cell)})
        likeness = (known, sum(map(bool, cells)))
        if not best_line or known > best[0] or (known and best[1] == 1 and likeness > best):
            best, best_line = likeness, line
    return best, best_line


def _read_delimited(path: Path, text: str, is_heading: Callable[[str], bool]) -> list[NumberedRow]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_CELL_CHARACTERS))
    declared = re.match(r'"?sep=(.)"?[,;\t]*\n', text, re.IGNORECASE)
    if declared:
        text = text[declared.end() - 1 :]
    lines = io.StringIO(text).readlines()
    headers = {
        delimiter: _find_header(_readable(_split(lines, delimiter, strict=False)), is_heading)
        for delimiter in (declared[1] if declared else _DELIMITERS)
    }
    delimiter = max(headers, key=lambda delimiter: headers[delimiter][0])
    skipped = max(headers[delimiter][1] - 1, 0)
    lines[:skipped] = [""] * skipped
    check_limit(path, text.count(delimiter), limits.MAX_CELLS, "cells", _DIVIDE)

    is_tsv = path.suffix.lower() == ".tsv"
    try:
        quoted = [row for row in _split(lines, delimiter, strict=True) if any(row[1])]
    except csv.Error as error:
        is_long = "field limit" in str(error.__cause__)
        bare = _unquoted(lines, delimiter) if is_tsv or not is_long else []
        if bare and not bare[0][1][0].startswith('"'):
            return bare
        if is_long:
            raise _long_cell(f"{path}, {error}") from error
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


def _read_json_lines(path: Path, text: str, notes: list[str]) -> Table:
    objects = []
    for line, source in enumerate(text.split("\n"), 1):
        if not source.strip():
            continue
        try:
            fields = limits.parse_json(source, f"{path}, line {line}")
            cells = {key.strip(): _spell(value) for key, value in fields.items()}
            # JSON can escape half of a surrogate pair, which no store can hold.
            "".join([*cells, *cells.values()]).encode()
        except (ValueError, AttributeError) as error:
            cause = "" if isinstance(error, AttributeError) else f" ({error})"
            raise MintoodError(
                f"{path}, line {line} is not a valid JSON object{cause}. Write one object a line."
            ) from error
        objects.append((line, cells))
    header = list(dict.fromkeys(key for _, cells in objects for key in cells))
    _check_size(path, len(objects), len(header))
    rows = [(line, [cells.get(key, "") for key in header]) for line, cells in objects]
    return _tidy(path, [(0, header), *rows], notes)


def _read_workbook(
    path: Path, is_heading: Callable[[str], bool]
) -> tuple[list[NumberedRow], list[str]]:
    import openpyxl

    sheets = {}
    try:
        with warnings.catch_warnings(action="ignore"):
            content = io.BytesIO(_read_bytes(path, limits.MAX_FILE_BYTES))
            unpacked = sum(member.file_size for member in ZipFile(content).infolist())
            check_limit(path, unpacked, limits.MAX_FILE_BYTES, "bytes unpacked", "Save it as .csv.")
            book = openpyxl.load_workbook(content, read_only=True, data_only=True)
            for sheet in book.worksheets:
                if sheet.sheet_state == "visible":
                    # Some writers record a wrong size, which read-only mode would believe.
                    sheet.reset_dimensions()
                    sheets[sheet.title] = [*_read_sheet(path, sheet)]
    except (BadZipFile, KeyError, OSError, ParseError, ValueError) as error:
        raise MintoodError(
            f"{path} is not an Excel workbook, or is damaged or locked by a password ({error})."
            " Save it again as .xlsx or .csv."
        ) from error

    headers = {name: _find_header(rows, is_heading) for name, rows in sheets.items() if rows}
    if not headers:
        return [], []
    most_known = max(likeness[0] for likeness, _ in headers.values())
    name, *rivals = [name for name, (likeness, _) in headers.items() if likeness[0] == most_known]
    if rivals:
        raise MintoodError(
            f"{path}: the sheets {format_list([name, *rivals])} could each be the table. Keep one, "
            "or save each as a file of its own."
        )
    width = max(len(cells) for _, cells in sheets[name])
    rows = [
        (line, cells + [""] * (width - len(cells)))
        for line, cells in sheets[name]
        if line >= headers[name][1]
    ]
    return rows, [f"only the sheet {name} is read"] if len(headers) > 1 else []


def _read_sheet(path: Path, sheet: Any) -> Iterator[NumberedRow]:
    width = filled = 0
    for line, row in enumerate(sheet.iter_rows(), 1):
        cells = [_spell_cell(cell) for cell in row]
        while cells and not cells[-1]:  # a cell may have a format and no value
            cells.pop()
        if cells:
            width, filled = max(width, len(cells)), filled + 1
            _check_size(path, filled, width)
            yield line, cells


def _spell_cell(cell: Any) -> str:
    text = _spell(cell.value)
    # Excel holds 007 as the number 7 with the format 000.
    if text.isdigit() and re.fullmatch("00+", cell.number_format or ""):
        return text.zfill(len(cell.number_format))
    return text


def _spell(value: object) -> str:
    match value:
        case None:
            return ""
        case float() if value != value:
            return ""
        case float() if value.is_integer():
            return str(int(value))
        case timedelta():
            return _spell(value.total_seconds())
        case list() | dict():
            return json.dumps(value, ensure_ascii=False)
    return str(value).strip()


def _tidy(path: Path, rows: list[NumberedRow], notes: list[str]) -> Table:
    """Take the header off, and make every row as wide as it."""
    if not rows or not rows[0][1]:
        raise MintoodError(f"{path} is empty. A table needs a header and a row for each clip.")
    first_line, header = rows[0]
    if first_line > 1:
        notes.append(f"the header is on line {first_line}")
    width = len(header)
    _check_size(path, len(rows), width)
    body, short = [], []
    for row in islice(rows, 1, None):
        line, cells = row
        if max(map(len, cells), default=0) > limits.MAX_CELL_CHARACTERS:
            raise _long_cell(f"{path}, line {line}")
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
