"""Excel workbooks."""

import io
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile

from mintood.runtime import limits
from mintood.runtime.errors import MintoodError, format_list
from mintood.runtime.limits import check_limit
from mintood.runtime.tables import (
    IsHeading,
    NumberedRow,
    Table,
    check_size,
    find_header,
    spell,
    tidy,
)
from mintood.runtime.text import read_bytes


def read_workbook(path: Path, is_heading: IsHeading) -> Table:
    """From the sheet that has the header."""
    import openpyxl

    sheets = {}
    try:
        with warnings.catch_warnings(action="ignore"):
            content = io.BytesIO(read_bytes(path, limits.MAX_FILE_BYTES))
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

    headers = {name: find_header(rows, is_heading) for name, rows in sheets.items() if rows}
    if not headers:
        return tidy(path, [], [])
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
    return tidy(path, rows, [f"only the sheet {name} is read"] if len(headers) > 1 else [])


def _read_sheet(path: Path, sheet: Any) -> Iterator[NumberedRow]:
    width = filled = 0
    for line, row in enumerate(sheet.iter_rows(), 1):
        cells = [_spell_cell(cell) for cell in row]
        while cells and not cells[-1]:  # a cell may have a format and no value
            cells.pop()
        if cells:
            width, filled = max(width, len(cells)), filled + 1
            check_size(path, filled, width)
            yield line, cells


def _spell_cell(cell: Any) -> str:
    text = spell(cell.value)
    # Excel holds 007 as the number 7 with the format 000.
    if text.isdigit() and re.fullmatch("00+", cell.number_format or ""):
        return text.zfill(len(cell.number_format))
    return text
